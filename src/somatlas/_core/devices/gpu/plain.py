"""The batch rule in plain PyTorch, for devices without Triton."""

from typing import NamedTuple

import numpy as np
import torch

from somatlas._core.devices.gpu.layout import CENTRE, GAIN, HIGH, LOW, SCALE, WEIGHT
from somatlas._core.devices.protocol import Block, Pass
from somatlas.schedules import make_stencil

_MATRIX_VALUES = 2**23  # rows go through in parts, so that no matrix has more


class TensorSums(NamedTuple):
    totals: torch.Tensor  # as in `UnitSums`
    errors: list[torch.Tensor]  # parts of its own, each of shape (n, 2)


class PlainKernels:
    """Search, sums and update with the two tables of `layout`, for rows with or without missing values.

    The search sees embedded rows and units. For the `cosine`, a distance is half the square of theirs.
    """

    def __init__(self, table: torch.Tensor, ranges: torch.Tensor, has_missing: bool, cosine: bool) -> None:
        self.table, self.ranges, self.has_missing, self.cosine = table, ranges, has_missing, cosine

    @staticmethod
    def summarize(block: Block, widest: torch.dtype) -> torch.Tensor:
        """Like `statistics.summarize`, in one piece."""
        rows, missing = block.rows, block.rows.isnan()
        weights = rows.new_ones(len(rows), dtype=widest) if block.weights is None else block.weights
        counted = ~missing & (weights[:, None] > 0)
        low, high = rows.where(counted, torch.inf).amin(0), rows.where(counted, -torch.inf).amax(0)
        sums, weight_sums = weights @ rows.where(counted, 0).to(widest), weights @ counted.to(widest)
        return torch.stack([low, high, sums, weight_sums, missing.sum(0)])[None]

    @staticmethod
    def measure_sq_offsets(rows: torch.Tensor, centre_and_gains: torch.Tensor) -> torch.Tensor:
        return (rows - centre_and_gains[0]).mul_(centre_and_gains[1]).square_().nansum(1)

    def nearest(self, rows: torch.Tensor, codebook: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the `k` nearest units, nearest first, and their distances; -1 and NaN if a row cannot be placed."""
        units = self._prescale(codebook)
        parts = [self._nearest(part, codebook, units, k) for part in rows.split(_count_part_rows(codebook))]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    def add(self, block: Block, embedded: torch.Tensor, codebook: torch.Tensor, sums: TensorSums | None) -> TensorSums:
        """Add the block's rows to the sums of the units that are nearest to the `embedded` rows."""
        n_units, n_features = len(codebook), block.rows.shape[1]
        channels = n_features + (n_features if self.has_missing else 1)
        sums = sums or TensorSums(self.table.new_zeros(n_units, channels), [])
        winners, distances = self.nearest(embedded, codebook, 1)
        weights = (winners >= 0).to(self.table.dtype) * (1 if block.weights is None else block.weights[:, None])
        sums.errors.append(torch.cat([distances.nan_to_num() * weights, weights], 1).sum(0, keepdim=True))
        for rows, units, weight in zip(
            *(a.split(_count_part_rows(codebook)) for a in (block.rows, winners, weights)), strict=True
        ):
            values = torch.cat([rows.nan_to_num() * weight, weight * (~rows.isnan() if self.has_missing else 1)], 1)
            # A matrix product adds in a fixed order, which scattering does not.
            sums.totals.addmm_((torch.arange(n_units, device=rows.device)[:, None] == units.T).to(values.dtype), values)
        return sums

    def update(self, codebook: torch.Tensor, sums: TensorSums, step: Pass) -> torch.Tensor:
        grid = step.grid
        stencil, totals = make_stencil(grid, step.neighborhood, step.sigma), sums.totals.view(*grid.shape, -1)
        line, spread = torch.zeros_like(totals), torch.zeros_like(totals)
        for first_row, last_row, first_col, last_col, fresh in stencil.bands.tolist():
            if fresh:
                line.zero_()
            for tap in range(first_row, last_row):
                _add_shifted(line, totals, stencil.steps[0, tap], stencil.weights[tap], grid.axes[0].wraps)
            for odd, tap in np.ndindex(2, last_col - first_col):
                target, source = spread[odd::2].transpose(0, 1), line[odd::2].transpose(0, 1)
                shift, weight = stencil.steps[odd, first_col + tap], stencil.weights[first_col + tap]
                _add_shifted(target, source, shift, weight, grid.axes[1].wraps)
        values, shares = spread.view(len(codebook), -1).tensor_split([codebook.shape[1]], 1)
        means = values / shares
        moved = (means + step.overshoot * (means - codebook)).clamp(self.ranges[LOW], self.ranges[HIGH])
        return torch.where(shares > 0, moved, codebook).to(codebook.dtype)

    def _prescale(self, points: torch.Tensor) -> torch.Tensor:
        return (points - self.table[CENTRE]) * self.table[GAIN]

    def _nearest(
        self, rows: torch.Tensor, codebook: torch.Tensor, units: torch.Tensor, k: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A matrix product rules units out, and plain differences decide among those within its rounding error."""
        present = ~rows.isnan()
        placed = (present & (self.table[WEIGHT] > 0)).any(1, keepdim=True)
        points = self._prescale(rows).where(present, 0)
        squares = present.to(units.dtype) @ units.square().T if self.has_missing else units.square().sum(1)
        scores = squares / 2 - points @ units.T
        rounding = (rows.shape[1] + 8) * torch.finfo(units.dtype).eps
        errors = rounding * (squares + points.square().sum(1, keepdim=True))
        bound = (scores + errors).topk(k, 1, largest=False).values[:, -1:]
        count = int((~(scores - errors > bound) & placed).sum(1).max())  # a score that overflowed rules nothing out
        candidates = (scores - errors).topk(max(k, count), 1, largest=False).indices.sort(1).values

        exact = []
        for some in candidates.split(max(1, _MATRIX_VALUES // rows.numel()), 1):
            offsets = (rows[:, None].to(units.dtype) - codebook[some]) * self.table[SCALE]
            exact.append((offsets * self.table[WEIGHT] * offsets).nansum(2))
        least, order = torch.cat(exact, 1).sort(dim=1, stable=True)
        distances = (least[:, :k] * rows.shape[1] / present.sum(1, keepdim=True)).sqrt() / self.table[SCALE, 0]
        distances = distances.square() / 2 if self.cosine else distances
        return candidates.gather(1, order[:, :k]).where(placed, -1), distances.where(placed, torch.nan)


def _count_part_rows(codebook: torch.Tensor) -> int:
    return max(1, _MATRIX_VALUES // max(codebook.shape))


def _add_shifted(target: torch.Tensor, source: torch.Tensor, step: int, weight: float, wraps: bool) -> None:
    """``target[i] += weight * source[i + step]``."""
    size = len(source)
    for shift in (int(step) - size, int(step), int(step) + size) if wraps else (int(step),):
        if abs(shift) < size:
            target[max(0, -shift) : size - max(0, shift)].add_(
                source[max(0, shift) : size + min(0, shift)], alpha=weight
            )
