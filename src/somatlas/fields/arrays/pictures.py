"""Each unit's prototype as a picture of its own: a map with coastlines, a curve, or an image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize

from somatlas.errors import InputError, Parameter
from somatlas.estimators.labelled import DataArray, is_geographic
from somatlas.fields.arrays.area import find_position
from somatlas.fields.arrays.layout import UNIT
from somatlas.fields.arrays.netcdf import name_quantity
from somatlas.page.outlines import clip_outlines
from somatlas.plot.canvas import BLUE, INK, LITERAL

_NO_VALUE, _OTHERS = "#dcdad3", "#d3d5d9"
_MOST_BEHIND = 30  # the other units' curves are drawn behind each, if they are no more
_PROPORTIONS = 0.6, 3.2  # a flatter or a taller map is stretched
_MOST_DOTS = 36  # along a side, of those that mark significance


@dataclass
class Pictures:
    """The units' `values`, as (n_units, n_x) or (n_units, n_y, n_x), and what they are drawn against.

    The `kind` is "curve", "image", "map" or "stations". For the last two, `x` and `y` are longitudes and latitudes.
    `marks`, of the shape of `values`, are the cells to stipple.
    """

    values: np.ndarray
    kind: str
    x: np.ndarray
    y: np.ndarray | None = None
    label: str = ""
    x_label: str = ""
    is_anomaly: bool = False
    marks: np.ndarray | None = None
    rises: bool = False  # whether an image's y runs up

    @classmethod
    def of_array(cls, array: DataArray, is_anomaly: bool, marks: DataArray | None = None) -> Self:
        """Return the pictures of a labelled array of units. Of further dimensions, the first entry is drawn."""
        label = _name_with_units(array)
        for dim in list_extra_dims(array):
            label += f", {dim} {array[dim].values[0]}"
            array, marks = array.isel({dim: 0}), None if marks is None else marks.isel({dim: 0})
        if array.ndim == 1:
            raise InputError(f"{name_quantity(array)} is one number for each unit, and makes no picture.")
        latitude, longitude = find_position(array, "latitude"), find_position(array, "longitude")
        if latitude is not None and longitude is not None:
            dims = [*dict.fromkeys([*latitude.dims, *longitude.dims])]
            x, y = longitude.transpose(*dims, missing_dims="ignore").values, latitude.values
            x = _unwrap(x.astype(np.float64))
            kind = "stations" if len(dims) == 1 else "map"
        else:
            dims = sorted(array.dims[1:], key=lambda dim: dim == "x" or is_geographic(array[dim], "longitude"))
            x, y = (array[dim].values for dim in (dims[-1], dims[0]))
            kind = "curve" if len(dims) == 1 else "image"
        order: dict[str, np.ndarray] = {}
        if x.ndim == 1 and x.dtype.kind in "iuf" and kind != "stations":
            order[dims[-1]] = np.argsort(x, kind="stable")
            x = x[order[dims[-1]]]
        if len(dims) == 2 and y.ndim == 1 and y.dtype.kind in "iuf":
            order[dims[0]] = np.argsort(y, kind="stable")
            y = y[order[dims[0]]]
        values, stippled = (
            each if each is None else each.isel(order).transpose(UNIT, *dims).values for each in (array, marks)
        )
        across, down = array[dims[-1]], array[dims[0]]
        x_label = _name_with_units(across)
        rises = dims[0] in array.coords and down.dtype.kind == "f" and down.attrs.get("positive") != "down"
        return cls(np.asarray(values, np.float64), kind, x, y, label, x_label, is_anomaly, stippled, rises)

    @classmethod
    def of_codebook(cls, codebook: np.ndarray, row_shape: tuple[int, ...], x: Any, is_anomaly: bool) -> Self:
        """Return the pictures of plain prototypes: curves against `x`, or images of a `row_shape`."""
        if np.prod(row_shape) != codebook.shape[1] or len(row_shape) > 2:
            raise InputError(Parameter("image_shape", row_shape), f" does not hold {codebook.shape[1]:,} features.")
        x = np.arange(row_shape[-1]) if x is None else np.asarray(x)
        if x.shape != row_shape[-1:]:
            raise InputError(Parameter("x"), f" must have {row_shape[-1]:,} values; got the shape {x.shape}.")
        return cls(
            codebook.reshape(-1, *row_shape), "curve" if len(row_shape) == 1 else "image", x, is_anomaly=is_anomaly
        )

    @cached_property
    def scale(self) -> ScalarMappable:
        """The one scale of all the pictures, which for anomalies is symmetric about 0."""
        values = self.values[np.isfinite(self.values)] if np.isfinite(self.values).any() else np.zeros(1)
        share = 0 if self.kind == "curve" else 0.002  # a few cells must not bleach the rest
        if self.is_anomaly:
            high = np.quantile(np.abs(values), 1 - share) or np.abs(values).max() or 1
            return ScalarMappable(Normalize(-high, high), "RdBu_r")
        low, high = np.quantile(values, [share, 1 - share])
        return ScalarMappable(Normalize(low, high if high > low else low + 1), "viridis")

    @cached_property
    def proportion(self) -> float:
        """A picture's width over its height."""
        if self.kind == "curve":
            return 1.5
        if self.kind == "image":
            return float(np.clip(self.values.shape[2] / self.values.shape[1], *_PROPORTIONS))
        (west, east), (south, north) = self._extent
        return float(np.clip((east - west) * np.cos(np.radians(south + north) / 2) / (north - south), *_PROPORTIONS))

    def draw(self, ax: Axes, unit: int) -> None:
        """Draw a unit's picture, so that it fills the axes."""
        if self.kind == "curve":
            self._draw_curve(ax, unit)
            return
        values = self.values[unit]
        style: dict[str, Any] = {"norm": self.scale.norm, "cmap": self.scale.cmap}
        ax.set(facecolor=_NO_VALUE, xticks=[], yticks=[])
        if self.kind == "image":
            ax.imshow(values, origin="lower" if self.rises else "upper", aspect="auto", **style)
        else:
            self._draw_map(ax, unit, style)
        if self.marks is not None and self.kind != "stations":
            self._stipple(ax, self.marks[unit])

    def _draw_map(self, ax: Axes, unit: int, style: dict[str, Any]) -> None:
        assert self.y is not None
        x, y, values = self.x, self.y, self.values[unit]
        if self.kind == "stations":
            edges = "none" if self.marks is None else np.where(self.marks[unit], INK, "none").tolist()
            ax.scatter(x, y, np.clip(3000 / len(values), 4, 40), values, edgecolors=edges, zorder=3, **style)
        elif self._is_smooth:
            ax.pcolormesh(x, y, values, shading="nearest", rasterized=True, **style)
        else:
            ax.scatter(x, y, max(1, 30_000 / values.size), values, marker="s", linewidths=0, rasterized=True, **style)
        ax.add_collection(LineCollection(self._coasts, colors=INK, linewidths=0.45), autolim=False)
        ax.set(xlim=self._extent[0], ylim=self._extent[1])

    def _draw_curve(self, ax: Axes, unit: int) -> None:
        x = self.x if self.x.dtype.kind in "iufM" else np.arange(len(self.x))
        if len(self.values) <= _MOST_BEHIND:
            ax.plot(x, self.values.T, color=_OTHERS, linewidth=0.6)
        ax.plot(x, self.values[unit], color=BLUE, linewidth=1.5)
        if self.marks is not None:
            ax.plot(x[self.marks[unit]], self.values[unit][self.marks[unit]], ".", color=INK, markersize=3)
        low, high = self.scale.get_clim()
        ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))
        ax.margins(x=0)
        ax.tick_params(labelsize=7, length=2)
        if x is not self.x:
            step = -(-len(x) // 6)
            ax.set_xticks(x[::step], [str(name)[:10] for name in self.x[::step]], **LITERAL)

    def _stipple(self, ax: Axes, marks: np.ndarray) -> None:
        most = _MOST_DOTS / max(1, self.proportion), _MOST_DOTS * min(1, self.proportion)
        steps = tuple(
            slice(None, None, max(1, round(size / count))) for size, count in zip(marks.shape, most, strict=True)
        )
        x, y = np.indices(marks.shape)[::-1] if self.kind == "image" else self._positions
        ax.plot(
            x[steps][marks[steps]],
            y[steps][marks[steps]],
            ".",
            color=INK,
            markersize=1.6,
            mew=0,
            scalex=False,
            scaley=False,
        )

    @property
    def _positions(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.y is not None
        return (self.x, self.y) if self.x.ndim == 2 else tuple(np.meshgrid(self.x, self.y))

    @cached_property
    def _is_smooth(self) -> bool:
        """Whether no cell crosses the seam of the longitudes or lacks a position, which would smear a mesh."""
        return self.x.ndim == 1 or all(np.abs(np.diff(self.x, axis=axis)).max() < 90 for axis in (0, 1))

    @cached_property
    def _extent(self) -> list[tuple[float, float]]:
        assert self.y is not None
        ends = [(float(np.nanmin(each)), float(np.nanmax(each))) for each in (self.x, self.y)]
        margins = [0.06 * (high - low) + 0.2 if self.kind == "stations" or low == high else 0 for low, high in ends]
        return [(low - margin, high + margin) for (low, high), margin in zip(ends, margins, strict=True)]

    @cached_property
    def _coasts(self) -> list[np.ndarray]:
        (west, east), (south, north) = self._extent

        def is_near(points: np.ndarray) -> np.ndarray:
            is_across = (points[:, 1] - west + 1) % 360 <= east - west + 2
            return is_across & (south - 1 <= points[:, 0]) & (points[:, 0] <= north + 1)

        coasts = clip_outlines(is_near)["coasts"]
        lines = np.split(coasts["steps"].cumsum(0)[:, ::-1] / 100, coasts["starts"][1:])
        least = (east - west) / 150  # smaller islands would be specks
        lines = [line for line in lines if len(line) > 1 and np.ptp(line, axis=0).max() > least]
        shifted = (line + np.array([shift, 0]) for line in lines for shift in (-360, 0, 360))
        return [line for line in shifted if line[:, 0].max() >= west and line[:, 0].min() <= east]


def list_extra_dims(array: DataArray) -> list[str]:
    """Return the dimensions of an array of units that one picture cannot show, such as the levels of a map."""
    positions = find_position(array, "latitude"), find_position(array, "longitude")
    if positions[0] is None or positions[1] is None:
        return list(array.dims[1:-2])
    return [dim for dim in array.dims[1:] if dim not in (*positions[0].dims, *positions[1].dims)]


def _name_with_units(array: DataArray) -> str:
    return name_quantity(array) + (f" ({array.attrs['units']})" if array.attrs.get("units") else "")


def _unwrap(longitudes: np.ndarray) -> np.ndarray:
    """Return longitudes in which a region is one piece, by cutting the circle at its widest gap."""
    distinct = np.unique(longitudes[np.isfinite(longitudes)] % 360)
    gaps = np.diff(distinct, prepend=distinct[-1] - 360)
    if gaps.max() <= max(3 * np.median(gaps), 2):  # it goes round the world
        return longitudes
    west = (distinct[gaps.argmax()] + 180) % 360 - 180
    return (longitudes - west + 1e-6) % 360 + west
