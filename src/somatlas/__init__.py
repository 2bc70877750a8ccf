"""Self-organizing maps: fast to train, and made to be explored."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from somatlas._load import load
    from somatlas.atlas.estimator import Atlas
    from somatlas.estimators.clustering import SOMClustering
    from somatlas.estimators.som import SOM

__version__ = "0.1.0"
__all__ = ["SOM", "Atlas", "SOMClustering", "load"]

# Names resolve on first use, so that `somatlas --help` does not wait for Numba and scikit-learn.
_HOMES = {
    "Atlas": "somatlas.atlas.estimator",
    "SOM": "somatlas.estimators.som",
    "SOMClustering": "somatlas.estimators.clustering",
    "load": "somatlas._load",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'somatlas' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
