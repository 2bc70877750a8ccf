"""How a cognitive map is scored."""

import math
from typing import Any

import numpy as np

from somatlas.estimators import checks
from somatlas.estimators import online_rule as rules
from somatlas.estimators.labels import labels_of_rows
from somatlas.methods.cognitive import measures as cognitive
from somatlas.methods.cognitive.tableau import Tableau, canonical, tableau_of, tableau_score
from somatlas.quality.metric import unnamed
from somatlas.quality.placement import mean_distance, share_apart
from somatlas.quality.rows import dense
from somatlas.schedules import KERNELS, footprint_of


class Measured:
    """The scores of a `CognitiveMap`."""

    def accuracy(self: Any, X: Any, y: Any) -> float:
        """The share of the labelled rows whose class is that of their cluster, or if `fuzzy` of either of two.

        Two guesses are right twice as often by chance, so compare a fuzzy score only with other top-two scores.
        """
        self._require_classes()
        pairs = self._cluster_pairs(X)
        return self._accuracy(pairs, *labels_of_rows(y, len(pairs)))

    def topological_error(self: Any, X: Any) -> float:
        """The paper's error: the share of rows whose winner is neither a centre nor a centre's neighbour."""
        return cognitive.centre_error(self.grid_.shape, self.predict(X), self.center_units_, self.adjacency)

    def tableau(self: Any) -> Tableau:
        """The centres' classes, or without labels their numbers, in a square in the order of the map: 4x4 for 16.

        Of its eight turns and mirror images, it is the first in alphabetical order.
        """
        self._require_fitted()
        names = self.cluster_classes_ if hasattr(self, "classes_") else range(len(self.center_units_))
        return canonical(tableau_of(self.grid_.positions[self.center_units_], names))

    def measures(self: Any, X: Any, y: Any = None, *, max_rows: int | None = 1024) -> dict[str, float]:
        """The paper's measures on these rows, and the usual two errors. One that does not apply is NaN.

        Parameters
        ----------
        X : array of shape (n, n_features) or (n, p, q)
        y : array of shape (n,), optional
            For `accuracy` and `cross_entropy`.
        max_rows : int or None, default=1024
            The inter-cluster distance takes every pair among at most this many rows, which are drawn at random.

        Returns
        -------
        dict
            `quantization_error`, `topographic_error`, `topological_error`, `inter_cluster_distance`, `kl_divergence`,
            `density` (rows for each unit), `cross_entropy`, `accuracy`, `tableau_score`, `epochs` (to convergence),
            `operations` and `seconds`.
        """
        pairs, plain, rows = self._cluster_pairs(X), unnamed(self), checks.check_rows(self, X, reset=False)
        shares, where = (
            cognitive.halves(pairs, len(self.center_units_)),
            plain.locate(rows),
        )  # in memory, even if X is not
        (some,) = np.nonzero(where.units >= 0)
        if not len(some):
            raise ValueError("No row can be measured: each is all gaps.")
        if max_rows is not None and len(some) > checks.check_count(max_rows, 2, "max_rows"):
            some = np.random.default_rng(0).choice(some, max_rows, replace=False)
        members = plain.impute(dense(rows[some]))
        labels = None if y is None else labels_of_rows(y, len(pairs))
        return {
            "quantization_error": mean_distance(where.distances),
            "topographic_error": share_apart(self.grid_, where.units, where.second),
            "topological_error": cognitive.centre_error(
                self.grid_.shape, where.units, self.center_units_, self.adjacency
            ),
            "inter_cluster_distance": cognitive.inter_cluster_distance(self, members, shares[some]),
            "kl_divergence": cognitive.kl_from_uniform(shares.sum(0)),
            "density": len(shares) / self.grid_.n_units,
            "cross_entropy": cognitive.cross_entropy(shares, labels[1]) if labels else math.nan,
            "accuracy": self._accuracy(pairs, *labels) if labels and hasattr(self, "classes_") else math.nan,
            "tableau_score": tableau_score(self.tableau()),
            "epochs": self.n_epochs_ if getattr(self, "converged_", False) else math.nan,
            "operations": getattr(self, "operations_", math.nan),
            "seconds": getattr(self, "fit_seconds_", math.nan),
        }

    def _accuracy(self: Any, pairs: np.ndarray, classes: np.ndarray, codes: np.ndarray) -> float:
        places = {label: place for place, label in enumerate(self.classes_.tolist())}
        own = np.array([places.get(label, -1) for label in classes.tolist()])[codes]
        first, second = self._matched[pairs.T] == own
        return float(((first | second) & (pairs[:, 0] >= 0))[codes >= 0].mean())

    def _operations(self: Any, weights: np.ndarray) -> float:
        """For each step, every unit's distance and three for each value that moves. The last winners' covers count."""
        cover, grid = rules.check_cover(self.cover, self.cover_kernel, self.cover_sigma), self.grid_
        footprint = footprint_of(grid, KERNELS[self.neighborhood], self._radii(grid, 0, cut=False)[0], cover)
        sizes = cognitive.cover_sizes(grid.shape, footprint)[self.labels_[weights > 0]]
        distance = cognitive.distance_operations(self.metric, self._metric.row_shape)
        steps = sum(record["rows"] for record in self.history_)
        return float(steps * (grid.n_units * distance + 3 * self.n_features_in_ * sizes.mean()))

    def _require_classes(self: Any) -> None:
        self._require_fitted()
        if not hasattr(self, "classes_"):
            raise ValueError("This map was fitted without labels, so its clusters have no classes. Call fit(X, y).")
