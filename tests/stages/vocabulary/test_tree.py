import numpy as np
import pytest
from scipy.spatial.distance import cdist

import orderless
from orderless import TreeCoder, VocabularyTree
from orderless._numerics.lloyd import cluster_points


def make_descriptors(descriptor_type, row_count, dimension):
    rng = np.random.default_rng(0)
    if descriptor_type == "bits":
        bits = rng.random((row_count, 8 * dimension)) < rng.random(8 * dimension)
        return np.packbits(bits, axis=1)
    scales = rng.uniform(0.2, 2, dimension)
    return np.float32(rng.gamma(1.5, scales, (row_count, dimension)))


def to_floats(descriptors):
    """Unpack binary rows, so that their squared Euclidean distance is the Hamming distance."""
    if descriptors.dtype == np.uint8:
        return np.unpackbits(descriptors, axis=1).astype(float)
    return descriptors


def find_words_naively(tree, points):
    centres = to_floats(tree.centres_)
    leaves = np.flatnonzero(np.diff(tree.first_child_) == 0).tolist()
    word_indices = []
    for point in to_floats(points):
        node = 0
        while children := range(tree.first_child_[node], tree.first_child_[node + 1]):
            distances = np.square(centres[children] - point).sum(axis=1)
            node = children[distances.argmin()]
        word_indices.append(leaves.index(node))
    return word_indices


@pytest.mark.parametrize(
    ("descriptor_type", "dimension"), [("floats", 5), ("floats", 32), ("bits", 32), ("bits", 11)]
)
@pytest.mark.parametrize(("branching", "depth"), [(3, 2), (7, 5)])
def test_descent_matches_naive_implementation(descriptor_type, dimension, branching, depth):
    descriptors = make_descriptors(descriptor_type, row_count=6000, dimension=dimension)
    coder = TreeCoder(VocabularyTree(branching, depth)).fit(descriptors)
    points = descriptors[::-29]
    assert coder.transform(points).indices.tolist() == find_words_naively(coder.vocabulary_, points)
    assert coder.words_.dtype == points.dtype
    if depth == 2:
        assert len(coder.words_) == 9
    else:  # The tree exceeds the cached levels, so the descent sorts the points.
        assert len(coder.words_) > 1500


def test_one_clustering_iteration_equals_lloyd_step():
    points = make_descriptors("floats", row_count=300, dimension=16)
    uniforms = np.random.default_rng(1).random(6)
    initial_centres, updated_centres = np.empty((2, 6, 16), np.float32)
    cluster_points(points, uniforms, 0, initial_centres)
    cluster_points(points, uniforms, 1, updated_centres)
    assert not cdist(initial_centres, points).min(axis=1).any()
    assignments = cdist(points, initial_centres).argmin(axis=1)
    expected = [points[assignments == cluster].mean(axis=0) for cluster in range(6)]
    np.testing.assert_allclose(updated_centres, expected, rtol=1e-5)


def test_leaves_recover_nested_clusters():
    rng = np.random.default_rng(2)
    parent_centres = rng.normal(0, 300, (4, 8))
    leaf_centres = parent_centres.repeat(4, axis=0) + rng.normal(0, 10, (16, 8))
    points = rng.normal(leaf_centres.repeat(60, axis=0), scale=0.05)
    words = VocabularyTree(branching=4, depth=2).fit(points).words_
    assert cdist(leaf_centres, words).min(axis=1).max() < 0.1


def test_nodes_with_too_few_or_equal_points_are_leaves():
    points = np.float32([[0]] * 9 + [[100], [101], [900], [910], [920]])
    words = VocabularyTree(branching=3, depth=6).fit(points).words_
    assert sorted(words.ravel()) == [0, 100.5, 900, 910, 920]
    assert TreeCoder().fit_transform(np.ones((20, 4))).shape == (20, 1)


def test_centres_do_not_depend_on_thread_count():
    points = make_descriptors("floats", row_count=20_000, dimension=16)

    def fit_centres(threads):
        with orderless.using(threads=threads):
            return VocabularyTree(branching=5, depth=3).fit(points).centres_

    np.testing.assert_array_equal(fit_centres(threads=1), fit_centres(threads=3))
