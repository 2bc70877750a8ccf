"""The passes of batch training: the textbook's, or those planned for speed.

A pass of radius sigma yields a codebook that is smooth over sigma grid steps, so it holds only about
``units / sigma**2`` independent values. A grid with that many units, and a few rows for each, give the same result as
the full grid and all the rows. Only the last, narrow passes need everything.
"""

import math
from typing import NamedTuple

from somatlas._training.profile import FEW_FEATURES, FEW_ROWS
from somatlas.grid import Grid
from somatlas.schedules import Neighborhood, radii

T: dict = dict(shrink=0.8, hold=1, per=12, tail=4, pitch=1.0, wide=2, least=6)


class Pass(NamedTuple):
    grid: Grid
    sigma: float
    n_rows: int | None = None  # how many rows of the sample, or None for all the rows
    reduced: bool = False  # on principal components, in place of the features


def textbook_passes(grid: Grid, sigma_start: float, sigma_end: float, n_epochs: int) -> list[Pass]:
    return [Pass(grid, sigma) for sigma in radii(sigma_start, sigma_end, n_epochs)]


def sample_size(n_rows: int, n_units: float) -> int:
    """The rows to draw for `planned_passes` to take theirs from."""
    return max(FEW_ROWS, int(min(n_rows / 2, max(n_rows / T["tail"], 4 * T["per"] * n_units))))


def planned_passes(
    grid: Grid, neighborhood: Neighborhood, sigma_start: float, sigma_end: float, n_rows: int, n_features: int
) -> list[Pass]:
    count = 1 + math.ceil(math.log(sigma_end / sigma_start) / math.log(T["shrink"]))
    sigmas = radii(sigma_start, sigma_end, count) + [sigma_end] * max(T["hold"], T["least"] - count)
    available = sample_size(n_rows, grid.n_units)
    passes = []
    for left, sigma in zip(range(len(sigmas) - 1, 0, -1), sigmas, strict=False):
        spread = sigma * neighborhood.spread
        pitch = 2 ** math.floor(math.log2(T["pitch"] * spread))
        coarse = grid.coarse(pitch) if pitch > 1 and left > 1 else grid
        cells = math.prod(max(1, side / spread) for side in grid.shape)
        wanted = max(FEW_ROWS, int(T["per"] * cells), int(n_rows / T["tail"] / 2 ** (left - 1)))
        reduced = n_features > 2 * FEW_FEATURES and left >= T["wide"] and n_rows > FEW_ROWS
        whole = (wanted > 1.5 * available and not reduced) or n_rows <= FEW_ROWS
        passes.append(Pass(coarse, sigma, None if whole else min(wanted, available), reduced))
    return [*passes, Pass(grid, sigma_end)]
