import datetime as dt
import io
import zipfile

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


@pytest.mark.parametrize("date_1904", [False, True])
def test_durations_and_times_in_both_date_systems(read_both_ways, date_1904):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["hours", "clock", "day"])
        for row, days in enumerate([0.25, 45.5 / 24, 1], start=1):
            sheet.write_number(row, 0, days, book.add_format({"num_format": "[h]:mm"}))
            sheet.write_number(row, 1, days, book.add_format({"num_format": "h:mm"}))
            sheet.write_datetime(row, 2, dt.date(2024, 1, row), book.add_format({"num_format": "d/m/yy"}))
    frame = read_both_ways(content.getvalue(), "t.xlsx").frame
    assert frame["hours"].to_list() == frame["clock"].to_list() == ["06:00:00", "45:30:00", "24:00:00"]
    assert frame["day"][0] == "2024-01-01"


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#GETTING_DATA", "#DIV/0!"])
def test_an_error_cell_on_any_sheet_is_missing(read_both_ways, error):
    saved = workbook({"A": TABLE, "B": TABLE}, decorate=lambda _, sheet: sheet.write_formula(2, 1, "=X", None, "#N/A"))
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved)) as source, zipfile.ZipFile(content, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"#N/A", error.encode()))
    assert read_both_ways(content.getvalue(), "t.xlsx").frame["size"].to_list() == ["1", None, "4"]


def test_a_stored_layout_keeps_the_sheet_if_there_is_one(read):
    content = workbook({"May": TABLE, "June": [*TABLE, ["d", 9]]})
    stored = read(content, "t.xlsx", sheet=2).layout
    assert read(content, "t.xlsx", layout=stored).frame.height == 4
    assert read(workbook({"July": TABLE}), "t.xlsx", layout=stored).frame.height == 3
