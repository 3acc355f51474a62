"""The precision, recall and whole-process time of `duplicates`, beside ImageHash and imagededup.

uv makes each peer's environment. Every tool prints groups as JSON lines, and a group counts as all
its pairs. Precision is a lower bound: the data sets contain copies of their own, which count as
errors. The detector's thresholds were chosen on other images than those that are edited here.
"""

import json
import sys
import tempfile
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from measuring import (
    DATA_DIRECTORY,
    ORDERLESS_EXECUTABLE,
    THREAD_COUNT,
    measure_process,
    print_table,
    run_benchmarks,
)
from PIL import Image
from workers import measure_call

import orderless

SCALE_SIZES = 4500, 45_000
CROP_SIDE = 128
CROPS_PER_SCENE = 10
MIN_CROP_OVERLAP = 0.6
JPEG_QUALITY = 90
EVALUATIONS = ("scenes15", "auto"), ("eurosat", "auto"), ("kather", "auto"), ("scenes15", "spm")


def make_peer_command(name, *arguments):
    script = Path(__file__).with_name(f"duplicates_{name}.py")
    return lambda directory: ("uv", "run", "--quiet", "--script", script, directory, *arguments)


def make_orderless_command(directory):
    options = "--json", "--threads", THREAD_COUNT
    return sys.executable, "-m", "orderless", "duplicates", directory, *options


TOOLS = {
    "orderless": make_orderless_command,
    "ImageHash pHash, 1 process": make_peer_command("imagehash", 1),
    f"ImageHash pHash, {THREAD_COUNT} processes": make_peer_command("imagehash", THREAD_COUNT),
    "imagededup PHash": make_peer_command("imagededup", THREAD_COUNT, "PHash"),
}
EDIT_TOOLS = TOOLS | {"imagededup DHash": make_peer_command("imagededup", THREAD_COUNT, "DHash")}


def crop_randomly(image, area_fraction, rng):
    size = np.multiply(image.size, area_fraction**0.5).round().astype(int)
    corner = rng.integers(image.size - size + 1)
    return image.crop(np.append(corner, corner + size).tolist())


EDITS = {
    "half size": lambda image, rng: image.reduce(2),
    "quality 30": lambda image, rng: image,
    "60% of the area": lambda image, rng: crop_randomly(image, 0.6, rng),
    "40% of the area": lambda image, rng: crop_randomly(image, 0.4, rng),
    "25°": lambda image, rng: image.rotate(25, Image.Resampling.BICUBIC),
    "mirror": lambda image, rng: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "flip": lambda image, rng: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM),
}


def write_edited_copies(paths, directory):
    """Write each image and one edit of it. Return the pairs of file stems, by the edit's name.

    The part of a stem before its hyphen identifies the source image.
    """
    rng = np.random.default_rng(0)
    pairs = defaultdict(list)
    for index, path in enumerate(paths):
        name = list(EDITS)[index % len(EDITS)]
        original = f"image{index}-0"
        copy = f"image{index}-1"
        Path(directory, f"{original}.jpg").write_bytes(Path(path).read_bytes())
        quality = 30 if name == "quality 30" else JPEG_QUALITY
        EDITS[name](Image.open(path), rng).save(Path(directory, f"{copy}.jpg"), quality=quality)
        pairs[name].append((original, copy))
    return pairs


def write_crops(count, directory):
    """Write the squares of `scale.py`. Return the pairs of stems that overlap by at least 60%."""
    scenes = orderless.find_images(DATA_DIRECTORY / "scenes15")
    rng = np.random.default_rng(0)
    pairs = []
    for first_index in range(0, count, CROPS_PER_SCENE):
        scene_index = first_index * len(scenes) // count
        image = Image.open(scenes[scene_index])
        corners = {}
        for index in range(first_index, first_index + CROPS_PER_SCENE):
            stem = f"scene{scene_index}-{index}"
            corner = corners[stem] = rng.integers(np.subtract(image.size, CROP_SIDE))
            crop = image.crop(np.append(corner, corner + CROP_SIDE).tolist())
            crop.save(Path(directory, f"{stem}.jpg"), quality=JPEG_QUALITY)
        for first, second in combinations(sorted(corners), 2):
            overlap = (1 - abs(corners[first] - corners[second]) / CROP_SIDE).clip(0).prod()
            if overlap >= MIN_CROP_OVERLAP:
                pairs.append((first, second))
    return pairs


def list_groups(measurement):
    return [json.loads(line)["paths"] for line in measurement.output.splitlines()]


def list_pairs(measurement):
    stem_groups = ([Path(path).stem for path in group] for group in list_groups(measurement))
    return {*combinations(sorted(stems), 2) for stems in stem_groups}


def format_precision(pairs):
    is_correct = [first.split("-")[0] == second.split("-")[0] for first, second in pairs]
    return f"{np.mean(is_correct):.1%}"


def format_recall(pairs, expected_pairs):
    return f"{np.mean([pair in pairs for pair in expected_pairs]):.1%}"


def warm_up(commands):
    """Compile the kernels, and create the peers' environments."""
    with tempfile.TemporaryDirectory() as directory:
        write_edited_copies(orderless.find_images(DATA_DIRECTORY / "flowers17")[:7], directory)
        for make_command in commands:
            measure_process(*make_command(directory))


def measure_scenes():
    warm_up(TOOLS.values())
    directory = DATA_DIRECTORY / "scenes15" / "train"
    rows = []
    for name, make_command in TOOLS.items():
        _, median, _ = sorted(measure_process(*make_command(directory)) for _ in range(3))
        pair_count = sum(len(group) * (len(group) - 1) // 2 for group in list_groups(median))
        rows.append((name, f"{median.seconds:.1f} s", f"{median.megabytes:.0f} MB", pair_count))
    print_table("1,500 scenes, median of 3", ("tool", "time", "memory", "pairs"), rows)


def measure_edits():
    warm_up(TOOLS.values())
    paths = [
        *orderless.find_images(DATA_DIRECTORY / "scenes15" / "test")[1::3],
        *orderless.find_images(DATA_DIRECTORY / "flowers17"),
        *orderless.find_images(DATA_DIRECTORY / "covers" / "reference"),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        expected = write_edited_copies(paths, directory)
        for name, make_command in EDIT_TOOLS.items():
            measurement = measure_process(*make_command(directory))
            pairs = list_pairs(measurement)
            recalls = (format_recall(pairs, expected[edit]) for edit in EDITS)
            rows.append((name, f"{measurement.seconds:.1f} s", format_precision(pairs), *recalls))
    title = f"{len(paths):,} images and one edited copy of each"
    print_table(title, ("tool", "time", "precision", *EDITS), rows)


def measure_size(count):
    """Return a row for `count` crops, among which are 280 flowers and an edited copy of each."""
    with tempfile.TemporaryDirectory() as directory:
        overlapping_pairs = write_crops(count, directory)
        flowers = orderless.find_images(DATA_DIRECTORY / "flowers17")[:560:2]
        edited_pairs = [*pairs for pairs in write_edited_copies(flowers, directory).values()]
        measurement = measure_process(*make_orderless_command(directory))
    pairs = list_pairs(measurement)
    # Groups do not chain, so they cannot hold every overlapping pair.
    return (
        f"{count:,}",
        f"{measurement.seconds:.0f} s",
        f"{measurement.megabytes:,.0f} MB",
        format_precision(pairs),
        format_recall(pairs, edited_pairs),
        format_recall(pairs, overlapping_pairs),
    )


def measure_scale():
    warm_up([make_orderless_command])
    header = "crops", "time", "memory", "precision", "edited copies", "overlapping pairs"
    print_table("Growth", header, map(measure_size, SCALE_SIZES))


def measure_tile_grouping():
    """Measure the recall of `group_copies` on small images, which have little texture."""
    rows = []
    for name in "eurosat", "kather":
        paths = orderless.find_images(DATA_DIRECTORY / name / "test")
        with tempfile.TemporaryDirectory() as directory:
            expected = write_edited_copies(paths, directory)
            copies = orderless.find_images(directory)
            stems = (Path(path).stem for path in copies)
            groups = dict(zip(stems, orderless.group_copies(copies), strict=True))
        pairs = {(a, b) for a, b in combinations(sorted(groups), 2) if groups[a] == groups[b]}
        recalls = (format_recall(pairs, expected[edit]) for edit in EDITS)
        rows.append((name, len(paths), format_precision(pairs), *recalls))
    print_table("Copies of tiles", ("data", "images", "precision", *EDITS), rows)


def measure_evaluation_cost():
    """Time `group_copies` against the whole `evaluate` process, which includes it."""
    rows = []
    for name, recipe_name in EVALUATIONS:
        train, test = (DATA_DIRECTORY / name / part for part in ("train", "test"))
        paths = orderless.find_images([train, test])
        orderless.group_copies(paths[:50])
        with orderless.using(threads=THREAD_COUNT):
            seconds, _ = measure_call(orderless.group_copies, paths)
        options = "--test", test, "--recipe", recipe_name, "--threads", THREAD_COUNT
        total = measure_process(ORDERLESS_EXECUTABLE, "evaluate", train, *options).seconds
        rows.append(
            (name, recipe_name, f"{total:.1f} s", f"{seconds:.1f} s", f"{seconds / total:.0%}")
        )
    print_table("Copy detection", ("data", "recipe", "evaluate", "detection", "fraction"), rows)


if __name__ == "__main__":
    run_benchmarks(
        {
            "evaluate": measure_evaluation_cost,
            "tiles": measure_tile_grouping,
            "scenes": measure_scenes,
            "edits": measure_edits,
            "scale": measure_scale,
        }
    )
