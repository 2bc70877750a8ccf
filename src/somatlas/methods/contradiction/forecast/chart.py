"""A series and its forecast as shapes for an SVG that stretches to any width, while its labels keep their size."""

from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from somatlas.methods.contradiction.forecast.time_index import TimeIndex

_SIZE = 1000  # of the SVG's box, in both directions
_MAX_POINTS = 2000  # of a line. A longer one keeps the extremes of each run of steps


class Line(NamedTuple):
    style: str  # its CSS class
    label: str
    path: str


class Chart(NamedTuple):
    title: str
    caption: str
    band: Line | None
    lines: list[Line]
    value_labels: list[str]  # evenly spaced, from the top
    time_labels: list[str]  # at the left edge, the middle and the right edge


def make_chart(
    index: TimeIndex,
    steps: range,
    lines: dict[tuple[str, str], np.ndarray],
    band: tuple[str, np.ndarray, np.ndarray] | None,
    title: str,
    caption: str = "",
) -> Chart:
    """Draw these `steps` of the `lines`, by style and label, and of a labelled `band`: arrays over all steps."""
    shown = slice(steps.start, steps.stop)
    values = np.array([each[shown] for each in [*lines.values(), *(band[1:] if band else ())]])
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(np.nanmin(values), np.nanmax(values))
    heights = _SIZE * (ticks[-1] - values) / (ticks[-1] - ticks[0])
    across = np.linspace(0, _SIZE, len(steps))
    drawn = [Line(*key, _make_line_path(across, each)) for key, each in zip(lines, heights, strict=False)]
    outline = band and Line("band", band[0], _make_band_path(across, heights[-2], heights[-1]))
    times = [index.format(step) for step in (steps[0], steps[len(steps) // 2], steps[-1])]
    times = [time.removesuffix(":00") for time in times]
    return Chart(title, caption, outline, drawn, [f"{tick:z,.12g}" for tick in ticks[::-1]], times)


def _make_line_path(across: np.ndarray, heights: np.ndarray) -> str:
    """Return a path that breaks at each NaN. A point without neighbours is a dot."""
    if len(heights) > _MAX_POINTS:
        starts = np.linspace(0, len(heights), _MAX_POINTS // 2, endpoint=False).astype(np.intp)
        extremes = np.column_stack([np.fmin.reduceat(heights, starts), np.fmax.reduceat(heights, starts)])
        across, heights = np.repeat(across[starts], 2), extremes.ravel()
    is_known = ~np.isnan(heights)
    follows = np.append(False, is_known[:-1])
    points = zip(across[is_known], heights[is_known], follows[is_known], strict=True)
    return "".join(f"L{x:.1f} {y:.1f}" if joined else f"M{x:.1f} {y:.1f}h0" for x, y, joined in points)


def _make_band_path(across: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> str:
    known = np.flatnonzero(~np.isnan(lower))
    points = zip(
        np.append(across[known], across[known[::-1]]), np.append(lower[known], upper[known[::-1]]), strict=True
    )
    return "M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in points) + "Z"
