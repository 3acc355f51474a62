"""Every vocabulary learner passes scikit-learn's estimator checks."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import orderless
from orderless.io.model_file.registry import get_choices, get_stage_class

LEARNERS = [
    orderless.KMeansVocabulary(n_words=2),
    orderless.RandomVocabulary(n_words=2),
    orderless.GaussianMixture(n_words=2, n_steps=2),
    orderless.VocabularyTree(branching=2, depth=2),
    orderless.SparseDictionary(n_words=2, n_steps=2),
    orderless.SparseRBM(n_words=2, n_steps=2),
    orderless.SparseAutoencoder(n_words=2, n_steps=2),
]


def test_every_registered_learner_is_checked():
    expected = {get_stage_class(f"vocabulary/{choice}") for choice in get_choices("vocabulary")}
    assert set(map(type, LEARNERS)) == expected


@parametrize_with_checks(LEARNERS)
def test_learner_passes_estimator_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("learner", LEARNERS, ids=repr)
def test_loaded_learner_has_n_features_in(learner, tmp_path):
    points = np.random.default_rng(0).normal(size=(20, 5))
    orderless.save(clone(learner).fit(points), tmp_path / "learner.model")
    assert orderless.load(tmp_path / "learner.model").n_features_in_ == 5
