"""The distance of every row to every unit, from float64 differences, and blocked as a matrix product would be."""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search.prescaling import CHEBYSHEV, COSINE, EUCLIDEAN, GAIN, TANIMOTO, Prescaler, gap_factor, sketch
from somatlas._core.search.rerank import step, tanimoto
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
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
_PANEL_VALUES, _MOST_PANEL_TILES = 2**15, 32  # a panel of tiles stays in the cache while the rows go by
_SPAN_VALUES = 2**18


class _Span(NamedTuple):
    """Some rows made ready."""

    values: np.ndarray  # float64, and 0 at a gap
    gains: np.ndarray  # each value's factor on its difference, which is 0 at a gap; no rows, if all would be 1
    observed: np.ndarray
    factors: np.ndarray  # on each row's distances: they undo the frame's scale, or are NaN if it cannot be placed
    sizes: np.ndarray  # for a distance that is a ratio: each row's squared length
    order: np.ndarray  # 0, 1, 2, ...; then the last row again


def tiles_of(codebook: np.ndarray) -> np.ndarray:
    """The units as (tiles, features, 16), in float64."""
    n_whole, rest = divmod(len(codebook), LANES)
    tiles = aligned_empty((n_whole + bool(rest), codebook.shape[1], LANES), np.float64)
    tiles[:n_whole] = codebook[: n_whole * LANES].reshape(n_whole, LANES, codebook.shape[1]).swapaxes(1, 2)
    tiles[n_whole:, :, :rest], tiles[n_whole:, :, rest:] = codebook[n_whole * LANES :].T, 0
    return tiles


def all_distances(
    rows: np.ndarray, tiles: np.ndarray, frame: Prescaler, kind: tuple[int, ...], out: np.ndarray, n_threads: int
) -> None:
    """Write the distance of every row to every unit into `out`. Its `kind` is the frame's norm, or a ratio."""
    assert out.flags.c_contiguous
    panel = max(1, min(_PANEL_VALUES // tiles[0].size, _MOST_PANEL_TILES))

    def task(start: int, stop: int) -> None:
        sums, lengths = aligned_empty((2, panel, _ROWS, LANES), np.float64)
        _distances(_span_of(rows[start:stop], frame, kind), tiles, kind, sums, lengths, out[start:stop])

    longest = min(max(8 * _ROWS, _SPAN_VALUES // rows.shape[1]), 1024)
    run_spans(task, len(rows), n_threads, cost=row_cost(out.shape[1], rows.shape[1]), longest=longest)


def row_cost(n_units: int, n_features: int) -> int:
    return n_units * (2 * n_features + 32)


def _span_of(rows: np.ndarray, frame: Prescaler, kind: tuple[int, ...]) -> _Span:
    (n_rows, n_features), (_, slack, observed) = rows.shape, sketch(rows, frame)  # refuses infinity
    values, gains, scale = rows.astype(np.float64), frame.features[GAIN, :n_features], frame.scale
    if observed.min() == n_features and (gains == scale).all() and 2.0**-200 < scale < 2.0**200:
        gains, scale = values[:0], 1.0
    else:
        gaps = np.isnan(values)
        values[gaps], gains = 0, np.where(gaps, 0, gains)
    sizes, placed = np.empty(0), slack >= 0
    if kind in (COSINE, TANIMOTO):
        with np.errstate(over="ignore"):
            points, scale = values * gains if len(gains) else values, 1.0
        sizes = np.einsum("ij,ij->i", points, points)
        placed &= (sizes > 0) | (kind == TANIMOTO)
    order = np.minimum(np.arange(n_rows + _ROWS), n_rows - 1)
    return _Span(values, gains, observed, np.where(placed, 1 / scale, np.nan), sizes, order)


@inlined
def _sums(span: _Span, first: int, tiles: np.ndarray, tile: int, kind: Any, plain: bool) -> Any:
    """Of the differences between some rows and a tile's units; for the cosine, of their products."""
    values, gains = starts(span.values, span.order, first, _ROWS), starts(span.gains, span.order, first, _ROWS)
    sums = zeros_like(splat(values, 0))
    for feature in range(tiles.shape[1]):
        own, units = splat(values, feature), load(tiles, (tile, feature))
        if len(kind) == len(COSINE):
            gain = zeros_like(sums) + 1.0 if plain else splat(gains, feature)
            sums = fma(own * gain, units * gain, sums)
        else:
            offsets = own - units if plain else (own - units) * splat(gains, feature)
            sums = step(kind, sums, offsets, offsets)
    return sums


@inlined
def _lengths(span: _Span, first: int, tiles: np.ndarray, tile: int) -> Any:
    """The squared lengths of a tile's units, over the observed features of each of some rows."""
    gains = starts(span.gains, span.order, first, _ROWS)
    sums, shared = zeros_like(splat(gains, 0)), zeros_like(load(tiles, 0))
    if len(span.gains):
        for feature in range(tiles.shape[1]):
            units = splat(gains, feature) * load(tiles, (tile, feature))
            sums = fma(units, units, sums)
    else:
        for feature in range(tiles.shape[1]):
            shared = fma(load(tiles, (tile, feature)), load(tiles, (tile, feature)), shared)
    return sums + shared


@inlined
def _finished(kind: Any, sums: Any, lengths: Any, span: _Span, row: int) -> Any:
    if len(kind) == len(COSINE):
        cosines = sums / (root(lengths) * np.sqrt(span.sizes[row]))
        return where(lengths == 0.0, 1.0, maximum(cosines * -1.0 + 1.0, 0.0))
    if len(kind) == len(TANIMOTO):
        return tanimoto(sums, lengths, span.sizes[row])
    return root(sums) if len(kind) == len(EUCLIDEAN) else sums


@kernel
def _distances(
    span: _Span, tiles: np.ndarray, kind: Any, sums: np.ndarray, lengths: np.ndarray, out: np.ndarray
) -> None:
    n_rows, n_units = out.shape
    for first_tile in range(0, len(tiles), len(sums)):
        n_tiles = min(len(sums), len(tiles) - first_tile)
        for first in range(0, n_rows, _ROWS):
            for tile in range(n_tiles):
                if len(span.gains):
                    store(sums, tile, _sums(span, first, tiles, first_tile + tile, kind, np.False_))
                else:
                    store(sums, tile, _sums(span, first, tiles, first_tile + tile, kind, np.True_))
                if len(kind) > len(CHEBYSHEV):
                    store(lengths, tile, _lengths(span, first, tiles, first_tile + tile))
            for row in range(first, min(first + _ROWS, n_rows)):
                factor = span.factors[row] * np.sqrt(gap_factor(kind, tiles.shape[1], span.observed[row]))
                for tile in range(n_tiles):
                    start, place = (first_tile + tile) * LANES, (tile, row - first)
                    found = _finished(kind, load(sums, place), load(lengths, place), span, row) * factor
                    if start + LANES <= n_units:
                        store(out, (row, start), like(found, out))
                    else:
                        store(sums, place, found)
                        for unit in range(start, n_units):
                            out[row, unit] = sums[tile, row - first, unit - start]
