"""A codebook made ready for exact searches."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from somatlas._core.search import brute_force, interpolation, pairwise, rerank, top_k
from somatlas._core.search.box_search import BATCH, Whole, Work, new_work, scan
from somatlas._core.search.box_tree import Tree, build_tree
from somatlas._core.search.int16_quantization import MOST_FEATURES, Rounded, round_codebook
from somatlas._core.search.int16_search import sift
from somatlas._core.search.pca_bound import PcaBound
from somatlas._core.search.prescaling import (
    CENTRE,
    CHEBYSHEV,
    EUCLIDEAN,
    GAIN,
    MANHATTAN,
    Prescaled,
    Prescaler,
    frame_of,
    sketch,
)
from somatlas._core.simd.threads import run_spans, serial_blas, serial_kernels
from somatlas._core.simd.vectors import LANES
from somatlas.grid import Grid

_SPAN_VALUES = 2**17  # the sketches of a span of rows stay in the second-level cache
MATRIX_VALUES = 2**18  # where distances are worked out in full, a span of rows has at most this many
_PROBED_ROWS = 32
_MANY_ROWS = 512  # fewer do not repay the setting up of a shortcut
_MOST_SIEVED_TILES = 1500  # the sieve measures each row against every tile's centre
_local = threading.local()
Image = Callable[[np.ndarray], np.ndarray]


def read_only(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` in C order, as a view that cannot be written: Numba would compile anew for each kind of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view if view.flags.aligned else read_only(view.copy(), dtype)


def _work() -> Work:
    if not hasattr(_local, "work"):
        _local.work = new_work()
    return _local.work


class Search:
    """Finds the nearest units of a codebook whose units lie on a grid of the given `shape`.

    The rows that it is given must be C-ordered and of the codebook's type. Whichever way it takes, direct, through
    the sieve, or by a scan of sketches or of their shadows, the answer is the same.
    """

    def __init__(
        self,
        codebook: np.ndarray,
        shape: tuple[int, int],
        feature_weights: np.ndarray | None,
        n_threads: int,
        norm: tuple[int, ...] = EUCLIDEAN,
    ) -> None:
        self.codebook = read_only(codebook, codebook.dtype)
        self.n_threads = n_threads
        self._shape, self._feature_weights, self._norm = shape, feature_weights, norm
        self._shadow: tuple[PcaBound, Tree] | None = None
        self._rounded: Rounded | None = None
        self._wide, self._n_probed = norm == EUCLIDEAN and min(codebook.shape) > 2 * PcaBound.WIDTH, 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, codebook=read_only(state["codebook"], state["codebook"].dtype))

    def units(self, rows: np.ndarray, k: int = 1) -> np.ndarray:
        """The `k` nearest units of each row, in any order; -1 for a row that cannot be placed."""
        return self._find(rows, k, lazy=True)[0]

    def nearest(self, rows: np.ndarray, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest units of each row, nearest first, and their distances."""
        n_units, n_features = self.codebook.shape
        # A scan ranks many units slowly. The two sides are fitted to the times of a row on each way.
        cheaper = len(rows) <= brute_force.FEW_ROWS or n_units * (n_features + 50) < k * (170 * k + 40 * n_features)
        if k > top_k.MOST_INSERTED or (k > top_k.MOST_BY_LANES and cheaper):
            return self._among_all(rows, k)
        return self._find(rows, k, lazy=False)

    def between(self, units: np.ndarray) -> np.ndarray:
        """The distance of each unit to its own one of `units`."""
        return rerank.between(self.codebook, units, self.frame)

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Write the distance of every row to every unit into `out`."""
        if self._feature_weights is not None or not brute_force.all_distances(rows, self.codebook, self._norm, out):
            pairwise.all_distances(rows, self._tiles, self.frame, self._norm, out, self.n_threads)

    def places(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        """Each row's (x, y) within its winner's cell."""
        return interpolation.places(rows, winners, self.codebook, self.frame, grid, self.n_threads)

    def unit_distances(self, units: np.ndarray) -> np.ndarray:
        return self.between(units)

    def locate(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        return self.places(rows, winners, grid)

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        """`points` in a space whose Euclidean distances come closest to the search's own, and `distance` there."""
        centre, gains = self.frame.features[[CENTRE, GAIN], : points.shape[1]]
        in_each = {MANHATTAN: points.shape[1] ** -0.5}.get(self._norm, 1)
        return (points - centre) * gains, distance * self.frame.scale * in_each

    @cached_property
    def frame(self) -> Prescaler:
        return frame_of(self.codebook, self._feature_weights, self._norm)

    @cached_property
    def _tiles(self) -> np.ndarray:
        return pairwise.tiles_of(self.codebook)

    @cached_property
    def _points(self) -> np.ndarray:
        return sketch(self.codebook, self.frame).points

    @cached_property
    def _tree(self) -> Tree:
        return build_tree(self._points, self.codebook.shape[1], self._shape)

    def _among_all(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Search by all the `distances` of a few rows at a time."""
        n_units, units, distances = len(self.codebook), np.empty((len(rows), k), np.intp), np.empty((len(rows), k))

        def task(start: int, stop: int) -> None:
            with serial_kernels():
                self.distances(rows[start:stop], every := np.empty((stop - start, n_units)))
            top_k.least(every, units[start:stop], distances[start:stop])

        cost = pairwise.row_cost(*self.codebook.shape) + 500 * k
        run_spans(task, len(rows), self.n_threads, cost=cost, longest=max(1, MATRIX_VALUES // n_units))
        return units, distances

    def _find(self, rows: np.ndarray, k: int, lazy: bool, image: Image = np.asarray) -> tuple[np.ndarray, np.ndarray]:
        """Search for the rows, or for the `image` that a function makes of each span of them."""
        few = (
            self._feature_weights is None
            and "_tree" not in vars(self)
            and brute_force.suits(len(rows), self.codebook, k)
        )
        if few and (found := brute_force.nearest(image(rows), self.codebook, self._norm, k, self.n_threads)):
            return found
        units, distances = np.empty((len(rows), k), np.intp), np.empty((0 if lazy else len(rows), k))

        def task(start: int, stop: int) -> None:
            span, found, lengths = image(rows[start:stop]), units[start:stop], None if lazy else distances[start:stop]
            if shortcut is None:
                self._scan(span, found, lengths)
            elif shortcut(span, found, lengths):  # it left rows undone
                (left,) = np.nonzero(found[:, 0] < 0)
                more_found, more_lengths = found[left], None if lengths is None else lengths[left]
                self._scan(read_only(span[left], span.dtype), more_found, more_lengths)
                found[left] = more_found
                if lengths is not None:
                    lengths[left] = more_lengths

        with serial_blas() if self._wide and len(rows) >= _MANY_ROWS else nullcontext():
            shortcut = self._shortcut(rows, k, image)
            longest, cost = max(4 * BATCH, _SPAN_VALUES // self.frame.features.shape[1]), self.codebook.size / 4
            if shortcut == self._sieve:  # the more rows are sorted together, the more alike are those that share lanes
                longest, cost = min(max(4 * longest, 2048), 2**14), cost / 3
            elif shortcut is None:
                _ = self._tree  # built once, not by every thread
            run_spans(task, len(rows), self.n_threads, cost=1500 * k + cost, longest=longest)
        return units, distances

    def _shortcut(self, rows: np.ndarray, k: int, image: Image) -> Callable[..., int] | None:
        """The method that is faster than a plain scan of these rows, if one is. Setting it up takes a look at some."""
        n_tiles = len(self.codebook) / LANES
        if len(rows) < _MANY_ROWS:
            return None
        sieves = k <= 2 and self._norm != CHEBYSHEV and self.codebook.shape[1] <= MOST_FEATURES
        sieves &= n_tiles <= min(_MOST_SIEVED_TILES, len(rows) / 20)
        if not (self._shadow or self._rounded) and len(rows) > 2 * self._n_probed:  # more rows may repay one
            probe = image(read_only(rows[:: len(rows) // _PROBED_ROWS][:_PROBED_ROWS], rows.dtype))
            if self._wide and len(rows) >= 2 * _MANY_ROWS:
                self._shadow = self._shadow_if_faster(probe, k, sieves)
            if sieves and self._shadow is None:
                self._rounded = round_codebook(self.codebook, self._shape, self.frame, probe)
            self._n_probed = len(rows)
        return self._scan_shadows if self._shadow else self._sieve if sieves and self._rounded else None

    def _scan(self, rows: np.ndarray, units: np.ndarray, distances: np.ndarray | None) -> tuple[int, int]:
        return self._scan_of(rows, sketch(rows, self.frame), None, units, distances)

    def _scan_shadows(self, rows: np.ndarray, units: np.ndarray, distances: np.ndarray | None) -> int:
        """Returns the number of rows with gaps, which have no shadow."""
        points = sketch(rows, self.frame)
        (gapped,) = np.nonzero(points.observed < rows.shape[1])
        points.points[gapped], points.slack[gapped] = 0, -1
        self._scan_of(rows, points, self._shadow, units, distances)
        return len(gapped)

    def _scan_of(
        self,
        rows: np.ndarray,
        points: Prescaled,
        shadow: tuple[PcaBound, Tree] | None,
        units: np.ndarray,
        distances: np.ndarray | None,
    ) -> tuple[int, int]:
        whole, lazy = Whole(points.points, self._points), distances is None
        points, tree = (points, self._tree) if shadow is None else (shadow[0].of(points), shadow[1])
        out = np.empty((BATCH, units.shape[1])) if lazy else distances
        return scan(rows, points, whole, self.codebook, self.frame, tree, lazy, _work(), units, out)

    def _sieve(self, rows: np.ndarray, units: np.ndarray, distances: np.ndarray | None) -> int:
        """Returns the number of rows left undone."""
        assert self._rounded is not None
        return sift(rows, self.codebook, self.frame, self._rounded, units, distances)

    def _shadow_if_faster(self, probe: np.ndarray, k: int, sieves: bool) -> tuple[PcaBound, Tree] | None:
        """Try shadows on a few rows. On noise they rule out too little, and with gaps they bound nothing."""
        probe = read_only(probe[~np.isnan(probe).any(1)], probe.dtype)
        if 2 * len(probe) < _PROBED_ROWS:
            return None
        shadow, units = PcaBound(self._points), np.empty((len(probe), k), np.intp)
        cast = shadow, build_tree(shadow.units, PcaBound.WIDTH, self._shape)
        # Costs are in tiles of sketches measured for each row.
        n_nodes, n_candidates = self._scan_of(probe, sketch(probe, self.frame), cast, units, None)
        cost = 1.5 + (n_nodes * PcaBound.WIDTH / probe.shape[1] + n_candidates / 5) / len(probe)
        if cost > (0.2 if sieves else 0.6) * len(cast[1].tiles):
            return None
        return cast if cost < 6 or cost < self._scan(probe, units, None)[0] / len(probe) / (1 + sieves) else None
