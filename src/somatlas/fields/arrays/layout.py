"""How a labelled array's cells become the features of rows, and how prototypes get their labels back.

The features have one order whatever the array's: variables and dimensions by name, and coordinates rising. So the same
field gives the same map, bit for bit, however it was saved.
"""

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from somatlas._limits import require_memory
from somatlas.errors import InputError, InputTypeError, Parameter
from somatlas.estimators.labelled import Axis, DataArray, align, find_sample_dim, is_geographic, is_labelled
from somatlas.fields.arrays.extra import import_extra
from somatlas.io.archive import State
from somatlas.io.words import listed, quoted

UNIT = "unit"  # the dimension of a map's units
_MEMBER_DIMS = {"member", "member_id", "ensemble", "ens", "realization", "number"}
_BOUNDS = re.compile(r"(^|_)(bnds|bounds|vertices)($|_)")
_KEPT_ATTRS = ("long_name", "standard_name", "units", "axis", "positive")


def select_variables(X: Any, sample_dim: str | Sequence[str] | None) -> tuple[dict[str, DataArray], list[str]]:
    """Return the variables of a DataArray or a Dataset that are to be mapped, and the dimensions of their samples."""
    if not is_labelled(X) or not hasattr(X, "coords"):
        raise InputTypeError(
            f"Expected an xarray DataArray or Dataset; got {type(X).__name__}. "
            "Name its axes, as in xarray.DataArray(X, dims=('sample', 'y', 'x')), or use somatlas.SOM."
        )
    arrays = {name_variable(X): X} if hasattr(X, "dtype") else list_data_variables(X)
    if not arrays:
        raise InputError("There is no variable of numbers to map.")
    dims = _choose_sample_dims(max(arrays.values(), key=lambda array: array.size), sample_dim)
    arrays = {name: array for name, array in arrays.items() if set(dims) <= set(array.dims)}
    gridded = {name: array for name, array in arrays.items() if array.size > math.prod(X.sizes[dim] for dim in dims)}
    return dict(sorted((gridded or arrays).items())), dims


def name_variable(X: DataArray) -> str:
    return "values" if X.name is None else str(X.name)


def list_data_variables(dataset: Any) -> dict[str, DataArray]:
    """Return the variables that hold numbers, and are not the bounds of a coordinate's cells."""
    bounds = {each.attrs.get("bounds", each.encoding.get("bounds")) for each in dataset.variables.values()}
    return {
        str(name): array
        for name, array in dataset.data_vars.items()
        if array.ndim and array.dtype.kind in "biuf" and name not in bounds and not _BOUNDS.search(str(name))
    }


def _choose_sample_dims(X: DataArray, sample_dim: str | Sequence[str] | None) -> list[str]:
    """Return the dimensions along which the samples lie, with time last."""
    found, names = find_sample_dim(X), listed([*map(quoted, X.dims)])
    if sample_dim is None:
        if found is None:
            fault = f"It is not clear which of the dimensions {names} holds the samples. Name it with "
            raise InputError(fault, Parameter("sample_dim"), ".")
        return [*(dim for dim in X.dims if dim in _MEMBER_DIMS and dim != found), found]
    dims = [sample_dim] if isinstance(sample_dim, str) else [*dict.fromkeys(sample_dim)]
    if not dims or not set(dims) <= set(X.dims):
        raise InputError(Parameter("sample_dim", sample_dim), f" is not among the dimensions {names}.")
    return sorted(dims, key=lambda dim: dim == found)


@dataclass(frozen=True)
class Variable:
    """One variable's cells. `template` has the labels of one sample, as the user ordered them, and no values."""

    name: str
    template: DataArray

    @classmethod
    def of(cls, name: str, X: DataArray, sample_dims: Sequence[str]) -> Self:
        if X.dtype.kind not in "biuf" or not X.size:
            raise InputError(f"The variable {quoted(name)} must hold numbers; it has {X.size:,} of type {X.dtype}.")
        varying = [key for key, coordinate in X.coords.items() if set(coordinate.dims) & set(sample_dims)]
        one = X.drop_vars(varying).isel(dict.fromkeys(sample_dims, 0)).squeeze()
        if taken := {UNIT, "unit_row", "unit_col"} & {*one.dims, *one.coords}:
            raise InputError(f"The name {quoted(min(taken))} is needed for the map's units. Rename that coordinate.")
        coords = {
            key: each.variable.compute() for key, each in one.coords.items() if each.ndim or each.dtype.kind in "iuf"
        }
        coords = {key: (each.dims, each.values, _keep_attrs(each)) for key, each in coords.items()}
        empty = np.broadcast_to(np.float32(0), one.shape)
        return cls(name, import_extra("xarray").DataArray(empty, coords, one.dims, name, _keep_attrs(X)))

    @cached_property
    def axes(self) -> list[Axis]:
        return [_sort_axis(Axis.of(self.template, dim)) for dim in sorted(self.template.dims, key=self._rank_dim)]

    @cached_property
    def features(self) -> np.ndarray:
        """Each cell's index among the variable's features, in the template's shape."""
        cells = self.template.copy(data=np.arange(self.template.size).reshape(self.template.shape))
        return np.argsort(align(cells, self.axes).values, axis=None).reshape(self.template.shape)

    def flatten(self, cells: DataArray) -> np.ndarray:
        """Return an array of the template's labels as one row."""
        return align(cells, self.axes).values.reshape(-1)

    def align(self, X: DataArray) -> DataArray:
        """Return `X` with its samples first, and its cells in the order of the features."""
        if X.chunks is None:  # a file's cells are slow to pick one by one
            require_memory(X.nbytes, f"The variable {quoted(self.name)}", "Open it with Dask: chunks={}.")
            X = X.copy(deep=False, data=X.data)
        levels = [dim for dim in X.dims if dim in self.template.coords and not self.template[dim].ndim]
        X = align(X, [*(Axis.of(self.template.expand_dims(dim), dim) for dim in levels), *self.axes]).squeeze(levels)
        self._check_positions(X)
        ours, theirs = self.template.attrs.get("units"), X.attrs.get("units")
        if ours and theirs and ours != theirs:
            warnings.warn(f"The map was fitted on {quoted(ours)}, and this array is in {quoted(theirs)}.", stacklevel=4)
        return X

    def _check_positions(self, X: DataArray) -> None:
        """Raise if a latitude or longitude that is no dimension, as on a curvilinear grid, is not the fitted one."""
        for name, ours in self.template.coords.items():
            is_position = is_geographic(ours, "latitude") or is_geographic(ours, "longitude")
            if is_position and ours.ndim and name not in self.template.dims and name in X.coords:
                axes = [axis for axis in self.axes if axis.name in ours.dims]
                differences = align(ours, axes).values - X[name].transpose(..., *(axis.name for axis in axes)).values
                if (np.abs((differences + 180) % 360 - 180) > 1e-3).any():
                    raise InputError(f"The array's {quoted(name)} is not that of the grid that the map was fitted on.")

    def _rank_dim(self, dim: str) -> tuple[bool, bool, str]:
        return is_geographic(self.template[dim], "longitude"), is_geographic(self.template[dim], "latitude"), str(dim)

    def to_state(self) -> State:
        def store(values: np.ndarray) -> object:
            return values if values.dtype.kind in "biuf" else np.vectorize(str)(values).tolist()

        template = self.template
        coords = {str(key): [each.dims, store(each.values), each.attrs] for key, each in template.coords.items()}
        return {"name": self.name, "sizes": dict(template.sizes), "coords": coords, "attrs": template.attrs}

    @classmethod
    def from_state(cls, state: State) -> Self:
        coords = {key: (dims, np.array(values), dict(attrs)) for key, (dims, values, attrs) in state["coords"].items()}
        empty = np.broadcast_to(np.float32(0), tuple(state["sizes"].values()))
        name = str(state["name"])
        return cls(name, import_extra("xarray").DataArray(empty, coords, tuple(state["sizes"]), name, state["attrs"]))


def _keep_attrs(X: DataArray) -> dict[str, str]:
    return {key: str(X.attrs[key]) for key in _KEPT_ATTRS if key in X.attrs}


def _sort_axis(axis: Axis) -> Axis:
    """Return the axis with its labels rising, and longitudes from Greenwich east. Repeated labels keep their order."""
    if axis.labels is None:
        return axis
    keys = (axis.labels + 1e-4).round(6) % 360 if axis.is_longitude else axis.labels
    distinct, order = np.unique(keys, return_index=True)
    return Axis(axis.name, axis.size, axis.labels[order], axis.is_longitude) if len(distinct) == axis.size else axis


class Samples(NamedTuple):
    """A labelled array as `rows`, a NumPy or Dask array of shape (n_samples, n_features), and their `labels`."""

    rows: Any
    labels: DataArray  # it has the samples' dimensions and coordinates, and no values

    def label(self, values: np.ndarray, name: str, **attrs: str) -> DataArray:
        """Return a value for each sample as a labelled array."""
        return self.labels.copy(data=values.reshape(self.labels.shape)).rename(name).assign_attrs(attrs)


@dataclass(frozen=True)
class Layout:
    """The `variables` of a map, whose cells are its features. It was fitted on a Dataset, or on a DataArray."""

    variables: list[Variable]
    sample_dims: list[str]
    is_dataset: bool

    @classmethod
    def of(cls, X: Any, sample_dim: str | Sequence[str] | None) -> Self:
        arrays, dims = select_variables(X, sample_dim)
        return cls([Variable.of(name, array, dims) for name, array in arrays.items()], dims, not hasattr(X, "dtype"))

    @cached_property
    def spans(self) -> list[slice]:
        """Where each variable's features lie."""
        ends = np.cumsum([variable.template.size for variable in self.variables]).tolist()
        return [slice(end - variable.template.size, end) for variable, end in zip(self.variables, ends, strict=True)]

    def to_samples(self, X: Any) -> Samples:
        """Return the rows of `X`. Every dimension that is not a fitted one of cells is one of samples."""
        arrays = [variable.align(self._pick(X, variable.name)) for variable in self.variables]
        first, cell_dims = arrays[0], self.variables[0].template.dims
        dims = [dim for dim in first.dims if dim not in cell_dims]
        dims.sort(key=lambda dim: self.sample_dims.index(dim) if dim in self.sample_dims else -1)
        shape, parts = [first.sizes[dim] for dim in dims], []
        for array, variable in zip(arrays, self.variables, strict=True):
            if set(array.dims) - set(variable.template.dims) != set(dims):
                raise InputError(f"The variable {quoted(variable.name)} has other samples than the rest.")
            array = array.transpose(*dims, ...)
            if array.chunks is not None:  # whole samples, so that flattening them moves no cell between chunks
                array = array.chunk(dict.fromkeys(variable.template.dims, -1) | dict.fromkeys(dims, "auto"))
            parts.append(array.data.reshape(math.prod(shape), variable.template.size))
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        coords = {
            key: each.variable
            for key, each in first.coords.items()
            if set(each.dims) <= set(dims) and (each.ndim or key in self.sample_dims)
        }
        labels = import_extra("xarray").DataArray(np.broadcast_to(0, shape), coords, dims)
        return Samples(rows if isinstance(rows, np.ndarray) else rows.rechunk({1: -1}), labels)

    def _pick(self, X: Any, name: str) -> DataArray:
        if not is_labelled(X) or not hasattr(X, "coords"):
            raise InputTypeError(f"Expected an xarray DataArray or Dataset; got {type(X).__name__}.")
        if hasattr(X, "dtype") and len(self.variables) == 1:
            return X
        if hasattr(X, "dtype") or name not in X.data_vars:
            names = listed([quoted(variable.name) for variable in self.variables])
            raise InputError(f"The map needs {names}, and there is no variable {quoted(name)}.")
        return X[name]

    def to_arrays(self, prototypes: np.ndarray, shape: tuple[int, int]) -> dict[str, DataArray]:
        """Return each variable's part of a row for each unit, (n_units, n_features), with its labels."""
        arrays = {}
        for variable, span in zip(self.variables, self.spans, strict=True):
            template = variable.template
            array = import_extra("xarray").DataArray(
                prototypes[:, span][:, variable.features], template.coords, (UNIT, *template.dims), variable.name
            )
            arrays[variable.name] = array.assign_coords(label_units(shape)).assign_attrs(template.attrs)
        return arrays

    def to_labelled(self, prototypes: np.ndarray, shape: tuple[int, int]) -> Any:
        """Like `to_arrays`, as the kind of object that the map was fitted on."""
        arrays = self.to_arrays(prototypes, shape)
        return import_extra("xarray").Dataset(arrays) if self.is_dataset else next(iter(arrays.values()))

    def to_state(self) -> State:
        variables = [variable.to_state() for variable in self.variables]
        return {"variables": variables, "sample_dims": self.sample_dims, "is_dataset": self.is_dataset}

    @classmethod
    def from_state(cls, state: State) -> Self:
        variables = [Variable.from_state(variable) for variable in state["variables"]]
        return cls(variables, [*map(str, state["sample_dims"])], bool(state["is_dataset"]))


def label_units(shape: tuple[int, int]) -> dict[str, Any]:
    """Return the coordinates of the dimension of units."""
    units = np.arange(shape[0] * shape[1])
    return {UNIT: units, "unit_row": (UNIT, units // shape[1]), "unit_col": (UNIT, units % shape[1])}
