"""An Atlas as the plain data of its page."""

from typing import TYPE_CHECKING, Any

import numpy as np

from somatlas.atlas.columns import Category, Column, Quantity, spell_number
from somatlas.atlas.describe import Partition
from somatlas.atlas.inference import Found
from somatlas.io.words import counted
from somatlas.page import ClassPanel, Cluster, Page, Panel, ScalePanel, Section

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas

# These keep the page small and quick, whatever the table's width.
_MOST_PANELS, _MOST_PANEL_CELLS, _MOST_GROUPS = 120, 1_000_000, 48


def page_of(atlas: "Atlas", title: str) -> Page:
    """Collect what the page shows. It is all about units and clusters: no row goes into it."""
    som, prepared = atlas.som_, atlas._prepared
    grid = som.grid_
    overview: list[Panel] = [
        _amount_panel("U-matrix", som.u_matrix().ravel(), "Distance to the neighbours. Dark ridges part unlike rows."),
        _amount_panel("Hits", atlas.units_["som_hits"].to_numpy(), "Rows in each unit.", counts=True),
    ]
    sections = [Section("The map", overview)]
    if prepared is not None:
        units = Partition(atlas.rows_["som_unit"].to_numpy(), grid.n_units, prepared.weights)
        if prepared.label is not None:
            overview.append(_label_panel(units, prepared.label))
        if prepared.groups is not None:
            sections.append(_group_section(units, prepared.groups))
    sections.append(_column_section(atlas))
    clusters = [Cluster(*row) for row in atlas.clusters_.select("size", "share", "description", "evidence").rows()]
    facts = summary_lines(atlas.summary_)
    return Page(title, facts, grid.positions, grid.topology, atlas.clustering_.unit_labels_, clusters, sections)


def summary_lines(summary: dict[str, Any]) -> list[str]:
    """Say how large the map is and how good, for the page and for the terminal."""
    n_rows, n_cols = summary["shape"]
    lines = [
        f"{counted(summary['rows'], 'row')} and {counted(len(summary['features']), 'column')} on a map of "
        f"{n_rows}x{n_cols} units, in {counted(summary['clusters'], 'cluster')}.",
        f"Quantization error {summary['quantization_error']:.3g}, "
        f"topographic error {summary['topographic_error']:.1%}.",
    ]
    if (label := summary["label"]) and label["score"] is not None:
        measure = label["measure"].replace("_", " ")
        other = "one cluster" if label["measure"] == "purity" else "random clusters"
        lines.append(
            f"Agreement with {label['column']}: {measure} {label['score']:.3f}, "
            f"against {label['baseline']:.3f} for {other}."
        )
    return lines


def _column_section(atlas: "Atlas") -> Section:
    preparation, codebook = atlas.preparation_, atlas.som_.codebook_
    most = max(12, min(_MOST_PANELS, _MOST_PANEL_CELLS // len(codebook)))
    variation = np.array([np.ptp(codebook[:, span], axis=0).max() for span in preparation.spans])
    panels = [
        _column_panel(preparation.columns[i], codebook[:, preparation.spans[i]])
        for i in np.sort(np.argsort(-variation, kind="stable")[:most])
    ]
    cut = f"The {most} of {len(variation):,} columns that vary most over the map. The table of units has them all."
    return Section("Columns", panels, cut if len(variation) > most else "Each unit's prototype, in the column's units.")


def _column_panel(column: Column, features: np.ndarray) -> Panel:
    values = column.decode(features)
    if isinstance(column, Category):
        return ClassPanel(column.name, values.argmax(axis=1), column.levels, values.max(axis=1))
    return _quantity_panel(column, values)


def _quantity_panel(column: Quantity, values: np.ndarray, note: str = "") -> ScalePanel:
    """Shade on the map's own scale, so that a long tail does not leave all other units one colour."""
    scaled = column.scaling.forward(values)
    known = scaled[~np.isnan(scaled)]
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    bottom, middle, top = column.scaling.backward(np.array([low, (low + high) / 2, high]))
    ticks = [column.spell(bottom, middle), column.spell(middle, bottom), column.spell(top, middle)]
    return ScalePanel(column.name, (scaled - low) / ((high - low) or 1), values, ticks, note, column.kind)


def _amount_panel(title: str, amounts: np.ndarray, note: str = "", counts: bool = False) -> ScalePanel:
    """Counts are shaded by their square root, and a unit without any stays blank."""
    low, high = 0.0 if counts else float(amounts.min()), float(amounts.max())
    shades = (amounts - low) / ((high - low) or 1)
    middle = high / 4 if counts else (low + high) / 2
    ticks = [spell_number(round(value) if counts and high >= 10 else value) for value in (low, middle, high)]
    shades = np.where(amounts > 0, np.sqrt(shades), np.nan) if counts else shades
    return ScalePanel(title, shades, amounts, ticks, note, palette="counts" if counts else "relief")


def _label_panel(units: Partition, label: Found) -> Panel:
    note = "The label, which the map was not trained on."
    if isinstance(label.column, Quantity):
        return _quantity_panel(label.column, units.means(label.values), note)
    level, weight = units.commonest(label.values)
    shares = weight / np.maximum(units.totals(label.values >= 0), np.finfo(float).tiny)
    return ClassPanel(label.column.name, level, label.column.levels, shares, note)


def _group_section(units: Partition, groups: Found) -> Section:
    assert isinstance(groups.column, Category)
    names = groups.column.levels
    sizes = Partition(groups.values, len(names)).totals()
    panels = [
        _amount_panel(names[i], units.totals(groups.values == i), counted(int(sizes[i]), "row"), counts=True)
        for i in np.sort(np.argsort(-sizes, kind="stable")[:_MOST_GROUPS])
    ]
    cut = f" These are the {_MOST_GROUPS} largest of {len(names):,}." * (len(names) > _MOST_GROUPS)
    return Section(f"By {groups.column.name}", panels, f"Where each group's rows lie.{cut}")
