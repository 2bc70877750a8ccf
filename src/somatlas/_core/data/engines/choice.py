"""The device that a name stands for, and the engine that serves it."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from somatlas._core.data.engines.chunks import ChunkEngine, Chunks
from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.engines.sparse import SparseEngine
from somatlas._core.data.engines.stream import Stream
from somatlas._core.devices.cpu import Cpu
from somatlas._core.devices.sparse.device import SparseCpu

_MOST_MAPPED_ROWS = 2**23  # a memory-mapped array with more is streamed, and nothing is kept for each row


def device_named(name: Any, n_threads: int) -> Cpu:
    if str(name) == "cpu":
        return Cpu(n_threads)
    if str(name).partition(":")[0] not in ("cuda", "mps", "torch"):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N', 'mps' or 'torch:cpu'; got {name!r}.")
    try:
        from somatlas._core.devices.gpu.device import Gpu
    except ModuleNotFoundError as error:
        raise ImportError(
            f"device={name!r} needs PyTorch. Install the gpu extra: pip install '.[gpu]' in a clone of somatlas."
        ) from error
    return Gpu(str(name), n_threads)


def chunks_of(X: Any) -> Any:
    """`X` as `Chunks` if it is a Dask collection, a Polars query, or Parquet files. A .npy file is memory-mapped."""
    if isinstance(X, str | os.PathLike):
        if not Path(X).exists() or not (Path(X).is_dir() or Path(X).suffix.lower() in (".npy", ".parquet")):
            raise ValueError(
                f"X is {str(X)[:200]!r}, which is no .npy file, .parquet file or folder of Parquet files. "
                "somatlas.Atlas reads other tables."
            )
        if Path(X).suffix.lower() == ".npy":
            return np.load(X, mmap_mode="r")
        import polars as pl

        files = parquet_files(Path(X)) if Path(X).is_dir() else [Path(X)]
        if not files:
            raise ValueError(f"The folder {X} holds no .parquet files.")
        X = pl.scan_parquet(files, glob=False)
    if not is_lazy(X):
        return X
    if hasattr(type(X), "collect_batches"):
        return Stream.of_query(X)
    from somatlas._core.data.engines.dask import DaskChunks

    return DaskChunks.of(X)


def is_lazy(X: Any) -> bool:
    """Whether `X` is a Polars query or a Dask collection."""
    return hasattr(type(X), "collect_batches") or type(X).__module__.startswith(("dask.array", "dask.dataframe"))


def parquet_files(folder: Path) -> list[Path]:
    """The parts of a table in a folder and below it, with part.2 before part.10. Writers' own files are left out."""
    found = [path.relative_to(folder) for path in folder.rglob("*.parquet") if path.is_file()]
    found = [path for path in found if not any(part.startswith((".", "_")) for part in path.parts)]
    found.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))
    return [folder / path for path in found]


def streamed(rows: np.memmap) -> Any:
    """`rows`, or a stream of them if they are many."""
    return Stream.of_array(rows) if rows.ndim == 2 and len(rows) > _MOST_MAPPED_ROWS else rows


def engine_for(rows: Any, weights: np.ndarray | None, dtype: np.dtype, device: Cpu, *, passes: bool) -> MemoryEngine:
    """An engine for `rows`, which will be read once, or in several `passes`. `Chunks` bring their own weights."""
    if isinstance(rows, Chunks):
        return ChunkEngine(rows, dtype, device)
    if issparse(rows):
        return SparseEngine(rows, weights, dtype, SparseCpu(device.n_threads))
    if type(device) is Cpu:
        return MemoryEngine(rows, weights, dtype, device)
    from somatlas._core.data.engines.gpu import TensorEngine

    return (TensorEngine.holding if passes else TensorEngine)(rows, weights, dtype, device)  # type: ignore[arg-type]
