"""The Atlas: everything that `somatlas map` does, as an estimator.

The modules for documents and for streams are imported where they are needed, so that a table's map starts sooner.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, Unpack, cast

import narwhals as nw
import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas import quality
from somatlas._core.data.profile import repeats_first_release
from somatlas.atlas import placement
from somatlas.atlas.base import Assignment, PathLike, Source, TableSource, return_assigned
from somatlas.atlas.base_atlas import BaseAtlas, RandomState
from somatlas.atlas.describe.descriptions import Trait, find_traits
from somatlas.atlas.describe.partition import Partition, membership_matrix
from somatlas.atlas.describe.profile import TableProfile, list_columns
from somatlas.atlas.edits import EditsSource, MapEdits, make_key, make_mismatch_error
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder
from somatlas.atlas.encode.former_rules import retry_by_former_rules, with_former_radius
from somatlas.atlas.encode.options import ColumnOptions, Missing, Names, ResolvedOptions
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.selection import check_numbers, take_rows
from somatlas.atlas.titles import TitlesSource
from somatlas.atlas.uncertainty import ErrorColumns, ErrorNames
from somatlas.atlas.view import page as view
from somatlas.atlas.view.pooling import MIN_ROWS
from somatlas.errors import InputError, Parameter
from somatlas.estimators.base import BaseMap, Location
from somatlas.estimators.checks import check_choice, check_count
from somatlas.estimators.clustering.consensus.fit import Consensus
from somatlas.estimators.clustering.estimator import METHODS, SOMClustering
from somatlas.estimators.labels import codes_as_labels
from somatlas.estimators.som import SOM
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.io.documents import are_documents, column_names, load_documents
from somatlas.io.read import load_table
from somatlas.io.tables.schema import ReadOptions
from somatlas.io.tables.table import Table, make_frame
from somatlas.io.words import Listing, counted
from somatlas.page.content import Page, Recipe, RenderedPage
from somatlas.page.render import render_map_page
from somatlas.quality.placement import mean_distance, topographic_error_of_units

if TYPE_CHECKING:
    from distributed import Client

    from somatlas.atlas.compare.comparison import Comparison
    from somatlas.atlas.compare.design import Design
    from somatlas.atlas.documents.corpus import Corpus
    from somatlas.atlas.documents.encoder import TextEncoder
    from somatlas.atlas.documents.regions import Regions
    from somatlas.atlas.streaming.writer import RowWriter
    from somatlas.atlas.view.widget import AtlasWidget
    from somatlas.io.streaming.large import LargeTable

Vectors: TypeAlias = ArrayLike | PathLike
_STORED_CLUSTER_COLUMNS = {
    "som_cluster": pl.Int64,
    "size": pl.Int64,
    "share": pl.Float64,
    "description": pl.String,
    "evidence": pl.String,
}


class Atlas(BaseAtlas):
    """The map of a table or of documents, with its clusters in plain words and a page that shows them.

    Numbers and dates are standardized, categories are encoded, and missing values stay missing. Identifiers,
    constants, free text and empty columns are left out. Wherever a column is named, letter case and the spaces or
    underscores between its words do not matter, and ``*`` matches any text.

    With `text`, or given a folder or a list of strings, it maps documents. The other columns are then only colours
    and filters in the page, and `columns` and `ignore` choose those that the page holds.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted on the features; by default ``SOM()``. If it has `feature_weights` or an `init` array,
        the features follow the order of the table's columns.
    n_clusters : int or "auto", default="auto"
        The number of clusters. "auto" chooses it from the data.
    cluster_method : {"consensus", "ward", "kmeans", "average", "single"}, default="consensus"
        The `method` of `SOMClustering`. Under "consensus", columns that repeat one fact also share the weight of one,
        unless `column_weights` gives theirs.
    text : str or list of str, optional
        The column or columns that hold the documents. They are compared by cosine distance, which replaces the map's
        Euclidean one.
    title : str, optional
        The column of the documents' titles. They are trained on too.
    stop_words : str, path or list of them, optional
        Words, or .txt files of words, to leave out beside the language's function words.
    embed : str or path, optional
        A sentence-transformers or model2vec model, by its name on the hub or its folder, in place of TF-IDF and an SVD.
    vectors : array of shape (n, width) or path of a .npy file, optional
        The documents' own embeddings, in their order.
    label : str, optional
        A column that is shown and scored, but is no feature. A map with ``metric="learned"`` learns from its classes.
    target : str, optional
        A column of classes or a quantity that steers the result, and that new rows need not have. The columns that
        predict it weigh most, and the segments part its high values from its low ones. It is scored on 30% of the
        rows, whose target the fit never sees.
    names : dict or path, optional
        Titles for the columns, to use in descriptions and in the page. A file is a JSON object, or a table whose first
        two columns hold the names and the titles.
    columns : str or list of str, optional
        The only columns to train on.
    ignore : str or list of str, optional
        Columns that are neither trained on nor put into the page. They stay in `rows_`.
    show : str or list of str, optional
        Columns that are put into the page, and not trained on.
    weight : str, optional
        A column of weights: a row of weight 2 counts as two rows.
    by : str, optional
        A column of groups to compare, such as samples or seasons. It is not trained on.
    samples : path or data frame, optional
        A sheet with a row for each sample, which is a file or a group of `by`. Its columns are added to the rows.
    compare : str, optional
        The column of the samples' conditions, in the sheet or in the table. Each cluster's abundance, and each number's
        median in it, are tested over the samples. No column that has one value in each sample is trained on.
    paired : str, optional
        The column of the subjects, such as patients, that each have a sample in every condition.
    reference : str, optional
        The condition that changes are measured from. By default one named as a control is, or the first by name.
    types : dict, optional
        For a column, "number", "percent", "fraction", "date", "time", "duration", "category", "code" (in which letter
        case matters), "yes/no", "set", "ordered", or an order such as ``"ordered:Fair<Good<Ideal"``.
    missing : code, list or dict, optional
        Codes that stand for a missing value, such as ``-999``, or ``{"q*": [98, 99]}`` for some columns. Usual codes
        are found without it: ``"real:-999"`` says that one is a real value, and ``"real:all"`` that all are.
    column_weights : dict, optional
        For a column, a factor on its features: with 2, a difference in it counts twice as far.
    transforms : dict, optional
        For a column of numbers, "log", "arcsinh", "arcsinh:5" (of x / 5), or "none" for a plain z-score. In these
        three dicts, the key ``"*"`` stands for every other column.
    scale : {"standard", "none"}, default="standard"
        With "none", numbers keep their own units.
    decimal : {".", ","}, optional
        The decimal mark, for text in which it cannot be told.
    dates : {"day-first", "month-first"}, optional
        The order in dates such as 01/02/2024, for text in which it cannot be told.
    errors : dict, str or list of str, optional
        The columns of other columns' standard errors, as ``{"mag": "mag_err"}``, or as ``"*_err"`` where their names
        tell. Winners are then by chi-squared, and prototypes are means by inverse variance. New rows need them too.
    edits : path or dict, optional
        The file that the page's "Save edits" wrote, or its content. It sets the number of clusters, and merges and
        names them. Edits to any other map are refused.
    random_state : int, optional
        By default that of `som`, or 0 if it has none.

    Attributes
    ----------
    rows_, units_, clusters_ : polars.DataFrame
        The content of rows.csv, units.csv and clusters.csv. `rows_` starts with a pandas frame's index, unless that
        only numbers the rows.
    groups_ : polars.DataFrame or None
        For each group of `by`, its share in each cluster.
    comparison_, comparison_medians_, sample_medians_ : polars.DataFrame or None
        With `compare`: the tests of abundance, those of the medians, and each sample's figures in each cluster.
    timeline_ : polars.DataFrame or None
        For documents with a date, each topic's size and share in each period.
    drivers_ : polars.DataFrame or None
        With a `target`, the content of drivers.csv: each ``column``, its ``importance`` and its ``effect``.
    columns_ : polars.DataFrame
        Each input column's ``name``, whether it was ``used``, and ``how``, or why not.
    notes_ : list of str
        What was skipped or guessed, such as the cells that became missing values.
    structure_ : {"groups", "mixed", "continuum"} or None
    stability_ : ndarray of shape (n_clusters,) or None
        What kind of answer the clusters are, and how steady each is, as in `SOMClustering`.
    summary_ : dict
        What ``somatlas map --json`` prints.
    quality_ : somatlas.quality.Summary
        The map's measures beside their baselines, and a verdict.
    labels_ : ndarray of shape (n,)
        Each row's cluster, or -1 if it could not be placed or is a document that fits no topic.
    cluster_names_ : tuple of str
        The names from `edits`, with an empty one for a cluster that has none.
    som_ : map
        The fitted map. `feature_names_` names the features of its codebook.

    An Atlas from `somatlas.load` knows no rows. It has `som_`, `units_`, `summary_`, and `clusters_` without the
    columns' means, medians and shares.

    Examples
    --------
    >>> atlas = Atlas(label="species", n_clusters=3).fit("examples/penguins.csv")
    >>> atlas.rows_.shape
    (344, 15)
    >>> atlas.assign(atlas.rows_.head(2).select(atlas.summary_["features"])).columns[-2:]
    ['som_cluster', 'som_distance']
    """

    units_: pl.DataFrame
    timeline_: pl.DataFrame | None
    som_: BaseMap
    clustering_: SOMClustering
    regions_: "Regions | None"  # only a map of documents has them
    _corpus: "Corpus | None"

    comparison_: pl.DataFrame | None = None
    comparison_medians_: pl.DataFrame | None = None
    sample_medians_: pl.DataFrame | None = None
    _design: "Design | None" = None
    _comparison: "Comparison | None" = None
    _pandas_rows: Any = None  # the frame that it was fitted on, whose index the widget gives back

    _error_columns: ErrorColumns | None = None

    _REPORT = "som_"

    def __init__(
        self,
        som: BaseMap | FrozenEstimator | None = None,
        *,
        n_clusters: int | str = "auto",
        cluster_method: str = "consensus",
        text: str | Sequence[str] | None = None,
        title: str | None = None,
        stop_words: PathLike | Sequence[PathLike] | None = None,
        embed: PathLike | None = None,
        vectors: Vectors | None = None,
        label: str | None = None,
        target: str | None = None,
        names: TitlesSource | None = None,
        columns: Names | None = None,
        ignore: Names | None = None,
        show: Names | None = None,
        weight: str | None = None,
        by: str | None = None,
        samples: TableSource | None = None,
        compare: str | None = None,
        paired: str | None = None,
        reference: str | None = None,
        types: Mapping[str, str] | None = None,
        missing: Missing | None = None,
        column_weights: Mapping[str, float] | None = None,
        transforms: Mapping[str, str] | None = None,
        scale: str = "standard",
        decimal: str | None = None,
        dates: str | None = None,
        errors: ErrorNames | None = None,
        edits: EditsSource | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.som = som
        self.n_clusters = n_clusters
        self.cluster_method = cluster_method
        self.text = text
        self.title = title
        self.stop_words = stop_words
        self.embed = embed
        self.vectors = vectors
        self.label = label
        self.target = target
        self.names = names
        self.columns = columns
        self.ignore = ignore
        self.show = show
        self.weight = weight
        self.by = by
        self.samples = samples
        self.compare = compare
        self.paired = paired
        self.reference = reference
        self.types = types
        self.missing = missing
        self.column_weights = column_weights
        self.transforms = transforms
        self.scale = scale
        self.decimal = decimal
        self.dates = dates
        self.errors = errors
        self.edits = edits
        self.random_state = random_state

    @retry_by_former_rules
    def fit(self, X: TableSource, y: None = None) -> Self:
        """Prepare the columns, train the map, and find and describe its clusters.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            For a file that needs options such as its sheet, pass what `somatlas.io.read_table` returns.
            Documents may also be a folder of text, PDF, Word, PowerPoint, HTML or e-mail files, or a list or series
            of strings.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        edits = self._read_edits()
        document_options = self.text, self.title, self.stop_words, self.embed, self.vectors
        if are_documents(X) or any(option is not None for option in document_options):
            self._fit_documents(X, edits)
        else:
            table = load_table(X)
            if design := self._read_design(lambda: table):
                table = design.join(table)
            table = self._find_error_columns(table)
            self._fit_table(table, *self._set_up_fit(table, edits), edits)
        self._pandas_rows = cast(Any, X).copy(deep=False) if nw.dependencies.is_pandas_dataframe(X) else None
        return self

    @cached_property
    def quality_(self) -> quality.Summary:
        """The map's measures. For documents they wait until they are asked for, as they take longer than the map."""
        if (corpus := getattr(self, "_corpus", None)) is None:
            raise AttributeError("Only an Atlas that was fitted, and not loaded, has quality_.")
        return quality.summary(self.som_, corpus.vectors, sample_weight=corpus.weights)

    def assign(
        self,
        X: Source,
        *,
        decimal: str | None = None,
        dates: str | None = None,
        vectors: Vectors | None = None,
        embed: PathLike | None = None,
    ) -> Source | pl.DataFrame:
        """Return the rows of `X` with their places on the map, as ``som_unit`` and six more columns.

        Columns match by name, in any order, and are prepared as the training rows were. A category that the map has
        not seen counts as a missing value, with a warning. Among 20 rows or more, any `drift` is a warning too.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            New rows or documents, as `fit` takes them.
        decimal, dates : str, optional
            As in the constructor, for text that can be read in two ways.
        vectors : array of shape (n, width) or path of a .npy file, optional
            The documents' embeddings. A map that was made from `vectors` needs them.
        embed : str or path, optional
            The model that the map was made with. Without it, a loaded Atlas needs that model on this machine.

        Returns
        -------
        data frame
            A pandas or PyArrow table comes back as one, with its index, and all else as a Polars frame.
        """
        table = self._read_rows(X)
        assignment = self._assign(table, decimal, dates, vectors=vectors, embed=embed)
        return return_assigned(X, *self._note_drift(table, assignment, decimal, dates))

    def predict(self, X: TableSource) -> np.ndarray:
        """Return each row's cluster.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            New rows or documents, as `fit` takes them.

        Returns
        -------
        ndarray of shape (n,)
            -1 for a row that cannot be placed, and for a document that fits no topic.
        """
        features, _ = self._encode(table := self._read_rows(X))
        features = self._attach_errors(table, self.encoder_, features, [], None)
        if self.regions_ is not None:
            places = placement.tabulate_location(self.som_.grid_, self.clustering_.unit_labels_, self._locate(features))
            return self.regions_.set_apart(places)["som_cluster"].to_numpy()
        return self.clustering_.predict(features) if len(features) else np.empty(0, np.intp)

    def search(
        self, query: str | ArrayLike, k: int = 10, *, among: TableSource | None = None, vectors: Vectors | None = None
    ) -> pl.DataFrame:
        """Return the `k` documents that are most like the query, nearest first.

        Parameters
        ----------
        query : str or array of shape (width,)
            Words, a whole document, or a vector. Documents that have nothing in common with it are left out.
        k : int, default=10
            The most documents to return.
        among, vectors : optional
            Other documents to search than those of the fit, as `assign` takes them. A loaded Atlas has none of its own.

        Returns
        -------
        polars.DataFrame
            The columns of `rows_`, then ``som_index``, the row's index from 0, and ``som_similarity``, at most 1.

        Examples
        --------
        >>> texts = ["Wheat harvest is late", "Oil price rises", "Rain delays the harvest", "Oil output falls"]
        >>> Atlas().fit(texts).search("late harvests", k=2)["text"].to_list()
        ['Wheat harvest is late', 'Rain delays the harvest']
        """
        check_is_fitted(self)
        if isinstance(encoder := self.encoder_, TableEncoder):
            raise InputError("Only a map of documents can be searched. Make one with Atlas(text=...).")
        if among is not None:
            from somatlas.atlas.documents.search import Searcher

            table = self._read_rows(among)
            features, _ = encoder.apply(table, vectors=vectors)
            searcher = Searcher.of_table(encoder, table, features)
            rows = placement.with_index(self._append_location(table, self._locate(features))[0], table)
        elif vectors is not None:
            raise InputError("vectors are those of the documents in among, and there are none.")
        elif self._corpus is None:
            raise InputError(
                'A saved model holds no documents. Name those to search, as in search(query, among="rows.csv").'
            )
        else:
            rows, searcher = self.rows_, self._corpus.searcher
        nearest, similarity = searcher.nearest(query, check_count(k, 1, "k"))
        return make_frame([*rows[nearest], pl.Series("som_index", nearest), pl.Series("som_similarity", similarity)])

    def widget(self) -> "AtlasWidget":
        """Return the page as a notebook's widget. It needs ``pip install "somatlas[notebook]"``.

        Returns
        -------
        anywidget.AnyWidget
            Its ``selected_units`` and ``edits`` can be read and set, and ``selected_rows`` has those units' rows.
        """
        from somatlas.atlas.view.widget import AtlasWidget

        self._require_rows("a widget")
        return AtlasWidget(self._page(None), self._collect_results(), self._pandas_rows)

    def submap(self, clusters: ArrayLike | None = None, *, units: ArrayLike | None = None, **params: object) -> Self:
        """Map the rows of some clusters or units again, by themselves.

        The columns are scaled afresh, so that the differences within these rows decide the new map.

        Parameters
        ----------
        clusters : int or list of int, optional
            The clusters whose rows are mapped.
        units : int or list of int, optional
            Or the units, such as a widget's ``selected_units``.
        **params : dict
            Parameters of the new Atlas. It has this one's, except that it chooses its own clusters.

        Returns
        -------
        Atlas

        Examples
        --------
        >>> atlas = Atlas(n_clusters=3).fit("examples/penguins.csv")
        >>> atlas.submap(0).rows_.height == atlas.clusters_["size"][0]
        True
        """
        report = self._require_rows("a map of some of them")
        rows = self._select_rows(report.rows, clusters, units)
        fresh: dict[str, object] = {"n_clusters": "auto", "edits": None}
        if _has_positional_parameters(self.som):  # these rows may have other features
            fresh["som"] = None
        if self.vectors is not None and self._corpus is not None:
            fresh["vectors"] = self._corpus.vectors[rows]
        inner: Self = clone(self).set_params(**fresh | params).fit(take_rows(report.table, rows))
        inner._pandas_rows = None if self._pandas_rows is None else self._pandas_rows.iloc[rows]
        return inner

    def _select_rows(self, placed: pl.DataFrame, clusters: ArrayLike | None, units: ArrayLike | None) -> np.ndarray:
        """Return the indices of the `placed` rows that lie in these clusters, or in these units."""
        if clusters is not None and units is None:
            column, wanted = "som_cluster", check_numbers(clusters, self.clustering_.n_clusters_, "clusters")
        elif units is not None and clusters is None:
            column, wanted = "som_unit", check_numbers(units, self.units_.height, "units")
        else:
            raise InputError("Give either ", Parameter("clusters"), " or ", Parameter("units"), ".")
        (rows,) = np.nonzero(np.isin(placed[column].to_numpy(), wanted))
        if not len(rows):
            raise InputError("No row lies there, so there is nothing to map.")
        return rows

    def _require_rows(self, purpose: str) -> FitReport:
        check_is_fitted(self)
        if self._report is None:
            raise InputError(f"A saved model holds no rows. Fit the Atlas again for {purpose}.")
        return self._report

    # Fitting

    def _set_up_fit(self, table: Table, edits: MapEdits | None) -> tuple[EncodedTable, SOMClustering]:
        """Return the table's columns, prepared, and the clustering that is to be fitted on them."""
        clustering, is_positional = self._make_clustering(self.som, edits), _has_positional_parameters(self.som)
        discounts_repeats = clustering.method == "consensus" and not is_positional
        return self._prepare(table, is_positional, discounts_repeats), clustering

    def _fit_table(
        self,
        table: Table,
        encoded: EncodedTable,
        clustering: SOMClustering,
        edits: MapEdits | None,
        all_rows: Partition | None = None,
        consensus: Consensus | None = None,
    ) -> None:
        """Fit the `clustering`, describe it, and compare the conditions. The parameters are `_fit_clusters`'s."""
        profile = self._fit_clusters(table, encoded, clustering, edits, all_rows, consensus)
        self._compare_conditions(profile.rows.select([*range(profile.n_features), -1]))

    def _fit_clusters(
        self,
        table: Table,
        encoded: EncodedTable,
        clustering: SOMClustering,
        edits: MapEdits | None,
        all_rows: Partition | None,
        consensus: Consensus | None,
    ) -> TableProfile:
        """Fit the `clustering`, and describe it.

        If `table` is a stream's sample, `all_rows` has every row by unit, and any `consensus` has been found already.
        """
        encoder, weights = encoded.preparation, encoded.weights
        features = encoder.encode(encoded.values)
        is_trained = not isinstance(clustering.som, FrozenEstimator)
        learns_metric = is_trained and getattr(self.som, "metric", None) == "learned"
        classes = codes_as_labels(encoded.classes(features)) if learns_metric else None
        if consensus is None and self._cuts_by_target(clustering):
            trained = clustering._fitted_map(features, weights, SOM(), classes)
            consensus = self._cut_by_target(clustering, trained)
            clustering.set_params(som=FrozenEstimator(trained))
        measured = self._attach_errors(table, encoder, features, encoded.notes, self.decimal)
        location = clustering._fit(
            measured, weights, locate=True, y=classes, relabel=edits.relabel if edits else None, consensus=consensus
        )
        assert location is not None
        som = clustering.som_
        if self._steering is not None and all_rows is None and hasattr(som, "labels_"):
            som.labels_ = location.units  # the units may have moved since the training
        location = placement.correct_distances(location, som, encoder, features)
        columns = list_columns(encoded.features, encoded.label, encoded.groups)
        rows = all_rows or Partition.of(columns, location.units, som.grid_.n_units, weights)
        edits = _check_edits(edits, clustering, encoder.names, rows.counts.sizes)
        by_values = location if measured is features else None  # its baselines know no errors
        self.quality_ = quality.summary(som, features, sample_weight=weights, location=by_values)
        del features, measured

        charted = view.choose_charted_columns(encoder, som.codebook_)
        profile = TableProfile(rows, encoded.label is not None, encoded.groups is not None, charted)
        members = membership_matrix(clustering.unit_labels_, clustering.n_clusters_)
        traits = find_traits(members, profile.features, [clustering.n_clusters_])
        self._set_model(encoder, clustering, profile.sizes, edits.names)
        self._describe(table, encoded, location, profile, traits, edits)
        return profile

    def _read_design(self, get_rows: Callable[[], Table]) -> "Design | None":
        """Find the samples and their conditions, if any option asks for them."""
        options, self._design = (self.samples, self.compare, self.paired, self.reference), None
        if any(option is not None for option in options):
            from somatlas.atlas.compare.design import Design

            self._design = Design(get_rows(), self.by, *options)
        return self._design

    def _collect_column_options(self) -> ColumnOptions:
        options = super()._collect_column_options()
        if self._error_columns is not None:
            options = self._error_columns.keep_linear(options)
        return options if self._design is None else replace(options, by=self._design.samples.name)

    def _compare_conditions(self, rows: Partition) -> None:
        """Test the conditions, if there are any. The `rows` are by unit, and their last column holds the samples."""
        self._comparison = self.comparison_ = self.comparison_medians_ = self.sample_medians_ = None
        self.notes_ += [] if self._design is None else self._design.notes
        if self._design is not None and self._design.conditions is not None:
            from somatlas.atlas.compare.comparison import Comparison

            names = [own or name for own, name in zip(self.cluster_names_, self.clusters_["name"], strict=True)]
            self._comparison = own = Comparison(
                rows.merge(self.clustering_.unit_labels_, len(names)), self._design, names
            )
            self.comparison_, self.comparison_medians_, self.sample_medians_ = own.abundance, own.medians, own.samples
            self.summary_["comparison"] = own.summarize()
            self.notes_ += own.list_notes()

    def _find_error_columns(self, table: Table) -> Table:
        """Return the table with the columns of `errors` set aside."""
        self._error_columns = (
            None if self.errors is None else ErrorColumns.of(self.errors, table, ColumnOptions.of(self))
        )
        if self._error_columns is not None and self.target is not None:
            raise InputError(Parameter("errors"), " cannot steer by a ", Parameter("target"), ". Make it the label.")
        return table if self._error_columns is None else self._error_columns.set_aside(table)

    def _attach_errors(
        self, table: Table, encoder: Any, features: np.ndarray, notes: list[str], decimal: str | None
    ) -> Any:
        """Return the `features`, with their errors if the map has any, and add to the `notes`."""
        if self._error_columns is None or not len(features):
            return features
        measured, more = self._error_columns.attach(table, encoder, features, decimal)
        notes += more
        return measured

    def _cuts_by_target(self, clustering: SOMClustering) -> bool:
        return clustering.method == "consensus" and self._steering is not None and bool(self._steering.drivers)

    def _cut_by_target(self, clustering: SOMClustering, som: BaseMap) -> Consensus:
        """Find the target's segments, which stand in for a consensus, and move the units to follow their borders."""
        assert self._steering is not None
        segments = self._steering.cut_segments(som, clustering._check_count())
        som.codebook_ = segments.codebook
        return cast(Consensus, segments)

    def _fit_documents(self, X: TableSource, edits: MapEdits | None) -> None:
        from somatlas.atlas.documents import corpus as documents
        from somatlas.atlas.documents.topics import fit_topics

        for name in ("errors", "target", "names", "samples", "compare", "paired", "reference"):
            if getattr(self, name) is not None:
                raise InputError(
                    Parameter(name), " applies to a map of a table's columns, and this is one of documents."
                )
        self._steering = None
        documents.check_map(self.som)
        options = documents.DocumentOptions(self.text, self.title, self.stop_words, self.embed, self.vectors)
        verbose = cast('bool | Literal["auto"]', getattr(self.som, "verbose", "auto"))
        corpus = documents.read_corpus(X, options, ColumnOptions.of(self), self._choose_seed(), verbose)
        clustering = self._make_clustering(corpus.adapt_map(self.som), edits)
        topics = fit_topics(clustering, corpus, edits.relabel if edits else None)
        edits = _check_edits(edits, clustering, corpus.encoder.names, topics.hits)
        self.__dict__.pop("quality_", None)
        self._set_model(corpus.encoder, clustering, topics.hits, edits.names, topics.regions)
        self._describe(corpus.table, corpus, topics.location, topics.profile, topics.traits, edits)
        self.clusters_, self.timeline_ = topics.add_columns(self.clusters_), topics.timeline
        self._corpus = corpus
        self.summary_["words"] = topics.regions.whole
        self.summary_["rows_without_topic"] = int(topics.hits.sum() - topics.profile.sizes.sum())

    @retry_by_former_rules
    def _fit_stream(self, table: "LargeTable", client: "Client | None" = None) -> "RowWriter":
        """Fit on a large table, and return the writer of all its rows. `rows_` is then a sample.

        With a Dask `client`, its cluster does the training.
        """
        from somatlas.atlas.streaming.stream import EncodedStream
        from somatlas.atlas.streaming.writer import RowWriter

        edits = self._read_edits()
        if design := self._read_design(table.sample):
            from somatlas.atlas.compare.design import JoinedTable

            table = JoinedTable(table, design)
        clustering = self._make_clustering(self.som, edits)
        prepare = partial(self._prepare, discounts_repeats=clustering.method == "consensus")
        stream = EncodedStream(table, self._collect_column_options(), prepare)
        som = clustering._fitted_map(stream.features.serve(client), None, SOM())
        consensus: Consensus | None
        if self._cuts_by_target(clustering):
            consensus = self._cut_by_target(clustering, som)
        else:
            consensus = clustering._find_consensus(som, stream.features.serve(), None)
        sample, encoded, all_rows, exact = stream.place(som)
        self._fit_table(sample, encoded, clustering.set_params(som=FrozenEstimator(som)), edits, all_rows, consensus)

        self._count_all_rows(exact)
        if sample.frame.height < table.height:
            self.notes_.append(
                f"Streamed {counted(table.height, 'row')}. The map and all its figures count them all. The columns' "
                f"scales and the clusters' borders are from a sample of {sample.frame.height:,}."
            )
        assert self._report is not None
        self._report.stream = stream
        return RowWriter(table, lambda piece: self._append_location(piece, stream.locate_piece(piece), True))

    def _count_all_rows(self, exact: Mapping[str, float]) -> None:
        """Put a stream's `exact` figures in place of its sample's."""
        self.summary_ |= exact
        measures = self.quality_.measures
        measures = measures | {name: measures[name]._replace(value=exact[name]) for name in exact if name in measures}
        n_rows, n_unplaced = int(exact["rows"]), int(exact["unplaced_rows"])
        self.quality_ = replace(self.quality_, measures=measures, rows=n_rows, unplaced_rows=n_unplaced)

    def _read_edits(self) -> MapEdits | None:
        """Also check what would otherwise be found wrong only after the training."""
        check_choice(self.cluster_method, METHODS, "cluster_method")
        if self.target is not None and isinstance(self.som, FrozenEstimator):
            raise InputError(Parameter("target"), " steers the training, so the map cannot be a frozen one.")
        return None if self.edits is None else MapEdits.read(self.edits)

    def _choose_seed(self) -> RandomState:
        seeds = self.random_state, getattr(self.som, "random_state", None), 0
        return next(seed for seed in seeds if seed is not None)

    def _make_clustering(self, som: BaseMap | FrozenEstimator | None, edits: MapEdits | None) -> SOMClustering:
        # Edits that the first release saved were made on its default clusters, and name those.
        were_of_ward = self.cluster_method == "consensus" and edits is not None and not edits.is_of_consensus
        method = "ward" if were_of_ward and self.target is None else self.cluster_method
        if repeats_first_release.get():
            som = with_former_radius(som)
        keeps_maps_seed = self.random_state is None and getattr(self.som, "random_state", None) is not None
        seed = None if keeps_maps_seed else self._choose_seed()
        return SOMClustering(som, n_clusters=self.n_clusters, method=method, random_state=seed)

    def _set_model(
        self,
        encoder: "TableEncoder | TextEncoder",
        clustering: SOMClustering,
        hits: np.ndarray,
        names: Sequence[str],
        regions: "Regions | None" = None,
    ) -> None:
        """Set the attributes that a model file holds too."""
        self.encoder_, self.feature_names_ = encoder, encoder.feature_names
        self.clustering_, self.som_ = clustering, clustering.som_
        self.structure_, self.stability_ = clustering.structure_, clustering.stability_
        self.cluster_names_, self.regions_ = tuple(names), regions
        self._report = self._corpus = None
        self.timeline_ = None
        columns = placement.tabulate_units(self.som_.grid_, clustering.unit_labels_, hits)
        if isinstance(encoder, TableEncoder):
            columns += placement.tabulate_prototypes(encoder, self.som_.codebook_)
        if regions is not None:
            columns += regions.tabulate_units()
        self.units_ = placement.with_names(make_frame(columns), names)

    def _describe(
        self,
        table: Table,
        data: "EncodedTable | Corpus",
        location: Location,
        profile: TableProfile,
        traits: Sequence[Sequence[Trait]],
        edits: MapEdits,
    ) -> None:
        """Set the attributes that need the training rows."""
        rows, row_notes = self._append_location(table, location, True)
        if profile.rows.read_all is not None:  # a stream has listed the unplaced rows of the whole table
            row_notes = [note for note in row_notes if not isinstance(note, Listing)]
        ignored = ResolvedOptions(self._collect_column_options(), table).ignored
        self._report = FitReport(table, rows, profile, data.uses, data.notes + row_notes, ignored, edits)
        scores = self._set_results(table, self._report, self.clustering_.unit_labels_, traits)
        self.clusters_ = _with_stability(self.clusters_, self.clustering_)
        self.summary_ = {
            "rows": rows.height,
            "unplaced_rows": int((location.units < 0).sum()),
            "features": self.encoder_.names,
            "left_out": self._report.list_left_out(),
            "shape": list(self.som_.grid_.shape),
            "clusters": self.clustering_.n_clusters_,
            "structure": self.clustering_.structure_,
            "stability": _average_stability(self.clustering_, self.clusters_),
            "quantization_error": mean_distance(location.distances, data.weights),
            "topographic_error": topographic_error_of_units(
                self.som_.grid_, location.units, location.second, data.weights
            ),
            **scores,
        }

    # New rows

    def _read_rows(self, source: TableSource, **reading: Unpack[ReadOptions]) -> Table:
        check_is_fitted(self)
        if isinstance(self.encoder_, TableEncoder):
            return super()._read_rows(source, **reading)
        return load_documents(source, self.encoder_.text, **self._with_layout(reading))

    def _encode(
        self,
        table: Table,
        decimal: str | None = None,
        dates: str | None = None,
        vectors: Vectors | None = None,
        embed: PathLike | None = None,
    ) -> tuple[np.ndarray, list[str]]:
        if not isinstance(self.encoder_, TableEncoder):
            return self.encoder_.apply(table, vectors=vectors, embed=embed)
        if vectors is not None or embed is not None:
            raise InputError(
                Parameter("vectors"),
                " and ",
                Parameter("embed"),
                " apply to a map of documents, and this is one of a table's columns.",
            )
        return self.encoder_.apply(table, decimal, dates)

    def _assign(
        self,
        table: Table,
        decimal: str | None,
        dates: str | None,
        vectors: Vectors | None = None,
        embed: PathLike | None = None,
    ) -> Assignment:
        features, cell_notes = self._encode(table, decimal, dates, vectors, embed)
        features = self._attach_errors(table, self.encoder_, features, cell_notes, decimal)
        rows, row_notes = self._append_location(table, self._locate(features))
        return rows, [*table.notes, *cell_notes, *row_notes]

    def _locate(self, features: np.ndarray) -> Location:
        if not len(features):
            return Location(np.empty(0, np.intp), np.empty(0), np.empty((0, 2)), np.empty(0, np.intp))
        location = self.som_.locate(features)
        if isinstance(self.encoder_, TableEncoder):
            return placement.correct_distances(
                location, self.som_, self.encoder_, getattr(features, "values", features)
            )
        return location

    def _get_prototypes(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.som_.codebook_, self.som_._metric.feature_weights

    def _predict_features(self, features: np.ndarray) -> np.ndarray:
        return self.clustering_.predict(features)

    def _append_location(self, table: Table, location: Location, is_training: bool = False) -> Assignment:
        columns = placement.tabulate_location(self.som_.grid_, self.clustering_.unit_labels_, location)
        if self.regions_ is not None:
            columns = self.regions_.set_apart(columns)
        lacking = placement.NO_VALUES if self.regions_ is None else placement.NO_WORDS
        columns = placement.with_names(columns, self.cluster_names_)
        return placement.append_results(table, self._mark_held_out(columns, table) if is_training else columns, lacking)

    # The page and the model file

    def _collect_results(self) -> view.MapResults:
        hits = self.units_["som_hits"].to_numpy()
        return view.MapResults(self.clustering_, hits, self.clusters_, self.cluster_names_, self.summary_, self._report)

    def _render(self, title: str | None, rows: bool, recipe: Recipe, folder: str | None = None) -> RenderedPage:
        fitted = self._collect_results()
        page = view.start_page(fitted, title or "Atlas", recipe)
        if isinstance(self.encoder_, TableEncoder):
            measures = None if self._report is None else self.quality_
            view.fill_page(page, fitted, self.encoder_, measures, rows, recipe)
            self._extend_page(page, rows)
            if self._comparison is not None and self._report is not None:
                from somatlas.atlas.compare.view import make_extension

                page.extensions.append(make_extension(self._comparison, rows and self._report.page_groups is not None))
            return render_map_page(page, folder)
        from somatlas.atlas.documents.view import make_document_page

        assert self.regions_ is not None
        page = make_document_page(page, fitted, self.encoder_, self.regions_, self._corpus, rows, recipe)
        return page.render(folder)

    def _extend_page(self, page: Page, rows: bool) -> None:
        """Let a field's subclass add to ``page.extensions``. Without `rows`, it must add only aggregates."""

    def _to_state(self) -> State:
        check_is_fitted(self)
        state = super()._to_state()
        self._store_params(state["params"], self._report)
        state["params"]["samples"] = None  # a sheet may tell much about the subjects
        if (own := self._error_columns) is not None:
            state["params"]["errors"], state["typical_error"] = own.pairs, own.typical
        if self.regions_ is not None:
            state["regions"] = self.regions_.to_state()
            state["params"] |= {  # plain data, which holds nothing of any one document
                "text": self.text if isinstance(self.text, str | None) else column_names(self.text),
                "stop_words": self.stop_words if self._corpus is None else self._corpus.stop_words or None,
                "embed": self.embed and os.fspath(self.embed),
                "vectors": None,
            }
        return state | {
            "names": list(self.cluster_names_),
            "preparation": self.encoder_.to_state(),
            "clustering": self.clustering_._to_state(),
            "hits": self.units_["som_hits"].to_numpy(),
            "clusters": _hide_small_means(self.clusters_.select(*_STORED_CLUSTER_COLUMNS)).to_dict(as_series=False),
            "summary": self.summary_,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        atlas = super()._from_state(state)
        clustering = SOMClustering._from_state(state["clustering"])
        n_clusters, (n_units, n_features) = clustering.n_clusters_, clustering.som_.codebook_.shape
        encoder: TableEncoder | TextEncoder
        if "regions" in state:
            from somatlas.atlas.documents import encoder as text_encoder
            from somatlas.atlas.documents.regions import Regions

            encoder, regions = (
                text_encoder.TextEncoder.from_state(state["preparation"]),
                Regions.from_state(state["regions"], n_units),
            )
            if encoder.space.width != n_features or clustering.som_.metric != "cosine":
                raise InputError("its vectors of documents do not match its map")
        else:
            encoder, regions = TableEncoder.from_state(state["preparation"]), None
        if len(encoder.feature_names) != n_features:
            raise InputError("its columns do not match its map")
        clusters, names = state["clusters"], state["names"]
        columns = [pl.Series(name, clusters[name], dtype) for name, dtype in _STORED_CLUSTER_COLUMNS.items()]
        if (short_names := state.get("short_names")) is not None:
            columns.insert(3, pl.Series("name", short_names, pl.String))
        is_complete = all(len(column) == column.count() == n_clusters for column in columns)
        if not is_complete or columns[0].to_list() != list(range(n_clusters)):
            raise InputError("its descriptions do not match its clusters")
        if len(names) != n_clusters or not all(isinstance(name, str) for name in names):
            raise InputError("its names do not match its clusters")
        view.summarize_map(state["summary"])  # raises if an entry that the page needs is absent or of the wrong type

        atlas.som = clustering.som
        atlas._set_model(encoder, clustering, read_array(state, "hits", (n_units,), 2**62), names, regions)
        atlas.clusters_ = _with_stability(placement.with_names(pl.DataFrame(columns), names), clustering)
        atlas.summary_ = state["summary"]
        if atlas.errors is not None:
            atlas._error_columns = ErrorColumns.from_state(state)
        atlas._restore_baseline(state)
        return atlas


def _check_edits(
    edits: MapEdits | None, clustering: SOMClustering, columns: Sequence[str], hits: np.ndarray
) -> MapEdits:
    """Return the edits that the page opens with. Given ones must have been made on this clustering of this map."""
    count = edits.count if edits else clustering.n_clusters_
    key = make_key(columns, hits, clustering.unit_labels_for(count), clustering.structure_ is not None)
    if edits is not None and edits.key != key:
        raise make_mismatch_error("map")
    return edits or MapEdits.unmerged(key, [""] * count)


def _hide_small_means(clusters: pl.DataFrame) -> pl.DataFrame:
    """Take the means out of what a model file says of small clusters. That of one row is its value."""
    is_large = pl.col("size") >= MIN_ROWS
    return clusters.with_columns(
        pl.when(is_large).then("description").otherwise(pl.col("description").str.replace_all(r" \(mean [^)]*\)+", "")),
        pl.when(is_large).then("evidence").otherwise(pl.lit("")),
    )


def _with_stability(clusters: pl.DataFrame, clustering: SOMClustering) -> pl.DataFrame:
    """Return clusters.csv with the column ``stability`` after ``share``, if the method measures it."""
    if clustering.stability_ is None:
        return clusters
    columns, after = clusters.get_columns(), clusters.columns.index("share") + 1
    return make_frame([*columns[:after], pl.Series("stability", clustering.stability_.round(3)), *columns[after:]])


def _average_stability(clustering: SOMClustering, clusters: pl.DataFrame) -> float | None:
    return (
        None if clustering.stability_ is None else round(float(clustering.stability_ @ clusters["share"].to_numpy()), 3)
    )


def _has_positional_parameters(som: BaseMap | FrozenEstimator | None) -> bool:
    """Whether the map already has something to say about each feature, so that their order matters."""
    has_weights = getattr(som, "feature_weights", None) is not None
    return has_weights or isinstance(som, FrozenEstimator) or not isinstance(getattr(som, "init", ""), str)
