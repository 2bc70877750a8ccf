"""Arrays on their way to and from a PyTorch device."""

from contextlib import nullcontext

import numpy as np
import torch

from somatlas._warnings import ignore_warnings
from somatlas.errors import InputError


class TorchMemory:
    """The memory of the PyTorch device `target`."""

    def __init__(self, target: torch.device) -> None:
        self.target = target
        self.widest_float = torch.float32 if target.type == "mps" else torch.float64

    def get_dtype(self, dtype: np.dtype) -> torch.dtype:
        if dtype == np.float32:
            return torch.float32
        if self.widest_float != torch.float64:
            raise InputError(f"The device {self.target} has no float64. Convert the rows to float32, or use the CPU.")
        return torch.float64

    def has_room(self, n_bytes: float) -> bool:
        if self.target.type != "cuda" or n_bytes < 2**28:  # asking takes longer than copying so little
            return True
        cached = torch.cuda.memory_reserved(self.target) - torch.cuda.memory_allocated(self.target)
        return n_bytes < torch.cuda.mem_get_info(self.target)[0] + cached

    def from_host(self, array: np.ndarray) -> torch.Tensor:
        tensor = as_tensor(np.ascontiguousarray(array))
        return tensor.to(self.target, self.widest_float if array.dtype == np.float64 else None)

    def send(self, array: np.ndarray, out: torch.Tensor) -> None:
        """Start copying `array` into `out`, by way of page-locked memory, from which CUDA copies at full speed."""
        source = as_tensor(array)
        if out.is_cuda:
            source = torch.empty_like(source, pin_memory=True).copy_(source)
        out.copy_(source, non_blocking=out.is_cuda)

    def to_host(self, array: torch.Tensor) -> np.ndarray:
        if array.is_cuda and 2**17 < array.nbytes < 2**26:
            return torch.empty_like(array, device="cpu", pin_memory=True).copy_(array).numpy()
        return array.cpu().numpy()


def as_tensor(array: np.ndarray) -> torch.Tensor:
    """Return a tensor on the array's memory, which will only be read: PyTorch need not warn that it is read-only."""
    with nullcontext() if array.flags.writeable else ignore_warnings(UserWarning):
        return torch.from_numpy(array)
