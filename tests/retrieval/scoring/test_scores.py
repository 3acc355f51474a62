"""Hamming voting and word-count scores against naive implementations."""

import numpy as np
import pytest
from views import make_features

import orderless
from orderless.retrieval.scoring import voting
from orderless.retrieval.scoring.quantiser import Quantiser

IMAGES = [make_features(seed, count=30 + seed, width=4) for seed in range(12)]
QUERY = make_features(99, count=25, width=4)


@pytest.fixture
def index(tmp_path):
    """An index with several segments and one removed image."""
    tree = orderless.VocabularyTree(branching=3, depth=2).fit(IMAGES)
    index = orderless.ImageIndex(tmp_path / "index", tree)
    for ids in range(9), [9, 10], [11]:
        index.add([IMAGES[id] for id in ids], ids)
    index.remove([4])
    return index


def assign_flat_words(quantiser, features, assignments):
    words, signatures = quantiser.assign_words(features.descriptors, assignments)
    return words.ravel(), signatures.ravel()


def assert_scores_equal(matches, ids, expected_scores):
    scores = {match.id: match.score for match in matches}
    assert scores == pytest.approx(dict(zip(ids, expected_scores, strict=True)), rel=1e-5)


@pytest.mark.parametrize("max_hits", [2**24, 100])
def test_hamming_scores_match_naive_voting(index, max_hits, monkeypatch):
    monkeypatch.setattr(voting, "_MAX_HITS_PER_BATCH", max_hits)
    quantiser = Quantiser.from_tree(index.vocabulary)
    probe_words, probe_signatures = assign_flat_words(quantiser, QUERY, assignments=2)
    max_distance = voting._MAX_FLOAT_DISTANCE
    strengths = []
    for id in index.ids:
        words, signatures = assign_flat_words(quantiser, IMAGES[id], assignments=1)
        distances = np.bitwise_count(probe_signatures[:, None] ^ signatures)
        min_distances = np.where(probe_words[:, None] == words, distances, 64).min(axis=1)
        gaussian = np.exp(-np.square(min_distances / (0.7 * max_distance)))
        strengths.append((min_distances <= max_distance) * gaussian)
    votes = np.array(strengths) ** 1.5 / np.sum(strengths, axis=0).clip(1e-9) ** 0.5
    probe_weights = np.bincount(probe_words)[probe_words] ** -0.5
    feature_counts = np.array([len(IMAGES[id]) for id in index.ids])
    expected_scores = votes @ probe_weights / np.sqrt(len(QUERY) * feature_counts)
    matches = index.search(QUERY, top=99, verify=0, assignments=2)
    assert_scores_equal(matches, index.ids, expected_scores)


def test_sparse_and_dense_scans_return_equal_matches(index, monkeypatch):
    def search_with_threshold(fraction):
        monkeypatch.setattr(voting, "_SPARSE_SELECTION_FRACTION", fraction)
        return [match.figures(places=True) for match in index.search(IMAGES[3], top=4, verify=4)]

    assert search_with_threshold(0) == search_with_threshold(2) != []


@pytest.mark.parametrize("weighting", ["binary", "tf", "tf-idf"])
def test_word_count_scores_match_l1_distance(index, weighting):
    coder = orderless.TreeCoder(orderless.VocabularyTree(branching=3, depth=2)).fit(IMAGES)
    images = [QUERY, *(IMAGES[id] for id in index.ids)]
    counts = [coder.transform(features.descriptors).sum(axis=0) for features in images]
    vectors = orderless.WordWeighting(weighting, "l1").fit(counts[1:]).transform(counts)
    expected_scores = 1 - abs(vectors[1:] - vectors[0]).sum(axis=1) / 2
    matches = index.search(QUERY, top=99, verify=0, scoring=weighting)
    assert_scores_equal(matches, index.ids, expected_scores)
