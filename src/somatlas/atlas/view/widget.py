"""The page as a notebook's widget, which gives the selection and the edits back to Python."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl
from narwhals.typing import IntoDataFrame

from somatlas.atlas import placement
from somatlas.atlas.edits import MapEdits, make_mismatch_error
from somatlas.atlas.encode.options import NAME_COLUMN
from somatlas.atlas.selection import check_numbers, take_rows
from somatlas.atlas.view.page import MapResults
from somatlas.io.tables.table import like, make_frame

try:
    import anywidget
    import traitlets
except ImportError as error:
    raise ImportError('The widget needs anywidget. Install it with: pip install "somatlas[notebook]"') from error


class AtlasWidget(anywidget.AnyWidget):
    """What `Atlas.widget` returns. Its attributes follow the page, and ``observe`` reports changes of the first two.

    Attributes
    ----------
    selected_units : list of int
        The selected units. Setting it selects them in the page.
    edits : dict
        The clusters as they stand in the page, as ``Atlas(edits=...)`` takes them. It can be set too.
    selected_rows : data frame
        All rows of the selected units, with their places and the clusters as they stand. If the Atlas was fitted on a
        pandas frame, they are rows of that, with its index. Otherwise ``som_index`` is the row's index from 0.
    """

    _esm = files("somatlas.page").joinpath("assets", "widget.js").read_text(encoding="utf-8")
    _page = traitlets.Unicode().tag(sync=True)
    selected_units = traitlets.Any([]).tag(sync=True)
    edits = traitlets.Any().tag(sync=True)

    def __init__(self, page: str, fitted: MapResults, pandas_rows: Any = None) -> None:
        assert fitted.report is not None
        self._report, self._n_units, self._pandas_rows = fitted.report, len(fitted.hits), pandas_rows
        self._cuts = {key: labels for labels, key, _ in fitted.cut_for_slider()}
        opening = fitted.report.edits.to_dict()
        super().__init__(_page=page, edits=opening)

    def __repr__(self) -> str:
        return f"AtlasWidget(selected_units={self.selected_units})"  # the default would spell out the whole page

    @property
    def selected_rows(self) -> IntoDataFrame:
        (chosen,) = np.nonzero(np.isin(self._report.rows["som_unit"].to_numpy(), self.selected_units))
        rows, edits = self._report.rows[chosen].drop(NAME_COLUMN, strict=False), MapEdits.read(self.edits)
        clusters = edits.merge(self._cuts[edits.key])[rows["som_unit"].to_numpy()]
        rows = placement.with_names(rows.with_columns(pl.Series("som_cluster", clusters, pl.Int64)), edits.names)
        if self._pandas_rows is not None:
            return like(self._pandas_rows.iloc[chosen], rows)
        rows = placement.with_index(rows, take_rows(self._report.table, chosen))
        return make_frame([*rows, pl.Series("som_index", chosen)])

    @traitlets.validate("selected_units")
    def _check_units(self, proposal: Mapping[str, Any]) -> list[int]:
        return check_numbers(proposal["value"], self._n_units, "selected_units").tolist()

    @traitlets.validate("edits")
    def _check_edits(self, proposal: Mapping[str, Any]) -> dict[str, Any]:
        edits = MapEdits.read(proposal["value"])
        if edits.key not in self._cuts or edits.count != self._cuts[edits.key].max() + 1:
            raise make_mismatch_error("map")
        return edits.to_dict()
