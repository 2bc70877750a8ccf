"""The part of the world whose coastlines and borders a plan's page holds."""

import numpy as np

from somatlas.methods.buddy.geometry import Geometry
from somatlas.page.outlines import clip_outlines

_MARGIN = 4  # the region's radius, in distances from the middle to the farthest place
_MIN_REGION = 0.05  # radians from the middle
_MAX_REGION = 1.75  # radians from the middle, beyond which a regional map's projection is no use
_WIDEST_REGION = np.radians(69)  # just short of where relocate-projection.js turns to a map of the world


def select_outlines(coordinates: np.ndarray) -> dict[str, dict[str, np.ndarray]]:
    """Return the coasts and the borders around these places, (n, 2), as `clip_outlines` does."""
    earth = Geometry(True)
    positions = earth.to_positions(coordinates)
    middle = earth.to_positions(earth.to_coordinates(positions.sum(0)[None]))
    reach = earth.measure(positions, middle).max()
    radius = np.clip(_MARGIN * reach, _MIN_REGION, _MAX_REGION) if reach < _WIDEST_REGION else np.inf
    return clip_outlines(lambda degrees: earth.measure(earth.to_positions(degrees), middle) <= radius)
