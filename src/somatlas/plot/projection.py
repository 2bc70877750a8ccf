"""Sammon's view of a map: its units in a plane, as far apart as their prototypes are."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.linalg import eigh, orthogonal_procrustes
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from somatlas.errors import InputError
from somatlas.plot.canvas import BLUE, INK, Drawing, new_figure
from somatlas.quality.metric import check_map, index_points

_MOST_UNITS, _MOST_NUMBERED = 2500, 64


def sammon(som: Any, *, ax: Axes | None = None) -> Drawing:
    """Draw the units by Sammon's mapping, with a line between neighbours. A well ordered map is a flat, unfolded net.

    The title gives the stress: the share of the distances between the prototypes that the plane cannot show.

    Parameters
    ----------
    som : fitted map, or an estimator with one, such as PatternMap
        Of at most 2,500 units.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    Drawing
        Its `values` are the units' places, of shape (n_units, 2).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from somatlas import SOM
    >>> sammon(SOM((3, 4), random_state=0).fit(load_iris().data)).values.shape
    (12, 2)
    """
    check_map(som := getattr(som, "som_", som))
    if (n_units := som.grid_.n_units) > _MOST_UNITS:
        raise InputError(f"Sammon's mapping takes at most {_MOST_UNITS:,} units, and this map has {n_units:,}.")
    places, stress = place_by_sammon(index_points(som).distances(som.codebook_), som.grid_.positions)
    ax = ax or new_figure(5.6, 4.4).add_subplot()
    pairs, positions = np.c_[som.grid_.adjacency.nonzero()], som.grid_.positions
    pairs = pairs[np.square(som.grid_.displacement(*positions[pairs.T])).sum(1) < 1.5]  # no diagonals, which cross
    net = LineCollection(list(places[pairs]), colors="#8d93a0", linewidths=0.8)
    ax.add_collection(net)
    is_numbered = n_units <= _MOST_NUMBERED
    size, colour = (210, "white") if is_numbered else (6, BLUE)
    ax.scatter(places[:, 0], places[:, 1], size, colour, edgecolors=BLUE, zorder=2)
    style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "fontsize": 8, "color": INK}
    texts = [ax.text(x, y, str(unit), **style) for unit, (x, y) in enumerate(places) if is_numbered]
    ax.set_aspect("equal")
    ax.margins(0.08)
    ax.invert_yaxis()
    ax.set_axis_off()
    ax.set_title(f"Sammon's mapping, stress {stress:.3f}", loc="left", fontsize=10)
    return Drawing(ax, places, path=net, texts=texts)


def place_by_sammon(distances: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, float]:
    """Return points in a plane for these `distances`, turned to face as the `positions` do, and their stress.

    They start from classical scaling, and minimize ``sum((d - D)**2 / D) / sum(D)`` over the pairs with D above 0.
    """
    if not (scale := float(distances.max())) > 0:
        return np.zeros((len(distances), 2)), 0.0
    wanted = np.add(distances, distances.T, dtype=np.float64) / (2 * scale)
    np.fill_diagonal(wanted, 0)
    weights = np.divide(1 / wanted.sum(), wanted, out=np.zeros_like(wanted), where=wanted > 1e-6)
    squares = np.square(wanted)
    products = (squares.mean(0) + squares.mean(1)[:, None] - squares - squares.mean()) / 2
    variances, axes = eigh(products, subset_by_index=[len(wanted) - 2, len(wanted) - 1])

    def measure_stress(flat: np.ndarray) -> tuple[float, np.ndarray]:
        points = flat.reshape(-1, 2)
        shown = cdist(points, points)
        pulls = weights * (shown - wanted)
        stress = np.vdot(pulls, shown - wanted)
        pulls /= shown.clip(1e-12)
        return float(stress), 4 * (pulls.sum(1)[:, None] * points - pulls @ points).ravel()

    start = (axes * np.sqrt(variances.clip(0))).ravel()
    best = minimize(measure_stress, start, jac=True, method="L-BFGS-B", options={"maxiter": 100, "gtol": 1e-8})
    places = best.x.reshape(-1, 2) - best.x.reshape(-1, 2).mean(0)
    return scale * places @ orthogonal_procrustes(places, positions - positions.mean(0))[0], float(best.fun)
