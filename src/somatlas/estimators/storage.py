"""What every stored estimator shares: its parameters and its input's columns, as data."""

import os
from typing import Any, Self

import numpy as np

import somatlas
from somatlas.errors import InputError, Parameter
from somatlas.io.archive import State, write_archive

# The parameters that a fitted model still reads, without checking them as a fit does.
_PARAM_TYPES: dict[str, Any] = {
    **dict.fromkeys(["metric", "adjacency"], str),
    **dict.fromkeys(["include_self", "fuzzy", "polish"], int | None),
    **dict.fromkeys(["tol", "sigma_end", "n_threads"], int | float | None),
    **dict.fromkeys(["text", "columns", "ignore"], str | list | None),
    **dict.fromkeys(["embed", "decimal", "dates"], str | None),
}
# Those that belong to one machine. A file does not get to name a GPU, or a path that a later fit would write to.
_LOCAL_PARAMS = {"checkpoint": None, "device": "cpu"}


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
        params = {name: to_storable(name, value) for name, value in self.get_params(deep=False).items()}  # type: ignore[attr-defined]
        names = getattr(self, "feature_names_in_", None)
        return {"kind": kind, "params": params, "feature_names": None if names is None else list(names)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        params: State = {name: _LOCAL_PARAMS.get(name, value) for name, value in state["params"].items()}
        for name, value in params.items():
            if not isinstance(value, _PARAM_TYPES.get(name, object)):
                raise ValueError(f"its parameter {name!r} cannot be {value!r}")
        if params.get("shape") is not None:
            params["shape"] = tuple(map(int, params["shape"]))
        estimator: Any = cls(**params)
        if state["feature_names"] is not None:
            estimator.feature_names_in_ = np.array([str(name) for name in state["feature_names"]], object)
        return estimator

    def _adopt_width(self, n_features: int) -> None:
        """Take on the number of features that the stored arrays have."""
        if len(getattr(self, "feature_names_in_", range(n_features))) != n_features:
            raise ValueError("its feature names do not match its arrays")
        self.n_features_in_ = n_features


def restore(state: State, base: type = Storable) -> Any:
    """Return the estimator that wrote `state`, which must be of one of the package's public subclasses of `base`."""
    kind = getattr(somatlas, state["kind"]) if state["kind"] in somatlas.__all__ else None
    if not (isinstance(kind, type) and issubclass(kind, base) and issubclass(kind, Storable)):
        raise ValueError(f"this release has no model of the kind {state['kind']!r}")
    return kind._from_state(state)


def read_array(
    state: State, name: str, shape: tuple[int | None, ...], below: int | None = None, *, gaps: bool = False
) -> np.ndarray:
    """Return ``state[name]``, checked to have this `shape` and to hold finite floats, or indices `below` a bound.

    With `gaps`, a column may be NaN throughout.
    """
    if not isinstance(array := state[name], np.ndarray):
        raise ValueError(f"its entry {name!r} is not an array")
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise ValueError(f"its array {name!r} has the shape {array.shape}, which does not match the rest")
    if below is None and array.dtype.kind == "f" and (np.isfinite(array) | (gaps and np.isnan(array).all(0))).all():
        return array.astype(np.float64, order="C")
    if below is not None and array.dtype.kind == "i" and ((array >= 0) & (array < below)).all():
        return array.astype(np.intp, order="C")
    raise ValueError(f"its array {name!r} holds impossible values")


def read_history(state: State, *needed: str) -> list[dict[str, Any]]:
    """Return ``state["history"]``, checked to be records of numbers, each with at least the `needed` ones."""
    history = [
        record | {"shape": tuple(record["shape"])} if "shape" in record else record for record in state["history"]
    ]
    for record in history:
        for name in [*record.keys() - {"shape"}, *needed]:
            if not isinstance(record[name], int | float):
                raise ValueError(f"its history has {record[name]!r} for {name!r}")
    return history


def to_storable(name: str, value: object) -> object:
    """Return the parameter `name` as data that a model file can hold."""
    if name in _LOCAL_PARAMS:
        return _LOCAL_PARAMS[name]
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return None  # it has moved on since the fit, so it could not repeat it anyway
    if hasattr(value, "get_params"):
        return None
    if callable(value):
        raise InputError(
            Parameter(name),
            f"={getattr(value, '__name__', value)!s} is your own function, and a model file holds only data. "
            "Store the codebook instead, with numpy.save(path, som.codebook_), and rebuild the map with "
            f"from_codebook(numpy.load(path), shape, {name}=...).",
        )
    if isinstance(value, dict):
        return {key: to_storable(name, item) for key, item in value.items()}
    is_array = isinstance(value, range) or (hasattr(value, "__array__") and not np.isscalar(value))
    return np.asarray(value) if is_array else value
