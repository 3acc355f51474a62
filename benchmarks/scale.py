"""Measure each command on 4,500 and 45,000 images, with threads and on a cluster.

Usage: scale.py [NAME...]
"""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from distributed import Client
from measuring import (
    ORDERLESS_EXECUTABLE,
    SCENES_DIRECTORY,
    THREAD_COUNT,
    measure_process,
    print_table,
    run_benchmarks,
)
from PIL import Image

import orderless

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
TEMPORARY_ROOT = Path(TEMPORARY_DIRECTORY.name)
WARM_UP_IMAGE_COUNT = 600
SMALL_IMAGE_COUNT = 4500
LARGE_IMAGE_COUNT = 45_000
CROP_SIZE = 128
CROPS_PER_SCENE = 10


@cache
def write_dataset(image_count):
    """Write random crops, and return their directory. The overlap rate is equal at any size."""
    scene_paths = orderless.find_images(SCENES_DIRECTORY)
    rng = np.random.default_rng(0)
    dataset_directory = TEMPORARY_ROOT / str(image_count)
    for start in range(0, image_count, CROPS_PER_SCENE):
        path = scene_paths[start * len(scene_paths) // image_count]
        image = Image.open(path)
        class_directory = dataset_directory / Path(path).parent.name
        class_directory.mkdir(parents=True, exist_ok=True)
        for index in range(start, start + CROPS_PER_SCENE):
            left, top = rng.integers(np.subtract(image.size, CROP_SIZE)).tolist()
            crop = image.crop((left, top, left + CROP_SIZE, top + CROP_SIZE))
            crop.save(class_directory / f"{index}.jpg", quality=90)
    return dataset_directory


def make_output_path():
    """Return an unused path in a new temporary directory."""
    return Path(tempfile.mkdtemp(dir=TEMPORARY_ROOT), "output")


@cache
def build_output(*command):
    """Run `command` once, and return the path of its output."""
    output_path = make_output_path()
    measure_process(ORDERLESS_EXECUTABLE, *command, "-o", output_path)
    return output_path


def build_model():
    return build_output("train", write_dataset(SMALL_IMAGE_COUNT), "--recipe", "spm")


@cache
def build_index():
    index_path = make_output_path()
    directory = write_dataset(WARM_UP_IMAGE_COUNT)
    measure_process(ORDERLESS_EXECUTABLE, "index", "add", index_path, directory)
    return index_path


def build_codec():
    return build_output("codec", "train", write_dataset(WARM_UP_IMAGE_COUNT))


def make_encode_command(directory):
    return "encode", build_model(), directory, "-o", TEMPORARY_ROOT / "vectors.npy"


def make_compress_command(directory):
    return "codec", "compress", build_codec(), directory, "--step", 16


def make_decompress_command(directory):
    compressed_directory = build_output(*make_compress_command(directory))
    return "codec", "decompress", build_codec(), compressed_directory, "-o", make_output_path()


COMMAND_FACTORIES = {
    "encode": make_encode_command,
    "predict": lambda directory: ("predict", build_model(), directory),
    "train": lambda directory: ("train", directory, "-o", make_output_path()),
    "evaluate": lambda directory: ("evaluate", directory, "--train-per-class", 20),
    "vocabulary": lambda directory: ("vocabulary", directory, "-o", make_output_path()),
    "index add": lambda directory: ("index", "add", make_output_path(), directory),
    "search": lambda directory: ("search", build_index(), directory),
    "pairs": lambda directory: ("pairs", directory, "-o", make_output_path()),
    "codec train": lambda directory: ("codec", "train", directory, "-o", make_output_path()),
    "codec compress": lambda directory: (
        *make_compress_command(directory),
        "-o",
        make_output_path(),
    ),
    "codec decompress": make_decompress_command,
}


@cache
def measure_command(name, image_count, *options):
    command = COMMAND_FACTORIES[name](write_dataset(image_count))
    return measure_process(ORDERLESS_EXECUTABLE, *command, *options)


def format_measurement(measurement):
    return f"{measurement.seconds:.0f} s, {measurement.megabytes:,.0f} MB"


def measure_scaling(name):
    measure_command(name, WARM_UP_IMAGE_COUNT)  # Warm-up: compile the kernels.
    small_run = measure_command(name, SMALL_IMAGE_COUNT)
    large_run = measure_command(name, LARGE_IMAGE_COUNT)
    ratio = large_run.seconds / small_run.seconds
    row = f"`{name}`", format_measurement(small_run), format_measurement(large_run), f"{ratio:.1f}×"
    header = "command", f"{SMALL_IMAGE_COUNT:,} images", f"{LARGE_IMAGE_COUNT:,} images", "time"
    print_table(name, header, [row])


def measure_peak_training_memory():
    """Train at the sizes where both the vectors and the classifier's matrix reach their limits."""
    rows = (
        (f"{image_count:,}", format_measurement(measure_command("train", image_count)))
        for image_count in (10_000, 50_000)
    )
    print_table("Training at its largest", ("images", "`train`"), rows)


def measure_scene_training():
    """Train on uncropped scenes, few enough for the longest vectors within the memory budget."""
    paths = map(Path, orderless.find_images(SCENES_DIRECTORY))
    lines = [f"{path.resolve()},{path.parent.name}\n" for path in paths]
    labels_path = make_output_path().with_suffix(".csv")
    labels_path.write_text("path,label\n" + "".join(lines))
    measurement = measure_process(
        ORDERLESS_EXECUTABLE, "train", labels_path, "-o", make_output_path()
    )
    row = "4,485", format_measurement(measurement)
    print_table("Training on whole scenes", ("images", "`train`"), [row])


def compare_command_on_cluster(name, scheduler_address):
    options = "--scheduler", scheduler_address
    measure_command(name, WARM_UP_IMAGE_COUNT, *options)  # Warm-up: load the workers' kernels.
    local_seconds = measure_command(name, LARGE_IMAGE_COUNT).seconds
    cluster_seconds = measure_command(name, LARGE_IMAGE_COUNT, *options).seconds
    overhead = cluster_seconds / local_seconds - 1
    return f"`{name}`", f"{local_seconds:.0f} s", f"{cluster_seconds:.0f} s", f"{overhead:+.0%}"


def measure_cluster_overhead():
    """Compare threads with a scheduler and one worker per core on the loopback interface."""
    scheduler_file = TEMPORARY_ROOT / "scheduler.json"
    dask_command = sys.executable, "-m", "dask"
    network_options = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"
    options = "--scheduler-file", scheduler_file, *network_options
    scheduler_command = *dask_command, "scheduler", *options, "--port", "0"
    worker_command = *dask_command, "worker", *options, "--nthreads", "1", "--no-nanny"
    commands = [scheduler_command, *[worker_command] * THREAD_COUNT]
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for command in commands]
    try:
        with Client(scheduler_file=str(scheduler_file)) as client:
            client.wait_for_workers(THREAD_COUNT)
            rows = (
                compare_command_on_cluster(name, client.scheduler.address)
                for name in ("encode", "predict", "train", "evaluate", "index add")
            )
            print_table("A cluster", ("command", "threads", "cluster", "overhead"), rows)
    finally:
        for process in processes:
            process.kill()


BENCHMARKS = {
    **{name.replace(" ", "_"): partial(measure_scaling, name) for name in COMMAND_FACTORIES},
    "memory": measure_peak_training_memory,
    "scenes": measure_scene_training,
    "cluster": measure_cluster_overhead,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS)
