"""Context managers that limit BLAS and OpenCV to one thread, so that `parallel` sets the count.

The limits are process-wide, so overlapping calls from several threads would restore each other's
values. Each limit is therefore reference-counted: the first entry sets it, the last exit resets it.
"""

import threading
from collections.abc import Callable
from functools import cache, partial

lazy import cv2
lazy from threadpoolctl import OpenBLASController, ThreadpoolController

from orderless._runtime.parallel import acquire_during_fork

type _RestoreFunction = Callable[[], object]


class _SharedLimit:
    """A reference-counted limit. `set_limit` returns the function that restores the old value."""

    def __init__(self, set_limit: Callable[[], _RestoreFunction]) -> None:
        self._set_limit = set_limit
        self._reference_count = 0
        self._lock = threading.Lock()
        acquire_during_fork(self._lock)

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._restore_limit = self._set_limit()
            self._reference_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._restore_limit()


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _limit_blas_threads() -> _RestoreFunction:
    # threadpoolctl ignores all threads but the controlling one, and another thread may exit last.
    limiter = _get_blas_controller().limit(limits=1)
    OpenBLASController.clear_controlling_thread()

    def restore_limit() -> None:
        limiter.restore_original_limits()
        OpenBLASController.clear_controlling_thread()

    return restore_limit


def _limit_opencv_threads() -> _RestoreFunction:
    restore_limit = partial(cv2.setNumThreads, cv2.getNumThreads())
    cv2.setNumThreads(1)
    return restore_limit


single_threaded_blas = _SharedLimit(_limit_blas_threads)
single_threaded_opencv = _SharedLimit(_limit_opencv_threads)
