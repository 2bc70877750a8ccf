"""The files in a folder beside a page, for what is too large to go into it. assets/side-files.js loads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from somatlas._core.simd.threads import available_threads, map_in_threads
from somatlas.io.words import counted
from somatlas.page.content import CodedColumn, Contents, FileWriter, PageRows
from somatlas.page.pack import pack

_CELLS_PER_FILE, _PACKED_AT_ONCE = 300_000, 8


@dataclass
class RowFiles:
    """Where the page finds all rows: file 0 of the `folder` has their places, and file ``homes[j]`` column j."""

    folder: str
    key: str
    homes: np.ndarray


def make_writers(key: str, blocks: Sequence[Callable[[], object]]) -> dict[str, FileWriter]:
    """Return a writer for each block of data. The `key` tells these files from those that another run has left."""

    packed: dict[int, str] = {}

    def write_block(i: int, target: Path) -> None:
        if i not in packed:  # compressing takes the time, so the next few blocks share the cores
            batch = range(i, min(i + _PACKED_AT_ONCE, len(blocks)))
            texts = map_in_threads(lambda j: pack(blocks[j]()), batch, available_threads(), cost=1e8)
            packed.update(zip(batch, texts, strict=True))
        target.write_text(f'somatlasBlock("{key}-{i}", "{packed.pop(i)}");\n', encoding="ascii")

    return {f"{i}.js": partial(write_block, i) for i in range(len(blocks))}


def plan_row_files(
    rows: PageRows | None, folder: str | None, contents: Contents
) -> tuple[RowFiles | None, dict[str, FileWriter], Contents]:
    """Put all rows beside a page that holds a sample. Returns the files, their writers, and `contents` that name them.

    The table is stored by column, so that a search loads only the columns that it names.
    """
    if folder is None or rows is None or (table := rows.whole) is None:
        return None, {}, contents
    columns_per_file = max(1, _CELLS_PER_FILE // len(table.units))
    homes = 1 + np.arange(table.width) // columns_per_file

    def encode_file(home: int) -> dict[int, CodedColumn]:
        return {j: table.encode_column(j) for j in np.flatnonzero(homes == home).tolist()}

    places = {"numbers": table.numbers, "units": table.units, "distances": table.distances}
    blocks: list[Callable[[], object]] = [places.copy]
    blocks += [partial(encode_file, home) for home in range(1, homes[-1] + 1)]
    key = table.make_key()
    size = counted(rows.total, "row")
    summary = f"{contents.summary} The folder {folder} beside it holds all {size}, for searches and downloads."
    contents = contents._replace(brief=f"Holds all {size}, with its folder", summary=summary)
    return RowFiles(folder, key, homes), make_writers(key, blocks), contents
