"""What `Atlas` and `TreeAtlas` share: described clusters of a table's rows, and a page that may hold those rows."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import PathLike, TableModel
from somatlas.atlas.describe.descriptions import Trait
from somatlas.atlas.encode.options import Names
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.placement import with_index, with_names
from somatlas.io.archive import State
from somatlas.io.tables.table import Table
from somatlas.page.content import Recipe, RenderedPage
from somatlas.page.render import write_page

RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None


class BaseAtlas(TableModel):
    """The results and the page of a model whose rows fall into units, and whose units fall into clusters."""

    columns: Names | None
    ignore: Names | None
    show: Names | None
    edits: Any

    rows_: pl.DataFrame
    clusters_: pl.DataFrame
    groups_: pl.DataFrame | None
    columns_: pl.DataFrame
    labels_: np.ndarray
    cluster_names_: tuple[str, ...]
    feature_names_: list[str]

    def to_html(
        self, path: PathLike | None = None, *, title: str | None = None, rows: bool = True, force: bool = False
    ) -> str | None:
        """Write the page, one file that works offline.

        Documents of over 12 MB go into a folder beside the file, named after it. Without a path they are cut short.

        Parameters
        ----------
        path : str or path, optional
            Where to write it.
        title : str, optional
            The page's heading.
        rows : bool, default=True
            Whether the page holds the table's rows, with every column but those in `ignore`. If not, it holds only
            figures that rest on ten rows or more.
        force : bool, default=False
            Without it, the only file that is replaced is a page that somatlas wrote and nobody has edited.

        Returns
        -------
        str or None
            The page as text, if there is no `path`.

        Examples
        --------
        >>> from somatlas import Atlas
        >>> "Holds no rows" in Atlas().fit("examples/penguins.csv").to_html(rows=False)
        True
        """
        check_is_fitted(self)
        render: Callable[[str | None], RenderedPage] = partial(self._render, title, rows, self._python_recipe())
        if path is None:
            return render(None).html
        write_page(render, path, force)
        return None

    def _render(self, title: str | None, rows: bool, recipe: Recipe, folder: str | None = None) -> RenderedPage:
        """Return the page. Files that it needs go into a `folder` of this name beside it, if one is given."""
        raise NotImplementedError

    def _page(self, title: str | None) -> str:
        return self._render(title, True, self._python_recipe()).html

    def _python_recipe(self) -> Recipe:
        def spell_call(edits: str | None) -> str:
            params = self.get_params(deep=False) | {"edits": edits}
            if not isinstance(params.get("vectors"), str | os.PathLike | None):
                params["vectors"] = np.zeros(1)  # they stand for the documents
            # No array is spelled out: a map's first codebook may be made of rows.
            with np.printoptions(threshold=0, edgeitems=0, formatter={"all": lambda _: "..."}):
                return f"{BaseEstimator.__repr__(type(self)(**params), N_CHAR_MAX=10_000)}.fit(table)"

        edited = spell_call("edits.json")
        return Recipe(spell_call(None) if self.edits is None else edited, edited)

    def _set_results(
        self, table: Table, report: FitReport, unit_labels: np.ndarray, traits: Sequence[Sequence[Trait]]
    ) -> None:
        """Set the attributes that need the training rows. A cluster that no unit has is left out of the tables."""
        profile, clusters = report.profile, np.unique(unit_labels[unit_labels >= 0])
        self._layout = table.layout
        self.rows_ = with_index(report.rows, table)
        self.labels_ = report.rows["som_cluster"].to_numpy()
        self.notes_ = report.notes
        self.columns_ = pl.DataFrame(report.statuses, orient="row")
        self.clusters_ = with_names(profile.describe_clusters(unit_labels, traits)[clusters], self.cluster_names_)
        self.groups_ = profile.compare_groups(unit_labels, clusters.tolist())

    def _store_params(self, params: State, report: FitReport | None) -> None:
        """Turn the column options and the edits among `params` into plain data. A loaded model has no `report`."""
        for option in ("columns", "ignore", "show"):  # any collection will do for these, such as a frame's columns
            if not isinstance(names := getattr(self, option), str | None):
                params[option] = sorted(map(str, names))
        if self.edits is not None and report is not None:  # the file may be gone by the time the model is used
            params["edits"] = report.edits.to_dict()
