"""A PyTorch device as a `Device`."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
import torch

from somatlas._core.data.sampling import SCORE_SHARE
from somatlas._core.devices.gpu.plain import PlainKernels
from somatlas._core.devices.gpu.rule import GpuRule, GpuSearch
from somatlas._core.devices.gpu.transfer import TorchMemory
from somatlas._core.devices.protocol import Block, PassSize, RowSpace
from somatlas._core.search import prescaling
from somatlas._core.search.metrics import QUADRATIC_METRICS, Metric
from somatlas._limits import TooLargeError
from somatlas.errors import InputError, Message, Parameter

_GOLDEN = 2654435769  # its fraction, in 32 bits
_REINSTALL = "uninstall torch and, as pytorch.org/get-started/locally shows, install"


class Gpu(TorchMemory):
    """The GPU "cuda", "cuda:N" or "mps", or "torch:cpu" for the same code on the processor."""

    least_pass = PassSize(n_rows=2**13, n_units=2**11)  # launching a pass takes longer than running a small one

    def __init__(self, name: str, n_threads: int) -> None:
        super().__init__(_find_target(name))
        self.n_threads = n_threads
        self._kernels = _choose_kernels(self.target)

    @contextmanager
    def activate(self) -> Iterator[None]:
        # Triton launches on the current device, whichever its tensors are on.
        try:
            with torch.cuda.device(self.target) if self.target.type == "cuda" else nullcontext():
                yield
        except torch.OutOfMemoryError as error:
            cause = ". ".join(str(error).split(". ")[:3])
            raise TooLargeError(f"The map does not fit on {self.target}: {cause}.") from None

    def search(self, codebook: np.ndarray, shape: tuple[int, int], metric: Metric) -> GpuSearch:
        return GpuSearch(codebook, _normalize_kind(metric), self, self._kernels)

    def make_rule(self, space: RowSpace, start: np.ndarray) -> GpuRule:
        return GpuRule(space._replace(metric=_normalize_kind(space.metric)), start, self, self._kernels)

    def fetch_errors(self, errors: Sequence[list[torch.Tensor]]) -> np.ndarray:
        firsts = np.cumsum([0] + [sum(part.shape[0] for part in parts) for parts in errors[:-1]])
        return np.add.reduceat(self.to_host(torch.cat([part for parts in errors for part in parts])), firsts)

    def summarize(self, block: Block) -> tuple[np.ndarray]:
        return (self.to_host(self._kernels.summarize(block, self.widest_float)).astype(np.float64, copy=False),)

    def measure_sq_offsets(self, scaler: prescaling.Prescaler, block: Block) -> tuple[torch.Tensor]:
        return (self._kernels.measure_sq_offsets(block.rows, self._upload_centre_and_gains(scaler, block)),)

    def sample(
        self, scores: torch.Tensor, weights: torch.Tensor | None, n_samples: int, seed: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw with the probabilities of `sampling`, at the points of a golden-ratio sequence instead of strata."""
        # The mean score is brought to the host, as each operation on the device takes longer than that wait.
        if weights is None:
            total_weight, mean_score = scores.shape[0], scores.mean().item()
        else:
            scores, total_weight = scores.where(weights > 0, 0), weights.sum().item()
            mean_score = (scores @ weights).item() / total_weight
        oversampling = scores.mul_(SCORE_SHARE / (1 - SCORE_SHARE) / mean_score if mean_score else 0).add_(1)
        # Integers add up alike in any order, which floats on a GPU do not. They come to just over 2**61, and steps
        # of the golden ratio around that make any run of draws an even sample.
        weight_share = 1 - SCORE_SHARE if mean_score else 1
        chances = oversampling * (2.0**61 * 1.00001 * weight_share / total_weight)
        cumulative = (chances if weights is None else chances * weights).cumsum(0, dtype=torch.int64)
        first = seed % 2**32
        points = torch.arange(first, first + n_samples * _GOLDEN, _GOLDEN, device=self.target).bitwise_and_(2**32 - 1)
        indices = torch.searchsorted(cumulative, points.bitwise_left_shift_(29), right=True)
        return indices, oversampling.index_select(0, indices).reciprocal_()

    def project(self, scaler: prescaling.Prescaler, axes: np.ndarray, block: Block) -> tuple[torch.Tensor]:
        centre, gains = self._upload_centre_and_gains(scaler, block)
        points = (block.rows - centre).mul_(gains).nan_to_num_()
        return ((points @ self.from_host(axes).to(self.widest_float)).to(block.rows.dtype),)

    def _upload_centre_and_gains(self, scaler: prescaling.Prescaler, block: Block) -> torch.Tensor:
        return self.from_host(scaler.features[[prescaling.CENTRE, prescaling.GAIN], : block.rows.shape[1]])


def _normalize_kind(metric: Metric) -> Metric:
    """Every quadratic metric is Mahalanobis's with another matrix."""
    return metric._replace(kind="mahalanobis") if metric.kind in QUADRATIC_METRICS else metric


def _find_target(name: str) -> torch.device:
    if name == "torch:cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    count = {"cuda": torch.cuda.device_count, "mps": torch.backends.mps.is_available}.get(kind, int)()
    refusal = Message(Parameter("device", name), f" is not available: PyTorch {torch.__version__} ")
    if not count or not (number or "0").isdecimal() or int(number or 0) >= count:
        advice = _advise_on_no_card() if kind == "cuda" and not count else ""
        raise InputError(refusal, f"finds {int(count)} {kind} device(s) here.", advice)
    if kind != "cuda":
        return torch.device(kind, int(number or 0))
    try:
        target = torch.device(kind, int(number) if number else torch.cuda.current_device())
        _launch_kernel(target)
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(refusal, f"cannot use the card ({cause}).", _advise_on_failure(cause)) from error
    return target


@cache
def _launch_kernel(target: torch.device) -> None:
    """Raise RuntimeError unless the card runs this build's code. It is counted even if it or its driver is too old."""
    torch.ones(1, device=target).item()


def _advise_on_no_card() -> str:
    if torch.version.cuda:
        return (
            f" This build needs an NVIDIA driver for CUDA {torch.version.cuda}. If nvidia-smi shows an older one, "
            f"update it, or {_REINSTALL} a build for that CUDA. If it shows no card, none is visible from here."
        )
    return (
        "" if torch.version.hip else f" This build is only for the CPU. For an NVIDIA card, {_REINSTALL} a CUDA build."
    )


def _advise_on_failure(cause: str) -> str:
    if "driver" in cause:
        return f" Update the driver, or {_REINSTALL} a build for the CUDA version that nvidia-smi shows."
    if "no kernel image" in cause or "invalid device function" in cause:
        return (
            f" This build has code only for {', '.join(torch.cuda.get_arch_list())}. To use the card, {_REINSTALL} "
            "a build for an older CUDA if the card is older, or a newer CUDA if it is newer."
        )
    return ""


@cache
def _choose_kernels(target: torch.device) -> type[PlainKernels]:
    """Return the fused kernels where Triton runs: on NVIDIA's GPUs from Ampere on, and in its interpreter."""
    if target.type == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        return PlainKernels
    if obstacle := _find_obstacle_to_triton(target):
        slower = f"{obstacle}, so plain PyTorch does the work. That may be slower than "
        warnings.warn(Message(slower, Parameter("device", "cpu"), "; time both."), stacklevel=1)
        return PlainKernels
    from somatlas._core.devices.gpu.fused import FusedKernels

    return FusedKernels


def _find_obstacle_to_triton(target: torch.device) -> str | None:
    is_card = target.type != "cpu"
    if is_card and not (target.type == "cuda" and torch.version.cuda):
        return "The fast GPU kernels need an NVIDIA card"
    if is_card and torch.cuda.get_device_capability(target) < (8, 0):
        return "The fast GPU kernels need a card of compute capability 8.0 (Ampere) or later"
    try:
        import triton

        if is_card:
            triton.runtime.driver.active.get_current_target()  # builds Triton's launcher, with a C compiler
    except Exception as error:
        return f"Triton, which needs Linux and a C compiler, cannot run here ({error})"
    return None
