import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import orderless


def test_fit_recovers_mixture_far_from_origin():
    rng = np.random.default_rng(0)
    weights = [0.2, 0.3, 0.5]
    means = 1e4 + np.array([[0, 9], [8, 0], [20, 7]])
    deviations = np.array([[1, 0.4], [0.5, 2], [3, 1]])
    components = rng.choice(3, size=9000, p=weights)
    points = rng.normal(means[components], deviations[components]).astype(np.float32)

    mixture = orderless.GaussianMixture(n_words=3).fit(points)
    order = mixture.words_[:, 0].argsort()
    np.testing.assert_allclose(mixture.weights_[order], weights, atol=0.02)
    np.testing.assert_allclose(mixture.words_[order], means, atol=0.15)
    np.testing.assert_allclose(mixture.variances_[order], deviations**2, rtol=0.1)

    log_densities = norm.logpdf(points[:, None], mixture.words_, mixture.variances_**0.5)
    expected = logsumexp(log_densities.sum(axis=2), axis=1, b=mixture.weights_)
    np.testing.assert_allclose(mixture.score_samples(points), expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_log_likelihood_increases_with_n_steps(seed):
    points = np.random.default_rng(seed).gamma(1.5, [1, 2, 5, 0.1], (2000, 4))
    scores = [
        orderless.GaussianMixture(n_words=7, n_steps=n_steps).fit(points).score(points)
        for n_steps in (1, 2, 5, 20)
    ]
    assert (np.diff(scores) > 0).all()
