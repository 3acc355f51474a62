import gc
import weakref

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import orderless
from orderless._numerics.nearest import NearestWordSearch, pack_float_words
from orderless._numerics.panels import cache_per_array


def make_points_and_words(n_points, n_words, dimension, seed):
    """Return two gamma-distributed samples, with a different scale in each dimension."""
    rng = np.random.default_rng(seed)
    scales = rng.uniform(low=0.1, high=3, size=dimension)
    points = rng.gamma(shape=2, scale=scales, size=(n_points, dimension))
    words = rng.gamma(shape=2, scale=scales, size=(n_words, dimension))
    return np.float32(points), np.float32(words)


def assert_matches_naive_search(points, words):
    distances = cdist(points, words, "sqeuclidean")
    word_indices = NearestWordSearch(words)(points)
    selected_distances = distances[np.arange(len(points)), word_indices]
    np.testing.assert_allclose(
        selected_distances, distances.min(axis=1), rtol=1e-4, atol=1e-6 * words.var()
    )


@pytest.mark.parametrize("dimension", [1, 3, 64, 77, 128])
@pytest.mark.parametrize(("n_points", "n_words"), [(0, 5), (1, 1), (5, 65), (203, 31), (411, 200)])
def test_nearest_word_matches_naive_search(n_points, n_words, dimension):
    points, words = make_points_and_words(n_points, n_words, dimension, seed=dimension + n_words)
    assert_matches_naive_search(points, words)


@pytest.mark.parametrize("dimension", [20, 128])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 100), (1, -100)])
def test_search_is_accurate_at_extreme_scales_and_offsets(scale, offset, dimension):
    rng = np.random.default_rng(0)
    points = np.float32(rng.normal(offset, scale, size=(400, dimension)))
    assert_matches_naive_search(points[:300], words=points[300:])


@pytest.mark.parametrize("dimension", [45, 128])
@pytest.mark.parametrize(("n_words", "k"), [(70, 1), (70, 5), (333, 5), (333, 40)])
def test_k_nearest_words_match_naive_search(n_words, k, dimension):
    points, words = make_points_and_words(n_points=29, n_words=n_words, dimension=dimension, seed=k)
    words[-9:] = words[:9]
    distances = cdist(points, words, "sqeuclidean")
    word_indices = pack_float_words(words).find_k_nearest(points, k)
    assert all(len(set(row)) == k for row in word_indices.tolist())
    selected_distances = np.take_along_axis(distances, word_indices, axis=1)
    np.testing.assert_allclose(selected_distances, np.sort(distances)[:, :k], rtol=1e-4)


def test_words_within_one_quantisation_step_are_distinguished():
    rng = np.random.default_rng(1)
    cluster_centres = rng.normal(size=(10, 128))
    words = cluster_centres.repeat(10, axis=0) + rng.normal(scale=4e-3, size=(100, 128))
    points = np.float32(words + rng.normal(scale=1e-3, size=words.shape))
    assert NearestWordSearch(np.float32(words))(points).tolist() == list(range(100))


@pytest.mark.parametrize("dimension", [5, 128])
def test_ties_resolve_to_the_lowest_index(dimension):
    words = np.random.default_rng(2).random((37, dimension), np.float32)
    repeated_words = np.tile(words, (3, 1))
    assert NearestWordSearch(repeated_words)(words).tolist() == list(range(37))


@pytest.mark.parametrize("dimension", [100, 128])
def test_result_is_independent_of_batch_and_thread_count(dimension):
    points = np.random.default_rng(3).random((5000, dimension), np.float32)
    find_nearest = NearestWordSearch(points[:300])
    with orderless.using(threads=3):
        threaded_indices = find_nearest(points)
    batched_indices = np.concatenate([find_nearest(batch) for batch in np.array_split(points, 701)])
    np.testing.assert_array_equal(threaded_indices, batched_indices)


def test_cache_entry_has_the_lifetime_of_its_array():
    get_search = cache_per_array(NearestWordSearch)
    words = np.ones((70, 128), np.float32)
    entry_reference = weakref.ref(get_search(words))
    assert get_search(words) is entry_reference()
    del words
    gc.collect()
    assert entry_reference() is None
