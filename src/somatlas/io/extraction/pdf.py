"""PDF files, by PDFium. No form is set up, so none of a file's scripts run."""

import re
from contextlib import closing, suppress
from datetime import datetime

from somatlas.errors import InputError
from somatlas.io.extraction.content import LINE_END_HYPHEN, Content, make_content

_DATE = re.compile(r"(?:D:)?(\d{4})(\d\d)(\d\d)(\d\d)?(\d\d)?(\d\d)?")


def read_pdf(data: bytes) -> Content:
    """Return the text of all pages."""
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise InputError("It is locked with a password.") from error
        raise
    with closing(document):
        pages = []
        for page in document:
            with closing(page):
                pages.append(page.get_textpage().get_text_range())
        title, author, created = map(document.get_metadata_value, ("Title", "Author", "CreationDate"))
    # PDFium puts a mark in place of a hyphen that ends a line.
    text = "\n\n".join(pages).replace("\r\n", "\n").replace("\ufffe", LINE_END_HYPHEN).replace("\x02", LINE_END_HYPHEN)
    content = make_content(text, title, author, _parse_date(created))
    return content if content.text else content._replace(fault="It has no text. If it is a scan, it needs OCR first.")


def _parse_date(text: str) -> datetime | None:
    if match := _DATE.match(text):
        with suppress(ValueError):
            year, month, day, hour, minute, second = map(int, match.groups("0"))
            return datetime(year, month, day, hour, minute, second)
    return None
