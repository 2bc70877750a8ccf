"""Headers as people and programs write them."""

import csv
import io
import json

import numpy as np
import polars as pl
import pytest

from somatlas.errors import InputError
from somatlas.io import ColumnInfo, Layout, read_table
from somatlas.io.tables import header, layout
from somatlas.io.tables.cell_grid import CellGrid


def by_name(rules):
    return pytest.mark.parametrize("rule", rules, ids=[rule.name for rule in rules])


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@by_name(header.FIRST_ROW_RULES)
def test_the_example_of_a_first_row_rule(read, rule):
    rows = [line.split(",") for line in rule.example.splitlines()]
    head = CellGrid.from_cells(pl.DataFrame(rows, orient="row")).head(0)
    assert next(other for other in header.FIRST_ROW_RULES if other.applies(head)) is rule
    if rule.verdict == "either" or len(rows) == 1:
        with pytest.raises(InputError, match=r"header_row=1 if it does, or header_row=0|header but no rows"):
            read(rule.example)
    else:
        assert read(rule.example).frame.rows() == [*map(tuple, rows[rule.verdict == "names" :])]


@by_name(header.SUBHEADER_RULES)
def test_the_example_of_a_subheader_rule(read, rule):
    table = read(rule.example)
    assert (table.names[1:], table.frame.height) == (rule.example.split("\n")[0].split(",")[1:], 2)
    assert any(note.endswith(f": {rule.name}.") for note in table.notes)


@by_name(layout.ROW_RULES)
def test_the_example_of_a_row_rule(read, rule):
    table = read(rule.example)
    assert table.frame["site"].to_list() == ["A", "B", "C"]
    assert table.notes[-1].endswith(f": {rule.name}.")


NAMES = ["StartDate", "Progress", "Q1", "Q2"]
QUESTIONS = ["Start Date", "Progress", "How old are you,\nin years?", "Your plan"]
IMPORT_IDS = [json.dumps({"ImportId": name, "timeZone": "Z"}) for name in NAMES]
ANSWERS = [[f"2024-03-{1 + i % 28:02} 10:00:00", "100", str(20 + i % 37), ("Free", "Paid")[i % 2]] for i in range(900)]


@pytest.mark.parametrize("n_rows", [1, 3, 900])
@pytest.mark.parametrize("top", [[NAMES, QUESTIONS, IMPORT_IDS], [NAMES, QUESTIONS]], ids=["csv", "as for Excel"])
@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8"), ("\t", "utf-16")])
def test_qualtrics(read_both_ways, top, n_rows, separator, encoding):
    table = read_both_ways(as_csv(top + ANSWERS[:n_rows], delimiter=separator).encode(encoding))
    assert (table.names, table.frame.rows()) == (NAMES, [*map(tuple, ANSWERS[:n_rows])])
    assert table.declared["Q1"].title == "How old are you, in years?"
    assert table.layout.header_rows == len(top)


def test_exports_that_were_joined_end_to_end(read_both_ways):
    export = as_csv([NAMES, QUESTIONS, IMPORT_IDS, *ANSWERS[:30]]).encode("utf-8-sig")
    assert read_both_ways(export * 3).frame.rows() == [*map(tuple, ANSWERS[:30])] * 3


@pytest.mark.parametrize("first", ["Respondent ID", "Person"])
@pytest.mark.parametrize("n_options", [2, 12])
def test_survey_monkey(read_both_ways, first, n_options):
    options = [f"Drink {letter}" for letter in "abcdefghijkl"[:n_options]]
    top = [[first, "Your age?", "What do you drink?", *[""] * (n_options - 1), "Why?"]]
    top += [["", "Response", *options, "Open-Ended Response"]]
    rows = [[1000 + i, "18-24", *(name * ((i + j) % 3 > 0) for j, name in enumerate(options)), "so"] for i in range(30)]
    table = read_both_ways(as_csv(top + rows))
    assert table.names == [first, "Your age?", *(f"What do you drink? - {name}" for name in options), "Why?"]
    assert (table.frame.height, table.declared["Your age?"].title) == (30, "Your age?")


@pytest.mark.parametrize(
    ("top", "names"),
    [
        (
            "site,Height,,Width,\n,mean,sd,mean,sd",
            ["site", "Height - mean", "Height - sd", "Width - mean", "Width - sd"],
        ),
        (",h,h,w,w\n,mean,sd,mean,sd", ["unnamed_1", "h - mean", "h - sd", "w - mean", "w - sd"]),
        (
            "site,Sales,,Cost,\n,2019,2020,2019,2020",
            ["site", "Sales - 2019", "Sales - 2020", "Cost - 2019", "Cost - 2020"],
        ),
        ("TOA5,logger\nsite,a,b,c,d\n,V,degC,m/s,mm\n,Min,Avg,Avg,Tot", ["site", "a", "b", "c", "d"]),
    ],
)
def test_other_headers_of_several_rows(read_both_ways, top, names):
    table = read_both_ways(top + "\n" + "".join(f"s{i},{i}.5,2,{i % 4},7\n" for i in range(9)))
    assert (table.names, table.frame.height) == (names, 9)


@pytest.mark.parametrize("types", ["c\td\ts\td", "continuous\tdiscrete\tstring\tno yes"])
@pytest.mark.parametrize(("flags", "set_aside"), [("\t\tmeta\tclass", {"who", "ill"}), ("\t\t\t", set()), ("", set())])
def test_orange(read_both_ways, types, flags, set_aside):
    rows = "".join(f"{i}.5\t{i % 3}\tp{i}\t{('no', 'yes')[i % 2]}\n" for i in range(20))
    table = read_both_ways(f"x\tward\twho\till\n{types}\n{flags}\n{rows}", "t.tab")
    assert (table.frame.height, set(table.set_aside)) == (20, set_aside)
    assert [info.kind for info in table.declared.values()] == ["number", "category", "text", "category"]


@pytest.mark.parametrize(
    "first", ["c,d,s", ",<0.1,<2", "x,refused,not asked", "Why is it so?,,", "b,unknown,unknown", ",7,"]
)
def test_an_odd_first_row_of_data_stays(read, first):
    rows = "c,s,t\nd,c,s\n" * 5 if first == "c,d,s" else "".join(f"s{i},{i}.5,{i % 3}\n" for i in range(10))
    assert read(f"p,q,r\n{first}\n{rows}").frame.height == 11


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("name", ["{}", "plant{}"])
@pytest.mark.parametrize("columns", [["x", "y", "site"], ["x", "site"], ["site", "soil"], ["x"]], ids=" ".join)
def test_row_names_of_r(read_both_ways, separator, quote, name, columns):
    def cells(i):
        return {"x": f"{i}.25", "y": "NA" if i == 2 else f"{i % 5}", "site": "ab"[i % 2], "soil": "cde"[i % 3]}

    rows = [[name.format(i + 1), *map(cells(i).get, columns)] for i in range(30)]
    quoted = [[cell if cell[0].isdigit() and j else quote + cell + quote for j, cell in enumerate(row)] for row in rows]
    lines = [[quote + column + quote for column in columns], *quoted]
    table = read_both_ways("".join(separator.join(line) + "\n" for line in lines), "t.txt")
    assert (table.names, table.frame.rows()) == (["unnamed_1", *columns], [*map(tuple, rows)])
    assert list(table.set_aside) == ["unnamed_1"]


def test_decimal_commas_without_quotes_are_not_taken_for_row_names(read):
    text = "name,price\n" + "".join(f"item{i},{i},50\n" for i in range(9))
    with pytest.raises(InputError, match=r"one cell more than row 1.*header_row=1"):
        read(text)
    assert read(text, header_row=1).names == ["unnamed_1", "name", "price"]


def test_a_short_title_is_no_header_of_row_names(read):
    assert read("Rain\ncity,mm\nOslo,3\nBern,4\nRome,1\n").names == ["city", "mm"]
    assert read("People\nname,city\nAnn,Oslo\nBob,Bern\nCem,Bern\nDan,Oslo\n").names == ["name", "city"]


def random_columns(rng, n_rows):
    words = [
        f"{a}{b}{c}" for a in "bdfklmnprst" for b in ("ar", "el", "in", "os", "ut") for c in ("a", "en", "is", "on")
    ]
    return {
        "weight": [f"{x:.2f}" for x in rng.normal(70, 9, n_rows)],
        "count": rng.integers(0, 3000, n_rows).astype(str),
        "rating": rng.integers(1, 6, n_rows).astype(str),
        "born": rng.integers(1940, 2005, n_rows).astype(str),
        "day": [f"2024-{m:02}-15" for m in rng.integers(1, 13, n_rows)],
        "city": rng.choice(["Oslo", "Bern", "New York"], n_rows),
        "smoker": rng.choice(["yes", "no"], n_rows),
        "patient": [f"P{i:04}" for i in rng.permutation(n_rows)],
        "mail": [f"{word}@example.org" for word in rng.choice(words, n_rows)],
        "dose": [f"{x} mg" for x in rng.integers(1, 500, n_rows)],
        "surname": rng.choice(words, n_rows, replace=False),
    }


@pytest.mark.parametrize("seed", range(150))
def test_a_random_table_keeps_all_rows_with_or_without_its_header(read, seed):
    rng = np.random.default_rng(seed)
    columns = random_columns(rng, n_rows := rng.integers(15, 120))
    names = rng.choice(list(columns), rng.integers(2, 7), replace=False).tolist()
    rows, separator = [*zip(*map(columns.get, names), strict=True)], rng.choice([",", ";", "\t"])
    table = read(as_csv([names, *rows], delimiter=separator))
    assert (table.names, table.frame.height) == (names, n_rows)
    assert read(as_csv(rows, delimiter=separator)).frame.rows() == rows


@pytest.mark.parametrize("names", [np.arange(30), np.arange(400, 700, 10), np.geomspace(900, 400, 30).round(1)])
def test_numbers_as_names_above_rising_rows(read, rng, names):
    rows = rng.random((20, 30)).cumsum(axis=1).round(3).tolist()
    assert read(as_csv([names.tolist(), *rows])).names == [*map(str, names.tolist())]
    assert read(as_csv(rows)).frame.height == 20


PREAMBLE = "device,serial,gain\nprobe,17,2.5\n"
CLEAN = "site,depth,rain\n"
ROWS = "A,1.5,3\nB,2.5,4\nC,0.5,9\n"


def test_skip_rows(read_both_ways):
    assert read_both_ways(PREAMBLE + CLEAN + ROWS, skip_rows=2).frame.equals(read_both_ways(CLEAN + ROWS).frame)
    assert read_both_ways("a;b;c;d;e\n" * 80 + CLEAN + ROWS, skip_rows=80).place(0) == "row 82"
    assert read_both_ways(PREAMBLE + ROWS, skip_rows=2, header_row=0).frame.height == 3
    below = read_both_ways(CLEAN + "test,0,0\n" + ROWS, header_row=1, skip_rows=2)
    assert (below.names, below.frame.height) == (["site", "depth", "rain"], 3)
    assert read_both_ways(CLEAN + ",m,mm\n" + ROWS, header_row=1, skip_rows=1).frame.height == 4


@pytest.mark.parametrize("options", [{"skip_rows": 9}, {"skip_rows": -1}, {"header_row": 9}, {"header_row": "1"}])
def test_a_row_outside_the_file_is_refused(read, options):
    with pytest.raises(InputError) as error:
        read(CLEAN + ROWS, **options)
    assert error.value.parameter in options


@pytest.mark.parametrize(
    ("top", "options", "other_tops"),
    [
        ("", {}, ["column_1,column_2,column_3\n", "Made today\n"]),
        (PREAMBLE, {"skip_rows": 2, "header_row": 0}, ["", "device,serial,gain\n"]),
        (PREAMBLE + CLEAN, {"skip_rows": 2}, [CLEAN, "device,serial,gain\nother,18,2\nmore,1,1\n" + CLEAN]),
        (CLEAN + "test,0,0\n", {"header_row": 1, "skip_rows": 2}, [CLEAN]),
        (CLEAN + "Site,How deep?,How wet?\n", {}, [CLEAN, "Made today\n\n" + CLEAN.upper()]),
        (CLEAN, {}, [CLEAN + "Site,How deep?,How wet?\n"]),
    ],
)
def test_a_stored_layout_reads_new_files_of_any_length(read_both_ways, top, options, other_tops):
    first = read_both_ways(top + ROWS, **options)
    stored = Layout.from_dict(json.loads(json.dumps(first.layout.to_dict())))
    for new_top in [top, *other_tops]:
        for separator in ",;":
            table = read_both_ways((new_top + "D,7,8\n").replace(",", separator), layout=stored)
            assert ([name.lower() for name in table.names], table.frame.rows()) == (first.names, [("D", "7", "8")])


def test_a_stored_layout_keeps_the_separator_the_code_page_and_the_columns_numbers(read):
    stored = read("Łódź:1:2\nBern:3:4\n".encode("cp1250"), separator=":", encoding="cp1250").layout
    for encoding in ("cp1250", "utf-8"):
        assert read("Łódź::5\n".encode(encoding), layout=stored).frame.rows() == [("Łódź", None, "5")]
    with pytest.raises(InputError, match="damaged"):
        Layout.from_dict(stored.to_dict() | {"skip_rows": "2"})


@pytest.mark.parametrize("ditto_rows", [[5], [29], [5, 6], [5, 25], [3, 4, 5], [2, 9, 10, 20, 29]], ids=str)
@pytest.mark.parametrize("column", [0, 1, 2])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_ditto_marks_swallow_no_rows(read_both_ways, ditto_rows, column, line_end):
    rows = [[f"s{i % 3}", f"t{i % 4}", f"u{i % 2}"] for i in range(30)]
    for i in ditto_rows:
        rows[i][column] = '"'
    table = read_both_ways("".join(",".join(row) + line_end for row in [["aa", "bb", "cc"], *rows]))
    assert table.frame.rows() == [*map(tuple, rows)]


def test_ditto_marks_in_many_pieces(read_both_ways):
    rows = [(str(i), '"' if i % 97 == 5 else "big") for i in range(2000)]
    assert read_both_ways("n,size\n" + "".join(",".join(row) + "\n" for row in rows)).frame.rows() == rows


def test_stray_quotes_that_enclose_rows_stop_the_run(read):
    lines = [f"{i},disk,{i % 7}" for i in range(30)]
    lines[4], lines[20] = '4,"big disk,1', '20,disk 5",2'
    with pytest.raises(InputError, match="line 6 opens a cell that spans 17 lines"):
        read("n,item,price\n" + "\n".join(lines))


@pytest.mark.parametrize("cell", ["12 Main St, Apt 4\nSpringfield, IL", "\nHello, world\n", "a\nb, c, d\ne, f, g", '"'])
def test_text_of_several_lines_stays_one_cell(read, cell):
    rows = [(str(i), cell if i % 4 == 1 else "x", "k") for i in range(12)]
    assert read(as_csv([("n", "text", "kind"), *rows])).frame.rows() == rows


def test_short_texts_are_not_split_at_their_spaces(read):
    assert read("topic,text\n" + "a,we use it every day\nb,they like it a lot\n" * 9).names == ["topic", "text"]


def test_declared_titles_survive_stacking(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(as_csv([NAMES, QUESTIONS, IMPORT_IDS, *ANSWERS[:5]]), newline="")
    assert read_table([tmp_path / "a", tmp_path / "b"]).declared["Q2"] == ColumnInfo(title="Your plan")
