"""The TreeAtlas: everything that `somatlas tree` does, as an estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import Assignment, Source, TableSource, return_assigned
from somatlas.atlas.base_atlas import BaseAtlas, RandomState
from somatlas.atlas.describe.partition import Partition
from somatlas.atlas.describe.profile import TableProfile, list_columns
from somatlas.atlas.edits import make_key
from somatlas.atlas.encode.columns import Category
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder
from somatlas.atlas.encode.former_rules import retry_by_former_rules
from somatlas.atlas.encode.options import ColumnOptions, Missing, Names, ResolvedOptions
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.placement import append_results, find_distance_factors, with_names
from somatlas.atlas.titles import TitlesSource
from somatlas.atlas.view.excerpt import spell_prototype
from somatlas.errors import InputError
from somatlas.estimators import checks
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.io.read import load_table
from somatlas.io.tables.table import Table
from somatlas.io.words import counted
from somatlas.methods.tree.atlas import tables, view
from somatlas.methods.tree.atlas.edits import TreeEdits, TreeEditsSource, apply_edits, find_clusters
from somatlas.methods.tree.estimator import NeuralNTree
from somatlas.methods.tree.explanation import Explanation, Reason, rank_contributions
from somatlas.methods.tree.rows import LeafAssignment
from somatlas.page.content import Recipe, RenderedPage

METRICS = ("euclidean", "manhattan", "cosine")  # those that the page can work out too
MAX_CLUSTERS = 1000
_TREE_OPTIONS = ("rule", "metric", "n_init", "n_threads", "random_state")


class TreeAtlas(BaseAtlas):
    """A table's Neural N-Tree, with its clusters in plain words and a page on which to edit them.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of leaves, at most 1,000.
    rule, n_init
        As in `NeuralNTree`.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        The distance between a row and a node.
    label, columns, ignore, show, weight, by, types, missing, column_weights, transforms, scale, decimal, dates
        As in `Atlas`.
    target, names
        As in `Atlas`. A target steers a tree by the columns' weights alone.
    edits : path, dict or list, optional
        The file that the page's "Save edits" wrote, or its content. Edits to any other tree are refused. A plain
        list of steps, such as ``[{"do": "merge", "clusters": [0, 2]}]``, is made on whatever tree the fit finds.
    n_threads : int, optional
        By default, all cores.
    random_state : int, default=0
        One seed gives one result.

    Attributes
    ----------
    rows_, nodes_, clusters_ : polars.DataFrame
        The content of rows.csv, nodes.csv and clusters.csv.
    groups_, drivers_, columns_, notes_, summary_, labels_
        As in `Atlas`.
    cluster_names_ : tuple of str
        Each label's name, which may be empty.
    changes_ : list of Change
        What each of the `edits` did, but for those that give a name.
    tree_ : NeuralNTree
        The fitted tree, on the features that `feature_names_` names.

    A TreeAtlas from `somatlas.load` knows no rows. It has `tree_`, `nodes_`, `summary_`, and `clusters_` without the
    columns' means, medians and shares.

    Examples
    --------
    >>> atlas = TreeAtlas(3, label="species", ignore="year,sex").fit("examples/penguins.csv")
    >>> atlas.clusters_["size"].sum(), atlas.nodes_.height
    (344, 5)
    """

    encoder_: TableEncoder

    _REPORT = "tree_"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        rule: str = "nearest",
        metric: str = "euclidean",
        n_init: int | None = None,
        label: str | None = None,
        target: str | None = None,
        names: TitlesSource | None = None,
        columns: Names | None = None,
        ignore: Names | None = None,
        show: Names | None = None,
        weight: str | None = None,
        by: str | None = None,
        types: Mapping[str, str] | None = None,
        missing: Missing | None = None,
        column_weights: Mapping[str, float] | None = None,
        transforms: Mapping[str, str] | None = None,
        scale: str = "standard",
        decimal: str | None = None,
        dates: str | None = None,
        edits: TreeEditsSource | None = None,
        n_threads: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.rule = rule
        self.metric = metric
        self.n_init = n_init
        self.label = label
        self.target = target
        self.names = names
        self.columns = columns
        self.ignore = ignore
        self.show = show
        self.weight = weight
        self.by = by
        self.types = types
        self.missing = missing
        self.column_weights = column_weights
        self.transforms = transforms
        self.scale = scale
        self.decimal = decimal
        self.dates = dates
        self.edits = edits
        self.n_threads = n_threads
        self.random_state = random_state

    @retry_by_former_rules
    def fit(self, X: TableSource, y: None = None) -> Self:
        """Prepare the columns, train the tree, make the edits, and describe the nodes.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            For a file that needs options such as its sheet, pass what `somatlas.io.read_table` returns.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        checks.check_choice(self.metric, METRICS, "metric")
        n_clusters = checks.check_count(self.n_clusters, 1, "n_clusters")
        if n_clusters > MAX_CLUSTERS:
            raise InputError(f"{n_clusters:,} clusters are above the limit of {MAX_CLUSTERS:,} for a tree with a page.")
        edits = TreeEdits(None, []) if self.edits is None else TreeEdits.read(self.edits)
        table = load_table(X)
        encoded = self._prepare(table)
        encoder = encoded.preparation
        features = encoder.encode(encoded.values)
        tree = NeuralNTree(n_clusters, **{name: getattr(self, name) for name in _TREE_OPTIONS})
        if len(features) >= n_clusters:
            tree.fit(features, sample_weight=encoded.weights)
        if len(features) < n_clusters or (self.rule != "original" and not tree.node_sizes_.all()):
            raise InputError(
                f"The table has too few different rows for {counted(n_clusters, 'cluster')}. Ask for fewer."
            )
        key = self._make_key(encoder, tree)
        names, self._owners, self.changes_ = apply_edits(edits, key, tree, encoder, features)
        self._describe(table, encoded, tree, names, replace(edits, key=key))
        return self

    def assign(self, X: Source, *, decimal: str | None = None, dates: str | None = None) -> Source | pl.DataFrame:
        """Return the rows of `X` with ``som_unit``, which is the leaf, ``som_cluster`` and ``som_distance``.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            New rows. Columns match by name, as in `Atlas.assign`.
        decimal, dates : str, optional
            As in the constructor, for text that can be read in two ways.

        Returns
        -------
        data frame
            A pandas or PyArrow table comes back as one, with its index, and all else as a Polars frame.
        """
        table = self._read_rows(X)
        return return_assigned(X, *self._note_drift(table, self._assign(table, decimal, dates), decimal, dates))

    def predict(self, X: TableSource) -> np.ndarray:
        """Return each row's cluster.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            New rows.

        Returns
        -------
        ndarray of shape (n,)
            -1 for a row that cannot be placed.
        """
        return self._predict_features(self._encode(X))

    def explain(self, X: TableSource, row: int = 0) -> Explanation:
        """Return the path of one row to its cluster, with reasons in the columns' own terms.

        Parameters
        ----------
        X : data frame, dict of columns, 2-D array, path or list of paths
            New rows.
        row : int, default=0
            The index of the row to explain.

        Returns
        -------
        Explanation

        Examples
        --------
        >>> atlas = TreeAtlas(2, columns="body_mass_g").fit("examples/penguins.csv")
        >>> print(atlas.explain({"body_mass_g": [3000]}).forks[0].reasons[0])
        body_mass_g is 3000: 3655 on this side, 5061 on the other (100%)
        """
        features = self._encode(X)
        if checks.check_count(row, 0, "row") >= len(features):
            raise InputError(f"There is no row {row} among {counted(len(features), 'row')}, which count from 0.")
        explanation = self.tree_.explain(features[row])
        nodes = self.tree_.nodes_
        encoder = self.encoder_
        explanation = replace(explanation, cluster=int(self._owners[explanation.cluster]))
        for fork in explanation.forks:
            fork.reasons.clear()
            for i, share in rank_contributions(encoder.by_column(np.add, fork.contributions)):
                column = encoder.columns[i]
                points = (features[row], nodes[fork.own], nodes[fork.rival])
                value, chosen, rival = (spell_prototype(column, point[encoder.spans[i]]) for point in points)
                if isinstance(column, Category):  # a row has all of one category, so its share says nothing
                    value = value.partition(" ")[2]
                fork.reasons.append(Reason(column.name, share, value, chosen, rival))
        return explanation

    def _render(self, title: str | None, rows: bool, recipe: Recipe, folder: str | None = None) -> RenderedPage:
        self._check_unchanged()
        fitted = view.TreeResults(
            self.tree_, self.encoder_, self.nodes_, self.cluster_names_, self.summary_, self._report
        )
        return view.render_tree(fitted, title or "Tree", rows, recipe, folder)

    def _check_unchanged(self) -> None:
        check_is_fitted(self)
        if not np.array_equal(self.tree_.nodes_, self._described_nodes):
            raise InputError(
                "tree_ has changed since the fit, so the descriptions no longer match it. "
                "Undo that, or fit again with edits=[...]."
            )

    def _make_key(self, encoder: TableEncoder, tree: NeuralNTree) -> str:
        """Hash a tree by its clusters' rows, and by the options that change what an edit does."""
        options = [f"{self.rule} {self.metric} {self.scale} {self.weight is None}"]
        for column in encoder.columns:
            transform = "" if isinstance(column, Category) else column.scaling.transform
            options.append(f"{column.feature_names} {column.weight:g} {transform}")
        bins = tree.labels_ + 1
        length = tree.n_clusters_ + 1
        return make_key(options, np.bincount(bins, minlength=length), np.bincount(bins, np.arange(len(bins)), length))

    def _encode(self, X: TableSource) -> np.ndarray:
        check_is_fitted(self)
        return self.encoder_.apply(self._read_rows(X))[0]

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Assignment:
        self._check_unchanged()
        features, cell_notes = self.encoder_.apply(table, decimal, dates)
        leaves = self.tree_._assign_leaves(features) if len(features) else LeafAssignment(np.empty(0, int), np.empty(0))
        rows, row_notes = self._append_leaves(table, features, leaves)
        return rows, [*table.notes, *cell_notes, *row_notes]

    def _get_prototypes(self) -> tuple[np.ndarray, None]:
        self._check_unchanged()
        return self.tree_.nodes_, None

    def _predict_features(self, features: np.ndarray) -> np.ndarray:
        return find_clusters(self._owners, self.tree_.predict(features))

    def _append_leaves(
        self, table: Table, features: np.ndarray, leaves: LeafAssignment, is_training: bool = False
    ) -> Assignment:
        factors = find_distance_factors(self.encoder_, features, self.tree_.metric)
        columns = tables.tabulate_assignment(self.tree_._tree, leaves, factors, self._owners)
        columns = with_names(columns, self.cluster_names_)
        return append_results(table, self._mark_held_out(columns, table) if is_training else columns)

    def _set_model(
        self,
        encoder: TableEncoder,
        tree: NeuralNTree,
        names: Sequence[str],
        sizes: np.ndarray,
        descriptions: Sequence[str],
        evidence: Sequence[str],
    ) -> None:
        """Set the attributes that a model file holds too."""
        self.encoder_ = encoder
        self.feature_names_ = encoder.feature_names
        self.tree_ = tree
        self._described_nodes = tree.nodes_
        self.cluster_names_ = tuple(names)
        self.nodes_ = tables.tabulate_nodes(tree._tree, sizes, descriptions, evidence, encoder, self._owners)
        self._report = None

    def _describe(
        self, table: Table, encoded: EncodedTable, model: NeuralNTree, names: list[str], edits: TreeEdits
    ) -> None:
        """Set all the fitted attributes. A leaf is to the profile what a unit is on a map."""
        assert model._fitted_rows is not None
        features, leaves = model._fitted_rows
        tree, encoder = model._tree, encoded.preparation
        columns = list_columns(encoded.features, encoded.label, encoded.groups)
        by_node = Partition.of(columns, np.append(tree.leaves, -1)[leaves.leaves], len(tree.labels), encoded.weights)
        charted = view.choose_charted_columns(encoder, tree)
        profile = TableProfile(by_node, encoded.label is not None, encoded.groups is not None, charted)
        sizes = tree.sum_subtrees(profile.sizes[tree.leaves])
        traits = tables.find_node_traits(tree, profile.features)
        self._set_model(encoder, model, names, sizes, *tables.describe_nodes(traits, sizes))

        rows, notes = self._append_leaves(table, features.values, leaves, True)
        ignored = ResolvedOptions(ColumnOptions.of(self), table).ignored
        self._report = report = FitReport(table, rows, profile, encoded.uses, encoded.notes + notes, ignored, edits)
        clusters = find_clusters(self._owners, tree.labels)
        scores = self._set_results(
            table, report, clusters, tables.find_cluster_traits(tree, self._owners, traits, profile.features)
        )
        self.summary_ = {
            "rows": rows.height,
            "unplaced_rows": int((self.labels_ < 0).sum()),
            "features": encoder.names,
            "left_out": report.list_left_out(),
            "clusters": self.clusters_.height,
            "sizes": {str(k): size for k, size in self.clusters_.select("som_cluster", "size").rows()},
            "inertia": model.inertia_,
            "inertia_of_one_cluster": features.compute_inertia(features.find_nearest(features.mean)),
            **scores,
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
        self._store_params(state["params"], self._report)
        return state | {
            "preparation": self.encoder_.to_state(),
            "tree": self.tree_._to_state(),
            "names": list(self.cluster_names_),
            "owners": self._owners,
            "sizes": self.nodes_["size"].to_numpy(),
            "words": [self.nodes_[name].to_list() for name in ("description", "evidence")],
            "summary": self.summary_,
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        atlas = super()._from_state(state)
        encoder = TableEncoder.from_state(state["preparation"])
        tree = NeuralNTree._from_state(state["tree"])
        names = state["names"]
        descriptions, evidence = state["words"]
        n_nodes = len(tree.children_)
        texts_fit = [*map(len, (names, descriptions, evidence))] == [len(tree.cluster_centers_), n_nodes, n_nodes]
        if not (texts_fit and all(isinstance(text, str) for text in [*names, *descriptions, *evidence])):
            raise InputError("its names or descriptions do not match its tree")
        if len(encoder.feature_names) != tree.n_features_in_ or not tree.node_sizes_[-1]:
            raise InputError("its columns or sizes do not match its tree")
        atlas._owners = np.arange(len(names))
        if "owners" in state:
            atlas._owners = read_array(state, "owners", (len(names),), len(names))
            if (atlas._owners[atlas._owners] != atlas._owners).any():
                raise InputError("its merged clusters do not match its tree")
        atlas._set_model(encoder, tree, names, read_array(state, "sizes", (n_nodes,), 2**62), descriptions, evidence)
        atlas.clusters_ = with_names(tables.summarize_clusters(atlas.nodes_), names)
        atlas.summary_ = state["summary"]
        if "short_names" in state:
            atlas.clusters_.insert_column(3, pl.Series("name", state["short_names"], pl.String))
        atlas._restore_baseline(state)
        view.summarize_tree(atlas.summary_)  # raises if an entry that the page needs is absent or of the wrong type
        return atlas
