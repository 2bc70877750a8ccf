"""The `CytometryAtlas`: an `Atlas` whose rows are cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, Unpack, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas._limits import require_memory
from somatlas.atlas import placement
from somatlas.atlas.base import Assignment, PathLike, TableSource, return_assigned
from somatlas.atlas.base_atlas import RandomState
from somatlas.atlas.describe.medians import find_medians
from somatlas.atlas.describe.partition import Partition, RowBatch
from somatlas.atlas.describe.profile import TableProfile
from somatlas.atlas.edits import EditsSource, MapEdits
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder, label_and_groups
from somatlas.atlas.encode.options import (
    NAME_COLUMN,
    PLACE_COLUMNS,
    ColumnOptions,
    Names,
    ResolvedOptions,
    match_columns,
)
from somatlas.atlas.estimator import Atlas
from somatlas.atlas.streaming.stream import RunningTotals
from somatlas.atlas.streaming.writer import RowWriter
from somatlas.errors import InputError, Parameter
from somatlas.estimators.base import BaseMap, Location
from somatlas.estimators.clustering.consensus.fit import Consensus
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.estimators.som import SOM
from somatlas.fields.cytometry import compensation, fcs_writing, panel, view
from somatlas.fields.cytometry.cells import Annotations, Cells, Span
from somatlas.fields.cytometry.extra import import_extra
from somatlas.fields.cytometry.fcs import FcsFile
from somatlas.fields.cytometry.figures import MarkerFigures
from somatlas.fields.cytometry.phenotypes import PhenotypeConsensus, PhenotypeNamer, count_leaves
from somatlas.fields.cytometry.preparation import Choices, Preparation
from somatlas.fields.cytometry.recordings import open_recordings, order_by_name
from somatlas.fields.cytometry.sampling import Draw, draw_balanced
from somatlas.fields.cytometry.transforms import counts_ions, describe_transform
from somatlas.io.annotated import annotate, is_anndata
from somatlas.io.archive import State
from somatlas.io.output.folder import OutputFolder
from somatlas.io.read import list_paths, load_table
from somatlas.io.streaming.spool import map_in_order
from somatlas.io.tables.schema import ReadOptions
from somatlas.io.tables.table import Table, as_table, make_frame
from somatlas.io.words import counted, distinct_names
from somatlas.page.content import FileWriter, Page

_SHAPE, _LEAST_CELLS_FOR_SHAPE = (12, 12), 1000
_MOST_VALUES_IN_MEMORY = 2**26


class CytometryAtlas(Atlas):
    """The map of the cells in FCS files or an AnnData, with clusters that are named by their markers.

    The markers are compensated once and transformed as suits the instrument, and are not standardized. Time, scatter,
    DNA, beads and viability are not trained on. Each sample weighs the same in training, and every cell is placed
    and counted. A channel may be named by its marker or by its detector.

    Parameters
    ----------
    som : map, optional
        As for `Atlas`. Without a shape of its own it gets 12x12 units.
    n_clusters : int or "auto", default="auto"
    cluster_method : str, default="consensus"
        As for `Atlas`. Under "consensus", the populations are merged by the markers that they are positive for.
    panel : path or data frame, optional
        A sheet with a column of channels, and optionally ``antigen``, ``marker_class`` and ``cofactor``. The map trains
        on the class "type", reports "state" too, and leaves out "none".
    samples, compare, paired, reference, by, label
        As for `Atlas`. The samples are the files, unless `by` names a column of an AnnData or a table.
    columns : str or list of str, optional
        The only channels to train on. The other markers are still reported.
    show : str or list of str, optional
        Channels that are reported and tested, and not trained on.
    ignore : str or list of str, optional
        Channels or columns that are neither trained on, reported nor put into the page. A file may lack them.
    compensate : bool, optional
        By default a file is compensated if it has a matrix, and neither its names nor its values show that it has been.
    spillover : path or data frame, optional
        A matrix in place of the files' own: a column for each detector, and a row for each dye.
    transforms : dict, optional
        For a channel, "arcsinh:COFACTOR", "logicle", "linear:DIVISOR" or "none". The key ``"*"`` stands for all that
        hold fluorescence or ion counts.
    column_weights, scale
        As for `Atlas`, but `scale` is "none" by default.
    layer : str, optional
        The layer of an AnnData to read in place of ``X``.
    representation : str, optional
        An entry of its ``obsm`` to train on. The variables, if they are at most 500, then only describe the clusters.
    data_set : int, default=1
        Which one to read of a file that holds several.
    edits, random_state
        As for `Atlas`.

    Attributes
    ----------
    rows_ : polars.DataFrame
        Every cell, with its markers compensated and transformed. It is made when it is first asked for.
    clusters_ : polars.DataFrame
        As for `Atlas`, with each cluster's phenotype as its ``name``, and the median of every marker.
    channels_ : polars.DataFrame
        Each channel's ``name``, ``detector``, ``role`` and ``transform``, and the ``threshold`` above which a cell is
        positive.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> kinds = rng.choice(3, 3000, p=[0.5, 0.3, 0.2])
    >>> bright = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 1]])[kinds] * rng.lognormal(9, 0.3, (3000, 3))
    >>> cells = dict(zip(["CD3", "CD4", "CD19"], rng.normal(bright, 60).T))
    >>> CytometryAtlas().fit(cells).clusters_["name"].to_list()
    ['CD3+ CD4+', 'CD3+', 'CD19+']
    """

    # The parameters of an Atlas that cells have no use for.
    text = title = stop_words = embed = vectors = None
    target = names = weight = errors = types = missing = decimal = dates = None

    _cells: Cells | None = None
    _figures: MarkerFigures | None = None
    _streams: bool | None = None  # the command's choice

    def __init__(
        self,
        som: BaseMap | FrozenEstimator | None = None,
        *,
        n_clusters: int | str = "auto",
        cluster_method: str = "consensus",
        panel: TableSource | None = None,
        samples: TableSource | None = None,
        compare: str | None = None,
        paired: str | None = None,
        reference: str | None = None,
        by: str | None = None,
        label: str | None = None,
        columns: Names | None = None,
        show: Names | None = None,
        ignore: Names | None = None,
        compensate: bool | None = None,
        spillover: TableSource | None = None,
        transforms: Mapping[str, str] | None = None,
        column_weights: Mapping[str, float] | None = None,
        scale: str = "none",
        layer: str | None = None,
        representation: str | None = None,
        data_set: int = 1,
        edits: EditsSource | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.som = som
        self.n_clusters = n_clusters
        self.cluster_method = cluster_method
        self.panel = panel
        self.samples = samples
        self.compare = compare
        self.paired = paired
        self.reference = reference
        self.by = by
        self.label = label
        self.columns = columns
        self.show = show
        self.ignore = ignore
        self.compensate = compensate
        self.spillover = spillover
        self.transforms = transforms
        self.column_weights = column_weights
        self.scale = scale
        self.layer = layer
        self.representation = representation
        self.data_set = data_set
        self.edits = edits
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Prepare the channels, train the map, place every cell, and compare the conditions.

        Parameters
        ----------
        X : path, list of paths, AnnData or data frame
            FCS files or their folder, ``.h5ad`` files, or a table whose numeric columns are the channels.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        edits = self._read_edits()
        cells, notes = self._open_training_cells(X)
        annotations = cells.annotations
        by = self._collect_column_options().by
        samples = None if by is None else CellReader(annotations.table).categories(by, True)[1]
        draw = draw_balanced(annotations, samples, order_by_name([reader.recording for reader in cells.readers]))
        is_streamed = (
            cells.height * len(cells.channels) > _MOST_VALUES_IN_MEMORY if self._streams is None else self._streams
        )
        values = None if is_streamed else cells.gather()
        drawn = cells.gather(draw.indices) if values is None else values[:, draw.indices]
        if len(set(draw.weights.tolist())) > 1 or len(draw.indices) < cells.height:
            has_samples = by is not None or len(cells.readers) > 1  # files that are too many to compare are samples too
            alike = ", in which each sample weighs the same" if has_samples else ""
            notes.append(f"Trained on {counted(len(draw.indices), 'cell')}{alike}. All cells are placed and counted.")

        encoded = self._prepare_channels(cells.tabulate(drawn, draw.indices), notes)
        clustering, consensus = self._train(encoded.matrix(), draw.weights, edits)
        if values is None:
            markers = self._fit_in_pieces(draw, encoded, clustering, edits, consensus)
        else:
            markers = self._fit_in_memory(values, encoded, clustering, edits, consensus)
        n_markers = len(self._find_markers())
        by_cluster = markers.select(range(n_markers)).merge(clustering.unit_labels_, clustering.n_clusters_)
        self._describe_markers(by_cluster, draw, drawn)
        self._compare_conditions(markers.select([*range(n_markers), -1]))
        return self

    @cached_property
    def rows_(self) -> pl.DataFrame:  # type: ignore[override]
        cells = self._require_cells()
        what = f"A table of {counted(cells.height, 'cell')}"
        require_memory(cells.height * (4 * len(cells.channels) + 80), what, "Use labels_, write_fcs or the command.")
        return pl.concat(self._make_row_writer(cells).make_frames())

    @cached_property
    def labels_(self) -> np.ndarray:  # type: ignore[override]
        self._require_cells()
        return np.append(self.clustering_.unit_labels_, -1)[self._units]

    def assign(self, X: Any) -> Any:  # type: ignore[override]
        """Place new cells. Their channels are matched by name, and prepared as the training cells' were.

        Parameters
        ----------
        X : path, list of paths, AnnData or data frame
            As for `fit`.

        Returns
        -------
        data frame or AnnData
            For files, the prepared cells with ``som_unit`` and six more columns. An AnnData or a data frame comes back
            as a copy with those added, in ``obs`` and as ``obsm["X_som"]``.
        """
        table = self._read_rows(X)
        rows, notes = self._note_drift(table, self._assign(table, None, None), None, None)
        if not (list_paths(X) or is_anndata(X)):
            places = rows[:, rows.columns.index(PLACE_COLUMNS[0]) :]
            rows, _ = placement.append_results(as_table(X), places, None)
        return return_assigned(X, rows, notes)

    def write_fcs(
        self, folder: PathLike, X: PathLike | Sequence[PathLike] | None = None, *, force: bool = False
    ) -> list[Path]:
        """Write each FCS file again, with the channels ``som_unit``, ``som_cluster``, ``som_x`` and ``som_y`` added.

        Its own values and keywords stay as they are, uncompensated and untransformed.

        Parameters
        ----------
        folder : str or path
            Where the files go, under their own names. An input is never overwritten.
        X : path or list of paths, optional
            New files. By default, those of the fit.
        force : bool, default=False
            Replace files that somatlas did not write.

        Returns
        -------
        list of path
        """
        cells = self._require_cells() if X is None else self._open_cells(X)[0]
        writers = self._make_fcs_writers(cells)
        inputs = [reader.recording.path for reader in cells.readers if isinstance(reader.recording, FcsFile)]
        OutputFolder(folder, inputs=inputs, force=force).write(writers)
        return [Path(folder, name) for name in writers]

    def to_anndata(self) -> Any:
        """Return the cells of the fit, with their places in ``obs`` and in ``obsm["X_som"]``.

        Returns
        -------
        anndata.AnnData
            A copy of the one that was given, or else a new one, whose ``X`` has the prepared markers.
        """
        cells, rows = self._require_cells(), self.rows_
        places = placement.with_names(rows.select(PLACE_COLUMNS), self._name_clusters())
        if len(cells.readers) == 1 and (given := getattr(cells.readers[0].recording, "adata", None)) is not None:
            return annotate(given, [*rows.select(self._list_sheet_columns()), *places])
        channels = self.channels_.filter(pl.col("role").is_in([panel.TYPE, panel.STATE, panel.EMBEDDED]))
        adata = import_extra("anndata", "AnnData").AnnData(np.column_stack([rows[name] for name in channels["name"]]))
        adata.var_names = channels["name"].to_list()
        for name, own in {"channel": "detector", "marker_class": "role"}.items():
            adata.var[name] = channels[own].to_numpy()
        not_in_obs = {*channels["name"], NAME_COLUMN}
        return annotate(adata, [*(column for column in rows if column.name not in not_in_obs), *places])

    def submap(self, clusters: ArrayLike | None = None, *, units: ArrayLike | None = None, **params: object) -> Self:
        """Map the cells of some clusters or units again, by themselves, as they are prepared.

        Parameters
        ----------
        clusters, units, **params
            As for `Atlas.submap`.

        Returns
        -------
        CytometryAtlas
        """
        rows, cells = self._select_rows(self.rows_, clusters, units), self._require_cells()
        roles = {
            role: [name for name, own in zip(cells.names, cells.channels, strict=True) if own.role == role]
            for role in (panel.TYPE, panel.EMBEDDED, panel.STATE)
        }
        trained = roles[panel.TYPE] + roles[panel.EMBEDDED]
        from_sheet = set(self._list_sheet_columns())
        others = [name for name in cells.annotations.table.names if name not in from_sheet]
        fresh = dict.fromkeys(["panel", "spillover", "layer", "representation", "edits", "ignore"]) | {
            "n_clusters": "auto",
            "columns": trained,
            "show": None,
            "transforms": {"*": "none"},
            "compensate": False,
            "by": self._collect_column_options().by,
        }
        inner: Self = clone(self).set_params(**fresh | params)
        return inner.fit(self.rows_[rows][:, [*trained, *roles[panel.STATE], *others]])

    # Reading

    def _open_training_cells(self, X: Any) -> tuple[Cells, list[str]]:
        for name in ("rows_", "labels_"):  # as cached after an earlier fit
            self.__dict__.pop(name, None)
        recordings = open_recordings(X, self.layer, self.representation, self.data_set, self._list_named_columns())
        annotations = Annotations(
            recordings, len(recordings) > 1 or self.samples is not None or self.compare is not None
        )
        if design := self._read_design(lambda: annotations.table):
            annotations.table = design.join(annotations.table)
        sheet = None if self.panel is None else load_table(self.panel)
        spillover = None if self.spillover is None else compensation.read_sheet(load_table(self.spillover))
        choices = Choices(sheet, self.columns, self.show, self.ignore, self.label, self.transforms, annotations.table)
        self._preparation, readers, notes = Preparation.fit(recordings, choices, self.compensate, spillover)
        self._cells = Cells(readers, self._preparation.channels, annotations)
        return self._cells, notes

    def _open_cells(self, X: Any) -> tuple[Cells, list[str]]:
        """Open new cells. The notes say only how they differ from the training cells."""
        check_is_fitted(self)
        is_fcs = not is_anndata(X) and not any(path.suffix.lower() == ".h5ad" for path in list_paths(X))
        parts = (None, None) if is_fcs else (self.layer, self.representation)
        recordings = open_recordings(X, *parts, self.data_set, self._list_named_columns())
        readers, notes = self._preparation.make_readers(recordings)
        return Cells(readers, self._preparation.channels, Annotations(recordings, len(recordings) > 1)), notes

    def _read_rows(self, source: TableSource, **reading: Unpack[ReadOptions]) -> Table:
        cells, notes = self._open_cells(source)
        return replace(cells.tabulate(cells.gather(), np.arange(cells.height)), notes=notes)

    def _list_named_columns(self) -> list[str]:
        return [str(name) for name in (self.label, self.by, self.compare, self.paired) if name is not None]

    def _list_sheet_columns(self) -> list[str]:
        return [] if self._design is None else [column.name for column in self._design.added]

    def _require_cells(self) -> Cells:
        if self._cells is None:
            raise AttributeError("Only a CytometryAtlas that was fitted, and not loaded, has its cells.")
        return self._cells

    def _collect_column_options(self) -> ColumnOptions:
        cells = self._require_cells()
        others = cells.annotations.table
        named = list(zip(cells.names, cells.channels, strict=True))
        by = self.by if self._design is None else self._design.samples.name
        trained = [name for name, channel in named if channel.is_trained]
        ignored = [name for name, channel in named if channel.role == panel.IGNORED]
        labels = [name for name, channel in named if channel.role == panel.LABEL]
        return ColumnOptions(
            label=labels[0] if labels else self.label,
            by=others.default_groups if by is None else others.require(by, Parameter("by")),
            columns=trained,
            ignore=ignored
            + match_columns(others, () if self.ignore is None else self.ignore, "ignore", required=False),
            types=dict.fromkeys(trained, "number"),
            missing="real:all",
            column_weights=self.column_weights,
            scale=self.scale,
        )

    # Fitting

    def _prepare_channels(self, table: Table, notes: list[str]) -> EncodedTable:
        """Encode the training cells, and say in the field's words what was done with each channel."""
        encoded = self._prepare(table)
        cells = self._require_cells()
        channels = dict(zip(cells.names, cells.channels, strict=True))
        statuses = []
        for status in encoded.uses:
            if (channel := channels.get(status.name)) is None:
                how = status.how.replace("not among the chosen columns", "no channel")
            elif status.used:
                how = status.how.replace("number", describe_transform(channel.transform)).replace(", not scaled", "")
            elif channel.is_trained:  # the encoder left it out, and says why
                how = status.how
            else:
                how = "state marker, still reported" if channel.role == panel.STATE else channel.role
            statuses.append(status._replace(how=how))
        encoder = replace(encoded.preparation, dtype="float32")
        return replace(encoded, preparation=encoder, uses=statuses, notes=notes + encoded.notes)

    def _train(
        self, features: np.ndarray, weights: np.ndarray, edits: MapEdits | None
    ) -> tuple[SOMClustering, Consensus | None]:
        """Return a clustering whose map is trained and frozen, and under "consensus" the cells' populations."""
        som = SOM() if self.som is None else self.som
        if isinstance(som, BaseMap) and getattr(som, "shape", "") is None and len(features) >= _LEAST_CELLS_FOR_SHAPE:
            som = clone(som).set_params(shape=_SHAPE)
        clustering = self._make_clustering(som, edits)
        clustering._check_count()
        trained = clustering._fitted_map(features, weights, SOM())
        consensus = clustering._find_consensus(trained, features, weights)
        if consensus is not None and self.representation is None:
            are_counts = any(map(counts_ions, self._preparation.channels))
            consensus = cast(Consensus, PhenotypeConsensus(consensus, trained, features, weights, are_counts))
        return clustering.set_params(som=FrozenEstimator(trained)), consensus

    def _fit_in_memory(
        self,
        values: np.ndarray,
        encoded: EncodedTable,
        clustering: SOMClustering,
        edits: MapEdits | None,
        consensus: Consensus | None,
    ) -> Partition:
        """Place and describe the cells, and return them as `_partition_markers` does."""
        cells = self._require_cells()
        table = cells.tabulate(values, np.arange(cells.height))
        label, groups = label_and_groups(CellReader(table), ResolvedOptions(self._collect_column_options(), table))
        own = [values[cells.channel_indices[name]] for name in encoded.preparation.names]
        whole = replace(encoded, values=own, label=label, groups=groups)
        profile = self._fit_clusters(table, whole, clustering, edits, None, consensus)
        self._units = profile.rows.sample.groups
        return self._partition_markers(profile, values)

    def _fit_in_pieces(
        self,
        draw: Draw,
        encoded: EncodedTable,
        clustering: SOMClustering,
        edits: MapEdits | None,
        consensus: Consensus | None,
    ) -> Partition:
        """Like `_fit_in_memory`, but keep only the cells' units. Every further pass reads the files again."""
        cells = self._require_cells()
        som = clustering.som.estimator
        encoder = encoded.preparation
        trained = [cells.channel_indices[name] for name in encoder.names]
        self._units = np.empty(cells.height, np.min_scalar_type(-som.grid_.n_units))
        totals = RunningTotals(som.grid_)

        def locate(span: Span) -> Location:
            return som.locate(encoder.encode([*cells.load(span)[trained]]))

        for span, location in zip(cells.spans, map_in_order(locate, cells.spans), strict=True):
            self._units[span.cells] = location.units
            totals.add(location, None)

        indices = np.union1d(draw.indices, totals.required_rows())
        copies = np.ones(len(indices))
        copies[np.searchsorted(indices, draw.indices)] = draw.copies
        values, units = cells.gather(indices), self._units[indices].astype(np.intp)
        table = cells.tabulate(values, indices)
        weights = totals.calibrate(units, copies)
        beside = [data.column for data in (encoded.label, encoded.groups) if data is not None]

        def read_beside(table: Table) -> list[np.ndarray]:
            return [CellReader(table).read(column, column.name) for column in beside]

        def read_all(channels: list[int]) -> Iterator[RowBatch]:
            def read(span: Span) -> RowBatch:
                own = cells.load(span)
                others = read_beside(cells.tabulate(own, span.indices)) if beside else []
                return RowBatch([*own[channels], *others], self._units[span.cells].astype(np.intp), None)

            return map_in_order(read, cells.spans)

        others = iter(read_beside(table))
        label, groups = (data and replace(data, values=next(others)) for data in (encoded.label, encoded.groups))
        sample = RowBatch([*values[trained], *(data.values for data in (label, groups) if data)], units, weights)
        rows = Partition([*encoder.columns, *beside], som.grid_.n_units, sample, partial(read_all, trained))
        sampled = replace(encoded, values=[*values[trained]], weights=weights, label=label, groups=groups)
        profile = self._fit_clusters(table, sampled, clustering, edits, rows, consensus)
        self._count_all_rows(totals.summarize())
        return replace(self._partition_markers(profile, values), read_all=partial(read_all, self._find_markers()))

    def _set_rows(self, rows: pl.DataFrame, table: Table) -> None:
        """Set nothing: `rows_` and `labels_` are of all cells, and wait until they are asked for."""

    def _find_markers(self) -> list[int]:
        """Return the channels that are reported, with those that are trained on first."""
        channels = self._preparation.channels
        markers = [j for role in (panel.TYPE, panel.STATE) for j, own in enumerate(channels) if own.role == role]
        return markers or [j for j, own in enumerate(channels) if own.is_trained]

    def _partition_markers(self, profile: TableProfile, values: np.ndarray) -> Partition:
        """Return the profile's cells by unit, with all markers in place of the features. `values` are by channel."""
        rows = profile.rows
        markers = self._find_markers()
        others = slice(profile.n_features, None)  # the label and the groups
        columns = [*(Quantity(self._require_cells().names[j]) for j in markers), *rows.columns[others]]
        sample = rows.sample._replace(values=[*(values[j] for j in markers), *rows.sample.values[others]])
        return replace(rows, columns=columns, sample=sample)

    def _describe_markers(self, by_cluster: Partition, draw: Draw, drawn: np.ndarray) -> None:
        """Add all markers' medians to the clusters, and name those by the `drawn` cells' channels."""
        assert isinstance(self.encoder_, TableEncoder)
        cells = self._require_cells()
        markers = self._find_markers()
        clustering = self.clustering_
        names = [column.name for column in by_cluster.columns]
        trained = set(self.encoder_.names)
        others = [j for j, name in enumerate(names) if name not in trained]
        medians = [
            pl.Series(f"{names[j]}_median", own, nan_to_null=True)
            for j, own in zip(others, find_medians(by_cluster.select(others)), strict=True)
        ]
        self.clusters_ = make_frame([*self.clusters_, *medians])

        n_trained = sum(cells.channels[j].is_trained for j in markers)
        values, units = drawn[markers], self._units[draw.indices].astype(np.intp)
        leaves = clustering.unit_labels_for(
            count_leaves(clustering._levels.hierarchy.suggested, clustering.max_clusters_)
        )
        naming = slice(n_trained or None)
        short_names = distinct_names([cells.channels[j].short_name for j in markers[naming]])
        self._namer = PhenotypeNamer(short_names, values[naming], draw.weights, units, leaves)
        if phenotypes := self._namer.name(clustering.unit_labels_):
            self.clusters_ = self.clusters_.with_columns(name=pl.Series(phenotypes))
        thresholds = np.full(len(cells.channels), np.nan)
        thresholds[markers[naming]] = self._namer.thresholds
        self._set_channels(thresholds)
        all_medians = np.column_stack([self.clusters_[f"{name}_median"].to_numpy() for name in names])
        hits = self.units_["som_hits"].to_numpy()
        self._figures = MarkerFigures(
            names, n_trained, RowBatch([*values], units, None), all_medians, thresholds[markers], self.som_, hits
        )

    def _set_channels(self, thresholds: np.ndarray) -> None:
        fields = ("name", "detector", "role", "transform")
        columns = {name: [getattr(channel, name) for channel in self._preparation.channels] for name in fields}
        self.channels_ = pl.DataFrame(columns | {"threshold": pl.Series(thresholds, nan_to_null=True)})

    # Results

    def _name_clusters(self) -> list[str]:
        """Return the name that the user gave each cluster, or else its phenotype."""
        return [given or own for given, own in zip(self.cluster_names_, self.clusters_["name"], strict=True)]

    def _make_row_writer(self, cells: Cells) -> RowWriter:
        return RowWriter(cells, self._assign_piece)

    def _assign_piece(self, piece: Table) -> Assignment:
        return self._assign(piece, None, None)

    def _make_fcs_writers(self, cells: Cells) -> dict[str, FileWriter]:
        """Return a writer for each file's copy, by its name."""
        files = [reader.recording for reader in cells.readers if isinstance(reader.recording, FcsFile)]
        if len(files) < len(cells.readers):
            raise InputError(
                Parameter("write_fcs"), " writes FCS files again, and these cells are not from such files."
            )
        grid, labels = self.som_.grid_, self.clustering_.unit_labels_
        tops = grid.n_units, self.clustering_.n_clusters_, *(grid.positions.max(axis=0) + 1)

        def place(span: Span) -> np.ndarray:
            table = cells.tabulate(cells.load(span), span.indices)
            places = placement.tabulate_location(grid, labels, self._locate(self._encode(table)[0]))
            return places.select(fcs_writing.CHANNELS).fill_null(-1).to_numpy()

        spans_by_file: list[list[Span]] = [[] for _ in files]
        for span in cells.spans:
            spans_by_file[span.source].append(span)

        def write(source: int, target: Path) -> None:
            fcs_writing.write_fcs(files[source], map_in_order(place, spans_by_file[source]), tops, target)

        stems = distinct_names([file.path.stem for file in files])
        return {f"{stem}.fcs": partial(write, source) for source, stem in enumerate(stems)}

    def _extend_page(self, page: Page, rows: bool) -> None:
        if self._figures is not None:
            view.name_cuts(page, self._namer)
            page.extensions.append(
                view.make_extension(self._figures, self._require_cells().names, self.clustering_.unit_labels_, rows)
            )
        if page.data.rows is not None:
            page.data.rows.whole = None  # millions of cells would take gigabytes beside the page

    def _to_state(self) -> State:
        state = super()._to_state()
        state["params"] |= {"panel": None, "spillover": None}  # the channels have what they said
        thresholds = self.channels_["threshold"].to_list()
        return state | {"cytometry": self._preparation.to_state() | {"thresholds": thresholds}}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        atlas = super()._from_state(state)
        atlas._preparation = Preparation.from_state(state["cytometry"], atlas.compensate)
        atlas._set_channels(np.array(state["cytometry"]["thresholds"], float).reshape(len(atlas._preparation.channels)))
        return atlas
