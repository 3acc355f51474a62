"""Evaluate a pretrained ResNet-18 with a linear classifier, on the splits of `default.py`.

The network runs in `resnet_worker.py`, with the interpreter that `ORDERLESS_TORCH_PYTHON` names.
"""

import numpy as np
from accuracy import load_dataset, make_splits
from default import SPLIT_COUNTS
from measuring import THREAD_COUNT, find_mnist_images, print_table, run_benchmarks
from sklearn.metrics import balanced_accuracy_score
from workers import call_torch_worker, measure_call

import orderless


def evaluate_dataset(dataset_name, images, labels, splits, side):
    """Return a table row. Its time is for encoding plus the slower classifier's fastest split."""
    encoding_seconds, vectors = call_torch_worker(
        "resnet_worker.py", "embed_images", images=images, side=side, thread_count=THREAD_COUNT
    )
    labels = np.array(labels)

    def predict_split(classifier, train_indices, test_indices):
        classifier.fit(vectors[train_indices], labels[train_indices])
        return classifier.predict(vectors[test_indices])

    cells = []
    classifier_seconds = 0
    for classifier in orderless.CalibratedRidge(), orderless.LinearSVM():
        durations = []
        scores = []
        for train_indices, test_indices in splits:
            seconds, y_pred = measure_call(predict_split, classifier, train_indices, test_indices)
            durations.append(seconds)
            scores.append(balanced_accuracy_score(labels[test_indices], y_pred))
        standard_deviation = np.std(scores, ddof=len(scores) > 1)
        cells.append(f"{100 * np.mean(scores):.2f} ± {100 * standard_deviation:.1f}")
        classifier_seconds = max(classifier_seconds, min(durations))
    return dataset_name, *cells, f"{encoding_seconds + classifier_seconds:.0f} s"


def evaluate_network():
    def generate_rows():
        for dataset_name, n_splits in SPLIT_COUNTS.items():
            images, labels = load_dataset(dataset_name)
            splits = make_splits(dataset_name, n_splits)
            yield evaluate_dataset(dataset_name, images, labels, splits, side=224)
        train_images, train_labels = orderless.read_dataset(find_mnist_images("train"))
        test_images, test_labels = orderless.read_dataset(find_mnist_images("t10k"))
        images = train_images + test_images
        labels = train_labels + test_labels
        splits = orderless.given_split(train_images, test_images)
        yield evaluate_dataset("MNIST at 64 × 64", images, labels, splits, side=64)

    print_table("ResNet-18", ("data", "ridge", "linear SVM", "a split"), generate_rows())


if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks({"network": evaluate_network})
