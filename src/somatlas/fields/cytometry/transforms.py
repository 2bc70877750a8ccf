"""The transform that suits an instrument: about linear through the noise around zero, and logarithmic above it."""

import math
import re
from collections.abc import Sequence

import numpy as np

from somatlas.errors import InputError, Parameter
from somatlas.fields.cytometry.extra import import_extra
from somatlas.fields.cytometry.panel import SCATTER, Channel, is_mass_detector
from somatlas.fields.cytometry.recordings import Recording
from somatlas.io.words import quoted

_MASS = re.compile(r"cytof|helios|dvs|fluidigm", re.IGNORECASE)
_SPECTRAL = re.compile(r"aurora|northern.?lights|id7000|sp6800|sa3800|facsdiscover", re.IGNORECASE)
_MASS_COFACTOR, _FLOW_COFACTOR, _SPECTRAL_COFACTOR = 5, 150, 6000
_FLOW_RANGE = 2**18  # that of the instruments for which 150 is usual
_TRANSFORMED_END = 20  # the arcsinh of 2^24 is 17
_DECADES = 4.5


def is_transformed(recording: Recording, signals: np.ndarray) -> bool:
    """Whether the values of a recording's markers, shape (n_cells, n_markers), are all as small as logarithms are."""
    reads_small = "macsquant" in recording.keywords.get("cyt", "").lower()  # its noise lies below 1
    is_marked = recording.keywords.get("transformation") == "custom"
    return (is_marked or not reads_small) and float(np.abs(signals).max(initial=0)) <= _TRANSFORMED_END


def choose_transform(
    recording: Recording, channels: Sequence[Channel], signals: np.ndarray, top: float
) -> tuple[str, str]:
    """Return the transform for raw `signals` whose range ends at `top`, and the kind of instrument."""
    instrument = recording.keywords.get("cyt", "")
    has_scatter = any(channel.role == SCATTER for channel in channels)
    # Ion counts are often zero, and hardly ever far below.
    are_counts = not has_scatter and (signals <= 0).mean() > 0.1 and np.quantile(signals, 0.01) > -15
    if _MASS.search(instrument) or any(is_mass_detector(channel.detector) for channel in channels) or are_counts:
        return f"arcsinh:{_MASS_COFACTOR}", "mass cytometry"
    if _SPECTRAL.search(instrument):
        return f"arcsinh:{_SPECTRAL_COFACTOR}", "spectral cytometry"
    if _FLOW_RANGE / 8 <= top < 4 * _FLOW_RANGE:
        return f"arcsinh:{_FLOW_COFACTOR}", "flow cytometry"
    below_zero = -signals[signals < 0]
    noise = min(2 * float(np.median(below_zero)), _FLOW_COFACTOR) if len(below_zero) else 0
    cofactor = max(min(_FLOW_COFACTOR * top / _FLOW_RANGE, _SPECTRAL_COFACTOR), noise)
    return f"arcsinh:{float(f'{cofactor:.1g}'):g}", f"flow cytometry with a range of {top:,.0f}"


def counts_ions(channel: Channel) -> bool:
    return is_mass_detector(channel.detector) or channel.transform == f"arcsinh:{_MASS_COFACTOR}"


def check_transform(text: object, parameter: str, top: float) -> str:
    """Return a user's transform with its number spelled out. That of a logicle is the `top` of the range."""
    name, colon, number = str(text).strip().lower().partition(":")
    if name == "none" and not colon:
        return name
    try:
        value = float(number) if colon else {"arcsinh": 1, "logicle": top}.get(name, math.nan)
    except ValueError:
        value = math.nan
    if name in ("arcsinh", "logicle", "linear") and 1e-30 < value < 1e30:
        return f"{name}:{value:g}"
    known = "arcsinh:COFACTOR, logicle, linear:DIVISOR and none"
    raise InputError(Parameter(parameter), f" knows {known} for cells, but not {quoted(text)}.")


def apply_transform(transform: str, values: np.ndarray) -> None:
    """Transform one channel's values in place."""
    name, _, number = transform.partition(":")
    if name == "logicle":
        library = import_extra("flowutils.transforms", "The logicle transform")
        known = ~np.isnan(values)
        values[known] = _DECADES * library.logicle(values[known].astype(float), None, t=float(number), m=_DECADES)
    elif name != "none":
        values /= float(number)
        if name == "arcsinh":
            np.arcsinh(values, out=values)


def describe_transform(transform: str) -> str:
    name, _, number = transform.partition(":")
    wordings = {"arcsinh": f"arcsinh of x / {number}", "linear": f"divided by {number}", "none": "as they are"}
    return wordings.get(name, name)
