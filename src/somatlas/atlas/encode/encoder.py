"""A table to the matrix that a map trains on, and the record that does the same to new rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from somatlas._limits import require_memory
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import (
    BLOCK_ROWS,
    NO_FILL,
    Category,
    Column,
    ColumnData,
    Quantities,
    Quantity,
    column_from_state,
    column_state,
)
from somatlas.atlas.encode.features import ColumnStatus, find_features
from somatlas.atlas.encode.inference import FREE_TEXT, read_column
from somatlas.atlas.encode.options import ColumnOptions, ResolvedOptions
from somatlas.errors import InputError, Message, Parameter
from somatlas.io.tables.limits import MAX_GROUPS
from somatlas.io.tables.table import Table
from somatlas.io.words import listed, merged, name_key, quoted

_MOST_NUMBERED_CLASSES = 50


@dataclass(frozen=True)
class TableEncoder:
    """How columns become features. It holds summaries of the columns and names of categories, but no rows."""

    columns: tuple[Column, ...]
    order: tuple[int, ...]  # the indices of the columns, in the order of their features
    dtype: str = "float32"
    decimal: str | None = None

    @property
    def names(self) -> list[str]:
        """The input columns that the map needs."""
        return [*dict.fromkeys(column.source for column in self.columns)]

    @cached_property
    def numbers(self) -> np.ndarray:
        """The indices of the columns that are quantities."""
        return np.flatnonzero([isinstance(column, Quantity) for column in self.columns])

    @cached_property
    def codes(self) -> list[int]:
        """The indices of those that are categories."""
        return [i for i, column in enumerate(self.columns) if isinstance(column, Category)]

    @cached_property
    def quantities(self) -> Quantities:
        return Quantities([column for column in self.columns if isinstance(column, Quantity)])

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each column's first feature."""
        return np.array([span.start for span in self.spans], np.intp)

    @property
    def width(self) -> int:
        return self.spans[self.order[-1]].stop

    @cached_property
    def spans(self) -> list[slice]:
        """Where each column's features lie."""
        spans, start = [slice(0)] * len(self.columns), 0
        for i in self.order:
            spans[i] = slice(start, start := start + len(self.columns[i].feature_names))
        return spans

    @property
    def feature_names(self) -> list[str]:
        return [name for i in self.order for name in self.columns[i].feature_names]

    def apply(self, table: Table, decimal: str | None = None, dates: str | None = None) -> tuple[np.ndarray, list[str]]:
        """Return the features of new rows, and notes on their cells. Columns match by name."""
        if self.codes:  # so that the error lists them all
            table.require_all(self.names)
        reader = CellReader(table, decimal, dates, usual_decimal=self.decimal)
        numbers = reader.read_many(self.quantities, table.require_all(self.quantities.names))
        columns = [self.columns[i] for i in self.codes]
        codes = [*map(reader.read, columns, table.require_all([column.name for column in columns]))]
        return self._encode(numbers, codes, table.frame.height), merged(reader.notes)

    def encode(self, values: list[np.ndarray]) -> np.ndarray:
        """Return the features for each column's `values`, with NaN for a missing value."""
        return self._encode([values[i] for i in self.numbers], [values[i] for i in self.codes], len(values[0]))

    def encode_categories(self, codes: Sequence[np.ndarray], features: np.ndarray) -> None:
        """Write the features of the columns of categories, where `features` holds zeros."""
        for start in range(0, len(features), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            for i, values in zip(self.codes, codes, strict=True):
                self.columns[i].encode(values[rows], features[rows, self.spans[i]])

    def _encode(self, numbers: Sequence[np.ndarray], codes: Sequence[np.ndarray], n_rows: int) -> np.ndarray:
        advice = Message("Choose fewer with ", Parameter("columns"), ".")
        if self.width > len(self.columns):
            widest = max(self.codes, key=lambda i: self.spans[i].stop - self.spans[i].start)
            name, span = quoted(self.columns[widest].name), self.spans[widest]
            start = f"The column {name} makes {span.stop - span.start:,}: "
            advice = Message(start, Parameter("ignore"), " leaves it out.")
        what = f"A matrix of {n_rows:,} rows by {self.width:,} features"
        require_memory(n_rows * self.width * np.dtype(self.dtype).itemsize, what, advice)
        features = np.zeros((n_rows, self.width), self.dtype)
        self.quantities.encode(numbers, features, self.starts[self.numbers])
        self.encode_categories(codes, features)
        return features

    def decode(self, codebook: np.ndarray) -> list[np.ndarray]:
        """Return, for each column, the prototypes' values in its units, or their shares of each category."""
        numbers = iter(self.quantities.decode(codebook[:, self.starts[self.numbers]]))
        pairs = zip(self.columns, self.spans, strict=True)
        return [col.decode(codebook[:, span]) if isinstance(col, Category) else next(numbers) for col, span in pairs]

    def by_column(self, combine: np.ufunc, amounts: np.ndarray) -> np.ndarray:
        """Combine the `amounts` of each column's features, which lie along the last axis."""
        return combine.reduceat(amounts, np.sort(self.starts), axis=-1)[..., np.argsort(self.order)]

    def compute_missing_factors(self, features: np.ndarray) -> np.ndarray:
        """Return what to multiply each row's summed distance by, so that a missing value counts as one column.

        A map makes up for missing values by scaling a sum by features / observed features. That would make a row that
        lacks one category of a hundred look far more unusual than a row that lacks a number.
        """
        factors = np.ones(len(features))
        if self.width == len(self.names):
            return factors
        seen = ~np.isnan(features[:, self.starts])
        if (incomplete := seen.any(axis=1) & ~seen.all(axis=1)).any():
            widths = self.by_column(np.add, np.ones(self.width))
            one_per_source = [*{column.source: i for i, column in enumerate(self.columns)}.values()]
            seen = seen[incomplete]
            factors[incomplete] = (seen @ widths) / widths.sum() / seen[:, one_per_source].mean(axis=1)
        return factors

    def to_state(self) -> dict[str, Any]:
        return {
            "columns": [*map(column_state, self.columns)],
            "order": self.order,
            "dtype": self.dtype,
            "decimal": self.decimal,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "TableEncoder":
        columns, order = tuple(map(column_from_state, state["columns"])), tuple(state["order"])
        known = state["dtype"] in ("float32", "float64") and state["decimal"] in (None, ".", ",")
        if not (columns and known and sorted(order) == list(range(len(columns)))):
            raise InputError("its preparation of the columns is not valid")
        return cls(columns, order, state["dtype"], state["decimal"])


@dataclass
class EncodedTable:
    """A table that is ready for training. `values` has an array for each column of `preparation`."""

    preparation: TableEncoder
    values: list[np.ndarray]
    weights: np.ndarray | None
    label: ColumnData | None
    groups: ColumnData | None
    uses: list[ColumnStatus]
    notes: list[str]

    @property
    def features(self) -> list[ColumnData]:
        return [ColumnData(*pair) for pair in zip(self.preparation.columns, self.values, strict=True)]

    def matrix(self) -> np.ndarray:
        """Return what the map trains on."""
        return self.preparation.encode(self.values)

    def classes(self, features: np.ndarray) -> np.ndarray:
        """Return the label's classes for a learned metric, with -1 for a missing one, and note that they are used."""
        if self.label is None:
            raise InputError(
                "The learned metric needs classes to learn from. Name their column with ", Parameter("label"), "."
            )
        name = quoted(self.label.column.name)
        if not isinstance(self.label.column, Category):
            raise InputError(
                f"The learned metric needs classes, and the label {name} is a quantity. ",
                *("If its values are classes, make it a category with ", Parameter("types"), "."),
            )
        starts = zip(self.preparation.columns, self.preparation.starts, strict=True)
        if incomplete := {quoted(column.source): 0 for column, start in starts if np.isnan(features[:, start]).any()}:
            raise InputError(
                f"The learned metric takes no missing values, and there are some in {listed([*incomplete])}. ",
                *("Fill them in, leave out those rows, or use ", Parameter("ignore"), "."),
            )
        self.notes.append(f"The metric was learned from {name}, so the clusters' agreement with it is no test of them.")
        return self.label.values


def prepare(
    table: Table, options: ColumnOptions, keep_order: bool = False, discounts_repeats: bool = False
) -> EncodedTable:
    """Decide what each column of `table` becomes, and fit its scaling.

    Features are laid out by their columns' names, so that a table gives one map whatever the order of its columns.
    `keep_order` is for a map whose own parameters go by position, and `discounts_repeats` is for `find_features`.
    """
    if not table.frame.height:
        raise InputError("The table has no rows.")
    choices = ResolvedOptions(options, table)
    reader = CellReader(table, options.decimal, options.dates, missing=choices.missing, version=options.version)
    weights = row_weights(reader, choices)
    if (copies := table.copies) is not None:
        weights = copies * (1 if weights is None else weights)
    features, uses = find_features(reader, choices, weights, discounts_repeats)
    if not features:
        reasons = listed([f"{quoted(use.name)} ({use.how})" for use in uses])
        if table.frame.height == 1:
            hint = Message("A map needs at least two different rows.")
        elif any(use.how == FREE_TEXT for use in uses):
            hint = Message("To map free text as documents, name its column with somatlas map --text or Atlas(text=).")
            if len(uses) == 1 and not table.typed:
                hint = Message(hint, " If there are more columns, name their ", Parameter("separator"), ".")
        elif len(uses) == 1 and not table.typed:
            hint = Message(
                "If the table has more columns than this, name what separates them with ", Parameter("separator"), "."
            )
        else:
            hint = Message(Parameter("columns"), " brings in any column that has two different values.")
        raise InputError(f"No column is left to map: {reasons}. ", hint)
    columns = tuple(data.column for data in features)
    order = tuple(sorted(range(len(columns)), key=lambda i: "" if keep_order else name_key(columns[i].name)))
    # Unscaled numbers may lie far from zero, where float32 cannot tell them apart.
    preparation = TableEncoder(columns, order, "float32" if choices.standardize else "float64", options.decimal)
    label, groups = label_and_groups(reader, choices)
    notes = _sum_up_notes(reader)
    return EncodedTable(preparation, [data.values for data in features], weights, label, groups, uses, notes)


def read_piece(fitted: EncodedTable, piece: Table, options: ColumnOptions, choices: ResolvedOptions) -> EncodedTable:
    """Read any rows of a large table by the schema that was `fitted` on its sample."""
    reader = CellReader(piece, options.decimal, options.dates, missing=choices.missing)
    weights = row_weights(reader, choices)
    reader.read_ahead(fitted.preparation.quantities.names)
    values = [reader.read(column, column.name) for column in fitted.preparation.columns]
    label, groups = (
        data and ColumnData(data.column, reader.read(data.column, data.column.name))
        for data in (fitted.label, fitted.groups)
    )
    return replace(fitted, values=values, weights=weights, label=label, groups=groups, notes=_sum_up_notes(reader))


def _sum_up_notes(reader: CellReader) -> list[str]:
    return merged(dict.fromkeys([*reader.table.notes, *reader.notes]))  # a column may be read for two purposes


def row_weights(reader: CellReader, choices: ResolvedOptions) -> np.ndarray | None:
    """Read the column of the rows' weights, if there is one."""
    return None if choices.weight is None else read_weights(reader, choices.weight)


def label_and_groups(reader: CellReader, choices: ResolvedOptions) -> tuple[ColumnData | None, ColumnData | None]:
    """Read the columns of `label` and `by`, where there are any."""
    label = None if choices.label is None else _read_label(reader, choices.label, choices.types.get(choices.label))
    groups = None if choices.by is None else _read_groups(reader, choices.by, choices.types.get(choices.by) == "code")
    return label, groups


def read_weights(reader: CellReader, name: str) -> np.ndarray:
    """Read a column that needs a number of 0 or more in every row."""
    parsed = reader.parse(Quantity(name, fill_bounds=NO_FILL, factor=1.0))
    if len(bad := np.flatnonzero(~(parsed.values >= 0))):
        is_empty = reader.table.cells(name)[int(bad[0])] is None
        cell = f"nothing in {reader.table.place(bad[0])}" if is_empty else reader.cell(name, bad[0])
        advice = f" needs a number of 0 or more in every row of {quoted(name)}, and finds {cell}."
        raise InputError(Parameter("weight"), advice)
    weights = reader.accept(parsed)
    if not (weights.any() or reader.table.is_piece):
        raise InputError(f"Every weight in the column {quoted(name)} is 0.")
    return weights


def _read_label(reader: CellReader, name: str, chosen_type: str | None) -> ColumnData:
    """A label is a class, unless it is a quantity that takes many values."""
    cells = reader.table.cells(name)
    if chosen_type == "yes/no" or (
        chosen_type is None and cells.n_unique() <= min(_MOST_NUMBERED_CLASSES, len(cells) / 2)
    ):
        chosen_type = "category"
    data = read_column(reader, name, chosen_type, insist=True)
    if isinstance(data, str):
        raise InputError(f"The column {quoted(name)} cannot be the label: it is {data}.")
    return data


def _read_groups(reader: CellReader, name: str, keeps_case: bool) -> ColumnData:
    column, values = reader.categories(name, keeps_case or name == reader.table.file_column)
    if name == reader.table.file_column and len(column.levels) > MAX_GROUPS:
        raise InputError(f"At most {MAX_GROUPS:,} files can be compared, and there are {len(column.levels):,}.")
    if not 0 < len(column.levels) <= MAX_GROUPS:
        advice = f" takes 1 to {MAX_GROUPS:,} groups, and {quoted(name)} has {len(column.levels):,}."
        raise InputError(Parameter("by"), advice)
    return ColumnData(column, values)
