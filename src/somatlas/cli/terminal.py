"""Results to stdout, and notes and errors to stderr. No text from a file can give the terminal an order."""

import errno
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Literal

import typer
from typer.core import TyperCommand

from somatlas.cli.flags import spell_flags
from somatlas.errors import InputError, Message

# Control characters, and the marks that reverse the direction of the text after them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MAX_NOTES = 12
_READER_GONE = 141  # what a shell reports for a program whose pipe was closed
_MISTAKE, _BUG = 2, 70  # the second is EX_SOFTWARE
_running_command: ContextVar[TyperCommand | None] = ContextVar("running_command", default=None)


@contextmanager
def running(command: TyperCommand) -> Iterator[None]:
    """The context of a command, in which errors are reported and messages name its flags."""
    token = _running_command.set(command)
    try:
        with report_mistakes():
            yield
    finally:
        _running_command.reset(token)


def spell(text: str) -> str:
    """Return `text` with each parameter that it names as the running command's flag."""
    return spell_flags(text, _running_command.get())


def printable(line: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], line)


def replace_closed_streams() -> None:
    """Python has None for a stream that was closed before the start, which few libraries expect."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115


def say(*lines: str) -> None:
    """Print results."""
    with _handle_write_errors():
        _write(lines, "stdout")


def write_blocks(blocks: Iterable[bytes]) -> None:
    """Print results that come as blocks of whole lines. A file or a pipe gets their very bytes."""
    for block in blocks:
        if sys.stdout.isatty():
            say(*block.decode().removesuffix("\n").split("\n"))
            continue
        with _handle_write_errors():
            left = memoryview(block)
            while left:  # an unbuffered stream may take a part
                left = left[sys.stdout.buffer.write(left) :]
            sys.stdout.flush()


def note(*lines: str) -> None:
    """Print what the run did or guessed. The run goes on if nobody listens."""
    try:
        _write(lines, "stderr")
    except OSError:
        _silence(2)


def note_columns(treatments: Sequence[tuple[str, str]], notes: Sequence[str]) -> None:
    """Print what was done with the columns, and as many of the notes as fit on a screen with that."""
    note(*(Message(how, ": ", names) for how, names in treatments))
    if len(notes) > _MAX_NOTES + 1:
        notes = [*notes[:_MAX_NOTES], f"There are {len(notes) - _MAX_NOTES:,} more notes, which --json lists."]
    note(*notes)


def align_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lay out a table, with its first column to the left and the others to the right."""
    from rich.cells import cell_len, set_cell_size

    rows = [list(map(printable, row)) for row in rows]
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([set_cell_size(title, first), *map(str.rjust, cells, widths)]).rstrip() for title, *cells in rows]


@contextmanager
def report_mistakes() -> Iterator[None]:
    """Turn an error that the user can mend into one line and exit status 2, and a warning into a note."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {_spell_exception(message)}")
            yield
    except (InputError, OSError, MemoryError, ImportError) as error:
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        else:
            message = " ".join(_spell_exception(error).splitlines()) or "There is not enough memory."
        note(f"Error: {message}")
        sys.exit(_MISTAKE)


@contextmanager
def report_bugs() -> Iterator[None]:
    """Print the traceback of any other error, say that it is not the user's, and exit with a status of its own."""
    try:
        yield
    except Exception as error:
        note(*"".join(traceback.format_exception(error)).splitlines())
        note("This is a bug in somatlas, and not a mistake of yours. Please report it, with the lines above.")
        sys.exit(_BUG)


def _spell_exception(error: BaseException | str) -> str:
    """An exception or a warning keeps a `Message` as its only argument."""
    arguments = error.args if isinstance(error, BaseException) else (error,)
    return spell(arguments[0]) if len(arguments) == 1 and isinstance(arguments[0], Message) else str(error)


@contextmanager
def _handle_write_errors() -> Iterator[None]:
    """End quietly if the reader has stopped, as head does, and with a message if the output cannot be stored."""
    try:
        yield
    except OSError as error:
        _silence(1)
        if isinstance(error, BrokenPipeError) or (os.name == "nt" and error.errno == errno.EINVAL):
            raise typer.Exit(_READER_GONE) from error
        raise OSError(f"Cannot write to stdout: {error.strerror}.") from error


def _silence(descriptor: int) -> None:
    """Python would try the failed write again at exit, and complain."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


def _write(lines: Iterable[str], name: Literal["stdout", "stderr"]) -> None:
    stream = typer.get_text_stream(name, errors="backslashreplace")  # UTF-8, where the locale claims only ASCII
    stream.write("".join(printable(spell(line)) + "\n" for line in lines))
    stream.flush()
