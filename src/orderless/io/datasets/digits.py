"""Real images that need no download: Alpaydin and Kaynak's UCI digits, from scikit-learn."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

_SAMPLE_STRIDE = 3
_FIRST_TEST_INDEX = 1200
_INTENSITY_GAIN = 15
"""The source values range from 0 to 16."""


def write_digits(train_directory: Path, test_directory: Path) -> None:
    """Write about 600 digits of 8×8 pixels in class directories; the last third is the test set."""
    digits = load_digits()
    for index in range(0, len(digits.images), _SAMPLE_STRIDE):
        split_directory = train_directory if index < _FIRST_TEST_INDEX else test_directory
        class_directory = split_directory / str(digits.target[index])
        class_directory.mkdir(parents=True, exist_ok=True)
        pixels = (_INTENSITY_GAIN * digits.images[index]).astype(np.uint8)
        Image.fromarray(pixels).save(class_directory / f"{index:04}.png")
