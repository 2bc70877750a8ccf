"""Pictures for contradiction resolution and the RBF layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from sklearn.base import clone

from somatlas.errors import InputError, Parameter
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import MatrixLike
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.rbf.estimators import RBFNetwork
from somatlas.plot import canvas, planes
from somatlas.plot.canvas import Drawing
from somatlas.plot.shading import shade
from somatlas.quality.metric import check_map


def output_weights(model: RBFNetwork, target: object = None, *, ax: Axes | None = None, **style: Any) -> Drawing:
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
    >>> from somatlas import SOM, RBFRegressor
    >>> X = np.linspace(0, 6, 50)[:, None]
    >>> output_weights(RBFRegressor(SOM((2, 4))).fit(X, np.sin(X))).values.shape
    (2, 4)
    """
    if not hasattr(model, "coef_") or not hasattr(model, "som_"):
        raise InputError("Pass a fitted RBFRegressor or RBFClassifier.")
    if model.som_ is None:
        raise InputError(f"With centers={model.centers!r} the centres are rows, and there is no map to draw them on.")
    weights = np.atleast_2d(model.coef_)
    is_classifier = hasattr(model, "classes_")
    names = np.asarray(getattr(model, "classes_", range(len(weights)))).tolist()
    if target is None and len(names) <= (2 if is_classifier else 1):
        target = names[-1]
    if target not in names:
        raise InputError(Parameter("target"), f" must be one of {canvas.shorten_label(names, 200)}; got {target!r}.")
    values = weights[names.index(target)]
    title = "Output weights" + (f" for {'' if is_classifier else 'target '}{target}" if len(names) > 1 else "")
    limit = float(np.abs(values).max()) or 1.0
    defaults: dict[str, Any] = {"title": title, "cmap": "coolwarm"}
    if "norm" not in style:
        defaults |= {"vmin": -limit, "vmax": limit}
    drawing = shade(model.som_.grid_, values, ax, **defaults | style)
    if drawing.colorbar and "norm" not in style:  # a common factor above the bar is easily missed
        drawing.colorbar.formatter = ticker.FuncFormatter(
            lambda value, _: f"{value if abs(value) > 1e-9 * limit else 0:.3g}"
        )
    return drawing


def u_matrices(
    som: ContradictionSOM | Sequence[BaseMap],
    X: MatrixLike | None = None,
    betas: Sequence[float] = (1, 3, 5, 10, 15, 30),
    *,
    ax: Sequence[Axes] | None = None,
    **style: Any,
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
    >>> X = np.random.default_rng(0).random((50, 2))
    >>> len(u_matrices(ContradictionSOM((3, 4)), X, betas=[3, 15]))
    2
    """
    if isinstance(som, list | tuple):
        maps = list(som)
    elif X is None or not hasattr(som, "beta"):
        raise InputError("Pass a ContradictionSOM and the rows to fit it on, or a list of fitted maps.")
    else:
        maps = [clone(som).set_params(beta=beta, spread=None).fit(X) for beta in betas]
    if not maps:
        raise InputError("There are no maps to draw.")
    for each in maps:
        check_map(each)
    axes = canvas.make_small_axes(maps[0].grid_, len(maps), ax, "maps")
    drawings = []
    for each, panel in zip(maps, axes, strict=True):
        title = f"\N{GREEK SMALL LETTER BETA} = {each.beta:g}" if hasattr(each, "beta") else type(each).__name__
        look: dict[str, Any] = {"title": title, "label": ""} | style
        drawings.append(planes.u_matrix(each, ax=panel, **look))
        if X is not None:
            errors = f"QE {each.quantization_error(X):.3g}, TE {each.topographic_error(X):.0%}"
            panel.annotate(errors, (0, 0), (0, -3), "axes fraction", "offset points", va="top", size="small", c="0.3")
    return drawings
