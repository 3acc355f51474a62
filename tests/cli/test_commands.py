"""The classification commands, as real processes."""

import csv
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import (
    ANGLES,
    make_stripes,
    posix_only,
    run_cli,
    run_python,
    write_class_directories,
    write_image,
)

import orderless
from orderless.models.recipes import RECIPE_NAMES

IMPORT_LOG_ENVIRONMENT = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
# Reading an image never returns, so the command is still running when it is interrupted.
BLOCKING_READER_SCRIPT = """
import threading
import orderless
from orderless.cli import main
orderless.ImageReader.read = lambda *args, **kwargs: threading.Event().wait()
main()
"""


def add_bad_images(root):
    (root / "across" / "0-empty.png").touch()
    truncated_path = write_image(root / "down" / "0-truncated.jpg", make_stripes("down", 9))
    truncated_path.write_bytes(truncated_path.read_bytes()[:900])


def has_bad_image_names(text):
    return "0-empty.png" in text and "0-truncated.jpg" in text


def test_help_lists_commands():
    expected_commands = {"demo", "train", "predict", "evaluate", "encode", "info"}
    assert expected_commands <= set(run_cli("--help").stdout.split())


@pytest.mark.parametrize("command", ["train", "vocabulary", "evaluate"])
def test_help_lists_recipes_without_importing_numpy_or_sklearn(command):
    process = run_cli(command, "--help", env=IMPORT_LOG_ENVIRONMENT)
    assert ",".join(RECIPE_NAMES) in "".join(process.stdout.split())
    packages = set(re.findall(r"\| +(\w+)", process.stderr))
    assert "typer" in packages
    assert packages.isdisjoint({"numpy", "sklearn"})


def test_demo_is_accurate_and_leaves_no_files(tmp_path):
    output = run_cli("demo", cwd=tmp_path).stdout
    assert float(re.search(r"mean class accuracy +([\d.]+)%", output)[1]) > 95
    assert "orderless train photos/" in output
    assert not list(tmp_path.iterdir())


def test_trained_model_works_with_info_predict_and_encode(photos, tmp_path):
    (photos / "down").rename(photos / "Größe, <b>")
    model_path = tmp_path / "m"
    query_path = write_image(tmp_path / "neu ü.png", make_stripes("down", 50))
    options = ["--recipe", "spm", "--set", "n_words=20", "--set", "levels=1"]
    assert run_cli("train", photos, "-o", model_path, *options).stdout.startswith("Wrote")
    summary = json.loads(run_cli("info", model_path, "--json").stdout)
    assert summary["classes"] == ["Größe, <b>", "across", "slanted"]
    assert summary["vector_length"] == 100
    assert "format_version  " in run_cli("info", model_path).stdout

    (row,) = csv.DictReader(run_cli("predict", model_path, query_path).stdout.splitlines())
    assert (row["path"], row["label"]) == (str(query_path), "Größe, <b>")
    record = json.loads(run_cli("predict", model_path, query_path, "--json").stdout)
    assert record == row | {"score": float(row["score"]), "novel": json.loads(row["novel"])}

    run_cli("encode", model_path, photos, query_path, "-o", tmp_path / "v.npy")
    assert np.load(tmp_path / "v.npy").shape == (13, 100)


def test_info_prints_each_setting_with_its_stage(tmp_path):
    model_path = tmp_path / "m"
    orderless.save(orderless.recipe("auto"), model_path)
    settings = json.loads(run_cli("info", model_path, "--json").stdout)["settings"]
    text = run_cli("info", model_path).stdout
    assert settings.pop("detect_copies") is True
    assert settings.pop("novel_fraction") == 0.03
    assert "settings\n  detect_copies   True\n  novel_fraction  0.03\n" in text
    expected_assignments = [f"{path.split('.')[-1]}={value}" for path, value in settings.items()]
    assert sorted(re.findall(r"\w+=[\w.-]+", text)) == sorted(expected_assignments)
    fine_channel = r"\n    fine .*\n(      .*\n)*      extractor +MultiscaleSIFT: .*patch_size=8,"
    assert re.search(fine_channel, text)
    lines = text.splitlines()
    assert len(lines) < 60
    assert max(map(len, lines)) <= 100


def test_train_rejects_bad_images_and_skip_bad_gives_identical_model(photos, tmp_path):
    expected_path = tmp_path / "expected"
    model_path = tmp_path / "m"
    run_cli("train", photos, "-o", expected_path, "--threads", 1, "--seed", 3)
    add_bad_images(photos)
    assert has_bad_image_names(run_cli("train", photos, "-o", model_path, status=1).stderr)
    assert not model_path.exists()
    process = run_cli("train", photos, "-o", model_path, "--skip-bad", "--threads", 3, "--seed", 3)
    assert has_bad_image_names(process.stderr)
    assert model_path.read_bytes() == expected_path.read_bytes()


def test_predict_and_encode_continue_after_bad_images(photos, model_file, tmp_path):
    add_bad_images(photos)
    process = run_cli("predict", model_file, photos, "--json", status=1)
    assert run_cli("predict", model_file, photos, "--json", "--skip-bad").stdout == process.stdout
    assert has_bad_image_names(process.stderr)
    labels = [json.loads(line)["label"] for line in process.stdout.splitlines()]
    assert labels == sorted([*ANGLES] * 4)
    output = tmp_path / "v.npz"
    process = run_cli("encode", model_file, photos, "-o", output, "--skip-bad", "--json")
    assert json.loads(process.stdout)["images"] == 12


@pytest.mark.parametrize(
    ("protocol", "expected_count"),
    [(["--folds", 2], 4), (["--train-per-class", 3, "--splits", 2], 2), (["--test", "test"], 5)],
)
def test_evaluate_tests_expected_count_per_class(protocol, expected_count, photos, tmp_path):
    write_class_directories(tmp_path / "test", range(50, 55))
    arguments = "evaluate", photos, *protocol, "--set", "rotation=false", "--json"
    result = json.loads(run_cli(*arguments, cwd=tmp_path).stdout)
    assert result["mean_class_accuracy"] == result["accuracy"] == result["mean_rank"] == 1
    assert result["confusion_matrix"] == (expected_count * np.eye(3)).tolist()


def test_evaluate_reports_bad_training_and_test_images(photos, tmp_path):
    test_directory = write_class_directories(tmp_path / "test", [9])
    (photos / "across" / "0-empty.png").touch()
    (test_directory / "down" / "0-truncated.jpg").touch()
    process = run_cli("evaluate", photos, "--test", test_directory, status=1)
    assert has_bad_image_names(process.stderr)


@pytest.mark.parametrize(
    ("arguments", "status", "expected_message"),
    [
        ("train photos -o m --set n_wrds=9", 2, "Did you mean 'n_words'"),
        ("train photos -o m --set n_words=many", 2, "n_words must be a whole number"),
        ("train photos -o m --set n_words", 2, "KEY=VALUE"),
        ("train photos -o m --recipe spm --set n_words=90000", 1, "descriptors"),
        (f"train photos -o m --recipe spm --set n_samples={10**400}", 2, "from 1 to 1000000"),
        (f"train photos -o m --set megabytes={10**400}", 2, "at most 1e+15"),
        ("train photos -o nowhere/m", 1, "does not exist"),
        ("train photos -o photos/down/0.png", 1, "one of the inputs"),
        ("train . -o m", 1, "two classes"),
        ("vocabulary photos -o m --set selection=csurka", 2, "needs labels"),
        ("vocabulary photos -o m --recipe auto", 2, "recipe auto has no single vocabulary"),
        ("train photos -o m --recipe spm --set transforms=none", 2, "transforms is a stage"),
        ("train photos -o m --set selection=csurka", 2, "has no single vocabulary"),
        ("evaluate photos", 2, "exactly one of"),
        ("predict photos/down/0.png photos", 1, "0.png: not an orderless model"),
        ("info absent", 1, "absent: No such file"),
    ],
)
def test_invalid_arguments_give_error_and_no_output(
    arguments, status, expected_message, photos, tmp_path
):
    process = run_cli(*arguments.split(), status=status, cwd=tmp_path)
    assert expected_message in process.stderr
    assert not process.stdout
    assert list(tmp_path.iterdir()) == [photos]


@posix_only
def test_terminal_shows_progress_and_sigint_preserves_output(photos, tmp_path):
    model_path = tmp_path / "m"
    model_path.write_text("old")
    primary_fd, secondary_fd = os.openpty()
    arguments = ["train", photos, "-o", model_path, "--replace", "--skip-bad", "--threads", "2"]
    command = [sys.executable, "-c", BLOCKING_READER_SCRIPT, *arguments]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=secondary_fd, env=environment) as process:
        try:
            terminal_output = b""
            while b"Checking images" not in terminal_output:
                assert select.select([primary_fd], [], [], 60)[0], terminal_output
                terminal_output += os.read(primary_fd, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
    terminal_output += os.read(primary_fd, 65536)
    os.close(primary_fd)
    os.close(secondary_fd)
    assert b"Interrupted." in terminal_output
    assert b"Traceback" not in terminal_output
    assert model_path.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [model_path, photos]


def test_train_reuses_vocabulary_file(photos, tmp_path):
    vocabulary_path = tmp_path / "words"
    model_path = tmp_path / "m"
    tree_options = ["--set", "vocabulary=tree", "--set", "depth=2"]
    run_cli("vocabulary", photos / "down", "-o", vocabulary_path, *tree_options)
    options = ["--recipe=spm", f"--set=vocabulary={vocabulary_path}"]
    run_cli("train", photos, "-o", model_path, *options, "--set=coder=tree")
    process = run_cli("train", photos, "-o", vocabulary_path, *options, status=1)
    assert "one of the inputs" in process.stderr
    expected_words = orderless.load(vocabulary_path).coder_.words_
    np.testing.assert_array_equal(orderless.load(model_path).encoder_.coder_.words_, expected_words)


def test_train_prints_selection_errors_and_applies_seed(photos, tmp_path):
    options = "--set selection=csurka --set sizes=1,12 --set restarts=2 --set levels=0 --seed 7"
    model_path = tmp_path / "m"
    process = run_cli("train", photos, "-o", model_path, "--recipe=spm", *options.split(), "--json")
    result = json.loads(process.stdout)
    assert result["chosen_size"] == 12
    assert result["validation_errors"]["12 words"] == [0, 0]
    assert orderless.load(model_path).encoder_.random_state == 7


def test_evaluate_prints_equal_error_rate_for_two_classes(photos):
    shutil.rmtree(photos / "down")
    output = run_cli("evaluate", photos, "--train-per-class", 2, "--test-per-class", 1).stdout
    assert "equal-error rate     0.0%" in output
    assert re.search(r"across +1 +\. ", output)


def test_configure_runtime_sets_thread_count():
    script = """
from orderless._runtime.parallel import get_thread_count
from orderless.cli.terminal import configure_runtime
with configure_runtime(threads=5):
    print(get_thread_count())
"""
    assert run_python(script).stdout == "5\n"


def test_predict_does_not_import_scipy_stats(model_file, photos):
    image_path = orderless.find_images(photos)[0]
    process = run_cli("predict", model_file, image_path, env=IMPORT_LOG_ENVIRONMENT)
    assert "sklearn.base" in process.stderr
    assert "scipy.stats" not in process.stderr
