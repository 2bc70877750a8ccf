"""`somatlas relocate`: what it reads, refuses and writes."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from cli.test_commands import contents
from numpy.testing import assert_allclose
from rich.cells import cell_len

from somatlas import Relocation, load
from somatlas.errors import InputError

ITALY = Path(__file__).parents[3] / "examples" / "italy"
SITES = "name,lat,lon\nNorth,53.5,10\nSouth,48.1,11.6\n"
DEMAND = "town,lat,lon,people\nBerlin,52.5,13.4,36\nCologne,50.9,7,11\nMunich,48.1,11.6,15\n"


@pytest.fixture
def relocate(run):
    def command(sites, demand, *options):
        Path("s.csv").write_text(sites, encoding="utf-8")
        Path("d.csv").write_text(demand, encoding="utf-8")
        return run("relocate", "s.csv", "d.csv", *options)

    command.run = run
    return command


def test_the_files_of_a_plan(relocate):
    arguments = "relocate", ITALY / "sites.csv", ITALY / "cities.csv", "--weight", "Population", "--max-sites", 3
    result = relocate.run(*arguments)
    assert result.status == 0
    assert "Moving 3 of 20 sites" in result.out
    assert "Buddy System alone, within the limits" in result.out
    first = contents("sites-plan")
    tables, layers = {"sites.csv", "moves.csv", "demand.csv"}, {"sites.geojson", "moves.geojson"}
    assert first.keys() == {"plan.html", "model.somatlas", *tables, *layers}
    sites = pl.read_csv("sites-plan/sites.csv")
    assert sites[:, :3].equals(pl.read_csv(ITALY / "sites.csv"))
    assert all(name.startswith("som_") for name in sites.columns[3:])
    points = json.loads(first["sites.geojson"])["features"]
    assert [point["properties"] for point in points] == sites.to_dicts()
    assert [tuple(p["geometry"]["coordinates"]) for p in points] == sites["som_longitude", "som_latitude"].rows()

    summary = json.loads(relocate.run(*arguments, "--json").out)
    assert summary["after"]["travel"] == pytest.approx(sites["som_moved"].sum())
    assert contents("sites-plan") == first
    assigned = pl.read_csv(relocate.run("assign", "sites-plan", ITALY / "cities.csv").out.encode())
    assert assigned.equals(pl.read_csv("sites-plan/demand.csv").select(assigned.columns))


def test_flat_places_replace_an_earlier_plan_and_keep_text_as_text(relocate):
    relocate(SITES, DEMAND)
    result = relocate("name,x,y,som_moved\n=1+1\x1b,0,0,7\n", "x,y\n3,4\n,9\n")
    assert not list(Path("s-plan").glob("*.geojson"))
    assert "\x1b" not in result.out
    assert "Unit -1 marks 1 row without both coordinates: row 3." in result.err
    site = pl.read_csv("s-plan/sites.csv").row(0, named=True)
    assert [site[key] for key in ("name", "input_som_moved", "som_moved", "som_dx")] == ["'=1+1\x1b", 7, 5, 3]
    assert pl.read_csv("s-plan/demand.csv")["som_unit"].to_list() == [0, -1]


def test_an_input_is_never_overwritten(relocate):
    Path("sites.csv").write_text(SITES)
    Path("d.csv").write_text(DEMAND)
    assert "is an input" in relocate.run("relocate", "sites.csv", "d.csv", "--out", ".", "--force").err


def test_two_sheets_of_one_workbook(relocate):
    with xlsxwriter.Workbook("both.xlsx") as book:
        for name, text in [("Towns", DEMAND), ("Depots", SITES)]:
            pl.read_csv(text.encode()).write_excel(book, name)
    result = relocate.run("relocate", "both.xlsx", "both.xlsx", "--sheet", "Depots", "--sheet", "Towns", "--json")
    assert [json.loads(result.out)[key] for key in ("sites", "points")] == [2, 3]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Longitude,Latitude\n-70.675,-33.45\n", {}),
        ("site_lat,site_lng,long name\n-33.45,-70.675,a\n", {}),
        ("decimalLatitude,decimalLongitude,x,y\n-33.45,-70.675,1,2\n", {}),
        ("Lat (°);Lon (°)\n-33,450;-70,675\n", {}),
        ("lat;lon\n-33.450;-70.675\n", {}),
        ("lat;lon;size\n-33.450;-70.675;1,5\n", {}),
        ("lat,lon\n33.45 S,70.675 W\n", {}),
        ("lat,lon\nS 33.45°,-70.675°\n", {}),
        ("lat\tlon\n33°27'S\t70° 40' 30'' W\n", {}),
        ("lat;lon\n33º27\u2032 S;70°40\u203230\u2033W\n", {}),
        ("lat,lon\n-33 27,-70:40:30\n", {}),
        ("a,b\n-70.675,-33.45\n", {"latlon": ("b", "a")}),
        ("X,Y\n-70.675,-33.45\n", {"latlon": ["lat,lon", "y,x"]}),
    ],
)
def test_spellings_of_one_place(tmp_path, text, options):
    (tmp_path / "d.csv").write_text(text, encoding="utf-8")
    plan = Relocation(**options).fit({"lat": [-33.4], "lon": [-70.6]}, tmp_path / "d.csv")
    assert_allclose(plan.places_, [[-33.45, -70.675]])


@pytest.mark.parametrize(
    ("sites", "demand", "options", "cause"),
    [
        (SITES.replace("lat,lon", "lon,lat"), DEMAND, "", "seem to be swapped in one table"),
        (
            "lat,lon\n139.7,35.7\n",
            DEMAND,
            "",
            "'139.7' in row 2, and a latitude is from -90 to 90 degrees. Latitude and",
        ),
        ("lat,lon\n10 E,53 N\n", DEMAND, "", "'10 E' in row 2 is a longitude"),
        (SITES, DEMAND + "Far,50,200,1\n", "", "demand table. The column 'lon' has '200' in row 5"),
        ("lat,lon\n5400000,500000\n", DEMAND, "", "If these are not degrees, pass --xy lon,lat"),
        (
            SITES,
            DEMAND + "Odd,50,8,-2\n",
            "--weight people",
            "0 or more in every row of 'people', and finds '-2' in row 5",
        ),
        (SITES, DEMAND, "--weight peple", "Did you mean 'people'?"),
        (DEMAND, SITES, "", "more sites than points: 3 sites, but demand at only 2 places"),
        (SITES, "lat,lon,w\n50,10,1\n50,10,1\n52,9,0\n", "--weight w", "demand at only 1 place"),
        (SITES + "Lost,,9\n", DEMAND, "", "Every site needs numbers in 'lat' and 'lon'. Mend row 4."),
        (SITES, "lat,lon\n,3\n4,\n", "", "No row has both coordinates"),
        ("a,b\n1,2\n", DEMAND, "", "sites table has no columns called latitude and longitude, or x and y"),
        ("x,y\n10,50\n", DEMAND, "", "If those are degrees too, pass --latlon y,x"),
        ("old_lat,new_lat,lon\n1,2,3\n", DEMAND, "", "several columns that may be latitude and longitude"),
        ("x (km),y (km)\n1,1\n", "x_m,y_m\n9,9\n", "", "the sites table is in km, but the demand table is in m"),
        ("x,y\n1 km,1 km\n", "x,y\n9 ft,9 ft\n", "", "the sites table is in km, but the demand table is in ft"),
        ("x,y\n1,1\n", "x (miles),y\n9,9 m\n", "", "'x (miles)' is in mi, but 'y' is in m"),
        (SITES, DEMAND, "--latlon lat", "--latlon takes two column names"),
        (SITES, DEMAND, "--fixed name", "'North' in row 2"),
        (SITES, DEMAND, "--max-move -1", "--max-move must be a positive number"),
        (SITES, DEMAND, "--rule party", "rule must be one of"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(relocate, sites, demand, options, cause):
    result = relocate(sites, demand, *options.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert not Path("s-plan").exists()


def test_a_swap_is_seen_where_latitude_and_longitude_are_alike(rng):
    towns = rng.uniform(24, 32, (300, 2))
    demand = {"lat": towns[:, 0], "lon": towns[:, 1]}
    with pytest.raises(ValueError, match="seem to be swapped"):
        Relocation().fit({"lat": towns[:12, 1], "lon": towns[:12, 0]}, demand)
    for sites in rng.uniform(24, 32, (20, 2, 10)):
        plan = Relocation(max_sites=0, polish=False).fit({"lat": sites[0], "lon": sites[1]}, demand)
        assert np.array_equal(plan.places_, sites.T)


def test_a_plan_keeps_its_unit_of_length(relocate):
    assert relocate("x (m),y (m)\n1,1\n", "x,y\n9 metres,9 metres\n").status == 0
    Path("new.csv").write_text("x (km),y (km)\n1,1\n")
    assert "the plan is in m, but the new table is in km" in relocate.run("assign", "s-plan", "new.csv").err


def test_the_moves_line_up_in_any_script(relocate):
    out = relocate(SITES.replace("North", "東京").replace("South", "Su\u0308d"), DEMAND).out
    assert len({cell_len(line) for line in out.split("\n\n")[2].splitlines()}) == 1


def test_named_or_flat_columns_are_believed(relocate):
    result = relocate(SITES.replace("lat,lon", "lon,lat"), DEMAND, "--latlon", "lat,lon")
    assert result.status == 0
    assert "seem to be swapped" in result.err
    result = relocate("x,y\n5000,10\n", "x,y\n10,5000\n12,5003\n")
    assert result.status == 0
    assert "x and y seem to be swapped" in result.err


def test_the_page_holds_only_the_columns_that_it_lists(unpack):
    sites = {"name": ["depot-a", "depot-b"], "x": [0, 9], "y": [0, 0], "manager": ["secret-1", "secret-2"]}
    demand = {"customer id": ["secret-3", "secret-4"], "x": [1, 8], "y": [2, 3], "orders": [5, 6], "debt": [71717, 0]}

    def read_page(plan):
        return plan.to_html() + str(unpack(plan.to_html()))

    plan = Relocation("orders").fit(sites, demand)
    assert "depot-a" in read_page(plan)
    assert not re.search("secret-|71717", read_page(plan))
    assert plan._describe_page() == (
        "The page holds 2 sites ('name', 'x', 'y') and 2 points of demand ('x', 'y', 'orders'), and no other column."
    )
    demand["Full Name"] = ["person-1", "person-2"]
    assert "person-1" in read_page(plan.fit(sites, demand))
    assert "'Full Name'" in plan._describe_page()
    assert not re.search("person-|depot-", read_page(plan.set_params(ignore="name,full_name").fit(sites, demand)))
    assert plan.demand_["Full Name"].to_list() == demand["Full Name"]
    for ignore, cause in [("nmae", "no column 'nmae' for ignore"), ("orders", "needs the column 'orders'")]:
        with pytest.raises(InputError, match=cause):
            plan.set_params(ignore=ignore).fit(sites, demand)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("names", "code", "missing"),
    [
        ("lat,lon", -999, None),
        ("lat,lon", 9999.9, None),
        ("x,y", -9999, None),
        ("x,y", 12345, 12345),
        ("x,y", 0, "y=0"),
    ],
)
def test_a_missing_value_code_is_like_an_empty_cell(names, code, missing, rng, tmp_path):
    rows = [f"{a:.3f},{b:.3f}" for a, b in rng.uniform([40, 10], [45, 15], (30, 2))]
    files = {"sites": rows[:3], "coded": [*rows, f"41,{code}"], "empty": [*rows, "41,"], "one": [f"41,{code}"]}
    for name, lines in files.items():
        (tmp_path / name).with_suffix(".csv").write_text("\n".join([names, *lines]))
    sites, coded, empty, one = (tmp_path / f"{name}.csv" for name in files)
    plan = Relocation(missing=missing).fit(sites, coded)
    assert plan.summary_ == Relocation().fit(sites, empty).summary_
    plan.save(tmp_path / "plan.somatlas")
    assert load(tmp_path / "plan.somatlas").assign(one)["som_unit"].to_list() == [-1]
    with pytest.raises(InputError, match="Every site needs numbers"):
        plan.fit(one, coded)


def test_real_coordinates_are_not_taken_for_codes(rng):
    lon = np.r_[rng.uniform(1, 9, 30), 99, -99, 99.9]
    plan = Relocation().fit({"lat": [20], "lon": [99]}, {"lat": rng.uniform(10, 30, 33), "lon": lon})
    assert plan.summary_["unplaced_points"] == 0
    far_site = {"x": [5, 999], "y": [5, 999]}
    assert Relocation().fit(far_site, {"x": lon[:30], "y": lon[:30]}).summary_["before"]["dead_sites"] == 1
    assert (
        not Relocation(missing="real:-999")
        .fit(far_site, {"x": [*lon[:30], -999], "y": lon[:31] % 9})
        .summary_["unplaced_points"]
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_hemispheres_are_no_flags_and_codes_no_angles():
    lat = ["33.5 S", "12.5", "13.5", "14.5", "10.5 N", "-999", "15.5 x"]
    plan = Relocation(max_sites=0).fit({"lat": [0], "lon": [20]}, {"lat": lat, "lon": [20] * 7})
    assert_allclose(plan._result.inputs.demand.coordinates[:, 0], [-33.5, 12.5, 13.5, 14.5, 10.5, np.nan, np.nan])


def test_a_pandas_index_is_kept():
    sites = pd.DataFrame({"x": [0], "y": [0]}, pd.Index(["a"], name="depot"))
    plan = Relocation().fit(sites, pd.DataFrame({"x": [1, 2], "y": [1, 2]}, pd.Index([7, 5], name="order")))
    assert (plan.sites_["depot"].to_list(), plan.demand_["order"].to_list()) == (["a"], [7, 5])
