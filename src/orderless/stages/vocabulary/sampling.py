"""Prepares the descriptors from which a vocabulary learns."""

import numpy as np

from orderless._numerics.nearest import MAX_WORDS
from orderless._runtime.arrays import Descriptors
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_integer
from orderless.stages.features.local import as_descriptors
from orderless.stages.protocols import DescriptorInput


def shuffle_descriptors(
    descriptors: DescriptorInput, n_words: int, rng: np.random.Generator
) -> Descriptors:
    """Return a shuffled copy; raise `DataError` if it has fewer than `n_words` rows."""
    check_integer("n_words", n_words, min_value=1, max_value=MAX_WORDS)
    points = as_descriptors(descriptors)
    if len(points) < n_words:
        raise DataError(
            f"{n_words} words need at least as many descriptors, but got only {len(points)} "
            "sample(s); add images, increase n_samples or decrease n_words"
        )
    return points[rng.permutation(len(points))]
