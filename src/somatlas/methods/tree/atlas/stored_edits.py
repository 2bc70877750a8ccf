"""Making a page's edits on the tree that the same run saved. That needs no training, so any release can do it."""

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.encoder import read_weights
from somatlas.errors import Parameter
from somatlas.io.tables.table import Table
from somatlas.methods.tree.atlas.edits import TreeEdits, TreeEditsSource, apply_edits
from somatlas.methods.tree.atlas.estimator import TreeAtlas


def edit_stored_tree(atlas: TreeAtlas, source: TreeEditsSource, table: Table) -> None:
    """Make a loaded `atlas` assign rows to the edited clusters. `table` has the rows that it was trained on.

    A file has all the steps since the training, so those that the model holds are taken back first.
    """
    tree, encoder = atlas.tree_, atlas.encoder_
    features, _ = encoder.apply(table, atlas.decimal, atlas.dates)
    weights = None
    if atlas.weight is not None:
        weights = read_weights(CellReader(table, atlas.decimal), table.require(atlas.weight, Parameter("weight")))
    rows = tree._check_rows(features, weights)
    trained = (*tree._undo_stack, tree._version)[0]
    tree._undo_stack = ()
    tree._set_version(trained, rows, rows.assign(trained.tree))
    key = atlas._make_key(encoder, tree)
    names, atlas._owners, _ = apply_edits(TreeEdits.read(source), key, tree, encoder, features)
    atlas.cluster_names_ = tuple(names)
    atlas._described_nodes = tree.nodes_
