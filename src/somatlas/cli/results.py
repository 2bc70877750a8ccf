"""A command's folder of results: which files it holds, how they are written, and what is then printed."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import typer

from somatlas.cli import terminal
from somatlas.cli.options import Format
from somatlas.io.output.folder import OutputFolder
from somatlas.io.words import listed

if TYPE_CHECKING:
    import polars as pl

MODEL = "model.somatlas"
Writer = Callable[[Path], object]


class Layout(NamedTuple):
    """The files of a command, beside its model. Each but the page may be absent from a run."""

    suffix: str  # of the folder's name
    page: str
    tables: tuple[str, ...]
    others: tuple[str, ...] = ()  # glob patterns

    def patterns(self) -> list[str]:
        return [self.page, *(f"{table}.{ending}" for table in self.tables for ending in Format), *self.others]


LAYOUTS = {
    "map": Layout("map", "atlas.html", ("rows", "units", "clusters", "groups"), ("atlas-texts/*.js",)),
    "tree": Layout("tree", "tree.html", ("rows", "nodes", "clusters", "groups")),
    "relocate": Layout("plan", "plan.html", ("sites", "moves", "demand"), ("sites.geojson", "moves.geojson")),
    "forecast": Layout("forecast", "forecast.html", ("predictions", "errors", "trials")),
    "study": Layout("study", "study.html", ("results", "alternatives", "sweep", "runs")),
}


class Results:
    """The results of the running command, by its ``--out``, ``--format``, ``--force`` and ``--json``.

    A folder that will not do is refused at once, before any long work. The first of the `files` gives it its default
    name. Neither they nor the `other_inputs` are ever replaced. Only some runs write the `optional` tables.
    """

    def __init__(
        self,
        context: typer.Context,
        files: Sequence[Path],
        other_inputs: Iterable[Path | None] = (),
        optional: Sequence[str] = (),
    ) -> None:
        given, self.layout = context.params, LAYOUTS[context.info_name or ""]
        self.file_format, self._as_json = Format(given["file_format"]), given["as_json"]
        self.title = listed([(file.resolve() if file.is_dir() else file).name for file in files], 3)
        out = given["out"] or f"{_stem(files[0])}-{self.layout.suffix}"
        self.folder = OutputFolder(out, inputs=[*files, *filter(None, other_inputs)], force=given["force"])
        self.folder.check([self.layout.page, MODEL])
        self.expect(*(table for table in self.layout.tables if table not in optional))

    def expect(self, *tables: str) -> None:
        """Raise now if these tables could not be written later."""
        self.folder.check(f"{table}.{self.file_format}" for table in tables)

    def table(self, frame: "pl.DataFrame", typed: bool = True) -> Writer:
        from somatlas.io.output.write import write_frame

        return partial(write_frame, frame, file_format=self.file_format, typed=typed)

    def write(self, model: Any, page: str, others: Mapping[str, Writer] | None = None, **tables: Writer) -> None:
        """Write all the files or none. A table that is not among `tables` is the `model`'s attribute, as ``units_``."""
        writers: dict[str, Writer] = {self.layout.page: partial(Path.write_bytes, data=page.encode())}
        for name in self.layout.tables:
            if name in tables or (frame := getattr(model, f"{name}_")) is not None:
                writers[f"{name}.{self.file_format}"] = tables.get(name) or self.table(frame)
        writers |= {MODEL: model.save, **(others or {})}
        # What is left of an earlier run would not match the new tables, be it this command's or one's that shares some.
        related = (layout for layout in LAYOUTS.values() if set(layout.tables) & set(self.layout.tables))
        earlier = [name for layout in related for pattern in layout.patterns() for name in self.folder.written(pattern)]
        self.folder.write(writers, superseded=earlier)
        self._written = [str(self.folder.path / name) for name in writers]

    def report(self, model: Any, lines: Callable[[], Iterable[str]], **more: Any) -> None:
        """Print the `lines`, or as JSON the `model`'s summary and `more`."""
        if self._as_json:
            summary = model.summary_ | more | {"notes": [*map(terminal.spell, model.notes_)], "files": self._written}
            terminal.say(*json.dumps(summary, indent=2).splitlines())
        else:
            terminal.say(*lines(), "", f"Wrote {len(self._written)} files. Open {self._written[0]} in a browser.")


def _stem(file: Path) -> str:
    """The name of a folder, or of a file without its ending or a .gz after that."""
    if file.is_dir():
        return file.resolve().name
    return (file.with_suffix("") if file.suffix.lower() == ".gz" else file).stem
