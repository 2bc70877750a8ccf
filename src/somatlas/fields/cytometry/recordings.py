"""Where cells come from: FCS files, AnnData and tables, behind one protocol."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl
from scipy.sparse import issparse

from somatlas._warnings import ignore_warnings
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.inference import as_quantity
from somatlas.atlas.encode.levels import natural_order
from somatlas.errors import InputError, Parameter
from somatlas.estimators.checks import check_count
from somatlas.fields.cytometry.extra import import_extra
from somatlas.fields.cytometry.fcs import FcsFile
from somatlas.fields.cytometry.suffixes import is_anndata_file, is_fcs_file, list_fcs_files
from somatlas.io.annotated import is_anndata, load_anndata, read_annotations
from somatlas.io.read import file_labels, list_paths, read_table
from somatlas.io.tables.decoding import name_file_in_errors
from somatlas.io.tables.table import Table, as_table, make_frame
from somatlas.io.words import listed, quoted

MOST_CHANNELS = 500
_PROBED_STRETCHES, _STRETCH = 32, 512  # of cells


class Recording(Protocol):
    """Cells with the same channels. `FcsFile` documents the attributes. The `annotations` are any other columns."""

    name: str
    n_cells: int
    detectors: list[str]
    markers: list[str]
    tops: np.ndarray
    keywords: dict[str, str]
    notes: list[str]

    @property
    def annotations(self) -> Table | None: ...

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return a float32 copy of these cells, shape (n_cells, n_channels)."""


class Matrix:
    """A `Recording` in memory. Its `blocks` lie side by side, and the last `n_embedded` channels are no markers."""

    adata: Any = None

    def __init__(
        self, name: str, blocks: Sequence[Any], detectors: list[str], markers: list[str], annotations: Table | None
    ) -> None:
        self.name, self._blocks, self.annotations = name, blocks, annotations
        self.detectors, self.markers = detectors, markers
        self.n_cells = blocks[0].shape[0]
        self.tops = np.zeros(len(detectors))
        self.n_embedded = 0
        self.keywords: dict[str, str] = {}
        self.notes: list[str] = []

    def read(self, start: int, stop: int) -> np.ndarray:
        parts = [block[start:stop] for block in self._blocks]
        return np.hstack([part.toarray() if issparse(part) else part for part in parts], dtype=np.float32)


def open_recordings(
    source: object, layer: str | None, representation: str | None, data_set: int, kept_apart: Sequence[str] = ()
) -> list[Recording]:
    """Open files or a folder of them, or wrap an AnnData or a table. Its columns `kept_apart` are no channels."""
    paths = [file for path in list_paths(source) for file in list_fcs_files(path) or [path]]
    recordings: list[Recording] = []
    sources: Sequence[object] = paths or [source]
    for each in sources:
        if is_anndata(each) or (isinstance(each, Path) and is_anndata_file(each)):
            recordings.append(
                _from_anndata(read_h5ad(each) if isinstance(each, Path) else load_anndata(each), layer, representation)
            )
        elif layer is not None or representation is not None:
            raise InputError(Parameter("layer" if layer is not None else "representation"), " applies to AnnData.")
        elif isinstance(each, Path) and is_fcs_file(each):
            recordings.append(FcsFile(each, check_count(data_set, 1, "data_set")))
        else:
            recordings.append(_from_table(read_table(each) if isinstance(each, Path) else as_table(each), kept_apart))
    for recording, label in zip(recordings, file_labels(paths), strict=False):
        recording.name = label
    if empty := [recording.name for recording in recordings if not recording.n_cells]:
        raise InputError(f"There are no cells in {listed(empty)}.")
    return recordings


def order_by_name(recordings: Sequence[Recording]) -> list[int]:
    """Return an order that does not depend on that in which the files were given."""
    return sorted(range(len(recordings)), key=lambda i: natural_order(recordings[i].name))


def probe(recording: Recording) -> np.ndarray:
    """Return up to 16,384 cells from all over a recording, with 0 for a value that is not finite."""
    starts, length = [0], recording.n_cells
    if recording.n_cells > _PROBED_STRETCHES * _STRETCH:
        starts = np.linspace(0, recording.n_cells - _STRETCH, _PROBED_STRETCHES).astype(int).tolist()
        length = _STRETCH
    return np.nan_to_num(np.vstack([recording.read(start, start + length) for start in starts]), posinf=0, neginf=0)


def read_h5ad(path: Path) -> Any:
    """Read an AnnData file."""
    anndata = import_extra("anndata", "Reading .h5ad files")
    with name_file_in_errors(path), ignore_warnings():
        path.open("rb").close()
        try:
            return anndata.read_h5ad(path)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"It is damaged, or is no AnnData file ({str(error).splitlines()[0]}).") from error


def write_h5ad(adata: Any, target: Path) -> None:
    """Write an AnnData file that every version of the library reads, and so without the strings of pandas 3."""
    with import_extra("pandas", "AnnData").option_context("future.infer_string", False):
        for frame in (adata.obs, adata.var):
            frame.index = frame.index.astype(object)
            for name in frame.select_dtypes(["string", "category"]):
                cells = frame[name].astype("category").cat
                is_text = cells.categories.inferred_type == "string"
                frame[name] = cells.rename_categories(cells.categories.astype(object) if is_text else cells.categories)
        adata.write_h5ad(target)


def _from_anndata(adata: Any, layer: str | None, representation: str | None) -> Matrix:
    for name, value, choices in (("layer", layer, adata.layers), ("representation", representation, adata.obsm)):
        if value is not None and value not in choices:
            known = listed([quoted(key) for key in choices if key]) or "none"
            raise InputError(Parameter(name, value), f" is not in the AnnData, which has {known}.")
    values = adata.X if layer is None else adata.layers[layer]
    blocks: list[Any] = []
    detectors: list[str] = []
    markers: list[str] = []
    if values is not None and adata.n_vars <= MOST_CHANNELS:
        blocks = [values.tocsr() if issparse(values) else values]
        names = [*map(str, adata.var_names)]
        detectors = adata.var["channel"].astype(str).tolist() if "channel" in adata.var else names
        markers = names if "channel" in adata.var else [""] * len(names)
    elif representation is None:
        fault = "no X" if values is None else f"{adata.n_vars:,} variables, and the limit is {MOST_CHANNELS}"
        raise InputError(f"The AnnData has {fault}. Name one of its embeddings with ", Parameter("representation"), ".")
    n_markers = len(detectors)
    if representation is not None:
        embedding = adata.obsm[representation]
        blocks.append(embedding.tocsr() if issparse(embedding) else np.asarray(embedding))
        detectors = [*detectors, *(f"{representation}_{j + 1}" for j in range(embedding.shape[1]))]
    n_embedded = len(detectors) - n_markers
    obs = read_annotations(adata)
    annotations = as_table(obs) if obs.shape[1] else None
    matrix = Matrix("the AnnData", blocks, detectors, markers + [""] * n_embedded, annotations)
    matrix.adata, matrix.n_embedded = adata, n_embedded
    return matrix


def _from_table(table: Table, kept_apart: Sequence[str]) -> Matrix:
    reader = CellReader(table)
    apart = {table.find(name) for name in kept_apart}
    numbers = {}
    for name in (name for name in table.names if name not in apart):
        if table.cells(name).dtype.is_numeric():
            numbers[name] = table.cells(name).cast(pl.Float32).to_numpy()
        elif not table.typed and (parsed := as_quantity(reader, name)) and parsed.column.kind == "number":
            numbers[name] = parsed.values
    if not numbers:
        raise InputError("The table has no column of numbers, and so no markers.")
    others = [cells for cells in table.frame if cells.name not in numbers]
    annotations = Table(make_frame(others), typed=table.typed, index=table.index) if others else None
    matrix = Matrix("the table", [np.column_stack([*numbers.values()])], [*numbers], [""] * len(numbers), annotations)
    matrix.notes += table.notes
    return matrix
