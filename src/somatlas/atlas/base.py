"""What the estimators of tables share: they read and place new rows, and a notebook shows them as their page."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, Unpack, cast

import numpy as np
import polars as pl
from narwhals.typing import IntoDataFrame
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from somatlas.estimators.storage import Storable
from somatlas.io.archive import State
from somatlas.io.read import list_paths, read_table
from somatlas.io.tables.schema import Layout, ReadOptions
from somatlas.io.tables.table import Table, as_table, like
from somatlas.page import embed_page

PathLike: TypeAlias = str | os.PathLike[str]
TableSource: TypeAlias = Table | IntoDataFrame | Mapping[str, ArrayLike] | np.ndarray | PathLike | Sequence[PathLike]
Assignment: TypeAlias = tuple[pl.DataFrame, list[str]]  # rows with their som_ columns, and notes on what was skipped
Source = TypeVar("Source", bound=TableSource)


class TableModel(Storable, BaseEstimator):
    """A model that a command writes, and that ``somatlas assign`` takes."""

    summary_: dict[str, Any]
    notes_: list[str]

    _REPORT: ClassVar[str]  # the attribute without which there is no page
    _layout: Layout | None = None  # of the file that it was fitted on, by which new files are read

    def _read_rows(self, source: TableSource, **reading: Unpack[ReadOptions]) -> Table:
        """Read new rows as the training rows were read."""
        paths = list_paths(source)
        return read_table(paths, **self._with_layout(reading)) if paths else as_table(source)

    def _with_layout(self, reading: ReadOptions) -> ReadOptions:
        # Without a layout, the model's names still show which row is the header, even if they look like data.
        names = () if self._layout else tuple(getattr(getattr(self, "encoder_", None), "names", ()))
        return {**reading, "layout": Layout(names, checksum=-1) if names else self._layout}

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Assignment:
        raise NotImplementedError

    def _page(self, title: str | None) -> str:
        raise NotImplementedError

    def _to_state(self) -> State:
        return super()._to_state() | ({} if self._layout is None else {"layout": self._layout.to_dict()})

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model = super()._from_state(state)
        if "layout" in state:
            model._layout = Layout.from_dict(state["layout"])
        return model

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if getattr(self, self._REPORT, None) is None:
            return super()._repr_html_
        return lambda: embed_page(self._page(None))

    def _repr_mimebundle_(self, **kwargs: object) -> dict[str, str]:
        if getattr(self, self._REPORT, None) is None:
            return super()._repr_mimebundle_(**kwargs)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def return_assigned(X: Source, rows: pl.DataFrame, notes: list[str]) -> Source | pl.DataFrame:
    """Warn of each note, and return the `rows` in the data frame library of `X`, as an `assign` method does."""
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return cast("Source | pl.DataFrame", like(X, rows))
