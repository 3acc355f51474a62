"""Reproduce the published accuracy tables. Usage: accuracy.py [NAME...]

A cell contains the mean class accuracy in percent, its standard deviation over splits, and the
seconds per split from files to score.
"""

from functools import cache

from measuring import (
    DATA_DIRECTORY,
    SCENES_DIRECTORY,
    THREAD_COUNT,
    print_table,
    run_benchmarks,
)
from workers import measure_call

import orderless

SCENES = "15 Scenes"
CALTECH = "Caltech-101"
TRAIN_IMAGES_PER_CLASS = {SCENES: 100, CALTECH: 30}
SCENES_TUNING_IMAGE_COUNT = 1500
"""The size of scenes15/train, which `load_dataset` lists first."""


@cache
def load_dataset(dataset_name):
    """Return all images and labels of the data set."""
    if dataset_name == CALTECH:
        return orderless.read_dataset(DATA_DIRECTORY / "caltech101")
    train_images, train_labels = orderless.read_dataset(SCENES_DIRECTORY / "train")
    test_images, test_labels = orderless.read_dataset(SCENES_DIRECTORY / "test")
    return train_images + test_images, train_labels + test_labels


@cache
def extract_scene_keypoints():
    """Return the features of 15 Scenes, cached because detection dominates the run time."""
    images, _ = load_dataset(SCENES)
    return orderless.recipe("bovw-svm").encoder.extractor.transform(images)


def make_splits(dataset_name, n_splits):
    # Defaults were tuned within scenes15/train, and within the training set of Caltech-101's
    # first split at seed 0. Seed 1 avoids that split.
    _, labels = load_dataset(dataset_name)
    return orderless.per_class_splits(
        labels, TRAIN_IMAGES_PER_CLASS[dataset_name], n_splits=n_splits, random_state=1
    )


def evaluate_recipe(
    dataset_name, recipe, n_splits=3, *, features=None, exclude_tuning_images=False, **settings
):
    """Return the table cell of `recipe` with `settings`. `features` replace the images."""
    images, labels = load_dataset(dataset_name)
    splits = make_splits(dataset_name, n_splits)
    if exclude_tuning_images:
        splits = [(train, test[test >= SCENES_TUNING_IMAGE_COUNT]) for train, test in splits]
    model = orderless.recipe(recipe, **settings)
    seconds, result = measure_call(
        orderless.evaluate, model, features or images, labels, splits, detect_copies=False
    )
    mean = 100 * result.mean_class_accuracy
    standard_deviation = 100 * result.std_over_splits
    return f"{mean:.1f} ± {standard_deviation:.1f} ({seconds / n_splits:.0f} s)"


def compare_recipes():
    published_accuracies = {
        "spm": (81.1, 64.6),
        "lspm": ("", ""),
        "scspm": ("", 73.2),
        "pmk": ("", ""),
    }

    def generate_rows():
        for recipe, (published_scenes, published_caltech) in published_accuracies.items():
            n_splits = 10 if recipe == "spm" else 3
            scenes_cell = evaluate_recipe(SCENES, recipe, n_splits)
            caltech_cell = evaluate_recipe(CALTECH, recipe, n_splits)
            label = f"`{recipe}`"
            yield label, n_splits, scenes_cell, published_scenes, caltech_cell, published_caltech
        scenes_cell = evaluate_recipe(SCENES, "spm", n_splits=10, exclude_tuning_images=True)
        yield "`spm`, tested only outside `train/`", 10, scenes_cell, "", "", ""
        for setting, value in ("overhang", 0), ("step", 6):
            scenes_cell = evaluate_recipe(SCENES, "spm", **{setting: value})
            caltech_cell = evaluate_recipe(CALTECH, "spm", **{setting: value})
            yield f"`spm` with `{setting}={value}`", 3, scenes_cell, "", caltech_cell, ""

    header = "recipe", "splits", SCENES, "published", CALTECH, "published"
    print_table("KSPM, LSPM, ScSPM and PMK", header, generate_rows())


def reproduce_lazebnik_tables():
    experiments = [
        (SCENES, "weak", "spm-weak", {}, (45.3, 56.2, 64.7, 66.8)),
        (SCENES, "SIFT, M=200", "spm", {}, (72.2, 79.0, 81.1, 80.7)),
        (SCENES, "SIFT, M=400", "spm", {"n_words": 400}, (74.8, 80.1, 81.4, 81.1)),
        (CALTECH, "weak", "spm-weak", {}, (15.5, 32.8, 49.3, 54.0)),
        (CALTECH, "SIFT, M=200", "spm", {}, (41.2, 57.0, 64.6, 64.6)),
    ]

    def generate_rows():
        for dataset_name, feature_name, recipe, settings, published_accuracies in experiments:
            cells = [
                evaluate_recipe(dataset_name, recipe, levels=levels, **settings)
                for levels in range(4)
            ]
            yield f"{dataset_name}, {feature_name}", *cells
            yield "published", *published_accuracies

    print_table("Lazebnik's tables", ("features", "L=0", "L=1", "L=2", "L=3"), generate_rows())


def compare_bayes_with_svm():
    recipes = "bovw-bayes", "bovw-svm"

    def generate_rows():
        features = extract_scene_keypoints()
        for n_words in 30, 100, 300, 1000, 3000:
            cells = [
                evaluate_recipe(SCENES, recipe, features=features, n_words=n_words)
                for recipe in recipes
            ]
            yield n_words, *cells

    header = "words", *(f"`{recipe}`" for recipe in recipes)
    print_table("Naive Bayes against the SVM", header, generate_rows())


def compare_weightings():
    schemes = "binary", "tf", "tf-idf"
    options_by_sampling = {
        "keypoints": {"features": extract_scene_keypoints()},
        "dense": {"extractor": "dense"},
    }

    def generate_rows():
        for sampling, options in options_by_sampling.items():
            cells = [
                evaluate_recipe(SCENES, "bovw-svm", scheme=scheme, norm="l1", **options)
                for scheme in schemes
            ]
            yield sampling, *cells

    print_table("Weightings", ("sampling", *schemes), generate_rows())


def compare_samplings():
    cells = [evaluate_recipe(SCENES, "bovw-svm", features=extract_scene_keypoints())]
    for extractor in "keypoints", "dense", "random", "orb":
        cells.append(evaluate_recipe(SCENES, "bovw-svm", extractor=extractor))
    print_table("Samplings", ("quick", "OpenCV's SIFT", "dense", "random", "ORB"), [cells])


def compare_vocabularies_and_coders():
    vocabularies = "random", "kmeans", "tree", "dictionary", "rbm", "autoencoder"
    coders = "hard", "tree", "soft-threshold", "lasso", "network"

    def evaluate_combination(vocabulary, coder):
        settings = {"vocabulary": vocabulary, "coder": coder, "step": 8, "n_samples": 50_000}
        size_settings = {"branching": 16, "depth": 2} if vocabulary == "tree" else {"n_words": 256}
        try:
            return evaluate_recipe(SCENES, "scspm", **settings, **size_settings)
        except orderless.SettingError:
            return "refused"

    rows = (
        (vocabulary, *(evaluate_combination(vocabulary, coder) for coder in coders))
        for vocabulary in vocabularies
    )
    print_table("Vocabularies and coders", ("vocabulary", *coders), rows)


BENCHMARKS = {
    "recipes": compare_recipes,
    "lazebnik": reproduce_lazebnik_tables,
    "bayes_and_svm": compare_bayes_with_svm,
    "weightings": compare_weightings,
    "samplings": compare_samplings,
    "grid": compare_vocabularies_and_coders,
}

if __name__ == "__main__":
    with orderless.using(threads=THREAD_COUNT):
        run_benchmarks(BENCHMARKS)
