"""Measure `match` and `pairs` against COLMAP's exhaustive matching, and QuickSIFT against OpenCV.

Usage: matching.py [NAME...]

`time-SET`, `scale` and `sift-time` need a quiet machine. The others measure quality and memory.
`ORDERLESS_PEER_CACHE` may name a directory that keeps COLMAP's databases and models between runs;
the timed benchmarks never use it.
"""

import json
import os
import sqlite3
import statistics
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import colmap
import cv2
import numpy as np
from measuring import (
    DATA_DIRECTORY,
    ORDERLESS_EXECUTABLE,
    THREAD_COUNT,
    measure_median_processes,
    measure_median_seconds,
    measure_process,
    print_table,
    run_benchmarks,
)
from PIL import Image
from scipy.spatial.distance import cdist
from workers import measure_call

import orderless

SET_NAMES = "fountain", "castle", "brighton", "seneca"
DISTRACTOR_DIRECTORIES = "scenes15", "caltech101", "flowers17", "eurosat"
SEEDS = range(3)
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
SCRATCH_DIRECTORY = Path(TEMPORARY_DIRECTORY.name)
PEER_DIRECTORY = Path(os.environ.get("ORDERLESS_PEER_CACHE", SCRATCH_DIRECTORY))
MIN_STRONG_INLIERS = 100
MAX_MEDIAN_ERROR = 4
"""A pair contradicts the survey if its median Sampson error exceeds this many pixels."""
SIFT_FEATURE_COUNT = 1000
MAX_KEYPOINT_ERROR = 2.5


def get_image_directory(set_name):
    return DATA_DIRECTORY / "sfm" / set_name / "images"


def build_match_command(image_directory, database_path):
    options = "-o", database_path, "--threads", THREAD_COUNT
    return ORDERLESS_EXECUTABLE, "match", image_directory, *options


def get_our_database(set_name):
    path = SCRATCH_DIRECTORY / f"orderless-{set_name}.db"
    if not path.exists():
        orderless.match_images(get_image_directory(set_name), path)
    return path


def get_peer_database(set_name):
    path = PEER_DIRECTORY / f"{set_name}.db"
    if not path.exists():
        colmap.match_exhaustively(path, get_image_directory(set_name))
    return path


def get_peer_model(set_name, seed):
    path = PEER_DIRECTORY / f"{set_name}-{seed}.json"
    if not path.exists():
        database_path = get_peer_database(set_name)
        model = colmap.map_database(database_path, get_image_directory(set_name), seed=seed)
        path.write_text(json.dumps(model))
    return colmap.Reconstruction(*json.loads(path.read_text()))


def read_verified_matches(database_path):
    """Return the matched positions of each verified pair, by its sorted names."""
    with closing(sqlite3.connect(database_path)) as connection:
        names = dict(connection.execute("SELECT image_id, name FROM images"))
        positions = {
            names[image_id]: np.frombuffer(data, np.float32).reshape(row_count, -1)[:, :2]
            for image_id, row_count, data in connection.execute(
                "SELECT image_id, rows, data FROM keypoints WHERE rows"
            )
        }
        rows = connection.execute("SELECT pair_id, data FROM two_view_geometries WHERE rows")
        matches = {}
        for pair_id, data in rows:
            columns = np.frombuffer(data, np.uint32).reshape(-1, 2).T
            pair_names = [names[image_id] for image_id in divmod(pair_id, 2**31 - 1)]
            points = {n: positions[n][c] for n, c in zip(pair_names, columns, strict=True)}
            matches[tuple(sorted(points))] = [points[name] for name in sorted(points)]
    return matches


def read_surveyed_cameras(set_name):
    """Return K, the rotation from world to camera, and the centre, by image name."""
    cameras = {}
    for path in (DATA_DIRECTORY / "sfm" / set_name).glob("cameras/*.camera"):
        values = np.array(path.read_text().split(), float)
        with Image.open(get_image_directory(set_name) / path.stem) as image:
            scale = image.width / values[24]
        to_colmap_pixels = np.array([[scale, 0, scale / 2], [0, scale, scale / 2], [0, 0, 1]])
        calibration = to_colmap_pixels @ values[:9].reshape(3, 3)
        cameras[path.stem] = calibration, values[12:21].reshape(3, 3).T, values[21:24]
    return cameras


def compute_centre_error(model, cameras):
    """Return the mean distance in metres from the surveyed centres, after a similarity fit."""
    estimated = np.array(list(model.centres.values()))
    surveyed = np.array([cameras[name][2] for name in model.centres])
    estimated -= estimated.mean(axis=0)
    surveyed -= surveyed.mean(axis=0)
    left, singular_values, right = np.linalg.svd(estimated.T @ surveyed)
    signs = np.array([1, 1, np.linalg.det(left @ right)])
    scale = singular_values @ signs / np.square(estimated).sum()
    return np.linalg.norm(scale * estimated @ (left * signs) @ right - surveyed, axis=1).mean()


def compute_median_error(first_camera, second_camera, first_points, second_points):
    """Return the median Sampson error of matches under the surveyed cameras."""
    first_calibration, first_rotation, first_centre = first_camera
    second_calibration, second_rotation, second_centre = second_camera
    translation = second_rotation @ (first_centre - second_centre)
    essential = np.cross(translation, (second_rotation @ first_rotation.T).T).T
    fundamental = np.linalg.inv(second_calibration).T @ essential @ np.linalg.inv(first_calibration)
    first, second = (np.c_[p, np.ones(len(p))] for p in (first_points, second_points))
    gradients = np.c_[(first @ fundamental.T)[:, :2], (second @ fundamental)[:, :2]]
    residuals = (first @ fundamental.T * second).sum(axis=1)
    return np.median(abs(residuals) / np.linalg.norm(gradients, axis=1))


def compare_time(set_name):
    image_directory = get_image_directory(set_name)
    command = build_match_command(image_directory, SCRATCH_DIRECTORY / "timed.db")
    (measurement,) = measure_median_processes(command, repeat_count=3)
    peer_path = SCRATCH_DIRECTORY / f"timed-{set_name}.db"
    peer_seconds, _ = measure_call(colmap.match_exhaustively, peer_path, image_directory)
    row = (
        set_name,
        f"{peer_seconds:.1f} s",
        f"{measurement.seconds:.2f} s",
        f"{peer_seconds / measurement.seconds:.1f}×",
    )
    print_table("Photos to matches, whole process", ("set", "COLMAP", "orderless", "ratio"), [row])


def compare_models(set_name):
    database_path = get_our_database(set_name)
    map_ours = partial(colmap.map_database, database_path, get_image_directory(set_name))
    cameras = read_surveyed_cameras(set_name)

    def describe_models(name, models):
        errors = [1000 * compute_centre_error(model, cameras) for model in models if cameras]
        return (
            name,
            ", ".join(str(len(model.centres)) for model in models),
            f"{statistics.mean(model.point_count for model in models):,.0f}",
            f"{statistics.mean(model.reprojection_error for model in models):.2f} px",
            f"{statistics.mean(errors):.1f} mm" if errors else "",
        )

    rows = [
        describe_models("COLMAP", [get_peer_model(set_name, seed) for seed in SEEDS]),
        describe_models("orderless", [map_ours(seed=seed) for seed in SEEDS]),
        describe_models("orderless, global mapper", [map_ours(mapper="global")]),
    ]
    header = "matches", "registered", "points", "reprojection error", "centre error"
    print_table(f"Models of {set_name}", header, rows)


def format_recall(pairs, set_name):
    matches = read_verified_matches(get_peer_database(set_name))
    strong_pairs = {pair for pair in matches if len(matches[pair][0]) >= MIN_STRONG_INLIERS}
    return f"{len(strong_pairs.intersection(pairs))} of {len(strong_pairs)}"


def compare_pairs():
    def describe_set(set_name):
        matches = read_verified_matches(get_our_database(set_name))
        peer_matches = read_verified_matches(get_peer_database(set_name))
        cameras = read_surveyed_cameras(set_name)

        def format_contradictions(points_by_pair):
            if not cameras:
                return ""
            count = sum(
                compute_median_error(cameras[first], cameras[second], *points) > MAX_MEDIAN_ERROR
                for (first, second), points in points_by_pair.items()
            )
            return f"{count} of {len(points_by_pair)}"

        recall = format_recall(matches, set_name)
        return set_name, recall, *map(format_contradictions, (matches, peer_matches))

    header = "set", "COLMAP's strong pairs found", "contradicting", "COLMAP's contradicting"
    print_table("Pairs", header, map(describe_set, SET_NAMES))


def measure_recall_among_distractors(distractor_count):
    """Hide the drone photos, as shuffled arrays without EXIF, among unrelated images."""
    set_names = "brighton", "seneca"
    paths = orderless.find_images(map(get_image_directory, set_names))
    images = {Path(path).name: np.asarray(Image.open(path).convert("L")) for path in paths}
    distractors = orderless.find_images(DATA_DIRECTORY / name for name in DISTRACTOR_DIRECTORIES)
    rng = np.random.default_rng(0)
    images |= {path: path for path in rng.permutation(distractors)[:distractor_count].tolist()}
    names = rng.permutation(list(images)).tolist()
    result = orderless.find_pairs([images[name] for name in names])
    pairs = {tuple(sorted(names[index] for index in pair)) for pair in result.pairs}
    rows = [(name, len(images), format_recall(pairs, name)) for name in set_names]
    print_table("Among distractors", ("set", "images", "COLMAP's strong pairs found"), rows)


def write_survey(directory, image_count, size):
    """Write overlapping views along a strip of synthetic texture, with shuffled names."""
    directory.mkdir()
    rng = np.random.default_rng(0)
    width, height = size
    step = width // 4

    def make_tile():
        noise = sum(
            cv2.resize(
                rng.normal(size=(rows, rows // 3)).astype(np.float32),
                (step, height),
                None,
                0,
                0,
                cv2.INTER_CUBIC,
            )
            for rows in (24, 72, 216)
        )
        return (128 + 28 * noise).clip(0, 255).astype(np.uint8)

    tiles = [make_tile() for _ in range(3)]
    for name in rng.permutation(image_count):
        tiles = [*tiles[-3:], make_tile()]
        Image.fromarray(np.hstack(tiles)).convert("RGB").save(directory / f"{name}.jpg", quality=90)
    return directory


def measure_scaling(size, image_counts):
    def measure_count(image_count):
        directory = write_survey(SCRATCH_DIRECTORY / f"{size[0]}-{image_count}", image_count, size)
        process = measure_process(*build_match_command(directory, f"{directory}.db"), "--json")
        record = json.loads(process.output)
        return (
            image_count,
            f"{process.seconds:.1f} s",
            f"{process.megabytes:,.0f} MB",
            f"{record['pairs']} of {3 * image_count - 6}",
            len(record["groups"]),
        )

    header = "images", "time", "memory", "overlapping pairs found", "groups"
    print_table(f"Images of {size[0]} × {size[1]}", header, map(measure_count, image_counts))


def load_sift_images():
    paths = orderless.find_images(DATA_DIRECTORY / "covers" / "queries")[::10]
    return [np.asarray(Image.open(path).convert("L")) for path in paths]


def make_sift_extractors():
    """Return functions from 8-bit pixels to positions, sizes and RootSIFT descriptors."""
    cv2.setNumThreads(1)
    sift = cv2.SIFT.create(nfeatures=SIFT_FEATURE_COUNT, contrastThreshold=0.01)

    def extract_opencv(image):
        keypoints, descriptors = sift.detectAndCompute(image, None)
        descriptors = np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True))
        return cv2.KeyPoint.convert(keypoints), np.array([k.size for k in keypoints]), descriptors

    def extract_quick(image):
        features = orderless.QuickSIFT(SIFT_FEATURE_COUNT).describe(image.astype(np.float32))
        return features.positions, features.sizes, features.descriptors

    return {"OpenCV's SIFT": extract_opencv, "QuickSIFT": extract_quick}


def measure_repeatability(extract, image, rng):
    """Return the feature count, and the fractions that are repeated and matched after a warp."""
    height, width = image.shape
    centre = np.array([width, height]) / 2
    scale = 2 ** rng.uniform(-0.5, 0.5)
    affine = cv2.getRotationMatrix2D(centre, rng.uniform(-45, 45), scale)
    affine[:, :2] = affine[:, :2] @ np.diag([1.1, 1 / 1.1])
    affine[:, 2] = centre - affine[:, :2] @ centre
    warped = cv2.warpAffine(image, affine, (width, height), borderMode=cv2.BORDER_REFLECT)
    noisy = (0.8 * warped + rng.normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8)
    positions, sizes, descriptors = extract(image)
    warped_positions, warped_sizes, warped_descriptors = extract(noisy)
    expected_positions = positions @ affine[:, :2].T + affine[:, 2]
    is_visible = (abs(expected_positions - centre) < centre).all(axis=1)
    has_same_size = abs(np.log2(scale * sizes[:, None] / warped_sizes)) < 0.5
    is_same = has_same_size & (cdist(expected_positions, warped_positions) < MAX_KEYPOINT_ERROR)
    nearest = (descriptors @ warped_descriptors.T).argmax(axis=1)
    is_matched = is_same[np.arange(len(nearest)), nearest]
    return len(positions), is_same.any(axis=1)[is_visible].mean(), is_matched[is_visible].mean()


def compare_sift_quality():
    def describe_extractor(name, extract):
        rng = np.random.default_rng(0)
        results = [measure_repeatability(extract, image, rng) for image in load_sift_images()]
        count, repeated, matched = np.mean(results, axis=0)
        return name, f"{count:,.0f}", f"{repeated:.1%}", f"{matched:.1%}"

    rows = [describe_extractor(*item) for item in make_sift_extractors().items()]
    print_table("Keypoints", ("extractor", "features", "repeated", "matched"), rows)


def compare_sift_time():
    images = load_sift_images()
    cv2.setNumThreads(1)
    sift = cv2.SIFT.create(nfeatures=SIFT_FEATURE_COUNT, contrastThreshold=0.01)
    quick_sift = orderless.QuickSIFT(SIFT_FEATURE_COUNT)
    with orderless.using(threads=1):
        opencv_seconds, quick_seconds = measure_median_seconds(
            lambda: [sift.detectAndCompute(image, None) for image in images],
            partial(quick_sift.transform, images),
        )
    milliseconds = [f"{1000 * s / len(images):.1f} ms" for s in (opencv_seconds, quick_seconds)]
    row = *milliseconds, f"{opencv_seconds / quick_seconds:.1f}×"
    print_table("1,000 keypoints, on one thread", ("OpenCV's SIFT", "QuickSIFT", "ratio"), [row])


BENCHMARKS = {
    **{f"time-{name}": partial(compare_time, name) for name in SET_NAMES},
    **{f"models-{name}": partial(compare_models, name) for name in SET_NAMES},
    "pairs": compare_pairs,
    "among-1000": partial(measure_recall_among_distractors, 1000),
    "among-11000": partial(measure_recall_among_distractors, 11_000),
    "large-photos": partial(measure_scaling, size=(4000, 3000), image_counts=[60]),
    "scale": partial(measure_scaling, size=(400, 300), image_counts=(100, 1000)),
    "sift-quality": compare_sift_quality,
    "sift-time": compare_sift_time,
}

if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(BENCHMARKS)
