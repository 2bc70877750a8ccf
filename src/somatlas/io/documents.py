"""Documents as a table, with a row for each: from folders, files or a list of strings."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from math import isnan
from numbers import Real
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from somatlas.errors import InputError, Message, Parameter
from somatlas.io.extraction.content import Content
from somatlas.io.extraction.formats import FORMATS
from somatlas.io.extraction.hyphens import resolve_hyphens
from somatlas.io.read import list_paths, read_table
from somatlas.io.tables import limits
from somatlas.io.tables.decoding import decode, read_bytes
from somatlas.io.tables.parquet import is_parquet_folder
from somatlas.io.tables.schema import ReadOptions
from somatlas.io.tables.table import Table, as_table, printable
from somatlas.io.words import counted, distinct_names, listed, quoted

_PLAIN_SUFFIXES = (".txt", ".md", ".markdown")
SUFFIXES = (*_PLAIN_SUFFIXES, *FORMATS)
_KINDS = ".txt, .md, .pdf, .docx, .pptx, .html, .eml or .mbox"
FILE, FOLDER, TITLE, TEXT = "file", "folder", "title", "text"
_FILE_NAME = re.compile(
    r"(?i).*\.(csv|tsv|txt|md|xlsx?|parquet|jsonl?|ndjson|data?|lrn|gz|arff|z?sav|dta|sas7bdat|xpt|tab"
    r"|pdf|docx|pptx|eml|mbox)"
)
# What programs and templates put in place of a title or an author.
_PLACEHOLDER = re.compile(
    r"(?i)\(?(untitled|anonymous|unknown|unspecified|python-\w+|word document|powerpoint presentation|slide 1)\)?"
    r"|microsoft \w+ - .*|.*\.(docx?|pptx?|pdf|dvi|indd|tex)"
)
_MAX_FIELDS = 100


@dataclass
class Documents(Table):
    """A table that was not given as one, so that its `TITLE` and `TEXT` need not be named."""

    def place(self, row: int) -> str:
        return quoted(self.frame[FILE][int(row)]) if FILE in self.frame.columns else f"document {row + 1}"


def are_documents(source: Any) -> bool:
    """Whether `source` can only be documents: a folder, files such as PDFs, or strings. A .txt file may be a table."""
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

    if path.suffix.lower() not in _PLAIN_SUFFIXES:
        return True
    with path.open("rb") as file:  # without its zero bytes, the ASCII in UTF-16 reads as itself
        start = file.read(4096).replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
    return find_separator_beside(text, start.splitlines()) is not None


def read_documents(paths: Sequence[Path], encoding: str | None = None) -> Documents:
    """Read files, and those in and below folders. An unreadable one keeps an empty row, and is named in the notes."""
    notes: list[str] = []
    others: list[Path] = []
    files = dict(_list_files(paths, others, notes))
    if not files:
        hint = " To map a table in it, name that file." if others else ""
        where = listed([*map(quoted, paths)], 3)
        raise InputError(f"There is no {_KINDS} file in {where}.{hint} {' '.join(notes)}".strip())
    guessed: list[str] = []
    documents = _read_files(files, encoding, guessed)
    notes += [Message(f"Cannot read {name}. ", content.fault) for _, name, content in documents if content.fault]
    if all(content.fault for _, _, content in documents):
        raise InputError(notes[-1])
    if guessed:
        notes.append(
            Message(f"Read {listed(guessed, 3)} as cp1252. If letters look wrong, pass ", Parameter("encoding"), ".")
        )
    if others:
        names = listed([quoted(path.name) for path in others[:3]], total=len(others))
        notes.append(f"Skipped {counted(len(others), 'file')} other than {_KINDS}: {names}.")
    return Documents(_tabulate(documents), notes=notes)


def _read_files(files: dict[Path, str], encoding: str | None, guessed: list[str]) -> list[tuple[Path, str, Content]]:
    """Return each document's file, name and content. The messages of a mailbox are named by their numbers."""
    from somatlas.io.extraction.markdown import read_text
    from somatlas.io.extraction.workers import Span, extract_all

    _require_libraries(files)
    plain = [path for path in files if path.suffix.lower() in _PLAIN_SUFFIXES and os.path.isfile(path)]
    limits.check_reading(sum(map(os.path.getsize, plain)))
    documents: list[tuple[Path, str, Content | Span]] = []
    for path, name in files.items():
        try:
            if path.exists() and not path.is_file():
                raise InputError("It is not a plain file.")  # reading a pipe would never end
            if path.suffix.lower() in _PLAIN_SUFFIXES:
                text, guesses = _read_text(path, encoding)
                if guesses:
                    guessed.append(quoted(name))
                documents.append((path, name, read_text(text, path.suffix.lower() != ".txt")))
            elif path.suffix.lower() == ".mbox":
                messages = enumerate(_find_messages(path), 1)
                documents += [(path, f"{name}#{number}", Span(str(path), *span)) for number, span in messages]
            else:
                documents.append((path, name, Span(str(path), 0, path.stat().st_size)))
        except (OSError, InputError) as error:
            cause = error.message if isinstance(error, InputError) else f"{error.strerror}."
            documents.append((path, name, Content("", {}, cause)))
    extracted = iter(extract_all([source for _, _, source in documents if isinstance(source, Span)]))
    return [(path, name, next(extracted) if isinstance(own, Span) else own) for path, name, own in documents]


def _require_libraries(files: dict[Path, str]) -> None:
    for suffix, name in {path.suffix.lower(): name for path, name in files.items()}.items():
        if suffix in FORMATS and (library := FORMATS[suffix].library) and find_spec(library) is None:
            raise ImportError(
                f"{FORMATS[suffix].name} files such as {quoted(name)} need the documents extra: "
                "pip install '.[documents]' in a clone of somatlas."
            )


def _find_messages(path: Path) -> list[tuple[int, int]]:
    from somatlas.io.extraction.mail import find_messages

    if not (spans := find_messages(path)):
        raise InputError("It holds no message.")
    return spans


def _tabulate(documents: Sequence[tuple[Path, str, Content]]) -> pl.DataFrame:
    """Return the columns file, folder, title and text, and then the commonest fields. An empty one is left out."""
    paths, names, contents = zip(*documents, strict=True)
    fields = [
        {
            key: value
            for key, value in content.fields.items()
            if path.suffix.lower() not in (".pdf", ".docx", ".pptx") or not _PLACEHOLDER.fullmatch(value)
        }
        for path, content in zip(paths, contents, strict=True)
    ]
    titles = []
    for path, content, own in zip(paths, contents, fields, strict=True):
        title = own.pop(TITLE, None)
        # A title is trained on, so it must not place an unreadable file, nor its name an empty one.
        is_named = content.text.strip() and any(map(str.isalpha, path.stem)) and path.suffix.lower() != ".mbox"
        titles.append(None if content.fault else title or (path.stem if is_named else None))
    folders = [name.rpartition("/")[0] or None for name in names]
    keys = [key for key, _ in Counter(key for own in fields for key in own).most_common(_MAX_FIELDS)]
    columns = [names, folders, titles, [content.text for content in contents]]
    columns += [[own.get(key) for own in fields] for key in keys]
    frame = pl.DataFrame(
        pl.Series(name, [cell and printable(cell) for cell in cells], pl.String)
        for name, cells in zip(distinct_names([FILE, FOLDER, TITLE, TEXT, *map(printable, keys)]), columns, strict=True)
    )
    frame = frame.with_columns(resolve_hyphens(frame[TEXT]))
    if "date" in keys:
        frame = frame.with_columns(_parse_dates(frame["date"]))
    return frame if any(folders) else frame.drop(FOLDER)


def _parse_dates(cells: pl.Series) -> pl.Series:
    """Return dates in ISO's forms as times on their writers' clocks. If any is in another, they all stay text."""
    try:
        return pl.Series(cells.name, [cell and datetime.fromisoformat(cell).replace(tzinfo=None) for cell in cells])
    except ValueError:
        return cells


def _list_files(paths: Sequence[Path], others: list[Path], faults: list[str]) -> Iterator[tuple[Path, str]]:
    """Yield each file with its name in the table, in the same order on any system. Hidden ones are passed over."""

    def report(error: OSError) -> None:
        faults.append(f"Cannot read the folder {error.filename}. {error.strerror}.")

    for path in paths:
        if not path.is_dir():
            path.stat()  # a mistyped name is a mistake, not an unreadable document
            if path.suffix.lower() not in SUFFIXES:
                raise InputError(f"{path} is not a {_KINDS} file. Map tables and documents in separate runs.")
            yield path, printable(path.name if path.is_absolute() else path.as_posix())
            continue
        start = "" if len(paths) == 1 else f"{path.resolve().name}/"
        for folder, below, names in os.walk(path, onerror=report):
            below[:] = sorted(name for name in below if _holds_input(Path(folder, name)))
            links = (Path(folder, name) for name in below if os.path.islink(Path(folder, name)))
            faults += [f"Skipped {link}, a link to a folder. Name it too to have it read." for link in links]
            for file in (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$"))):
                if file.suffix.lower() in SUFFIXES:
                    yield file, printable(start + file.relative_to(path).as_posix())
                else:
                    others.append(file)


def _holds_input(folder: Path) -> bool:
    """A hidden folder does not, nor does one of results, whose page would be read as a document."""
    return not folder.name.startswith(".") and not os.path.exists(folder / "model.somatlas")


def _read_text(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    too_long = InputError(f"It has more than the limit of {limits.MAX_CELL_LENGTH:,} characters.")
    if path.stat().st_size > 4 * limits.MAX_CELL_LENGTH:
        raise too_long
    text, notes = decode(read_bytes(path), encoding, table=False)
    if len(text) > limits.MAX_CELL_LENGTH:
        raise too_long
    if "\0" in text:
        raise InputError("It is not text.")
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes
