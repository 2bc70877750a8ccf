"""The samples and the units of a `PatternMap`'s results, as tables."""

from typing import Any

import numpy as np
import polars as pl

from somatlas.estimators.labelled import is_time
from somatlas.fields.arrays.layout import UNIT


def tabulate_samples(results: Any, shape: tuple[int, int]) -> pl.DataFrame:
    """Return each sample's coordinates, unit and distance. Dates are text, which holds any calendar."""
    labels, columns = results["labels"], {}
    for dim in labels.dims:
        values = labels[dim].dt.strftime("%Y-%m-%dT%H:%M:%S") if is_time(labels[dim]) else labels[dim]
        values = values.variable.set_dims(dict(labels.sizes)).values.ravel()
        columns[str(dim)] = values if values.dtype.kind in "biuf" else [*map(str, values)]
    units = labels.values.ravel().astype(np.int64)
    rows, cols = np.where(units < 0, -1, divmod(units, shape[1]))
    places = {"som_unit": units, "som_row": rows, "som_col": cols, "som_distance": results["distances"].values.ravel()}
    return pl.DataFrame(columns | places, nan_to_null=True)


def tabulate_units(results: Any) -> pl.DataFrame:
    """Return each unit's place, frequency and persistence, and its share of each season."""
    columns = {"som_unit": results[UNIT], "som_row": results["unit_row"], "som_col": results["unit_col"]}
    columns |= {
        name: results[name] for name in ("frequency", "spells", "mean_duration", "longest_duration", "persistence")
    }
    if "frequency_by_season" in results:
        columns |= {f"frequency_{shares['of_season'].item()}": shares for shares in results["frequency_by_season"]}
    return pl.DataFrame({name: each.values for name, each in columns.items()}, nan_to_null=True)
