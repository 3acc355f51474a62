"""Delays a fork until the transactions of other threads have ended.

SQLite tracks its file locks in process memory. A child that inherited the record of a lock, but
not the thread that releases it, could never write to that database.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A write transaction takes these modules' locks. Fork handlers run in reverse order of
# registration, so importing them first makes a fork wait for writers before it takes those locks.
import orderless._numerics.jit
import orderless._numerics.thread_limits  # noqa: F401
from orderless._runtime.parallel import acquire_during_fork


class _SharedLock:
    """A lock that any number of threads can hold in shared mode; `acquire` is exclusive."""

    def __init__(self) -> None:
        self._entry_lock = threading.RLock()
        self._condition = threading.Condition()
        self._thread_ids: list[int] = []

    @contextmanager
    def acquire_shared(self) -> Iterator[None]:
        with self._entry_lock, self._condition:
            self._thread_ids.append(threading.get_ident())
        try:
            yield
        finally:
            with self._condition:
                self._thread_ids.remove(threading.get_ident())
                self._condition.notify_all()

    def acquire(self) -> None:
        self._entry_lock.acquire()
        with self._condition:
            self._condition.wait_for(lambda: set(self._thread_ids) <= {threading.get_ident()})

    def release(self) -> None:
        self._entry_lock.release()


read_lock = threading.RLock()
"""Exclusive: threads share their process's file lock, so overlapping reads would starve writers."""
write_lock = _SharedLock()

acquire_during_fork(read_lock)
acquire_during_fork(write_lock)
