import numpy as np
import pytest

import orderless


def test_saved_model_has_best_vocabulary_and_validation_errors(training, held_out, tmp_path):
    model = orderless.recipe("spm", selection="csurka", sizes=(30, 1, 12), restarts=2, levels=0)
    orderless.save(model.fit(*training), tmp_path / "m")
    model = orderless.load(tmp_path / "m")
    assert model.selection_.sizes_.tolist() == [1, 12, 30]
    np.testing.assert_allclose(model.selection_.errors_, [[2 / 3] * 2, [0, 0], [0, 0]])
    np.testing.assert_array_equal(model.encoder_.coder_.words_, model.selection_.vocabulary_.words_)
    assert model.encoder_.length_ == 12
    assert model.score(*held_out) == 1


def test_validation_split_does_not_divide_groups(training):
    training_sizes = []

    class RecordingSVM(orderless.KernelSVM):
        def fit(self, vectors, labels):
            training_sizes.append(len(vectors))
            return super().fit(vectors, labels)

    classifier = RecordingSVM()
    model = orderless.recipe("spm", selection="csurka", sizes=5, restarts=1, classifier=classifier)
    model.fit(*training, groups=[0, 0, 0, 0, 1, 2] * 3)
    assert training_sizes in ([6, 18], [15, 18])


def test_selection_rejects_vocabulary_without_n_words(training):
    with pytest.raises(orderless.SettingError, match="n_words"):
        orderless.recipe("pmk", selection="csurka").fit(*training)


def test_selection_rejects_multi_channel_encoder(training):
    channels = {"first": orderless.Channel(), "second": orderless.Channel()}
    encoder = orderless.ImageEncoder(feature_channels=channels)
    model = orderless.ImageClassifier(encoder, selection=orderless.VocabularySelection())
    with pytest.raises(orderless.SettingError, match="no single vocabulary"):
        model.fit(*training)
