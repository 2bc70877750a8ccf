"""The reader of each format. Run as a module, this is a worker: it answers each line of JSON with another."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple

from somatlas.errors import InputError
from somatlas.io.extraction.content import Content

MAX_FILE_BYTES, MAX_CHARACTERS = 2**28, 10_000_000


class DocumentFormat(NamedTuple):
    """A format's `name` in messages, its reader as "module:function", and the `library` that needs the extra."""

    name: str
    reader: str
    library: str | None = None


_HTML = DocumentFormat("HTML", "markup:read_html")
FORMATS = {
    ".pdf": DocumentFormat("PDF", "pdf:read_pdf", "pypdfium2"),
    ".docx": DocumentFormat("Word", "office:read_word", "docx"),
    ".pptx": DocumentFormat("PowerPoint", "office:read_slides", "pptx"),
    ".html": _HTML,
    ".htm": _HTML,
    ".xhtml": _HTML,
    ".eml": DocumentFormat("e-mail", "mail:read_message"),
    ".mbox": DocumentFormat("mbox", "mail:read_boxed_message"),
}


def extract(path: str, start: int, stop: int) -> Content:
    """Read the document in these bytes of a file. Whatever goes wrong becomes its `fault`."""
    file_format = FORMATS[Path(path).suffix.lower()]
    if stop - start > MAX_FILE_BYTES:
        return Content("", {}, f"It is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    try:
        with open(path, "rb") as file:
            file.seek(start)
            data = file.read(stop - start)
    except OSError as error:
        return Content("", {}, f"{error.strerror}.")
    read: Callable[[bytes], Content] = resolve_name(f"{__package__}.{file_format.reader}")
    try:
        content = read(data)
    except InputError as error:
        return Content("", {}, str(error))
    except Exception:  # the libraries raise errors of any kind for a damaged file
        return Content("", {}, f"It is damaged, or is no {file_format.name} file." if data else "It is empty.")
    if len(content.text) > MAX_CHARACTERS:
        return Content("", content.fields, f"It has more than the limit of {MAX_CHARACTERS:,} characters.")
    return content


if __name__ == "__main__":
    for line in sys.stdin:
        sys.stdout.write(json.dumps(extract(*json.loads(line))) + "\n")
        sys.stdout.flush()
