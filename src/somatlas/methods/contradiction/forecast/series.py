"""A table's column as a series in time order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.inference import as_quantity
from somatlas.io.tables.read import load_table
from somatlas.io.tables.table import Table, from_pandas
from somatlas.io.words import counted, listed, quoted
from somatlas.methods.contradiction.forecast.clock import Clock
from somatlas.methods.contradiction.forecast.lagged import spikes
from somatlas.methods.contradiction.forecast.times import Times, find_times, in_order, refuse_backwards

_LARGEST = 1e100  # errors are squared


@dataclass
class Series:
    """The values at each step, from the first that is known to the last. NaN is a gap."""

    column: Quantity
    date: Quantity | None  # the column of times, if there is one
    values: np.ndarray
    clock: Clock
    rows: np.ndarray  # the row of the table at each of the clock's `places`
    notes: list[str]


def table_of(X: Any) -> Table:
    """A table, a file, or a single series. A pandas index that has a name or holds dates becomes a column."""
    index = getattr(X, "index", None)
    if hasattr(index, "to_timestamp"):
        X = X.to_timestamp()
    if hasattr(index, "dtype") and (X.index.dtype.kind == "M" or (X.index.name is not None and X.index.nlevels == 1)):
        frame = X.to_frame("value" if X.name is None else X.name) if X.ndim == 1 else X
        times = frame.index.tz_convert(None) if getattr(frame.index, "tz", None) else frame.index
        table = load_table(frame)
        if (name := str(times.name or "date")) not in table.frame.columns:
            return Table(table.frame.insert_column(0, from_pandas(name, times)))
        return table
    if isinstance(X, list | tuple) and not any(isinstance(item, str) or hasattr(item, "__fspath__") for item in X):
        X = np.array(X, np.float64)
    if len(getattr(X, "shape", ())) == 1:
        values = np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
        return Table(load_table(values[:, None]).frame.rename({"column_1": str(getattr(X, "name", "") or "value")}))
    return load_table(X)


def read_series(reader: CellReader, column: str | Quantity | None, date: str | Quantity | bool | None) -> Series:
    """Read a column in the order of `date`. None finds either in the table, and a `date` of False keeps its order."""
    table = reader.table
    if isinstance(column, Quantity):
        column = replace(column, name=table.require(column.name, "the forecast"))
    elif column is not None:
        column = Quantity(table.require(str(column), "--column"))
    times = find_times(reader, date, column)
    parsed = reader.parse(column or _only_numbers(reader, times))
    if date is None and times is None:
        advice = "Pass it as --date if it numbers the times, or else write dates like 2024-01-31."
        refuse_backwards(reader, parsed.column, f"{advice} If the latest row is the last, pass --no-date.")
    name = quoted(parsed.column.name)
    if len(parsed.strays) > parsed.n_read:
        raise ValueError(reader.stray_report(parsed) + ". A forecast needs a column of numbers.")
    values = reader.accept(parsed)
    if len(huge := np.flatnonzero(np.abs(values) > _LARGEST)):
        raise ValueError(f"In the column {name}, {reader.cell(parsed.column.name, huge[0])} is beyond {_LARGEST:g}.")

    rows = np.arange(len(values)) if times is None else in_order(reader, times, values)
    (known,) = np.nonzero(~np.isnan(values[rows]))
    if len(known) < 2:
        raise ValueError(f"The column {name} has {counted(len(known), 'value')}, which is no series.")
    if ends := len(rows) - (known[-1] + 1 - known[0]):
        reader.notes.append(f"Left out {counted(ends, 'row')} before the first value of {name} or after its last.")
    rows = rows[known[0] : known[-1] + 1]
    clock = Clock.of(rows + 1.0, False) if times is None else Clock.of(times.values[rows], times.dated)
    if not clock.regular:
        reader.notes.append("The times are not evenly spaced. Each row counts as one step all the same.")
    steps = np.full(len(clock.times) - 1, np.nan)
    steps[clock.places] = values[rows]
    if len(gaps := np.flatnonzero(np.isnan(steps))):
        which = listed([clock.spell(int(step)) for step in gaps[:3]], total=len(gaps))
        reader.notes.append(
            f"No value at {counted(len(gaps), 'step')}: {which}. Such a step is neither learned nor scored, "
            "and as an input it repeats the value before it."
        )
    if len(wild := spikes(steps)):
        which = listed([f"{steps[step]:g} at {clock.spell(int(step))}" for step in wild[:3]], total=len(wild))
        reader.notes.append(f"Not learned from, as alone and far beyond the other values: {which}.")
    return Series(
        parsed.column, None if times is None else times.column, steps, clock, rows, [*table.notes, *reader.notes]
    )


def _only_numbers(reader: CellReader, times: Times | None) -> Quantity:
    names = [
        name for name in reader.table.frame.columns if times is None or name not in (times.column.name, times.hours)
    ]
    numeric = [name for name in names if (guess := as_quantity(reader, name)) and guess.column.kind == "number"]
    if len(numeric := numeric or names) != 1:
        raise ValueError(f"Name the column to forecast with --column: one of {listed(list(map(quoted, numeric)), 20)}.")
    return Quantity(numeric[0])
