"""The device that a name stands for, and the engine that serves it."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from somatlas._engines.memory import MemoryEngine
from somatlas._engines.sparse import SparseEngine
from somatlas._kernels.cpu import Cpu
from somatlas._kernels.sparse.device import SparseCpu


def device_named(name: Any, n_threads: int) -> Cpu:
    if str(name) == "cpu":
        return Cpu(n_threads)
    if str(name).partition(":")[0] not in ("cuda", "mps", "torch"):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N', 'mps' or 'torch:cpu'; got {name!r}.")
    try:
        from somatlas._kernels.gpu.device import Gpu
    except ModuleNotFoundError as error:
        raise ImportError(
            f"device={name!r} needs PyTorch. Install the gpu extra: pip install '.[gpu]' in a clone of somatlas."
        ) from error
    return Gpu(str(name), n_threads)


def engine_for(rows: Any, weights: np.ndarray | None, dtype: np.dtype, device: Cpu, *, passes: bool) -> MemoryEngine:
    """An engine for `rows`, which will be read once, or in several `passes`."""
    if issparse(rows):
        return SparseEngine(rows, weights, dtype, SparseCpu(device.n_threads))
    if type(device) is Cpu:
        return MemoryEngine(rows, weights, dtype, device)
    from somatlas._engines.tensor import TensorEngine

    return (TensorEngine.holding if passes else TensorEngine)(rows, weights, dtype, device)  # type: ignore[arg-type]
