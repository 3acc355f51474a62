"""The default recipe against a linear probe on DINOv2-small, on the same splits and thread.

Usage: dinov2.py [eurosat] [kather] [flowers17] [slides] [timing]
"""

import csv
from functools import cache, partial

import numpy as np
from measuring import (
    DATA_DIRECTORY,
    THREAD_COUNT,
    measure_median_seconds,
    print_table,
    run_benchmarks,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from workers import call_torch_worker, measure_call

import orderless

DATASET_NAMES = ("eurosat", "kather", "flowers17")
TRAIN_COUNT = 20
RANDOM_SPLIT_COUNT = 3
SLIDE_FOLD_COUNT = 3
TIMED_IMAGE_COUNT = 32
PROBE_PENALTIES = (0.1, 1, 10, 100)


@cache
def read_subsets(name):
    """Return all paths and labels of a data set, and its fixed split."""
    train_paths, train_labels = orderless.read_dataset(DATA_DIRECTORY / name / "train")
    test_paths, test_labels = orderless.read_dataset(DATA_DIRECTORY / name / "test")
    paths = np.array([*map(str, train_paths + test_paths)])
    labels = np.array(train_labels + test_labels)
    return paths, labels, orderless.given_split(train_paths, test_paths)


@cache
def embed_dataset(name):
    paths = read_subsets(name)[0].tolist()
    arguments = {"paths": paths, "thread_count": THREAD_COUNT}
    return call_torch_worker("dinov2_worker.py", "embed_images", **arguments)[1]


def compare_accuracies(name, splits, groups=None):
    """Return both mean class accuracies. The probe gets its best penalty on these test images."""
    paths, labels, _ = read_subsets(name)

    def compute_accuracy(model, inputs, use_groups=False):
        predictions = []
        for train, test in splits:
            options = {"groups": groups[train]} if use_groups else {}
            predictions.append(
                model.fit(inputs[train], labels[train], **options).predict(inputs[test])
            )
        y_true = np.concatenate([labels[test] for _, test in splits])
        return 100 * balanced_accuracy_score(y_true, np.concatenate(predictions))

    accuracy = compute_accuracy(orderless.recipe(), paths.astype(object), groups is not None)
    probes = [
        make_pipeline(StandardScaler(), LogisticRegression(alpha=alpha, max_iter=2000))
        for alpha in PROBE_PENALTIES
    ]
    probe_accuracy = max(compute_accuracy(probe, embed_dataset(name)) for probe in probes)
    return f"{accuracy:.1f}", f"{probe_accuracy:.1f}"


def compare_on_dataset(name):
    _, labels, fixed_split = read_subsets(name)
    random_splits = orderless.per_class_splits(
        labels, TRAIN_COUNT, RANDOM_SPLIT_COUNT, random_state=1
    )
    protocols = {"fixed": fixed_split, f"{RANDOM_SPLIT_COUNT} random": random_splits}
    rows = ((title, *compare_accuracies(name, splits)) for title, splits in protocols.items())
    print_table(name, ("splits", "auto", "DINOv2"), rows)


def compare_by_slide():
    paths, labels, _ = read_subsets("kather")
    with (DATA_DIRECTORY / "kather" / "slides.csv").open() as table:
        slides = {
            str(DATA_DIRECTORY / "kather" / row["path"]): row["slide"]
            for row in csv.DictReader(table)
        }
    groups = np.array([slides[path] for path in paths])
    splits = orderless.folds(labels, SLIDE_FOLD_COUNT, groups=groups)
    row = f"{SLIDE_FOLD_COUNT} folds by slide", *compare_accuracies("kather", splits, groups)
    print_table("kather", ("splits", "auto", "DINOv2"), [row])


def compare_times():
    def generate_rows():
        for name in *DATASET_NAMES, "scenes15":
            paths, labels, [(train, test)] = read_subsets(name)
            model = orderless.recipe()
            training_seconds, _ = measure_call(model.fit, paths[train].tolist(), labels[train])
            sample = paths[test[:: len(test) // TIMED_IMAGE_COUNT][:TIMED_IMAGE_COUNT]].tolist()
            with orderless.using(threads=1):
                [seconds] = measure_median_seconds(lambda: list(model.predict_each(sample)))  # noqa: B023
            peer_seconds, _ = call_torch_worker(
                "dinov2_worker.py", "embed_images", paths=sample, thread_count=1
            )
            milliseconds = [1000 * value / len(sample) for value in (seconds, peer_seconds)]
            yield (
                name,
                *(f"{value:.1f} ms" for value in milliseconds),
                f"{peer_seconds / seconds:.1f}×",
                f"{training_seconds:.1f} s",
            )

    header = "data", "auto", "DINOv2", "ratio", f"training, {THREAD_COUNT} threads"
    print_table("Prediction on one thread, from file to result", header, generate_rows())


if __name__ == "__main__":
    benchmarks = {name: partial(compare_on_dataset, name) for name in DATASET_NAMES}
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(benchmarks | {"slides": compare_by_slide, "timing": compare_times})
