"""Every coder passes scikit-learn's estimator checks."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import orderless
from orderless.io.model_file.registry import get_choices, get_stage_class

CODERS = [
    orderless.HardCoder(orderless.KMeansVocabulary(n_words=2)),
    orderless.VLADCoder(orderless.KMeansVocabulary(n_words=2)),
    orderless.LLCCoder(orderless.KMeansVocabulary(n_words=3), n_neighbours=2),
    orderless.SoftThresholdCoder(orderless.RandomVocabulary(n_words=2)),
    orderless.FisherCoder(orderless.GaussianMixture(n_words=2, n_steps=2)),
    orderless.LassoCoder(orderless.SparseDictionary(n_words=2, n_steps=2)),
    orderless.NetworkCoder(orderless.SparseRBM(n_words=2, n_steps=2)),
    orderless.TreeCoder(orderless.VocabularyTree(branching=2, depth=2)),
    orderless.PyramidMatchCoder(orderless.VocabularyTree(branching=2, depth=2)),
]


def test_every_registered_coder_is_checked():
    expected = {get_stage_class(f"coder/{choice}") for choice in get_choices("coder")}
    assert set(map(type, CODERS)) == expected


@parametrize_with_checks(CODERS)
def test_coder_passes_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("coder", CODERS, ids=lambda coder: type(coder).__name__)
def test_loaded_coder_has_n_features_in(coder, tmp_path):
    points = np.random.default_rng(0).normal(size=(20, 5))
    orderless.save(clone(coder).fit(points), tmp_path / "coder.model")
    assert orderless.load(tmp_path / "coder.model").n_features_in_ == 5
