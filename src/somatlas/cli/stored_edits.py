"""`somatlas assign --edits`."""

from collections.abc import Callable
from pathlib import Path

from somatlas import Atlas, TreeAtlas
from somatlas.atlas.base import TableModel
from somatlas.atlas.stored_edits import edit_stored_map
from somatlas.errors import InputError
from somatlas.io.tables.table import Table
from somatlas.methods.tree.atlas.stored_edits import edit_stored_tree


def edit_stored_model(model: TableModel, edits: Path, read_rows: Callable[[], Table]) -> None:
    """Make the `edits` on a loaded map or tree. Only a tree needs the rows."""
    if isinstance(model, Atlas):
        edit_stored_map(model, edits)
    elif isinstance(model, TreeAtlas):
        edit_stored_tree(model, edits, read_rows())
    else:
        raise InputError(f"--edits applies to a map or a tree, and the model is a {type(model).__name__}.")
