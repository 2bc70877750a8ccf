"""Plans that add and close sites, or keep to candidates, capacities and travel times."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from methods.buddy import naive
from methods.buddy.test_plans import DEGREES, ITALY, problem, table
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import Relocation, load
from somatlas.errors import InputError
from somatlas.methods.buddy import transport
from somatlas.methods.buddy.relocate import planning, view

SITES = {"name": ["A", "B"], "x": [0, 10], "y": [0, 0], "beds": [5, 8]}
DEMAND = {"town": ["p", "q", "r"], "x": [0, 10, 30], "y": [1, 1, 1], "people": [4, 6, 9]}
CANDIDATES = {"name": ["C", "D"], "x": [29, 15], "y": [0, 0]}
TIMES = np.array([[1, 9, 30, 15], [9, 1, 20, 5], [30, 20, 50, 2]])  # a river lies between r and C
WIDE = {"from": DEMAND["town"]} | dict(zip("ABCD", TIMES.T, strict=True))
MISSPELT = {"from": [*"ppppqqqqrrrr"], "to": ["A.", *"BCDABCDABCD"], "minutes": TIMES.ravel()}


@pytest.mark.parametrize("capacities", [False, True])
@pytest.mark.parametrize("seed", range(14))
def test_a_plan_is_within_a_percent_of_the_exact_one(seed, capacities):
    tables, options, least = naive.siting_case(seed, capacities)
    plan = Relocation("w", **options).fit(*tables)
    after = plan.summary_["after"]
    assert least * (1 - 1e-3) <= after["mean_distance"] <= 1.01 * least
    assert (after["sites_added"], after["sites_closed"], after["unserved"]) == (options["add"], options["close"], 0)
    assert after["sites_moved"] <= options["max_sites"]
    assert plan.sites_["som_moved"].max() <= options.get("max_move", np.inf)
    gone = plan.sites_.filter(pl.col("som_action").is_in(["move", "open"]))
    assert gone["som_candidate"].is_unique().all()
    assert_array_equal(gone["som_x"], tables[2]["x"][gone["som_candidate"]])


@pytest.mark.parametrize("seed", range(12))
def test_flows_serve_the_most_at_the_least_cost(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(transport, "_MIN_SEPARATE", 6)
        monkeypatch.setattr(transport, "_SEPARATE_PER_SITE", 1)
    rng = np.random.default_rng(seed)
    costs, weights = rng.integers(0, 30, (80, 5)) * 1.0, rng.lognormal(0, 2, 80)
    costs[rng.random(costs.shape) < 0.2 * (seed % 3)] = np.inf
    capacities = rng.dirichlet(np.ones(5)) * weights.sum() * rng.uniform(0.6, 1.6) * (np.arange(5) != seed)
    (points, sites, amounts), _ = transport.solve_transport(costs, weights, capacities, 3e5)
    assert_allclose([amounts.sum(), amounts @ costs[points, sites]], naive.transport(costs, weights, capacities), 1e-6)
    assert (np.bincount(sites, amounts, 5) <= capacities + 1e-9).all()
    assert (np.bincount(points, amounts, 80) <= weights + 1e-9).all()


@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"add": 2},
        {"close": 2, "fixed": "stays"},
        {"add": 1, "close": 1, "max_move": 2000, "fixed": "stays"},
        {"capacity": "room", "max_sites": 2},
        {"capacity": "room", "add": 2, "new_capacity": 600},
    ],
    ids=str,
)
def test_every_figure_where_sites_may_stand_anywhere(spherical, options):
    starts, points, weights = problem(3, spherical, 30, 5)
    names, measure = (DEGREES, naive.kilometres) if spherical else (("x", "y"), naive.straight)
    given = table(starts, names, stays=np.arange(5) < 2, room=[100, 50, 80, 80, 120])
    plan = Relocation("w", **options).fit(given, table(points, names, w=weights))
    sites, demand, after = plan.sites_, plan.demand_, plan.summary_["after"]
    actions = sites["som_action"].to_list()
    assert [actions.count(action) for action in ("open", "close")] == [options.get(key, 0) for key in ("add", "close")]
    assert actions.count("move") <= options.get("max_sites", 5 * ("max_move" in options))
    assert "fixed" not in options or actions[:2] == ["stay", "stay"]
    assert np.nanmax(measure(starts, plan.places_[:5]).diagonal()) <= options.get("max_move", np.inf)

    costs = np.nan_to_num(measure(points, plan.places_), nan=np.inf)
    room = sites["som_capacity"].to_numpy() if "capacity" in options else np.full(len(actions), weights.sum())
    served, cost = naive.transport(costs, weights, room)
    assert_allclose([after["mean_distance"], after["unserved"]], [cost / served, weights.sum() - served], atol=1e-5)
    assert plan.moves_["mean_distance"][-1] == after["mean_distance"]
    assert (demand["som_unit"].to_numpy()[weights == 0] == costs.argmin(1)[weights == 0]).all()
    flows = plan.flows_
    if flows is None:
        assert_allclose(sites["som_load_after"], np.bincount(demand["som_unit"], weights, len(actions)))
    else:
        assert_allclose(sites["som_load_after"], np.bincount(flows["som_unit"], flows["amount"], len(actions)))
        assert_allclose(weights - demand["som_unserved"].to_numpy(), np.bincount(flows["point"], flows["amount"], 30))
        assert_allclose(flows["distance"], costs[flows["point"], flows["som_unit"]], atol=1e-6)


def test_an_added_site_goes_to_the_median_of_its_demand():
    plan = Relocation(add=1).fit(table([[0, 0]]), table([[0, 0], [99, 0], [101, 0], [100, 1], [100, -1]]))
    assert_allclose(plan.places_, [[0, 0], [100, 0]], atol=0.02)


def test_the_capacity_of_a_new_site():
    def capacities(candidates, **options):
        plan = Relocation("people", capacity="beds", add=1, **options).fit(SITES, DEMAND, candidates)
        return plan.sites_["som_capacity"].to_list()

    assert capacities(CANDIDATES) == [5, 8, 6.5]
    assert capacities(CANDIDATES, new_capacity=20) == [5, 8, 20]
    assert capacities(CANDIDATES | {"beds": [30, None]}) == [5, 8, 30]


def test_unserved_demand_is_named():
    plan = Relocation("people", capacity="beds", max_sites=0).fit(SITES, DEMAND)
    assert plan.demand_["som_unserved"].to_list() == [0, 0, 6]
    assert "6 of 19 cannot be served, at 1 place: 'r' (6)" in plan.notes_[-2]
    assert "The capacities come to only 13" in plan.notes_[-1]
    assert "Unserved demand" in plan.to_html()
    plan = Relocation("people", max_sites=0).fit(SITES, DEMAND, None, WIDE | {"A": [1, None, 3], "B": [1, None, 3]})
    assert plan.demand_["som_unit"].to_list() == [0, -1, 0]
    assert "no route, for 2 of 6 pairs" in " ".join(plan.notes_)
    assert "For lack of a route, 6 of 19 cannot be served, at 1 place: 'q' (6)" in plan.notes_[-1]


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        WIDE,
        pl.DataFrame(WIDE).select("from", "D", "B", "C", "A").reverse(),
        pl.DataFrame(WIDE).drop("from"),
        pl.DataFrame(WIDE).unpivot(index="from", variable_name="to", value_name="minutes"),
        pl.DataFrame(WIDE).unpivot(index="from", value_name="time").select("time", "variable", "from"),
        pd.DataFrame(TIMES, DEMAND["town"], list("abcd")),
        pd.DataFrame(TIMES, DEMAND["town"], list("ABCD")).T,
    ],
)
def test_spellings_of_one_matrix(times):
    plan = Relocation("people", add=1).fit(SITES, DEMAND | {"x": [0, None, 30]}, CANDIDATES, times)
    assert plan.moves_["site", "near", "action"].rows() == [("New site 1", "D", "open")]
    assert plan.demand_["som_distance"].to_list() == [1, 1, 2]
    with pytest.raises(InputError, match="has none for new rows"):
        plan.assign(DEMAND)


NUMBERED = pd.DataFrame(TIMES, columns=list("ABCD"))
LONG = NUMBERED.stack().rename_axis(["from", "to"]).rename("minutes").reset_index()


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (pd.DataFrame(WIDE)[::-1].reset_index(drop=True).to_csv(), [0, 1, 2]),
        (NUMBERED.to_csv(), [7, 8, 9]),
        (NUMBERED.iloc[[2, 0, 1]].reset_index(drop=True).to_csv(), [1, 2, 0]),
        (LONG.drop(10).to_csv(), [0, 1, 2]),
        (pd.DataFrame(TIMES).to_csv(), [7, 8, 9]),
        (pd.DataFrame(TIMES).to_csv(index=False, header=False), [7, 8, 9]),
        (NUMBERED.replace(50, np.inf).to_csv(index=False), [7, 8, 9]),
        (NUMBERED.replace(50, -999).to_csv(index=False), [7, 8, 9]),
        (NUMBERED.map("{} min".format).to_csv(index=False), [7, 8, 9]),
    ],
    ids=["named", "in order", "by id", "long", "numbered", "bare", "infinity", "code", "units"],
)
def test_a_matrix_as_pandas_saves_it(text, ids, tmp_path):
    (path := tmp_path / "times.csv").write_text(text)
    plan = Relocation("people", add=1).fit(SITES, DEMAND | {"id": ids}, CANDIDATES, path)
    assert plan.demand_["som_distance"].to_list() == [1, 1, 2]
    assert plan.demand_["som_distance_before"].to_list() == [1, 1, 20]


def test_added_sites_are_numbered_by_their_rank():
    plan = Relocation("population", add=6).fit(ITALY / "sites.csv", ITALY / "cities.csv", ITALY / "cities.csv")
    assert plan.moves_["site"].to_list() == [f"New site {rank}" for rank in range(1, 7)]
    assert plan.moves_["gain"].is_sorted(descending=True)


def test_a_site_that_stands_at_a_candidate_goes_by_its_name():
    candidates = {"name": list("ABCD"), "x": [0, 10, 29, 15], "y": [0] * 4}
    for times in (WIDE, TIMES):
        plan = Relocation("people").fit(SITES | {"name": ["West", "East"]}, DEMAND, candidates, times)
        assert plan.moves_["site", "near"].rows() == [("East", "D")]


@pytest.mark.parametrize(
    ("options", "more", "cause"),
    [
        ({"close": 2}, (), "one must stay open"),
        ({"add": 3}, (CANDIDATES,), "there are 2 candidates where no site stands"),
        ({"add": 2}, (), "more sites than the 3 places with demand"),
        ({"add": -1}, (), "add must be a whole number"),
        ({"add": 1, "polish": False}, (), "polish is for the Buddy System"),
        ({"new_capacity": 3}, (), "new_capacity needs capacity and add"),
        ({"capacity": "name"}, (), "needs a number of 0 or more in 'name'"),
        ({}, (CANDIDATES | {"x": [1, None]},), "Every candidate needs numbers"),
        ({}, (None, WIDE), "Pass candidates"),
        ({}, (CANDIDATES, TIMES.T), "It has the shape"),
        ({}, (CANDIDATES | {"name": ["C", "E"]}, WIDE), "does not name row 2 of the candidates"),
        ({}, (CANDIDATES | {"name": ["A", "B"]}, WIDE), "names both a site and a candidate"),
        ({}, (CANDIDATES, WIDE | {"from": ["p", "q", "s"]}), "does not name row 3 of the demand"),
        ({}, (CANDIDATES, MISSPELT), r"No table has 'a\.', whose pairs are just those that 'a' lacks"),
        ({}, (CANDIDATES, WIDE | {"C": [1, -1, 2]}), "A time is a number of 0 or more"),
        ({}, (CANDIDATES, WIDE | {"A": ["1 min"] * 3, "C": ["1 km"] * 3}), "'A' is in 'min' and 'C' in 'km'"),
    ],
)
def test_mistakes(options, more, cause):
    with pytest.raises(InputError, match=cause):
        Relocation(**options).fit(SITES, DEMAND, *more)


def test_a_saved_plan_sends_no_row_to_a_closed_site(tmp_path):
    plan = Relocation("people", add=1, close=1).fit(SITES, DEMAND, CANDIDATES)
    plan.save(tmp_path / "plan.somatlas")
    loaded = load(tmp_path / "plan.somatlas")
    assert_array_equal(loaded.places_, [[np.nan, np.nan], [10, 0], [29, 0]])
    assert loaded.assign(DEMAND)["som_site"].to_list() == ["B", "B", "New site 1"]


def test_a_search_on_a_sample_serves_every_row(rng, monkeypatch):
    monkeypatch.setattr(planning, "_MAX_SAMPLE_WITH_CAPACITIES", 100)
    points = np.array([[0, 0], [50, 0], [0, 50]])[np.arange(900) % 3] + rng.normal(size=(900, 2))
    plan = Relocation(add=2, capacity="room").fit(table([[0, 0]], room=[300]), table(points))
    assert plan.sites_["som_load_after"].to_list() == [300] * 3
    assert plan.summary_["after"]["mean_distance"] == pytest.approx(naive.mean_distance(points, plan.places_))


@pytest.mark.parametrize("offered", [False, True])
def test_no_move_gains_next_to_nothing(offered):
    cities = pl.read_csv(ITALY / "cities.csv")
    plan = Relocation("population").fit(ITALY / "sites.csv", cities, cities if offered else None)
    starts, points, weights = plan.sites_.select(DEGREES).to_numpy(), cities.select(DEGREES), cities["population"]
    assert "Naples" not in plan.moves_["site"]
    for site in plan.moves_["som_unit"]:
        undone = np.where(np.arange(20)[:, None] == site, starts, plan.places_)
        mean = naive.mean_distance(points, undone, weights, naive.kilometres)
        assert mean > 1.0009 * plan.summary_["after"]["mean_distance"]


@pytest.mark.parametrize(
    ("name", "offered"), [("max_sites", False), ("max_sites", True), ("add", True), ("close", False)]
)
def test_the_smaller_plans_are_those_for_their_number(name, offered, monkeypatch):
    monkeypatch.setattr(view, "_LARGE_DEMAND", 10)  # so that they are made side by side
    starts, points, weights = problem(5, True, 40, 6)
    tables = table(starts, DEGREES), table(points, DEGREES, w=weights), table(points, DEGREES) if offered else None
    plans = view.make_smaller_plans(Relocation("w", n_threads=3, **{name: 4}).fit(*tables)._result)
    assert len(plans) == 3
    for count, plan in enumerate(plans, 1):
        assert_array_equal(plan.after.coordinates, Relocation("w", **{name: count}).fit(*tables).places_)


def test_the_command(run):
    tables = {"s": SITES, "d": DEMAND, "c": CANDIDATES, "t": WIDE | {"C": [30, 20, -1]}}
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(f"{name}.csv")
    arguments = "relocate", "s.csv", "d.csv", "--candidates", "c.csv", "--travel-times", "t.csv", "--missing", "-1"
    result = run(*arguments, "--weight", "people", "--add", 1, "--capacity", "beds", "--new-capacity", 2)
    assert "Adding 1 site cuts the mean travel time" in result.out
    assert "Open New site 1 at D" in result.out
    assert "4 of 19 cannot be served, at 1 place: 'r' (4)" in result.err
    assert pl.read_csv("s-plan/flows.csv")["amount"].sum() == 15
    assert pl.read_csv("s-plan/sites.csv")["name"].to_list() == ["A", "B", "New site 1"]

    assert json.loads(run(*arguments, "--close", 1, "--json").out)["after"]["sites_closed"] == 1
    assert not Path("s-plan/flows.csv").exists()


def test_the_pages_notes_spell_flags(run):
    pl.DataFrame(SITES).write_csv("s.csv")
    pl.DataFrame(DEMAND).rename({"people": "population"}).write_csv("d.csv")
    run("relocate", "s.csv", "d.csv")
    page = Path("s-plan/plan.html").read_text(encoding="utf-8")
    assert "pass --weight population" in page
    assert "pass --latlon y,x" in page
