"""The kinds of distance that kernels know, and the arithmetic that they share.

Each kind is a class of its own, and so a Numba type of its own. A kernel that takes a kind is therefore compiled for
each one separately, when it is first used, and tests such as ``is_euclidean(kind)`` cost nothing at run time.
"""

from typing import Any, NamedTuple

from numba import types

from somatlas._core.simd.codegen import intrinsic
from somatlas._core.simd.jit import inlined
from somatlas._core.simd.vectors import Vector, absolute, fma, greatest, maximum, total, where


class DistanceKind(NamedTuple):
    code: int


class Euclidean(DistanceKind): ...


class Manhattan(DistanceKind): ...


class Chebyshev(DistanceKind): ...


class Cosine(DistanceKind): ...


class Tanimoto(DistanceKind): ...


class Precomputed(DistanceKind):
    """Distances that Python works out, with the user's function."""


EUCLIDEAN, MANHATTAN, CHEBYSHEV = NORMS = Euclidean(0), Manhattan(1), Chebyshev(2)
COSINE, TANIMOTO = RATIOS = Cosine(3), Tanimoto(4)  # these need the lengths of the row and the unit
PRECOMPUTED = Precomputed(5)


def _make_predicate(*kinds: DistanceKind) -> Any:
    """Return a function for kernels that tells, at compile time, whether its argument is one of `kinds`."""

    @intrinsic
    def predicate(_: Any, kind: Any) -> Any:
        answer = kind.instance_class in map(type, kinds)
        return types.boolean(kind), lambda context, *_: context.get_constant(types.boolean, answer)

    return predicate


is_euclidean = _make_predicate(EUCLIDEAN)
is_manhattan = _make_predicate(MANHATTAN)
is_chebyshev = _make_predicate(CHEBYSHEV)
is_cosine = _make_predicate(COSINE)
is_tanimoto = _make_predicate(TANIMOTO)
is_norm = _make_predicate(*NORMS)
is_ratio = _make_predicate(*RATIOS)


@inlined
def accumulate(kind: DistanceKind, sums: Vector, offsets: Vector, weighted: Vector) -> Vector:
    """Add one feature to running distances, given its differences without and with the feature's weight.

    Under any kind but Manhattan's and Chebyshev's, the sums are of squares.
    """
    if is_manhattan(kind):
        return sums + absolute(weighted)
    if is_chebyshev(kind):
        return maximum(absolute(weighted), sums)
    return fma(weighted, offsets, sums)


@inlined
def reduce_lanes(kind: DistanceKind, sums: Vector) -> float:
    """Combine the lanes of `accumulate`, if they hold different features of one pair of points."""
    return greatest(sums) if is_chebyshev(kind) else total(sums)


@inlined
def compute_tanimoto(sq_distances: Vector, unit_sq_norms: Vector, row_sq_norm: float) -> Vector:
    """Return Tanimoto's distance as ``2|x - w|² / (|x - w|² + |w|² + |x|²)``, a form that does not cancel."""
    return where(sq_distances == 0.0, sq_distances, sq_distances * 2.0 / (sq_distances + unit_sq_norms + row_sq_norm))


@inlined
def missing_value_factor(kind: DistanceKind, n_features: int, n_observed: int) -> float:
    """Return the factor on a squared distance that scales a sum over the observed features up to all of them."""
    ratio = n_features / n_observed
    if is_euclidean(kind):
        return ratio
    return ratio * ratio if is_manhattan(kind) else 1.0
