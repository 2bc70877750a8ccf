"""A command's folder of results: which files it holds, how they are written, and what is then printed."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

import typer

from somatlas.cli import terminal
from somatlas.cli.compiling import announce_compiling
from somatlas.cli.options import Format
from somatlas.io.output.folder import OutputFolder
from somatlas.io.words import listed

if TYPE_CHECKING:
    import polars as pl

    from somatlas.atlas.base import TableModel
    from somatlas.atlas.base_atlas import BaseAtlas
    from somatlas.atlas.estimator import Atlas
    from somatlas.atlas.streaming.writer import RowWriter
    from somatlas.fields.arrays.patterns import PatternMap

MODEL, QUERY = "model.somatlas", "segments.sql"
COMPARISON = ("comparison", "comparison_medians", "sample_medians")  # tables
_SHOWN_SHIFTS = 12
_LONGEST_TITLE = 50  # characters
Writer = Callable[[Path], object]
_LONG_TABLES = ("rows", "units", "nodes", "demand", "flows")  # the last sheets of a workbook


@dataclass(frozen=True)
class TableWriter:
    """Writes a table as a file of its own. A workbook takes its frames instead."""

    file_format: Format
    write_plain: Callable[..., object]
    make_frames: Callable[[], Iterable["pl.DataFrame"]]

    @classmethod
    def of(cls, frame: "pl.DataFrame", file_format: Format, typed: bool = True) -> Self:
        """Unless the `frame` is `typed`, its text columns may be numbers read from text."""
        from somatlas.io.output.write import restore_types, write_frame

        return cls(file_format, partial(write_frame, frame, typed=typed), lambda: [restore_types(frame, typed)])

    @classmethod
    def of_stream(cls, rows: "RowWriter", file_format: Format) -> Self:
        return cls(file_format, rows.write, rows.make_frames)

    def __call__(self, target: Path) -> None:
        if self.file_format is Format.xlsx:
            _write_sheets({"rows": self}, target)
        else:
            self.write_plain(target, file_format=self.file_format)


class ResultFiles(NamedTuple):
    """The files of a command, beside its model. Each but the page may be absent from a run."""

    suffix: str  # of the folder's name
    page: str
    tables: tuple[str, ...]
    others: tuple[str, ...] = ()  # glob patterns

    def name_table(self, table: str, file_format: Format) -> str:
        """Return the file that holds a table. A workbook holds them all, and is named as the page is."""
        return f"{Path(self.page).stem if file_format is Format.xlsx else table}.{file_format}"

    def patterns(self) -> list[str]:
        return [self.page, *(self.name_table(table, each) for table in self.tables for each in Format), *self.others]


_FILES = {
    "map": ResultFiles(
        "map",
        "atlas.html",
        ("rows", "units", "clusters", "drivers", "groups", "timeline", *COMPARISON),
        (QUERY, "fcs/*.fcs", "cells.h5ad", "atlas-texts/*.js"),
    ),
    "patterns": ResultFiles("map", "atlas.html", ("rows", "units", "shapes"), ("patterns.nc",)),
    "scene": ResultFiles("map", "atlas.html", ("units", "clusters"), ("clusters.tif", "units.tif", "distances.tif")),
    "tree": ResultFiles(
        "tree", "tree.html", ("rows", "nodes", "clusters", "drivers", "groups"), (QUERY, "tree-texts/*.js")
    ),
    "relocate": ResultFiles(
        "plan", "plan.html", ("sites", "moves", "demand", "flows"), ("sites.geojson", "moves.geojson")
    ),
    "forecast": ResultFiles("forecast", "forecast.html", ("forecast", "predictions", "errors", "trials")),
    "study": ResultFiles("study", "study.html", ("results", "alternatives", "sweep", "runs")),
}


class Results:
    """The results of the running command, by its ``--out``, ``--format``, ``--force`` and ``--json``.

    A folder that will not do is refused at once, before any long work. The first of the `sources` gives it its
    default name. Neither they nor the `other_inputs` are ever replaced. Only some runs write the `optional` tables.
    A `kind` of input may have other files than its command's.
    """

    def __init__(
        self,
        context: typer.Context,
        sources: Sequence[Path],
        other_inputs: Iterable[Path | None] = (),
        optional: Sequence[str] = (),
        kind: str | None = None,
    ) -> None:
        given, self.files = context.params, _FILES[kind or context.info_name or ""]
        self.file_format, self._as_json = Format(given["file_format"]), given["as_json"]
        self.title = _make_title(sources)
        out = given["out"] or f"{_find_stem(sources[0])}-{self.files.suffix}"
        inputs = [*sources, *filter(None, other_inputs)]
        self.folder = OutputFolder(out, inputs=inputs, force=given["force"], source=sources[0])
        if not given["out"]:  # only the stem led here
            self.folder.check_source()
        self.folder.check([self.files.page, MODEL])
        self.expect(*(table for table in self.files.tables if table not in optional))
        context.with_resource(announce_compiling())

    def expect(self, *tables: str) -> None:
        """Raise now if these tables could not be written later."""
        self.folder.check(self.files.name_table(table, self.file_format) for table in tables)

    def expect_rows(self, n_columns: int) -> None:
        """Raise now if rows of this width could not be written later."""
        if self.file_format is Format.xlsx:
            from somatlas.io.output.excel import check_sheet_width

            check_sheet_width("rows", n_columns)

    def table(self, frame: "pl.DataFrame", typed: bool = True) -> TableWriter:
        return TableWriter.of(frame, self.file_format, typed)

    def write(
        self,
        model: "TableModel | PatternMap",
        page: str,
        others: Mapping[str, Writer] | None = None,
        **tables: TableWriter,
    ) -> None:
        """Write all the files or none. A table that is not among `tables` is the `model`'s attribute, as ``units_``."""
        writers: dict[str, Writer] = {self.files.page: partial(Path.write_bytes, data=page.encode())}
        present = {
            name: tables.get(name) or self.table(getattr(model, f"{name}_"))
            for name in self.files.tables
            if name in tables or getattr(model, f"{name}_") is not None
        }
        if self.file_format is Format.xlsx:
            sheets = dict(sorted(present.items(), key=lambda entry: entry[0] in _LONG_TABLES))
            writers[self.files.name_table("", Format.xlsx)] = partial(_write_sheets, sheets)
        else:
            writers |= {self.files.name_table(name, self.file_format): table for name, table in present.items()}
        writers |= {MODEL: model.save, **(others or {})}
        # What is left of an earlier run would not match the new tables, be it this command's or one's that shares some.
        related = (files for files in _FILES.values() if set(files.tables) & set(self.files.tables))
        earlier = [name for files in related for pattern in files.patterns() for name in self.folder.written(pattern)]
        self.folder.write(writers, superseded=earlier)
        self._written = [str(self.folder.path / name) for name in writers]

    def report(
        self, model: "TableModel | PatternMap", lines: Callable[[], Iterable[str]], contents: str, **more: object
    ) -> None:
        """Print the `lines` and the page's `contents`, or as JSON the `model`'s summary and `more`."""
        if self._as_json:
            notes = [*map(terminal.spell, model.notes_)]
            summary = model.summary_ | more | {"page": contents, "notes": notes, "files": self._written}
            terminal.say(*json.dumps(summary, indent=2).splitlines())
        else:
            wrote = f"Wrote {len(self._written)} files. Open {self._written[0]} in a browser."
            terminal.say(*lines(), "", contents, wrote)


def prepare_query(atlas: "BaseAtlas") -> tuple[dict[str, Writer], dict[str, float]]:
    """Return the writer of segments.sql, and the summary's entry on it. Documents have neither."""
    if (query := atlas._make_query()) is None:
        return {}, {}
    return {QUERY: partial(Path.write_bytes, data=query.text.encode())}, {"sql_agreement": query.agreement}


def name_clusters(atlas: "BaseAtlas") -> dict[int, str]:
    """Return each cluster's name: the user's, or else its own."""
    return {k: atlas.cluster_names_[k] or name for k, name in atlas.clusters_.select("som_cluster", "name").rows()}


def format_findings(atlas: "BaseAtlas") -> list[str]:
    """Return the lines on the label or the target in each cluster, and on the target's drivers."""
    from somatlas.atlas.view.findings import make_findings

    assert atlas._report is not None
    if (findings := make_findings(atlas._report, atlas.summary_, name_clusters(atlas), holds_rows=True)) is None:
        return []
    rows = [[f"{row.number:>3}  {row.name}", *row.cells] for row in findings.rows]
    lines = ["", *terminal.align_table([[findings.title, *findings.headings], *rows])]
    lines += [findings.overall] if findings.overall else []
    if drivers := [[driver.title, driver.importance] for driver in findings.drivers]:
        lines += ["", *terminal.align_table([["Driver", "Importance"], *drivers])]
    return lines


def format_comparison(atlas: "Atlas") -> list[str]:
    """Return the lines on the conditions: each cluster's abundance, and the medians that differ most."""
    if (comparison := atlas._comparison) is None:
        return []
    from somatlas.atlas.compare.view import tabulate_abundance, tabulate_shifts

    tables = tabulate_abundance(comparison), tabulate_shifts(comparison, _SHOWN_SHIFTS)
    lines = [line for table in tables if len(table) > 1 for line in ["", *terminal.align_table(table)]]
    return ["", *comparison.describe(), *lines]


def _write_sheets(tables: Mapping[str, TableWriter], target: Path) -> None:
    from somatlas.io.output.excel import write_workbook

    write_workbook({name: table.make_frames() for name, table in tables.items()}, target)


def _make_title(files: Sequence[Path]) -> str:
    """List the first three files, or only the first if their names are long."""
    names = [(file.resolve() if file.is_dir() else file).name for file in files]
    return listed(names, 3 if len(listed(names, 3)) <= _LONGEST_TITLE else 1)


def _find_stem(file: Path) -> str:
    """Return the name of a folder, or of a file without its ending and that of its compression."""
    if file.is_dir():
        return file.resolve().name
    return (file.with_suffix("") if file.suffix.lower() in (".gz", ".bz2", ".xz") else file).stem
