"""What the sparse search takes from one sweep over a codebook: each unit's size, and each value quantized to a byte."""

from typing import NamedTuple

import numpy as np

from somatlas._core.search.dispatch import read_only
from somatlas._core.search.prescaling import choose_scale
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import (
    LANES,
    absolute,
    aligned_empty,
    greatest,
    least,
    load,
    maximum,
    minimum,
    store,
    to_float64,
)

_MAX_PIECES = 16


class CodebookSummary(NamedTuple):
    """A unit's size is its sum of squares, or of absolute values, after the gains.

    It is a compensated sum (TwoSum), so that the terms of a row's features can be taken out again without cancellation.
    """

    sizes: np.ndarray  # (padded units,)
    size_errors: np.ndarray  # what rounding took from the sizes
    gains: np.ndarray  # (features,)
    scale: float  # the power of two in the gains
    levels: np.ndarray  # (features, padded units) bytes, or none: a value is within half a step of its level
    quantizers: np.ndarray  # (features, 2): the value of level 0, and the step


def summarize_codebook(
    lines: np.ndarray, n_units: int, gains: np.ndarray, squared: bool, quantized: bool, n_threads: int
) -> CodebookSummary:
    """Summarize the `lines` of a `TransposedCodebook`. The gains are scaled if the sizes would overflow or vanish."""
    # Pieces are cut by size alone, so that the sizes do not depend on the thread count.
    length, width = max(256, -(-len(lines) // _MAX_PIECES)), lines.shape[1]
    n_quantized = len(lines) if quantized else 0
    levels, quantizers = aligned_empty((n_quantized, width), np.uint8), np.empty((n_quantized, 2))

    def sweep(scale: float) -> CodebookSummary:
        pieces, scaled = np.zeros((-(-len(lines) // length), 2, width)), read_only(gains * scale, gains.dtype)

        def task(start: int, stop: int) -> None:
            for piece in range(start, stop):
                span = slice(piece * length, (piece + 1) * length)
                _sweep(lines[span], n_units, scaled[span], squared, pieces[piece], levels[span], quantizers[span])

        run_spans(task, len(pieces), n_threads, cost=16 * length * width, longest=1)
        sums, ones = np.zeros((2, width)), read_only(np.ones(len(pieces)), gains.dtype)
        _sweep(pieces[:, 0].copy(), n_units, ones, False, sums, levels[:0], quantizers[:0])
        high, low = sums[0], sums[1] + pieces[:, 1].sum(0)
        return CodebookSummary(high + low, high - (high + low) + low, scaled, scale, levels, quantizers)

    with np.errstate(over="ignore", invalid="ignore"):
        summary = sweep(1.0)
    if 1e-100 < summary.sizes.max() < 1e100:
        return summary
    largest = (np.maximum(lines.max(1), -lines.min(1)) * gains).max()
    return sweep(choose_scale(largest))


@kernel
def _sweep(
    lines: np.ndarray,
    n_units: int,
    gains: np.ndarray,
    squared: bool,
    sums: np.ndarray,
    levels: np.ndarray,
    quantizers: np.ndarray,
) -> None:
    """Add the features' terms to `sums`, the sizes and their errors, and quantize them if there are `levels`."""
    for feature in range(len(lines)):
        gain = gains[feature]
        for start in range(0, lines.shape[1], LANES):
            term = absolute(to_float64(load(lines, (feature, start))) * gain)
            if squared:
                term = term * term
            before = load(sums, (0, start))
            after = before + term
            added = after - before
            store(sums, (0, start), after)
            store(sums, (1, start), load(sums, (1, start)) + ((before - (after - added)) + (term - added)))
        if len(levels):
            quantizers[feature, 0], quantizers[feature, 1] = _quantize_feature(lines[feature], n_units, levels[feature])


@inlined
def _quantize_feature(line: np.ndarray, n_units: int, levels: np.ndarray) -> tuple[float, float]:
    """Round one feature of at least 16 units to 256 even levels. Returns the lowest and the step."""
    lows = highs = load(line, n_units - LANES)
    for start in range(0, n_units - LANES, LANES):
        lows, highs = minimum(load(line, start), lows), maximum(load(line, start), highs)
    low = np.float64(least(lows))
    step = max((greatest(highs) - low) / 255, 1e-300)
    per_step = 1 / step
    for unit in range(np.uintp(len(line))):
        levels[unit] = np.int32(min(max((line[unit] - low) * per_step + 0.5, 0.0), 255.0))
    return low, step
