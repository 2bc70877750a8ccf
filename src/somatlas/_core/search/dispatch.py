"""What every search offers, and the one place that chooses how a norm is searched."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from somatlas._core.search import brute_force, interpolation, pairwise, rerank, top_k
from somatlas._core.search.box_search import BATCH, make_box_scratch, search_box_tree
from somatlas._core.search.box_tree import BoxTree, build_box_tree
from somatlas._core.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN, DistanceKind
from somatlas._core.search.int16_quantization import MAX_FEATURES, QuantizedCodebook, quantize_codebook
from somatlas._core.search.int16_search import search_int16
from somatlas._core.search.pca_bound import PCA_WIDTH, PcaBound
from somatlas._core.search.prescaling import CENTRE, GAIN, Prescaled, Prescaler, fit_prescaler, prescale
from somatlas._core.simd.threads import run_spans, serial_blas, serial_kernels
from somatlas._core.simd.vectors import LANES
from somatlas.grid import Grid

_SPAN_VALUES = 2**17  # a span of prescaled rows stays in the second-level cache
MATRIX_VALUES = 2**18  # where distances are worked out in full, a span of rows has at most this many
_PROBED_ROWS = 32
_MANY_ROWS = 512  # fewer do not repay quantizing or projecting the codebook
_MAX_INT16_TILES = 1500  # the int16 search measures each row against every tile's centre
_thread_state = threading.local()

Neighbors = tuple[np.ndarray, np.ndarray]  # units and their distances, both of shape (n_rows, k)
Transform = Callable[[np.ndarray], np.ndarray]


def read_only(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return `array` in C order, as a view that cannot be written: Numba would compile anew for each kind of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view if view.flags.aligned else read_only(view.copy(), dtype)


class Search(ABC):
    """Exact queries on a codebook whose units lie on a grid of the given `shape`. `Metric.search` makes one.

    Rows must be C-ordered and of the codebook's type. One that cannot be placed gets the unit -1 and the distance NaN.
    A subclass gives the distances, and may override `_find` if it can do better than to measure every unit.
    """

    def __init__(
        self,
        codebook: np.ndarray,
        shape: tuple[int, int],
        feature_weights: np.ndarray | None,
        n_threads: int,
        norm: DistanceKind = EUCLIDEAN,
    ) -> None:
        self.codebook = read_only(codebook, codebook.dtype)
        self.n_threads = n_threads
        self._shape = shape
        self._feature_weights = feature_weights
        self._norm = norm

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, codebook=read_only(state["codebook"], state["codebook"].dtype))

    @abstractmethod
    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Write the distance of every row to every unit into `out`, of shape (n_rows, n_units)."""

    @abstractmethod
    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        """Return the distance from each unit i to the unit ``others[i]``."""

    def units(self, rows: np.ndarray, k: int = 1) -> np.ndarray:
        """Return the `k` nearest units of each row, in any order."""
        return self._find(rows, k, lazy=True)[0]

    def nearest(self, rows: np.ndarray, k: int = 1) -> Neighbors:
        """Return the `k` nearest units of each row, nearest first, and their distances."""
        n_units, n_features = self.codebook.shape
        # A tree ranks many units slowly. The two sides are fitted to the times of a row on each way.
        cheaper = len(rows) <= brute_force.FEW_ROWS or n_units * (n_features + 50) < k * (170 * k + 40 * n_features)
        if k > top_k.MAX_K_BY_INSERTION or (k > top_k.MAX_K_BY_LANES and cheaper):
            return self._find_exhaustively(rows, k)
        return self._find(rows, k, lazy=False)

    def locate(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        """Return each row's (x, y) within its winner's cell."""
        return interpolation.locate_rows(rows, winners, self.codebook, self.prescaler, grid, self.n_threads)

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        """Return `points` in a space whose Euclidean distances come closest to the metric's, and `distance` there."""
        centre, gains = self.prescaler.features[[CENTRE, GAIN], : points.shape[1]]
        to_euclidean = points.shape[1] ** -0.5 if self._norm == MANHATTAN else 1
        return (points - centre) * gains, distance * self.prescaler.scale * to_euclidean

    @cached_property
    def prescaler(self) -> Prescaler:
        return fit_prescaler(self.codebook, self._feature_weights, self._norm)

    @cached_property
    def _float64_tiles(self) -> np.ndarray:
        return pairwise.pack_tiles(self.codebook)

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> Neighbors:
        """Like `nearest`. If `lazy`, the units may come in any order, and the distances need not be given."""
        return self._find_exhaustively(rows, k)

    def _find_exhaustively(self, rows: np.ndarray, k: int) -> Neighbors:
        """Pick the nearest units from all the `distances` of a few rows at a time."""
        n_units = len(self.codebook)
        units, distances = np.empty((len(rows), k), np.intp), np.empty((len(rows), k))

        def task(start: int, stop: int) -> None:
            matrix = np.empty((stop - start, n_units))
            with serial_kernels():
                self.distances(rows[start:stop], matrix)
            top_k.select_top_k(matrix, units[start:stop], distances[start:stop])

        cost = pairwise.estimate_row_cost(*self.codebook.shape) + 500 * k
        run_spans(task, len(rows), self.n_threads, cost=cost, longest=max(1, MATRIX_VALUES // n_units))
        return units, distances


class _ProjectedTree(NamedTuple):
    bound: PcaBound
    tree: BoxTree  # of the units' projections


class NormSearch(Search):
    """The search under a Euclidean, Manhattan or Chebyshev norm. It takes one of four ways, with the same result.

    - `brute_force`, for a few rows.
    - `int16_search`, for the one or two nearest units of many rows.
    - `box_search` on the projections of `pca_bound`, for many wide rows, if a trial on a few shows that it pays.
    - `box_search`, for the rest, and for any row that another way leaves undone.
    """

    # Set up on first need, from a probe of the rows.
    _projected: _ProjectedTree | None = None
    _quantized: QuantizedCodebook | None = None
    _n_rows_at_probe = 0

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        if self._feature_weights is None and brute_force.measure_few_rows(rows, self.codebook, self._norm, out):
            return
        pairwise.measure_all_pairs(rows, self._float64_tiles, self.prescaler, self._norm, out, self.n_threads)

    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        return rerank.measure_unit_pairs(self.codebook, others, self.prescaler)

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> Neighbors:
        return self.find_transformed(rows, k, lazy, np.asarray)

    def find_transformed(self, rows: np.ndarray, k: int, lazy: bool, transform: Transform) -> Neighbors:
        """Like `_find` for ``transform(rows)``, which is worked out a span at a time."""
        has_tree = "_tree" in vars(self)
        if self._feature_weights is None and not has_tree and brute_force.suits(len(rows), self.codebook, k):
            result = brute_force.search_brute_force(transform(rows), self.codebook, self._norm, k, self.n_threads)
            if result is not None:
                return result
        units, distances = np.empty((len(rows), k), np.intp), np.empty((0 if lazy else len(rows), k))
        many = len(rows) >= _MANY_ROWS
        longest = max(4 * BATCH, _SPAN_VALUES // self.prescaler.features.shape[1])
        cost = self.codebook.size / 4

        def task(start: int, stop: int) -> None:
            search_span(transform(rows[start:stop]), units[start:stop], None if lazy else distances[start:stop])

        search_span: Callable[[np.ndarray, np.ndarray, np.ndarray | None], object]
        with serial_blas() if many and self._is_wide else nullcontext():
            if many:
                self._probe(rows, k, transform)
            if many and self._projected is not None:
                search_span = self._search_projected
            elif many and self._quantized is not None and self._suits_int16(len(rows), k):
                search_span = self._search_int16
                # The more rows are sorted together, the more alike are those of a packet.
                longest, cost = min(max(4 * longest, 2048), 2**14), cost / 3
            else:
                search_span = self._search_float32
                _ = self._tree  # built once, not by every thread
            run_spans(task, len(rows), self.n_threads, cost=1500 * k + cost, longest=longest)
        return units, distances

    @property
    def _is_wide(self) -> bool:
        return self._norm == EUCLIDEAN and min(self.codebook.shape) > 2 * PCA_WIDTH

    def _suits_int16(self, n_rows: int, k: int) -> bool:
        n_units, n_features = self.codebook.shape
        supported = k <= 2 and self._norm != CHEBYSHEV and n_features <= MAX_FEATURES
        return supported and n_units / LANES <= min(_MAX_INT16_TILES, n_rows / 20)

    def _probe(self, rows: np.ndarray, k: int, transform: Transform) -> None:
        """Project or quantize the codebook, as a few of the rows suggest. If neither pays, retry on twice as many."""
        if self._projected or self._quantized or len(rows) <= 2 * self._n_rows_at_probe:
            return
        probe = transform(read_only(rows[:: len(rows) // _PROBED_ROWS][:_PROBED_ROWS], rows.dtype))
        suits_int16 = self._suits_int16(len(rows), k)
        if self._is_wide and len(rows) >= 2 * _MANY_ROWS:
            self._projected = self._project_if_faster(probe, k, suits_int16)
        if suits_int16 and self._projected is None:
            self._quantized = quantize_codebook(self.codebook, self._shape, self.prescaler, probe)
        self._n_rows_at_probe = len(rows)

    def _project_if_faster(self, probe: np.ndarray, k: int, suits_int16: bool) -> _ProjectedTree | None:
        """Try the PCA bound on a few rows. On noise it rules out too little, and with missing values nothing."""
        probe = read_only(probe[~np.isnan(probe).any(1)], probe.dtype)
        if 2 * len(probe) < _PROBED_ROWS:
            return None
        bound = PcaBound(self._prescaled_units)
        projected = _ProjectedTree(bound, build_box_tree(bound.units, PCA_WIDTH, self._shape))
        units = np.empty((len(probe), k), np.intp)
        # Costs are in full-width tiles measured for each row.
        n_nodes, n_candidates = self._search_tree(probe, prescale(probe, self.prescaler), projected, units, None)
        cost = 1.5 + (n_nodes * PCA_WIDTH / probe.shape[1] + n_candidates / 5) / len(probe)
        if cost > (0.2 if suits_int16 else 0.6) * len(projected.tree.tiles):
            return None
        if cost < 6:  # too little to be worth building the full tree for a comparison
            return projected
        plain_cost = self._search_float32(probe, units, None)[0] / len(probe)
        return projected if cost < plain_cost / (5 if suits_int16 else 1) else None

    @cached_property
    def _prescaled_units(self) -> np.ndarray:
        return prescale(self.codebook, self.prescaler).points

    @cached_property
    def _tree(self) -> BoxTree:
        return build_box_tree(self._prescaled_units, self.codebook.shape[1], self._shape)

    def _search_float32(self, rows: np.ndarray, units: np.ndarray, distances: np.ndarray | None) -> tuple[int, int]:
        return self._search_tree(rows, prescale(rows, self.prescaler), None, units, distances)

    def _search_int16(self, rows: np.ndarray, units: np.ndarray, distances: np.ndarray | None) -> None:
        assert self._quantized is not None
        if search_int16(rows, self.codebook, self.prescaler, self._quantized, units, distances):
            self._finish_undone(rows, units, distances)

    def _search_projected(self, rows: np.ndarray, units: np.ndarray, distances: np.ndarray | None) -> None:
        prescaled = prescale(rows, self.prescaler)
        (incomplete,) = np.nonzero(prescaled.n_observed < rows.shape[1])  # these have no projection
        prescaled.points[incomplete], prescaled.error_bounds[incomplete] = 0, -1
        self._search_tree(rows, prescaled, self._projected, units, distances)
        if len(incomplete):
            self._finish_undone(rows, units, distances)

    def _finish_undone(self, rows: np.ndarray, units: np.ndarray, distances: np.ndarray | None) -> None:
        """Search in float32 for the rows whose first unit is -1."""
        (undone,) = np.nonzero(units[:, 0] < 0)
        new_units, new_distances = units[undone], None if distances is None else distances[undone]
        self._search_float32(read_only(rows[undone], rows.dtype), new_units, new_distances)
        units[undone] = new_units
        if distances is not None:
            distances[undone] = new_distances

    def _search_tree(
        self,
        rows: np.ndarray,
        prescaled: Prescaled,
        projected: _ProjectedTree | None,
        units: np.ndarray,
        distances: np.ndarray | None,
    ) -> tuple[int, int]:
        if not hasattr(_thread_state, "scratch"):
            _thread_state.scratch = make_box_scratch()
        in_tree_space = projected.bound.project(prescaled) if projected else prescaled
        tree = projected.tree if projected else self._tree
        out = np.empty((BATCH, units.shape[1])) if distances is None else distances
        return search_box_tree(
            rows, in_tree_space, prescaled.points, self._prescaled_units, self.codebook, self.prescaler, tree,
            distances is None, _thread_state.scratch, units, out,
        )  # fmt: skip
