import numpy as np
import pytest

from somatlas.page.outlines import clip_outlines


def unpack(outline):
    return np.split(outline["steps"].cumsum(0) / 100, outline["starts"][1:])


@pytest.mark.parametrize(
    ("place", "near", "far"),
    [((58.64, -3.07), "coasts", "borders"), ((47.59, 7.59), "borders", "coasts")],
    ids=["John o' Groats", "Basel"],
)
def test_coasts_and_borders_pass_through_known_places(place, near, far):
    world = clip_outlines(lambda degrees: np.ones(len(degrees), bool))
    gaps = {name: np.abs(np.concatenate(unpack(lines)) - place).max(1).min() for name, lines in world.items()}
    assert gaps[near] < 0.1
    assert gaps[far] > 2


def test_a_line_ends_where_it_leaves_the_region():
    for outline in clip_outlines(lambda degrees: np.abs(degrees[:, 0] - 45) < 3).values():
        lines = unpack(outline)
        assert np.abs(np.concatenate(lines)[:, 0] - 45).max() < 3
        assert max(np.abs(np.diff(line, axis=0)).max(initial=0) for line in lines) < 1.02


def test_the_open_sea_has_no_lines():
    outlines = clip_outlines(lambda degrees: np.abs(degrees - [-45, -130]).max(1) < 2)
    assert [len(outline["starts"]) for outline in outlines.values()] == [0, 0]
