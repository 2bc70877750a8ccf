import csv
import gzip
import io
import json

import polars as pl
import pytest

from somatlas.io.read import read_table
from somatlas.io.tables import delimited, limits

HEADER = "city,size,rain\n"
BODY = "São Paulo,12,1.5\nZürich,3,0.25\nKöln,7,2.75\nZürich,4,1.25\n"
CLEAN = HEADER + BODY
ROWS = [tuple(line.split(",")) for line in BODY.splitlines()]


def stripped(table):
    return [tuple(cell and cell.strip() for cell in row) for row in table.frame.rows()]


SAVED_FORMS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "the end mark of DOS": CLEAN + "\x1a",
    "no last line end": CLEAN.rstrip(),
    "blank lines at the end": CLEAN + "\n\n",
    "empty last column": CLEAN.replace("\n", ",\n"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("content", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_every_way_of_saving_gives_the_same_cells(read, content):
    table = read(content)
    assert table.frame.columns == ["city", "size", "rain"]
    assert stripped(table) == ROWS


@pytest.mark.parametrize(
    ("content", "note", "first_row"),
    [
        ("Rain report\n\n" + CLEAN, "1 row above the table", 4),
        ("Rain report,,\n,,\n" + CLEAN, "1 row above the table", 4),
        ("Exported,2024-01-31\nSource,the office\n" + CLEAN, "2 rows above the table", 4),
        ("# made here, by us, today\n" + CLEAN, "1 row above the table", 3),
        ("sep=;\n" + CLEAN.replace(",", ";"), "1 row above the table", 3),
        ("Place,Figures,\n" + CLEAN, "1 row above the table", 3),
        (HEADER + ",km2,mm\n" + BODY, "row 2: units", 3),
        (CLEAN.replace("Köln", ",,\nKöln"), "row 4: empty", 2),
        (CLEAN + ",,\n,,\n", "rows 6, 7: empty", 2),
        (CLEAN.replace("Köln", HEADER + "Köln"), "row 4: the header again", 2),
        (CLEAN + "Total,26,5.75\n", "row 6: totals", 2),
        (CLEAN + "\nFigures are provisional\n", "row 7: notes below", 2),
    ],
)
def test_rows_around_the_data_are_skipped_and_announced(read, content, note, first_row):
    table = read(content)
    assert table.frame.columns == ["city", "size", "rain"]
    assert table.frame.rows() == ROWS
    assert any(note in line for line in table.notes)
    assert table.place(0) == f"row {first_row}"


@pytest.mark.parametrize("last", ["Bern,,", "Bern,unknown,unknown"])
def test_a_sparse_row_is_data(read, last):
    assert read(CLEAN + last).frame["city"][-1] == "Bern"
    assert read(f"{HEADER}{last}\n{BODY}").frame["city"][0] == "Bern"


@pytest.mark.parametrize("content", [BODY, "1 2.5\n3  0.5\n 7 1 \n2 2\n", "y,n\nn,n\ny,y\nn,y\n"])
def test_a_file_without_a_header_keeps_its_first_row(read, content):
    table = read(content)
    assert table.frame.height == 4
    assert table.frame.columns[:2] == ["column_1", "column_2"]
    assert "header_row=1" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("land,2019,2020\nA,5,2\nB,4,7\n", ["land", "2019", "2020"]),
        (",0,1\n0,1.5,2\n1,4,7\n", ["unnamed_1", "0", "1"]),
        ("shop,2024-01-01,2024-02-01\nA,5,2\nB,4,7\n", ["shop", "2024-01-01", "2024-02-01"]),
        ("a,a,a_2\n5,2,1\n4,7,1\n", ["a", "a_3", "a_2"]),
        ("rain\n1,5\n2,25\n", ["rain"]),
    ],
)
def test_unusual_headers(read, content, names):
    table = read(content)
    assert (table.frame.columns, table.frame.height) == (names, 2)


def test_options_overrule_detection(read):
    assert read("7,3\n1,2\n5,9\n", header_row=1).frame.columns == ["7", "3"]
    assert read(CLEAN, header_row=0).frame.height == 5
    assert read("a:b\n1:2\n", separator=":").frame.columns == ["a", "b"]
    assert read("a,b\nПиши,2\n".encode("cp1251"), encoding="cp1251").frame["a"][0] == "Пиши"


def test_cells_keep_their_exact_text(read):
    table = read('code,note,n\n007,"a, ""b""\r\nc",1.50\n010,5" disk,2\n011,\x1b[31mé,3\n')
    assert table.frame.rows() == [("007", 'a, "b"\r\nc', "1.50"), ("010", '5" disk', "2"), ("011", "\x1b[31mé", "3")]


def test_short_rows_are_padded_and_named(read):
    table = read(CLEAN + "Bern,2\n")
    assert table.frame.row(-1) == ("Bern", "2", None)
    assert "row 6" in table.notes[0]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "t.csv", "is empty"),
        (",,\n,,\n", "t.csv", "is empty"),
        (HEADER, "t.csv", "no rows of data"),
        (CLEAN + "Bern, CH,2,1.5\n", "t.csv", "Row 6 has 4 cells"),
        (CLEAN.replace("Köln", '"Köln'), "t.csv", "Line 4 opens a quotation mark"),
        (bytes(range(256)) * 9, "t.csv", "encoding="),
        (gzip.compress(CLEAN.encode())[:-9], "t.csv.gz", "damaged gzip"),
        (b"PAR1 cut short", "t.parquet", "damaged Parquet"),
        (b"PK\x03\x04 cut short", "t.xlsx", "not a workbook"),
        ('{"a": 1}\n{"a": }\n', "t.jsonl", "Line 2 is not valid JSON"),
        ("[1, 2]", "t.json", "Record 1 is not an object"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_bad_file_is_named_with_the_cause(read, content, name, cause):
    with pytest.raises(ValueError, match=f"Cannot read .*{name}.*{cause}"):
        read(content, name)


def test_json_lines_and_arrays(read):
    records = [{"a": 1, "b": {"c": "x"}}, {"b": {"c": None}, "a": 2.5, "d": True}]
    for content in ("\n\n".join(map(json.dumps, records)), json.dumps(records, indent=1)):
        frame = read(content, "t.json").frame
        assert frame.to_dict(as_series=False) == {"a": ["1", "2.5"], "b.c": ["x", None], "d": [None, "true"]}


def test_parquet_keeps_its_types_whatever_its_name(tmp_path):
    frame = pl.DataFrame({"a": [1, None], "b": ["007", ""]})
    frame.write_parquet(tmp_path / "t[1].data")
    assert read_table(tmp_path / "t[1].data").frame.equals(frame)


def test_several_files_are_stacked_by_column_name(tmp_path):
    (tmp_path / "a.csv").write_text("Body Mass,file\n1,x\n2,y\n")
    (tmp_path / "b.csv").write_text("file;body_mass\nz;3\n")
    (tmp_path / "c.csv").write_text("file,mass\nz,3\n")
    table = read_table([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert table.frame.rows() == [("1", "x", "a.csv"), ("2", "y", "a.csv"), ("3", "z", "b.csv")]
    assert (table.file_column, table.place(2)) == ("file_2", "row 2 of b.csv")
    with pytest.raises(ValueError, match=r"c\.csv lacks 'Body Mass' and also has 'mass'"):
        read_table([tmp_path / "a.csv", tmp_path / "c.csv"])
    with pytest.raises(ValueError, match="named twice"):
        read_table([tmp_path / "a.csv", tmp_path / "a.csv"])


def test_too_many_columns_are_refused(read):
    with pytest.raises(ValueError, match="100,001 columns, and the limit is 100,000"):
        read("a,b\n1,2\n" * 50 + "," * limits.MAX_COLUMNS)


@pytest.mark.parametrize("quote", ["", '"'])
def test_too_long_a_cell_is_refused(read, quote):
    assert len(read(f"{CLEAN}{quote}{'x' * 200_000}{quote},1,1\n").frame["city"][-1]) == 200_000
    with pytest.raises(ValueError, match=r"(row|Line) 6 .* characters.* limit"):
        read(f"{CLEAN}{quote}{'x' * (delimited.MAX_CELL_LENGTH + 1)}{quote},1,1\n")


def test_a_file_that_unpacks_too_far_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        read(gzip.compress(b"1,2\n" * 2**19), "t.csv.gz")


def test_the_semicolon_of_an_html_entity_separates_nothing(tmp_path):
    titles = [f"ACME &lt;AC{number}> RAISES ITS QUARTERLY CASH DIVIDEND" for number in range(30)]
    (tmp_path / "titles.csv").write_text("\n".join(["title", *titles]))
    assert read_table(tmp_path / "titles.csv").frame["title"].to_list() == titles


def test_polars_splits_well_formed_text_as_pythons_reader_does(rng):
    cells = ["", "a", "é b", '""', '"a"', '" a"', '"a,b"', '""""', '"a""b"""', '"a\r\nb"', '"\n"', '",\r"']
    for _ in range(200):
        parts = zip(rng.choice(cells, 6), rng.choice([",", ",", "\n", "\r\n"], 6), strict=True)
        text = "".join(cell + end for cell, end in parts) + rng.choice(["x", '""', '"y"\n'])
        (grid, lengths), _ = delimited._split_well_formed(text, ",")
        expected = [row or [""] for row in csv.reader(io.StringIO(text, newline=""))]
        assert [[cell or "" for cell in row[:n]] for row, n in zip(grid.rows(), lengths, strict=True)] == expected
