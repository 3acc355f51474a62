"""Each kernel against a naive version."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from views import make_features

from orderless import LocalFeatures
from orderless.retrieval.matching import correspondences, epipolar, local_motion, loops
from orderless.retrieval.matching.features import PackedFeatures, View


def make_view(seed, count, width):
    """Return a view with 7 random words, whose signatures differ in about 21 bits."""
    rng = np.random.default_rng(seed)
    words = np.argsort(rng.random((count, 7)), axis=1)[:, :3].astype(np.int32)
    words[::5, 2] = -1
    signatures = rng.integers(2**42, size=words.shape, dtype=np.uint64)
    packed = PackedFeatures.from_features(make_features(seed, count, width))
    return View.from_features(packed, words, signatures, 7)


def match_naively(first, second, is_candidate, accept):
    distances = np.where(is_candidate, cdist(first.codes, second.codes, "sqeuclidean"), np.inf)
    best, runner_up = np.sort(distances, axis=1)[:, :2].T
    return [
        [i, j]
        for i, j in enumerate(distances.argmin(axis=1))
        if distances[:, j].argmin() == i and accept(best[i], runner_up[i])
    ]


@pytest.mark.parametrize("width", [20, 150])
def test_match_by_words_equals_naive_search(width):
    first = make_view(0, 200, width)
    second = make_view(1, 330, width)
    max_distance = 780.0 * width
    pairs, ratios = correspondences.match_by_words(
        first.codes,
        first.words,
        first.signatures,
        second.codes,
        second.signatures,
        tuple(second.by_word),
        max_distance,
        0.97,
    )
    hamming_distances = np.bitwise_count(first.signatures[..., None] ^ second.signatures[:, 0])
    is_hit = (first.words[..., None] == second.words[:, 0]) & (hamming_distances <= 21)
    expected = match_naively(
        first,
        second,
        is_hit.any(axis=1),
        lambda best, runner_up: best + 1 < 0.97 * (min(runner_up, max_distance) + 1),
    )
    assert pairs.tolist() == expected
    assert len(ratios) == len(expected) > 20


def test_match_near_predictions_equals_naive_search():
    rng = np.random.default_rng(0)
    first = make_view(2, 300, 40)
    second = make_view(3, 900, 40)
    predictions = np.c_[first.points, rng.uniform(-20, 200, 300)].astype(np.float32)
    lines = epipolar.compute_epipolar_lines(np.cross([3.0, 1, 0], np.eye(3)), first.points, 50.0)
    order = np.arange(10, 300)
    pairs = correspondences.match_near_predictions(
        first.codes,
        order,
        predictions,
        lines,
        second.codes,
        second.points,
        tuple(second.by_cell),
        36_000.0,
        0.95,
    )
    differences = second.points - first.points[:, None]
    is_candidate = (
        (np.linalg.norm(differences[..., :2], axis=2) <= predictions[:, 4:])
        & (abs(differences[..., 2]) <= 0.6)
        & (np.cos(differences[..., 3]) >= np.cos(0.6))
        & (abs(differences[..., :2] @ [1, -3]) <= 50 * np.sqrt(10))
    )
    is_candidate[:10] = False
    expected = match_naively(
        first, second, is_candidate, lambda best, runner_up: best <= min(36_000, 0.95 * runner_up)
    )
    assert pairs.tolist() == expected
    assert len(expected) > 30


def test_predictions_follow_a_similarity_near_the_matches_only():
    rng = np.random.default_rng(0)
    first = rng.uniform(0, [1000, 700, 5, 6], (1500, 4)).astype(np.float32)
    mapped = (first[:, 0] + 1j * first[:, 1]) * 0.8 * np.exp(0.4j) + (200 - 30j)
    second = np.float32(np.c_[mapped.real, mapped.imag, first[:, 2:] + [np.log2(0.8), 0.4]])
    seeds = np.flatnonzero(first[:, 0] < 400)[::2].astype(np.int32)
    predictions = local_motion.predict_points(first, second, np.c_[seeds, seeds])
    has_prediction = predictions[:, correspondences.RADIUS] > 0
    assert has_prediction[first[:, 0] < 430].all()
    assert not has_prediction[first[:, 0] > 600].any()
    np.testing.assert_allclose(predictions[has_prediction, :4], second[has_prediction], atol=0.01)


def test_errors_equal_their_definitions():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(3, 3))
    first, second = rng.normal(size=(2, 9, 4)).astype(np.float32)
    mapped = np.c_[first[:, :2], np.ones(9)] @ matrix.T
    targets = np.c_[second[:, :2], np.ones(9)]
    gradients = np.c_[mapped[:, :2], (targets @ matrix)[:, :2]]
    np.testing.assert_allclose(
        epipolar.compute_sampson_errors(matrix, first, second),
        abs((mapped * targets).sum(axis=1)) / np.linalg.norm(gradients, axis=1),
    )
    np.testing.assert_allclose(
        epipolar.compute_transfer_errors(matrix, first, second),
        np.linalg.norm(mapped[:, :2] / mapped[:, 2:] - second[:, :2], axis=1),
    )


def test_loop_votes_equal_naive_count():
    rng = np.random.default_rng(0)
    tables = [np.int32([rng.permutation(12)[:n] for _ in "ab"]).T.copy() for n in (11, 8, 7)]
    tables[2][:2] = [[tables[0][0, 1], 20], [20, 21]]
    tables[2] = tables[2][np.unique(tables[2][:, 0], return_index=True)[1]]
    tables[1] = np.int32(
        [[tables[0][0, 0], 20], *(r for r in tables[1] if r[0] != tables[0][0, 0])]
    )
    pairs, first_map, second_map = (dict(table.tolist()) for table in tables)
    common_targets = {*first_map.values()} & {*second_map.values()}
    votes = [
        first_map.get(i) == second_map.get(j)
        for i, j in pairs.items()
        if (i in first_map and j in second_map)
        or {first_map.get(i), second_map.get(j)} & common_targets
    ]
    assert 0 < sum(votes) < len(votes)
    assert loops.count_loop_votes(*tables, 22) == (sum(votes), len(votes) - sum(votes))


def test_packing_keeps_bits_exactly_and_floats_closely():
    features = make_features(0)
    rows = np.arange(60)[::-1]
    unpacked = PackedFeatures.from_features(features).unpack(rows)
    np.testing.assert_allclose(unpacked.descriptors, features.descriptors[rows], atol=0.04)
    np.testing.assert_allclose(unpacked.angles, features.angles[rows], rtol=1e-6)
    bits = np.random.default_rng(0).integers(256, size=(60, 32), dtype=np.uint8)
    unpacked = PackedFeatures.from_features(LocalFeatures(bits)).unpack(rows)
    np.testing.assert_array_equal(unpacked.descriptors, bits[rows])
    assert unpacked.positions is None
