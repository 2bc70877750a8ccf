"""The course of each topic over time."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from somatlas.atlas.describe.partition import ratio
from somatlas.atlas.documents.facets import Facet

_MOST_PERIODS = 40
_PERIOD_DAYS = {"1d": 1, "1w": 7, "1mo": 30.5, "1q": 91.5, "1y": 365.25, "10y": 3652.5, "100y": 36525}


def tabulate_timeline(facets: Sequence[Facet], clusters: np.ndarray, n_clusters: int) -> pl.DataFrame | None:
    """Count each cluster's documents in each period of the first column of dates, if there is one.

    The periods are the shortest of the calendar's of which there are about 40 at most. A ``share`` is of all the
    period's documents, among them those of cluster -1.
    """
    dated = next((facet.data for facet in facets if facet.data.column.kind == "date"), None)
    if dated is None:
        return None
    (known,) = np.nonzero(np.isfinite(dated.values))
    span = np.ptp(dated.values[known])
    length = next((name for name, days in _PERIOD_DAYS.items() if span < _MOST_PERIODS * days), "100y")
    starts = dated.column.series(dated.values[known]).dt.date().dt.truncate(length).sort()
    periods = pl.date_range(starts[0], starts[-1], length, eager=True)
    in_order = known[np.argsort(dated.values[known], kind="stable")]
    counts = np.zeros((n_clusters + 1, len(periods)), np.int64)
    np.add.at(counts, (clusters[in_order], periods.search_sorted(starts).to_numpy()), 1)
    columns = {
        "som_cluster": np.arange(n_clusters).repeat(len(periods)),
        "period": pl.concat([periods] * n_clusters),
        "size": counts[:-1].ravel(),
        "share": ratio(counts[:-1], counts.sum(axis=0)).ravel(),
    }
    return pl.DataFrame(columns, nan_to_null=True)
