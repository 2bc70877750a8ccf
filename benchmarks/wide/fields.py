# ruff: noqa: B023
"""Cells, weather fields, scenes and rows with errors, from Python and through the command."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
import xarray as xr
from cytometry import simulate
from sklearn.cluster import KMeans

from somatlas import SOM, CytometryAtlas, PatternMap, RasterAtlas
from wide import Against, Growth
from wide.tables import command


def calls():
    with tempfile.TemporaryDirectory() as folder:
        yield from _cells(Path(folder))
        yield from _weather(Path(folder))
        yield from _scenes(Path(folder))
    yield from _errors()


def _map(folder, *words):
    return partial(command, "map", *words, "--out", folder / "map", "--force")


def _cells(folder):
    few, many = folder / "few.fcs", folder / "many.fcs"
    simulate(few, 15_000, 0), simulate(many, 150_000, 0)
    files = [folder / f"{seed}.fcs" for seed in range(100)]
    for seed, path in enumerate(files):
        simulate(path, 500, seed)
    fit = CytometryAtlas().fit
    yield Growth("CytometryAtlas.fit, cells", partial(fit, few), partial(fit, many))
    yield Growth("CytometryAtlas.fit, files", partial(fit, files[:10]), partial(fit, files))
    yield Growth("CytometryAtlas.assign", *(partial(CytometryAtlas().fit(few).assign, path) for path in (few, many)))
    yield Growth("somatlas map, FCS", _map(folder, few, "--write-fcs"), _map(folder, many, "--write-fcs"))


def _field(n_days, n_longitudes):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n_days, 6)) @ rng.normal(size=(6, 30 * n_longitudes))
    values = (values + rng.normal(size=values.shape)).astype(np.float32).reshape(n_days, 30, -1)
    axes = xr.date_range("1980", periods=n_days), np.linspace(20, 70, 30), np.linspace(0, 90, n_longitudes)
    return xr.DataArray(values, dict(zip(("time", "lat", "lon"), axes, strict=True)), name="z")


def _weather(folder):
    short, long, fine = _field(800, 40), _field(8000, 40), _field(800, 400)
    fit = PatternMap(deseasonalize=True).fit
    for name, field in {"days": long, "grid cells": fine}.items():
        yield Growth(f"PatternMap.fit, {name}", partial(fit, short), partial(fit, field))
        rows = field.values.reshape(len(field), -1)
        yield Against(
            f"PatternMap.fit, {name}", partial(PatternMap().fit, field), "KMeans", partial(KMeans(12).fit, rows)
        )
        model = PatternMap().fit(field)
        means = partial(lambda: field.groupby(model.labels_.rename("unit")).mean())
        yield Against(f"composite and its tests, {name}", partial(model.composite, field), "means", means, False)
    short.to_netcdf(folder / "short.nc"), long.to_netcdf(folder / "long.nc")
    yield Growth("somatlas map, NetCDF", _map(folder, folder / "short.nc"), _map(folder, folder / "long.nc"))


def _write_scene(path, height, n_bands):
    rng = np.random.default_rng(0)
    covers = rng.integers(6, size=(height // 20, 25)).repeat(20, 0).repeat(20, 1)
    bands = rng.normal(rng.uniform(900, 4000, (n_bands, 6))[:, covers], 150).astype(np.uint16)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 400_000, 0, -30, 5_000_000)}
    with rasterio.open(path, "w", "GTiff", 500, height, n_bands, dtype="uint16", **place) as file:
        file.write(bands)
    return path


def _scenes(folder):
    sizes = [(400, 10), (4000, 10), (400, 100)]
    small, tall, deep = (_write_scene(folder / f"{height}-{n}.tif", height, n) for height, n in sizes)
    for name, path in {"pixels": tall, "bands": deep}.items():
        yield Growth(f"somatlas map, GeoTIFF, {name}", _map(folder, small), _map(folder, path))

        def by_k_means():
            with rasterio.open(path) as file:
                return KMeans(6).fit_predict(file.read(out_dtype="float32").reshape(file.count, -1).T)

        yield Against(
            f"RasterAtlas, {name}", lambda: RasterAtlas().fit(path).predict(path), "KMeans", by_k_means, False
        )


def _errors():
    rng = np.random.default_rng(0)
    errors = rng.lognormal(-1, 1, (100_000, 14))
    X = rng.normal(rng.random((len(errors), 2)) @ rng.normal(size=(2, 14)), errors)
    som = SOM((25, 25))
    small, large = (partial(som.fit, X[:count], errors=errors[:count]) for count in (10_000, 100_000))
    yield Growth("fit with errors", small, large)
    yield Against("fit with errors", large, "without", partial(SOM((25, 25)).fit, X), False)
    units, weights = som.fit(X, errors=errors).codebook_, errors**-2

    def by_products():
        return np.argmin(weights @ (units**2).T - 2 * (X * weights) @ units.T, axis=1)

    yield Against("predict with errors", partial(som.predict, X, errors=errors), "two matrix products", by_products)
