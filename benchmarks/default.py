"""Measure the default recipe and related recipes, and plot the README's figure.

Usage: default.py [NAME...]
"""

import json

import numpy as np
from accuracy import (
    CALTECH,
    SCENES,
    SCENES_TUNING_IMAGE_COUNT,
    TRAIN_IMAGES_PER_CLASS,
    load_dataset,
    make_splits,
)
from measuring import (
    ORDERLESS_EXECUTABLE,
    REPOSITORY_ROOT,
    SCENES_DIRECTORY,
    THREAD_COUNT,
    find_mnist_images,
    measure_process,
    print_table,
    run_benchmarks,
)
from workers import measure_call
lazy from skimage import data as skimage_data

import orderless

SPLIT_COUNTS = {SCENES: 5, CALTECH: 3}


def compute_untuned_accuracy(dataset_name, outcomes):
    """Return the mean class accuracy on the test images that were not used to tune defaults."""
    if dataset_name == SCENES:
        tuning_indices = np.arange(SCENES_TUNING_IMAGE_COUNT)
    else:
        _, labels = load_dataset(dataset_name)
        tuning_indices, _ = orderless.per_class_splits(labels, TRAIN_IMAGES_PER_CLASS[CALTECH])[0]
    is_untuned = ~np.isin(outcomes.image_indices, tuning_indices)
    y_true = outcomes.y_true[is_untuned]
    y_pred = outcomes.y_pred[is_untuned]
    return np.mean([np.mean(y_pred[y_true == label] == label) for label in np.unique(y_true)])


def evaluate_default_recipe():
    def generate_rows():
        for dataset_name, n_splits in SPLIT_COUNTS.items():
            images, labels = load_dataset(dataset_name)
            splits = make_splits(dataset_name, n_splits)
            seconds, result = measure_call(
                orderless.evaluate, orderless.recipe(detect_copies=False), images, labels, splits
            )
            encoder = result.outcomes.model.encoder_
            yield (
                dataset_name,
                f"{100 * result.mean_class_accuracy:.1f} ± {100 * result.std_over_splits:.1f}",
                f"{100 * compute_untuned_accuracy(dataset_name, result.outcomes):.1f}",
                f"{100 * result.calibration_error:.1f}",
                f"{seconds / n_splits:.0f} s",
                f"layout {encoder.layout_}, mirror {encoder.mirror_}, focus {encoder.focus_}",
            )

    header = "data", "accuracy", "untuned images", "calibration error", "a split", "chosen"
    print_table("auto", header, generate_rows())


def evaluate_related_recipes():
    def evaluate_first_split(recipe, dataset_name):
        images, labels = load_dataset(dataset_name)
        splits = make_splits(dataset_name, n_splits=1)
        result = orderless.evaluate(
            orderless.recipe(recipe, detect_copies=False), images, labels, splits
        )
        return f"{100 * result.mean_class_accuracy:.1f}"

    rows = (
        (recipe, *(evaluate_first_split(recipe, dataset_name) for dataset_name in SPLIT_COUNTS))
        for recipe in ("fisher", "vlad", "llc")
    )
    print_table("One split", ("recipe", *SPLIT_COUNTS), rows)


def measure_evaluate_command():
    datasets = {
        SCENES: (SCENES_DIRECTORY / "train", SCENES_DIRECTORY / "test"),
        "MNIST": (find_mnist_images("train"), find_mnist_images("t10k")),
    }

    def generate_rows():
        measure_process(ORDERLESS_EXECUTABLE, "demo")  # Warm-up: compile the kernels.
        for dataset_name, (train_path, test_path) in datasets.items():
            measurement = measure_process(
                ORDERLESS_EXECUTABLE, "evaluate", train_path, "--test", test_path, "--json"
            )
            result = json.loads(measurement.output)
            yield (
                f"`evaluate` {dataset_name}",
                f"{measurement.seconds:.1f} s",
                f"{measurement.megabytes:.0f} MB",
                f"{result['accuracy']:.2%} right, {result['chosen']}",
            )

    print_table("Whole processes", ("command", "time", "memory", ""), generate_rows())


def plot_readme_figure():
    """Train on the left halves of scikit-image's CC0 textures, and explain the right halves."""
    textures = {
        "brick": skimage_data.brick(),
        "grass": skimage_data.grass(),
        "gravel": skimage_data.gravel(),
    }
    rng = np.random.default_rng(0)
    labels = sorted([*textures] * 20)
    corners = rng.integers((512 - 128, 256 - 128), size=(len(labels), 2))
    crops = [
        textures[label][top : top + 128, left : left + 128]
        for label, (top, left) in zip(labels, corners, strict=True)
    ]
    model = orderless.recipe(layout=0).fit(crops, labels)

    y, x = np.indices((256, 256))
    brick, grass, gravel = (texture[128:384, 256:] for texture in textures.values())
    background = np.where(y + x / 2 < 170, brick, grass)
    composite = np.where(np.hypot(y - 160, x - 170) < 62, gravel, background)
    explanations = [orderless.explain(model, composite, label) for label in textures]
    figure = orderless.plot_explanation(*explanations)
    figure.savefig(REPOSITORY_ROOT / "docs" / "pictures" / "evidence.jpg", dpi=80)


BENCHMARKS = {
    "auto": evaluate_default_recipe,
    "kin": evaluate_related_recipes,
    "whole": measure_evaluate_command,
    "picture": plot_readme_figure,
}

if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(BENCHMARKS)
