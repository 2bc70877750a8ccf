"""NetCDF files and Zarr stores: reading a field from them, and a map's results as the content of one."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import somatlas
from somatlas._warnings import ignore_warnings
from somatlas.errors import InputError, Parameter
from somatlas.estimators.labelled import DataArray
from somatlas.fields.arrays import seasons, sequence
from somatlas.fields.arrays.extra import import_extra
from somatlas.fields.arrays.layout import UNIT, label_units, list_data_variables
from somatlas.io.words import listed, quoted

_LAZY_BYTES = 2**31  # larger files are read in chunks, if Dask is installed


def open_fields(paths: Sequence[Path]) -> Any:
    """Return the files as one Dataset. They may hold other times, or other variables."""
    xarray = import_extra("xarray")
    datasets = [_open_file(path) for path in paths]
    if sum(dataset.nbytes for dataset in datasets) > _LAZY_BYTES and find_spec("dask"):
        datasets = [dataset.chunk(dict.fromkeys(dataset.dims, -1) | _chunk_times(dataset)) for dataset in datasets]
    if len(datasets) == 1:
        return datasets[0]
    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "combine_attrs": "drop_conflicts"}
    try:
        combined = xarray.combine_by_coords(datasets, join="exact", **options)
    except (ValueError, TypeError) as error:
        raise InputError(f"The files do not join into one field: {error}") from None
    if any(index.has_duplicates for index in combined.indexes.values()):
        raise InputError("The files do not join into one field: some times or cells are in more than one of them.")
    return combined


def _chunk_times(dataset: Any) -> dict[str, str]:
    """Return chunks along the dimension that is outermost in the file, as time nearly always is."""
    return dict.fromkeys(max(dataset.data_vars.values(), key=lambda array: array.size).dims[:1], "auto")


def _open_file(path: Path) -> Any:
    xarray = import_extra("xarray")
    engine = "zarr" if path.is_dir() else "netcdf4"
    import_extra("zarr" if path.is_dir() else "netCDF4")
    path.stat()  # a missing file raises its own error, and is not called damaged
    with ignore_warnings(xarray.SerializationWarning):  # on how a date was spelled
        try:
            dataset = xarray.open_dataset(path.resolve(), engine=engine, decode_times=False, decode_timedelta=False)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(f"{path} is damaged, or is no NetCDF file or Zarr store ({cause}).") from None
        for variable in dataset.variables.values():
            if str(variable.attrs.get("units")).startswith("months since"):  # only this calendar defines a month
                variable.attrs["calendar"] = "360_day"
        try:
            return xarray.decode_cf(dataset, mask_and_scale=False, decode_timedelta=False)
        except (ValueError, OverflowError):  # its times stay numbers, and give no seasons
            return dataset


def pick_variables(dataset: Any, names: Sequence[str], parameter: str) -> Any:
    """Return the Dataset of the variables that are `names`."""
    if absent := [name for name in names if name not in dataset.data_vars]:
        known = listed([*map(quoted, list_data_variables(dataset))]) or "none"
        raise InputError(Parameter(parameter), f" names {quoted(absent[0])}, and the variables are {known}.")
    return dataset[list(dict.fromkeys(names))]


def collect_results(
    patterns: Mapping[str, DataArray],
    anomalies: Mapping[str, DataArray],
    hits: np.ndarray,
    samples: tuple[DataArray, DataArray] | None,
    shape: tuple[int, int],
    summary: Mapping[str, Any],
) -> Any:
    """Return a map's results. `samples` are their labels and distances. Each pattern has the name of its variable."""
    xarray = import_extra("xarray")
    frequency = xarray.DataArray(hits / hits.sum(), label_units(shape), UNIT, attrs={"units": "1"})
    variables = {"frequency": frequency} | ({} if samples is None else describe_samples(*samples, shape))
    for name, pattern in patterns.items():
        anomaly = anomalies[name].copy()
        anomaly.attrs.pop("standard_name", None)
        anomaly.attrs["long_name"] = f"anomaly of {name_quantity(pattern)}"
        key = f"{name}_pattern" if name in variables else name
        if summary["deseasonalized"]:
            variables[key] = anomaly
        else:
            variables |= {key: pattern, f"{name}_anomaly": anomaly}
    figures = {key: summary[key] for key in ("quantization_error", "topographic_error", "explained_variance")}
    return to_dataset(variables).assign_attrs(figures)


def describe_samples(labels: DataArray, distances: DataArray, shape: tuple[int, int]) -> dict[str, DataArray]:
    """Return the samples' units and distances, and the statistics of their sequence, as variables of a file."""
    variables = {"labels": labels.astype(np.int32), "distances": distances}
    if not labels.ndim:
        return variables
    variables["frequency"] = sequence.count_frequencies(labels, shape, None)
    if seasons.find_dates(labels) is not None:
        for period in seasons.PERIODS:
            shares = sequence.count_frequencies(labels, shape, period)
            variables[f"frequency_by_{period}"] = shares.rename({period: f"of_{period}"})
    for name, array in sequence.measure_persistence(labels, shape).items():
        variables["persistence" if name == "probability" else name] = array
    return variables | {
        f"transition_{name}": array for name, array in sequence.count_transitions(labels, shape).items()
    }


def to_dataset(variables: Mapping[str, DataArray]) -> Any:
    """Return the variables as a Dataset that refers to no variable of the file that they came from."""
    dataset = import_extra("xarray").Dataset(variables, attrs={"source": f"somatlas {somatlas.__version__}"}).copy()
    for variable in dataset.variables.values():
        variable.attrs = {key: value for key, value in variable.attrs.items() if key != "bounds"}
        variable.encoding = {key: value for key, value in variable.encoding.items() if key in ("units", "calendar")}
    return dataset


def add_composites(results: Any, composites: Mapping[str, Any]) -> Any:
    """Return the `results` with each variable's composites, under names such as ``rain_composite_mean``."""
    named = {f"{name}_composite_{part}": array for name, own in composites.items() for part, array in own.items()}
    return to_dataset(dict(results.data_vars) | named).assign_attrs(results.attrs)


def write_netcdf(dataset: Any, path: Path) -> None:
    try:
        with ignore_warnings(import_extra("xarray").SerializationWarning):  # of the input's "hours since 1-1-1"
            dataset.to_netcdf(path, engine="netcdf4")
    except RuntimeError as error:  # the library's, as on a full disk
        raise OSError(f"Cannot write {path.name}: {error}.") from error


def name_quantity(array: DataArray) -> str:
    return str(array.attrs.get("long_name") or array.attrs.get("standard_name", "").replace("_", " ") or array.name)
