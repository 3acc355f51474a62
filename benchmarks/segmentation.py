"""Class maps of mosaics of test tiles: `python benchmarks/segmentation.py [NAME...]`.

`accuracy`, `novelty` and `scribbles` measure quality; `speed` and `scribble-speed` time; `memory`
runs the command on synthetic tiled TIFF files.
The scribble benchmarks need scikit-image.
"""

import sys
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import tifffile
from measuring import (
    DATA_DIRECTORY,
    THREAD_COUNT,
    measure_median_seconds,
    measure_process,
    print_table,
    run_benchmarks,
)
from mosaics import draw_scribbles, make_mosaic, read_tiles
from sklearn.ensemble import RandomForestClassifier
from workers import measure_call
lazy from skimage.feature import multiscale_basic_features

import orderless

DATASETS = ("kather", "eurosat")
LAYOUTS = (("squares", 3), ("polygons", 3), ("squares", 2))
"""The shape of a region, and its side in tiles."""
MOSAIC_COUNT = 4
TIFF_TILE_SIZE = 512
MEMORY_CASES = ((4608, 4608, 1), (9216, 9216, 1), (45056, 4608, 1), (45056, 9216, 32))
"""The side of a file, the side of its square with data, and the thread count."""
FORESTS = {
    # scikit-image's example of trainable segmentation, and ilastik's 100 unpruned trees.
    "small forest": ({"edges": False}, {"n_estimators": 50, "max_depth": 10, "max_samples": 0.05}),
    "full forest": ({"edges": True}, {"n_estimators": 100}),
}


@cache
def load_tiles(name, subset):
    """Return the tiles of each class."""
    return read_tiles(*orderless.read_dataset(DATA_DIRECTORY / name / subset))


@cache
def train_model(name):
    """Return the default model of the training tiles."""
    return orderless.recipe().fit(*orderless.read_dataset(DATA_DIRECTORY / name / "train"))


def build_mosaic(name, subset, seed, shape="polygons", region_tiles=3):
    """Return the results of `make_mosaic`."""
    rng = np.random.default_rng([seed, subset == "test"])
    return make_mosaic(load_tiles(name, subset), rng, shape=shape, region_tiles=region_tiles)


def predict_windows(model, image, tile_size):
    """Return the class of the nearest window at each pixel, with windows at a quarter stride."""
    stride = tile_size / 4
    starts = [
        np.arange(0, length - tile_size + 1, stride).astype(int) for length in image.shape[:2]
    ]
    windows = [image[y : y + tile_size, x : x + tile_size] for y, x in product(*starts)]
    labels = [prediction.label for prediction in model.predict_each(windows)]
    grid = np.searchsorted(model.classes_, labels).reshape(len(starts[0]), -1)
    rows, columns = (
        np.rint((np.arange(length) - tile_size / 2) / stride).astype(int).clip(0, count - 1)
        for length, count in zip(image.shape, grid.shape, strict=False)
    )
    return grid[np.ix_(rows, columns)]


def format_percentage(fractions):
    """Return the mean of `fractions` in percent."""
    return f"{100 * np.mean(fractions):.1f}"


def benchmark_accuracy():
    """Compare pixel accuracy with the accuracy on single tiles. Novel pixels count as errors."""

    def generate_rows():
        for name in DATASETS:
            model = train_model(name)
            tile_accuracy = model.score(*orderless.read_dataset(DATA_DIRECTORY / name / "test"))
            for shape, region_tiles in LAYOUTS:
                accuracies = []
                novel_fractions = []
                for seed in range(MOSAIC_COUNT):
                    image, y_true, _ = build_mosaic(name, "test", seed, shape, region_tiles)
                    class_map = model.predict_map(image)
                    accuracies.append(np.mean(class_map == y_true))
                    novel_fractions.append(np.mean(class_map == 255))
                results = tile_accuracy, accuracies, min(accuracies), novel_fractions
                yield name, shape, region_tiles**2, *map(format_percentage, results)

    header = ["data", "regions", "tiles a region", "single tiles", "pixels", "worst", "novel"]
    print_table("Accuracy in percent", header, generate_rows())


def benchmark_novelty():
    """Fill some regions with foreign pixels, and measure where the reserved value appears."""

    def generate_rows():
        for name, other_name in DATASETS, DATASETS[::-1]:
            image, _, regions = build_mosaic(name, "test", seed=0)
            other_image, _, _ = build_mosaic(other_name, "test", seed=0)
            rows, columns = (np.arange(n) % min(other_image.shape[:2]) for n in regions.shape)
            is_foreign = np.isin(regions, (0, 6, 9, 15))
            fillings = {
                "black": np.zeros_like(image),
                "noise": np.random.default_rng(0).integers(256, size=image.shape, dtype=np.uint8),
                other_name: other_image[np.ix_(rows, columns)],
            }
            for filling_name, filling in fillings.items():
                image[is_foreign] = filling[is_foreign]
                is_reserved = train_model(name).predict_map(image) == 255
                fractions = is_reserved[is_foreign], is_reserved[~is_foreign]
                yield name, filling_name, *map(format_percentage, fractions)

    header = ["model", "foreign regions", "reserved in them", "reserved elsewhere"]
    print_table("Novel regions, in percent of the pixels", header, generate_rows())


def benchmark_speed():
    """Time `predict_map` against the prediction of windows at a quarter-window stride."""

    def generate_rows():
        for name in DATASETS:
            model = train_model(name)
            image, y_true, _ = build_mosaic(name, "test", seed=0)
            tile_size = load_tiles(name, "test")[0].shape[1]
            map_classes = partial(model.predict_map, image)
            accuracy = np.mean(map_classes() == y_true)
            for threads in 1, THREAD_COUNT:
                with orderless.using(threads=threads):
                    (seconds,) = measure_median_seconds(map_classes, repeat_count=3)
                    peer_seconds, peer_map = measure_call(predict_windows, model, image, tile_size)
                times = f"{seconds:.2f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.1f}"
                accuracies = map(format_percentage, (accuracy, peer_map == y_true))
                yield name, threads, *times, *accuracies

    header = ["data", "threads", "map, s", "windows, s", "ratio", "map, %", "windows, %"]
    print_table("Time for one mosaic", header, generate_rows())


def train_segmenter(image, annotation):
    """Return the function that maps an image to the values of `annotation`."""
    model = orderless.ImageSegmenter().fit([image], [annotation])
    return lambda new_image: model.classes_[model.predict_map(new_image)]


def train_forest(forest_name, image, annotation):
    """Return the same function for a random forest. It reuses the features of `image`."""
    feature_options, forest_options = FORESTS[forest_name]
    compute_features = partial(
        multiscale_basic_features,
        sigma_min=1,
        sigma_max=16,
        channel_axis=-1,
        workers=THREAD_COUNT,
        **feature_options,
    )
    features = compute_features(image)
    forest = RandomForestClassifier(n_jobs=THREAD_COUNT, random_state=0, **forest_options)
    forest.fit(features[annotation > 0], annotation[annotation > 0])

    def predict_labels(new_image):
        values = features if new_image is image else compute_features(new_image)
        return forest.predict(values.reshape(-1, values.shape[2])).reshape(values.shape[:2])

    return predict_labels


def list_learners():
    """Return each method's training function by name."""
    return {"orderless": train_segmenter} | {name: partial(train_forest, name) for name in FORESTS}


def make_scribbled_mosaic(name):
    """Return a mosaic of training tiles, its class map and its scribbles."""
    image, y_true, regions = build_mosaic(name, "train", seed=0)
    return image, y_true, draw_scribbles(y_true, regions, np.random.default_rng(0))


def benchmark_scribbles():
    """Measure the errors on the rest of the scribbled mosaic, and on a mosaic of test tiles."""

    def generate_rows():
        for name in DATASETS:
            image, y_true, annotation = make_scribbled_mosaic(name)
            test_image, test_y_true, _ = build_mosaic(name, "test", seed=0)
            for method, train in list_learners().items():
                predict_labels = train(image, annotation)
                errors = (predict_labels(image) != y_true + 1)[annotation == 0]
                test_errors = predict_labels(test_image) != test_y_true + 1
                yield name, method, *map(format_percentage, (annotation > 0, errors, test_errors))

    header = ["data", "method", "scribbled", "errors, same mosaic", "errors, test mosaic"]
    print_table("Learning from scribbles, in percent of the pixels", header, generate_rows())


def benchmark_scribble_speed():
    """Time the training on a scribbled mosaic, plus the map of that mosaic."""

    def generate_rows():
        for name in DATASETS:
            image, _, annotation = make_scribbled_mosaic(name)
            train_segmenter(image, annotation)(image)  # This loads the kernels.
            for method, train in list_learners().items():
                training_seconds, predict_labels = measure_call(train, image, annotation)
                map_seconds, _ = measure_call(predict_labels, image)
                times = training_seconds, map_seconds, training_seconds + map_seconds
                yield name, method, *(f"{seconds:.2f}" for seconds in times)

    header = ["data", "method", "training, s", "map, s", "total, s"]
    print_table("Time from scribbles to a map", header, generate_rows())


def write_slide(path, mosaic, side, data_side):
    """Write a tiled TIFF whose top left square repeats `mosaic`. The rest is tagged as no-data."""
    encode_tile = tifffile.TIFF.COMPRESSORS[tifffile.COMPRESSION.ADOBE_DEFLATE]
    empty_tile = encode_tile(np.zeros((TIFF_TILE_SIZE, TIFF_TILE_SIZE, 3), np.uint8))

    def generate_tiles():
        for top, left in product(range(0, side, TIFF_TILE_SIZE), repeat=2):
            rows = np.arange(top, top + TIFF_TILE_SIZE) % mosaic.shape[0]
            columns = np.arange(left, left + TIFF_TILE_SIZE) % mosaic.shape[1]
            has_data = max(top, left) < data_side
            yield encode_tile(mosaic[np.ix_(rows, columns)], level=1) if has_data else empty_tile

    tifffile.imwrite(
        path,
        generate_tiles(),
        shape=(side, side, 3),
        dtype=np.uint8,
        tile=(TIFF_TILE_SIZE, TIFF_TILE_SIZE),
        compression="zlib",
        photometric="rgb",
        extratags=[(42113, "s", 0, "0")],
    )


def benchmark_memory():
    """Measure the peak memory of `segment`, as the file, its data and the threads grow."""

    def generate_rows(directory):
        model_path = directory / "kather.model"
        orderless.save(train_model("kather"), model_path)
        mosaic, _, _ = build_mosaic("kather", "test", seed=0)
        for side, data_side, thread_count in MEMORY_CASES:
            write_slide(directory / "slide.tif", mosaic, side, data_side)
            arguments = model_path, directory / "slide.tif", "-o", directory / "classes.tif"
            command = sys.executable, "-m", "orderless", "segment", *arguments
            seconds, megabytes, _ = measure_process(*command, "--threads", thread_count)
            yield (
                f"{side**2 / 1e6:.0f}",
                f"{data_side**2 / 1e6:.0f}",
                thread_count,
                f"{seconds:.0f}",
                f"{megabytes:.0f}",
            )

    with tempfile.TemporaryDirectory() as directory:
        header = ["megapixels", "with data", "threads", "seconds", "MB"]
        print_table("Peak memory of segment", header, generate_rows(Path(directory)))


if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(
            {
                "accuracy": benchmark_accuracy,
                "novelty": benchmark_novelty,
                "speed": benchmark_speed,
                "scribbles": benchmark_scribbles,
                "scribble-speed": benchmark_scribble_speed,
                "memory": benchmark_memory,
            }
        )
