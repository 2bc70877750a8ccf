"""The tableau: a map's labelled centres, set out in a small square in the order in which they lie."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

Tableau = tuple[tuple[str, ...], ...]


def make_tableau(positions: np.ndarray, names: Iterable[object]) -> Tableau:
    """Match centres, at `positions` of shape (n, 2), to cells by minimum-cost assignment. "" fills the other cells."""
    side = math.isqrt(len(positions) - 1) + 1
    extents = np.ptp(positions, axis=0)
    scaled = (positions - positions.min(0)) * (side - 1) / np.where(extents > 0, extents, 1)
    cells = np.full(side * side, "", object)
    _, taken = linear_sum_assignment(cdist(scaled[:, ::-1], list(np.ndindex(side, side)), "sqeuclidean"))
    cells[taken] = list(map(str, names))
    return tuple(map(tuple, cells.reshape(side, side)))


def canonicalize(tableau: ArrayLike) -> Tableau:
    """Return the alphabetically first of a tableau's eight rotations and reflections."""
    cells = np.array(tableau, object)
    return min(tuple(map(tuple, np.rot90(side, turns))) for side in (cells, cells.T) for turns in range(4))


def are_myers_briggs(names: Collection[str]) -> bool:
    return len(names) > 1 and all(re.fullmatch("[IE][NS][TF][JP]", name.upper()) for name in names)


def score_tableau(tableau: ArrayLike) -> float:
    """The mean Hamming distance between Myers-Briggs types that share a side: 1 at best, and NaN for other labels.

    If so few types share no side, those that share a corner count.
    """
    cells = np.array(tableau, object)
    pairs = _pair_cells((side[1:], side[:-1]) for side in (cells, cells.T))
    pairs = pairs or _pair_cells((side[1:, 1:], side[:-1, :-1]) for side in (cells, cells[::-1]))
    return _mean_hamming(pairs) if pairs and are_myers_briggs(cells[cells != ""]) else math.nan


def score_random_tableau(names: Sequence[str]) -> float:
    """The expected score of these types in random order: 32/15 for all sixteen."""
    return _mean_hamming(list(combinations(names, 2)))


def _pair_cells(shifted: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[tuple[str, str]]:
    return [pair for these, those in shifted for pair in zip(these.flat, those.flat, strict=True) if all(pair)]


def _mean_hamming(pairs: list[tuple[str, str]]) -> float:
    return sum(sum(map(str.__ne__, first.upper(), second.upper())) for first, second in pairs) / len(pairs)
