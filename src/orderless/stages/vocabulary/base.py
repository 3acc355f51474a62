"""The scikit-learn interface that all vocabulary learners share."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from orderless._runtime.arrays import Descriptors
from orderless._runtime.parameters import make_rng
from orderless.stages.protocols import DescriptorInput


class BaseVocabulary(BaseEstimator, ABC):
    """A seeded learner of `words_`. A subclass implements `_learn_words`."""

    random_state: int | None
    words_: Descriptors

    @abstractmethod
    def _learn_words(self, descriptors: DescriptorInput, rng: np.random.Generator) -> None:
        """Validate the parameters and `descriptors`, and set the fitted attributes."""

    def fit(self, descriptors: DescriptorInput, y: object = None) -> Self:
        """Learn `words_` from a sample of descriptors.

        Parameters
        ----------
        descriptors : array of shape (n, d), or iterable of LocalFeatures
            The training descriptors.
        y : object, optional
            Ignored.

        Returns
        -------
        self
            The fitted learner.
        """
        self._learn_words(descriptors, make_rng(self.random_state))
        return self

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the training descriptors."""
        return int(self.words_.shape[1])
