"""Place recognition on Gardens Point, against VLAD over DINOv2-small's patch tokens.

python benchmarks/places.py quality peer keypoints sequence viewpoint speed scale

The index is always `day_right`, whole. The first half of the queries was used for tuning.
"""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from measuring import DATA_DIRECTORY, measure_median_seconds, print_table, run_benchmarks
from workers import call_torch_worker, measure_call

import orderless
from orderless.retrieval.indexing.entries import Entry, Source
from orderless.retrieval.indexing.writer import MAX_IMAGES_PER_COMMIT, IndexWriter
from orderless.retrieval.scoring.inverted_file import Postings
from orderless.retrieval.storage.database import Database

FRAME_COUNT = 200
FRAME_TOLERANCE = 2
EXCLUDED_RADIUS = 10
QUERY_NAMES = "day_left", "night_right"
PARTS = {"first half": slice(0, 100), "second half": slice(100, 200), "whole": slice(0, 200)}
SYNTHETIC_FRAME_COUNT = 100_000


def list_frames(name):
    return orderless.find_images(DATA_DIRECTORY / "gardens_point" / name)


@contextmanager
def open_route_index(recipe="places"):
    with tempfile.TemporaryDirectory() as directory:
        index = orderless.ImageIndex(directory, recipe=recipe)
        index.add(list_frames("day_right"), ids=range(FRAME_COUNT))
        yield index


def list_neighbours(frame_index):
    return range(frame_index - EXCLUDED_RADIUS, frame_index + EXCLUDED_RADIUS + 1)


def format_percentage(values):
    return f"{100 * np.mean(values):.1f}"


def summarise_matches(match_lists, true_indices):
    """Return whether each query's best match is correct, whether it is verified, and its score."""
    rows = [
        (abs(matches[0].id - true_index) <= FRAME_TOLERANCE, matches[0].inliers, matches[0].score)
        if matches
        else (False, 0, 0)
        for matches, true_index in zip(match_lists, true_indices, strict=True)
    ]
    is_correct, inlier_counts, scores = map(np.array, zip(*rows, strict=True))
    return is_correct, inlier_counts > 0, scores


def compute_recall_at_full_precision(is_correct, scores):
    """Return the percentage of queries that are correct and outscore every incorrect one."""
    return format_percentage(scores > scores[~is_correct].max(initial=-np.inf))


def compute_recall_above_absent(is_correct, scores, absent_scores):
    """Return the percentage that are correct and outscore every query without its true place."""
    return format_percentage(is_correct & (scores > absent_scores.max()))


def measure_quality(recipe="places"):
    def compute_rows(index):
        options = {"top": 1, "keep_unverified": True}
        for name in QUERY_NAMES:
            paths = list_frames(name)
            present = [index.search(path, **options) for path in paths]
            absent = [
                index.search(path, exclude=list_neighbours(i), **options)
                for i, path in enumerate(paths)
            ]
            results = summarise_matches(present, range(FRAME_COUNT))
            absent_results = summarise_matches(absent, range(FRAME_COUNT))
            for part_name, part in PARTS.items():
                is_correct, is_verified, scores = (column[part] for column in results)
                _, is_false_match, absent_scores = (column[part] for column in absent_results)
                yield (
                    name,
                    part_name,
                    format_percentage(is_correct),
                    compute_recall_at_full_precision(is_correct, scores),
                    compute_recall_above_absent(is_correct, scores, absent_scores),
                    format_percentage(is_correct & is_verified),
                    format_percentage(~is_false_match),
                )

    header = "queries", "part", "recall@1", "at 100% precision", "above all absent"
    with open_route_index(recipe) as index:
        header = *header, "verified and correct", "no match if absent"
        print_table(f"Recipe {recipe}, %", header, compute_rows(index))


def measure_peer_quality():
    similarities_by_name = call_torch_worker(
        "places_worker.py",
        "compute_similarities",
        database_paths=list_frames("day_right"),
        query_paths_by_name={name: list_frames(name) for name in QUERY_NAMES},
    )
    distances = abs(np.arange(FRAME_COUNT)[:, None] - np.arange(FRAME_COUNT))
    rows = []
    for name, values in similarities_by_name.items():
        for part_name, part in PARTS.items():
            similarities = np.array(values)[part]
            best_indices = similarities.argmax(axis=1)
            is_correct = abs(best_indices - np.arange(FRAME_COUNT)[part]) <= FRAME_TOLERANCE
            scores = similarities.max(axis=1)
            absent_scores = similarities[distances[part] > EXCLUDED_RADIUS]
            recalls = (
                format_percentage(is_correct),
                compute_recall_at_full_precision(is_correct, scores),
                compute_recall_above_absent(is_correct, scores, absent_scores),
            )
            rows.append((name, part_name, *recalls))
    header = "queries", "part", "recall@1", "at 100% precision", "above all absent"
    print_table("DINOv2-small patch tokens with VLAD, %", header, rows)


def measure_sequences():
    frame_indices_by_motion = {
        "same speed": range(FRAME_COUNT),
        "5 times as fast": range(0, FRAME_COUNT, 5),
        "backwards, twice as fast": range(FRAME_COUNT - 1, -1, -2),
    }

    def compute_rows(index):
        for name in QUERY_NAMES:
            features = [index.describe(path) for path in list_frames(name)]
            for motion, frame_indices in frame_indices_by_motion.items():
                sequence = index.start_sequence(top=1, keep_unverified=True)
                present = [sequence.search(features[i]) for i in frame_indices]
                is_correct, is_verified, _ = summarise_matches(present, frame_indices)
                sequence = index.start_sequence(top=1)
                is_rejected = [
                    not sequence.search(features[i], list_neighbours(i)) for i in frame_indices
                ]
                is_second_half = np.array(frame_indices) >= FRAME_COUNT // 2
                for part_name, part in ("second half", is_second_half), ("whole", slice(None)):
                    columns = is_correct, is_correct & is_verified, np.array(is_rejected)
                    yield name, motion, part_name, *(format_percentage(c[part]) for c in columns)

    header = "queries", "motion", "part", "recall@1", "verified and correct", "no match if absent"
    with open_route_index() as index:
        print_table("Sequence search, %", header, compute_rows(index))


def transform_frame(path, zoom=1.0, degrees=0.0, aspect_ratio=None):
    pixels = orderless.read_image(path)
    height, width = pixels.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, zoom)
    pixels = cv2.warpAffine(pixels, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)
    margin = round((width - height * aspect_ratio) / 2) if aspect_ratio else 0
    return pixels[:, margin : width - margin]


def measure_viewpoints():
    transforms = {
        "none": {},
        "zoom 1.3": {"zoom": 1.3},
        "zoom 1.6": {"zoom": 1.6},
        "roll 8°": {"zoom": 1.1, "degrees": 8},
        "roll 15°": {"zoom": 1.1, "degrees": 15},
        "crop to 4:3": {"aspect_ratio": 4 / 3},
        "crop to 3:4": {"aspect_ratio": 3 / 4},
    }
    frame_indices = range(FRAME_COUNT // 2, FRAME_COUNT)
    paths = list_frames("night_right")

    def compute_rows(index):
        for name, options in transforms.items():
            queries = [transform_frame(paths[i], **options) for i in frame_indices]
            match_lists = index.search_each(queries, top=1, keep_unverified=True)
            is_correct, is_verified, _ = summarise_matches(match_lists, frame_indices)
            yield name, format_percentage(is_correct), format_percentage(is_correct & is_verified)

    with open_route_index() as index:
        header = "change", "recall@1", "verified and correct"
        print_table("Transformed night queries of the second half, %", header, compute_rows(index))


def measure_directory_bytes(directory):
    return sum(path.stat().st_size for path in Path(directory).iterdir())


def measure_speed():
    paths = list_frames("night_right")
    with orderless.using(threads=1), open_route_index() as index:
        index.search(paths[0])
        start = time.process_time()
        wall_seconds = statistics.median(measure_call(index.search, path)[0] for path in paths)
        timings = wall_seconds, (time.process_time() - start) / len(paths)
        frame_bytes = measure_directory_bytes(index.folder) / FRAME_COUNT
    peer_timings = call_torch_worker(
        "places_worker.py", "time_queries", paths=paths[::10], database_size=FRAME_COUNT
    )
    rows = [
        (name, f"{1000 * own:.1f}", f"{1000 * peer:.1f}", f"{own / peer:.3f}")
        for name, own, peer in zip(("median wall", "mean CPU"), timings, peer_timings, strict=True)
    ]
    header = "time", "orderless, ms", "DINOv2-small, ms", "ratio"
    print_table("From a file to its result, on one thread", header, rows)
    print(f"\n{frame_bytes:.0f} bytes a frame on disk, with the vocabulary.")


def add_synthetic_frames(index, templates):
    """Store real frames' grids and words repeatedly, with random signatures."""
    database = Database(index.folder)
    rng = np.random.default_rng(0)
    for start in range(len(index), SYNTHETIC_FRAME_COUNT, MAX_IMAGES_PER_COMMIT):
        ids = range(start, min(start + MAX_IMAGES_PER_COMMIT, SYNTHETIC_FRAME_COUNT))
        entries = []
        for id in ids:
            record, _, postings = templates[id % len(templates)]
            signatures = rng.integers(2**64, size=len(postings.words), dtype=np.uint64)
            content = postings._replace(signatures=signatures)
            entries.append(Entry(Source(id, "synthetic"), record.grid, postings.frames, content))
        with database.begin_write() as transaction:
            IndexWriter(transaction).insert_entries(entries, learner=None)
            # In a new index without removals, an image's key is its id plus 1.
            transaction.grids.insert_grids(
                {id + 1: templates[id % len(templates)][1] for id in ids}
            )


def measure_scale():
    path = list_frames("night_right")[50]
    with orderless.using(threads=1), open_route_index() as index:
        with Database(index.folder).begin_read() as transaction:
            vocabulary = transaction.files.load_place_vocabulary()
            grids = transaction.grids.read_grids(transaction.grids.list_keys())
            records = transaction.images.find_by_keys(list(grids))
        templates = [
            (records[key], grid, Postings.from_grid(vocabulary, grid))
            for key, grid in grids.items()
        ]
        add_synthetic_frames(index, templates)
        features = index.describe(path)
        index.search(features)
        seconds = measure_median_seconds(
            lambda: orderless.ImageIndex.open(index.folder).search(features),
            lambda: index.search(features, verify=0),
            lambda: index.search(path),
            repeat_count=15,
        )
        frame_bytes = measure_directory_bytes(index.folder) / len(index)
        title = f"{len(index):,} frames, all but {FRAME_COUNT} synthetic, on one thread"
    names = "open and first query", "rank", "from a file to the verified result"
    rows = [(name, f"{1000 * value:.1f}") for name, value in zip(names, seconds, strict=True)]
    print_table(title, ("operation", "ms"), rows)
    print(f"\n{frame_bytes:.0f} bytes a frame on disk.")


if __name__ == "__main__":
    run_benchmarks(
        {
            "quality": measure_quality,
            "peer": measure_peer_quality,
            "keypoints": lambda: measure_quality("keypoints"),
            "sequence": measure_sequences,
            "viewpoint": measure_viewpoints,
            "speed": measure_speed,
            "scale": measure_scale,
        }
    )
