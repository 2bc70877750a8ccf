"""The passes of batch training: the textbook's, or those planned for speed.

A pass of radius sigma yields a codebook that is smooth over sigma grid steps, so it has only about ``units / sigma**2``
*effective units*. A grid with that many units, and a few rows for each, give nearly the same result as the full grid
and all the rows. Only the last, narrow passes need everything. The rows come from one sample: see `data.sampling`.
"""

import math
from functools import lru_cache

from somatlas._core.data.profile import FEW_ROWS, Profile, repeats_first_release
from somatlas._core.devices.protocol import Pass, PassSize
from somatlas.grid import Grid
from somatlas.schedules import NEIGHBORHOODS, Neighborhood, radii

# From pass to pass the radius shrinks fast down to `_TURNING_SIGMA`, and slowly from there, where the map takes its
# detailed shape. Many passes on few rows serve that better than few passes on many.
_EARLY_SHRINK, _TURNING_SIGMA, _LATE_SHRINK = 0.75, 2.5, 0.88
_LEAST_PASSES = 8
_ROWS_PER_UNIT = 8  # for each effective unit
# Every pass but the first and the last two moves units this much past their means, which speeds up the slow drift
# towards an even spread.
_OVERSHOOT = 0.4
# The rows of the late passes double up to an eighth of all, or at most this many, so that they include a group that is
# one row in a few thousand.
_LATE_ROWS = 2**17
# Such a group also decides the map's orientation, so where rows are many, the early passes see more too.
_EARLY_ROWS = 2**12
# Principal components that hold this much of the variance stand in for the features in all passes but the last.
# With less, they do so only at wide radii.
_ENOUGH_VARIANCE = 0.75
# Where a few outliers, such as fill values, hold all but this share of the variance, planned passes give them much
# more of the map than full ones do. So full ones are made.
_LEAST_TYPICAL_SHARE, _FULL_PASSES = 0.001, 12


_coarsen = lru_cache(maxsize=32)(Grid.coarse)


def make_full_passes(
    grid: Grid, neighborhood: Neighborhood, sigma_start: float, sigma_end: float, n_epochs: int
) -> list[Pass]:
    return [Pass(grid, neighborhood, sigma) for sigma in radii(sigma_start, sigma_end, n_epochs)]


def sample_size(n_rows: int, n_units: int) -> int:
    """Return the size of the importance sample, from which the passes of `plan_passes` take their rows."""
    return max(FEW_ROWS, min(n_rows // 2, max(min(n_rows // 8, _LATE_ROWS), 4 * _ROWS_PER_UNIT * n_units)))


def plan_passes(
    grid: Grid, neighborhood: Neighborhood, sigma_start: float, sigma_end: float, profile: Profile, least_pass: PassSize
) -> list[Pass]:
    """Return passes that each use as coarse a grid, as few rows and as few features as their radius allows.

    `least_pass` is the size below which a pass gets no faster on the device.
    """
    n_rows, available = profile.n_rows, profile.sample.n_rows
    if profile.components.typical_share < _LEAST_TYPICAL_SHARE:
        return make_full_passes(grid, neighborhood, sigma_start, sigma_end, _FULL_PASSES)
    # The sharp edge of a cut neighbourhood would amplify a sample's noise, so only the last pass has it.
    first, last = neighborhood.spread(sigma_start), neighborhood.spread(sigma_end)
    sigmas = _schedule_sigmas(first, min(first, _choose_penultimate_sigma(last, grid.n_units)))
    least_rows = max(least_pass.n_rows, min(n_rows // 48, _EARLY_ROWS))
    reducible = profile.reducible
    components_suffice = reducible and profile.components.explained >= _ENOUGH_VARIANCE
    passes: list[Pass] = []
    for n_left, sigma in zip(range(len(sigmas), 0, -1), sigmas, strict=True):
        wide = sigma >= 2 and n_left > 2
        coarse = wide and grid.n_units > least_pass.n_units
        pass_grid = _coarsen(grid, 2 ** math.floor(math.log2(sigma))) if coarse else grid
        n_effective = max(1, grid.shape[0] / max(sigma, 0.5)) * max(1, grid.shape[1] / max(sigma, 0.5))
        late_rows = min(n_rows // 8, _LATE_ROWS) >> (n_left - 1)  # they double with each pass
        wanted = max(min(least_rows, available), int(_ROWS_PER_UNIT * n_effective), late_rows)
        reduced = reducible and (wide or components_suffice) and not (n_left == 1 and repeats_first_release.get())
        all_rows = n_rows <= FEW_ROWS or (wanted > 1.5 * available and not reduced)
        if n_left % 2 == 0 and not (wide or reduced or all_rows) and min(wanted, available) < profile.update_rows:
            continue  # its update would take longer than its search, so fewer, longer steps serve better
        overshoot = _OVERSHOOT if passes and n_left > 1 else 0.0
        pass_rows = None if all_rows else min(wanted, available)
        passes.append(Pass(pass_grid, NEIGHBORHOODS["gaussian"], sigma, pass_rows, reduced, overshoot))
    return [*passes, Pass(grid, neighborhood, sigma_end)]


def _choose_penultimate_sigma(last: float, n_units: int) -> float:
    """Return the radius of the last pass but one.

    A map that is left to settle at a radius near one step crumples, and the more so the more units it has. So the last
    pass makes a step of its own: for a last radius of 0.7, a factor of 1.3 at 30x30 and of 1.8 at 100x100. The wider
    the last radius, the less of a step it needs.
    """
    step = min(max(1.3, (n_units / 100) ** 0.13), 2.2)
    return max(last, min(last * step, 0.7 * step + (last - 0.7) / 2))


def _schedule_sigmas(first: float, last: float) -> list[float]:
    """Return radii that fall geometrically from `first` to `last`, and more slowly below `_TURNING_SIGMA`."""
    turning = min(first, max(last, _TURNING_SIGMA))
    early, late = math.ceil(math.log(turning / first, _EARLY_SHRINK)), math.ceil(math.log(last / turning, _LATE_SHRINK))
    return radii(first, turning, early + 1)[:-1] + radii(turning, last, max(late + 1, _LEAST_PASSES - early))
