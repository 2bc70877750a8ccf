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
from somatlas.errors import InputError, Parameter

_GOLDEN = 2654435769  # its fraction, in 32 bits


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
    if not count or not (number or "0").isdecimal() or int(number or 0) >= count:
        raise InputError(
            Parameter("device", name),
            f" is not available: PyTorch {torch.__version__} finds {int(count)} {kind} device(s) here.",
        )
    return torch.device(kind, int(number) if number else torch.cuda.current_device() if kind == "cuda" else 0)


@cache
def _choose_kernels(target: torch.device) -> type[PlainKernels]:
    """Return the fused kernels where Triton runs: on NVIDIA's GPUs from Ampere on, and in its interpreter."""
    interpreted = target.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if not interpreted and not (
        target.type == "cuda" and torch.version.cuda and torch.cuda.get_device_capability(target) >= (8, 0)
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
