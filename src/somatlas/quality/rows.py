"""The rows that a measure is taken on: their weights, their labels, and samples of them."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils import _safe_indexing, check_array

from somatlas._core.data.engines.choice import chunks_of, is_lazy
from somatlas._core.data.engines.chunks import Chunks
from somatlas._core.devices.cpu import Block
from somatlas.quality.metric import placeable


class Sample(NamedTuple):
    values: Any  # an array in which NaN is a gap, or a sparse matrix
    weights: np.ndarray

    def head(self, n_rows: int) -> "Sample":
        return Sample(self.values[:n_rows], self.weights[:n_rows])

    def mean(self, per_row: np.ndarray) -> float:
        known = ~np.isnan(per_row)
        return float(np.average(per_row[known], weights=self.weights[known])) if known.any() else float("nan")

    def centre(self, fallback: np.ndarray) -> np.ndarray:
        """The mean row, shape (1, n_features)."""
        return self.group_means(np.zeros(len(self.weights), np.intp), fallback[None])

    def group_means(self, groups: np.ndarray, fallback: np.ndarray) -> np.ndarray:
        """Each group's mean, feature by feature over the rows that have it, or else its row of `fallback`."""
        (members,) = np.nonzero(groups >= 0)
        shares = csr_array((self.weights[members], (groups[members], members)), shape=(len(fallback), len(groups)))
        sums = dense(shares @ self.values)
        seen = np.repeat(shares.sum(axis=1)[:, None], sums.shape[1], axis=1)
        if len(gapped := np.flatnonzero(np.isnan(sums).any(axis=0))):  # only these features are added up again
            values = self.values.take(gapped, axis=1)
            known = ~np.isnan(values)
            sums[:, gapped], seen[:, gapped] = shares @ np.where(known, values, 0), shares @ known
        return np.divide(sums, seen, out=fallback.astype(np.float64), where=seen > 0).astype(self.values.dtype)


class Rows:
    """The rows of `X` that can be `placed` and have a weight."""

    def __init__(self, X: Any, placed: np.ndarray, sample_weight: Any) -> None:
        self._X = X
        self.weights = row_weights(sample_weight, len(placed))
        self.usable = np.flatnonzero(placed if self.weights is None else placed & (self.weights > 0))
        if not len(self.usable):
            raise ValueError("No row can be measured: each is all gaps or has no weight.")

    def draw(self, most: int | None, rng: np.random.Generator) -> Sample:
        """Up to `most` of the rows, in random order, so that the first few are a fair sample too."""
        if most is not None and (not isinstance(most, int | np.integer) or most < 1):
            raise ValueError(f"max_rows must be a positive whole number or None; got {most!r}.")
        chosen = rng.choice(self.usable, min(len(self.usable), most or len(self.usable)), replace=False)
        return self._take(chosen, np.ones(len(chosen)) if self.weights is None else self.weights[chosen])

    def draw_for_errors(self, about: int, distances: np.ndarray, rng: np.random.Generator) -> Sample:
        """A sample for sums of squared errors, which a few far or heavy rows may carry.

        Those are likelier to be drawn, and count for less in the same measure.
        """
        if len(self.usable) <= about:
            return self.draw(None, rng)
        weights = np.ones(len(self.usable)) if self.weights is None else self.weights[self.usable]
        errors = distances[self.usable]
        errors = weights * np.square(errors / (errors.max() or 1))
        odds = np.minimum(1, about * (0.75 * weights / weights.sum() + 0.25 * errors / (errors.sum() or 1)))
        chosen = rng.permutation(np.flatnonzero(rng.random(len(odds)) < odds))
        return self._take(self.usable[chosen], weights[chosen] / odds[chosen])

    def _take(self, chosen: np.ndarray, weights: np.ndarray) -> Sample:
        values = _rows_at(self._X, chosen)
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        types = [np.float64, np.float32]
        values = check_array(values, "csr", dtype=types, order="C", ensure_all_finite=False, allow_nd=True)
        return Sample(_flat(values), weights)


def sample_of(som: Any, X: Any, sample_weight: Any, max_rows: int | None, random_state: Any) -> Sample:
    """Up to `max_rows` of the rows that a map can place, at random."""
    return Rows(X, placeable(som, X), sample_weight).draw(max_rows, np.random.default_rng(random_state))


def count_rows(X: Any) -> int:
    X = _opened(X)
    return X.shape[0] if hasattr(X, "shape") else len(X)


def in_memory(*answers: Any) -> tuple[np.ndarray, ...]:
    """A map's answers about the same rows. Those about Dask's rows are lazy, and are worked out in one pass."""
    if not is_lazy(answers[0]):
        return answers
    import dask

    return dask.compute(*answers)


def _opened(X: Any) -> Any:
    return chunks_of(_flat(X) if is_lazy(X) else X)


def _rows_at(X: Any, chosen: np.ndarray) -> Any:
    """Some rows of whatever a map takes. Rows that are not in memory are read chunk by chunk."""
    if not isinstance(X := _opened(X), Chunks):
        return _safe_indexing(X.tocsr() if issparse(X) else X, chosen)
    order, lengths = np.argsort(chosen), np.array(X.each(_length))
    ends = np.cumsum(lengths)
    wanted = np.split(chosen[order], np.searchsorted(chosen[order], ends[:-1]))
    parts = X.each(_picked, [own - start for own, start in zip(wanted, ends - lengths, strict=True)])
    return np.concatenate([part for part in parts if len(part)])[np.argsort(order)]


def _length(chunk: Block, _: None) -> int:
    return len(chunk.rows)


def _picked(chunk: Block, places: np.ndarray) -> np.ndarray:
    return np.asarray(chunk.rows[places])


def _flat(rows: Any) -> Any:
    """Rows that are matrices, as vectors."""
    return rows.reshape(rows.shape[0], math.prod(rows.shape[1:])) if getattr(rows, "ndim", 2) > 2 else rows


def dense(values: Any) -> np.ndarray:
    return values.toarray() if issparse(values) else values


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (n_rows,) or not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise ValueError(f"sample_weight must be {n_rows:,} finite numbers, none negative and not all zero.")
    return weights / weights.max() if weights.max() > 1e100 else weights  # so that sums cannot overflow


def number_labels(labels: Any, n_rows: int) -> tuple[np.ndarray, list[Any]]:
    """Each row's class as a number, or -1 for None, NaN and the like, and the classes in sorted order."""
    labels = labels.tolist() if np.ma.isMaskedArray(labels) else labels
    # From a list, NumPy would spell a NaN among strings as "nan".
    values = np.fromiter(labels, object, len(labels)) if isinstance(labels, list | tuple) else np.asarray(labels)
    if values.shape != (n_rows,):
        raise ValueError(f"Expected one value for each of the {n_rows:,} rows; got shape {values.shape}.")
    if values.dtype.kind == "O":
        cells = values.tolist()
        classes = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
        classes.sort(key=lambda cell: (0, cell) if isinstance(cell, int | float | np.number) else (1, str(cell)))
        numbers = {cell: number for number, cell in enumerate(classes)}
        return np.fromiter((numbers.get(cell, -1) for cell in cells), np.intp, n_rows), classes
    known, codes = values == values, np.full(n_rows, -1)
    distinct, codes[known] = np.unique(values[known], return_inverse=True)
    return codes, list(distinct)


def is_missing(cell: Any) -> bool:
    """Whether a label or a text is None, NaN or the like."""
    # NaN and NaT differ from themselves; the NA of pandas answers a comparison with itself.
    return cell is None or not isinstance(same := cell == cell, bool | np.bool_) or not same
