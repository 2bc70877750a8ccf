"""What `Atlas` and `TreeAtlas` share: described clusters of a table's rows, and a page that may hold those rows."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import Assignment, PathLike, TableModel, TableSource
from somatlas.atlas.describe.descriptions import Trait
from somatlas.atlas.describe.partition import Partition
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder, prepare
from somatlas.atlas.encode.options import HELD_OUT_COLUMN, ColumnOptions, Names, ResolvedOptions
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.handover.baseline import Baseline
from somatlas.atlas.handover.rules import find_rules
from somatlas.atlas.placement import with_index, with_names
from somatlas.atlas.titles import TitlesSource, add_titles, read_titles
from somatlas.errors import InputError, Parameter
from somatlas.io.archive import State
from somatlas.io.tables.table import Table
from somatlas.page.content import Recipe, RenderedPage
from somatlas.page.render import write_page

if TYPE_CHECKING:
    from somatlas.atlas.documents.encoder import TextEncoder
    from somatlas.atlas.handover.drift import DriftMonitor, DriftReport
    from somatlas.atlas.handover.query import SegmentQuery
    from somatlas.atlas.target.steering import Steering

_MIN_DRIFT_ROWS = 20  # `assign` does not test fewer, so that a call on one row stays quick
RandomState: TypeAlias = int | np.random.Generator | np.random.RandomState | None


class BaseAtlas(TableModel):
    """The results and the page of a model whose rows fall into units, and whose units fall into clusters."""

    columns: Names | None
    ignore: Names | None
    show: Names | None
    label: str | None
    target: str | None
    names: TitlesSource | None
    edits: Any
    random_state: RandomState

    rows_: pl.DataFrame
    clusters_: pl.DataFrame
    groups_: pl.DataFrame | None
    drivers_: pl.DataFrame | None
    columns_: pl.DataFrame
    labels_: np.ndarray
    cluster_names_: tuple[str, ...]
    feature_names_: list[str]

    encoder_: "TableEncoder | TextEncoder"
    _baseline: Baseline | None = None  # documents have none, and neither has a model of the first release
    _report: FitReport | None  # a loaded one has none
    _steering: "Steering | None" = None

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

    def to_sql(self) -> str:
        """Return segments.sql: one ``SELECT`` over a table ``data`` that adds ``som_cluster``.

        Its heading says how often it agrees with the clusters. It needs the training rows, so a loaded model has none.

        Examples
        --------
        >>> from somatlas import Atlas
        >>> "som_cluster" in Atlas().fit("examples/penguins.csv").to_sql()
        True
        """
        check_is_fitted(self)
        if (query := self._make_query()) is None:
            raise InputError("A query needs a model that was fitted on a table's columns, and not loaded.")
        return query.text

    def drift(self, X: TableSource, *, decimal: str | None = None, dates: str | None = None) -> "DriftReport":
        """Compare new rows with the training rows: their columns, and their shares of the clusters.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            New rows, as `assign` takes them.
        decimal, dates : str, optional
            As in the constructor, for text that can be read in two ways.

        Returns
        -------
        DriftReport
            Its `drifted` lists the columns that have changed, and its `notes` say how.

        Examples
        --------
        >>> from somatlas import Atlas
        >>> atlas = Atlas().fit("examples/penguins.csv")
        >>> atlas.drift("examples/penguins.csv").drifted
        []
        """
        table, monitor = self._read_rows(X), self._watch_drift(decimal, dates, is_required=True)
        assert monitor is not None
        monitor.add(table, self._assign(table, decimal, dates)[0]["som_cluster"].to_numpy())
        return monitor.report()

    def _watch_drift(self, decimal: str | None, dates: str | None, is_required: bool = False) -> "DriftMonitor | None":
        if self._baseline is None or not isinstance(self.encoder_, TableEncoder):
            if is_required:
                raise InputError(
                    "This model has no summary of training columns to compare new rows with. "
                    "Only a model of a table has one, and one from the first release must be fitted again."
                )
            return None
        from somatlas.atlas.handover.drift import DriftMonitor

        return DriftMonitor(self._baseline, decimal, dates, self.encoder_.decimal)

    def _note_drift(self, table: Table, assignment: Assignment, decimal: str | None, dates: str | None) -> Assignment:
        """Add to the notes on placing the rows of `table` how they differ from the training rows."""
        rows, notes = assignment
        if rows.height < _MIN_DRIFT_ROWS or (monitor := self._watch_drift(decimal, dates)) is None:
            return assignment
        monitor.add(table, rows["som_cluster"].to_numpy())
        return rows, [*notes, *monitor.report().notes]

    def _make_query(self) -> "SegmentQuery | None":
        if (report := self._report) is None or not isinstance(self.encoder_, TableEncoder):
            return None
        from somatlas.atlas.handover.query import make_query

        prototypes, feature_weights = self._get_prototypes()
        rows = self._group_features(report)
        return make_query(report.table, self.encoder_, rows, prototypes, report.unit_labels, feature_weights)

    def _get_prototypes(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the units' vectors, shape (n_units, n_features), and any weights of the features."""
        raise NotImplementedError

    def _group_features(self, report: FitReport) -> Partition:
        """Return the columns that were trained on, by cluster."""
        features = report.profile.rows.select(range(report.profile.n_features))
        return features.merge(report.unit_labels, len(self.cluster_names_))

    def _restore_baseline(self, state: State) -> None:
        if "baseline" in state and isinstance(self.encoder_, TableEncoder):
            self._baseline = Baseline.from_state(state["baseline"], self.encoder_.columns, len(self.cluster_names_))

    def _to_state(self) -> State:
        state = super()._to_state()
        if self._baseline is not None:
            state["baseline"] = self._baseline.to_state()
        if "name" in self.clusters_:
            state["short_names"] = self.clusters_["name"].to_list()
        return state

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

    def _collect_column_options(self) -> ColumnOptions:
        """Return the options for the columns, among which a target is read as a label is."""
        options = ColumnOptions.of(self)
        if self.target is None:
            return options
        if self.label not in (None, self.target):
            start = Parameter("target"), " is shown and scored in place of ", Parameter("label")
            raise InputError(*start, ", so give one of them. ", Parameter("show"), " keeps a column out of training.")
        return replace(options, label=self.target)

    def _prepare(self, table: Table, keep_order: bool = False, discounts_repeats: bool = False) -> EncodedTable:
        """Encode the columns as `prepare` does, give them their titles, and weigh them by the target."""
        options, self._steering = self._collect_column_options(), None
        titles = {} if self.names is None else read_titles(self.names)
        if self.target is not None:
            table.require(str(self.target), Parameter("target"))
        encoded = add_titles(prepare(table, options, keep_order, discounts_repeats), table, titles)
        if self.target is None:
            return encoded
        from somatlas.atlas.target.steering import Steering

        seed = int(self.random_state) if isinstance(self.random_state, int | np.integer) else 0
        self._steering = Steering(table, encoded, ResolvedOptions(options, table), seed)
        return self._steering.encoded

    def _mark_held_out(self, places: pl.DataFrame, table: Table) -> pl.DataFrame:
        """Add to the training rows' `places` whether a target was held out."""
        if self._steering is None:
            return places
        return places.with_columns(pl.Series(HELD_OUT_COLUMN, self._steering.mark_held_out(table)))

    def _predict_features(self, features: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _set_results(
        self, table: Table, report: FitReport, unit_labels: np.ndarray, traits: Sequence[Sequence[Trait]]
    ) -> dict[str, object]:
        """Set the attributes that need the training rows, and return the summary's entries on the label or target.

        A cluster that no unit has is left out of the tables.
        """
        profile, clusters = report.profile, np.unique(unit_labels[unit_labels >= 0])
        scores: dict[str, object]
        if (steering := self._steering) is None:
            report.outcome, self.drivers_ = profile.measure_label(unit_labels, len(traits)), None
            scores = {"label": profile.score_label(unit_labels)}
        else:
            report.steering, report.statuses = steering, steering.restate(report.statuses)
            report.outcome, score = steering.judge(
                profile.select_label(unit_labels, len(traits)), self._predict_features
            )
            scores, self.drivers_ = {"label": None, "target": score}, steering.tabulate_drivers()
        more = [] if report.outcome is None else report.outcome.tabulate("label" if steering is None else "held_out")
        self._layout, report.unit_labels, self._baseline = table.layout, unit_labels, None
        if profile.n_features:
            by_cluster = self._group_features(report)
            more, self._baseline = [*more, *find_rules(by_cluster)], Baseline.of(by_cluster)
        self._set_rows(report.rows, table)
        self.notes_ = report.notes
        self.columns_ = pl.DataFrame(report.statuses, orient="row")
        self.clusters_ = with_names(profile.describe_clusters(unit_labels, traits, more)[clusters], self.cluster_names_)
        self.groups_ = profile.compare_groups(unit_labels, clusters.tolist())
        return scores

    def _set_rows(self, rows: pl.DataFrame, table: Table) -> None:
        self.rows_ = with_index(rows, table)
        self.labels_ = rows["som_cluster"].to_numpy()

    def _store_params(self, params: State, report: FitReport | None) -> None:
        """Turn the column options and the edits among `params` into plain data. A loaded model has no `report`."""
        for option in ("columns", "ignore", "show"):  # any collection will do for these, such as a frame's columns
            if not isinstance(names := getattr(self, option), str | None):
                params[option] = sorted(map(str, names))
        if report is not None and self.names is not None:  # the titles are in the columns by now
            params["names"] = None
        if self.edits is not None and report is not None:  # the file may be gone by the time the model is used
            params["edits"] = report.edits.to_dict()
