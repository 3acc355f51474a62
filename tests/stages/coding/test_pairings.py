import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator

import orderless
from orderless.io.model_file.registry import get_choices

POINTS = np.float32(np.random.default_rng(0).normal(0.2, 0.4, (300, 10)))
DOT_PRODUCT_CODERS = {"soft-threshold", "lasso"}
DISTANCE_CODERS = {"hard", "llc", "vlad"}
GENERIC_CODERS = DOT_PRODUCT_CODERS | DISTANCE_CODERS
COMPATIBLE_CODERS = {
    "kmeans": GENERIC_CODERS,
    "random": GENERIC_CODERS,
    "dictionary": GENERIC_CODERS,
    "mixture": {"fisher", *GENERIC_CODERS},
    "tree": {"tree", "pyramid-match", *GENERIC_CODERS},
    "rbm": {"network", *DOT_PRODUCT_CODERS},
    "autoencoder": {"network", *DOT_PRODUCT_CODERS},
}


def list_pairings(*, is_compatible):
    return [
        (vocabulary_name, coder_name)
        for vocabulary_name in get_choices("vocabulary")
        for coder_name in get_choices("coder")
        if (coder_name in COMPATIBLE_CODERS[vocabulary_name]) == is_compatible
    ]


@pytest.mark.parametrize(("vocabulary_name", "coder_name"), list_pairings(is_compatible=False))
def test_incompatible_pairing_is_rejected_before_images_are_read(vocabulary_name, coder_name):
    model = orderless.recipe("spm", vocabulary=vocabulary_name, coder=coder_name)
    with pytest.raises(orderless.SettingError, match="use "):
        model.fit(["missing_0.png", "missing_1.png"], [0, 1])


@pytest.mark.parametrize(("vocabulary_name", "coder_name"), list_pairings(is_compatible=True))
def test_compatible_pairing_returns_finite_codes(vocabulary_name, coder_name):
    coder = orderless.recipe("spm", vocabulary=vocabulary_name, coder=coder_name).encoder.coder
    if hasattr(coder.vocabulary, "n_steps"):
        coder.vocabulary.n_steps = 3
    codes = coder.fit_transform(POINTS)
    assert codes.shape[0] == 300
    assert np.isfinite(codes.data).all()
    assert codes.nnz > 250
    assert coder.transform(POINTS[:0]).shape == (0, codes.shape[1])


@pytest.mark.parametrize("point_count", [1, 300])
def test_soft_threshold_matches_formula(point_count):
    points = POINTS[:point_count]
    words = POINTS[-45:]
    products = points @ words.T
    expected = np.sign(products) * np.maximum(abs(products) - 0.3, 0)
    codes = orderless.SoftThresholdCoder(words, threshold=0.3).fit_transform(points)
    np.testing.assert_allclose(codes.toarray(), expected, atol=1e-5)


def test_default_threshold_gives_10_percent_nonzero_weights():
    codes = orderless.SoftThresholdCoder(POINTS[:40]).fit_transform(9 * POINTS)
    assert 1195 < codes.nnz < 1205


def test_refitting_frozen_tree_does_not_change_fitted_coder():
    tree = orderless.VocabularyTree(branching=3, depth=2).fit(POINTS)
    coder = orderless.TreeCoder(FrozenEstimator(tree))
    expected = coder.fit_transform(POINTS).indices
    tree.set_params(depth=4).fit(-POINTS)
    np.testing.assert_array_equal(coder.transform(POINTS).indices, expected)


def test_fit_and_transform_use_every_item_of_iterator():
    features = [orderless.LocalFeatures(descriptors) for descriptors in np.split(POINTS, 3)]
    coder = orderless.HardCoder(orderless.RandomVocabulary(n_words=300)).fit(iter(features))
    assert len(coder.transform(iter(features))) == 3


def test_model_fit_rejects_all_zero_codes(training):
    with pytest.raises(orderless.DataError, match="zero vector"):
        orderless.recipe("spm", coder="lasso", alpha=2).fit(*training)


def test_random_words_are_distinct_descriptors():
    vocabulary = orderless.RandomVocabulary(n_words=50).fit(POINTS)
    words = set(map(bytes, vocabulary.words_))
    assert len(words) == 50
    assert words < set(map(bytes, POINTS))
