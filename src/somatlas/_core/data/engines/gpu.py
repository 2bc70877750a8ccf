"""Rows for a PyTorch device: on it where they fit, and otherwise streamed through it."""

from typing import Any

import numpy as np
import torch

from somatlas._core.data.engines.memory import COPIED_VALUES, MemoryEngine
from somatlas._core.devices.gpu.device import Gpu, shared

_BLOCK_VALUES = 2**26
_RESIDENT_SHARE = 0.6  # of the device's free memory; the rest is for blocks, samples and codebooks


class TensorEngine(MemoryEngine):
    """Its rows are a tensor or a NumPy array; its weights, picks and blocks are tensors on the device."""

    device: Gpu

    @classmethod
    def holding(cls, rows: Any, weights: np.ndarray | None, dtype: np.dtype, device: Gpu) -> "TensorEngine":
        """An engine for many passes over `rows`, which it moves to the device if they fit."""
        engine = cls(rows, None if weights is None else device.from_host(weights), dtype, device)
        on_device = isinstance(rows, torch.Tensor) and rows.device == device.place
        if on_device or not device.has_room(engine.n_rows * engine.n_features * dtype.itemsize / _RESIDENT_SHARE):
            return engine
        return engine.like(engine._ready(rows), engine.weights)

    def _block_rows(self) -> int:
        return max(1, _BLOCK_VALUES // max(self.n_features, 16))

    def _may_copy(self, n_rows: int) -> bool:
        return n_rows <= self._block_rows()

    def _gather(self, picks: Any) -> Any:
        if isinstance(self._rows, torch.Tensor):
            return self._rows.index_select(0, picks.to(self._rows.device))
        return super()._gather(self.device.to_host(picks))

    def _ready(self, rows: Any) -> Any:
        dtype = self.device.dtype_for(self.dtype)
        if isinstance(rows, torch.Tensor):
            return rows.to(self.device.place, dtype).contiguous()
        if self.device.place.type == "cpu":
            return shared(np.ascontiguousarray(rows, self.dtype))
        # Piece by piece, so that one is converted while the last is on its way.
        result, length = (
            torch.empty(rows.shape, dtype=dtype, device=self.device.place),
            -(-COPIED_VALUES // rows.shape[1]),
        )
        for start in range(0, len(rows), length):
            self.device.send(
                np.ascontiguousarray(rows[start : start + length], self.dtype), result[start : start + length]
            )
        return result

    def _join(self, arrays: tuple[Any, ...]) -> Any:
        return torch.cat(arrays) if isinstance(arrays[0], torch.Tensor) else np.concatenate(arrays)
