"""How large a table may be. The limits turn a runaway file into a quick refusal instead of a frozen machine."""

from somatlas._limits import require_memory
from somatlas.errors import InputError

MAX_COLUMNS = 100_000
MAX_GROUPS = 1000  # that are compared
MAX_CELL_LENGTH = 10_000_000
MAX_LINE_LENGTH = 100_000_000  # in a file that is read in pieces
MAX_UNPACKED_BYTES = 4 * 2**30
_ADVICE = "Map a sample of its rows, and place the others with somatlas assign."


def check_columns(n_columns: int) -> None:
    """Refuse a table that is too wide."""
    if n_columns > MAX_COLUMNS:
        raise InputError(f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


def check_line(length: int) -> None:
    """Refuse a line that is too long."""
    if length > MAX_LINE_LENGTH:
        raise InputError(f"It has a line of over {MAX_LINE_LENGTH:,} characters, which is the limit.")


def check_unpacked(n_bytes: int) -> None:
    """Refuse a compressed file that unpacks too far."""
    if n_bytes > MAX_UNPACKED_BYTES:
        raise InputError(f"It unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB.")


def check_cells(n_rows: int, n_columns: int) -> None:
    """Refuse a table that is too wide, or whose cells cannot fit however short they are."""
    check_columns(n_columns)
    require_memory(16 * n_rows * n_columns, f"A table of {n_rows:,} rows and {n_columns:,} columns", _ADVICE)


def check_reading(n_bytes: int) -> None:
    """Refuse content that cannot be held as bytes, as text and as cells at once."""
    require_memory(4 * n_bytes, "Reading it", _ADVICE)
