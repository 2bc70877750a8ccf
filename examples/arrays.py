"""Draw the figures of the guides to patterns, rasters and errors, into the current folder."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import rasterio
import xarray as xr
from matplotlib.cbook import get_sample_data
from scipy.ndimage import gaussian_filter

from somatlas import SOM, PatternMap, RasterAtlas, plot


def draw_patterns():
    sst = xr.load_dataset(Path(__file__).with_name("pacific.nc"))["sst"]
    plot.patterns(PatternMap((3, 4), deseasonalize=True).fit(sst))[0].figure.savefig("arrays-patterns.png", dpi=90)


def draw_landforms():
    """The bands come from matplotlib's sample of a USGS elevation model, of the Jacksboro fault in Tennessee."""
    model = get_sample_data("jacksboro_fault_dem.npz")
    elevation, step = model["elevation"].astype(np.float32), float(model["dx"])
    steepness = gaussian_filter(np.hypot(*np.gradient(elevation, 90)), 2)
    bands = {"elevation": elevation, "slope": np.degrees(np.arctan(steepness))}
    corner = float(model["xmin"]), float(max(model["ymin"], model["ymax"]))
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(step, 0, corner[0], 0, -step, corner[1])}
    with rasterio.open("terrain.tif", "w", "GTiff", *elevation.shape[::-1], 2, dtype="float32", **grid) as file:
        file.write(np.stack([*bands.values()]))
        file.descriptions = list(bands)
    plot.scene(RasterAtlas(n_clusters=4).fit("terrain.tif"))[0].figure.savefig("arrays-scene.png", dpi=70)


def draw_errors():
    """Simulated colours that follow a hidden quantity. A fifth of them are ten times as uncertain as the rest."""
    rng = np.random.default_rng(0)
    hidden, other = rng.random((2, 8000, 1))
    errors = np.where(rng.random((8000, 5)) < 0.2, 1.0, 0.1)
    colours = np.sin(3 * hidden + np.arange(5)) + 0.5 * other * np.cos(2 * np.arange(5)) + rng.normal(0, errors)
    figure, axes = plt.subplots(2, 2, figsize=(8, 6.4), layout="constrained")
    for (top, bottom), title, own in zip(axes.T, ("Without errors", "With errors"), (None, errors), strict=True):
        som = SOM((12, 14), random_state=0).fit(colours, errors=own)
        means = plot.column(som, hidden[:, 0], title=title, ax=top).values.ravel()
        bottom.plot(hidden, means[som.labels_], ".", markersize=1)
        bottom.set(xlabel="The hidden quantity", ylabel="Its mean in the row's unit")
    figure.savefig("arrays-errors.png", dpi=80)


if __name__ == "__main__":
    draw_patterns()
    draw_landforms()
    draw_errors()
