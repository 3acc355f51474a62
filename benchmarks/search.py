"""Measure image search: accuracy on photos of DVD covers, and time against COLMAP.

Usage: search.py [NAME...]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import colmap
import numpy as np
from measuring import (
    DATA_DIRECTORY,
    ORDERLESS_EXECUTABLE,
    REPOSITORY_ROOT,
    SCENES_DIRECTORY,
    THREAD_COUNT,
    measure_median_seconds,
    measure_process,
    print_table,
    run_benchmarks,
)
from PIL import Image
from workers import measure_call

import orderless

sys.path.append(str(REPOSITORY_ROOT / "tests"))
from views import render_forest_view

COVERS_DIRECTORY = DATA_DIRECTORY / "covers"
DATABASE_PATHS = orderless.find_images([COVERS_DIRECTORY / "reference", SCENES_DIRECTORY / "train"])
QUERY_PATHS = orderless.find_images(COVERS_DIRECTORY / "queries")
"""100 photos from the Canon camera, then 100 from the Palm."""
EXPECTED_IDS = np.arange(200) % 100
"""The id of the cover in each query."""
TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
OPEN_INDEX_SCRIPT = """
import sys, time
from orderless import ImageIndex
start = time.perf_counter()
index = ImageIndex(sys.argv[1])
with index._database.begin_read() as transaction:
    transaction.get_snapshot().is_live
print(time.perf_counter() - start)
"""


def make_temporary_directory():
    return Path(tempfile.mkdtemp(dir=TEMPORARY_DIRECTORY.name))


def create_empty_index(vocabulary=None, **settings):
    return orderless.ImageIndex(make_temporary_directory(), vocabulary, **settings)


def build_index(images, vocabulary=None, **settings):
    """Return an index in which each id is a position in `images`."""
    index = create_empty_index(vocabulary, **settings)
    index.add(images, range(len(images)))
    return index


def build_index_incrementally(images):
    index = create_empty_index()
    for image_id, image in enumerate(images):
        index.add([image], [image_id])
    return index


def find_best_ids(index, queries, **settings):
    """Return the id of each query's best match, or -1 if it has no match."""
    results = index.search_each(queries, top=1, **settings)
    return np.array([matches[0].id if matches else -1 for matches in results])


def format_success_rates(is_success):
    """Format each camera's rate on all covers, and on the 50 not used to tune the defaults."""
    camera_results = np.reshape(is_success, (2, 100))
    return ", ".join(f"{result.mean():.0%} ({result[50:].mean():.0%})" for result in camera_results)


def evaluate_cover_retrieval():
    def generate_rows():
        indexes = {
            "default": build_index(DATABASE_PATHS),
            "grown one image at a time": build_index_incrementally(DATABASE_PATHS),
            "`extractor=keypoints`": build_index(DATABASE_PATHS, extractor="keypoints"),
            "`extractor=orb`": build_index(DATABASE_PATHS, extractor="orb"),
        }
        queries = list(zip(QUERY_PATHS, EXPECTED_IDS.tolist(), strict=True))
        for name, index in indexes.items():
            is_empty_without_cover = [
                not index.search(path, exclude=[cover_id]) for path, cover_id in queries
            ]
            is_empty_without_half = [
                not index.search(path, exclude=range(50) if cover_id < 50 else range(50, 100))
                for path, cover_id in queries
            ]
            is_correct = find_best_ids(index, QUERY_PATHS) == EXPECTED_IDS
            columns = is_correct, is_empty_without_half, is_empty_without_cover
            yield name, *map(format_success_rates, columns)

    header = "index", "right cover first", "no match: half out", "own cover out"
    print_table("Covers", header, generate_rows())


def compare_trees_and_scorings():
    extract_features = create_empty_index().describe
    images = list(map(extract_features, DATABASE_PATHS))
    queries = list(map(extract_features, QUERY_PATHS))
    tree_shapes = (10, 2), (10, 3), (10, 4), (10, 5), (2, 16), (4, 8), (16, 4), (256, 2)
    scorings = "binary", "tf", "tf-idf", "hamming"

    def generate_rows():
        for branching, depth in tree_shapes:
            tree = orderless.VocabularyTree(branching=branching, depth=depth).fit(images)
            index = build_index(images, tree)
            cells = []
            for scoring in scorings:
                best_ids = find_best_ids(index, queries, scoring=scoring, verify=0)
                cells.append(f"{np.mean(best_ids == EXPECTED_IDS):.1%}")
            yield branching, depth, f"{len(index.vocabulary.leaves_):,}", *cells

    print_table("Ranking alone", ("branching", "depth", "leaves", *scorings), generate_rows())


def extract_opencv_features(paths):
    extractor = orderless.KeypointSIFT(max_features=1500, contrast_threshold=0.01)
    return orderless.RootSIFT().transform(extractor.transform(paths))


def format_comparison(task, colmap_seconds, orderless_seconds, unit="s", suffixes=("", "")):
    """Return a table row. `suffixes` are appended to COLMAP's time and to orderless's time."""
    scale = 1000 if unit == "ms" else 1
    colmap_suffix, orderless_suffix = suffixes
    return (
        task,
        f"{colmap_seconds * scale:.3g} {unit}{colmap_suffix}",
        f"{orderless_seconds * scale:.3g} {unit}{orderless_suffix}",
        f"{colmap_seconds / orderless_seconds:.1f}×",
    )


def compare_with_colmap():
    images = extract_opencv_features(DATABASE_PATHS)
    queries = extract_opencv_features(QUERY_PATHS)
    descriptors = np.concatenate([features.descriptors for features in images])
    sample = descriptors[np.random.default_rng(0).permutation(len(descriptors))[:300_000]]
    tree = orderless.VocabularyTree(branching=12, depth=4)
    # Warm-up: compile the kernels.
    find_best_ids(build_index(images[:20], tree.fit(sample[:9999])), queries[:20])

    def generate_rows():
        retrieval = colmap.measure_retrieval(
            sample, n_words=8192, images=images, queries=queries, verify_counts=(0, 50)
        )
        task = "learning from 300,000 descriptors"
        (seconds,) = measure_median_seconds(partial(tree.fit, sample))
        suffixes = ", 8,192 words", f", {len(tree.leaves_):,} words"
        yield format_comparison(task, retrieval.learning_seconds, seconds, suffixes=suffixes)

        task = f"indexing {len(descriptors):,} descriptors"
        (seconds,) = measure_median_seconds(partial(build_index, images, tree), repeat_count=3)
        yield format_comparison(task, retrieval.indexing_seconds, seconds)

        index = build_index(images, tree)
        for task, verify_count in ("a query, ranked", 0), ("a query, with 50 verified", 50):
            colmap_seconds, colmap_ids = retrieval.query_results[verify_count]
            run_queries = partial(find_best_ids, index, queries, verify=verify_count)
            (seconds,) = measure_median_seconds(run_queries)
            suffixes = (
                f"; {format_success_rates(np.array(colmap_ids) == EXPECTED_IDS)}",
                f"; {format_success_rates(run_queries() == EXPECTED_IDS)}",
            )
            yield format_comparison(task, colmap_seconds, seconds / len(queries), "ms", suffixes)

    print_table("The same descriptors", ("job", "COLMAP", "orderless", "ratio"), generate_rows())


def make_synthetic_features(descriptor_pool, noise_pool, seed):
    """Return 300 random rows of `descriptor_pool`, with added noise and random keypoints."""
    rng = np.random.default_rng(seed)
    descriptors = descriptor_pool[rng.integers(len(descriptor_pool), size=300)]
    noise = noise_pool[rng.integers(len(noise_pool), size=300)]
    return orderless.LocalFeatures(
        descriptors + noise,
        positions=rng.uniform(0, 480, size=(300, 2)),
        sizes=rng.uniform(15, 60, size=300),
        angles=rng.uniform(0, 6.3, size=300),
        image_shape=(480, 640),
    )


def measure_index(index, queries, make_features):
    """Return a table row of latencies and sizes. Query `i` must be the image with id `i`."""

    def measure_median_query_seconds(**settings):
        return np.median([measure_call(index.search, query, **settings)[0] for query in queries])

    open_process = measure_process(sys.executable, "-c", OPEN_INDEX_SCRIPT, index.folder)
    assert all(index.search(query)[0].id == image_id for image_id, query in enumerate(queries))
    summary = index.summary()
    ranking_seconds = measure_median_query_seconds(verify=0)
    verification_seconds = measure_median_query_seconds()

    extra_images = {f"extra {i}": make_features(10**7 + i) for i in range(100)}
    add_durations = [
        measure_call(index.add, [features], [image_id])[0]
        for image_id, features in extra_images.items()
    ]
    index.remove(list(extra_images))

    vocabulary_bytes = create_empty_index(vocabulary=index.folder).summary()["bytes"]
    bytes_per_feature = summary["bytes"] / summary["features"]
    net_bytes_per_feature = (summary["bytes"] - vocabulary_bytes) / summary["features"]
    open_seconds = float(open_process.output)
    durations = open_seconds, ranking_seconds, verification_seconds, np.mean(add_durations)
    return (
        f"{len(index):,}",
        f"{summary['words']:,}",
        *(f"{1000 * seconds:.1f} ms" for seconds in durations),
        f"{bytes_per_feature:.1f} ({net_bytes_per_feature:.1f})",
    )


def measure_index_scaling():
    source_index = build_index(DATABASE_PATHS)
    descriptor_pool = np.concatenate(
        [source_index.describe(path).descriptors for path in DATABASE_PATHS[::2]]
    )
    noise_pool = np.random.default_rng(0).normal(0, 0.02, size=(10_000, 128)).astype(np.float32)
    make_features = partial(make_synthetic_features, descriptor_pool, noise_pool)

    def generate_rows():
        index = create_empty_index(vocabulary=source_index.folder)
        queries = [make_features(seed) for seed in range(50)]
        for start in range(0, 100_000, 1000):
            index.add(map(make_features, range(start, start + 1000)))
            if start in (0, 99_000):
                yield measure_index(index, queries, make_features)
        sample = np.concatenate([make_features(seed).descriptors for seed in range(15_000)])
        large_tree = orderless.VocabularyTree(branching=11, depth=6).fit(sample)
        large_tree_index = build_index([make_features(seed) for seed in range(1000)], large_tree)
        yield measure_index(large_tree_index, queries, make_features)

    header = "images", "words", "opening", "ranking", "verifying", "adding one", "bytes a feature"
    print_table("Scale, on synthetic images", header, generate_rows())


def evaluate_pair_selection():
    """Reconstruct 60 rendered views of a ring of boards that are textured with the covers."""
    image_directory = make_temporary_directory()
    pairs_path = make_temporary_directory() / "pairs.txt"
    textures = [
        np.asarray(Image.open(path).convert("L").resize((160, 400))) for path in DATABASE_PATHS[:60]
    ]
    for view_index in range(60):
        view = render_forest_view(view_index / 60, shape=(480, 640), textures=textures)
        Image.fromarray(view).save(image_directory / f"{view_index:02}.png")
    measurement = measure_process(ORDERLESS_EXECUTABLE, "pairs", image_directory, "-o", pairs_path)
    database_path = make_temporary_directory() / "database.db"
    verified_pair_count = colmap.match_listed_pairs(database_path, image_directory, pairs_path)
    reconstruction = colmap.map_database(database_path, image_directory)
    row = (
        f"{measurement.seconds:.1f} s",
        len(pairs_path.read_text().splitlines()),
        verified_pair_count,
        len(reconstruction.centres),
        f"{reconstruction.reprojection_error:.2f} px",
    )
    header = "time", "listed", "verified by COLMAP", "registered of 60", "error"
    print_table("Pairs", header, [row])


BENCHMARKS = {
    "covers": evaluate_cover_retrieval,
    "papers": compare_trees_and_scorings,
    "peer": compare_with_colmap,
    "scale": measure_index_scaling,
    "pairs": evaluate_pair_selection,
}

if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(BENCHMARKS)
