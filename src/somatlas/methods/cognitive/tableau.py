"""The tableau: a map's labelled centres, set out in a small square in the order in which they lie."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

Tableau = tuple[tuple[str, ...], ...]


def tableau_of(positions: np.ndarray, names: Sequence[Any]) -> Tableau:
    """Give each of the centres at these (x, y) a cell of its own, as near as can be: 4x4 for 16. "" fills the rest."""
    side, extents = math.isqrt(len(names) - 1) + 1, np.ptp(positions, axis=0)
    places = (positions - positions.min(0)) * (side - 1) / np.where(extents > 0, extents, 1)
    cells = np.full(side * side, "", object)
    centres, taken = linear_sum_assignment(cdist(places[:, ::-1], list(np.ndindex(side, side)), "sqeuclidean"))
    cells[taken] = [str(names[centre]) for centre in centres]
    return tuple(map(tuple, cells.reshape(side, side)))


def canonical(tableau: Any) -> Tableau:
    """The first in alphabetical order of the eight turns and mirror images of a tableau.

    Examples
    --------
    >>> canonical([["d", "b"], ["c", "a"]])
    (('a', 'b'), ('c', 'd'))
    """
    cells = np.array(tableau, object)
    return min(tuple(map(tuple, np.rot90(side, turns))) for side in (cells, cells.T) for turns in range(4))


def are_types(names: Any) -> bool:
    """Whether these are two or more Myers-Briggs types, and nothing else."""
    return len(names) > 1 and all(re.fullmatch("[IE][NS][TF][JP]", str(name).upper()) for name in names)


def tableau_score(tableau: Any) -> float:
    """The mean number of letters in which Myers-Briggs types differ that share a side. 1 is the best.

    If so few types share no side, those that share a corner count. NaN for other labels.

    Examples
    --------
    >>> tableau_score([["INTJ", "INTP"], ["ENTJ", "ESFP"]])
    2.0
    """
    cells = np.array(tableau, object)
    pairs = _touching((side[1:], side[:-1]) for side in (cells, cells.T))
    pairs = pairs or _touching((side[1:, 1:], side[:-1, :-1]) for side in (cells, cells[::-1]))
    return _mean_difference(pairs) if pairs and are_types(cells[cells != ""]) else math.nan


def random_score(names: Sequence[str]) -> float:
    """The mean score of tableaux that hold these types in random order: 32/15 for all sixteen."""
    return _mean_difference(list(combinations(names, 2)))


def _touching(shifted: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[tuple[str, str]]:
    return [pair for these, those in shifted for pair in zip(these.flat, those.flat, strict=True) if all(pair)]


def _mean_difference(pairs: list[tuple[str, str]]) -> float:
    return sum(sum(map(str.__ne__, first.upper(), second.upper())) for first, second in pairs) / len(pairs)
