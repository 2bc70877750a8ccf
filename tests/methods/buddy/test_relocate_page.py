"""The page of a plan, in a browser."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from methods.buddy import naive
from numpy.testing import assert_array_equal

from somatlas import Relocation
from somatlas.methods.buddy.relocate.basemap import select_outlines
from somatlas.methods.buddy.relocate.wording import format_distance

ITALY = Path(__file__).parents[3] / "examples" / "italy"


@pytest.fixture
def show(visit):
    def open_plan(plan, **options):
        page = visit(plan.to_html(), ready=False, **options)
        page.wait_for_selector(".tile")
        return page

    return open_plan


def test_the_page_follows_the_number_of_moves(show, save):
    cities, sites = pl.read_csv(ITALY / "cities.csv"), pl.read_csv(ITALY / "sites.csv")
    plan = Relocation("population").fit(sites, cities)
    page = show(plan)
    page.fill("#step", "3")
    for_three = Relocation("population", max_sites=3).fit(sites, cities)
    best, places = for_three.moves_, for_three.places_
    apart, weights = naive.kilometres(cities[:, 1:3], places), cities["population"].to_numpy()
    tiles = page.inner_text("#tiles")
    assert format_distance(np.average(apart.min(1), weights=weights), True) in tiles
    assert format_distance(apart.min(1).max(), True) in tiles
    assert page.inner_text("#reach-text").startswith(f"{np.average(apart.min(1) <= 50, weights=weights):.0%} of")
    cells = page.locator("#site-table tbody tr").first.locator("td").all_inner_texts()
    load = weights[apart.argmin(1) == best["som_unit"][0]].sum()
    assert (cells[1], cells[6]) == (best["site"][0], f"{load / 1e6:.3g}M")
    saved = pl.read_csv(save(page, "#save-moves"))
    assert saved["site", "moved"].equals(best["site", "moved"])

    page.select_option("#order", index=1)
    page.fill("#step", "1")
    alone = [np.where((np.arange(20) == site)[:, None], plan.places_, sites[:, 1:]) for site in plan.moves_["som_unit"]]
    means = np.array([naive.mean_distance(cities[:, 1:3], each, weights, naive.kilometres) for each in alone])
    first = ((plan.summary_["before"]["mean_distance"] - means) / plan.moves_["moved"].to_numpy()).argmax()
    assert pl.read_csv(save(page, "#save-moves"))["mean_distance"].to_list() == [pytest.approx(means[first])]

    page.click("#show-plain")
    assert format_distance(plan.summary_["plain_rule"]["mean_distance"], True) in page.inner_text("#tiles")
    page.fill("#search", "aos")
    page.click("#site-table tbody tr")
    assert page.locator("#site-table tbody tr.marked").count() == 1
    assert save(page, "#save-picture").read_bytes().startswith(b"\x89PNG")


def test_added_and_closed_sites_by_touch_on_a_phone(chromium_only, show, save):
    sites = {"name": ["Lyon", "Brest"], "lat": [45.76, 48.39], "lon": [4.84, -4.49], "beds": [5, 1]}
    demand = {"town": ["Lyon", "Lille"], "lat": [45.76, 50.63], "lon": [4.84, 3.06], "people": [5, 9]}
    plan = Relocation("people", add=1, close=1, capacity="beds").fit(sites, demand)
    page = show(plan, viewport={"width": 390, "height": 800}, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#keys > span").all_inner_texts() == ["Stays", "Opens", "Closes", "Unserved demand"]
    assert "1 added, 1 closed" in page.inner_text("#tiles")
    assert page.inner_text("#verdict").endswith("It leaves 6 unserved.")
    assert "Natural Earth" in page.inner_text("#legend")
    assert pl.read_csv(save(page, "#save-moves"))["action"].to_list() == ["open", "close"]

    box = page.locator("#map canvas").bounding_box()
    tips = set()
    for y in range(40, int(box["height"]), 30):  # Brest is the westernmost
        page.tap("#map canvas", position={"x": 26, "y": y})
        tips.add(page.inner_text("#tip") if page.is_visible("#tip") else "")
    assert any(tip.startswith("Brest") and "Closes at 48.39°N, 4.49°W" in tip for tip in tips)
    legend = imread(save(page, "#save-picture"))[int(box["height"]) + 2 :]
    assert len(legend) > 60
    assert legend[..., :3].min() < 0.3


def test_the_outlines_are_those_around_the_places():
    outlines = select_outlines(np.array([[41.9, 12.5], [45.5, 9.2]]))
    coasts, borders = (outlines[name]["steps"].cumsum(0) / 100 for name in ("coasts", "borders"))
    naples, brenner, perugia = [40.83, 14.25], [47.0, 11.5], [43.1, 12.4]
    assert_array_equal(naive.kilometres([naples, brenner, perugia], coasts).min(1) < 15, [True, False, False])
    assert_array_equal(naive.kilometres([naples, brenner, perugia], borders).min(1) < 15, [False, True, False])
    assert naive.kilometres([perugia], coasts).max() < 1200


def test_names_stay_text_and_one_site_is_enough(show, save):
    name = '=1+"<img src=x onerror=alert(1)>'
    page = show(Relocation().fit({"name": [name], "x": [0], "y": [0]}, {"name": [name], "x": [3], "y": [4]}))
    assert page.inner_text("#site-0") == name
    assert pl.read_csv(save(page, "#save-moves"))["site"][0] == f"'{name}"


@pytest.mark.parametrize("points", [[[90, 0]], [[90, 0], [-90, 0], [0, 180], [0, -179], [10, 20]]])
def test_any_part_of_the_globe(show, points):
    demand = pl.DataFrame(points, ["lat", "lon"], orient="row")
    page = show(Relocation().fit(demand[:2], demand))
    page.hover("#map canvas")
    page.click("#zoom-in")
    assert "NaN" not in page.inner_html("main")
