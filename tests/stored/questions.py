"""What the stored models are asked."""

import json
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import xarray as xr
from scipy.sparse import csr_array

import somatlas as sa

FOLDER = Path(__file__).parent / "version-1"
FILES = {path.stem: path for path in sorted(FOLDER.glob("*.somatlas"))}

_OF_ROWS = [
    *["predict", "predict_proba", "predict_cluster", "transform", "kneighbors", "score_samples", "apply"],
    *["membership", "topographic_error", "contradiction", "free_energy", "assign"],
]
_LEARNED = ["feature_names_in_", "classes_", "cluster_classes_", "cluster_centers_", "cluster_names_", "edits_"]


def expected(name):
    """The name of a file's input, and the answers that its model gave before it was stored."""
    results = json.loads(FILES[name].with_suffix(".json").read_text())
    return results.pop("input"), results


def as_field(rows):
    """Months on a grid of 2x2 cells."""
    coords = {"time": xr.date_range("2000", periods=len(rows), freq="MS"), "lat": [10.0, 60.0], "lon": [0.0, 90.0]}
    return xr.DataArray(rows.reshape(-1, 2, 2), coords, name="height")


@cache
def rows_of(given):
    if given in ("table", "texts", "points", "cities", "series"):
        return pl.read_csv(FOLDER / "inputs" / f"{given}.csv")
    if given == "scene":
        return FOLDER / "inputs" / "scene.tif"
    frame = pl.read_csv(FOLDER / "inputs" / "numbers.csv")
    rows = frame.to_numpy(order="c")
    if given == "cells":
        return frame.select((pl.all() * 2).exp() * 20)
    if given == "field":
        return as_field(rows)
    gaps = np.where(np.eye(*rows.shape) + (np.arange(len(rows)) == 5)[:, None], np.nan, rows)
    forms = {"frame": frame, "rows": rows, "gaps": gaps, "sparse": csr_array(rows.clip(0))}
    return (forms | {"matrices": rows.reshape(-1, 2, 2), "degrees": rows[:, :2] + np.array([42, 12])})[given]


def answers(model, given):
    """What `model` says of itself and of the input named `given`, as JSON holds it."""
    found = {name: getattr(model, name) for name in _LEARNED if hasattr(model, name)}
    if hasattr(model, "u_matrix"):
        found["u_matrix"] = model.u_matrix()
    if isinstance(model, sa.PatternMap):
        found["patterns_"] = model.patterns_.values
    if isinstance(model, sa.Atlas):
        found["units_"] = model.units_.select("som_hits", "som_cluster")
    if isinstance(model, sa.Atlas | sa.TreeAtlas):
        found["clusters_"] = model.clusters_.select("som_cluster", "size", "description")
    if given == "vectors":
        found["assign"] = model.assign(rows_of("texts"), vectors=rows_of("rows"))
    elif given in ("field", "scene"):
        found["predict"] = np.asarray(model.predict(rows_of(given)))
    elif given is not None:
        found |= _about_rows(model, rows_of(given))
    if "assign" in found:
        found["assign"] = found["assign"].select("^som_.*$")
    return _plain(found)


def _about_rows(model, rows):
    found = {name: getattr(model, name)(rows) for name in _OF_ROWS if hasattr(model, name)}
    if isinstance(model, sa.OnlineSOM) and hasattr(model, "partial_fit"):
        found["partial_fit"] = deepcopy(model).partial_fit(rows).codebook_
    if isinstance(model, sa.SOMClustering):
        found["unit_labels_for"] = [model.unit_labels_for(count) for count in (2, 5)]
    if isinstance(model, sa.NeuralNTree):
        found["explain"], tree = model.explain(rows[0]).path, deepcopy(model)
        found["undo"] = [tree.undo(rows).after for _ in model.edits_]
    if isinstance(model, sa.TreeAtlas):
        found["explain"] = model.explain(rows).path
    if isinstance(model, sa.Atlas) and "body" in rows:
        found["search"] = model.search("wheat harvest", 2, among=rows)["som_similarity"]
    return found


def _plain(value):
    if isinstance(value, pl.DataFrame):
        value = value.to_dict()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    value = value.to_list() if isinstance(value, pl.Series) else value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return (float(f"{value:.7g}") if np.isfinite(value) else None) if isinstance(value, float) else value
