"""Broken symbolic links, FIFOs, sockets, devices and directories where a file is expected."""

import json
import os
import socket
import struct
from pathlib import Path

import pytest
from support import make_stripes, posix_only, run_cli, write_image

import orderless
from orderless import BadImagesError, DataError, ImageError
from orderless.retrieval.copies.grouping import group_copies

pytestmark = posix_only


def create_link_cycle(path):
    path.symlink_to(".other")
    path.with_name(".other").symlink_to(path.name)


def create_socket(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))


BROKEN_LINKS = {
    "self link": (lambda path: path.symlink_to(path.name), "levels of symbolic links"),
    "link cycle": (create_link_cycle, "levels of symbolic links"),
    "dangling link": (lambda path: path.symlink_to("gone"), "broken symbolic link to gone"),
}
SPECIAL_FILES = BROKEN_LINKS | {
    "fifo": (lambda path: os.mkfifo(path), "it is a FIFO"),
    "socket": (create_socket, "it is a socket"),
    "device": (lambda path: path.symlink_to(os.devnull), "it is a character device"),
}


@pytest.fixture(autouse=True)
def use_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path is limited to about 100 bytes.


@pytest.mark.parametrize("file_type", SPECIAL_FILES)
def test_special_file_is_reported_as_one_bad_image(file_type):
    create_file, cause = SPECIAL_FILES[file_type]
    write_image(Path("data/a/good.jpg"), make_stripes("down", 0))
    create_file(Path("data/a/x.jpg"))
    paths = orderless.find_images("data")
    assert paths == orderless.read_dataset("data")[0] == ["data/a/good.jpg", "data/a/x.jpg"]
    assert list(orderless.find_bad_images(paths)) == [1]
    for read_images in group_copies, orderless.ImageReader().fit_transform:
        with pytest.raises(BadImagesError, match=f"1 image .*\n  data/a/x.jpg: .*{cause}"):
            read_images(paths)


@pytest.mark.parametrize("file_type", SPECIAL_FILES)
@pytest.mark.parametrize("name", ["labels.csv", "a-images-idx3-ubyte", "a-labels-idx1-ubyte"])
def test_read_dataset_rejects_special_file(name, file_type):
    create_file, cause = SPECIAL_FILES[file_type]
    create_file(Path(name))
    source = name.replace("labels-idx1", "images-idx3")
    if source != name:
        Path(source).write_bytes(struct.pack(">4I", 0x803, 1, 1, 1) + b"\0")
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        orderless.read_dataset(source)


@pytest.mark.parametrize("file_type", SPECIAL_FILES)
def test_read_dbow_vocabulary_rejects_special_file(file_type):
    create_file, cause = SPECIAL_FILES[file_type]
    create_file(Path("vocabulary.txt"))
    with pytest.raises(OSError, match=f"{cause}.*vocabulary.txt"):
        orderless.read_dbow_vocabulary("vocabulary.txt")


@pytest.mark.parametrize("link_type", BROKEN_LINKS)
def test_broken_link_without_suffix_is_reported_as_bad_image(link_type):
    create_file, _ = BROKEN_LINKS[link_type]
    write_image(Path("data/a/1.png"), make_stripes("down", 0))
    create_file(Path("data/a/more"))
    create_file(Path("data/b"))
    Path("data/a/notes.txt").symlink_to("notes.txt")
    paths, labels = orderless.read_dataset("data")
    assert paths == orderless.find_images("data") == ["data/a/1.png", "data/a/more", "data/b"]
    assert labels == ["a", "a", "b"]
    assert list(orderless.find_bad_images(paths)) == [1, 2]


@pytest.mark.parametrize(("path", "cause"), [(".", "is a directory"), ("a\0.png", "invalid path")])
def test_read_image_rejects_directory_and_invalid_path(path, cause):
    with pytest.raises(ImageError, match=cause):
        orderless.read_image(path)


def test_read_dataset_reads_label_table_from_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, b"path,label\n/images/a.png,x\n")
    os.close(write_descriptor)
    with os.fdopen(read_descriptor):
        assert orderless.read_dataset(f"/dev/fd/{read_descriptor}") == (["/images/a.png"], ["x"])


def test_predict_reports_special_files_and_classifies_valid_images(photos, model_file):
    os.mkfifo(photos / "down" / "fifo.jpg")
    (photos / "loop").symlink_to("loop")
    process = run_cli("predict", model_file, photos, "--json", status=1)
    assert len(list(map(json.loads, process.stdout.splitlines()))) == 12
    assert "fifo.jpg: expected a regular file, but it is a FIFO" in process.stderr
    assert "loop: Too many levels of symbolic links" in process.stderr
