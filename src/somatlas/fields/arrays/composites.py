"""The mean of another field over each unit's samples, and where that differs from its mean over the rest."""

from typing import Any

import numpy as np
from scipy.special import stdtr

from somatlas.atlas.describe.partition import ratio
from somatlas.errors import InputError, InputTypeError
from somatlas.estimators.labelled import DataArray, is_labelled
from somatlas.fields.arrays import seasons
from somatlas.fields.arrays.extra import import_extra
from somatlas.fields.arrays.layout import Layout, Variable, name_variable
from somatlas.fields.arrays.moments import Moments
from somatlas.io.words import quoted

_LEAST_SAMPLES = 3  # in a unit and outside it, for a test


def make_composites(
    labels: DataArray, field: DataArray, shape: tuple[int, int], deseasonalize: bool, alpha: float
) -> Any:
    """Return the Dataset that `PatternMap.composite` describes."""
    labels, field = _match_samples(labels, field)
    name = name_variable(field)
    dims = list(labels.dims)
    n_units = shape[0] * shape[1]
    layout = Layout([Variable.of(name, field, dims)], dims, is_dataset=False)
    samples = layout.to_samples(field)._replace(labels=labels)
    if deseasonalize:
        samples = seasons.Climatology.of(samples).remove(samples)
    units = labels.values.reshape(-1)
    follows = np.broadcast_to(seasons.mark_successors(seasons.measure_times(labels)), labels.shape).reshape(-1)
    follows = follows & (units >= 0) & (np.roll(units, 1) >= 0)
    moments = Moments.of(samples.rows, units, n_units, follows)
    # Samples that repeat their predecessors in both the unit and the field count for less (Bretherton et al. 1999).
    persistence = (_autocorrelate_membership(units, follows, n_units)[:, None] * moments.autocorrelate()).clip(0, 0.99)
    p_values = _test_welch(moments, moments.complement(), (1 - persistence) / (1 + persistence))

    def label(values: np.ndarray, description: str, has_units: bool = False) -> DataArray:
        array = layout.to_labelled(values, shape)
        units = {"units": array.attrs["units"]} if has_units and "units" in array.attrs else {}
        array.attrs = {"long_name": f"{description} of {array.attrs.get('long_name', name)}"} | units
        return array

    variables = {
        "mean": label(moments.means, "composite", has_units=True),
        "anomaly": label(moments.means - moments.pool().means, "composite anomaly", has_units=True),
        "p_value": label(p_values, "p-value of the composite"),
        "significant": label(mark_discoveries(p_values, alpha), "significance of the composite"),
        "count": label(moments.counts.astype(np.int32), "samples in the composite"),
    }
    return import_extra("xarray").Dataset(variables)


def _match_samples(labels: DataArray, field: DataArray) -> tuple[DataArray, DataArray]:
    """Return the `labels` and the `field` at the samples that they share, in the order of time."""
    if not is_labelled(field) or not hasattr(field, "dtype"):
        raise InputTypeError(f"A composite is of one xarray DataArray; got {type(field).__name__}.")
    if absent := [dim for dim in labels.dims if dim not in field.dims]:
        raise InputError(f"The field lacks the samples' dimension {quoted(absent[0])}. It has {field.dims}.")
    try:
        shared, field = import_extra("xarray").align(labels, field, join="inner", copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(f"The field's samples cannot be matched with the map's: {error}") from None
    if not shared.size:
        ours = labels[labels.dims[-1]].values[0]
        raise InputError(f"The field has none of the map's samples, such as {ours}. Give both the same times.")
    times = seasons.measure_times(shared)
    order = {shared.dims[-1]: np.argsort(times, kind="stable")} if (np.diff(times) < 0).any() else {}
    return shared.isel(order), field.isel(order)


def _autocorrelate_membership(units: np.ndarray, follows: np.ndarray, n_units: int) -> np.ndarray:
    """Return, for each unit, the lag-1 autocorrelation of being in it."""
    shares = np.bincount(units[units >= 0], minlength=n_units) / max(1, int(np.count_nonzero(units >= 0)))
    stays = np.bincount(units[follows & (units == np.roll(units, 1))], minlength=n_units) / max(1, follows.sum())
    return np.nan_to_num(ratio(stays - shares**2, shares * (1 - shares))).clip(0, 1)


def _test_welch(inside: Moments, outside: Moments, effective_share: np.ndarray) -> np.ndarray:
    """Return the two-sided p-values of Welch's test, in which each sample counts as `effective_share` of one."""
    counts = np.stack([inside.counts, outside.counts])
    sizes = np.where(counts >= _LEAST_SAMPLES, counts * effective_share, np.nan)
    terms = np.stack([inside.variances, outside.variances]) / sizes
    freedom = ratio(terms.sum(0) ** 2, (terms**2 / (sizes - 1).clip(1)).sum(0))
    return 2 * stdtr(freedom, -ratio(np.abs(inside.means - outside.means), np.sqrt(terms.sum(0))))


def mark_discoveries(p_values: np.ndarray, alpha: float) -> np.ndarray:
    """Return the cells of each row that Benjamini and Hochberg keep at a false discovery rate of `alpha`."""
    ranked, n_tests = np.sort(p_values), np.count_nonzero(~np.isnan(p_values), axis=1, keepdims=True)
    passes = ranked * n_tests <= alpha * np.arange(1, p_values.shape[1] + 1)
    return p_values <= ranked.max(1, where=passes, initial=-1, keepdims=True)
