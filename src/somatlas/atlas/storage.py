"""What a model file holds of an Atlas: its preparation, map and clusters."""

from typing import TYPE_CHECKING, Any

import polars as pl

from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.atlas.fitting import adopt
from somatlas.atlas.placement import with_names
from somatlas.atlas.view.page import summary_lines
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.estimators.storage import stored_array
from somatlas.io.archive import State

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas

_CLUSTER_COLUMNS = {
    "som_cluster": pl.Int64,
    "size": pl.Int64,
    "share": pl.Float64,
    "description": pl.String,
    "evidence": pl.String,
}


def settle_params(params: State, atlas: Any, survey: Any) -> None:
    """Turn the column options and the edits of an Atlas or a TreeAtlas into data. A loaded one has no `survey`."""
    for option in ("columns", "ignore"):  # any collection of names will do for these, such as a frame's own
        if not isinstance(names := getattr(atlas, option), str | None):
            params[option] = sorted(map(str, names))
    if atlas.edits is not None and survey is not None:  # the file may be gone by the time the model is used
        params["edits"] = survey.edits.to_dict()


def with_fitted(state: State, atlas: "Atlas") -> State:
    """Return `state`, which has the parameters, with what was fitted."""
    if atlas.regions_ is not None:
        from somatlas.atlas.documents.storage import with_documents

        state = with_documents(state, atlas, atlas.regions_)
    settle_params(state["params"], atlas, atlas.survey_)
    return state | {
        "names": list(atlas.cluster_names_),
        "preparation": atlas.preparation_.to_state(),
        "clustering": atlas.clustering_._to_state(),
        "hits": atlas.units_["som_hits"].to_numpy(),
        "clusters": atlas.clusters_.select(*_CLUSTER_COLUMNS).to_dict(as_series=False),
        "summary": atlas.summary_,
    }


def restore_fitted(state: State, atlas: "Atlas") -> None:
    """Give an `atlas` that has its parameters all else that `state` holds, checked."""
    clustering = SOMClustering._from_state(state["clustering"])
    clusters, summary = state["clusters"], state["summary"]
    hits = stored_array(state, "hits", (clustering.som_.grid_.n_units,), 2**62)
    if "regions" in state:
        from somatlas.atlas.documents.storage import restored

        preparation, regions = restored(state, clustering)
    else:
        preparation, regions = TableEncoder.from_state(state["preparation"]), None
    if len(preparation.feature_names) != clustering.som_.codebook_.shape[1]:
        raise ValueError("its columns do not match its map")
    complete = all(
        len(clusters[name]) == clustering.n_clusters_ and None not in clusters[name] for name in _CLUSTER_COLUMNS
    )
    if not complete or list(clusters["som_cluster"]) != list(range(clustering.n_clusters_)):
        raise ValueError("its descriptions do not match its clusters")
    names = state["names"]
    if len(names) != clustering.n_clusters_ or not all(isinstance(name, str) for name in names):
        raise ValueError("its names do not match its clusters")
    atlas.som = clustering.som
    adopt(atlas, preparation, clustering, hits, names, regions)
    stored = [pl.Series(name, clusters[name], dtype) for name, dtype in _CLUSTER_COLUMNS.items()]
    atlas.clusters_ = with_names(pl.DataFrame(stored), names)
    summary_lines(summary)  # raises if an entry that the page needs is absent or of the wrong type
    atlas.summary_ = summary
