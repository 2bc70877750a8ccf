"""What the classifier and the regressor share."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_consistent_length

from somatlas._core.data.engines.choice import as_chunks
from somatlas._core.data.initialization import MOST_DEFAULT_UNITS, choose_n_units
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import MatrixLike
from somatlas.estimators.on_map import OnMap
from somatlas.estimators.som import SOM
from somatlas.grid import default_shape

_ROWS_PER_UNIT = 6  # with fewer, a unit's value is mostly noise


class Supervised(OnMap):
    """A map whose units are calibrated with the targets of their rows."""

    def _check_targets(self, X: MatrixLike, y: ArrayLike) -> None:
        self._require_targets(y)
        rows = checks.open_rows(X)
        chunks = as_chunks(rows)
        with checks.as_input_error():
            check_consistent_length(rows if chunks is None else range(chunks.shape[0]), y)

    def _fit_map(
        self, X: MatrixLike, weights: np.ndarray | None, shape: tuple[int, int], y: np.ndarray | None = None
    ) -> tuple[BaseMap, np.ndarray]:
        """Return the map and the rows' units, for targets of this (n_rows, n_values) `shape` and the classes `y`."""
        # A map to predict from is finer and less smooth than one to look at.
        n_rows, n_values = shape
        n_units = min(3 * choose_n_units(n_rows), n_rows / _ROWS_PER_UNIT, MOST_DEFAULT_UNITS)
        sides = default_shape(n_units, 1.0, "hexagonal", None) if n_units > choose_n_units(n_rows) else None
        som = self._fitted_map(X, weights, SOM(sides, sigma_end=0.5), y)
        what = f"A table of {som.grid_.n_units:,} units by {n_values:,} classes or targets"
        require_memory(48 * som.grid_.n_units * n_values, what, "Choose a smaller map.")
        known = hasattr(som, "labels_") and not isinstance(self.som, FrozenEstimator)
        return som, som.labels_ if known else np.asarray(som.predict(X))

    @staticmethod
    def _look_up(units: np.ndarray, values: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return the `values` of the `units`, and the `prior` for unit -1."""
        result = values.take(units, axis=0)
        result[units < 0] = prior
        return result
