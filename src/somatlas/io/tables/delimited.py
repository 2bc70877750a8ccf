"""Delimited text to a grid of text cells."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

import clevercsv
import numpy as np
import polars as pl

from somatlas.io.tables.decoding import lines_of, with_line_feeds
from somatlas.io.tables.limits import MAX_CELL_LENGTH, check_cells
from somatlas.io.words import name_key, name_keys, quoted

SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_SAMPLE_LINES = 60
_SAMPLE_LENGTH = 30_000
_ONE_COLUMN_OF_COMMAS = re.compile(r"[^#,;\t|\n]+(\n(-?\d+(,\d+)?)?)+")  # one name above 1,5 and 2,25
_PROSE = re.compile(r"(?:\b[^\W\d_]+ ){4}")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|nbsp|#\d+);")  # in text from the web: its semicolon separates nothing
# Joins a record's cells once their quotes are gone. No decoded text holds it: it is not a Unicode character.
_JOINT = "\uffff"
_END = "\ufffe"  # nor is this, which ends a record


def choose_separator(text: str, given: str | None) -> str:
    """Return the separator that the user named, or else the one that the first lines suggest."""
    if given is not None:
        separator = SEPARATOR_NAMES.get(given.lower(), given)
        if len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"--separator takes one character, 'tab' or 'space', not {quoted(given)}.")
        return separator
    lines = with_line_feeds(text[:_SAMPLE_LENGTH]).replace("\0", "").split("\n")
    sample = "\n".join(lines[: min(_SAMPLE_LINES, max(1, len(lines) - 1))] if len(lines) > 2 else lines)
    if _ONE_COLUMN_OF_COMMAS.fullmatch(sample):
        return ";"
    # Prose below a first line without a space, which is then no title either, is not a row of words.
    spaced = " " in sample.lstrip().partition("\n")[0].strip() or not _PROSE.search(sample)
    sample = _ENTITY.sub("_", sample)
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|", *" " * spaced])
    if dialect is None or dialect.delimiter is None:
        raise ValueError("Cannot tell what separates its columns. Name it, as in --separator ';'.")
    return dialect.delimiter or ","


def separator_beside(names: Sequence[str], text: str) -> str | None:
    """Return the separator of the first line in which one of the `names` is a cell, if there is such a line."""
    keys = name_keys(names)
    for line in with_line_feeds(text[:_SAMPLE_LENGTH]).split("\n")[: _SAMPLE_LINES * bool(keys)]:
        # A name that stands alone heads the only column, in which a comma is just a comma.
        for separator in ("\x1f", *sorted(",;\t|", key=line.count, reverse=True)):
            if keys & {*map(name_key, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))}:
                return separator
    return None


def records_in(blocks: Iterable[str], separator: str) -> Iterator[tuple[pl.Series, str]]:
    """For each block of whole lines, yield the records that end in it, and what joins their cells.

    A quoted cell may run on from one block into the next.
    """
    rest, n_lines = "", 0
    for block in blocks:
        text = rest + block
        splits = separator != " " and not rest
        if splits and ('"' not in text or _is_well_quoted(text, separator, needlessly=True)):
            records, joint = lines_of(text), separator
            records = records.str.replace_all('"', "", literal=True) if '"' in text else records
            n_lines += len(records)
        elif splits and _is_well_quoted(text, separator):
            records, joint = _split_at_quotes(text, separator), _JOINT
            n_lines += with_line_feeds(text).count("\n")
        else:
            (found, rest, n_lines), joint = _unquoted_records(text, separator, n_lines), _JOINT
            records = pl.Series(found, dtype=pl.String)
        if len(records):
            yield records, joint
    if rest:
        raise _not_closed(n_lines + 1)


def split_cells(records: pl.Series, joint: str) -> tuple[pl.DataFrame, np.ndarray]:
    """Split `records` into a grid with a row for each. Also count each one's cells."""
    lengths = records.str.count_matches(joint, literal=True).to_numpy() + 1
    width = int(lengths.max())
    check_cells(len(records), width)
    return records.str.split_exact(joint, width - 1).struct.unnest(), lengths


def _is_well_quoted(text: str, separator: str, needlessly: bool = False) -> bool:
    """Whether quotes only stand around whole cells, and doubled within those, as programs write them.

    R and many databases do so `needlessly`: around cells that would do without them.
    """
    stops = rf"\r\n\x{{{ord(separator):x}}}"
    in_quotes = f'"[^"{stops}]*"' if needlessly else f'(?:"[^"{_END}]*")+'
    cell = f'(?:{in_quotes}|[^ "{stops}{_END}][^"{stops}{_END}]*)?'
    return pl.Series([text]).str.contains(rf"\A(?:{cell}[{stops}])*{cell}\z").item()


def _split_at_quotes(text: str, separator: str) -> pl.Series:
    """The fast path. Every other stretch between quotes lies outside them, and only there does a cell or record end."""
    stretches = pl.Series([text]).str.split('"').explode(empty_as_null=False)
    places = np.arange(0, len(stretches), 2)
    outside = stretches.gather(places).str.replace_many(
        ["\r\n", "\r", "\n", separator], [*_END * 3, _JOINT], leftmost=True
    )
    doubled = np.flatnonzero(outside[1:-1] == "") + 1
    joined = stretches.scatter(places, outside.scatter(doubled, '"')).str.join("")
    records = joined.str.split(_END).explode(empty_as_null=False)
    return records[:-1] if text.endswith(("\r", "\n")) else records


def _unquoted_records(text: str, separator: str, n_above: int) -> tuple[list[str], str, int]:
    """Parse with Python's reader: unlike that of Polars, it takes ``5" disk`` and a space before an opening quote.

    Returns the records, the text of a last one whose quote is still open, and the number of lines above that.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    if separator == " ":
        # Neither the end of a line nor the space in "# x y" starts another cell.
        text = re.sub(r"(?m)(?<! ) +$|(?<=^#) +", "", with_line_feeds(text))
    lines = io.StringIO(text if text.endswith(("\n", "\r")) else text + "\n", newline="").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    records, start = [], 0
    try:
        for cells in reader:
            record = _JOINT.join(cells)
            if "\n" in record or "\r" in record:
                # Either a cell with a line break, or a quote that was never closed and has swallowed the next rows.
                list(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            records.append(record)
            start = reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise ValueError(
                f"Line {n_above + start + 1} has a cell of over {MAX_CELL_LENGTH:,} characters, which is the limit. "
                "A quotation mark there may not be closed."
            ) from error
        if "end of data" not in str(error):
            raise _not_closed(n_above + start + 1) from error
    return records, "".join(lines[start:]), n_above + start


def _not_closed(line: int) -> ValueError:
    return ValueError(f"Line {line} opens a quotation mark that is not closed where its cell ends.")
