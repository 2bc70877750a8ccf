"""A layer of Gaussian radial basis functions, after Orr: its weights, its penalty and its spread.

For each spread, the design and the targets are reduced to one triangle, block by block, which keeps all their inner
products. The normal equations would be quicker, but round away the small penalties that broad functions call for.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, qr, solve_triangular

from somatlas._core.simd.tasks import each_of
from somatlas.methods.contradiction.rbf.gcv import best_penalty

SPREADS = tuple(step / 10 for step in range(1, 51))
_FIRST_TRIED = (0, 1, 3, 6, 11, 19, 31, 49)  # of SPREADS, where trying all would take long
_PATIENCE = 3  # steps of forward selection without a better GCV
_SPENT = 1e-18  # of its squared length is left of a column that the chosen ones already span
_LEAST_EXPONENT = -230.0  # the squares of lower responses are subnormal, and slow


class Piece(NamedTuple):
    """Some rows, as the layer sees them."""

    squares: np.ndarray  # (centres, rows): their squared distances, in ranges
    targets: np.ndarray  # (targets, rows)
    weights: np.ndarray


class Reduced(NamedTuple):
    """The centres' responses and then the targets, with the inner products that they have over all the rows."""

    spread: float
    triangle: np.ndarray
    n_centres: int
    weight: float  # of the rows


class Layer(NamedTuple):
    spread: float
    centres: np.ndarray  # which of the candidates it uses
    weights: np.ndarray  # (centres, targets)
    penalties: np.ndarray
    gcv: np.ndarray  # for each target

    @property
    def loss(self) -> float:
        """One figure for all the targets, in which the unit of none matters."""
        return float(np.log(np.maximum(self.gcv, 1e-300)).sum())


def responses(squares: np.ndarray, spread: float, out: np.ndarray | None = None) -> np.ndarray:
    with np.errstate(over="ignore"):
        exponents = np.multiply(squares, -1 / min(max(spread, 1e-100), 1e100) ** 2, out=out)
    return np.exp(np.maximum(exponents, _LEAST_EXPONENT, out=exponents), out=exponents)


def reduced(pieces: Iterable[Piece], spread: float) -> Reduced:
    """Take in the pieces one after the other."""
    triangle, weight = np.empty((0, 0)), 0.0
    for squares, targets, weights in pieces:
        n_centres, held = len(squares), len(triangle)
        stack = np.empty((n_centres + len(targets), held + len(weights)))
        responses(squares, spread, stack[:n_centres, held:])
        stack[n_centres:, held:], stack[:, :held] = targets, triangle.T if held else 0
        if (weights != 1).any():
            stack[:, held:] *= np.sqrt(weights)
        triangle, weight = _triangle(stack.T), weight + float(weights.sum())
    return Reduced(spread, triangle, n_centres, weight)


def reduced_in_parts(parts: Sequence[Iterable[Piece]], spread: float, n_threads: int, cost: float) -> Reduced:
    """Like `reduced`, for parts that threads take in side by side. They are joined in their order."""
    whole: Reduced | None = None
    for first in range(0, len(parts), n_threads):
        for part in each_of(partial(reduced, spread=spread), parts[first : first + n_threads], n_threads, cost):
            if whole is not None:
                triangle = _triangle(np.r_[whole.triangle, part.triangle])
                part = part._replace(triangle=triangle, weight=whole.weight + part.weight)
            whole = part
    assert whole is not None
    return whole


def _triangle(matrix: np.ndarray) -> np.ndarray:
    return qr(matrix, overwrite_a=True, mode="raw", check_finite=False)[1]


def ridge(rows: Reduced, caution: float, penalty: float | None, pooled: bool) -> Layer:
    """The layer on all the centres. Each target gets a penalty of its own, unless they are `pooled`.

    GCV counts each degree of freedom that the layer uses `caution` times.
    """
    spread, triangle, n_centres, weight = rows
    (design, targets), n_rows = np.hsplit(triangle, [n_centres]), weight / caution
    left, values, right = np.linalg.svd(design[:n_centres], full_matrices=False)
    along, rests = left.T @ targets[:n_centres], np.square(targets[n_centres:]).sum(0)
    squares, values = np.square(along).T, values[:, None]
    cases = [(squares.mean(0), rests.mean())] if pooled else zip(squares, rests, strict=True)
    found = [best_penalty(values[:, 0] ** 2, np.array(each), rest, n_rows, penalty or 0.0) for each, rest in cases]
    penalties, gcv = (np.resize(column, len(rests)) for column in zip(*found, strict=True))
    weights = right.T @ (along * values / (values**2 + penalties))
    return Layer(spread, np.arange(n_centres), weights, penalties, gcv / caution)


def forward(rows: Reduced, caution: float) -> Layer:
    """The layer without a penalty on the centres that, added one by one, most reduce the error while GCV falls."""
    spread, triangle, n_centres, n_rows = rows
    design, targets = np.hsplit(triangle, [n_centres])
    columns, errors = np.asfortranarray(design), targets.copy()
    floor = np.maximum(_SPENT * np.einsum("ij,ij->j", columns, columns), 1e-100)
    shares = 1 / np.maximum(np.square(targets).sum(0), 1e-300)
    chosen: list[int] = []
    loadings, along = [], []
    best = Layer(spread, np.zeros(1, np.intp), np.zeros((1, len(shares))), np.zeros(len(shares)), 1 / shares / n_rows)
    count = 0
    while len(chosen) < min(*columns.shape, n_rows / caution - 1) and len(chosen) - count < _PATIENCE:
        lengths = np.einsum("ij,ij->j", columns, columns)
        gains = np.where(lengths > floor, np.square(columns.T @ errors) @ shares / np.maximum(lengths, floor), -1)
        if gains[centre := int(gains.argmax())] < 0:
            break
        axis = columns[:, centre] / np.sqrt(lengths[centre])
        chosen.append(centre)
        loadings.append(axis @ columns)
        along.append(axis @ errors)
        columns = blas.dger(-1, axis, loadings[-1], a=columns, overwrite_a=True)
        errors -= np.outer(axis, along[-1])
        tried = best._replace(gcv=n_rows * np.square(errors).sum(0) / (n_rows - caution * len(chosen)) ** 2)
        if tried.loss < best.loss:
            best, count = tried, len(chosen)
    if not count:
        return best
    weights = solve_triangular(np.array(loadings)[:count, chosen[:count]], np.array(along[:count]))
    return best._replace(centres=np.array(chosen[:count]), weights=weights)


def best_of(fit: Callable[[float], Layer], spreads: Sequence[float], n_threads: int, cost: float) -> Layer:
    """The layer with the lowest GCV among those that `fit` makes of the `spreads`. Ties go to the first."""
    return min(each_of(fit, spreads, n_threads, cost), key=lambda layer: layer.loss)


def narrowed(fit: Callable[[float], Layer], n_threads: int, cost: float) -> Layer:
    """Like `best_of` for all of `SPREADS`, trying a few far apart and then closing in on the best of them."""
    tried: set[int] = set()
    fresh, best = set(_FIRST_TRIED), None
    while fresh:
        found = best_of(fit, [SPREADS[place] for place in sorted(fresh)], n_threads, cost)
        best, tried = found if best is None or found.loss < best.loss else best, tried | fresh
        at = SPREADS.index(best.spread)
        below, above = max((p for p in tried if p < at), default=at), min((p for p in tried if p > at), default=at)
        fresh = {(below + at) // 2, (at + above + 1) // 2} - tried
    assert best is not None
    return best
