"""Compare this checkout's speed and results with another installation of orderless.

Usage: python benchmarks/regression.py OTHER_ENVIRONMENT/bin/orderless
"""

import shutil
import sys
import tempfile
from pathlib import Path

from measuring import (
    DATA_DIRECTORY,
    ORDERLESS_EXECUTABLE,
    SCENES_DIRECTORY,
    THREAD_COUNT,
    measure_process,
    print_table,
)

import orderless
from orderless.models.recipes import RECIPES

REPEAT_COUNT = 3
IMAGES_PER_CLASS = 16


def copy_scene_subset(output_directory):
    for class_directory in sorted((SCENES_DIRECTORY / "train").iterdir()):
        (output_directory / class_directory.name).mkdir(parents=True)
        for path in orderless.find_images(class_directory)[:IMAGES_PER_CLASS]:
            shutil.copy(path, output_directory / class_directory.name)
    return output_directory


def list_jobs(scenes):
    """Return each job's arguments by name. `{}` is replaced by the output directory."""
    covers = DATA_DIRECTORY / "covers"
    faces = DATA_DIRECTORY / "faces"
    jobs = {
        f"train {name}": ("train", scenes, "-o", f"{{}}/{name}", "--recipe", name)
        for name in RECIPES
    }
    jobs |= {f"predict {name}": ("predict", f"{{}}/{name}", scenes) for name in RECIPES}
    return jobs | {
        "train auto, 64 × 64 colour": (
            "train",
            DATA_DIRECTORY / "eurosat" / "test",
            "-o",
            "{}/eurosat",
        ),
        "predict auto, 64 × 64 colour": ("predict", "{}/eurosat", DATA_DIRECTORY / "eurosat"),
        "index add": ("index", "add", "{}/index", covers / "reference"),
        "search": ("search", "{}/index", covers / "queries" / "canon"),
        "duplicates": ("duplicates", scenes),
        "codec train": ("codec", "train", faces / "test", "-o", "{}/codec"),
        "codec compress": ("codec", "compress", "{}/codec", faces, "-o", "{}/olc", "--psnr", 34),
    }


def run_job(executable, directory, arguments):
    if arguments[0] == "index":
        shutil.rmtree(directory / "index", ignore_errors=True)
    arguments = [str(argument).replace("{}", str(directory)) for argument in arguments]
    result = measure_process(executable, *arguments, "--threads", THREAD_COUNT)
    return result._replace(output=result.output.replace(str(directory), ""))


def compare_job(installations, arguments):
    """Interleave the installations, and compare minimum times to exclude compilation and noise."""
    rounds = [
        [run_job(executable, directory, arguments) for executable, directory in installations]
        for _ in range(REPEAT_COUNT)
    ]
    other, current = (min(measurements) for measurements in zip(*rounds, strict=True))
    return (
        f"{other.seconds:.2f} s",
        f"{current.seconds:.2f} s",
        f"{current.seconds / other.seconds:.2f}",
        f"{current.megabytes / other.megabytes:.2f}",
        "yes" if current.output == other.output else "no",
    )


def compare_installations(other_executable):
    with tempfile.TemporaryDirectory() as root:
        installations = [
            (other_executable, Path(root, "other")),
            (ORDERLESS_EXECUTABLE, Path(root, "current")),
        ]
        for _, directory in installations:
            directory.mkdir()
        jobs = list_jobs(copy_scene_subset(Path(root, "scenes")))
        header = ("job", "other", "current", "time ratio", "memory ratio", "same output")
        rows = ((name, *compare_job(installations, arguments)) for name, arguments in jobs.items())
        print_table("Whole processes", header, rows)


if __name__ == "__main__":
    compare_installations(sys.argv[1])
