"""Sparse codes: the u that minimises ½‖x − uV‖² + α‖u‖₁."""

from orderless._numerics.lasso import Lasso
from orderless._numerics.panels import cache_per_array
from orderless._numerics.sparse import SparseRows
from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_number
from orderless.stages.coding.coder import BaseCoder
from orderless.stages.protocols import VocabularySource
from orderless.stages.vocabulary.dictionary import SparseDictionary

_get_solver = cache_per_array(Lasso)


class LassoCoder(BaseCoder):
    """Approximates each descriptor as a sparse linear combination of words, by coordinate descent.

    Parameters
    ----------
    vocabulary : learner, FrozenEstimator, array of shape (n_words, d), or None
        The source of the words. None is `SparseDictionary()`.
    alpha : float
        The weight of the L1 penalty: λ/2, where the squared error is written without ½.

    Examples
    --------
    >>> coder = LassoCoder(vocabulary=[[1, 0], [0, 1]], alpha=0.25)
    >>> coder.fit_transform([[-1, 0.2]]).toarray().tolist()
    [[-0.75, 0.0]]
    """

    _default_vocabulary = SparseDictionary

    def __init__(self, vocabulary: VocabularySource | None = None, alpha: float = 0.15) -> None:
        self.vocabulary = vocabulary
        self.alpha = alpha

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        check_number("alpha", self.alpha)

    def _compute_codes(self, descriptors: Floats) -> SparseRows:
        return _get_solver(self.words_).compute_codes(descriptors, self.alpha)
