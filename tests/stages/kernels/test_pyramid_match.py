from collections import Counter

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import orderless
from orderless.stages.vocabulary.tree import descend_tree


def count_matches(first_bins, second_bins):
    """Return the size of the multiset intersection of the rows of two arrays."""
    return (Counter(map(bytes, first_bins)) & Counter(map(bytes, second_bins))).total()


def count_level_matches(first_points, second_points, levels):
    """Return Iˡ for each level l, for two sets of points in the unit cube."""

    def assign_bins(points, level):
        return np.minimum(points * 2**level, 2**level - 1).astype(int)

    return [
        count_matches(assign_bins(first_points, level), assign_bins(second_points, level))
        for level in range(levels + 1)
    ]


def sum_new_matches(counts):
    """Return κ = Iᴸ + Σ_{l < L} (Iˡ − Iˡ⁺¹) / 2^(L − l)."""
    max_level = len(counts) - 1
    return counts[max_level] + sum(
        (counts[level] - counts[level + 1]) / 2 ** (max_level - level) for level in range(max_level)
    )


def sum_weighted_intersections(counts):
    """Return κ = I⁰ / 2ᴸ + Σ_{l > 0} Iˡ / 2^(L − l + 1)."""
    max_level = len(counts) - 1
    return counts[0] / 2**max_level + sum(
        counts[level] / 2 ** (max_level - level + 1) for level in range(1, max_level + 1)
    )


@pytest.mark.parametrize(("dimension", "levels"), [(1, 0), (2, 5), (3, 3), (8, 7)])
def test_kernel_matches_both_naive_formulas(dimension, levels):
    rng = np.random.default_rng(dimension)
    sets = [np.float32(rng.beta(1, 4, size=(size, dimension))) for size in (30, 71, 0, 12)]
    sets[0][:2] = [[0], [1]]  # These points make the bounding cube the unit cube.
    training_sets = sets[:3]
    kernel = orderless.PyramidMatchKernel(levels, normalise=False).fit(training_sets)
    for formula in sum_new_matches, sum_weighted_intersections:
        expected = [
            [formula(count_level_matches(query, stored, levels)) for stored in training_sets]
            for query in sets
        ]
        np.testing.assert_allclose(kernel.transform(sets), expected, rtol=1e-6)
    divisors = np.sqrt(np.outer([30, 71, 1, 12], [30, 71, 1]))
    kernel.set_params(normalise=True)
    np.testing.assert_allclose(kernel.transform(sets), expected / divisors, rtol=1e-6)


@pytest.mark.parametrize("levels", range(4))
def test_spatial_pyramid_intersection_equals_sum_of_pyramid_matches_over_words(levels):
    rng = np.random.default_rng(levels)
    feature_list = [
        orderless.LocalFeatures(
            descriptors=rng.integers(0, 5, size=(feature_count, 1)),
            positions=rng.integers(0, (90, 50), size=(feature_count, 2)),
            image_shape=(50, 90),
        )
        for feature_count in (140, 95)
    ]
    expected = 0
    for word in range(5):
        first_points, second_points = (
            (features.positions[features.descriptors[:, 0] == word] + 0.5) / (90, 50)
            for features in feature_list
        )
        expected += sum_new_matches(count_level_matches(first_points, second_points, levels))
    pipeline = make_pipeline(
        orderless.HardCoder(np.arange(5)[:, None]),
        orderless.SpatialPyramid(levels, statistic="sum"),
        orderless.IntersectionKernel(),
    )
    assert pipeline.fit_transform(feature_list)[0, 1] == pytest.approx(expected)


def test_pyramid_match_coder_gives_kernel_over_tree_bins():
    rng = np.random.default_rng(0)
    sets = [orderless.LocalFeatures(np.float32(rng.gamma(2, size=(size, 16)))) for size in (60, 35)]
    coder = orderless.PyramidMatchCoder(orderless.VocabularyTree(branching=4, depth=4))
    pipeline = make_pipeline(
        coder,
        orderless.SpatialPyramid(levels=0, statistic="sum"),
        orderless.IntersectionKernel(normalise=True),
    )
    gram = pipeline.fit_transform(sets)
    first_paths = descend_tree(coder.vocabulary_, sets[0].descriptors)
    second_paths = descend_tree(coder.vocabulary_, sets[1].descriptors)
    counts = [count_matches(first_paths[:, [i]], second_paths[:, [i]]) for i in range(5)]
    similarity = sum_new_matches(counts) / np.sqrt(60 * 35)
    np.testing.assert_allclose(gram, [[1, similarity], [similarity, 1]], rtol=1e-6)


def test_kernel_svm_classifies_descriptor_sets(training, held_out):
    classifier = orderless.KernelSVM(orderless.PyramidMatchKernel())
    model = make_pipeline(orderless.DenseSIFT(), classifier)
    assert model.fit(*training).score(*held_out) == 1


def test_keep_selects_columns_of_kernel_matrix():
    sets = list(np.random.default_rng(1).gamma(1, size=(5, 20, 12)))
    kernel = orderless.PyramidMatchKernel(n_components=3)
    gram = kernel.fit_transform(sets)
    kernel.keep(np.array([1, 4]))
    np.testing.assert_array_equal(kernel.transform(sets), gram[:, [1, 4]])
