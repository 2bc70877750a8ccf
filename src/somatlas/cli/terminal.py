"""Results to stdout, and notes and errors to stderr. No text from a file can give the terminal an order."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

import typer

# Control characters, and the marks that reverse the direction of the text after them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(line: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], line)


def say(*lines: str) -> None:
    """Print results."""
    _write(lines, "stdout")


def note(*lines: str) -> None:
    """Print what the run did or guessed."""
    _write(lines, "stderr")


@contextmanager
def mistakes_reported() -> Iterator[None]:
    """Turn an error that the user can mend into one line and exit status 2."""
    try:
        yield
    except (ValueError, OSError, MemoryError, ImportError) as error:
        if isinstance(error, OSError) and error.strerror:
            message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
        else:
            message = " ".join(str(error).splitlines()) or "There is not enough memory."
        note(f"Error: {message}")
        sys.exit(2)


def _write(lines: Iterable[str], name: Literal["stdout", "stderr"]) -> None:
    stream = typer.get_text_stream(name, errors="backslashreplace")  # UTF-8, where the locale claims only ASCII
    stream.writelines(printable(line) + "\n" for line in lines)
    stream.flush()
