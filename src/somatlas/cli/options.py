"""The options that commands share, and the parsers of their values."""

import re
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from somatlas.errors import InputError
from somatlas.io.words import quoted

if TYPE_CHECKING:
    from somatlas.io.tables.schema import ReadOptions

# The levels of an order may hold commas and equals signs. They end where another column's type starts.
_SETTING = re.compile(r"(.+?)=(ordered:.*?(?=,[^=<]{1,300}+=[a-z/]+(?:[,:]|$)|$)|[^,=]*)(?:,|$)", re.DOTALL)


class Format(StrEnum):
    csv = "csv"
    parquet = "parquet"
    xlsx = "xlsx"


def text_option(metavar: str, description: str, *names: str, section: str | None = None, **limits: Any) -> Any:
    """An option and its entry in the help. A flag has an empty `metavar`."""
    return typer.Option(*names, metavar=metavar, help=description, rich_help_panel=section, **limits)


for_results = partial(text_option, section="Results")
for_columns = partial(text_option, section="Columns")
for_samples = partial(text_option, section="Samples")
for_documents = partial(text_option, section="Documents")
for_training = partial(text_option, section="Training")
for_large_tables = partial(text_option, section="Large tables")
for_reading = partial(text_option, section="Reading a file (all are detected by default)")


def out_option(suffix: str, file: str = "FILE") -> Any:
    return for_results("DIR", f"The folder for the results. [default: {file}'s stem plus -{suffix}]")


FORCE = "Replace files that somatlas did not write, or that were edited."
TableFormat = Annotated[
    Format, for_results("csv|parquet|xlsx", "The format of the tables. xlsx makes them one workbook.", "--format")
]
Force = Annotated[bool, for_results("", FORCE, "--force")]
Json = Annotated[bool, for_results("", "Print the summary as JSON.", "--json")]
NoRows = Annotated[bool, for_results("", "Write a page that holds only aggregates.", "--no-rows")]
Edits = Annotated[Path | None, text_option("FILE", "Apply the edits that the page saved.")]
Seed = Annotated[int, text_option("N", "One seed gives one result.", min=0)]
Threads = Annotated[int | None, text_option("N", "The threads to work on. [default: all cores]", min=1)]

Label = Annotated[str | None, for_columns("COL", "A column to show and score, but not to train on.")]
Target = Annotated[str | None, for_columns("COL", "An outcome that steers the clusters. Its drivers are ranked.")]
Names = Annotated[Path | None, for_columns("FILE", "Titles for the columns: a table of names and titles, or JSON.")]
Columns = Annotated[list[str] | None, for_columns("A,B", "Train on these columns only.")]
Ignore = Annotated[list[str] | None, for_columns("A,B", "Leave these columns out of the training and out of the page.")]
Show = Annotated[list[str] | None, for_columns("A,B", "Keep these columns in the page, but do not train on them.")]
Weight = Annotated[str | None, for_columns("COL", "A column of row weights: 2 counts as two rows.")]
By = Annotated[str | None, for_columns("COL", "Compare these groups. [default with several files: the file]")]
Samples = Annotated[Path | None, for_samples("FILE", "A sheet with a row for each file, or for each group of --by.")]
Compare = Annotated[str | None, for_samples("COL", "Test the clusters' abundance and medians between conditions.")]
Paired = Annotated[str | None, for_samples("COL", "The subjects, such as patients, that have a sample in each.")]
Reference = Annotated[str | None, for_samples("NAME", "The condition that changes are measured from.")]
Types = Annotated[
    list[str] | None,
    for_columns(
        "A=TYPE,..",
        "number, percent, fraction, date, time, duration, category, code, yes/no, set, ordered "
        "or 'ordered:Low<Mid<High'.",
    ),
]
Missing = Annotated[
    list[str] | None,
    for_columns("CODE", "A code for a missing value: -999, or 'q*=99' for some columns. real:99 says that it is none."),
]
ColumnWeights = Annotated[list[str] | None, for_columns("A=2,..", "Make a column count more, or less.")]
Transforms = Annotated[
    list[str] | None, for_columns("A=log,..", "log, arcsinh, arcsinh:COFACTOR or none. The column * means all.")
]
Scale = Annotated[str, for_columns("standard|none", "Standardize numbers, or keep their own units.")]

Text = Annotated[list[str] | None, for_documents("A,B", "Map documents: the column or columns that hold their text.")]
Title = Annotated[str | None, for_documents("COL", "The column of the documents' titles, which are trained on too.")]
StopWords = Annotated[list[str] | None, for_documents("A,B|FILE", "Words, or a .txt file of words, to leave out.")]
Embed = Annotated[str | None, for_documents("MODEL", "A sentence-transformers model: a name on the hub, or a folder.")]
Vectors = Annotated[Path | None, for_documents("FILE.npy", "The documents' own embeddings, a row for each.")]

Sheet = Annotated[str | None, for_reading("NAME", "A workbook's sheet, by name or by number from 1.")]
Separator = Annotated[str | None, for_reading("CHAR", "What separates the cells: a character, tab or space.")]
Encoding = Annotated[str | None, for_reading("NAME", "The text's encoding, such as cp1252.")]
HeaderRow = Annotated[int | None, for_reading("N", "The row of column names, or 0 for none.", min=0)]
SkipRows = Annotated[int | None, for_reading("N", "The rows at the top of the file to pass over.", min=0)]
Decimal = Annotated[str | None, for_reading("MARK", "A point or a comma, where 1,234 could be read in two ways.")]
Dates = Annotated[str | None, for_reading("ORDER", "day-first or month-first, where 01/02/2024 could be either.")]

Stream = Annotated[
    bool | None, for_large_tables("", "Read the rows in pieces. [default: if they are many]", "--stream/--no-stream")
]
Scratch = Annotated[
    Path | None, for_large_tables("DIR", "Where a stream keeps its working copy. [default: beside --out]")
]


def parse_shape(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*0*([1-9][0-9]{0,17})\s*[xX\N{MULTIPLICATION SIGN},*]\s*0*([1-9][0-9]{0,17})\s*", text)
    if match is None:
        raise InputError(f"--shape takes rows and columns, each 1 or more, as in 20x30. It got {quoted(text)}.")
    return int(match[1]), int(match[2])


def parse_clusters(text: str) -> int | str:
    if text != "auto" and not re.fullmatch(r"0*[1-9][0-9]{0,17}", text):
        raise InputError(f"--clusters takes a whole number of 1 or more, or auto. It got {quoted(text)}.")
    return text if text == "auto" else int(text.lstrip("0"))


def parse_settings(entries: list[str] | None, option: str) -> dict[str, Any] | None:
    """Read ``a=1,b=2``. In ``a,b=1`` the key is ``a,b``, which may be one column or a list of two."""
    settings: dict[str, str] = {}
    for entry in entries or ():
        end = 0
        while setting := _SETTING.match(entry, end):
            settings[setting[1]], end = setting[2].strip(), setting.end()
        if end < len(entry) or not entry:
            raise InputError(f"{option} takes COLUMN=VALUE, with commas between several. It got {quoted(entry)}.")
    return settings or None


def collect_read_options(context: typer.Context) -> "ReadOptions":
    """Return the running command's options for `read_table`."""
    given = context.params
    return {
        "sheet": given["sheet"],
        "separator": given["separator"],
        "encoding": given["encoding"],
        "header_row": given["header_row"],
        "skip_rows": given["skip_rows"],
    }


def collect_column_options(context: typer.Context) -> dict[str, Any]:
    """Return the running command's options for the columns, as `Atlas` and `TreeAtlas` take them."""
    given = context.params
    return (
        {name: given[name] for name in ("label", "target", "names", "weight", "by", "scale", "decimal", "dates")}
        | {name: list(given[name] or ()) or None for name in ("columns", "ignore", "show", "missing")}
        | {
            name: parse_settings(given[name], f"--{name.replace('_', '-')}")
            for name in ("types", "column_weights", "transforms")
        }
    )
