"""The steps that give an Atlas its fitted attributes, be its rows in memory, streamed, or gone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from sklearn.frozen import FrozenEstimator

from somatlas import quality
from somatlas.atlas.describe.partition import Partition
from somatlas.atlas.edits import Edits, apply_edits, cut_key, read_edits, recut
from somatlas.atlas.encode.encoder import EncodedTable, TableEncoder, prepare
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.atlas.fit_report import FitReport
from somatlas.atlas.placement import located, placed, unit_table, with_names
from somatlas.estimators.base import Location
from somatlas.estimators.checks import check_choice
from somatlas.estimators.clustering.estimator import METHODS, SOMClustering
from somatlas.io.documents import are_documents
from somatlas.io.tables.read import load_table
from somatlas.io.tables.table import Table

if TYPE_CHECKING:
    from somatlas.atlas.documents.regions import Regions
    from somatlas.atlas.estimator import Atlas
    from somatlas.atlas.streaming.totals import StreamTotals


def checked_edits(atlas: "Atlas") -> Edits | None:
    """Check what would otherwise be found wrong only after the training."""
    check_choice(atlas.cluster_method, METHODS, "cluster_method")
    return None if atlas.edits is None else read_edits(atlas.edits)


def read_and_prepare(atlas: "Atlas", X: Any) -> tuple[Table, EncodedTable]:
    """Read a table or documents, and make them ready for training."""
    options = atlas.text, atlas.title, atlas.stop_words, atlas.embed, atlas.vectors
    if all(option is None for option in options) and not are_documents(X):
        table = load_table(X)
        return table, prepare(table, ColumnOptions.of(atlas), keep_order=_goes_by_position(atlas.som))
    from somatlas.atlas.documents.corpus import read_corpus

    corpus = read_corpus(X, atlas, _seed(atlas))
    return corpus.table, corpus


def new_clustering(atlas: "Atlas", prepared: EncodedTable) -> SOMClustering:
    has_own = atlas.random_state is None and getattr(atlas.som, "random_state", None) is not None
    return SOMClustering(
        prepared.suited(atlas.som),
        n_clusters=atlas.n_clusters,
        method=atlas.cluster_method,
        random_state=None if has_own else _seed(atlas),
    )


def fit_prepared(
    atlas: "Atlas",
    table: Table,
    prepared: EncodedTable,
    clustering: SOMClustering,
    edits: Edits | None,
    census: "StreamTotals | None" = None,
) -> None:
    """Fit the `clustering`, and describe it. With a `census` of all the rows, `table` is a sample of them."""
    features = prepared.matrix()
    learns = getattr(clustering.som, "metric", None) == "learned" and not isinstance(clustering.som, FrozenEstimator)
    classes = prepared.classes(features) if learns else None
    found = clustering._fit(features, prepared.training_weights(), locate=True, y=classes)
    location = located(clustering.som_, prepared.preparation, features, found)
    copies = None if census is None else census.copies
    units = Partition(location.units, clustering.som_.grid_.n_units, prepared.weights, copies)
    hits, names = units.sizes(), prepared.preparation.names
    if edits is None:
        fewest = min(prepared.fewest_clusters, clustering.max_clusters_)
        if atlas.n_clusters == "auto" and clustering.n_clusters_ < fewest:
            recut(clustering, fewest, location.units, features, prepared.weights)
        edits = Edits.none(cut_key(names, hits, clustering.unit_labels_), clustering.n_clusters_)
    else:
        clustering = apply_edits(edits, clustering, names, hits, features, prepared.weights)
    atlas.__dict__.pop("quality_", None)
    if (regions := prepared.regions(clustering, location.units)) is None:
        atlas.quality_ = quality.summary(clustering.som_, features, sample_weight=prepared.weights, location=location)
    del features
    adopt(atlas, prepared.preparation, clustering, hits, edits.names, regions)
    _describe(atlas, table, location, FitReport.of(table, prepared, units, edits, census))


def adopt(
    atlas: "Atlas",
    preparation: TableEncoder,
    clustering: SOMClustering,
    hits: np.ndarray,
    names: Sequence[str],
    regions: "Regions | None",
) -> None:
    """Take on what a model file holds too."""
    atlas.preparation_, atlas.clustering_, atlas.som_ = preparation, clustering, clustering.som_
    atlas.feature_names_, atlas.cluster_names_ = preparation.feature_names, tuple(names)
    units = unit_table(clustering, hits, preparation, regions.unit_columns() if regions else ())
    atlas.units_, atlas.regions_, atlas.survey_ = with_names(units, names), regions, None


def _describe(atlas: "Atlas", table: Table, location: Location, survey: FitReport) -> None:
    """Take on all that needs the training rows."""
    atlas.survey_, (atlas.rows_, notes) = survey, placed(atlas, table, location)
    atlas.labels_ = atlas.rows_["som_cluster"].to_numpy()
    atlas.notes_ = survey.prepared.notes + notes
    atlas.columns_ = pl.DataFrame(survey.prepared.uses, orient="row")
    atlas.clusters_ = with_names(survey.cluster_table(atlas.clustering_), atlas.cluster_names_)
    atlas.groups_ = survey.group_table(atlas.clustering_)
    words = {"words": atlas.regions_.whole} if atlas.regions_ else {}
    atlas.summary_ = survey.summary(atlas.clustering_, location) | words


def _seed(atlas: "Atlas") -> Any:
    seeds = atlas.random_state, getattr(atlas.som, "random_state", None), 0
    return next(seed for seed in seeds if seed is not None)


def _goes_by_position(som: Any) -> bool:
    """Whether the map already has something to say about each feature."""
    has_weights = getattr(som, "feature_weights", None) is not None
    return has_weights or isinstance(som, FrozenEstimator) or not isinstance(getattr(som, "init", ""), str)
