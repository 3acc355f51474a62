"""Data loading, timing and table output for all benchmarks."""

import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_info
from workers import measure_call

import orderless

REPOSITORY_ROOT = Path(__file__).parents[1]
DATA_DIRECTORY = Path(os.environ.get("ORDERLESS_DATA", REPOSITORY_ROOT.parent / "shared" / "data"))
SCENES_DIRECTORY = DATA_DIRECTORY / "scenes15"
ORDERLESS_EXECUTABLE = str(Path(sys.executable).with_name("orderless"))
THREAD_COUNT = 2

# A child inherits its parent's peak resident size, so a small process launches the command.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class ProcessMeasurement(NamedTuple):
    """The wall time, memory and standard output of a command. Instances sort by `seconds`."""

    seconds: float
    megabytes: float
    """The peak resident size of the largest single process."""
    output: str


def sample_scene_descriptors(count):
    """Return `count` random dense SIFT descriptors from the training images of 15 Scenes."""
    rng = np.random.default_rng(0)
    extractor = orderless.DenseSIFT(patch_size=16, step=6)
    paths = orderless.find_images(SCENES_DIRECTORY / "train")
    count_per_image = -(-count // len(paths))
    samples = [
        rng.permutation(extractor.extract(path).descriptors)[:count_per_image] for path in paths
    ]
    return rng.permutation(np.concatenate(samples))[:count]


def find_mnist_images(subset):
    """Return the path of the IDX image file of `subset`, which is "train" or "t10k"."""
    return next((DATA_DIRECTORY / "mnist").glob(f"{subset}-images*"))


def measure_median_seconds(*functions, repeat_count=5):
    """Return each function's median time. Calls are interleaved, so drift affects all equally."""
    rounds = [[measure_call(function)[0] for function in functions] for _ in range(repeat_count)]
    return [statistics.median(durations) for durations in zip(*rounds, strict=True)]


def measure_process(*command, **environment):
    """Run `command` with additional `environment` variables; return a `ProcessMeasurement`."""
    arguments = [sys.executable, "-c", _LAUNCHER_SCRIPT, *map(str, command)]
    process = subprocess.run(
        arguments, env=os.environ | environment, capture_output=True, text=True
    )
    if process.returncode:
        raise SystemExit(process.stderr)
    output, _, usage_line = process.stdout.rstrip().rpartition("\n")
    seconds, kibibytes = map(float, usage_line.split())
    return ProcessMeasurement(seconds, kibibytes * 1024 / 1e6, output)


def measure_median_processes(*commands, repeat_count=5):
    """Return each command's measurement with the median time. Runs are interleaved."""
    rounds = [[measure_process(*command) for command in commands] for _ in range(repeat_count)]
    return [sorted(measurements)[repeat_count // 2] for measurements in zip(*rounds, strict=True)]


def print_table(title, header, rows):
    """Print a Markdown table, flushing each row as `rows` yields it."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def run_benchmarks(benchmarks):
    """Call the functions in `benchmarks` whose keys are on the command line, or all of them."""
    selected_names = sys.argv[1:] or list(benchmarks)
    if unknown_names := set(selected_names) - set(benchmarks):
        raise SystemExit(
            f"unknown benchmark: {', '.join(unknown_names)}; choose from {', '.join(benchmarks)}"
        )
    kernels = {info["architecture"] for info in threadpool_info() if "architecture" in info}
    print(f"{platform.machine()}, Python {platform.python_version()}, BLAS kernels {kernels}")
    for name in selected_names:
        benchmarks[name]()
