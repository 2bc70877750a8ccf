"""Texts as an estimator is given them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from somatlas.errors import InputError
from somatlas.io.documents import printable
from somatlas.quality.rows import is_missing


def check_texts(X: Any) -> pl.Series:
    """Return a list, an array or one column of strings as a series, with null for a missing one."""
    if not isinstance(X, list):
        if isinstance(X, str | bytes | Mapping) or not isinstance(X, Iterable):
            raise InputError(f"X must be a list or series of strings, not a single {type(X).__name__}. Pass [text].")
        if len(shape := getattr(X, "shape", (1,))) != 1:
            if shape[1:] != (1,):
                raise InputError(f"X must be a list or series of strings, or one column; got the shape {tuple(shape)}.")
            X = np.asarray(X)[:, 0]
    if not (isinstance(X, pl.Series) and X.dtype == pl.String):
        cells = enumerate(X.tolist() if hasattr(X, "tolist") else X)
        X = pl.Series(
            [one if type(one) is str and one.isascii() else _as_text(one, i) for i, one in cells], dtype=pl.String
        )
    if X.is_empty():
        raise InputError("X holds no texts.")
    return X


def _as_text(text: object, index: int) -> str | None:
    if isinstance(text, str):
        return printable(text)
    if isinstance(text, Iterable) or not is_missing(text):
        raise InputError(f"X must hold texts, but the one at index {index} is of type {type(text).__name__}.")
    return None
