"""The batch rule on Triton's kernels: their shapes, their buffers and their launches."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from somatlas._core.devices.gpu import triton_search, triton_statistics, triton_update
from somatlas._core.devices.gpu.layout import WORDS
from somatlas._core.devices.gpu.plain import PlainKernels, TensorSums
from somatlas._core.devices.protocol import Block, Pass
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood, make_stencil

_TILE, _FEATURES = triton_search.TILE.value, triton_update.FEATURES.value
# A launch has at most about a fifth of a second of multiply-adds, and long ones are waited for, so Ctrl-C is answered.
_LONGEST_LAUNCH = 4e13


class Launcher:
    """A kernel with its compile-time arguments and launch options.

    Triton takes longer to work out which compiled kernel a call needs than a small pass takes to run. No kernel here
    is specialized on a count or on the alignment of a slice, so the types of the tensors settle that.
    """

    def __init__(self, kernel: Any, **constants: Any) -> None:
        self._kernel, self.constants = kernel, constants
        self._last = [constants[name] for name in kernel.arg_names if name in constants]
        self._compiled: dict[tuple[Any, ...], Any] = {}

    def __call__(self, grid: tuple[int, int, int], stream: int, tensors: tuple[Any, ...], *numbers: float) -> None:
        key = (tensors[0].get_device(), *[None if tensor is None else tensor.dtype for tensor in tensors])
        if (compiled := self._compiled.get(key)) is None:  # as it always is in the interpreter
            self._compiled[key] = self._kernel[grid](*tensors, *numbers, **self.constants)
        else:
            addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
            compiled[grid](*addresses, *numbers, *self._last, stream=stream)


class Launchers(NamedTuple):
    pack: Launcher
    scan: Launcher
    decide: Launcher
    update: Launcher
    summarize: Launcher
    measure_sq_offsets: Launcher


@lru_cache
def make_launchers(
    n_features: int, has_missing: bool = False, two: bool = False, cosine: bool = False, n_values: int = 0
) -> Launchers:
    """Return the kernels for embedded rows of `n_features`. The rows to add may have another number, `n_values`."""
    needed = (3 + 2 * has_missing) * n_features + 2
    # Each product takes a power of two of the columns, and at least 16.
    splits = [(a, b) for a in (16, 32, 64, 128) for b in (0, 16, 32, 64) if b < a and needed <= a + b]
    front, back = min(splits, key=sum) if splits else (64, 0)
    width = front + back if splits else -(-needed // 64) * 64
    # A score's error relative to its terms: 8 units of float32's last place for the float16 halves, and up to 12 for
    # each 16 columns of large terms, as tensor cores truncate what they add. Below float16's range it is absolute.
    steps = ((1 + has_missing) * n_features + 2) / 16 + 2 + n_features / 2048
    relative, absolute = (12 * steps + 8) * 2.0**-23, 2.0**-24 * (n_features if has_missing else n_features**0.5)
    common, narrow = {"D": n_features, "MISSING": int(has_missing)}, n_features <= 48
    chunk = 16 if n_features <= 16 else 32 if narrow else 64
    return Launchers(
        Launcher(triton_search.pack, **common, K=width, BLOCK=16 if narrow else 8, CHUNK=chunk),
        Launcher(
            triton_search.scan, K=width, K0=front, K1=back, RELATIVE=relative, ABSOLUTE=absolute, TWO=two, BLOCK=_TILE,
            num_warps=8, num_stages=2 if splits else 3,
        ),
        Launcher(
            triton_search.decide, **common, V=n_values or n_features, COSINE=cosine, TWO=int(two), BLOCK=32,
            CHUNK=8 if narrow else 16,
        ),
        Launcher(triton_update.update, **common, COLS=32, num_warps=8),
        Launcher(triton_statistics.summarize, D=n_features, BLOCK=256, CHUNK=8, num_warps=8),
        Launcher(triton_statistics.measure_sq_offsets, D=n_features, BLOCK=64, CHUNK=8),
    )  # fmt: skip


class FusedKernels(PlainKernels):
    """Its sums' `totals` are fixed-point words, which only its own `update` reads."""

    def __init__(self, table: torch.Tensor, ranges: torch.Tensor, has_missing: bool, cosine: bool) -> None:
        super().__init__(table, ranges, has_missing, cosine)
        self._buffers: dict[str, tuple[int, torch.Tensor]] = {}
        self._stream = _get_stream(table)

    @staticmethod
    def summarize(block: Block, widest: torch.dtype) -> torch.Tensor:
        n_rows, n_features = block.rows.shape
        launch = make_launchers(n_features).summarize
        n_chunks = -(-n_features // launch.constants["CHUNK"])
        pieces = block.rows.new_empty((min(-(-n_rows // 1024), -(-256 // n_chunks)), 5, n_features), dtype=widest)
        launch((pieces.shape[0], n_chunks, 1), _get_stream(pieces), (*block, pieces), n_rows)
        return pieces

    @staticmethod
    def measure_sq_offsets(rows: torch.Tensor, centre_and_gains: torch.Tensor) -> torch.Tensor:
        n_rows, launch = rows.shape[0], make_launchers(rows.shape[1]).measure_sq_offsets
        out = centre_and_gains.new_empty(n_rows)
        launch((-(-n_rows // launch.constants["BLOCK"]), 1, 1), _get_stream(out), (rows, centre_and_gains, out), n_rows)
        return out

    def nearest(self, rows: torch.Tensor, codebook: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        if k > 2:
            return super().nearest(rows, codebook, k)
        shape = (rows.shape[0], k)
        units, distances = rows.new_empty(shape, dtype=torch.int64), self.table.new_empty(shape)
        launch = make_launchers(rows.shape[1], self.has_missing, k == 2, self.cosine)
        for part, part_units, part_distances in _split_launches(launch, codebook, rows, units, distances):
            self._search(launch, Block(part, None), part, codebook, part_units, part_distances)
        return units, distances

    def add(self, block: Block, embedded: torch.Tensor, codebook: torch.Tensor, sums: TensorSums | None) -> TensorSums:
        n_units, n_features = codebook.shape[0], block.rows.shape[1]
        launch = make_launchers(embedded.shape[1], self.has_missing, False, self.cosine, n_features)
        channels = n_features + (n_features if self.has_missing else 1)
        sums = sums or TensorSums(codebook.new_empty((n_units, channels * WORDS), dtype=torch.int64), [])
        for rows, weights, part in _split_launches(launch, codebook, *block, embedded):
            errors = self.table.new_empty((-(-rows.shape[0] // launch.decide.constants["BLOCK"]), 2))
            self._search(launch, Block(rows, weights), part, codebook, None, errors, sums.totals, clear=not sums.errors)
            sums.errors.append(errors)
        return sums

    def update(self, codebook: torch.Tensor, sums: TensorSums, step: Pass) -> torch.Tensor:
        grid = step.grid
        steps, weights, n_bands = _upload_stencil(codebook.device, grid, step.neighborhood, step.sigma)
        (rows, cols), n_groups = grid.axes, -(-codebook.shape[1] // _FEATURES)
        scratch = self._get_scratch("lines", grid.n_units * n_groups * 4 * _FEATURES, torch.float64)
        result = torch.empty_like(codebook)
        make_launchers(codebook.shape[1], self.has_missing).update(
            (rows.size, n_groups, 1), self._stream,
            (sums.totals, codebook, self.ranges, steps, weights, scratch, result),
            rows.size, cols.size, n_bands, weights.shape[0], int(rows.wraps), int(cols.wraps), step.overshoot,
        )  # fmt: skip
        return result

    def _get_scratch(self, name: str, size: int, dtype: torch.dtype) -> torch.Tensor:
        """Return a buffer of at least `size` values, kept from one launch to the next."""
        held = self._buffers.get(name)
        if held is None or held[0] < size:
            size = max(size, 2**20)
            held = self._buffers[name] = size, self.table.new_empty(size, dtype=dtype)
        return held[1]

    def _search(
        self,
        launch: Launchers,
        block: Block,
        rows: torch.Tensor,
        codebook: torch.Tensor,
        units: torch.Tensor | None,
        distances: torch.Tensor,
        words: torch.Tensor | None = None,
        clear: bool = False,
    ) -> None:
        width = launch.pack.constants["K"]
        n_rows, n_units = rows.shape[0], codebook.shape[0]
        first_row, n_scans = -(-n_units // _TILE) * _TILE, -(-n_rows // _TILE)
        n_lines = first_row + n_scans * _TILE
        packed = self._get_scratch("packed", n_lines * width, torch.float16)
        lengths = self._get_scratch("lengths", n_lines, torch.float32)
        candidates = self._get_scratch("candidates", 3 * n_rows, torch.int64)
        stale, n_stale = (words, words.shape[1]) if clear and words is not None else (candidates, 0)
        launch.pack(
            (n_lines // launch.pack.constants["BLOCK"], 1, 1), self._stream,
            (rows, codebook, self.table, packed, lengths, stale),
            n_rows, n_units, first_row, n_stale,
        )  # fmt: skip
        launch.scan((n_scans, 1, 1), self._stream, (packed, lengths, candidates), n_rows, first_row)
        launch.decide(
            (-(-n_rows // launch.decide.constants["BLOCK"]), 1, 1), self._stream,
            (rows, *block, codebook, self.table, self.ranges, candidates, units, distances, words), n_rows, n_units,
        )  # fmt: skip
        if n_rows * n_units * max(128, width) > _LONGEST_LAUNCH / 50 and rows.is_cuda:
            torch.cuda.current_stream().synchronize()


def _get_stream(tensor: torch.Tensor) -> int:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0


def _split_launches(launch: Launchers, codebook: torch.Tensor, *arrays: Any) -> list[Any]:
    """Return `arrays`, which have an entry for each row or are None, cut into launches."""
    n_rows = arrays[0].shape[0]
    length = int(_LONGEST_LAUNCH / (codebook.shape[0] * max(128, launch.pack.constants["K"])))
    if n_rows <= length:
        return [arrays]
    length = max(length, _TILE)
    return [[None if array is None else array[at : at + length] for array in arrays] for at in range(0, n_rows, length)]


@lru_cache(maxsize=128)
def _upload_stencil(target: torch.device, grid: Grid, neighborhood: Neighborhood, sigma: float) -> tuple[Any, Any, int]:
    stencil = make_stencil(grid, neighborhood, sigma)
    steps = np.concatenate([stencil.steps.ravel(), stencil.bands.ravel()]).astype(np.int32)
    return torch.from_numpy(steps).to(target), torch.from_numpy(stencil.weights).to(target), len(stencil.bands)
