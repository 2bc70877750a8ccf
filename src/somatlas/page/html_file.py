"""What every page shares: one sealed HTML file, whose own policy forbids any request and any other script."""

import base64
import hashlib
import html
import os
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

import somatlas
from somatlas.io.output.atomic import atomic_path
from somatlas.io.output.write import HARMLESS
from somatlas.io.words import FORMULA_START
from somatlas.page.pack import pack

_SEAL = "<!-- somatlas sha256:{} -->\n"
_COMMON_SCRIPTS = ("dom.js", "unpack.js", "colours.js", "tables.js", "controls.js")
SEARCH_SCRIPTS = ("query.js", "conditions.js", "side-files.js")
ROW_SCRIPTS = ("row-store.js", "polars-filter.js", "rows.js")
# What the pages of tables and of documents are both made of.
MAP_STYLES = ("map.css", "atlas.css")
MAP_SCRIPTS = (
    *("lattice.js", "layers.js", "map-view.js", "explorer.js", "export.js", "stage.js"),
    *("profile.js", "clustering.js", "cluster-list.js", "address.js", *SEARCH_SCRIPTS),
)


def render_document(
    template: str,
    title: str,
    styles: Sequence[str],
    scripts: Sequence[str] = (),
    data: dict[str, Any] | None = None,
    *,
    package: str = "somatlas.page",
    loads_scripts: bool = False,
    **context: object,
) -> str:
    """Fill a `template` that extends frame.html. It, the `styles` and the `scripts` name files in an assets/.

    That is the one of `package`, or else the shared one beside this file. A name such as ``package:file`` gives its
    own. The styles and scripts follow those that all pages have. The scripts become one module, in their order, of
    which only the last does anything on its own. They find `data` packed in the element ``#data``. With
    `loads_scripts`, the policy lets that module, and nothing else, add further scripts.
    """
    styles = "base.css", *styles
    scripts = (*_COMMON_SCRIPTS, *scripts) if scripts else ()
    data = data and data | {"formula": FORMULA_START, "harmless": HARMLESS}  # for the CSV files that a page saves
    style, script = ("\n".join(_read_asset(package, name) for name in names) for names in (styles, scripts))
    trusted = f"'{_hash_source(script)}'" + (" 'strict-dynamic'" if loads_scripts else "")
    policy = (
        f"default-src 'none'; img-src data: blob:; style-src '{_hash_source(style)}'; "
        f"script-src {trusted}; base-uri 'none'; form-action 'none'"
    )
    frame = {"title": title, "style": style, "script": script, "policy": policy, "version": somatlas.__version__}
    text = _load_templates(package).get_template(template).render(frame, data=pack(data), **context)
    body = text.encode(errors="replace")  # a file's name may hold bytes that are no text
    return body.decode() + _make_seal(body)


def embed_page(document: str) -> str:
    """Wrap a page for a notebook, in a frame that keeps their styles and scripts apart."""
    style = "width:100%;height:860px;border:0"
    sandbox = "allow-scripts allow-downloads"
    return f'<iframe title="Atlas" sandbox="{sandbox}" style="{style}" srcdoc="{html.escape(document)}"></iframe>'


def save_page(document: str, path: str | os.PathLike[str], *, force: bool = False) -> None:
    """Write a page. Without `force`, the only file that is replaced is a page that nobody has edited."""
    check_replaceable(path, force)
    with atomic_path(path) as draft:
        draft.write_bytes(document.encode())


def check_replaceable(path: str | os.PathLike[str], force: bool) -> None:
    """Raise if `save_page` would refuse this path."""
    if not force and Path(path).is_file() and Path(path).stat().st_size and not is_unedited_page(Path(path)):
        raise FileExistsError(f"{path} exists, and is not a page as somatlas wrote it. Pass force=True to replace it.")


def is_unedited_page(path: Path) -> bool:
    """Whether the file is exactly what `render_document` returned, which its last line vouches for."""
    content = path.read_bytes()
    body = content[: -len(_make_seal(b""))]
    return content == body + _make_seal(body).encode()


@cache
def _load_templates(package: str) -> jinja2.Environment:
    loader = jinja2.FunctionLoader(partial(_read_asset, package))
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )


def _make_seal(body: bytes) -> str:
    return _SEAL.format(hashlib.sha256(body).hexdigest())


def _hash_source(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _read_asset(package: str, name: str) -> str:
    if ":" in name:
        package, name = name.split(":")
    particular, shared = (files(home).joinpath("assets", name) for home in (package, __package__))
    return (particular if particular.is_file() else shared).read_text(encoding="utf-8")
