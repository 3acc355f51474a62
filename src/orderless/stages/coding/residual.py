"""Fisher vectors (Perronnin, Sánchez and Mensink 2010) and VLAD (Jégou and others 2010).

Both codes are a descriptor's weights γ on the words; pooling then sums residuals in each region.
With u = (x − μₖ)/σₖ, the Fisher vector has Σ γu/√πₖ and Σ γ(u² − 1)/√(2πₖ) for word k. VLAD has
Σ (x − μₖ) over the descriptors that are nearest to it.
"""

from typing import NamedTuple

import numpy as np

from orderless._numerics.moments import Residuals
from orderless._numerics.panels import cache_per_array
from orderless._numerics.posteriors import Posteriors
from orderless._numerics.sparse import SparseRows, encode_in_batches
from orderless._runtime.arrays import Descriptors, Floats
from orderless._runtime.errors import SettingError
from orderless._runtime.parameters import check_choice, check_number
from orderless.stages.coding.coder import BaseCoder, ResidualSettings
from orderless.stages.coding.hard import HardCoder
from orderless.stages.protocols import VocabularySource
from orderless.stages.vocabulary.mixture import GaussianMixture

_MAX_BATCH_SIZE = 16_384


class _PackedMixture(NamedTuple):
    """A Gaussian mixture in the memory layouts of the kernels."""

    posteriors: Posteriors
    residuals: Residuals
    gains: Floats
    """1/√πₖ and 1/√(2πₖ), of shape (n_words, 2)."""


@cache_per_array
def _get_packed_mixture(gaussians: Floats) -> _PackedMixture:
    """Pack `gaussians`, whose rows are a component's weight, d means and d variances."""
    weights = gaussians[:, 0]
    means, variances = np.hsplit(gaussians[:, 1:], 2)
    return _PackedMixture(
        posteriors=Posteriors(weights, means, variances),
        residuals=Residuals(means, np.sqrt(variances)),
        gains=np.array(np.outer(weights, [1, 2]) ** -0.5, np.float32),
    )


_get_residuals = cache_per_array(Residuals)


class FisherCoder(BaseCoder):
    """Computes each descriptor's posteriors. Pooling gives 2d values per word in each region.

    Parameters
    ----------
    vocabulary : GaussianMixture, FrozenEstimator of one, or None
        The mixture. None is `GaussianMixture()`.
    root : bool
        Whether to take each pooled value's signed square root.
    word_norm : float
        Each word's values are then divided by their norm to this power; 1 is intra-normalisation.
    region_norm : bool
        Whether each region is then scaled to unit length.
    counts : float
        If positive, the square roots of the words' pooled weights are appended, as this fraction
        of the squared length. Residuals alone cannot separate classes that use disjoint words.
    cutoff : float
        Posteriors below this fraction of a descriptor's maximum posterior are set to 0.

    Examples
    --------
    >>> coder = FisherCoder(GaussianMixture(n_words=2)).fit([[-1], [1], [98], [102]])
    >>> sorted(coder.transform([[3]]).toarray()[0].tolist())
    [0.0, 1.0]
    """

    _default_vocabulary = GaussianMixture

    vocabulary_: GaussianMixture

    def __init__(
        self,
        vocabulary: VocabularySource | None = None,
        root: bool = True,
        word_norm: float = 0.6,
        region_norm: bool = True,
        counts: float = 0.0,
        cutoff: float = 0.01,
    ) -> None:
        self.vocabulary = vocabulary
        self.root = root
        self.word_norm = word_norm
        self.region_norm = region_norm
        self.counts = counts
        self.cutoff = cutoff

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        if not isinstance(vocabulary, GaussianMixture):
            raise SettingError("the fisher coder needs a GaussianMixture; use vocabulary=mixture")
        _check_normalisation(self)
        check_number("cutoff", self.cutoff, max_value=1)

    def _fit_state(self, descriptors: Descriptors) -> None:
        columns = self.vocabulary_.weights_, self.words_, self.vocabulary_.variances_
        self.gaussians_ = np.column_stack(columns).astype(np.float32)

    def _compute_codes(self, descriptors: Descriptors) -> SparseRows:
        return encode_in_batches(self._encode_batch, descriptors, _MAX_BATCH_SIZE)

    def _encode_batch(self, descriptors: Floats) -> SparseRows:
        mixture = _get_packed_mixture(self.gaussians_)
        responsibilities, _ = mixture.posteriors(descriptors, self.cutoff)
        return responsibilities

    def _get_residual_settings(self) -> ResidualSettings:
        mixture = _get_packed_mixture(self.gaussians_)
        return _make_residual_settings(self, mixture.residuals, mixture.gains)


class VLADCoder(HardCoder):
    """Assigns each descriptor to its nearest word. Pooling gives d values per word in each region.

    Parameters
    ----------
    vocabulary : learner, FrozenEstimator, array of shape (n_words, d), or None
        The source of the words. None is `KMeansVocabulary()`.
    root : bool
        Whether to take each pooled value's signed square root.
    word_norm : float
        Each word's values are then divided by their norm to this power; 1 is intra-normalisation.
    region_norm : bool
        Whether each region is then scaled to unit length.
    counts : float
        If positive, the square roots of the words' pooled weights are appended, as this fraction
        of the squared length.
    """

    _accepts_binary = False

    def __init__(
        self,
        vocabulary: VocabularySource | None = None,
        root: bool = True,
        word_norm: float = 0.6,
        region_norm: bool = True,
        counts: float = 0.0,
    ) -> None:
        self.vocabulary = vocabulary
        self.root = root
        self.word_norm = word_norm
        self.region_norm = region_norm
        self.counts = counts

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        super()._check_parameters(vocabulary)
        _check_normalisation(self)

    def _get_residual_settings(self) -> ResidualSettings:
        gains = np.ones((len(self.words_), 1), np.float32)
        return _make_residual_settings(self, _get_residuals(self.words_), gains)


def _check_normalisation(coder: FisherCoder | VLADCoder) -> None:
    check_choice("root", coder.root, (False, True))
    check_number("word_norm", coder.word_norm, allow_zero=True, max_value=1)
    check_choice("region_norm", coder.region_norm, (False, True))
    check_number("counts", coder.counts, allow_zero=True, max_value=1)


def _make_residual_settings(
    coder: FisherCoder | VLADCoder, residuals: Residuals, gains: Floats
) -> ResidualSettings:
    _check_normalisation(coder)  # `set_params` may have changed these parameters since `fit`.
    return ResidualSettings(
        residuals,
        gains,
        root=bool(coder.root),
        word_norm=float(coder.word_norm),
        region_norm=bool(coder.region_norm),
        counts=float(coder.counts),
    )
