"""The world's coastlines and borders, from Natural Earth (1:50m, public domain), to within about 2 km.

tools/make_outlines.py makes their file. No line crosses the date line, and no edge is much over a degree long.
"""

from collections.abc import Callable
from importlib.resources import files

import numpy as np

_STEPS_PER_DEGREE = 100


def clip_outlines(is_inside: Callable[[np.ndarray], np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    """Return the parts of the `coasts` and the `borders` in a region, as assets/outlines.js reads them.

    `is_inside` takes (latitude, longitude) in degrees, (n, 2), with longitudes from -180 to 180, and returns a mask.
    Each result has `steps`, (n_vertices, 2), the differences from vertex to vertex in hundredths of a degree, and the
    `starts` of its lines among them.
    """
    outlines = {}
    with files(__package__).joinpath("assets", "outlines.npz").open("rb") as stream, np.load(stream) as stored:
        for name in ("coasts", "borders"):
            vertices, lengths = stored[name].cumsum(0), stored[f"{name}_lengths"]
            (kept,) = np.nonzero(is_inside(vertices / _STEPS_PER_DEGREE))
            is_start = np.isin(kept, lengths.cumsum()) | (np.diff(kept, prepend=-2) > 1)
            outlines[name] = {"steps": np.diff(vertices[kept], axis=0, prepend=0), "starts": np.flatnonzero(is_start)}
    return outlines
