"""What a fit learns from its rows beyond the model, and the tables that follow from that."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from somatlas.atlas.describe import partition
from somatlas.atlas.describe.histograms import UnitHistogram, membership, tallies
from somatlas.atlas.describe.partition import Counted, Partition
from somatlas.atlas.edits import Edits
from somatlas.atlas.encode.encoder import EncodedTable
from somatlas.estimators.base import Location
from somatlas.estimators.clustering.estimator import SOMClustering
from somatlas.io.tables.table import Table
from somatlas.quality.placement import mean_distance, share_apart

if TYPE_CHECKING:
    from somatlas.atlas.streaming.totals import StreamTotals


@dataclass
class FitReport:
    """The rows by their `units`. `tallies` has one for each column of the map.

    Of a streamed table, all but the categories of `label` and `groups` is from a sample.
    """

    prepared: EncodedTable
    row_numbers: np.ndarray
    units: Partition
    tallies: list[UnitHistogram]
    edits: Edits
    label: Counted | None
    groups: Counted | None

    @classmethod
    def of(
        cls, table: Table, prepared: EncodedTable, units: Partition, edits: Edits, census: "StreamTotals | None"
    ) -> "FitReport":
        label, groups = (None if own is None else Counted(own, units) for own in (prepared.label, prepared.groups))
        if census is not None:
            label, groups = census.label or label, census.groups
        summed = tallies(prepared.features, units.index, units.size, prepared.weights)
        numbers = np.arange(1, table.frame.height + 1) if table.row_numbers is None else table.row_numbers
        return cls(prepared, numbers, units, summed, edits, label, groups)

    def cluster_table(self, clustering: SOMClustering) -> pl.DataFrame:
        prepared, clusters = self.prepared, _in_clusters(self.units, clustering)
        traits = prepared.traits(membership(clustering.unit_labels_, clusters.size), self.tallies)
        shown = prepared.features if prepared.label is None else [prepared.label, *prepared.features]
        return partition.describe_clusters(clusters, traits, shown)

    def group_table(self, clustering: SOMClustering) -> pl.DataFrame | None:
        if self.groups is None:
            return None
        return partition.group_shares(_in_clusters(self.groups.units, clustering), self.groups.found)

    def summary(self, clustering: SOMClustering, location: Location) -> dict[str, Any]:
        """Return what ``somatlas map --json`` prints."""
        grid, prepared, label = clustering.som_.grid_, self.prepared, self.label
        return {
            "rows": len(location.units),
            "unplaced_rows": int((location.units < 0).sum()),
            "features": prepared.preparation.names,
            "left_out": {use.name: use.how for use in prepared.uses if not use.used},
            "shape": list(grid.shape),
            "clusters": clustering.n_clusters_,
            "quantization_error": mean_distance(location.distances, prepared.weights),
            "topographic_error": share_apart(grid, location.units, location.second, prepared.weights),
            "label": label and partition.label_agreement(_in_clusters(label.units, clustering), label.found),
        }


def _in_clusters(units: Partition, clustering: SOMClustering) -> Partition:
    return units.joined(clustering.unit_labels_, clustering.n_clusters_)
