"""A codebook as a tree: tiles of 16 neighbouring units, boxes around 16 tiles, boxes around 16 boxes.

On a trained map, neighbours on the grid are close in feature space too, so their boxes are small and a row lies far
outside nearly all of them.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, aligned_empty, greatest, least, load, where

MOST_ROOTS = 4


class Tree(NamedTuple):
    """A node's 16 children lie across the lanes. A lane without a child holds infinity, which no search reaches."""

    n_roots: int  # the first boxes
    depth: int  # boxes on the way from a root to a tile, the root included
    boxes: np.ndarray  # (boxes, features, 2, 16): the lower and upper corners of each one's children
    children: np.ndarray  # (boxes, 16): boxes, or on the last level tiles
    tiles: np.ndarray  # (tiles, features, 16)
    units: np.ndarray  # (tiles, 16)
    # The batches of rows to scan in full before skipping is tried again, and after its next failure. Threads share
    # them, and a race costs only time.
    rest: np.ndarray


def build_tree(points: np.ndarray, n_features: int, shape: tuple[int, int]) -> Tree:
    """The tree of float32 `points`, one for each unit of a grid of this `shape`."""
    sizes, children, units = _outline(shape)
    lines = aligned_empty((2 * len(children) + len(units), n_features, LANES))
    boxes, tiles = lines[len(units) :].reshape(-1, n_features, 2, LANES), lines[: len(units)]
    tree = Tree(sizes[0], len(sizes), boxes, children, tiles, units, np.array([2**62 * (len(units) <= 6), 0]))
    _fill(points, tree, len(children) - sizes[-1])
    return tree


def patches(shape: tuple[int, int], size: int = LANES) -> tuple[np.ndarray, tuple[int, int]]:
    """Cut a grid into patches of 4 or 16 cells, square if it is wide enough. Returns their cells and their own grid."""
    (rows, cols), side = shape, math.isqrt(size)
    height = rows if 2 * rows <= side else size // cols if 2 * cols <= side else side
    width = size // height
    down, across = -(-rows // height), -(-cols // width)
    cells = np.full((down * height, across * width), -1, np.int32)
    cells[:rows, :cols] = np.arange(rows * cols).reshape(shape)
    return cells.reshape(down, height, across, width).swapaxes(1, 2).reshape(-1, size), (down, across)


@lru_cache(maxsize=32)
def _outline(shape: tuple[int, int]) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The number of boxes on each level, the boxes' children and the tiles' units."""
    units, shape = patches(shape)
    levels: list[np.ndarray] = []
    while shape[0] * shape[1] > MOST_ROOTS * LANES:
        level, shape = patches(shape)
        levels.insert(0, level)
    levels.insert(0, patches((1, shape[0] * shape[1]))[0])
    sizes = [len(level) for level in levels]
    for level, first_child in zip(levels[:-1], np.cumsum(sizes), strict=False):
        level[level >= 0] += first_child
    return sizes, np.concatenate(levels).view(np.uint32), units


@kernel
def _fill(points: np.ndarray, tree: Tree, first_lowest: int) -> None:
    n_tiles, n_features, _ = tree.tiles.shape
    for tile in range(n_tiles):
        for lane in range(LANES):
            unit = tree.units[tile, lane]
            for feature in range(n_features):
                tree.tiles[tile, feature, lane] = points[unit, feature] if unit >= 0 else np.inf
    for box in range(len(tree.boxes) - 1, -1, -1):
        for lane in range(LANES):
            child = np.int32(tree.children[box, lane])
            for feature in range(n_features):
                low = high = np.float32(np.inf)
                if child >= 0:
                    if box >= first_lowest:
                        lows = highs = load(tree.tiles, (child, feature))
                    else:
                        lows, highs = load(tree.boxes, (child, feature, 0)), load(tree.boxes, (child, feature, 1))
                    low, high = least(lows), greatest(where(highs == np.inf, -np.inf, highs))
                tree.boxes[box, feature, 0, lane], tree.boxes[box, feature, 1, lane] = low, high
