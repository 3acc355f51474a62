import threading
import time
from contextlib import contextmanager

import pytest
from support import posix_only, run_python

from orderless._runtime.parallel import get_thread_count, map_batches, map_each, using


def test_results_are_ordered_and_progress_counts_each_batch():
    progress_events = []

    @contextmanager
    def record_progress(title, total):
        progress_events.append((title, total))
        yield progress_events.append

    def delay_first_batch(batch):
        if batch[0] == 0:
            time.sleep(0.02)
        return list(batch)

    with using(threads=3, progress=record_progress):
        batches = list(map_batches(delay_first_batch, range(50), max_size=4, title="Work"))
    assert [item for batch in batches for item in batch] == list(range(50))
    assert progress_events == [("Work", 50), *map(len, batches)]


def test_read_ahead_is_bounded_and_close_joins_the_threads():
    started_batches = []
    original_thread_count = threading.active_count()
    with using(threads=2):
        results = map_batches(started_batches.append, range(1000), max_size=1)
        next(results)
        results.close()
    assert len(started_batches) <= 5
    assert threading.active_count() == original_thread_count


def test_thread_count_is_one_inside_a_batch():
    with using(threads=4):
        thread_counts = map_batches(lambda batch: get_thread_count(), range(9), max_size=1)
        assert set(thread_counts) == {1}


def test_batch_exception_propagates_after_the_threads_are_joined():
    original_thread_count = threading.active_count()
    with using(threads=2), pytest.raises(ZeroDivisionError):
        list(map_batches(lambda batch: 1 / (batch[0] - 7), range(20), max_size=1))
    assert threading.active_count() == original_thread_count


def test_keyboard_interrupt_cancels_queued_batches_without_waiting_for_running_ones():
    barrier = threading.Barrier(2, timeout=30)
    release_event = threading.Event()
    worker_threads = set()
    finished_items = []

    def interrupt_or_block(item):
        worker_threads.add(threading.current_thread())
        if item < 2:
            barrier.wait()
        if item == 0:
            raise KeyboardInterrupt  # `Future.result` re-raises it where Ctrl-C would.
        release_event.wait(timeout=30)
        finished_items.append(item)

    with using(threads=2), pytest.raises(KeyboardInterrupt):
        list(map_each(interrupt_or_block, range(100)))
    assert not finished_items
    release_event.set()
    for thread in worker_threads:
        thread.join()
    assert set(finished_items) in ({1}, {1, 2})  # Item 2 may start before the cancellation.


def test_threaded_execution_does_not_import_dask():
    script = """
import sys
from orderless._runtime.parallel import map_each, using
with using(threads=2):
    print(list(map_each(abs, [-1, -2])), "distributed" in sys.modules)
"""
    assert run_python(script).stdout == "[1, 2] False\n"


@posix_only
def test_forked_child_does_not_inherit_a_held_lock():
    script = """
import os, threading
from orderless._runtime.parallel import acquire_during_fork
lock = threading.Lock()
acquire_during_fork(lock)
lock.acquire()
threading.Timer(0.2, lock.release).start()
if os.fork() == 0:
    os._exit(lock.locked())
print(os.wait()[1])
"""
    assert run_python(script).stdout == "0\n"
