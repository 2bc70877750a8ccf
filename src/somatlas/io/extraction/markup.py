"""HTML, by the Lexbor parser. It only parses: nothing is fetched, and no script runs."""

import re
from contextlib import suppress

from selectolax.lexbor import LexborHTMLParser

from somatlas.io.extraction.content import Content, make_content

_UNSEEN = "script, style, title, template, noscript, iframe, object, svg, select, nav, [hidden], [role=navigation]"
_BLOCKS = (
    "p, div, br, hr, li, dt, dd, tr, h1, h2, h3, h4, h5, h6, pre, table, caption, blockquote, address, figcaption, "
    "article, section, aside, header, footer, main, summary, center"
)
_QUOTED_REPLIES = "blockquote[type=cite], .gmail_quote, .yahoo_quoted, .moz-cite-prefix"
_HIDING = re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*hidden")
_CSS_BLOCK = re.compile(r"[^{}]*[{}]")
_SIMPLE_SELECTOR = re.compile(r"(?a)[a-z]*[.#][A-Za-z_][\w-]*")
_LINE_END = "\u2029"  # stands for a line's end while the source's own white space is collapsed


def read_html(data: bytes) -> Content:
    """Return a page's text, and the fields in its head. Its encoding is the declared one, or else UTF-8 or cp1252."""
    page = LexborHTMLParser(_decode(data))
    heading = page.css_first("title") or page.css_first("h1")
    stated = {
        (tag.attributes.get("name") or tag.attributes.get("property") or "").lower(): tag.attributes.get("content")
        for tag in page.css("meta")
    }
    date = stated.get("date") or stated.get("article:published_time") or stated.get("dcterms.date")
    title = heading.text() if heading else None
    return make_content(_extract_text(page), title, stated.get("author"), date)


def extract_visible_text(markup: str) -> str:
    """Return what a browser shows of some HTML, with a line for each paragraph, and without menus and quoted replies.

    >>> extract_visible_text("<style>p {color: red}</style><p>Late <b>har</b>vest<!-- draft --><p hidden>Buy<p>Rain")
    'Late harvest\\nRain'
    """
    return _extract_text(LexborHTMLParser(markup))


def _decode(data: bytes) -> str:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return data.decode("utf-16", "replace")
    declared = re.search(rb"""(?i)<meta[^>]+charset=["']?([\w-]+)""", data[:4096])
    for encoding in ("utf-8-sig", declared[1].decode() if declared else "cp1252"):
        with suppress(UnicodeError, LookupError):
            return data.decode("cp1252" if encoding.lower() == "iso-8859-1" else encoding)
    return data.decode("cp1252", "replace")


def _extract_text(page: LexborHTMLParser) -> str:
    if (body := page.body) is None:
        return ""
    hidden = [selector for sheet in page.css("style") for selector in _find_hidden_selectors(sheet.text())]
    _remove(page, ", ".join([_UNSEEN, *hidden]))
    for element in reversed(body.css("[style]")):
        if _HIDING.search(element.attributes["style"] or "") and element.tag != "body":
            element.decompose()
    for element in body.css(_BLOCKS):
        element.insert_before(_LINE_END)
        element.insert_after(_LINE_END)
    for element in body.css("td, th, button, label"):
        element.insert_after(" ")
    whole = body.text()
    _remove(page, _QUOTED_REPLIES)
    own = body.text()
    lines = (" ".join(line.split()) for line in (own if own.strip() else whole).split(_LINE_END))
    return "\n".join(filter(None, lines))


def _remove(page: LexborHTMLParser, selector: str) -> None:
    """Remove the inner elements first, since an element's removal frees all that it holds."""
    for element in reversed(page.css(f"body :is({selector})")):
        element.decompose()


def _find_hidden_selectors(sheet: str) -> list[str]:
    """Return the plain class and id selectors that a style sheet hides, outside of blocks such as @media."""
    selectors: list[str] = []
    enclosing: list[str] = []
    for piece in _CSS_BLOCK.findall(sheet[: sheet.rfind("}") + 1]):
        if piece.endswith("{"):
            enclosing.append(piece[:-1])
        elif enclosing:
            names = map(str.strip, enclosing.pop().split(","))
            if not enclosing and _HIDING.search(piece):
                selectors += filter(_SIMPLE_SELECTOR.fullmatch, names)
    return selectors
