"""Time every recipe and command, in process and as a subprocess, on four data sets.

Usage: everything.py [NAME...]
"""

import contextlib
import io
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from measuring import (
    DATA_DIRECTORY,
    ORDERLESS_EXECUTABLE,
    SCENES_DIRECTORY,
    THREAD_COUNT,
    find_mnist_images,
    measure_median_processes,
    measure_process,
    print_table,
    run_benchmarks,
)
from PIL import Image
from workers import measure_call

import orderless
from orderless.cli.commands import app
from orderless.io.images.batches import map_images
from orderless.models.recipes import RECIPES

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
TEMPORARY_ROOT = Path(TEMPORARY_DIRECTORY.name)


def make_output_path(name="output"):
    """Return the path `name` in a new temporary directory."""
    return Path(tempfile.mkdtemp(dir=TEMPORARY_ROOT), name)


def write_dataset(images, labels, suffix):
    """Save `images` with one subdirectory for each label, and return the parent directory."""
    directory = make_output_path()
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (directory / label).mkdir(parents=True, exist_ok=True)
        image.save(directory / label / f"{index}{suffix}", quality=90)
    return directory


def make_mosaic(paths, rng):
    """Tile random photographs. An upscaled one would decode far faster than a camera's file."""
    mosaic = Image.new("RGB", (4000, 3000))
    for row, column in np.ndindex(12, 16):
        tile = Image.open(rng.choice(paths)).resize((250, 250))
        mosaic.paste(tile, (250 * column, 250 * row))
    return mosaic


@cache
def prepare_datasets():
    """Return the directory of each data set, by column title."""
    rng = np.random.default_rng(0)
    scene_paths, scene_labels = orderless.read_dataset(SCENES_DIRECTORY / "train")
    subset_images = map(Image.open, scene_paths[:300:20])
    subset_labels = scene_labels[:300:20]
    digits, digit_labels = orderless.read_dataset(find_mnist_images("train"))
    digit_images = map(Image.fromarray, digits[:2000])
    photo_paths = np.array(orderless.find_images(DATA_DIRECTORY / "caltech101"))
    mosaics = (make_mosaic(photo_paths, rng) for _ in range(30))
    return {
        "15 scenes": write_dataset(subset_images, subset_labels, ".jpg"),
        "1,500 scenes": SCENES_DIRECTORY / "train",
        "2,000 of 28 × 28": write_dataset(digit_images, digit_labels[:2000], ".png"),
        "30 of 12 megapixels": write_dataset(mosaics, 2 * subset_labels, ".jpg"),
    }


def run_in_process(*command):
    """Run `command` in this process, whose imports and kernels are loaded; return the seconds."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        seconds, _ = measure_call(app, list(map(str, command)), standalone_mode=False)
    return seconds


def measure_command(name, make_command, directories):
    """Return a table row with the times of `make_command(directory)` for each directory."""
    run_in_process(*make_command(directories[0]))  # Warm-up: load the kernels.
    cells = []
    for directory in directories:
        in_process_seconds = run_in_process(*make_command(directory))
        subprocess_seconds = measure_process(ORDERLESS_EXECUTABLE, *make_command(directory)).seconds
        cells.append(f"{in_process_seconds:.2f} / {subprocess_seconds:.1f}")
    return f"`{name}`", *cells


@cache
def build_output(*command):
    """Run `command` once, and return the path of its output."""
    output_path = make_output_path()
    run_in_process(*command, "-o", output_path)
    return output_path


@cache
def build_index(directory):
    index_path = make_output_path()
    run_in_process("index", "add", index_path, directory)
    return index_path


@cache
def write_codec_dataset(directory):
    """Copy a data set as greyscale PNG files of equal size, and return the new directory."""
    paths, labels = orderless.read_dataset(directory)
    size = Image.open(paths[0]).size
    images = (Image.open(path).convert("L").resize(size) for path in paths)
    return write_dataset(images, labels, ".png")


def make_train_command(recipe, directory):
    return "train", directory, "-o", make_output_path(), "--recipe", recipe


def make_encode_command(directory):
    model_path = build_output("train", directory)
    return "encode", model_path, directory, "-o", TEMPORARY_ROOT / "vectors.npy"


def make_explain_command(directory):
    model_path = build_output("train", directory)
    image_path = orderless.find_images(directory)[0]
    return "explain", model_path, image_path, "-o", make_output_path("explanation.png")


def make_compress_command(directory):
    codec_path = build_output("codec", "train", directory)
    return "codec", "compress", codec_path, directory, "--psnr", 32


def make_decompress_command(directory):
    codec_path = build_output("codec", "train", directory)
    compressed_directory = build_output(*make_compress_command(directory))
    return "codec", "decompress", codec_path, compressed_directory, "-o", make_output_path()


COMMAND_FACTORIES = {
    "predict": lambda directory: ("predict", build_output("train", directory), directory),
    "encode": make_encode_command,
    "explain": make_explain_command,
    "info": lambda directory: ("info", build_output("train", directory)),
    "evaluate": lambda directory: ("evaluate", directory, "--folds", 2),
    "vocabulary": lambda directory: ("vocabulary", directory, "-o", make_output_path()),
    "index add": lambda directory: ("index", "add", make_output_path(), directory),
    "search": lambda directory: ("search", build_index(directory), directory),
    "pairs": lambda directory: ("pairs", directory, "-o", make_output_path()),
    "duplicates": lambda directory: ("duplicates", directory),
}
CODEC_COMMAND_FACTORIES = {
    "codec train": lambda directory: ("codec", "train", directory, "-o", make_output_path()),
    "codec compress": lambda directory: (
        *make_compress_command(directory),
        "-o",
        make_output_path(),
    ),
    "codec decompress": make_decompress_command,
}


def measure_recipes():
    datasets = prepare_datasets()
    directories = list(datasets.values())
    rows = (
        measure_command(recipe, partial(make_train_command, recipe), directories)
        for recipe in RECIPES
    )
    print_table("Seconds to train: Python / shell", ("recipe", *datasets), rows)


def measure_decoding(directory):
    """Return the seconds to decode all images in `directory`: a lower bound for any command."""
    reader = orderless.ImageReader(min_pixels=1, max_pixels=512 * 512)
    seconds, _ = measure_call(list, map_images(reader.read, orderless.find_images(directory)))
    return seconds


def measure_commands():
    datasets = prepare_datasets()
    directories = list(datasets.values())

    def generate_rows():
        yield "decoding alone", *(f"{measure_decoding(directory):.2f}" for directory in directories)
        for name, make_command in COMMAND_FACTORIES.items():
            yield measure_command(name, make_command, directories)
        codec_directories = [write_codec_dataset(directory) for directory in directories[:-1]]
        for name, make_command in CODEC_COMMAND_FACTORIES.items():
            yield *measure_command(name, make_command, codec_directories), "too large"

    print_table("Seconds: Python / shell", ("command", *datasets), generate_rows())


def measure_short_commands():
    directory = SCENES_DIRECTORY / "train"
    photo_path = orderless.find_images(DATA_DIRECTORY / "covers" / "queries")[0]
    model_path = build_output("train", directory)
    index_path = build_index(directory)
    arguments_by_name = {
        "`--help`": ("--help",),
        "`predict`, one photo": ("predict", model_path, photo_path),
        "`search`, one photo": ("search", index_path, photo_path),
        "`index add`, with nothing new": ("index", "add", index_path, directory),
        "`demo`": ("demo",),
    }
    baseline_command = sys.executable, "-c", "import numba, sklearn.base"
    commands = [(ORDERLESS_EXECUTABLE, *arguments) for arguments in arguments_by_name.values()]
    names = ["importing scikit-learn and Numba alone", *arguments_by_name]
    measurements = measure_median_processes(baseline_command, *commands)
    names.append("`demo`, compiling its kernels")
    measurements.append(
        measure_process(ORDERLESS_EXECUTABLE, "demo", NUMBA_CACHE_DIR=make_output_path())
    )
    rows = (
        (name, f"{measurement.seconds:.2f} s", f"{measurement.megabytes:.0f} MB")
        for name, measurement in zip(names, measurements, strict=True)
    )
    print_table("Brief commands", ("command", "time", "memory"), rows)


BENCHMARKS = {
    "brief": measure_short_commands,
    "recipes": measure_recipes,
    "commands": measure_commands,
}

if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(BENCHMARKS)
