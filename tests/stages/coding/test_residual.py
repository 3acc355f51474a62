import ctypes.util

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn.frozen import FrozenEstimator
from support import ROOT

import orderless

NO_NORMALISATION = {"root": False, "word_norm": 0, "region_norm": False}


def make_features(seed, feature_count, dimension):
    rng = np.random.default_rng(seed)
    scales = rng.uniform(0.2, 3, dimension)
    descriptors = rng.gamma(2, scales, (feature_count, dimension)) + 20
    positions = rng.uniform(0, (79, 49), (feature_count, 2))
    return orderless.LocalFeatures(descriptors.astype(np.float32), positions, image_shape=(50, 80))


def pool_features(coder, features, levels=0):
    codes = coder.transform([features])
    return orderless.SpatialPyramid(levels).transform(codes)[0]


def compute_fisher_sums_naively(mixture, points):
    """Return the unnormalised Fisher vector, of shape (n_words, 2, d)."""
    deviations = np.sqrt(mixture.variances_)
    log_densities = norm.logpdf(points[:, None], mixture.words_, deviations).sum(axis=2)
    posteriors = softmax(log_densities + np.log(mixture.weights_), axis=1)
    residuals = (points[:, None] - mixture.words_) / deviations
    gradients = np.stack([residuals, (residuals**2 - 1) / 2**0.5], axis=2)
    sums = np.einsum("nk,nkod->kod", posteriors, gradients)
    return sums / np.sqrt(mixture.weights_)[:, None, None]


@pytest.mark.parametrize(
    ("feature_count", "dimension", "n_words"), [(1, 1, 1), (45, 7, 5), (17_000, 18, 70)]
)
def test_fisher_vector_matches_formula(feature_count, dimension, n_words):
    mixture = orderless.GaussianMixture(n_words)
    coder = orderless.FisherCoder(mixture, cutoff=1e-9, **NO_NORMALISATION)
    coder.fit([make_features(seed=0, feature_count=3000, dimension=dimension)])
    features = make_features(seed=0, feature_count=feature_count, dimension=dimension)
    sums = compute_fisher_sums_naively(coder.vocabulary_, features.descriptors)
    expected = sums.ravel() / feature_count
    np.testing.assert_allclose(pool_features(coder, features), expected, atol=2e-4, rtol=1e-3)


def test_fisher_normalisation_matches_formula_in_each_region():
    features = make_features(seed=1, feature_count=400, dimension=6)
    mixture = orderless.GaussianMixture(n_words=4)
    coder = orderless.FisherCoder(mixture, word_norm=0.5, cutoff=1e-9).fit([features])
    x, y = (features.positions + 0.5).T
    quadrants = 2 * (y >= 25) + (x >= 40)
    region_masks = [quadrants >= 0, *(quadrants == quadrant for quadrant in range(4))]
    region_weights = [1, 0.5, 0.5, 0.5, 0.5]
    expected = []
    for mask, weight in zip(region_masks, region_weights, strict=True):
        sums = compute_fisher_sums_naively(coder.vocabulary_, features.descriptors[mask])
        sums = sums.reshape(4, -1)
        sums = np.sign(sums) * abs(sums) ** 0.5
        sums /= np.linalg.norm(sums, axis=1, keepdims=True) ** 0.5
        expected.append(sums / np.linalg.norm(sums) * weight / 2**0.5)
    vector = pool_features(coder, features, levels=1)
    np.testing.assert_allclose(vector, np.ravel(expected), atol=2e-3)


def test_vlad_vector_matches_formula():
    features = make_features(seed=2, feature_count=300, dimension=19)
    coder = orderless.VLADCoder(orderless.KMeansVocabulary(n_words=6), **NO_NORMALISATION)
    coder.fit([features])
    points = features.descriptors[:90]
    residuals = points[:, None] - coder.words_
    nearest_words = np.square(residuals).sum(axis=2).argmin(axis=1)
    expected = np.einsum("nk,nkd->kd", np.eye(6)[nearest_words], residuals).ravel() / 90
    vector = pool_features(coder, orderless.LocalFeatures(points))
    np.testing.assert_allclose(vector, expected, atol=1e-5)


@pytest.mark.skipif(not ctypes.util.find_library("vl"), reason="needs libvlfeat1")
def test_fisher_and_vlad_vectors_match_vlfeat(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import vlfeat

    training_features = make_features(seed=3, feature_count=2000, dimension=16)
    mixture = orderless.GaussianMixture(n_words=9).fit([training_features])
    features = make_features(seed=3, feature_count=500, dimension=16)

    fisher_coder = orderless.FisherCoder(FrozenEstimator(mixture), word_norm=0, cutoff=1e-6)
    fisher_coder.fit([features])
    expected = (
        vlfeat.compute_fisher_vector(features.descriptors, mixture).reshape(2, 9, 16).swapaxes(0, 1)
    )
    np.testing.assert_allclose(pool_features(fisher_coder, features), expected.ravel(), atol=2e-3)

    vlad_coder = orderless.VLADCoder(mixture.words_, word_norm=1).fit([features])
    expected = vlfeat.compute_vlad_vector(features.descriptors, mixture.words_)
    np.testing.assert_allclose(pool_features(vlad_coder, features), expected, atol=1e-4)


@pytest.mark.parametrize(
    "coder",
    [
        orderless.FisherCoder(orderless.GaussianMixture(n_words=8)),
        orderless.VLADCoder(orderless.KMeansVocabulary(n_words=8)),
        orderless.LLCCoder(orderless.KMeansVocabulary(n_words=8)),
    ],
)
@pytest.mark.parametrize("degeneracy", ["constant column", "duplicates", "all equal", "outlier"])
def test_degenerate_descriptors_give_finite_vectors(coder, degeneracy):
    points = make_features(seed=4, feature_count=200, dimension=5).descriptors
    if degeneracy == "constant column":
        points[:, 2] = 1e4
    elif degeneracy == "outlier":
        points[7] = 9e14
    else:
        distinct_count = 3 if degeneracy == "duplicates" else 1
        points = points[np.arange(200) % distinct_count]
    coder.fit(points)
    for descriptors in points, points[:0], np.full((2, 5), -9e14), np.zeros((1, 5)):
        assert np.isfinite(pool_features(coder, orderless.LocalFeatures(descriptors))).all()


@pytest.mark.parametrize(("n_words", "n_neighbours"), [(3, 5), (70, 5), (200, 40)])
def test_llc_codes_match_formula(n_words, n_neighbours):
    points = make_features(seed=5, feature_count=37, dimension=45).descriptors
    words = make_features(seed=5, feature_count=300, dimension=45).descriptors[-n_words:]
    codes = orderless.LLCCoder(words, n_neighbours).fit_transform(points).toarray()
    for point, code in zip(points, codes, strict=True):
        neighbours = np.square(words - point).sum(axis=1).argsort()[:n_neighbours]
        differences = (words[neighbours] - point).astype(float)
        covariance = differences @ differences.T
        regulariser = 1e-4 * covariance.trace() * np.eye(len(neighbours))
        solution = np.linalg.solve(covariance + regulariser, np.ones(len(neighbours)))
        expected = np.zeros(n_words)
        expected[neighbours] = solution / solution.sum()
        np.testing.assert_allclose(code, expected, atol=1e-3)
