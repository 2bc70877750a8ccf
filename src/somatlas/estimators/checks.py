"""Checks on what users pass in, with messages that name the cause."""

import math
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse, sparray
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from somatlas._core.data.engines.choice import as_chunks, is_lazy
from somatlas._core.data.engines.chunks import ChunkEngine, Chunks
from somatlas._core.data.profile import LARGEST_VALUE
from somatlas._core.devices.cpu import Cpu
from somatlas._core.devices.protocol import Block, DeviceArray
from somatlas._core.devices.sparse.search import refuse_metric
from somatlas._core.search.chi_squared import MeasuredRows
from somatlas._core.search.metrics import MATRIX_METRICS, METRICS, Metric, factorize_psd
from somatlas._core.search.prescaling import InfiniteValueError
from somatlas._core.simd.threads import available_threads
from somatlas._limits import require_memory
from somatlas.errors import InputError, InputTypeError, Message, Parameter
from somatlas.estimators.labelled import broadcast_to, is_labelled, unlabel
from somatlas.io.annotated import is_anndata, read_values

# Rows as users give them: an array, a list, a data frame, a sparse matrix, a tensor, a lazy collection or a path.
MatrixLike: TypeAlias = Any
# And as `check_rows` returns them: an array, a canonical CSR array, a tensor on a GPU, `Chunks` or `MeasuredRows`.
CheckedRows: TypeAlias = Any
RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None
MetricLike: TypeAlias = str | Callable[[np.ndarray, np.ndarray], ArrayLike]

METRIC_PARAMS = {
    "mahalanobis": ("VI",),
    "tensor": ("N",),
    "proximity": ("sigma",),
    "learned": ("shrinkage", "floor", "unlabeled"),
}
_SMALLEST_ERROR = 1e-100  # the inverse variances of smaller ones could overflow in a sum
_MOST_BANDS, _LEAST_SCENE_SIDE = 16, 64
_DLPACK_CPU, _DLPACK_PINNED = 1, 3
_STORED_INDEX = {"__null_dask_index__", *(f"__index_level_{level}__" for level in range(32))}  # if it has no name


def check_rows(estimator: BaseEstimator, X: MatrixLike, *, reset: bool, chunks: bool = False) -> CheckedRows:
    """Return `X` as a two-dimensional numeric array or a canonical CSR array, not copied where it is one already.

    With `reset`, the estimator takes on the number and names of the columns; otherwise they must be the fitted ones.
    Rows that are matrices are flattened, and their shape is kept in `row_shape_`. In an array, infinity is found by
    the kernels. Rows that are not in memory come back as `Chunks` if `chunks` is set, and are read in otherwise.
    """
    if isinstance(X, MeasuredRows):
        return _check_measured(estimator, X, reset)
    if reset:
        vars(estimator).pop("row_shape_", None)
        vars(estimator).pop("_axes", None)
    if is_anndata(X):
        X = read_values(X, keeps_sparse=True)
    if is_labelled(X):
        X = _check_labelled(estimator, X, reset)
    elif reset and isinstance(X, np.ndarray):
        _warn_of_bands(X.shape)
    if issparse(X):
        rows = _check_sparse(estimator, X, reset)
        return rows if reset or getattr(getattr(estimator, "_metric", None), "kept", None) is None else _densify(rows)
    on_cpu = str(getattr(estimator, "device", "cpu")) == "cpu"
    X = open_rows(X, keep=() if reset else getattr(estimator, "feature_names_in_", ()))
    if not isinstance(X, Chunks):
        X = _flatten_matrices(estimator, X, reset)
    in_chunks = chunks and on_cpu
    if (in_chunks or not isinstance(X, np.memmap)) and (source := as_chunks(X)) is not None:
        return _check_chunks(estimator, source, reset, in_chunks)
    if hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray):
        X = _from_dlpack(X, on_cpu)
        if not isinstance(X, np.ndarray):
            return _check_tensor(estimator, X, reset)
    return _check_array(estimator, X, reset)


def with_errors(X: MatrixLike, errors: MatrixLike | None) -> MatrixLike:
    """Return `X` together with its `errors`, if it has any, for `check_rows` to check both."""
    return X if errors is None else MeasuredRows(X, errors)


def _check_measured(estimator: BaseEstimator, X: MeasuredRows, reset: bool) -> MeasuredRows:
    given: MatrixLike = X.values
    errors: MatrixLike = X.errors
    metric = getattr(estimator, "metric", "euclidean")
    if metric != "euclidean":
        raise _refuse(
            "errors", Message("make the distance chi-squared, which rules out ", Parameter("metric", metric), ".")
        )
    if issparse(given) or issparse(errors) or (reset and str(getattr(estimator, "device", "cpu")) != "cpu"):
        raise _refuse("errors", "need dense rows, on the processor.")
    values = check_rows(estimator, given, reset=reset)
    if not isinstance(values, np.ndarray):
        raise _refuse("errors", "need dense rows, on the processor.")
    names, columns = list(getattr(estimator, "feature_names_in_", ())), _check_frame(errors)
    if columns is not None and columns != names and set(columns) == set(names):
        errors = nw.from_native(errors).select(names).to_native()
    if is_labelled(errors):
        if not is_labelled(given):
            raise _refuse("errors", "is a labelled array, so X must be one too.")
        errors = _check_labelled(estimator, broadcast_to(errors, given), reset=False)
    try:
        errors = np.ma.filled(errors.astype(np.float64), np.nan) if np.ma.isMA(errors) else np.asarray(errors)
        errors = errors if errors.dtype.kind == "f" else errors.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise _refuse("errors", f"must hold numbers: {error}") from None
    row_shape = getattr(estimator, "row_shape_", None)
    if row_shape is not None and errors.shape in (row_shape, (len(values), *row_shape)):
        errors = errors.reshape(*errors.shape[:-2], -1)
    if errors.shape not in ((), values.shape, values.shape[1:], (1, values.shape[1]), (len(values), 1)):
        raise _refuse("errors", f"must have the shape of X, {values.shape}, or of one row; got {errors.shape}.")
    errors = np.broadcast_to(errors, values.shape)
    if not float(np.fmin.reduce(errors, None)) >= _SMALLEST_ERROR:
        rows, features = np.nonzero((errors < np.float64(_SMALLEST_ERROR)) & ~np.isnan(values))
        if len(rows):
            where = f"{describe_column(estimator, features[0])} has {errors[rows[0], features[0]]:g} in row {rows[0]}"
            raise _refuse("errors", f"must be positive, or NaN for a value that was not measured. {where}.")
        errors = np.where(np.isnan(values), np.nan, errors)
    return MeasuredRows(values, errors)


def _check_labelled(estimator: BaseEstimator, X: MatrixLike, reset: bool) -> MatrixLike:
    """Return a labelled array's rows, with the features in the order of the fitted array's coordinates."""
    fitted = getattr(estimator, "_axes", None)
    rows, axes = unlabel(X, fitted)
    if reset:
        estimator._axes = axes
    elif fitted is None and len(axes) > 1:
        raise InputError(
            "X is a labelled array, but the map was fitted on a plain one, so their axes cannot be matched. "
            "Fit on a labelled array, or pass X.values."
        )
    return rows


def _warn_of_bands(shape: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[0] <= _MOST_BANDS and min(shape[1:]) >= _LEAST_SCENE_SIDE:
        warnings.warn(
            f"X is taken as {shape[0]} rows, each a {shape[1]} x {shape[2]} matrix. If these are the bands of a scene, "
            "use somatlas.RasterAtlas, or make the pixels the rows: X.reshape(len(X), -1).T.",
            stacklevel=2,
        )


def _densify(rows: csr_array) -> np.ndarray:
    what = f"A dense copy of {rows.shape[0]:,} rows, which a map with features without values needs,"
    require_memory(rows.shape[0] * rows.shape[1] * rows.dtype.itemsize, what, "Pass fewer rows at a time.")
    return rows.toarray()


def open_rows(X: MatrixLike, keep: Collection[str] = ()) -> MatrixLike:
    """Return a list as an array, and a file as a memory-mapped array or a Polars query. Nothing is read yet.

    An index that pandas or Dask stored as a column is dropped, unless it is among the names to `keep`.
    """
    if isinstance(X, list | tuple):
        return _stack_rows(X)
    if isinstance(X, str | os.PathLike):
        return _open_file(Path(X), keep)
    library = type(X).__module__.partition(".")[0]
    if library == "polars" and hasattr(X, "drop"):
        return X.drop(_STORED_INDEX.difference(keep), strict=False)
    if library in ("pandas", "dask") and getattr(X, "ndim", 0) == 2 and hasattr(X, "columns"):
        index = _STORED_INDEX.intersection(X.columns).difference(keep)
        return X.drop(columns=list(index)) if index else X
    return X


def _open_file(path: Path, keep: Collection[str]) -> MatrixLike:
    if not os.path.exists(path) or not (path.is_dir() or path.suffix.lower() in (".npy", ".parquet", ".parq", ".pq")):
        raise InputError(
            f"X is {str(path)[:200]!r}, which is no .npy file, .parquet file or folder of Parquet files. "
            "somatlas.Atlas reads other tables."
        )
    if path.suffix.lower() == ".npy":
        try:
            return np.load(path, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise InputError(f"{path} is a damaged .npy file, or one of Python objects ({error}).") from None
    from somatlas.io.tables.parquet import scan_features  # brings Polars, which a fit on an array does not need

    return scan_features(path, keep)


def _check_array(estimator: BaseEstimator, X: MatrixLike, reset: bool) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(choose_float_type(X)), np.nan)
    # scikit-learn's checks take longer than a query of thousands of rows, so plain numbers are spared them.
    names, plain = getattr(estimator, "feature_names_in_", None), None
    if type(X) is np.ndarray:
        plain = X if names is None else None
    else:
        columns = _check_frame(X)
        if not reset and names is not None and columns == list(names):
            plain = np.asarray(X)
    if plain is not None and plain.ndim == 2 and plain.size and plain.dtype.kind in "biuf":
        if reset:
            estimator.n_features_in_ = plain.shape[1]
        if plain.shape[1] == estimator.n_features_in_:
            return plain
    with as_input_error():
        rows = validate_data(estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False)
        rows = rows.astype(np.float64) if rows.dtype.kind == "O" else rows
    if rows.dtype.kind not in "biuf":
        raise InputError(f"X holds values of type {rows.dtype}, and a map needs numbers.")
    return rows


def _check_tensor(estimator: BaseEstimator, X: DeviceArray, reset: bool) -> DeviceArray:
    if X.ndim != 2 or not X.numel() or X.is_complex():
        raise InputError(f"X must be a real matrix with rows and features; got {X.dtype} of shape {tuple(X.shape)}.")
    if reset or X.shape[1] != estimator.n_features_in_:
        _check_heading(estimator, np.empty((1, X.shape[1])), reset)
    return X


def _check_heading(estimator: BaseEstimator, X: MatrixLike, reset: bool) -> None:
    """Check or record the number and names of the columns."""
    with as_input_error():
        validate_data(estimator, X, reset=reset, skip_check_array=True)


@contextmanager
def restore_on_failure(estimator: BaseEstimator) -> Iterator[None]:
    """The context of a fit, which gives the estimator its attributes back if it fails or is interrupted."""
    before = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


@contextmanager
def as_input_error() -> Iterator[None]:
    """The context of a library's check on the user's input, whose errors become ours."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise (InputTypeError if isinstance(error, TypeError) else InputError)(str(error)) from None


def check_if_chunks(som: BaseEstimator, X: MatrixLike) -> Chunks | None:
    """Return `X` checked for a fitted map, if it is served in chunks."""
    if not isinstance(X, str | os.PathLike | np.memmap | Chunks) and not is_lazy(X):
        return None
    rows = check_rows(som, X, reset=False, chunks=True)
    return rows if isinstance(rows, Chunks) else None


def sample_chunks(chunks: Chunks, sample_weight: ArrayLike | None, n_samples: int) -> Block:
    """Return the rows in memory, or if they are more than `n_samples`, a sample by weight."""
    return ChunkEngine(attach_weights(chunks, sample_weight)[0], choose_float_type(chunks), Cpu(1)).plain_sample(
        n_samples
    )


def _check_frame(X: MatrixLike) -> list[str] | None:
    """Return the names of the columns if `X` is a data frame, all of which must hold numbers."""
    with as_input_error():
        frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    for name, kind in frame.schema.items():
        if not (kind.is_numeric() or kind in (nw.Boolean, nw.Object, nw.Unknown)):
            raise InputError(
                f"Column {name!r} holds {kind} values, and a map needs numbers. "
                "somatlas.Atlas prepares text, categories and dates."
            )
    return frame.columns


def _check_chunks(estimator: BaseEstimator, X: Chunks, reset: bool, in_chunks: bool) -> Chunks | np.ndarray:
    _check_frame(X.heading)
    if X.dtype.kind not in "biuf":
        raise InputError(f"X holds values of type {X.dtype}, and a map needs numbers.")
    stays_unread = X.lazy and in_chunks and not reset  # counting its rows would take a pass
    if not X.heading.shape[1] or not (stays_unread or X.shape[0]):
        raise InputError(f"X must have rows and features; got the shape {X.shape}.")
    _check_heading(estimator, X.heading, reset)
    return X if in_chunks else ChunkEngine(X, choose_float_type(X), Cpu(1)).load().block(0, X.shape[0]).rows


def attach_weights(rows: CheckedRows, sample_weight: ArrayLike | None) -> tuple[CheckedRows, np.ndarray | None]:
    """Return the rows and their checked weights, as an engine takes them: `Chunks` carry theirs."""
    if isinstance(rows, Chunks):
        return rows if sample_weight is None else rows.with_weights(sample_weight), None
    return rows, check_sample_weight(sample_weight, rows.shape[0])


def _stack_rows(rows: list[ArrayLike] | tuple[ArrayLike, ...]) -> np.ndarray:
    try:
        return np.asarray(rows)
    except ValueError as error:
        shapes = [np.array(row, object).shape for row in rows]
        odd = next((index for index, shape in enumerate(shapes) if shape != shapes[0]), None)
        if odd is None:
            raise InputError(str(error)) from None
        raise InputError(f"Row {odd} of X has the shape {shapes[odd]}, but row 0 has {shapes[0]}.") from None


def _flatten_matrices(estimator: BaseEstimator, X: MatrixLike, reset: bool) -> MatrixLike:
    shape, fitted_shape = tuple(getattr(X, "shape", ())), getattr(estimator, "row_shape_", None)
    if len(shape) > 3:
        raise InputError(f"X has the shape {shape}. Rows are vectors, (n, features), or matrices, (n, p, q).")
    if len(shape) == 2 and shape == fitted_shape and shape[0] > 1:
        raise InputError(f"X is a single {shape[0]} x {shape[1]} matrix. Pass a list of them: [X].")
    if len(shape) < 3:
        return X
    n_rows, p, q = map(int, shape)
    if reset:
        estimator.row_shape_ = (p, q)
    elif fitted_shape != (p, q):
        vectors = f"vectors of {estimator.n_features_in_} features"
        fitted = f"{fitted_shape[0]} x {fitted_shape[1]} matrices" if fitted_shape else vectors
        raise InputError(f"The rows of X are {p} x {q} matrices, but the map was fitted on {fitted}.")
    return (X if hasattr(X, "reshape") else np.asarray(X)).reshape(n_rows, p * q)


def _check_sparse(estimator: BaseEstimator, X: sparray, reset: bool) -> csr_array:
    if str(device := getattr(estimator, "device", "cpu")) != "cpu":
        advice = Message("Set ", Parameter("device", "cpu"), ", or pass X.toarray().")
        raise InputError("X is sparse, which ", Parameter("device", device), " cannot take. ", advice)
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "biuf":
        raise InputError(f"X must be a real matrix with rows and features; got {X.dtype} of shape {X.shape}.")
    _check_heading(estimator, X, reset)
    refuse_metric(getattr(estimator, "metric", "euclidean") if reset else estimator._metric.kind)
    # A new array on the same values: the kernels check no bounds, and SciPy's cached flags may be stale.
    X = X.tocsr()
    try:
        rows = csr_array((X.data, X.indices, X.indptr), X.shape)
        rows.check_format()
    except ValueError as error:
        raise InputError(f"X is not a valid sparse matrix: {error}.") from None
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    values = rows.data
    if rows.nnz and not -LARGEST_VALUE <= float(values.min()) <= float(values.max()) <= LARGEST_VALUE:
        index = int(np.argmin(np.abs(values) <= np.float64(LARGEST_VALUE)))
        what = "NaN" if np.isnan(values[index]) else f"infinity or a value beyond {LARGEST_VALUE:g}"
        raise InputError(
            f"{describe_column(estimator, rows.indices[index])} contains {what}. "
            "Sparse rows can have no missing values: "
            "replace the value, or pass X.toarray() with NaN there."
        )
    return rows


def _from_dlpack(array: MatrixLike, on_cpu: bool) -> DeviceArray:
    """Return a view of another library's array: a tensor if it lies on a GPU, and otherwise a NumPy array."""
    array = array.detach() if getattr(array, "requires_grad", False) else array
    if array.__dlpack_device__()[0] in (_DLPACK_CPU, _DLPACK_PINNED):
        return np.from_dlpack(array.float() if str(getattr(array, "dtype", "")) == "torch.bfloat16" else array)
    if on_cpu:
        raise InputError(
            "X lies on a GPU, but the map runs on the CPU. Set ", Parameter("device", "cuda"), " or 'mps', or move X."
        )
    import torch

    return array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def wants_frames(transformer: BaseEstimator) -> bool:
    """Return whether scikit-learn, by `set_output` or `set_config`, will make a data frame of what it transforms."""
    own = getattr(transformer, "_sklearn_output_config", {})
    return own.get("transform", get_config()["transform_output"]) != "default"


def choose_float_type(*arrays: CheckedRows) -> np.dtype:
    """Return float32 if that or less is what all the arrays or tensors hold, and float64 otherwise."""
    for array in arrays:
        dtype = array.dtype
        if dtype.itemsize > 4 or not (dtype.kind == "f" if isinstance(dtype, np.dtype) else array.is_floating_point()):
            return np.dtype(np.float64)
    return np.dtype(np.float32)


def copy_column_names(estimator: BaseEstimator) -> SimpleNamespace:
    """Return as much of an estimator as it takes to name a column."""
    kept = ("row_shape_", "feature_names_in_")
    return SimpleNamespace(**{name: getattr(estimator, name) for name in kept if hasattr(estimator, name)})


def describe_column(estimator: BaseEstimator, feature: int) -> str:
    if hasattr(estimator, "row_shape_"):
        return f"Cell {divmod(int(feature), estimator.row_shape_[1])} of the matrices"
    names = getattr(estimator, "feature_names_in_", None)
    return f"Column {feature}" if names is None else f"Column {str(names[feature])!r}"


@contextmanager
def name_infinite_column(estimator: BaseEstimator) -> Iterator[None]:
    """The context in which the kernels' error for an infinite value gets its column's name."""
    try:
        yield
    except InfiniteValueError as error:
        raise InputError(
            f"{describe_column(estimator, error.feature)} contains infinity or a value beyond {LARGEST_VALUE:g}. "
            "Replace it with NaN to have it treated as a missing value."
        ) from None


def refuse_large(rows: np.ndarray) -> None:
    """Raise `InfiniteValueError` for a value that a sum could not take."""
    if max(float(np.fmax.reduce(rows, None)), -float(np.fmin.reduce(rows, None))) > LARGEST_VALUE:
        raise InfiniteValueError(int((np.abs(rows) > np.float64(LARGEST_VALUE)).any(axis=0).argmax()))


def _refuse(name: str, fault: str) -> InputError:
    """Return the error for a parameter of this `name`. A phrase, which may be a `Message`, stands as it is."""
    return InputError(Parameter(name) if name.isidentifier() and not isinstance(name, Message) else name, " ", fault)


def check_weights(weights: ArrayLike | None, count: int, name: str) -> np.ndarray | None:
    """Return `count` finite, non-negative weights that are not all zero, as a new float64 array."""
    if weights is None:
        return None
    if hasattr(weights, "detach"):  # a tensor, perhaps on a GPU
        weights = weights.detach().cpu()
    try:
        result = np.array(np.full(count, weights) if isinstance(weights, Real) else np.asarray(weights), np.float64)
    except (TypeError, ValueError) as error:
        raise _refuse(name, f"must hold numbers: {error}") from None
    if result.shape != (count,):
        raise _refuse(name, f"must have shape ({count},); got {result.shape}.")
    bad = ~((result >= 0) & (result < np.inf))
    if bad.any():
        raise _refuse(name, f"must be finite and not negative; got {result[bad][0]} at index {bad.argmax()}.")
    if not result.any():
        raise _refuse(name, "is zero everywhere; at least one weight must be positive.")
    return result


def check_sample_weight(weights: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Like `check_weights`, and scaled by a power of two so that the largest is near 1 and sums cannot overflow."""
    result = check_weights(weights, n_rows, "sample_weight")
    return None if result is None else np.ldexp(result, -math.frexp(result.max())[1], out=result)


def flatten_units(codebook: ArrayLike, shape: tuple[int, int]) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return a codebook whose units may be matrices with those flattened, and the shape of a unit."""
    with as_input_error():
        given = np.asarray(codebook)
    if given.shape[:-1] != shape and given.shape[:-2] in (shape, (shape[0] * shape[1],)):
        return given.reshape(*given.shape[:-2], math.prod(given.shape[-2:])), given.shape[-2:]
    return given, given.shape[-1:]


def check_codebook(codebook: ArrayLike, shape: tuple[int, int], name: str, *, gaps: bool = False) -> np.ndarray:
    """Return a float copy, (n_units, n_features), of `codebook`, which may be (n_rows, n_cols, n_features).

    With `gaps`, some features may be NaN in every unit.
    """
    given = np.asarray(codebook)
    if given.dtype.kind not in "biuf":
        raise _refuse(name, f"must be an array of numbers; got values of type {given.dtype}.")
    if given.shape[:-1] not in (shape, (shape[0] * shape[1],)) or not given.size:
        raise _refuse(
            name,
            f"has shape {given.shape}, but a {shape[0]}x{shape[1]} map needs "
            f"({shape[0] * shape[1]}, n_features) or ({shape[0]}, {shape[1]}, n_features).",
        )
    result = np.array(given, choose_float_type(given), order="C").reshape(-1, given.shape[-1])
    held = result[:, ~np.isnan(result).all(0)] if gaps and np.isnan(result[0]).any() else result
    if not held.size or not max(float(held.max()), -float(held.min())) <= LARGEST_VALUE:
        raise _refuse(name, f"contains NaN, infinity or a value beyond {LARGEST_VALUE:g}.")
    return result


def check_choice(value: object, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise _refuse(name, f"must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_count(value: object, least: int, name: str) -> int:
    if not isinstance(value, (int, Integral)) or isinstance(value, bool) or value < least:
        raise _refuse(name, f"must be a whole number, {least} or more; got {value!r}.")
    return int(value)


def check_positive(value: object, name: str) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 < float(value) < math.inf:
        raise _refuse(name, f"must be a positive number; got {value!r}.")
    return float(value)


def check_generator(random_state: RandomState) -> np.random.Generator:
    """Return a generator for one fit. NumPy's global state is neither read nor changed."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    return np.random.default_rng(check_count(random_state, 0, "random_state"))


def draw_seed(random_state: RandomState) -> int:
    return int(check_generator(random_state).integers(2**63))


def check_n_threads(n_threads: int | None) -> int:
    """Return the number of threads that the parameter `n_threads` stands for."""
    if n_threads is None or (isinstance(n_threads, Integral) and n_threads == -1):
        return available_threads()
    return check_count(n_threads, 1, "n_threads")


def check_metric(
    kind: MetricLike,
    params: dict[str, Any] | None,
    feature_weights: ArrayLike | None,
    n_features: int | tuple[int, ...],
) -> Metric:
    """Return the metric for rows of so many features, or of this shape, as far as the parameters settle it."""
    row_shape = n_features if isinstance(n_features, tuple) else (n_features,)
    n_features = math.prod(row_shape)
    params = {} if params is None else params
    with as_input_error():
        if len(row_shape) == 2 and feature_weights is not None and np.shape(feature_weights) == row_shape:
            feature_weights = np.reshape(feature_weights, -1)
    weights = check_weights(feature_weights, n_features, "feature_weights")
    if not callable(kind):
        check_choice(kind, METRICS, "metric")
    elif weights is not None:
        raise _refuse("feature_weights", "cannot be applied to a function. Weight the features inside your metric.")
    if not isinstance(params, dict) or not set(params) <= set(() if callable(kind) else METRIC_PARAMS.get(kind, ())):
        takes = "; ".join(f"{', '.join(map(repr, keys))} with metric={name!r}" for name, keys in METRIC_PARAMS.items())
        raise _refuse("metric_params", f"takes only {takes}.")

    metric = Metric(kind, weights, row_shape=row_shape)
    if "N" in params:
        return _with_moments(metric, _to_floats(params["N"]))
    if kind in MATRIX_METRICS and len(row_shape) != 2:
        raise InputError(
            Parameter("metric", kind),
            f" is for rows that are matrices, but these have the shape {row_shape}. "
            "Pass an array of shape (n, p, q), such as X.reshape(len(X), p, q).",
        )
    if kind == "proximity":
        sigma = check_positive(params.get("sigma", 1), Message("The sigma of ", Parameter("metric_params")))
        require_memory(16 * n_features**2, f"A quadratic form of {n_features:,} features", "Use another metric.")
        steps = (np.minimum(abs(np.arange(n) - np.arange(n)[:, None]), 40 * sigma) / sigma for n in row_shape)
        return metric._replace(whitening=np.kron(*(factorize_psd(np.exp(-0.5 * apart**2)) for apart in steps)))
    if "VI" in params:
        matrix = _to_floats(params["VI"])
        if matrix.shape != (n_features, n_features) or not np.isfinite(matrix).all():
            raise InputError(f"VI must be a finite matrix of shape {(n_features,) * 2}; got shape {matrix.shape}.")
        return metric._replace(whitening=factorize_psd(matrix))
    for name, value in params.items():
        if name != "unlabeled" and value is not None and (not isinstance(value, Real) or not 0 <= float(value) <= 1):
            raise InputError(
                f"The {name} of ", Parameter("metric_params"), f" must be a number from 0 to 1; got {value!r}."
            )
    return metric


def _to_floats(values: ArrayLike) -> np.ndarray:
    with as_input_error():
        return np.asarray(values, np.float64)


def _with_moments(metric: Metric, moments: np.ndarray) -> Metric:
    """Return `metric` with the user's tensor, whose side tells the shape of rows that come flattened."""
    given, q = metric.row_shape, len(moments) if moments.ndim else 0
    fits = q and (given[1] == q if len(given) == 2 else not given[0] % q)
    if not fits or moments.shape != (q, q, q) or not np.isfinite(moments).all():
        raise InputError(
            f"N must be a finite array of shape (q, q, q) for rows of shape (p, q); got {moments.shape} for {given}."
        )
    if max(np.abs(moments.swapaxes(0, axis) - moments).max() for axis in (1, 2)) > 1e-6 * np.abs(moments).max():
        raise InputError("N must be symmetric, as a tensor of third moments is: N[i, j, k] in any order of i, j and k.")
    return metric._replace(moments=moments.copy(), row_shape=(math.prod(given) // q, q))
