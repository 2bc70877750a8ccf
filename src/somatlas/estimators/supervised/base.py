"""What the classifier and the regressor share."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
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
from somatlas.estimators.storage import read_array
from somatlas.estimators.supervised.blending import check_neighbors, count_neighbors, find_blend
from somatlas.grid import default_shape
from somatlas.io.archive import State

# The default map: its units in multiples of the usual number, the fewest rows for each, and its last radius.
_SINGLE = 3, 6, 0.5  # with fewer rows, one unit's value is mostly noise
_BLENDED = 8, 2, 0.3


class Supervised(OnMap):
    """A map whose units are calibrated with the targets of their rows."""

    n_neighbors: int | str
    coef_: np.ndarray

    def _check_targets(self, X: MatrixLike, y: ArrayLike) -> None:
        self._require_targets(y)
        rows = checks.open_rows(X)
        chunks = as_chunks(rows)
        with checks.as_input_error():
            check_consistent_length(rows if chunks is None else range(chunks.shape[0]), y)

    def _choose_n_neighbors(self, n_features: int) -> int:
        """Return what "auto" stands for on a large map."""
        raise NotImplementedError

    def _fit_map(
        self,
        X: MatrixLike,
        weights: np.ndarray | None,
        shape: tuple[int, int],
        y: np.ndarray | None,
        n_neighbors: int | str,
    ) -> tuple[BaseMap, int]:
        """Return the map for targets of this (n_rows, n_values) `shape` or classes `y`, and how many units answer."""
        n_rows, n_values = shape
        check_neighbors(n_neighbors)
        som = self._fitted_map(X, weights, _make_fine_map(n_rows, n_neighbors != 1), y)
        what = f"A table of {som.grid_.n_units:,} units by {n_values:,} classes or targets"
        require_memory(96 * som.grid_.n_units * n_values, what, "Choose a smaller map.")
        return som, count_neighbors(n_neighbors, self._choose_n_neighbors(som.n_features_in_), som)

    def _place_rows(self, som: BaseMap, X: MatrixLike, n_blended: int) -> tuple[np.ndarray, csr_array | None]:
        """Return the training rows' units, and their blend of units unless one alone answers."""
        if n_blended > 1:
            blend, units = find_blend(som, X, n_blended)
            return units, blend
        known = hasattr(som, "labels_") and not isinstance(self.som, FrozenEstimator)
        return som.labels_ if known else np.asarray(som.predict(X)), None

    def _set_coefficients(self, som: BaseMap, coefficients: np.ndarray, n_blended: int) -> None:
        self._adopt_map(som)
        self.coef_, self._n_blended = coefficients, n_blended

    def _answer(self, X: MatrixLike, prior: np.ndarray) -> np.ndarray:
        """Return each row's blend of `coef_`, or the `prior` if it cannot be placed."""
        som = self._require_map()
        if self._n_blended == 1:
            units = self._units(X)
            result = self.coef_.take(units, axis=0)
        else:
            blend, units = find_blend(som, X, self._n_blended)
            result = blend @ self.coef_
        result[units < 0] = prior
        return result

    def _to_state(self) -> State:
        return super()._to_state() | {"coefficients": self.coef_, "n_blended": self._n_blended}

    def _read_coefficients(self, state: State, unit_values: np.ndarray) -> None:
        """Take them from a model file. One without them answers from the nearest unit alone."""
        if "coefficients" not in state:
            self.coef_, self.n_neighbors, self._n_blended = unit_values, 1, 1
            return
        self.coef_ = read_array(state, "coefficients", unit_values.shape)
        self._n_blended = checks.check_count(state["n_blended"], 1, "n_neighbors")


def _make_fine_map(n_rows: int, is_blended: bool) -> SOM:
    """Return the default map to predict from, which is finer and less smooth than one to look at."""
    factor, rows_per_unit, sigma_end = _BLENDED if is_blended else _SINGLE
    n_units = min(factor * choose_n_units(n_rows), n_rows / rows_per_unit, MOST_DEFAULT_UNITS)
    sides = default_shape(n_units, 1.0, "hexagonal", None) if n_units > choose_n_units(n_rows) else None
    return SOM(sides, sigma_end=sigma_end)
