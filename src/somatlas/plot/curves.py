"""Things that run through time: rows across the map, and the error through training."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from somatlas.errors import InputError
from somatlas.grid import FittedMap, Grid
from somatlas.io.words import counted
from somatlas.plot import canvas
from somatlas.plot.canvas import BLUE, ORANGE, Drawing
from somatlas.plot.shading import add_colorbar, shade
from somatlas.quality.metric import check_map
from somatlas.quality.rows import MapInput

_TAG = {"boxstyle": "round,pad=0.2", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
_END_MARKER: dict[str, Any] = {"ms": 8, "mfc": "white", "mew": 1.5, "color": canvas.INK, "zorder": 4, "clip_on": False}
_END_TEXT: dict[str, Any] = {"ha": "center", "va": "center", "zorder": 4, "size": "small", "bbox": _TAG}
_MOST_STROKES = 256


def trajectory(som: FittedMap, X: MapInput, *, title: str = "Trajectory", ax: Axes | None = None) -> Drawing:
    """Draw the path that rows take across the map, such as the states of one machine or customer through time.

    The path darkens from the first row to the last. It takes the short way across a seam, and breaks at a row that
    cannot be placed. The drawing's `values` are the rows' positions, as from ``transform``.

    Parameters
    ----------
    som : fitted map
    X : array or DataFrame of shape (n, n_features)
        The rows, in order.
    title : str, default="Trajectory"
    ax : Axes, optional
        If they already hold a map, the path is drawn on top of it. Otherwise it lies on a pale U-matrix.
    """
    check_map(som)
    grid, positions = som.grid_, np.asarray(som.transform(X))
    (placed,) = np.nonzero(~np.isnan(positions[:, 0]))
    if not len(placed):
        raise InputError("None of the rows can be placed: they have only missing values.")
    alone = ax is None or not ax.collections
    if ax is None or alone:
        drawing = shade(grid, som.u_matrix(), ax, title=title, cmap=canvas.PALE, colorbar=False)
    else:
        drawing = Drawing(ax, positions)
    ax, drawing.values = drawing.ax, positions

    # Steps are drawn in runs of one colour, so that a long path is still only a few hundred lines.
    runs = np.array_split(np.arange(len(positions) - 1), max(1, min(_MOST_STROKES, len(positions) - 1)))
    strokes = [_trace_steps(grid, positions[run], positions[run + 1]) for run in runs]
    width = float(np.clip(2.6 - 0.5 * np.log10(len(positions)), 0.4, 2))
    drawing.path = LineCollection(strokes, cmap=canvas.TIME, linewidths=width, capstyle="round", zorder=2.5)
    drawing.path.set(
        array=[run[0] + len(run) / 2 if len(run) else 0 for run in runs], clim=(0, max(1, len(positions) - 1))
    )
    drawing.path.set_rasterized(len(positions) > canvas.MOST_VECTOR_SHAPES)
    ax.add_collection(drawing.path, autolim=False)
    if len(positions) <= 200:
        colors = drawing.path.to_rgba(placed)
        ax.scatter(
            positions[placed, 0], positions[placed, 1], s=24, c=colors, edgecolors="white", linewidths=0.5, zorder=2.6
        )
    for row, marker, name in ((placed[0], "o", "start"), (placed[-1], "s", "end")):
        drawing.lines += ax.plot(*positions[row], marker, **_END_MARKER)
        inward = np.where(positions[row] < grid.positions.mean(axis=0), 1, -1) * [20, -12]
        drawing.texts.append(
            ax.annotate(name, positions[row], tuple(inward), color=canvas.INK, textcoords="offset points", **_END_TEXT)
        )
    if alone:
        drawing.colorbar = add_colorbar(ax, drawing.path, "Row")
        drawing.colorbar.locator = ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10])
    return drawing


def training_curve(som: FittedMap, *, title: str = "Training", ax: Axes | None = None) -> Drawing:
    """Draw the quantization error before each pass of training, and the radius of that pass.

    Errors compare only between passes with the same grid and features, so only those are joined by a line. A hollow
    point was measured on a sample of the rows. The drawing's `values` are the errors.

    Parameters
    ----------
    som : fitted map
    title : str, default="Training"
    ax : Axes, optional
    """
    check_map(som)
    history = som.history_
    if not history:
        raise InputError("This map has no passes in its history_: it was made from a codebook, not trained.")
    if ax is None:
        ax = canvas.new_figure(7, 4.2).add_subplot()
    passes, errors = np.arange(1, len(history) + 1), np.array([record["quantization_error"] for record in history])
    drawing, stages = Drawing(ax, errors), [_describe_stage(som, record) for record in history]
    starts = [i for i, stage in enumerate(stages) if not i or stage != stages[i - 1]]
    for number, (start, stop) in enumerate(zip(starts, [*starts[1:], len(stages)], strict=True)):
        drawing.lines += ax.plot(passes[start:stop], errors[start:stop], color=BLUE)
        if len(starts) > 1:
            ax.axvspan(start + 0.5, stop + 0.5, color="0.5", alpha=0.1 * (number % 2 == 0), linewidth=0)
            rotation = 90 if stop - start < len(history) / 8 else 0
            text = stages[start].replace("\n", ", ") if rotation and stop - start < 2 else stages[start]
            label = canvas.write(ax, np.array([(start + stop + 1) / 2, 0.985]), text, va="top", size="x-small")
            label.set(transform=ax.get_xaxis_transform(), rotation=rotation, color="0.3")
            drawing.texts.append(label)
    rows = np.array([record.get("rows", 0) for record in history])
    handles, size = [], float(np.clip(150 / len(history), 2, 5))
    for chosen, face, name in ((rows == rows.max(), BLUE, "on all rows"), (rows < rows.max(), "white", "on a sample")):
        if chosen.any():
            handles += ax.plot(passes[chosen], errors[chosen], "o", c=BLUE, mfc=face, ms=size, label=f"Error {name}")
    ax.set(xlabel="Pass", ylabel="Quantization error", xlim=(0.5, len(history) + 0.5))
    ax.set_ylim(0, 1.3 * np.nanmax(errors) or 1)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    canvas.set_title(ax, title)
    if all("sigma" in record for record in history):
        radii, right = [record["sigma"] for record in history], ax.twinx()
        handles += right.plot(passes, radii, "--", color=ORANGE, linewidth=1.2, label="Radius")
        right.set_ylim(0, 1.3 * max(radii))
        right.set_ylabel("Radius, in grid steps", color=ORANGE)
        right.tick_params(axis="y", colors=ORANGE)
    drawing.lines += handles
    drawing.legend = ax.legend(handles=handles, loc="lower left", frameon=False, fontsize="small")
    return drawing


def _describe_stage(som: FittedMap, record: dict[str, Any]) -> str:
    """What a pass ran on, but for its rows."""
    n_rows, n_cols = record.get("shape", som.grid_.shape)
    n_features = record.get("features") or som.codebook_.shape[1]
    kind = "feature" if n_features == som.codebook_.shape[1] else "component"
    return f"{n_rows}\N{MULTIPLICATION SIGN}{n_cols} units\n{counted(n_features, kind)}"


def _trace_steps(grid: Grid, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Steps as one line broken by NaN. One that crosses a seam leaves at one edge and comes back at the other."""
    steps, breaks = grid.displacement(start, end), np.full_like(start, np.nan)
    crosses = ~np.isclose(start + steps, end).all(axis=1, keepdims=True)
    return np.stack([start, start + steps, breaks, np.where(crosses, end - steps, np.nan), end, breaks], 1).reshape(
        -1, 2
    )
