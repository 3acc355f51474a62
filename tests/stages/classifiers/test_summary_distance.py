import numpy as np

import orderless
from orderless.stages.classifiers.summary_distance import fit_summary_distance

BLOCKS = np.array([[2, 40, 6], [242, 1, 5]])


def make_vectors(count, seed, offset=0.0):
    vectors = np.random.default_rng(seed).normal(size=(count, 250)).astype(np.float32)
    vectors[:, 2:242] += offset
    return vectors


def test_distances_equal_the_ridge_mahalanobis_distance():
    vectors = make_vectors(23, seed=0)
    groups = np.arange(20) % 7
    distance, held_out_distances = fit_summary_distance(vectors[:20], BLOCKS, groups)
    sums = np.hstack([vectors[:, 2:242].reshape(-1, 40, 6).sum(axis=1), vectors[:, 242:247]])
    rows = np.column_stack([(sums - distance.means) / distance.scales, np.full(23, 3)])

    def compute_naive_distance(row, references):
        covariance = references.T @ references + 0.1 * np.eye(len(row))
        return np.sqrt(0.1 * row @ np.linalg.solve(covariance, row))

    expected = [compute_naive_distance(rows[i], rows[:20][groups != groups[i]]) for i in range(20)]
    np.testing.assert_allclose(held_out_distances, expected, rtol=1e-4)
    expected = [compute_naive_distance(row, rows[:20]) for row in rows[20:]]
    np.testing.assert_allclose(distance.compute_distances(vectors[20:]), expected, rtol=1e-3)


def test_blocks_reveal_an_offset_that_nearest_neighbours_miss():
    def compute_flag_rate(blocks, offset):
        detector = orderless.NoveltyDetector().fit(make_vectors(200, seed=0), blocks=blocks)
        return np.mean(detector.compute_scores(make_vectors(200, seed=1, offset=offset)) > 1)

    assert compute_flag_rate(BLOCKS, offset=0.4) > 0.9
    assert compute_flag_rate(None, offset=0.4) < 0.2
    assert compute_flag_rate(BLOCKS, offset=0) <= 0.06
