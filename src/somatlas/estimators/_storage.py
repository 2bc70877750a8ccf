"""What every stored estimator shares: its parameters and its input's columns, as data."""

import os
from typing import Any, Self

import numpy as np

from somatlas.io.archive import State, write_archive


class Storable:
    """Adds `save` to an estimator. Subclasses extend `_to_state` and `_from_state` with what they have learned."""

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the fitted model to a file that `somatlas.load` opens.

        The file holds arrays and JSON, never a pickle, and none of the training rows or their `labels_`.

        Parameters
        ----------
        path : str or path
        force : bool, default=False
            Replace a file at `path` even if it is not a somatlas model.
        """
        write_archive(path, self._to_state(), force=force)

    def _to_state(self) -> State:
        kind = next(cls.__name__ for cls in type(self).__mro__ if cls.__module__.startswith("somatlas."))
        params = {name: _store(name, value) for name, value in self.get_params(deep=False).items()}  # type: ignore[attr-defined]
        names = getattr(self, "feature_names_in_", None)
        return {"kind": kind, "params": params, "feature_names": None if names is None else list(names)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        params = {name: tuple(value) if name == "shape" and value else value for name, value in state["params"].items()}
        estimator: Any = cls(**params)
        if state["feature_names"] is not None:
            estimator.feature_names_in_ = np.array([str(name) for name in state["feature_names"]], object)
        return estimator


def _store(name: str, value: Any) -> Any:
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # it has moved on since the fit, so it could not repeat it anyway
    if hasattr(value, "get_params"):
        return None
    if callable(value):
        raise ValueError(
            f"{name}={getattr(value, '__name__', value)!s} is your own function, and a model file holds only data. "
            "Store the codebook instead, with numpy.save(path, som.codebook_), and rebuild the map with "
            f"from_codebook(numpy.load(path), shape, {name}=...)."
        )
    return np.asarray(value) if hasattr(value, "__array__") and not np.isscalar(value) else value
