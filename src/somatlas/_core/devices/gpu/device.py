"""What training asks of a device, done by PyTorch and Triton."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch

from somatlas._core.data.sampling import SCORE_SHARE
from somatlas._core.devices.cpu import Block, Cpu, CpuRule, Finder, Pace, Space
from somatlas._core.devices.gpu import layout
from somatlas._core.devices.gpu.plain import PlainKernels
from somatlas._core.devices.gpu.rule import GpuFinder, GpuRule
from somatlas._core.search import prescaling
from somatlas._core.search.metrics import QUADRATIC, Metric
from somatlas._limits import TooLargeError

_GOLDEN = 2654435769  # its fraction, in 32 bits


class Gpu(Cpu):
    """A PyTorch device: "cuda", "cuda:N", "mps", or "torch:cpu" for the same code on the processor."""

    pace = Pace(rows=2**13, units=2**11)  # launching a pass takes longer than running a small one

    def __init__(self, name: str, n_threads: int) -> None:
        super().__init__(n_threads)
        self.place = _place_named(name)
        self.widest = torch.float32 if self.place.type == "mps" else torch.float64
        self._kernels = _kernels_for(self.place)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        # Triton launches on the current device, whichever its tensors are on.
        try:
            with torch.cuda.device(self.place) if self.place.type == "cuda" else nullcontext():
                yield
        except torch.OutOfMemoryError as error:
            cause = ". ".join(str(error).split(". ")[:3])
            raise TooLargeError(f"The map does not fit on {self.place}: {cause}.") from None

    def dtype_for(self, dtype: np.dtype) -> torch.dtype:
        if dtype == np.float32:
            return torch.float32
        if self.widest != torch.float64:
            raise ValueError(f"The device {self.place} has no float64. Convert the rows to float32, or use the CPU.")
        return torch.float64

    def has_room(self, n_bytes: float) -> bool:
        if self.place.type != "cuda" or n_bytes < 2**28:  # asking takes longer than copying so little
            return True
        cached = torch.cuda.memory_reserved(self.place) - torch.cuda.memory_allocated(self.place)
        return n_bytes < torch.cuda.mem_get_info(self.place)[0] + cached

    def from_host(self, array: np.ndarray) -> torch.Tensor:
        tensor = shared(np.ascontiguousarray(array))
        return tensor.to(self.place, self.widest if array.dtype == np.float64 else None)

    def send(self, array: np.ndarray, target: torch.Tensor) -> None:
        """Start copying `array` into `target`, by way of page-locked memory, from which CUDA copies at full speed."""
        source = shared(array)
        if target.is_cuda:
            source = torch.empty_like(source, pin_memory=True).copy_(source)
        target.copy_(source, non_blocking=target.is_cuda)

    def to_host(self, array: Any) -> np.ndarray:
        if array.is_cuda and 2**17 < array.nbytes < 2**26:
            return torch.empty_like(array, device="cpu", pin_memory=True).copy_(array).numpy()
        return array.cpu().numpy()

    def kernels(self, table: np.ndarray, limits: np.ndarray, gaps: bool, cosine: bool) -> PlainKernels:
        both = self.from_host(np.concatenate([table.ravel(), layout.range_table(limits).ravel()]))  # one copy
        return self._kernels(both[: table.size].view(table.shape), both[table.size :].view(3, -1), gaps, cosine)

    def search(self, codebook: np.ndarray, shape: tuple[int, int], metric: Metric) -> Finder:
        return GpuFinder(codebook, _as_run(metric), self)

    def rule(self, space: Space, start: np.ndarray) -> CpuRule:
        return GpuRule(space._replace(metric=_as_run(space.metric)), start, self)

    def errors(self, errors: Sequence[Any]) -> np.ndarray:
        firsts = np.cumsum([0] + [sum(part.shape[0] for part in parts) for parts in errors[:-1]])
        return np.add.reduceat(self.to_host(torch.cat([part for parts in errors for part in parts])), firsts)

    def survey(self, block: Block) -> tuple[np.ndarray]:
        return (self.to_host(self._kernels.survey(block, self.widest)).astype(np.float64, copy=False),)

    def squared_offsets(self, frame: prescaling.Prescaler, block: Block) -> tuple[Any]:
        return (self._kernels.squared_offsets(block.rows, self._centre_and_gains(frame, block)),)

    def draw(self, scores: Any, weights: Any, count: int, seed: int) -> tuple[Any, Any]:
        # The mean score is brought to the host, as each operation on the device takes longer than that wait.
        if weights is None:
            mass, mean = scores.shape[0], scores.mean().item()
        else:
            scores, mass = scores.where(weights > 0, 0), weights.sum().item()
            mean = (scores @ weights).item() / mass
        favour = scores.mul_(SCORE_SHARE / (1 - SCORE_SHARE) / mean if mean else 0).add_(1)
        # Integers add up alike in any order, which floats on a GPU do not. They come to just over 2**61, and steps
        # of the golden ratio around that make any run of draws an even sample.
        chances = favour * (2.0**61 * 1.00001 * (1 - SCORE_SHARE * bool(mean)) / mass)
        reached = (chances if weights is None else chances * weights).cumsum(0, dtype=torch.int64)
        first = seed % 2**32
        turns = torch.arange(first, first + count * _GOLDEN, _GOLDEN, device=self.place).bitwise_and_(2**32 - 1)
        picks = torch.searchsorted(reached, turns.bitwise_left_shift_(29), right=True)
        return picks, favour.index_select(0, picks).reciprocal_()

    def project(self, frame: prescaling.Prescaler, axes: np.ndarray, block: Block) -> tuple[Any]:
        centre, gains = self._centre_and_gains(frame, block)
        points = (block.rows - centre).mul_(gains).nan_to_num_()
        return ((points @ self.from_host(axes).to(self.widest)).to(block.rows.dtype),)

    def _centre_and_gains(self, frame: prescaling.Prescaler, block: Block) -> torch.Tensor:
        return self.from_host(frame.features[[prescaling.CENTRE, prescaling.GAIN], : block.rows.shape[1]])


def _as_run(metric: Metric) -> Metric:
    """Every quadratic metric is Mahalanobis's with another matrix."""
    return metric._replace(kind="mahalanobis") if metric.kind in QUADRATIC else metric


def shared(array: np.ndarray) -> torch.Tensor:
    """A tensor on the array's memory, which will only be read: PyTorch need not warn that it cannot be written."""
    with nullcontext() if array.flags.writeable else warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(array)


def _place_named(name: str) -> torch.device:
    if name == "torch:cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    count = {"cuda": torch.cuda.device_count, "mps": torch.backends.mps.is_available}.get(kind, int)()
    if not count or not (number or "0").isdecimal() or int(number or 0) >= count:
        raise ValueError(
            f"device={name!r} is not available: PyTorch {torch.__version__} finds {int(count)} {kind} device(s) here."
        )
    return torch.device(kind, int(number) if number else torch.cuda.current_device() if kind == "cuda" else 0)


@cache
def _kernels_for(place: torch.device) -> type[PlainKernels]:
    """The fused kernels where Triton can run them: on NVIDIA's GPUs from Ampere on, and in its interpreter."""
    interpreted = place.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if not interpreted and not (
        place.type == "cuda" and torch.version.cuda and torch.cuda.get_device_capability(place) >= (8, 0)
    ):
        return PlainKernels
    try:
        import triton

        if not interpreted:
            triton.runtime.driver.active.get_current_target()  # builds Triton's launcher, with a C compiler
    except Exception as error:
        warnings.warn(f"Triton cannot run here ({error}), so a slower PyTorch search is used.", stacklevel=1)
        return PlainKernels
    from somatlas._core.devices.gpu.fused import FusedKernels

    return FusedKernels
