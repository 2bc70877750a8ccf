"""Edits fit only the map that they were made on, and the first release made other features of many tables."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from sklearn.base import clone

from somatlas._core.data.profile import repeats_first_release
from somatlas.errors import InputError
from somatlas.schedules import NEIGHBORHOODS

Estimator = TypeVar("Estimator")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_NOTE = "The edits were saved by the first release, so the columns are read by its rules, and give the same clusters."


def retry_by_former_rules(
    fit: Callable[Concatenate[Estimator, Arguments], Result],
) -> Callable[Concatenate[Estimator, Arguments], Result]:
    """If an estimator refuses its `edits`, fit it again by version 1 of the rules for columns.

    A file of edits does not say which release saved it. Its key lets only the right fit pass.
    """

    @wraps(fit)
    def fit_and_retry(self: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return fit(self, *args, **kwargs)
        except InputError as refusal:
            is_list_of_steps = isinstance(self.edits, Sequence) and not isinstance(self.edits, str)  # it has no key
            if self.edits is None or is_list_of_steps:
                raise
            before = repeats_first_release.set(True)
            try:
                result = fit(self, *args, **kwargs)
            except InputError:
                raise refusal from None
            finally:
                repeats_first_release.reset(before)
        self.notes_.append(_NOTE)
        return result

    return fit_and_retry


def with_former_radius(som: Any) -> Any:
    """Return the map with the Gaussian's usual last radius, which the first release took for small maps too."""
    params = {} if som is None else som.get_params(deep=False)
    if params.get("neighborhood") != "gaussian" or params["sigma_end"] is not None or params.get("cover"):
        return som
    last = NEIGHBORHOODS["gaussian"].last_sigma
    return clone(som).set_params(sigma_end=min(last, params["sigma_start"] or last))
