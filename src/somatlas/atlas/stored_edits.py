"""Making a page's edits on the model that the same run saved. That needs no training, so any release can do it."""

from somatlas.atlas.edits import EditsSource, MapEdits, make_key, make_mismatch_error
from somatlas.atlas.estimator import Atlas
from somatlas.estimators.clustering.patches import centres_of


def edit_stored_map(atlas: Atlas, source: EditsSource) -> None:
    """Make a loaded `atlas` assign rows to the edited clusters. Its descriptions stay those of the former ones."""
    edits, clustering, hits = MapEdits.read(source), atlas.clustering_, atlas.units_["som_hits"].to_numpy()
    labels = edits.relabel(clustering._levels)
    unedited = clustering.unit_labels_for(edits.count)
    if edits.key != make_key(atlas.encoder_.names, hits, unedited, clustering.structure_ is not None):
        raise make_mismatch_error("map")
    centres = centres_of(labels, atlas.som_.codebook_, hits.astype(float), len(edits.names))
    clustering._adopt(labels, centres, clustering._occupied)
    atlas.cluster_names_ = edits.names
