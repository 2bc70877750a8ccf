"""A map's `Page` to HTML. The template, the styles and the scripts are the files in assets/."""

import os
from collections.abc import Callable
from pathlib import Path

from somatlas.io.output.folder import OutputFolder
from somatlas.page.content import Page, RenderedPage
from somatlas.page.html_file import MAP_SCRIPTS, MAP_STYLES, check_replaceable, render_document, save_page

_SCRIPTS = (*MAP_SCRIPTS, "gallery.js", "shares.js", "rows.js", "atlas.js")


def render_map_page(page: Page) -> RenderedPage:
    """Return the page of a table's map, which needs no other file."""
    html = render_document("atlas.html", page.title, MAP_STYLES, _SCRIPTS, vars(page.data), page=page)
    return RenderedPage(html, page.contents, {})


def write_page(render: Callable[[str], RenderedPage], path: str | os.PathLike[str], force: bool) -> None:
    """Write a page, and the files that it needs beside it. `render` gets the name of their folder."""
    check_replaceable(path, force)
    folder = OutputFolder(Path(path).with_name(name_texts_folder(Path(path).name)), force=force)
    page = render(folder.path.name)
    if (earlier := folder.written("*.js")) or page.files:
        folder.write(page.files, superseded=earlier)
    save_page(page.html, path, force=force)


def name_texts_folder(page_name: str) -> str:
    """Name the folder for the files that a page needs."""
    return f"{Path(page_name).stem}-texts"
