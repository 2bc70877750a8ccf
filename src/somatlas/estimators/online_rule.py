"""The online map's parameters, checked and turned into its rule; and its progress, checked when it is loaded."""

import inspect
import math
from collections.abc import Callable
from functools import lru_cache, partial
from numbers import Real
from typing import Any

import numpy as np

from somatlas._core.online.loop import OnlineProgress
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators import checks
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.schedules import NEIGHBORHOOD_FUNCTIONS, RATES, Cover, NeighborhoodFunction, radii

_CONSCIENCE = (1e-4, 10.0)


def check_rate(
    rate: Any, params: dict[str, Any] | None, n_epochs: int, constant: float | None
) -> Callable[[int], float] | None:
    """Return the rate by epoch, capped at 1; None for "auto". `constant` is the rate of that name."""
    if isinstance(rate, str):
        checks.check_choice(rate, ("auto", "constant", *RATES), "learning_rate")
    scheduled = isinstance(rate, str) and rate in RATES
    if params and not scheduled:
        raise InputError(
            Parameter("learning_rate_params"), f" needs one of the schedules {', '.join(map(repr, RATES))}."
        )
    if isinstance(rate, str) and rate == "auto":
        return None
    if scheduled:
        names = list(inspect.signature(RATES[rate]).parameters)[2:]
        if not isinstance(params or {}, dict) or not set(params or {}) <= set(names):
            raise InputError(
                Parameter("learning_rate_params"), f" for {rate!r} is a dict of {', '.join(names)}; got {params!r}."
            )
        rate = partial(_compute_scheduled_rate, rate, n_epochs, params or {})
    elif not callable(rate):
        number = checks.check_positive(constant if isinstance(rate, str) else rate, "learning_rate")
        return lambda epoch: min(1.0, number)
    return lambda epoch: min(1.0, checks.check_positive(rate(epoch), f"The learning rate at epoch {epoch}"))


def _compute_scheduled_rate(name: str, n_epochs: int, params: dict[str, Any], epoch: int) -> float:
    try:
        return RATES[name](epoch, n_epochs, **params)
    except (ArithmeticError, TypeError, IndexError) as error:
        raise InputError(
            Parameter("learning_rate_params", params), f" give {name!r} no rate at epoch {epoch}: {error}"
        ) from None


def check_cover(level: float | None, name: str | None, sigma: float | None) -> Cover:
    if level is not None and (not isinstance(level, Real) or not 0 <= float(level) <= 1):
        raise InputError(Parameter("cover"), f" must be a number from 0 to 1; got {level!r}.")
    if name is None:
        if sigma is not None:
            raise InputError(
                Parameter("cover_sigma"), " is the radius of a ", Parameter("cover_kernel"), ", and none is given."
            )
        return Cover(float(level or 0))
    checks.check_choice(name, NEIGHBORHOOD_FUNCTIONS, "cover_kernel")
    sigma = None if sigma is None else checks.check_positive(sigma, "cover_sigma")
    return Cover(0.5 if level is None else float(level), NEIGHBORHOOD_FUNCTIONS[name], sigma)


@lru_cache(maxsize=8)  # a stream asks with every batch
def choose_last_sigma(kernel: NeighborhoodFunction, cover: Cover) -> float:
    """Return the kernel's final radius, or the least that keeps the winner's neighbours in the cover."""
    if cover.sigma is None:
        for sigma in np.arange(round(10 * kernel.last_sigma), 31) / 10:
            height = (cover.kernel or kernel).weigh(np.ones(1), np.zeros(1), sigma)[0]
            if height > 0 and height >= cover.level:
                return float(sigma)
    return kernel.last_sigma


@lru_cache(maxsize=8)
def schedule_sigmas(first: float, last: float, n_falling: int, n_epochs: int) -> tuple[float, ...]:
    """Return each epoch's radius."""
    return (*radii(first, last, n_falling), *[last] * (n_epochs - n_falling))


def check_conscience(conscience: object) -> tuple[float, float] | None:
    if conscience is None or isinstance(conscience, bool | np.bool_):
        return _CONSCIENCE if conscience else None
    if not isinstance(conscience, tuple | list) or len(conscience) != 2:
        raise InputError(Parameter("conscience"), f" must be True, False or (rate, strength); got {conscience!r}.")
    rate = checks.check_positive(conscience[0], Message("The rate of ", Parameter("conscience")))
    return min(1.0, rate), checks.check_positive(conscience[1], Message("The strength of ", Parameter("conscience")))


def read_progress(state: State, n_units: int) -> OnlineProgress:
    """Return the progress whose fields `state` holds."""
    counts = {name: checks.check_count(state[name], 0, name) for name in ("seed", "epoch", "taken", "n_seen")}
    if not 0 <= state["spread"] < math.inf:
        raise ValueError("its spread is impossible")
    rate = state["constant_rate"]
    return OnlineProgress(
        checks.check_count(state["epoch_size"], 1, "epoch_size"),
        streamed=bool(state["streamed"]),
        **counts,
        mean_weight=checks.check_positive(state["mean_weight"], "mean_weight"),
        spread=float(state["spread"]),
        constant_rate=None if rate is None else checks.check_positive(rate, "its constant rate"),
        wins=None if state["wins"] is None else read_array(state, "wins", (n_units,)),
    )
