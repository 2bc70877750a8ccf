"""What every stored estimator shares: its parameters and its input's columns, as data."""

import os
from typing import Any, Self

import numpy as np

import somatlas
from somatlas.io.archive import State, write_archive


class Storable:
    """Adds `save` to an estimator. Subclasses extend `_to_state` and `_from_state` with what they have learned."""

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the fitted model to a file that `somatlas.load` opens.

        The file holds arrays and JSON, never a pickle, and neither the training rows nor their `labels_`. It may
        hold the mean of a unit's rows, which for a unit with one row is that row.

        Parameters
        ----------
        path : str or path
        force : bool, default=False
            Replace a file at `path` even if it is not a somatlas model.
        """
        write_archive(path, self._to_state(), force=force)

    def _to_state(self) -> State:
        kind = next(cls.__name__ for cls in type(self).__mro__ if cls.__module__.startswith("somatlas."))
        params = {name: storable(name, value) for name, value in self.get_params(deep=False).items()}  # type: ignore[attr-defined]
        names = getattr(self, "feature_names_in_", None)
        return {"kind": kind, "params": params, "feature_names": None if names is None else list(names)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        params = {
            name: tuple(map(int, value)) if name == "shape" and value is not None else value
            for name, value in state["params"].items()
        }
        estimator: Any = cls(**params)
        if state["feature_names"] is not None:
            estimator.feature_names_in_ = np.array([str(name) for name in state["feature_names"]], object)
        return estimator


def restore(state: State, base: type = Storable) -> Any:
    """The estimator that wrote `state`, which must be of one of the package's public subclasses of `base`."""
    kind = getattr(somatlas, state["kind"]) if state["kind"] in somatlas.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, base) and issubclass(kind, Storable)):
        raise ValueError(f"this release has no model of the kind {state['kind']!r}")
    return kind._from_state(state)


def stored_array(state: State, name: str, shape: tuple[int | None, ...], below: int | None = None) -> np.ndarray:
    """``state[name]``, checked to have this `shape` and to hold finite floats, or indices `below` a bound."""
    array = state[name]
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise ValueError(f"its array {name!r} has the shape {array.shape}, which does not match the rest")
    if below is None and array.dtype.kind == "f" and np.isfinite(array).all():
        return array.astype(np.float64)
    if below is not None and array.dtype.kind == "i" and ((array >= 0) & (array < below)).all():
        return array.astype(np.intp)
    raise ValueError(f"its array {name!r} holds impossible values")


def storable(name: str, value: Any) -> Any:
    if name == "checkpoint":
        return None  # a path on this machine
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
    if isinstance(value, dict):
        return {key: storable(name, item) for key, item in value.items()}
    return (
        np.asarray(value)
        if (hasattr(value, "__array__") or isinstance(value, range)) and not np.isscalar(value)
        else value
    )
