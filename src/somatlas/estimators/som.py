"""The batch map."""

from contextlib import closing
from functools import partial
from typing import Any

from somatlas._core.batch.loop import Progress, train
from somatlas._core.batch.plan import Pass, planned_passes, textbook_passes
from somatlas._core.data.engines.choice import device_named
from somatlas._core.devices.cpu import Cpu
from somatlas.estimators import checks
from somatlas.estimators.checkpoint import Checkpoint, resumed_codebook
from somatlas.estimators.progress import with_progress
from somatlas.estimators.storage import stored_history
from somatlas.estimators.trained import Setup, TrainedMap
from somatlas.io.archive import State, damage_reported
from somatlas.schedules import NEIGHBORHOODS


class SOM(TrainedMap):
    """A self-organizing map, trained by Kohonen's batch rule.

    Each pass finds every row's nearest unit, then sets each unit to the mean of all rows, weighted by how close their
    winners lie to it on the grid. The input is not scaled. NaN is a gap.

    Parameters
    ----------
    shape : (int, int), optional
        Rows and columns. By default about 5√n units for n rows (at most 10,000), in the data's proportions.
    topology : {"hexagonal", "rectangular"}, default="hexagonal"
    wrap : {None, "cylinder", "torus"}, default=None
        A cylinder joins the left and right edges; a torus joins the top and bottom too.
    metric : str or callable, default="euclidean"
        "euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", "mahalanobis", "correlation" (the quadratic form
        of the features' correlations), or "learned" (one fitted to the labels `y`). For rows that are matrices, also
        "tensor", "kronecker" and "proximity". Or a function that takes some (n, n_features) rows and the
        (n_units, n_features) codebook and returns their (n, n_units) distances. It picks the winners, in training and
        in every query; units move to means whatever it is.
    metric_params : dict, optional
        For "mahalanobis", ``{"VI": inverse_covariance}``. By default that of the training rows. For "tensor", "N";
        for "proximity", "sigma"; for "learned", "shrinkage" and "floor", which are otherwise cross-validated.
    neighborhood : {"gaussian", "cut_gaussian", "bubble"}, default="gaussian"
        The weight of a winner t grid steps away: ``exp(-t**2 / (2 * sigma**2))``; that within sigma and 0 beyond;
        or 1 within sigma.
    sigma_start : float, optional
        The first radius, in grid steps. By default a quarter of the longer side from a PCA start with the
        Gaussian, and half of it otherwise.
    sigma_end : float, optional
        The last radius. By default 0.7, or 1 for "cut_gaussian" and "bubble".
    n_epochs : int, optional
        That many full passes, the radius falling geometrically from `sigma_start` to `sigma_end`. By default the
        passes are planned for speed: wide ones use a sample, a coarse grid and a few principal components, and the
        last uses every row and feature.
    tol : float, optional
        Train to convergence: repeat the last pass until the units' root-mean-square movement is below `tol` times
        the rows' root total variance. `n_epochs` (by default 200) is then the most passes, and the radius falls
        over the first 20.
    init : {"pca", "sample", "uniform"} or array, default="pca"
        The first codebook: a plane on the top two principal components, random rows, random points within the
        data's range, or the given (n_units, n_features) or (n_rows, n_cols, n_features) array.
    feature_weights : array of shape (n_features,), optional
        Each feature's factor on its term of the distance: on its squared difference, for the Euclidean.
    checkpoint : str or path, optional
        A file that holds the progress after each pass, and is removed at the end. After an interruption, a fit with
        the same rows and parameters goes on from it, and gives the uninterrupted result bit for bit.
    device : str, default="cpu"
        "cuda", "cuda:N" or "mps" trains and searches on that GPU, with the extra ``gpu``. The rows may then be a
        tensor or another DLPack array. Results are NumPy arrays, and a saved map opens on the CPU.
    n_threads : int, optional
        By default all cores. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
        One seed gives one map, bit for bit, on one machine.
    verbose : bool or "auto", default="auto"
        Show a progress bar on stderr: always, never, or when a fit in a terminal or notebook takes over a second.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_units, n_features)
        Float32 if the rows were, and float64 otherwise. Matrices are flattened, row by row.
    row_shape_ : (int, int)
        Only if the rows are matrices: their shape.
    metric_matrix_ : ndarray
        Only for a quadratic metric or "tensor": its matrix or tensor.
    grid_ : Grid
        The `shape`, and the units' `positions` and `adjacency`.
    labels_ : ndarray of shape (n,)
        The unit of each training row, if they were in memory.
    history_ : list of dict
        For each pass, its `sigma`, the `shape`, `rows` and `features` that it used, and their `quantization_error`
        before its update. Passes that `tol` may end add their `movement`.
    converged_ : bool
        Whether `tol` was reached.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X = load_iris().data
    >>> som = SOM(shape=(6, 10), random_state=0).fit(X)
    >>> som.transform(X).shape
    (150, 2)
    """

    _takes_chunks = True

    def __init__(
        self,
        shape: tuple[int, int] | None = None,
        *,
        topology: str = "hexagonal",
        wrap: str | None = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        neighborhood: str = "gaussian",
        sigma_start: float | None = None,
        sigma_end: float | None = None,
        n_epochs: int | None = None,
        tol: float | None = None,
        init: Any = "pca",
        feature_weights: Any = None,
        checkpoint: Any = None,
        device: str = "cpu",
        n_threads: int | None = None,
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.shape = shape
        self.topology = topology
        self.wrap = wrap
        self.metric = metric
        self.metric_params = metric_params
        self.neighborhood = neighborhood
        self.sigma_start = sigma_start
        self.sigma_end = sigma_end
        self.n_epochs = n_epochs
        self.tol = tol
        self.init = init
        self.feature_weights = feature_weights
        self.checkpoint = checkpoint
        self.device = device
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def _fit(self, rows: Any, sample_weight: Any, device: Cpu) -> None:
        checks.check_choice(self.neighborhood, NEIGHBORHOODS, "neighborhood")
        tol = None if self.tol is None else checks.check_positive(self.tol, "tol")
        setup = self._set_up(rows, sample_weight, device, sampled=self.n_epochs is None)
        passes = self._passes(setup, tol)
        if setup.resumed is None:
            first = passes[0].grid if passes else setup.grid
            progress = Progress(self._start(setup, first), first, False, 0, [])
        else:
            with damage_reported(self.checkpoint):
                progress = _resumed(setup.resumed, passes, setup)
        keep = partial(_keep, setup.checkpoint) if setup.checkpoint else None

        left = passes[len(progress.history) :]
        with closing(with_progress(left, [step.n_rows or rows.shape[0] for step in left], self.verbose)) as steps:
            progress, labels = train(setup.engine, setup.profile, progress, steps, keep, self._finds_labels)
        self._keep_labels(labels)
        self.codebook_, self.history_ = progress.codebook, progress.history
        self.grid_, self._metric = setup.grid, setup.profile.metric
        if setup.checkpoint:
            setup.checkpoint.remove()

    def _passes(self, setup: Setup, tol: float | None) -> list[Pass]:
        kind = NEIGHBORHOODS[self.neighborhood]
        first, last = self._radii(setup.grid, kind.last_sigma, cut=kind.cut)
        if self.n_epochs is None:
            passes, most = planned_passes(setup.grid, kind, first, last, setup.profile, setup.engine.device.pace), 200
        else:
            most = checks.check_count(self.n_epochs, 0, "n_epochs")
            passes = textbook_passes(setup.grid, kind, first, last, most if tol is None else min(most, 20))
        if tol is None or not passes:
            return passes
        return passes[:-1] + [passes[-1]._replace(tol=tol)] * (most - len(passes) + 1)

    def _device(self) -> Cpu:
        return device_named(self.device, self._threads())

    @property
    def converged_(self) -> bool:
        last = self.history_[-1] if self.history_ else {}
        return self.tol is not None and last.get("movement", self.tol) < self.tol


def _keep(checkpoint: Checkpoint, progress: Progress) -> None:
    checkpoint.write({"codebook": progress.codebook, "taken": progress.taken, "history": progress.history})


def _resumed(stored: State, passes: list[Pass], setup: Setup) -> Progress:
    history = stored_history(stored)
    last = passes[len(history) - 1]
    n_features = len(setup.profile.components.spreads) if last.reduced else setup.engine.n_features
    codebook = resumed_codebook(stored, last.grid, n_features).astype(setup.engine.dtype)
    return Progress(codebook, last.grid, last.reduced, checks.check_count(stored["taken"], 0, "taken"), history)
