"""The device that a name stands for, and the engine and the profile that go with some rows."""

import numpy as np
from scipy.sparse import issparse

from somatlas._core.data.engines.chunks import ChunkEngine, Chunks
from somatlas._core.data.engines.measured import MeasuredEngine
from somatlas._core.data.engines.memory import MemoryEngine
from somatlas._core.data.engines.protocol import Engine
from somatlas._core.data.engines.sparse import SparseEngine
from somatlas._core.data.engines.stream import Stream
from somatlas._core.data.profile import Profile
from somatlas._core.data.sparse_profile import SparseProfile
from somatlas._core.devices.cpu import Cpu
from somatlas._core.devices.measured import MeasuredCpu
from somatlas._core.devices.protocol import Device, DeviceArray
from somatlas._core.devices.sparse.device import SparseCpu
from somatlas._core.search.chi_squared import MeasuredRows
from somatlas._core.search.metrics import Metric
from somatlas.errors import InputError, Message, Parameter

_MOST_MAPPED_ROWS = 2**23  # a memory-mapped array with more is streamed, and nothing is kept for each row


def make_device(name: object, n_threads: int) -> Device:
    if str(name) == "cpu":
        return Cpu(n_threads)
    if str(name).partition(":")[0] not in ("cuda", "mps", "torch"):
        raise InputError(Parameter("device"), f" must be 'cpu', 'cuda', 'cuda:N', 'mps' or 'torch:cpu'; got {name!r}.")
    try:
        from somatlas._core.devices.gpu.device import Gpu
    except ModuleNotFoundError as error:
        advice = " needs PyTorch. Install the gpu extra: pip install '.[gpu]' in a clone of somatlas."
        raise ImportError(Message(Parameter("device", name), advice)) from error
    return Gpu(str(name), n_threads)


def make_engine(
    rows: DeviceArray | Chunks, weights: np.ndarray | None, dtype: np.dtype, device: Device, *, passes: bool
) -> Engine:
    """Return an engine for `rows`, which will be read once, or in several `passes`. `Chunks` have their weights."""
    if isinstance(rows, Chunks):
        return ChunkEngine(rows, dtype, device)
    if issparse(rows):
        return SparseEngine(rows, weights, dtype, SparseCpu(device.n_threads))
    if isinstance(rows, MeasuredRows):
        return MeasuredEngine(rows, weights, dtype, MeasuredCpu(device.n_threads, rows) if passes else device)
    if isinstance(device, Cpu):
        return MemoryEngine(rows, weights, dtype, device)
    from somatlas._core.data.engines.gpu import TensorEngine

    engine = TensorEngine(rows, weights, dtype, device)
    return engine.move_to_device() if passes else engine


def make_profile(engine: Engine, metric: Metric, sample_size: int | None, seed: int) -> Profile:
    return (SparseProfile if isinstance(engine, SparseEngine) else Profile)(engine, metric, sample_size, seed)


def is_lazy(X: object) -> bool:
    """Return whether `X` is a Polars query or a Dask collection."""
    return hasattr(type(X), "collect_batches") or type(X).__module__.startswith(("dask.array", "dask.dataframe"))


def as_chunks(X: object) -> Chunks | None:
    """Return `X` in chunks if it is a Dask collection, a Polars query, or a long memory-mapped array."""
    if isinstance(X, Chunks):
        return X
    if isinstance(X, np.memmap) and X.ndim == 2 and len(X) > _MOST_MAPPED_ROWS:
        return Stream.from_array(X)
    if not is_lazy(X):
        return None
    if hasattr(type(X), "collect_batches"):
        return Stream.from_query(X)
    from somatlas._core.data.engines.dask import DaskChunks

    return DaskChunks.from_collection(X)
