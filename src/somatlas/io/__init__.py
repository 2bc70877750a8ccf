"""Files in and out: tables, the model archive, and the formats of SOM_PAK and ESOM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from somatlas.io.exchange.codebook import Codebook
    from somatlas.io.exchange.esom import ClsFile, LrnFile, read_cls, read_lrn, write_cls, write_lrn
    from somatlas.io.exchange.esom_maps import BmFile, read_bm, read_umx, read_wts, write_bm, write_umx, write_wts
    from somatlas.io.exchange.som_pak import DatFile, read_cod, read_dat, write_cod, write_dat
    from somatlas.io.exchange.somoclu import read_somoclu, write_somoclu

__all__ = [
    "BmFile",
    "ClsFile",
    "Codebook",
    "DatFile",
    "LrnFile",
    "read_bm",
    "read_cls",
    "read_cod",
    "read_dat",
    "read_lrn",
    "read_somoclu",
    "read_umx",
    "read_wts",
    "write_bm",
    "write_cls",
    "write_cod",
    "write_dat",
    "write_lrn",
    "write_somoclu",
    "write_umx",
    "write_wts",
]


def __getattr__(name: str) -> Any:
    # On first use, so that fitting or loading a map does not wait for Polars.
    for module in ("codebook", "som_pak", "esom", "esom_maps", "somoclu") if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.exchange.{module}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
