"""The abundance of the clusters by condition, as a picture. The page draws its own in comparison.js."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from somatlas.atlas.compare.comparison import FALSE_DISCOVERY_RATE
from somatlas.atlas.compare.view import spell_q
from somatlas.atlas.estimator import Atlas
from somatlas.errors import InputError, Parameter
from somatlas.plot import canvas
from somatlas.plot.canvas import LITERAL, Drawing


def abundance(atlas: Atlas, *, title: str | None = None, ax: Axes | None = None) -> Drawing:
    """Draw each cluster's share of each sample, by condition, with the q value of the difference.

    Lines join a subject's samples. The axis is a square root, so that rare clusters show too. The drawing's `values`
    are the shares, shape (n_clusters, n_samples).

    Parameters
    ----------
    atlas : Atlas
        One that was fitted with `compare`, and not loaded.
    title : str, optional
    ax : Axes, optional

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> runs = np.repeat(np.arange(6), 100)
    >>> table = {"run": runs, "dose": runs % 2, "x": rng.normal(size=600) + 9 * (rng.random(600) < 0.3)}
    >>> abundance(Atlas(by="run", compare="dose", n_clusters=2).fit(table)).values.shape
    (2, 6)
    """
    if (comparison := getattr(atlas, "_comparison", None)) is None:
        raise InputError("This picture needs an Atlas that was fitted with ", Parameter("compare"), ", and not loaded.")
    shares, conditions, table = comparison.shares, comparison.conditions, comparison.abundance
    n_levels = len(conditions.levels)
    if ax is None:
        ax = canvas.new_figure(9, 1.4 + len(shares) * min(0.22 * n_levels, 1)).add_subplot()
    heights = np.arange(len(shares))[:, None] + 0.7 * ((conditions.codes + 0.5) / n_levels - 0.5)
    drawing = Drawing(ax, shares)
    for subject in [] if comparison.subjects is None else range(len(comparison.subjects.levels)):
        (own,) = np.nonzero((comparison.subjects.codes == subject) & (conditions.codes >= 0))
        own = own[np.argsort(conditions.codes[own])]
        drawing.lines += ax.plot(shares[:, own].T, heights[:, own].T, color="#c4c7cc", linewidth=0.7, zorder=1)
    dots = [
        ax.scatter(shares[:, conditions.codes == i], heights[:, conditions.codes == i], 18, alpha=0.85, linewidths=0)
        for i in range(n_levels)
    ]
    for k, q in enumerate(table["q"]):
        weight = "bold" if q is not None and q <= FALSE_DISCOVERY_RATE else "normal"
        style = {"transform": ax.get_yaxis_transform(), "ha": "right", "size": "small", "weight": weight}
        drawing.texts.append(
            canvas.write(ax, np.array([1, k]), "not tested" if q is None else f"q {spell_q(q)}", **style)
        )
    ax.set_xscale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
    top = float(np.nanmax(shares))
    ax.set_xticks([tick for tick in (0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1) if tick <= 1.1 * top])
    ax.xaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    names = [canvas.shorten_label(f"{k} {name}", 44) for k, name in enumerate(table["name"])]
    ax.set_yticks(range(len(names)), names, size="small", **LITERAL)
    ax.set(xlim=(-1e-4, 1.3 * top), ylim=(len(names) - 0.5, -0.5), xlabel="Share of the sample")
    ax.spines[["top", "right"]].set_visible(False)
    canvas.set_title(ax, f"Abundance by {conditions.name}" if title is None else title)
    drawing.legend = ax.legend(dots, ["."] * n_levels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text, level in zip(drawing.legend.get_texts(), conditions.levels, strict=True):
        text.set(text=canvas.shorten_label(level), **LITERAL)
    return drawing
