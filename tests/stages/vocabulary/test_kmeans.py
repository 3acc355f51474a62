import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import orderless
from orderless import DataError, KMeansVocabulary
from orderless.stages.vocabulary.kmeans import _update_words
from orderless.stages.vocabulary.seeding import seed_words


def make_points(point_count, dimension):
    rng = np.random.default_rng(0)
    scales = rng.uniform(0.2, 2, dimension)
    return np.float32(rng.gamma(1.5, scales, (point_count, dimension)))


def compute_quantisation_error(points, words):
    return cdist(points, words, "sqeuclidean").min(axis=1).mean()


def test_update_without_relaxation_equals_lloyd_step():
    points = make_points(point_count=500, dimension=7)
    words = points[:9].copy()
    assignments = cdist(points, words).argmin(axis=1)
    expected = [points[assignments == word].mean(axis=0) for word in range(9)]
    _update_words(points, words, counts=np.zeros(9), relaxation=1)
    np.testing.assert_allclose(words, expected, rtol=1e-5)


def test_empty_cluster_is_reinitialised_at_point_with_max_error():
    points = np.float32([[0], [1], [9]])
    words = np.float32([[0], [-50]])
    _update_words(points, words, counts=np.zeros(2), relaxation=1)
    assert words[1] == 9


def test_seeding_matches_naive_greedy_kmeans_plus_plus():
    points = make_points(point_count=150, dimension=11)
    pairwise_distances = cdist(points, points, "sqeuclidean")
    squared_norms = np.square(points - points.mean(axis=0)).sum(axis=1)
    min_distances = np.full(150, 4 * squared_norms.max())
    expected_indices = []
    for uniforms in np.random.default_rng(5).random((12, 6)):
        candidates = np.searchsorted(min_distances.cumsum(), uniforms * min_distances.sum())
        potentials = np.minimum(min_distances, pairwise_distances[candidates]).sum(axis=1)
        best_index = candidates[potentials.argmin()]
        expected_indices.append(best_index)
        min_distances = np.minimum(min_distances, pairwise_distances[best_index])
    words = seed_words(points, n_words=12, rng=np.random.default_rng(5))
    np.testing.assert_array_equal(words, points[expected_indices])


@pytest.mark.parametrize(("point_count", "dimension", "n_words"), [(600, 9, 40), (20_000, 64, 64)])
def test_quantisation_error_is_within_2_percent_of_scikit_learn(point_count, dimension, n_words):
    points = make_points(point_count, dimension)
    reference = KMeans(n_words, n_init=1, max_iter=20, random_state=0).fit(points)
    reference_error = compute_quantisation_error(points, reference.cluster_centers_)
    words = KMeansVocabulary(n_words).fit(points).words_
    assert compute_quantisation_error(points, words) < 1.02 * reference_error


@pytest.mark.parametrize("seed", range(3))
def test_fit_recovers_centres_from_points_sorted_by_cluster(seed):
    rng = np.random.default_rng(seed)
    centres = rng.normal(50, 10, (40, 16))
    cluster_sizes = rng.integers(50, 400, size=40)
    points = rng.normal(centres.repeat(cluster_sizes, axis=0), scale=0.3)
    words = KMeansVocabulary(n_words=40, random_state=seed).fit(points).words_
    assert cdist(centres, words).min(axis=1).max() < 0.5


def test_words_depend_on_seed_but_not_on_thread_count():
    points = make_points(point_count=9000, dimension=128)

    def fit_words(seed, threads):
        with orderless.using(threads=threads):
            return KMeansVocabulary(n_words=100, random_state=seed).fit(points).words_

    expected = fit_words(seed=1, threads=1)
    np.testing.assert_array_equal(fit_words(seed=1, threads=3), expected)
    assert not np.array_equal(fit_words(seed=2, threads=1), expected)


def test_fewer_distinct_points_than_words_give_zero_error():
    points = make_points(point_count=3, dimension=64).repeat(40, axis=0)
    words = KMeansVocabulary(n_words=70).fit(points).words_
    assert compute_quantisation_error(points, words) < 1e-9


def test_fit_rejects_fewer_descriptors_than_words():
    with pytest.raises(DataError, match=r"10 words.*only 9"):
        KMeansVocabulary(n_words=10).fit(make_points(point_count=9, dimension=3))
