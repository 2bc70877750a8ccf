"""The output layer of an RBF network: its weights, and the ridge penalty and the spread with the lowest GCV.

For each spread, the design matrix H and the targets Y are reduced to the R of a QR factorization of [H, Y], block by
block (TSQR). R keeps all their inner products, so every fit needs only R. The normal equations would be quicker, but
round away the small penalties that broad Gaussians call for.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, qr, solve_triangular

from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import map_in_threads

SPREADS = tuple(step / 10 for step in range(1, 51))
_COARSE_SPREADS = (0, 1, 3, 6, 11, 19, 31, 49)  # indices into SPREADS
_MIN_PENALTY, _MAX_PENALTY = 1e-12, 1e6
_N_STARTS, _MAX_STEPS, _TOLERANCE = 10, 100, 1e-3  # of the penalty's re-estimation
_PATIENCE = 3  # steps of forward selection without a lower GCV
_COLLINEAR = 1e-18  # the share of its squared norm that is left of a column which the chosen ones span
_MIN_EXPONENT = -230.0  # the squares of lower activations are subnormal, and slow


class DesignBlock(NamedTuple):
    """Some rows, before a spread is chosen."""

    sq_distances: np.ndarray  # (n_centers, n_rows), with each feature in units of its range
    targets: np.ndarray  # (n_targets, n_rows)
    weights: np.ndarray  # (n_rows,)


class DesignFactor(NamedTuple):
    """The R of [H, Y] at one spread, with each row times the root of its weight."""

    spread: float
    r: np.ndarray  # upper triangular, with n_centers + n_targets columns
    n_centers: int
    n_rows: float  # the sum of their weights


class OutputLayer(NamedTuple):
    spread: float
    centers: np.ndarray  # (n_used,): indices among the candidates
    weights: np.ndarray  # (n_used, n_targets)
    penalties: np.ndarray  # (n_targets,)
    gcv: np.ndarray  # (n_targets,)

    @property
    def loss(self) -> float:
        """The sum of the targets' log GCV, in which no target's unit matters."""
        return float(np.log(np.maximum(self.gcv, 1e-300)).sum())


def activate(sq_distances: np.ndarray, spread: float, out: np.ndarray) -> np.ndarray:
    """Write the Gaussians ``exp(-sq_distances / spread**2)`` into `out`."""
    with np.errstate(over="ignore"):
        np.multiply(sq_distances, -1 / min(max(spread, 1e-100), 1e100) ** 2, out=out)
    return np.exp(np.maximum(out, _MIN_EXPONENT, out=out), out=out)


def factorize(blocks: Iterable[DesignBlock], spread: float) -> DesignFactor:
    """Sequential TSQR: stack each block below the R so far, and factorize again."""
    r, n_rows = np.empty((0, 0)), 0.0
    for sq_distances, targets, weights in blocks:
        n_centers, n_held = len(sq_distances), len(r)
        stack = np.empty((n_centers + len(targets), n_held + len(weights)))  # transposed, as LAPACK takes it
        stack[:, :n_held] = r.T if n_held else 0
        activate(sq_distances, spread, stack[:n_centers, n_held:])
        stack[n_centers:, n_held:] = targets
        if (weights != 1).any():
            stack[:, n_held:] *= np.sqrt(weights)
        r = _compute_r(stack.T)
        n_rows += float(weights.sum())
    return DesignFactor(spread, r, n_centers, n_rows)


def factorize_parts(parts: Sequence[Iterable[DesignBlock]], spread: float, n_threads: int, cost: float) -> DesignFactor:
    """Parallel TSQR: a thread factorizes each part, and their factors are merged in order."""
    factors = (
        factor
        for first in range(0, len(parts), n_threads)
        for factor in map_in_threads(partial(factorize, spread=spread), parts[first:][:n_threads], n_threads, cost)
    )
    whole = next(factors)
    for factor in factors:
        whole = whole._replace(r=_compute_r(np.vstack([whole.r, factor.r])), n_rows=whole.n_rows + factor.n_rows)
    return whole


def _compute_r(matrix: np.ndarray) -> np.ndarray:
    return qr(matrix, overwrite_a=True, mode="raw", check_finite=False)[1]


def fit_ridge(factor: DesignFactor, caution: float, penalty: float | None, shared_penalty: bool) -> OutputLayer:
    """Ridge regression on all centres, by one SVD. GCV counts each degree of freedom `caution` times."""
    n_centers = factor.n_centers
    design, targets = np.hsplit(factor.r, [n_centers])
    u, s, vt = np.linalg.svd(design[:n_centers], full_matrices=False)
    projections = u.T @ targets[:n_centers]
    squares = np.square(projections).T.copy()
    residuals = np.square(targets[n_centers:]).sum(0)
    if shared_penalty:
        squares, residuals = squares.mean(0, keepdims=True), residuals.mean(keepdims=True)
    best = [
        _minimize_gcv(s**2, square, residual, factor.n_rows / caution, penalty or 0.0)
        for square, residual in zip(squares, residuals, strict=True)
    ]
    penalties, gcv = np.resize(best, (targets.shape[1], 2)).T
    weights = vt.T @ (projections * s[:, None] / (s[:, None] ** 2 + penalties))
    return OutputLayer(factor.spread, np.arange(n_centers), weights, penalties, gcv / caution)


@kernel
def _minimize_gcv(
    eigenvalues: np.ndarray, squares: np.ndarray, residual: float, n_rows: float, fixed: float
) -> tuple[float, float]:
    """Return the best penalty and its GCV, by Orr's fixed-point iteration from 1e-1, ..., 1e-10; or `fixed` if not 0.

    `eigenvalues` are H's squared singular values, `squares` the target's squared projections on their left singular
    vectors, and `residual` its squared norm outside their span.
    """
    if fixed > 0:
        return fixed, _step_penalty(eigenvalues, squares, residual, n_rows, fixed)[1]
    best_penalty, best_gcv = _MAX_PENALTY, np.inf
    for start in range(_N_STARTS):
        penalty = 0.1 ** (start + 1)
        for _ in range(_MAX_STEPS):
            previous = penalty
            penalty = _step_penalty(eigenvalues, squares, residual, n_rows, previous)[0]
            penalty = min(max(penalty, _MIN_PENALTY), _MAX_PENALTY)
            if abs(penalty - previous) < _TOLERANCE * previous:
                break
        gcv = _step_penalty(eigenvalues, squares, residual, n_rows, penalty)[1]
        if gcv < best_gcv:
            best_penalty, best_gcv = penalty, gcv
    return best_penalty, best_gcv


@inlined
def _step_penalty(
    eigenvalues: np.ndarray, squares: np.ndarray, residual: float, n_rows: float, penalty: float
) -> tuple[float, float]:
    """Return Orr's next penalty and this one's GCV, where A = H'H + penalty I, P = I - H inv(A) H', a = weights."""
    error = residual  # |Py|**2
    freedom = n_rows - len(eigenvalues)  # trace(P)
    trace = 0.0  # trace(inv(A) - penalty inv(A)**2)
    norm = 0.0  # a' inv(A) a
    for k in range(np.uintp(len(eigenvalues))):
        inverse = 1 / (eigenvalues[k] + penalty)
        shrinkage = penalty * inverse
        term = eigenvalues[k] * inverse * inverse
        error += shrinkage * shrinkage * squares[k]
        freedom += shrinkage
        trace += term
        norm += term * inverse * squares[k]
    if not freedom > 0:
        return 10 * penalty, np.inf
    return error * trace / (norm * freedom) if norm > 0 else _MAX_PENALTY, n_rows * error / freedom**2


def fit_forward(factor: DesignFactor, caution: float) -> OutputLayer:
    """Forward selection by orthogonal least squares (modified Gram-Schmidt), without a penalty, while GCV falls."""
    spread, r, n_centers, n_rows = factor
    design, targets = np.hsplit(r, [n_centers])
    columns, errors = np.asfortranarray(design), targets.copy()
    min_norms = np.maximum(_COLLINEAR * np.einsum("ij,ij->j", columns, columns), 1e-100)
    target_weights = 1 / np.maximum(np.square(targets).sum(0), 1e-300)
    zeros = np.zeros(targets.shape[1])
    best = OutputLayer(spread, np.zeros(1, np.intp), zeros[None], zeros, 1 / target_weights / n_rows)
    n_best = 0
    chosen: list[int] = []
    loadings, projections = [], []
    while len(chosen) < min(*columns.shape, n_rows / caution - 1) and len(chosen) - n_best < _PATIENCE:
        sq_norms = np.einsum("ij,ij->j", columns, columns)
        gains = np.square(columns.T @ errors) @ target_weights / np.maximum(sq_norms, min_norms)
        center = int(np.where(sq_norms > min_norms, gains, -1).argmax())
        if not sq_norms[center] > min_norms[center]:
            break
        axis = columns[:, center] / np.sqrt(sq_norms[center])
        chosen.append(center)
        loadings.append(axis @ columns)
        projections.append(axis @ errors)
        columns = blas.dger(-1, axis, loadings[-1], a=columns, overwrite_a=True)
        errors -= np.outer(axis, projections[-1])
        layer = best._replace(gcv=n_rows * np.square(errors).sum(0) / (n_rows - caution * len(chosen)) ** 2)
        if layer.loss < best.loss:
            best, n_best = layer, len(chosen)
    if not n_best:
        return best
    weights = solve_triangular(np.array(loadings)[:n_best, chosen[:n_best]], np.array(projections[:n_best]))
    return best._replace(centers=np.array(chosen[:n_best]), weights=weights)


def bisect_spreads(fit_best: Callable[[Sequence[float]], OutputLayer]) -> OutputLayer:
    """Coarse-to-fine search of `SPREADS`: try eight, then halve the intervals on either side of the best so far."""
    tried = set(_COARSE_SPREADS)
    best = fit_best([SPREADS[i] for i in _COARSE_SPREADS])
    while True:
        index = SPREADS.index(best.spread)
        below = max((i for i in tried if i < index), default=index)
        above = min((i for i in tried if i > index), default=index)
        midpoints = {(below + index) // 2, (index + above + 1) // 2} - tried
        if not midpoints:
            return best
        tried |= midpoints
        best = min(best, fit_best([SPREADS[i] for i in sorted(midpoints)]), key=lambda layer: layer.loss)
