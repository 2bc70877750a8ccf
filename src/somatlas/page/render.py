"""A map's `Page` to HTML. The template, the styles and the scripts are the files in assets/."""

import os
from collections.abc import Callable
from pathlib import Path

from somatlas.io.output.folder import OutputFolder
from somatlas.page.content import Page, RenderedPage
from somatlas.page.html_file import MAP_SCRIPTS, MAP_STYLES, ROW_SCRIPTS, check_replaceable, render_document, save_page
from somatlas.page.side_files import plan_row_files

_STYLES = (*MAP_STYLES, "findings.css", "print.css")
_SCRIPTS = (*MAP_SCRIPTS, *ROW_SCRIPTS, "gallery.js", "shares.js", "heatmap.js", "extensions.js")


def render_map_page(page: Page, folder: str | None = None) -> RenderedPage:
    """Return the page of a table's map. If it holds only a sample, all rows go into a `folder` of that name."""
    files, writers, page.contents = plan_row_files(page.data.rows, folder, page.contents)
    data = vars(page.data) | {"rowFiles": files, "extensions": {own.name: own.data for own in page.extensions}}
    styles = [*_STYLES, *(own.name_asset("css") for own in page.extensions)]
    scripts = [*_SCRIPTS, *(name for own in page.extensions for name in own.list_scripts()), "atlas.js"]
    scripts = list(dict.fromkeys(scripts))  # two extensions may share a helper
    html = render_document("atlas.html", page.title, styles, scripts, data, loads_scripts=bool(writers), page=page)
    return RenderedPage(html, page.contents, writers)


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
