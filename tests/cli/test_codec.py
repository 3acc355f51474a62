"""The commands of `orderless codec`, as real processes."""

import json

import numpy as np
import pytest
from PIL import Image
from support import make_portrait, run_cli, write_image

import orderless


@pytest.fixture
def directory(tmp_path):
    """Return a directory with three images in `faces`, and their codec in `m`."""
    for seed, name in enumerate(["a.png", "b.bmp", "deep/c.v2.tif"]):
        write_image(tmp_path / "faces" / name, make_portrait(seed))
    codec = orderless.ImageCodec().fit(orderless.find_images(tmp_path / "faces"))
    orderless.save(codec, tmp_path / "m")
    return tmp_path


def run_codec(directory, arguments, *, status=0):
    return run_cli("codec", *arguments.split(), cwd=directory, status=status)


def test_directory_round_trip_continues_after_bad_image(directory):
    write_image(directory / "faces" / "odd.png", make_portrait(9).T)
    process = run_codec(directory, "train faces -o m --replace", status=1)
    assert "odd.png: it is 45×38" in process.stderr
    process = run_codec(directory, "train faces -o m --replace --skip-bad --json")
    assert json.loads(process.stdout)["images"] == 3

    compression = run_codec(directory, "compress m faces -o packed --psnr 35 --json", status=1)
    assert "odd.png" in compression.stderr
    (directory / "packed" / "odd.olc").touch()
    decompression = run_codec(directory, "decompress m packed -o decoded --skip-bad")
    assert "skipped packed" in decompression.stderr

    records = list(map(json.loads, compression.stdout.splitlines()))
    for record, name in zip(records, ["a.png", "b.png", "deep/c.v2.png"], strict=True):
        assert record["bytes"] == (directory / record["output"]).stat().st_size
        original = 255 * orderless.read_image(directory / record["path"])
        decoded = 255 * orderless.read_image(directory / "decoded" / name)
        assert 35 <= orderless.psnr(original, decoded) == pytest.approx(record["psnr"], abs=1e-3)


def test_codec_commands_do_not_overwrite_originals(directory):
    def get_error(arguments, status=1):
        return run_codec(directory, arguments, status=status).stderr

    run_codec(directory, "compress m faces -o packed --size 80")
    assert "exists" in get_error("compress m faces -o packed --step 9")
    assert "exists already" in get_error("decompress m packed -o faces")
    assert "exists" in get_error("decompress m packed/b.olc -o faces/a.png")
    assert "exists" in get_error("train faces -o m --seed 1")
    for stem in "ab":
        run_codec(directory, f"decompress m packed/{stem}.olc -o copy.png")
    message = get_error("compress m faces/b.bmp -o faces/a.png --step 9 --replace", status=2)
    assert "an image's name" in message
    np.testing.assert_array_equal(Image.open(directory / "faces/a.png"), make_portrait(0))
    write_image(directory / "faces" / "a.tif", make_portrait(5))
    assert "would both become" in get_error("compress m faces -o packed --step 9")


def test_invalid_input_gives_error_and_no_output(directory, model_file):
    data = orderless.load(directory / "m").compress(make_portrait(7), step=9)
    (directory / "truncated").write_bytes(data[:-1])
    process = run_codec(directory, "decompress m truncated -o x.png", status=1)
    assert "truncated: damaged or truncated" in process.stderr
    arguments = ["codec", "decompress", model_file, "truncated", "-o", "x.png"]
    assert "no trained ImageCodec" in run_cli(*arguments, cwd=directory, status=1).stderr
    assert "exactly one" in run_codec(directory, "compress m faces -o x", status=2).stderr
    assert not (directory / "x.png").exists()


@pytest.mark.parametrize(
    "command",
    ["codec compress m faces/a.png --step 9 -o", "train photos -o", "pairs faces -o"],
)
def test_commands_do_not_overwrite_codec(directory, photos, command):
    codec_bytes = (directory / "m").read_bytes()
    codec_path = directory / "other.model"
    codec_path.write_bytes(codec_bytes)
    process = run_cli(*command.split(), codec_path, cwd=directory, status=1)
    assert "this is a codec" in process.stderr
    assert codec_path.read_bytes() == codec_bytes


def test_write_failure_aborts_with_one_message(directory):
    (directory / "packed" / "a.olc").mkdir(parents=True)
    process = run_codec(directory, "compress m faces -o packed --step 9 --skip-bad", status=1)
    assert process.stderr.count("error:") == process.stderr.count("a.olc: cannot write here") == 1
