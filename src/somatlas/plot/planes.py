"""Maps coloured by a number: the U-matrix, the components, the hits, or any column."""

from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from matplotlib import colormaps, dates, ticker
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin

from somatlas.errors import InputError
from somatlas.grid import FittedMap
from somatlas.plot import canvas, classes
from somatlas.plot.canvas import Drawing
from somatlas.plot.shading import shade
from somatlas.quality.metric import check_map
from somatlas.quality.rows import MapInput, Sample, check_weights, factorize_labels

_MOST_PLANES = 64
# Neither starts at white, where a cell would vanish into the page.
_RELIEF = ListedColormap(colormaps["bone"](np.linspace(0.93, 0.04, 256)), "relief")
_COUNTS = ListedColormap(colormaps["Blues"](np.linspace(0.2, 1, 256)), "counts")


def u_matrix(som: FittedMap, *, expanded: bool = False, ax: Axes | None = None, **style: Any) -> Drawing:
    """Draw the distances between neighbouring units. Dark ridges part groups of unlike rows.

    Parameters
    ----------
    som : fitted map
    expanded : bool, default=False
        Put a cell between every two neighbours for their own distance, which shows thin borders that the mean over
        all neighbours blurs. Where the diagonals of squares cross, it holds their mean per grid step. The drawing's
        `values` then follow its ``cells.get_offsets()``, units first.
    ax : Axes, optional
        By default, those of a new figure.
    **style
        As for `unit_values`.
    """
    check_map(som)
    style = {"title": "U-matrix", "cmap": _RELIEF, "label": "Distance to neighbours", **style}
    if not expanded:
        return shade(som.grid_, som.u_matrix(), ax, **style)
    positions, values = _compute_links(som)
    return shade(som.grid_, values, ax, positions=positions, **style)


def components(
    som: FittedMap,
    features: str | int | Iterable[str | int] | None = None,
    *,
    names: Sequence[str] | None = None,
    scaler: TransformerMixin | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    **style: Any,
) -> list[Drawing]:
    """Draw the component planes: a small map for each feature, with the units' values of it.

    Parameters
    ----------
    som : fitted map
    features : name, number or list of them, optional
        By default all, if there are at most 64.
    names : list of str, optional
        Those of all the features. By default the scaler's or the map's.
    scaler : fitted transformer or pipeline, optional
        What the rows went through before the map. Its `inverse_transform` puts the colour bars in the data's units.
    ax : Axes or array of Axes, optional
        At least one for each feature.
    **style
        As for `unit_values`.

    Returns
    -------
    list of Drawing
    """
    check_map(som)
    codebook = som.codebook_ if scaler is None else np.asarray(scaler.inverse_transform(som.codebook_.copy()))
    if names is None:
        names = getattr(som if scaler is None else scaler, "feature_names_in_", None)
    titles = [f"Feature {i}" for i in range(codebook.shape[1])] if names is None else list(names)
    if len(titles) != codebook.shape[1]:
        raise InputError(f"There are {len(titles):,} names for {codebook.shape[1]:,} features.")
    chosen = _find_features(features, titles)
    axes = canvas.make_small_axes(som.grid_, len(chosen), ax, "features")
    styles: list[dict[str, Any]] = [{"title": canvas.shorten_label(titles[feature], 24)} | style for feature in chosen]
    return [
        shade(som.grid_, codebook[:, f], one, **options) for f, one, options in zip(chosen, axes, styles, strict=True)
    ]


def hits(
    som: FittedMap, X: MapInput = None, *, sample_weight: ArrayLike | None = None, ax: Axes | None = None, **style: Any
) -> Drawing:
    """Draw how many rows each unit wins. Empty units are blank, and counts are written where there is room.

    Parameters
    ----------
    som : fitted map
    X : array or DataFrame, optional
        By default the training rows.
    sample_weight : array of shape (n,), optional
    ax, **style
        As for `unit_values`. If some units are far fuller than most, the colour follows the square root of the count.
    """
    check_map(som)
    counts = som.hits(X, sample_weight)
    whole = not (counts % 1).any()
    label = "Rows" if sample_weight is None else "Weight"
    defaults: dict[str, Any] = {"title": "Hits", "cmap": _COUNTS, "label": label}
    uneven = counts.any() and counts.max() > 5 * np.median(counts[counts > 0])
    if "norm" not in style:
        defaults["norm"] = PowerNorm(0.5 if uneven else 1, vmin=0, vmax=counts.max() or 1)
    drawing = shade(som.grid_, np.where(counts > 0, counts, np.nan), ax, **defaults | style)
    drawing.values = counts
    if drawing.colorbar and whole and "norm" not in style:
        drawing.colorbar.locator = ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10])
    size = min(9, 1.25 * canvas.points_per_step(drawing.ax) / max(2, len(f"{counts.max():.0f}")))
    if whole and size >= 6 and drawing.cells:
        for unit in np.flatnonzero(counts):
            count = counts.flat[unit]
            dark = np.dot(drawing.cells.to_rgba(count)[:3], [0.2126, 0.7152, 0.0722]) < 0.55
            options = {"size": size, "color": "white" if dark else canvas.INK}
            drawing.texts.append(canvas.write(drawing.ax, som.grid_.positions[unit], f"{count:.0f}", **options))
    return drawing


def column(
    som: FittedMap,
    values: ArrayLike,
    X: MapInput = None,
    *,
    sample_weight: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Drawing:
    """Colour the map by any column, trained on or not: the mean of each unit's rows, or their commonest category.

    Parameters
    ----------
    som : fitted map
    values : array or Series of shape (n,)
        Numbers, dates, durations (in seconds) or categories, one for each row. Missing values are left out.
    X : array or DataFrame, optional
        The rows. By default the training rows.
    sample_weight : array of shape (n,), optional
    ax, **style
        As for `unit_values`, or for `labels` if the values are categories.
    """
    check_map(som)
    numbers, is_date = _as_numbers(values)
    if numbers is None:
        return classes.labels(som, values, X, sample_weight=sample_weight, ax=ax, **style)
    units = canvas.find_units(som, X)
    if numbers.shape != units.shape:
        raise InputError(f"Expected one value for each of the {len(units):,} rows; got shape {numbers.shape}.")
    if np.isinf(numbers).any():
        raise InputError(f"Row {np.isinf(numbers).argmax()} holds infinity. Make it NaN to leave it out.")
    weights = check_weights(sample_weight, len(units))
    rows = Sample(numbers[:, None], np.ones(len(units)) if weights is None else weights)
    means = rows.group_means(units, np.full((som.grid_.n_units, 1), np.nan))
    defaults: dict[str, Any] = {"title": canvas.name_of(values, ""), "label": "Mean of the unit's rows"}
    drawing = shade(som.grid_, means, ax, **defaults | style)
    if is_date and drawing.colorbar:
        drawing.colorbar.locator = dates.AutoDateLocator()
        drawing.colorbar.formatter = dates.ConciseDateFormatter(drawing.colorbar.locator)
    return drawing


def unit_values(som: FittedMap, values: ArrayLike, *, ax: Axes | None = None, **style: Any) -> Drawing:
    """Colour the map by a number for each unit.

    Parameters
    ----------
    som : fitted map
    values : array of shape (n_units,) or (n_rows, n_cols)
        A unit with NaN is blank.
    ax : Axes, optional
        By default, those of a new figure.
    **style
        - ``title`` and ``label``: the text above the map, and that beside the colour bar.
        - ``cmap``: the colour map, by default "viridis".
        - ``vmin`` and ``vmax``: the colour bar's ends. By default it spans all values but outliers, which get an arrow.
        - ``norm``: its scale, such as "log".
        - ``colorbar=False`` leaves it out.
    """
    check_map(som)
    numbers = canvas.check_unit_values(som.grid_, values, "values").astype(np.float64)
    style.setdefault("title", canvas.name_of(values, ""))
    return shade(som.grid_, numbers, ax, **style)


def _compute_links(som: FittedMap) -> tuple[np.ndarray, np.ndarray]:
    """The positions and the values of the expanded U-matrix: the units, then the points midway between neighbours."""
    grid = som.grid_
    search = som._metric.search(som.codebook_, grid.shape, som._threads())
    (onward,) = np.nonzero(grid.directions @ [1e-3, 1] > 0)  # down, or to the right: each link once
    others = grid.neighbors[:, onward].T
    lengths = np.array([search.unit_distances(units) for units in others])
    side, unit = np.nonzero(others >= 0)
    other, steps = others[side, unit], grid.directions[onward[side]]
    slopes, middles = lengths[side, unit] / np.hypot(*steps.T), grid.positions[unit] + steps / 2
    middles[middles[:, 0] < -0.1, 0] += grid.periods[0]
    keys = np.round(middles * 8) @ [8 * (grid.shape[0] + 2), 1]  # diagonals that cross share a cell
    _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
    ends = np.concatenate([unit, other])
    at_units = np.bincount(ends, np.tile(slopes, 2), grid.n_units) / np.bincount(ends, None, grid.n_units).clip(1)
    between = np.bincount(cell, slopes) / np.bincount(cell)
    return np.concatenate([grid.positions, middles[first]]), np.concatenate([at_units, between])


def _find_features(features: str | int | Iterable[str | int] | None, titles: list[Any]) -> list[int]:
    if features is None:
        if len(titles) > _MOST_PLANES:
            raise InputError(f"The map has {len(titles):,} features. Choose some, as in features=range(12).")
        return list(range(len(titles)))
    numbers = []
    for feature in [features] if isinstance(features, str | int | np.integer) else features:
        if isinstance(feature, int | np.integer) and -len(titles) <= feature < len(titles):
            numbers.append(int(feature))
        elif feature in titles:
            numbers.append(titles.index(feature))
        else:
            raise InputError(f"There is no feature {feature!r}. Give a name or a number below {len(titles):,}.")
    if not numbers:
        raise InputError("features is empty.")
    return numbers


def _as_numbers(values: ArrayLike) -> tuple[np.ndarray | None, bool]:
    """A column as floats, or None if it holds categories, and whether they stand for dates."""
    given = np.asarray(values.tolist() if isinstance(values, np.ma.MaskedArray) else values)
    if given.dtype.kind == "m":
        return given / np.timedelta64(1, "s"), False
    if str(getattr(values, "dtype", "")) == "category" or given.dtype.kind not in "iufMO":
        return None, False
    if given.dtype.kind != "O":
        return (dates.date2num(given), True) if given.dtype.kind == "M" else (given.astype(np.float64), False)
    codes, distinct = factorize_labels(given, len(given))
    if all(isinstance(value, Real | Decimal) and not isinstance(value, bool) for value in distinct):
        return np.array([*distinct, np.nan], np.float64)[codes], False
    if all(isinstance(value, date) for value in distinct):
        return np.append(dates.date2num(distinct), np.nan)[codes], True
    return None, False
