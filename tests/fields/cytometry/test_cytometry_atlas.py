"""From files to named clusters and a tested difference, by the class and by the command."""

import json
import sys

import flowio
import matplotlib.pyplot as plt
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import adjusted_rand_score

from somatlas import SOM, Atlas, CytometryAtlas, load, plot
from somatlas.errors import InputError
from somatlas.fields.cytometry import cells, sampling
from somatlas.fields.cytometry.phenotypes import merge_phenotypes

NAMES = ["CD3+ CD4+", "CD19+", "CD3+"]


def fit(experiment, streams=False, **params):
    atlas = CytometryAtlas(samples=experiment[1], compare="condition", paired="donor", **params)
    atlas._streams = streams
    return atlas.fit(experiment[0])


@pytest.fixture(scope="module")
def atlas(experiment):
    return fit(experiment)


def test_the_clusters_are_named_and_compared(atlas):
    assert atlas.clusters_["name"].to_list() == atlas.comparison_["name"].to_list() == NAMES
    assert atlas.comparison_["q"][1] < 0.01
    assert atlas.comparison_["log2_ratio"][1] == pytest.approx(2, abs=0.3)
    assert atlas.rows_.columns[:8] == ["FSC-A", "CD3", "CD4", "CD19", "Time", "file", "condition", "donor"]
    np.testing.assert_array_equal(atlas.rows_["som_cluster"], atlas.labels_)


@pytest.mark.parametrize("streams", [False, True])
def test_a_fit_sets_no_temporary_attributes(experiment, assigned_attributes, streams):
    assert {*vars(fit(experiment, streams))} == assigned_attributes


def test_a_stream_counts_every_cell(experiment, monkeypatch):
    monkeypatch.setattr(sampling, "_MOST_CELLS", 1600)
    monkeypatch.setattr(cells, "_PIECE_VALUES", 0)
    whole, streamed = (fit(experiment, streams, show="CD4", n_clusters=2) for streams in (False, True))
    assert streamed._report.rows.height < 2000
    for name in ("rows_", "units_", "groups_", "comparison_", "sample_medians_"):
        assert_frame_equal(getattr(streamed, name), getattr(whole, name))
    medians = streamed.rows_.group_by("som_cluster").agg(pl.median("CD3", "CD4")).sort("som_cluster")
    np.testing.assert_allclose(streamed.clusters_["CD3_median", "CD4_median"], medians["CD3", "CD4"], atol=1e-6)


def test_a_large_sample_does_not_outweigh_a_small_one(write_fcs, draw_blood, tmp_path):
    large = write_fcs(tmp_path / "large.fcs", draw_blood(40_000, (1, 0, 0))[0])
    small = write_fcs(tmp_path / "small.fcs", draw_blood(800, (0, 0, 1))[0])
    atlas = CytometryAtlas(n_clusters=2).fit([large, small])
    assert atlas.clusters_["size"].to_list() == [40_000, 800]
    assert 0.35 < (atlas.units_["CD19"] > 2).mean() < 0.65


@pytest.mark.parametrize("streams", [False, True])
def test_more_files_than_can_be_compared_still_weigh_the_same(experiment, monkeypatch, streams):
    files = experiment[0]
    compared = CytometryAtlas().fit(files)
    for module in ("io.tables.table", "atlas.encode.encoder"):
        monkeypatch.setattr(f"somatlas.{module}.MAX_GROUPS", len(files) - 1)
    atlas = CytometryAtlas()
    atlas._streams = streams
    atlas.fit(files)
    assert atlas.groups_ is None
    assert_frame_equal(atlas.rows_, compared.rows_)
    assert atlas.clusters_["name"].to_list() == NAMES
    assert atlas.notes_ == compared.notes_
    assert "each sample weighs the same" in atlas.notes_[-1]
    assert "By file" in compared.to_html()
    assert "By file" not in atlas.to_html()
    with pytest.raises(InputError, match="At most 7 files can be compared, and there are 8"):
        CytometryAtlas(by="file").fit(files)


def test_a_lineage_outlasts_a_few_doublets():
    shares = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [1, 0, 1], [1, 0, 0.1]])
    sizes = np.array([7000, 500, 300, 5, 3000.0])
    parents = np.array([0, 1, 1, 2, 0])
    merges, default = merge_phenotypes(sizes, shares, shares, np.where(parents[:, None] == parents, 1, np.inf), 0.85)
    assert (merges[:2].tolist(), default) == ([[0, 4], [0, 3]], 4)


def test_a_saved_model_places_new_files(atlas, experiment, write_fcs, draw_blood, tmp_path):
    atlas.save(tmp_path / "model.somatlas")
    loaded = load(tmp_path / "model.somatlas")
    np.testing.assert_array_equal(loaded.predict(experiment[0]), atlas.labels_)
    values, kinds = draw_blood(seed=99)
    other = write_fcs(tmp_path / "new.fcs", values[:, [3, 1, 2]], ["APC-A", "FITC-A", "PE-A"], ["CD19", "CD3", "CD4"])
    with pytest.warns(UserWarning, match="Not compensated|No values"):
        assert adjusted_rand_score(kinds, loaded.assign(other)["som_cluster"]) == 1
    with pytest.raises(InputError, match=r"needs 'CD4' on PE-A, which new\.fcs lacks"):
        loaded.predict(write_fcs(other, values, P3S="CD8"))


def test_a_submap(atlas):
    assert atlas.submap([0, 2]).clusters_["size"].to_list() == atlas.clusters_["size"][[0, 2]].to_list()


def test_the_command(run, experiment, tmp_path):
    files, sheet = experiment
    options = "--compare condition --paired donor --write-fcs --out out --json"
    result = run("map", *files, "--samples", sheet, *options.split())
    assert 1 in json.loads(result.out)["comparison"]["abundance_differs"]
    rows = pl.read_csv("out/rows.csv").filter(file="s1.fcs")
    copy = flowio.FlowData("out/fcs/s1.fcs")
    np.testing.assert_array_equal(copy.as_array()[:, :5], flowio.FlowData(files[1]).as_array())
    np.testing.assert_allclose(copy.as_array()[:, 5:], rows[copy.pnn_labels[5:]], atol=1e-5)

    assert run("assign", "out", *files[:2], "--out", "new/rows.csv", "--write-fcs").status == 0
    assert pl.read_csv("new/rows.csv").filter(file="s1.fcs").equals(rows.drop("condition", "donor"))
    assert run("assign", "out", files[1], "--out", "one.fcs").status == 0
    copies = {(tmp_path / name).read_bytes() for name in ("out/fcs/s1.fcs", "new/fcs/s1.fcs", "one.fcs")}
    assert len(copies) == 1

    assert "is an input" in run("map", "out/fcs", "--out", "out", "--write-fcs", "--force").err
    assert "--target does not apply" in run("map", files[0], "--target", "CD3").err


def test_a_missing_extra_is_named(run, experiment, monkeypatch):
    monkeypatch.setitem(sys.modules, "flowio", None)
    assert "pip install '.[cytometry]'" in run("map", experiment[0][0]).err


@pytest.fixture
def adata(draw_blood):
    anndata = pytest.importorskip("anndata")
    values, kinds = draw_blood()
    data = anndata.AnnData(np.arcsinh(values[:, 1:4] / 150), layers={"raw": values[:, 1:4]})
    data.var_names, data.obs_names = ["CD3", "CD4", "CD19"], [f"cell{i}" for i in range(len(kinds))]
    data.obs["kind"], data.obsm["X_pca"] = kinds, data.X[:, ::-1] - 2
    return data


@pytest.mark.parametrize("params", [{}, {"layer": "raw"}, {"representation": "X_pca"}])
def test_anndata_in_and_out(adata, params):
    atlas = CytometryAtlas(**params).fit(adata)
    assert atlas.clusters_["name"].to_list() == ["CD3+ CD4+", "CD3+", "CD19+"]
    for result in (atlas.to_anndata(), atlas.assign(adata)):
        assert result.obs["som_cluster"].tolist() == adata.obs["kind"].tolist()
        assert result.obsm["X_som"].shape == (len(adata), 2)
    assert list(adata.obs) == ["kind"]


def test_any_estimator_takes_anndata(adata):
    np.testing.assert_allclose(*(SOM(random_state=0).fit(rows).codebook_ for rows in (adata, adata.X)), atol=1e-5)
    atlas = Atlas(n_clusters=3).fit(adata)
    assert atlas.summary_["features"] == ["CD3", "CD4", "CD19"]
    assert atlas.assign(adata).obs["som_cluster"].tolist() == adata.obs["kind"].tolist()
    with pytest.raises(InputError, match="which has 'raw'"):
        CytometryAtlas(layer="counts").fit(adata)


def test_files_to_anndata_and_back(run, experiment):
    anndata = pytest.importorskip("anndata")
    assert run("map", *experiment[0], "--samples", experiment[1], "--write-h5ad", "--out", "a").status == 0
    assert anndata.read_h5ad("a/cells.h5ad").obs["som_cluster_name"].value_counts().index.tolist() == NAMES
    assert run("map", "a/cells.h5ad", "--by", "file", "--compare", "condition", "--out", "b").status == 0
    assert pl.read_csv("b/comparison.csv")["q"][1] < 0.01


def test_the_pictures(atlas):
    medians = atlas.clusters_["CD3_median", "CD4_median", "CD19_median"]
    np.testing.assert_allclose(plot.marker_heatmap(atlas).values, medians)
    assert plot.star_tree(atlas, "CD3,CD4").values.shape == (np.count_nonzero(atlas.units_["som_hits"]), 2)
    dots = plot.marker_scatter(atlas, "CD3", "APC-A", clusters=1).values
    assert (len(dots), dots[:, 1].min() > 2) == (atlas.clusters_["size"][1], True)
    plt.close("all")


def test_the_page(atlas, visit, save):
    page = visit(atlas.to_html())
    assert page.locator("#stars [data-index]").count() == np.count_nonzero(atlas.units_["som_hits"])
    assert "CD19+" in page.text_content("#medians [data-index='1']")
    page.click("#medians [data-index='1']")
    page.select_option("#scatter-y", "CD19")
    page.locator("#scatter").scroll_into_view_if_needed()
    page.wait_for_selector(f"#scatter-note:has-text('{atlas.clusters_['size'][1]:,} cells in colour')")
    assert b"by CD3 and CD19" in save(page, "#scatter [data-format=svg]").read_bytes()
    page.select_option("#star-marker", "CD4")
    page.click("#stars [data-index] >> nth=-1")
    assert page.inner_text("#selection-title").startswith("Unit")
    assert not visit(atlas.to_html(rows=False)).locator("#scatter").count()


@pytest.mark.parametrize("name", ["68983.fcs", "ff.fcs"])
def test_the_defaults_find_the_gates(data_dir, name):
    gates = pl.read_csv(data_dir / "cytometry" / "68983_gates.csv.gz", has_header=False).to_series().to_numpy()
    labels, is_gated = CytometryAtlas().fit(data_dir / "cytometry" / name).labels_, gates != "Unlabeled"
    assert adjusted_rand_score(gates[is_gated], labels[is_gated]) > 0.95


def test_stimulated_b_cells_have_more_ps6(data_dir):
    folder = data_dir / "cytometry" / "pbmc"
    sheets = {"samples": folder / "PBMC_md.csv", "panel": folder / "PBMC_panel.csv"}
    table = CytometryAtlas(compare="condition", paired="patient_id", **sheets).fit(folder).comparison_
    assert "pS6" in table.filter(pl.col("name").str.contains("CD20+", literal=True))["higher"][0]
