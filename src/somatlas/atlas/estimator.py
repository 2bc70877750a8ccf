"""The Atlas: everything that `somatlas map` does, as an estimator."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from somatlas import quality
from somatlas.atlas import fitting, storage
from somatlas.atlas.base import Placed, TableModel, assigned
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.placement import located, placed
from somatlas.atlas.view.page import page_of
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import check_count
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.io.archive import State
from somatlas.io.tables.table import Table, named_frame
from somatlas.page import render_page
from somatlas.page.render import write_page

if TYPE_CHECKING:
    from somatlas.atlas.documents.regions import Regions


class Atlas(TableModel):
    """The map of a table or of documents, with its clusters in plain words and a page that shows them.

    Numbers and dates are standardized, categories are encoded, and gaps stay gaps. Identifiers, constants, free text
    and empty columns are left out. Wherever a column is named, letter case and the joints between its
    words do not matter.

    With `text`, or given a folder or a list of strings, it maps documents. The other columns are then only colours
    and filters in the page, and `columns` and `ignore` choose those that the page holds.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted on the features; by default ``SOM()``. If it has `feature_weights` or an `init` array,
        the features follow the order of the table's columns.
    n_clusters : int or "auto", default="auto"
    cluster_method : {"ward", "kmeans", "average", "single"}, default="ward"
        The `method` of `SOMClustering`.
    text : str or list of str, optional
        The column or columns that hold the documents. They are compared by cosine distance, which replaces the map's
        Euclidean one.
    title : str, optional
        The column of the documents' titles. They are trained on too.
    stop_words : str, path or list of them, optional
        Words, or .txt files of words, to leave out beside the language's function words.
    embed : str or path, optional
        A sentence-transformers model, by its name on the hub or its folder, to use in place of TF-IDF and an SVD.
    vectors : array of shape (n, width) or path of a .npy file, optional
        The documents' own embeddings, in their order.
    label : str, optional
        A column that is shown and scored, but is no feature. A map with ``metric="learned"`` learns from its classes.
    columns, ignore : str or list of str, optional
        The only columns to train on, or those to leave out.
    weight : str, optional
        A column of weights: a row of weight 2 counts as two rows.
    by : str, optional
        A column of groups to compare, such as samples or seasons. It is not trained on.
    types : dict, optional
        For a column, "number", "date", "time", "category", or "code" (categories in which letter case matters).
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
    edits : path or dict, optional
        The file that the page's "Save edits" wrote, or its content. It sets the number of clusters, and merges and
        names them. Edits to any other map are refused.
    random_state : int, optional
        By default that of `som`, or 0 if it has none.

    Attributes
    ----------
    rows_, units_, clusters_ : polars.DataFrame
        The content of rows.csv, units.csv and clusters.csv.
    groups_ : polars.DataFrame or None
        For each group of `by`, its share in each cluster.
    columns_ : polars.DataFrame
        Each input column's ``name``, whether it was ``used``, and ``how``, or why not.
    notes_ : list of str
        What was skipped or guessed, such as the cells that became gaps.
    summary_ : dict
        What ``somatlas map --json`` prints.
    quality_ : somatlas.quality.Summary
        The map's measures beside their baselines, and a verdict.
    labels_ : ndarray of shape (n,)
        Each row's cluster, or -1 if it could not be placed.
    cluster_names_ : tuple of str
        The names from `edits`, with an empty one for a cluster that has none.
    som_ : map
        The fitted map. `feature_names_` names the features of its codebook.

    An Atlas from `somatlas.load` knows no rows. It has `som_`, `units_`, `summary_`, and `clusters_` without the
    typical values.

    Examples
    --------
    >>> atlas = Atlas(label="species", n_clusters=3).fit("examples/penguins.csv")
    >>> atlas.rows_.shape
    (344, 15)
    >>> atlas.assign(atlas.rows_.head(2).select(atlas.summary_["features"])).columns[-2:]
    ['som_cluster', 'som_distance']
    """

    rows_: pl.DataFrame
    units_: pl.DataFrame
    clusters_: pl.DataFrame
    groups_: pl.DataFrame | None
    columns_: pl.DataFrame
    notes_: list[str]
    summary_: dict[str, Any]
    labels_: np.ndarray
    cluster_names_: tuple[str, ...]
    feature_names_: list[str]
    som_: BaseMap
    clustering_: SOMClustering
    preparation_: TableEncoder
    regions_: "Regions | None"  # only a map of documents has them
    survey_: FitReport | None  # a loaded one has none

    _REPORT = "som_"

    def __init__(
        self,
        som: Any = None,
        *,
        n_clusters: int | str = "auto",
        cluster_method: str = "ward",
        text: str | Sequence[str] | None = None,
        title: str | None = None,
        stop_words: Any = None,
        embed: str | os.PathLike[str] | None = None,
        vectors: Any = None,
        label: str | None = None,
        columns: str | Sequence[str] | None = None,
        ignore: str | Sequence[str] | None = None,
        weight: str | None = None,
        by: str | None = None,
        types: Mapping[str, str] | None = None,
        column_weights: Mapping[str, float] | None = None,
        transforms: Mapping[str, str] | None = None,
        scale: str = "standard",
        decimal: str | None = None,
        dates: str | None = None,
        edits: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        random_state: Any = None,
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
        self.columns = columns
        self.ignore = ignore
        self.weight = weight
        self.by = by
        self.types = types
        self.column_weights = column_weights
        self.transforms = transforms
        self.scale = scale
        self.decimal = decimal
        self.dates = dates
        self.edits = edits
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Prepare the columns, train the map, and find and describe its clusters.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            For a file that needs options such as its sheet, pass what `somatlas.io.read.read_table` returns.
            Documents may also be a folder of .txt and .md files, or a list or series of strings.
        y : ignored
        """
        edits = fitting.checked_edits(self)
        table, prepared = fitting.read_and_prepare(self, X)
        fitting.fit_prepared(self, table, prepared, fitting.new_clustering(self, prepared), edits)
        return self

    @cached_property
    def quality_(self) -> quality.Summary:
        """For documents, it is worked out when it is first asked for: its k-means takes longer than their map."""
        if (survey := getattr(self, "survey_", None)) is None:
            raise AttributeError("Only an Atlas that was fitted, and not loaded, has quality_.")
        return quality.summary(self.som_, survey.prepared.matrix(), sample_weight=survey.prepared.weights)

    def assign(
        self, X: Any, *, decimal: str | None = None, dates: str | None = None, vectors: Any = None, embed: Any = None
    ) -> Any:
        """Return the rows of `X` with their places on the map, as ``som_unit`` and six more columns.

        Columns match by name, in any order, and are prepared as the training rows were. A category that the map has
        not seen counts as a gap, with a warning. A pandas or PyArrow table comes back as one, and all else as a
        Polars frame. `decimal` and `dates` settle text that can be read in two ways.

        New documents come as in `fit`. If the map was made from `vectors`, they need theirs. If it was made with
        `embed` and then loaded, the model must be on this machine, unless `embed` names it again.
        """
        return assigned(X, *self._assign(self._read_rows(X), decimal, dates, vectors=vectors, embed=embed))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's cluster, or -1 if it cannot be placed."""
        table = self._read_rows(X)
        features = self.preparation_.apply(table)[0]
        return self.clustering_.predict(features) if len(features) else np.empty(0, np.intp)

    def search(self, query: Any, k: int = 10, *, among: Any = None, vectors: Any = None) -> pl.DataFrame:
        """Return the `k` documents that are most like the query, nearest first.

        Parameters
        ----------
        query : str or array of shape (width,)
            Words, a whole document, or a vector. Documents that have nothing in common with it are left out.
        k : int, default=10
        among, vectors : optional
            Other documents to search than those of the fit, as `assign` takes them. A loaded Atlas has none of its own.

        Returns
        -------
        polars.DataFrame
            The columns of `rows_`, then ``som_index``, the row's place from 0, and ``som_similarity``, at most 1.

        Examples
        --------
        >>> texts = ["Wheat harvest is late", "Oil price rises", "Rain delays the harvest", "Oil output falls"]
        >>> Atlas().fit(texts).search("late harvests", k=2)["text"].to_list()
        ['Wheat harvest is late', 'Rain delays the harvest']
        """
        check_is_fitted(self)
        if self.regions_ is None:
            raise ValueError("Only a map of documents can be searched. Make one with Atlas(text=...).")
        from somatlas.atlas.documents.search import searched

        rows, searcher = searched(self, among, vectors)
        found, similarity = searcher.nearest(query, check_count(k, 1, "k"))
        return named_frame([*rows[found], pl.Series("som_index", found), pl.Series("som_similarity", similarity)])

    def to_html(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str | None = None,
        rows: bool = True,
        force: bool = False,
    ) -> str | None:
        """Write the page, one file that works offline, to `path`. Without a path, return it as text.

        Documents of over 12 MB go into a folder beside the file, named after it. Without a path they are cut short.

        Parameters
        ----------
        path : str or path, optional
        title : str, optional
        rows : bool, default=True
            Whether the page holds the table's rows. If not, it holds only figures that rest on ten rows or more.
        force : bool, default=False
            Without it, the only file that is replaced is a page that somatlas wrote and nobody has edited.

        Examples
        --------
        >>> "Holds no rows" in Atlas().fit("examples/penguins.csv").to_html(rows=False)
        True
        """
        check_is_fitted(self)
        page = page_of(self, title or "Atlas", rows)
        if path is None:
            return render_page(page)
        write_page(page, path, force)
        return None

    def _page(self, title: str | None) -> str:
        return render_page(page_of(self, title or "Atlas"))

    def _read_rows(self, source: Any, **reading: Any) -> Table:
        check_is_fitted(self)
        return self.preparation_.read(source, **reading)

    def _assign(self, table: Table, decimal: str | None, dates: str | None, **given: Any) -> Placed:
        features, cell_notes = self.preparation_.apply(table, decimal, dates, **given)
        rows, row_notes = placed(self, table, located(self.som_, self.preparation_, features))
        return rows, [*table.notes, *cell_notes, *row_notes]

    def _to_state(self) -> State:
        check_is_fitted(self)
        return storage.with_fitted(super()._to_state(), self)

    @classmethod
    def _from_state(cls, state: State) -> Self:
        storage.restore_fitted(state, atlas := super()._from_state(state))
        return atlas
