"""Documents as a table, with a row for each: from folders, text files or a list of strings."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isnan
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from somatlas.errors import InputError, Message, Parameter
from somatlas.io.read import list_paths, read_table
from somatlas.io.tables import limits
from somatlas.io.tables.decoding import decode, read_bytes
from somatlas.io.tables.parquet import is_parquet_folder
from somatlas.io.tables.schema import ReadOptions
from somatlas.io.tables.table import Table, as_table, printable
from somatlas.io.words import counted, listed, quoted

SUFFIXES = (".txt", ".md", ".markdown")
FILE, FOLDER, TITLE, TEXT = "file", "folder", "title", "text"
_FILE_NAME = re.compile(
    r"(?i).*\.(csv|tsv|txt|md|xlsx?|parquet|jsonl?|ndjson|data?|lrn|gz|arff|z?sav|dta|sas7bdat|xpt|tab)"
)
_FRONT_MATTER = re.compile(r"---\n((?:[\w-]+:.*\n)(?:.*\n){0,200}?)---\n")
_STATED_TITLE = re.compile(r"""(?m)^title: *["']?(.*?)["']?$""")
_HEADING = re.compile(r"\s*(?:#{1,6}[ \t]+(\S.*)|(\S.*)\n={3,} *(?:\n|$))")
# Links, code, bold type, and the marks that may close a heading.
_DECORATION = re.compile(r"!?\[([^][]*)\]\([^()]*\)|`([^`]+)`|\*\*([^*]+)\*\*| +#+ *$| +\{#[\w-]+\}")


@dataclass
class Documents(Table):
    """A table that was not given as one, so that its `TITLE` and `TEXT` need not be named."""

    def place(self, row: int) -> str:
        return quoted(self.frame[FILE][int(row)]) if FILE in self.frame.columns else f"document {row + 1}"


def are_documents(source: Any) -> bool:
    """Whether `source` can only be documents: a folder, Markdown files or strings. A .txt file may be a table."""
    if isinstance(source, Documents) or _are_strings(source):
        return True
    return any(
        not is_parquet_folder(path) if path.is_dir() else path.suffix.lower() in SUFFIXES[1:]
        for path in list_paths(source)
    )


def load_documents(source: Any, text: Sequence[str], **reading: Unpack[ReadOptions]) -> Table:
    """Return the documents in folders, in text files, in a table with the columns `text`, or in a list of strings.

    `reading` are the options of `read_table`.
    """
    if _are_strings(source):
        return Documents(pl.Series(TEXT, [*map(_as_text, source)], pl.String).to_frame())
    if isinstance(source, list | tuple) and not source:
        raise InputError("There are no documents.")
    if isinstance(source, str) and " " in source and not _is_path(source):
        raise InputError(f"There is no file or folder {quoted(source)}. If that is a document, put it in a list.")
    if not (paths := list_paths(source)):
        return as_table(source)
    for_tables = [
        option for option, value in reading.items() if value is not None and option not in ("encoding", "layout")
    ]
    if not are_documents(paths) and (for_tables or _is_table(paths[0], text)):
        return read_table(paths, text=text, **reading)
    if for_tables:
        raise InputError(Parameter(for_tables[0]), " applies to tables, not to text files.")
    return read_documents(paths, reading.get("encoding"))


def column_names(*options: Any) -> list[str]:
    """Return the names in options that are each None, a name or several."""
    return [str(name) for one in options if one is not None for name in ([one] if isinstance(one, str) else one)]


def _are_strings(source: Any) -> bool:
    """A list of strings is one of paths if the first could be one, and so could each that has a space."""
    if isinstance(source, pl.Series) or (getattr(source, "ndim", None) == 1):
        return any(isinstance(one, str) for one in source)
    if not (isinstance(source, list | tuple) and source):
        return False
    if not all(isinstance(one, str) for one in source):  # a frame's column as a list has None or NaN for missing values
        return all(isinstance(one, str) or one is None or (isinstance(one, float) and isnan(one)) for one in source)
    return not (_is_path(source[0]) and all(_is_path(one) for one in source if " " in one))


def _is_path(name: str) -> bool:
    return os.path.exists(name) or bool(_FILE_NAME.fullmatch(name))


def _as_text(cell: Any) -> str | None:
    """A number becomes its digits, and anything else but a string is missing."""
    if isinstance(cell, str):
        return printable(cell)
    return str(cell) if isinstance(cell, Real) and not isnan(cell) else None


def _is_table(path: Path, text: Sequence[str]) -> bool:
    """A .txt file is a table if one of the names in `text` is a cell near its top."""
    from somatlas.io.tables.delimited import find_separator_beside

    if path.suffix.lower() not in SUFFIXES:
        return True
    with path.open("rb") as file:  # without its zero bytes, the ASCII in UTF-16 reads as itself
        start = file.read(4096).replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
    return find_separator_beside(text, start.splitlines()) is not None


def read_documents(paths: Sequence[Path], encoding: str | None = None) -> Documents:
    """Read text files, and the .txt and .md files in and below folders. An unreadable one keeps an empty row."""
    faults: list[str] = []
    others: list[Path] = []
    files = dict(_list_files(paths, others, faults))
    if not files:
        hint = " To map a table in it, name that file." * bool(others)
        raise InputError(
            f"There is no .txt or .md file in {listed([*map(quoted, paths)], 3)}.{hint} {' '.join(faults)}".strip()
        )
    limits.check_reading(sum(os.path.getsize(path) for path in files if os.path.isfile(path)))
    rows, guessed, n_read = [], [], 0
    for path, name in files.items():
        try:
            text, guesses = _read_text(path, encoding)
            guessed += [quoted(name)] * bool(guesses)
            n_read += 1
        except (OSError, InputError) as error:
            text = ""
            cause = error.message if isinstance(error, InputError) else f"{error.strerror}."
            faults.append(Message(f"Cannot read {name}. ", cause))
        title, text = _split_title(text)
        # A title is trained on, and its name alone must not place an empty file. A mere number is no title.
        if not title and text.strip() and any(map(str.isalpha, path.stem)):
            title = printable(path.stem)
        rows.append((name, name.rpartition("/")[0] or None, title or None, text))
    if not n_read:
        raise InputError(faults[-1])
    frame = pl.DataFrame(rows, dict.fromkeys((FILE, FOLDER, TITLE, TEXT), pl.String), orient="row")
    notes = faults
    if guessed:
        notes.append(
            Message(f"Read {listed(guessed, 3)} as cp1252. If letters look wrong, pass ", Parameter("encoding"), ".")
        )
    if others:
        names = listed([quoted(path.name) for path in others[:3]], total=len(others))
        notes.append(f"Skipped {counted(len(others), 'file')} other than .txt and .md: {names}.")
    return Documents(frame if frame[FOLDER].count() else frame.drop(FOLDER), notes=notes)


def _list_files(paths: Sequence[Path], others: list[Path], faults: list[str]) -> Iterator[tuple[Path, str]]:
    """Yield each file with its name in the table, in the same order on any system. Hidden ones are passed over."""

    def report(error: OSError) -> None:
        faults.append(f"Cannot read the folder {error.filename}. {error.strerror}.")

    for path in paths:
        if not path.is_dir():
            path.stat()  # a mistyped name is a mistake, not an unreadable document
            if path.suffix.lower() not in SUFFIXES:
                raise InputError(f"{path} is not a .txt or .md file. Map tables and documents in separate runs.")
            yield path, printable(path.name if path.is_absolute() else path.as_posix())
            continue
        start = "" if len(paths) == 1 else f"{path.resolve().name}/"
        for folder, below, names in os.walk(path, onerror=report):
            below[:] = sorted(name for name in below if not name.startswith("."))
            links = (Path(folder, name) for name in below if os.path.islink(Path(folder, name)))
            faults += [f"Skipped {link}, a link to a folder. Name it too to have it read." for link in links]
            for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
                if file.suffix.lower() in SUFFIXES:
                    yield file, printable(start + file.relative_to(path).as_posix())
                else:
                    others.append(file)


def _read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    if path.exists() and not path.is_file():
        raise InputError("It is not a plain file.")  # reading a pipe would never end
    too_long = InputError(f"It has more than the limit of {limits.MAX_CELL_LENGTH:,} characters.")
    if path.stat().st_size > 4 * limits.MAX_CELL_LENGTH:
        raise too_long
    text, notes = decode(read_bytes(path), encoding, table=False)
    if len(text) > limits.MAX_CELL_LENGTH:
        raise too_long
    if "\0" in text:
        raise InputError("It is not text.")
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def _split_title(text: str) -> tuple[str, str]:
    """Return the title in Markdown's front matter or first heading, if any, and the text without the front matter."""
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        if stated := _STATED_TITLE.search(front[1]):
            return stated[1], text
    heading = _HEADING.match(text[:2000])
    title, changed = (heading[1] or heading[2]) if heading else "", 1
    while changed:  # they nest
        title, changed = _DECORATION.subn(r"\1\2\3", title)
    return title.strip(), text
