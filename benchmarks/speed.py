"""Compare stages and whole commands with peer libraries. Usage: speed.py [NAME...]"""

import json
import sys
from functools import partial
from pathlib import Path

import cv2
import faiss
import fisher
import learning
import numpy as np
import vlfeat
from measuring import (
    DATA_DIRECTORY,
    ORDERLESS_EXECUTABLE,
    SCENES_DIRECTORY,
    THREAD_COUNT,
    measure_median_processes,
    measure_median_seconds,
    measure_process,
    print_table,
    run_benchmarks,
    sample_scene_descriptors,
)
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

import orderless

TRAIN_DIRECTORY = SCENES_DIRECTORY / "train"
TEST_DIRECTORY = SCENES_DIRECTORY / "test"
CALTECH_DIRECTORY = DATA_DIRECTORY / "caltech101"
PEER_PIPELINE_PATH = Path(__file__).with_name("glued_pipeline.py")
DECODE_ONLY_SCRIPT = """
import concurrent.futures, glob, sys
import sklearn.svm, numba, PIL.Image
def decode_images(paths):
    for path in paths:
        PIL.Image.open(path).load()
paths = glob.glob(sys.argv[1] + "/*/*/*.jpg")
list(concurrent.futures.ThreadPoolExecutor(2).map(decode_images, [paths[::2], paths[1::2]]))
"""


def call_for_each(function, items):
    for item in items:
        function(item)


def compute_cosines_to_vlfeat(extractor, images):
    """Yield the cosine at equal positions, for each patch above the low-contrast threshold."""
    vlfeat_extractor = vlfeat.DenseSIFT(patch_size=extractor.patch_size, step=1)
    for image in images:
        features = extractor.extract(image)
        centres, vlfeat_descriptors = vlfeat_extractor.extract(image)
        columns, rows = (features.positions - centres[0]).astype(int).T
        column_count = len(np.unique(centres[:, 0]))
        expected_descriptors = vlfeat_descriptors[rows * column_count + columns]
        has_contrast = np.linalg.norm(features.descriptors, axis=1) > 0.999
        yield from (features.descriptors * expected_descriptors).sum(axis=1)[has_contrast]


def compare_dense_sift():
    datasets = ("15 Scenes", TEST_DIRECTORY, 10), ("Caltech-101", CALTECH_DIRECTORY, 20)
    rows = []
    for dataset_name, directory, stride in datasets:
        images = [orderless.read_image(path) for path in orderless.find_images(directory)[::stride]]
        for step in 8, 4:
            extractor = orderless.DenseSIFT(patch_size=16, step=step)
            vlfeat_extractor = vlfeat.DenseSIFT(patch_size=16, step=step)
            median_cosine = np.median(list(compute_cosines_to_vlfeat(extractor, images[::20])))
            vlfeat_seconds, orderless_seconds = measure_median_seconds(
                partial(call_for_each, vlfeat_extractor.extract, images),
                partial(call_for_each, extractor.extract, images),
            )
            rows.append(
                (
                    dataset_name,
                    step,
                    f"{1000 * vlfeat_seconds / len(images):.2f} ms",
                    f"{1000 * orderless_seconds / len(images):.2f} ms",
                    f"{vlfeat_seconds / orderless_seconds:.0f}×",
                    f"{median_cosine:.4f}",
                )
            )
    header = "images", "step", "VLFeat", "orderless", "ratio", "median cosine"
    print_table("Dense SIFT, 16 px, one thread, an image", header, rows)


def fit_sklearn_kmeans(points, n_words):
    kmeans = KMeans(n_clusters=n_words, init="random", n_init=1, max_iter=20, random_state=0)
    return kmeans.fit(points).cluster_centers_


def fit_faiss_kmeans(points, n_words):
    kmeans = faiss.Kmeans(points.shape[1], n_words, niter=20, max_points_per_centroid=len(points))
    kmeans.train(points)
    return kmeans.centroids


def fit_orderless_kmeans(points, n_words):
    return orderless.KMeansVocabulary(n_words=n_words).fit(points).words_


def compare_kmeans():
    descriptors = sample_scene_descriptors(200_000)
    rows = []
    for point_count, n_words in (200_000, 1024), (50_000, 200):
        points = descriptors[:point_count]
        fit_functions = [
            partial(function, points, n_words)
            for function in (fit_sklearn_kmeans, fit_faiss_kmeans, fit_orderless_kmeans)
        ]
        durations = measure_median_seconds(*fit_functions, repeat_count=3)
        cells = []
        for fit_words, seconds in zip(fit_functions, durations, strict=True):
            _, distances = pairwise_distances_argmin_min(points, fit_words())
            cells.append(f"{seconds:.2f} s, {np.mean(distances**2, dtype=float):.4f}")
        *peer_durations, orderless_seconds = durations
        ratio = min(peer_durations) / orderless_seconds
        rows.append((f"{point_count:,} × 128, {n_words:,} words", *cells, f"{ratio:.1f}×"))
    header = "descriptors", "scikit-learn", "faiss", "orderless", "ratio"
    print_table("k-means: time, mean squared error", header, rows)


def compare_stage(stage_name, peer_name, peer_function, orderless_function):
    peer_seconds, seconds = measure_median_seconds(peer_function, orderless_function)
    ratio = peer_seconds / seconds
    return stage_name, peer_name, f"{peer_seconds:.3f} s", f"{seconds:.3f} s", f"{ratio:.1f}×"


def decode_with_opencv(path):
    return cv2.imread(path, cv2.IMREAD_GRAYSCALE).astype(np.float32)


def compare_other_stages():
    paths = orderless.find_images(TRAIN_DIRECTORY)
    points = sample_scene_descriptors(200_000)
    encoder = orderless.recipe("spm").encoder.fit(paths)
    vectors = encoder.transform(paths)
    reader = orderless.ImageReader().fit(paths)
    rows = [
        compare_stage(
            "decoding 1,500 scenes, one thread",
            "OpenCV",
            partial(call_for_each, decode_with_opencv, paths),
            partial(call_for_each, reader.read, paths),
        ),
        compare_stage(
            "nearest of 200 words, 200,000 descriptors",
            "faiss",
            partial(faiss.knn, points, encoder.coder_.words_, k=1),
            partial(encoder.coder_.transform, points),
        ),
        compare_stage(
            "intersection kernel, 1,500² × 4,200",
            "faiss L1",
            partial(faiss.pairwise_distances, vectors, vectors, faiss.METRIC_L1),
            partial(orderless.IntersectionKernel().fit_transform, vectors),
        ),
    ]
    print_table("Other stages", ("stage", "peer", "its time", "orderless", "ratio"), rows)


def compare_end_to_end():
    names = "OpenCV + VLFeat + scikit-learn + faiss", "orderless", "imports and decoding alone"
    # The peer does not detect copies.
    options = "--recipe=spm", "--set=detect_copies=false", f"--threads={THREAD_COUNT}", "--json"
    measurements = measure_median_processes(
        (sys.executable, PEER_PIPELINE_PATH, TRAIN_DIRECTORY, TEST_DIRECTORY, THREAD_COUNT),
        (ORDERLESS_EXECUTABLE, "evaluate", TRAIN_DIRECTORY, "--test", TEST_DIRECTORY, *options),
        (sys.executable, "-c", DECODE_ONLY_SCRIPT, SCENES_DIRECTORY),
    )
    peer_seconds = measurements[0].seconds
    rows = [
        (
            name,
            f"{seconds:.2f} s",
            f"{peer_seconds / seconds:.1f}×",
            f"{megabytes:.0f} MB",
            f"{json.loads(output)['mean_class_accuracy']:.1%}" if output else "",
        )
        for name, (seconds, megabytes, output) in zip(names, measurements, strict=True)
    ]
    header = "process", "time", "ratio", "memory", "accuracy"
    print_table("15 Scenes, files to score", header, rows)


def measure_caltech_evaluation():
    rows = []
    for recipe in "spm", "scspm":
        options = "--train-per-class=30", f"--recipe={recipe}", "--set=detect_copies=false"
        measurement = measure_process(ORDERLESS_EXECUTABLE, "evaluate", CALTECH_DIRECTORY, *options)
        rows.append(
            (f"`{recipe}`", f"{measurement.seconds:.0f} s", f"{measurement.megabytes:.0f} MB")
        )
    print_table("One Caltech-101 split, whole process", ("recipe", "time", "memory"), rows)


BENCHMARKS = {
    "sift": compare_dense_sift,
    "kmeans": compare_kmeans,
    "lasso": learning.compare_lasso_solvers,
    "dictionary": learning.compare_dictionary_learning,
    "mixture": fisher.compare_mixture_fitting,
    "fisher": fisher.compare_fisher_coding,
    "tree": learning.compare_vocabulary_trees,
    "linear_svm": learning.compare_linear_svms,
    "stages": compare_other_stages,
    "end_to_end": compare_end_to_end,
    "caltech": measure_caltech_evaluation,
}

if __name__ == "__main__":
    with threadpool_limits(THREAD_COUNT), orderless.using(threads=THREAD_COUNT):
        run_benchmarks(BENCHMARKS)
