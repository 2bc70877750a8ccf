"""A file to its bytes, and those to text."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path

import chardet
import polars as pl

from somatlas.errors import InputError, Message, Parameter
from somatlas.io.tables import limits

# With cp1250, cp1257 or cp949 too, some tables in cp1252 are misread: benchmarks/text_encodings.py measures it.
ENCODINGS = [
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"),
    *("cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "euc_kr", "big5"),
]
GZIP_START = b"\x1f\x8b"

ByteStream = io.BufferedReader | gzip.GzipFile


@contextmanager
def name_file_in_errors(path: Path) -> Iterator[None]:
    """Name the file in any error about its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot read {path}. ", error.message) from error


@contextmanager
def open_bytes(path: Path) -> Iterator[ByteStream]:
    """Yield a stream of the file's bytes, which unpacks them if they are gzipped."""
    try:
        with path.open("rb") as file:
            if file.peek(2).startswith(GZIP_START):
                yield gzip.GzipFile(fileobj=file if file.seekable() else io.BytesIO(file.read()))
            else:
                yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"It is a damaged gzip file ({error}).") from error


def read_all(stream: ByteStream) -> bytes:
    """Read a whole stream, unless it cannot fit in memory."""
    if isinstance(stream, gzip.GzipFile):
        while stream.read(2**24):  # measured first, so that a runaway file is never held in memory
            limits.check_unpacked(stream.tell())
        limits.check_reading(stream.tell())
        stream.seek(0)
    else:
        limits.check_reading(os.fstat(stream.fileno()).st_size)
    return stream.read()


def read_bytes(path: Path) -> bytes:
    """Return all the bytes of a file, which may be gzipped."""
    with open_bytes(path) as stream:
        return read_all(stream)


class TextDecoder:
    """Turns a file's bytes into text. Without an `encoding`, the first chunk that is not ASCII shows it.

    `code_page` is that of an earlier file from the same source, and is taken for any text that is not Unicode.
    """

    def __init__(self, encoding: str | None = None, code_page: str | None = None) -> None:
        self.encoding, self._code_page = encoding, code_page
        self.notes: list[str] = []

    def decode_lines(self, chunks: Iterable[bytes]) -> Iterator[str]:
        """Yield blocks of whole lines, one for each chunk in which a line ends."""
        decoder = _make_decoder(self.encoding or "utf-8")
        rest, n_bytes = "", 0
        for chunk, following in pairwise(chain(chunks, [b""])):
            if self.encoding is None and (b"\0" in chunk or not chunk.isascii()):  # UTF-16 has zero bytes
                self._detect(chunk, following)
                decoder = _make_decoder(self.encoding or "utf-8")
            try:
                text = decoder.decode(chunk, final=not following)
            except UnicodeError as error:
                raise InputError(
                    f"It is not {self.encoding or 'UTF-8'} text: byte {n_bytes + getattr(error, 'start', 0):,} does "
                    "not fit. If it is text, name its encoding, as in ",
                    Parameter("encoding", "cp1250"),
                    ".",
                ) from error
            text = rest + text if n_bytes else text.removeprefix("\ufeff")
            text = text if following else text.removesuffix("\x1a")  # with which DOS programs end a file
            n_bytes += len(chunk)
            # A last carriage return may be half of a line's end.
            end = (text.rfind("\n") + 1 or text.rfind("\r", 0, -1) + 1) if following else len(text)
            rest = text[end:]
            limits.check_line(len(rest))
            if end:
                yield text[:end]

    def _detect(self, chunk: bytes, following: bytes) -> None:
        content = chunk + following[:1]  # a byte beyond max_bytes tells chardet that the last character may be cut
        guess = chardet.detect(content, max_bytes=len(chunk), include_encodings=ENCODINGS, compat_names=False)
        match guess["encoding"]:
            case str(name) if name.startswith("utf"):
                self.encoding = name
            case str(name) if not chunk.isascii():
                self.encoding = self._code_page or name
                advice = Message("If letters look wrong, pass ", Parameter("encoding"), ".")
                self.notes.append(Message(f"Read the text as {self.encoding}. ", advice))


def decode(content: bytes, encoding: str | None = None, table: bool = True) -> tuple[str, list[str]]:
    """Return the text, and a note if its encoding was a guess. Only a `table` may not be empty."""
    decoder = TextDecoder(encoding)
    text = "".join(decoder.decode_lines([content]))
    if table and (not text or text.isspace()):
        raise InputError("It is empty.")
    return text, decoder.notes


def split_lines(text: str) -> pl.Series:
    """Split text at each kind of line end. The last line needs none."""
    return pl.Series([with_line_feeds(text).removesuffix("\n")]).str.split("\n").explode(empty_as_null=False)


def with_line_feeds(text: str) -> str:
    """Return the text with a line feed for each kind of line end."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _make_decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        b"0000".decode(encoding, "replace")  # refuses codecs that make no text, such as zlib
    except (LookupError, ValueError) as error:
        raise InputError(Parameter("encoding", encoding), " is unknown. Try utf-8, utf-16 or cp1252.") from error
    return codecs.getincrementaldecoder(encoding)()
