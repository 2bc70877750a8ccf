"""A map whose units hold the mean targets of their rows."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_array

from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.estimators.storage import read_array
from somatlas.estimators.supervised.base import Supervised
from somatlas.estimators.supervised.blending import fit_coefficients
from somatlas.estimators.supervised.calibration import compute_unit_values
from somatlas.io.archive import State


class SOMRegressor(MultiOutputMixin, RegressorMixin, Supervised):
    """Predicts a row's target from its nearest units, which have learned the targets of the training rows.

    There may be several targets, and NaN marks one that is unknown for a row. A unit without a known value borrows
    from its neighbours.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted. Wrap a fitted map in ``sklearn.frozen.FrozenEstimator`` to use it as it is. The
        default is that of `SOMClassifier`.
    n_neighbors : int or "auto", default="auto"
        How many of a row's nearest units answer, each with a weight that falls with its distance. "auto" is 31, or
        fewer for few features or units. With 1, a row gets the `unit_values_` of its best-matching unit, and the
        default map is smaller.
    random_state : int, Generator or RandomState, optional
        If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map
        The fitted map.
    unit_values_ : ndarray of shape (n_units,) or (n_units, n_targets)
        The mean target of each unit's rows.
    coef_ : ndarray of the same shape
        What each unit adds to a row's answer, times its weight. They are fitted by least squares.
    prior_ : ndarray of shape () or (n_targets,)
        The mean of all training targets, which is what a row gets that cannot be placed.

    Examples
    --------
    >>> X = np.linspace(0, 6, 600)[:, None]
    >>> SOMRegressor(random_state=0).fit(X, np.sin(X[:, 0])).predict([[1.57], [4.71]]).round(2)
    array([ 1., -1.])
    """

    def __init__(
        self,
        som: BaseMap | FrozenEstimator | None = None,
        *,
        n_neighbors: int | str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.som = som
        self.n_neighbors = n_neighbors
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the map, unless it is frozen, and learn the units' targets.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            Anything that `SOM.fit` takes.
        y : array of shape (n,) or (n, n_targets)
            NaN where a value is not known.
        sample_weight : array of shape (n,), optional
        """
        self._check_targets(X, y)
        y = np.ma.filled(y.astype(np.float64), np.nan) if np.ma.isMaskedArray(y) else y
        with checks.as_input_error():
            y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite="allow-nan", input_name="y")
        targets, given = y.reshape(len(y), -1), checks.check_sample_weight(sample_weight, len(y))
        weights, known = np.ones(len(y)) if given is None else given, ~np.isnan(targets)
        som, n_blended = self._fit_map(X, given, targets.shape, self._make_metric_classes(targets), self.n_neighbors)
        units, blend = self._place_rows(som, X, n_blended)

        n_units = som.grid_.n_units
        members = csr_array((weights, units + 1, np.arange(len(y) + 1)), shape=(len(y), n_units + 1)).T
        totals, weight_sums = members @ np.where(known, targets, 0), members @ known
        if not (placed := weight_sums[1:].any(0)).all():
            raise InputError(
                f"Target {placed.argmin()} of y has no value to learn from: it is NaN in every row that has a weight "
                "and can be placed."
            )
        points = som._unit_means(X, given, units, n_measured=1)[1]
        values = np.empty((n_units, targets.shape[1]))
        coefficients = values if blend is None else np.empty_like(values)
        for columns in [slice(None)] if known.all() else [slice(j, j + 1) for j in range(targets.shape[1])]:
            values[:, columns] = compute_unit_values(
                totals[1:, columns], weight_sums[1:, columns][:, 0], points, som.grid_.adjacency
            )
            if blend is not None:
                counted = weights * known[:, columns][:, 0] * (units >= 0)
                coefficients[:, columns] = fit_coefficients(
                    blend, np.nan_to_num(targets[:, columns]), counted, values[:, columns]
                )

        self._set_coefficients(som, coefficients.reshape(n_units, *y.shape[1:]), n_blended)
        self.unit_values_ = values.reshape(n_units, *y.shape[1:])
        self.prior_ = (totals.sum(0) / weight_sums.sum(0)).reshape(y.shape[1:])
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's targets, in the shape that `y` had.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        """
        self._require_map()
        return self._answer(X, self.prior_)

    def _choose_n_neighbors(self, n_features: int) -> int:
        return min(31, 4 * n_features + 3)  # a quantity gains more from smoothing than a border between classes does

    def _make_metric_classes(self, targets: np.ndarray) -> np.ndarray | None:
        """Return the deciles of the target, if the map is to learn its metric from them."""
        if getattr(self.som, "metric", None) != "learned" or isinstance(self.som, FrozenEstimator):
            return None
        if targets.shape[1] > 1:
            raise InputError(Parameter("metric", "learned"), f" is learned from one target; y has {targets.shape[1]}.")
        borders = np.nanquantile(targets, np.linspace(0.1, 0.9, 9))
        return np.where(np.isnan(targets[:, 0]), np.nan, np.digitize(targets[:, 0], borders, right=True))

    def _to_state(self) -> State:
        return super()._to_state() | {"values": self.unit_values_, "prior": self.prior_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        regressor, shape = super()._from_state(state), state["values"].shape[1:2]
        regressor.unit_values_ = read_array(state, "values", (regressor.som_.grid_.n_units, *shape))
        regressor.prior_ = read_array(state, "prior", shape)
        regressor._read_coefficients(state, regressor.unit_values_)
        return regressor
