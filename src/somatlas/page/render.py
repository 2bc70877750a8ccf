"""A `Page` to HTML. The template, the style and the script are real files, and the data travels as JSON."""

import base64
import hashlib
import html
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from somatlas.page.content import ClassPanel, Page, Panel

_SEAL = "<!-- somatlas sha256:{} -->\n"
_BLANK = 255


def render_page(page: Page) -> str:
    """Return the page as one HTML document, whose own policy forbids any request and any other script."""
    template, style, script = (
        files(__package__).joinpath(name).read_text(encoding="utf-8")
        for name in ("atlas.html", "atlas.css", "atlas.js")
    )
    data = {
        "topology": page.topology,
        "positions": _packed(page.positions, "<f4"),
        "clusters": _packed(page.unit_clusters, "<i4"),
        "panels": [_panel_data(panel) for section in page.sections for panel in section.panels],
    }
    policy = (
        f"default-src 'none'; img-src data:; style-src '{_source_hash(style)}'; script-src '{_source_hash(script)}'"
    )
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    text = environment.from_string(template).render(page=page, data=data, style=style, script=script, policy=policy)
    body = text.encode(errors="replace")  # a file's name may hold bytes that are no text
    return body.decode() + _seal(body)


def embed_page(document: str) -> str:
    """Wrap a page for a notebook, in a frame that keeps their styles and scripts apart."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe title="Atlas" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(document)}"></iframe>'


def is_unedited_page(path: Path) -> bool:
    """Whether the file is exactly what `render_page` returned, which its last line vouches for."""
    content = path.read_bytes()
    body = content[: -len(_seal(b""))]
    return content == body + _seal(body).encode()


def _seal(body: bytes) -> str:
    return _SEAL.format(hashlib.sha256(body).hexdigest())


def _source_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _packed(array: np.ndarray, dtype: str) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(array).astype(dtype).tobytes()).decode()


def _bytes(fractions: np.ndarray) -> str:
    return _packed(np.where(np.isnan(fractions), _BLANK, np.round(np.clip(fractions, 0, 1) * (_BLANK - 1))), "u1")


def _panel_data(panel: Panel) -> dict[str, Any]:
    if isinstance(panel, ClassPanel):
        # Only the classes that win a unit go into the page, those that win most first.
        winners, counts = np.unique(panel.classes[panel.classes >= 0], return_counts=True)
        shown = winners[np.argsort(-counts, kind="stable")]
        rank = np.full(len(panel.names) + 1, -1)
        rank[shown] = np.arange(len(shown))
        names = [panel.names[i] for i in shown]
        return {"classes": _packed(rank[panel.classes], "<i4"), "names": names, "shares": _bytes(panel.shares)}
    packed = {"shades": _bytes(panel.shades), "values": _packed(panel.values, "<f4")}
    return packed | {"ticks": list(panel.ticks), "kind": panel.kind, "palette": panel.palette}
