"""The overwrite rule, for each writer against each type of existing file."""

import os
import shutil
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest
from matplotlib.figure import Figure
from support import make_portrait, posix_only, write_class_directories, write_image

import orderless
from orderless import ImageError, OrderlessError
from orderless.compression.files import compress_files, decompress_files
from orderless.reporting.export import write_pair_list, write_vectors
from orderless.reporting.plots import write_explanation

WRITER_SUFFIXES = {
    "model": "",
    "codec": "",
    "report": ".html",
    "explanation": ".png",
    "npy": ".npy",
    "npz": ".npz",
    "csv": ".csv",
    "pairs": ".txt",
    "compressed": ".olc",
    "decompressed": ".png",
}
VECTOR_WRITERS = {"npy", "npz", "csv"}


def raise_first_error(results):
    for result in results:
        if isinstance(result, ImageError):
            raise result


@pytest.fixture(scope="module")
def codec():
    return orderless.ImageCodec().fit([make_portrait(seed) for seed in range(3)])


@pytest.fixture(scope="module")
def writers(model, codec, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    paths = orderless.find_images(write_class_directories(directory / "photos", [0]))
    face = write_image(directory / "face.png", make_portrait(5))
    compressed = directory / "face.olc"
    compressed.write_bytes(codec.compress(face, step=9))
    explanation = orderless.explain(model, paths[0])

    def write_vector_file(path, **options):
        write_vectors(model.encoder_, paths, path, **options)

    return dict.fromkeys(VECTOR_WRITERS, write_vector_file) | {
        "model": lambda path, **options: orderless.save(model, path, **options),
        "codec": lambda path, **options: orderless.save(codec, path, **options),
        "report": lambda path, **options: orderless.write_search_report(
            [(face, [])], path, **options
        ),
        "explanation": lambda path, **options: write_explanation(explanation, path, **options),
        "pairs": lambda path, **options: write_pair_list(
            [("a/1.jpg", "a.jpg"), ("a.jpg", "b.jpg")], path, **options
        ),
        "compressed": lambda path, replace=False: raise_first_error(
            compress_files(codec, {face: path}, replace, psnr=None, size=None, step=9)
        ),
        "decompressed": lambda path, replace=False: raise_first_error(
            decompress_files(codec, {compressed: path}, replace)
        ),
    }


@pytest.fixture(scope="module")
def existing_files(writers, tmp_path_factory):
    """Each writer's output by its name, and users' files that resemble them."""
    directory = tmp_path_factory.mktemp("existing")
    files = {name: directory / f"{name}{suffix}" for name, suffix in WRITER_SUFFIXES.items()}
    for name, path in files.items():
        writers[name](path)
    user_directory = directory / "user"
    write_image(user_directory / "photo.jpg", make_portrait(0))
    Figure().savefig(user_directory / "plot.png")
    np.save(user_directory / "features.npy", np.ones((3, 4), np.float32))
    np.savez(user_directory / "features.npz", vectors=np.ones((1, 4), "f4"), paths=["a.jpg"])
    with closing(sqlite3.connect(user_directory / "index.sqlite")) as connection:
        connection.execute("CREATE TABLE images (id)")
    texts = {
        "labels.csv": "path,label\na.jpg,cat\n",
        "one-hot.csv": "path,0,1\na.jpg,0,1\n",
        "labels.txt": "a.jpg cat\nb.jpg dog\n",
        "manifest.txt": "data.csv model.pkl\n",
        "curated-pairs.txt": "b.jpg c.jpg\na.jpg b.jpg\n",
        "page.html": "<!doctype html>\n<title>orderless notes</title>",
    }
    for name, text in texts.items():
        (user_directory / name).write_text(text)
    return files | {path.name: path for path in user_directory.iterdir()}


@pytest.mark.parametrize("name", WRITER_SUFFIXES)
def test_other_types_are_kept_unless_replace_is_given(name, writers, existing_files, tmp_path):
    output = tmp_path / f"output{WRITER_SUFFIXES[name]}"
    same_type = VECTOR_WRITERS if name in VECTOR_WRITERS else {name}
    for other_name in existing_files.keys() - same_type:
        shutil.copy(existing_files[other_name], output)
        with pytest.raises(OrderlessError, match=r"output\S* exists already.*--replace"):
            writers[name](output)
        assert output.read_bytes() == existing_files[other_name].read_bytes(), other_name
        assert list(tmp_path.iterdir()) == [output]
    writers[name](output, replace=True)
    assert output.read_bytes() == existing_files[name].read_bytes()


@pytest.mark.parametrize("name", WRITER_SUFFIXES)
def test_empty_file_and_own_output_are_replaced(name, writers, existing_files, tmp_path):
    output = tmp_path / f"output{WRITER_SUFFIXES[name]}"
    output.touch()
    for _ in range(2):
        os.utime(output, (0, 0))
        writers[name](output)
        assert output.stat().st_mtime > 0
        assert output.read_bytes() == existing_files[name].read_bytes()


def test_codec_is_not_replaced_by_a_different_codec(codec, tmp_path):
    orderless.save(codec, tmp_path / "codec")
    other_codec = orderless.ImageCodec().fit([make_portrait(7), make_portrait(8)])
    for replacement in other_codec, orderless.ImageCodec():
        with pytest.raises(OrderlessError, match="this is a codec"):
            orderless.save(replacement, tmp_path / "codec")
    assert orderless.load(tmp_path / "codec").fingerprint_ == codec.fingerprint_


def test_compressed_image_is_not_replaced_by_a_different_one(codec, writers, tmp_path):
    data = codec.compress(make_portrait(6), step=9)
    (tmp_path / "face.olc").write_bytes(data)
    with pytest.raises(OrderlessError, match="may be the only copy"):
        writers["compressed"](tmp_path / "face.olc")
    assert (tmp_path / "face.olc").read_bytes() == data


@pytest.mark.parametrize("name", ["v.paths.csv", "v.npy.partial"])
def test_user_files_with_the_names_of_companion_files_are_kept(name, writers, tmp_path):
    (tmp_path / name).write_text("path\na.jpg\n")
    with pytest.raises(OrderlessError, match=f"{name} exists already"):
        writers["npy"](tmp_path / "v.npy")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["path\na.jpg\n"]


@pytest.mark.parametrize("suffix", [".npy", ".csv"])
def test_file_created_concurrently_is_kept(suffix, model, photos, tmp_path):
    output = tmp_path / f"vectors{suffix}"

    def create_output(title, total):
        output.write_text("precious")
        return nullcontext(lambda count: None)

    with orderless.using(progress=create_output), pytest.raises(OrderlessError, match="exists"):
        write_vectors(model.encoder_, orderless.find_images(photos), output)
    assert output.read_text() == "precious"


@posix_only
@pytest.mark.parametrize("name", sorted(VECTOR_WRITERS))
def test_no_open_file_is_deleted_or_renamed(name, writers, tmp_path, monkeypatch):
    """Windows refuses both."""
    touched_names = []

    def refuse_if_open(operation):
        def run_operation(path, *arguments, **options):
            assert str(path) not in [file.path for file in psutil.Process().open_files()]
            touched_names.append(path.name)
            return operation(path, *arguments, **options)

        return run_operation

    for operation_name in "unlink", "replace":
        monkeypatch.setattr(Path, operation_name, refuse_if_open(getattr(Path, operation_name)))
    writers[name](tmp_path / f"v.{name}")
    assert {f"v.{name}.partial", f"v.{name}.partial-keys"} <= set(touched_names)
