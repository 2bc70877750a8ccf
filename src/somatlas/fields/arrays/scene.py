"""A scene's bands, from one raster file or several, read a window at a time as values with NaN for nodata."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from somatlas._warnings import ignore_warnings
from somatlas.errors import InputError
from somatlas.fields.arrays.extra import import_extra
from somatlas.io.tables.batches import group_indices
from somatlas.io.words import distinct_names, listed, quoted

TILE = 256  # windows are cut at multiples of it, which is the side of the written files' tiles
_WINDOW_VALUES = 2**24
_CACHE_BYTES = 2**27  # GDAL's own cache would grow to a twentieth of the machine's memory
_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG"}
_SUFFIXES = (*_DRIVERS, ".img", ".vrt")
_AROUND = np.delete(np.mgrid[-1:2, -1:2].reshape(2, 9, 1), 4, axis=1)  # the steps down and across to 8 neighbours
_COLOURS = ("red", "green", "blue")
_LARGEST_VALUE = 1e38  # beyond it lies the usual nodata of float32, which many files do not declare


def list_raster_paths(X: object) -> list[Path]:
    """Return the files of `X` if it is a raster's path or open dataset, or a list of those. Otherwise none."""
    items: Sequence[Any] = X if isinstance(X, list | tuple) else [X]
    names = [item.name if type(item).__module__.startswith("rasterio") else item for item in items]
    is_scene = all(isinstance(name, str | os.PathLike) and Path(name).suffix.lower() in _SUFFIXES for name in names)
    return [*map(Path, names)] if is_scene else []


class Band(NamedTuple):
    dataset: Any
    number: int  # from 1


class Pixels(NamedTuple):
    """Some pixels that have a value in at least one band."""

    rows: np.ndarray
    cols: np.ndarray
    values: np.ndarray  # (n_bands, n_pixels)
    neighbors: np.ndarray  # (8, n_bands, n_pixels): the values around them, which repeat at a window's edge


@contextmanager
def open_scene(paths: Sequence[Path], nodata: Sequence[float] = ()) -> Iterator["Scene"]:
    """The context of a scene. Its files are taken in the order of their names, with B2 before B10."""
    rasterio = import_extra("rasterio")
    with (
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES),
        ignore_warnings(rasterio.errors.NotGeoreferencedWarning),
        ExitStack() as files,
    ):
        datasets = []
        for path in sorted(dict.fromkeys(paths), key=lambda path: _sort_naturally(path.name)):
            path.stat()
            with _report_damage(path):
                datasets.append(
                    files.enter_context(rasterio.open(path.resolve(), driver=_DRIVERS.get(path.suffix.lower())))
                )
        yield Scene(datasets, nodata)


class Scene:
    """The bands of open rasterio `datasets` on one grid. The `nodata` values count besides each band's own.

    Attributes
    ----------
    names : list of str
        The bands' descriptions, or what tells their files' names apart, or their colours, or band_1, band_2...
    """

    def __init__(self, datasets: Sequence[Any], nodata: Sequence[float]) -> None:
        self.grid, self._nodata = datasets[0], nodata
        for dataset in datasets:
            _check_grid(dataset, self.grid)
            _check_values(dataset)
        self._bands = [
            Band(dataset, number)
            for dataset in datasets
            for number, colour in zip(dataset.indexes, dataset.colorinterp, strict=True)
            if colour.name != "alpha"
        ]
        self.names = distinct_names(["x", "y", *_name_bands(self._bands, datasets)])[2:]

    def select(self, names: Sequence[str], fitted: Sequence[str]) -> None:
        """Keep the bands that a map uses, `names`, of those of the scene that it was `fitted` on.

        They match by name. If the scenes have no name in common and as many bands, they match by order.
        """
        own = dict(zip(self.names, self._bands, strict=True))
        if not own.keys() & set(fitted) and len(own) == len(fitted):
            own = dict(zip(fitted, self._bands, strict=True))
        if absent := [name for name in names if name not in own]:
            has = listed([*map(quoted, self.names)])
            raise InputError(f"The map needs the band {quoted(absent[0])}, and this scene has {has}.")
        self.names, self._bands = list(names), [own[name] for name in names]

    def iterate_windows(self) -> Iterator[Any]:
        height, width = self.grid.shape
        n_tiles = max(1, _WINDOW_VALUES // (TILE * TILE * max(len(self._bands), 6)))
        across = min(width, TILE * n_tiles)
        down = TILE * max(1, n_tiles // math.ceil(width / TILE))
        make_window = import_extra("rasterio.windows").Window
        for top in range(0, height, down):
            for left in range(0, width, across):
                yield make_window(left, top, min(across, width - left), min(down, height - top))

    def read(self, window: Any) -> np.ndarray:
        """Return a window's values, of shape (n_bands, n_rows, n_cols)."""
        values = np.empty((len(self._bands), window.height, window.width))
        for dataset, places in group_indices([band.dataset for band in self._bands]).items():
            numbers = [self._bands[place].number for place in places]
            with _report_damage(dataset.name):
                cells = dataset.read(numbers, window=window)  # together, as a tile may hold all the bands
                has_mask = any(flag.name == "per_dataset" for flag in dataset.mask_flag_enums[numbers[0] - 1])
                is_masked = dataset.read_masks(numbers[0], window=window) == 0 if has_mask else False
            nodata, scales, offsets = dataset.nodatavals, dataset.scales, dataset.offsets  # each access lists all bands
            for place, number, raw in zip(places, numbers, cells, strict=True):
                declared = nodata[number - 1]
                is_missing = is_masked
                if raw.dtype.kind == "f":
                    is_missing = is_missing | ~(np.abs(raw) < np.float64(_LARGEST_VALUE))
                for code in (*self._nodata, -9999 if declared is None else declared):
                    is_missing = is_missing | (raw == float(code))
                np.multiply(raw, scales[number - 1], out=values[place], dtype=np.float64)
                values[place] += offsets[number - 1]
                values[place][is_missing] = np.nan
        return values

    def sample(self, most: int) -> tuple[Pixels, int]:
        """Return at most about `most` pixels with values, from every so many rows and columns, and that step."""
        step = math.ceil(math.sqrt(math.prod(self.grid.shape) / most))
        pixels = self._read_every(step)
        while step > 1 and 16 * len(pixels.rows) < most:  # mostly nodata, as around a river or a small island
            step = max(1, step // 4)
            pixels = self._read_every(step)
        return pixels, step

    def _read_every(self, step: int) -> Pixels:
        parts = []
        for window in self.iterate_windows():
            values = self.read(window)
            top, left = -window.row_off % step, -window.col_off % step
            rows, cols = np.nonzero(~np.isnan(values[:, top::step, left::step]).all(0))
            rows, cols = top + rows * step, left + cols * step
            around = (rows + _AROUND[0]).clip(0, window.height - 1), (cols + _AROUND[1]).clip(0, window.width - 1)
            neighbors = np.stack([band[around].astype(np.float32) for band in values], axis=1)
            parts.append(Pixels(window.row_off + rows, window.col_off + cols, values[:, rows, cols], neighbors))
        return Pixels(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def measure_pixel_area(self) -> float | None:
        """Return a pixel's area in square kilometres, if the scene is projected."""
        if not (self.grid.crs and self.grid.crs.is_projected):
            return None
        return abs(self.grid.transform.determinant) * (self.grid.crs.linear_units_factor[1] / 1000) ** 2

    def create_like(self, path: Path, dtype: type, nodata: float, description: str) -> Any:
        """Return a new GeoTIFF of one band that overlays the scene exactly."""
        grid = self.grid
        points, points_crs = grid.gcps
        place = {"gcps": points, "crs": points_crs} if points else {"transform": grid.transform, "crs": grid.crs}
        layout = {"tiled": True, "blockxsize": TILE, "blockysize": TILE, "compress": "deflate", "zlevel": 1}
        dataset = import_extra("rasterio").open(
            path, "w", "GTiff", grid.width, grid.height, 1, dtype=dtype, nodata=nodata, rpcs=grid.rpcs,
            bigtiff="if_safer", **place, **layout,
        )  # fmt: skip
        dataset.set_band_description(1, description)
        return dataset


@contextmanager
def _report_damage(path: Path | str) -> Iterator[None]:
    try:
        yield
    except import_extra("rasterio").errors.RasterioError as error:
        raise InputError(f"{path} is damaged, or is no raster ({error.__cause__ or error}).") from None


def _sort_naturally(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", name.lower()))]


def _check_grid(dataset: Any, first: Any) -> None:
    corners = [(0, 0), (first.width, 0), (0, first.height)]
    if dataset.shape != first.shape:
        fault = f"has {dataset.width:,} x {dataset.height:,} pixels, and not {first.width:,} x {first.height:,}"
    elif dataset.crs != first.crs:
        fault = "has another coordinate reference system"
    elif np.abs(np.subtract([~first.transform @ (dataset.transform @ xy) for xy in corners], corners)).max() > 0.01:
        fault = "covers another area"
    else:
        return
    start = f"{Path(dataset.name).name} is not on the grid of {Path(first.name).name}: it {fault}."
    raise InputError(f"{start} Leave it out, or resample it first.")


def _check_values(dataset: Any) -> None:
    name = Path(dataset.name).name
    if any(dtype.startswith("complex") for dtype in dataset.dtypes):
        raise InputError(f"{name} holds complex numbers. Map their amplitudes.")
    if any(colour.name == "palette" for colour in dataset.colorinterp):
        raise InputError(
            f"{name} holds the codes of a palette, and no measurements. Leave it out, or expand it to RGB."
        )


def _name_bands(bands: Sequence[Band], datasets: Sequence[Any]) -> list[str]:
    stems = [re.split(r"[_\-. ]", Path(dataset.name).stem) for dataset in datasets]
    shared = set.intersection(*map(set, stems))  # such as the scene's identifier and its date
    prefixes = {
        dataset: "_".join(word for word in words if word not in shared)
        for dataset, words in zip(datasets, stems, strict=True)
    }
    colours = {dataset: dataset.colorinterp for dataset in datasets}  # each access lists all bands
    descriptions = {dataset: dataset.descriptions for dataset in datasets}
    names = []
    for dataset, number in bands:
        colour = colours[dataset][number - 1].name
        own = descriptions[dataset][number - 1] or (colour if colour in _COLOURS else f"band_{number}")
        names.append(
            prefixes[dataset] if dataset.count == 1 and prefixes[dataset] else f"{prefixes[dataset]}_{own}".lstrip("_")
        )
    return names
