"""The columns beside the text, as something to colour and filter by."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Category, ColumnData
from somatlas.atlas.encode.inference import MAX_LEVELS, read_column
from somatlas.errors import InputError, Message
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table, printable

_MAX_TAG_LENGTH, _MAX_TAGS = 40, 10 * MAX_LEVELS  # the mean length in characters, and the count


@dataclass
class Facet:
    """A column with a value for each document.

    Where a cell may list several, `data` has the commonest, and `tags` is the (n_documents, n_levels) matrix of all.
    """

    data: ColumnData
    tags: csr_array | None = None

    @property
    def treatment(self) -> str:
        column = self.data.column
        if not isinstance(column, Category):
            return f"a colour and filter, {column.kind}"
        return f"a colour and filter, {'several categories in a cell' if self.tags is not None else 'categories'}"


def read_facet(reader: CellReader, name: str, chosen_type: str | None, insist: bool) -> Facet | str:
    """Read a column as a facet, or say why it is none. No doubt about such a column stops the map."""
    if chosen_type is None and (lists := _as_lists(reader.table.cells(name))) is not None:
        return _read_tags(name, lists)
    try:
        data = read_column(reader, name, chosen_type, insist)
    except InputError as error:
        if chosen_type is not None:
            raise
        reader.notes.append(Message(error.message, " Until then it is no colour or filter."))
        return "not understood"
    if isinstance(data, str):
        return data
    return "constant" if len(np.unique(data.values)) == 1 else Facet(data)


def _as_lists(cells: pl.Series) -> pl.Series | None:
    """Return each cell's values, if the column holds lists, JSON arrays, or short words with | ; or , between them."""
    if isinstance(cells.dtype, pl.List):
        usable = not cells.dtype.inner.is_nested() and not cells.dtype.inner.is_float()
        return _keep_if_tags(cells.cast(pl.List(pl.String))) if usable else None
    if cells.dtype != pl.String or not len(present := cells.drop_nulls()):
        return None
    if (present.str.starts_with("[") & present.str.ends_with("]")).all():
        return _keep_if_tags(pl.Series([_parse_list(cell) for cell in cells], dtype=pl.List(pl.String)))
    if np.mean(present.head(1000).str.len_chars().to_numpy()) > 10 * _MAX_TAG_LENGTH:
        return None
    for separator in "|;,":
        if not present.str.contains(separator, literal=True).any():
            continue
        lists = _keep_if_tags(cells.str.split(separator))
        if lists is None or separator == "|":
            return lists
        # "Paris, France" and "1,5" are no lists. In a list, a value turns up now first and now later.
        first, later = (
            part.str.strip_chars().drop_nulls()
            for part in (lists.list.first(), lists.list.slice(1).explode(empty_as_null=False))
        )
        if later.is_in(first.implode()).sum() > len(later) / 2 and later.str.contains(r"\p{L}").sum() > len(later) / 2:
            return lists
    return None


def _parse_list(cell: str | None) -> list[str]:
    """Return the items of a JSON array, or of a list as pandas writes it into a CSV file."""
    try:
        return [printable(str(item)) for item in json.loads(cell or "[]") if item is not None]
    except (ValueError, RecursionError):
        return [item.strip(" '\"") for item in (cell or "")[1:-1].split(",")]


def _keep_if_tags(lists: pl.Series) -> pl.Series | None:
    items = lists.explode(empty_as_null=False).drop_nulls().str.strip_chars()
    items = items.filter(items != "")
    short = len(items) and np.mean(items.str.len_chars().to_numpy()) <= _MAX_TAG_LENGTH
    return lists if short and items.n_unique() <= min(_MAX_TAGS, max(20, len(items) / 2)) else None


def _read_tags(name: str, lists: pl.Series) -> Facet | str:
    pairs = pl.DataFrame({"tag": lists}).with_row_index("row").explode("tag", empty_as_null=False).drop_nulls()
    column, values = CellReader(Table(pl.DataFrame([as_text(pairs["tag"]).alias(name)]))).categories(name)
    rows, values = pairs["row"].to_numpy()[values >= 0], values[values >= 0]
    if not len(values):
        return "empty"
    tags = csr_array((np.ones(len(rows), bool), (rows, values)), shape=(len(lists), len(column.levels)))
    commonest = np.full(len(lists), -1)
    rarest_first = np.argsort(tags.sum(axis=0)[values], kind="stable")
    commonest[rows[rarest_first]] = values[rarest_first]
    return Facet(ColumnData(column, commonest), tags)
