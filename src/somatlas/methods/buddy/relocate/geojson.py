"""A plan as GeoJSON: the sites as points, and the moves as lines along their great circles."""

import json
import math
from typing import Any

import numpy as np
import polars as pl

from somatlas.io.output.write import as_text, number_types, with_types
from somatlas.io.tables.table import named_frame
from somatlas.methods.buddy.k_median import rein_in
from somatlas.methods.buddy.space import Space

_LONGEST_SEGMENT = math.radians(1)
_EARTH = Space(True)


def site_points(sites: pl.DataFrame, ends: np.ndarray, typed: bool) -> dict[str, Any]:
    """Each row of `sites` at its new place."""
    return _collection(sites, [{"type": "Point", "coordinates": end[::-1]} for end in ends.tolist()], typed)


def move_lines(sites: pl.DataFrame, starts: np.ndarray, ends: np.ndarray, order: np.ndarray, typed: bool) -> Any:
    """The rows of `sites` that `order` lists, each from its old place to its new one."""
    lines = [_cut(_great_circle(starts[site], ends[site])) for site in order]
    return _collection(sites[order], [{"type": "MultiLineString", "coordinates": parts} for parts in lines], typed)


def dumps(collection: dict[str, Any]) -> bytes:
    return json.dumps(collection, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _collection(rows: pl.DataFrame, geometries: list[dict[str, Any]], typed: bool) -> dict[str, Any]:
    rows = rows if typed else with_types(rows, number_types(rows))
    plain = named_frame([as_text(c) if c.dtype == pl.Binary or c.dtype.is_object() else c for c in rows], rows.columns)
    features = [
        {"type": "Feature", "geometry": geometry, "properties": properties}
        for geometry, properties in zip(geometries, json.loads(plain.write_json()), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _great_circle(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Points along the way, as (longitude, latitude). Programs draw straight lines between them."""
    home, goal = _EARTH.places(np.stack([start, end]))
    length = float(_EARTH.between(home, goal))
    steps = np.linspace(0, length, 1 + math.ceil(length / _LONGEST_SEGMENT))[1:-1]
    places = np.tile(goal, (len(steps), 1))
    for i, step in enumerate(steps):
        rein_in(places[i : i + 1], home[None], step, True)
    return np.r_[[start], _EARTH.coordinates(places).round(6), [end]][:, ::-1]


def _cut(line: np.ndarray) -> list[list[list[float]]]:
    """Cut a line where it crosses the date line, or it would be drawn the long way round the world."""
    parts = [[line[0].tolist()]]
    for (last_x, last_y), (x, y) in zip(line[:-1].tolist(), line[1:].tolist(), strict=True):
        if abs(x - last_x) > 180:
            edge = math.copysign(180, last_x)
            crossing = round(last_y + (y - last_y) * (edge - last_x) / ((x + 2 * edge - last_x) or 1), 6)
            parts[-1].append([edge, crossing])
            parts.append([[-edge, crossing]])
        parts[-1].append([x, y])
    return parts
