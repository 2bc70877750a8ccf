"""Self-organizing maps: fast to train, and made to be explored."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi resolve on first use, so that `somatlas --help` does not wait for Numba and scikit-learn.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name == "load" or not name.islower()]  # a star import must not shadow `io`
