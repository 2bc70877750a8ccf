"""Cells coloured by a number, with their colour bar."""

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import Colormap, Normalize

from somatlas.grid import Grid
from somatlas.plot import canvas
from somatlas.plot.canvas import Drawing


def shade(
    grid: Grid,
    values: np.ndarray,
    ax: Axes | None,
    *,
    positions: np.ndarray | None = None,
    title: object = "",
    label: object = "",
    cmap: str | Colormap = "viridis",
    vmin: float | None = None,
    vmax: float | None = None,
    norm: Normalize | str | None = None,
    colorbar: bool = True,
) -> Drawing:
    """Colour the units' cells by `values`, or cells of half their size at `positions`."""
    ax = canvas.map_axes(grid, ax, title)
    size = 1.0 if positions is None else 0.5
    cmap = colormaps.get_cmap(cmap).with_extremes(bad=canvas.BLANK)
    cells = canvas.draw_cells(ax, grid, positions, size, array=values.ravel(), cmap=cmap, norm=norm)
    if positions is not None and grid.wrap:  # the links across a seam lie beyond the last units
        ax.set(xlim=np.add(ax.get_xlim(), [0, 0.25]), ylim=np.add(ax.get_ylim(), [0.25, 0]))
    if norm is None and vmin is None and vmax is None:
        vmin, vmax = _find_robust_limits(values)
    cells.set_clim(vmin, vmax)
    drawing = Drawing(ax, values.reshape(grid.shape) if positions is None else values, cells)
    if colorbar:
        drawing.colorbar = add_colorbar(ax, cells, label)
    return drawing


def _find_robust_limits(values: np.ndarray) -> tuple[float | None, float | None]:
    """Ends for the colour bar where a few outliers would leave all others one colour, and None elsewhere."""
    known = values[np.isfinite(values)]
    if len(known) < 50:
        return None, None
    low, high = np.percentile(known, [2, 98])
    far = 1.5 * (high - low) or np.inf
    return low if low - known.min() > far else None, high if known.max() - high > far else None


def add_colorbar(ax: Axes, cells: Collection, label: object) -> Colorbar:
    """A bar of the map's own height, within reason, that says with arrows where values lie beyond it."""
    cells.autoscale_None()
    values: np.ndarray = np.ma.asarray(cells.get_array()).compressed()
    low, high = cells.get_clim()
    below, above = ((values < low).any(), (values > high).any()) if len(values) else (False, False)
    extend = "both" if below and above else "min" if below else "max" if above else "neither"
    if canvas.is_flat(ax):
        bar = ax.figure.colorbar(cells, ax=ax, location="bottom", shrink=0.6, aspect=30, extend=extend)
    else:
        canvas.make_room(ax, 0.75)
        ax.apply_aspect()
        thickness = 0.11 * ax.figure.dpi / ax.bbox.width
        bar = ax.figure.colorbar(cells, cax=ax.inset_axes((1 + 0.6 * thickness, 0.02, thickness, 0.96)), extend=extend)
    bar.ax.set_title("", y=1)  # or a place is sought for it among the ticks
    if low == high or not len(values):  # matplotlib makes up a range
        bar.set_ticks(np.unique(values).tolist())
    bar.outline.set_linewidth(0.4)
    bar.ax.tick_params(labelsize="small", length=2)
    bar.set_label(canvas.shorten_label(label, 60), size="small", **canvas.LITERAL)
    if isinstance(bar.formatter, ticker.ScalarFormatter):  # "+2.007e3" above a bar of years helps nobody
        bar.formatter.set_useOffset(False)
    return bar
