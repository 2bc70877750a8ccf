"""A map whose units vote with the labels of their rows."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.utils.class_weight import compute_class_weight

from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.estimators.labels import classes_from_state, classes_to_state, codes_as_labels, encode_labels
from somatlas.estimators.storage import read_array
from somatlas.estimators.supervised.base import Supervised
from somatlas.estimators.supervised.blending import fit_coefficients
from somatlas.estimators.supervised.calibration import compute_unit_values
from somatlas.estimators.supervised.class_means import beats_votes, compute_gaussian_shares
from somatlas.io.archive import State

# Where one row of a rare class outweighs thousands of others, it is weak evidence that a unit with few rows has none.
# So under class weights, a unit's neighbours count as this many rows, divided by the number of units that answer.
_BORROWED_ROWS = 0.25
# With class weights farther apart, even the last of a row's units would overrule the first, so "auto" asks only one.
_MOST_BLENDED_FACTOR = 1000


class SOMClassifier(ClassifierMixin, Supervised):
    """Predicts a row's class from its nearest units, which have learned the classes of the training rows.

    A unit without labelled rows borrows from its neighbours. Rows without a label still train the map.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted. Wrap a fitted map in ``sklearn.frozen.FrozenEstimator`` to use it as it is. The
        default is a `SOM` with a small last radius and up to eight times the usual units, each of which is
        then moved to the mean of its commonest class.
    n_neighbors : int or "auto", default="auto"
        How many of a row's nearest units answer, each with a weight that falls with its distance. "auto" is 15, or 7
        for fewer than 16 features, and at most an eighth of the units. With 1, a row gets the `unit_proba_` of its
        best-matching unit, and the default map is smaller.
    class_weight : "balanced" or dict, optional
        A factor on each class's votes; "balanced" makes all classes weigh the same. The map is trained with its
        square root, which gives rare classes units of their own and leaves the common ones enough.
    labeling : {"auto", "votes", "means"}, default="auto"
        "votes" counts each unit's own rows. "means" takes each class for one round cloud, and gives a unit the class
        whose mean is nearest, allowing for the classes' sizes: steadier where classes overlap and rows are few. "auto"
        is "votes", but under ``metric="learned"`` whichever predicts more rows that are left out one at a time.
    unlabeled : label or "auto", optional
        The value of `y`, such as -1, that marks a row without a label, as None and NaN always do. By default every
        value is a class. "auto" is -1, unless the labels are just -1 and 1 or include other negative numbers.
    random_state : int, Generator or RandomState, optional
        If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map
        The fitted map.
    classes_ : ndarray of shape (n_classes,)
    unit_proba_ : ndarray of shape (n_units, n_classes)
        Each class's share of each unit's votes.
    coef_ : ndarray of shape (n_units, n_classes)
        What each unit adds to a row's probabilities, times its weight. They are fitted by least squares.
    class_prior_ : ndarray of shape (n_classes,)
        Each class's share of all votes, which is what a row gets that cannot be placed.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> SOMClassifier(random_state=0).fit(X, y).predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        som: BaseMap | FrozenEstimator | None = None,
        *,
        n_neighbors: int | str = "auto",
        class_weight: str | Mapping[Any, float] | None = None,
        labeling: str = "auto",
        unlabeled: object = None,
        random_state: RandomState = None,
    ) -> None:
        self.som = som
        self.n_neighbors = n_neighbors
        self.class_weight = class_weight
        self.labeling = labeling
        self.unlabeled = unlabeled
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the map, unless it is frozen, and learn the units' classes.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            Anything that `SOM.fit` takes.
        y : array of shape (n,)
            The classes; None, NaN or `unlabeled` where one is not known.
        sample_weight : array of shape (n,), optional
        """
        self._check_targets(X, y)
        checks.check_choice(self.labeling, ("auto", "votes", "means"), "labeling")
        classes, codes = encode_labels(y, self.unlabeled)
        n_classes = len(classes)
        given = checks.check_sample_weight(sample_weight, len(codes))
        weights = np.ones(len(codes)) if given is None else given
        class_totals = np.bincount(codes + 1, weights, n_classes + 1)[1:]
        factors = self._class_factors(classes, class_totals)
        if self.class_weight is not None:
            roots = np.sqrt(factors)
            given = weights * np.append(roots, np.average(roots, weights=class_totals))[codes]
        least = factors[factors > 0].min()
        n_neighbors = self.n_neighbors
        if n_neighbors == "auto" and factors.max() > _MOST_BLENDED_FACTOR * least:
            n_neighbors = 1
        som, n_blended = self._fit_map(X, given, (len(codes), n_classes), codes_as_labels(codes), n_neighbors)
        is_counted = (codes >= 0) & (weights * factors[codes] > 0)

        def count_votes(units: np.ndarray) -> np.ndarray:
            voting = is_counted & (units >= 0)
            cells = units[voting] * n_classes + codes[voting]
            return np.bincount(cells, weights[voting], som.grid_.n_units * n_classes).reshape(-1, n_classes)

        if self.som is None and self.labeling != "means" and n_blended > 1:
            units = som.labels_ if hasattr(som, "labels_") else np.asarray(som.predict(X))
            majorities = (count_votes(units) * factors).argmax(1)
            _centre_units(som, X, units, weights * (~is_counted | (codes == majorities[units])))
        units, blend = self._place_rows(som, X, n_blended)
        if self.som is None and hasattr(som, "labels_"):
            som.labels_ = units.copy()
        voting = is_counted & (units >= 0)
        if not voting.any():
            raise InputError("No labelled row can be placed on the map: each is all missing or has no weight.")
        votes = count_votes(units)
        borrowed = 0.0 if self.class_weight is None else _BORROWED_ROWS * weights[voting].mean() / n_blended
        points = som._unit_means(X, given, units, n_measured=1)[1]
        unweighted = compute_unit_values(votes, votes.sum(1), points, som.grid_.adjacency, borrowed)
        shares = unweighted * factors
        if self.labeling == "means" or (self.labeling == "auto" and som._metric.kind == "learned"):
            smooth = compute_gaussian_shares(votes, points, factors)
            if self.labeling == "means" or beats_votes(smooth, votes, factors, weights[voting].mean()):
                shares, blend = smooth, None
        coefficients = shares = shares / shares.sum(1, keepdims=True)
        if blend is not None:
            indicators = csr_array((voting * 1.0, codes.clip(0), np.arange(len(codes) + 1)), (len(codes), n_classes))
            fitted = fit_coefficients(blend, indicators, voting * weights, unweighted)
            # A class weight would magnify the fit's errors, so the greater it is, the more the plain votes count.
            coefficients = (fitted * least + unweighted * (factors - least).clip(0)) / factors.max()

        self._set_coefficients(som, coefficients, n_blended)
        self.classes_, self.unit_proba_ = classes, shares
        self.class_prior_ = class_totals * factors / (class_totals @ factors)
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's most probable class. Ties go to the first of `classes_`.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        """
        self._require_map()
        if self._n_blended > 1:
            return self.classes_[self._answer(X, self.class_prior_).argmax(1)]
        units = self._units(X)
        return self.classes_[np.append(self.unit_proba_.argmax(1), self.class_prior_.argmax())][units]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return each row's probability of each class, shape (n, n_classes).

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        """
        self._require_map()
        shares = self._answer(X, self.class_prior_)
        if self._n_blended > 1:  # least squares may overshoot
            np.maximum(shares, 0, out=shares)
            shares /= shares.sum(1, keepdims=True).clip(1e-300)
        return shares

    def _choose_n_neighbors(self, n_features: int) -> int:
        # It takes more units to surround a row in more dimensions, where they also add least to the search.
        return 7 if n_features < 16 else 15

    def _class_factors(self, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
        if self.class_weight is None:
            factors = np.ones(len(classes))
        elif isinstance(self.class_weight, Mapping):
            with checks.as_input_error():
                given = compute_class_weight(dict(self.class_weight), classes=classes, y=classes)
            factors = np.asarray(checks.check_weights(given, len(classes), "class_weight"))
        elif isinstance(self.class_weight, str) and self.class_weight == "balanced":
            factors = np.divide(totals.sum(), totals, out=np.zeros(len(classes)), where=totals > 0)
        else:
            raise InputError(
                Parameter("class_weight"), f' must be None, "balanced" or a dict; got {self.class_weight!r}.'
            )
        if not totals @ factors > 0:
            raise InputError("Every labelled row has the weight zero, under sample_weight or class_weight.")
        return factors

    def _to_state(self) -> State:
        state = super()._to_state()
        if isinstance(self.class_weight, Mapping):  # JSON would turn its keys into text
            state["params"]["class_weight"] = list(self.class_weight.items())
        return state | {
            "classes": classes_to_state(self.classes_),
            "proba": self.unit_proba_,
            "prior": self.class_prior_,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        classifier = super()._from_state(state)
        if isinstance(classifier.class_weight, list):
            classifier.class_weight = dict(classifier.class_weight)
        classifier.classes_ = classes = classes_from_state(state["classes"])
        classifier.unit_proba_ = read_array(state, "proba", (classifier.som_.grid_.n_units, len(classes)))
        classifier.class_prior_ = read_array(state, "prior", (len(classes),))
        classifier._read_coefficients(state, classifier.unit_proba_)
        return classifier


def _centre_units(som: BaseMap, X: MatrixLike, units: np.ndarray, weights: np.ndarray) -> None:
    """Move each unit to the weighted mean of its rows. With no weight on other classes, it leaves their border."""
    som.codebook_ = som._unit_means(X, weights, units, n_measured=1)[0].astype(som.codebook_.dtype)
