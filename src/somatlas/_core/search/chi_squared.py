"""Rows whose every value has a standard error, and their search by chi-squared.

Each row has a metric of its own, so no bound holds for two of them, and every unit is measured.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from somatlas._core.search import pairwise
from somatlas._core.search.dispatch import Search
from somatlas._core.search.prescaling import InfiniteValueError

LARGEST_ERROR = np.finfo(np.float64).max


@dataclass(frozen=True)
class MeasuredRows:
    """`values` and their standard `errors`, both of shape (n_rows, n_features). They are sliced together."""

    values: np.ndarray
    errors: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.values[index], self.errors[index])

    def standardize(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the inverses of their errors, in float64. Both are 0 where either is missing."""
        values, gains = (
            self.values.astype(np.float64, order="C"),
            np.divide(1, self.errors, dtype=np.float64, order="C"),
        )
        if (is_infinite := np.isinf(values)).any():
            raise InfiniteValueError(int(is_infinite.any(0).argmax()))
        is_missing = np.isnan(values) | ~(gains > 0)
        values[is_missing] = gains[is_missing] = 0
        return values, gains

    def drop_unmeasured(self, largest_errors: np.ndarray | float = LARGEST_ERROR) -> np.ndarray:
        """Return the values, with NaN for those whose error is missing or above `largest_errors`."""
        return np.where(self.errors <= largest_errors, self.values, self.dtype.type(np.nan))


class ChiSquaredSearch(Search):
    """The distance is the root of ``sum(weight * ((value - unit) / error)**2)``, scaled up for missing values."""

    def distances(self, rows: Any, out: np.ndarray) -> None:
        def get_span(start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            values, gains = rows[start:stop].standardize()
            n_observed = np.count_nonzero(gains, axis=1)
            if self._feature_weights is not None:
                gains *= np.sqrt(self._feature_weights)
            return values, gains, n_observed

        pairwise.measure_with_gains(get_span, self._float64_tiles, out, self.n_threads)

    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        raise NotImplementedError("Units have no errors.")
