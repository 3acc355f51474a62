"""Run COLMAP as a subprocess, because pycolmap has no wheel for Python 3.15.

uv creates the environment that `colmap_worker.py` declares. Times are measured in the worker.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from measuring import THREAD_COUNT
from workers import call_worker

WORKER_COMMAND = ["uv", "run", "--quiet", "--script", Path(__file__).with_name("colmap_worker.py")]


class Retrieval(NamedTuple):
    learning_seconds: float
    indexing_seconds: float
    query_results: dict[int, tuple[float, list[int | None]]]
    """For each verification count: the seconds per query, and each query's best image index."""


class Reconstruction(NamedTuple):
    """The largest model of a mapper."""

    centres: dict[str, list[float]]
    """The camera centre of each registered image, by its name."""
    point_count: int
    reprojection_error: float
    """The mean, in pixels."""
    cpu_seconds: float


def convert_features(features):
    """Return keypoints and descriptors. The centre of COLMAP's first pixel is (0.5, 0.5)."""
    keypoints = np.column_stack([features.positions + 0.5, features.sizes / 2, features.angles])
    return keypoints, features.descriptors


def measure_retrieval(sample, n_words, images, queries, verify_counts):
    """Learn `n_words` from the descriptors `sample`, index `images`, and search for `queries`."""
    result = call_worker(
        WORKER_COMMAND,
        "measure_retrieval",
        sample=sample,
        n_words=n_words,
        images=[convert_features(features) for features in images],
        queries=[convert_features(features) for features in queries],
        verify_counts=verify_counts,
        thread_count=THREAD_COUNT,
    )
    return Retrieval(*result)


def match_listed_pairs(database_path, image_directory, pairs_path):
    """Match the image pairs that `pairs_path` lists, and return how many are verified."""
    return call_worker(
        WORKER_COMMAND,
        "match_listed_pairs",
        database_path=database_path,
        image_directory=image_directory,
        pairs_path=pairs_path,
    )


def match_exhaustively(database_path, image_directory, thread_count=THREAD_COUNT):
    """Run `extract_features` and `match_exhaustive`, and return the wall and CPU seconds."""
    return call_worker(
        WORKER_COMMAND,
        "match_exhaustively",
        database_path=database_path,
        image_directory=image_directory,
        thread_count=thread_count,
    )


def map_database(database_path, image_directory, mapper="incremental", seed=0, **options):
    """Run the "incremental" or the "global" mapper on a copy of the database."""
    result = call_worker(
        WORKER_COMMAND,
        "map_database",
        database_path=database_path,
        image_directory=image_directory,
        mapper=mapper,
        seed=seed,
        options=options,
    )
    return Reconstruction(*result)
