"""Checks on what users pass in, with messages that name the cause."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import narwhals as nw
import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils.validation import validate_data

from somatlas._core.data.engines.choice import chunks_of, is_lazy, streamed
from somatlas._core.data.engines.chunks import ChunkEngine, Chunks
from somatlas._core.data.profile import LARGEST_VALUE
from somatlas._core.devices.cpu import Cpu
from somatlas._core.devices.sparse.search import refuse_metric
from somatlas._core.search.metrics import METRICS, OF_MATRICES, Metric, root_of
from somatlas._core.search.prescaling import InfiniteValueError
from somatlas._limits import require_memory

METRIC_PARAMS = {"mahalanobis": ("VI",), "tensor": ("N",), "proximity": ("sigma",), "learned": ("shrinkage", "floor")}
_DLPACK_CPU, _DLPACK_PINNED = 1, 3
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def check_rows(estimator: Any, X: Any, *, reset: bool, chunks: bool = False) -> Any:
    """`X` as a two-dimensional numeric array or a canonical CSR array, not copied where it is one already.

    Rows that are matrices are flattened, and their shape is kept in `row_shape_`. In an array, infinity is found by
    the kernels. Rows that are not in memory come back as `Chunks` if `chunks` is set, and are read in otherwise.
    """
    if reset:
        vars(estimator).pop("row_shape_", None)
    if isinstance(X, (list, tuple)):
        X = _stacked(X)
    if type(X) is not np.ndarray or X.ndim != 2 or hasattr(estimator, "row_shape_"):
        if not reset and (rows := _known_frame(estimator, X)) is not None:
            return rows
        X = chunks_of(X) if isinstance(X, str | os.PathLike) else X
        X = X if isinstance(X, Chunks) or issparse(X) else _flattened(estimator, X, reset)
    if type(X) is not np.ndarray:
        chunks &= str(getattr(estimator, "device", "cpu")) == "cpu"
        if isinstance(X := streamed(X) if chunks and isinstance(X, np.memmap) else chunks_of(X), Chunks):
            return _chunked_rows(estimator, X, reset, chunks)
    if _is_plain(X) and not hasattr(estimator, "feature_names_in_"):  # scikit-learn's checks outlast a small query
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return X
    if issparse(X):
        return _sparse_rows(estimator, X, reset)
    if hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray):
        X = _from_dlpack(X, on_device=str(getattr(estimator, "device", "cpu")) != "cpu")
        if not isinstance(X, np.ndarray):
            if X.ndim != 2 or not X.numel() or X.is_complex():
                raise ValueError(
                    f"X must be a real matrix with rows and features; got {X.dtype} of shape {tuple(X.shape)}."
                )
            if reset or X.shape[1] != estimator.n_features_in_:
                validate_data(estimator, np.empty((1, X.shape[1])), reset=reset, skip_check_array=True)
            return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float_type(X)), np.nan)
    _check_column_types(X)
    rows = validate_data(estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False)
    if rows.dtype.kind == "O":
        return rows.astype(np.float64)
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"X holds values of type {rows.dtype}, and a map needs numbers.")
    return rows


def _is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"


def _known_frame(estimator: Any, X: Any) -> np.ndarray | None:
    """The values of a pandas or Polars frame of numbers that has the fitted columns, in their order."""
    names, kind = getattr(estimator, "feature_names_in_", None), type(X)
    if names is None or kind.__name__ != "DataFrame":
        return None
    if kind.__module__.startswith("pandas"):
        known = X.columns.tolist() == names.tolist()
        known = known and all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(X.dtypes.array))
    elif kind.__module__.startswith("polars"):
        known = X.columns == names.tolist() and all(dtype.is_numeric() for dtype in X.dtypes)
    else:
        return None
    if not known or not _is_plain(rows := X.to_numpy()):
        return None
    return rows.copy() if len(rows) == 1 else rows  # one cut from a larger frame is scattered


def chunks_or_none(som: Any, X: Any) -> Chunks | None:
    """`X` checked for a fitted map, if it is served in chunks."""
    if not isinstance(X, str | os.PathLike | np.memmap | Chunks) and not is_lazy(X):
        return None
    rows = check_rows(som, X, reset=False, chunks=True)
    return rows if isinstance(rows, Chunks) else None


def _check_column_types(X: Any) -> None:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        for name, kind in frame.schema.items():
            if not (kind.is_numeric() or kind in (nw.Boolean, nw.Object, nw.Unknown)):
                raise ValueError(
                    f"Column {name!r} holds {kind} values, and a map needs numbers. "
                    "somatlas.Atlas prepares text, categories and dates."
                )


def _chunked_rows(estimator: Any, X: Chunks, reset: bool, wanted: bool) -> Any:
    _check_column_types(X.heading)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X holds values of type {X.dtype}, and a map needs numbers.")
    if not X.heading.shape[1] or ((reset or not wanted or not X.lazy) and not X.shape[0]):
        raise ValueError(f"X must have rows and features; got the shape {X.shape}.")
    validate_data(estimator, X.heading, reset=reset, skip_check_array=True)
    return X if wanted else ChunkEngine(X, float_type(X), Cpu(1)).whole().block(0, X.shape[0]).rows


def weighted(rows: Any, sample_weight: Any) -> tuple[Any, np.ndarray | None]:
    """Checked `rows` and their checked weights, as `engine_for` takes them."""
    if isinstance(rows, Chunks):
        return rows if sample_weight is None else rows.weighted(sample_weight), None
    return rows, check_sample_weight(sample_weight, rows.shape[0])


def _stacked(rows: list[Any] | tuple[Any, ...]) -> np.ndarray:
    try:
        return np.asarray(rows)
    except ValueError:
        shapes = [np.array(row, object).shape for row in rows]
        odd = next((place for place, shape in enumerate(shapes) if shape != shapes[0]), None)
        if odd is None:
            raise
        raise ValueError(f"Row {odd} of X has the shape {shapes[odd]}, but row 0 has {shapes[0]}.") from None


def _flattened(estimator: Any, X: Any, reset: bool) -> Any:
    shape = tuple(getattr(X, "shape", ()))
    if len(shape) > 3:
        raise ValueError(f"X has the shape {shape}. Rows are vectors, (n, features), or matrices, (n, p, q).")
    if len(shape) == 2 and shape == getattr(estimator, "row_shape_", None) and shape[0] > 1:
        raise ValueError(f"X is a single {shape[0]} x {shape[1]} matrix. Pass a list of them: [X].")
    if len(shape) < 3:
        return X
    n_rows, p, q = map(int, shape)
    if reset:
        estimator.row_shape_ = (p, q)
    elif (known := getattr(estimator, "row_shape_", None)) != (p, q):
        fitted = f"{known[0]} x {known[1]} matrices" if known else f"vectors of {estimator.n_features_in_} features"
        raise ValueError(f"The rows of X are {p} x {q} matrices, but the map was fitted on {fitted}.")
    return (X if hasattr(X, "reshape") else np.asarray(X)).reshape(n_rows, p * q)


def _sparse_rows(estimator: Any, X: Any, reset: bool) -> csr_array:
    if str(device := getattr(estimator, "device", "cpu")) != "cpu":
        raise ValueError(f"X is sparse, which device={device!r} cannot take. Set device='cpu', or pass X.toarray().")
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a real matrix with rows and features; got {X.dtype} of shape {X.shape}.")
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    refuse_metric(getattr(estimator, "metric", "euclidean") if reset else estimator._metric.kind)
    # An array of our own on the same values: the kernels check no bounds, and SciPy's cached flags may be stale.
    X = X.tocsr()
    try:
        rows = csr_array((X.data, X.indices, X.indptr), X.shape)
        rows.check_format()
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}.") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    values = rows.data
    if rows.nnz and not -LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= LARGEST_VALUE:
        place = int(np.argmin(np.abs(values) <= np.float64(LARGEST_VALUE)))
        what = "NaN" if np.isnan(values[place]) else f"infinity or a value beyond {LARGEST_VALUE:g}"
        raise ValueError(
            f"{column_name(estimator, rows.indices[place])} contains {what}. Sparse rows can have no gaps: "
            "replace the value, or pass X.toarray() with NaN there."
        )
    return rows


def _from_dlpack(array: Any, on_device: bool) -> Any:
    """A view of another library's array: a tensor if it lies on a GPU, and otherwise a NumPy array."""
    array = array.detach() if getattr(array, "requires_grad", False) else array
    if array.__dlpack_device__()[0] in (_DLPACK_CPU, _DLPACK_PINNED):
        return np.from_dlpack(array.float() if str(getattr(array, "dtype", "")) == "torch.bfloat16" else array)
    if not on_device:
        raise ValueError("X lies on a GPU, but the map runs on the CPU. Set device='cuda' or 'mps', or move X.")
    import torch

    return array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def float_type(*arrays: Any) -> np.dtype:
    """Float32 if that or less is what all the arrays or tensors hold, and float64 otherwise."""
    for array in arrays:
        dtype = array.dtype
        if dtype.itemsize > 4 or not (dtype.kind == "f" if isinstance(dtype, np.dtype) else array.is_floating_point()):
            return _FLOAT64
    return _FLOAT32


def names_of(estimator: Any) -> Any:
    """As much of an estimator as `column_name` needs."""
    kept = ("row_shape_", "feature_names_in_")
    return SimpleNamespace(**{name: getattr(estimator, name) for name in kept if hasattr(estimator, name)})


def column_name(estimator: Any, feature: int) -> str:
    if hasattr(estimator, "row_shape_"):
        return f"Cell {divmod(int(feature), estimator.row_shape_[1])} of the matrices"
    names = getattr(estimator, "feature_names_in_", None)
    return f"Column {feature}" if names is None else f"Column {str(names[feature])!r}"


@contextmanager
def infinity_named(estimator: Any) -> Iterator[None]:
    try:
        yield
    except InfiniteValueError as error:
        raise ValueError(
            f"{column_name(estimator, error.feature)} contains infinity or a value beyond {LARGEST_VALUE:g}. "
            "Replace it with NaN to have it treated as a gap."
        ) from None


def check_weights(weights: Any, count: int, name: str) -> np.ndarray | None:
    """`count` finite, non-negative weights that are not all zero, as a new float64 array."""
    if weights is None:
        return None
    if hasattr(weights, "detach"):  # a tensor, perhaps on a GPU
        weights = weights.detach().cpu()
    try:
        weights = np.array(np.full(count, weights) if isinstance(weights, Real) else np.asarray(weights), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if weights.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},); got {weights.shape}.")
    bad = ~((weights >= 0) & (weights < np.inf))
    if bad.any():
        raise ValueError(f"{name} must be finite and not negative; got {weights[bad][0]} at index {bad.argmax()}.")
    if not weights.any():
        raise ValueError(f"{name} is zero everywhere; at least one weight must be positive.")
    return weights


def check_sample_weight(weights: Any, n_rows: int) -> np.ndarray | None:
    """Like `check_weights`, and scaled by a power of two so that the largest is near 1 and sums cannot overflow."""
    weights = check_weights(weights, n_rows, "sample_weight")
    return None if weights is None else np.ldexp(weights, -math.frexp(weights.max())[1], out=weights)


def flat_units(codebook: Any, shape: tuple[int, int]) -> tuple[Any, tuple[int, ...]]:
    """A codebook whose units may be matrices with those flattened, and the shape of a unit."""
    given = np.asarray(codebook)
    if given.shape[:-1] != shape and given.shape[:-2] in (shape, (shape[0] * shape[1],)):
        return given.reshape(*given.shape[:-2], math.prod(given.shape[-2:])), given.shape[-2:]
    return given, given.shape[-1:]


def check_codebook(codebook: Any, shape: tuple[int, int], name: str) -> np.ndarray:
    """A copy of `codebook`, given with one row for each unit or as (rows, columns, features), as a float matrix."""
    given = np.asarray(codebook)
    if given.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers; got values of type {given.dtype}.")
    if given.shape[:-1] not in (shape, (shape[0] * shape[1],)) or not given.size:
        raise ValueError(
            f"{name} has shape {given.shape}, but a {shape[0]}x{shape[1]} map needs "
            f"({shape[0] * shape[1]}, n_features) or ({shape[0]}, {shape[1]}, n_features)."
        )
    result = np.array(given, float_type(given), order="C").reshape(-1, given.shape[-1])
    if not max(float(result.max()), -float(result.min())) <= LARGEST_VALUE:
        raise ValueError(f"{name} contains NaN, infinity or a value beyond {LARGEST_VALUE:g}.")
    return result


def check_choice(value: Any, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(value: Any, least: int, name: str) -> int:
    if not isinstance(value, (int, Integral)) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}.")
    return int(value)


def check_positive(value: Any, name: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}.")
    return float(value)


def check_generator(random_state: Any) -> np.random.Generator:
    """A generator of its own for one fit. NumPy's global state is neither read nor changed."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_count(random_state, 0, "random_state"))


def check_metric(kind: Any, params: Any, feature_weights: Any, n_features: int | tuple[int, ...]) -> Metric:
    """The metric for rows of so many features, or of this shape, as far as the parameters settle it."""
    row_shape = n_features if isinstance(n_features, tuple) else (n_features,)
    n_features, params = math.prod(row_shape), {} if params is None else params
    if len(row_shape) == 2 and np.shape(feature_weights) == row_shape:
        feature_weights = np.reshape(feature_weights, -1)
    weights = check_weights(feature_weights, n_features, "feature_weights")
    if not callable(kind):
        check_choice(kind, METRICS, "metric")
    elif weights is not None:
        raise ValueError("feature_weights cannot be applied to a function. Weight the features inside your metric.")
    if not isinstance(params, dict) or not set(params) <= set(() if callable(kind) else METRIC_PARAMS.get(kind, ())):
        takes = "; ".join(
            f"{' and '.join(map(repr, keys))} with metric={name!r}" for name, keys in METRIC_PARAMS.items()
        )
        raise ValueError(f"metric_params takes only {takes}.")

    metric = Metric(kind, weights, row_shape=row_shape)
    if "N" in params:
        return _with_moments(metric, np.asarray(params["N"], np.float64))
    if kind in OF_MATRICES and len(row_shape) != 2:
        raise ValueError(
            f"metric={kind!r} is for rows that are matrices, but these have the shape {row_shape}. "
            "Pass an array of shape (n, p, q), such as X.reshape(len(X), p, q)."
        )
    if kind == "proximity":
        sigma = check_positive(params.get("sigma", 1), "The sigma of metric_params")
        require_memory(16 * n_features**2, f"A quadratic form of {n_features:,} features", "Use another metric.")
        steps = (np.minimum(abs(np.arange(n) - np.arange(n)[:, None]), 40 * sigma) / sigma for n in row_shape)
        return metric._replace(whitening=np.kron(*(root_of(np.exp(-0.5 * apart**2)) for apart in steps)))
    if "VI" in params:
        matrix = np.asarray(params["VI"], np.float64)
        if matrix.shape != (n_features, n_features) or not np.isfinite(matrix).all():
            raise ValueError(f"VI must be a finite matrix of shape {(n_features,) * 2}; got shape {matrix.shape}.")
        return metric._replace(whitening=root_of(matrix))
    for name, value in params.items():
        if value is not None and (not isinstance(value, Real) or not 0 <= float(value) <= 1):
            raise ValueError(f"The {name} of metric_params must be a number from 0 to 1; got {value!r}.")
    return metric


def _with_moments(metric: Metric, moments: np.ndarray) -> Metric:
    """A tensor's side tells the shape of rows that come flattened."""
    given, q = metric.row_shape, len(moments) if moments.ndim else 0
    fits = q and (given[1] == q if len(given) == 2 else not given[0] % q)
    if not fits or moments.shape != (q, q, q) or not np.isfinite(moments).all():
        raise ValueError(
            f"N must be a finite array of shape (q, q, q) for rows of shape (p, q); got {moments.shape} for {given}."
        )
    if max(np.abs(moments.swapaxes(0, axis) - moments).max() for axis in (1, 2)) > 1e-6 * np.abs(moments).max():
        raise ValueError("N must be symmetric, as a tensor of third moments is: N[i, j, k] in any order of i, j and k.")
    return metric._replace(moments=moments.copy(), row_shape=(math.prod(given) // q, q))
