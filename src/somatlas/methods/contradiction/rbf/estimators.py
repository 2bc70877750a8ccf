"""Regression and classification by radial basis functions on a map's units."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array

from somatlas._limits import require_memory
from somatlas.estimators.labels import classes_from_state, classes_to_state, encode_labels
from somatlas.io.archive import State
from somatlas.methods.contradiction.rbf.base import RadialLayer


class RBFRegressor(MultiOutputMixin, RegressorMixin, RadialLayer):
    """A smooth prediction from a Gaussian on each of a map's units, with nothing to tune by hand.

    A centre w answers a row x by ``exp(-sum(((x - w) / (spread * range))**2))``, where `range` is each feature's own
    in training, and the prediction is a weighted sum of the answers. The spread and the ridge penalty are those with
    the least generalized cross-validation error (GCV). NaN is a gap.

    Parameters
    ----------
    centers : map, "all" or "forward", optional
        A clone of a map is fitted; wrap a fitted one in ``sklearn.frozen.FrozenEstimator`` to use it as it is. "all"
        takes every distinct training row (ridge), and "forward" adds rows one by one, without a penalty, while GCV
        falls. The default is a `ContradictionSOM` of at most about 400 units.
    spread : float or list of float, optional
        The spread, in ranges, or those to try. By default 0.1, 0.2, ..., 5; a large problem tries eight of them and
        closes in on the best.
    penalty : float, optional
        The ridge penalty. By default it is re-estimated for each target, between 1e-12 and 1e6.
    caution : float, optional
        How many times GCV counts each degree of freedom. At 1, the default, it now and then takes noise for signal,
        above all with few rows for each centre; 1.4 to 2 guards against that. For "forward", which picks the luckiest
        of many rows at each step, the default is 2.
    center_targets : bool, optional
        Fit the targets' differences from their mean. Far from all centres the prediction is then that mean, not 0. By
        default only a target is centred whose mean is more than 30 standard deviations from 0.
    max_centers : int, default=2000
        Of more rows, "all" and "forward" take their centres from a sample.
    max_rows : int or None, default=10_000
        Of more rows, a sample chooses the spread. The weights and the penalty always come from all.
    n_threads : int, optional
        By default all cores. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
        The seed of the samples. If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map or None
    centers_ : ndarray of shape (n_centers, n_features)
    coef_ : ndarray of shape (n_centers,) or (n_targets, n_centers)
        The output weights, which `somatlas.plot.output_weights` draws on the map.
    spread_ : float
    penalty_, gcv_ : float or ndarray of shape (n_targets,)
        The penalty, and GCV's estimate of the mean squared error on new rows.

    Examples
    --------
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> RBFRegressor().fit(X, np.sin(X[:, 0])).predict([[1.0], [4.0]]).round(3)
    array([ 0.841, -0.757])
    """

    def __init__(
        self,
        centers: Any = None,
        *,
        spread: Any = None,
        penalty: float | None = None,
        caution: float | None = None,
        center_targets: bool | None = None,
        max_centers: int = 2000,
        max_rows: int | None = 10_000,
        n_threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.centers = centers
        self.spread = spread
        self.penalty = penalty
        self.caution = caution
        self.center_targets = center_targets
        self.max_centers = max_centers
        self.max_rows = max_rows
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the map, unless it is frozen, and then the layer. A row of weight 2 counts as two rows, in GCV too."""
        self._require_targets(y)
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        layer = self._fit_layer(X, y.reshape(len(y), -1), sample_weight, centred=self.center_targets, pooled=False)
        found = layer.weights.T, layer.penalties, layer.gcv
        self.coef_, self.penalty_, self.gcv_ = found if y.ndim == 2 else (each[0] for each in found)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's targets, in the shape that `y` had. A row of nothing but gaps gets their mean."""
        return self._outputs(X).reshape(-1, *self.coef_.shape[:-1])


class RBFClassifier(ClassifierMixin, RadialLayer):
    """The layer of `RBFRegressor`, fitted to a target of 0 or 1 for each class.

    All classes share one penalty. Far from all centres, their probabilities are their shares in training.

    Parameters
    ----------
    centers, spread, penalty, caution, max_centers, max_rows, n_threads, random_state
        As for `RBFRegressor`.
    unlabeled : label, None or "auto", default="auto"
        As for `SOMClassifier`. Rows without a label train only the map.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_centers)
    som_, centers_, spread_, penalty_, gcv_
        As for `RBFRegressor` with one target.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> RBFClassifier().fit(X, y).predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        centers: Any = None,
        *,
        spread: Any = None,
        penalty: float | None = None,
        caution: float | None = None,
        unlabeled: Any = "auto",
        max_centers: int = 2000,
        max_rows: int | None = 10_000,
        n_threads: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.centers = centers
        self.spread = spread
        self.penalty = penalty
        self.caution = caution
        self.unlabeled = unlabeled
        self.max_centers = max_centers
        self.max_rows = max_rows
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the map, unless it is frozen, and then the layer."""
        self._require_targets(y)
        classes, codes = encode_labels(y, self.unlabeled)
        what = f"A target for each of {len(classes):,} classes in {len(codes):,} rows"
        require_memory(32 * len(classes) * (len(codes) + len(classes)), what, "Use SOMClassifier.")
        targets = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(classes)))
        layer = self._fit_layer(X, targets, sample_weight, centred=True, pooled=True)
        self.classes_, self.coef_ = classes, layer.weights.T
        self.penalty_, self.gcv_ = layer.penalties[0], layer.gcv.mean()
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's most probable class."""
        best = self._outputs(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's outputs, with 0 for negative ones and scaled to add up to 1, shape (n, n_classes)."""
        shares = np.maximum(self._outputs(X), 0)
        return shares / shares.sum(1, keepdims=True)

    def _to_state(self) -> State:
        return super()._to_state() | {"classes": classes_to_state(self.classes_)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        classifier = super()._from_state(state)
        classifier.classes_ = classes_from_state(state["classes"])
        if classifier.coef_.shape[:-1] != classifier.classes_.shape:
            raise ValueError("its classes do not match its weights")
        return classifier
