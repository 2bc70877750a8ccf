"""A map of several blocks of columns, any of which can be predicted from the others."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.estimators.on_map import OnMap
from somatlas.estimators.som import SOM
from somatlas.estimators.storage import read_array
from somatlas.estimators.supervised.blending import check_neighbors, count_neighbors, find_blend
from somatlas.estimators.supervised.layers import Layer, LayerColumns, split_layers
from somatlas.io.archive import State
from somatlas.io.words import listed, quoted

Layers: TypeAlias = Mapping[str, MatrixLike] | MatrixLike
_USUAL_NEIGHBORS = 15


class LayeredSOM(OnMap):
    """One map for several named blocks of columns, the layers, as in ``supersom`` of R's package kohonen.

    A row's squared distance to a unit is a weighted sum over its layers. By default each layer counts alike, whatever
    its number of columns and its units. A layer is either numbers, which are not scaled within it, or one column of
    classes: text, booleans or a categorical type. NaN and None are missing values, and new rows may lack whole layers.

    Parameters
    ----------
    som : map, optional
        A clone of it is fitted on all the layers' features. By default ``SOM()``. Its metric must be Euclidean.
    layers : dict, optional
        For each layer, its columns in a table: a name, in which ``*`` matches any text, a position, or a list or slice
        of them. Without it, `X` is a dict with an array, frame or series for each layer.
    layer_weights : dict, optional
        For a layer, a factor on its share of the squared distance. With 0 it is predicted, but places no row.
    balance : bool, default=True
        Whether each layer's squared distance is first divided by its total variance.
    n_neighbors : int or "auto", default="auto"
        How many of a row's nearest units answer in `predict_layer`, each with a weight that falls with its distance.
        "auto" is 15, and at most an eighth of the units.
    random_state : int, Generator or RandomState, optional
        If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map
        The fitted map. Its features are the layers' columns in order, with one for each class.
    codebooks_ : dict of ndarray of shape (n_units, width)
        Each layer's part of the codebook, in its own units or as the shares of its classes.
    classes_ : dict of ndarray
        The classes of each layer that has them.
    layer_weights_ : dict of float
        Each layer's factor on its squared distance, after balancing.
    labels_ : ndarray of shape (n,)
        The unit of each training row.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris()
    >>> sepal, petal, species = iris.data[:, :2], iris.data[:, 2:], iris.target_names[iris.target]
    >>> som = LayeredSOM(random_state=0).fit({"sepal": sepal, "petal": petal, "species": species})
    >>> som.predict_layer({"petal": [[1.4, 0.2], [6.0, 2.3]]}, "species").tolist()
    ['setosa', 'virginica']
    """

    def __init__(
        self,
        som: BaseMap | None = None,
        *,
        layers: Mapping[str, LayerColumns] | None = None,
        layer_weights: Mapping[str, float] | None = None,
        balance: bool = True,
        n_neighbors: int | str = "auto",
        random_state: RandomState = None,
    ) -> None:
        self.som = som
        self.layers = layers
        self.layer_weights = layer_weights
        self.balance = balance
        self.n_neighbors = n_neighbors
        self.random_state = random_state

    def fit(self, X: Layers, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Weigh the layers and train the map.

        Parameters
        ----------
        X : dict of arrays, or a table if `layers` is given
            Each layer has shape (n,) or (n, width).
        y : None
            Ignored.
        sample_weight : array of shape (n,), optional

        Returns
        -------
        self
        """
        check_neighbors(self.n_neighbors)
        som = self._choose_map(SOM())
        if not isinstance(self.som, BaseMap | None) or som.metric != "euclidean":
            raise InputError(Parameter("som"), " must be a map with the Euclidean metric, and not frozen.")
        blocks = split_layers(X, self.layers)
        layers = [Layer.of(name, block, sources) for name, (block, sources) in blocks.items()]
        features = _join([layer.encode(blocks[layer.name][0]) for layer in layers], layers)
        weights = checks.check_sample_weight(sample_weight, len(features))
        factors = self._weigh(layers, features, weights)
        feature_weights = factors.repeat([layer.width for layer in layers])
        if som.feature_weights is not None:
            feature_weights *= checks.check_weights(som.feature_weights, len(feature_weights), "feature_weights")
        som.set_params(feature_weights=feature_weights).fit(features, sample_weight=weights)
        self._set_model(som, layers, factors)
        self.labels_ = som.labels_
        return self

    def predict(self, X: Layers) -> np.ndarray:
        """Return each row's best-matching unit by the layers that `X` has, or -1 for a row without a value.

        Parameters
        ----------
        X : dict of arrays, or a table
            Any of the layers, as in `fit`.
        """
        return self._require_map().predict(self.join_layers(X))

    def transform(self, X: Layers) -> np.ndarray:
        """Return each row's (x, y) on the map, shape (n, 2).

        Parameters
        ----------
        X : dict of arrays, or a table
        """
        return self._require_map().transform(self.join_layers(X))

    def predict_layer(self, X: Layers, layer: str) -> np.ndarray:
        """Predict one layer from the others. Its own values in `X`, if there are any, are not used.

        Parameters
        ----------
        X : dict of arrays, or a table
        layer : str

        Returns
        -------
        ndarray
            The likeliest classes, or numbers in the shape that the layer had. A row that cannot be placed gets the
            mean of all units.
        """
        answers, wanted = self._blend(X, layer), self._get_layer(layer)
        if wanted.classes is not None:
            return wanted.classes[answers.argmax(axis=1)]
        return answers[:, 0] if wanted.is_flat else answers

    def predict_layer_proba(self, X: Layers, layer: str) -> np.ndarray:
        """Return the probabilities of a layer's `classes_` from the other layers, shape (n, n_classes).

        Parameters
        ----------
        X : dict of arrays, or a table
        layer : str
        """
        if self._get_layer(layer).classes is None:
            raise InputError(f"The layer {quoted(layer)} holds numbers. Give classes as text or as a categorical type.")
        shares = self._blend(X, layer).clip(1e-300)
        return shares / shares.sum(axis=1, keepdims=True)

    def join_layers(self, X: Layers, without: str | None = None) -> np.ndarray:
        """Return the features that `som_` takes, with NaN for the layers that `X` lacks.

        Parameters
        ----------
        X : dict of arrays, or a table
        without : str, optional
            A layer to treat as absent.
        """
        self._require_map()
        wanted = [layer for layer in self._layers if layer.name != without]
        if self.layers is None or (isinstance(X, Mapping) and X.keys() <= self.codebooks_.keys()):
            blocks = {name: block for name, (block, _) in split_layers(X, None).items()}
            for name in blocks:
                self._get_layer(name)
        else:
            blocks = {layer.name: block for layer in wanted if (block := layer.select(X)) is not None}
        given = {layer.name: layer.encode(blocks[layer.name]) for layer in wanted if layer.name in blocks}
        if not any(self.layer_weights_[name] for name in given):
            names = [quoted(layer.name) for layer in wanted if self.layer_weights_[layer.name]]
            raise InputError(
                f"X has none of the layers that could place its rows: {listed(names) or 'there are none'}."
            )
        return _join([given.get(layer.name) for layer in self._layers], self._layers)

    def _blend(self, X: Layers, name: str) -> np.ndarray:
        codebook = self.codebooks_[self._get_layer(name).name]
        n_neighbors = count_neighbors(self.n_neighbors, _USUAL_NEIGHBORS, self.som_)
        blend, units = find_blend(self.som_, self.join_layers(X, without=name), n_neighbors)
        return np.where(units[:, None] < 0, codebook.mean(axis=0), blend @ codebook)

    def _get_layer(self, name: str) -> Layer:
        self._require_map()
        for layer in self._layers:
            if layer.name == name:
                return layer
        raise InputError(f"There is no layer {quoted(name)}. The layers are {listed([*map(quoted, self.codebooks_)])}.")

    def _weigh(self, layers: Sequence[Layer], features: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return each layer's factor. A constant layer tells no rows apart, and keeps the factor that it was given."""
        given, names = self.layer_weights or {}, [layer.name for layer in layers]
        if not isinstance(given, Mapping) or given.keys() - names:
            known = listed([*map(quoted, names)])
            raise InputError(Parameter("layer_weights"), f" must be a dict with some of the keys {known}.")
        factors = np.array(checks.check_weights([given.get(name, 1) for name in names], len(names), "layer_weights"))
        for i, (layer, block) in enumerate(zip(layers, _split(features, layers), strict=True)):
            variances = np.array([_measure_variance(column, weights) for column in block.T])
            if (is_empty := np.isnan(variances)).any():
                raise InputError(
                    f"Column {is_empty.argmax()} of the layer {quoted(layer.name)} has only missing values."
                )
            if self.balance:
                factors[i] /= variances.sum() or 1
        return factors

    def _set_model(self, som: BaseMap, layers: Sequence[Layer], factors: np.ndarray) -> None:
        self._adopt_map(som)
        self._layers, names = layers, [layer.name for layer in layers]
        self.codebooks_ = dict(zip(names, _split(som.codebook_, layers), strict=True))
        self.classes_ = {layer.name: layer.classes for layer in layers if layer.classes is not None}
        self.layer_weights_ = dict(zip(names, factors.tolist(), strict=True))

    def _to_state(self) -> State:
        state = super()._to_state()
        if self.layers is not None:  # as the columns that were found, since a slice is no JSON
            state["params"]["layers"] = {layer.name: layer.sources for layer in self._layers}
        factors = np.array([*self.layer_weights_.values()])
        return state | {"layers": [layer.to_state() for layer in self._layers], "factors": factors}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model = super()._from_state(state)
        layers = [*map(Layer.from_state, state["layers"])]
        if sum(layer.width for layer in layers) != model.n_features_in_ or len({x.name for x in layers}) < len(layers):
            raise InputError("its layers do not match its map")
        model._set_model(model.som_, layers, factors := read_array(state, "factors", (len(layers),)))
        own = np.asarray(model.som.feature_weights, float)  # so that a new fit does not weigh the layers twice
        spread = factors.repeat([layer.width for layer in layers])
        model.som.set_params(feature_weights=np.divide(own, spread, out=np.ones(len(own)), where=spread > 0))
        return model


def _measure_variance(column: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the weighted variance of the known values: exactly 0 if they are equal, and NaN if there are none."""
    is_known = ~np.isnan(column) if weights is None else ~np.isnan(column) & (weights > 0)
    if not is_known.any():
        return np.nan
    values, weights = column[is_known], None if weights is None else weights[is_known]
    values -= values[0]
    return float(np.average(np.square(values - np.average(values, weights=weights)), weights=weights))


def _join(blocks: Sequence[np.ndarray | None], layers: Sequence[Layer]) -> np.ndarray:
    """Put the layers' features side by side, with NaN in place of None."""
    lengths = {layer.name: len(block) for layer, block in zip(layers, blocks, strict=True) if block is not None}
    if len({*lengths.values()}) > 1:
        counts = listed([f"{quoted(name)} has {length:,}" for name, length in lengths.items()])
        raise InputError(f"The layers must have the same rows, but {counts}.")
    features = np.full((max(lengths.values()), sum(layer.width for layer in layers)), np.nan)
    for block, part in zip(blocks, _split(features, layers), strict=True):
        if block is not None:
            part[:] = block
    return features


def _split(features: np.ndarray, layers: Sequence[Layer]) -> list[np.ndarray]:
    return np.hsplit(features, np.cumsum([layer.width for layer in layers])[:-1])
