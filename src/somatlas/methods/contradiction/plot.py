"""Pictures for contradiction resolution and the RBF layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from sklearn.base import clone

from somatlas.plot import canvas, planes
from somatlas.plot.canvas import Drawing
from somatlas.plot.shading import shade
from somatlas.quality.metric import check_map


def output_weights(model: Any, target: Any = None, *, ax: Axes | None = None, **style: Any) -> Drawing:
    """Draw the weight that an RBF layer gives each unit: red for positive ones, and blue for negative.

    Under a small penalty, broad Gaussians get large weights that nearly cancel. To see what they come to, draw
    ``unit_values(model.som_, model.predict(model.centers_))``.

    Parameters
    ----------
    model : fitted RBFRegressor or RBFClassifier whose centres are a map's units
    target : int or label, optional
        The target's number, or the class. It is needed if there are several targets, or more than two classes.
    ax, **style
        As for `unit_values`.

    Examples
    --------
    >>> plot.output_weights(RBFRegressor().fit(X, y))  # doctest: +SKIP
    """
    if not hasattr(model, "coef_") or not hasattr(model, "som_"):
        raise ValueError("Pass a fitted RBFRegressor or RBFClassifier.")
    if model.som_ is None:
        raise ValueError(f"With centers={model.centers!r} the centres are rows, and there is no map to draw them on.")
    weights, is_classifier = np.atleast_2d(model.coef_), hasattr(model, "classes_")
    names = model.classes_.tolist() if is_classifier else list(range(len(weights)))
    if target is None and len(names) <= 1 + is_classifier:
        target = names[-1]
    if target not in names:
        raise ValueError(f"target must be one of {canvas.printable(names, 200)}; got {target!r}.")
    values = weights[names.index(target)]
    title = "Output weights" + (f" for {'' if is_classifier else 'target '}{target}" if len(names) > 1 else "")
    reach = float(np.abs(values).max()) or 1.0
    defaults: dict[str, Any] = {"title": title, "cmap": "coolwarm"}
    if "norm" not in style:
        defaults |= {"vmin": -reach, "vmax": reach}
    drawing = shade(model.som_.grid_, values, ax, **defaults | style)
    if drawing.colorbar and "norm" not in style:  # a common factor above the bar is easily missed
        drawing.colorbar.formatter = ticker.FuncFormatter(
            lambda value, _: f"{value if abs(value) > 1e-9 * reach else 0:.3g}"
        )
    return drawing


def u_matrices(
    som: Any, X: Any = None, betas: Sequence[float] = (1, 3, 5, 10, 15, 30), *, ax: Any = None, **style: Any
) -> list[Drawing]:
    """Draw the U-matrix at each of several betas, to see at which the borders between groups come out.

    Parameters
    ----------
    som : ContradictionSOM, or list of fitted maps
        A clone of it is fitted for each beta. Fitted maps of any kind are drawn as they are.
    X : array or DataFrame, optional
        The rows to fit on. Each map then has its quantization and topographic error on them below it.
    betas : list of float, default=(1, 3, 5, 10, 15, 30)
    ax : array of Axes, optional
        At least one for each map.
    **style
        As for `u_matrix`. Each map has its own colour scale, unless `vmin` and `vmax` are given.

    Returns
    -------
    list of Drawing

    Examples
    --------
    >>> plot.u_matrices(ContradictionSOM((10, 6)), X)[0].figure.savefig("betas.png")  # doctest: +SKIP
    """
    if isinstance(som, list | tuple):
        maps = list(som)
    elif X is None or not hasattr(som, "beta"):
        raise ValueError("Pass a ContradictionSOM and the rows to fit it on, or a list of fitted maps.")
    else:
        maps = [clone(som).set_params(beta=beta, spread=None).fit(X) for beta in betas]
    if not maps:
        raise ValueError("There are no maps to draw.")
    for each in maps:
        check_map(each)
    axes = canvas.small_axes(maps[0].grid_, len(maps), ax, "maps")
    drawings = []
    for each, one in zip(maps, axes, strict=True):
        title = f"\N{GREEK SMALL LETTER BETA} = {each.beta:g}" if hasattr(each, "beta") else type(each).__name__
        look: dict[str, Any] = {"title": title, "label": ""} | style
        drawings.append(planes.u_matrix(each, ax=one, **look))
        if X is not None:
            errors = f"QE {each.quantization_error(X):.3g}, TE {each.topographic_error(X):.0%}"
            one.annotate(errors, (0, 0), (0, -3), "axes fraction", "offset points", va="top", size="small", color="0.3")
    return drawings
