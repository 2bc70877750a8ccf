import datetime as dt
import re
import time

import numpy as np
import polars as pl
import pytest

from somatlas.io.tables.dates import DateCells, choose_first_year, dates_from_numbers, read_times
from somatlas.io.tables.durations import DURATION_RULES, is_duration, read_durations, spell_duration
from somatlas.io.tables.numbers import NUMBER_RULES, plain_text, read_numbers
from somatlas.io.words import match_key, tidy

JANUARY_31 = (dt.date(2024, 1, 31) - dt.date(1970, 1, 1)).days


def cells(*texts):
    return plain_text(pl.Series(texts, dtype=pl.String))


def read_dates(text):
    return DateCells(text).read()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, 1234.5) for text in ("1234.5", " 1234,5 ", "1,234.5", "1.234,5", "1\u00a0234,5", "1'234.50")],
        *[(text, -3.5) for text in ("\u22123.5", "(3.5)", "3,5-", "-$3.50", "$-3.5", "-3,5 €", "-35e-1")],
        ("12,34,567", 1234567),
        ("\uff11\uff12", 12),
        ("12.5 %", 0.125),
        ("12 kg", 12),
        *[(text, 139.5) for text in ("139.5 p", "139.5p", "139,5 be", "139.5*", "139.5 (e)", "139.5[12]", "139.5ᵃ")],
        *[(text, 46) for text in ("46¹,²", "46 ²", "46†", "46 kg*", "≤46", "46+", "46 or more", ">45")],
        *[(text, 25_000) for text in ("2.5x10^4", "2,5·10⁴", "2.5 \u00d7 10⁴ CFU")],
        ("< 0,5", 0.25),
        ("<1990", 1989),
        ("<5%", 0.025),
        ("5%¹", 0.05),
    ],
)
def test_a_number_that_has_one_reading_needs_no_decimal_mark(text, value):
    readings = read_numbers(cells(text))
    assert readings.values(".")[0] == readings.values(",")[0] == value


@pytest.mark.parametrize(
    "text",
    ["about 3", "1.2.3", "10-20", "<", "5 or so", "12 (3)", "2^3", "1½", "(3", "2024-01-31", "N/A", "#DIV/0!", ""],
)
def test_what_is_no_number(text):
    assert np.isnan(read_numbers(cells(text)).values(".")[0])


def test_other_cells_settle_an_ambiguous_number():
    assert read_numbers(cells("1,234", "950")).decimal() is None
    assert read_numbers(cells("1,234", "0,125")).decimal() == ","
    assert read_numbers(cells("1,234", "1,234,567")).decimal() == "."
    assert read_numbers(cells("1.234")).values(",")[0] == 1234


def test_a_column_has_one_unit():
    readings = read_numbers(cells("1 kg", "2KG", "3 kg", "4 kg", "500 g", "5 lb", "6"))
    assert readings.unit == "kg"
    np.testing.assert_array_equal(readings.values("."), [1, 2, 3, 4, 0.5, np.nan, 6])


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        *[(text, 0) for text in ("2024-01-31", "2024/1/31", "31.01.2024", "31.1.24", "31-Jan-24", "31. Januar 2024")],
        *[(text, 0) for text in ("January 31st, 2024", "Wed, 31 Jan 2024", "2024-01-31T01:00:00+01:00")],
        ("2024-01-31T12:00:00.000Z", 12),
        ("Jan 31, 2024 5:30 PM", 17.5),
        ("2024/01/31 5:30:00 PM GMT+5:30", 12),
        ("2024-01-31 12:15 am", 0.25),
    ],
)
def test_a_date_that_has_one_reading(text, hours):
    for days in read_dates(cells(text)).values():
        assert days[0] == pytest.approx(JANUARY_31 + hours / 24, abs=1e-9)


def test_slashes_have_two_readings_and_some_cells_have_none():
    readings = read_dates(cells("01/02/2024", "31/01/2024", "2023-02-29", "1.2.3", "2024.5", "10-20"))
    np.testing.assert_array_equal(readings["day-first"] - JANUARY_31, [1, 0, *[np.nan] * 4])
    np.testing.assert_array_equal(readings["month-first"] - JANUARY_31, [-29, *[np.nan] * 5])


def test_times_and_dates_written_as_numbers():
    np.testing.assert_array_equal(read_times(cells("9:30", "5:45 pm", "00:00:36", "9")), [9.5, 17.75, 0.01, np.nan])
    np.testing.assert_array_equal(dates_from_numbers(np.array([45322, 20240131, 7.0])), [JANUARY_31] * 2 + [np.nan])


@pytest.mark.parametrize("rule", NUMBER_RULES, ids=lambda rule: rule.example)
def test_each_number_rule_reads_its_example(rule):
    assert cells(rule.example).str.contains(f"(?i)^(?:{rule.pattern})$")[0]
    assert read_numbers(cells(rule.example)).values(".")[0] == pytest.approx(rule.value)


@pytest.mark.parametrize("rule", DURATION_RULES, ids=lambda rule: rule.example)
def test_each_duration_rule_reads_its_example(rule):
    assert re.fullmatch(f"-?{rule.pattern}", rule.example.lower())
    assert is_duration(rule.example)
    assert read_durations(cells(rule.example))[0][0] == pytest.approx(rule.seconds)


def test_durations_are_written_as_they_are_read(rng):
    seconds = np.append(rng.normal(0, 1e5, 50).round(3), [0, 59.9996, 3600, 10])
    np.testing.assert_allclose(read_durations(cells(*[spell_duration(s, 3) for s in seconds]))[0], seconds, atol=1e-3)
    others = read_durations(cells(str(dt.timedelta(hours=-1)), "12:75", "P", "-", "5 kg", "5"))[0]
    np.testing.assert_array_equal(others, [-3600, *[np.nan] * 5])


@pytest.mark.parametrize(
    ("texts", "unit", "values"),
    [
        (["6 MW", "7 MW", "5 mW", "500 kW"], "MW", [6, 7, 5e-9, 0.5]),
        (["6 mg/L", "7 MG/L", "500 µg/l", "6 mg/L"], "mg/L", [6, 7, 0.5, 6]),
        (["6 MB", "7 MB", "8 Mb"], "MB", [6, 7, np.nan]),
        (["1 year", "2 years", "3 years"], "years", [1, 2, 3]),
        (["1 b", "2 b", "3 b", "4", "5 d"], "", [1, 2, 3, 4, 5]),
        (["1 s", "2 s", "3 ms"], "s", [1, 2, 0.003]),
        (["46¹", "10²", "12"], "", [46, 10, 12]),
    ],
)
def test_units_flags_and_footnotes_go_by_the_column(texts, unit, values):
    readings = read_numbers(cells(*texts))
    assert readings.unit == unit
    np.testing.assert_allclose(readings.values("."), values)


@pytest.mark.parametrize(
    "text",
    ["General 2020", "Main 1200", "SET-1001", "Marathon 2019", "Junior 2021", "Sunset 1 2020", "1 3 10", "1200-01"],
)
def test_what_is_no_date(text):
    assert np.isnan(read_dates(cells(text))["day-first"][0])


@pytest.mark.parametrize(
    ("first", "last", "tense"),
    [
        (-67, -48, None),
        (-40, 0, None),
        (-5, 8, None),
        (1, 4, None),
        (-105, -20, None),
        (-107, -85, "past"),
        (2, 30, "future"),
    ],
)
def test_a_run_of_two_digit_years_stays_whole(first, last, tense):
    years = dt.date.today().year + np.arange(first, last + 1)
    start = choose_first_year((years % 100).tolist(), [], tense)
    np.testing.assert_array_equal(start + (years - start) % 100, years)


def test_two_digit_years_follow_the_full_ones():
    assert 1813 <= choose_first_year([12], [1890, 1905]) <= 1890


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73\u0f71", "\uff9e\u0301"])
def test_combining_marks_take_linear_time(marks):
    cell, start = "a" + marks * 100_000, time.process_time()
    assert len(match_key(cell)) >= len(tidy(cell)) >= 200_000
    assert cells(cell).count() == 1
    assert time.process_time() - start < 5  # sorting them all would take minutes
