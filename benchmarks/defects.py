"""Compare recipe `anomaly` with PatchCore on ResNet-18. See `docs/defects.md`.

`quality` and `speed` run both on the defect data sets. `synthetic` runs ours alone on generated
defects, which is the only data that parameters may be chosen on, and `rotation` adds PatchCore on
its rotated parts. PatchCore needs `ORDERLESS_TORCH_PYTHON`.
"""

import cv2
import numpy as np
from measuring import DATA_DIRECTORY, THREAD_COUNT, print_table, run_benchmarks
from sklearn.metrics import roc_auc_score
from synthetic_defects import add_defect, render_fabric, render_screw, rotate_disc
from workers import call_torch_worker, measure_call

import orderless
from orderless.evaluation.defect_datasets import find_ground_truth
from orderless.evaluation.defects import (
    compute_histogram_auroc,
    count_pixel_scores,
    read_defect_mask,
)

DEFECTS_DIRECTORY = DATA_DIRECTORY / "defects"
DATASET_NAMES = "bottle", "tile", "magnetic_tile"
PATCHCORE_SIDE = 256
PATCHCORE_MAP_SIGMA = 4
SYNTHETIC_TRAIN_COUNT = 30
SYNTHETIC_GOOD_COUNT = 30
SYNTHETIC_DEFECT_COUNT = 60


def load_dataset(name):
    """Return the training paths, and the test set."""
    train_images = orderless.find_images(DEFECTS_DIRECTORY / name / "train")
    return train_images, orderless.Dataset.from_source(DEFECTS_DIRECTORY / name / "test")


def run_patchcore(train_images, test_images):
    return call_torch_worker(
        "resnet_worker.py",
        "run_patchcore",
        train_images=train_images,
        test_images=test_images,
        thread_count=THREAD_COUNT,
    )


def compute_patchcore_pixel_auroc(distance_maps, images, ground_truth):
    """Return the AUROC of the maps, enlarged and smoothed as in the paper."""
    histograms = 0
    for distances, image, mask_path in zip(distance_maps, images, ground_truth, strict=True):
        shape = orderless.read_image(image).shape
        enlarged = cv2.resize(distances, (PATCHCORE_SIDE, PATCHCORE_SIDE))
        defect_map = cv2.resize(
            cv2.GaussianBlur(enlarged, (0, 0), PATCHCORE_MAP_SIGMA), shape[::-1]
        )
        is_defect = read_defect_mask(mask_path, shape) if mask_path else np.zeros(shape, bool)
        histograms += count_pixel_scores(defect_map, is_defect)
    return compute_histogram_auroc(histograms)


def format_percentages(*values):
    return ["" if value is None else f"{100 * value:.1f}" for value in values]


def measure_quality():
    def generate_rows():
        aurocs = []
        for name in DATASET_NAMES:
            train_images, test_set = load_dataset(name)
            ground_truth = find_ground_truth(test_set, ["good"])
            model = orderless.recipe("anomaly").fit(train_images)
            result = orderless.evaluate_defects(
                model, test_set.images, test_set.labels, ground_truth=ground_truth
            )
            *_, maps = run_patchcore(train_images, test_set.images)
            aurocs.append(
                [result.image_auroc, roc_auc_score(result.is_defective, maps.max((1, 2)))]
            )
            peer_pixel_auroc = ground_truth and compute_patchcore_pixel_auroc(
                maps, test_set.images, ground_truth
            )
            rates = result.false_alarm_rate, result.detection_rate
            metrics = *aurocs[-1], result.pixel_auroc, peer_pixel_auroc, *rates
            yield name, model.layout_, *format_percentages(*metrics)
        yield "mean", "", *format_percentages(*np.mean(aurocs, axis=0), *[None] * 4)

    header = "data", "layout", "image AUROC", "PatchCore", "pixel AUROC", "PatchCore"
    print_table("Defects", (*header, "false alarms", "detected"), generate_rows())


def measure_speed():
    def generate_rows():
        warm_up_images = load_dataset(DATASET_NAMES[0])[0][:4]
        orderless.recipe("anomaly", n_synthetic_images=4, n_steps=1).fit(warm_up_images)
        for name in DATASET_NAMES:
            train_images, test_set = load_dataset(name)
            training_seconds, model = measure_call(orderless.recipe("anomaly").fit, train_images)
            seconds, _ = measure_call(model.decision_function, test_set.images)
            peer_training_seconds, peer_seconds, _ = run_patchcore(train_images, test_set.images)
            yield (
                name,
                *(f"{value:.1f}" for value in (training_seconds, peer_training_seconds)),
                *(
                    f"{1000 * value / len(test_set.images):.1f}"
                    for value in (seconds, peer_seconds)
                ),
                f"{peer_seconds / seconds:.1f}",
            )

    header = "data", "training, s", "PatchCore", "an image, ms", "PatchCore", "speed ratio"
    print_table("Time", header, generate_rows())


def read_good_images(directory):
    """Return pairs of an image and no foreground mask."""
    paths = orderless.find_images(directory)[: SYNTHETIC_TRAIN_COUNT + SYNTHETIC_GOOD_COUNT]
    return [(orderless.read_image(path, colour=True), None) for path in paths]


def make_synthetic_split(samples, rng):
    """Return 8-bit training images, test images and their labels, from good `samples`."""
    held_out = samples[SYNTHETIC_TRAIN_COUNT:]
    images = [image for image, _ in samples]
    for index in range(SYNTHETIC_DEFECT_COUNT):
        image, foreground = held_out[index % len(held_out)]
        images.append(add_defect(image, index, rng, foreground))
    images = [(255 * image.clip(0, 1)).round().astype(np.uint8) for image in images]
    labels = ["good"] * len(held_out) + ["defect"] * SYNTHETIC_DEFECT_COUNT
    return images[:SYNTHETIC_TRAIN_COUNT], images[SYNTHETIC_TRAIN_COUNT:], labels


def generate_rotated_parts(rng):
    bottles = read_good_images(DEFECTS_DIRECTORY / "bottle" / "train")
    yield "rendered screws", [render_screw(rng) for _ in bottles]
    yield "rotated bottles", [rotate_disc(image, rng) for image, _ in bottles]


def generate_fixed_parts(rng):
    for name in DATASET_NAMES:
        yield name, read_good_images(DEFECTS_DIRECTORY / name / "train")
    yield "faces", read_good_images(DATA_DIRECTORY / "faces" / "train")
    sample_count = SYNTHETIC_TRAIN_COUNT + SYNTHETIC_GOOD_COUNT
    yield "rendered fabric", [render_fabric(rng) for _ in range(sample_count)]


def measure_synthetic(generate_samples, with_peer):
    def generate_rows():
        rng = np.random.default_rng(0)
        for name, samples in generate_samples(rng):
            train_images, test_images, labels = make_synthetic_split(samples, rng)
            model = orderless.recipe("anomaly").fit(train_images)
            result = orderless.evaluate_defects(model, test_images, labels)
            peer_auroc = None
            if with_peer:
                *_, maps = run_patchcore(train_images, test_images)
                peer_auroc = roc_auc_score(result.is_defective, maps.max(axis=(1, 2)))
            metrics = result.image_auroc, peer_auroc, result.false_alarm_rate
            yield name, model.layout_, *format_percentages(*metrics)

    header = "data", "layout", "image AUROC", "PatchCore", "false alarms"
    print_table("Synthetic defects", header, generate_rows())


if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(
            {
                "quality": measure_quality,
                "speed": measure_speed,
                "synthetic": lambda: measure_synthetic(generate_fixed_parts, with_peer=False),
                "rotation": lambda: measure_synthetic(generate_rotated_parts, with_peer=True),
            }
        )
