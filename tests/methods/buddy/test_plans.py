"""Relocation: its plans, their limits and their figures."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from methods.buddy import naive
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans

from somatlas import Relocation, load
from somatlas.errors import InputError
from somatlas.methods.buddy import moves
from somatlas.methods.buddy.demand import Demand
from somatlas.methods.buddy.geometry import Geometry
from somatlas.methods.buddy.polish import Polisher

ITALY = Path(__file__).parents[3] / "examples" / "italy"
DEGREES = ("latitude", "longitude")


def table(places, names=("x", "y"), **more):
    return dict(zip(names, np.asarray(places, float).T, strict=True)) | more


def problem(seed, spherical, n_points=70, n_sites=7):
    """Sites, points and weights: over the whole globe, or on a coarse lattice that is full of ties."""
    rng = np.random.default_rng(seed)
    count = n_points + n_sites
    places = rng.uniform([-90, -180], [90, 180], (count, 2)) if spherical else rng.integers(0, 14, (count, 2)) * 900.0
    return places[:n_sites], places[n_sites:], rng.integers(0, 9, n_points) ** 2.0


def test_italy_is_served_better_than_by_kmeans():
    plan = Relocation("population").fit(ITALY / "sites.csv", ITALY / "cities.csv")
    cities, earth = pl.read_csv(ITALY / "cities.csv"), Geometry(True)
    points, weights = cities.select(DEGREES).to_numpy(), cities["population"].to_numpy()
    centres = (
        KMeans(20, n_init=10, random_state=0).fit(earth.to_positions(points), sample_weight=weights).cluster_centers_
    )
    ours, theirs = (
        naive.mean_distance(points, sites, weights, naive.kilometres)
        for sites in (plan.places_, earth.to_coordinates(centres))
    )
    assert ours == pytest.approx(plan.summary_["after"]["mean_distance"])
    assert ours < 0.96 * theirs
    assert ours < plan.summary_["plain_rule"]["mean_distance"] < plan.summary_["before"]["mean_distance"]
    assert not plan.sites_["som_dead"].any()
    again = Relocation("population", latlon="som_latitude,som_longitude").fit(plan.sites_, cities)
    assert again.moves_.is_empty()


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"polish": False},
        {"max_move": 1500},
        {"max_sites": 2},
        {"max_sites": 0},
        {"fixed": "stays", "max_move": 3000, "max_sites": 3},
        {"fixed": "stays", "max_move": 800, "max_sites": 2, "polish": False, "rule": "block"},
    ],
    ids=str,
)
def test_every_figure_of_a_plan(spherical, limits):
    starts, points, weights = problem(len(str(limits)), spherical)
    names, measure = (DEGREES, naive.kilometres) if spherical else (("x", "y"), naive.straight)
    plan = Relocation("w", **limits).fit(table(starts, names, stays=np.arange(7) < 2), table(points, names, w=weights))
    ends, sites = plan.places_, plan.sites_
    moved = measure(starts, ends).diagonal()
    assert_allclose(sites["som_moved"], moved, atol=1e-6)
    assert moved.max() <= limits.get("max_move", np.inf)
    assert np.count_nonzero(moved) == len(plan.moves_) <= limits.get("max_sites", 7)
    assert "fixed" not in limits or not moved[:2].any()
    assert limits or not sites["som_dead"].any()

    def cost(movers):
        return naive.mean_distance(points, np.where(np.isin(range(7), movers)[:, None], ends, starts), weights, measure)

    order = plan.moves_["som_unit"].to_list()
    for rank, mean in enumerate(plan.moves_["mean_distance"]):
        assert mean == pytest.approx(cost(order[: rank + 1]))
        assert mean == pytest.approx(min(cost([*order[:rank], other]) for other in order[rank:]))
    assert plan.summary_["before"]["mean_distance"] == pytest.approx(cost([]))
    assert plan.summary_["after"]["mean_distance"] == pytest.approx(cost(order))
    assert cost(order) <= min(cost([]), plan.summary_["plain_rule"]["mean_distance"] * (1 + 1e-6))
    assert_allclose(plan.demand_["som_distance"], measure(points, ends).min(1), atol=1e-6)
    assert_allclose(sites["som_load_after"], np.bincount(plan.demand_["som_unit"], weights, 7))
    if not limits:
        assert moved.sum() == pytest.approx(measure(starts, ends)[linear_sum_assignment(measure(starts, ends))].sum())


@pytest.mark.parametrize(("spherical", "n_sites"), [(False, 1), (False, 30), (True, 2), (True, 30)])
def test_a_swap_gain_is_the_fall_in_cost(rng, spherical, n_sites):
    starts, points, weights = problem(0, spherical, 600, n_sites)
    geometry = Geometry.fit(spherical, starts, points)
    demand, sites = Demand(geometry, geometry.to_positions(points), weights, n_sites, 1), geometry.to_positions(starts)
    polisher = Polisher(demand, moves.make_limits(geometry, sites, np.ones(n_sites, bool)), rng)
    state = demand.build_assignment(sites)
    for candidate in geometry.to_positions(points[:12]):
        distances = geometry.measure(demand.points[:, None], np.r_[state.sites, [candidate]])
        costs = [demand.weights @ np.delete(distances, site, 1).min(1) for site in range(n_sites + 1)]
        (gain,) = polisher._try_swaps(state, candidate[None], -np.inf)
        assert gain == pytest.approx(costs[-1] - min(costs[:-1]), abs=1e-12)
        fresh = demand.build_assignment(state.sites)
        for name in ("loads", "costs", "counts", "removal_losses"):
            assert_allclose(getattr(state, name), getattr(fresh, name), atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_two_moves_are_as_good_as_any_two_to_points(seed):
    starts, points, weights = problem(seed, True, 24, 6)
    apart, best = naive.kilometres(points, points), np.inf
    for staying in itertools.combinations(starts, 4):
        rest = naive.kilometres(points, staying).min(1)[:, None, None]
        best = min(best, np.average(np.minimum(np.minimum(apart[:, None], apart[..., None]), rest), 0, weights).min())
    plan = Relocation("w", max_sites=2).fit(table(starts, DEGREES), table(points, DEGREES, w=weights))
    assert plan.summary_["after"]["mean_distance"] <= best * (1 + 1e-9)


def test_a_limited_move_goes_as_far_as_it_may():
    plan = Relocation(max_move=5).fit(table([[0, 0], [500, 0]]), table([[30, 40], [60, 80], [6, 8]]))
    assert_allclose(plan.places_, [[3, 4], [500, 0]])
    assert plan.notes_[-1] == "The limits keep 1 site where no demand is served: row 2."


def test_sites_in_one_spot_are_all_put_to_work(rng):
    points = rng.normal(size=(12, 2)) + 1e9
    plan = Relocation("w").fit(table(points[[0] * 12]), table(points, w=10.0 ** -np.arange(12)))
    assert sorted(map(tuple, plan.places_)) == sorted(map(tuple, points))


def test_one_plan_whatever_the_order_of_the_demand_and_the_threads():
    starts, points, weights = problem(1, False)
    first = Relocation("w", n_threads=1).fit(table(starts), table(points, w=weights))
    assert_array_equal(Relocation("w").fit(table(starts), table(points[::-1], w=weights[::-1])).places_, first.places_)


def test_much_demand_is_sampled_and_then_all_served(rng):
    centres = np.array([[0, 0], [50, 0], [0, 50]])
    points = centres[np.arange(45_000) % 3] + rng.normal(size=(45_000, 2))
    plan = Relocation().fit(table(points[[0, 3, 6]]), table(points))
    assert naive.straight(centres, plan.places_).min(1).max() < 0.03
    assert plan.moves_["mean_distance"][-1] == pytest.approx(naive.mean_distance(points, plan.places_))
    assert "rest on a sample" in plan.to_html()


def test_many_sites_are_matched_in_groups(rng, monkeypatch):
    homes, ends = rng.random((2, 120, 2))
    limits, geometry = moves.make_limits(Geometry(False), homes, np.ones(120, bool)), Geometry(False)
    least = geometry.measure(homes, moves.rematch(geometry, limits, ends)).sum()
    monkeypatch.setattr(moves, "_MAX_MATCHED", 40)
    matched = moves.rematch(geometry, limits, ends)
    assert sorted(map(tuple, matched)) == sorted(map(tuple, ends))
    assert least <= geometry.measure(homes, matched).sum() < 1.2 * least


def test_over_the_date_line_and_the_pole():
    sites, demand = [[-17, 178], [88, 0]], [[-17, -179], [89, 180]]
    plan = Relocation().fit(table(sites, DEGREES), table(demand, DEGREES))
    assert_allclose(np.abs(plan.places_), np.abs(demand))
    assert_allclose(plan.sites_["som_moved"], [319.0, 333.6], atol=0.05)
    assert_allclose(plan.sites_["som_bearing"], [90.44, 0], atol=0.01)
    lines = {f["properties"]["som_unit"]: f["geometry"]["coordinates"] for f in plan.to_geojson("moves")["features"]}
    west, east = lines[0]
    assert (west[0], west[-1][0], east[0], east[-1]) == ([178, -17], 180, [-180, west[-1][1]], [-179, -17])
    assert plan.to_geojson()["features"][0]["geometry"] == {"type": "Point", "coordinates": [-179, -17]}


@pytest.mark.parametrize("name", ["weight", "fixed", "label"])
def test_columns_are_given_by_name(name):
    with pytest.raises(InputError, match=f"{name} takes the name of a column"):
        Relocation(**{name: np.ones(1)}).fit(table([[0, 0]]), table([[1, 1]]))


def test_a_saved_plan_assigns_new_rows(tmp_path):
    sites = pd.DataFrame({"Depot name": ["a", "b"], "x": [0, 9], "y": [0, 0], "since": pd.to_datetime(["2020", None])})
    plan = Relocation().fit(sites, table([[0, 1], [10, 0]]))
    plan.save(tmp_path / "m.somatlas")
    loaded = load(tmp_path / "m.somatlas")
    with pytest.warns(UserWarning, match="Unit -1 marks 1 row without both coordinates: row 2"):
        rows = loaded.assign(pd.DataFrame({"Northing": [4, 1], "Easting": [13, None]}))
    assert rows.iloc[0, 2:].tolist() == [1, "b", 5.0]
    assert rows["som_unit"][1] == -1
    assert loaded.summary_ == json.loads(json.dumps(plan.summary_))
    with pytest.raises(InputError, match="holds only the new places"):
        loaded.to_html()
    with pytest.raises(InputError, match="this plan has x and y"):
        plan.to_geojson()


def test_a_failed_geocode_draws_no_site_out_to_sea(rng):
    towns = rng.uniform([40, 10], [45, 15], (30, 2))

    def table(places):
        return {"lat": places[:, 0], "lon": places[:, 1]}

    given = table(np.r_[towns, np.zeros((9, 2))])
    clean, plan = (Relocation().fit(table(towns[:3]), demand) for demand in (table(towns), given))
    assert_array_equal(plan.places_, clean.places_)
    assert plan.summary_["unplaced_points"] == 9
    with pytest.warns(UserWarning, match="row 31"):
        assert_array_equal(plan.assign(given)["som_unit"], plan.demand_["som_unit"])
    # On a lattice, or among others at sea, it is a place like any other.
    for others in (towns.round(), towns - [42, 12]):
        assert not Relocation().fit(table(others[:3]), table(np.r_[others, [[0, 0]]])).summary_["unplaced_points"]
