"""Runs batches on threads or on a cluster, and yields their results in order.

A batch is a slice of the items, and no result depends on the batch boundaries. A thread pool
exists for one call only, so a forked child inherits none.
"""

import math
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
lazy from distributed import Client
lazy from joblib import cpu_count

from orderless._runtime import cluster
from orderless._runtime.parameters import check_integer

type ProgressBar = AbstractContextManager[Callable[[int], object]]
"""A context manager whose value advances the bar by a number of items."""
type Progress = Callable[[str, int], ProgressBar]
"""Creates a progress bar from a title and a total."""
type _Client = Client
"""A dataclass evaluates its annotations, so without this alias `_Settings` would import Dask."""

_CLUSTER_BATCH_FACTOR = 4
"""Batches on a cluster are larger, because each costs the scheduler a few milliseconds."""


class Sliceable(Protocol):
    """A sequence or an array, whose slices are of its own type."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: slice, /) -> Self: ...


class _Lock(Protocol):
    def acquire(self) -> object: ...

    def release(self) -> object: ...


@dataclass(frozen=True)
class _Settings:
    thread_count: int | None = None
    progress: Progress | None = None
    client: _Client | None = None
    working_directory: str = ""
    """On a worker, the working directory of the process that submitted the batch."""


_settings = ContextVar("settings", default=_Settings())  # noqa: B039 (it is frozen)


@contextmanager
def using(
    *, threads: int | None = None, progress: Progress | None = None, scheduler: object = None
) -> Iterator[None]:
    """Configure the execution of the current thread's calls inside a `with` block.

    A parameter that is None keeps the value of the enclosing block.

    Parameters
    ----------
    threads : int, optional
        The number of threads. The default is `OMP_NUM_THREADS`, or else the number of cores.
    progress : callable, optional
        `progress(title, total)` returns a context manager for one progress bar. Its value is a
        function that advances the bar by a number of items.
    scheduler : distributed.Client, distributed.deploy.Cluster or str, optional
        A Dask client, a Dask cluster such as `LocalCluster`, or a scheduler's address. Its workers
        read and encode the images. A client or cluster stays open after the block.

    Yields
    ------
    None
        The context manager has no value.
    """
    settings = _settings.get()
    if threads is not None:
        check_integer("threads", threads, min_value=1)
        settings = replace(settings, thread_count=threads)
    if progress is not None:
        settings = replace(settings, progress=progress)
    connection = (
        nullcontext(settings.client) if scheduler is None else cluster.open_client(scheduler)
    )
    with connection as client, _settings.set(replace(settings, client=client)):
        yield


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Return `path`, which on a worker is relative to the client's working directory."""
    return Path(_settings.get().working_directory, path)


def open_progress_bar(title: str | None, total: int) -> ProgressBar:
    """Return a bar for `total` items. It is a no-op without `title` or `using(progress=...)`."""
    progress = _settings.get().progress
    return progress(title, total) if progress and title else nullcontext(lambda item_count: None)


def get_thread_count() -> int:
    """Return the value of `using(threads=...)`, else `OMP_NUM_THREADS`, else the core count."""
    # joblib sets OMP_NUM_THREADS in its workers, so GridSearchCV(n_jobs=...) divides the cores.
    variable = os.environ.get("OMP_NUM_THREADS", "")
    openmp_thread_count = int(variable) if variable.isdecimal() else 0
    return _settings.get().thread_count or openmp_thread_count or _count_cores()


@cache
def _count_cores() -> int:
    return int(cpu_count())


def map_batches[Items: Sliceable, Result](
    function: Callable[[Items], Result],
    items: Items,
    *,
    max_size: int,
    min_size: int = 1,
    title: str | None = None,
    allow_cluster: bool = False,
    max_threads: int | None = None,
) -> Generator[Result]:
    """Yield `function(batch)` for consecutive slices of `items`, with a bounded read-ahead.

    Each batch but the last has from `min_size` to `max_size` items. A `title` enables the progress
    bar. With `allow_cluster`, `function` and `items` must be picklable, and the batches run on the
    cluster if there is one. `max_threads` limits the local threads, and so their total memory.
    """
    _raise_mmap_threshold()
    client = _settings.get().client if allow_cluster else None
    thread_count = get_thread_count() if len(items) > min_size else 1
    thread_count = min(thread_count, max_threads or thread_count)
    if client:
        thread_count = max(1, cluster.count_threads(client))  # Workers may start later.
        max_size *= _CLUSTER_BATCH_FACTOR
    balanced_size = math.ceil(len(items) / (4 * thread_count))
    batch_size = max(min_size, min(max_size, balanced_size))
    starts = range(0, len(items), batch_size)
    batches = (items[start : start + batch_size] for start in starts)
    if client:
        worker_settings = _Settings(thread_count=1, working_directory=str(Path.cwd()))
        worker_function = partial(_run_on_worker, worker_settings, function)
        results = cluster.map_on_workers(client, worker_function, batches, thread_count)
    elif thread_count == 1 or len(starts) < 2:
        results = (function(batch) for batch in batches)
    else:
        results = _map_on_threads(function, batches, thread_count)
    with open_progress_bar(title, len(items)) as advance_progress, closing(results):
        for start, result in zip(starts, results, strict=True):
            advance_progress(min(batch_size, len(items) - start))
            yield result


def map_each[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], title: str | None = None
) -> Iterator[Result]:
    """Yield `function(item)` for each item in order, with one item per batch."""
    return map_batches(lambda batch: function(batch[0]), items, max_size=1, title=title)


def map_rows[Items: Sliceable](
    function: Callable[[Items], NDArray[Any]],
    items: Items,
    out: NDArray[Any],
    *,
    max_size: int,
    min_size: int = 1,
    title: str | None = None,
) -> NDArray[Any]:
    """Fill and return `out`, with one row per item. The other parameters go to `map_batches`."""
    start = 0
    for rows in map_batches(function, items, max_size=max_size, min_size=min_size, title=title):
        np.copyto(out[start : start + len(rows)], rows)
        start += len(rows)
    return out


def _map_on_threads[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], thread_count: int
) -> Generator[Result]:
    # Nested calls run serially, because the pool already occupies the cores.
    executor = ThreadPoolExecutor(
        thread_count, initializer=_settings.set, initargs=(_Settings(thread_count=1),)
    )
    is_interrupted = False
    try:
        yield from executor.map(function, batches, buffersize=2 * thread_count)
    except KeyboardInterrupt:
        is_interrupted = True
        raise
    finally:
        executor.shutdown(wait=not is_interrupted, cancel_futures=True)


def _run_on_worker[Batch, Result](
    settings: _Settings, function: Callable[[Batch], Result], batch: Batch
) -> Result:
    _raise_mmap_threshold()
    with _settings.set(settings):
        return function(batch)


@cache
def _raise_mmap_threshold() -> None:
    """Free a large block, so that glibc reuses image buffers instead of faulting in new pages."""
    np.empty(30 * 2**20, np.uint8)


def acquire_during_fork(lock: _Lock) -> None:
    """Hold `lock` during each fork, so that a child cannot inherit it locked by another thread."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
