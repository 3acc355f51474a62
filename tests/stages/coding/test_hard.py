import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

import orderless
from orderless import DataError, HardCoder, KMeansVocabulary

POINTS = np.random.default_rng(0).gamma(2, size=(90, 6))


def test_codes_are_one_hot_at_nearest_word():
    words = POINTS[:7]
    codes = HardCoder(words).fit_transform(POINTS).toarray()
    nearest_words = cdist(POINTS, words).argmin(axis=1)
    np.testing.assert_array_equal(codes, np.eye(7)[nearest_words])


def test_each_fit_trains_new_copy_of_learner():
    learner = KMeansVocabulary(n_words=5)
    coder = HardCoder(learner)
    coder.fit_transform(POINTS + 100)
    word_counts = coder.fit_transform(POINTS).sum(axis=0)
    assert word_counts.min() > 0
    assert not hasattr(learner, "words_")


@pytest.mark.parametrize("vocabulary_type", ["array", "frozen", "loaded"])
def test_fit_does_not_retrain_fixed_vocabulary(vocabulary_type, tmp_path):
    learner = KMeansVocabulary(n_words=5).fit(POINTS)
    orderless.save(learner, tmp_path / "words")
    vocabularies = {
        "array": learner.words_,
        "frozen": FrozenEstimator(learner),
        "loaded": orderless.load(tmp_path / "words"),
    }
    coder = clone(HardCoder(vocabularies[vocabulary_type])).fit(POINTS + 9)
    np.testing.assert_array_equal(coder.words_, learner.words_)


def test_fit_rejects_words_of_different_dimension():
    with pytest.raises(DataError, match=r"6 values.*have 4"):
        HardCoder(np.ones((3, 4))).fit(POINTS)
