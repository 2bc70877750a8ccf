"""What all pictures of a map share: the axes, the cells, their borders, and text that stays text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import AffineDeltaTransform
from numpy.typing import ArrayLike

from somatlas.errors import InputError, Parameter
from somatlas.grid import FittedMap, Grid
from somatlas.quality.rows import MapInput, predict_units

BLANK, INK = "#f1f0ec", "#1b1d22"
BLUE, ORANGE = "#2f74b5", "#c25e00"  # for curves
PALE = LinearSegmentedColormap.from_list("pale", ["#f7f7f5", "#a9adb3"])  # behind text and paths
TIME = ListedColormap(colormaps["plasma"](np.linspace(0.8, 0, 256)), "time")
# Without these, matplotlib reads "$5 to $10" as a formula, or hands it to TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# Beyond this many shapes, a PDF or SVG file gets an image in their place.
MOST_VECTOR_SHAPES = 10_000
_MARGIN = 0.12
_SLIMMEST = 25  # a map that is more times as long as it is broad is stretched, or it would vanish


@dataclass(eq=False)
class Drawing:
    """What a plot drew. A part that it does not have is None or empty.

    Attributes
    ----------
    ax : matplotlib.axes.Axes
        `figure` is its figure.
    values : ndarray
        The numbers that it shows: for a map, those of the cells, as (n_rows, n_cols).
    cells : matplotlib.collections.PolyCollection
    wedges : matplotlib.collections.PathCollection
        One path for each class.
    path : matplotlib.collections.LineCollection
    colorbar : matplotlib.colorbar.Colorbar
    legend : matplotlib.legend.Legend
    lines : list of matplotlib.lines.Line2D
        Borders, curves, or the two ends of a path.
    texts : list of matplotlib.text.Text
    """

    ax: Axes
    values: np.ndarray
    cells: PolyCollection | None = None
    wedges: PathCollection | None = None
    path: LineCollection | None = None
    colorbar: Colorbar | None = None
    legend: Legend | None = None
    lines: list[Line2D] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)

    @property
    def figure(self) -> Figure:
        """The figure that holds the axes."""
        return cast(Figure, self.ax.get_figure(root=True))

    def __repr__(self) -> str:
        return f"<Drawing {self.ax.get_title(loc='left')!r}>"


def size_in_inches(grid: Grid, longest: float) -> np.ndarray:
    """The width and height of a map whose longer side is `longest`."""
    extent = np.ptp(grid.positions, axis=0) + 1
    return extent * min(longest / extent.max(), longest / 5)


def new_figure(width: float, height: float) -> Figure:
    return plt.figure(figsize=(width, height), layout=ConstrainedLayoutEngine(h_pad=0.08, w_pad=0.08, compress=True))


def make_small_axes(grid: Grid, count: int, ax: Axes | Sequence[Axes] | None, noun: str) -> list[Axes]:
    """Axes for `count` maps: those in `ax`, or new ones in rows and columns that come near a landscape page."""
    if ax is not None:
        if len(axes := list(np.asarray(ax, object).flat)) < count:
            raise InputError(f"{count} {noun} need as many axes, and ax has {len(axes)}.")
        return axes[:count]
    width, height = np.add(np.maximum(size_in_inches(grid, 2.6 if count > 1 else 5), [1.6, 0.9]), [0.95, 0.55])
    n_rows = math.ceil(count / math.ceil(math.sqrt(count * 1.3 * height / width)))
    n_cols = math.ceil(count / n_rows)
    figure = new_figure(n_cols * width, n_rows * height)
    return [figure.add_subplot(n_rows, n_cols, number + 1) for number in range(count)]


def is_flat(ax: Axes) -> bool:
    """Whether the map is so low and wide that its key belongs below it."""
    return np.ptp(ax.get_xlim()) > 4 * np.ptp(ax.get_ylim())


def map_axes(grid: Grid, ax: Axes | None, title: object, roomy: bool = False) -> Axes:
    """Axes that frame the map, with row 0 at the top. A `roomy` figure grows with the map."""
    if ax is None:
        width, height = size_in_inches(grid, np.clip(roomy * max(grid.shape) / 3, 6, 12))
        ax = new_figure(max(width, 1.5) + 1.6, max(height, 1.6) + 0.7).add_subplot()
    extent = grid.cell_corners.max(axis=0) + _MARGIN
    (left, top), (right, bottom) = -extent, grid.positions.max(axis=0) + extent
    slope = (bottom - top) / (right - left)
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect=np.clip(slope, 1 / _SLIMMEST, _SLIMMEST) / slope)
    ax.set_axis_off()
    set_title(ax, title)
    return ax


def set_title(ax: Axes, title: object) -> None:
    # Unless it is told that there is nothing to avoid, matplotlib lays out the hidden ticks at every drawing.
    ax.set_title(shorten_label(title, 80), loc="left", y=None if ax.axison else 1, **LITERAL)


def shorten_label(name: object, longest: int = 32) -> str:
    """A user's text on one line. A long one loses its middle, as names often differ only at their ends."""
    text = " ".join("".join(letter if letter.isprintable() else " " for letter in str(name)).split())
    return text if len(text) <= longest else f"{text[: longest // 2]}\N{HORIZONTAL ELLIPSIS}{text[1 - longest // 2 :]}"


def points_per_step(ax: Axes) -> float:
    """How large one grid step is on the figure; along the map, if that is stretched."""
    ax.apply_aspect()
    return np.abs(np.divide(ax.bbox.size, ax.viewLim.size)).min() * 72 / ax.figure.dpi


def draw_cells(
    ax: Axes, grid: Grid, positions: np.ndarray | None = None, size: float = 1.0, **style: Any
) -> PolyCollection:
    """A cell at each of `positions`, by default the units'. One outline serves all, which keeps large maps quick."""
    positions, step = grid.positions if positions is None else positions, points_per_step(ax) * size
    # White edges set large cells apart. Small ones are not smoothed, which would leave pale seams between them.
    edges = (
        {"edgecolors": "white", "linewidths": min(1, step / 30)}
        if step > 9
        else {"linewidths": 0, "antialiased": False}
    )
    cells = PolyCollection(
        [grid.cell_corners * size],
        offsets=positions,
        offset_transform=ax.transData,
        transform=AffineDeltaTransform(ax.transData),  # type: ignore[arg-type]
        rasterized=len(positions) > MOST_VECTOR_SHAPES,
        snap=False,
        **edges | style,
    )
    ax.add_collection(cells, autolim=False)
    return cells


def draw_borders(ax: Axes, grid: Grid, groups: np.ndarray) -> Line2D:
    """Lines between neighbouring cells of different groups. A border on the seam of a wrap shows at both edges."""
    across = grid.neighbors[:, : len(grid.cell_sides)]
    unit, side = np.nonzero((across >= 0) & (groups[across] != groups[:, None]))
    on_seam = ~np.isclose(grid.positions[unit] + grid.directions[side], grid.positions[across[unit, side]]).all(axis=1)
    once = on_seam | (unit < across[unit, side])
    ends = grid.positions[unit[once], None] + grid.cell_sides[side[once]]
    return draw_segments(ax, ends, color=INK, linewidth=np.clip(points_per_step(ax) / 12, 0.5, 1.6))


def draw_segments(ax: Axes, ends: np.ndarray, **style: Any) -> Line2D:
    """Separate strokes, given as (n, 2, 2), as one line broken by NaN."""
    x, y = np.concatenate([ends, np.full((len(ends), 1, 2), np.nan)], axis=1).reshape(-1, 2).T
    return ax.add_line(Line2D(x, y, solid_capstyle="round", rasterized=len(ends) > MOST_VECTOR_SHAPES, **style))


def write(ax: Axes, position: np.ndarray, text: str, **style: Any) -> Text:
    style = {"color": INK, "ha": "center", "va": "center_baseline"} | style
    return ax.text(position[0], position[1], text, **LITERAL, **style)


def add_legend(ax: Axes, handles: list[Any], names: list[Any]) -> Legend:
    corner, n_cols = ((0, 0), 4) if is_flat(ax) else ((1, 1), 1)
    legend = ax.legend(
        handles, ["."] * len(handles), loc="upper left", bbox_to_anchor=corner, ncols=n_cols, frameon=False
    )
    for text, name in zip(legend.get_texts(), names, strict=True):  # set afterwards: a label may start with "_"
        text.set(text=shorten_label(name), **LITERAL)
    if not is_flat(ax):
        make_room(ax, legend.get_window_extent().width / ax.figure.dpi)
    return legend


def make_room(ax: Axes, inches: float) -> None:
    """Narrow the axes for a key on their right, unless the figure arranges itself."""
    if ax.figure.get_layout_engine() is None:
        left, bottom, width, height = ax.get_position(original=True).bounds
        ax.set_position((left, bottom, max(width / 2, width - inches * ax.figure.dpi / ax.figure.bbox.width), height))
        ax.set_in_layout(True)  # a later tight_layout may still move them


def check_unit_values(grid: Grid, values: ArrayLike, name: str) -> np.ndarray:
    """`values` with one entry for each unit, whether they came so or as (n_rows, n_cols)."""
    given = np.asarray(values)
    if given.shape not in (grid.shape, (grid.n_units,)):
        raise InputError(
            Parameter(name), f" must have shape ({grid.n_units},) or {grid.shape}, as the map; got {given.shape}."
        )
    return given.ravel()


def name_of(values: object, default: str) -> str:
    """The name that a pandas or Polars column carries."""
    name = getattr(values, "name", None)
    return default if name in (None, "") else str(name)


def find_units(som: FittedMap, X: MapInput) -> np.ndarray:
    """The best-matching units of `X`, or else of the training rows."""
    if X is None and not hasattr(som, "labels_"):
        raise InputError("This map does not hold its training rows' units. Pass the rows as X.")
    return som.labels_ if X is None else predict_units(som, X)
