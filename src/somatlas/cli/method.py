"""The map that `--method` asks for."""

from enum import StrEnum
from typing import TYPE_CHECKING

import somatlas
from somatlas.errors import InputError, Parameter

if TYPE_CHECKING:
    from somatlas.estimators.base import BaseMap


class Method(StrEnum):
    batch = "batch"
    online = "online"
    contradiction = "contradiction"


_ESTIMATORS = {Method.batch: "SOM", Method.online: "OnlineSOM", Method.contradiction: "ContradictionSOM"}
_METHODS_BY_PARAMETER = {  # for the parameters that only some methods have
    "neighborhood": (Method.batch, Method.online),
    "device": (Method.batch,),
    "beta": (Method.contradiction,),
    "n_winners": (Method.contradiction,),
}


def check_map_parameters(method: Method, **parameters: object) -> dict[str, object]:
    """Return the `parameters` that were given, which are those that are not None. Refuse any that `method` lacks."""
    given = {name: value for name, value in parameters.items() if value is not None}
    for name, methods in _METHODS_BY_PARAMETER.items():
        if name in given and method not in methods:
            raise InputError(
                Parameter(name), f" applies to --method {' or '.join(methods)}, and this map's is {method}."
            )
    return given


def make_map_estimator(method: Method, parameters: dict[str, object]) -> "BaseMap":
    """Return the unfitted map of a `method`."""
    return getattr(somatlas, _ESTIMATORS[method])(**parameters)
