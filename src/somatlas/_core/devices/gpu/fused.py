"""The batch rule on Triton's kernels: their shapes, their buffers and their launches."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from somatlas._core.devices.cpu import Block
from somatlas._core.devices.gpu import triton_search, triton_statistics, triton_update
from somatlas._core.devices.gpu.layout import WORDS
from somatlas._core.devices.gpu.plain import PlainKernels, Sums
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood, stencil_of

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
    survey: Launcher
    squared_offsets: Launcher


@lru_cache
def launchers_for(
    n_features: int, gaps: bool = False, two: bool = False, cosine: bool = False, n_values: int = 0
) -> Launchers:
    """For a search among images of `n_features`, which may be more or fewer than the `n_values` of the rows to add."""
    needed = (3 + 2 * gaps) * n_features + 2
    # Each product takes a power of two of the columns, and at least 16.
    splits = [(a, b) for a in (16, 32, 64, 128) for b in (0, 16, 32, 64) if b < a and needed <= a + b]
    front, back = min(splits, key=sum) if splits else (64, 0)
    width = front + back if splits else -(-needed // 64) * 64
    # A score's error relative to its terms: 8 units of float32's last place for the float16 halves, and up to 12 for
    # each 16 columns of large terms, as tensor cores truncate what they add. Below float16's range it is absolute.
    steps = ((1 + gaps) * n_features + 2) / 16 + 2 + n_features / 2048
    relative, absolute = (12 * steps + 8) * 2.0**-23, 2.0**-24 * (n_features if gaps else n_features**0.5)
    common, narrow = {"D": n_features, "GAPS": int(gaps)}, n_features <= 48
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
        Launcher(triton_statistics.survey, D=n_features, BLOCK=256, CHUNK=8, num_warps=8),
        Launcher(triton_statistics.squared_offsets, D=n_features, BLOCK=64, CHUNK=8),
    )  # fmt: skip


class FusedKernels(PlainKernels):
    """Its sums' `totals` are fixed-point words, which only its own `update` reads."""

    def __init__(self, table: torch.Tensor, ranges: torch.Tensor, gaps: bool, cosine: bool) -> None:
        super().__init__(table, ranges, gaps, cosine)
        self._buffers: dict[str, tuple[int, torch.Tensor]] = {}
        self._stream = _stream_of(table)

    @staticmethod
    def survey(block: Block, widest: torch.dtype) -> torch.Tensor:
        n_rows, n_features = block.rows.shape
        launch = launchers_for(n_features).survey
        n_chunks = -(-n_features // launch.constants["CHUNK"])
        pieces = block.rows.new_empty((min(-(-n_rows // 1024), -(-256 // n_chunks)), 5, n_features), dtype=widest)
        launch((pieces.shape[0], n_chunks, 1), _stream_of(pieces), (*block, pieces), n_rows)
        return pieces

    @staticmethod
    def squared_offsets(rows: torch.Tensor, centre_and_gains: torch.Tensor) -> torch.Tensor:
        n_rows, launch = rows.shape[0], launchers_for(rows.shape[1]).squared_offsets
        out = centre_and_gains.new_empty(n_rows)
        launch((-(-n_rows // launch.constants["BLOCK"]), 1, 1), _stream_of(out), (rows, centre_and_gains, out), n_rows)
        return out

    def nearest(self, rows: torch.Tensor, codebook: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        if k > 2:
            return super().nearest(rows, codebook, k)
        shape = (rows.shape[0], k)
        units, distances = rows.new_empty(shape, dtype=torch.int64), self.table.new_empty(shape)
        launch = launchers_for(rows.shape[1], self.gaps, k == 2, self.cosine)
        for part, part_units, part_distances in _parts(launch, codebook, rows, units, distances):
            self._search(launch, Block(part, None), part, codebook, part_units, part_distances)
        return units, distances

    def add(self, block: Block, images: torch.Tensor, codebook: torch.Tensor, sums: Sums | None) -> Sums:
        n_units, n_features = codebook.shape[0], block.rows.shape[1]
        launch = launchers_for(images.shape[1], self.gaps, False, self.cosine, n_features)
        channels = n_features + (n_features if self.gaps else 1)
        sums = sums or Sums(codebook.new_empty((n_units, channels * WORDS), dtype=torch.int64), [])
        for rows, weights, part in _parts(launch, codebook, *block, images):
            errors = self.table.new_empty((-(-rows.shape[0] // launch.decide.constants["BLOCK"]), 2))
            self._search(launch, Block(rows, weights), part, codebook, None, errors, sums.totals, clear=not sums.errors)
            sums.errors.append(errors)
        return sums

    def update(
        self, codebook: torch.Tensor, sums: Sums, grid: Grid, kind: Neighborhood, sigma: float, overshoot: float
    ) -> torch.Tensor:
        steps, weights, n_bands = _stencil_on(codebook.device, grid, kind, sigma)
        (rows, cols), n_groups = grid.axes, -(-codebook.shape[1] // _FEATURES)
        scratch = self._scratch("lines", grid.n_units * n_groups * 4 * _FEATURES, torch.float64)
        result = torch.empty_like(codebook)
        launchers_for(codebook.shape[1], self.gaps).update(
            (rows.size, n_groups, 1), self._stream,
            (sums.totals, codebook, self.ranges, steps, weights, scratch, result),
            rows.size, cols.size, n_bands, weights.shape[0], int(rows.wraps), int(cols.wraps), overshoot,
        )  # fmt: skip
        return result

    def _scratch(self, name: str, size: int, dtype: torch.dtype) -> torch.Tensor:
        """A buffer of at least `size` values, kept from one launch to the next."""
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
        packed = self._scratch("packed", n_lines * width, torch.float16)
        lengths, found = (
            self._scratch("lengths", n_lines, torch.float32),
            self._scratch("found", 3 * n_rows, torch.int64),
        )
        stale, n_stale = (words, words.shape[1]) if clear and words is not None else (found, 0)
        launch.pack(
            (n_lines // launch.pack.constants["BLOCK"], 1, 1), self._stream,
            (rows, codebook, self.table, packed, lengths, stale),
            n_rows, n_units, first_row, n_stale,
        )  # fmt: skip
        launch.scan((n_scans, 1, 1), self._stream, (packed, lengths, found), n_rows, first_row)
        launch.decide(
            (-(-n_rows // launch.decide.constants["BLOCK"]), 1, 1), self._stream,
            (rows, *block, codebook, self.table, self.ranges, found, units, distances, words), n_rows, n_units,
        )  # fmt: skip
        if n_rows * n_units * max(128, width) > _LONGEST_LAUNCH / 50 and rows.is_cuda:
            torch.cuda.current_stream().synchronize()


def _stream_of(tensor: torch.Tensor) -> int:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0


def _parts(launch: Launchers, codebook: torch.Tensor, *arrays: Any) -> list[Any]:
    """`arrays`, which have an entry for each row or are None, cut into launches."""
    n_rows, length = (
        arrays[0].shape[0],
        int(_LONGEST_LAUNCH / (codebook.shape[0] * max(128, launch.pack.constants["K"]))),
    )
    if n_rows <= length:
        return [arrays]
    length = max(length, _TILE)
    return [[None if array is None else array[at : at + length] for array in arrays] for at in range(0, n_rows, length)]


@lru_cache(maxsize=128)
def _stencil_on(place: torch.device, grid: Grid, kind: Neighborhood, sigma: float) -> tuple[Any, Any, int]:
    stencil = stencil_of(grid, kind, sigma)
    steps = np.concatenate([stencil.steps.ravel(), stencil.bands.ravel()]).astype(np.int32)
    return torch.from_numpy(steps).to(place), torch.from_numpy(stencil.weights).to(place), len(stencil.bands)
