"""The titles that a user gives to columns, which descriptions and pages then use."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from somatlas.atlas.encode.columns import Column, ColumnData
from somatlas.atlas.encode.encoder import EncodedTable
from somatlas.errors import InputError, Parameter
from somatlas.io.read import read_table
from somatlas.io.tables.table import Table, printable
from somatlas.io.words import listed, quoted

TitlesSource: TypeAlias = Mapping[str, str] | str | os.PathLike[str]
_HEADINGS = ("title", "label", "name", "description", "question")


def read_titles(source: TitlesSource) -> dict[str, str]:
    """Return each column's title from a mapping, a JSON object, or the first two columns of any table."""
    titles: object = source
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json":
        try:
            titles = json.loads(Path(source).read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(Parameter("names"), f" cannot read {source} as JSON: {error}.") from error
    elif isinstance(source, str | os.PathLike):
        table = read_table(source) if Path(source).suffix.lower() == ".parquet" else read_table(source, header_row=0)
        filled = [column for column in table.frame if column.count()][:2]
        pairs = [pair for pair in zip(*filled, strict=True) if len(pair) == 2 and None not in pair]
        has_heading = bool(pairs) and str(pairs[0][1]).strip().casefold() in _HEADINGS
        titles = {str(name): str(title) for name, title in pairs[has_heading:]}
    if not (isinstance(titles, Mapping) and titles and all(isinstance(title, str) for title in titles.values())):
        raise InputError(
            Parameter("names"), " takes columns with their titles: a table of these two columns, or a JSON object."
        )
    return {str(name): " ".join(printable(title).split()) for name, title in titles.items()}


def add_titles(encoded: EncodedTable, table: Table, titles: Mapping[str, str]) -> EncodedTable:
    """Give the columns, the label and the groups these `titles`, or else those that the `table` declares."""
    found = {name: table.find(name) for name in titles}
    unknown = [quoted(name) for name, column in found.items() if column is None]
    if unknown and len(unknown) == len(titles):
        raise InputError(Parameter("names"), f" has titles for {listed(unknown)}, and the table has no such column.")
    notes = [f"There are titles for columns that the table lacks: {listed(unknown)}."] if unknown else []
    by_source = {name: info.title for name, info in table.declared.items() if info.title}
    by_source |= {column: titles[name] for name, column in found.items() if column is not None}
    if not by_source:
        return encoded

    def retitle(column: Column) -> Column:
        return replace(column, title=by_source.get(column.source, column.title))

    label, groups = (data and ColumnData(retitle(data.column), data.values) for data in (encoded.label, encoded.groups))
    encoder = replace(encoded.preparation, columns=tuple(map(retitle, encoded.preparation.columns)))
    return replace(encoded, preparation=encoder, label=label, groups=groups, notes=encoded.notes + notes)
