"""How often the patterns occur, how long they last, and which follows which.

`labels` are the samples' units, or -1, with time along their last dimension.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from somatlas.atlas.describe.partition import ratio
from somatlas.errors import Parameter
from somatlas.estimators.checks import check_choice
from somatlas.estimators.labelled import DataArray
from somatlas.fields.arrays import seasons
from somatlas.fields.arrays.extra import import_extra
from somatlas.fields.arrays.layout import UNIT, label_units


def count_frequencies(labels: DataArray, shape: tuple[int, int], by: str | Sequence[str] | None) -> DataArray:
    """Return each unit's share of the placed samples in each period."""
    periods = [by] if isinstance(by, str) else [*dict.fromkeys(by or ())]
    for period in periods:
        check_choice(period, seasons.PERIODS, "by")
    found = seasons.name_periods(seasons.require_dates(labels, Parameter("by")), periods) if periods else {}
    counts = np.zeros([*(len(values) for values, _ in found.values()), shape[0] * shape[1] + 1])
    np.add.at(counts, (*(indices for _, indices in found.values()), labels.values), 1)
    counts = counts[..., :-1]  # the last is unit -1
    coords = {period: values for period, (values, _) in found.items()} | label_units(shape)
    shares = ratio(counts, counts.sum(-1, keepdims=True))
    attrs = {"long_name": "share of the samples", "units": "1"}
    return import_extra("xarray").DataArray(shares, coords, (*periods, UNIT), "frequency", attrs)


def order_in_time(labels: DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the units in the order of time, flattened, and whether each follows the one before without a break."""
    times = seasons.measure_times(labels)
    order = np.argsort(times, kind="stable")
    units = labels.values[..., order].reshape(-1)
    follows = np.broadcast_to(seasons.mark_successors(times[order]), labels.shape).reshape(-1)
    return units, follows & (units >= 0) & (np.roll(units, 1) >= 0)


def count_transitions(labels: DataArray, shape: tuple[int, int]) -> Any:
    """Return the count and the probability of each step from a unit to the next."""
    units, follows = order_in_time(labels)
    n_units = shape[0] * shape[1]
    counts = np.zeros((n_units, n_units), np.int64)
    np.add.at(counts, (np.roll(units, 1)[follows], units[follows]), 1)
    dims = UNIT, "next_unit"
    variables = {"count": (dims, counts), "probability": (dims, ratio(counts, counts.sum(1, keepdims=True)))}
    return import_extra("xarray").Dataset(variables, label_units(shape) | {"next_unit": np.arange(n_units)})


def measure_persistence(labels: DataArray, shape: tuple[int, int]) -> Any:
    """Return, for each unit, its spells' count and their lengths in steps, and the probability of staying."""
    units, follows = order_in_time(labels)
    n_units = shape[0] * shape[1]
    starts = np.flatnonzero(~follows | (units != np.roll(units, 1)))
    lengths, owners = np.diff(starts, append=len(units)), units[starts]
    lengths, owners = lengths[owners >= 0], owners[owners >= 0]
    n_spells, longest = np.bincount(owners, minlength=n_units), np.zeros(n_units, np.int64)
    np.maximum.at(longest, owners, lengths)
    variables = {
        "spells": n_spells,
        "mean_duration": ratio(np.bincount(owners, lengths, n_units), n_spells),
        "longest_duration": longest,
        "probability": count_transitions(labels, shape)["probability"].values.diagonal().copy(),
    }
    return import_extra("xarray").Dataset({name: (UNIT, each) for name, each in variables.items()}, label_units(shape))
