"""The batch rule and the search of a PyTorch device, under each metric that a transform makes Euclidean."""

import numpy as np
import torch

from somatlas._core.devices.gpu import layout
from somatlas._core.devices.gpu.plain import PlainKernels, TensorSums
from somatlas._core.devices.gpu.transfer import TorchMemory
from somatlas._core.devices.protocol import Block, Pass, RowSpace
from somatlas._core.search.metrics import QUADRATIC_METRICS, Metric
from somatlas._core.search.prescaling import InfiniteValueError
from somatlas.errors import InputError, Parameter

METRICS = ("euclidean", "cosine", "mahalanobis")


class _Embedding:
    """The transform into a space where `metric` is Euclidean, for units around `centre` and within `bounds`."""

    def __init__(
        self, metric: Metric, centre: np.ndarray, bounds: np.ndarray, has_missing: bool, device: TorchMemory
    ) -> None:
        self._kind, self._has_missing, self._device = metric.kind, has_missing, device
        if metric.kind not in METRICS:
            name = getattr(metric.kind, "__name__", metric.kind)
            runs = ", ".join(["euclidean", "cosine", *QUADRATIC_METRICS])
            raise InputError(
                Parameter("metric", name), f" does not run on a GPU; {runs} do. Use ", Parameter("device", "cpu"), "."
            )
        if metric.kind == "euclidean":
            self._table = layout.make_scaling_table(centre, bounds, metric.feature_weights)
            return
        if has_missing:
            raise InputError(
                "X has missing values (NaN), which ", Parameter("metric", metric.kind), " cannot take on a GPU."
            )
        if metric.kind == "cosine":
            self._factors = device.from_host(metric.sqrt_weights(len(centre)))
            extent = np.eye(1, len(centre) + 1)[0]
        else:
            self._centre, self._factors = device.from_host(centre), device.from_host(metric.whitened_axes())
            extent = np.abs(bounds - centre).max(0) @ np.abs(metric.whitened_axes())
        self._table = layout.make_scaling_table(0 * extent, np.stack([-extent, extent]), None)

    def make_kernels(self, kernels: type[PlainKernels], limits: np.ndarray) -> PlainKernels:
        """Return kernels for embedded points, whose rows lie within `limits`. Both tables go up in one copy."""
        tables = self._device.from_host(np.concatenate([self._table.ravel(), layout.make_range_table(limits).ravel()]))
        scaling, ranges = tables[: self._table.size].view(self._table.shape), tables[self._table.size :].view(3, -1)
        return kernels(scaling, ranges, self._has_missing, self._kind == "cosine")

    def apply(self, points: torch.Tensor, units: bool) -> torch.Tensor:
        if self._kind == "euclidean":
            return points
        if self._kind == "mahalanobis":
            return (points - self._centre) @ self._factors
        points = points * self._factors
        points /= points.abs().amax(1, keepdim=True)  # so that the squares stay in range
        points /= torch.linalg.vector_norm(points, dim=1, keepdim=True)
        # A row of zeros is now all NaN. A unit of zeros is at right angles to every row, along an axis of its own.
        spare = points[:, :1] * 0
        return torch.cat([points.nan_to_num(), spare.nan_to_num(1)] if units else [points, spare], 1)


class GpuRule:
    """The `BatchRule` of a PyTorch device. A prepared codebook is its embedding."""

    def __init__(self, space: RowSpace, start: np.ndarray, device: TorchMemory, kernels: type[PlainKernels]) -> None:
        # The units stay within the rows' range and their own at the start, so one scaling serves every pass.
        columns = np.ascontiguousarray(start.T)
        bounds = np.array([np.minimum(space.limits[0], columns.min(1)), np.maximum(space.limits[1], columns.max(1))])
        self._embedding = _Embedding(space.metric, columns.mean(1, np.float64), bounds, space.has_missing, device)
        self._kernels = self._embedding.make_kernels(kernels, space.limits)
        self._device = device

    def prepare(self, codebook: torch.Tensor, shape: tuple[int, int]) -> torch.Tensor:
        return self._embedding.apply(codebook, units=True)

    def find_winners(self, search: torch.Tensor, block: Block) -> tuple[np.ndarray]:
        winners = self._kernels.nearest(self._embedding.apply(block.rows, units=False), search, 1)[0]
        return (self._device.to_host(winners).reshape(-1),)

    def accumulate(self, search: torch.Tensor, block: Block, sums: TensorSums | None) -> TensorSums:
        return self._kernels.add(block, self._embedding.apply(block.rows, units=False), search, sums)

    def update(self, codebook: torch.Tensor, sums: TensorSums, step: Pass) -> torch.Tensor:
        return self._kernels.update(codebook, sums, step)


class GpuSearch:
    """The `DeviceSearch` of a PyTorch device."""

    def __init__(self, codebook: np.ndarray, metric: Metric, device: TorchMemory, kernels: type[PlainKernels]) -> None:
        self._codebook, self._metric = codebook, metric
        self._device, self._kernels = device, kernels

    def units(self, rows: torch.Tensor, k: int = 1) -> np.ndarray:
        return self._device.to_host(self._find(rows, k)[0])

    def nearest(self, rows: torch.Tensor, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        units, distances = self._find(rows, k)
        return self._device.to_host(units), self._device.to_host(distances)

    def _find(self, rows: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        all_finite = bool(rows.sum().isfinite())
        if not all_finite and (infinite := self._device.to_host(rows.isinf().any(0))).any():
            raise InfiniteValueError(int(infinite.argmax()))
        has_missing = not all_finite and bool(rows.isnan().any())
        codebook = self._codebook
        centre = np.median(codebook[:: -(-len(codebook) // 15)], 0).astype(np.float64)
        bounds = np.stack([codebook.min(0), codebook.max(0)])
        embedding = _Embedding(self._metric, centre, bounds, has_missing, self._device)
        units = embedding.apply(self._device.from_host(codebook), units=True)
        return embedding.make_kernels(self._kernels, bounds).nearest(embedding.apply(rows, units=False), units, k)
