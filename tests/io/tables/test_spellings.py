import datetime as dt

import numpy as np
import polars as pl
import pytest

from somatlas.io.tables.dates import dates_from_numbers, read_dates, read_times
from somatlas.io.tables.numbers import plain_text, read_numbers

JANUARY_31 = (dt.date(2024, 1, 31) - dt.date(1970, 1, 1)).days


def cells(*texts):
    return plain_text(pl.Series(texts, dtype=pl.String))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, 1234.5) for text in ("1234.5", " 1234,5 ", "1,234.5", "1.234,5", "1\u00a0234,5", "1'234.50")],
        *[(text, -3.5) for text in ("\u22123.5", "(3.5)", "3,5-", "-$3.50", "$-3.5", "-3,5 €", "-35e-1")],
        ("12,34,567", 1234567),
        ("\uff11\uff12", 12),
        ("12.5 %", 0.125),
        ("12 kg", 12),
    ],
)
def test_a_number_that_has_one_reading_needs_no_decimal_mark(text, value):
    readings = read_numbers(cells(text))
    assert readings.values(".")[0] == readings.values(",")[0] == value


@pytest.mark.parametrize("text", ["about 3", "1.2.3", "10-20", "<5", "(3", "2024-01-31", "N/A", "#DIV/0!", ""])
def test_what_is_no_number(text):
    assert np.isnan(read_numbers(cells(text)).values(".")[0])


def test_other_cells_settle_an_ambiguous_number():
    assert read_numbers(cells("1,234", "950")).decimal() is None
    assert read_numbers(cells("1,234", "0,125")).decimal() == ","
    assert read_numbers(cells("1,234", "1,234,567")).decimal() == "."
    assert read_numbers(cells("1.234")).values(",")[0] == 1234


def test_a_column_has_one_unit():
    readings = read_numbers(cells("1 kg", "2KG", "3 kg", "4 kg", "500 g", "6"))
    assert readings.unit == "kg"
    np.testing.assert_array_equal(readings.values("."), [1, 2, 3, 4, np.nan, 6])


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        *[(text, 0) for text in ("2024-01-31", "2024/1/31", "31.01.2024", "31.1.24", "31-Jan-24", "31. Januar 2024")],
        *[(text, 0) for text in ("January 31st, 2024", "Wed, 31 Jan 2024", "2024-01-31T01:00:00+01:00")],
        ("2024-01-31T12:00:00.000Z", 12),
        ("Jan 31, 2024 5:30 PM", 17.5),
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
