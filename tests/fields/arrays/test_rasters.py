"""RasterAtlas and its command."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import somatlas
from somatlas import RasterAtlas, plot
from somatlas.errors import InputError
from somatlas.fields.arrays import raster, scene

rasterio = pytest.importorskip("rasterio")
TRANSFORM = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)
SPECTRA = np.array([[200, 900, 300], [600, 300, 700], [1000, 1000, 100]])


def make_bands(height=48, width=60, is_speckled=False):
    """Three covers in stripes or at random, and a corner of nodata."""
    rng = np.random.default_rng(0)
    covers = (
        rng.integers(3, size=(height, width)) if is_speckled else np.tile(np.arange(width) * 3 // width, (height, 1))
    )
    bands = rng.normal(SPECTRA[covers], 20).transpose(2, 0, 1).astype(np.uint16)
    bands[:, :8, :8], covers[:8, :8] = 0, -1
    return bands, covers


def write(path, bands, scale=1.0, offset=0.0, **profile):
    count, height, width = bands.shape
    profile = {"crs": "EPSG:32618", "transform": TRANSFORM, "nodata": 0} | profile
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile) as file:
        file.write(bands)
        file.scales, file.offsets = [scale] * count, [offset] * count
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("scene") / "scene.tif", make_bands()[0])


@pytest.fixture(scope="module")
def atlas(path):
    return RasterAtlas().fit(path)


def test_each_of_many_bands_has_its_own_name_and_scale(tmp_path, rng):
    bands, scales = rng.integers(1, 1000, (2000, 2, 3), np.uint16), rng.integers(1, 9, 2000)
    with rasterio.open(write(tmp_path / "cube.tif", bands), "r+") as file:
        file.scales = scales.tolist()
        file.set_band_description(1999, "swir")
    with scene.open_scene([tmp_path / "cube.tif"]) as cube:
        assert cube.names[-3:] == ["band_1998", "swir", "band_2000"]
        assert_array_equal(cube.read(next(cube.iterate_windows())), bands * scales[:, None, None])


def test_a_fit_sets_no_temporary_attributes(path, assigned_attributes):
    assert {*vars(RasterAtlas().fit(path))} == assigned_attributes


def test_the_rasters_overlay_the_scene_and_nodata_has_no_cluster(atlas, path, tmp_path):
    covers, counts = make_bands()[1], atlas.to_geotiff(path, tmp_path)
    layers = {}
    for name in raster.LAYERS:
        with rasterio.open(tmp_path / name) as file:
            assert (file.crs, file.transform, file.shape) == ("EPSG:32618", TRANSFORM, covers.shape)
            layers[name] = file.read(1, masked=True)
            assert_array_equal(layers[name].mask, covers < 0)
    assert adjusted_rand_score(covers.ravel(), atlas.predict(path).ravel()) == 1
    assert_array_equal(layers["clusters.tif"].compressed(), atlas.labels_)
    assert_array_equal(layers["units.tif"].compressed(), atlas.rows_["som_unit"])
    assert_allclose(layers["distances.tif"].compressed(), atlas.rows_["som_distance"], rtol=1e-5)
    assert_allclose(counts["area_km2"], atlas.clusters_["size"] * 0.0009)
    assert_array_equal(plot.scene(atlas)[1].values, atlas.predict(path))


def test_other_spellings_of_the_scene_get_the_same_clusters(atlas, path, tmp_path):
    (bands, covers), expected = make_bands(), atlas.predict(path)
    atlas.save(tmp_path / "model")
    loaded, floats = somatlas.load(tmp_path / "model"), np.where(covers < 0, np.nan, bands).astype(np.float32)
    files = [write(tmp_path / f"x_B{n}.TIF", band[None]) for n, band in zip((2, 9, 10), bands, strict=True)]
    alpha = np.vstack([bands + (covers < 0).astype(np.uint16), 65535 * (covers >= 0).astype(np.uint16)[None]])
    for other in (
        files[::-1],
        write(tmp_path / "scaled.tif", np.where(covers < 0, -1, 2 * bands.astype(np.int16) - 200), 0.5, 100, nodata=-1),
        write(tmp_path / "nan.tif", floats, nodata=None),
        write(tmp_path / "undeclared.tif", np.nan_to_num(floats, nan=-9999), nodata=None),
        write(tmp_path / "alpha.tif", alpha, nodata=None, photometric="rgb", alpha="yes"),
    ):
        assert_array_equal(loaded.predict(other), expected)


def test_windows_and_a_sample_place_every_pixel(tmp_path, monkeypatch):
    bands, covers = make_bands(100, 90)
    bands[1, 50, 40] = 0  # placed by its other bands
    monkeypatch.setattr(scene, "TILE", 16)
    monkeypatch.setattr(scene, "_WINDOW_VALUES", 3200)
    monkeypatch.setattr(raster, "_SAMPLED_PIXELS", 1100)
    atlas = RasterAtlas().fit(path := write(tmp_path / "scene.tif", bands))
    cols, rows = np.array(~TRANSFORM @ tuple(atlas.rows_.select("x", "y").to_numpy().T), int)
    assert_array_equal(atlas.rows_["band_1"][np.lexsort((cols, rows))], bands[0, ::3, ::3][covers[::3, ::3] >= 0])
    assert_array_equal(atlas.rows_["band_1"], bands[0, rows, cols])
    assert adjusted_rand_score(covers.ravel(), atlas.predict(path).ravel()) == 1
    assert atlas.to_geotiff(path, tmp_path / "out")["size"].sum() == (covers >= 0).sum()


def test_denoising_does_not_blend_covers(tmp_path):
    bands, covers = make_bands(is_speckled=True)
    assert adjusted_rand_score(covers[covers >= 0], RasterAtlas().fit(write(tmp_path / "a.tif", bands)).labels_) == 1


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"crs": "EPSG:32619"}, "another coordinate"),
        ({"transform": TRANSFORM @ TRANSFORM.translation(0.5, 0)}, "another area"),
    ],
)
def test_bands_must_share_a_grid(path, tmp_path, profile, message):
    with pytest.raises(InputError, match=message):
        RasterAtlas().fit([path, write(tmp_path / "z.tif", make_bands()[0], **profile)])


def test_mistakes_are_named(atlas, path, tmp_path):
    (tmp_path / "cut.tif").write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"cut\.tif is damaged"):
        RasterAtlas().fit(tmp_path / "cut.tif")
    with pytest.raises(InputError, match="Every pixel"):
        RasterAtlas().fit(write(tmp_path / "empty.tif", np.zeros((2, 4, 4), np.uint8)))
    with pytest.raises(InputError, match="needs the band 'band_3'"):
        atlas.predict(write(tmp_path / "two.tif", make_bands()[0][:2]))


def test_the_command_and_its_page(run, visit, path, tmp_path):
    result = run("map", path, "--out", "out")
    assert result.status == 0, result.err
    assert run("assign", "out", path, "--out", "again.tif").status == 0
    with rasterio.open("out/clusters.tif") as first, rasterio.open("again.tif") as second:
        assert_array_equal(first.read(), second.read())
        clusters, palette = first.read(1), first.colormap(1)
    assert pl.read_csv("out/clusters.csv")["size"].to_list() == np.bincount(clusters.ravel())[:3].tolist()

    page = visit(tmp_path / "out" / "atlas.html")
    read = """([x, y]) => {
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(document.getElementById("scene-clusters"), -x, -y);
        return [...copy.getImageData(0, 0, 1, 1).data];
    }"""
    assert [tuple(page.evaluate(read, [x, 20])) for x in (5, 30, 55)] == [palette[k] for k in clusters[20, [5, 30, 55]]]
    page.click("#scene-colours")
    assert [page.evaluate(read, xy)[3] for xy in ([30, 20], [55, 20], [0, 0])] == [255, 50, 0]


def test_landsat_covers_are_found_better_than_by_k_means(data_dir):
    from rasterio.features import rasterize

    files, polygons = sorted(data_dir.glob("raster/LT5*.TIF")), pl.read_csv(data_dir / "raster" / "lsat_polygons.csv")
    shapes = [
        ({"type": "Polygon", "coordinates": [own.select("x", "y").rows()]}, own["class"][0])
        for own in polygons.with_columns(pl.col("class").rank("dense")).partition_by("id")
    ]
    with rasterio.open(files[0]) as file:
        covers = rasterize(shapes, file.shape, transform=file.transform).ravel()
    atlas, known = RasterAtlas().fit(files), covers > 0
    by_k_means = KMeans(4, random_state=0).fit_predict(atlas.rows_.select(atlas.bands_).to_numpy())
    assert atlas.clustering_.n_clusters_ > 2
    assert adjusted_rand_score(covers[known], atlas.labels_[known]) > adjusted_rand_score(
        covers[known], by_k_means[known]
    )
