"""E-mail, by the standard library. Attachments are not read."""

import email
import mmap
import re
from contextlib import suppress
from email.message import EmailMessage, MIMEPart
from email.policy import default
from itertools import pairwise
from pathlib import Path
from typing import cast

from somatlas.errors import InputError
from somatlas.io.extraction.content import Content, make_content
from somatlas.io.extraction.markup import extract_visible_text

_MESSAGE_START = re.compile(rb"(?m)^From .*\n(?=[!-9;-~]+:)")
_ESCAPED_FROM = re.compile(rb"(?m)^>(>*From )")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


def find_messages(mailbox: Path) -> list[tuple[int, int]]:
    """Return the byte span of each message in an mbox file, so that several processes can share them."""
    if not (size := mailbox.stat().st_size):
        return []
    with mailbox.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return list(pairwise([*(match.start() for match in _MESSAGE_START.finditer(data)), size]))


def read_boxed_message(data: bytes) -> Content:
    """Read one message of an mbox file."""
    return read_message(_ESCAPED_FROM.sub(rb"\1", data))


def read_message(data: bytes) -> Content:
    """Return a message's body. Its subject is the title, and its sender the author."""
    message = cast(EmailMessage, email.message_from_bytes(data, policy=default))
    if not message.keys():
        raise InputError("It is not an e-mail: it has no header.")
    parts = (message.get_body([subtype]) for subtype in ("html", "plain"))  # a mail program shows the HTML
    text = next((text for part in parts if part is not None and (text := _extract_text(part)).strip()), "")
    senders = getattr(message["from"], "addresses", ())
    author = senders[0].display_name or senders[0].addr_spec if senders else None
    content = make_content(text, message["subject"], author, getattr(message["date"], "datetime", None))
    return content._replace(fault="It is encrypted.") if message.get_content_type() in _ENCRYPTED else content


def _extract_text(part: MIMEPart) -> str:
    data = cast(bytes, part.get_payload(decode=True))
    text = data.decode("cp1252", "replace")
    for encoding in ("utf-8", part.get_content_charset("utf-8")):  # the last that fits is taken
        with suppress(UnicodeError, LookupError):
            text = data.decode(encoding)
    return extract_visible_text(text) if part.get_content_subtype() == "html" else text.replace("\r\n", "\n")
