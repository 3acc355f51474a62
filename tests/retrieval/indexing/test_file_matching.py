"""How `add` matches files to indexed images, and what `prune` removes."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import posix_only, write_image
from views import make_textured_image

import orderless
from orderless.retrieval.indexing import adding, entries, file_matching, writer
from orderless.retrieval.indexing.pruning import PruneResult

SHAPE = 80, 100


def write_bitmap(path, seed):
    """Write an image with a fixed size and modification time, so only its content varies."""
    path = write_image(Path(path), make_textured_image(seed, SHAPE))
    os.utime(path, (10**9, 10**9))
    return str(path)


def search_ids(index, seed):
    return sorted(match.id for match in index.search(make_textured_image(seed, SHAPE)))


def convert_to_format_1(index):
    with closing(sqlite3.connect(index.folder / "index.sqlite")) as connection:
        connection.executescript("DROP INDEX by_digest; DROP INDEX by_file_id")
        for column in "digest", "file_id", "directory_id", "is_path_id", "checksum":
            connection.execute(f"ALTER TABLE images DROP COLUMN {column}")
        connection.executescript(
            "ALTER TABLE kept DROP COLUMN checksum; DELETE FROM settings WHERE name = 'checksum';"
            "PRAGMA user_version = 1"
        )


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return orderless.ImageIndex(tmp_path / "index", max_features=60)


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def apply_format(request):
    return convert_to_format_1 if request.param == 1 else lambda index: None


def test_add_reads_only_new_and_modified_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [write_image(tmp_path / "a" / f"{n}.png", make_textured_image(n)) for n in range(3)]
    paths = list(map(str, files))
    index = orderless.ImageIndex("index", max_features=200)
    index.add(paths[:2])
    write_image(files[1], make_textured_image(7))
    status = files[0].stat()
    files[0].write_bytes(bytes(status.st_size))  # Reading it would now fail.
    os.utime(files[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    result = orderless.ImageIndex("index").add(["./a/0.png", "a/1.png", "a/2.png", "a/../a/2.png"])
    assert result.added == [paths[1], "a/2.png"]
    assert result.unchanged == [paths[0]]
    assert [match.id for match in index.search(make_textured_image(7))] == [paths[1]]
    assert index.search(make_textured_image(1)) == []
    write_image(tmp_path / "b" / "a" / "2.png", make_textured_image(9))
    monkeypatch.chdir(tmp_path / "b")
    with pytest.raises(orderless.DataError, match="under this id"):
        index.add(["a/2.png"])
    with pytest.raises(orderless.DataError, match="nothing removed; unknown ids: other"):
        index.remove([paths[0], "other"])
    assert index.remove(tmp_path / "a") == 3


def test_relative_ids_are_preserved_when_working_directory_moves(tmp_path, monkeypatch):
    write_image(tmp_path / "old" / "a" / "0.bmp", make_textured_image(0))
    monkeypatch.chdir(tmp_path / "old")
    index = orderless.ImageIndex(tmp_path / "index")
    index.add(["a/0.bmp"])
    (tmp_path / "old").rename(tmp_path / "new")
    assert index.search(make_textured_image(0))[0].path is None
    assert index.add(["a/0.bmp"]).unchanged == ["a/0.bmp"]
    path = tmp_path / "new" / "a" / "0.bmp"
    assert index.search(make_textured_image(0))[0].path == str(path)
    assert [name in index for name in (path, "a", ".")] == [True, False, False]
    conflicting_path = write_image(tmp_path / "a" / "0.bmp", make_textured_image(1))
    os.utime(conflicting_path, ns=(0, path.stat().st_mtime_ns))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(orderless.DataError, match="under this id"):
        index.add(["a/0.bmp"])


def test_add_keeps_both_files_with_same_relative_path(index, apply_format, monkeypatch):
    root = Path.cwd()
    write_bitmap("first/DCIM/1.bmp", 1)
    write_bitmap("second/DCIM/1.bmp", 2)
    monkeypatch.chdir(root / "first")
    index.add(["DCIM/1.bmp"])
    apply_format(index)
    monkeypatch.chdir(root / "second")
    (root / "first").rename(root / "archive")
    result = index.add(["DCIM/1.bmp"])
    assert (result.added, result.replaced) == (["DCIM/1.bmp"], [])
    assert result.displaced == {"DCIM/1.bmp": "DCIM/1.bmp#1"}
    assert search_ids(index, 1) == index.find_missing() == ["DCIM/1.bmp#1"]
    assert search_ids(index, 2) == ["DCIM/1.bmp"]
    monkeypatch.chdir(root)
    assert index.add(["archive/DCIM/1.bmp"]).moved == {"DCIM/1.bmp#1": "archive/DCIM/1.bmp"}
    assert (len(index), index.find_missing()) == (2, [])


@pytest.mark.parametrize("method", ["move directory", "delete directory", "move file"])
def test_add_keeps_both_files_with_same_absolute_path(index, method):
    for seed in range(3):
        assert index.add([write_bitmap("card/1.bmp", seed)]).added == ["card/1.bmp"]
        assert index.add(["card/1.bmp"]).unchanged == ["card/1.bmp"]
        assert len(index.find_missing()) == seed
        if method == "delete directory":
            shutil.rmtree("card")
        else:
            Path("card" if method == "move directory" else "card/1.bmp").rename(f"moved{seed}")
    expected = [["card/1.bmp#1"], ["card/1.bmp#2"], ["card/1.bmp"]]
    assert [search_ids(index, seed) for seed in range(3)] == expected


def test_add_replaces_image_only_after_in_place_write(index, apply_format):
    write_image(Path("second/1.bmp"), make_textured_image(2, SHAPE))
    paths = [
        str(write_image(Path(f"card/{n}.bmp"), make_textured_image(n, SHAPE))) for n in range(2)
    ]
    index.add(paths)
    apply_format(index)
    write_image(Path(paths[0]), make_textured_image(3, SHAPE))
    Path("second/1.bmp").replace(paths[1])
    result = index.add(paths)
    assert (result.added, result.replaced) == (paths, paths[:1])
    expected = [[], ["card/1.bmp#1"], ["card/1.bmp"], ["card/0.bmp"]]
    assert [search_ids(index, seed) for seed in range(4)] == expected
    assert index.prune(missing_directories=True).removed == ["card/1.bmp#1"]


def test_add_replaces_no_image_without_birth_time(index, monkeypatch):
    monkeypatch.setattr(entries, "get_file_id", lambda path: "1 1 0")
    index.add([write_bitmap("card/1.bmp", 0)])
    index.add([write_image(Path("card/1.bmp"), make_textured_image(1, SHAPE))])
    assert [search_ids(index, seed) for seed in range(2)] == [["card/1.bmp#1"], ["card/1.bmp"]]


def test_rewritten_file_with_same_content_is_unchanged(index, apply_format):
    index.add([write_bitmap("a/0.bmp", 0)])
    apply_format(index)
    shutil.copyfile("a/0.bmp", "copy")
    Path("copy").replace("a/0.bmp")
    assert index.add(["a/0.bmp"]).unchanged == index.ids == ["a/0.bmp"]
    assert index.search(make_textured_image(0, SHAPE))[0].path == os.path.realpath("a/0.bmp")


def test_explicit_ids_replace_images_and_are_never_renamed(index):
    index.add([write_bitmap("a/0.bmp", 0)], ["b/1.bmp"])
    Path("a/0.bmp").unlink()
    assert index.add([write_bitmap("a/1.bmp", 1)], ["b/1.bmp"]).replaced == ["b/1.bmp"]
    Path("a").rename("c")
    assert index.add(["c/1.bmp"]).moved == {"b/1.bmp": "b/1.bmp"}
    shutil.rmtree("c")
    assert index.add([write_bitmap("b/1.bmp", 2)]).added == ["b/1.bmp#1"]
    assert [search_ids(index, seed) for seed in range(3)] == [[], ["b/1.bmp"], ["b/1.bmp#1"]]


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("is_copied", [False, True])
def test_add_detects_moved_directory(index, apply_format, is_copied, is_frozen, monkeypatch):
    if is_frozen:
        monkeypatch.setattr(writer, "FREEZE_FEATURE_COUNT", 100)
    for number, seed in enumerate([0, 1, 2, 2]):
        write_bitmap(f"old/{number}.bmp", seed)
    write_image(Path("old/blank.bmp"), np.zeros(SHAPE, np.uint8))
    old_ids = index.add(orderless.find_images("old")).added
    apply_format(index)
    if is_copied:  # As between volumes: new inodes, and for one file a new time.
        shutil.copytree("old", "new")
        os.utime("new/1.bmp")
        shutil.rmtree("old")
    else:
        Path("old").rename("new")
    assert index.find_missing() == index.summary()["missing"] == old_ids
    new_ids = orderless.find_images("new")
    result = index.add(new_ids)
    assert result.moved == dict(zip(old_ids, new_ids, strict=True))
    assert (result.added, sorted(result.unchanged), index.ids) == ([], new_ids, new_ids)
    assert (index.summary()["missing"], index.summary()["frozen"]) == ([], is_frozen)
    assert index.search(make_textured_image(1, SHAPE))[0].path == os.path.realpath("new/1.bmp")


def test_unchanged_and_renamed_files_are_not_read(index, monkeypatch):
    index.add([write_bitmap(f"old/{seed}.bmp", seed) for seed in range(2)])
    monkeypatch.delattr(adding, "_read_image_data")
    monkeypatch.delattr(file_matching, "compute_digest")
    database_bytes = (index.folder / "index.sqlite").read_bytes()
    assert len(index.add(orderless.find_images("old")).unchanged) == 2
    assert (index.folder / "index.sqlite").read_bytes() == database_bytes
    Path("old").rename("new")
    assert len(index.add(orderless.find_images("new")).moved) == 2


def test_copy_of_existing_file_is_separate_image(index, apply_format):
    index.add([write_bitmap("a/0.bmp", 0)])
    apply_format(index)
    shutil.copytree("a", "b")
    os.utime("a/0.bmp")
    assert index.add(["b/0.bmp"]).added == ["b/0.bmp"]
    assert search_ids(index, 0) == ["a/0.bmp", "b/0.bmp"]


def test_permuted_file_names_permute_ids(index):
    paths = [str(write_image(Path(f"a/{n}.png"), make_textured_image(n, SHAPE))) for n in range(4)]
    index.add(paths)
    Path("a").rename("b")
    Path("a").mkdir()
    for n in range(4):
        Path(f"b/{n}.png").rename(paths[n - 1])
    result = index.add(paths)
    assert (result.added, result.displaced, index.ids) == ([], {}, paths)
    assert [search_ids(index, n) for n in range(4)] == [[paths[n - 1]] for n in range(4)]


def test_prune_keeps_images_of_unmounted_volume(index, apply_format):
    names = "disk/0.bmp", "disk/1.bmp", "drive/2.bmp", "drive/sub/3.bmp"
    paths = [write_bitmap(name, seed) for seed, name in enumerate(names)]
    index.add([*paths, make_textured_image(9, SHAPE)])
    apply_format(index)
    Path("disk/1.bmp").unlink()
    Path("drive").rename("unmounted")
    Path("drive").mkdir()
    expected = PruneResult(removed=[names[1]], kept=[*names[2:]])
    assert (index.prune(dry_run=True), len(index)) == (expected, 5)
    assert (index.prune(), len(index)) == (expected, 4)
    assert index.prune(missing_directories=True).removed == [*names[2:]]
    assert (index.ids, search_ids(index, 2)) == ([0, names[0]], [])


def test_prune_keeps_images_of_replaced_volume(index, apply_format):
    index.add([write_bitmap(f"card/{seed}.bmp", seed) for seed in range(2)])
    apply_format(index)
    Path("card").rename("unmounted")
    new_path = write_image(Path("card/0.bmp"), make_textured_image(2, SHAPE))
    index.add([new_path])
    assert index.prune() == PruneResult(removed=[], kept=["card/0.bmp#1", "card/1.bmp"])


@posix_only
def test_prune_keeps_links_to_unmounted_volume(index):
    Path("link.bmp").symlink_to(write_bitmap("drive/0.bmp", 0))
    index.add(["link.bmp"])
    Path("drive").rename("unmounted")
    assert index.prune() == PruneResult(removed=[], kept=["link.bmp"])


def test_remounted_file_recovers_its_path_id(index):
    index.add([write_bitmap("card/0.bmp", 0)])
    Path("card").rename("first")
    index.add([write_bitmap("card/0.bmp", 1)])
    Path("card").rename("second")
    Path("first").rename("card")
    result = index.add(["card/0.bmp"])
    assert (result.unchanged, index.find_missing()) == (["card/0.bmp"], ["card/0.bmp#2"])
    assert (search_ids(index, 0), search_ids(index, 1)) == (["card/0.bmp"], ["card/0.bmp#2"])


def test_index_with_huge_max_pixels_opens(tmp_path):
    orderless.ImageIndex(tmp_path, max_pixels=10**16).add([make_textured_image(0, SHAPE)])
    assert search_ids(orderless.ImageIndex.open(tmp_path), 0) == [0]
