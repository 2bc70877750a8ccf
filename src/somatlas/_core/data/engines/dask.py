"""Chunks of a Dask array or DataFrame, which are worked on where they lie.

A pass is one graph. Its function goes out once, as bytes in the graph itself: unlike scattered data, those can be sent
again when a worker dies. Its sums come back through a tree of fixed shape, so they do not depend on the workers.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from numbers import Real
from operator import getitem
from typing import Any, Self
from uuid import uuid4

import cloudpickle
import dask
import dask.array as da
import numpy as np

from somatlas._core.data.engines.chunks import Chunks, Result, scale_for
from somatlas._core.data.engines.memory import Sums
from somatlas._core.devices.cpu import Block
from somatlas._core.simd.threads import one_thread

_BRANCHES = 8  # sums that one task adds up


class TaskChunks(Chunks):
    """Chunks whose rows and weights, in `_chunks`, are anything that a Dask task can take as its input."""

    @property
    def _chunks(self) -> Sequence[tuple[Any, Any]]:
        raise NotImplementedError

    def each(self, work: Callable[[Block, Any], Result], extras: Sequence[Any] | None = None) -> list[Result]:
        return list(dask.compute(*self._tasks(work, extras)))

    def fold(self, work: Callable[[Block, Sums | None], Sums | None]) -> Any:
        sums = self._tasks(work, None)
        while len(sums) > 1:
            sums = [dask.delayed(_total)(*sums[start : start + _BRANCHES]) for start in range(0, len(sums), _BRANCHES)]
        return sums[0].compute()

    def _tasks(self, work: Any, extras: Sequence[Any] | None) -> list[Any]:
        packed, run, chunks = _packed(work), dask.delayed(_run), self._chunks
        own = [None] * len(chunks) if extras is None else map(pickle.dumps, extras)
        return [run(packed, rows, weights, extra) for (rows, weights), extra in zip(chunks, own, strict=True)]


@dataclass
class DaskChunks(TaskChunks):
    rows: Any  # a two-dimensional Dask array, whose chunks hold whole rows
    heading: Any
    weights: Any = None  # an array with the same chunks
    weight_factor: float = 1.0
    lazy = True

    @classmethod
    def of(cls, collection: Any) -> Self:
        """The rows of a Dask array or DataFrame, with NaN for a null."""
        if not isinstance(collection, da.Array):
            heading = collection._meta
            if heading.ndim != 2:
                raise ValueError("X must be a Dask DataFrame, not a Series. Pass series.to_frame().")
            for name, dtype in heading.dtypes.items():
                if dtype.kind not in "biuf":
                    raise ValueError(f"Column {name!r} holds {dtype} values, and a map needs numbers.")
            single = all(str(dtype).lower() == "float32" for dtype in heading.dtypes)
            return cls(collection.astype(np.float32 if single else np.float64).to_dask_array(), heading)
        if collection.ndim != 2 or collection.dtype.kind not in "biuf" or np.isnan(collection.shape[1]):
            raise ValueError(f"X must be a real matrix; got {collection.dtype} of shape {collection.shape}.")
        if isinstance(collection._meta, np.ma.MaskedArray):
            collection = da.ma.filled(collection.astype(np.result_type(collection.dtype, np.float32)), np.nan)
        if not isinstance(collection._meta, np.ndarray):
            raise ValueError(f"The chunks of X must be NumPy arrays; got {type(collection._meta).__name__}.")
        return cls(collection.rechunk({1: -1}), np.empty((0, collection.shape[1]), collection.dtype))

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self.rows.dtype

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        self.rows = _measured(self.rows)
        return self.rows.shape

    def weighted(self, weights: Any) -> Self:
        n_rows = self.shape[0]
        if dask.is_dask_collection(weights):
            weights = _measured(weights if isinstance(weights, da.Array) else weights.astype(float).to_dask_array())
        else:
            weights = da.full(n_rows, weights) if isinstance(weights, Real) else np.asarray(weights)
        factor = scale_for(weights, n_rows)
        weights = da.asarray(weights).rechunk(self.rows.chunks[:1])
        return replace(self, weights=weights.astype(np.float64) * factor, weight_factor=factor)

    def answers(self, work: Callable[[Any], tuple[np.ndarray, ...]], example: np.ndarray) -> tuple[Any, ...]:
        packed, empty = _packed(work), tuple(part[:0] for part in work(example))
        inputs = packed, None, self.rows, "ij", _packed(empty), None
        found = da.blockwise(_answer, "i", *inputs, concatenate=True, meta=np.empty(0, object))
        return tuple(
            da.blockwise(
                getitem, "ik"[: part.ndim], found, "i", place, None, meta=part,
                new_axes=dict(zip("k", part.shape[1:], strict=False)),
            )
            for place, part in enumerate(empty)
        )  # fmt: skip

    @cached_property
    def _chunks(self) -> list[tuple[Any, Any]]:
        rows = self.rows.to_delayed().ravel()
        return list(zip(rows, [None] * len(rows) if self.weights is None else self.weights.to_delayed(), strict=True))


def _measured(array: Any) -> Any:
    """`array` with the lengths of its chunks known."""
    if not np.isnan(array.shape[0]):
        return array
    lengths = dask.compute(*map(dask.delayed(len), array.to_delayed().ravel()))
    return da.Array(array.dask, array.name, (lengths, *array.chunks[1:]), meta=array._meta)


def _packed(value: Any) -> Any:
    """In protocol 4, arrays come back as the kind that the kernels were compiled for, and as a copy for each task."""
    return dask.delayed(cloudpickle.dumps(value, protocol=4), name=f"somatlas-{uuid4().hex}", traverse=False)


def _run(packed: bytes, rows: np.ndarray, weights: np.ndarray | None, extra: bytes | None) -> Any:
    chunk = Block(np.asarray(rows), None if weights is None else np.array(weights))
    with one_thread():
        return pickle.loads(packed)(chunk, extra and pickle.loads(extra))


def _answer(packed: bytes, rows: np.ndarray, empty: bytes) -> tuple[np.ndarray, ...]:
    with one_thread():
        return pickle.loads(packed)(np.asarray(rows)) if len(rows) else pickle.loads(empty)


def _total(*sums: Any) -> Any:
    """Add sums that are numbers, arrays or tuples of those. None stands for those of no rows."""
    found = [each for each in sums if each is not None]
    if not found or not isinstance(found[0], tuple):
        return reduce(np.add, found) if found else None
    return getattr(type(found[0]), "_make", tuple)(_total(*parts) for parts in zip(*found, strict=True))
