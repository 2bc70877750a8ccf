"""What a model file holds of a map of documents, beyond what it holds of any Atlas."""

import os
from typing import TYPE_CHECKING

from somatlas.atlas.documents.corpus import Corpus
from somatlas.atlas.documents.encoder import TextEncoder
from somatlas.atlas.documents.regions import Regions
from somatlas.atlas.encode.encoder import TableEncoder
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.io.archive import State
from somatlas.io.documents import column_names

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas


def with_documents(state: State, atlas: "Atlas", regions: Regions) -> State:
    """Return `state` with the names, and with parameters that are plain data and hold nothing of any one document."""
    corpus = atlas.survey_ and atlas.survey_.prepared
    params = {
        "text": atlas.text if isinstance(atlas.text, str | None) else column_names(atlas.text),
        "stop_words": (corpus.stop_words or None) if isinstance(corpus, Corpus) else atlas.stop_words,
        "embed": atlas.embed and os.fspath(atlas.embed),
        "vectors": None,
    }
    return state | {"params": state["params"] | params, "regions": regions.to_state()}


def restored(state: State, clustering: SOMClustering) -> tuple[TableEncoder, Regions | None]:
    """Return the preparation and the names in `state`, checked. No embedding model is opened."""
    n_units, width = clustering.som_.codebook_.shape
    preparation = TextEncoder.from_state(state["preparation"])
    if preparation.space.width != width or clustering.som_._metric.kind != "cosine":
        raise ValueError("its vectors of documents do not match its map")
    return preparation, Regions.from_state(state["regions"], n_units)
