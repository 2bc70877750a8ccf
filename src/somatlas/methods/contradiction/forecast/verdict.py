"""Whether the models did better on the held-out values than the forecasts that need none, in words."""

from typing import NamedTuple

import numpy as np

from somatlas.methods.contradiction.forecast.models import LEARNED, METHODS, NOTABLY, clearly_lower, rmse


class Verdict(NamedTuple):
    best: str  # the method to go by
    beats_naive: bool
    text: str


def judge(errors: dict[str, np.ndarray]) -> Verdict:
    """From each method's errors at the same steps."""
    sizes = {method: rmse(found) for method, found in errors.items()}
    naive = min((method for method in errors if method not in LEARNED), key=sizes.__getitem__)
    best, rival = min(LEARNED, key=sizes.__getitem__), f'"{METHODS[naive].lower()}"'
    if sizes[best] >= NOTABLY * sizes[naive]:
        return Verdict(naive, False, f"No model beats {rival} on the held-out values. Use that forecast.")

    def margin(method: str) -> str:
        share = sizes[method] / sizes[naive]
        return f"{'over 99%' if share < 0.01 else format(1 - share, '.1%' if share > 0.9 else '.0%')} lower"

    winners = [method for method in LEARNED if clearly_lower(errors[method], errors[naive])]
    if not winners:
        return Verdict(
            naive,
            False,
            f"No model clearly beats {rival}. The held-out error of {_named(best)} is {margin(best)}, "
            f"which could be chance over {len(errors[best]):,} values.",
        )
    best = min(winners, key=sizes.__getitem__)
    if "contradiction" not in winners:
        text = f"Contradiction resolution does not clearly beat {rival}, but {_named(best)} does"
        return Verdict(best, True, f"{text}: its held-out error is {margin(best)}.")
    text = f"Contradiction resolution beats {rival}: its held-out error is {margin('contradiction')}."
    if clearly_lower(errors[best], errors["contradiction"]):
        return Verdict(best, True, f"{text} {METHODS[best]} does better still.")
    return Verdict("contradiction", True, text)


def _named(method: str) -> str:
    return METHODS[method][0].lower() + METHODS[method][1:]
