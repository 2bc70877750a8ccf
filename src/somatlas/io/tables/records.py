"""JSON Lines, or one JSON array of objects, to columns of text cells."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from somatlas.errors import InputError
from somatlas.io.tables.limits import check_cells, check_columns
from somatlas.io.tables.pieces import Buffering, Rows, TableFile
from somatlas.io.tables.table import Table, make_frame
from somatlas.io.words import distinct_names, listed, quoted

_CELL_TYPES = {str, type(None)}
_MAX_PREFIX_LENGTH = 2000  # of the keys above an object, which every name in it repeats
_NESTING = "\uffff"  # joins nested keys until all are known, so that {"a.b": 1} and {"a": {"b": 2}} stay apart
# An escaped backslash and a surrogate pair match only so that no part of them is taken for the lone surrogate.
_LONE_SURROGATE = re.compile(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})")


def _number_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) == len(pairs):
        return record
    keys, values = zip(*pairs, strict=True)
    return dict(zip(distinct_names(keys), values, strict=True))


# Numbers keep their spelling, so that a column is typed by the same rules as in any other text file.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=_number_repeated_keys)


def is_array(text: str) -> bool:
    """Whether JSON that starts with `text` is one array, and so cannot be cut into lines."""
    return text.lstrip().startswith("[")


def read_records(blocks: Iterable[str], buffering: Buffering) -> TableFile:
    """Make a row of each object, and a column of each key. Nested keys are joined with a dot."""
    pieces, notes, n_lines = [], list[str](), 0
    keys: dict[str, None] = {}
    for block in blocks:
        text = _LONE_SURROGATE.sub(lambda match: "\ufffd" if match[1] else match[0], block) if "\\" in block else block
        if text != block and not notes:
            notes.append("Some text holds half of a character, such as an emoji that was cut. It is read as '\ufffd'.")
        frame, row_numbers = _parse(text, n_lines + 1)
        n_lines += text.count("\n") + text.count("\r") - text.count("\r\n")
        keys |= dict.fromkeys(frame.columns)
        check_columns(len(keys))
        pieces.append(buffering.keep((frame, row_numbers)))

    by_depth = sorted(keys, key=lambda key: (key.count(_NESTING), key))
    dotted = [key.replace(_NESTING, ".") for key in by_depth]
    name_of = dict(zip(by_depth, distinct_names(dotted), strict=True))
    if renamed := [quoted(name) for name, wanted in zip(name_of.values(), dotted, strict=True) if name != wanted]:
        notes.append(f"Some nested keys spell the name of another key. They are called {listed(renamed)}.")
    names = [name_of[key] for key in keys]

    def add_absent_columns(frame: pl.DataFrame) -> pl.DataFrame:
        columns, nulls = frame.to_dict(), pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        return make_frame([columns.get(key, nulls) for key in keys], names)

    heading = Table(pl.DataFrame(schema=dict.fromkeys(names, pl.String)), typed=False, notes=notes)
    return TableFile.from_pieces(heading, pieces, add_absent_columns)


def _parse(text: str, first_line: int) -> Rows:
    if first_line == 1 and is_array(text):
        numbered = list(enumerate(_decode(text, first_line=1), start=1))
    else:
        lines = enumerate(io.StringIO(text, newline=None), start=first_line)
        numbered = _decode_lines({number: line for number, line in lines if not line.isspace()})
    rows = []
    for number, record in numbered:
        if not isinstance(record, dict):
            raise InputError(f'Record {number} is not an object such as {{"length": 3}}.')
        rows.append(record if _CELL_TYPES.issuperset(map(type, record.values())) else dict(_flatten(record)))
    keys = dict.fromkeys(chain.from_iterable(rows))
    check_cells(len(rows), len(keys))
    columns = [pl.Series(key, [row.get(key) for row in rows], dtype=pl.String) for key in keys]
    return pl.DataFrame(columns, height=len(rows)), np.array([number for number, _ in numbered], np.int64)


def _decode_lines(lines: dict[int, str]) -> list[tuple[int, Any]]:
    """Return each line's number and value. One call for all is quicker, and one for each finds a faulty line."""
    try:
        return list(zip(lines, _DECODER.decode(f"[{','.join(lines.values())}]"), strict=True))
    except (ValueError, RecursionError):
        return [(number, _decode(line.rstrip(), number)) for number, line in lines.items()]


def _decode(text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(
            f"Line {line} is not valid JSON at character {error.colno} ({error.msg}). "
            "The file should have one whole object on each line, or be one array of objects."
        ) from error
    except RecursionError as error:
        raise InputError(f"The record on line {first_line} is nested too deeply.") from error


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    if len(prefix) > _MAX_PREFIX_LENGTH:
        path = quoted(prefix.replace(_NESTING, "."))
        raise InputError(f"The keys {path} hold an object, and have over {_MAX_PREFIX_LENGTH:,} characters together.")
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, prefix + key + _NESTING)
        elif type(value) in _CELL_TYPES:
            yield prefix + key, value
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
