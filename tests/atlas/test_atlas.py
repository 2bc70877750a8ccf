import datetime as dt
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from somatlas import SOM, Atlas, load
from somatlas.io.archive import read_archive, write_archive
from somatlas.io.tables.table import as_table

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
PLACES = ["som_unit", "som_row", "som_col", "som_x", "som_y", "som_cluster", "som_distance"]


@pytest.fixture(scope="module")
def penguins():
    return pl.read_csv(PENGUINS)


@pytest.fixture(scope="module")
def atlas(penguins):
    return Atlas(label="species", n_clusters=3).fit(penguins)


def test_penguins_cluster_by_species(atlas):
    counts = pd.crosstab(atlas.labels_, atlas.rows_["species"].to_numpy())
    purity = counts.max(axis=1).sum() / 344
    assert purity >= 0.95
    expected = {"column": "species", "measure": "purity", "score": purity, "baseline": 152 / 344}
    assert atlas.summary_["label"].items() > expected.items()


@pytest.mark.parametrize("shape", [(8, 8), (10, 15), (20, 30)])
def test_the_species_do_not_depend_on_a_lucky_shape(penguins, shape):
    assert Atlas(SOM(shape), label="species", n_clusters=3).fit(penguins).summary_["label"]["score"] >= 0.95


def test_the_house_clusters_by_party(data_dir):
    summary = Atlas(label="party").fit(data_dir / "votes" / "house_votes_84.csv").summary_
    assert summary["label"]["score"] >= 0.85
    assert summary["clusters"] <= 6


def test_the_label_is_not_trained_on(atlas, penguins):
    np.testing.assert_array_equal(
        Atlas(n_clusters=3).fit(penguins.drop("species")).som_.codebook_, atlas.som_.codebook_
    )


def test_a_label_of_many_numbers_is_scored_by_variance(penguins):
    fitted = Atlas(label="body_mass_g", n_clusters=3).fit(penguins)
    rows = fitted.rows_.to_pandas().dropna(subset="body_mass_g")
    between = rows.groupby("som_cluster")["body_mass_g"].transform("mean").var() / rows["body_mass_g"].var()
    assert fitted.summary_["label"]["score"] == pytest.approx(between)


def test_the_tables_agree_with_each_other(atlas, penguins):
    rows, units = atlas.rows_, atlas.units_
    assert rows.columns == penguins.columns + PLACES
    assert_frame_equal(rows.select(penguins.columns), penguins)
    same = ["som_unit", "som_row", "som_col", "som_cluster"]
    assert_frame_equal(units[rows["som_unit"]].select(same), rows.select(same))
    assert (rows["som_unit"] == rows["som_row"] * atlas.summary_["shape"][1] + rows["som_col"]).all()
    assert units["som_hits"].to_list() == np.bincount(rows["som_unit"], minlength=len(units)).tolist()
    means = rows.group_by("som_cluster").agg(pl.col("body_mass_g").mean(), size=pl.len().cast(pl.Int64))
    assert_frame_equal(atlas.clusters_.select(means.columns), means.sort("som_cluster"))
    assert atlas.summary_["quantization_error"] == pytest.approx(rows["som_distance"].mean())


def test_a_cluster_is_described_by_what_sets_it_apart(atlas):
    gentoo = atlas.clusters_.filter(species="Gentoo").row(0, named=True)
    assert "island is Biscoe (100% against 49%)" in gentoo["description"].split(", ")
    assert "flipper_length_mm 205 or more" in gentoo["description"]
    assert gentoo["name"].startswith("Island: Biscoe")
    assert "flipper_length_mm 217 against 201" in gentoo["evidence"]


def test_prototypes_are_in_the_columns_own_units():
    days = [dt.date(2024, 1, 1), dt.date(2024, 1, 5)] * 2
    columns = {"mass": [1000.0, 3000] * 2, "day": days, "kind": ["x", "x", "x", "y"]}
    unit = Atlas(SOM((1, 1)), column_weights={"mass": 3, "kind": 2}).fit(columns).units_.row(0, named=True)
    assert (unit["mass"], unit["kind_share"]) == pytest.approx((2000, 0.75))
    assert (unit["day"], unit["kind"]) == (dt.datetime(2024, 1, 3), "x")


def test_the_order_of_the_columns_does_not_matter(atlas, penguins):
    reverse = clone(atlas).fit(penguins.select(penguins.columns[::-1]))
    assert_frame_equal(reverse.rows_.select(PLACES), atlas.rows_.select(PLACES), check_exact=True)


def test_feature_weights_go_by_the_tables_order(rng):
    fitted = Atlas(SOM(feature_weights=[1, 0])).fit({"z": rng.normal(size=50), "a": rng.normal(size=50)})
    assert fitted.feature_names_ == ["z", "a"]


def test_pandas_polars_and_a_file_give_one_map(atlas):
    frame = pd.read_csv(PENGUINS).set_axis(range(1000, 1344)).astype({"island": "category", "year": "Int64"})
    for source in (frame, PENGUINS):
        np.testing.assert_array_equal(clone(atlas).fit(source).som_.codebook_, atlas.som_.codebook_)
    placed = atlas.assign(frame)
    pd.testing.assert_frame_equal(placed[frame.columns], frame)
    assert placed["som_unit"].tolist() == atlas.rows_["som_unit"].to_list()


def test_an_array_or_a_frame_without_names(rng):
    rows = rng.normal(size=(40, 3))
    assert Atlas().fit(rows).summary_["features"] == ["column_1", "column_2", "column_3"]
    assert list(Atlas().fit(pd.DataFrame(rows)).assign(pd.DataFrame(rows)).columns) == [0, 1, 2, *PLACES]


def test_assign_matches_by_name_and_places_a_row_alone_as_in_a_batch(atlas, penguins):
    shuffled = penguins.drop("species").select(pl.all().name.map(lambda name: name.replace("_", " ").title()))
    expected = atlas.rows_.select(PLACES)
    assert_frame_equal(atlas.assign(shuffled.select(shuffled.columns[::-1])).select(PLACES), expected)
    for i in (0, 3, 200):
        assert_frame_equal(atlas.assign(penguins[i]).select(PLACES), expected[i], abs_tol=1e-5)
    np.testing.assert_array_equal(atlas.predict(penguins), atlas.labels_)


def test_an_unseen_category_is_a_missing_value(atlas, penguins):
    with pytest.warns(UserWarning, match="'Anvers' in row 1"):
        unseen = atlas.assign(penguins[0].with_columns(island=pl.lit("Anvers")))
    assert_frame_equal(unseen.select(PLACES), atlas.assign(penguins[0].with_columns(island=None)).select(PLACES))


def test_a_missing_value_counts_as_one_column_however_many_categories_it_has():
    fitted = Atlas(SOM((1, 1)), transforms={"a": "none"}).fit(
        {"a": [-1.0, 1.0] * 100, "kind": [f"k{i // 4}" for i in range(200)]}
    )
    distance = fitted.assign({"a": [1.0], "kind": [None]})["som_distance"][0]
    assert distance == pytest.approx(np.sqrt(2), rel=1e-5)


def test_assign_names_a_missing_column_and_one_of_the_wrong_kind(atlas, penguins):
    with pytest.raises(ValueError, match="needs the columns 'sex', 'year'"):
        atlas.assign(penguins.drop("sex", "year"))
    with pytest.raises(ValueError, match="'body_mass_g', not a number: 'Adelie' in row 1"):
        atlas.assign(penguins.with_columns(body_mass_g="species"))
    with pytest.raises(NotFittedError):
        Atlas().assign(penguins)


def test_assign_reads_dates_in_the_order_that_the_map_learned():
    fitted = Atlas().fit({"day": ["31/01/2024", "15/06/2024", "01/12/2024"]})
    assert fitted.assign({"day": ["01/12/2024"]})["som_unit"][0] == fitted.rows_["som_unit"][2]


def test_a_row_without_values_keeps_its_place_in_the_order():
    fitted = Atlas().fit({"name": list("pqrs"), "a": [1.5, None, 3, 7]})
    assert fitted.rows_.row(1) == ("q", None, -1, -1, -1, None, None, -1, None)
    assert (fitted.summary_["unplaced_rows"], fitted.clusters_["size"].sum()) == (1, 3)
    assert "row 2" in fitted.notes_[-1]


def test_mapping_a_result_again_keeps_the_earlier_places(atlas):
    again = clone(atlas).fit(atlas.rows_)
    assert again.summary_["features"] == atlas.summary_["features"]
    assert again.rows_["input_som_unit"].equals(atlas.rows_["som_unit"])


def test_groups_are_compared_with_their_weights(penguins, rng):
    fitted = Atlas(by="island", weight="w", n_clusters=3).fit(penguins.with_columns(w=rng.integers(1, 9, 344)))
    rows = fitted.rows_.to_pandas()
    shares = pd.crosstab(rows["island"], rows["som_cluster"], rows["w"], aggfunc="sum", normalize="index")
    assert fitted.groups_["island"].to_list() == shares.index.tolist()
    np.testing.assert_allclose(fitted.groups_.drop("island", "size").to_numpy(), shares)
    assert not {"island", "w"} & {*fitted.summary_["features"]}


def test_a_saved_atlas_assigns_alike_and_holds_no_rows(penguins, tmp_path):
    named = penguins.with_columns(name=pl.format("secret-{}", pl.int_range(344)), day=pl.date("year", 1, 1))
    fitted = Atlas(label="species", ignore={"sex"}, transforms={"body_mass_g": "log"}).fit(named)
    fitted.save(tmp_path / "m.somatlas")
    loaded = load(tmp_path / "m.somatlas")
    assert_frame_equal(loaded.assign(named), fitted.rows_, check_exact=True)
    assert_frame_equal(loaded.units_, fitted.units_)
    assert loaded.summary_ == fitted.summary_
    assert fitted.clusters_["description"][0] in loaded.to_html()
    assert b"secret" not in (tmp_path / "m.somatlas").read_bytes()
    with zipfile.ZipFile(tmp_path / "m.somatlas") as archive:
        arrays = [np.load(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]
    assert not any(344 in array.shape for array in arrays)


def test_format_version_1_stays_readable(tmp_path):
    """The stored preparation, written out by hand, so that a change in its meaning fails here."""
    Atlas(SOM((1, 2))).fit({"a": [1.0, 2, 4], "k": ["x", "y", "x"]}).save(tmp_path / "m")
    scaling = {"transform": "arcsinh", "origin": 1, "cofactor": 2, "low": -1, "high": 1, "reach": 0.5}
    number = {"name": "a", "kind": "number", "weight": 2, "unit": "kg", "date_order": None}
    columns = [
        number | {"scaling": scaling | {"center": 0.25, "scale": 4}},
        {"name": "k", "kind": "category", "weight": 1, "levels": ["x", "y"], "keeps_case": False},
    ]
    preparation = {"columns": columns, "order": [1, 0], "dtype": "float32", "decimal": None}
    write_archive(tmp_path / "m", read_archive(tmp_path / "m") | {"preparation": preparation})
    features, _ = load(tmp_path / "m").encoder_.apply(as_table({"a": ["21 kg"], "k": ["Y"]}))
    pulled_in = 1 + 0.5 * np.log1p(np.log1p((np.arcsinh(10) - 1) / 0.5))
    np.testing.assert_allclose(features, [[0, 0.5**0.5, 2 * (pulled_in - 0.25) / 4]], rtol=1e-6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["preparation"]["columns"].pop(),
        lambda state: state["preparation"]["columns"][0]["levels"].pop(),
        lambda state: state["preparation"]["columns"][0].update(name=3),
        lambda state: state["preparation"]["columns"][1]["scaling"].update(scale=0),
        lambda state: state["preparation"]["columns"][1]["scaling"].update(center="1"),
        lambda state: state["preparation"].update(dtype="object"),
        lambda state: state["clusters"]["description"].pop(),
        lambda state: state["clusters"].update(size=["a"] * 3),
        lambda state: state["summary"].pop("shape"),
        lambda state: state.update(hits=state["hits"][1:]),
    ],
)
def test_a_damaged_model_is_refused(atlas, tmp_path, damage):
    atlas.save(tmp_path / "m")
    state = read_archive(tmp_path / "m")
    damage(state)
    write_archive(tmp_path / "m", state)
    with pytest.raises(ValueError, match="is damaged"):
        load(tmp_path / "m")


def test_to_html_replaces_only_its_own_unedited_page(atlas, tmp_path):
    page = tmp_path / "atlas.html"
    atlas.to_html(page, title="First")
    atlas.to_html(page)
    assert page.read_bytes().decode() == atlas.to_html()
    page.write_bytes(page.read_bytes().replace(b"<h1>Atlas", b"<h1>Birds"))
    with pytest.raises(FileExistsError, match="force=True"):
        atlas.to_html(page)
    atlas.to_html(page, force=True)
    assert b"Birds" not in page.read_bytes()


def test_a_notebook_shows_the_page_once_it_is_fitted(atlas):
    assert atlas._repr_mimebundle_()["text/html"].startswith('<iframe title="Atlas" sandbox="allow-scripts ')
    assert "<iframe" not in Atlas()._repr_html_()


def test_a_learned_metric_learns_from_the_label(rng):
    kinds = rng.integers(2, size=300)
    columns = {"telling": kinds + 0.2 * rng.normal(size=300), **{name: rng.normal(size=300) for name in "abc"}}
    table = pl.DataFrame(columns | {"kind": [None, *np.array(["x", "y"])[kinds[1:]].tolist()]})
    som = SOM(metric="learned")
    atlas = Atlas(som, label="kind").fit(table)
    stretches = dict(zip(atlas.feature_names_, atlas.som_.metric_matrix_.diagonal(), strict=True))
    assert stretches.pop("telling") > 5 * max(stretches.values())
    assert "learned from" in atlas.notes_[0]
    gapped = table.with_columns(pl.col("b").shift(1))
    for label, rows, cause in (
        (None, table, "with label"),
        ("a", table, "is a quantity"),
        ("kind", gapped, "in .b."),
    ):
        with pytest.raises(ValueError, match=cause):
            Atlas(som, label=label).fit(rows)


def test_the_map_has_the_labels_of_a_fit_of_its_own(rng):
    rows = rng.normal(size=(600, 3))
    rows[5] = np.nan
    atlas, tuned = (Atlas(scale="none", cluster_method=method).fit(rows) for method in ("ward", "consensus"))
    np.testing.assert_array_equal(atlas.som_.labels_, SOM(random_state=0).fit(rows).labels_)
    np.testing.assert_array_equal(tuned.som_.labels_, tuned.som_.predict(rows))
    assert len(atlas.som_.fit(rows[:50]).labels_) == 50


def test_no_new_rows_get_the_columns_that_some_would(rng):
    frame = pl.DataFrame({"a": rng.normal(size=40), "kind": ["x", "y"] * 20})
    atlas = Atlas().fit(frame)
    assert_frame_equal(atlas.assign(frame[:0]), atlas.assign(frame)[:0])
    assert atlas.predict(frame[:0]).shape == (0,)


def test_the_rows_are_not_those_that_their_owner_may_change(rng):
    atlas = Atlas().fit(rows := np.asfortranarray(rng.random((40, 2)) + 1))
    rows[:] = 0
    assert atlas.rows_["column_1"].min() >= 1


@pytest.mark.filterwarnings("error")
def test_a_pandas_frame_keeps_its_levels_of_columns_and_its_attributes(rng):
    frame = pd.DataFrame(rng.random((30, 4)), [7] * 30, pd.MultiIndex.from_product([["a", "b"], ["x", "y"]]))
    frame.attrs["waves"] = np.arange(3)
    placed = Atlas().fit(frame).assign(frame)
    assert placed.columns[3:5].tolist() == [("b", "y"), ("som_unit", "")]
    assert placed.attrs["waves"].tolist() == [0, 1, 2]
    assert placed.index.equals(frame.index)
