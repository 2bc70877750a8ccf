"""The last word of every search: float64 distances between a row and the units that were not ruled out."""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search.prescaling import CHEBYSHEV, EUCLIDEAN, MANHATTAN, WEIGHT, Prescaler, gap_factor
from somatlas._core.search.top_k import insert
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import (
    LANES,
    absolute,
    fma,
    greatest,
    load,
    load_some,
    maximum,
    to_float64,
    total,
    where,
    zeros_like,
)


class Ranking(NamedTuple):
    """Some rows and their nearest units so far. Any tuple with these fields will do."""

    rows: np.ndarray
    codebook: np.ndarray
    frame: Prescaler
    units: np.ndarray  # (rows, k)
    squares: np.ndarray  # their squared distances
    lazy: Any  # neither their order nor their distances are wanted


def between(codebook: np.ndarray, others: np.ndarray, frame: Prescaler) -> np.ndarray:
    """The distance of each unit to its own one of the `others`."""
    squares = np.empty((len(others), 1))
    _between(Ranking(codebook, codebook, frame, (others.astype(np.intp) % len(codebook))[:, None], squares, False))
    return np.sqrt(squares[:, 0]) / frame.scale


@inlined
def step(norm: Any, sums: Any, offsets: Any, weighted: Any) -> Any:
    """Take one more feature into a distance, given its differences without and with the feature's weight."""
    if len(norm) == len(MANHATTAN):
        return sums + absolute(weighted)
    return maximum(absolute(weighted), sums) if len(norm) == len(CHEBYSHEV) else fma(weighted, offsets, sums)


@inlined
def across(norm: Any, sums: Any) -> float:
    """The sum that the lanes of `step` make together."""
    return greatest(sums) if len(norm) == len(CHEBYSHEV) else total(sums)


@inlined
def tanimoto(apart: Any, sizes: Any, size: float) -> Any:
    """Tanimoto's distance, from the squared lengths of the differences, which do not cancel, the units and the row."""
    return where(apart == 0.0, apart, apart * 2.0 / (apart + sizes + size))


@inlined
def exact(batch: Any, row: int, unit: int) -> float:
    """The squared distance in float64, in the frame's unit of length, over the row's observed features."""
    n_features, norm = batch.rows.shape[1], batch.frame.norm
    sums = zeros_like(load(batch.frame.features, 0))
    for start in range(0, n_features, LANES):
        values = to_float64(load_some(batch.rows, (row, start), n_features - start))
        offsets = values - to_float64(load_some(batch.codebook, (unit, start), n_features - start))
        offsets = offsets * batch.frame.scale
        weighted = offsets * load(batch.frame.features, (WEIGHT, start))
        sums = where(values == values, step(norm, sums, offsets, weighted), sums)
    return across(norm, sums) if len(norm) == len(EUCLIDEAN) else across(norm, sums) ** 2


@inlined
def rank(batch: Any, row: int, unit: int, taken: int) -> None:
    """Measure `unit`, and sort it in among the `taken` units that the row holds."""
    insert(batch.units, batch.squares, row, taken, unit, exact(batch, row, unit))


@inlined
def offer(batch: Any, row: int, unit: int, found: int) -> None:
    """Take in a candidate for the row, which has had `found` before."""
    k = batch.units.shape[1]
    if batch.lazy and found < k:  # k candidates for k places need no measuring
        batch.units[row, found] = unit
        return
    # When a rival turns up, the units that were taken on trust are measured first.
    for taken in range(0 if batch.lazy and found == k else min(found, k), min(found, k) + 1):
        rank(batch, row, batch.units[row, taken] if taken < min(found, k) else unit, taken)


@inlined
def conclude(batch: Any, row: int, n_observed: int) -> None:
    """Turn the row's `squares` into distances, in the data's own unit and made up for gaps."""
    n_features = batch.rows.shape[1]
    share = 1.0 if n_observed == n_features else gap_factor(batch.frame.norm, n_features, n_observed)
    for place in range(batch.units.shape[1]):
        batch.squares[row, place] = np.sqrt(batch.squares[row, place] * share) * (1 / batch.frame.scale)


@kernel
def _between(batch: Ranking) -> None:
    for unit in range(len(batch.units)):
        batch.squares[unit, 0] = exact(batch, unit, batch.units[unit, 0])
