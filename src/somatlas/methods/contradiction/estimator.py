"""The map that is trained by contradiction resolution."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from somatlas import quality
from somatlas._core.batch.loop import labels
from somatlas._core.data.engines.chunks import ChunkEngine
from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.profile import Profile
from somatlas._core.data.robust_scale import fenced_span, metric_ratio, tamed
from somatlas._core.devices.cpu import Cpu
from somatlas._core.search.metrics import Metric
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.checkpoint import resumed_codebook
from somatlas.estimators.progress import with_progress
from somatlas.estimators.storage import stored_history
from somatlas.estimators.trained import Setup, TrainedMap
from somatlas.grid import Grid
from somatlas.io.archive import State, damage_reported
from somatlas.methods.contradiction.firing import Coupling
from somatlas.methods.contradiction.training import Evaluation, Response, add_firing, evaluate, moved, usual_winners
from somatlas.quality.metric import with_units

_KINDS = {"optimal": "optimal", "self": "own", "outer": "outer"}
_SPANS = 5  # in the spread, when beta is 1
_SHARPEST = 1e50  # beyond this beta, and below its inverse, the firing no longer changes
_DECAY = 5  # iterations in which the radius' excess falls by a factor of e
_MOST_ITERATIONS = 50
_SETTLED = 1.05  # of the last radius. Above it, units that stand still are only waiting for the radius to fall
_QUARTILE_ROWS, _MEASURED_ROWS = 4096, 100_000
_NEVER_SAMPLED, _FULL_ITERATIONS = 20_000, 2
_RECORDED = ("sigma", "rows", "movement")  # what queries and a resumed fit read in the history


class ContradictionSOM(TrainedMap):
    """A map trained by Kamimura's contradiction resolution, which sharpens the borders between groups.

    Each unit answers a row twice: by its own distance to it (self-evaluation), and by what the row's nearest units
    say of it through the grid (outer-evaluation). It then moves to the mean of all rows, weighted by the product of
    the two. The input is not scaled. NaN is a gap. Once trained, it answers the same questions as `SOM`.

    Parameters
    ----------
    shape : (int, int), optional
        Rows and columns. By default as for `SOM`.
    beta : float, default=10
        How sharply a unit responds. At distance d it does so by ``exp(-d**2 / (2 * spread**2))``, and the spread is
        5 / beta times the features' mean range, without far outliers. A higher beta fits the rows more closely.
    n_winners : int, optional
        How many of a row's nearest units take part in the outer-evaluation. Fewer fit more closely, and keep less
        order. By default a quarter of the units, from 3 to 40. More than the map has means all.
    include_self : bool, default=False
        Whether a unit takes part in its own outer-evaluation. With all units as winners, that is Kamimura's earlier
        method.
    spread : float, optional
        The spread itself, in the rows' units, in place of `beta`.
    sigma_start, sigma_end : float, optional
        The radius of the Gaussian on the grid, in steps. It decays from half of the longer side towards 1.
    n_epochs : int, optional
        At most that many iterations, each over all rows. By default at most 50, and of more than 20,000 rows all but
        the last two take a sample.
    tol : float or None, default=5e-4
        Stop once the radius has settled and the units' root-mean-square movement is below `tol` times the rows' root
        total variance. None never stops early.
    topology, wrap, metric, metric_params, init, feature_weights, checkpoint, n_threads, random_state, verbose
        As for `SOM`.

    Attributes
    ----------
    codebook_, grid_, labels_
        As for `SOM`.
    spread_ : float
        For a map from `from_codebook`, `beta` refers to the range of the units.
    n_winners_ : int
    history_ : list of dict
        For each iteration, its `sigma` and `rows`, their `quantization_error` and `free_energy` before its update,
        and its `movement`.
    converged_ : bool
        Whether `tol` was reached.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> som = ContradictionSOM((6, 10), beta=15, n_winners=8).fit(X)
    >>> som.firing(X).shape
    (150, 60)
    """

    _takes_chunks = True

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        beta: float = 10.0,
        n_winners: int | None = None,
        include_self: bool = False,
        spread: float | None = None,
        topology: str = "hexagonal",
        wrap: str | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        sigma_start: float | None = None,
        sigma_end: float | None = None,
        n_epochs: int | None = None,
        tol: float | None = 5e-4,
        init: Any = "pca",
        feature_weights: Any = None,
        checkpoint: Any = None,
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.shape = shape
        self.beta = beta
        self.n_winners = n_winners
        self.include_self = include_self
        self.spread = spread
        self.topology = topology
        self.wrap = wrap
        self.metric = metric
        self.metric_params = metric_params
        self.sigma_start = sigma_start
        self.sigma_end = sigma_end
        self.n_epochs = n_epochs
        self.tol = tol
        self.init = init
        self.feature_weights = feature_weights
        self.checkpoint = checkpoint
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_codebook(cls, codebook: Any, shape: tuple[int, int], **params: Any) -> Self:
        """A fitted map with the given units. Unless `spread` is given, `beta` refers to the units' own range."""
        som = super().from_codebook(codebook, shape, **params)
        units = som.codebook_
        limits = np.array([units.min(0), units.max(0)], np.float64)
        som._settle(som.grid_, som._metric, units, np.ones(len(units)), limits)
        return som

    def firing(self, X: Any, kind: str = "optimal") -> np.ndarray:
        """The probability that each unit fires for each row, shape (n, n_units); NaN if the row cannot be placed.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features)
        kind : {"optimal", "self", "outer"}, default="optimal"
            By the unit's own distance ("self"), by the winners around it ("outer"), or by the product of the two,
            which is what training uses.
        """
        checks.check_choice(kind, _KINDS, "kind")
        rows, n_units = self._rows(X), self.grid_.n_units
        if not getattr(rows, "lazy", False):
            what = f"A matrix of {rows.shape[0]:,} rows by {n_units:,} units"
            require_memory(16 * rows.shape[0] * n_units, what, "Pass fewer rows at a time.")
        answer = self._for_each_row(lambda found: np.exp(getattr(found, _KINDS[kind])), n_units)
        return self._ask_rows(rows, lambda query, rows: (answer(rows),))[0]

    def contradiction(self, X: Any, sample_weight: Any = None) -> float:
        """The mean Kullback-Leibler divergence of the self-evaluation from the outer-evaluation, in nats.

        A single winner that does not count itself has no outer-evaluation, which makes that infinite. The divergence
        is then that of the optimal firing.
        """
        self._require_fitted()
        alone = self.n_winners_ == 1 and not self.include_self

        def divergence(found: Evaluation) -> np.ndarray:
            logs = found.optimal if alone else found.own
            ratios = np.subtract(logs, found.outer, out=np.zeros_like(logs), where=logs > -np.inf)
            return np.einsum("ij,ij->i", np.exp(logs), ratios)[:, None]

        return self._mean(X, divergence, sample_weight)

    def free_energy(self, X: Any, sample_weight: Any = None) -> float:
        """The mean squared distance under the optimal firing, plus ``2 * spread_**2`` times its contradiction.

        An iteration lowers it for the outer-evaluation that it began with. That changes too, so it may still rise.
        """
        return self._mean(X, lambda found: found.free_energy[:, None], sample_weight) * self.spread_ * self.spread_

    def mutual_information(self, X: Any, sample_weight: Any = None, *, spread: float | None = None) -> float:
        """The mutual information between rows and units: see `somatlas.quality.mutual_information`."""
        som = self
        if (chunks := checks.chunks_or_none(self, X)) is not None:
            engine = ChunkEngine(checks.weighted(chunks, sample_weight)[0], checks.float_type(chunks), self._device())
            som, (X, sample_weight) = with_units(self, self.codebook_, self.grid_), engine.plain_sample(_MEASURED_ROWS)
        return quality.mutual_information(som, X, spread=spread, sample_weight=sample_weight, max_rows=_MEASURED_ROWS)

    @property
    def converged_(self) -> bool:
        return self._converged(self.history_)

    def _fit(self, rows: Any, sample_weight: Any, device: Cpu) -> None:
        most = _MOST_ITERATIONS if self.n_epochs is None else checks.check_count(self.n_epochs, 0, "n_epochs")
        if self.tol is not None:
            checks.check_positive(self.tol, "tol")
        sampled = self.n_epochs is None and rows.shape[0] > _NEVER_SAMPLED
        setup = self._set_up(rows, sample_weight, device, sampled=sampled)
        engine, profile, grid = setup.engine, setup.profile, setup.grid
        self._settle(grid, profile.metric, *profile.some_rows(_QUARTILE_ROWS), profile.limits)
        codebook, history = self._beginning(setup)
        first, last = self._radii(grid, 1.0, cut=True)

        left = range(len(history), most)
        plan = [profile.sample if sampled and step < most - _FULL_ITERATIONS else engine for step in left]
        with closing(
            with_progress(zip(left, plan, strict=True), [each.n_rows for each in plan], self.verbose)
        ) as steps:
            for step, some in steps:
                if self._converged(history) and (some is not engine or history[-1]["rows"] == engine.n_rows):
                    continue
                radius = last + (first - last) * math.exp(-step / _DECAY)
                response = self._response(codebook, profile.metric, grid, radius)
                # The mean will not do as a centre: one wild value would take it far from all the other rows.
                centre = np.zeros(some.n_features) if issparse(rows) else np.median(codebook, 0).astype(np.float64)
                sums = some.sum_blocks(partial(add_firing, response, centre, profile.gaps, device.n_threads))
                before, codebook = codebook, moved(codebook, sums, centre, profile.limits)
                error, energy, weight = sums.errors.tolist()
                scale = self.spread_ / weight if weight else math.nan
                history.append(
                    {"sigma": radius, "shape": grid.shape, "rows": some.n_rows, "features": some.n_features}
                    | {"quantization_error": error * scale, "free_energy": energy * scale * self.spread_}
                    | {"movement": profile.movement(before, codebook)}
                )
                if setup.checkpoint:
                    setup.checkpoint.write({"codebook": codebook, "history": history})

        rule = engine.device.rule(profile.space(False), codebook)
        self._keep_labels(labels(engine, rule, codebook, grid))
        self.codebook_, self.history_, self.grid_, self._metric = codebook, history, grid, profile.metric
        if setup.checkpoint:
            setup.checkpoint.remove()

    def _beginning(self, setup: Setup) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """The first codebook, or the checkpoint's, and the iterations that led to it."""
        if setup.resumed is None:
            return self._start(_without_wild_values(setup), setup.grid), []
        with damage_reported(self.checkpoint):
            codebook = resumed_codebook(setup.resumed, setup.grid, setup.engine.n_features)
            return codebook, stored_history(setup.resumed, *_RECORDED)

    def _converged(self, history: list[dict[str, Any]]) -> bool:
        if self.tol is None or not history:
            return False
        return history[-1]["movement"] < self.tol and history[-1]["sigma"] <= _SETTLED * (self.sigma_end or 1.0)

    def _settle(self, grid: Grid, metric: Metric, rows: Any, weights: np.ndarray, limits: np.ndarray) -> None:
        """Check the method's own parameters, and work out the spread and the number of winners."""
        beta = min(max(checks.check_positive(self.beta, "beta"), 1 / _SHARPEST), _SHARPEST)
        if not isinstance(self.include_self, bool | np.bool_):
            raise ValueError(f"include_self must be True or False; got {self.include_self!r}.")
        wanted = usual_winners(grid.n_units) if self.n_winners is None else self.n_winners
        self.n_winners_ = min(grid.n_units, checks.check_count(wanted, 1, "n_winners"))
        if self.spread is not None:
            self.spread_ = checks.check_positive(self.spread, "spread")
            return

        def measure(points: np.ndarray) -> np.ndarray:
            distances = np.empty((len(points), len(points)))
            metric.search(points, (1, len(points)), 1).distances(points, distances)
            return distances

        roots = metric.roots(rows.shape[1])
        ratio = 1.0 if metric.kind == "euclidean" else metric_ratio(rows, roots, measure)
        self.spread_ = min(max(_SPANS * ratio * fenced_span(rows, weights, limits, roots) / beta, 1e-300), 1e300)

    def _response(self, codebook: np.ndarray, metric: Metric, grid: Grid, radius: float) -> Response:
        if not 1 <= self.n_winners_ <= grid.n_units:  # the kernels check no bounds
            raise ValueError(f"n_winners_ must be from 1 to {grid.n_units:,}; got {self.n_winners_!r}.")
        coupling = Coupling.of(grid, radius, self.n_winners_, bool(self.include_self))
        return Response(codebook, metric, self.spread_, coupling)

    def _for_each_row(self, measure: Callable[[Evaluation], np.ndarray], width: int) -> Callable[[Any], np.ndarray]:
        """A function from rows to the `width` numbers that `measure` makes of each, at the radius where training ended.

        It holds the map as it is now, since Dask may call it later.
        """
        self._require_fitted()
        radius = self.history_[-1]["sigma"] if self.history_ else self._radii(self.grid_, 1.0, cut=True)[1]
        response, n_threads = self._response(self.codebook_, self._metric, self.grid_, radius), self._threads()

        def answer(rows: Any) -> np.ndarray:
            result = np.full((rows.shape[0], width), np.nan)

            def take(piece: slice, placed: np.ndarray, found: Evaluation) -> None:
                result[piece][placed] = measure(found)

            evaluate(response._replace(codebook=response.codebook.astype(rows.dtype)), rows, n_threads, take)
            return result

        return answer

    def _mean(self, X: Any, measure: Callable[[Evaluation], np.ndarray], sample_weight: Any) -> float:
        """The mean of a `measure` that only rounding makes negative."""
        answer = self._for_each_row(measure, 1)
        return self._error(X, sample_weight, lambda query, rows: np.maximum(answer(rows), 0))

    def _to_state(self) -> State:
        return super()._to_state() | {"spread": self.spread_, "n_winners": self.n_winners_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        som.spread_ = checks.check_positive(state["spread"], "its spread")
        som.n_winners_ = checks.check_count(state["n_winners"], 1, "its number of winners")
        if som.n_winners_ > som.grid_.n_units:
            raise ValueError("it has more winners than units")
        for record in stored_history(state, *_RECORDED)[-1:]:
            checks.check_positive(record["sigma"], "its radius")
        return som


def _without_wild_values(setup: Setup) -> Setup:
    """The set-up for a start. One wild value would stretch it far beyond the rows, where no unit ever fires."""
    (rows, weights), metric, engine = setup.profile.some_rows(_QUARTILE_ROWS), setup.profile.metric, setup.engine
    if setup.given is not None or issparse(rows) or (rows := tamed(rows, weights, metric.roots(rows.shape[1]))) is None:
        return setup
    engine = MemoryEngine(rows, weights, engine.dtype, engine.device)
    return setup._replace(profile=Profile(engine, metric, None, setup.seed))
