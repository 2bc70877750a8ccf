"""AnnData, which is known by its class, so that nothing imports its library."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from somatlas.errors import InputError


def is_anndata(data: object) -> bool:
    return any(kind.__name__ == "AnnData" for kind in type(data).__mro__)


def load_anndata(adata: Any) -> Any:
    """Return an AnnData whose values are in memory."""
    return adata.to_memory() if adata.isbacked else adata


def read_values(adata: Any, keeps_sparse: bool) -> Any:
    """Return ``adata.X`` as a pandas frame with the variables' names, or as it is if it is sparse and may stay so."""
    if (adata := load_anndata(adata)).X is None:
        raise InputError("The AnnData has no X. Pass one of its layers or embeddings, such as adata.obsm['X_pca'].")
    return adata.X if keeps_sparse and hasattr(adata.X, "nnz") else adata.to_df()


def read_annotations(adata: Any) -> Any:
    """Return ``adata.obs``, with the cells' names as its first column unless they only count the cells."""
    obs = adata.obs
    if not np.array_equal(obs.index.to_numpy(str), np.arange(len(obs)).astype(str)):
        name = obs.index.name if obs.index.name not in (None, *obs.columns) else "obs_name"
        obs = obs.reset_index(names=name, allow_duplicates=True)
    return obs.reset_index(drop=True)


def annotate(adata: Any, columns: Iterable[Any]) -> Any:
    """Return a copy with these Polars `columns` in its ``obs``, and the positions on the map in ``obsm["X_som"]``."""
    copy = load_anndata(adata).copy()
    for column in columns:
        copy.obs[column.name] = column.to_numpy()
        if column.name in ("som_cluster", "som_cluster_name"):  # scanpy colours and groups by categories
            copy.obs[column.name] = copy.obs[column.name].astype("category")
    if {"som_x", "som_y"} <= {*copy.obs.columns}:
        copy.obsm["X_som"] = copy.obs[["som_x", "som_y"]].to_numpy()
    return copy
