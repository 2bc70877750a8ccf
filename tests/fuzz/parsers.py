"""Damaged text for the parsers of tables, cells, options and documents. Cases are as in `targets.py`."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from document_files import WRITERS
from fuzz.mutations import damaged_bytes, damaged_fields, damaged_tokens, stretched

from somatlas import SOM, Atlas
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.encoder import prepare
from somatlas.atlas.encode.options import TYPES, ColumnOptions
from somatlas.atlas.selection import keep_rows_where
from somatlas.atlas.titles import read_titles
from somatlas.cli.options import parse_clusters, parse_settings, parse_shape
from somatlas.fields.cytometry.compensation import prepare_unmixing, read_keyword
from somatlas.fields.cytometry.fcs import FcsFile
from somatlas.fields.cytometry.panel import find_channels
from somatlas.io.documents import read_documents
from somatlas.io.extraction.formats import FORMATS, extract
from somatlas.io.read import read_table
from somatlas.io.tables.table import Table
from somatlas.io.word_lists import read_stop_words, read_word_list
from somatlas.methods.buddy.relocate.coordinates import read_coordinates
from somatlas.methods.contradiction.forecast.series import read_series
from somatlas.text.cleaning import TextCleaner
from somatlas.text.style.cleaning import clean_texts

CASES = Path(__file__).parents[1] / "io" / "tables" / "cases"
TABLES = {
    "report.csv": 'Sales; 2024\n\nshop;mass (g);paid\n;g;\n"A; ""B""";1.234,5;31.01.2024\nC;2,5;01.02.2024\nTotal;3;\n',
    "orange.tab": "a\tb\tc\nc\tx y\\ z\td\n\tmeta\tclass\n1\tx\tp\n2\ty z\tq\n",
    "survey.csv": 'Q1,Q2\nAge?,Why?\n"{""ImportId"":""a""}","{""ImportId"":""b""}"\n31,"one\ntwo"\n45,none\n',
    "ruled.txt": "| a | b |\n|---|---|\n| 1 | x |\n| 2 | y |\n(2 rows)\n",
    "aligned.txt": "# made by hand\n  a    b   c\n  1  2.5   x\n 10  3.5   y\n",
    "stated.csv": "sep=;\n#a;#b+c\n1;2\n3;4\n",
    "nested.json": '[{"a": 1, "b": {"c": [1, "x"], "d": "\\u00e9"}}, {"a": 2.5e1, "b": null}]',
    "lines.jsonl": '{"a": 1, "b": {"c": [[1]]}}\n{"a": 2, "b": {"c": true}}\n',
    "sparse.arff": "@relation r\n@attribute a real\n@attribute b {x,y}\n@attribute d date\n@data\n{0 1, 1 y}\n2,x,?\n",
}
# Each is a column's cells, and `{}` a number that differs from row to row.
CELLS = [
    *["{}", "1.{}", "1,23{}.5", "{}e1", "({}.5)", "$ {}k", "{} mg/L", "{}%", "<0.{}", ">{}", "{} ± 0.3", "{}x10^5"],
    *["{}.5 (e)", "10^{}", "2024-01-0{}", "0{}/01/24 5:30 pm", "Jan {}, 2024 at 17:30 +01:00", "202{}Q1", "202{}M03"],
    *["2024010{}T173000Z", "202{}-W05", "199{}", "{}:30", "{}:02:10.5", "{} days, 2:00:00", "{} hr 30 min", "P{}DT30M"],
    *["{}-1{} years", "({}, 10]", "{} - Often", "Agree ({})", "{};Tea;Coffee", "1,{}", '["a", "{}"]', "25{}.01"],
    *["48°5{}'24\"N", "W 70.{}°"],
]
OPTIONS = {
    "types": ["a=number,b=ordered:x<y<z", "*=category"],
    "transforms": ["a=arcsinh:5,b*=log"],
    "column_weights": ["a=2.5,b=0"],
    "missing": ["a=-999,1", "real:NA"],
    "ignore": ["b*,c"],
    "where": ["a=1-3,4"],
    "shape": ["20x30"],
    "clusters": ["12"],
    "stop_words": ["one,two three", "lists/words.txt"],
}
BODY = "# A [title](x) in **bold**\n> On Monday, Ada wrote:\n\nSee https://example.org.  Thanks!\n-- \nAda\n"
STYLED = "<style>@media x {.a {display: none}} .b, #c {visibility: hidden}</style><p class=b style='x:y'>a<br>b</p>"


def tables(rng):
    files = {path.name: path.read_bytes() for path in sorted(CASES.glob("*.[acjt][rsx]*"))}
    for name, content in (files | {name: text.encode() for name, text in TABLES.items()}).items():
        for damage in (damaged_bytes, damaged_fields, damaged_tokens, damaged_tokens, stretched) * 15:
            yield _make_file_case(name, damage(content, rng), _read_and_encode)


def cells(rng):
    for form in CELLS:
        for damage in (damaged_tokens, damaged_tokens, damaged_tokens, stretched) * 5:
            odd = damage(form.encode(), rng).decode(errors="replace")
            is_odd = rng.random(9) < rng.choice([0.15, 1])
            column = [(odd if is_odd[i] else form).replace("{}", str(i + 1)) for i in range(9)]
            chosen_type = rng.choice([None, rng.choice(TYPES).item()])
            for use in (partial(_encode, chosen_type), rng.choice([_read_as_times, _read_as_angles])):
                shown = f"{getattr(use, '__name__', chosen_type)}, {form!a} and {is_odd.sum()} of {_abridge(odd)}"
                yield shown, partial(use, column)


def atlases(rng):
    """The same cells all the way to the descriptions, the SQL query and the page, and beside documents."""
    for form in CELLS:
        for use in (_map_table, _map_documents) * 3:
            odd = damaged_tokens(form.encode(), rng).decode(errors="replace")
            is_odd = rng.random(27) < rng.choice([0.1, 1])
            column = [(odd if is_odd[i] else form).replace("{}", str(i % 9 + 1)) for i in range(27)]
            yield f"{use.__name__}, {form!a} and {is_odd.sum()} of {_abridge(odd)}", partial(use, column)


def recordings(rng):
    data = np.arange(8, dtype="<u2").tobytes()
    for data_type, bits, n_events in (("I", 16, 4), ("F", 32, 2)):
        keywords = f"/$PAR/2/$TOT/{n_events}/$MODE/L/$DATATYPE/{data_type}/$BYTEORD/1,2,3,4/$NEXTDATA/0/$TIMESTEP/0.1/"
        keywords += "".join(
            f"$P{n}N/FL{n}-A/$P{n}S/CD{n}/$P{n}B/{bits}/$P{n}E/4,1/$P{n}G/2/$P{n}R/1024/" for n in (1, 2)
        )
        keywords += "$SPILLOVER/2,FL1-A,FL2-A,1,0.1,0.2,1/"
        for damage in (damaged_tokens,) * 500 + (stretched,) * 50:
            text = damage(keywords.encode(), rng)
            header = f"FCS3.1    {58:8}{57 + len(text):8}{58 + len(text):8}{73 + len(text):8}{0:8}{0:8}".encode()
            yield _make_file_case("cells.fcs", header + text + data, _read_recording)


def options(rng):
    for name, values in OPTIONS.items():
        for value in values:
            for damage in (damaged_tokens, damaged_tokens, damaged_tokens, stretched) * 10:
                changed = damage(value.encode(), rng).decode(errors="surrogateescape").replace("\0", "")  # as argv is
                yield f"{name} {_abridge(changed)}", partial(_use_option, name, changed)


def documents(rng):
    for kind in ("md", "html", "eml"):
        WRITERS[kind](Path(f"sound.{kind}"), "A title", BODY)
    files = {path.name: path.read_bytes() for path in sorted(Path().glob("sound.*"))}
    files["styled.html"] = STYLED.encode()
    files["toml.md"] = b'+++\ntitle = "A"\ntags = [1, "b"]\ndate = 2024-01-31\n+++\nBody\n====\n'
    files["heading.md"] = BODY.encode()
    lists = {
        "stop.txt": (b"# note\none, two\n", read_stop_words),
        "words.txt": (b'; note\n"one";two\n', read_word_list),
        "titles.json": (b'{"a": "Mass", "b": "Kind"}', read_titles),
        "titles.csv": (b"column,title\na,Mass\nb,Kind\n", read_titles),
    }
    for name, (content, read) in ({name: (content, _read_document) for name, content in files.items()} | lists).items():
        for damage in (damaged_bytes, damaged_tokens, damaged_tokens, stretched) * 30:
            yield _make_file_case(name, damage(content, rng), read)


def _make_file_case(name, content, read):
    def attempt():
        (path := Path(f"damaged-{name}")).write_bytes(content)
        read(path)

    return f"{name}, {_abridge(content.decode('latin-1'))}", attempt


def _abridge(text):
    shortened = re.sub(r"(?s)(.{1,12}?)\1{30,}+", r"<\1 ...>", text[:2000])
    return f"{len(text)} characters, {shortened[:400]!a}"


def _read_and_encode(path):
    table = read_table(path)
    prepare(table, ColumnOptions()).preparation.apply(table)


def _make_table(column):
    return Table(pl.DataFrame({"when": column, "b": list("314159265")}), typed=False)


def _encode(chosen_type, column):
    table = _make_table(column)
    encoder = prepare(table, ColumnOptions(types=chosen_type and {"when": chosen_type})).preparation
    features, _ = encoder.apply(table)
    assert not np.isinf(features).any()


def _map_table(column):
    table = Table(pl.DataFrame({"when": column, "b": list("314159265" * 3)}), typed=False)
    atlas = Atlas(SOM((2, 2), n_epochs=1), n_clusters=2).fit(table)
    atlas.to_html(), atlas._make_query(), atlas.assign(table)


def _map_documents(column):
    texts = ["wheat barley crop", "crude barrel tanker", "shark whale reef"] * 9
    Atlas(SOM((2, 2), n_epochs=1), text="body", n_clusters=2).fit(
        pl.DataFrame({"when": column, "body": texts})
    ).to_html()


def _read_recording(path):
    recording = FcsFile(path)
    recording.read(0, recording.n_cells)
    find_channels(recording)
    if spillover := read_keyword(recording):
        prepare_unmixing(recording, spillover)


def _read_as_times(column):
    read_series(CellReader(_make_table(column), None, None), "b", "when").extract()


def _read_as_angles(column):
    read_coordinates(CellReader(_make_table(column), None, None), ("when", "b"), spherical=True)


def _use_option(name, value):
    table = Table(pl.DataFrame({"a": list("123456"), "b": list("xyzxyz"), "c": list("314159")}), typed=False)
    if name in ("types", "transforms", "column_weights"):
        prepare(table, ColumnOptions(**{name: parse_settings([value], f"--{name}")}))
    elif name in ("missing", "ignore"):
        prepare(table, ColumnOptions(**{name: [value]}))
    elif name == "where":
        keep_rows_where(table, [value])
    elif name == "stop_words":
        with suppress(OSError):  # the command reports it with the file's name
            read_stop_words([value])
    else:
        {"shape": parse_shape, "clusters": parse_clusters}[name](value)


def _read_document(path):
    if path.suffix in FORMATS:  # without the process that guards it
        texts = pl.Series([extract(str(path), 0, path.stat().st_size).text.encode(errors="replace").decode()])
    else:
        texts = read_documents([path]).frame["text"]
    TextCleaner.learn([texts]).clean(texts)
    clean_texts(texts, "|||", None, frozenset(["ada"]), True)
