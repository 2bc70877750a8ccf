"""A map as other programs exchange it: a codebook on a grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from somatlas.errors import InputError, InputTypeError
from somatlas.grid import FittedMap, Grid
from somatlas.io.exchange.writing import check_matrix


@dataclass(eq=False)
class Codebook:
    """The content of a `.cod` or `.wts` file.

    Attributes
    ----------
    values : ndarray of shape (n_units, n_features)
        In the order of a map's `codebook_`: unit ``row * n_cols + col``.
    shape : (int, int)
        Rows and columns.
    topology : {"hexagonal", "rectangular"}
    wrap : {None, "torus"}
    neighborhood : {"gaussian", "bubble"}
    names : list of str, optional
        Those of the features.
    labels : list of tuple of str, optional
        Each unit's labels, which only a `.cod` file has.

    Examples
    --------
    >>> from somatlas import SOM
    >>> Codebook(np.array([[0.0], [10.0]]), (1, 2), "rectangular").to_map(SOM).predict([[9.0]])
    array([1])
    """

    values: np.ndarray
    shape: tuple[int, int]
    topology: str
    wrap: str | None = None
    neighborhood: str = "gaussian"
    names: list[str] | None = None
    labels: list[tuple[str, ...]] | None = None

    def to_map(self, kind: Any, **params: Any) -> Any:
        """Return a fitted map with these units.

        Parameters
        ----------
        kind : class
            The map's class, such as `~somatlas.SOM`.
        **params
            Its parameters, which add to those of the file or replace them.
        """
        stated = {"topology": self.topology, "wrap": self.wrap, "neighborhood": self.neighborhood}
        known = kind().get_params(deep=False)
        som = kind.from_codebook(self.values, self.shape, **{k: v for k, v in stated.items() if k in known} | params)
        if self.names is not None:
            som.feature_names_in_ = np.array(self.names, object)
        return som


def check_codebook(source: Codebook | FittedMap) -> Codebook:
    """A checked `Codebook`, from one or from a fitted map."""
    if not isinstance(source, Codebook):
        source = _from_map(source)
    grid, given = Grid(source.shape, source.topology, source.wrap), np.asarray(source.values)
    if given.shape[:-1] not in (grid.shape, (grid.n_units,)):
        raise InputError(f"A codebook of shape {given.shape} does not fit a {grid.shape[0]}x{grid.shape[1]} map.")
    values, names = check_matrix(given.reshape(grid.n_units, -1), source.names)
    if np.isnan(values).any():
        raise InputError("A codebook may have no missing values.")
    return Codebook(values, grid.shape, grid.topology, grid.wrap, source.neighborhood, names, source.labels)


def _from_map(som: FittedMap) -> Codebook:
    if not hasattr(som, "codebook_"):
        raise InputTypeError(f"Expected a fitted map or a Codebook; got {type(som).__name__}, which has no codebook_.")
    if som.metric != "euclidean" or som.feature_weights is not None:
        raise InputError(
            "The file cannot hold this map's metric or feature weights, so its reader would find other nearest units. "
            "Use som.save, or write Codebook(som.codebook_, som.grid_.shape, som.topology) to drop them."
        )
    neighborhood = "bubble" if getattr(som, "neighborhood", None) == "bubble" else "gaussian"
    grid, names = som.grid_, getattr(som, "feature_names_in_", None)
    return Codebook(som.codebook_, grid.shape, grid.topology, grid.wrap, neighborhood, names)
