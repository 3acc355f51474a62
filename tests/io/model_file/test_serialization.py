import hashlib
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy
from sklearn.svm import SVC
from support import ROOT, posix_only

import orderless
from orderless import ModelFileError, load, save


def write_tree(path, tree, version=1):
    """Write a file with a valid checksum, as the format's documentation describes."""
    data = safetensors.numpy.save({}, {"orderless": f"{version} {'0' * 64} {tree}"})
    checksum = hashlib.sha256(data.replace(b"0" * 64, b"")).hexdigest()
    path.write_bytes(data.replace(b"0" * 64, checksum.encode()))
    return path


def test_file_is_safetensors_and_round_trips_byte_for_byte(model_file, tmp_path):
    assert safetensors.numpy.load_file(model_file)
    save(load(model_file), tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == model_file.read_bytes()


@pytest.mark.parametrize(
    "classes", [["007", "NA"], [3, -1], [True, False], np.array(["ü", "b"], object)]
)
def test_labels_keep_their_type(classes, tmp_path):
    svm = orderless.KernelSVM().fit(np.eye(2), classes)
    save(svm, tmp_path / "svm")
    predicted = load(tmp_path / "svm").predict(np.eye(2))
    assert (predicted.tolist(), predicted.dtype) == (list(classes), svm.classes_.dtype)


def test_transposed_array_round_trips(tmp_path):
    words = np.arange(6.0).reshape(2, 3).T
    save(orderless.HardCoder(words), tmp_path / "coder")
    np.testing.assert_array_equal(load(tmp_path / "coder").vocabulary, words)


def test_any_flipped_bit_or_truncation_is_detected(tmp_path):
    path = tmp_path / "small.model"
    save(orderless.KMeansVocabulary(2).fit(np.eye(3)), path)
    data = path.read_bytes()
    for offset in range(len(data)):
        for damaged in (
            data[:offset],
            data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :],
        ):
            path.write_bytes(damaged)
            with pytest.raises(ModelFileError, match=r"small\.model.*(damaged|newer)"):
                load(path)


@pytest.mark.parametrize(
    "content", [pickle.dumps(SVC()), safetensors.numpy.save({"a": np.ones(2)})]
)
def test_files_of_other_formats_are_rejected(content, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(ModelFileError, match="not an orderless model"):
        load(tmp_path / "file")


@pytest.mark.parametrize(
    ("tree", "version", "cause"),
    [
        ("null", 3, "newer orderless"),
        ('{"class": "subprocess.Popen", "params": {}, "learned": {}}', 1, "does not know"),
        ('{"class": "DenseSIFT", "params": {"x": 1}, "learned": {}}', 1, "malformed"),
        ('{"stage": "extractor/dense", "parameters": {}, "state": {"x": 1}}', 2, "malformed"),
        ('{"class": "ImageEncoder", "params": {}, "learned": {"x_": 1}}', 1, "malformed"),
        ('{"class": "AdaptiveEncoder", "params": {}, "learned": {"x_": 1}}', 1, "malformed"),
        ('{"array": "absent"}', 1, "malformed"),
        ("[1, 2]", 1, "malformed"),
    ],
)
def test_malformed_tree_with_a_valid_checksum_is_rejected(tree, version, cause, tmp_path):
    with pytest.raises(ModelFileError, match=cause):
        load(write_tree(tmp_path / "file", tree, version))


def test_unlisted_classes_are_not_saved(tmp_path):
    with pytest.raises(ModelFileError, match="SVC"):
        save(orderless.recipe("spm", classifier=SVC()), tmp_path / "file")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_failed_write_preserves_the_old_file(error, model, tmp_path, monkeypatch):
    def raise_fault(_):
        raise error

    (tmp_path / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_fault)
    with pytest.raises(type(error)):
        save(model, tmp_path / "file", replace=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix_only
def test_save_preserves_permissions_and_symbolic_links(model, tmp_path):
    plain, file, link = (tmp_path / name for name in ("plain", "file", "link"))
    plain.touch()
    save(model, file)
    assert file.stat().st_mode == plain.stat().st_mode
    file.chmod(0o600)
    link.symlink_to(file)
    save(model, link)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize("name", ["auto", "spm"])
def test_format_1_models_give_their_stored_decisions(name, held_out):
    model = load(ROOT / "tests" / "golden" / f"{name}.model")
    expected = np.loadtxt(ROOT / "tests" / "golden" / f"{name}.txt")
    np.testing.assert_allclose(model.decision_function(held_out[0]), expected, atol=0.02)
    assert model.predict(held_out[0]).tolist() == held_out[1]
