"""The page of a plan, in a browser."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from methods.buddy import naive

from somatlas import Relocation
from somatlas.methods.buddy.relocate.wording import format_distance

ITALY = Path(__file__).parents[3] / "examples" / "italy"


@pytest.fixture
def show(visit):
    def open_plan(plan):
        page = visit(plan.to_html(), ready=False)
        page.wait_for_selector(".tile")
        return page

    return open_plan


def test_the_page_follows_the_number_of_moves(show, save):
    cities, sites = pl.read_csv(ITALY / "cities.csv"), pl.read_csv(ITALY / "sites.csv")
    plan = Relocation("population").fit(sites, cities)
    page = show(plan)
    page.fill("#step", "3")
    best, places = plan.moves_[:3], sites[:, 1:].to_numpy(writable=True)
    places[best["som_unit"]] = plan.places_[best["som_unit"]]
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

    page.select_option("#order", "most for their distance")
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
