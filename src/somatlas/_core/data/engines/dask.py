"""Chunks of a Dask array or DataFrame, which are worked on where they lie.

A pass is one graph. Its function goes out once, as bytes in the graph itself: unlike scattered data, those can be sent
again when a worker dies. Its sums come back through a tree of fixed shape, so they do not depend on the workers.
"""

import pickle
import platform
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

from somatlas._core.data.engines.chunks import Chunks, ResultT, RowsMap, compute_weight_scale
from somatlas._core.data.engines.release import describe_release
from somatlas._core.devices.protocol import Block, SumsT
from somatlas._core.simd.threads import one_thread
from somatlas.errors import InputError

_BRANCHES = 8  # sums that one task adds up


class TaskChunks(Chunks):
    """Chunks whose rows and weights, in `_chunks`, are anything that a Dask task can take as its input."""

    @property
    def _chunks(self) -> Sequence[tuple[Any, Any]]:
        raise NotImplementedError

    def map_chunks(self, work: Callable[[Block, Any], ResultT], extras: Sequence[Any] | None = None) -> list[ResultT]:
        return list(dask.compute(*self._make_tasks(work, extras)))

    def sum_chunks(self, work: Callable[[Block, SumsT | None], SumsT | None]) -> Any:
        sums = self._make_tasks(work, None)
        while len(sums) > 1:
            sums = [dask.delayed(_add_sums)(*sums[i : i + _BRANCHES]) for i in range(0, len(sums), _BRANCHES)]
        return sums[0].compute()

    def _make_tasks(self, work: Any, extras: Sequence[Any] | None) -> list[Any]:
        packed, run, chunks = _pack(work), dask.delayed(_run_task), self._chunks
        pickled = [None] * len(chunks) if extras is None else map(pickle.dumps, extras)
        return [run(packed, rows, weights, extra) for (rows, weights), extra in zip(chunks, pickled, strict=True)]


@dataclass
class DaskChunks(TaskChunks):
    rows: Any  # a two-dimensional Dask array, whose chunks hold whole rows
    heading: Any
    weights: Any = None  # an array with the same chunks
    weight_factor: float = 1.0
    frame: Any = None  # the DataFrame, if the rows are those of one
    lazy = True

    @classmethod
    def from_collection(cls, collection: Any) -> Self:
        """Return the rows of a Dask array or DataFrame, with NaN for a null."""
        if not isinstance(collection, da.Array):
            heading = collection._meta
            if heading.ndim != 2:
                raise InputError("X must be a Dask DataFrame, not a Series. Pass series.to_frame().")
            for name, dtype in heading.dtypes.items():
                if dtype.kind not in "biuf":
                    raise InputError(f"Column {name!r} holds {dtype} values, and a map needs numbers.")
            is_float32 = all(str(dtype).lower() == "float32" for dtype in heading.dtypes)
            frame = collection.astype(np.float32 if is_float32 else np.float64)
            return cls(_to_ordered_array(frame), heading, frame=frame)
        if collection.ndim != 2 or collection.dtype.kind not in "biuf" or np.isnan(collection.shape[1]):
            raise InputError(f"X must be a real matrix; got {collection.dtype} of shape {collection.shape}.")
        if isinstance(collection._meta, np.ma.MaskedArray):
            collection = da.ma.filled(collection.astype(np.result_type(collection.dtype, np.float32)), np.nan)
        if not isinstance(collection._meta, np.ndarray):
            raise InputError(f"The chunks of X must be NumPy arrays; got {type(collection._meta).__name__}.")
        return cls(collection.rechunk({1: -1}), np.empty((0, collection.shape[1]), collection.dtype))

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self.rows.dtype

    @property
    def shape(self) -> tuple[int, int]:  # type: ignore[override]
        self.rows = _compute_lengths(self.rows)
        return self.rows.shape

    def with_weights(self, weights: Any) -> Self:
        n_rows = self.shape[0]
        if dask.is_dask_collection(weights):
            weights = weights if isinstance(weights, da.Array) else _to_ordered_array(weights.astype(float))
            weights = _compute_lengths(weights)
        else:
            weights = da.full(n_rows, weights) if isinstance(weights, Real) else np.asarray(weights)
        factor = compute_weight_scale(weights, n_rows)
        weights = da.asarray(weights).rechunk(self.rows.chunks[:1])
        return replace(self, weights=weights.astype(np.float64) * factor, weight_factor=factor)

    def map_rows(self, work: RowsMap, example: np.ndarray) -> tuple[Any, ...]:
        packed, empty = _pack(work), tuple(part[:0] for part in work(example))
        rows = self.rows if self.frame is None else self.frame.to_dask_array()  # answers follow the caller's order
        inputs = packed, None, rows, "ij", _pack(empty), None
        results = da.blockwise(_map_rows, "i", *inputs, concatenate=True, meta=np.empty(0, object))
        return tuple(
            da.blockwise(
                getitem, "ik"[: part.ndim], results, "i", index, None, meta=part,
                new_axes=dict(zip("k", part.shape[1:], strict=False)),
            )
            for index, part in enumerate(empty)
        )  # fmt: skip

    @cached_property
    def _chunks(self) -> list[tuple[Any, Any]]:
        rows = self.rows.to_delayed().ravel()
        return list(zip(rows, [None] * len(rows) if self.weights is None else self.weights.to_delayed(), strict=True))


def _to_ordered_array(frame: Any) -> Any:
    """Return a Dask DataFrame or Series as an array whose rows come in the same order whenever it is computed.

    Dask's default shuffles, which also serve joins and sorts, leave a partition's rows in their order of arrival. Each
    pass would see another order, and the weights a different one from the rows. A shuffle by tasks has a fixed order.
    """
    expression = frame.expr
    while (step := next(filter(_find_unordered_shuffle, expression.walk()), None)) is not None:
        expression = expression.substitute(step, step.substitute_parameters({_find_unordered_shuffle(step): "tasks"}))
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):  # for the steps that name no method
        return type(frame)(expression).to_dask_array()


def _find_unordered_shuffle(step: Any) -> str | None:
    """Return the parameter, if any, by which a step of a Dask expression asks for a shuffle without a fixed order."""
    names = (name for name in ("method", "shuffle_method") if name in step._parameters)
    return next((name for name in names if step.operand(name) in ("disk", "p2p")), None)


def _compute_lengths(array: Any) -> Any:
    """Return `array` with the lengths of its chunks known."""
    if not np.isnan(array.shape[0]):
        return array
    lengths = dask.compute(*map(dask.delayed(len), array.to_delayed().ravel()))
    return da.Array(array.dask, array.name, (lengths, *array.chunks[1:]), meta=array._meta)


def _pack(value: Any) -> Any:
    """Pickle by protocol 4, whose arrays come back as the kind that the kernels know, and as a copy for each task."""
    packed = describe_release().encode() + b"\n" + cloudpickle.dumps(value, protocol=4)
    return dask.delayed(packed, name=f"somatlas-{uuid4().hex}", traverse=False)


def _unpack(packed: bytes) -> Any:
    """Undo `_pack` on a worker, which may have joined at any time, unless it runs another somatlas."""
    theirs, _, pickled = packed.partition(b"\n")
    if theirs.decode() != describe_release():
        raise InputError(
            f"A worker on {platform.node()} has somatlas {describe_release()}. "
            f"Install somatlas {theirs.decode()} there, and start the worker again."
        )
    return pickle.loads(pickled)


def _run_task(packed: bytes, rows: np.ndarray, weights: np.ndarray | None, extra: bytes | None) -> Any:
    chunk = Block(np.asarray(rows), None if weights is None else np.array(weights))
    with one_thread():
        return _unpack(packed)(chunk, extra and pickle.loads(extra))


def _map_rows(packed: bytes, rows: np.ndarray, empty: bytes) -> tuple[np.ndarray, ...]:
    with one_thread():
        return _unpack(packed)(np.asarray(rows)) if len(rows) else _unpack(empty)


def _add_sums(*sums: Any) -> Any:
    """Add sums that are numbers, arrays or tuples of those. None stands for those of no rows."""
    present = [part for part in sums if part is not None]
    if not present or not isinstance(present[0], tuple):
        return reduce(np.add, present) if present else None
    return getattr(type(present[0]), "_make", tuple)(_add_sums(*parts) for parts in zip(*present, strict=True))
