"""Each command applies the overwrite rule before its work, and tolerates broken streams."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, make_portrait, posix_only, run_cli, run_process, write_image

import orderless


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train photos --recipe spm --set n_words=9 -o", "index.sqlite"),
        ("vocabulary photos --set n_words=9 -o", "photo.jpg"),
        ("encode MODEL photos -o", "labels.csv"),
        ("explain MODEL photos/down/0.png -o", "figure.png"),
        ("evaluate photos --recipe spm --set n_words=9 --folds 2 --report", "page.html"),
        ("evaluate photos --recipe spm --set n_words=9 --folds 2 --predictions", "labels.csv"),
        ("search library photos/down/0.png --report", "page.html"),
        ("pairs photos -o", "notes.txt"),
        ("codec train faces -o", "notes"),
    ],
)
def test_user_file_is_overwritten_only_with_replace(command, name, photos, model_file, tmp_path):
    arguments = [model_file if token == "MODEL" else token for token in command.split()]
    orderless.ImageIndex(tmp_path / "library")
    for seed in range(2):
        write_image(tmp_path / "faces" / f"{seed}.png", make_portrait(seed))
    (tmp_path / name).write_text("user data")
    # These files cause a different error if images are read before the output is checked.
    bad_images = [photos / "down" / "empty.png", tmp_path / "faces" / "empty.png"]
    for path in bad_images:
        path.touch()

    process = run_cli(*arguments, name, cwd=tmp_path, status=1)
    assert process.stderr.startswith(f"error: {name} exists already")
    assert (process.stdout, (tmp_path / name).read_text()) == ("", "user data")

    for path in bad_images:
        path.unlink()
    run_cli(*arguments, name, "--replace", cwd=tmp_path)
    assert (tmp_path / name).read_bytes() != b"user data"


def test_replace_never_overwrites_an_input(photos):
    image_path = photos / "down" / "0.png"
    process = run_cli("train", photos, "-o", image_path, "--replace", status=1)
    assert "one of the inputs" in process.stderr


def run_with_broken_pipe(stream_name, *arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream_name: write_end}
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    try:
        return subprocess.run([*COMMAND, *arguments], text=True, env=environment, **streams)
    finally:
        os.close(write_end)


@posix_only
@pytest.mark.parametrize("repeat_count", [1, 30])
def test_broken_stdout_terminates_predict_without_message(repeat_count, model_file, photos):
    process = run_with_broken_pipe("stdout", "predict", model_file, *[photos] * repeat_count)
    assert (process.returncode, process.stderr) == (141, "")


@posix_only
def test_broken_stdout_does_not_prevent_report(photos, tmp_path):
    report = tmp_path / "report.html"
    options = "--recipe=spm", "--set=n_words=9", "--folds=2", "--report", report
    process = run_with_broken_pipe("stdout", "evaluate", photos, *options)
    assert process.returncode == 141
    assert process.stderr.splitlines()[1:] == [f"Wrote {report}."]
    assert "Confusion matrix" in report.read_text("utf-8")


@posix_only
def test_broken_or_closed_stderr_does_not_affect_stdout(model_file, photos):
    (photos / "across" / "0-empty.png").touch()
    arguments = "predict", model_file, photos, "--skip-bad"
    expected = run_cli(*arguments).stdout
    process = run_with_broken_pipe("stderr", *arguments)
    assert (process.returncode, process.stdout) == (0, expected)
    assert run_process("sh", "-c", '"$@" 2>&-', "sh", *COMMAND, *arguments).stdout == expected


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(("redirection", "cause"), [(">&-", "closed"), (">/dev/full", "No space")])
def test_unwritable_stdout_is_an_error(redirection, cause, model_file, photos):
    command = *COMMAND, "predict", model_file, photos
    process = run_process("sh", "-c", f'"$@" {redirection}', "sh", *command, status=1)
    assert re.fullmatch(f"error: stdout: .*{cause}.*\n", process.stderr)
