"""A plan as GeoJSON: the sites as points, and the moves as lines along their great circles."""

import json
import math

import numpy as np
import polars as pl

from somatlas.io.archive import State
from somatlas.io.output.write import as_text, rank_number_types, with_types
from somatlas.io.tables.table import make_frame
from somatlas.methods.buddy.geometry import Geometry
from somatlas.methods.buddy.k_median import clip_moves

_LONGEST_SEGMENT = math.radians(1)
_EARTH = Geometry(True)


def make_points(sites: pl.DataFrame, ends: np.ndarray, typed: bool) -> State:
    """Return each row of `sites` at its new (latitude, longitude), of which `ends` has one for each."""
    return _make_feature_collection(
        sites, [{"type": "Point", "coordinates": end[::-1]} for end in ends.tolist()], typed
    )


def make_lines(sites: pl.DataFrame, starts: np.ndarray, ends: np.ndarray, order: np.ndarray, typed: bool) -> State:
    """Return the rows of `sites` that `order` lists, each as a line from its start to its end."""
    lines = [_cut_at_date_line(_trace_great_circle(starts[site], ends[site])) for site in order]
    return _make_feature_collection(
        sites[order], [{"type": "MultiLineString", "coordinates": parts} for parts in lines], typed
    )


def dumps(collection: State) -> bytes:
    return json.dumps(collection, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _make_feature_collection(rows: pl.DataFrame, geometries: list[State], typed: bool) -> State:
    rows = rows if typed else with_types(rows, rank_number_types(rows))
    plain = make_frame([as_text(c) if c.dtype == pl.Binary or c.dtype.is_object() else c for c in rows], rows.columns)
    features = [
        {"type": "Feature", "geometry": geometry, "properties": properties}
        for geometry, properties in zip(geometries, json.loads(plain.write_json()), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _trace_great_circle(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return points along the way, (n, 2), as (longitude, latitude). Programs draw straight lines between them."""
    origin, target = _EARTH.to_positions(np.stack([start, end]))
    length = float(_EARTH.measure(origin, target))
    steps = np.linspace(0, length, 1 + math.ceil(length / _LONGEST_SEGMENT))[1:-1]
    positions = np.tile(target, (len(steps), 1))
    for i, step in enumerate(steps):
        clip_moves(positions[i : i + 1], origin[None], step, True)
    return np.r_[[start], _EARTH.to_coordinates(positions).round(6), [end]][:, ::-1]


def _cut_at_date_line(line: np.ndarray) -> list[list[list[float]]]:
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
