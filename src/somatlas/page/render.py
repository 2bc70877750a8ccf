"""A map's `Page` to HTML. The template, the styles and the scripts are the files in assets/."""

import os
from pathlib import Path

from somatlas.io.output.folder import OutputFolder
from somatlas.page.content import Page
from somatlas.page.document import MAP_SCRIPTS, MAP_STYLES, check_replaceable, render_document, save_page
from somatlas.page.documents import DocumentPage, Writers

_SCRIPTS = (*MAP_SCRIPTS, "gallery.js", "shares.js", "rows.js", "atlas.js")


def render_page(page: Page) -> str:
    """Return the page as one HTML document."""
    return render_files(page, None)[0]


def render_files(page: Page, folder: str | None) -> tuple[str, Writers]:
    """Return the page, and a writer for each file that it needs in a `folder` of that name beside it.

    Only a page of documents can need any. Without a folder, it cuts its texts short instead.
    """
    if isinstance(page, DocumentPage):
        return page.render(folder)
    return render_document("atlas.html", page.title, MAP_STYLES, _SCRIPTS, vars(page.data), page=page), {}


def write_page(page: Page, path: str | os.PathLike[str], force: bool) -> None:
    """Write the page, and the files that it needs beside it."""
    check_replaceable(path, force)
    folder = OutputFolder(Path(path).with_name(texts_folder(Path(path).name)), force=force)
    document, writers = render_files(page, folder.path.name)
    if (earlier := folder.written("*.js")) or writers:
        folder.write(writers, superseded=earlier)
    save_page(document, path, force=force)


def texts_folder(page_name: str) -> str:
    """Name the folder for the files that a page needs."""
    return f"{Path(page_name).stem}-texts"
