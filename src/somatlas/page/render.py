"""A `Page` to HTML. The template, the styles and the scripts are the files in assets/."""

import base64
import hashlib
import html
from importlib.resources import files
from pathlib import Path

import jinja2

from somatlas.io.words import FORMULA_START
from somatlas.io.write import HARMLESS
from somatlas.page.content import Page
from somatlas.page.pack import pack

_SEAL = "<!-- somatlas sha256:{} -->\n"
_STYLES = ("base.css", "map.css", "atlas.css")
# They become one module, in this order. Only the last one does anything on its own.
_SCRIPTS = (
    *("dom.js", "unpack.js", "colours.js", "lattice.js", "layers.js", "map-view.js", "explorer.js", "export.js"),
    *("gallery.js", "profile.js", "clustering.js", "cluster-list.js", "shares.js", "rows.js", "atlas.js"),
)


def render_page(page: Page) -> str:
    """Return the page as one HTML document, whose own policy forbids any request and any other script."""
    style, script = ("\n".join(map(_asset, names)) for names in (_STYLES, _SCRIPTS))
    policy = (
        f"default-src 'none'; img-src data: blob:; style-src '{_source_hash(style)}'; "
        f"script-src '{_source_hash(script)}'; base-uri 'none'; form-action 'none'"
    )
    # The page guards the CSV that it writes by the same patterns as rows.csv.
    data = pack(vars(page.data) | {"formula": FORMULA_START, "harmless": HARMLESS})
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    template = environment.from_string(_asset("atlas.html"))
    text = template.render(page=page, data=data, style=style, script=script, policy=policy)
    body = text.encode(errors="replace")  # a file's name may hold bytes that are no text
    return body.decode() + _seal(body)


def embed_page(document: str) -> str:
    """Wrap a page for a notebook, in a frame that keeps their styles and scripts apart."""
    style = "width:100%;height:860px;border:0"
    sandbox = "allow-scripts allow-downloads"
    return f'<iframe title="Atlas" sandbox="{sandbox}" style="{style}" srcdoc="{html.escape(document)}"></iframe>'


def is_unedited_page(path: Path) -> bool:
    """Whether the file is exactly what `render_page` returned, which its last line vouches for."""
    content = path.read_bytes()
    body = content[: -len(_seal(b""))]
    return content == body + _seal(body).encode()


def _seal(body: bytes) -> str:
    return _SEAL.format(hashlib.sha256(body).hexdigest())


def _source_hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")
