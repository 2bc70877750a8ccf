"""A codebook made ready for exact searches."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property

import numpy as np

from somatlas._kernels import queries
from somatlas._kernels.scan import BATCH, Work, new_work, scan
from somatlas._kernels.sketch import CENTRE, EUCLIDEAN, GAIN, MANHATTAN, Sketch, frame_of, sketch
from somatlas._kernels.subspace import Shadow
from somatlas._kernels.threads import run_spans, serial_blas
from somatlas._kernels.tiles import Tree, build_tree
from somatlas.grid import Grid

_SPAN_VALUES = 2**17  # the sketches of a span of rows stay in the second-level cache
_MOST_RANKED = 128  # the kernel keeps its nearest units in order by insertion, which is slow for more
_PROBED_ROWS = 24
_local = threading.local()


def read_only(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` in C order, as a view that cannot be written: Numba would compile anew for each kind of array."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view if view.flags.aligned else read_only(view.copy(), dtype)


def _work() -> Work:
    if not hasattr(_local, "work"):
        _local.work = new_work()
    return _local.work


class Search:
    """Finds the nearest units of a codebook whose units lie on a grid of the given `shape`.

    The rows that it is given must be C-ordered and of the codebook's type. Whichever way it takes, by the tree or by
    a full scan, on sketches or on their shadows, the answer is the same.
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
        self.frame = frame_of(self.codebook, feature_weights, norm)
        self._shape = shape
        self._shadow: tuple[Shadow, Tree] | None = None
        self._may_shadow = norm == EUCLIDEAN and min(codebook.shape) > 2 * Shadow.WIDTH

    def units(self, rows: np.ndarray, k: int = 1) -> np.ndarray:
        """The `k` nearest units of each row, in any order; -1 for a row that cannot be placed."""
        return self._find(rows, k, lazy=True)[0]

    def nearest(self, rows: np.ndarray, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest units of each row, nearest first, and their distances."""
        if k > _MOST_RANKED:
            return self._sort_all(rows, k)
        return self._find(rows, k, lazy=False)

    def between(self, units: np.ndarray) -> np.ndarray:
        """The distance of each unit to its own one of `units`."""
        offsets = np.subtract(self.codebook, self.codebook[units], dtype=np.float64)
        offsets *= self.frame.features[GAIN, : offsets.shape[1]]
        order = {EUCLIDEAN: 2, MANHATTAN: 1}.get(self.frame.norm, np.inf)
        return np.linalg.norm(offsets, order, axis=1) / self.frame.scale

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        """Write the distance of every row to every unit into `out`."""
        queries.all_distances(rows, self._columns, self.frame, out, self.n_threads)

    def places(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        """Each row's (x, y) within its winner's cell."""
        return queries.places(rows, winners, self.codebook, self.frame, grid, self.n_threads)

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        """`points` in a space whose Euclidean distances come closest to the search's own, and `distance` there."""
        centre, gains = self.frame.features[[CENTRE, GAIN], : points.shape[1]]
        in_each = {MANHATTAN: points.shape[1] ** -0.5}.get(self.frame.norm, 1)
        return (points - centre) * gains, distance * self.frame.scale * in_each

    @cached_property
    def _columns(self) -> np.ndarray:
        return queries.columns_of(self.codebook)

    @cached_property
    def _points(self) -> np.ndarray:
        return sketch(self.codebook, self.frame).points

    @cached_property
    def _tree(self) -> Tree:
        return build_tree(self._points, self.codebook.shape[1], self._shape)

    def _sort_all(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        n_rows, n_units = rows.shape[0], len(self.codebook)
        units, distances, length = np.empty((n_rows, k), np.intp), np.empty((n_rows, k)), max(1, 2**20 // n_units)
        for start in range(0, n_rows, length):
            span, matrix = slice(start, start + length), np.empty((min(length, n_rows - start), n_units))
            self.distances(rows[span], matrix)
            units[span] = np.argsort(matrix, axis=1, kind="stable")[:, :k]
            distances[span] = np.take_along_axis(matrix, units[span], 1)
        units[np.isnan(distances)] = -1
        return units, distances

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> tuple[np.ndarray, np.ndarray]:
        return self._run(rows, k, lazy)

    def _run(
        self, rows: np.ndarray, k: int, lazy: bool, image: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Search for the rows, or for the `image` that a function makes of each span of them."""
        units, distances = np.empty((len(rows), k), np.intp), np.empty((0 if lazy else len(rows), k))

        def task(start: int, stop: int) -> None:
            span, found, lengths = image(rows[start:stop]), units[start:stop], None if lazy else distances[start:stop]
            points = sketch(span, self.frame)
            if self._shadow is None:
                self._scan(span, points, None, found, lengths)
                return
            # A row with gaps has no shadow. It is passed over at first, and then searched for by its sketch.
            (gapped,) = np.nonzero(points.observed < span.shape[1])
            others = Sketch(*(array[gapped] for array in points))
            points.points[gapped], points.slack[gapped] = 0, -1
            self._scan(span, points, self._shadow, found, lengths)
            if len(gapped):
                more_found, more_lengths = found[gapped], None if lengths is None else lengths[gapped]
                self._scan(read_only(span[gapped], span.dtype), others, None, more_found, more_lengths)
                found[gapped] = more_found
                if lengths is not None:
                    lengths[gapped] = more_lengths

        wide = self._shadow is not None or (self._may_shadow and len(rows) >= 512)
        with serial_blas() if wide else nullcontext():
            if wide and self._may_shadow:
                probe = image(read_only(rows[:: len(rows) // _PROBED_ROWS][:_PROBED_ROWS], rows.dtype))
                self._may_shadow, self._shadow = False, self._shadow_if_faster(probe, k)
            if self._shadow is None:
                _ = self._tree  # built once, not by every thread
            longest = max(4 * BATCH, _SPAN_VALUES // self.frame.features.shape[1])
            run_spans(task, len(rows), self.n_threads, cost=2000 * k + self.codebook.size / 4, longest=longest)
        return units, distances

    def _scan(
        self,
        rows: np.ndarray,
        points: Sketch,
        shadow: tuple[Shadow, Tree] | None,
        units: np.ndarray,
        distances: np.ndarray | None,
    ) -> tuple[int, int]:
        points, tree = (points, self._tree) if shadow is None else (shadow[0].of(points), shadow[1])
        lazy = distances is None
        out = np.empty((BATCH, units.shape[1])) if lazy else distances
        return scan(rows, points, self.codebook, self.frame, tree, shadow is None, lazy, _work(), units, out)

    def _shadow_if_faster(self, probe: np.ndarray, k: int) -> tuple[Shadow, Tree] | None:
        """Try shadows on a few rows. On noise they rule out too little, and with gaps they bound nothing."""
        probe = read_only(probe[~np.isnan(probe).any(1)], probe.dtype)
        if 2 * len(probe) < _PROBED_ROWS:
            return None
        shadow, units = Shadow(self._points), np.empty((len(probe), k), np.intp)
        cast = shadow, build_tree(shadow.units, Shadow.WIDTH, self._shape)
        # Costs are in tiles of sketches measured for each row.
        n_nodes, n_candidates = self._scan(probe, sketch(probe, self.frame), cast, units, None)
        cost = 1.5 + (n_nodes * Shadow.WIDTH / probe.shape[1] + n_candidates / 2.5) / len(probe)
        if cost < 7:
            return cast
        n_nodes, _ = self._scan(probe, sketch(probe, self.frame), None, units, None)
        return cast if cost < min(n_nodes / len(probe), 0.6 * len(self._tree.tiles)) else None
