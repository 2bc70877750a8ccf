"""The rows that a measure is taken on: their weights, their labels, and samples of them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from somatlas._core.data.engines.chunks import Chunks
from somatlas._core.data.kmeans import average_groups
from somatlas._core.data.sampling import importance_sample
from somatlas._core.devices.protocol import Block
from somatlas._core.search.dispatch import read_only
from somatlas.errors import InputError, Parameter
from somatlas.grid import FittedMap
from somatlas.quality.metric import check_map, index_points

MapInput: TypeAlias = Any  # whatever a map's `predict` takes: an array, a frame, a sparse or Dask array, or a path


class Sample(NamedTuple):
    values: Any  # (n_rows, n_features): an array in which NaN is a missing value, or a CSR array
    weights: np.ndarray  # (n_rows,)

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
        rows = self.values if issparse(self.values) else read_only(self.values, self.values.dtype)
        block = Block(rows, np.array(self.weights, np.float64))
        return average_groups(block, groups.astype(np.intp), fallback.astype(rows.dtype), has_missing=True)


class RowSampler:
    """Draws from the checked `rows` those that have a weight and, as `placed` tells, a best-matching unit."""

    def __init__(
        self, rows: np.ndarray | csr_array | Chunks, placed: np.ndarray, sample_weight: ArrayLike | None
    ) -> None:
        self._rows = rows
        self.weights = check_weights(sample_weight, len(placed))
        self.usable = np.flatnonzero(placed if self.weights is None else placed & (self.weights > 0))
        if not len(self.usable):
            raise InputError("No row can be measured: each has only missing values or no weight.")

    def draw(self, max_rows: int | None, rng: np.random.Generator) -> Sample:
        """Draw uniformly and in random order, so that the first few rows are a fair sample too."""
        if max_rows is not None and (not isinstance(max_rows, int | np.integer) or max_rows < 1):
            raise InputError(Parameter("max_rows"), f" must be a positive whole number or None; got {max_rows!r}.")
        chosen = rng.choice(self.usable, min(len(self.usable), max_rows or len(self.usable)), replace=False)
        return Sample(self._take(chosen), np.ones(len(chosen)) if self.weights is None else self.weights[chosen])

    def draw_by_error(self, n_samples: int, distances: np.ndarray, rng: np.random.Generator) -> Sample:
        """Draw an importance sample for sums of squared errors, which a few outliers or heavy rows may carry."""
        if len(self.usable) <= n_samples:
            return self.draw(None, rng)
        errors = distances[self.usable].astype(np.float64)
        scores = np.square(errors / (errors.max() or 1))
        weights = None if self.weights is None else self.weights[self.usable]
        chosen, weights = importance_sample(scores, weights, n_samples, int(rng.integers(2**63)))
        return Sample(self._take(self.usable[chosen]), weights)

    def _take(self, chosen: np.ndarray) -> np.ndarray | csr_array:
        values = _take_from_chunks(self._rows, chosen) if isinstance(self._rows, Chunks) else self._rows[chosen]
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        return values.astype(dtype, copy=False) if issparse(values) else np.ascontiguousarray(values, dtype)


def draw_sample(
    som: FittedMap, X: MapInput, sample_weight: ArrayLike | None, max_rows: int | None, random_state: int | None
) -> Sample:
    """Return up to `max_rows` of the rows that a map can place, at random."""
    check_map(som)
    rows, rng = som._check_rows(X), make_generator(random_state)
    # All the rows are searched only if a first sample holds infinity, or a row that cannot be placed.
    sample = RowSampler(rows, np.ones(rows.shape[0], bool), sample_weight).draw(max_rows, rng)
    has_infinity = np.isinf(sample.values.data if issparse(sample.values) else sample.values).any()
    if not has_infinity and index_points(som, som.codebook_[:1]).units(sample.values).min() >= 0:
        return sample
    return RowSampler(rows, predict_units(som, X) >= 0, sample_weight).draw(max_rows, rng)


def make_generator(random_state: int | None) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(
            Parameter("random_state"), f" must be a whole number, 0 or more; got {random_state!r}."
        ) from None


def predict_units(som: FittedMap, X: MapInput) -> np.ndarray:
    """Return each row's best-matching unit, in memory wherever the rows lie."""
    check_map(som)
    return np.asarray(som.predict(X))


def _take_from_chunks(chunks: Chunks, chosen: np.ndarray) -> np.ndarray:
    order = np.argsort(chosen)
    lengths = np.array(chunks.map_chunks(_count_chunk))
    ends = np.cumsum(lengths)
    by_chunk = np.split(chosen[order], np.searchsorted(chosen[order], ends[:-1]))
    parts = chunks.map_chunks(
        _take_from_chunk, [indices - start for indices, start in zip(by_chunk, ends - lengths, strict=True)]
    )
    return np.concatenate([part for part in parts if len(part)])[np.argsort(order)]


def _count_chunk(chunk: Block, _: None) -> int:
    return len(chunk.rows)


def _take_from_chunk(chunk: Block, indices: np.ndarray) -> np.ndarray:
    return np.asarray(chunk.rows[indices])


def to_dense(values: np.ndarray | csr_array) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.toarray()


def check_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(Parameter("sample_weight"), f" must hold numbers: {error}") from None
    if weights.shape != (n_rows,) or not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise InputError(
            Parameter("sample_weight"), f" must be {n_rows:,} finite numbers, none negative and not all zero."
        )
    return weights / weights.max() if weights.max() > 1e100 else weights  # so that sums cannot overflow


def factorize_labels(labels: Any, n_rows: int) -> tuple[np.ndarray, list[Any]]:
    """Each row's class as a number, or -1 for None, NaN and the like, and the classes in sorted order."""
    labels = labels.tolist() if np.ma.isMaskedArray(labels) else labels
    # From a list, NumPy would spell a NaN among strings as "nan".
    values = np.fromiter(labels, object, len(labels)) if isinstance(labels, list | tuple) else np.asarray(labels)
    if values.shape != (n_rows,):
        raise InputError(f"Expected one value for each of the {n_rows:,} rows; got shape {values.shape}.")
    if values.dtype.kind == "O":
        cells = values.tolist()
        classes = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
        classes.sort(key=lambda cell: (0, cell) if isinstance(cell, int | float | np.number) else (1, str(cell)))
        numbers = {cell: number for number, cell in enumerate(classes)}
        return np.fromiter((numbers.get(cell, -1) for cell in cells), np.intp, n_rows), classes
    known = values == values  # all but NaN and NaT
    codes = np.full(n_rows, -1)
    distinct, codes[known] = np.unique(values[known], return_inverse=True)
    return codes, list(distinct)


def is_missing(cell: object) -> bool:
    """Whether a label or a text is None, NaN or the like."""
    # NaN and NaT differ from themselves; the NA of pandas answers a comparison with itself.
    same = cell == cell
    return cell is None or not isinstance(same, bool | np.bool_) or not same
