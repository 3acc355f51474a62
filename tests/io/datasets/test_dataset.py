import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from support import posix_only

import orderless
from orderless import DataError, find_images, read_dataset
from orderless.io.datasets.dataset import read_labelled_images


def create_empty_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def read_relative_paths_and_labels(source, root):
    pairs = zip(*read_dataset(source), strict=True)
    return [(Path(path).relative_to(root).as_posix(), label) for path, label in pairs]


def test_directories_are_read_recursively_without_hidden_or_system_files(tmp_path):
    image_names = ["cat/1.JPG", "cat/a/1.JPG", "cat/b/1.JPG", "train/1.JPG", "狗/ü.tiff"]
    ignored_names = [
        ".DS_Store",
        "cat/._1.jpg",
        "__MACOSX/cat/1.jpg",
        "cat/Thumbs.db",
        "README",
        "cat/README.md",
        ".ipynb_checkpoints/1.png",
        "cat/.ipynb_checkpoints/1.png",
    ]
    create_empty_files(tmp_path, *image_names, *ignored_names)
    expected = [(name, name.split("/")[0]) for name in image_names]
    assert read_relative_paths_and_labels(tmp_path, tmp_path) == expected
    assert find_images(tmp_path) == [str(tmp_path / name) for name in image_names]


def test_skipped_images_and_directories_are_logged(tmp_path, caplog):
    create_empty_files(tmp_path, "a/1.png", "b/1.png", "c/notes.txt", "cover.png")
    assert read_dataset(tmp_path)[1] == ["a", "b"]
    assert "cover.png" in caplog.text
    assert "without images: c" in caplog.text


@posix_only
def test_symbolic_links_are_followed_except_cycles(tmp_path):
    create_empty_files(tmp_path, "data/a/1.png", "elsewhere/1.png")
    (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/a/up").symlink_to(tmp_path / "data")
    assert read_dataset(tmp_path / "data")[1] == ["a", "b"]


@pytest.mark.parametrize(
    "split_names", [("train", "test"), ("Train", "val"), ("training", "testing", "valid")]
)
def test_split_directories_are_rejected_as_classes(split_names, tmp_path):
    create_empty_files(
        tmp_path, *(f"{split_name}/{label}/1.png" for split_name in split_names for label in "ab")
    )
    with pytest.raises(
        DataError, match=rf"orderless evaluate \S+{split_names[0]} --test \S+{split_names[1]}"
    ):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [("1.png", "in no subdirectory"), ("x.txt", "no images")]
)
def test_directory_without_classes_is_rejected(name, cause, tmp_path):
    create_empty_files(tmp_path, name)
    with pytest.raises(DataError, match=cause):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nx/1.png,007\n"y/a,b.png",NA\n',
        "\ufeffPath;LABEL\r\n\r\nx\\1.png;007\r\n;\r\ny\\a,b.png;NA\r\n;\r\n",
        "My images, 2024;;\n\nClass;Notes;File name\n007;see z.png;x/1.png\nNA;;y/a,b.png",
        'Images,Labels\nName,Photo,Class\np,x/1.png,007\nq,"y/a,b.png",NA\n',
        "Art;Datei\n007;x/1.png\nNA;y/a,b.png\n",
        "sep=;\nDatei;Klasse\nx/1.png;007\ny/a,b.png;NA\n",
        'x/1.png, 007\n"y/a,b.png", NA\n',
        "\timage\tlabel\r\t./x/1.png \t007\r\ty/a,b.png\tNA\r",
        'id,name,path,label\n1,p,x/1.png,007\n2,q,"y/a,b.png",NA\n1,p,x/1.png,007\n',
    ],
)
def test_table_delimiter_header_and_columns_are_detected(text, tmp_path):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_relative_paths_and_labels(tmp_path / "labels.csv", tmp_path) == [
        ("x/1.png", "007"),
        ("y/a,b.png", "NA"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "which columns"),
        (b"path,label\n", "no rows"),
        (b"path,label\na.png,x\n\nb.png,\n", "line 4 has no label"),
        (b"path,label\na.png,x\nb.png,big, red\n", "line 3 has too many cells"),
        (b"path,label\na.png,x\na.png,y\n", "line 3 labels a.png 'y'"),
        (b'path,label\na.png,"x\nb.png,y\n', "quote"),
        (b"path,class,category\na.png,x,y\n", "'class' or 'category'"),
        (b"p,q,r\na.png,x,y\n", "which columns"),
        ("path,label\na.png,Größe\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_invalid_table_error_names_the_cause(content, cause, tmp_path):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(DataError, match=rf"labels\.csv: .*{cause}"):
        read_dataset(tmp_path / "labels.csv")


def test_layout_detection_preserves_first_row_and_commas_in_paths(tmp_path):
    for text, expected in (
        ("a.jpgg,bird\nb.jpg,cat\n", [("a.jpgg", "bird"), ("b.jpg", "cat")]),
        ("Art;Datei\nx;site 1, a.jpg\n", [("site 1, a.jpg", "x")]),
    ):
        (tmp_path / "t.csv").write_text(text)
        assert read_relative_paths_and_labels(tmp_path / "t.csv", tmp_path) == expected


def encode_idx(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.tobytes()


def test_idx_pair_is_read_and_validated(tmp_path):
    pixels = np.arange(60, dtype=np.uint8).reshape(3, 4, 5)
    images_path = tmp_path / "a-images-idx3-ubyte"
    labels_path = tmp_path / "a-labels-idx1-ubyte.gz"
    images_path.write_bytes(encode_idx(pixels))
    with pytest.raises(DataError, match="a-labels-idx1-ubyte, is not in the same directory"):
        read_dataset(images_path)
    labels_path.write_bytes(gzip.compress(encode_idx(np.uint8([7, 0, 12]))))
    np.testing.assert_array_equal(read_dataset(images_path)[0], pixels)
    assert read_dataset(images_path)[1] == ["7", "0", "12"]
    for content, cause in (
        (encode_idx(pixels)[:-1], "truncated"),
        (encode_idx(pixels[:2]), "3 labels"),
        (b"x", "not an IDX"),
    ):
        images_path.write_bytes(content)
        with pytest.raises(DataError, match=cause):
            read_dataset(images_path)


@pytest.mark.parametrize("header", ["group", "Specimen ID", "patient_id"])
def test_read_groups_returns_the_group_column(header, tmp_path):
    table = tmp_path / "t.csv"
    table.write_text(f"{header};path;label\n007;a.png;x\n7;b.png;y\n007;a.png;x\n")
    assert orderless.read_groups(table) == ["007", "7"]
    table.write_text(f"{header};path;label\n007;a.png;x\n;b.png;y\n")
    with pytest.raises(orderless.DataError, match="line 3 has no group"):
        orderless.read_groups(table)
    assert orderless.read_groups(tmp_path) is None


@posix_only
def test_read_labelled_images_reads_a_table_once():
    read_descriptor, write_descriptor = os.pipe()  # A second read would find no data.
    os.write(write_descriptor, b"path,label,group\n/a.png,x,1\n/b.png,y,2\n")
    os.close(write_descriptor)
    with os.fdopen(read_descriptor):
        images, labels, grouping = read_labelled_images(f"/dev/fd/{read_descriptor}")
    assert (images, labels, grouping.groups) == (["/a.png", "/b.png"], ["x", "y"], ["1", "2"])


@pytest.mark.parametrize("source", [".", "labels.csv"])
def test_read_labelled_images_returns_no_groups_without_a_group_column(source, tmp_path):
    create_empty_files(tmp_path, "a/1.png")
    (tmp_path / "labels.csv").write_text("path,label\na/1.png,a\n")
    images, labels, grouping = read_labelled_images(tmp_path / source)
    assert (images, labels, grouping.groups) == ([str(tmp_path / "a/1.png")], ["a"], None)
