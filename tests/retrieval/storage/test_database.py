"""Format versions, damage, and errors that are not damage."""

import json
import os
import shutil
import sqlite3
import sys
import zlib
from contextlib import closing
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
from support import posix_only, run_python
from views import make_features, make_textured_image

import orderless
from orderless.retrieval.indexing.writer import IndexWriter
from orderless.retrieval.storage import database, scanning
from orderless.retrieval.storage.connection import build_uri
from orderless.retrieval.storage.image_table import ImageTable

FORMAT_1 = Path(__file__).parents[1] / "golden"
FORMAT_2 = Path(__file__).parents[1] / "golden-format-2"
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def open_connection(index):
    return closing(sqlite3.connect(index.folder / "index.sqlite", timeout=0, isolation_level=None))


@pytest.fixture
def index(tmp_path):
    index = orderless.ImageIndex(tmp_path / "index")
    index.add([make_features(seed) for seed in range(8)], [f"image-{seed}" for seed in range(8)])
    index.remove("image-7")
    return index


def test_format_2_reproduces_recorded_results(tmp_path):
    expected = json.loads((FORMAT_2 / "expected.json").read_text())
    index = orderless.ImageIndex.open(shutil.copytree(FORMAT_2 / "index", tmp_path / "index"))
    assert index.ids == expected["ids"]
    assert index.summary().items() >= expected["summary"].items()
    for name, (expected_match,) in expected["matches"].items():
        (match,) = index.search(np.rot90(orderless.read_image(FORMAT_2 / "photos" / name)))
        assert match.id == expected_match["id"]
        assert match.score == pytest.approx(expected_match["score"], rel=0.1)
        assert match.inliers == pytest.approx(expected_match["inliers"], abs=2)
    paths = orderless.find_images(FORMAT_2 / "photos")
    expected_moves = {"photos/0.png": paths[0], "photos/1.png": paths[1], "Größe": "Größe"}
    assert index.add(paths).moved == expected_moves


def test_format_1_supports_search_and_add(tmp_path):
    index = orderless.ImageIndex(shutil.copytree(FORMAT_1, tmp_path / "index"))
    assert index.ids == [1, 2, 3, 4, "Größe"]
    queries = [np.rot90(make_textured_image(seed)) for seed in (0, 3, 5)]
    for new_seeds in [], range(6, 14):
        for seed in new_seeds:
            index.add([make_textured_image(seed)], [seed])
        results = [index.search(query)[:1] for query in queries]
        assert [[match.id for match in matches] for matches in results] == [["Größe"], [3], []]
        assert results[1][0].inliers > 20


def test_format_1_is_migrated_only_by_committed_write(tmp_path):
    index = orderless.ImageIndex(shutil.copytree(FORMAT_1, tmp_path / "index"))

    def rank_images():
        matches = index.search(make_textured_image(3), keep_unverified=True)
        return [match.figures() for match in matches]

    expected_ranking = rank_images()
    summary = index.summary()
    assert summary["format_version"] == 1
    with pytest.raises(orderless.DataError, match="nothing removed"):
        index.remove("unknown")
    assert read_files(index.folder) == read_files(FORMAT_1)
    index.remove([])
    assert rank_images() == expected_ranking
    assert index.summary() | {"bytes": 0} == summary | {"bytes": 0, "format_version": 2}


@pytest.mark.parametrize(
    ("original", "damaged"),
    [(b"Gr\xc3", b"Fr\xc3"), (b"TABLE kept (", b"TABLE kepu (")],
)
def test_damaged_format_1_is_not_migrated(tmp_path, original, damaged):
    path = shutil.copytree(FORMAT_1, tmp_path / "index") / "index.sqlite"
    path.write_bytes(path.read_bytes().replace(original, damaged, 1))
    original_files = read_files(path.parent)
    with pytest.raises(orderless.IndexFolderError, match="the index is damaged"):
        orderless.ImageIndex(path.parent).remove([])
    assert read_files(path.parent) == original_files


def test_format_1_is_searched_without_write_access(tmp_path, monkeypatch):
    # File permissions do not apply to root, so SQLite's read-only mode simulates them.
    monkeypatch.setattr(
        "orderless.retrieval.storage.connection.build_uri", lambda path: f"{path.as_uri()}?mode=ro"
    )
    index = orderless.ImageIndex(shutil.copytree(FORMAT_1, tmp_path / "index"))
    assert (index.search(make_textured_image(3))[0].id, index.summary()["images"]) == (3, 5)
    with pytest.raises(orderless.IndexFolderError, match="no permission to write"):
        index.remove(3)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE settings SET value = replace(value, '1000', '1001') WHERE name = 'extractor'",
        "UPDATE settings SET value = '480001' WHERE name = 'max_pixels'",
        "UPDATE settings SET name = 'checksul' WHERE name = 'checksum'",
        "UPDATE files SET first_key = 3 WHERE first_key = 1",
        "UPDATE removed SET key = 1",
        "UPDATE sqlite_sequence SET seq = 0",
        "UPDATE images SET step = 2 * step",
        "UPDATE images SET id = CAST(replace(id, 'image', 'imagd') AS BLOB)",
        "DELETE FROM images WHERE id = CAST('image-0' AS BLOB)",
        "ALTER TABLE images RENAME COLUMN stamp TO stamq",
        "PRAGMA user_version = 0",
        "PRAGMA user_version = 1",
    ],
)
def test_modified_metadata_is_reported_as_damage(index, statement):
    with open_connection(index) as connection:
        connection.execute(statement)
    for operation in lambda opened: opened.search(make_features(0)), orderless.ImageIndex.summary:
        with pytest.raises(orderless.IndexFolderError, match="the index is damaged"):
            operation(orderless.ImageIndex.open(index.folder))


@pytest.mark.parametrize(
    "fault", ["modified", "truncated", "deleted", "no database", "invalid database", "newer"]
)
def test_damaged_or_newer_files_are_reported(tmp_path, fault):
    training_images = [make_features(seed) for seed in range(100, 120)]
    tree = orderless.VocabularyTree(branching=6, depth=2).fit(training_images)
    index = orderless.ImageIndex(tmp_path, tree)
    index.add([make_features(seed) for seed in range(20)])
    segment_path = max(tmp_path.glob("*.arrays"), key=lambda path: path.stat().st_size)
    data = segment_path.read_bytes()
    match fault:
        case "modified":
            segment_path.write_bytes(data[:9000] + b"other" + data[9005:])
        case "truncated":
            segment_path.write_bytes(data[:9000])
        case "deleted":
            segment_path.unlink()
        case "no database":
            (tmp_path / "index.sqlite").unlink()
        case "invalid database":
            (tmp_path / "index.sqlite").write_bytes(data)
        case "newer":
            with open_connection(index) as connection:
                connection.execute("PRAGMA user_version = 3")
    expected_message = "newer" if fault == "newer" else "damaged"
    with pytest.raises(orderless.IndexFolderError, match=rf": .*{expected_message}"):
        orderless.ImageIndex(tmp_path).search(make_features(0))


def test_non_finite_stored_descriptors_are_reported_as_damage(tmp_path):
    index = orderless.ImageIndex(tmp_path)
    index.add([make_features(0), make_features(1)])
    with open_connection(index) as connection:
        (data,) = connection.execute("SELECT descriptors FROM kept WHERE key = 1").fetchone()
        damaged_data = 8 * b"\xff" + data[8:]
        connection.execute("UPDATE kept SET descriptors = ? WHERE key = 1", [damaged_data])
    for operation in index.summary, lambda: index.add([make_features(2), make_features(3)]):
        with pytest.raises(orderless.IndexFolderError, match="the index is damaged"):
            operation()


def test_write_does_not_recompute_checksum_of_damaged_settings(index):
    with open_connection(index) as connection:
        connection.execute("UPDATE settings SET value = '480001' WHERE name = 'max_pixels'")
    original_files = read_files(index.folder)
    with pytest.raises(orderless.IndexFolderError, match="wrong checksum"):
        index.remove("image-0")
    assert read_files(index.folder) == original_files


@pytest.mark.parametrize("column", ["descriptors", "frames", None])
def test_modified_or_deleted_descriptor_row_is_reported_as_damage(index, column):
    with open_connection(index) as connection:
        if column:
            (data,) = connection.execute(f"SELECT {column} FROM kept WHERE key = 1").fetchone()
            flipped = bytes([data[0] ^ 1]) + data[1:]
            connection.execute(f"UPDATE kept SET {column} = ? WHERE key = 1", [flipped])
        else:
            connection.execute("DELETE FROM kept WHERE key = 1")
    for operation in index.summary, lambda: index.add([make_features(9, count=1000)]):
        with pytest.raises(
            orderless.IndexFolderError, match=r"damaged \(the descriptor row of key 1"
        ):
            operation()


def test_empty_database_with_array_files_is_reported_as_damage(index):
    (index.folder / "index.sqlite").write_bytes(b"")
    with pytest.raises(orderless.IndexFolderError, match=r"damaged \(index.sqlite is empty"):
        orderless.ImageIndex(index.folder)


@pytest.mark.parametrize("error_type", [ValueError, TypeError, KeyError, FileNotFoundError])
def test_programming_error_propagates_unchanged(index, monkeypatch, error_type):
    def raise_error(*arguments):
        raise error_type("injected error")

    monkeypatch.setattr(IndexWriter, "_append_postings", raise_error)
    with pytest.raises(error_type, match="injected error") as caught:
        index.add([make_features(9)], ["new"])
    assert (caught.type, "new" in index) == (error_type, False)


def test_invalid_query_error_propagates_unchanged(index, monkeypatch):
    def run_invalid_query(table):
        return table._connection.execute("SELECT typo")

    monkeypatch.setattr(ImageTable, "count_records", run_invalid_query)
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        len(index)


def test_full_disk_is_reported(index, monkeypatch):
    monkeypatch.setattr(database, "_WRITE_PRAGMAS", ["max_page_count = 1"])
    with pytest.raises(orderless.IndexFolderError, match="index: the disk is full"):
        index.add([make_features(9, count=200)], ["new"])


def test_write_transaction_enables_durable_commits(index):
    with database.Database(index.folder).begin_write() as transaction:
        connection = transaction._connection
        assert connection.execute("PRAGMA synchronous").fetchone() == (3,)  # 3 is EXTRA.
        assert connection.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_summary_does_not_block_writers(index, monkeypatch):
    monkeypatch.setattr(scanning, "_DESCRIPTOR_ROWS_PER_TRANSACTION", 2)
    monkeypatch.setattr(database, "BUSY_TIMEOUT_SECONDS", 0)
    reader = orderless.ImageIndex.open(index.folder)
    read_batches = scanning._read_batches
    crc32 = zlib.crc32
    batch_sizes = []
    file_sizes = []

    def write_between_batches(*arguments):
        monkeypatch.setattr(zlib, "crc32", crc32)
        for batch in read_batches(*arguments):
            batch_sizes.append(len(batch))
            index.add([make_features(0)], ["image-0"])
            yield batch

    def lock_during_file_checksum(data, *start):
        if not isinstance(data, bytes):
            with open_connection(index) as connection:
                connection.execute("BEGIN EXCLUSIVE")
            file_sizes.append(len(data))
        return crc32(data, *start)

    monkeypatch.setattr(scanning, "_read_batches", write_between_batches)
    monkeypatch.setattr(zlib, "crc32", lock_during_file_checksum)
    assert reader.summary()["images"] == 7
    assert (len(file_sizes), max(batch_sizes)) == (2, 2)


@posix_only
def test_build_uri_preserves_unc_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = PureWindowsPath(r"\\server\share\a b%41?#é\index.sqlite")
    Path(str(path)).touch()  # On POSIX this is one local file name.
    with closing(sqlite3.connect(build_uri(path), uri=True)) as connection:
        connection.execute("CREATE TABLE test (value)")
    assert Path(str(path)).stat().st_size > 0


FILE_LIMIT_SCRIPT = """
import os, resource, sys
import orderless
from orderless.retrieval.indexing import writer
from views import make_features

writer._MAX_MERGED_POSTINGS = 0
index = orderless.ImageIndex(sys.argv[1], make_features(0).descriptors)
index.add([make_features(0)])
index.search(make_features(0))
resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))
for seed in range(1, 40):
    index.add([make_features(seed)])
print(len(os.listdir(sys.argv[1])), index.search(make_features(7))[0].id, index.summary()["images"])
file_descriptors = []
try:
    while True:
        file_descriptors.append(os.dup(1))
except OSError:
    pass
try:
    len(index)
except orderless.IndexFolderError as error:
    print(error)
"""


@posix_only
def test_segments_hold_no_file_descriptors_and_exhaustion_is_reported(tmp_path):
    lines = run_python(FILE_LIMIT_SCRIPT, tmp_path, env=ENVIRONMENT).stdout.splitlines()
    assert lines == ["42 7 40", f"{tmp_path}: Too many open files"]


FORK_DURING_WRITE_SCRIPT = """
import os, sys, threading
import orderless
from orderless.retrieval.indexing.writer import IndexWriter
from orderless.retrieval.storage import database
from views import make_features

database.BUSY_TIMEOUT_SECONDS = 3
index = orderless.ImageIndex(sys.argv[1])
is_writing = threading.Event()
is_forking = threading.Event()
os.register_at_fork(before=is_forking.set)
insert_entries = IndexWriter.insert_entries

def insert_during_fork(*arguments):
    is_writing.set()
    is_forking.wait()
    insert_entries(*arguments)

IndexWriter.insert_entries = insert_during_fork
thread = threading.Thread(target=index.add, args=([make_features(0)], ["thread"]))
thread.start()
is_writing.wait()
if not os.fork():
    index.add([make_features(1)], ["child"])
    os._exit(0)
thread.join()
assert os.wait()[1] == 0
index.add([make_features(2)], ["parent"])
print(*(index.search(make_features(seed))[0].id for seed in range(3)))
"""


@posix_only
def test_child_and_parent_can_write_after_fork_during_write(tmp_path):
    output = run_python(FORK_DURING_WRITE_SCRIPT, tmp_path, env=ENVIRONMENT).stdout
    assert output == "thread child parent\n"
