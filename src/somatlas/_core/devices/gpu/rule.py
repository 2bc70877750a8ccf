"""The batch rule and the search of a PyTorch device, under each metric that is Euclidean among images of the rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from somatlas._core.devices.cpu import Block, CpuRule, Space
from somatlas._core.devices.gpu import layout
from somatlas._core.search.metrics import QUADRATIC, Metric
from somatlas._core.search.prescaling import InfiniteValueError
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood

if TYPE_CHECKING:
    from somatlas._core.devices.gpu.device import Gpu

METRICS = ("euclidean", "cosine", "mahalanobis")


class _Images:
    """What is searched in place of rows and units, for units that stay within `reach` and lie around `centre`."""

    def __init__(self, metric: Metric, centre: np.ndarray, reach: np.ndarray, gaps: bool, device: "Gpu") -> None:
        self._kind = metric.kind
        if metric.kind not in METRICS:
            name = getattr(metric.kind, "__name__", metric.kind)
            runs = ", ".join(["euclidean", "cosine", *QUADRATIC])
            raise ValueError(f"metric={name!r} does not run on a GPU; {runs} do. Use device='cpu'.")
        if metric.kind == "euclidean":
            self.table = layout.frame_table(centre, reach, metric.feature_weights)
            return
        if gaps:
            raise ValueError(f"X has gaps (NaN), which metric={metric.kind!r} cannot take on a GPU.")
        if metric.kind == "cosine":
            self._factors = device.from_host(metric.roots(len(centre)))
            extent = np.eye(1, len(centre) + 1)[0]
        else:
            self._centre, self._factors = device.from_host(centre), device.from_host(metric.whitened_axes())
            extent = np.abs(reach - centre).max(0) @ np.abs(metric.whitened_axes())
        self.table = layout.frame_table(0 * extent, np.stack([-extent, extent]), None)

    def of(self, points: torch.Tensor, units: bool) -> torch.Tensor:
        if self._kind == "euclidean":
            return points
        if self._kind == "mahalanobis":
            return (points - self._centre) @ self._factors
        points = points * self._factors
        points /= points.abs().amax(1, keepdim=True)  # so that the squares stay in range
        points /= torch.linalg.vector_norm(points, dim=1, keepdim=True)
        # A row of zeros is now all gaps. A unit of zeros is at right angles to every row, along an axis of its own.
        spare = points[:, :1] * 0
        return torch.cat([points.nan_to_num(), spare.nan_to_num(1)] if units else [points, spare], 1)


class GpuRule(CpuRule):
    def __init__(self, space: Space, start: np.ndarray, device: "Gpu") -> None:
        # The units stay within the rows' range and their own at the start, so one frame serves every pass.
        columns = np.ascontiguousarray(start.T)
        reach = np.array([np.minimum(space.limits[0], columns.min(1)), np.maximum(space.limits[1], columns.max(1))])
        self._images = _Images(space.metric, columns.mean(1, np.float64), reach, space.gaps, device)
        self._kernels = device.kernels(self._images.table, space.limits, space.gaps, space.metric.kind == "cosine")
        self._device = device

    def search(self, codebook: Any, shape: tuple[int, int]) -> Any:
        return self._images.of(codebook, units=True)

    def winners(self, search: Any, block: Block) -> tuple[np.ndarray]:
        winners = self._kernels.nearest(self._images.of(block.rows, units=False), search, 1)[0]
        return (self._device.to_host(winners).reshape(-1),)

    def add(self, search: Any, block: Block, sums: Any) -> Any:
        return self._kernels.add(block, self._images.of(block.rows, units=False), search, sums)

    def update(self, codebook: Any, sums: Any, grid: Grid, kind: Neighborhood, sigma: float, overshoot: float) -> Any:
        return self._kernels.update(codebook, sums, grid, kind, sigma, overshoot)


class GpuFinder:
    def __init__(self, codebook: np.ndarray, metric: Metric, device: "Gpu") -> None:
        self._codebook, self._metric, self._device = codebook, metric, device

    def units(self, rows: torch.Tensor, k: int = 1) -> np.ndarray:
        return self._device.to_host(self._find(rows, k)[0])

    def nearest(self, rows: torch.Tensor, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        units, distances = self._find(rows, k)
        return self._device.to_host(units), self._device.to_host(distances)

    def _find(self, rows: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        gaps = not bool(rows.sum().isfinite())
        if gaps and (infinite := self._device.to_host(rows.isinf().any(0))).any():
            raise InfiniteValueError(int(infinite.argmax()))
        gaps, codebook = gaps and bool(rows.isnan().any()), self._codebook
        centre = np.median(codebook[:: -(-len(codebook) // 15)], 0).astype(np.float64)
        reach = np.stack([codebook.min(0), codebook.max(0)])
        images = _Images(self._metric, centre, reach, gaps, self._device)
        kernels = self._device.kernels(images.table, reach, gaps, self._metric.kind == "cosine")
        return kernels.nearest(images.of(rows, units=False), images.of(self._device.from_host(codebook), units=True), k)
