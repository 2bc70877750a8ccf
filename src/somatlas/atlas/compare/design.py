"""The design of an experiment: which column names the samples, and each sample's condition and subject."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.base import TableSource
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.levels import level_text
from somatlas.errors import InputError, Parameter
from somatlas.io.output.write import as_text, restore_types
from somatlas.io.read import load_table
from somatlas.io.streaming.large import LargeTable
from somatlas.io.tables.batches import group_indices
from somatlas.io.tables.pieces import Result
from somatlas.io.tables.table import Table, make_frame
from somatlas.io.words import counted, listed, match_key, name_key, quoted

_SAMPLE_COLUMNS = ("sample", "sampleid", "samplename", "file", "filename")
_ENDING = re.compile(r"\.(fcs|lmd|csv|tsv|txt|parquet|xlsx?)(\.gz)?$")
_CONTROL = re.compile(
    r"ref(erence)?|co?ntro?ls?|ctl|baseline|basal|un(stim|treated)\w*|healthy|hc|hd|normal|wt|wild.?type|naive|mock|"
    r"sham|placebo|vehicle|dmso|pre|before|no|false"
)
_OF_SAMPLES = "describes the samples"


class Factor(NamedTuple):
    """A column of the samples, and each sample's index among its `levels`, or -1."""

    name: str
    levels: tuple[str, ...]
    codes: np.ndarray


class Design:
    """What is known of the samples of a `table`, or of a stream's sample of rows. `Atlas` documents the options.

    Attributes
    ----------
    samples : Category
        The column of the samples, and their names.
    added : list of polars.Series
        The sheet's columns that the table lacks, with a cell for each sample.
    conditions, subjects : Factor or None
        Those of `compare` and of `paired`. Condition 0 is the reference.
    set_aside : dict
        The columns that have one value in each sample. Trained on, they would make clusters of the samples.
    notes : list of str
    """

    def __init__(
        self,
        table: Table,
        by: str | None,
        samples: TableSource | None,
        compare: str | None,
        paired: str | None,
        reference: str | None,
    ) -> None:
        for name, value in (("paired", paired), ("reference", reference)):
            if value is not None and compare is None:
                raise InputError(Parameter(name), " needs ", Parameter("compare"), ", the column of the conditions.")
        column, sheet = open_sheet(table, by, samples)
        self.samples, codes = CellReader(table).categories(column, column == table.file_column)
        if not self.samples.levels:
            raise InputError(f"The column {quoted(column)} is empty, so it names no samples.")
        self.notes: list[str] = []
        if n_unnamed := table.count(codes < 0):
            self.notes.append(f"{counted(n_unnamed, 'row')} without a sample in {quoted(column)} take part in no test.")
        facts = _find_constant_columns(table, codes)
        self.added = [] if sheet is None else self._match_sheet(sheet, table, facts)
        known = Table(make_frame([*facts, *self.added]))
        self.set_aside = dict.fromkeys(known.names, _OF_SAMPLES)
        self.conditions = self._read_factor(known, table, compare, "compare")
        self.subjects = self._read_factor(known, table, paired, "paired")
        if self.conditions is not None:
            self.conditions = _put_reference_first(self.conditions, reference)

    def join(self, table: Table) -> Table:
        """Return the table, or a piece of it, with the sheet's columns. Those of the samples are set aside."""
        frame = table.frame
        if self.added:
            codes = pl.Series(CellReader(table).read(self.samples, self.samples.name))
            frame = frame.hstack([column.gather(codes.set(codes < 0, None)) for column in self.added])
        return replace(table, frame=frame, set_aside=self.set_aside | table.set_aside)

    def _match_sheet(self, sheet: Table, table: Table, facts: pl.DataFrame) -> list[pl.Series]:
        key, rows = _find_sheet_rows(sheet, self.samples.levels)
        self.notes += [f"In the sample sheet: {note}" for note in sheet.notes]
        if unused := sorted({*sheet.cells(key).drop_nulls()} - {*sheet.cells(key).gather(rows)}):
            self.notes.append(f"The sample sheet also lists {listed([*map(quoted, unused)], 3)}, with no rows here.")
        added = []
        for column in restore_types(sheet.frame[rows], sheet.typed):
            if column.name == key:
                continue
            if (own := table.find(column.name)) is None:
                added.append(column)
            elif own not in facts or _spell_keys(facts[own]) != _spell_keys(column):
                raise InputError(
                    f"The table and the sample sheet both have a column {quoted(own)}, and they differ. Rename one."
                )
        return added

    def _read_factor(self, known: Table, table: Table, name: str | None, parameter: str) -> Factor | None:
        if name is None:
            return None
        if known.find(name) is None and (own := table.find(name)) is not None:
            raise InputError(
                Parameter(parameter),
                f" needs one value for each sample, and {quoted(own)} varies within those of ",
                *(f"{quoted(self.samples.name)}. ", Parameter("by"), " names another column of samples."),
            )
        column, codes = CellReader(known).categories(known.require(name, Parameter(parameter)))
        if lacking := [quoted(self.samples.levels[i]) for i in np.flatnonzero(codes < 0)]:
            self.notes.append(f"Left out of the tests, for lack of a {quoted(column.name)}: {listed(lacking, 3)}.")
        return Factor(column.name, column.levels, codes)


class JoinedTable(LargeTable):
    """A large table whose pieces have been through `Design.join`."""

    def __init__(self, table: LargeTable, design: Design) -> None:
        vars(self).update(vars(table))
        self.heading, self._table, self._design = design.join(table.heading), table, design

    def each(self, work: Callable[[Table, int], Result]) -> Iterator[Result]:
        return self._table.each(lambda piece, number: work(self._design.join(piece), number))


def open_sheet(table: Table, by: str | None, samples: TableSource | None) -> tuple[str, Table | None]:
    """Return the `table`'s column of samples, and the sheet, unless `samples` is only the name of that column."""
    if isinstance(samples, str | os.PathLike) and not Path(samples).exists() and (own := table.find(str(samples))):
        return own, None
    sheet = None if samples is None else load_table(samples)
    if by is not None:
        if table.find(by) is None and sheet is not None and sheet.find(by) is not None:
            start = Parameter("by"), f" names the column of the samples, and {quoted(by)} is one of their sheet. "
            raise InputError(*start, Parameter("compare", by), " compares its groups.")
        return table.require(by, Parameter("by")), sheet
    if table.file_column is not None:
        return table.file_column, sheet
    keys = [] if sheet is None else [cells.name for cells in sheet.frame if cells.n_unique() == len(cells)]
    for name in (*keys, *_SAMPLE_COLUMNS):
        if (own := table.find(name)) is not None:
            return own, sheet
    raise InputError(
        "Conditions are compared over samples, such as files, donors or runs, and never over single rows. ",
        *("Give a file for each sample, or name their column with ", Parameter("by"), "."),
    )


def _find_constant_columns(table: Table, codes: np.ndarray) -> pl.DataFrame:
    """Return the columns that have one value in each sample, apart from empty cells, with a row for each sample."""
    samples = pl.Series("sample", codes)
    constant = []
    for name in table.names:
        cells = table.cells(name)
        if cells.dtype.is_float() and cells.head(10_000).n_unique() > codes.max() + 2:
            continue
        pairs = pl.DataFrame([samples, as_text(cells)]).filter(samples >= 0).unique().sort("sample", "text")
        spellings = pairs.with_columns(key=pl.col("text").str.strip_chars().str.to_lowercase().replace("", None))
        values = spellings.group_by("sample", maintain_order=True).agg(
            pl.col("text").filter(pl.col("key").is_not_null()).first(), pl.col("key").drop_nulls().n_unique()
        )
        if (values["key"] <= 1).all():
            constant.append(values["text"].alias(name))
    return pl.DataFrame(constant)


def _find_sheet_rows(sheet: Table, samples: Sequence[str]) -> tuple[str, list[int]]:
    """Return the sheet's column that names the `samples`, and the row of each. A file may go by its stem."""

    def spell_in_full(name: str) -> str:
        return match_key(level_text(name)).replace("\\", "/").removeprefix("./")

    def spell_stem(name: str) -> str:
        return _ENDING.sub("", spell_in_full(name).rpartition("/")[2])

    def match(column: str, spell: Callable[[str], str]) -> tuple[str, list[list[int]]]:
        rows_by_name = group_indices([cell and spell(cell) for cell in as_text(sheet.cells(column))])
        return column, [rows_by_name.get(spell(sample), []) for sample in samples]

    has_distinct_stems = len({*map(spell_stem, samples)}) == len(samples)
    spellings = [spell_in_full, spell_stem] if has_distinct_stems else [spell_in_full]
    columns = sorted(sheet.names, key=lambda name: name_key(name) not in _SAMPLE_COLUMNS)
    key, found = max(
        (match(column, spell) for column in columns for spell in spellings), key=lambda pair: sum(map(bool, pair[1]))
    )
    if absent := [quoted(sample) for sample, rows in zip(samples, found, strict=True) if not rows]:
        where = f"Its column {quoted(key)} has the others." if any(found) else "None of its columns has these names."
        raise InputError(f"The sample sheet lacks {listed(absent, 5)}. {where}")
    for sample, rows in zip(samples, found, strict=True):
        if len(rows) > 1 and sheet.frame[rows].n_unique() > 1:
            raise InputError(
                f"The sample sheet lists {quoted(sample)} in {sheet.places(np.array(rows))}, which differ."
            )
    return key, [rows[0] for rows in found]


def _spell_keys(cells: pl.Series) -> list[str]:
    return [match_key(level_text(cell or "")) for cell in as_text(cells)]


def _put_reference_first(conditions: Factor, reference: str | None) -> Factor:
    """Without a `reference`, take the condition that is named as a control is, or else the first by name."""
    keys = [*map(match_key, conditions.levels)]
    if reference is None:
        first = next((i for i, key in enumerate(keys) if _CONTROL.fullmatch(key)), 0)
    elif match_key(str(reference)) in keys:
        first = keys.index(match_key(str(reference)))
    else:
        names = listed([*map(quoted, conditions.levels)])
        raise InputError(Parameter("reference", reference), f" is not among the conditions, which are {names}.")
    order = sorted(range(len(keys)), key=lambda i: i != first)
    codes = np.append(np.argsort(order), -1)[conditions.codes]
    return Factor(conditions.name, tuple(conditions.levels[i] for i in order), codes)
