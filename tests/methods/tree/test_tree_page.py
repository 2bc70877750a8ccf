"""The page of a tree, in a browser. What it shows after an edit is what the saved edits give."""

import json
import re
from datetime import date, time, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from somatlas import TreeAtlas, load
from somatlas.cli import main
from somatlas.methods.tree.atlas import view

PENGUINS = Path(__file__).parents[3] / "examples" / "penguins.csv"


@pytest.fixture
def look(visit):
    def open_tree(document, **options):
        page = visit(document, ready=False, **options)
        page.wait_for_selector("#tree svg")
        return page

    return open_tree


def sizes(page):
    lines = page.eval_on_selector_all(
        "[data-cluster]", "all => all.map(one => [one.dataset.cluster, one.querySelector('.facts').textContent])"
    )
    return {label: int(re.match(r"≈?([\d,]+)", text)[1].replace(",", "")) for label, text in lines}


def choose(page, cluster):
    page.click(f"[data-cluster='{cluster}']")


def drag(page, cluster, right, down):
    box = page.locator(f"#centre-{cluster}").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 10 + right, box["y"] + 10 + down, steps=2)
    page.mouse.up()


def test_the_command_gives_the_sizes_that_the_page_showed(look, save, tmp_path, monkeypatch, capsys):
    def run(*more):
        with pytest.raises(SystemExit, match="0"):
            main(["tree", str(PENGUINS), "--clusters", "6", "--label", "species", "--json", *more])
        return json.loads(capsys.readouterr().out), look(Path("penguins-tree/tree.html").read_text(encoding="utf-8"))

    monkeypatch.chdir(tmp_path)
    first, page = run()
    assert sizes(page) == first["sizes"]
    drag(page, 1, 80, -30)
    assert sizes(page) != first["sizes"]
    page.click("#rename")
    page.keyboard.type("<b>Large</b>\n")
    page.click("#node-2")
    page.click("#merge")
    shown, effect = sizes(page), page.inner_text("#effect")
    assert "1" not in shown
    assert not page.is_visible("#estimates")

    second, again = run("--edits", str(save(page, "#save-edits")))
    assert second["sizes"] == shown == sizes(again)
    assert f"inertia {second['inertia'] / first['inertia'] - 1:+.1%}" in effect
    choose(again, 0)
    assert again.inner_text("#node-title") == "<b>Large</b>"
    again.click("#split")
    assert run("--edits", str(save(again, "#save-edits")))[0]["sizes"] == sizes(again)

    for _ in range(3):
        page.keyboard.press("Control+z")
    assert sizes(page) == first["sizes"]
    page.click("#redo")
    assert page.inner_text("#effect").startswith("1 edit ·")


@pytest.mark.parametrize(
    "options", [{}, {"rule": "original"}, {"metric": "cosine"}, {"metric": "manhattan", "scale": "none", "weight": "w"}]
)
def test_every_edit_in_the_page_is_that_of_the_library(look, save, rng, options):
    table = pl.DataFrame(
        {
            "size": np.where(rng.random(300) < 0.1, np.nan, rng.lognormal(size=300)),
            "day": [date(2024, 1, 1) + timedelta(int(n)) for n in rng.integers(0, 20, 300)],
            "hour": [time(int(n) // 60, int(n) % 60) for n in rng.integers(0, 1440, 300)],
            "kind": rng.choice(["a", "b", "c"], 300),
            "w": rng.uniform(0, 3, 300),
            "site": rng.choice(["north", "south"], 300),
        }
    )
    atlas = TreeAtlas(6, by="site", **options).fit(table)
    page = look(atlas.to_html())
    choose(page, 2)
    for slider in page.locator("#node-columns input").all():
        slider.fill(str(int(slider.get_attribute("max")) // 3))
    page.select_option("#node-columns select", label="b")
    choose(page, 1)
    others = page.locator("#merge option").count() - 1
    assert others == 5
    page.select_option("#merge", "4")
    page.click("#split")
    page.click("#row-table tbody tr:nth-child(3) button")
    assert page.locator(".reasons li").count() >= 1
    page.select_option("#teach", index=2)
    edited = atlas.set_params(edits=save(page, "#save-edits")).fit(table)
    assert [step["do"] for step in edited._report.edits.steps][-4:] == ["move", "merge", "split", "teach"]
    assert sizes(page) == edited.summary_["sizes"]
    listed = pl.read_csv(save(page, "#save-rows"))
    halves = edited.nodes_.filter(parent=edited.nodes_.filter(som_cluster=6)["parent"][0])["som_unit"]
    expected = edited.rows_.filter(pl.col("som_unit").is_in(halves.implode()))
    assert listed["som_unit"].to_list() == expected["som_unit"].to_list()
    page.keyboard.press("Escape")  # from the row back to its fork
    chart = page.locator("#node-columns .chart", has=page.locator("h4[title=size]"))
    shown = [float(text.removeprefix("vs ")) for text in chart.locator(".figures > *").all_inner_texts()]
    known = [rows.drop_nans("size") for rows in (expected, edited.rows_)]
    means = [np.average(rows["size"], weights=rows["w"] if "weight" in options else None) for rows in known]
    assert shown == pytest.approx(means, rel=0.005)
    np.testing.assert_allclose(listed["som_distance"], expected["som_distance"], rtol=1e-4, atol=1e-6)
    assert page.locator("#shares .badge").all_inner_texts() == list(edited.summary_["sizes"])


def test_a_merge_is_the_union_of_the_rows(look, save, tmp_path):
    atlas = TreeAtlas(6, label="species", by="year").fit(PENGUINS)
    before, page = atlas.labels_, look(atlas.to_html())
    choose(page, 5)
    page.select_option("#merge", "0")
    united = np.where(before == 5, 0, before)
    assert sizes(page) == {str(k): size for k, size in enumerate(np.bincount(united))}
    assert pl.read_csv(save(page, "#save-rows")).height == (united == 0).sum()

    atlas.set_params(edits=save(page, "#save-edits")).fit(PENGUINS).save(tmp_path / "model")
    assert atlas.labels_.tolist() == united.tolist()
    assert atlas.explain(PENGUINS, int(np.argmax(before == 5))).cluster == 0
    for own in (atlas, load(tmp_path / "model")):
        assert own.predict(PENGUINS).tolist() == own.assign(PENGUINS)["som_cluster"].to_list() == united.tolist()
        assert own.clusters_["size"].to_list() == np.bincount(united).tolist()
        assert sizes(look(own.to_html())) == sizes(page)


def test_lessons_on_the_page_add_to_those_of_an_earlier_run(look, save):
    def teach(row):
        page.click(f"#row-table tbody tr:nth-child({row + 1}) button")
        page.select_option("#teach", str(cluster))

    points = [[9, 2], [9, -2], [2, 9], [10, -11]] + [[0, 0], [10, 10], [10, -10]] * 50
    table, atlas = np.array(points, float), TreeAtlas(3, scale="none", transforms={"*": "none"})
    cluster = int(atlas.fit(table).labels_[4])
    page = look(atlas.set_params(edits=[{"do": "teach", "cluster": cluster, "row": 0}]).fit(table).to_html())
    teach(1), teach(2)
    assert "lost" not in page.inner_text("#effect")
    assert atlas.set_params(edits=save(page, "#save-edits")).fit(table).labels_[:3].tolist() == [cluster] * 3
    assert sizes(page) == atlas.summary_["sizes"]
    teach(3)
    lost = atlas.set_params(edits=save(page, "#save-edits")).fit(table).summary_["edits"][-1]["forgotten"]
    assert f"{lost} taught row" in page.inner_text("#effect")
    assert sizes(page) == atlas.summary_["sizes"]


def test_a_sample_gives_estimates_and_says_so(look, save, rng, monkeypatch):
    monkeypatch.setattr(view, "_MAX_VALUES", 4000)
    table = rng.normal(size=(20_000, 2))
    atlas = TreeAtlas(4).fit(table)
    page = look(atlas.to_html())
    assert (sizes(page), "≈" in page.text_content("#tree")) == (atlas.summary_["sizes"], False)
    drag(page, 0, 60, 0)
    assert page.is_visible("#estimates")
    assert page.text_content("[data-cluster='0'] .facts").startswith("≈")
    assert sizes(page) == pytest.approx(
        atlas.set_params(edits=save(page, "#save-edits")).fit(table).summary_["sizes"], rel=0.06
    )


def test_a_far_cluster_leaves_the_sliders_of_use(unpack, rng):
    pay, away = rng.uniform(0, 100, 300), [{"do": "move", "cluster": 0, "to": {"pay": 1e30}}]
    atlas = TreeAtlas(3, scale="none", edits=away).fit({"pay": pay})
    assert sum(0 < stop < 100 for stop in unpack(atlas.to_html())["columns"][0]["stops"]) > 100
    atlas = TreeAtlas(3).fit({"pay": [*pay, 1e300, -1e300]})
    assert np.isfinite(unpack(atlas.to_html())["columns"][0]["features"]).all()


def test_the_keyboard_walks_the_tree(look):
    page = look(TreeAtlas(4, label="species").fit(PENGUINS).to_html())
    page.focus("#node-6")
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#node-title") == "A fork of 2 clusters"
    assert page.locator("#node-fork tbody tr").count() == 4
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#rows-count") == f"{sizes(page)['2']} rows in the selected cluster"
    page.keyboard.press("Escape")
    assert page.inner_text("#node-title") == "The whole tree"


def test_a_page_without_rows_gives_none_away(look, unpack, save, rng, tmp_path):
    table = {"pay": [*rng.normal(50, 5, 60).round(2), 987.0], "town": ["Ely", "Rye"] * 30 + ["Hidden"]}
    atlas = TreeAtlas(3, scale="none").fit(table)
    atlas.save(tmp_path / "model.somatlas")
    for source in (load(tmp_path / "model.somatlas"), atlas):
        document = source.to_html(rows=False)
        data = unpack(document)
        assert not {"rows", "features", "vectors"} & data.keys()
        assert not re.search("Hidden|987", " ".join([*data["descriptions"], *data["evidence"]]))
        assert "Hidden" not in json.dumps(data)
        page = look(document)
        assert sorted(sizes(page).values())[0] == 1
    axis = data["distributions"][0]["axis"]
    assert np.nanmax([*axis["means"], *(float(end.lstrip("≤≥")) for end in axis["ends"])]) < 70
    assert axis["mean"] is None  # less the clusters', it would give the lone row away
    choose(page, 0)
    assert page.locator("#node-actions > *").all_inner_texts() == ["Rename"]


def test_the_smallest_tree_has_a_page(look, save):
    page = look(TreeAtlas(1).fit({"kind": ["a", "b", "a", "b"]}).to_html(), viewport={"width": 380, "height": 700})
    page.click("#split")
    assert sizes(page) == {"0": 2, "1": 2}
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert "<svg" in Path(save(page, "[data-format=svg]")).read_text(encoding="utf-8")
