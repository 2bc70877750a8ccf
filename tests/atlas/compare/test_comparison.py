"""Conditions compared over the samples of any table."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from somatlas import Atlas, load, plot
from somatlas.atlas.compare.design import Design
from somatlas.errors import InputError
from somatlas.io.tables.table import as_table


@pytest.fixture(scope="module")
def cells():
    """Five patients before and after. The far group grows from 15% to 40%, and its z rises by 1."""
    rng, frames = np.random.default_rng(0), []
    for patient in range(5):
        for condition, share in (("before", 0.15), ("after", 0.4)):
            n = int(rng.integers(200, 400))
            kind = rng.choice(3, n, p=[0.7 - share, 0.3, share])
            x, y, z = rng.normal(size=(3, n)) + np.array([[0, 12, 0], [0, 0, 12], [0, 0, share > 0.2]])[:, kind]
            facts = {"sample": f"{condition}{patient}", "condition": condition, "patient": f"P{patient}"}
            frames.append(pl.DataFrame({"x": x, "y": y, "z": z} | facts))
    return pl.concat(frames)


@pytest.fixture(scope="module")
def sheet(cells):
    return cells.select("sample", "condition", "patient").unique(maintain_order=True)


@pytest.fixture(scope="module")
def atlas(cells):
    return Atlas(compare="condition", paired="patient", n_clusters=3, scale="none").fit(cells)


def test_the_planted_changes_are_found_and_no_others(atlas):
    far, near = atlas.clusters_["y"].arg_max(), atlas.clusters_["x"].arg_max()
    assert atlas.summary_["features"] == ["x", "y", "z"]
    assert atlas.comparison_["cluster"].to_list() == [0, 1, 2]
    assert (atlas.comparison_["q"] <= 0.05).to_list() == [k != near for k in range(3)]
    row = atlas.comparison_.row(far, named=True)
    assert (row["condition"], row["higher"], row["lower"], row["samples"]) == ("after", "z", None, 10)
    assert row["log2_ratio"] == pytest.approx(np.log2(0.4 / 0.15), abs=0.25)
    assert atlas.comparison_medians_.filter(pl.col("q") <= 0.05).select("cluster", "column").rows() == [(far, "z")]


def test_the_figures_are_those_of_a_pivot_table(atlas):
    figures = atlas.rows_.group_by("sample", "condition", "patient", cluster="som_cluster").agg(
        pl.col("x", "y", "z").median(), size=pl.len()
    )
    figures = figures.with_columns(share=pl.col("size") / pl.col("size").sum().over("sample"))
    assert_frame_equal(
        atlas.sample_medians_, figures, check_row_order=False, check_column_order=False, check_dtypes=False
    )
    means = figures.filter(condition="after").group_by("cluster").agg(pl.mean("share", "z")).sort("cluster")
    np.testing.assert_allclose(atlas.comparison_["share_after"], means["share"])
    np.testing.assert_allclose(atlas.comparison_medians_.filter(column="z")["median_after"], means["z"])


def test_a_sheet_gives_the_same_in_any_order_and_spelling(atlas, cells, sheet):
    untidy = sheet.reverse().with_columns(pl.col("sample").str.to_uppercase() + " ")
    untidy[0, "condition"] = "After "
    other = Atlas(samples=untidy, compare="Condition", paired="patient", n_clusters=3, scale="none")
    other.fit(cells.drop("condition", "patient"))
    assert_frame_equal(other.comparison_, atlas.comparison_)
    assert other.rows_["patient"].equals(cells["patient"])


def test_each_of_many_samples_finds_its_row_of_the_sheet(rng):
    names = np.array([f"s{i}" for i in range(1000)])
    doses, order = rng.integers(5, size=len(names)), rng.permutation(len(names))
    table = as_table({"sample": names})
    design = Design(table, "sample", {"sample": names[order], "dose": doses[order]}, None, None, None)
    np.testing.assert_array_equal(design.join(table).frame["dose"], doses)


def test_units_do_not_change_a_test(atlas, cells):
    other = Atlas(compare="condition", paired="patient", n_clusters=3, scale="none", column_weights={"z": 2**-10})
    other.fit(cells.with_columns(pl.col("z") * 2**10))
    np.testing.assert_allclose(other.comparison_medians_["p"], atlas.comparison_medians_["p"])


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_the_command_joins_a_sheet_by_file_name(run, cells, sheet, stream, tmp_path):
    for (name,), rows in cells.group_by("sample"):
        rows.select("x", "y", "z").write_csv(f"{name}.csv")
    files = sorted(tmp_path.glob("*.csv"))
    sheet.rename({"sample": "name"}).write_csv("sheet.txt")
    options = "--samples sheet.txt --compare condition --paired patient --clusters 3 --scale none --out out --json"
    result = run("map", *files, *options.split(), stream, "--ignore", "patient")
    assert len(json.loads(result.out)["comparison"]["abundance_differs"]) == 2
    assert {"cluster", "p", "q"} <= {*pl.read_csv("out/comparison.csv").columns}
    rows = pl.read_csv("out/rows.csv")
    assert (rows["file"] == rows["condition"] + rows["patient"].str.slice(1) + ".csv").all()
    assert load("out/model.somatlas").predict(cells.head(3)).shape == (3,)


def test_too_few_samples_get_a_message(run, cells):
    cells.filter(pl.col("patient") < "P2").write_csv("few.csv")
    result = run("map", "few.csv", "--by", "sample", "--compare", "condition")
    assert "Nothing was tested: too few samples" in result.out
    for name in ("comparison", "comparison_medians"):
        table = pl.read_csv(f"few-map/{name}.csv")
        assert table["p"].count() == table["q"].count() == 0
        assert table["note"].str.contains("3 in each of two conditions").all()


def test_the_reference_turns_the_changes(atlas, cells):
    turned = Atlas(compare="condition", paired="patient", reference="after", n_clusters=3, scale="none").fit(cells)
    np.testing.assert_allclose(turned.comparison_["log2_ratio"], -atlas.comparison_["log2_ratio"])
    np.testing.assert_allclose(turned.comparison_["p"], atlas.comparison_["p"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda sheet: sheet.head(9), {}, "sheet lacks 'after4'"),
        (lambda sheet: sheet.vstack(sheet.head(1).with_columns(patient=pl.lit("P9"))), {}, "lists 'before0' in row 1"),
        (lambda sheet: sheet.with_columns(patient=pl.lit("P9")), {}, "both have a column 'patient'"),
        (None, {"by": "patient"}, "'condition' varies within"),
        (None, {"compare": "conditon"}, "Did you mean 'condition'"),
        (None, {"reference": "during"}, "not among the conditions"),
        (None, {"compare": None, "paired": "patient"}, "paired needs compare"),
    ],
)
def test_a_faulty_design_is_refused(cells, sheet, change, options, message):
    with pytest.raises(InputError, match=message):
        Atlas(**{"compare": "condition", "samples": change and change(sheet)} | options).fit(cells)


def test_rows_are_never_taken_for_samples(cells):
    with pytest.raises(InputError, match="never over single rows"):
        Atlas(compare="condition").fit(cells.drop("sample"))


def test_the_picture(atlas):
    drawing = plot.abundance(atlas)
    np.testing.assert_allclose(drawing.values.sum(axis=0), 1)
    assert [text.get_weight() for text in drawing.texts].count("bold") == 2


def test_the_page(atlas, visit, unpack):
    assert "before0" not in json.dumps(unpack(atlas.to_html(rows=False))["extensions"])
    page = visit(atlas.to_html())
    assert page.locator("#abundance circle[r='4']").count() == 30
    assert page.locator("#shifts tbody th").all_inner_texts() == ["z"]
    page.click("#abundance [data-cluster='1']")
    assert page.inner_text("#selection-size").startswith(f"{atlas.clusters_['size'][1]:,} rows")
    assert not page.is_visible("#comparison-stale")
    page.click("#clusters-tab")
    page.press("#count", "ArrowRight")
    assert page.is_visible("#comparison-stale")
