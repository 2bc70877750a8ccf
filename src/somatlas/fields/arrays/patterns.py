"""The map of a field's patterns, as an estimator of labelled arrays."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from somatlas._core.data.engines.choice import as_chunks, make_engine, make_profile
from somatlas._core.data.profile import Profile
from somatlas._core.devices.cpu import Cpu
from somatlas._core.search.metrics import Metric
from somatlas._core.search.prescaling import InfiniteValueError
from somatlas.atlas.describe.partition import ratio
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.labelled import DataArray, broadcast_to, is_labelled
from somatlas.estimators.som import SOM
from somatlas.estimators.storage import Storable, read_array
from somatlas.fields.arrays import refinement, sequence, training
from somatlas.fields.arrays.area import measure_areas
from somatlas.fields.arrays.layout import Layout, Samples, Variable
from somatlas.fields.arrays.moments import Moments
from somatlas.fields.arrays.netcdf import collect_results
from somatlas.fields.arrays.seasons import Climatology
from somatlas.grid import Grid
from somatlas.io.archive import State
from somatlas.io.words import counted, listed, quoted

if TYPE_CHECKING:
    import polars as pl

_MOST_UNITS = 2500  # the transitions are a table of all pairs
_LOADED_BYTES = 2**28  # a Dask array of few samples is computed, so that they can be refined
_FILL_VALUES = np.array([1e20, 9.969209968386869e36])  # those of CMIP and of NetCDF, which a file may not declare


class PatternMap(Storable, BaseEstimator):
    """The typical patterns of a gridded field, or of curves, spectra or images, on a small map.

    It takes and returns xarray's labelled arrays, which need the extra ``arrays``. Axes are matched by name and by
    coordinate, so their order and direction, and the meridian at which longitudes start, do not matter.

    Parameters
    ----------
    shape : (int, int), default=(3, 4)
        The map's rows and columns. `compare_shapes` helps to choose them.
    sample_dim : str or list of str, optional
        The dimension of the samples. By default time, with any dimension of ensemble members, or one named "sample".
    weights : "area", None or DataArray, default="area"
        Each cell's weight in the distance. "area" weighs a grid with a latitude by its cells' areas, and any other
        array evenly. A DataArray may lack some of the cells' dimensions.
    deseasonalize : bool, default=False
        Map the anomalies from the seasonal cycle: from each month's mean, or from a smoothed mean of each day.
    standardize : bool, default=False
        Give every cell the same variance. Several variables always get the same total variance.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
    sigma_end : float, optional
        The last radius, as in `SOM`. A larger one gives smoother and weaker patterns.
    n_threads : int, optional
        By default all cores. The result does not depend on it.
    random_state : int, default=0

    Attributes
    ----------
    patterns_ : DataArray or Dataset
        Each ``unit``'s pattern, in the field's units, and NaN where the field never has a value. With `deseasonalize`
        it is an anomaly.
    anomalies_ : DataArray or Dataset
        The patterns minus the mean of all samples.
    labels_, distances_ : DataArray
        Each sample's unit, ``row * n_cols + col``, or -1 if it has no value; and its weighted root-mean-square
        difference from that unit's pattern. A loaded map has neither.
    summary_ : dict
        The sizes, the quantization and topographic errors, and the explained variance.
    notes_ : list of str
        What was chosen or left out.
    som_ : SOM
        The map of the flattened cells.

    Examples
    --------
    >>> import xarray as xr
    >>> sst = xr.open_dataset("examples/pacific.nc")["sst"]
    >>> model = PatternMap((3, 4), deseasonalize=True).fit(sst)
    >>> model.patterns_.dims, model.labels_.dims
    (('unit', 'latitude', 'longitude'), ('time',))
    """

    labels_: DataArray
    distances_: DataArray

    def __init__(
        self,
        shape: tuple[int, int] = (3, 4),
        *,
        sample_dim: str | Sequence[str] | None = None,
        weights: str | DataArray | None = "area",
        deseasonalize: bool = False,
        standardize: bool = False,
        topology: str = "rectangular",
        sigma_end: float | None = None,
        n_threads: int | None = None,
        random_state: checks.RandomState = 0,
    ) -> None:
        self.shape = shape
        self.sample_dim = sample_dim
        self.weights = weights
        self.deseasonalize = deseasonalize
        self.standardize = standardize
        self.topology = topology
        self.sigma_end = sigma_end
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: DataArray, y: None = None) -> Self:
        """Find the patterns. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : DataArray or Dataset
            In memory or on Dask. Of a Dataset, every gridded variable that has the samples' dimension is mapped.
        y : None
            Ignored.
        """
        with checks.restore_on_failure(self):
            if (n_units := Grid(self.shape, self.topology, None).n_units) > _MOST_UNITS:
                fault = f" has {n_units:,} units, and a map of patterns at most {_MOST_UNITS:,}. Use somatlas.SOM."
                raise InputError(Parameter("shape", self.shape), fault)
            samples, som = self._prepare(X)
            units, distances = training.fit_map(som, samples.rows, self._mean)
            self._set_model(som, np.bincount(units[:, 0] + 1, minlength=som.grid_.n_units + 1)[1:])
            self.labels_, self.distances_ = self._label(samples, units[:, 0], distances)
            self._summarize(units, distances)
        return self

    def fit_predict(self, X: DataArray, y: None = None) -> DataArray:
        """Fit, and return `labels_`.

        Parameters
        ----------
        X, y
            As for `fit`.
        """
        return self.fit(X).labels_

    def predict(self, X: DataArray) -> DataArray:
        """Return the unit of each sample, or -1 if it has no value.

        Parameters
        ----------
        X : DataArray or Dataset
            It must have the fitted cells, and may have more. Its other dimensions are those of the result. Any seasonal
            cycle that is removed is the fitted one.
        """
        return self._place(X)[0]

    def score_samples(self, X: DataArray) -> DataArray:
        """Return minus each sample's distance to its pattern: the lower, the less like any pattern it is.

        Parameters
        ----------
        X : DataArray or Dataset
        """
        return -self._place(X)[1]

    def frequencies(self, by: str | Sequence[str] | None = None, labels: DataArray | None = None) -> DataArray:
        """Return each unit's share of the samples. The shares of a period add up to 1.

        Parameters
        ----------
        by : {"season", "month", "year"} or a list of them, optional
            With both "year" and "season", a December belongs to the next year's winter.
        labels : DataArray, optional
            What `predict` returned for other samples. By default `labels_`.
        """
        return sequence.count_frequencies(self._choose_labels(labels), self.som_.grid_.shape, by)

    def persistence(self, labels: DataArray | None = None) -> Any:
        """Return a Dataset of how long each unit lasts, in time steps. A break in time ends a spell.

        It has the number of ``spells``, their ``mean_duration`` and ``longest_duration``, and the ``probability`` that
        the next step has the same unit.

        Parameters
        ----------
        labels : DataArray, optional
            As for `frequencies`.
        """
        return sequence.measure_persistence(self._choose_labels(labels), self.som_.grid_.shape)

    def transitions(self, labels: DataArray | None = None) -> Any:
        """Return a Dataset of the ``count`` and the ``probability`` of each step from a ``unit`` to a ``next_unit``.

        A step across a break in time, such as from one winter to the next, is not counted.

        Parameters
        ----------
        labels : DataArray, optional
            As for `frequencies`.
        """
        return sequence.count_transitions(self._choose_labels(labels), self.som_.grid_.shape)

    def composite(
        self,
        field: DataArray,
        *,
        alpha: float = 0.05,
        deseasonalize: bool | None = None,
        labels: DataArray | None = None,
    ) -> Any:
        """Return a Dataset of another field's mean over each unit's samples, and of its significance.

        It has the ``mean``, its ``anomaly`` from that of all samples, and their ``count``. The ``p_value`` is of
        Welch's test against the other samples, with sizes that are reduced for autocorrelation. A cell is
        ``significant`` if it passes Benjamini and Hochberg's procedure among the unit's cells.

        Parameters
        ----------
        field : DataArray
            On any grid, or none. The samples that it shares with the map are used.
        alpha : float, default=0.05
            The false discovery rate.
        deseasonalize : bool, optional
            Remove the field's own seasonal cycle first. By default as for the map.
        labels : DataArray, optional
            As for `frequencies`.
        """
        from somatlas.fields.arrays.composites import make_composites

        if checks.check_positive(alpha, "alpha") >= 1:
            raise InputError(Parameter("alpha", alpha), " must be below 1.")
        deseasonalize = self.deseasonalize if deseasonalize is None else deseasonalize
        return make_composites(self._choose_labels(labels), field, self.som_.grid_.shape, deseasonalize, alpha)

    def compare_shapes(self, X: DataArray, shapes: Sequence[tuple[int, int]] | None = None) -> "pl.DataFrame":
        """Return a table of maps of several sizes with this one's parameters, each of at most 512 of the samples.

        ``held_out_variance`` is the explained variance of stretches of time that a map was not fitted on: it stops
        rising when more units only fit noise. ``most_alike`` is the highest correlation between two patterns'
        anomalies, and ``rarest_share`` the frequency of the rarest.

        Parameters
        ----------
        X : DataArray or Dataset
        shapes : list of (int, int), optional
            By default those from 2x2 to 5x6 that have two samples or more for each unit, and this map's.
        """
        model = type(self)(**self.get_params(deep=False))
        samples, som = model._prepare(X)
        points = training.reduce_rows(samples.rows, model._mean, np.asarray(som.feature_weights))
        if shapes is None:
            fitting = (shape for shape in training.SHAPES if 2 * shape[0] * shape[1] <= len(points))
            shapes = sorted(
                {*fitting, Grid(self.shape, self.topology, None).shape}, key=lambda each: (np.prod(each), each)
            )
        return training.compare_shapes(som, points, shapes)

    def to_dataset(self) -> Any:
        """Return the patterns, the labels and their statistics as one Dataset, which ``to_netcdf`` can write."""
        check_is_fitted(self, "som_")
        labels = (self.labels_, self.distances_) if hasattr(self, "labels_") else None
        patterns, anomalies = (self._layout.to_arrays(each, self.som_.grid_.shape) for each in self._list_prototypes())
        return collect_results(patterns, anomalies, self._hits, labels, self.som_.grid_.shape, self.summary_)

    def to_html(
        self, path: str | os.PathLike[str] | None = None, *, title: str = "Patterns", force: bool = False
    ) -> str | None:
        """Write the page, one file that works offline; or without a `path`, return it as text.

        Parameters
        ----------
        path : str or path, optional
        title : str, default="Patterns"
        force : bool, default=False
            Without it, the only file that is replaced is a page that somatlas wrote and nobody has edited.
        """
        from somatlas.fields.arrays.pattern_page import render_patterns
        from somatlas.page.html_file import save_page

        page = render_patterns(self.to_dataset(), self.som_, self.summary_, self.notes_, title)
        if path is None:
            return page
        save_page(page, path, force=force)
        return None

    # Fitting

    def _prepare(self, X: DataArray) -> tuple[Samples, SOM]:
        """Learn all that turns an array into rows. Returns those of `X`, and the unfitted map with their weights."""
        self._layout = layout = Layout.of(X, self.sample_dim)
        self.notes_: list[str] = []
        samples = layout.to_samples(X)
        if (n_samples := samples.rows.shape[0]) < 2:
            raise InputError(f"A map needs two samples or more, and {listed(layout.sample_dims)} has only one.")
        if n_samples <= refinement.MOST_ROWS and samples.rows.nbytes <= _LOADED_BYTES:
            samples = samples._replace(rows=np.asarray(samples.rows))
        profile = self._profile(samples)
        is_fill = np.isclose(np.abs(profile.limits[:, profile.observed]).max(initial=0), _FILL_VALUES, rtol=1e-6)
        self._fill_value = float(_FILL_VALUES[is_fill][0]) if is_fill.any() else None
        if self._fill_value:
            self.notes_.append(f"The value {self._fill_value:g} is taken as missing.")
        samples = self._blank_fill_values(samples)
        self._climatology = Climatology.of(samples) if self.deseasonalize else None
        samples = self._climatology.remove(samples) if self._climatology else samples
        profile = self._profile(samples) if self._fill_value or self._climatology else profile
        self._mean = np.where(profile.observed, profile.mean, np.nan)
        weights = self._weigh_cells(samples, profile.observed)
        params = {name: getattr(self, name) for name in ("topology", "sigma_end", "n_threads", "random_state")}
        return samples, SOM(self.shape, feature_weights=weights, **params)

    def _profile(self, samples: Samples) -> Profile:
        rows = as_chunks(samples.rows) or samples.rows
        device = Cpu(checks.check_n_threads(self.n_threads))
        engine = make_engine(rows, None, checks.choose_float_type(rows), device, passes=True)
        try:
            return make_profile(engine, Metric(), None, 0)
        except InfiniteValueError:
            raise InputError("The field holds infinity. Replace it with NaN, to have it treated as missing.") from None

    def _blank_fill_values(self, samples: Samples) -> Samples:
        if self._fill_value is None:
            return samples
        return samples._replace(rows=np.where(abs(samples.rows) > 0.999 * self._fill_value, np.nan, samples.rows))

    def _weigh_cells(self, samples: Samples, is_observed: np.ndarray) -> np.ndarray:
        """Return the features' weights. They add up to 1, so that a distance is a root mean square."""
        variables = self._layout.variables
        weights = np.zeros(len(is_observed))
        variances = np.ones(len(weights))
        if self.standardize or len(variables) > 1:
            variances = np.nan_to_num(Moments.of(samples.rows, np.zeros(samples.rows.shape[0], int), 1).variances[0])
        for variable, span in zip(variables, self._layout.spans, strict=True):
            own = self._weigh_variable(variable) * is_observed[span]
            if not own.any():
                raise InputError(f"The variable {quoted(variable.name)} has no value in any cell that has a weight.")
            own /= own.sum() * len(variables)
            spread = variances[span] if self.standardize else np.average(variances[span], weights=own)
            weights[span] = np.nan_to_num(ratio(own, np.asarray(spread)))
        if not weights.any():
            raise InputError("The field is the same in every sample.")
        if len(variables) > 1:
            self.notes_.append(f"{listed([quoted(each.name) for each in variables])} are given the same variance.")
        return weights

    def _weigh_variable(self, variable: Variable) -> np.ndarray:
        if is_labelled(self.weights):
            given = variable.flatten(broadcast_to(self.weights.squeeze(drop=True).fillna(0), variable.template))  # type: ignore[union-attr]
            return np.asarray(checks.check_weights(given, len(given), "weights"))
        if not (self.weights is None or (isinstance(self.weights, str) and self.weights == "area")):
            raise InputError(Parameter("weights"), " must be 'area', None, or a DataArray on the field's grid.")
        if self.weights is None or (areas := measure_areas(variable.template)) is None:
            return np.ones(variable.template.size)
        self.notes_.append(f"The cells of {quoted(variable.name)} are weighted by their area.")
        return variable.flatten(areas)

    def _set_model(self, som: SOM, hits: np.ndarray) -> None:
        self.som_, self._hits = som, hits
        self.patterns_, self.anomalies_ = (
            self._layout.to_labelled(each, som.grid_.shape) for each in self._list_prototypes()
        )

    def _list_prototypes(self) -> tuple[np.ndarray, np.ndarray]:
        codebook = self.som_.codebook_
        return codebook, (codebook - self._mean).astype(codebook.dtype)

    def _summarize(self, units: np.ndarray, distances: np.ndarray) -> None:
        is_placed, grid = units[:, 0] >= 0, self.som_.grid_
        if n_empty := int(np.count_nonzero(~is_placed)):
            self.notes_.append(f"Unit -1 marks {counted(n_empty, 'sample')} with no value.")
        between = self._hits @ np.nansum(self._list_prototypes()[1].astype(float) ** 2 * self.som_.feature_weights, 1)
        within = np.square(distances[is_placed]).sum()
        self.summary_: dict[str, Any] = {
            "samples": len(units),
            "unplaced_samples": n_empty,
            "sample_dims": self._layout.sample_dims,
            "variables": [variable.name for variable in self._layout.variables],
            "cells": int(np.count_nonzero(~np.isnan(self._mean))),
            "empty_cells": int(np.count_nonzero(np.isnan(self._mean))),
            "shape": list(grid.shape),
            "deseasonalized": bool(self.deseasonalize),
            "quantization_error": float(distances[is_placed].mean()),
            "topographic_error": float(grid.apart(*units[is_placed].T).mean()),
            "explained_variance": float(between / ((between + within) or 1)),
        }

    # New samples

    def _place(self, X: DataArray) -> tuple[DataArray, DataArray]:
        check_is_fitted(self, "som_")
        samples = self._blank_fill_values(self._layout.to_samples(X))
        samples = self._climatology.remove(samples) if self._climatology else samples
        units, distances = training.find_nearest(self.som_, samples.rows)
        return self._label(samples, units[:, 0], distances)

    def _label(self, samples: Samples, units: np.ndarray, distances: np.ndarray) -> tuple[DataArray, DataArray]:
        return (
            samples.label(units, "labels", long_name="unit of the nearest pattern, or -1"),
            samples.label(distances, "distances", long_name="root-mean-square difference from the nearest pattern"),
        )

    def _choose_labels(self, labels: DataArray | None) -> DataArray:
        check_is_fitted(self, "som_")
        if labels is None:
            if not hasattr(self, "labels_"):
                raise InputError("A saved model holds no samples. Pass ", Parameter("labels"), ", from predict.")
            return self.labels_
        is_valid = (
            is_labelled(labels)
            and hasattr(labels, "dtype")
            and labels.ndim
            and labels.size
            and labels.dtype.kind == "i"
        )
        if not (is_valid and -1 <= labels.min() <= labels.max() < self.som_.grid_.n_units):
            raise InputError(Parameter("labels"), " must be the units that predict returns for several samples.")
        return labels.transpose(..., *(dim for dim in self._layout.sample_dims if dim in labels.dims))

    # The model file

    def _to_state(self) -> State:
        check_is_fitted(self, "som_")
        state = super()._to_state()
        if is_labelled(self.weights):  # they are in the map by now
            state["params"]["weights"] = None
        return state | {
            "layout": self._layout.to_state(),
            "som": self.som_._to_state(),
            "mean": self._mean[None],
            "climatology": self._climatology and self._climatology.means,
            "fill_value": self._fill_value,
            "hits": self._hits,
            "summary": self.summary_,
            "notes": [*map(str, self.notes_)],
        }

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model, som = super()._from_state(state), SOM._from_state(state["som"])
        model._layout = Layout.from_state(state["layout"])
        n_features = som.n_features_in_
        if model._layout.spans[-1].stop != n_features:
            raise ValueError("its cells do not match its map")
        model._mean = read_array(state, "mean", (1, n_features), gaps=True)[0]
        means = state["climatology"]
        if means is not None and (means.shape not in ((12, n_features), (365, n_features)) or means.dtype.kind != "f"):
            raise ValueError("its seasonal cycle does not match its map")
        model._climatology = None if means is None else Climatology(means)
        model._fill_value = None if state["fill_value"] is None else float(state["fill_value"])
        model._set_model(som, read_array(state, "hits", (som.grid_.n_units,), 2**62))
        model.summary_, model.notes_ = dict(state["summary"]), [*map(str, state["notes"])]
        return model
