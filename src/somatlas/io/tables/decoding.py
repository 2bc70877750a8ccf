"""A file to its bytes, and those to text."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import charset_normalizer
import polars as pl

from somatlas.io.tables import limits
from somatlas.io.words import quoted

# A table has too little prose to tell the legacy encodings apart: among them all, "São" comes out as "Săo".
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]
GZIP_START = b"\x1f\x8b"


def unpacked(path: Path) -> bytes:
    with path.open("rb") as file:
        limits.check_reading(os.fstat(file.fileno()).st_size)
        content = file.read()
    if not content.startswith(GZIP_START):
        return content
    with _gzip_damage_named():
        # Measured first, so that a runaway file is refused without ever being held in memory.
        with gzip.GzipFile(fileobj=io.BytesIO(content)) as stream:
            while stream.read(2**24):
                limits.check_unpacked(stream.tell())
            limits.check_reading(stream.tell())
        return gzip.decompress(content)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Yield a stream of the file's bytes, which unpacks them if they are gzipped."""
    with path.open("rb") as file, _gzip_damage_named():
        yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_START) else file


def decode(content: bytes, encoding: str | None, table: bool = True) -> tuple[str, list[str]]:
    """Return the text, and a note if its encoding was a guess. Only a `table` may not be empty."""
    if encoding is None:
        match, notes = _detect(content, table)
        text = str(match)
    else:
        with _faults_named(encoding):
            text, notes = content.decode(encoding), []
    if table and (not text or text.isspace()):
        raise ValueError("It is empty.")
    return text.removeprefix("\ufeff"), notes


def text_blocks(stream: Any, encoding: str | None, size: int, notes: list[str]) -> Iterator[str]:
    """Yield whole lines, about `size` bytes at a time. The first block that is not ASCII shows the encoding."""
    decoder, rest, done = None if encoding is None else _decoder(encoding), "", 0
    while True:
        content = stream.read(size)
        if decoder is None and not (content.isascii() and (done or b"\0" not in content)):
            content += b"" if b"\0" in content and not done else stream.readline(size)  # whole characters
            match, guessed = _detect(content, table=True)
            encoding = match.encoding.replace("ascii", "utf_8").replace("_", "-")
            decoder = _decoder(encoding)
            notes += guessed
        with _faults_named(encoding, done):
            text = content.decode() if decoder is None else decoder.decode(content, final=not content)
        text, done = rest + text if done else text.removeprefix("\ufeff"), done + len(content)
        # A last carriage return may be half of a line's end.
        end = (text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1) if content else len(text)
        rest = text[end:]
        limits.check_line(len(rest))
        if end:
            yield text[:end]
        if not content:
            return


def lines_of(text: str) -> pl.Series:
    """Split text at each kind of line end. The last line needs none."""
    return pl.Series([with_line_feeds(text).removesuffix("\n")]).str.split("\n").explode(empty_as_null=False)


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _detect(content: bytes, table: bool) -> tuple[charset_normalizer.CharsetMatch, list[str]]:
    match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise ValueError(
            f"It is not {'Parquet, a workbook, or ' * table}text in UTF-8, UTF-16 or cp1252. "
            "If it is text, name its encoding, as in --encoding cp1251."
        )
    if match.encoding.startswith(("utf_", "ascii")):
        return match, []
    return match, [f"Read the text as {match.encoding}. If letters look wrong, pass --encoding."]


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    with _faults_named(encoding):
        b"0000".decode(encoding, "replace")  # refuses codecs that make no text, such as zlib
        return codecs.getincrementaldecoder(encoding)()


@contextmanager
def _faults_named(encoding: str | None, start: int = 0) -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        raise ValueError(f"--encoding {quoted(encoding)} is unknown. Try utf-8, utf-16 or cp1252.") from error
    except UnicodeDecodeError as error:
        raise ValueError(
            f"It is not {encoding} text: byte {start + error.start:,} does not fit. Name its own with --encoding."
        ) from error


@contextmanager
def _gzip_damage_named() -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"It is a damaged gzip file ({error}).") from error
