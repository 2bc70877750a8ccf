"""Compensation, which takes out of each detector the light that spills into it from the other dyes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.errors import InputError, Parameter
from somatlas.fields.cytometry.panel import strip_compensation
from somatlas.fields.cytometry.recordings import Recording
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import listed, name_key, quoted

KEYWORDS = ("spillover", "spill")
_BRIGHT_SHARE, _LEAST_BRIGHT = 0.03, 10  # the cells in which a dye's spill is looked for
_MOST_CONDITION = 1e8


class Spillover(NamedTuple):
    """Row i of the `matrix` has the share of dye i's light that each of the `detectors` gets."""

    detectors: list[str]
    matrix: np.ndarray


class Unmixing(NamedTuple):
    """Compensates the channels with these `indices`, by the `inverse` of their spillover."""

    indices: np.ndarray
    spill: np.ndarray
    inverse: np.ndarray

    def apply(self, values: np.ndarray) -> None:
        """Compensate a block of shape (n_channels, n_cells) in place."""
        values[self.indices] = self.inverse.T @ values[self.indices]


def read_keyword(recording: Recording) -> Spillover | None:
    """Return the matrix in a file's keywords. Some instruments list the detectors and no numbers, which is none."""
    text = next((recording.keywords[key] for key in KEYWORDS if key in recording.keywords), "")
    count, *parts = (part.strip() for part in text.strip().rstrip(",").split(","))
    if not count or (count.isdigit() and count.lstrip("0") == str(len(parts)).lstrip("0")):
        return None
    try:
        n = int(count)
        matrix = np.array(parts[n:], float).reshape(n, n)
    except ValueError as error:
        raise _refuse(recording, "is damaged") from error
    numbered = {str(j + 1): detector for j, detector in enumerate(recording.detectors)}
    return Spillover([name if name in recording.detectors else numbered.get(name, name) for name in parts[:n]], matrix)


def read_sheet(table: Table) -> Spillover:
    """Return the matrix in a table whose columns are the detectors. A first column may name its rows."""
    n = table.frame.height
    cells = [as_text(table.cells(name)).str.strip_chars() for name in table.names]
    if table.decimal == ",":
        cells[-n:] = [column.str.replace(",", ".") for column in cells[-n:]]
    matrix = np.column_stack([column.cast(pl.Float64, strict=False).to_numpy() for column in cells[-n:]])
    if len(cells) - n not in (0, 1) or np.isnan(matrix).any():
        raise InputError(Parameter("spillover"), " needs a row of numbers for each of its columns, the detectors.")
    detectors = [name.partition(" :: ")[0] for name in table.names[-n:]]  # FlowJo adds the marker
    rows = [name_key((name or "").partition(" :: ")[0]) for name in cells[0]]
    if len(cells) > n and sorted(rows) == sorted(map(name_key, detectors)):
        matrix = matrix[[rows.index(name_key(name)) for name in detectors]]
    return Spillover(detectors, matrix / (100 if np.allclose(np.diag(matrix), 100) else 1))


def is_marked_compensated(recording: Recording) -> bool:
    return any(strip_compensation(detector) != detector for detector in recording.detectors)


def prepare_unmixing(recording: Recording, spillover: Spillover) -> Unmixing | None:
    """Return what compensates a recording, or None if nothing spills."""
    known = {name_key(name): j for names in (recording.markers, recording.detectors) for j, name in enumerate(names)}
    if absent := [quoted(name) for name in spillover.detectors if name_key(name) not in known]:
        raise _refuse(recording, f"needs {listed(absent)}, which it lacks")
    matrix = spillover.matrix
    if np.array_equal(matrix, np.eye(len(matrix))):
        return None
    if not (np.isfinite(matrix).all() and np.linalg.cond(matrix) < _MOST_CONDITION):
        raise _refuse(recording, "has no inverse")
    indices = np.array([known[name_key(name)] for name in spillover.detectors])
    return Unmixing(indices, matrix, np.linalg.inv(matrix).astype(np.float32))


def shows_spill(cells: np.ndarray, unmixing: Unmixing) -> bool | None:
    """Return whether raw `cells`, shape (n_cells, n_channels), have the spill in them, or None if they cannot tell.

    A file that was compensated and saved often keeps its matrix. But light only adds up: where a dye is bright, an
    uncompensated detector reads at least its spill. After compensation it reads next to nothing, unless the cells
    have its own marker too.
    """
    values = cells[:, unmixing.indices]
    n_bright = max(_LEAST_BRIGHT, int(_BRIGHT_SHARE * len(values)))
    if len(values) <= n_bright:
        return None
    noise = np.subtract(*np.quantile(values, [0.2, 0.02], axis=0))
    shares = []
    for dye, spill in enumerate(unmixing.spill):
        medians = np.median(values[np.argpartition(values[:, dye], -n_bright)[-n_bright:]], axis=0)
        expected = medians[dye] * spill / spill[dye] if spill[dye] > 0 else 0 * spill
        is_telling = (expected > 2 * noise) & (expected > 0) & (np.arange(len(spill)) != dye)
        shares += (medians[is_telling] / expected[is_telling]).tolist()
    return bool(np.mean(np.less(shares, 0.5)) < 1 / 4) if shares else None


def _refuse(recording: Recording, fault: str) -> InputError:
    return InputError(
        f"The spillover matrix for {recording.name} {fault}. Give another with ",
        *(Parameter("spillover"), ", or pass ", Parameter("compensate", False), "."),
    )
