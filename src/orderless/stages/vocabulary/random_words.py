"""Randomly sampled descriptors as words: the baseline of Coates and Ng (2011)."""

import numpy as np

from orderless.stages.protocols import DescriptorInput
from orderless.stages.vocabulary.base import BaseVocabulary
from orderless.stages.vocabulary.sampling import shuffle_descriptors


class RandomVocabulary(BaseVocabulary):
    """Samples `n_words` float or binary descriptors without replacement, and uses them as words.

    Parameters
    ----------
    n_words : int
        The number of words.
    random_state : int or None
        The seed of the sample.

    Attributes
    ----------
    words_ : array of shape (n_words, d)
        The sampled descriptors.
    """

    def __init__(self, n_words: int = 200, random_state: int | None = 0) -> None:
        self.n_words = n_words
        self.random_state = random_state

    def _learn_words(self, descriptors: DescriptorInput, rng: np.random.Generator) -> None:
        points = shuffle_descriptors(descriptors, self.n_words, rng)
        self.words_ = points[: self.n_words].copy()
