"""Rebuild the coastlines and borders of the pages from Natural Earth's 1:50m countries (public domain).

    apt-get download r-cran-rnaturalearthdata && dpkg-deb -x r-cran-rnaturalearthdata*.deb unpacked
    pip install rdata scipy shapely
    python tools/make_outlines.py unpacked/usr/lib/R/site-library/rnaturalearthdata/data

An edge that two countries share is a border, and any other a coast.
"""

import lzma
import sys
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import rdata
import shapely
from scipy.spatial import KDTree

TARGET = Path(__file__).parents[1] / "src/somatlas/page/assets/outlines.npz"
STEPS_PER_DEGREE, TOLERANCE = 100, 0.015  # the tolerance is in degrees


def read_countries(folder):
    """An R lazy-load database is an index of offsets, and objects that are each a length, a letter and raw LZMA2."""
    start, length = rdata.read_rds(folder / "Rdata.rdx")["variables"]["countries50"]
    packed = (folder / "Rdata.rdb").read_bytes()[start + 5 : start + length]
    content = lzma.decompress(packed, lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2}])
    return rdata.conversion.convert(rdata.parser.parse_data(content, extension=".rds"), default_encoding="utf-8")


def is_cut(edge):
    """Whether the edge only closes a polygon along the date line or the pole."""
    return all(abs(x) > 179.99 for x, _ in edge) or any(y < -89 for _, y in edge)


def snap(rings):
    """Give vertices that differ only by rounding the same coordinates, so that neighbours' edges compare equal."""
    vertices = np.concatenate(rings)
    firsts = [min(close) for close in KDTree(vertices).query_ball_point(vertices, 1e-5)]
    return np.split(vertices[firsts], np.cumsum([len(ring) for ring in rings])[:-1])


def main(folder):
    rings = [np.asarray(ring.coords) for country in read_countries(folder).polygons for ring in country.Polygons]
    edges = Counter(tuple(sorted(edge)) for ring in snap(rings) for edge in pairwise(map(tuple, ring)))
    arrays = {}
    for name, is_shared in [("coasts", False), ("borders", True)]:
        chosen = [edge for edge, count in edges.items() if (count > 1) == is_shared and not is_cut(edge)]
        lines = shapely.line_merge(shapely.MultiLineString(chosen)).simplify(TOLERANCE).segmentize(1).geoms
        degrees = shapely.get_coordinates(list(lines))[:, ::-1]
        steps = np.diff(np.rint(degrees * STEPS_PER_DEGREE).astype(np.int32), axis=0, prepend=0)
        arrays |= {name: np.asfortranarray(steps), f"{name}_lengths": shapely.get_num_points(list(lines))}
    np.savez_compressed(TARGET, **arrays)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
