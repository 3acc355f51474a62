"""A mixture of Gaussians with diagonal covariances, by expectation-maximisation from k-means.

Each step uses only the components with a significant posterior for a descriptor. It sums residuals
from the previous means, so float32 stays accurate for descriptors that lie far from the origin.
"""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from orderless._numerics.moments import Moments, Residuals
from orderless._numerics.posteriors import Posteriors
from orderless._runtime.arrays import Floats, as_matrix, check_feature_count, require_floats
from orderless._runtime.parallel import map_batches, map_rows, open_progress_bar
from orderless._runtime.parameters import check_integer
from orderless.stages.protocols import DescriptorInput
from orderless.stages.vocabulary.base import BaseVocabulary
from orderless.stages.vocabulary.kmeans import KMeansVocabulary
from orderless.stages.vocabulary.sampling import shuffle_descriptors

_TRAINING_CUTOFF = 1e-3
_SCORING_CUTOFF = 1e-7
_BATCH_SIZE = 4096
_KMEANS_SAMPLES_PER_WORD = 200
_VARIANCE_SAMPLE_SIZE = 1000
_MIN_VARIANCE_FRACTION = 1e-3
"""Relative to the column's variance. Duplicate descriptors would otherwise give variance 0."""
_MAX_CONSTANT_VARIANCE = 1e-30
"""A column with no more variance than this is treated as constant."""
_PSEUDOCOUNT = 1e-3


class GaussianMixture(DensityMixin, BaseVocabulary):
    """Learns words that are the components of a Gaussian mixture with diagonal covariances.

    Parameters
    ----------
    n_words : int
        The number of components.
    n_steps : int
        The number of expectation-maximisation iterations.
    random_state : int or None
        The seed of the k-means initialisation.

    Attributes
    ----------
    words_ : array of shape (n_words, d)
        The means of the components.
    variances_ : array of shape (n_words, d)
        The diagonals of their covariance matrices.
    weights_ : array of shape (n_words,)
        The mixture weights, which sum to 1.

    Examples
    --------
    >>> mixture = GaussianMixture(n_words=2).fit([[4], [6], [98], [102]])
    >>> sorted(mixture.words_.round().ravel().tolist())
    [5.0, 100.0]
    """

    def __init__(self, n_words: int = 128, n_steps: int = 14, random_state: int | None = 0) -> None:
        self.n_words = n_words
        self.n_steps = n_steps
        self.random_state = random_state

    def _learn_words(self, descriptors: DescriptorInput, rng: np.random.Generator) -> None:
        check_integer("n_steps", self.n_steps, min_value=1)
        points = require_floats(shuffle_descriptors(descriptors, self.n_words, rng), self)
        subset = points[: _KMEANS_SAMPLES_PER_WORD * self.n_words]
        kmeans = KMeansVocabulary(self.n_words, n_passes=4, random_state=self.random_state)
        means = kmeans.fit(subset).words_
        column_variances = _estimate_column_variances(subset)
        variances = np.tile(column_variances, (len(means), 1))
        weights = np.full(len(means), 1 / len(means))
        with open_progress_bar("Learning words", self.n_steps) as advance:
            for _ in range(self.n_steps):
                weights, means, variances = _run_em_step(points, weights, means, variances)
                variances = np.maximum(variances, _MIN_VARIANCE_FRACTION * column_variances)
                advance(1)
        self.weights_ = weights
        self.words_ = means
        self.variances_ = variances

    def score_samples(self, descriptors: ArrayLike) -> NDArray[np.float64]:
        """Compute the log-likelihood of each descriptor.

        Parameters
        ----------
        descriptors : array of shape (n, d)
            The descriptors to score.

        Returns
        -------
        float64 array of shape (n,)
            The natural logarithm of the mixture's density at each descriptor.
        """
        check_is_fitted(self)
        points = as_matrix("descriptors", descriptors)
        check_feature_count(self, points, self.n_features_in_)
        posteriors = Posteriors(self.weights_, self.words_, self.variances_)
        score_batch = partial(_compute_log_likelihoods, posteriors)
        return map_rows(score_batch, points, np.empty(len(points)), max_size=_BATCH_SIZE)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Compute the mean log-likelihood of the descriptors.

        Parameters
        ----------
        X : array of shape (n, d)
            The descriptors to score.
        y : object, optional
            Ignored.

        Returns
        -------
        float
            The mean of `score_samples(X)`.
        """
        return float(self.score_samples(X).mean())


def _estimate_column_variances(points: Floats) -> NDArray[np.float64]:
    """Return each column's winsorised variance. Constant columns get the mean of the others."""
    sample = points[:_VARIANCE_SAMPLE_SIZE]
    lower_bounds, upper_bounds = np.quantile(sample, [0.01, 0.99], axis=0)
    variances = sample.clip(lower_bounds, upper_bounds).var(axis=0)
    is_varying = variances > _MAX_CONSTANT_VARIANCE
    default_variance = variances[is_varying].mean() if is_varying.any() else 1
    return np.where(is_varying, variances, default_variance)


def _run_em_step(
    points: Floats, weights: NDArray[np.float64], means: Floats, variances: NDArray[np.float64]
) -> tuple[NDArray[np.float64], Floats, NDArray[np.float64]]:
    """Return the weights, means and variances after one expectation-maximisation iteration."""
    n_words, dimension = means.shape
    deviations = np.sqrt(variances)
    posteriors = Posteriors(weights, means, variances)
    compute_moments = partial(_compute_moments, posteriors, Residuals(means, deviations))
    counts = np.full(n_words, _PSEUDOCOUNT)
    sums = np.zeros((n_words, 2, dimension))
    # A fixed batch size makes the order of summation independent of the number of threads.
    for batch in map_batches(compute_moments, points, min_size=_BATCH_SIZE, max_size=_BATCH_SIZE):
        counts += batch.counts[0]
        sums += batch.sums[0]
    # These are the means of u and of u² − 1, where u = (x − mean) / deviation.
    first_moments = sums[:, 0] / counts[:, None]
    second_moments = sums[:, 1] / counts[:, None]
    new_weights = counts / counts.sum()
    new_means = (means + first_moments * deviations).astype(np.float32)
    new_variances = variances * (1 + second_moments - first_moments**2)
    return new_weights, new_means, new_variances


def _compute_moments(posteriors: Posteriors, residuals: Residuals, points: Floats) -> Moments:
    responsibilities, _ = posteriors(points, _TRAINING_CUTOFF)
    return residuals.compute_moments(points, responsibilities)


def _compute_log_likelihoods(posteriors: Posteriors, points: Floats) -> NDArray[np.float64]:
    _, standardised_log_likelihoods = posteriors(points, _SCORING_CUTOFF)
    return standardised_log_likelihoods + posteriors.log_normaliser
