"""Fields, scenes and measurements with errors."""

import os
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from measure import best_time, report

FIELDS = [("hgt_djf", "z", False), ("ostia_monthly", "surface_temperature", False)]
FIELDS += [("ostia_monthly", "surface_temperature", True), ("tos_O1_2001-2002", "tos", False)]
N_DAYS, N_LATITUDES, N_LONGITUDES, TIMED_STEPS = 30_000, 100, 100, 6000
SCENE_SIDE, N_BANDS = 10_000, 6


def judge(rows, codebook):
    """The quantization and topographic errors of a 3x4 map of squares, in plain NumPy."""
    rows, units = np.asarray(rows, np.float64), np.asarray(codebook, np.float64).reshape(12, -1)
    squares = np.square(rows).sum(1)[:, None] - 2 * rows @ units.T + np.square(units).sum(1)
    row, col = np.divmod(squares.argsort(1)[:, :2], 4)
    return np.sqrt(squares.min(1).clip(0)).mean(), (np.maximum(np.ptp(row, 1), np.ptp(col, 1)) > 1).mean()


def weigh(field):
    """A field's samples or patterns as the rows that its users give to MiniSom: by area, and without the land."""
    latitude = field["lat" if "lat" in field.dims else "latitude"].astype(float)
    rows = (field * np.sqrt(np.cos(np.radians(latitude)).clip(0)).astype(field.dtype)).values.reshape(len(field), -1)
    return rows[:, ~np.isnan(rows[0])]


def train_minisom(rows, steps, seed):
    from minisom import MiniSom

    som = MiniSom(3, 4, rows.shape[1], random_seed=seed)
    som.random_weights_init(rows)
    som.train(rows, steps, random_order=True)
    return som


def arrays(_):
    """3x4 patterns beside MiniSom, Landsat's covers beside k-means, and redshifts with and without errors."""
    if "SOMATLAS_DATA" not in os.environ:
        print("skipped, as SOMATLAS_DATA is not set")
        return
    data = Path(os.environ["SOMATLAS_DATA"])
    compare_patterns(data / "climate")
    compare_covers(data / "raster")
    compare_redshifts(data / "photometry")


def compare_patterns(folder):
    import xarray as xr

    from somatlas import SOM, PatternMap

    for name, variable, deseasonalize in FIELDS:
        with warnings.catch_warnings(action="ignore"):
            field = xr.load_dataset(folder / f"{name}.nc")[variable].squeeze()
        model = PatternMap((3, 4), deseasonalize=deseasonalize).fit(field)
        field = field.groupby("time.month") - field.groupby("time.month").mean() if deseasonalize else field
        rows = weigh(field - field.mean("time")).astype(np.float64)
        left, lengths, _ = np.linalg.svd(rows, full_matrices=False)
        scores = left * lengths  # the same distances, in fewer columns, so that MiniSom is soon done
        theirs = np.mean([judge(scores, train_minisom(scores, 5000, seed).get_weights()) for seed in range(5)], 0)
        ours = judge(rows, weigh(model.anomalies_))
        plain = judge(rows, SOM((3, 4), topology="rectangular", random_state=0).fit(rows).codebook_)
        print(f"{name}{', anomalies' * deseasonalize}: errors over the mean of five MiniSoms of 5,000 steps")
        report("PatternMap, quantization", ours[0] / theirs[0], 1, at_most=True, note=f"{ours[0]:.4g}, {theirs[0]:.4g}")
        report("PatternMap, topographic, in %", 100 * ours[1], round(100 * theirs[1], 1), at_most=True)
        report("SOM, quantization", plain[0] / theirs[0], note=f"{plain[0]:.4g}, topographic {plain[1]:.1%}")


def compare_covers(folder):
    import rasterio
    from rasterio.features import rasterize
    from sklearn.cluster import KMeans
    from sklearn.metrics import adjusted_rand_score

    from somatlas import RasterAtlas

    files, polygons = sorted(folder.glob("LT5*.TIF")), pl.read_csv(folder / "lsat_polygons.csv")
    parts = polygons.with_columns(pl.col("class").rank("dense")).partition_by("id")
    shapes = [({"type": "Polygon", "coordinates": [own.select("x", "y").rows()]}, own["class"][0]) for own in parts]
    with rasterio.open(files[0]) as file:
        covers = rasterize(shapes, file.shape, transform=file.transform).ravel()

    def score(labels):
        return adjusted_rand_score(covers[covers > 0], labels.ravel()[covers > 0])

    for what, own in (("all 7 bands", files), ("without the thermal band", files[:5] + files[6:])):
        atlas = RasterAtlas().fit(own)
        pixels = atlas.rows_.select(atlas.bands_).to_numpy()
        raw, scaled = (
            score(KMeans(4, n_init=4, random_state=0).fit_predict(each)) for each in (pixels, pixels / pixels.std(0))
        )
        print(f"Landsat, {what}: adjusted Rand index. k-means with 4: {raw:.2f}, and standardized {scaled:.2f}")
        report(f"the default, {atlas.clustering_.n_clusters_} clusters", score(atlas.predict(own)), round(raw, 2))
        report("4 clusters", score(atlas.clustering_.unit_labels_for(4)[atlas.rows_["som_unit"]]), round(raw, 2))


def load_galaxies(path):
    """The six magnitudes, with NaN where one was not detected, their errors, and the redshifts."""
    import h5py

    with h5py.File(path) as file:
        columns = file["photometry"]
        values, errors = (np.stack([columns[f"{kind}_{b}_lsst"] for b in "ugrizy"], 1) for kind in ("mag", "mag_err"))
        return np.where(values == 99, np.nan, values), errors, columns["redshift"][:]


def estimate_redshifts(training, test, with_errors, seed):
    """Each test galaxy's redshift, as the median of the training galaxies in its unit, by five colours."""
    from somatlas import SOM

    colours = [-np.diff(values) for values, _, _ in (training, test)]
    errors = [np.hypot(each[:, 1:], each[:, :-1]) if with_errors else None for _, each, _ in (training, test)]
    som = SOM((20, 20), random_state=seed).fit(colours[0], errors=errors[0])
    medians = np.array(
        [np.median(own) if len(own := training[2][som.labels_ == unit]) else np.nan for unit in range(400)]
    )
    return np.nan_to_num(medians, nan=np.median(training[2]))[som.predict(colours[1], errors=errors[1])], som, medians


def compare_redshifts(folder):
    training, test = (load_galaxies(folder / f"test_dc2_{part}_9816.hdf5") for part in ("training", "validation"))
    print("Galaxies on 20x20, three seeds: outliers in %, whose redshift is off by more than 0.15 (1 + z)")
    for with_errors in (False, True):
        offsets = np.array([estimate_redshifts(training, test, with_errors, seed)[0] - test[2] for seed in range(3)])
        offsets /= 1 + test[2]
        outliers, scatter = (
            100 * (np.abs(offsets) > 0.15).mean(1),
            1.4826 * np.median(np.abs(offsets - np.median(offsets))),
        )
        note = f"{outliers.min():.2f} to {outliers.max():.2f}; NMAD {scatter:.3f}"
        report(
            "with errors" if with_errors else "without",
            outliers.mean(),
            3.5 if with_errors else None,
            at_most=True,
            note=note,
        )


def make_days():
    """Daily fields of 200 smooth modes with a red spectrum."""
    import xarray as xr
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(0)
    modes = gaussian_filter(rng.standard_normal((200, N_LATITUDES, N_LONGITUDES), np.float32), (0, 4, 4))
    amplitudes = rng.standard_normal((N_DAYS, 200), np.float32) * np.arange(1, 201, dtype=np.float32) ** -0.75
    coords = {"time": xr.date_range("1940", periods=N_DAYS), "lat": np.linspace(20, 80, N_LATITUDES)}
    return xr.DataArray(np.tensordot(amplitudes, modes, 1), coords | {"lon": np.linspace(0, 120, N_LONGITUDES)})


def large_field(_):
    """30,000 days of 10,000 cells on 3x4. MiniSom is timed on 6,000 steps, and scaled to one and to ten epochs."""
    from somatlas import PatternMap

    field = make_days()
    PatternMap().fit(field[:1500])
    model = PatternMap()
    seconds = best_time(lambda: model.fit(field), budget=3)
    rows = weigh(field[::5])
    start = time.perf_counter()
    som = train_minisom(rows, TIMED_STEPS, 0)
    per_epoch = (time.perf_counter() - start) * N_DAYS / TIMED_STEPS
    held_out = weigh(field[1::15])
    ours, theirs = judge(held_out, weigh(model.patterns_)), judge(held_out, som.get_weights())
    print(f"  somatlas {seconds:.2f} s, with labels; MiniSom {per_epoch:.1f} s an epoch, without them or the weighting")
    report("speed over ten epochs of MiniSom", 10 * per_epoch / seconds, 20)
    report("speed over one epoch", per_epoch / seconds, 20)
    report(
        "quantization error over the timed steps'",
        ours[0] / theirs[0],
        1,
        at_most=True,
        note=f"TE {ours[1]:.1%}, {theirs[1]:.1%}",
    )


def write_scene(path):
    """Fields of eight covers with noise, and a corner of nodata."""
    import rasterio

    rng, height = np.random.default_rng(0), 500
    spectra, noise = (
        rng.integers(500, 4000, (N_BANDS, 8), np.uint16),
        rng.normal(200, 50, 2 * N_BANDS * height * SCENE_SIDE).clip(0).astype(np.uint16),
    )
    place = {"crs": "EPSG:32618", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    with rasterio.open(path, "w", "GTiff", SCENE_SIDE, SCENE_SIDE, N_BANDS, dtype="uint16", nodata=0, **place) as file:
        for top in range(0, SCENE_SIDE, height):
            bands = spectra[:, rng.integers(8, size=(height // 50, SCENE_SIDE // 50))].repeat(50, 1).repeat(50, 2)
            bands += noise[rng.integers(len(noise) // 2) :][: bands.size].reshape(bands.shape)
            bands[:, :, : max(0, 1000 - top)] = 0
            file.write(bands, window=((top, top + height), (0, SCENE_SIDE)))


def large_scene(_):
    """`somatlas map` on 100 million pixels by 6 bands. It needs 2 GB of disk for a while."""
    with tempfile.TemporaryDirectory() as folder:
        write_scene(scene := Path(folder, "scene.tif"))
        start = time.perf_counter()
        command = psutil.Popen([sys.executable, "-m", "somatlas", "map", scene, "--out", Path(folder, "out")])
        peak = 0  # it is watched, since the system's own figure for a child starts at its parent's
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, command.memory_info().rss)
            time.sleep(0.005)
        assert command.returncode == 0
        report("peak memory in GB", peak / 1e9, 1.5, at_most=True, note=f"{time.perf_counter() - start:.0f} s")
