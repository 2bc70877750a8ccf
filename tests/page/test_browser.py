"""The page, driven in a browser. The `visit` fixture fails a test on any console message or request."""

import csv
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from PIL import Image

from somatlas import SOM, Atlas, load
from somatlas.cli import main
from somatlas.io.output.write import make_csv_cells

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
HOSTILE = "</script><img src=x onerror=alert(1)>"
SVG = "{http://www.w3.org/2000/svg}"


def point_of(page, atlas, unit, frame="#map", margin=6):
    """Where one or more units lie in the window, while the map is not zoomed."""
    grid, box = atlas.som_.grid_, page.locator(frame).first.bounding_box()
    size, far = np.array([box["width"], box["height"]]), grid.positions.max(axis=0)
    cell = [1, 2 / 3**0.5 if grid.topology == "hexagonal" else 1]
    scale = ((size - 2 * margin) / (far + cell)).min()
    return ([box["x"], box["y"]] + size / 2 + scale * (grid.positions[unit] - far / 2)).tolist()


def colours(page, atlas):
    """The colour in the middle of each unit on the large map's canvas."""
    points = point_of(page, atlas, slice(None))
    read = """(canvas, points) => {
        const { left, top } = canvas.getBoundingClientRect();
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d", { willReadFrequently: true });
        copy.drawImage(canvas, 0, 0);
        return points.map(([x, y]) => [...copy.getImageData(x - left, y - top, 1, 1).data.slice(0, 3)]);
    }"""
    return np.array(page.locator("#map canvas").first.evaluate(read, points))


def sizes(page):
    return [int(text.split()[0].replace(",", "")) for text in page.locator(".cluster .size b").all_inner_texts()]


def rename(page, k, name):
    page.click(f"#rename-{k}")
    page.keyboard.insert_text(name)
    page.keyboard.press("Enter")
    page.wait_for_selector(".cluster input", state="detached")


def texts_of(svg):
    return [node.text for node in ElementTree.parse(svg).iter(f"{SVG}text")]


def test_clusters_are_drawn_and_described(visit, penguins):
    page, clusters, units = visit(penguins.to_html()), penguins.clusters_, penguins.units_
    assert (
        page.locator(".cluster .words > [title]:nth-last-child(2)").all_inner_texts()
        == clusters["description"].to_list()
    )
    assert sizes(page) == clusters["size"].to_list()
    assert page.inner_text("nav .pill") == "Holds all 344 rows"
    assert "100% Gentoo" in page.inner_text("#cluster-list")
    assert page.locator("#map .tag").count() == 3
    occupied = units["som_hits"].to_numpy() > 0
    pairs = np.column_stack([units["som_cluster"], colours(page, penguins)])[occupied]
    assert len(np.unique(pairs, axis=0)) == len(np.unique(pairs[:, 1:], axis=0)) == 3
    shares = [f"{share:.1%}" for share in penguins.groups_[:, 2:].to_numpy().ravel()]
    assert page.locator("#shares tbody .share").all_inner_texts() == shares
    assert page.locator("#groups figcaption").all_inner_texts() == ["2007", "2008", "2009"]
    assert page.inner_text("#quality h3") == f"The map is {penguins.quality_.verdict}"


@pytest.mark.parametrize("topology", ["hexagonal", "rectangular"])
def test_a_column_colours_the_map_in_its_own_units(visit, topology):
    atlas = Atlas(SOM((5, 8), topology=topology), label="species").fit(PENGUINS)
    page, mass = visit(atlas.to_html()), atlas.units_["body_mass_g"].to_numpy()
    page.select_option("#colour", label="body_mass_g")
    assert np.corrcoef(colours(page, atlas)[:, 1], mass)[0, 1] > 0.98
    ticks = page.locator("#legend .scale span").all_inner_texts()
    assert [float(ticks[0]), float(ticks[2])] == pytest.approx([mass.min(), mass.max()], abs=0.5)
    panel = page.locator(".panel", has_text="body_mass_g")
    panel.scroll_into_view_if_needed()
    page.locator("#columns .frame").first.scroll_into_view_if_needed()
    panel.locator("canvas[width]").first.wait_for()  # a map is drawn once the browser has seen it come near
    for unit in (0, 15, 39):
        page.mouse.move(*point_of(page, atlas, unit, "#columns .frame", margin=2))
        assert panel.locator(".value").inner_text() == f"{mass[unit]:.0f}"
        assert f"Unit {unit} " in page.inner_text("#tip")


def test_a_click_or_a_lasso_shows_the_rows_and_their_profile(visit, save, penguins):
    page, rows = visit(penguins.to_html()), penguins.rows_
    unit = rows["som_unit"][0]
    page.mouse.click(*point_of(page, penguins, unit))
    assert page.inner_text("#selection-title") == f"Unit {unit}"
    listed = page.locator("#row-table tbody td:first-child").all_inner_texts()
    assert listed == [str(row + 2) for row in np.flatnonzero(rows["som_unit"] == unit)[:10]]

    page.click("#lasso")
    width = penguins.som_.grid_.shape[1]
    (left, top), (right, _), (_, bottom) = point_of(page, penguins, [0, width - 1, 2 * width])
    page.mouse.move(left - 9, top - 9)
    page.mouse.down()
    for corner in ((right + 60, top - 9), (right + 60, bottom + 9), (left - 9, bottom + 9)):
        page.mouse.move(*corner)
    page.mouse.up()
    chosen = rows.filter(pl.col("som_row") < 3)
    assert page.inner_text("#selection-title") == f"{3 * width} units"
    assert page.inner_text("#selection-size").startswith(f"{chosen.height} rows")
    means = [frame["body_mass_g"].cast(float, strict=False).mean() for frame in (chosen, rows)]
    assert page.locator("#profile .chart", has_text="body_mass_g").locator(".figures").inner_text() == (
        "{:.0f} vs {:.0f}".format(*means)
    )
    saved = pl.read_csv(save(page, "#save-rows"), infer_schema=False)
    assert saved[:, :8].equals(chosen[:, :8])
    assert saved["som_cluster"].cast(int).equals(chosen["som_cluster"])


def test_a_mean_of_zeros_is_shown_as_zero(visit, rng):
    atlas = Atlas().fit(np.vstack([np.zeros((100, 12)), rng.poisson(5, (71, 12))]))
    page = visit(atlas.to_html())
    page.mouse.click(*point_of(page, atlas, atlas.rows_["som_unit"][0]))
    assert set(page.locator("#profile b").all_inner_texts()) == {"0"}


def test_search_lights_up_the_units_of_matching_rows(visit, penguins):
    page, rows = visit(penguins.to_html()), penguins.rows_
    mass = pl.col("body_mass_g").cast(float, strict=False)
    for query, wanted in {
        "torgersen": pl.col("island") == "Torgersen",
        "gentoo SEX=male": (pl.col("species") == "Gentoo") & (pl.col("sex") == "male"),
        "body_mass_g>=5500": mass >= 5500,
        "body_mass_g=3750": mass == 3750,
        "nowhere": pl.lit(False),
    }.items():
        page.fill("#search", query)
        found = rows.filter(wanted)
        assert page.inner_text("#rows-count").startswith(f"{found.height} rows")
        lit = np.ptp(colours(page, penguins), axis=1) > 30
        assert set(np.flatnonzero(lit)) == set(found["som_unit"])


def test_search_compares_cells_as_they_were_read(visit):
    days = [f"{day}.03.2024" for day in range(11, 31)]
    page = visit(Atlas().fit({"price": [f"1.{i:02}0,50" for i in range(20)], "paid on": days}).to_html())
    for query, count in {"price>1150": 5, '"paid on"<2024-03-14': 3, "price:1.1": 10}.items():
        page.fill("#search", query)
        assert page.inner_text("#rows-count").startswith(f"{count} rows")


def test_the_map_pans_zooms_and_selects_by_mouse_and_keyboard(visit, penguins):
    page, width = visit(penguins.to_html()), penguins.som_.grid_.shape[1]

    def unit_at(x, y):
        page.mouse.move(x, y)
        return int(re.search(r"Unit (\d+)", page.inner_text("#tip"))[1])

    home = 3 * width + 5
    (x, y), (far, _) = point_of(page, penguins, [home, home + 2])
    assert (unit_at(far, y), unit_at(x, y)) == (home + 2, home)
    page.keyboard.down("Control")
    for _ in range(3):
        page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    assert (unit_at(far, y), unit_at(x, y)) == (home + 1, home)
    page.mouse.down()
    page.mouse.move(far, y, steps=3)
    page.mouse.up()
    assert (unit_at(x, y), unit_at(far, y)) == (home - 1, home)
    assert page.is_hidden("#selected")

    page.focus("#map")
    for key in ["0", *["ArrowUp"] * 6, *["ArrowLeft"] * 8, "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    assert page.inner_text("#selection-title") == f"Unit {width}"
    page.keyboard.press("Shift+ArrowRight")
    assert page.inner_text("#selection-title") == "2 units"
    page.keyboard.press("Escape")
    assert page.is_visible("#cluster-list")
    assert (unit_at(x, y), unit_at(far, y)) == (home, home + 2)


def test_edits_apply_with_the_sizes_that_the_page_showed(visit, save, tmp_path, monkeypatch):
    def run(command):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command.split()[1:])
        return visit(Path("penguins-map/atlas.html").read_text(encoding="utf-8"))

    def apply(page):
        Path("edits.json").write_bytes(save(page, "#save-edits").read_bytes())
        shown, after = sizes(page), run(page.inner_text("#edits-command"))
        rows = pl.read_csv("penguins-map/rows.csv")
        assert np.bincount(rows["som_cluster"]).tolist() == sizes(after) == shown
        assert np.bincount(load("penguins-map/model.somatlas").predict(PENGUINS)).tolist() == shown
        assert after.is_hidden("#edits")
        return after, rows

    monkeypatch.chdir(tmp_path)
    Path("penguins.csv").write_bytes(PENGUINS.read_bytes())
    page = run("somatlas map penguins.csv --label species --clusters 3")
    assert page.is_hidden("#edits")
    gentoo = page.locator(".cluster", has_text="100% Gentoo").locator(".badge").first
    colour = gentoo.get_attribute("style")
    page.fill("#count", "3")
    five = sizes(page)
    assert gentoo.get_attribute("style") == colour
    rename(page, 4, "Smallest")
    page.select_option("#merge-3", "4")
    assert sizes(page) == sorted([*five[:3], five[3] + five[4]], reverse=True)
    page.fill("#count", "0")
    page.fill("#count", "3")
    assert len(sizes(page)) == 4

    page, rows = apply(page)
    assert (rows["som_cluster_name"] == "Smallest").sum() == five[3] + five[4]
    page.click("[id^=split-]")
    assert sizes(page) == five
    page.select_option("#merge-1", "0")
    apply(page)
    page.click("#reset-edits")
    assert five[3] + five[4] in sizes(page)


def test_a_view_is_saved_with_its_legend(visit, save, penguins):
    page = visit(penguins.to_html())
    page.select_option("#colour", label="species")
    svg = save(page, "#toolbar [data-format=svg]")
    assert {"species", "Adelie", "Chinstrap", "Gentoo"} <= set(texts_of(svg))
    root = ElementTree.parse(svg).getroot()
    assert sum(path.get("d").count("z") for path in root.iter(f"{SVG}path")) == penguins.som_.grid_.n_units
    picture = Image.open(io.BytesIO(save(page, "#toolbar [data-format=png]").read_bytes())).convert("RGB")
    assert picture.size == (2 * int(root.get("width")), 2 * int(root.get("height")))
    painted = {colour for _, colour in picture.getcolors(10**6)}
    assert set(map(tuple, colours(page, penguins).tolist())) <= painted
    mass = penguins.units_["body_mass_g"]
    assert {*penguins.summary_["features"], f"{mass.max():.0f}"} <= set(
        texts_of(save(page, "#columns [data-format=svg]"))
    )


def test_users_text_stays_text_everywhere(visit, save, rng):
    words = [HOSTILE, "=1+1", '"],\x0b{{ 7 * 7 }}', "@SUM(A1)"]
    kinds = rng.integers(0, 4, 80)
    cells = [words[k] for k in kinds]
    table = pl.DataFrame(
        {
            HOSTILE: cells,
            "=1+1": (kinds - 2 + rng.normal(0, 0.1, 80)).round(2),
            "__proto__": cells,
            f"by {HOSTILE}": cells,
            "$": rng.choice(["-5", "-x", "\t=2", "+1,5", "a\nb", HOSTILE], 80),
        }
    )
    atlas = Atlas(label="__proto__", by=f"by {HOSTILE}", n_clusters=4).fit(table)
    page = visit(atlas.to_html(title=HOSTILE))
    assert page.title() == page.inner_text("h1") == HOSTILE
    rename(page, 0, HOSTILE)
    rename(page, 1, "=2+2")
    for part in ("#cluster-list", "#shares", "#row-table", "#columns", "#unusual", "#about"):
        assert HOSTILE in page.inner_text(part)

    header, *lines = csv.reader(io.StringIO(save(page, "#save-rows").read_bytes().decode("utf-8-sig"), newline=""))
    guarded = make_csv_cells(table)
    assert header[:5] == guarded.columns == [HOSTILE, "'=1+1", "__proto__", f"by {HOSTILE}", "$"]
    assert [line[:5] for line in lines] == [list(map(str, row)) for row in guarded.rows()]
    assert {line[0] for line in lines} == {HOSTILE, "'=1+1", words[2], "'@SUM(A1)"}
    assert {line[-1] for line in lines} == {HOSTILE, "'=2+2", ""}

    page.select_option("#colour", label=HOSTILE)
    page.locator("#map").scroll_into_view_if_needed()
    page.mouse.click(*point_of(page, atlas, atlas.rows_["som_unit"][0]))
    for button in ("#toolbar", "#columns", "#groups"):
        svg = save(page, f"{button} [data-format=svg]")
        assert "=1+1" in texts_of(svg)
        assert any(text.startswith("</script><img") for text in texts_of(svg) if text)
        tags = {node.tag.removeprefix(SVG) for node in ElementTree.parse(svg).iter()}
        assert tags <= {"svg", "g", "rect", "circle", "path", "text", "linearGradient", "stop"}
    page.fill("#search", HOSTILE)
    assert save(page, "#toolbar [data-format=png]").read_bytes().startswith(b"\x89PNG")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_phone_in_the_dark(visit, penguins, chromium_only):
    phone = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
    page = visit(penguins.to_html(), color_scheme="dark", **phone)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.select_option("#colour", label="Hits")
    empty = penguins.units_["som_hits"].arg_min()
    assert colours(page, penguins)[empty].max() < 80
    page.emulate_media(color_scheme="light")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert colours(page, penguins)[empty].min() > 200
    page.touchscreen.tap(*point_of(page, penguins, 30))
    assert page.inner_text("#selection-title") == "Unit 30"


def test_a_notebook_shows_a_working_page(visit, save, penguins):
    page = visit(f"<!doctype html><link rel=icon href=data:,>{penguins._repr_html_()}", ready=False)
    frame = page.frame_locator("iframe")
    frame.locator("#select-2").click()
    assert frame.locator("#selection-size").inner_text().startswith(f"{penguins.clusters_['size'][2]} rows")
    frame.locator("#selected a").click()
    frame.locator("#rows:focus").wait_for()
    assert pl.read_csv(save(page, "#save-rows", frame)).height == penguins.clusters_["size"][2]


@pytest.mark.parametrize("kind", ["no rows", "loaded", "one unit", "one line", "tiny, no rows", "torus"])
def test_every_colouring_of_odd_pages_works(visit, penguins, tmp_path, kind):
    table = {"x": [1, 2, 4, 8, None], "at": ["09:00", "12:30", None, "18:00", None], "y": [0.5, 1.5, 2.5, 3.5, None]}
    penguins.save(tmp_path / "model")
    atlas = {
        "no rows": lambda: penguins,
        "loaded": lambda: load(tmp_path / "model"),
        "one unit": lambda: Atlas(SOM((1, 1))).fit(table),
        "one line": lambda: Atlas(SOM((1, 9)), label="y").fit(table),
        "tiny, no rows": lambda: Atlas(label="y", by="at").fit(table),
        "torus": lambda: Atlas(SOM((6, 6), wrap="torus"), label="body_mass_g").fit(PENGUINS),
    }[kind]()
    page = visit(atlas.to_html(rows="no rows" not in kind))
    assert sizes(page) == atlas.clusters_["size"].to_list()
    page.mouse.click(*point_of(page, atlas, 0))
    for index in range(page.locator("#colour option").count()):
        page.select_option("#colour", index=index)
        assert not re.search("NaN|undefined|null|Infinity|nan", page.inner_text("body"))
    assert page.locator("#rows").count() == (kind not in ("no rows", "loaded", "tiny, no rows"))
