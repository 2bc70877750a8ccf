"""The standard figures of fields and scenes, which `somatlas.plot` makes public."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from somatlas.errors import InputError, Parameter
from somatlas.estimators.labelled import is_labelled
from somatlas.fields.arrays.layout import UNIT
from somatlas.fields.arrays.netcdf import name_quantity
from somatlas.fields.arrays.pictures import Pictures
from somatlas.io.words import listed, quoted
from somatlas.plot.canvas import LITERAL, Drawing, new_figure
from somatlas.quality.metric import check_map

MOST_PICTURES = 400
_WIDTH = 11  # inches


def patterns(
    model: Any,
    values: Any = None,
    *,
    variable: str | None = None,
    anomaly: bool | None = None,
    x: ArrayLike | None = None,
    image_shape: tuple[int, int] | None = None,
    ax: Sequence[Axes] | None = None,
) -> list[Drawing]:
    """Draw each unit as its own picture, in the map's rows and columns, on one scale and with its frequency.

    A field with a latitude and a longitude gets coastlines. Another matrix is an image, and a vector a curve.

    Parameters
    ----------
    model : PatternMap, or a fitted map such as SOM
    values : DataArray or Dataset, optional
        For a `PatternMap`, what to draw in place of its patterns: an array with the dimension ``unit``, such as one
        level of ``anomalies_``; or what ``composite`` returned, whose significant cells are stippled.
    variable : str, optional
        Which of several variables. By default the first.
    anomaly : bool, optional
        Draw the difference from the mean, on a symmetric scale. By default for a `PatternMap` of a geographic field.
    x : array of shape (n_features,), optional
        What the curves of a plain map are drawn against, such as wavelengths.
    image_shape : (int, int), optional
        Draw the rows of a plain map as images of this shape. Rows that were matrices need none.
    ax : array of Axes, optional
        One for each unit.

    Returns
    -------
    list of Drawing
        One for each unit.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from somatlas import SOM
    >>> len(patterns(SOM((3, 4), random_state=0).fit(load_digits().images)))
    12
    """
    is_field = hasattr(model, "anomalies_")
    som = model.som_ if is_field else model
    check_map(som)
    (n_rows, n_cols), n_units = som.grid_.shape, som.grid_.n_units
    if n_units > MOST_PICTURES:
        raise InputError(f"A map of {n_units:,} units has too many to draw each. The most are {MOST_PICTURES}.")
    if is_field:
        pictures, hits = _choose_pictures(model, values, variable, anomaly), model._hits
    elif values is not None:
        raise InputError(Parameter("values"), " applies to a PatternMap.")
    else:
        hits = som.hits().ravel() if hasattr(som, "labels_") else None
        codebook = som.codebook_ - (np.average(som.codebook_, 0, hits) if anomaly else 0)
        row_shape = tuple(image_shape or getattr(som, "row_shape_", codebook.shape[1:]))
        pictures = Pictures.of_codebook(codebook, row_shape, x, bool(anomaly))

    if ax is None:
        side = min(_WIDTH / n_cols, 3.2, 9 * pictures.proportion / n_rows)
        figure = new_figure(side * n_cols + 0.4, (side / pictures.proportion + 0.3) * n_rows + 0.7)
        axes = list(figure.subplots(n_rows, n_cols, squeeze=False).flat)
    elif len(axes := list(np.asarray(ax, object).flat)) != n_units:
        raise InputError(f"{n_units} units need as many axes, and ax has {len(axes)}.")
    for unit, own in enumerate(axes):
        pictures.draw(own, unit)
        own.set_box_aspect(1 / pictures.proportion)
        own.set_title(str(unit), loc="left", fontsize=9, fontweight="bold", pad=3)
        own.set_title("" if hits is None else f"{hits[unit] / hits.sum():.1%}", loc="right", fontsize=9, pad=3)
        own.tick_params(labelleft=unit % n_cols == 0, labelbottom=unit // n_cols == n_rows - 1)
    drawings = [Drawing(own, each) for own, each in zip(axes, pictures.values, strict=True)]
    if pictures.kind != "curve":
        bar = drawings[0].figure.colorbar(
            pictures.scale, ax=axes, location="bottom", shrink=0.5, aspect=40, extend="both"
        )
        bar.set_label(pictures.label, **LITERAL)
        for drawing in drawings:
            drawing.colorbar = bar
    elif ax is None:
        figure.supxlabel(pictures.x_label, fontsize=10, **LITERAL)
        figure.supylabel(pictures.label, fontsize=10, **LITERAL)
    return drawings


def _choose_pictures(model: Any, values: Any, variable: str | None, anomaly: bool | None) -> Pictures:
    if values is None:
        arrays = [model._layout.to_arrays(each, model.som_.grid_.shape) for each in model._list_prototypes()]
        name = next(iter(arrays[0])) if variable is None else variable
        if name not in arrays[0]:
            raise InputError(Parameter("variable", name), f" is not among {listed([*map(quoted, arrays[0])])}.")
        plain = Pictures.of_array(arrays[0][name], is_anomaly=False)
        if not (model.deseasonalize or (plain.kind in ("map", "stations") if anomaly is None else anomaly)):
            return plain
        anomalies = arrays[1][name]
        return Pictures.of_array(anomalies.assign_attrs(long_name=f"anomaly of {name_quantity(anomalies)}"), True)
    if not is_labelled(values) or values.sizes.get(UNIT) != model.som_.grid_.n_units:
        raise InputError(Parameter("values"), " must be a labelled array whose dimension 'unit' has all the units.")
    values = values.transpose(UNIT, ...)
    if hasattr(values, "dtype"):
        return Pictures.of_array(values, bool(values.min() < 0 < values.max()) if anomaly is None else anomaly)
    if "significant" not in values:
        raise InputError(Parameter("values"), " must be one DataArray, or what composite returned.")
    return Pictures.of_array(
        values["mean" if anomaly is False else "anomaly"], anomaly is not False, values["significant"]
    )


def scene(atlas: Any, *, ax: Sequence[Axes] | None = None) -> list[Drawing]:
    """Draw a scene in the colours of three of its bands, and beside it its clusters.

    Parameters
    ----------
    atlas : RasterAtlas
        Fitted, and not loaded.
    ax : two Axes, optional

    Returns
    -------
    list of Drawing
        The scene, and the clusters.
    """
    if (preview := getattr(atlas, "_preview", None)) is None:
        raise InputError("A picture of the scene needs a RasterAtlas that was fitted, and not loaded.")
    clusters, palette = np.append(atlas.clustering_.unit_labels_, -1)[preview.units], atlas._make_palette() / 255
    if ax is None:
        side = min(4.5, 5.5 * clusters.shape[1] / clusters.shape[0])
        ax = list(new_figure(2 * side + 3.2, side * clusters.shape[0] / clusters.shape[1] + 0.6).subplots(1, 2))
    images = preview.colours, np.vstack([palette, np.zeros(4)])[clusters]
    for own, image, title in zip(ax, images, (preview.caption, "Clusters"), strict=True):
        own.imshow(image, interpolation="nearest")
        own.set_title(title, loc="left", fontsize=10, **LITERAL)
        own.set_axis_off()
    named = zip(palette, atlas._name_clusters(), atlas.clusters_["share"], strict=True)
    keys = [
        Patch(color=colour, label=f"{k}  {name[:40]}, {share:.0%}") for k, (colour, name, share) in enumerate(named)
    ]
    legend = ax[1].legend(handles=keys[:24], loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set(**LITERAL)
    return [Drawing(ax[0], preview.colours), Drawing(ax[1], clusters, legend=legend)]
