"""Each kind of column as people type it, and the ordinary columns that must not be taken for one."""

import datetime as dt
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from somatlas.atlas.encode import answers
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.codes import CODE_RULES
from somatlas.atlas.encode.columns import Quantity, column_from_state, column_state
from somatlas.atlas.encode.encoder import TableEncoder, prepare
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.errors import InputError
from somatlas.io import ColumnInfo, read_table
from somatlas.io.tables.table import Table, as_table
from somatlas.io.words import merged

NAN = np.nan
AGREEMENT = ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"]


def prepared(columns, /, **options):
    return prepare(as_table(columns), ColumnOptions(**options))


def read(cells, name="a", repeats=10, **options):
    """The first column that these cells become, and their values."""
    result = prepared({name: list(cells) * repeats}, **options)
    return result.preparation.columns[0], result.values[0][: len(cells)]


def assigned(result, columns):
    """The values of new rows and the notes, by a schema that went through JSON."""
    encoder = TableEncoder.from_state(json.loads(json.dumps(result.preparation.to_state())))
    assert encoder == result.preparation
    features, notes = encoder.apply(as_table(columns))
    return encoder.decode(features), notes


@pytest.mark.parametrize(
    "scale",
    [
        AGREEMENT,
        ["STRONGLY_DISAGREE", "disagree", "agree.", "Strongly  Agree"],
        ["Strongly disagree", "Disagree", "Somewhat disagree", "Neither agree nor disagree", "Somewhat agree",
         "Agree", "Strongly agree"],
        ["Disagree strongly", "Disagree a little", "Neither", "Agree a little", "Agree strongly"],
        ["Very dissatisfied", "Dissatisfied", "Neither satisfied nor dissatisfied", "Satisfied", "Very satisfied"],
        ["Not at all satisfied", "Slightly satisfied", "Moderately satisfied", "Very satisfied", "Extremely satisfied"],
        ["Unimportant", "Slightly important", "Moderately important", "Important", "Very important"],
        ["Not at all likely", "Not so likely", "Somewhat likely", "Very likely", "Extremely likely"],
        ["Extremely unlikely", "Somewhat unlikely", "Neutral", "Somewhat likely", "Extremely likely"],
        ["Never", "Rarely", "Sometimes", "Often", "Always"],
        ["Never", "Monthly", "Weekly", "Daily"],
        ["Poor", "Fair", "Good", "Very good", "Excellent"],
        ["Very poor", "Poor", "Average", "Good", "Excellent"],
        ["None", "Mild", "Moderate", "Severe"],
        [f"{i} - {words}" for i, words in enumerate(AGREEMENT, 1)],
        [f"{words} ({i})" for i, words in enumerate(AGREEMENT, 1)],
        [f"{i} = {words}" for i, words in enumerate(AGREEMENT[::-1], 1)],
        ["1 (awful)", "2", "3", "4", "5 Superb"],
        ["1 - Very dissatisfied", "2 - Dissatisfied", "3", "4 - Satisfied", "5 - Very satisfied"],
        ["Not important", "Of little importance", "Important", "Very-important"],
    ],
    ids=lambda scale: scale[0],
)  # fmt: skip
def test_a_scale_in_words_is_its_ranks(scale):
    column, values = read([*scale, "Don\u2019t know", "N/A", "Prefer not to say", None])
    assert column.kind == "ordered"
    assert_array_equal(values, [*range(1, len(scale) + 1), NAN, NAN, NAN, NAN])


def test_every_listed_phrase_has_its_place():
    for ladder in answers.LADDERS:
        steps = [step.split("|") for step in ladder.split(" < ")]
        for pick in (0, -1):
            assert_array_equal(read([step[pick] for step in steps])[1], np.arange(len(steps)) + 1)
    for negative, positive in answers.OPPOSITES:
        low, high = negative.split("|")[-1], positive.split("|")[-1]
        assert_array_equal(read([f"very {low}", low, "neutral", high, f"very {high}"])[1], [1, 2, 3, 4, 5])


def test_an_answer_that_nobody_chose_keeps_its_rank():
    seven = [
        "Strongly disagree",
        "Disagree",
        "Somewhat disagree",
        "Neutral",
        "Somewhat agree",
        "Agree",
        "Strongly agree",
    ]
    ranks = {"all": [1, 2, 3, 4, 5], "no_middle": [1, 2, 4, 5, 5], "top": [4, 5, 5, 4, 4], "no_end": [2, 3, 4, 5, 5]}
    columns = {name: [AGREEMENT[rank - 1] for rank in given] * 7 for name, given in ranks.items()}
    assert_array_equal(np.array(prepared(columns | {"seven": seven * 5}).values)[:4, :5], [*ranks.values()])
    assert_array_equal(read(AGREEMENT[1:])[1], [2, 3, 4, 5])


@pytest.mark.parametrize(
    "cells",
    [
        ["Fair", "Good", "Very Good", "Premium", "Ideal"],
        ["1 - North", "2 - South", "3 - East"],
        ["good", "bad"],
        ["Yes", "No", "Maybe"],
        ["f", "m"],
        ["N", "S"],
        ["<=50K", ">50K"],
        ["<18", "18-34", "30-64", "65+"],
        ["Paris, France", "Lyon, France", "Rome, Italy", "New York, New York"],
        ["Yes, often", "Yes, rarely", "No, never", "No"],
        ["A;B;C", "B;A;C", "C;B;A"],
        ["General 2020", "General 2016"],
        ["detected", "not detected"],
    ],
    ids=lambda cells: cells[0],
)
def test_what_stays_categories(cells):
    column, _ = read(cells)
    assert (column.kind, sorted(column.levels)) == ("category", sorted(cells))


def test_a_typing_error_does_not_undo_a_scale():
    result = prepared({"a": [*AGREEMENT * 20, "Agre"]})
    assert_array_equal(result.values[0][-2:], [5, NAN])
    assert "'Agre' in row 101" in result.notes[0]


def test_an_order_that_the_user_or_the_source_gives():
    cells, levels = ["Ideal", "Fair", "Premium"] * 3, ["Fair", "Good", "Premium", "Ideal"]
    labelled = ColumnInfo(
        "The cut", "ordered", (*levels, "Refused"), dict(zip("12349", [*levels, "Refused"], strict=True))
    )
    results = [
        prepared({"cut": cells}, types={"c*": "ordered:fair < Good<Premium<Ideal"}),
        prepared(pd.DataFrame({"cut": pd.Categorical(cells, levels, ordered=True)})),
        prepared(pl.DataFrame({"cut": pl.Series(cells, dtype=pl.Enum(levels))})),
        prepared(Table(pl.DataFrame({"cut": cells}), declared={"cut": labelled})),
    ]
    for result in results:
        assert_array_equal(result.values[0][:3], [4, 1, 3])
    assert results[-1].preparation.columns[0].title == "The cut"
    assert prepared(pd.DataFrame({"cut": pd.Categorical(cells)})).preparation.columns[0].kind == "category"
    assert_array_equal(read(["10+", "<5", "5-9"], types={"a": "ordered:<5<5-9<10+"})[1], [3, 1, 2])


def test_new_answers_are_read_on_the_stored_scale():
    result = prepared({"a": ["Disagree", "Neutral", "Agree"] * 5})
    (values,), notes = assigned(result, {"a": ["agree", "Neither agree nor disagree", "Strongly agree", "1", "Blue"]})
    assert_allclose(values, [3, 2, 4, 1, NAN], atol=1e-5)
    assert "'Blue' in row 5" in notes[0]


@pytest.mark.parametrize(
    ("no", "yes"),
    [(0, 1), (0.0, 1.0), ("0", "1"), (False, True), ("No", "Yes"), ("n", "Y"), ("FALSE", "TRUE"), ("Nein", "Ja"),
     ("Unchecked", "Checked"), (None, "Bus"), ("", "x"), ("NA", "✓"), (None, 1), (None, "3"),
     (-99, 1), ("2 - No", "1 - Yes")],
)  # fmt: skip
def test_yes_and_no_are_one_type_with_one_weight(no, yes):
    result = prepared({"a": [no, yes, no, no] * 5})
    assert result.preparation.columns[0].kind == "yes/no"
    assert_allclose(result.matrix()[:2, 0], [-0.25, 0.75])
    assert_allclose(assigned(result, {"a": ["yes", "no"]})[0][0], [1, 0], atol=1e-6)
    assert_allclose(assigned(result, {"a": [no, yes]})[0][0], [0, 1], atol=1e-6)


def test_any_two_values_lie_as_far_apart_as_two_categories():
    for pair in ([1, 2], [10.5, 70.0], ["f", "m"]):
        first, second = prepared({"a": [*pair, pair[0]] * 5}).matrix()[:2]
        assert np.linalg.norm(first - second) == pytest.approx(1)


def test_a_tick_may_be_in_either_case():
    assert_array_equal(read(["X", None, "x"])[1], [1, 0, 1])


def test_a_fill_value_among_words():
    assert_array_equal(read(["red", "-999", "blue"])[1], [1, -1, 0])


def test_a_blank_beside_yes_and_no_is_missing():
    assert_array_equal(read(["Yes", "No", None, "Don't know", "-99"])[1], [1, 0, NAN, NAN, NAN])
    assert_array_equal(read(["m", "f", None], types={"a": "yes/no"})[1], [1, 0, NAN])


@pytest.mark.parametrize(
    ("options", "join"),
    [
        *[(["Cocoa", "Coffee", "Milk (oat, soy)", "Tea"], join)
          for join in (";".join, ", ".join, " | ".join, json.dumps, str, list)],
        *[(["1", "2", "3", "12"], join) for join in (",".join, ";".join, " ".join)],
    ],
)  # fmt: skip
def test_a_set_is_a_yes_or_no_for_each_option(rng, options, join):
    ticks = rng.random((80, 4)) < [0.5, 0.3, 0.6, 0.4]
    columns = {"a": [join([o for o, tick in zip(options, row, strict=True) if tick]) for row in ticks]}
    result = prepared(columns)
    assert result.preparation.names == ["a"]
    assert [column.name for column in result.preparation.columns] == [f"a={option}" for option in options]
    assert_array_equal(np.transpose(result.values), ticks)
    assert_allclose(np.transpose(assigned(result, {"A": columns["a"]})[0]), ticks, atol=1e-6)
    squares = np.square(result.matrix()[:, None] - result.matrix()).sum(axis=2)
    assert squares[squares > 0].mean() == pytest.approx(1, abs=1e-5)


def test_a_set_of_single_choices_is_as_categories():
    columns = {"a": ["x", "y", "z", "x"] * 5, "b": [1.0, 2, 3, None] * 5}
    as_set, as_categories = prepared(columns, types={"a": "set"}), prepared(columns)
    assert_allclose(*(np.diff(each.matrix(), axis=0) for each in (as_set, as_categories)), atol=1e-6)
    assert_allclose(*(each.preparation.compute_missing_factors(each.matrix()) for each in (as_set, as_categories)))


def test_a_new_option_is_named():
    values, notes = assigned(prepared({"a": ["Tea", "Tea;Milk", "Milk"] * 4}), {"a": ["tea;Rum", "Milk"]})
    assert_allclose(values, [[0, 1], [1, 0]], atol=1e-6)
    assert len(notes) == 1
    assert "'tea;Rum' in row 1" in notes[0]


def test_pairs_of_codes_or_decimal_commas():
    cells = ["1,3", "2", "3", "2,4", "4", "1"]
    with pytest.raises(InputError, match=r"'1,3' in row 1 can be read in two ways.*'set'.*decimal=','"):
        read(cells)
    assert read(cells, decimal=",")[1][0] == 1.3
    assert read(cells, types={"a": "set"})[0].name == "a=1"
    for numbers in (
        ["1,5", "2", "2,5", "3,5", "5", "1"],
        ["1,3", "1,7", "2,3", "2,7", "3,3", "3"],
        ["1,65", "1,8", "1,7"],
    ):
        assert_array_equal(read(numbers)[1], [float(number.replace(",", ".")) for number in numbers])


@pytest.mark.parametrize(
    ("name", "cells", "seconds"),
    [
        ("a", ["45:30", "7:15", "0:00"], [163_800, 26_100, 0]),
        ("a", ["59:30", "1:02:10", "48:00"], [3570, 3730, 2880]),
        ("a", ["3:20", "1:02:10", "12:00"], [200, 3730, 720]),
        ("song length", ["3:20", "4:05", "2:00"], [200, 245, 120]),
        ("a", ["6:00:00", "7:00:00", "30:00:00"], [21_600, 25_200, 108_000]),
        ("a", ["90 min", "45 min", "2 h", "1h 5m"], [5400, 2700, 7200, 3900]),
        ("a", ["0 days 01:00:00", "2 days 00:00:01", "0 days 00:00:00"], [3600, 172_801, 0]),
        ("a", [dt.timedelta(hours=hours) for hours in (1, 30, 2)], [3600, 108_000, 7200]),
    ],
)
def test_durations(name, cells, seconds):
    result = prepared({name: cells * 5})
    assert result.preparation.columns[0].kind == "duration"
    assert_array_equal(result.values[0][: len(cells)], seconds)
    assert_allclose(assigned(result, {name: cells[:1]})[0][0], seconds[:1], rtol=1e-5)


@pytest.mark.parametrize("rule", CODE_RULES, ids=lambda rule: rule.name)
def test_each_code_rule_finds_its_example(rule):
    assert rule.test(rule.name, list(rule.example))
    column, _ = read(rule.example, rule.name)
    assert (column.kind, sorted(column.levels)) == ("category", sorted(rule.example))


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("age_at_diagnosis", ["41.5", "60.25", "70"], "number"),
        ("cross section", ["1.5", "2.25", "3"], "number"),
        ("a", ["1.1", "1.10", "2.5", "2.50", "3.99"], "number"),
        ("a", ["007.25", "012.50", "130.75"], "number"),
        ("a", ["1.234.567", "12.345", "2.000.000"], "number"),
        ("a", ["01.02.10", "01.03.11"], "date"),
        ("a", ["31.1.24", "1.2.24"], "date"),
        ("a", ["set 2020", "out 2020"], "date"),
        ("a", ["2010-11", "2010-12"], "date"),
        ("a", ["9:30", "17:45:10", "24:00"], "time"),
        ("a", ["1", "2", "3", ">3", "Don't know"], "number"),
        ("a", ["BDL", "BDL", "BDL", "1.5", "2.5"], "number"),
        ("python", ["3.9", "3.10", "3.11"], "category"),
        ("app_version", [1.2, 1.3, 2.0], "category"),
    ],
)
def test_what_resembles_a_code(name, cells, kind):
    assert read(cells, name)[0].kind == kind


def columns_with_codes(rng, n=200):
    rating, warmth = rng.integers(1, 6, n), rng.normal(5, 12, n).round(1)
    return [
        *[(rating, codes) for codes in ([99], [9], [8, 9], [-9], [-1], [97, 98, 99], [-99, 999], [-8, -9])],
        *[(warmth, codes) for codes in ([-999], [-99.9], [-9999, 9999], [999.9], [-200], [1e20], [-32768])],
        (rng.integers(18, 90, n), [999]),
        (rng.integers(0, 2, n), [9]),
        (rng.lognormal(10, 1, n), [-999, 99_999_999]),
        (warmth.astype(np.float32), [np.float32(-999.9)]),
    ]


def test_missing_value_codes_are_found(rng):
    for values, codes in columns_with_codes(rng):
        coded = np.append(values, np.repeat(codes, 6).astype(values.dtype))
        result = prepared({"a": coded})
        assert_array_equal(result.values[0], np.append(values, np.full(6 * len(codes), NAN)), str(codes))
        assert len(result.notes) == len(codes)
        assert np.isnan(assigned(result, {"a": coded[-1:]})[0][0]).all()
        assert_array_equal(prepared({"a": coded}, missing="real:all").values[0], coded)
        assert prepared({"a": coded}, missing={"a": f"real:{codes[-1]:.12g}"}).values[0][-1] == coded[-1]


def test_real_values_are_not_taken_for_codes(rng):
    columns = {
        "age": [*rng.integers(18, 90, 197), 99, 99, 99],
        "score": [*rng.integers(40, 96, 197), 97, 98, 99],
        "oxygen": rng.choice([95, 96, 97, 98, 99], 200),
        "fever": rng.choice([97.5, 98.1, 98.6, 99.9], 200),
        "price": [*rng.integers(5, 40, 195), *[99] * 3, 999, 999],
        "plan": rng.choice([9, 19, 29, 99], 200),
        "balance": [*rng.integers(-900, 900, 199), -999],
        "children": [*np.repeat([0, 1, 2, 3, 4, 5], [80, 60, 40, 13, 4, 2]), 9],
        "digit": rng.integers(10, size=200),
        "sign": rng.integers(-1, 2, 200),
        "forced_choice": rng.choice([-2, -1, 1, 2], 200),
        "floor": rng.integers(-1, 9, 200),
        "quarter": rng.choice([0, 3, 6, 9], 200),
        "dose": rng.choice(["5 mg", "10 mg", "20 mg", "99 mg"], 200),
    }
    assert prepared(columns).notes == []


def test_random_counts_and_measurements_have_no_codes(rng):
    draws = [
        lambda n: rng.poisson(rng.uniform(0.5, 100), n),
        lambda n: rng.geometric(rng.uniform(0.02, 0.7), n),
        lambda n: rng.normal(rng.uniform(-100, 100), rng.uniform(1, 400), n).round(),
        lambda n: rng.lognormal(rng.uniform(0, 6), 1, n).round(),
    ]
    for n in (30, 300):
        result = prepared({f"c{j}": draws[j % 4](n) for j in range(400)})
        assert np.isnan([values for values in result.values if values.dtype == float]).any(axis=1).sum() <= 1


def test_ordinary_tables_lose_no_value(data_dir):
    for path in [*(data_dir / "segments").iterdir(), data_dir / "tables" / "penguins.csv"]:
        assert prepare(read_table(path), ColumnOptions()).notes == []


def test_a_fill_value_that_only_new_rows_have(rng):
    result = prepared({"a": rng.normal(15, 5, 50), "day": [f"2020-01-{day % 28 + 1:02}" for day in range(50)]})
    (a, day), notes = assigned(result, {"a": [-999.0, 20], "day": ["2020-01-05", "9999-12-31"]})
    assert_array_equal(np.isnan([a, day]), [[True, False], [False, True]])
    assert "-999" in notes[0]


@pytest.mark.parametrize("missing", [["q*=3,other", "r=3"], {"Q*": [3, "Other"], "r": 3.0}, [3, "other"]])
def test_declared_codes(missing):
    columns = {"q1": [1, 2, 3, 4] * 3, "q2": ["x", "z", "other", "3"] * 3, "r": ["1.5", "2,5", "3.0", "4"] * 3}
    result = prepared(columns, missing=missing)
    assert_array_equal(np.array(result.values)[:, :4], [[1, 2, NAN, 4], [0, 1, -1, -1], [1.5, 2.5, NAN, 4]])
    assert np.isnan(assigned(result, {"q1": [3], "q2": ["other"], "r": [3]})[0][0])
    assert read(["Oslo", "NA", "Rome"], missing="real:NA")[0].levels == ("NA", "Oslo", "Rome")


def test_codes_that_the_source_declares():
    info = ColumnInfo(value_labels={"1": "low", "6": "Don't know"}, missing=("7", ".a"))
    table = Table(pl.DataFrame({"a": ["1", "2", "3", "6", "7", ".a"] * 3}), declared={"a": info})
    assert_array_equal(prepared(table).values[0][:6], [1, 2, 3, NAN, NAN, NAN])


def test_per_cent_with_and_without_its_sign():
    assert_allclose(read(["15%", "20", "30 %", "0"])[1], [0.15, 0.2, 0.3, 0])
    assert_allclose(read(["15%", "0.2", "30%"])[1], [0.15, 0.2, 0.3])
    with pytest.raises(InputError, match=r"'0.9' in row 2 can be read in two ways.*'percent'.*'fraction'"):
        read(["8%", "0.9", "10%"])
    assert_allclose(read(["8%", "0.9", "10%"], types={"a": "percent"})[1], [0.08, 0.009, 0.1])
    signed, bare = prepared({"a": ["10%", "15%", "20%"]}), prepared({"a": [10, 15, 20]})
    for cell in (15, "15", 0.15, "15%"):
        assert assigned(signed, {"a": [cell]})[0][0] == pytest.approx(0.15)
    assert assigned(bare, {"a": ["15%"]})[0][0] == pytest.approx(15)
    assert assigned(prepared({"a": ["1 MW", "2 MW", "3 MW"]}), {"a": ["2000 kW"]})[0][0] == pytest.approx(2)


def test_the_century_is_stored():
    result = prepared({"a": ["13/03/55", "14/03/61", "15/03/75"]})
    assert assigned(result, {"a": ["13/03/60"]})[0][0] == pytest.approx(-3581, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "unit", "cells", "values"),
    [
        ("number", "", ["-999", "<5", "46¹", "3 p", "1", "2"], [-999, NAN, 461, NAN, 1, 2]),
        ("number", "%", ["15", "15%"], [15, 0.15]),
        ("number", "MW", ["5 mW", "5 kW"], [5, NAN]),
        ("date", "", ["13/01/50", "Januaryish 1970"], [29_232, 0]),
        ("time", "", ["45:30"], [45.5]),
    ],
)
def test_a_column_of_version_1_reads_cells_as_it_did(kind, unit, cells, values):
    state = column_state(Quantity("a", kind, unit=unit))
    column = column_from_state({key: state[key] for key in ("name", "kind", "weight", "scaling", "unit", "date_order")})
    assert_array_equal(CellReader(as_table({"a": cells})).read(column, "a"), values)


@pytest.mark.parametrize(
    "damage",
    [{"ranks": (1.0,)}, {"levels": (1, 2)}, {"first_year": "x"}, {"is_tick_box": np.ones(2)}, {"fill_values": (NAN,)}],
)
def test_a_damaged_column_is_refused(damage):
    with pytest.raises(InputError, match="is not valid"):
        column_from_state(column_state(replace(read(["yes", "no"])[0], **damage)))


def test_the_notes_of_a_wide_survey_fit_on_a_screen(rng):
    kinds = [[*AGREEMENT, "Don't know"], [*"12345", "99"], ["Yes", "No", "yes", "Refused"], ["1.5", "2", "<1", "3 p"]]
    columns = {f"q{j}": rng.choice(kinds[j % 4], 60) for j in range(300)}
    result = prepared(columns)
    assert len(result.notes) <= 8
    assert any("99 counts as a code" in note and "74 other columns" in note for note in result.notes)
    pieces = [result.preparation.apply(as_table(columns))[1] for _ in range(2)]
    assert len(merged(pieces[0] + pieces[1])) == len(pieces[0]) <= 8
