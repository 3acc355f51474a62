"""Novelty detection: flag rates, probabilities under changed imaging, held-out classes and cost.

Usage: python benchmarks/novelty.py [flags] [classes] [timing]
"""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from measuring import DATA_DIRECTORY, measure_median_seconds, print_table, run_benchmarks
from PIL import Image, ImageFilter
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_auc_score
from workers import call_torch_worker

import orderless

DATASET_NAMES = ("eurosat", "kather", "flowers17")
CLASS_FOLD_COUNT = 3
MAX_CHANGED_IMAGES = 200
MAX_OTHER_IMAGES = 100
HIGH_PROBABILITY = 0.9
NEIGHBOUR_COUNTS = (1, 3, 10)


def read_subset(name, subset):
    """Return the paths and labels of the "train" or "test" images of a data set."""
    paths, labels = orderless.read_dataset(DATA_DIRECTORY / name / subset)
    return np.array(paths), np.array(labels)


def make_textures(count_per_class, seed):
    """Return five classes of grey 100 × 100 textures, which any model separates without error."""
    rng = np.random.default_rng(seed)

    def make_noise(sigma):
        field = gaussian_filter(rng.normal(size=(100, 100)), sigma, mode="wrap")
        return field / field.std()

    generators = {
        "fine": lambda: make_noise(1.2),
        "coarse": lambda: make_noise(2) + 0.5 * make_noise(0.8),
        "streaks": lambda: make_noise((1, 6)),
        "spots": lambda: -2 * gaussian_filter(1.0 * (make_noise(3) > 1.3), 1) + make_noise(1) / 3,
        "grains": lambda: -2 * np.exp(-np.square(4 * make_noise(4))) + make_noise(1) / 3,
    }
    labels = np.repeat(list(generators), count_per_class)
    fields = [generators[label]() + rng.normal(0, 0.15, (100, 100)) for label in labels]
    images = [Image.fromarray((128 + 30 * field).clip(0, 255).astype(np.uint8)) for field in fields]
    return images, labels


def load_images(name, subset):
    """Return the decoded images and the labels of a data set or of "textures"."""
    if name == "textures":
        return make_textures(20, seed=0) if subset == "train" else make_textures(40, seed=1)
    paths, labels = read_subset(name, subset)
    return [Image.open(path).convert("RGB") for path in paths], labels


def sample_evenly(items, count):
    """Return at most `count` evenly spaced `items`."""
    indices = np.linspace(0, len(items) - 1, min(count, len(items))).astype(int)
    return [items[index] for index in indices]


def magnify_twice(image):
    """Return the central quarter of `image` at its full size."""
    width, height = image.size
    return image.resize(image.size, box=(width / 4, height / 4, 3 * width / 4, 3 * height / 4))


def magnify_half(image):
    """Return `image` at half its scale, extended by reflection to its full size."""
    pixels = np.asarray(image.reduce(2))
    padding = [(0, side) for side in pixels.shape[:2]] + [(0, 0)] * (pixels.ndim - 2)
    return np.pad(pixels, padding, "symmetric")


def blur_image(image):
    """Return `image` with a Gaussian blur of 2 pixels."""
    return image.filter(ImageFilter.GaussianBlur(2))


def make_blank_and_noise_images(size):
    """Return 40 constant images and 60 images of uniform or Gaussian noise, grey and in colour."""
    rng = np.random.default_rng(1)
    shapes = [size[::-1], (*size[::-1], 3)]
    blanks = [np.full(shapes[0], value) for value in np.linspace(0, 255, 20)]
    blanks += [np.full(shapes[1], rng.integers(256, size=3)) for _ in range(20)]
    noise = [rng.integers(256, size=shape) for shape in shapes * 15]
    noise += [rng.normal(128, sigma, shape) for shape in shapes * 5 for sigma in (10, 25, 50)]
    return [[item.clip(0, 255).astype(np.uint8) for item in items] for items in (blanks, noise)]


@cache
def fit_default_model(name):
    """Return the default model, fitted to the training images of `name`."""
    return orderless.recipe().fit(*load_images(name, "train"))


def format_novel_rate(model, images):
    """Return the percentage of `images` that `model` flags."""
    return f"{100 * np.mean([item.novel for item in model.predict_each(images)]):.1f}"


def measure_flags():
    """Print the flag rates, and the confident errors with and without the probability limits."""
    names = [*DATASET_NAMES, "textures"]
    test_sets = {name: load_images(name, "test") for name in names}
    flag_rows = []
    error_rows = []
    for name, (images, labels) in test_sets.items():
        model = fit_default_model(name)
        image_sets = [images, *make_blank_and_noise_images(images[0].size)]
        cells = [format_novel_rate(model, image_set) for image_set in image_sets]
        for other in DATASET_NAMES:
            other_images = sample_evenly(test_sets[other][0], MAX_OTHER_IMAGES)
            cells.append("" if other == name else format_novel_rate(model, other_images))
        flag_rows.append([name, *cells])
        y_true = np.array(sample_evenly(labels, MAX_CHANGED_IMAGES))
        changes = {"none": Image.Image.copy, "half": magnify_half, "twice": magnify_twice}
        for change_name, change in (changes | {"blur": blur_image}).items():
            changed_images = list(map(change, sample_evenly(images, MAX_CHANGED_IMAGES)))
            decisions, limited = model.predict_decisions_and_probabilities(changed_images)
            is_wrong = model.classes_[decisions.argmax(axis=1)] != y_true
            tables = model.classifier_.compute_probabilities(decisions), limited
            is_confident = [table.max(axis=1) > HIGH_PROBABILITY for table in tables]
            masks = [~is_wrong, *(is_wrong & is_confident), *is_confident]
            error_rows.append([name, change_name, *(f"{100 * m.mean():.1f}" for m in masks)])
    header = ["trained on", "its test images", "blank", "noise", *DATASET_NAMES]
    print_table("Flagged as novel, %", header, flag_rows)
    header = ["data set", "change", "correct", "wrong at p > 0.9, no limits", "wrong at p > 0.9"]
    print_table("Changed imaging, %", [*header, "p > 0.9, no limits", "p > 0.9"], error_rows)


def embed_with_dinov2(paths):
    """Return DINOv2-small's class token and mean patch token of each image."""
    arguments = {"paths": paths.tolist(), "thread_count": 1}
    return call_torch_worker("dinov2_worker.py", "embed_images", **arguments)[1]


def compare_held_out_classes(name):
    """Return our mean AUROC, and DINOv2's for each number of neighbours."""
    train_paths, train_labels = read_subset(name, "train")
    test_paths, test_labels = read_subset(name, "test")
    embeddings = embed_with_dinov2(np.concatenate([train_paths, test_paths]))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    distances = 1 - embeddings[len(train_paths) :] @ embeddings[: len(train_paths)].T
    areas = []
    for fold in range(CLASS_FOLD_COUNT):
        held_out_classes = np.unique(train_labels)[fold::CLASS_FOLD_COUNT]
        is_known = ~np.isin(train_labels, held_out_classes)
        model = orderless.recipe().fit(train_paths[is_known].tolist(), train_labels[is_known])
        nearest = np.sort(distances[:, is_known])
        scores = [model.compute_novelty(model.transform(test_paths.tolist()))]
        scores += [nearest[:, :count].mean(axis=1) for count in NEIGHBOUR_COUNTS]
        areas.append([roc_auc_score(np.isin(test_labels, held_out_classes), s) for s in scores])
    return [name, *(f"{area:.3f}" for area in np.mean(areas, axis=0))]


def measure_classes():
    """Print the AUROC for test images of classes left out of training, a third at a time."""
    header = ["data set", "orderless", *(f"DINOv2, k = {count}" for count in NEIGHBOUR_COUNTS)]
    print_table("AUROC for held-out classes", header, map(compare_held_out_classes, DATASET_NAMES))


def measure_cost(name):
    """Return the detector's time relative to encoding, and its part of the model file."""
    model = fit_default_model(name)
    paths = sample_evenly(read_subset(name, "test")[0].tolist(), MAX_OTHER_IMAGES)
    with orderless.using(threads=1):
        vectors = model.transform(paths)
        encoding_seconds, novelty_seconds = measure_median_seconds(
            lambda: model.transform(paths), lambda: model.compute_novelty(vectors), repeat_count=3
        )
    sizes = []
    with tempfile.TemporaryDirectory() as directory:
        for index, stage in enumerate([model.novelty_, model]):
            path = Path(directory, f"{index}.model")
            orderless.save(stage, path)
            sizes.append(f"{path.stat().st_size / 1e6:.1f}")
    milliseconds = 1000 * novelty_seconds / len(paths)
    return [name, f"{milliseconds:.2f}", f"{100 * novelty_seconds / encoding_seconds:.1f}", *sizes]


def measure_timing():
    """Print the cost of novelty detection."""
    header = ["data set", "ms per image", "% of encoding", "detector, MB", "model, MB"]
    print_table("Cost, one thread", header, map(measure_cost, DATASET_NAMES))


if __name__ == "__main__":
    run_benchmarks({"flags": measure_flags, "classes": measure_classes, "timing": measure_timing})
