"""JSON Lines, or one JSON array of objects, to columns of text cells."""

import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from somatlas.io.tables.limits import check_cells
from somatlas.io.tables.table import Table

# Numbers keep their spelling, so that a column is typed by the same rules as in any other text file.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_CELL_TYPES = {str, type(None)}


def read_records(text: str, first_line: int = 1) -> Table:
    """Make a row of each object, and a column of each key. Nested keys are joined with a dot."""
    if first_line == 1 and is_array(text):
        numbered = list(enumerate(_decode(text, first_line=1), start=1))
    else:
        lines = enumerate(io.StringIO(text, newline=None), start=first_line)
        numbered = [(number, _decode(line.rstrip(), number)) for number, line in lines if line.strip()]
    rows = []
    for number, record in numbered:
        if not isinstance(record, dict):
            raise ValueError(f'Record {number} is not an object such as {{"length": 3}}.')
        rows.append(record if _CELL_TYPES.issuperset(map(type, record.values())) else dict(_cells(record)))
    names = dict.fromkeys(chain.from_iterable(rows))
    check_cells(len(rows), len(names))
    frame = pl.DataFrame([pl.Series(name, [row.get(name) for row in rows], dtype=pl.String) for name in names])
    return Table(frame, np.array([number for number, _ in numbered]), typed=False)


def is_array(text: str) -> bool:
    return text.lstrip().startswith("[")


def _decode(text: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(
            f"Line {line} is not valid JSON at character {error.colno} ({error.msg}). "
            "The file should have one whole object on each line, or be one array of objects."
        ) from error
    except RecursionError as error:
        raise ValueError(f"The record on line {first_line} is nested too deeply.") from error


def _cells(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        elif type(value) in _CELL_TYPES:
            yield prefix + key, value
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
