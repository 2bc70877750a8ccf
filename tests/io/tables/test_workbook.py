import datetime as dt
import io

import pytest
import xlsxwriter

TABLE = [["name", "size"], ["a", 1], ["b", 2.5], ["c", 4]]


def workbook(sheets, corner=(0, 0), decorate=None):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(corner[0] + i, corner[1], row)
            if decorate:
                decorate(book, sheet)
    return content.getvalue()


def test_numbers_and_dates_arrive_exactly(read):
    rows = [["x", "day"], [1.25e-12, dt.date(2024, 2, 1)], [0.123456789012345, dt.datetime(2024, 2, 3, 4, 5)], [7, "?"]]
    assert read(workbook({"Data": rows}), "t.xlsx").frame.rows() == [
        ("1.25e-12", "2024-02-01"),
        ("0.123456789012345", "2024-02-03 04:05:00"),
        ("7", "?"),
    ]


def test_rows_are_numbered_as_in_the_sheet(read):
    table = read(workbook({"Data": [["A title"], [], *TABLE]}, corner=(2, 1)), "t.xlsx")
    assert (table.frame.columns, table.frame.height, table.place(0)) == (["name", "size"], 3, "row 6")


def test_the_sheet_is_the_first_table_or_the_one_named(read):
    content = workbook({"Notes": [["Read me"], ["Made today"]], "May": TABLE, "June": [*TABLE, ["d", 9]]})
    table = read(content, "t.xlsx")
    assert table.frame.height == 3
    assert "Read the sheet 'May'" in table.notes[0]
    assert read(content, "t.xlsx", sheet="june").frame.height == read(content, "t.xlsx", sheet="3").frame.height == 4
    with pytest.raises(ValueError, match=r"no sheet 'July'\. Its sheets are 'Notes', 'May', 'June'"):
        read(content, "t.xlsx", sheet="July")


def test_a_value_in_the_far_corner_is_refused_but_formatting_there_is_not(read):
    corner = 1_048_575, 16_383
    with pytest.raises(ValueError, match="stray cell"):
        read(workbook({"Data": TABLE}, decorate=lambda _, sheet: sheet.write(*corner, "x")), "t.xlsx")
    bold = workbook(
        {"Data": TABLE}, decorate=lambda book, sheet: sheet.write(*corner, None, book.add_format({"bold": 1}))
    )
    assert read(bold, "t.xlsx").frame.shape == (3, 2)
