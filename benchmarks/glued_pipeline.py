"""The baseline for `orderless evaluate`, built from OpenCV, VLFeat, scikit-learn and faiss.

It runs the `spm` recipe with the same settings, on one process per core.
Usage: glued_pipeline.py TRAIN_DIRECTORY TEST_DIRECTORY PROCESS_COUNT
"""

import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import faiss
import numpy as np
import vlfeat
from sklearn.cluster import KMeans
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

WORD_COUNT = 200
SAMPLE_COUNT = 50_000
SVM_C = 10.0
EXTRACTOR = vlfeat.DenseSIFT(patch_size=16, step=8)


def sample_descriptors(path, count):
    _, descriptors = EXTRACTOR.extract(cv2.imread(path, cv2.IMREAD_GRAYSCALE))
    return descriptors[np.random.default_rng(0).permutation(len(descriptors))[:count]]


def compute_spatial_pyramid(path, words):
    """Return the image's weighted word histograms on 1 × 1, 2 × 2 and 4 × 4 grids."""
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    centres, descriptors = EXTRACTOR.extract(image)
    nearest_words = (descriptors @ words.T - 0.5 * (words * words).sum(axis=1)).argmax(axis=1)
    columns, rows = (centres * 4 / image.shape[::-1]).astype(int).T
    bin_indices = (rows * 4 + columns) * WORD_COUNT + nearest_words
    level_2 = np.bincount(bin_indices, minlength=16 * WORD_COUNT)
    level_1 = level_2.reshape(2, 2, 2, 2, WORD_COUNT).sum(axis=(1, 3))
    level_0 = level_1.sum(axis=(0, 1))
    histograms = np.concatenate([level_0 / 4, level_1.ravel() / 4, level_2 / 2])
    return (histograms / len(nearest_words)).astype(np.float32)


def compute_intersection_kernel(X, Y):
    """Return 1 - L1 / 2, which equals the sum of minima for histograms that sum to 1."""
    return 1 - faiss.pairwise_distances(X, Y, faiss.METRIC_L1).astype(np.float64) / 2


def list_dataset(directory):
    """Return the image paths in `directory`, and their labels."""
    paths = sorted(Path(directory).glob("*/*.jpg"))
    return [str(path) for path in paths], np.array([path.parent.name for path in paths])


def evaluate_pipeline(train_directory, test_directory, process_count):
    train_paths, train_labels = list_dataset(train_directory)
    test_paths, test_labels = list_dataset(test_directory)
    context = multiprocessing.get_context("fork")
    with context.Pool(process_count, initializer=threadpool_limits, initargs=(1,)) as pool:
        sampled_paths = train_paths[::6]
        sample_image = partial(sample_descriptors, count=SAMPLE_COUNT // len(sampled_paths))
        samples = np.concatenate(pool.map(sample_image, sampled_paths))
        kmeans = KMeans(n_clusters=WORD_COUNT, init="random", n_init=1, max_iter=20, random_state=0)
        encode_image = partial(compute_spatial_pyramid, words=kmeans.fit(samples).cluster_centers_)
        vectors = np.array(pool.map(encode_image, train_paths + test_paths))
    train_vectors = vectors[: len(train_paths)]
    test_vectors = vectors[len(train_paths) :]
    train_kernel = compute_intersection_kernel(train_vectors, train_vectors)
    test_kernel = compute_intersection_kernel(test_vectors, train_vectors)

    def compute_one_vs_rest_scores(label):
        svm = SVC(C=SVM_C, kernel="precomputed").fit(train_kernel, train_labels == label)
        return svm.decision_function(test_kernel)

    classes = np.unique(train_labels)
    with ThreadPoolExecutor(process_count) as executor:
        scores = list(executor.map(compute_one_vs_rest_scores, classes))
    y_pred = classes[np.argmax(scores, axis=0)]
    print(json.dumps({"mean_class_accuracy": balanced_accuracy_score(test_labels, y_pred)}))


if __name__ == "__main__":
    evaluate_pipeline(sys.argv[1], sys.argv[2], int(sys.argv[3]))
