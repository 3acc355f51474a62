"""Hard assignment: weight 1 on the nearest word."""

from orderless._numerics.nearest import NearestWordSearch
from orderless._numerics.panels import cache_per_array
from orderless._numerics.sparse import SparseRows
from orderless._runtime.arrays import Descriptors
from orderless._runtime.errors import SettingError
from orderless.stages.coding.coder import BaseCoder, make_one_hot_rows
from orderless.stages.protocols import VocabularySource
from orderless.stages.vocabulary.networks import SparseNetwork

_get_nearest_word_search = cache_per_array(NearestWordSearch)


class HardCoder(BaseCoder):
    """Assigns each descriptor to its nearest word, by Euclidean or Hamming distance.

    Parameters
    ----------
    vocabulary : learner, FrozenEstimator, array of shape (n_words, d), or None
        `fit` trains a copy of a learner, and never retrains an array or a `FrozenEstimator`.
        None is `KMeansVocabulary()`.

    Attributes
    ----------
    words_ : array of shape (n_words, d)
        The words of the vocabulary.

    Examples
    --------
    >>> HardCoder(vocabulary=[[0, 0], [5, 5]]).fit_transform([[4, 4], [1, 0]]).toarray().tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """

    _accepts_binary = True

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        check_words_are_points(vocabulary)

    def _compute_codes(self, descriptors: Descriptors) -> SparseRows:
        find_nearest_words = _get_nearest_word_search(self.words_)
        return make_one_hot_rows(find_nearest_words(descriptors))


def check_words_are_points(vocabulary: VocabularySource) -> None:
    """Raise `SettingError` if the distance from a descriptor to a word is undefined."""
    if isinstance(vocabulary, SparseNetwork):
        raise SettingError(
            f"the words of a {type(vocabulary).__name__} are directions, not points, so the "
            "nearest word is undefined; use the network, soft-threshold or lasso coder"
        )
