"""The files of a result."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from somatlas.atlas.estimator import Atlas
from somatlas.io.folder import OutputFolder
from somatlas.io.write import FORMATS, write_frame
from somatlas.page import render_page
from somatlas.page.content import Page

PAGE, MODEL = "atlas.html", "model.somatlas"
_TABLES = ("rows", "units", "clusters", "groups")


def file_names(file_format: str, with_groups: bool) -> list[str]:
    """Name the files that a map writes."""
    return [PAGE, *(f"{table}.{file_format}" for table in _TABLES if with_groups or table != "groups"), MODEL]


def write_files(atlas: Atlas, page: Page, folder: OutputFolder, file_format: str, typed: bool) -> list[Path]:
    """Write all of a map's files or none. `typed` says whether the input's columns had types of their own."""
    frames = zip(_TABLES, (atlas.rows_, atlas.units_, atlas.clusters_, atlas.groups_), strict=True)
    writers: dict[str, Callable[[Path], object]] = {PAGE: partial(_write_page, page)}
    for table, frame in frames:
        if frame is not None:
            write = partial(write_frame, frame, file_format=file_format, typed=typed or table != "rows")
            writers[f"{table}.{file_format}"] = write
    writers[MODEL] = atlas.save
    # Tables of an earlier run, in the other format or for other groups, would not match the new model.
    folder.write(writers, superseded=[name for other in FORMATS for name in file_names(other, with_groups=True)])
    return [folder.path / name for name in writers]


def _write_page(page: Page, target: Path) -> None:
    try:
        target.write_bytes(render_page(page).encode())
    except OSError as error:
        raise OSError(f"Cannot write into {target.parent}: {error.strerror}") from error
