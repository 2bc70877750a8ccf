"""The documents that `Atlas.search` looks through."""

from typing import TYPE_CHECKING, Any

import polars as pl

from somatlas.atlas.documents.corpus import Corpus
from somatlas.atlas.documents.likeness import Searcher
from somatlas.atlas.documents.preparation import TextPreparation
from somatlas.atlas.placement import placed

if TYPE_CHECKING:
    from somatlas.atlas.estimator import Atlas


def searched(atlas: "Atlas", among: Any, vectors: Any) -> tuple[pl.DataFrame, Searcher]:
    """Return the documents with their places on the map, and what ranks them."""
    if among is None:
        if vectors is not None:
            raise ValueError("vectors are those of the documents in among, and there are none.")
        if not isinstance(corpus := atlas.survey_ and atlas.survey_.prepared, Corpus):
            raise ValueError(
                'A saved model holds no documents. Name those to search, as in search(query, among="rows.csv").'
            )
        return atlas.rows_, corpus.searcher
    preparation = atlas.preparation_
    assert isinstance(preparation, TextPreparation)
    table = preparation.read(among)
    features = preparation.apply(table, vectors=vectors)[0]
    return placed(atlas, table, atlas.som_.locate(features))[0], Searcher.among(preparation, table, features)
