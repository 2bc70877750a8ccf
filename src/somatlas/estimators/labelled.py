"""Labelled arrays, such as xarray's, whose axes are matched by name and by coordinate, never by their order."""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from somatlas.errors import InputError, Message
from somatlas.io.archive import State

DataArray: TypeAlias = Any  # xarray is optional, and so never imported here

_TIME_NAMES = {"time", "times", "t", "date", "day", "month", "year", "valid_time", "time_counter", "xtime"}
_SAMPLE_NAMES = {"sample", "row", "obs", "observation", "case", "event", "object", "record", "instance", "index"}
_SAMPLE_NAMES |= {f"{name}s" for name in _SAMPLE_NAMES}
_DEGREES = {"latitude": "north", "longitude": "east"}


def is_labelled(X: object) -> bool:
    return type(X).__module__.partition(".")[0] == "xarray"


def is_time(coordinate: DataArray) -> bool:
    """Whether a coordinate holds dates, of any calendar."""
    first = coordinate.values.flat[0] if coordinate.dtype.kind == "O" and coordinate.size else None
    return coordinate.dtype.kind == "M" or hasattr(first, "calendar")


def is_geographic(coordinate: DataArray, kind: str) -> bool:
    """Whether a coordinate is a "latitude" or a "longitude", by its CF attributes or else by its name."""
    units, name = str(coordinate.attrs.get("units", "")).lower(), str(coordinate.name).lower()
    if coordinate.dtype.kind not in "iuf":
        return False
    if units.startswith("degree") and units.endswith((_DEGREES[kind], f"_{_DEGREES[kind][0]}")):
        return True
    if coordinate.attrs.get("standard_name") in (kind, f"grid_{kind}"):
        return True
    endings = ("longitude", "long", "lon") if kind == "longitude" else (kind, kind[:3])
    is_named = name.endswith(endings) or name.startswith(f"{kind[:3]}_")
    return is_named and (not units or units.startswith("deg"))


def find_sample_dim(X: DataArray) -> str | None:
    """Return the one dimension that is time, or else that is named as one of samples."""

    def is_marked_as_time(dim: str) -> bool:
        attrs = X[dim].attrs
        return attrs.get("axis") == "T" or attrs.get("standard_name") == "time" or " since " in str(attrs.get("units"))

    tests = (
        lambda dim: is_time(X[dim]) or is_marked_as_time(dim),
        lambda dim: str(dim).lower() in _SAMPLE_NAMES,
        lambda dim: str(dim).lower() in _TIME_NAMES,
    )
    for test in tests:
        found = [dim for dim in X.dims if test(dim)]
        found = [dim for dim in found if X.sizes[dim] > 1] or found
        if found:
            return found[0] if len(found) == 1 else None
    return None


@dataclass(frozen=True)
class Axis:
    """A dimension of the features. `labels` are its coordinate, as float64 or as text, or None if it has none."""

    name: str
    size: int
    labels: np.ndarray | None
    is_longitude: bool = False

    @classmethod
    def of(cls, X: DataArray, dim: str) -> Self:
        if dim not in X.coords:
            return cls(str(dim), X.sizes[dim], None)
        values = X[dim].values
        labels = values.astype(np.float64) if values.dtype.kind in "iuf" else np.array([*map(str, values)])
        return cls(str(dim), len(values), labels, is_geographic(X[dim], "longitude"))

    def find_in(self, other: "Axis") -> np.ndarray:
        """Return the index in `other` of each of this axis's cells."""
        ours, theirs = self.labels, other.labels
        if ours is None or theirs is None:
            if ours is not None:
                raise InputError(f"The dimension {self.name!r} has no coordinate to align it with the fitted one by.")
            if self.size != other.size:
                raise InputError(f"The dimension {self.name!r} has {other.size:,} cells, and had {self.size:,}.")
            return np.arange(self.size)
        if np.array_equal(ours, theirs):
            return np.arange(self.size)
        if ours.dtype.kind == theirs.dtype.kind == "f":
            indices, is_found = _match_numbers(ours, theirs, self.is_longitude)
        else:
            positions = {label: index for index, label in enumerate(theirs.tolist())}
            indices = np.array([positions.get(label, -1) for label in ours.tolist()])
            is_found = indices >= 0
        if not is_found.all():
            raise InputError(
                f"The coordinate {self.name!r} lacks {np.count_nonzero(~is_found):,} of the {self.size:,} values that "
                f"the map was fitted on, such as {ours[~is_found][0]}. Interpolate the array to those first."
            )
        return indices

    def to_state(self) -> State:
        is_text = self.labels is not None and self.labels.dtype.kind == "U"
        return vars(self) | {"labels": self.labels.tolist() if self.labels is not None and is_text else self.labels}

    @classmethod
    def from_state(cls, state: State) -> Self:
        labels, size = state["labels"], int(state["size"])
        if labels is not None:
            labels = np.array(labels, str if isinstance(labels, list) else np.float64)
            if labels.shape != (size,):
                raise ValueError("its coordinates do not match its dimensions")
        return cls(str(state["name"]), size, labels, bool(state["is_longitude"]))


def _match_numbers(ours: np.ndarray, theirs: np.ndarray, is_longitude: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the nearest of `theirs` to each of `ours`, and whether they differ only by rounding."""
    steps = np.diff(np.unique(ours))
    tolerance = 0.01 * steps.min() if len(steps) else 1e-6 * abs(ours[0])
    if is_longitude:
        ours, theirs = (ours + tolerance) % 360, (theirs + tolerance) % 360
    order = np.argsort(theirs, kind="stable")
    indices = order[np.searchsorted(theirs[order], ours - tolerance).clip(max=len(theirs) - 1)]
    return indices, np.abs(theirs[indices] - ours) <= tolerance


def align(X: DataArray, axes: list[Axis]) -> DataArray:
    """Return `X` with the cells of `axes` in their order, after its other dimensions. Nothing is read."""
    names = [axis.name for axis in axes]
    X = X.expand_dims(
        [axis.name for axis in axes if axis.name not in X.dims and axis.name in X.coords and axis.size == 1]
    )
    if absent := [name for name in names if name not in X.dims]:
        raise InputError(f"The array has no dimension {absent[0]!r}, which the map was fitted on. It has {X.dims}.")
    indices = {axis.name: axis.find_in(Axis.of(X, axis.name)) for axis in axes}
    moved = {name: as_slice(each) for name, each in indices.items() if not np.array_equal(each, range(X.sizes[name]))}
    return X.isel(moved).transpose(..., *names)


def broadcast_to(X: DataArray, like: DataArray) -> DataArray:
    """Return the values of `X`, which may lack some dimensions, with the labels of `like`."""
    if extra := [dim for dim in X.dims if dim not in like.dims]:
        raise InputError(f"An array has the dimension {extra[0]!r}, which the one that it goes with lacks.")
    aligned = align(X, [Axis.of(like, dim) for dim in X.dims])
    return like.copy(data=aligned.variable.set_dims(dict(like.sizes)).data)


def as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Return consecutive indices, rising or falling, as a slice, which takes no copy."""
    step = 1 if indices[-1] >= indices[0] else -1
    if (np.diff(indices) != step).any():
        return indices
    stop = int(indices[-1]) + step
    return slice(int(indices[0]), stop if stop >= 0 else None, step)


def relabel(rows: np.ndarray, X: DataArray, axes: list[Axis] | None) -> DataArray:
    """Return new values for the rows that `unlabel` made of `X`, with their labels."""
    aligned = align(X, axes or unlabel(X, None)[1])
    return aligned.copy(data=rows.reshape(aligned.shape)).transpose(*X.dims, ...)


def unlabel(X: DataArray, axes: list[Axis] | None) -> tuple[Any, list[Axis]]:
    """Return the rows of `X` as a plain or Dask array, and its axes of features: the fitted `axes`, if given."""
    advice = Message(
        "Use somatlas.PatternMap for fields and curves, or somatlas.RasterAtlas for a scene's pixels. ",
        "Or put the rows first, and pass X.values.",
    )
    if not hasattr(X, "dtype"):
        raise InputError(f"X is a labelled {type(X).__name__}, and this map takes one array. ", advice)
    if axes is None:
        if (dim := find_sample_dim(X)) is None:
            raise InputError(f"X has the dimensions {X.dims}, and it is not clear which holds the rows. ", advice)
        axes = [Axis.of(X, other) for other in X.dims if other != dim and (X.sizes[other] > 1 or X.ndim == 2)]
    X = align(X, axes)
    X = X.squeeze([dim for dim in X.dims[: X.ndim - len(axes)] if X.sizes[dim] == 1])
    if X.ndim > len(axes) + 1:
        raise InputError(f"X has more than one dimension of rows: {X.dims[: X.ndim - len(axes)]}. ", advice)
    return X.data if X.ndim > len(axes) else X.data[None], axes
