"""Coders that apply an activation function to a descriptor's dot product with each word."""

import numpy as np

from orderless._numerics.projection import project_rows
from orderless._numerics.sparse import SparseRows, encode_in_batches, to_sparse_rows
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, SettingError
from orderless._runtime.parameters import check_number
from orderless.stages.coding.coder import BaseCoder
from orderless.stages.protocols import VocabularySource
from orderless.stages.vocabulary.networks import SparseNetwork, SparseRBM, compute_sigmoid

_DEFAULT_NONZERO_FRACTION = 0.1
_MAX_SAMPLED_PRODUCTS = 2**21


class SoftThresholdCoder(BaseCoder):
    """Computes sign(z) · max(|z| − threshold, 0) for z = x · v (Coates and Ng 2011).

    Parameters
    ----------
    vocabulary : learner, FrozenEstimator, array of shape (n_words, d), or None
        The source of the words v. None is `KMeansVocabulary()`.
    threshold : float or None
        None selects the value at which 10% of the training descriptors' weights are non-zero.

    Attributes
    ----------
    threshold_ : float
        The threshold in use.

    Examples
    --------
    >>> coder = SoftThresholdCoder(vocabulary=[[1, 0], [0, 1]], threshold=0.25)
    >>> coder.fit_transform([[-1, 0.2]]).toarray().tolist()
    [[-0.75, 0.0]]
    """

    def __init__(
        self, vocabulary: VocabularySource | None = None, threshold: float | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.threshold = threshold

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        if self.threshold is not None:
            check_number("threshold", self.threshold, allow_zero=True)

    def _fit_state(self, descriptors: Floats) -> None:
        if self.threshold is None:
            self.threshold_ = self._estimate_threshold(descriptors)
        else:
            self.threshold_ = self.threshold

    def _estimate_threshold(self, descriptors: Floats) -> float:
        if not len(descriptors):
            raise DataError("threshold=None needs at least one training descriptor, but got 0")
        stride = len(descriptors) * len(self.words_) // _MAX_SAMPLED_PRODUCTS + 1
        products = project_rows(descriptors[::stride].copy(), self.words_)
        return float(np.quantile(abs(products), 1 - _DEFAULT_NONZERO_FRACTION))

    def _compute_codes(self, descriptors: Floats) -> SparseRows:
        return encode_in_batches(self._encode_batch, descriptors)

    def _encode_batch(self, descriptors: Floats) -> SparseRows:
        products = project_rows(descriptors, self.words_)
        threshold = np.float32(self.threshold_)
        return to_sparse_rows(products - products.clip(-threshold, threshold))


class NetworkCoder(BaseCoder):
    """Computes the activations of the hidden units of a `SparseRBM` or a `SparseAutoencoder`.

    Parameters
    ----------
    vocabulary : SparseRBM, SparseAutoencoder, FrozenEstimator of either, or None
        The network. None is `SparseRBM()`.
    """

    _default_vocabulary = SparseRBM

    vocabulary_: SparseNetwork

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        if not isinstance(vocabulary, SparseNetwork):
            raise SettingError(
                "the network coder needs the biases of an rbm or autoencoder vocabulary; "
                "use vocabulary=rbm, vocabulary=autoencoder or coder=soft-threshold"
            )

    def _compute_codes(self, descriptors: Floats) -> SparseRows:
        return encode_in_batches(self._encode_batch, descriptors)

    def _encode_batch(self, descriptors: Floats) -> SparseRows:
        network = self.vocabulary_
        logits = project_rows(descriptors, self.words_) * network.gains_ + network.biases_
        return to_sparse_rows(compute_sigmoid(logits))
