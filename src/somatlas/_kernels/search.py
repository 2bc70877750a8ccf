"""A codebook made ready for exact searches."""

import threading

import numpy as np

from somatlas._kernels.scan import BATCH, Work, new_work, scan
from somatlas._kernels.sketch import GAIN, frame_of, sketch
from somatlas._kernels.threads import run_spans
from somatlas._kernels.tiles import build_tree

_SPAN_VALUES = 2**17  # the sketches of a span of rows stay in the second-level cache
_local = threading.local()


def read_only(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` in C order, as a view that cannot be written: Numba would compile anew for each kind of array."""
    view = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


def _work() -> Work:
    if not hasattr(_local, "work"):
        _local.work = new_work()
    return _local.work


class Search:
    """Finds the nearest units of a codebook whose units lie on a grid of the given `shape`.

    The rows that it is given must be C-ordered and of the codebook's type.
    """

    def __init__(
        self, codebook: np.ndarray, shape: tuple[int, int], feature_weights: np.ndarray | None, n_threads: int
    ) -> None:
        self.codebook = read_only(codebook, codebook.dtype)
        self.n_threads = n_threads
        self.frame = frame_of(self.codebook, feature_weights)
        self._tree = build_tree(sketch(self.codebook, self.frame).points, codebook.shape[1], shape)
        # A map of a few tiles is always scanned in full. Threads share this count; a race costs only time.
        self._rest = np.array([2**62 if len(self._tree.tiles) <= 6 else 0])

    def units(self, rows: np.ndarray, k: int = 1) -> np.ndarray:
        """The `k` nearest units of each row, in any order; -1 for a row that cannot be placed."""
        return self._run(rows, k, lazy=True)[0]

    def nearest(self, rows: np.ndarray, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest units of each row, nearest first, and their distances."""
        return self._run(rows, k, lazy=False)

    def between(self, rows: np.ndarray, units: np.ndarray) -> np.ndarray:
        """The distance of each row, which must have no gaps, to its own one of `units`."""
        offsets = np.subtract(rows, self.codebook[units], dtype=np.float64)
        offsets *= self.frame.features[GAIN, : rows.shape[1]]
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets)) / self.frame.scale

    def _run(self, rows: np.ndarray, k: int, lazy: bool) -> tuple[np.ndarray, np.ndarray]:
        units, distances = np.empty((len(rows), k), np.intp), np.empty((0 if lazy else len(rows), k))

        def task(start: int, stop: int) -> None:
            span = rows[start:stop]
            out = np.empty((BATCH, k)) if lazy else distances[start:stop]
            points = sketch(span, self.frame)
            scan(
                span,
                points,
                self.codebook,
                self.frame,
                self._tree,
                True,
                lazy,
                self._rest,
                _work(),
                units[start:stop],
                out,
            )

        longest = max(4 * BATCH, _SPAN_VALUES // self.frame.features.shape[1])
        run_spans(task, len(rows), self.n_threads, cost=1500 + self.codebook.size / 4, longest=longest)
        return units, distances
