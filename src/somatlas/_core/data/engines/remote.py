"""Rows that only this process can read, worked on by a Dask cluster. Its machines need share no disk with this one."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from distributed import Client, KilledWorker, Security, rpc
from distributed.comm import CommClosedError

import somatlas
from somatlas._core.data.engines.chunks import ResultT
from somatlas._core.data.engines.dask import TaskChunks
from somatlas._core.devices.protocol import Block, SumsT
from somatlas.errors import InputError, Parameter

CONNECT_SECONDS, WORKER_SECONDS = 4, 30
_ATTEMPTS = 5  # at one pass
_VERSION = "__import__('somatlas').__version__"


@contextmanager
def open_client(address: str) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`, once it has a worker and they all have this somatlas."""
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(
            Parameter("scheduler"), f" takes an address with its port, as in tcp://10.0.0.5:8786. It got {address!r}."
        )
    try:
        # A client would wait for ever for the greeting of anything else that listens there, such as the dashboard.
        if (kind := asyncio.run(asyncio.wait_for(_ask_identity(address), CONNECT_SECONDS))) != "Scheduler":
            raise InputError(f"it is that of a {kind}")
        client = Client(address, timeout=WORKER_SECONDS)
    except Exception as error:  # what another program answers may fail in any way
        reason = f" ({error})" if isinstance(error, ValueError | RuntimeError | TypeError) else ""
        raise ConnectionError(
            f"No Dask scheduler answers at {address}{reason}. Check the address, or start one with: dask scheduler"
        ) from error
    with client:
        _wait_for_worker(client, address)
        # An expression, since a function of this package could not be unpickled where the package is absent.
        for worker, version in client.run(partial(eval, _VERSION, {}), on_error="return").items():
            if version != somatlas.__version__:
                has = "no somatlas" if isinstance(version, Exception) else f"somatlas {version}"
                raise InputError(f"The worker at {worker} has {has}. Install somatlas {somatlas.__version__} there.")
        yield client


class SentChunks(TaskChunks):
    """Chunks that are sent to the workers once, packed. Those that a dying worker takes with it are sent again.

    Each of `loaders` gives an array, which `unpack` turns into a chunk.
    """

    def __init__(
        self,
        client: Client,
        loaders: Sequence[Callable[[], np.ndarray]],
        unpack: Callable[[np.ndarray], Block],
        shape: tuple[int, int],
        dtype: np.dtype,
    ) -> None:
        self._client, self._loaders, self._unpack = client, loaders, unpack
        self.shape, self.dtype, self.heading = shape, dtype, np.empty((0, shape[1]), dtype)
        self._address, self._sent = client.scheduler.address, list[Any]([None] * len(loaders))

    @property
    def _chunks(self) -> list[tuple[Any, None]]:
        return [(future, None) for future in self._sent]

    def map_chunks(self, work: Callable[[Block, Any], ResultT], extras: Sequence[Any] | None = None) -> list[ResultT]:
        return self._run_with_retries(partial(super().map_chunks, partial(_unpack_and_run, self._unpack, work), extras))

    def sum_chunks(self, work: Callable[[Block, SumsT | None], SumsT | None]) -> Any:
        return self._run_with_retries(partial(super().sum_chunks, partial(_unpack_and_run, self._unpack, work)))

    def _run_with_retries(self, run: Callable[[], ResultT]) -> ResultT:
        for _ in range(_ATTEMPTS):
            if self._client.status != "running":
                raise ConnectionError(f"The connection to the Dask scheduler at {self._address} was lost.")
            try:
                self._send()
                return run()
            except (CancelledError, KilledWorker, CommClosedError, TimeoutError) as error:
                fault = error
        raise ConnectionError(
            f"The workers of {self._address} failed {_ATTEMPTS} times in one pass. They may lack memory."
        ) from fault

    def _send(self) -> None:
        held = self._client.who_has([future for future in self._sent if future is not None and not future.cancelled()])
        missing = [i for i, future in enumerate(self._sent) if future is None or not held.get(future.key)]
        workers = _wait_for_worker(self._client, self._address) if missing else []
        for turn, i in enumerate(missing):
            self._sent[i] = self._client.scatter(self._loaders[i](), workers=workers[turn % len(workers)], hash=False)


async def _ask_identity(address: str) -> str:
    async with rpc(address, timeout=CONNECT_SECONDS, connection_args=Security().get_connection_args("client")) as peer:
        return (await peer.identity())["type"]


def _wait_for_worker(client: Client, address: str) -> list[str]:
    """Return the workers' addresses, each as often as it has threads."""
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError as error:
        raise ConnectionError(
            f"The Dask scheduler at {address} has had no worker for {WORKER_SECONDS} seconds. "
            f"Start one with: dask worker {address}"
        ) from error
    threads = client.nthreads()
    turns = range(max(threads.values(), default=0))
    return [worker for turn in turns for worker, count in threads.items() if turn < count]


def _unpack_and_run(
    unpack: Callable[[np.ndarray], Block], work: Callable[..., ResultT], chunk: Block, extra: Any
) -> ResultT:
    return work(unpack(chunk.rows), extra)
