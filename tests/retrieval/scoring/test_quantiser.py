"""The beam search and the signatures against a naive implementation."""

import numpy as np
import pytest
from views import make_features

import orderless
from orderless.retrieval.scoring.quantiser import Quantiser


def search_tree_naively(tree, point, beam_width):
    first_child = tree.first_child_
    beam = [0]
    for _ in range(tree.depth):
        children = [range(first_child[node], first_child[node + 1]) or [node] for node in beam]
        candidates = np.concatenate(children)
        distances = np.square(tree.centres_[candidates] - point).sum(axis=1)
        beam = candidates[distances.argsort()[:beam_width]].tolist()
    return beam


@pytest.mark.parametrize("width", [5, 48, 128])
@pytest.mark.parametrize("assignments", [1, 3])
def test_assign_words_matches_naive_beam_search_and_projection(width, assignments):
    scales = np.linspace(1, 3, width, dtype=np.float32)
    points = make_features(0, count=300, width=width).descriptors * scales
    tree = orderless.VocabularyTree(branching=5, depth=4).fit(points[:250])
    quantiser = Quantiser.from_tree(tree)
    queries = points[250:]
    word_rows, signature_rows = quantiser.assign_words(queries, assignments)
    for point, words, signatures in zip(queries, word_rows, signature_rows, strict=True):
        expected_words = search_tree_naively(tree, point, assignments)
        assert words.tolist() == expected_words + [-1] * (assignments - len(expected_words))
        projections = (point - tree.centres_[expected_words]) @ quantiser.axes.T
        bits = np.unpackbits(signatures[words >= 0, None].view(np.uint8), axis=1, bitorder="little")
        assert ((bits == (projections <= 0)) | (abs(projections) < 1e-5)).all()
