"""A command's folder of results: which files it holds, how they are written, and what is then printed."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import typer

from somatlas.cli import terminal
from somatlas.cli.compiling import announce_compiling
from somatlas.cli.options import Format
from somatlas.io.output.folder import OutputFolder
from somatlas.io.words import listed

if TYPE_CHECKING:
    import polars as pl

    from somatlas.atlas.base import TableModel

MODEL = "model.somatlas"
Writer = Callable[[Path], object]


class ResultFiles(NamedTuple):
    """The files of a command, beside its model. Each but the page may be absent from a run."""

    suffix: str  # of the folder's name
    page: str
    tables: tuple[str, ...]
    others: tuple[str, ...] = ()  # glob patterns

    def patterns(self) -> list[str]:
        return [self.page, *(f"{table}.{ending}" for table in self.tables for ending in Format), *self.others]


_FILES = {
    "map": ResultFiles("map", "atlas.html", ("rows", "units", "clusters", "groups", "timeline"), ("atlas-texts/*.js",)),
    "tree": ResultFiles("tree", "tree.html", ("rows", "nodes", "clusters", "groups"), ("tree-texts/*.js",)),
    "relocate": ResultFiles(
        "plan", "plan.html", ("sites", "moves", "demand"), ("sites.geojson", "moves.geojson", "flows.*")
    ),
    "forecast": ResultFiles("forecast", "forecast.html", ("predictions", "errors", "trials")),
    "study": ResultFiles("study", "study.html", ("results", "alternatives", "sweep", "runs")),
}


class Results:
    """The results of the running command, by its ``--out``, ``--format``, ``--force`` and ``--json``.

    A folder that will not do is refused at once, before any long work. The first of the `sources` gives it its
    default name. Neither they nor the `other_inputs` are ever replaced. Only some runs write the `optional` tables.
    """

    def __init__(
        self,
        context: typer.Context,
        sources: Sequence[Path],
        other_inputs: Iterable[Path | None] = (),
        optional: Sequence[str] = (),
    ) -> None:
        given, self.files = context.params, _FILES[context.info_name or ""]
        self.file_format, self._as_json = Format(given["file_format"]), given["as_json"]
        self.title = listed([(file.resolve() if file.is_dir() else file).name for file in sources], 3)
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
        self.folder.check(f"{table}.{self.file_format}" for table in tables)

    def table(self, frame: "pl.DataFrame", typed: bool = True) -> Writer:
        from somatlas.io.output.write import write_frame

        return partial(write_frame, frame, file_format=self.file_format, typed=typed)

    def write(
        self, model: "TableModel", page: str, others: Mapping[str, Writer] | None = None, **tables: Writer
    ) -> None:
        """Write all the files or none. A table that is not among `tables` is the `model`'s attribute, as ``units_``."""
        writers: dict[str, Writer] = {self.files.page: partial(Path.write_bytes, data=page.encode())}
        for name in self.files.tables:
            if name in tables or (frame := getattr(model, f"{name}_")) is not None:
                writers[f"{name}.{self.file_format}"] = tables.get(name) or self.table(frame)
        writers |= {MODEL: model.save, **(others or {})}
        # What is left of an earlier run would not match the new tables, be it this command's or one's that shares some.
        related = (files for files in _FILES.values() if set(files.tables) & set(self.files.tables))
        earlier = [name for files in related for pattern in files.patterns() for name in self.folder.written(pattern)]
        self.folder.write(writers, superseded=earlier)
        self._written = [str(self.folder.path / name) for name in writers]

    def report(self, model: "TableModel", lines: Callable[[], Iterable[str]], contents: str, **more: object) -> None:
        """Print the `lines` and the page's `contents`, or as JSON the `model`'s summary and `more`."""
        if self._as_json:
            notes = [*map(terminal.spell, model.notes_)]
            summary = model.summary_ | more | {"page": contents, "notes": notes, "files": self._written}
            terminal.say(*json.dumps(summary, indent=2).splitlines())
        else:
            wrote = f"Wrote {len(self._written)} files. Open {self._written[0]} in a browser."
            terminal.say(*lines(), "", contents, wrote)


def _find_stem(file: Path) -> str:
    """Return the name of a folder, or of a file without its ending and that of its compression."""
    if file.is_dir():
        return file.resolve().name
    return (file.with_suffix("") if file.suffix.lower() in (".gz", ".bz2", ".xz") else file).stem
