"""What the field adds to the page: names by phenotype, the heatmap of medians, the tree of stars and a scatter plot."""

from dataclasses import replace

import numpy as np

from somatlas.atlas.describe.descriptions import TOO_FEW
from somatlas.atlas.view.pooling import MIN_ROWS
from somatlas.fields.cytometry.figures import MarkerFigures
from somatlas.fields.cytometry.phenotypes import PhenotypeNamer
from somatlas.page.content import Extension, Page


def name_cuts(page: Page, namer: PhenotypeNamer) -> None:
    """Name the clusters at every stop of the slider."""
    page.data.cuts = [
        replace(cut, captions=[old if old == TOO_FEW else new for old, new in zip(cut.captions, names, strict=True)])
        if (names := namer.name(cut.labels))
        else cut
        for cut in page.data.cuts
    ]


def make_extension(figures: MarkerFigures, channels: list[str], unit_labels: np.ndarray, holds_rows: bool) -> Extension:
    """Return the page's sections. Unless it `holds_rows`, it gets no median of fewer than `MIN_ROWS` cells."""
    least = 1 if holds_rows else MIN_ROWS
    has_enough = np.bincount(figures.cells.groups + 1, minlength=len(unit_labels) + 1)[1:] >= least
    is_large = np.bincount(unit_labels, figures.hits) >= least
    unit_medians = np.where(has_enough[:, None], figures.unit_medians, np.nan)
    medians = np.where(is_large[:, None], figures.medians, np.nan)
    limits = figures.limits
    if not holds_rows:  # a percentile is one cell's value
        shown = np.r_[unit_medians, medians]
        limits = np.nan_to_num([np.fmin.reduce(shown), np.fmax.reduce(shown)])
    data = {
        "markers": figures.markers,
        "channels": channels,
        "nTrained": figures.n_trained,
        "medians": medians.astype(np.float32),
        "unitMedians": unit_medians.astype(np.float32),
        "thresholds": figures.thresholds.astype(np.float32),
        "lows": limits[0],
        "highs": limits[1],
        "tree": {name: part.round(3) for name, part in figures.tree._asdict().items()},
    }
    links = {"medians": "Medians", "stars": "Tree"} | ({"scatter": "Scatter"} if holds_rows else {})
    return Extension("cytometry", __package__, links, data, ("medians.js", "stars.js", "marker-scatter.js"))
