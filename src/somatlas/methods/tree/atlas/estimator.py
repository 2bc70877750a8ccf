"""The TreeAtlas: everything that `somatlas tree` does, as an estimator."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import assigned
from somatlas.atlas.describe import partition
from somatlas.atlas.describe.histograms import tally
from somatlas.atlas.edits import cut_key
from somatlas.atlas.encode.columns import Category
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder, prepare
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.atlas.placement import append_places, with_names
from somatlas.atlas.storage import settle_params
from somatlas.atlas.view.excerpt import spell_prototype
from somatlas.atlas.view.page import Recipe
from somatlas.atlas.workflow import Workflow, delivered
from somatlas.estimators import checks
from somatlas.estimators.storage import stored_array
from somatlas.io.archive import State
from somatlas.io.tables.read import load_table
from somatlas.io.tables.table import Table
from somatlas.io.words import counted
from somatlas.methods.tree.atlas import tables
from somatlas.methods.tree.atlas.edits import Edits, Source, apply_edits, read_edits
from somatlas.methods.tree.atlas.view import FitReport, render_tree, summary_lines
from somatlas.methods.tree.estimator import NeuralNTree
from somatlas.methods.tree.explanation import Explanation, Reason, strongest
from somatlas.methods.tree.rows import Placement

METRICS = ("euclidean", "manhattan", "cosine")  # those that the page can work out too
MOST_CLUSTERS = 1000
_TREE_OPTIONS = ("rule", "metric", "n_init", "n_threads", "random_state")


class TreeAtlas(Workflow):
    """A table's Neural N-Tree, with its clusters in plain words and a page on which to edit them.

    Parameters
    ----------
    n_clusters : int, default=8
        At most 1,000.
    rule, n_init
        As in `NeuralNTree`.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
    label, columns, ignore, weight, by, types, column_weights, transforms, scale, decimal, dates
        As in `Atlas`.
    edits : path, dict or list, optional
        The file that the page's "Save edits" wrote, or its content. Edits to any other tree are refused. A plain
        list of steps, such as ``[{"do": "merge", "clusters": [0, 2]}]``, is made on whatever tree the fit finds.
    n_threads : int, optional
    random_state : int, default=0

    Attributes
    ----------
    rows_, nodes_, clusters_ : polars.DataFrame
        The content of rows.csv, nodes.csv and clusters.csv.
    groups_, columns_, notes_, summary_, labels_
        As in `Atlas`.
    cluster_names_ : tuple of str
        Each label's name, which may be empty.
    changes_ : list of Change
        What each of the `edits` did, but for those that give a name.
    tree_ : NeuralNTree
        The fitted tree, on the features that `feature_names_` names.

    A TreeAtlas from `somatlas.load` knows no rows. It has `tree_`, `nodes_`, `summary_`, and `clusters_` without the
    typical values.

    Examples
    --------
    >>> atlas = TreeAtlas(3, label="species", ignore="year,sex").fit("examples/penguins.csv")
    >>> atlas.clusters_["size"].sum(), atlas.nodes_.height
    (344, 5)
    """

    _REPORT = "tree_"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        rule: str = "nearest",
        metric: str = "euclidean",
        n_init: int | None = None,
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
        edits: Source | None = None,
        n_threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.rule = rule
        self.metric = metric
        self.n_init = n_init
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
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Prepare the columns, train the tree, make the edits, and describe the nodes. `X` is as in `Atlas.fit`."""
        checks.check_choice(self.metric, METRICS, "metric")
        if (wanted := checks.check_count(self.n_clusters, 1, "n_clusters")) > MOST_CLUSTERS:
            raise ValueError(f"{wanted:,} clusters are above the limit of {MOST_CLUSTERS:,} for a tree with a page.")
        edits = Edits(None, []) if self.edits is None else read_edits(self.edits)
        table = load_table(X)
        prepared = prepare(table, ColumnOptions.of(self))
        preparation, features = prepared.preparation, prepared.preparation.encode(prepared.values)
        tree = NeuralNTree(wanted, **{name: getattr(self, name) for name in _TREE_OPTIONS})
        too_few = len(features) < wanted or not tree.fit(features, sample_weight=prepared.weights).node_sizes_.all()
        if too_few and (self.rule != "original" or len(features) < wanted):
            raise ValueError(f"The table has too few different rows for {counted(wanted, 'cluster')}. Ask for fewer.")
        key = self._key(preparation, tree)
        names, changes = apply_edits(edits, key, tree, preparation, features)
        self.changes_ = changes
        self._describe(table, prepared, tree, names, replace(edits, key=key))
        return self

    def assign(self, X: Any, *, decimal: str | None = None, dates: str | None = None) -> Any:
        """Like `Atlas.assign`. It adds ``som_unit``, which is the leaf, ``som_cluster`` and ``som_distance``."""
        return assigned(X, *self._assign(load_table(X), decimal, dates))

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's cluster, or -1 if it cannot be placed."""
        features = self._features(X)
        return self.tree_.predict(features)

    def explain(self, X: Any, row: int = 0) -> Explanation:
        """The path of one row of `X` to its cluster, with reasons in the columns' own terms.

        Examples
        --------
        >>> atlas = TreeAtlas(2, columns="body_mass_g").fit("examples/penguins.csv")
        >>> print(atlas.explain({"body_mass_g": [3000]}).forks[0].reasons[0])
        body_mass_g is 3000: 3655 on this side, 5061 on the other (100%)
        """
        features = self._features(X)
        if checks.check_count(row, 0, "row") >= len(features):
            raise ValueError(f"There is no row {row} among {counted(len(features), 'row')}, which count from 0.")
        found, nodes, preparation = self.tree_.explain(features[row]), self.tree_.nodes_, self.preparation_
        for fork in found.forks:
            parts = np.array([fork.contributions[span].sum() for span in preparation.spans])
            fork.reasons.clear()
            for i, share in strongest(parts):
                column, points = preparation.columns[i], (features[row], nodes[fork.own], nodes[fork.rival])
                value, own, rival = (spell_prototype(column, point[preparation.spans[i]]) for point in points)
                value = value.partition(" ")[2] if column.kind == "category" else value  # a row has all of one category
                fork.reasons.append(Reason(column.name, share, value, own, rival))
        return found

    def to_html(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        title: str | None = None,
        rows: bool = True,
        force: bool = False,
    ) -> str | None:
        """Write the page to `path`, or return it as text, as `Atlas.to_html` does. Without `rows`, it only renames."""
        return delivered(self._page(title, rows), path, force)

    def _page(self, title: str | None, rows: bool = True, recipe: Recipe | None = None) -> str:
        self._check_unchanged()
        return render_tree(self, title or "Tree", rows, recipe)

    def _check_unchanged(self) -> None:
        check_is_fitted(self)
        if not np.array_equal(self.tree_.nodes_, self._described):
            raise ValueError(
                "tree_ has changed since the fit, so the descriptions no longer match it. "
                "Undo that, or fit again with edits=[...]."
            )

    def _key(self, preparation: TableEncoder, tree: NeuralNTree) -> str:
        """Mark a tree by its clusters' rows, and by the options that change what an edit does."""
        options = [f"{self.rule} {self.metric} {self.scale} {self.weight is None}"]
        for column in preparation.columns:
            transform = "" if isinstance(column, Category) else column.scaling.transform
            options.append(f"{column.feature_names} {column.weight:g} {transform}")
        bins, length = tree.labels_ + 1, tree.n_clusters_ + 1
        return cut_key(options, np.bincount(bins, minlength=length), np.bincount(bins, np.arange(len(bins)), length))

    def _features(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.preparation_.apply(load_table(X))[0]

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> tuple[pl.DataFrame, list[str]]:
        self._check_unchanged()
        features, cell_notes = self.preparation_.apply(table, decimal, dates)
        tree, placement = self.tree_, Placement(np.empty(0, np.intp), np.empty(0))
        if len(features):
            placement = tree._rows(features).placed(tree._version.tree, tree._by_descent)
        rows, row_notes = self._placed(table, features, placement)
        return rows, [*table.notes, *cell_notes, *row_notes]

    def _placed(self, table: Table, features: np.ndarray, placement: Placement) -> tuple[pl.DataFrame, list[str]]:
        factors = tables.gap_factors(self.preparation_, features, str(self.tree_.metric))
        places = tables.place_columns(self.tree_._version.tree, placement, factors)
        return append_places(table, with_names(places, self.cluster_names_))

    def _adopt(
        self, preparation: TableEncoder, tree: NeuralNTree, names: Sequence[str], sizes: np.ndarray, words: Any
    ) -> None:
        """Take on what a model file holds too."""
        self.preparation_, self.tree_, self.cluster_names_ = preparation, tree, tuple(names)
        self.feature_names_, self._described = preparation.feature_names, tree.nodes_
        self.nodes_ = tables.node_table(tree._version.tree, sizes, words[0], words[1], preparation)
        self._survey: FitReport | None = None

    def _describe(
        self, table: Table, prepared: EncodedTable, tree: NeuralNTree, names: list[str], edits: Edits
    ) -> None:
        """Work out all that needs the training rows."""
        assert tree._seen is not None
        (rows, placement), branches, weights = tree._seen, tree._version.tree, prepared.weights
        nodes = partition.Partition(np.append(branches.leaves, -1)[placement.leaves], len(branches.labels), weights)
        sizes = branches.summed(partition.Partition(placement.leaves, tree.n_clusters_).totals())
        tallies = [tally(found, nodes.index, nodes.size, weights) for found in prepared.features]
        traits = tables.node_traits(branches, tallies)
        self._adopt(prepared.preparation, tree, names, sizes, tables.node_words(traits, sizes))
        self.rows_, notes = self._placed(table, rows.values, placement)
        self.labels_, self.notes_ = tree.labels_, prepared.notes + notes
        self.columns_ = pl.DataFrame(prepared.uses, orient="row")

        clusters, of_label = (
            partition.Partition(tree.labels_, len(names), weights),
            dict(zip(branches.labels, traits, strict=True)),
        )
        shown = prepared.features if prepared.label is None else [prepared.label, *prepared.features]
        described = partition.describe_clusters(clusters, [of_label.get(k, []) for k in range(len(names))], shown)
        self.clusters_ = with_names(described[np.sort(tree.clusters_)], names)
        unused = [f"cluster_{k}" for k in range(len(names)) if k not in of_label]
        self.groups_ = (
            None if prepared.groups is None else partition.group_shares(clusters, prepared.groups).drop(unused)
        )
        numbers = np.arange(1, table.frame.height + 1) if table.row_numbers is None else table.row_numbers
        self._survey = FitReport(prepared, numbers, nodes, tallies, traits, edits)
        leaves = partition.Partition(placement.leaves, tree.n_clusters_, weights)
        centre = rows.means(np.minimum(placement.leaves, 0), branches.vectors[-1:])
        self.summary_: dict[str, Any] = {
            "rows": table.frame.height,
            "unplaced_rows": int((tree.labels_ < 0).sum()),
            "features": [column.name for column in prepared.preparation.columns],
            "left_out": {use.name: use.how for use in prepared.uses if not use.used},
            "clusters": tree.n_clusters_,
            "sizes": {str(k): size for k, size in self.clusters_.select("som_cluster", "size").rows()},
            "inertia": tree.inertia_,
            "inertia_of_one_cluster": rows.inertia(rows.nearest(centre)),
            "label": None if prepared.label is None else partition.label_agreement(leaves, prepared.label),
            "edits": [
                {
                    "edit": change.edit,
                    "rows_changed": len(change.rows),
                    "inertia_change": change.inertia_change,
                    "forgotten": change.forgotten,
                }
                for change in self.changes_
            ],
        }

    def _to_state(self) -> State:
        self._check_unchanged()
        state = super()._to_state()
        settle_params(state["params"], self, self._survey)
        return state | {
            "preparation": self.preparation_.to_state(),
            "tree": self.tree_._to_state(),
            "names": list(self.cluster_names_),
            "sizes": self.nodes_["size"].to_numpy(),
            "words": [self.nodes_[name].to_list() for name in ("description", "evidence")],
            "summary": self.summary_,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        atlas = super()._from_state(state)
        preparation, tree = TableEncoder.from_state(state["preparation"]), NeuralNTree._from_state(state["tree"])
        names, (descriptions, evidence), n_nodes = state["names"], state["words"], len(tree.children_)
        texts_fit = [*map(len, (names, descriptions, evidence))] == [len(tree.cluster_centers_), n_nodes, n_nodes]
        if not (texts_fit and all(isinstance(text, str) for text in [*names, *descriptions, *evidence])):
            raise ValueError("its names or descriptions do not match its tree")
        if len(preparation.feature_names) != tree.n_features_in_ or not tree.node_sizes_[-1]:
            raise ValueError("its columns or sizes do not match its tree")
        atlas._adopt(preparation, tree, names, stored_array(state, "sizes", (n_nodes,), 2**62), state["words"])
        leaves = atlas.nodes_.select("som_cluster", "size", "share", "description", "evidence").drop_nulls()
        atlas.clusters_, atlas.summary_ = with_names(leaves.sort("som_cluster"), names), state["summary"]
        summary_lines(atlas.summary_)  # raises if an entry that the page needs is absent or of the wrong type
        return atlas
