"""What the estimators that stand on a map share: getting the map, and storing it."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas.estimators.base import BaseMap
from somatlas.estimators.storage import Storable, restore
from somatlas.io.archive import State


class OnMap(Storable, BaseEstimator):
    """An estimator whose `som` is None, a map to clone and fit, or a ``FrozenEstimator`` of a fitted one."""

    som: Any
    random_state: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _require_targets(self, y: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def _fitted_map(self, X: Any, sample_weight: Any, default: BaseMap, y: Any = None, labels: bool = True) -> BaseMap:
        """`y` holds the classes that a map may learn its metric from. Without `labels`, the caller sets `labels_`."""
        frozen = isinstance(self.som, FrozenEstimator)
        som = self.som.estimator if frozen else default if self.som is None else self.som
        if not isinstance(som, BaseMap):
            raise ValueError(f"som must be a somatlas map, such as SOM(), or a FrozenEstimator of one; got {som!r}.")
        if frozen:
            return som
        som = clone(som)
        if self.random_state is not None:
            som.set_params(random_state=self.random_state)
        som._finds_labels = labels
        som.fit(X, y, sample_weight=sample_weight)
        del som._finds_labels
        return som

    def _adopt_map(self, som: BaseMap) -> None:
        self.som_, self.n_features_in_ = som, som.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(som, "feature_names_in_"):
            self.feature_names_in_ = som.feature_names_in_

    def _require_map(self) -> BaseMap:
        if not hasattr(self, "som_"):  # the check takes a good part of a small query's time
            check_is_fitted(self)
        return self.som_

    def _units(self, X: Any) -> np.ndarray:
        return np.asarray(self._require_map().predict(X))

    def _to_state(self) -> State:
        check_is_fitted(self)
        return super()._to_state() | {"som": self.som_._to_state()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        estimator, som = super()._from_state(state), restore(state["som"], BaseMap)
        estimator.som = clone(som)
        estimator._adopt_map(som)
        return estimator
