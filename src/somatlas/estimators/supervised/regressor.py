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
from somatlas.estimators.supervised.calibration import compute_unit_values
from somatlas.io.archive import State


class SOMRegressor(MultiOutputMixin, RegressorMixin, Supervised):
    """Predicts the mean target of the training rows that share a row's nearest unit.

    There may be several targets, and NaN marks one that is unknown for a row. A unit without a known value borrows
    from its neighbours.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted. Wrap a fitted map in ``sklearn.frozen.FrozenEstimator`` to use it as it is. The
        default is that of `SOMClassifier`.
    random_state : int, Generator or RandomState, optional
        If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map
        The fitted map.
    unit_values_ : ndarray of shape (n_units,) or (n_units, n_targets)
    prior_ : ndarray of shape () or (n_targets,)
        The mean of all training targets, which is what a row gets that cannot be placed.

    Examples
    --------
    >>> X = np.linspace(0, 6, 600)[:, None]
    >>> SOMRegressor(random_state=0).fit(X, np.sin(X[:, 0])).predict([[1.57], [4.71]]).round(2)
    array([ 1., -1.])
    """

    def __init__(self, som: BaseMap | FrozenEstimator | None = None, *, random_state: RandomState = None) -> None:
        self.som = som
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: MatrixLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the map, unless it is frozen, and average each unit's targets.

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
        som, units = self._fit_map(X, given, targets.shape, self._make_metric_classes(targets))

        n_units = som.grid_.n_units
        members = csr_array((weights, units + 1, np.arange(len(y) + 1)), shape=(len(y), n_units + 1)).T
        totals, weight_sums = members @ np.where(known, targets, 0), members @ known
        if not (placed := weight_sums[1:].any(0)).all():
            raise InputError(
                f"Target {placed.argmin()} of y has no value to learn from: it is NaN in every row that has a weight "
                "and can be placed."
            )
        points, values = som._unit_means(X, given, units)[1], np.empty((n_units, targets.shape[1]))
        for columns in [slice(None)] if known.all() else [slice(j, j + 1) for j in range(targets.shape[1])]:
            values[:, columns] = compute_unit_values(
                totals[1:, columns], weight_sums[1:, columns][:, 0], points, som.grid_.adjacency
            )

        self._adopt_map(som)
        self.unit_values_ = values.reshape(n_units, *y.shape[1:])
        self.prior_ = (totals.sum(0) / weight_sums.sum(0)).reshape(y.shape[1:])
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's targets, in the shape that `y` had: its unit's `unit_values_`.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        """
        return self._look_up(self._units(X), self.unit_values_, self.prior_)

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
        return regressor
