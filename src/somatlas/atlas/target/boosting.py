"""Which columns predict a target: permutation importance under cross-validated gradient boosting."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from somatlas.atlas.describe.partition import membership_matrix, ratio
from somatlas.atlas.encode.columns import Category, Column

_MAX_COLUMNS, _MAX_LEVELS = 48, 200
_FEW_ROWS, _PERMUTED_ROWS, _PROBED_ROWS = 2000, 4000, 2000
_REPEAT = 0.98  # the rank correlation from which a column only repeats an earlier one
# A chance pattern counts in both the fold that learns it and the one that it is tested on, which inflates a z-score.
_Z_INFLATION = 2**0.5
_SIGNAL_Z = 2.2 * _Z_INFLATION
_FALSE_DRIVERS = 0.05  # the chance that any column is called a driver by luck


class Importance(NamedTuple):
    """How much each input column matters.

    `gains` has the drivers only: the rise in the squared error of left-out rows when the column is shuffled, as a
    share of a constant's error. `repeats` names, for a column that was not tried, the one that stands for it.
    """

    gains: dict[str, float]
    repeats: dict[str, str]


class Booster:
    """Gradient-boosted trees that predict `targets`, shape (n_rows, n_outputs): one quantity, or one-hot classes.

    Each fold of the rows is predicted by a model of the others. The rows must be in a random order.

    Attributes
    ----------
    fitted : ndarray of shape (n_rows, n_outputs)
        Each row's prediction by the model that has not seen it.
    importance : Importance
        It has no drivers unless the predictions follow the targets beyond chance.
    """

    def __init__(
        self, columns: Sequence[Column], values: Sequence[np.ndarray], targets: np.ndarray, weights: np.ndarray
    ) -> None:
        self._columns, self._targets, self._weights = columns, targets, weights / weights.mean()
        self._codes = {
            i: _keep_common_levels(values[i], len(column.levels))
            for i, column in enumerate(columns)
            if isinstance(column, Category)
        }
        self._used = list(range(len(columns)))
        n_screened = len(targets) // 3 if len(columns) > _MAX_COLUMNS else 0
        self._is_tested = np.arange(len(targets)) >= n_screened  # rows that chose the columns would flatter them
        if n_screened:
            self._used = self._screen(values, slice(n_screened))
        repeats = self._drop_repeats(values)
        inputs = self._stack(values)
        n_folds = 4 if len(targets) < _FEW_ROWS else 2
        folds = [np.arange(len(targets)) % n_folds == fold for fold in range(n_folds)]
        self.fitted = np.empty(targets.shape)
        constants = np.empty(targets.shape)
        with threadpool_limits(1, "openmp"):  # so that the sums, and with them the trees, never depend on the threads
            self._models = [
                _Model(inputs[~fold], self._is_category, targets[~fold], self._weights[~fold]) for fold in folds
            ]
            for model, fold in zip(self._models, folds, strict=True):
                self.fitted[fold], constants[fold] = model.predict(inputs[fold]), model.constant
            agreements = ((self.fitted - constants) * (targets - constants)).sum(axis=1)
            has_signal = _compute_z((agreements * self._weights)[self._is_tested]) > _SIGNAL_Z
            gains = (
                self._measure_permutation_gains(inputs, folds, np.square(targets - constants).sum(axis=1))
                if has_signal
                else {}
            )
        self.importance = Importance(gains, repeats)

    def predict(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """Return the mean of the models' predictions for new rows, shape (n_rows, n_outputs)."""
        inputs = self._stack(values)
        with threadpool_limits(1, "openmp"):
            return np.mean([model.predict(inputs) for model in self._models], axis=0)

    @property
    def _is_category(self) -> np.ndarray:
        return np.array([i in self._codes for i in self._used])

    def _stack(self, values: Sequence[np.ndarray]) -> np.ndarray:
        return np.column_stack([self._codes[i][values[i]] if i in self._codes else values[i] for i in self._used])

    def _screen(self, values: Sequence[np.ndarray], rows: slice) -> list[int]:
        """Return the columns of a wide table whose octiles or levels alone explain most of the targets of `rows`."""
        targets = self._targets[rows] - self._targets[rows].mean(axis=0)
        scores = []
        for i, column in enumerate(values):
            own = column[rows]
            if i not in self._codes:
                known = own[~np.isnan(own)]
                edges = np.quantile(known, np.arange(1, 8) / 8) if len(known) else []
                own = np.where(np.isnan(own), -1, np.searchsorted(edges, own))
            members = membership_matrix(own + 1, own.max() + 2)
            sizes = members.sum(axis=1)
            between = np.nansum(ratio(np.square(members @ targets).sum(axis=1), sizes))
            scores.append(between - (np.count_nonzero(sizes) - 1) * targets.var(axis=0).sum())
        return sorted(np.argsort(-np.array(scores), kind="stable")[:_MAX_COLUMNS].tolist())

    def _drop_repeats(self, values: Sequence[np.ndarray]) -> dict[str, str]:
        """Keep the first of columns that say the same. Shuffling one of two would show neither to matter."""
        numeric = [i for i in self._used if i not in self._codes and self._columns[i].source == self._columns[i].name]
        if len(numeric) < 2:
            return {}
        ranks = rankdata([values[i][:_PROBED_ROWS] for i in numeric], axis=1, nan_policy="omit")
        ranks = np.nan_to_num(ranks - (np.count_nonzero(~np.isnan(ranks), axis=1, keepdims=True) + 1) / 2)
        ranks = np.nan_to_num(ratio(ranks, np.linalg.norm(ranks, axis=1, keepdims=True)))
        is_repeat = np.tril(np.abs(ranks @ ranks.T) >= _REPEAT, -1)
        repeats = {}
        for row, i in enumerate(numeric):
            if is_repeat[row].any():
                repeats[self._columns[i].source] = self._columns[numeric[is_repeat[row].argmax()]].source
                is_repeat[:, row] = False
                self._used.remove(i)
        return repeats

    def _measure_permutation_gains(
        self, inputs: np.ndarray, folds: Sequence[np.ndarray], constant_errors: np.ndarray
    ) -> dict[str, float]:
        """Return the gains that pass a one-sided test with Bonferroni's correction, largest first."""
        sources = np.array([self._columns[i].source for i in self._used], object)
        names = list(dict.fromkeys(sources))
        scale = np.average(constant_errors, weights=self._weights)
        rises = []
        for model, fold in zip(self._models, folds, strict=True):
            rows = np.flatnonzero(fold & self._is_tested)[: _PERMUTED_ROWS // len(folds)]
            n_rounds = int(np.clip(_PERMUTED_ROWS // len(folds) // len(rows), 1, 4))
            shuffled = np.tile(inputs[rows], (len(names), n_rounds, 1, 1))
            for j, shift in np.ndindex(len(names), n_rounds):  # the rows are in a random order already
                shuffled[j, shift][:, sources == names[j]] = np.roll(inputs[rows][:, sources == names[j]], shift + 1, 0)
            predictions = model.predict(shuffled.reshape(-1, inputs.shape[1])).reshape(*shuffled.shape[:3], -1)
            errors = np.square(predictions - self._targets[rows]).sum(axis=-1).mean(axis=1)
            errors -= np.square(self.fitted[rows] - self._targets[rows]).sum(axis=-1)
            rises.append(errors * self._weights[rows] / scale)
        bound = _Z_INFLATION * ndtri(1 - _FALSE_DRIVERS / len(names))
        pairs = zip(names, np.hstack(rises), strict=True)
        gains = {name: float(rise.mean()) for name, rise in pairs if _compute_z(rise) > bound}
        return dict(sorted(gains.items(), key=lambda item: -item[1]))


class _Model:
    """One fold's trees, or a constant where its targets are all alike."""

    def __init__(self, inputs: np.ndarray, is_category: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        self.constant = np.average(targets, axis=0, weights=weights)
        self._is_empty = np.isnan(inputs).all(axis=0)
        self._trees = None
        if not np.ptp(targets, axis=0).any():
            return
        n_outputs = targets.shape[1]
        n_rounds = max(12, 60 // (n_outputs if n_outputs > 2 else 1))  # a round has a tree for each of many classes
        self._trees = (HistGradientBoostingRegressor if n_outputs == 1 else HistGradientBoostingClassifier)(
            learning_rate=min(6 / n_rounds, 0.25),
            max_iter=n_rounds,
            max_leaf_nodes=int(np.clip(len(inputs) // 100, 4, 20)),
            min_samples_leaf=int(np.clip(len(inputs) // 50, 3, 20)),
            l2_regularization=1.0,
            categorical_features=is_category if is_category.any() else None,
            early_stopping=False,
            random_state=0,
        )
        answers = targets[:, 0] if n_outputs == 1 else targets.argmax(axis=1)
        self._trees.fit(np.where(self._is_empty, 0, inputs), answers, weights if np.ptp(weights) else None)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the quantity or the classes' probabilities, shape (n_rows, n_outputs)."""
        if self._trees is None:
            return np.tile(self.constant, (len(inputs), 1))
        inputs = np.where(self._is_empty, 0, inputs)
        if len(self.constant) == 1:
            return self._trees.predict(inputs)[:, None]
        probabilities = np.zeros((len(inputs), len(self.constant)))
        probabilities[:, self._trees.classes_] = self._trees.predict_proba(inputs)
        return probabilities


def _keep_common_levels(codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Return each level's code for the trees, where the rarest share one, and last NaN for a missing value."""
    sizes = np.bincount(codes + 1, minlength=n_levels + 1)[1:]
    return np.append(np.minimum(np.argsort(np.argsort(-sizes, kind="stable")), _MAX_LEVELS), np.nan)


def _compute_z(terms: np.ndarray) -> float:
    """Return the mean of the `terms` in standard errors."""
    return float(terms.mean() * np.sqrt(len(terms)) / terms.std()) if terms.std() > 1e-12 else 0.0
