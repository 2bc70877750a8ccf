"""The libraries of the extra, which are imported when a file or an option needs them."""

import importlib
from types import ModuleType


def import_extra(library: str, purpose: str) -> ModuleType:
    """Import a `library`, or raise an error that says how to install it."""
    try:
        return importlib.import_module(library)
    except ImportError as error:
        advice = "Install the cytometry extra: pip install '.[cytometry]' in a clone of somatlas."
        raise ImportError(f"{purpose} needs {library.partition('.')[0]}. {advice}") from error
