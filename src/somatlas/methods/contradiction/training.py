"""Kamimura's contradiction resolution: one iteration over a block of rows, and the measures of a finished map.

Rows go through in pieces that stay in the cache, so there is never a matrix of all the rows by all the units.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack, issparse

from somatlas._core.devices.cpu import Block
from somatlas._core.devices.sparse.device import SparseCpu
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import run_spans, serial_blas
from somatlas._core.simd.vectors import aligned_empty, padded
from somatlas.methods.contradiction import firing
from somatlas.methods.contradiction.firing import Coupling

_PIECE_VALUES, _FEWEST_ROWS = 2**16, 32
_NARROW = 40  # terms in a row, up to which the kernels multiply faster than BLAS
_PIECES_IN_A_RUN, _RUN_TERMS = 8, 2**20  # at most
_FEWEST_RUNS = 4  # so that threads can share a few thousand rows
_HELD_VALUES = 2**24  # in the sums of the runs that wait to be added
# Distances are in spreads. Scores from products round by 1e-16 of the square of a unit's distance from the centre.
_FARTHEST_FOR_PRODUCTS, _FARTHEST = 1e3, 1e100


class Response(NamedTuple):
    """All that decides how a map's units fire."""

    codebook: np.ndarray
    metric: Metric
    spread: float
    coupling: Coupling


class FiringSums(NamedTuple):
    """What an iteration needs from the rows. Those of two blocks add up part by part."""

    totals: np.ndarray  # a column for each unit: its weighted sum of rows, then its weight, with gaps one a feature
    errors: np.ndarray  # in spreads: the weighted sums of the winners' distances and of the free energy; the weight


class Evaluation(NamedTuple):
    """The logarithms of some rows' firing probabilities, each (rows, units), and their free energy in spreads."""

    own: np.ndarray
    outer: np.ndarray
    optimal: np.ndarray
    free_energy: np.ndarray


def usual_winners(n_units: int) -> int:
    return min(40, max(3, n_units // 4))


def add_firing(
    response: Response, centre: np.ndarray, gaps: bool, n_threads: int, block: Block, sums: FiringSums | None
) -> FiringSums:
    """Add the rows' offsets from the `centre` to the sums of all units, each by its optimal firing.

    Sparse rows take a centre of zeros.
    """
    (n_units, n_features), n_rows = response.codebook.shape, block.rows.shape[0]
    shape, sparse = (n_features + (n_features if gaps else 1), padded(n_units)), issparse(block.rows)
    sums = sums or FiringSums(np.zeros(shape), np.zeros(3))
    scorer = _Scorer(response, sparse, centre, gaps)
    length, run = _cuts(n_rows, *shape, sparse)
    narrow = scorer.factors is not None and not sparse and shape[0] <= _NARROW
    done: dict[int, FiringSums] = {}

    def task(start: int, stop: int) -> None:
        work = firing.new_work(response.coupling)
        scores = aligned_empty((min(_FEWEST_ROWS if narrow else length, n_rows), shape[1]), np.float64)
        for first in firsts[start:stop]:
            rows = block.rows[first : first + run]
            terms, weights = _terms(rows, centre, gaps), np.ones(rows.shape[0])
            if block.weights is not None:
                weights[:] = block.weights[first : first + run]
            totals, found = aligned_empty(shape, np.float64), np.empty((len(weights), 2))
            totals[:], (scaled, constants) = 0, scorer.prepare(terms, weights)
            if narrow:
                firing.fire_and_add(
                    terms, scaled, scorer.factors, weights, response.coupling, work, scores, found, totals
                )
            else:
                for at in range(0, len(weights), length):
                    piece = slice(at, at + length)
                    lines = scores[: len(weights[piece])]
                    scorer.write(rows[piece], scaled[piece], weights[piece], lines)
                    firing.fire(lines, weights[piece], response.coupling, work, found[piece])
                    totals += terms[piece].T @ lines
            squares = np.where(weights > 0, np.maximum(constants - 2 * found[:, 0], 0), 0)
            errors = [weights @ np.sqrt(squares), weights @ (squares - 2 * found[:, 1]), weights.sum()]
            done[first] = FiringSums(totals, np.array(errors))

    wave = run * max(n_threads, _HELD_VALUES // sums.totals.size)
    with serial_blas():
        for begin in range(0, n_rows, wave):
            firsts = range(begin, min(begin + wave, n_rows), run)
            run_spans(task, len(firsts), 1 if callable(response.metric.kind) else n_threads, cost=run * scorer.cost)
            for first in firsts:
                for so_far, more in zip(sums, done.pop(first), strict=True):
                    so_far += more
    return sums


def _cuts(n_rows: int, n_terms: int, n_lanes: int, sparse: bool) -> tuple[int, int]:
    """The rows in a piece, and in a run. A run has a sum of its own: runs are cut by size alone, and added in order."""
    # A piece costs a whole sum, however few its rows, and a sparse one little else.
    length = max(_PIECE_VALUES // n_lanes, min(1024 if sparse else 128, n_terms // 8), _FEWEST_ROWS)
    longest = _PIECES_IN_A_RUN * length
    if not sparse:
        longest = min(longest, max(_RUN_TERMS // n_terms, _FEWEST_ROWS))
    run = min(longest, max(-(-n_rows // _FEWEST_RUNS), length // 2))
    return min(length, run), run


def moved(codebook: np.ndarray, sums: FiringSums, centre: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Each unit at its mean of the rows. One that never fires, or never for some feature, stays as it is there."""
    n_units, n_features = codebook.shape
    totals, masses = sums.totals[:n_features, :n_units].T, sums.totals[n_features:, :n_units].T
    means = np.divide(totals, masses, out=np.zeros(codebook.shape), where=masses > 0) + centre
    return np.where(masses > 0, means.clip(*limits), codebook).astype(codebook.dtype, order="C")


def evaluate(
    response: Response, rows: Any, n_threads: int, take: Callable[[slice, np.ndarray, Evaluation], object]
) -> None:
    """Hand `take` each piece's place among the rows, which of its rows can be placed, and their evaluation."""
    n_units, scorer = len(response.codebook), _Scorer(response, issparse(rows))
    length = max(_FEWEST_ROWS, _PIECE_VALUES // n_units)

    def task(start: int, stop: int) -> None:
        work = firing.new_work(response.coupling)
        for first in range(start * length, stop * length, length):
            piece = slice(first, min(first + length, rows.shape[0]))
            scores, placed = np.empty((piece.stop - first, padded(n_units))), np.ones(piece.stop - first)
            scorer.measure(rows[piece], placed, scores)
            scores = scores[placed > 0]
            outer, best = np.empty((len(scores), n_units)), scores[:, :n_units].max(1)
            firing.outer_evaluation(scores, response.coupling, work, outer)
            own, outer = scores[:, :n_units] - best[:, None], _normalized(outer)[0]
            optimal, log_mean = _normalized(own + outer)
            take(piece, placed > 0, Evaluation(_normalized(own)[0], outer, optimal, -2 * (best + log_mean)))

    n_threads = 1 if callable(response.metric.kind) else n_threads
    run_spans(task, -(-rows.shape[0] // length), n_threads, cost=length * (scorer.cost + 400 * n_units))


def _normalized(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Logarithms less that of each line's sum, and that."""
    largest = logs.max(1, keepdims=True)
    logs = logs - largest
    sums = np.log(np.exp(logs).sum(1, keepdims=True))
    return logs - sums, (largest + sums)[:, 0]


def _terms(rows: Any, centre: np.ndarray, gaps: bool) -> Any:
    """The rows' offsets from the centre, 0 at a gap, and then a 1: for the row, or for each feature that it has."""
    n_rows, n_features = rows.shape
    if issparse(rows):
        return hstack([rows, csr_array(np.ones((n_rows, 1)))], "csr", np.float64)
    terms = np.ones((n_rows, n_features + (n_features if gaps else 1)))
    offsets = np.subtract(rows, centre, out=terms[:, :n_features])
    if gaps:
        missing = np.isnan(rows)
        offsets[missing] = terms[:, n_features:][missing] = 0
    return terms


class _Scorer:
    """Minus half the squared distances from rows to units, in spreads.

    Given a `centre`, Euclidean ones are one matrix product with the rows' `_terms`, if that rounds little enough.
    """

    def __init__(self, response: Response, sparse: bool, centre: np.ndarray | None = None, gaps: bool = False) -> None:
        codebook, metric, self._spread, coupling = response
        (self._n_units, self._n_features), self._gaps = codebook.shape, gaps
        self.cost = self._n_units * (100 + 4 * min(self._n_features, 100 if sparse else np.inf) + coupling.n_winners)
        self.factors: np.ndarray | None = None
        if centre is not None and metric.kind == "euclidean" and 1 / _FARTHEST < self._spread < _FARTHEST:
            self._gains = metric.roots(self._n_features) / self._spread
            with np.errstate(over="ignore", invalid="ignore"):
                units = ((codebook - centre) * self._gains).T
                halves = np.square(units) / 2
            if halves.sum(0).max() < _FARTHEST_FOR_PRODUCTS**2:
                lines = np.vstack([units * self._gains[:, None], -halves if gaps else -halves.sum(0)])
                self.factors = aligned_empty((len(lines), padded(self._n_units)), np.float64)
                self.factors[:, : self._n_units], self.factors[:, self._n_units :] = lines, 0
                return
        shape = coupling.n_rows, coupling.n_cols
        self._search: Any = (
            SparseCpu(1).search(codebook, shape, metric) if sparse else metric.search(codebook, shape, 1)
        )

    def prepare(self, terms: Any, weights: np.ndarray) -> tuple[Any, Any]:
        """The terms, scaled up for their gaps, and what the scores leave out of each row's squared distances.

        A row that the products cannot place gets the weight 0.
        """
        if self.factors is None:
            return terms, 0.0
        offsets, seen = terms[:, : self._n_features], terms[:, self._n_features :]
        with np.errstate(over="ignore", invalid="ignore"):
            squares = (offsets * offsets) @ np.square(self._gains)
        weights[~(squares < _FARTHEST**2)] = 0
        if not self._gaps:
            return terms, squares
        weights[seen @ self._gains == 0] = 0
        shares = self._n_features / np.maximum(1, seen.sum(1))
        return terms * shares[:, None], np.fmin(squares, _FARTHEST**2) * shares

    def write(self, rows: Any, terms: Any, weights: np.ndarray, scores: np.ndarray) -> None:
        if self.factors is None:
            self.measure(rows, weights, scores)
        elif issparse(terms):
            scores[:] = terms @ self.factors
        else:
            with np.errstate(over="ignore", invalid="ignore"):  # in rows without a weight
                np.matmul(terms, self.factors, out=scores)

    def measure(self, rows: Any, weights: np.ndarray, scores: np.ndarray) -> None:
        """Write the scores by the metric itself, and the weight 0 for a row that cannot be placed."""
        distances = np.empty((rows.shape[0], self._n_units))
        self._search.distances(rows, distances)
        weights[np.isnan(np.fmin.reduce(distances, axis=1))] = 0
        with np.errstate(over="ignore"):
            distances /= self._spread
        np.square(np.fmin(distances, _FARTHEST, out=distances), out=distances)
        np.multiply(distances, -0.5, out=scores[:, : self._n_units])
