"""Segments of a map that part a target's high values from its low ones.

A small regression tree cuts the rows by their drivers. It learns from boosted predictions, which are far less noisy
than the target itself. The units then take the leaves of their rows, and move so that their cells follow the borders.
"""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from somatlas._core.simd.threads import serial_blas
from somatlas.atlas.describe.partition import membership_matrix
from somatlas.estimators.base import BaseMap
from somatlas.estimators.clustering.consensus.lvq import LabelledMap
from somatlas.estimators.clustering.consensus.nesting import nest_units
from somatlas.estimators.clustering.consensus.space import Space
from somatlas.estimators.clustering.hierarchy import Hierarchy
from somatlas.estimators.som import SOM

_MAX_SEGMENTS, _MAX_SEGMENTS_OF_CLASSES = 8, 20
_MIN_SHARE = 1 / 16  # a smaller segment is hard to act on, and has too few held-out rows to judge it by
_MIN_GAIN = 0.005  # of the predictions' variance, for a cut
_TARGET_SCALE = 3.0  # in the merges of segments, beside 1 for the features


class TargetSegments:
    """The segments of a fitted map, in the form in which `SOMClustering` takes a consensus.

    `rows`, shape (n_rows, n_features), have these `weights` and `predictions`, shape (n_rows, n_outputs). Only the
    features in `drivers` are cut. A `count` asks for as many segments, where the rows allow them.

    Attributes
    ----------
    codebook : ndarray of shape (n_units, n_features)
        The one whose cells follow the borders.
    structure : None
        Segments that were cut to order say nothing about natural groups.
    """

    structure = None

    def __init__(
        self,
        som: BaseMap,
        rows: np.ndarray,
        weights: np.ndarray,
        predictions: np.ndarray,
        drivers: np.ndarray,
        count: int | None,
    ) -> None:
        placed = ~np.isnan(rows).all(axis=1)
        rows, weights, predictions = rows[placed], weights[placed] / weights.mean(), predictions[placed]
        predictions = predictions / (np.sqrt(predictions.var(axis=0).sum()) or 1)
        labels = _cut_rows(rows[:, drivers], weights, predictions, count)
        with serial_blas():
            labelled, space = LabelledMap(som, rows), Space(rows, som._metric, np.random.default_rng(0))
            labelled.label_units(space, weights, labels, labels)
            if type(som) is SOM and som.n_epochs != 0:
                labelled.fine_tune(is_precise=True)
            prototypes = space.place(labelled.codebook).astype(np.float64)
        self.codebook, self._labels, self._adjacency = labelled.codebook, labelled.unit_labels, som.grid_.adjacency
        by_unit = membership_matrix(labelled.winners, len(prototypes), weights)
        by_segment = membership_matrix(labels, labels.max() + 1, weights)
        # A unit's mean prediction leans on its segment's by one row, as it may have none.
        priors = (by_segment @ predictions / by_segment.sum(axis=1)[:, None])[self._labels]
        means = (by_unit @ predictions + priors) / (by_unit.sum(axis=1)[:, None] + 1)
        self._points = np.c_[prototypes / (np.sqrt(prototypes.var(axis=0).sum()) or 1), _TARGET_SCALE * means]

    def nest(self, hits: np.ndarray) -> Hierarchy:
        """Return the hierarchy of the units that have `hits`, shape (n_units,). The segments are a level."""
        no_merges = np.empty((0, 2), np.intp)
        return nest_units(self._points, hits, self._adjacency, self._labels, no_merges, [self._labels], no_merges)

    def measure_stability(self, unit_labels: np.ndarray) -> None:
        """These segments are judged on held-out rows instead."""


def _cut_rows(rows: np.ndarray, weights: np.ndarray, predictions: np.ndarray, count: int | None) -> np.ndarray:
    """Return each row's leaf, from 0, in a tree that is grown best cut first."""
    n_outputs = predictions.shape[1]
    n_leaves = count or min(max(_MAX_SEGMENTS, 2 * n_outputs), _MAX_SEGMENTS_OF_CLASSES)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=max(n_leaves, 2),
        min_weight_fraction_leaf=min(_MIN_SHARE, 0.5 / n_leaves),
        min_impurity_decrease=0 if count else _MIN_GAIN / n_outputs,
        random_state=0,
    )
    return np.unique(tree.fit(rows, predictions, weights).apply(rows), return_inverse=True)[1]
