"""Columns as survey tools, laboratories, accountants and statistical programs write them."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from somatlas.atlas.encode.bands import BAND_RULES, read_band
from somatlas.atlas.encode.encoder import prepare
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.errors import InputError
from somatlas.io.tables.dates import DATE_RULES
from somatlas.io.tables.table import as_table

NAN = np.nan
MEASURED = [f"{0.7 * i:.1f}" for i in range(1, 30)]


def prepared(columns, /, **options):
    return prepare(as_table(columns), ColumnOptions(**options))


def read(cells, name="a", **options):
    result = prepared({name: list(cells) * 4}, **options)
    return result.preparation.columns[0], result.values[0][: len(cells)]


def assigned(result, columns):
    return result.preparation.decode(result.preparation.apply(as_table(columns))[0])[0]


@pytest.mark.parametrize(
    "levels",
    [
        "18-24|25-34|35-44|65+",
        "Under 18|18 \u2013 24|25 to 34|65 or older",
        "Less than $25,000|$25,000 - $49,999|$50,000 - $99,999|$100,000 or more",
        "0-9.999 €|10.000-24.999 €|25.000 € and over",
        "None|1|2|3-5|More than 5",
        "<1 year|1-3 years|10+ years",
        "$0-$25k|25-50k|$100k+",
        "(-5,0]|(0,10]|(10,20.5]",
        "Not at all|Several days|More than half the days|Nearly every day",
        "None of the time|A little of the time|Some of the time|Most of the time|All of the time",
        "Never|Rarely|Monthly|Once a week|2-3 times a week|4-6 times a week|Daily",
        "Far below average|Somewhat below average|Average|Somewhat above average|Far above average",
        "Extremely bad|Somewhat bad|Neither good nor bad|Somewhat good|Extremely good",
        "Not at all well|Not so well|Somewhat well|Very well|Extremely well",
        "Very unsafe|Unsafe|Neutral|Safe|Very safe",
        "Very dissatisfied|Dissatisfied|OK|Satisfied|Very satisfied",
        "Not too happy|Pretty happy|Very happy",
        "Poor|Needs improvement|Satisfactory|Good|Great",
        "Never|Sometimes|Regularly|Always",
        "★|★★|★★★|★★★★",
        "1/5|2/5|3/5|4/5|5/5",
        "neg|trace|1+|2+|3+",
        "Low|Medium|High",
        "Small|Medium|Large",
    ],
)
def test_bands_and_scales_are_their_ranks(levels):
    levels = levels.split("|")
    column, values = read([*levels[::-1], "Prefer not to say"])
    assert column.kind == "ordered"
    assert_array_equal(values, [*range(len(levels), 0, -1), NAN])


@pytest.mark.parametrize(
    "cells", ["1-0|2-1|0-0|1-3", "6-14|14-22|22-6", "1-5|3-8|9-12", "1-2 days|3-4 weeks|5-6 years"]
)
def test_pairs_of_numbers_that_are_no_bands_stay_categories(cells):
    assert read(cells.split("|"))[0].kind == "category"


def test_each_rule_reads_its_example():
    for band_rule in BAND_RULES:
        assert read_band(band_rule.example) == band_rule.band
    for rule in DATE_RULES:
        column, values = read([rule.example, "2001-02-03"])
        assert column.series(values)[0] == dt.datetime.fromisoformat(rule.moment)


def test_a_new_number_or_spelling_falls_into_its_band():
    result = prepared({"age": ["18-34", "35-54", "55+"] * 4})
    assert_allclose(assigned(result, {"age": ["18 to 34", "40", "70", "2", "30-40"]}), [1, 2, 3, NAN, NAN], atol=1e-5)


def test_time_stamps_of_digits_are_dates_and_other_long_numbers_are_not():
    column, values = read(["2019123123", "2020010100"])
    assert (column.kind, 24 * np.diff(values)[0]) == ("date", pytest.approx(1))
    assert read(["2019123123", "2020450100"])[0].kind == "number"


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["$ 5.50", "$ (3.25)", "$ -"], [5.5, -3.25, 0]),
        (["$2.5M", "$800K", "$1B"], [2.5e6, 8e5, 1e9]),
        (["65.-", "70.50", "8.-"], [65, 70.5, 8]),
        (["SEK 70", "SEK 8", "SEK 100"], [70, 8, 100]),
        (["13.5°N", "2.5°S", "7°N"], [13.5, -2.5, 7]),
        (["2.1 J-", "3.5", "4.5", "0.5", "7"], [2.1, 3.5, 4.5, 0.5, 7]),
        (["2.1 J+", "0.3 UJ", "3.5", "4.5", "0.5", "7"], [2.1, 0.3, 3.5, 4.5, 0.5, 7]),
        (["BLOQ", "<L.O.D.", "\u20113.5", "4.5", "0.5", "7"], [0, 0, -3.5, 4.5, 0.5, 7]),
        (["4 out of 5", "2.5 out of 5", "5 out of 5"], [4, 2.5, 5]),
        (["5 x10^9/L", "4.5 x10^9/L", "7 x10^9/L"], [5e9, 4.5e9, 7e9]),
        (["5.5 mmol/L H", "4 mmol/L", "1 mmol/L L"], [5.5, 4, 1]),
        (["18.00.00", "03.30.00", "23.45.00"], [18, 3.5, 23.75]),
        ([*map(str, range(10_000, 200_000, 9000)), "9999998", "9999999"], [*range(10_000, 200_000, 9000), NAN, NAN]),
        ([*MEASURED, "-999.999", "-1e34"], [*map(float, MEASURED), NAN, NAN]),
        (["0", "1", ".a"], [0, 1, NAN]),
        ([*MEASURED, "-8888", "-9999"], [*map(float, MEASURED), NAN, NAN]),
    ],
)
def test_numbers(cells, wanted):
    assert_allclose(read(cells)[1], wanted)


def test_nd_is_low_or_missing_as_the_table_shows_or_the_user_says():
    cells = ["ND", *MEASURED]
    assert read(["ND"] * 60 + MEASURED, "lead")[1][0] == 0
    assert read([*cells, "<0.5"])[1][0] == 0
    assert np.isnan(read([*cells, "-4"])[1][0])
    assert np.isnan(read(["n.d.", *map(str, range(150, 190))], "height")[1][0])
    with pytest.raises(InputError, match=r"'ND' in row 1 can be read in two ways.*real:ND"):
        read(cells)
    assert read(cells, missing="real:ND")[1][0] == 0
    assert np.isnan(read(["n.d.", *MEASURED], "lead", missing="n.d.")[1][0])
    assert_allclose(assigned(prepared({"lead": cells}), {"lead": ["nd", "7"]}), [0, 7], atol=1e-5)


def test_measurements_under_a_name_that_codes_have_too():
    assert read([f"{i / 7:.2f}" for i in range(60)], "release")[0].kind == "number"


def test_what_a_survey_tool_adds_is_not_trained_on():
    added = ["StartDate", "Status", "Progress", "Duration (in seconds)", "ResponseId", "LocationLatitude"]
    table = pl.DataFrame(np.random.default_rng(0).random((30, 8)), [*added, "Q1", "Q2"])
    assert prepared(table).preparation.names == ["Q1", "Q2"]
    assert prepared(table, types={"progress": "number"}).preparation.names == ["Progress", "Q1", "Q2"]
    assert len(prepared(table.drop("ResponseId")).preparation.names) == 7


@pytest.mark.parametrize("spell", [lambda options: "{" + ",".join(options) + "}", lambda options: f"c{options}"])
def test_the_lists_of_postgres_and_r_are_sets(spell):
    lists = [("a", "b"), ("b", "c"), ("c", "a", "b"), ("a", "c")]
    result = prepared({"q": [spell(options).replace("'", '"') for options in lists * 4]})
    assert [column.name for column in result.preparation.columns] == ["q=a", "q=b", "q=c"]


def test_nine_is_a_code_in_every_question_on_a_scale_that_has_it():
    even, skewed, count = [1, 2, 3, 4, 5] * 8 + [9], [1, 2, 3] * 13 + [4, 9], [1, 2, 6] * 13 + [4, 9]
    result = prepared({"q1": even, "q2": skewed, "visits": count})
    assert_array_equal([values[-1] for values in result.values], [NAN, NAN, 9])
    assert np.isnan(assigned(prepared({"q2": skewed, "q1": even}), {"q2": [9], "q1": [1]})).all()
    assert prepared({"q1": even, "q2": skewed}, missing={"q2": "real:9"}).values[1][-1] == 9
    assert prepared({"q2": skewed}).values[0][-1] == 9


@pytest.mark.parametrize(
    "names",
    [
        "ID,Start time,Completion time,Email,Name,Q1,Q2",
        "start,end,Q1,Q2,_uuid,_submission_time",
        "Q1,Q2,Start Date (UTC),Submit Date (UTC),Network ID",
    ],
)
def test_nor_is_what_other_tools_add(names):
    table = pl.DataFrame(np.random.default_rng(0).random((30, names.count(",") + 1)), names.split(","))
    assert prepared(table).preparation.names == ["Q1", "Q2"]
