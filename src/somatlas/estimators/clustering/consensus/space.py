"""A sample of rows as dense points in at most 64 dimensions, between which Euclidean distance stands for the metric."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import norm as sparse_norm

from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric

Rows: TypeAlias = np.ndarray | csr_array

MOST_DIMS = 64
_MOST_MODELLED_FEATURES = 1024  # beyond this, no matrix of features by features is made
_PROBED_ROWS, _FITTED_ROWS = 512, 4096
_MOST_DONORS = 1024
_OUTLIER_RADIUS = 5.0  # in units of the radius that holds nine tenths of the rows
_FARTHEST = 1e6  # in the same units; float32 can square it
_MOST_LEVELS = 12  # a feature with no more values than this may be the codes of categories
_LEAST_CATEGORICAL_VARIANCE = 0.02
_CATEGORY_DITHER = 0.6  # standard deviations: a uniform spread that closes the gap of an even yes/no
_SIGNIFICANT_Z = 3.5


class Space:
    """The images of dense or CSR `rows`, shape (n_rows, n_features), under a map's `metric`.

    Attributes
    ----------
    points : ndarray of shape (n_rows, n_dims)
        Missing values are filled in, and with `reduce`, wide rows are projected on their principal components.
    influence : ndarray of shape (n_rows,)
        A factor on each row's weight: 0 if most of it is missing, and for an outlier so little that it pulls on a
        centre no harder for lying farther out.
    """

    def __init__(self, rows: Rows, metric: Metric, rng: np.random.Generator, reduce: bool = True) -> None:
        self._metric, self._sparse = metric, isinstance(rows, csr_array)
        self._gains = metric.sqrt_weights(rows.shape[1])
        probe = self._apply_metric(rows[:: -(-rows.shape[0] // _PROBED_ROWS)])
        self._centre, self.scale = _find_centre_and_scale(probe)
        self._images = images = self._rescale(rows)
        self.influence = np.ones(rows.shape[0])
        self._missing: np.ndarray | None = None
        if not self._sparse and np.isnan(images.min()):
            self._missing = np.isnan(images)
            self.influence *= _fill_missing(images, self._missing)
        squares = sparse_norm(images, axis=1) ** 2 if self._sparse else np.einsum("ij,ij->i", images, images)
        typical = np.quantile(squares, 0.9) or np.inf
        self.influence *= np.minimum(_OUTLIER_RADIUS**2 * typical / np.maximum(squares, 1e-30), 1)
        inliers = np.flatnonzero(self.influence == 1)
        self._fitted = inliers[:: -(-len(inliers) // _FITTED_ROWS)]
        self._axes = _find_principal_axes(images[self._fitted], rng) if reduce else None
        self.points = self._project(images)

    def place(self, codebook: np.ndarray) -> np.ndarray:
        """Return the points of a map's units, shape (n_units, n_dims)."""
        return self._project(self._rescale(codebook))

    def move(self, codebook: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the codebook whose points lie `steps` further, shape (n_units, n_dims)."""
        steps = (steps if self._axes is None else steps @ self._axes.T).astype(np.float64) * self.scale
        if self._metric.whitening is not None:
            return codebook + steps @ np.linalg.pinv(self._metric.whitened_axes())
        if self._metric.kind == "cosine":
            steps *= np.linalg.norm(codebook * self._gains, axis=1, keepdims=True)
        return codebook + np.divide(steps, self._gains, out=np.zeros_like(steps), where=self._gains > 0)

    def square(self, distances: np.ndarray) -> np.ndarray:
        """Return the metric's `distances` as the squared distances between the images, before their projection."""
        if self._metric.kind == "cosine":
            return 2 * distances / self.scale**2
        return np.square(np.minimum(distances / self.scale, _FARTHEST))

    def blur_categories(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return points in which discrete features leave no gaps of their own, and which dimensions are categorical.

        Any yes/no feature cuts the rows in two with nothing between, which must not pass for groups. So rounded numbers
        are spread over their step, and each categorical variable is replaced by what the other features predict of it
        (Guttman's image). One that is independent of the rest drops out, and groups that differ in several stay apart.
        """
        images = self._images
        if isinstance(images, csr_array) and images.shape[1] <= _MOST_MODELLED_FEATURES:
            images = images.toarray()
        if self._missing is not None:
            images = _copy_from_donors(images, self._missing)
        if images.shape[1] > _MOST_MODELLED_FEATURES:
            return self._project(images), np.zeros(self.points.shape[1], bool)
        fitted, spreads = images[self._fitted], images[self._fitted].std(0)
        observed = fitted if self._missing is None else np.where(self._missing[self._fitted], np.nan, fitted)
        n_levels, steps = _count_levels(observed[:: -(-len(observed) // _PROBED_ROWS)])
        binary = n_levels <= 2
        discrete_variance, variance = np.square(spreads[n_levels <= _MOST_LEVELS]).sum(), np.square(spreads).sum()
        if self._axes is not None and discrete_variance <= _LEAST_CATEGORICAL_VARIANCE * variance:
            return self._project(images), np.zeros(self.points.shape[1], bool)

        widths = np.where(binary, _CATEGORY_DITHER * 12**0.5 * spreads, np.minimum(steps, 2 * spreads))
        blurred = rng.random(images.shape, np.float32)
        blurred -= 0.5
        blurred *= widths
        blurred += images
        if binary.any():
            blocks = _find_variables(observed, binary & (spreads > 0))
            blurred[:, np.concatenate([[], *blocks]).astype(np.intp)] = blurred @ _predict_variables(fitted, blocks)
        (varied,) = np.nonzero(np.ptp(blurred[self._fitted], axis=0))
        blurred = blurred.take(varied, axis=1)
        axes = _find_principal_axes(blurred[self._fitted], rng)
        if axes is None:
            return blurred, ((n_levels <= _MOST_LEVELS) & ~binary)[varied]
        return blurred @ axes, np.zeros(MOST_DIMS, bool)

    def _apply_metric(self, rows: Rows) -> Rows:
        if self._metric.whitening is not None:
            return rows @ self._metric.whitened_axes()
        if self._metric.feature_weights is not None:
            rows = csr_array(rows * self._gains) if isinstance(rows, csr_array) else rows * self._gains
        if self._metric.kind != "cosine":
            return rows
        if isinstance(rows, csr_array):
            return csr_array(rows / np.maximum(sparse_norm(rows, axis=1), 1e-300)[:, None])
        rows = rows / np.maximum(np.fmax.reduce(np.abs(rows), axis=1), 1e-37)[:, None]  # so that no square overflows
        return rows / np.maximum(np.sqrt(np.nansum(np.square(rows), axis=1)), 1e-37)[:, None]

    def _rescale(self, rows: Rows) -> Rows:
        """Return the float32 images of `rows`. Sparse ones are not centred."""
        images = self._apply_metric(rows)
        if isinstance(images, csr_array):
            return (images / self.scale).astype(np.float32)
        with np.errstate(over="ignore"):
            images = images - self._centre.astype(images.dtype)
            images /= self.scale
        return images.clip(-_FARTHEST, _FARTHEST, out=images).astype(np.float32, copy=False)

    def _project(self, images: Rows) -> np.ndarray:
        if self._axes is not None:
            return images @ self._axes
        return images.toarray() if isinstance(images, csr_array) else np.ascontiguousarray(images)


def _find_centre_and_scale(rows: Rows) -> tuple[np.ndarray, float]:
    """Return each feature's median, or 0 for sparse rows, and a typical row's largest offset from that."""
    if isinstance(rows, csr_array):
        return np.zeros(rows.shape[1]), float(np.abs(rows.data).max(initial=0)) or 1.0
    ordered = np.sort(rows, axis=0)
    centre = np.nan_to_num(ordered[(~np.isnan(rows)).sum(0) // 2, np.arange(rows.shape[1])])
    offsets = np.fmax.reduce(np.abs(rows - centre), axis=1)
    return centre, float(np.median(offsets[offsets > 0])) if (offsets > 0).any() else 1.0


def _fill_missing(images: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Replace `missing` values by their regression on the other features, and return which rows have enough of those.

    That is at least half as much of the variance as the median row has.
    """
    images[missing] = 0
    (incomplete,) = np.nonzero(missing.any(1))
    fitted = images[:: -(-len(images) // _FITTED_ROWS)].clip(-_OUTLIER_RADIUS, _OUTLIER_RADIUS)
    spreads = fitted.std(0)
    if images.shape[1] <= _MOST_MODELLED_FEATURES:
        means, units = fitted.mean(0), np.where(spreads > 0, spreads, 1)
        precision = _estimate_precision((fitted - means) / units)
        scores, holes = (images[incomplete] - means) / units, missing[incomplete]
        rates = holes / np.maximum(holes @ np.abs(precision), 1e-6)  # Jacobi steps, damped so that they converge
        for _ in range(6):
            scores -= rates * (scores @ precision)
        images[incomplete] = np.where(holes, scores * units + means, images[incomplete])
    known = ~missing @ np.square(spreads)
    return known >= np.median(known) / 2


def _copy_from_donors(images: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Return `images` with the `missing` values of each row taken from the nearest of the most complete rows.

    This is hot-deck imputation. Regression puts all rows that lack one feature on a plane, which would be a group.
    """
    n_missing = missing.sum(1)
    donors = images[n_missing <= np.quantile(n_missing, 0.2)][:_MOST_DONORS]
    (incomplete,) = np.nonzero(n_missing)
    partial = np.where(missing[incomplete], np.float32(np.nan), images[incomplete])
    nearest, images = PointIndex(donors, Metric()).units(partial)[:, 0], images.copy()
    images[incomplete] = np.where(missing[incomplete], donors[nearest], partial)
    return images


def _estimate_precision(scores: np.ndarray) -> np.ndarray:
    """Return the inverse of the ridged covariance of z-`scores`. The ridge grows with the features for each row."""
    n_rows, n_features = scores.shape
    ridge = 0.02 + n_features / n_rows
    return np.linalg.inv(scores.T @ scores / np.float64(n_rows) + ridge * np.eye(n_features)).astype(np.float32)


def _count_levels(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's number of different values, and the median step between them."""
    gaps = np.nan_to_num(np.diff(np.sort(rows.T, axis=1), axis=1, append=np.nan))
    counts = np.count_nonzero(gaps, axis=1)
    gaps.sort(axis=1)
    return counts + 1, gaps[np.arange(len(gaps)), -1 - counts // 2]


def _find_variables(rows: np.ndarray, binary: np.ndarray) -> list[list[int]]:
    """Group the `binary` features into variables: a run of them of which no row has two is one, coded one-hot."""
    is_set = rows > np.fmin.reduce(rows, axis=0)
    variables: list[list[int]] = []
    covered = is_set[:, 0]
    for feature in np.flatnonzero(binary).tolist():
        if variables and not (covered & is_set[:, feature]).any():
            variables[-1].append(feature)
            covered = covered | is_set[:, feature]
        else:
            variables.append([feature])
            covered = is_set[:, feature]
    return variables


def _predict_variables(rows: np.ndarray, variables: list[list[int]]) -> np.ndarray:
    """Return the coefficients, shape (n_features, n_predicted), that predict each variable from all other features.

    Two-fold cross-validation sets each variable's shrinkage, which is total unless the prediction is significant.
    """
    spreads = np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1)
    scores = (rows - rows.mean(0)) / spreads

    def regress(scores: np.ndarray) -> np.ndarray:
        precision, coefficients = _estimate_precision(scores), np.zeros((len(spreads), len(spreads)), np.float32)
        for own in variables:
            coefficients[:, own] = -np.linalg.solve(precision[np.ix_(own, own)], precision[own]).T * spreads[own]
            coefficients[np.ix_(own, own)] = 0
        return coefficients

    halves = scores[::2], scores[1::2]
    predicted = np.r_[halves[0] @ regress(halves[1]), halves[1] @ regress(halves[0])]
    products, coefficients = predicted * (np.concatenate(halves) * spreads), regress(scores) / spreads[:, None]
    for own in variables:
        by_row = products[:, own].sum(1)
        # The two folds' sums are correlated, which doubles the variance of their total.
        significant = by_row.sum() > _SIGNIFICANT_Z * np.sqrt(2 * np.square(by_row - by_row.mean()).sum())
        coefficients[:, own] *= min(1, by_row.sum() / np.square(predicted[:, own]).sum()) if significant else 0
    return coefficients[:, [feature for own in variables for feature in own]]


def _find_principal_axes(rows: Rows, rng: np.random.Generator) -> np.ndarray | None:
    """Return an orthonormal basis, shape (n_features, MOST_DIMS), by subspace iteration; None for narrower rows."""
    if rows.shape[1] <= MOST_DIMS:
        return None
    mean, axes = rows.mean(axis=0), rng.standard_normal((rows.shape[1], MOST_DIMS + 8), np.float32)
    for _ in range(3):
        scores = rows @ axes - mean @ axes
        axes = np.linalg.qr(rows.T @ scores)[0]
    scores = rows @ axes - mean @ axes
    return np.ascontiguousarray(axes @ np.linalg.eigh(scores.T @ scores)[1][:, : -MOST_DIMS - 1 : -1])
