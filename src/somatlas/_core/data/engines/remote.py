"""Rows that only this process can read, worked on by a Dask cluster. Its machines need share no disk with this one."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from distributed import Client, KilledWorker, Security, rpc
from distributed.comm import CommClosedError

from somatlas._core.data.engines.chunks import ResultT
from somatlas._core.data.engines.dask import TaskChunks
from somatlas._core.data.engines.release import describe_release
from somatlas._core.devices.protocol import Block, SumsT
from somatlas.errors import InputError, Parameter

CONNECT_SECONDS, WORKER_SECONDS = 4, 30
_ATTEMPTS = 5  # at one pass
# An expression, since a function of this package could not be unpickled where the package is absent.
_RELEASE = "__import__('importlib').import_module('somatlas._core.data.engines.release').describe_release()"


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
        with _hold_worker(client, address):
            releases = client.run(partial(eval, _RELEASE, {}), on_error="return")
        for worker, release in releases.items():
            if release != describe_release():
                has = "no somatlas, or an older one" if isinstance(release, Exception) else f"somatlas {release}"
                raise InputError(
                    f"The worker at {worker} has {has}. "
                    f"Install somatlas {describe_release()} there, and start the worker again."
                )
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
        if not missing:
            return
        with _hold_worker(self._client, self._address) as workers:
            for i, worker in zip(missing, cycle(workers)):
                self._sent[i] = self._client.scatter(self._loaders[i](), workers=worker, hash=False)


async def _ask_identity(address: str) -> str:
    async with rpc(address, timeout=CONNECT_SECONDS, connection_args=Security().get_connection_args("client")) as peer:
        return (await peer.identity())["type"]


@contextmanager
def _hold_worker(client: Client, address: str) -> Iterator[list[str]]:
    """Yield the workers' addresses, each as often as it has threads, once there is one.

    An adaptive cluster starts a worker only for a task that waits, and keeps it only while it holds a result.
    """
    demand = client.submit(int, pure=False)
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError as error:
        raise ConnectionError(
            f"The Dask scheduler at {address} has had no worker for {WORKER_SECONDS} seconds. "
            f"Start one with: dask worker {address}"
        ) from error
    threads = client.nthreads()
    turns = range(max(threads.values(), default=0))
    yield [worker for turn in turns for worker, count in threads.items() if turn < count]
    demand.release()


def _unpack_and_run(
    unpack: Callable[[np.ndarray], Block], work: Callable[..., ResultT], chunk: Block, extra: Any
) -> ResultT:
    return work(unpack(chunk.rows), extra)
