"""What the estimators of tables share: they place new rows, and they show themselves in a notebook as their page."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
from sklearn.base import BaseEstimator

from somatlas.estimators.storage import Storable
from somatlas.io.tables.read import read_table
from somatlas.io.tables.table import Table, like
from somatlas.page import embed_page

Placed = tuple[pl.DataFrame, list[str]]  # rows with their places, and notes on what was skipped or became a gap
Placer = Callable[[Table], Placed]


class TableModel(Storable, BaseEstimator):
    """A model that a command writes, and that ``somatlas assign`` takes."""

    _REPORT: ClassVar[str]  # the attribute without which there is no page

    def _read_rows(self, source: Any, **reading: Any) -> Table:
        """Read new rows. `reading` are the options of `read_table`."""
        return read_table(source, **reading)

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Placed:
        raise NotImplementedError

    def _page(self, title: str | None) -> str:
        raise NotImplementedError

    @property
    def _repr_html_(self) -> Any:
        if getattr(self, self._REPORT, None) is None:
            return super()._repr_html_
        return lambda: embed_page(self._page(None))

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        if getattr(self, self._REPORT, None) is None:
            return super()._repr_mimebundle_(**kwargs)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def rows_for(model: TableModel, file: Path, **reading: Any) -> Table:
    """Read a file as the model's own was: as a table, or as documents."""
    return model._read_rows(file, **reading)


def placer(model: TableModel, decimal: str | None, dates: str | None, **given: Any) -> Placer:
    """Return what places a table, or each of its pieces. Only a map of documents is `given` anything more."""
    return partial(model._assign, decimal=decimal, dates=dates, **given)


def assigned(X: Any, rows: pl.DataFrame, notes: list[str]) -> Any:
    """What an `assign` method returns: the `rows` in the library of `X`, after a warning for each note."""
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return like(X, rows)
