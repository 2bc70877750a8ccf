"""Rows for a PyTorch device: on it where they fit, and otherwise streamed through it."""

from typing import Self

import numpy as np
import torch

from somatlas._core.data.engines.memory import COPIED_VALUES, MemoryEngine
from somatlas._core.devices.gpu.device import Gpu
from somatlas._core.devices.gpu.transfer import as_tensor
from somatlas._core.devices.protocol import DeviceArray

_BLOCK_VALUES = 2**26
_RESIDENT_SHARE = 0.6  # of the device's free memory; the rest is for blocks, samples and codebooks


class TensorEngine(MemoryEngine):
    """Its rows are a tensor or a NumPy array; its weights, indices and blocks are tensors on the device."""

    device: Gpu

    def move_to_device(self) -> Self:
        """Return an engine for many passes, with the weights on the device, and the rows too if they fit."""
        weights = None if self.weights is None else self.device.from_host(self.weights)
        on_device = isinstance(self._rows, torch.Tensor) and self._rows.device == self.device.target
        if on_device or not self.device.has_room(self.n_rows * self.n_features * self.dtype.itemsize / _RESIDENT_SHARE):
            return self.like(self._rows, weights)
        return self.like(self._convert(self._rows), weights)

    def _count_block_rows(self) -> int:
        return max(1, _BLOCK_VALUES // max(self.n_features, 16))

    def _may_copy(self, n_rows: int) -> bool:
        return n_rows <= self._count_block_rows()

    def _gather(self, indices: torch.Tensor) -> DeviceArray:
        if isinstance(self._rows, torch.Tensor):
            return self._rows.index_select(0, indices.to(self._rows.device))
        return super()._gather(self.device.to_host(indices))

    def _convert(self, rows: DeviceArray) -> torch.Tensor:
        dtype, target = self.device.get_dtype(self.dtype), self.device.target
        if isinstance(rows, torch.Tensor):
            return rows.to(target, dtype).contiguous()
        if target.type == "cpu":
            return as_tensor(np.ascontiguousarray(rows, self.dtype))
        # Piece by piece, so that one is converted while the last is on its way.
        result = torch.empty(rows.shape, dtype=dtype, device=target)
        length = -(-COPIED_VALUES // rows.shape[1])
        for start in range(0, len(rows), length):
            span = slice(start, start + length)
            self.device.send(np.ascontiguousarray(rows[span], self.dtype), result[span])
        return result

    def _join(self, arrays: tuple[DeviceArray, ...]) -> DeviceArray:
        return torch.cat(arrays) if isinstance(arrays[0], torch.Tensor) else np.concatenate(arrays)
