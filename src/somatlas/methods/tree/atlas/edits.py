"""The edits that a tree's page saves: steps, which are made again in their order on the same tree."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl

from somatlas.atlas.edits import VERSION, EditsSource, clean_name, make_mismatch_error, read_content, reading_edits
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Category, Column, Ordered
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.errors import InputError
from somatlas.io.documents import printable
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, listed, quoted
from somatlas.methods.tree.edits import Change
from somatlas.methods.tree.estimator import NeuralNTree

_FORMAT = "somatlas tree edits"
_MAX_STEPS = 10_000  # a model keeps the tree of every step
_MAX_SPLITS = 1000  # each makes all later trees larger
# For each kind of step, the sets of entries that it may have beside "do".
_STEPS: dict[str, list[tuple[str, ...]]] = {
    "rename": [("cluster", "name")],
    "move": [("cluster", "to")],
    "merge": [("clusters",), ("node",), ("clusters", "union")],
    "split": [("cluster",), ("cluster", "into")],
    "teach": [("cluster", "row")],
    "pin": [("cluster",)],
}

EditStep: TypeAlias = Mapping[str, Any]
TreeEditsSource: TypeAlias = EditsSource | Sequence[EditStep]


@dataclass(frozen=True)
class TreeEdits:
    """Steps for the tree that `key` marks, or without one for any tree."""

    key: str | None
    steps: list[EditStep]
    where: str = ""

    @classmethod
    def read(cls, source: TreeEditsSource) -> Self:
        """Read and check an edits file, its content, or a plain list of steps."""
        with reading_edits(source) as where:
            if isinstance(source, list | tuple):
                return cls(None, _check_steps(source))
            content = read_content(source, _FORMAT, "tree")
            if not isinstance(content.get("tree"), str) or not isinstance(content.get("edits"), list):
                raise InputError('it needs a text "tree" and a list "edits"')
            return cls(content["tree"], _check_steps(content["edits"]), where)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of the file."""
        return {"format": _FORMAT, "version": VERSION, "tree": self.key, "edits": self.steps}


def apply_edits(
    edits: TreeEdits, key: str, tree: NeuralNTree, encoder: TableEncoder, features: np.ndarray
) -> tuple[list[str], np.ndarray, list[Change]]:
    """Edit the `tree` that `key` marks.

    Returns each label's name, the cluster that each label belongs to, and what the steps other than names did. A label
    is its own cluster unless a union has put several leaves into one, which goes by the lowest of their labels.
    """
    if edits.key not in (None, key):
        raise make_mismatch_error("tree")
    names: dict[int, str] = {}
    owners = np.arange(len(tree.cluster_centers_))
    changes = []
    for number, step in enumerate(edits.steps, 1):
        before = tree._tree
        try:
            if step["do"] == "rename":
                tree._find_leaf(step["cluster"])
                names[int(owners[step["cluster"]])] = clean_name(step["name"])
                continue
            if step.get("union"):
                changes.append(_unite(step["clusters"], tree, owners))
            else:
                changes.append(_regroup(_make_edit(step, tree, encoder, features), owners))
        except InputError as error:
            raise InputError(f"Cannot make edit {number}{edits.where}, a {step['do']}. ", error.message) from error
        owners = np.append(owners, np.arange(len(owners), len(tree.cluster_centers_)))
        if step["do"] == "merge":  # the merged cluster takes the first name that its parts have
            labels = step.get("clusters") or before.labels[before.find_leaves(step["node"])]
            parts = np.unique(owners[labels]).tolist()
            owners[np.isin(owners, parts)] = parts[0]
            names[parts[0]] = next(filter(None, [names.pop(part, "") for part in parts]), "")
    return [names.get(label, "") for label in range(len(owners))], owners, changes


def find_clusters(owners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the cluster of each leaf's label. A fork or an unplaced row keeps its -1."""
    return np.append(owners, -1)[labels]


def _unite(labels: Sequence[int], tree: NeuralNTree, owners: np.ndarray) -> Change:
    """Describe a union. Its leaves stay where they are, so it has exactly their rows, at the same inertia."""
    for label in labels:
        tree._find_leaf(label)
    first, *others = parts = np.unique(owners[list(labels)]).tolist()
    if not others:
        raise InputError("A merge needs at least two different clusters.")
    clusters = find_clusters(owners, tree.labels_)
    (rows,) = np.nonzero(np.isin(clusters, others))
    edit = f"Merged clusters {listed([*map(str, parts)])}"
    return Change(edit, rows, clusters[rows], np.full(len(rows), first), tree.inertia_, tree.inertia_)


def _regroup(change: Change, owners: np.ndarray) -> Change:
    """Leave out the rows that only went from one leaf of a cluster to another. A split's new label is a cluster."""
    before, after = (find_clusters(np.append(owners, len(owners)), labels) for labels in (change.before, change.after))
    has_left = before != after
    return replace(change, rows=change.rows[has_left], before=before[has_left], after=after[has_left])


def encode_values(column: Column, values: Sequence[object]) -> np.ndarray:
    """Return the features of values as an edit gives them: numbers and ranks, or all else as text."""
    if column.kind == "number" or isinstance(column, Ordered):
        ranks = dict(zip(column.levels, column.ranks, strict=True)) if isinstance(column, Ordered) else {}
        given = [ranks.get(value, value) if isinstance(value, str) else value for value in values]
        numbers = [value for value in given if isinstance(value, int | float) and not isinstance(value, bool)]
        if len(numbers) < len(values):
            raise InputError(f"The column {quoted(column.name)} takes a number, not {quoted(values[0])}.")
        read = np.array([value if abs(value) < 1e300 else math.nan for value in numbers], float)
    elif isinstance(column, Category):
        read = np.array([column.levels.index(value) if value in column.levels else -1 for value in map(str, values)])
    else:
        cells = pl.Series(column.name, [printable(str(value)) for value in values])
        read = CellReader(Table(cells.to_frame())).parse(column).values
    features = np.zeros((len(values), len(column.feature_names)))
    with np.errstate(invalid="ignore", divide="ignore"):
        column.encode(read, features)
    if len(bad := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        known = f" It has {listed([*map(quoted, column.levels)])}." if isinstance(column, Category) else ""
        raise InputError(f"The column {quoted(column.name)} cannot take {quoted(values[bad[0]])}.{known}")
    return features


def _check_steps(steps: Sequence[Any]) -> list[EditStep]:
    if len(steps) > _MAX_STEPS:
        raise InputError(f"there are more than {_MAX_STEPS:,}")
    for number, step in enumerate(steps, 1):
        kind = step.get("do") if isinstance(step, Mapping) else None
        if not isinstance(kind, str) or kind not in _STEPS:
            raise InputError(f'edit {number} needs a "do" that is one of {", ".join(_STEPS)}')
        if set(step) - {"do"} not in map(set, _STEPS[kind]):
            forms = ", or ".join(" and ".join(f'"{entry}"' for entry in form) for form in _STEPS[kind])
            raise InputError(f"edit {number}, a {kind}, takes {forms}, and nothing else")
        for entry, kinds, noun in (
            ("name", str, "text"),
            ("to", Mapping, "an object"),
            ("union", bool, "true or false"),
            ("node", int | np.integer, "a whole number"),
        ):
            if entry in step and not isinstance(step[entry], kinds):
                raise InputError(f'in edit {number}, "{entry}" must be {noun}')
        for entry in {"clusters", "into"} & set(step):
            if not isinstance(step[entry], list | tuple | np.ndarray) or not len(step[entry]):
                raise InputError(f'in edit {number}, "{entry}" must be a list')
    if sum(step["do"] == "split" for step in steps) > _MAX_SPLITS:
        raise InputError(f"there are more than {_MAX_SPLITS:,} splits")
    # As the file would hold them, where Python gave NumPy's numbers or dates.
    return json.loads(
        json.dumps(steps, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    )


def _make_edit(step: EditStep, tree: NeuralNTree, encoder: TableEncoder, features: np.ndarray) -> Change:
    match step["do"]:
        case "merge":
            return tree.merge(step.get("clusters") or step["node"])
        case "split":
            return tree.split(step["cluster"], into=step.get("into"))
        case "pin":
            return tree.pin(step["cluster"])
        case "teach":
            if type(step["row"]) is not int or not 0 <= step["row"] < len(features):
                raise InputError(f"There is no row {quoted(step['row'])} among {counted(len(features), 'row')}.")
            return tree.teach(step["cluster"], features[step["row"]])
    return tree.move(step["cluster"], _encode_target(step["to"], encoder))


def _encode_target(values: Mapping[str, object], encoder: TableEncoder) -> np.ndarray:
    """Return the features of a move's `values`, (n_features,), with NaN for the columns that it does not name."""
    positions = {column.name: i for i, column in enumerate(encoder.columns)}
    headers = Table(pl.DataFrame(schema=list(positions)))
    target = np.full(encoder.width, np.nan)
    for name, value in values.items():
        i = positions[headers.require(str(name), "the move")]
        target[encoder.spans[i]] = encode_values(encoder.columns[i], [value])[0]
    return target
