"""The command `demo`."""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from orderless.cli.evaluate import evaluate_recipes
from orderless.cli.inference import predict_labels
from orderless.cli.options import SeedOption, ThreadsOption
from orderless.cli.training import train_classifier
lazy from orderless.io.datasets.digits import write_digits


def run_demo(seed: SeedOption = None, threads: ThreadsOption = None) -> None:
    """Train, evaluate and predict on bundled digits."""
    train_directory = Path("digits/train")
    test_directory = Path("digits/test")
    model_path = Path("digits.model")
    with TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        write_digits(train_directory, test_directory)
        example_paths = [str(min(test_directory.glob(f"{digit}/*"))) for digit in (3, 5, 8)]
        print("The UCI handwritten digits that scikit-learn ships, saved as a directory per class.")
        print(f"\n$ orderless train {train_directory} -o {model_path}")
        train_classifier(train_directory, model_path, seed=seed, threads=threads)
        print(f"\n$ orderless evaluate {train_directory} --test {test_directory}")
        evaluate_recipes(train_directory, test_directory, seed=seed, threads=threads)
        print(f"\n$ orderless predict {model_path} {' '.join(example_paths)}")
        predict_labels(model_path, example_paths, threads=threads)
    print(
        "\nNow on your own images, with a subdirectory of photos/ for each class:\n\n"
        "  orderless evaluate photos/ --folds 5\n"
        "  orderless train photos/ -o photos.model\n"
        "  orderless predict photos.model new-photos/"
    )
