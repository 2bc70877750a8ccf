"""What the estimators that stand on a map share: getting the map, and storing it."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap, Matches
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.estimators.storage import Storable, restore
from somatlas.io.archive import State


class OnMap(Storable, BaseEstimator):
    """An estimator whose `som` is None, a map to clone and fit, or a ``FrozenEstimator`` of a fitted one."""

    som: Any
    random_state: RandomState

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def _require_targets(self, y: ArrayLike | None) -> None:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    def _fitted_map(
        self,
        X: MatrixLike,
        sample_weight: ArrayLike | None,
        default: BaseMap,
        y: ArrayLike | None = None,
    ) -> BaseMap:
        """Return the frozen map, or a fitted clone. `y` holds the classes that a map may learn its metric from."""
        som = self._choose_map(default)
        return som if isinstance(self.som, FrozenEstimator) else som.fit(X, y, sample_weight=sample_weight)

    def _fit_map_and_search(
        self,
        X: MatrixLike,
        sample_weight: ArrayLike | None,
        default: BaseMap,
        y: ArrayLike | None = None,
        k: int = 1,
        positions: bool = False,
        before_search: Callable[[BaseMap], None] | None = None,
    ) -> tuple[BaseMap, Matches | None]:
        """Like `_fitted_map`, and also return the rows' `k` nearest units, unless the rows come in chunks.

        `before_search` sees the trained map first. A `SOM` that is not frozen takes its `labels_` from this search.
        """

        def match(som: BaseMap) -> Matches | None:
            som._require_fitted()
            if before_search:
                before_search(som)
            return som._match(X, k, positions) if checks.check_if_chunks(som, X) is None else None

        som = self._choose_map(default)
        if isinstance(self.som, FrozenEstimator):
            return som, match(som)
        return som, som._fit_and_match(X, y, sample_weight, match)

    def _choose_map(self, default: BaseMap) -> BaseMap:
        frozen = isinstance(self.som, FrozenEstimator)
        som = self.som.estimator if frozen else default if self.som is None else self.som
        if not isinstance(som, BaseMap):
            fault = f" must be a somatlas map, such as SOM(), or a FrozenEstimator of one; got {som!r}."
            raise InputError(Parameter("som"), fault)
        if frozen:
            return som
        return clone(som) if self.random_state is None else clone(som).set_params(random_state=self.random_state)

    def _adopt_map(self, som: BaseMap) -> None:
        self.som_, self.n_features_in_ = som, som.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(som, "feature_names_in_"):
            self.feature_names_in_ = som.feature_names_in_

    def _require_map(self) -> BaseMap:
        check_is_fitted(self, "som_")
        return self.som_

    def _units(self, X: MatrixLike) -> np.ndarray:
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
