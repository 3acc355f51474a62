"""Crash recovery, full disks and concurrent access, tested with real processes."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest
from support import posix_only, run_python
from views import make_features

import orderless
from orderless.retrieval.storage import database

pytestmark = posix_only
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}

# A step is a modifying SQL statement or an fsync. Each child is killed two steps later than the
# previous one. The parent then verifies the child's index, and completes its updates.
KILL_AT_EACH_STEP_SCRIPT = """
import itertools, os, signal, sqlite3, sys
import orderless
from orderless.retrieval.indexing import writer
from views import make_features

writer.FREEZE_FEATURE_COUNT = 400
original_connect = sqlite3.connect
original_fsync = os.fsync
orderless.ImageIndex(sys.argv[1] + "-warmup").add([make_features(0), make_features(1)])

def count_step():
    global remaining_steps
    remaining_steps -= 1
    if not remaining_steps:
        os.kill(os.getpid(), signal.SIGKILL)

def trace_statement(statement):
    if statement.split()[0] not in ("SELECT", "PRAGMA", "--"):
        count_step()

def connect_with_trace(*arguments, **options):
    connection = original_connect(*arguments, **options)
    connection.set_trace_callback(trace_statement)
    return connection

def fsync_with_trace(file_descriptor):
    count_step()
    original_fsync(file_descriptor)

def apply_updates(directory):
    index = orderless.ImageIndex(directory)
    for ids in [0, 1], [2], [3, 4, 5, 6], [7]:
        if ids[0] not in index:
            index.add([make_features(id) for id in ids], ids)
    index.remove([id for id in (4, 5) if id in index])

for step_count in itertools.count(1, 2):
    directory = f"{sys.argv[1]}/{step_count}"
    if not os.fork():
        remaining_steps = step_count
        sqlite3.connect = connect_with_trace
        os.fsync = fsync_with_trace
        apply_updates(directory)
        os._exit(0)
    _, status = os.wait()
    assert status in (0, signal.SIGKILL)
    index = orderless.ImageIndex(directory)
    assert index.summary()["images"] in (0, 2, 3, 7, 8, 6)
    for id in range(8):
        expected_ids = [id] if id in index else []
        assert [match.id for match in index.search(make_features(id))] == expected_ids
    apply_updates(directory)
    assert index.ids == [0, 1, 2, 3, 6, 7]
    assert len(os.listdir(directory)) <= 4
    if not status:
        break
print(step_count)
"""


def test_kill_at_any_step_preserves_last_commit(tmp_path):
    process = run_python(KILL_AT_EACH_STEP_SCRIPT, tmp_path / "index", env=ENVIRONMENT)
    assert int(process.stdout) > 80


FULL_DISK_SCRIPT = """
import resource, signal, sys
import orderless
from views import make_features

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for directory in sys.argv[1:]:
    index = orderless.ImageIndex(directory)
    index.search(make_features(0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, resource.RLIM_INFINITY))
    try:
        index.add([make_features(seed, count=2000) for seed in range(5)])
    except (OSError, orderless.IndexFolderError) as error:
        print(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
"""


def test_full_disk_preserves_last_commit(tmp_path):
    unfrozen = orderless.ImageIndex(tmp_path / "unfrozen")
    unfrozen.add([make_features(0), make_features(1)])
    frozen = orderless.ImageIndex(tmp_path / "frozen", unfrozen.vocabulary)
    frozen.add([make_features(0), make_features(1)])
    process = run_python(FULL_DISK_SCRIPT, unfrozen.folder, frozen.folder, env=ENVIRONMENT)
    for index, message in zip((unfrozen, frozen), process.stdout.splitlines(), strict=True):
        assert str(index.folder) in message
        assert index.summary()["images"] == 2
        assert index.add([make_features(9)], [2]).added == [2]
        assert [index.search(make_features(seed))[0].id for seed in (1, 9)] == [1, 2]


WRITER_SCRIPT = """
import sys
import orderless
from views import make_features

index = orderless.ImageIndex(sys.argv[1])
for id in range(int(sys.argv[2]), 10**6, 2):
    index.add([make_features(id)], [id])
    index.add([make_features(0)], [0])
    print(id, flush=True)
"""


def test_reader_and_two_writers_run_concurrently_and_commits_persist(tmp_path):
    index = orderless.ImageIndex(tmp_path)
    index.add([make_features(0)])
    command = [sys.executable, "-c", WRITER_SCRIPT, tmp_path]
    writers = [
        subprocess.Popen([*command, first_id], stdout=subprocess.PIPE, env=ENVIRONMENT)
        for first_id in ("1", "2")
    ]
    try:
        deadline = time.monotonic() + 150
        while not {11, 12} <= set(index.ids):
            assert time.monotonic() < deadline
            assert [match.id for match in index.search(make_features(0))] == [0]
            assert [process.poll() for process in writers] == [None, None]
    finally:
        for process in writers:
            process.send_signal(signal.SIGKILL)
        outputs = [process.communicate()[0] for process in writers]
    committed_ids = [int(line) for output in outputs for line in output.split()]
    assert index.summary()["images"] > len(committed_ids) >= 10
    assert [index.search(make_features(id))[0].id for id in committed_ids] == committed_ids


def test_write_lock_times_out_writers_but_not_readers(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0.05)
    index = orderless.ImageIndex(tmp_path)
    index.add([make_features(0)])
    with closing(sqlite3.connect(tmp_path / "index.sqlite")) as connection:
        connection.execute("DELETE FROM images")
        assert orderless.ImageIndex(tmp_path).search(make_features(0))[0].id == 0
        with pytest.raises(orderless.IndexFolderError, match="another process is writing"):
            index.add([make_features(1)])
