"""The distance of every row to every unit, from float64 differences, and blocked as a matrix product would be."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somatlas._core.search import distances as kinds
from somatlas._core.search.distances import DistanceKind, is_cosine, is_euclidean, is_ratio, is_tanimoto
from somatlas._core.search.prescaling import GAIN, Prescaler, prescale
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
    Vector,
    aligned_empty,
    fma,
    like,
    load,
    maximum,
    root,
    splat,
    starts,
    store,
    where,
    zeros_like,
)

_ROWS = 8 if HAS_AVX512 else 2  # measured together against one tile: as many sums as the registers hold
_PANEL_VALUES, _MAX_PANEL_TILES = 2**15, 32  # a panel of tiles stays in the cache while the rows go by
_SPAN_VALUES = 2**18


class _RowSpan(NamedTuple):
    values: np.ndarray  # (n_rows, n_features), float64, and 0 where missing
    gains: np.ndarray  # each value's factor on its difference, 0 where missing; empty, if all would be 1
    n_observed: np.ndarray
    factors: np.ndarray  # on each row's distances: they undo the prescaling, or are NaN if it cannot be placed
    sq_lengths: np.ndarray  # for a distance that is a ratio: each row's squared length
    row_numbers: np.ndarray  # 0, 1, 2, ...; then the last row again


def pack_tiles(codebook: np.ndarray) -> np.ndarray:
    """Return the units as (tiles, features, 16), in float64."""
    n_whole, rest = divmod(len(codebook), LANES)
    tiles = aligned_empty((n_whole + bool(rest), codebook.shape[1], LANES), np.float64)
    tiles[:n_whole] = codebook[: n_whole * LANES].reshape(n_whole, LANES, codebook.shape[1]).swapaxes(1, 2)
    tiles[n_whole:, :, :rest], tiles[n_whole:, :, rest:] = codebook[n_whole * LANES :].T, 0
    return tiles


def measure_all_pairs(
    rows: np.ndarray, tiles: np.ndarray, prescaler: Prescaler, kind: DistanceKind, out: np.ndarray, n_threads: int
) -> None:
    """Write the distance of every row to every unit into `out`. Its `kind` is the prescaler's norm, or a ratio."""
    _measure_spans(lambda start, stop: _prepare_rows(rows[start:stop], prescaler, kind), tiles, kind, out, n_threads)


def measure_with_gains(
    get_span: Callable[[int, int], tuple[np.ndarray, np.ndarray, np.ndarray]],
    tiles: np.ndarray,
    out: np.ndarray,
    n_threads: int,
) -> None:
    """Write Euclidean distances into `out`, in which each value's difference has a factor of its own.

    ``get_span(start, stop)`` returns those rows' finite values and their factors, in float64, and how many of each
    row's values are observed.
    """

    def prepare(start: int, stop: int) -> _RowSpan:
        values, gains, n_observed = get_span(start, stop)
        factors = np.where(gains.any(1), 1.0, np.nan)
        return _RowSpan(values, gains, n_observed.astype(np.int32), factors, np.empty(0), _number_rows(len(values)))

    _measure_spans(prepare, tiles, kinds.EUCLIDEAN, out, n_threads)


def _measure_spans(
    prepare: Callable[[int, int], _RowSpan], tiles: np.ndarray, kind: DistanceKind, out: np.ndarray, n_threads: int
) -> None:
    assert out.flags.c_contiguous
    panel = max(1, min(_PANEL_VALUES // tiles[0].size, _MAX_PANEL_TILES))

    def task(start: int, stop: int) -> None:
        sums, unit_sq_lengths = aligned_empty((2, panel, _ROWS, LANES), np.float64)
        _measure(prepare(start, stop), tiles, kind, sums, unit_sq_lengths, out[start:stop])

    longest = min(max(8 * _ROWS, _SPAN_VALUES // tiles.shape[1]), 1024)
    run_spans(task, len(out), n_threads, cost=estimate_row_cost(out.shape[1], tiles.shape[1]), longest=longest)


def estimate_row_cost(n_units: int, n_features: int) -> int:
    return n_units * (2 * n_features + 32)


def _prepare_rows(rows: np.ndarray, prescaler: Prescaler, kind: DistanceKind) -> _RowSpan:
    n_rows, n_features = rows.shape
    _, error_bounds, n_observed = prescale(rows, prescaler)  # refuses infinity
    values, gains, scale = rows.astype(np.float64), prescaler.features[GAIN, :n_features], prescaler.scale
    if n_observed.min() == n_features and (gains == scale).all() and 2.0**-200 < scale < 2.0**200:
        gains, scale = values[:0], 1.0
    else:
        missing = np.isnan(values)
        values[missing], gains = 0, np.where(missing, 0, gains)
    sq_lengths, placeable = np.empty(0), error_bounds >= 0
    if kind in kinds.RATIOS:
        with np.errstate(over="ignore"):
            points, scale = values * gains if len(gains) else values, 1.0
        sq_lengths = np.einsum("ij,ij->i", points, points)
        placeable &= (sq_lengths > 0) | (kind == kinds.TANIMOTO)
    return _RowSpan(values, gains, n_observed, np.where(placeable, 1 / scale, np.nan), sq_lengths, _number_rows(n_rows))


def _number_rows(n_rows: int) -> np.ndarray:
    return np.minimum(np.arange(n_rows + _ROWS), n_rows - 1)


@inlined
def _sum_tile(span: _RowSpan, first: int, tiles: np.ndarray, tile: int, kind: DistanceKind, unit_gains: bool) -> Vector:
    """Accumulate the differences between some rows and a tile's units; for the cosine, their products."""
    values = starts(span.values, span.row_numbers, first, _ROWS)
    gains = starts(span.gains, span.row_numbers, first, _ROWS)
    sums = zeros_like(splat(values, 0))
    for feature in range(tiles.shape[1]):
        row_values, units = splat(values, feature), load(tiles, (tile, feature))
        if is_cosine(kind):
            gain = zeros_like(sums) + 1.0 if unit_gains else splat(gains, feature)
            sums = fma(row_values * gain, units * gain, sums)
        else:
            offsets = row_values - units if unit_gains else (row_values - units) * splat(gains, feature)
            sums = kinds.accumulate(kind, sums, offsets, offsets)
    return sums


@inlined
def _sum_unit_squares(span: _RowSpan, first: int, tiles: np.ndarray, tile: int) -> Vector:
    """Return the squared lengths of a tile's units, over the observed features of each of some rows."""
    gains = starts(span.gains, span.row_numbers, first, _ROWS)
    sums = zeros_like(splat(starts(span.values, span.row_numbers, first, _ROWS), 0))  # the gains may be empty
    shared = zeros_like(load(tiles, 0))
    if len(span.gains):
        for feature in range(tiles.shape[1]):
            units = splat(gains, feature) * load(tiles, (tile, feature))
            sums = fma(units, units, sums)
    else:
        for feature in range(tiles.shape[1]):
            shared = fma(load(tiles, (tile, feature)), load(tiles, (tile, feature)), shared)
    return sums + shared


@inlined
def _finish(kind: DistanceKind, sums: Vector, unit_sq_lengths: Vector, span: _RowSpan, row: int) -> Vector:
    if is_cosine(kind):
        cosines = sums / (root(unit_sq_lengths) * np.sqrt(span.sq_lengths[row]))
        return where(unit_sq_lengths == 0.0, 1.0, maximum(cosines * -1.0 + 1.0, 0.0))
    if is_tanimoto(kind):
        return kinds.compute_tanimoto(sums, unit_sq_lengths, span.sq_lengths[row])
    return root(sums) if is_euclidean(kind) else sums


@kernel
def _measure(
    span: _RowSpan,
    tiles: np.ndarray,
    kind: DistanceKind,
    sums: np.ndarray,
    unit_sq_lengths: np.ndarray,
    out: np.ndarray,
) -> None:
    n_rows, n_units = out.shape
    for first_tile in range(0, len(tiles), len(sums)):
        n_tiles = min(len(sums), len(tiles) - first_tile)
        for first in range(0, n_rows, _ROWS):
            for tile in range(n_tiles):
                if len(span.gains):
                    store(sums, tile, _sum_tile(span, first, tiles, first_tile + tile, kind, np.False_))
                else:
                    store(sums, tile, _sum_tile(span, first, tiles, first_tile + tile, kind, np.True_))
                if is_ratio(kind):
                    store(unit_sq_lengths, tile, _sum_unit_squares(span, first, tiles, first_tile + tile))
            for row in range(first, min(first + _ROWS, n_rows)):
                sq_factor = kinds.missing_value_factor(kind, tiles.shape[1], span.n_observed[row])
                factor = span.factors[row] * np.sqrt(sq_factor)
                for tile in range(n_tiles):
                    start, index = (first_tile + tile) * LANES, (tile, row - first)
                    distances = _finish(kind, load(sums, index), load(unit_sq_lengths, index), span, row) * factor
                    if start + LANES <= n_units:
                        store(out, (row, start), like(distances, out))
                    else:
                        store(sums, index, distances)
                        for unit in range(start, n_units):
                            out[row, unit] = sums[tile, row - first, unit - start]
