"""A codebook as a tree of bounding boxes. Its leaves are *tiles*: 4x4 patches of the grid, of 16 units each.

On a trained map, neighbours on the grid are close in feature space too, so their boxes are small and a row lies far
outside nearly all of them. The tree's layout therefore follows from the grid alone, and needs no sorting.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, aligned_empty, greatest, least, load, where

MAX_ROOTS = 4
_MAX_UNPRUNED_TILES = 6


class TreeLayout(NamedTuple):
    """Which units each tile holds, and which children each node has. Nodes are listed level by level; -1 is none."""

    tile_units: np.ndarray  # (n_tiles, 16), int32
    children: np.ndarray  # (n_nodes, fanout), int32: nodes, or from `first_lowest` on, tiles
    n_roots: int  # the first nodes
    first_lowest: int
    depth: int  # nodes on the way from a root to a tile, the root included


class BoxTree(NamedTuple):
    """The float32 tree. A node's 16 children lie across the lanes, and a lane without one holds infinity."""

    layout: TreeLayout
    boxes: np.ndarray  # (n_nodes, n_features, 2, 16): the lower and upper corners of each node's children
    tiles: np.ndarray  # (n_tiles, n_features, 16)
    # The batches of rows to search without pruning before it is tried again, and after its next failure. Threads
    # share the two, and a race costs only time.
    backoff: np.ndarray


@lru_cache(maxsize=64)
def lay_out_tree(shape: tuple[int, int], fanout: int, max_top: int) -> TreeLayout:
    """Group a grid's tiles into square patches of `fanout`, and those again, until at most `max_top` are left."""
    tile_units, shape = _cut_patches(shape, LANES)
    levels: list[np.ndarray] = []
    while shape[0] * shape[1] > max_top:
        level, shape = _cut_patches(shape, fanout)
        levels.insert(0, level)
    levels.insert(0, _cut_patches((1, shape[0] * shape[1]), fanout)[0])
    ends = np.cumsum([len(level) for level in levels]).tolist()
    for level, first_child in zip(levels[:-1], ends, strict=False):
        level[level >= 0] += first_child
    return TreeLayout(tile_units, np.concatenate(levels), ends[0], ends[-1] - len(levels[-1]), len(levels))


def _cut_patches(shape: tuple[int, int], size: int) -> tuple[np.ndarray, tuple[int, int]]:
    """Cut a grid into patches of 4 or 16 cells, square if it is wide enough. Returns their cells and their own grid."""
    rows, cols = shape
    side = math.isqrt(size)
    height = rows if 2 * rows <= side else size // cols if 2 * cols <= side else side
    width = size // height
    down, across = -(-rows // height), -(-cols // width)
    cells = np.full((down * height, across * width), -1, np.int32)
    cells[:rows, :cols] = np.arange(rows * cols).reshape(shape)
    return cells.reshape(down, height, across, width).swapaxes(1, 2).reshape(-1, size), (down, across)


def build_box_tree(points: np.ndarray, n_features: int, shape: tuple[int, int]) -> BoxTree:
    """Return the tree of padded float32 `points`, one for each unit of a grid of this `shape`."""
    layout = lay_out_tree(shape, LANES, MAX_ROOTS * LANES)
    n_tiles = len(layout.tile_units)
    memory = aligned_empty((n_tiles + 2 * len(layout.children), n_features, LANES))
    backoff = np.array([2**62 if n_tiles <= _MAX_UNPRUNED_TILES else 0, 0])
    tree = BoxTree(layout, memory[n_tiles:].reshape(-1, n_features, 2, LANES), memory[:n_tiles], backoff)
    _fill_tree(points, tree)
    return tree


@kernel
def _fill_tree(points: np.ndarray, tree: BoxTree) -> None:
    n_tiles, n_features, _ = tree.tiles.shape
    for tile in range(n_tiles):
        for lane in range(LANES):
            unit = tree.layout.tile_units[tile, lane]
            for feature in range(n_features):
                tree.tiles[tile, feature, lane] = points[unit, feature] if unit >= 0 else np.inf
    for node in range(len(tree.boxes) - 1, -1, -1):  # children come after their parents
        for lane in range(LANES):
            child = tree.layout.children[node, lane]
            for feature in range(n_features):
                low = high = np.float32(np.inf)
                if child >= 0:
                    if node >= tree.layout.first_lowest:
                        lows = highs = load(tree.tiles, (child, feature))
                    else:
                        lows, highs = load(tree.boxes, (child, feature, 0)), load(tree.boxes, (child, feature, 1))
                    low, high = least(lows), greatest(where(highs == np.inf, -np.inf, highs))
                tree.boxes[node, feature, 0, lane], tree.boxes[node, feature, 1, lane] = low, high
