"""The libraries of the extra ``arrays``, which are imported when they are first needed."""

from importlib import import_module
from typing import Any


def import_extra(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        advice = "Install the arrays extra: pip install '.[arrays]' in a clone of somatlas."
        raise ImportError(f"Fields and rasters need {name}. {advice}") from error
