"""PatternMap, its statistics, pictures and command."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import somatlas
from somatlas import SOM, PatternMap, plot
from somatlas.errors import InputError
from somatlas.fields.arrays import refinement
from somatlas.fields.arrays.area import measure_areas
from somatlas.fields.arrays.composites import mark_discoveries
from somatlas.grid import Grid

xr = pytest.importorskip("xarray")
pytestmark = pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")  # on importing netCDF4


def make_field(n_samples=120, freq="MS", calendar="standard"):
    """Three waves with random amplitudes, an island, and a pole whose float32 cosine is negative."""
    rng = np.random.default_rng(0)
    lat, lon = np.linspace(0, 90, 7, dtype=np.float32), np.arange(0, 360, 30.0)
    waves = np.stack([np.outer(np.cos(k * np.radians(lat)), np.sin(k * np.radians(lon))) for k in (1, 2, 3)])
    values = (
        280 + np.tensordot(rng.normal(0, [3, 2, 1], (n_samples, 3)), waves, 1) + rng.normal(0, 0.3, (n_samples, 7, 12))
    )
    values[:, 2:4, 3] = np.nan
    time = xr.date_range("2001-01-01", periods=n_samples, freq=freq, calendar=calendar)
    return xr.DataArray(values, {"time": time, "lat": lat, "lon": lon}, name="t", attrs={"units": "K"})


def disguise(field):
    shifted = field.assign_coords(lon=(field.lon + 180) % 360 - 180).sortby("lon")
    return shifted.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")


@pytest.fixture(scope="module")
def field():
    return make_field()


@pytest.fixture(scope="module")
def model(field):
    return PatternMap((2, 3)).fit(field)


def label(units, time):
    return xr.DataArray(np.array(units), {"time": time})


def test_winners_are_nearest_by_area_and_patterns_are_their_means(model, field):
    distances = np.sqrt(
        ((field - model.patterns_) ** 2).weighted(np.cos(np.radians(field.lat.astype(float)))).mean(["lat", "lon"])
    )
    assert_array_equal(model.labels_, distances.argmin("unit"))
    assert_allclose(model.distances_, distances.min("unit"))
    assert_allclose(model.patterns_, field.groupby(model.labels_).mean(), atol=0.3)
    assert_allclose(model.anomalies_, model.patterns_ - field.mean("time"), atol=1e-9)
    assert model.patterns_.attrs["units"] == "K"


def test_the_way_that_a_field_is_saved_does_not_matter(model, field, tmp_path):
    other = PatternMap((2, 3)).fit(disguise(field).expand_dims(level=[500]))
    assert_array_equal(other.labels_, model.labels_)
    assert_array_equal(
        other.patterns_.transpose("unit", "lon", "lat"),
        disguise(model.patterns_.rename(unit="time")).transpose("time", ...),
    )
    model.save(tmp_path / "model")
    loaded = somatlas.load(tmp_path / "model")
    assert loaded.patterns_.identical(model.patterns_)
    assert loaded.predict(disguise(field).to_dataset()).identical(model.labels_)
    assert loaded.predict(field.isel(time=5)) == model.labels_[5]


def test_dask_gives_the_map_of_memory():
    pytest.importorskip("dask")
    field = make_field(900, "D", "noleap")
    lazy, eager = (PatternMap(deseasonalize=True).fit(each) for each in (disguise(field).chunk(time=200, lat=3), field))
    assert_array_equal(lazy.labels_, eager.labels_)
    assert_array_equal(eager.predict(field.chunk(time=100)), eager.labels_)


def test_variables_weigh_the_same_whatever_their_units(field, tmp_path):
    both = xr.Dataset(
        {
            "t": field,
            "p": field.isel(lat=0, drop=True).copy(data=field.values[::-1, 1]),
            "index": field[:, 0, 0].drop_vars(["lat", "lon"]),
        }
    )
    model = PatternMap().fit(both)
    assert list(model.patterns_) == ["p", "t"]
    assert_array_equal(PatternMap().fit(both.assign(p=both.p * 1024)).labels_, model.labels_)
    with pytest.raises(InputError, match="no variable 'p'"):
        model.predict(field)


def test_members_of_an_ensemble_are_samples_and_do_not_follow_each_other(field):
    model = PatternMap().fit(xr.concat([field, field + 1], "member").transpose("time", ...))
    assert model.labels_.sizes == {"member": 2, "time": 120}
    assert model.transitions()["count"].sum() == 2 * 119


@pytest.mark.parametrize(
    ("n_samples", "freq", "calendar"), [(48, "MS", "standard"), (1080, "D", "360_day"), (1100, "D", "standard")]
)
def test_the_seasonal_cycle_is_removed(n_samples, freq, calendar):
    field = make_field(n_samples, freq, calendar)
    phase = field.time.dt.month / 12 if freq == "MS" else field.time.dt.dayofyear / field.time.dt.days_in_year
    plain, cyclic = (
        PatternMap(deseasonalize=True).fit(each) for each in (field, field + 10 * np.sin(2 * np.pi * phase))
    )
    assert cyclic.summary_["quantization_error"] == pytest.approx(plain.summary_["quantization_error"], rel=0.03)
    assert abs(cyclic.patterns_.mean(["lat", "lon"])).max() < 0.2


def test_empty_samples_and_undeclared_fill_values(model, field):
    filled = field.fillna(1e20).where(field.time != field.time[3])
    other = PatternMap((2, 3)).fit(filled)
    assert (other.labels_[3], other.predict(filled)[3], other.summary_["empty_cells"]) == (-1, -1, 2)
    assert other.frequencies().sum() == pytest.approx(1)


def test_breaks_end_spells_and_december_belongs_to_the_next_winter(model):
    days = np.array(
        ["2000-12-30", "2000-12-31", "2001-01-01", "2001-01-02", "2001-12-30", "2001-12-31", "2002-01-01"], "M8[ns]"
    )
    labels = label([0, 0, 0, 1, 1, 1, 2], days)[::-1]
    assert_array_equal(model.transitions(labels)["count"][:3, :3], [[2, 1, 0], [0, 1, 1], [0, 0, 0]])
    spells = model.persistence(labels).isel(unit=slice(3))
    assert_allclose(spells.to_dataarray(), [[1, 2, 1], [3, 1.5, 1], [3, 2, 1], [2 / 3, 0.5, np.nan]])
    assert_allclose(
        model.frequencies("year", labels).sel(year=[2001, 2002])[:, :3], [[0.75, 0.25, 0], [0, 2 / 3, 1 / 3]]
    )
    by_season = model.frequencies(["year", "season"])
    assert by_season.sel(year=2011, season="DJF")[model.labels_[-1]] == 1


def test_composites_are_means_with_welchs_test(model, field):
    other = field.isel(time=slice(10, None), lon=slice(4, 8))
    labels = label(np.arange(120) % 6, field.time)  # no persistence, so no correction
    composite = model.composite(other[::-1], labels=labels)
    is_inside = labels.values[10:] == 2
    assert_allclose(composite["mean"][2], other[is_inside].mean("time"))
    assert_allclose(
        composite["p_value"][2], stats.ttest_ind(other[is_inside], other[~is_inside], equal_var=False).pvalue
    )
    assert model.composite(field)["significant"].mean() > 0.3
    p_values = np.random.default_rng(0).random((3, 200)) ** 4
    assert_array_equal(mark_discoveries(p_values, 0.05), stats.false_discovery_control(p_values, axis=1) <= 0.05)


def test_persistent_noise_is_rarely_significant(model):
    rng, time = np.random.default_rng(0), xr.date_range("2000", periods=2000)
    noise = rng.normal(size=(2000, 400))
    for day in range(1, 2000):
        noise[day] += 0.8 * noise[day - 1]
    labels = label(rng.integers(6, size=400).repeat(5), time)
    composite = model.composite(xr.DataArray(noise, {"time": time}, ("time", "cell")), labels=labels)
    assert (composite["p_value"] < 0.05).mean() < 0.07  # a quarter, without the correction


def test_curvilinear_cells_have_their_areas(field):
    lon, lat = np.meshgrid(np.arange(0, 40.0), np.arange(10, 70.0))
    cells = xr.DataArray(lat, {"nav_lat": (("j", "i"), lat), "nav_lon": (("j", "i"), lon)}, ("j", "i"))
    ratios = measure_areas(cells) / np.cos(np.radians(lat))
    assert ratios.std() / ratios.mean() < 1e-3
    curved = cells * xr.DataArray(np.arange(9.0), dims="time")
    with pytest.raises(InputError, match="'nav_lat' is not that of the grid"):
        PatternMap((1, 2)).fit(curved).predict(curved.isel(j=slice(None, None, -1)))


def test_refinement_lowers_the_error_that_a_plain_search_measures():
    rows = np.random.default_rng(0).normal(size=(50, 40)) * 0.9 ** np.arange(40)
    som = SOM((3, 4), topology="rectangular").fit(rows)
    pulls = refinement.refine(
        refinement.compute_gram(rows, rows.mean(0), np.ones(40)), som.labels_, Grid((3, 4), "rectangular"), 0.3
    )
    refined = SOM.from_codebook(refinement.average_rows(rows, pulls), (3, 4), topology="rectangular")
    before, after = (
        each.quantization_error(rows) * np.exp(0.25 * each.topographic_error(rows)) for each in (som, refined)
    )
    assert after < 0.99 * before


def test_the_table_of_shapes_has_the_maps_own_figures(model, field):
    table = model.compare_shapes(field, [(1, 2), (2, 3)])
    assert table["quantization_error"][1] == pytest.approx(model.summary_["quantization_error"], rel=0.03)
    assert table["explained_variance"][1] == pytest.approx(model.summary_["explained_variance"], abs=0.02)
    assert 0 < table["held_out_variance"][0] < table["held_out_variance"][1] < table["explained_variance"][1]


@pytest.mark.parametrize(
    ("params", "change", "message"),
    [
        ({}, lambda field: field.values, "Expected an xarray"),
        ({}, lambda field: field.drop_vars("time").rename(time="k"), "Name it with sample_dim"),
        ({"sample_dim": "k"}, None, "not among the dimensions"),
        ({}, lambda field: field[:1], "two samples or more"),
        ({}, lambda field: field * np.nan, "has no value"),
        ({}, lambda field: field.fillna(np.inf), "infinity"),
        ({"deseasonalize": True}, lambda field: field[:12], "two years"),
        ({"deseasonalize": True}, lambda field: field.drop_vars("time"), "needs dates"),
        ({"weights": "cos"}, None, "must be 'area'"),
    ],
)
def test_mistakes_are_named(field, params, change, message):
    with pytest.raises(InputError, match=message):
        PatternMap(**params).fit(change(field) if change else field)


def test_units_are_drawn_as_maps_curves_or_images(model, field):
    drawings = plot.patterns(model)
    assert_allclose(drawings[4].values, model.anomalies_[4])
    assert drawings[0].colorbar.vmin == -drawings[0].colorbar.vmax
    assert drawings[4].ax.get_title("right") == f"{float(model.frequencies()[4]):.1%}"
    assert len(drawings[0].ax.collections[1].get_segments()) > 10  # coasts
    assert len(plot.patterns(model, model.composite(field))[0].ax.lines[0].get_xdata())
    curves = PatternMap((1, 2)).fit(field.isel(lat=0).rename(lon="wavelength"))
    assert_allclose(plot.patterns(curves)[1].ax.lines[-1].get_ydata(), curves.patterns_[1])
    som = SOM((1, 2)).fit(field.values)
    assert_array_equal(plot.patterns(som)[1].ax.images[0].get_array().filled(np.nan), som.codebook_[1].reshape(7, 12))


def test_sammons_mapping_finds_a_flat_map_again():
    points = Grid((3, 4), "rectangular").positions * [2, 1]
    places = plot.sammon(SOM.from_codebook(points @ [[0.6, 0, 0.8], [0, 1, 0]], (3, 4), topology="rectangular")).values
    assert_allclose(places, points - points.mean(0), atol=1e-4)


def test_the_command_and_its_page(run, visit, model, field, tmp_path):
    both = xr.Dataset({"t": field, "rain": field.assign_attrs(long_name="<b>$rain_$</b>")})
    both.isel(time=slice(50)).to_netcdf("a.nc"), both.isel(time=slice(50, None)).to_netcdf("b.nc")
    assert "Choose what to map with --variable" in run("map", "a.nc").err
    assert "--label does not apply" in run("map", "a.nc", "--label", "t").err
    result = run("map", "b.nc", "a.nc", "--variable", "t", "--composite", "rain", "--shape", "2x3", "--out", "out")
    assert result.status == 0, result.err
    written = xr.load_dataset("out/patterns.nc")
    assert_array_equal(written["labels"], model.labels_)
    assert_allclose(written["t"], model.patterns_)
    assert_array_equal(pl.read_csv("out/rows.csv")["som_unit"], model.labels_)
    disguise(field).to_netcdf("c.nc")
    assert run("assign", "out", "c.nc", "--out", "new.nc").status == 0
    assert xr.load_dataset("new.nc")["labels"].equals(written["labels"])

    page = visit(tmp_path / "out" / "atlas.html", ready=False)
    page.click("#tile-4")
    assert page.inner_text("#facts dd >> nth=0") == str(int((model.labels_ == 4).sum()))
    before = page.get_attribute("#large", "src")
    page.select_option("#view", label="Composite anomaly of <b>$rain_$</b> (K)")
    assert page.get_attribute("#large", "src") == page.get_attribute("#tile-4 img", "src") != before


def test_a_file_that_is_no_netcdf_is_named(run, tmp_path):
    (tmp_path / "a.nc").write_text("a,b\n1,2\n")
    assert "a.nc is damaged" in run("map", "a.nc").err


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("name", ["hgt_djf", "ostia_monthly", "tos_O1_2001-2002"])
def test_real_files_map_however_they_are_turned(data_dir, name):
    dataset = xr.load_dataset(data_dir / "climate" / f"{name}.nc")
    lat, lon = ("lat", "lon") if "lat" in dataset.dims else ("latitude", "longitude")
    turned = (
        dataset.assign_coords({lon: (dataset[lon] + 90) % 360 - 90})
        .sortby(lon)
        .sortby(lat, ascending=False)
        .transpose()
    )
    model = PatternMap().fit(dataset)
    assert len(model.patterns_) == 1
    assert_array_equal(PatternMap().fit(turned).labels_, model.labels_)
    assert_array_equal(model.predict(turned), model.labels_)


def test_an_odd_reference_date_gets_no_warning(run, field):
    hours = 17_000_000 + 24.0 * np.arange(field.sizes["time"])
    times = ("time", hours, {"units": "hours since 1-1-1 00:00:0.0"})
    field.assign_coords(time=times).to_netcdf("old.nc")
    result = run("map", "old.nc", "--shape", "2x2")
    assert (result.status, "Warning" in result.err) == (0, False), result.err
