"""Users' own lists of words."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from somatlas.errors import InputError
from somatlas.io.tables.decoding import decode, read_bytes

_WORD_FILE = re.compile(r"(?i)[^,]*(\.(txt|csv|lst)|[/\\]\S{3,255})")


def read_stop_words(given: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None) -> list[str]:
    """Return the words of one entry or several. Each is a file, or words with commas or spaces between them."""
    words: list[str] = []
    for entry in [given] if isinstance(given, str | os.PathLike) else [] if given is None else given:
        if isinstance(entry, os.PathLike) or os.path.isfile(str(entry)) or _WORD_FILE.fullmatch(str(entry)):
            entry = re.sub(r"(?m)^[^\S\n]*#(?!\w).*", "", _read_text(Path(entry), "the stop words in"))
        words += str(entry).replace(",", " ").split()
    return sorted(set(words))


def read_word_list(path: Path) -> list[str]:
    """Return the entries between line ends, commas, semicolons or tabs. Lines that start with # or ; are notes."""
    lines = (line for line in _read_text(path, "the word list").splitlines() if not line.startswith(("#", ";")))
    if not (entries := [entry for line in lines for cell in re.split("[,;\t]", line) if (entry := cell.strip('" '))]):
        raise InputError(f"The word list {path} has no words.")
    return entries


def _read_text(path: Path, what: str) -> str:
    try:
        return decode(read_bytes(path), None, table=False)[0]
    except InputError as error:
        raise InputError(f"Cannot read {what} {path}. Save the file as plain text in UTF-8.") from error
