import os
from pathlib import Path

import pytest
from edits import EDITS, make_photo

import orderless
from orderless.reporting.duplicates import get_duplicate_record
from orderless.retrieval.copies import saved_index
from orderless.retrieval.copies.matching import MatchFinder
from orderless.retrieval.copies.signatures import compute_signature

GOLDEN_PATH = Path(__file__).with_name("golden") / "format1.index"
"""The index of `make_photo(0, (48, 56))` and its mirror image. Never regenerate it."""


@pytest.fixture
def paths(tmp_path):
    images = [
        make_photo(0),
        EDITS["cropped"](make_photo(0)),
        make_photo(1),
        make_photo(1).reduce(2),
    ]
    paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        image.save(path)
    return paths


def scan_records(paths, index_path, **options):
    groups = orderless.describe_duplicates(paths, index=index_path, **options)
    return [list(map(get_duplicate_record, group)) for group in groups]


def test_rescan_reads_only_new_files_and_those_they_match(paths, tmp_path, monkeypatch):
    index_path = tmp_path / "index"
    expected = scan_records(paths, None)
    scan_records(paths[:3], index_path)
    read_paths = set()
    for name in "read", "read_with_shape":
        method = getattr(orderless.ImageReader, name)

        def record_reading(reader, path, *, colour, method=method):
            read_paths.add(path)
            return method(reader, path, colour=colour)

        monkeypatch.setattr(orderless.ImageReader, name, record_reading)
    assert scan_records(paths, index_path) == expected
    assert read_paths == set(paths[2:])
    read_paths.clear()
    scan_records(paths[:1], index_path)
    assert scan_records(paths, index_path) == expected
    assert not read_paths


def test_file_modified_with_its_size_and_time_restored_is_read_again(tmp_path):
    paths = [tmp_path / "a.bmp", tmp_path / "b.bmp"]
    for path in paths:
        make_photo(0).save(path)
    assert len(scan_records(paths, tmp_path / "index")) == 1
    status = paths[1].stat()
    make_photo(1).save(paths[1])
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert scan_records(paths, tmp_path / "index") == []


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[:-1], "truncated or damaged"),
        (lambda data: data[:25], "not a complete index"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "checksum"),
        (lambda data: data[:22] + b"\2" + data[23:], "newer orderless"),
        (lambda data: b"notes", "exists already"),
    ],
)
def test_invalid_index_is_kept_unless_replaced(corrupt, message, paths, tmp_path):
    index_path = tmp_path / "index"
    data = corrupt(GOLDEN_PATH.read_bytes())
    index_path.write_bytes(data)
    with pytest.raises(orderless.OrderlessError, match=message):
        scan_records(paths[:1], index_path)
    assert index_path.read_bytes() == data
    scan_records(paths[:1], index_path, replace=True)
    assert len(saved_index.load_index(index_path, replace=False).signatures) == 1


def test_index_never_replaces_an_input(paths):
    with pytest.raises(orderless.OrderlessError, match="one of the inputs"):
        scan_records(paths, paths[0], replace=True)


def test_golden_index_round_trips_and_matches_new_signatures(tmp_path):
    index = saved_index.load_index(GOLDEN_PATH, replace=False)
    saved_index.save_index(index, tmp_path / "index", replace=False)
    assert (tmp_path / "index").read_bytes() == GOLDEN_PATH.read_bytes()
    (comparison,) = index.comparisons.values()
    assert comparison.transform[0, 0] == pytest.approx(-1)
    stored, _ = index.signatures.values()
    finder = MatchFinder([stored, compute_signature(make_photo(0, (48, 56)).crop((0, 0, 55, 48)))])
    candidates = finder.propose_candidates(finder.classes)
    assert max(candidate.inlier_count for candidate in candidates) > 0.7 * (
        len(stored.views[0].hashes) - 8
    )
