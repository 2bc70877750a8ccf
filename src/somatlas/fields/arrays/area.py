"""The areas of a grid's cells on the sphere."""

import numpy as np

from somatlas.errors import InputError
from somatlas.estimators.labelled import DataArray, is_geographic
from somatlas.io.words import quoted


def find_position(cells: DataArray, kind: str) -> DataArray | None:
    """Return the coordinate of the "latitude" or "longitude": the true one, if there is also that of a rotated grid."""
    found = [each for each in cells.coords.values() if each.ndim and is_geographic(each, kind)]
    return max(found, key=lambda each: each.ndim, default=None)


def measure_areas(cells: DataArray) -> DataArray | None:
    """Return the relative area of each of the `cells`, or None unless they are a grid with a latitude."""
    latitude, longitude = find_position(cells, "latitude"), find_position(cells, "longitude")
    if latitude is None:
        return None
    degrees = latitude.values.astype(np.float64)
    if latitude.ndim == 2 and longitude is not None and set(longitude.dims) == set(latitude.dims):
        areas = _measure_curvilinear(degrees, longitude.transpose(*latitude.dims).values.astype(np.float64))
    elif latitude.ndim == 1 and (longitude is None or longitude.dims != latitude.dims):  # otherwise they are stations
        if not (np.abs(degrees) <= 90.001).all():
            raise InputError(f"The latitude {quoted(latitude.name)} must lie within 90 degrees of the equator.")
        order, heights = np.argsort(degrees), np.empty(len(degrees))
        heights[order] = np.gradient(degrees[order])
        areas = np.cos(np.radians(degrees)).clip(0) * heights
    else:
        return None
    return cells.copy(data=latitude.variable.to_base_variable().copy(data=areas).set_dims(dict(cells.sizes)).values)


def _measure_curvilinear(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Return the area that the steps along the grid's two axes span, from the cross product of their vectors."""
    north, east = np.radians(latitudes), np.radians(longitudes)
    points = np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)
    areas = np.linalg.norm(np.cross(*np.gradient(points, axis=(0, 1))), axis=-1)
    return np.where(np.isnan(areas), np.nanmedian(areas), areas)  # some models give no position on land
