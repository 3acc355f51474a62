"""`ImageRegressor` on targets whose true values are known.

Usage: python benchmarks/numeric_targets.py [quality]
"""

import numpy as np
from measuring import DATA_DIRECTORY, print_table, run_benchmarks
from PIL import Image, ImageFilter
from scipy.spatial import KDTree

import orderless

GRAIN_IMAGE_SIDE = 96
TEST_COUNT = 200


def make_grain_images(count, seed):
    """Return noisy Voronoi micrographs, and their mean grain diameters from 6 to 24 pixels."""
    rng = np.random.default_rng(seed)
    diameters = rng.uniform(6, 24, count)
    points = np.indices((GRAIN_IMAGE_SIDE,) * 2).reshape(2, -1).T
    images = []
    for diameter in diameters:
        centres = rng.uniform(0, GRAIN_IMAGE_SIDE, (round((GRAIN_IMAGE_SIDE / diameter) ** 2), 2))
        distances, neighbours = KDTree(centres).query(points, 2)
        pixels = rng.uniform(130, 210, len(centres))[neighbours[:, 0]]
        pixels += rng.normal(0, 8, len(points)) - 100 * np.exp(-(np.diff(distances)[:, 0] ** 2))
        images.append(pixels.clip(0, 255).astype(np.uint8).reshape(GRAIN_IMAGE_SIDE, -1))
    return images, diameters


def make_defocused_images(subset, count, seed):
    """Return histology tiles with a Gaussian blur, and its radius from 0 to 3 pixels."""
    rng = np.random.default_rng(seed)
    paths = rng.permutation(orderless.find_images(DATA_DIRECTORY / "kather" / subset))[:count]
    radii = rng.uniform(0, 3, count)
    pairs = zip(paths, radii.tolist(), strict=True)
    return [Image.open(path).filter(ImageFilter.GaussianBlur(r)) for path, r in pairs], radii


def evaluate_task(name, training_set, test_set):
    """Return a table row for the default regressor."""
    split = orderless.given_split(training_set[0], test_set[0])
    targets = np.concatenate([training_set[1], test_set[1]])
    images = training_set[0] + test_set[0]
    result = orderless.evaluate(orderless.ImageRegressor(), images, targets, split)
    return [
        name,
        len(training_set[0]),
        f"{result.r2:.3f}",
        f"{result.mean_absolute_error:.2f}",
        f"{100 * result.interval_coverage:.1f}",
        f"{result.mean_interval_width:.2f}",
    ]


def measure_quality():
    """Print the errors, and the coverage of the 90% intervals."""
    grain_test_set = make_grain_images(TEST_COUNT, seed=1)
    rows = [
        evaluate_task("grain diameter", make_grain_images(count, seed=0), grain_test_set)
        for count in (45, 160)
    ]
    training_set = make_defocused_images("train", 160, seed=0)
    test_set = make_defocused_images("test", TEST_COUNT, seed=1)
    rows.append(evaluate_task("blur radius", training_set, test_set))
    header = ["target", "training images", "R²", "mean absolute error", "coverage, %", "width"]
    print_table("Numeric targets, in pixels", header, rows)


if __name__ == "__main__":
    run_benchmarks({"quality": measure_quality})
