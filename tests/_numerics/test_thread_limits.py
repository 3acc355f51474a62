from concurrent.futures import ThreadPoolExecutor

import cv2
from threadpoolctl import threadpool_info, threadpool_limits

from orderless._numerics.thread_limits import single_threaded_blas, single_threaded_opencv


def get_thread_counts():
    """Return the thread counts of BLAS and OpenCV."""
    blas_counts = [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]
    return min(blas_counts), cv2.getNumThreads()


def test_only_the_last_exit_restores_thread_counts():
    with threadpool_limits(limits=2):
        original_counts = get_thread_counts()
        with single_threaded_blas, single_threaded_opencv:
            with single_threaded_blas, single_threaded_opencv:
                pass
            assert get_thread_counts() == (1, 1)
        assert get_thread_counts() == original_counts


def test_exit_on_another_thread_restores_thread_counts():
    with threadpool_limits(limits=2), ThreadPoolExecutor(max_workers=1) as executor:
        original_counts = get_thread_counts()
        with single_threaded_blas:
            executor.submit(single_threaded_blas.__enter__).result()
        assert get_thread_counts()[0] == 1
        executor.submit(single_threaded_blas.__exit__).result()
        assert get_thread_counts() == original_counts
