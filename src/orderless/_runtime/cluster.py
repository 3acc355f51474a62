"""Runs batches on Dask workers. Only `parallel` calls this module."""

import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager, suppress
from typing import cast
lazy from asyncio import run_coroutine_threadsafe

lazy from distributed import Adaptive, Client, Future, KilledWorker
lazy from distributed.client import ClosedClientError
lazy from distributed.comm import CommClosedError

from orderless._runtime.errors import ClusterError, SettingError
from orderless._runtime.version import __version__

_CONNECT_TIMEOUT_SECONDS = 10
_SCHEDULER_TIMEOUT_SECONDS = 30
_WORKER_TIMEOUT_SECONDS = 30
_ADAPTIVE_TIMEOUT_SECONDS = 3600  # Its workers may first wait in a job queue.
_POLL_SECONDS = 2
_BATCHES_PER_THREAD = 3
_SCHEDULER_UNREACHABLE = "the scheduler no longer responds"


@contextmanager
def open_client(scheduler: object) -> Iterator[Client]:
    """Yield a client for a client, a cluster or an address. Close only a client created here."""
    address = getattr(scheduler, "scheduler_address", scheduler)
    try:
        is_client = isinstance(scheduler, Client)
    except ImportError:
        raise ClusterError("a cluster needs Dask; install orderless with [cluster]") from None
    if is_client:
        yield scheduler
        return
    if not isinstance(address, str):
        raise SettingError(
            f"scheduler must be a Dask client, a Dask cluster or an address, not {scheduler!r}"
        )
    try:
        client = Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, RuntimeError, ValueError) as error:  # RuntimeError: the cluster is closed.
        raise ClusterError(f"{address}: no Dask scheduler responds ({error})") from None
    try:
        yield client
    finally:
        with suppress(OSError):  # The connection may already be lost.
            client.close(timeout=_POLL_SECONDS)


def count_threads(client: Client) -> int:
    """Count the running workers' threads. Dask's own calls for this have no timeout."""
    try:
        identity = client.sync(
            client.scheduler.identity, n_workers=-1, callback_timeout=_SCHEDULER_TIMEOUT_SECONDS
        )
    except OSError, RuntimeError, AttributeError:  # A closed client has no `scheduler`.
        raise _make_error(client, _SCHEDULER_UNREACHABLE) from None
    workers = identity["workers"].values()
    return sum(worker["nthreads"] for worker in workers if worker["status"] == "running")


def map_on_workers[Batch, Result](
    client: Client, function: Callable[[Batch], Result], batches: Iterable[Batch], thread_count: int
) -> Generator[Result]:
    """Yield `function(batch)` for each batch in order. `thread_count` is the initial count.

    `Executor.map` cannot be used: its buffer size is fixed, but a cluster's size changes.
    Arguments are pickled, because Dask would otherwise traverse them in search of tasks.
    """
    with _translate_errors(client):
        with warnings.catch_warnings(action="ignore"):  # Dask advises scattering large values.
            # A task's result is sent to each worker once, and is recomputed if its workers die.
            remote_function = client.submit(
                _load_function, __version__, pickle.dumps(function), pure=False
            )
        futures = (
            client.submit(_run_batch, remote_function, pickle.dumps(batch), pure=False)
            for batch in batches
        )
        window = _SubmissionWindow(client, thread_count)
        for future in window.buffer_futures(futures):
            result = _wait_for_result(client, future)
            window.record_result()
            yield cast(Result, result)


class _SubmissionWindow:
    """The number of batches to keep submitted, which follows the size of the cluster."""

    def __init__(self, client: Client, thread_count: int) -> None:
        self._client = client
        self._thread_count = thread_count
        self._refresh_time = time.monotonic()
        self._result_times: deque[float] = deque()
        # Dask sizes an adaptive cluster to finish its backlog within `target_duration`. With a few
        # short batches per thread it would never grow; with twice that backlog it doubles.
        adaptive = _get_adaptive(client)
        self._backlog_seconds = 2 * adaptive.target_duration if adaptive else 0

    def buffer_futures(self, futures: Iterable[Future]) -> Iterator[Future]:
        """Yield `futures` in order, while reading ahead by the current size of the window."""
        pending: deque[Future] = deque()
        for future in futures:
            pending.append(future)
            while len(pending) > self._get_size():
                yield pending.popleft()
        while pending:
            yield pending.popleft()

    def record_result(self) -> None:
        """Update the recent throughput and, at most every `_POLL_SECONDS`, the thread count."""
        now = time.monotonic()
        self._result_times.append(now)
        while self._result_times[0] < now - self._backlog_seconds:
            self._result_times.popleft()
        if now - self._refresh_time > _POLL_SECONDS:
            self._thread_count = count_threads(self._client)
            self._refresh_time = now

    def _get_size(self) -> int:
        min_size = _BATCHES_PER_THREAD * max(1, self._thread_count)
        return max(min_size, len(self._result_times))


def _get_adaptive(client: Client) -> Adaptive | None:
    """Return the running result of `cluster.adapt()`, or None. Dask has no public accessor."""
    adaptive = getattr(client.cluster, "_adaptive", None)
    return adaptive if adaptive and adaptive.periodic_callback else None


def _wait_for_worker(client: Client) -> None:
    """Call this only after submitting: an adaptive cluster starts no worker without tasks."""
    timeout = _ADAPTIVE_TIMEOUT_SECONDS if _get_adaptive(client) else _WORKER_TIMEOUT_SECONDS
    deadline = time.monotonic() + timeout
    if not count_threads(client):
        logging.getLogger(__name__).info(f"Waiting up to {timeout} seconds for a Dask worker.")
        while not count_threads(client):
            if time.monotonic() > deadline:
                raise _make_error(client, f"no worker connected within {timeout} seconds")
            time.sleep(0.1)


def _wait_for_result(client: Client, future: Future) -> object:
    """Return the result of `future`, or raise `ClusterError` if no worker is available.

    `future.result()` would block indefinitely after the last worker dies, even for a finished task.
    """
    gather_future = run_coroutine_threadsafe(
        client.gather(future, asynchronous=True), client.loop.asyncio_loop
    )
    while not wait([gather_future], timeout=_POLL_SECONDS).done:
        _wait_for_worker(client)
    return gather_future.result()


def _load_function(client_version: str, pickled_function: bytes) -> object:
    if client_version != __version__:
        raise ClusterError(
            f"a worker has orderless {__version__}, but the client has {client_version}"
        )
    return pickle.loads(pickled_function)


def _run_batch[Batch, Result](function: Callable[[Batch], Result], pickled_batch: bytes) -> Result:
    return function(pickle.loads(pickled_batch))


@contextmanager
def _translate_errors(client: Client) -> Iterator[None]:
    """Convert Dask's errors to `ClusterError`."""
    try:
        yield
    except KilledWorker:
        raise _make_error(client, "workers died repeatedly on one batch; see their logs") from None
    except CancelledError, ClosedClientError, CommClosedError:
        raise _make_error(client, _SCHEDULER_UNREACHABLE) from None


def _make_error(client: Client, cause: str) -> ClusterError:
    address = getattr(client.scheduler, "address", "the cluster")
    return ClusterError(f"{address}: {cause}")
