"""The base class of all coders, and the sparse format of their codes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from orderless._numerics.moments import Residuals
from orderless._numerics.sparse import SparseRows
from orderless._runtime.arrays import (
    Descriptors,
    Floats,
    Integers,
    as_descriptor_matrix,
    check_feature_count,
    describe_descriptor_type,
    require_floats,
)
from orderless._runtime.errors import DataError, SettingError
from orderless.io.images.batches import map_images
from orderless.stages.features.local import (
    LocalFeatures,
    as_descriptors,
    check_feature_list,
    is_feature_list,
    materialize_iterator,
)
from orderless.stages.protocols import DescriptorInput, Stage, VocabularyLearner, VocabularySource
from orderless.stages.vocabulary.kmeans import KMeansVocabulary


class ResidualSettings(NamedTuple):
    """Specifies how pooling sums, scales and normalises the residuals from the words.

    `FisherCoder` documents the last four fields.
    """

    residuals: Residuals
    gains: Floats
    """The factors of the sums, of shape (n_words, order)."""
    root: bool
    word_norm: float
    region_norm: bool
    counts: float


@dataclass(frozen=True, eq=False)
class Codes:
    """The sparse codes of one image's features, in compressed sparse row format.

    Feature i has `weights[j]` on `words[j]`, for j in `range(starts[i], starts[i + 1])`.

    Attributes
    ----------
    features : LocalFeatures
        The n features that were coded.
    starts : int32 array of shape (n + 1,)
        The offset of each feature's entries in `words` and `weights`.
    words : int32 array of shape (n_entries,)
        The word index of each entry.
    weights : float32 array of shape (n_entries,)
        The weight of each entry.
    n_words : int
        The number of columns; every word index is less than this.
    statistics : ResidualSettings or None
        If not None, pooling sums weighted residuals instead of weights.
    """

    features: LocalFeatures
    starts: Integers
    words: Integers
    weights: Floats
    n_words: int
    statistics: ResidualSettings | None = None


class BaseCoder(TransformerMixin, BaseEstimator, ABC):
    """Descriptors → weights on the words of a vocabulary. A subclass implements `_compute_codes`.

    Parameters
    ----------
    vocabulary : learner, FrozenEstimator, array of shape (n_words, d), or None
        `fit` trains a copy of a learner, and never retrains an array or a `FrozenEstimator`.
        None selects the coder's default learner.

    Attributes
    ----------
    vocabulary_ : learner or array
        The fitted learner, or a copy of the array.
    words_ : array of shape (n_words, d)
        The words of the vocabulary.
    """

    _default_vocabulary: ClassVar[Callable[[], VocabularyLearner]] = KMeansVocabulary
    _accepts_binary: ClassVar[bool] = False

    vocabulary_: VocabularyLearner | Descriptors
    words_: Descriptors

    def __init__(self, vocabulary: VocabularySource | None = None) -> None:
        self.vocabulary = vocabulary

    @abstractmethod
    def _compute_codes(self, descriptors: Descriptors) -> SparseRows:
        """Return the codes of `descriptors`, which have the dtype and width of `words_`."""

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        """Raise `SettingError` for an invalid parameter or an incompatible type of `vocabulary`."""

    def _fit_state(self, descriptors: Descriptors) -> None:
        """Set any further fitted attributes. `vocabulary_` and `words_` are already set."""

    def _get_residual_settings(self) -> ResidualSettings | None:
        """Return the value of `Codes.statistics`."""
        return None

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the training descriptors."""
        return int(self.words_.shape[1])

    def get_code_count(self) -> int:
        """Return the number of columns of the codes.

        Returns
        -------
        int
            The value of `Codes.n_words`.
        """
        return len(self.words_)

    def get_vocabulary(self) -> VocabularySource:
        """Return the vocabulary that `fit` uses.

        Returns
        -------
        learner, FrozenEstimator, or array of shape (n_words, d)
            The `vocabulary` parameter, or a new default learner if that is None.
        """
        return type(self)._default_vocabulary() if self.vocabulary is None else self.vocabulary

    def check_fit(self) -> None:
        """Raise `SettingError` for invalid parameters, before any descriptor is extracted."""
        self._check_parameters(unwrap_frozen(self.get_vocabulary()))

    def fit(self, descriptors: DescriptorInput, y: object = None) -> Self:
        """Learn the vocabulary, unless it is fixed, and the coder's other fitted attributes.

        Parameters
        ----------
        descriptors : array of shape (n, d), or iterable of LocalFeatures
            The training descriptors.
        y : object, optional
            Ignored.

        Returns
        -------
        self
            The fitted coder.
        """
        self.check_fit()
        matrix = as_descriptors(descriptors)
        if not self._accepts_binary:
            require_floats(matrix, self)
        vocabulary, words = _fit_vocabulary(self.get_vocabulary(), matrix)
        _check_descriptor_type(matrix, words)
        self.vocabulary_ = vocabulary
        self.words_ = words
        self._fit_state(matrix)
        return self

    def code(self, features: LocalFeatures) -> Codes:
        """Compute the codes of one image. Unlike `transform`, this does not validate `features`.

        Parameters
        ----------
        features : LocalFeatures
            Valid features, as an extractor returns them.

        Returns
        -------
        Codes
            The weights of each feature on the words.
        """
        _check_descriptor_type(features.descriptors, self.words_)
        starts, words, weights = self._compute_codes(features.descriptors)
        statistics = self._get_residual_settings()
        return Codes(features, starts, words, weights, self.get_code_count(), statistics)

    def transform(self, X: DescriptorInput) -> csr_array | list[Codes]:
        """Compute the codes of a matrix of descriptors, or of the features of several images.

        Parameters
        ----------
        X : array of shape (n, d), or iterable of LocalFeatures
            The descriptors to code.

        Returns
        -------
        float32 csr_array of shape (n, n_words), or list of Codes
            One row for each descriptor of a matrix, or one item for each `LocalFeatures`.
        """
        check_is_fitted(self)
        inputs = materialize_iterator(X)
        if is_feature_list(inputs):
            return list(map_images(self.code, check_feature_list(inputs)))
        descriptors = as_descriptor_matrix("descriptors", inputs)
        check_feature_count(self, descriptors, self.n_features_in_)
        codes = self.code(LocalFeatures(descriptors))
        shape = len(descriptors), codes.n_words
        return csr_array((codes.weights, codes.words, codes.starts), shape)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.transformer_tags = TransformerTags(preserves_dtype=["float32"])
        return tags


def unwrap_frozen(vocabulary: object) -> Any:
    """Return the estimator inside a `FrozenEstimator`, or any other `vocabulary` unchanged."""
    return vocabulary.estimator if isinstance(vocabulary, FrozenEstimator) else vocabulary


def make_one_hot_rows(word_indices: Integers) -> SparseRows:
    """Return one row for each of `word_indices`, with weight 1 in that column."""
    starts = np.arange(len(word_indices) + 1, dtype=np.int32)
    return starts, word_indices, np.ones(len(word_indices), np.float32)


def _fit_vocabulary(
    vocabulary: VocabularySource, descriptors: Descriptors
) -> tuple[VocabularyLearner | Descriptors, Descriptors]:
    """Return a fitted copy of `vocabulary`, and its validated words."""
    if isinstance(vocabulary, Stage):
        # `clone` does not copy a frozen learner, and the caller may refit it later.
        learner = copy(unwrap_frozen(clone(vocabulary).fit(descriptors, None)))
        return learner, as_descriptor_matrix("words", learner.words_)
    if np.ndim(vocabulary) != 2 or np.shape(vocabulary)[0] == 0:
        raise SettingError("vocabulary must be a learner, or words of shape (n_words, d)")
    words = as_descriptor_matrix("words", vocabulary).copy()
    return words, words


def _check_descriptor_type(descriptors: Descriptors, words: Descriptors) -> None:
    """Raise `DataError` unless `descriptors` and `words` have the same width and dtype."""
    if descriptors.shape[1] != words.shape[1] or descriptors.dtype != words.dtype:
        raise DataError(
            f"descriptors have {describe_descriptor_type(descriptors)} each, "
            f"but the vocabulary's words have {describe_descriptor_type(words)}"
        )
