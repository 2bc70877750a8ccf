"""Telling the field's files from others, with no import that would slow the command's start."""

import re
from pathlib import Path

_FCS_SUFFIXES = (".fcs", ".lmd")


def is_fcs_file(path: Path) -> bool:
    """Whether a file is named as an FCS file is, or starts as one does."""
    if path.suffix.lower() in _FCS_SUFFIXES or not path.is_file():
        return path.suffix.lower() in _FCS_SUFFIXES and not path.is_dir()
    with path.open("rb") as file:
        return bool(re.match(rb"FCS\d\.\d {4}", file.read(10)))


def is_anndata_file(path: Path) -> bool:
    return path.suffix.lower() == ".h5ad"


def list_fcs_files(folder: Path) -> list[Path]:
    """Return the FCS files in a folder, without the hidden ones that macOS puts beside them."""
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [file for file in files if file.suffix.lower() in _FCS_SUFFIXES and not file.name.startswith(".")]
