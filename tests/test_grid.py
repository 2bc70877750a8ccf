import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from somatlas.grid import Grid


@pytest.mark.parametrize(("shape", "topology", "wrap"), reference.GRIDS)
def test_geometry_equals_the_reference(shape, topology, wrap):
    grid, adjacent = Grid(shape, topology, wrap), reference.adjacency(shape, topology, wrap)
    assert_allclose(grid.positions, reference.positions(shape, topology))
    assert_array_equal(grid.adjacency.toarray(), adjacent)
    assert_array_equal((grid.neighbors >= 0).sum(1), adjacent.sum(1))
    first, second = np.indices(adjacent.shape)
    assert_array_equal(grid.apart(first, second), ~adjacent & (first != second))


@pytest.mark.parametrize(("shape", "n_pairs"), [((4, 4), 33), ((3, 5), 30), ((5, 3), 30)])
def test_hexagonal_neighbours_are_one_step_apart(shape, n_pairs):
    grid = Grid(shape)
    first, second = grid.adjacency.nonzero()
    assert len(first) == 2 * n_pairs
    assert_allclose(np.linalg.norm(grid.positions[first] - grid.positions[second], axis=1), 1)
    assert grid.positions[shape[1], 0] == 0.5  # odd rows shift right


@pytest.mark.parametrize("topology", ["hexagonal", "rectangular"])
def test_directions_lead_to_the_neighbours(topology):
    grid = Grid((5, 4), topology)
    unit, side = np.nonzero(grid.neighbors >= 0)
    assert_allclose(
        grid.positions[unit] + grid.directions[side], grid.positions[grid.neighbors[unit, side]], atol=1e-12
    )


def test_hexagonal_torus():
    assert_array_equal(Grid((4, 6), wrap="torus").adjacency.sum(1), 6)
    with pytest.raises(ValueError, match="even number of rows"):
        Grid((5, 6), wrap="torus")


@pytest.mark.parametrize("shape", [(0, 3), (3, -1), (2.5, 2), (3,), 9, "3x3", (2, 2, 2), (True, 2)])
def test_impossible_shapes(shape):
    with pytest.raises(ValueError, match="two positive whole numbers"):
        Grid(shape)
