"""Word and PowerPoint files, by python-docx and python-pptx.

Their own `text` attributes miss text boxes, tracked insertions, groups and nested tables, so the XML is searched.
"""

import zipfile
from io import BytesIO
from typing import TYPE_CHECKING

from somatlas.errors import InputError
from somatlas.io.extraction.content import Content, make_content

if TYPE_CHECKING:
    from lxml.etree import _Element

_MAX_UNPACKED_BYTES = 2**30
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # the container of encrypted files, and of those from before 2007
_NAMESPACES = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "a": "http://schemas.openxmlformats.org/drawingml/2006/main",
    "p": "http://schemas.openxmlformats.org/presentationml/2006/main",
    "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
}
# Deleted, moved and hidden text, tab stops, and the second copy of a text box, which is there for old programs.
_UNSEEN_IN_WORD = (
    ".//w:del | .//w:moveFrom | .//w:r[w:rPr/w:vanish[not(@w:val='0' or @w:val='false')]] | .//w:tabs | .//mc:Fallback"
)
_UNSEEN_ON_SLIDE = (
    ".//p:sp[p:nvSpPr/p:nvPr/p:ph[@type='ftr' or @type='dt' or @type='sldNum']]"
    " | .//*[*/p:cNvPr[@hidden='1' or @hidden='true']] | .//a:tabLst | .//mc:Fallback"
)
_FIRST_HEADING = "w:p[.//w:t][1][w:pPr/w:pStyle[@w:val='Title' or @w:val='Heading1']]//w:t/text()"
_SEPARATORS = {"p": "\n", "br": "\n", "cr": "\n", "tab": "\t", "noBreakHyphen": "-"}


def read_word(data: bytes) -> Content:
    """Return the body, with its tables, text boxes and footnotes. Headers, footers and comments are left out."""
    import docx
    from docx.oxml import parse_xml

    document = docx.Document(_check_package(data))
    body, about = document.element.body, document.core_properties
    notes = (part for part in document.part.package.iter_parts() if part.partname.endswith("notes.xml"))
    text = "\n".join(_join_text(root, _UNSEEN_IN_WORD) for root in (body, *(parse_xml(part.blob) for part in notes)))
    return make_content(text, "".join(body.xpath(_FIRST_HEADING)) or about.title, about.author, about.created)


def read_slides(data: bytes) -> Content:
    """Return the text of the slides that are shown, without their footers and the speaker's notes."""
    import pptx

    deck = pptx.Presentation(_check_package(data))
    slides = [slide for slide in deck.slides if slide.element.get("show") not in ("0", "false")]
    text = "\n\n".join(_join_text(slide.element, _UNSEEN_ON_SLIDE) for slide in slides)
    heading, about = slides[0].shapes.title if slides else None, deck.core_properties
    return make_content(text, getattr(heading, "text", "") or about.title, about.author, about.created)


def _check_package(data: bytes) -> BytesIO:
    if data.startswith(_COMPOUND_FILE):
        raise InputError("It is locked with a password, or is in the format from before 2007.")
    with zipfile.ZipFile(BytesIO(data)) as package:
        if sum(entry.file_size for entry in package.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to more than the limit of {_MAX_UNPACKED_BYTES / 2**30:g} GiB.")
    return BytesIO(data)


def _join_text(root: "_Element", unseen: str) -> str:
    """Return the text below `root`, a line for each paragraph, after removing the elements at the XPath `unseen`."""
    from lxml.etree import XPath

    for element in XPath(unseen, namespaces=_NAMESPACES)(root):
        element.getparent().remove(element)
    elements = root.iter("{*}t", *(f"{{*}}{name}" for name in _SEPARATORS))
    return "".join(_SEPARATORS.get(element.tag.rpartition("}")[2], element.text or "") for element in elements).strip()
