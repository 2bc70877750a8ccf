"""The columns of a table that hold other columns' standard errors."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from somatlas._core.search.chi_squared import MeasuredRows
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import NO_FILL, Quantity
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.encode.options import ColumnOptions, Names, match_columns
from somatlas.errors import InputError, Parameter
from somatlas.io.archive import State
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, listed, quoted

ErrorNames: TypeAlias = Mapping[str, str] | Names
_ERRORS = Parameter("errors")
_ERROR_WORD = re.compile(r"errors?|err|sigma|sig|uncertainty|unc|std|sd|se|(?<![a-z])e(?![a-z])|^[de]")


@dataclass
class ErrorColumns:
    """`pairs` gives each measured column's column of errors. Other features get the `typical` error."""

    pairs: dict[str, str]
    typical: float = math.nan
    transformed: frozenset[str] = frozenset()  # the columns for which the user chose a transform

    @classmethod
    def of(cls, errors: ErrorNames, table: Table, options: ColumnOptions) -> Self:
        """Find the pairs that the parameter `errors` names."""
        entries, columns = [errors] if isinstance(errors, str) else errors, options.columns
        named = [*errors.items()] if isinstance(errors, Mapping) else [*_split_entries([*map(str, entries)], table)]
        pairs: dict[str, str] = {}
        for values, own in named:
            sources = match_columns(table, str(own), "errors")
            if values is None:
                measured = [_find_measured(source, table) for source in sources]
                if None in measured and columns is not None and len(named) == 1:  # they go with those, in order
                    measured = [*match_columns(table, columns, "columns")]
            else:
                measured = [name for name in match_columns(table, str(values), "errors") if name not in sources]
                by_name = [_find_measured(source, table) for source in sources]
                measured = by_name if set(by_name) == set(measured) else measured
                sources *= len(measured) if len(sources) == 1 else 1
            if None in measured or len(measured) != len(sources):
                fault = (
                    f" cannot tell which columns {listed([*map(quoted, sources)])} belong to. Pair them, as in A=A_err."
                )
                raise InputError(_ERRORS, fault)
            pairs |= dict(zip(map(str, measured), sources, strict=True))
        if not pairs:
            raise InputError(_ERRORS, " names no column.")
        return cls(pairs, transformed=frozenset(match_columns(table, [*(options.transforms or ())], "transforms")))

    def set_aside(self, table: Table) -> Table:
        reasons = dict.fromkeys(self.pairs.values(), "the errors of another column")
        return replace(table, set_aside=table.set_aside | reasons)

    def keep_linear(self, options: ColumnOptions) -> ColumnOptions:
        """Return the `options` with no transform for a measured column, unless the user chose one for it.

        Pulling in an outlier would shrink its error, and make the wildest value seem the most precise.
        """
        linear = {name: "none" for name in self.pairs if name not in self.transformed}
        return replace(options, transforms=linear | dict(options.transforms or {}))

    def attach(
        self, table: Table, encoder: TableEncoder, features: np.ndarray, decimal: str | None
    ) -> tuple[MeasuredRows, list[str]]:
        """Return the rows' `features` with their errors on the same scale, and notes. The first call sets `typical`."""
        reader, errors = CellReader(table, decimal, None, usual_decimal=encoder.decimal), np.empty(features.shape)
        is_measured, notes = np.zeros(features.shape[1], bool), []
        for column, span in zip(encoder.columns, encoder.spans, strict=True):
            if column.name not in self.pairs:
                continue
            if not isinstance(column, Quantity) or column.kind != "number":
                raise InputError(_ERRORS, f" is for columns of plain numbers, and {quoted(column.name)} is not one.")
            source = table.require(self.pairs[column.name], _ERRORS)
            values, own = column.decode(features[:, span]), _read_errors(reader, source, features[:, span.start])
            if n_lacking := int(np.count_nonzero(np.isnan(own) & ~np.isnan(values))):
                notes.append(
                    f"{counted(n_lacking, 'value')} of {quoted(column.name)} without an error count as missing."
                )
            above, below = (column.scaling.forward(values + step * own) for step in (1e-3, -1e-3))
            errors[:, span.start], is_measured[span] = column.weight * (above - below) / 2e-3, True
        if math.isnan(self.typical):
            if not np.isfinite(errors[:, is_measured]).any():
                raise InputError(_ERRORS, " gives no error to any value that the map is trained on.")
            self.typical = float(np.nanmedian(errors[:, is_measured]))
            if others := [quoted(name) for name in encoder.names if name not in self.pairs]:
                notes.append(f"Without errors of their own, these count as typically precise: {listed(others)}.")
        errors[:, ~is_measured] = self.typical
        return MeasuredRows(features, errors), reader.notes + notes

    @classmethod
    def from_state(cls, state: State) -> Self:
        if not 0 < (typical := float(state["typical_error"])) < math.inf:
            raise ValueError("its typical error is not positive")
        return cls({str(name): str(source) for name, source in state["params"]["errors"].items()}, typical)


def _split_entries(entries: Sequence[str], table: Table) -> Iterator[tuple[str | None, str]]:
    """Yield the pairs of ``a=a_err,b=b_err``, and then all the names of errors that stand alone, as one."""
    parts = [part for entry in entries for part in ([entry] if table.find(entry) else entry.split(",")) if part.strip()]
    for part in parts:
        if "=" in part:
            values, _, errors = part.partition("=")
            yield values.strip(), errors.strip()
    if alone := [part for part in parts if "=" not in part]:
        yield None, ",".join(alone)


def _find_measured(source: str, table: Table) -> str | None:
    """Return the column whose name is that of `source` without a word such as "err", as mag_u is for mag_err_u."""

    def simplify(name: str) -> str:
        return re.sub(r"[\W_]", "", name)

    names, lower = {simplify(name.lower()): name for name in table.names if name != source}, source.lower()
    rests = (simplify(lower[: word.start()] + lower[word.end() :]) for word in _ERROR_WORD.finditer(lower))
    return next((names[rest] for rest in rests if rest in names), None)


def _read_errors(reader: CellReader, name: str, values: np.ndarray) -> np.ndarray:
    errors = reader.read(Quantity(name, fill_bounds=NO_FILL, factor=1.0), name)
    if len(bad := np.flatnonzero((errors <= 0) & ~np.isnan(values))):
        raise InputError(_ERRORS, f" must be positive or blank, and {quoted(name)} has {reader.cell(name, bad[0])}.")
    return errors
