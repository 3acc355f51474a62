import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from support import ROOT, make_labelled_stripes, make_portrait

import orderless

BLANK_IMAGES = [np.full((80, 90), value, np.uint8) for value in (0, 130, 255)]
NOISE_IMAGES = list(np.random.default_rng(0).integers(256, size=(3, 80, 90), dtype=np.uint8))
OTHER_IMAGES = [make_portrait(seed, (80, 90)) for seed in range(3)]


@pytest.fixture(scope="module")
def auto_model():
    return orderless.recipe(n_words=8).fit(*make_labelled_stripes(range(12)))


def list_flags(model, images):
    return [prediction.novel for prediction in model.predict_each(images)]


def test_unfamiliar_images_are_flagged_and_nearly_uniform(auto_model):
    images = BLANK_IMAGES + NOISE_IMAGES + OTHER_IMAGES
    assert list_flags(auto_model, images) == [True] * 9
    probabilities = auto_model.predict_proba(images)
    assert probabilities.max() < 0.45
    assert (auto_model.classes_[probabilities.argmax(axis=1)] == auto_model.predict(images)).all()
    streamed = [prediction.probability for prediction in auto_model.predict_each(images)]
    assert streamed == probabilities.max(axis=1).tolist()


def test_ordinary_images_are_rarely_flagged(auto_model):
    images, _ = make_labelled_stripes(range(100, 120))
    assert np.mean(list_flags(auto_model, images)) <= 0.05
    assert np.median(auto_model.predict_proba(images).max(axis=1)) > 0.9


def test_summary_blocks_are_the_residuals_and_counts_of_each_channel(training):
    model = orderless.recipe(n_words=3, layout=2, brightness=True, spots=True).fit(*training)
    blocks = model.novelty_.summary_.blocks
    vector = model.transform(training[0][:1])[0]
    parts = np.split(vector, np.cumsum(blocks[:, 1] * blocks[:, 2]))
    assert len(parts[-1]) == model.encoder_.channels_[-1].length_  # The channel spots has none.
    assert blocks[1::2, 1:].tolist() == [[5, 3]] * (len(model.encoder_.channels_) - 1)
    assert blocks[1:, 0].tolist() == np.cumsum(blocks[:-1, 1] * blocks[:-1, 2]).tolist()
    assert min(part.min() for part in parts[1::2]) >= 0


def test_saved_model_gives_the_same_novelty_scores(auto_model, tmp_path):
    orderless.save(auto_model, tmp_path / "auto.model")
    vectors = auto_model.transform(OTHER_IMAGES)
    scores = orderless.load(tmp_path / "auto.model").compute_novelty(vectors)
    np.testing.assert_array_equal(scores, auto_model.compute_novelty(vectors))


def test_blurred_texture_is_not_confidently_wrong():
    rng = np.random.default_rng(0)

    def make_textures(sigma):
        return [gaussian_filter(rng.random((64, 64)), sigma) for _ in range(15)]

    model = orderless.recipe("fisher", n_words=8)
    model.fit(make_textures(0.7) + make_textures(4), ["fine"] * 15 + ["coarse"] * 15)
    decisions, probabilities = model.predict_decisions_and_probabilities(make_textures(2.8))
    assert np.mean(model.classifier_.compute_probabilities(decisions)[:, 0] > 0.9) > 0.3
    assert probabilities.max() <= 0.9


@pytest.mark.parametrize("name", ["spm", "bovw-bayes", "vlad"])
def test_other_recipes_flag_blank_images(name, training, held_out):
    model = orderless.recipe(name, n_words=16).fit(*training)
    assert list_flags(model, BLANK_IMAGES) == [True] * 3
    assert sum(list_flags(model, held_out[0])) <= 1


def test_significance_maps_are_scored():
    portraits = [make_portrait(seed) for seed in range(24)]
    images = portraits[:10] + [image[::-1] for image in portraits[10:20]]
    model = orderless.recipe("groups").fit(images, [0] * 10 + [1] * 10)
    assert list_flags(model, [portraits[20], NOISE_IMAGES[0][:45, :38]]) == [False, True]


def test_copies_do_not_lower_the_threshold_of_a_recipe_without_inner_split():
    rng = np.random.default_rng(0)
    originals = [gaussian_filter(rng.random((96, 96)), 2 + i % 2) for i in range(24)]
    originals = [(image - image.min()) / np.ptp(image) for image in originals]
    copies = [image + rng.normal(0, 0.01, image.shape) for image in originals[:12] * 4]
    rates = []
    for detect_copies in True, False:
        model = orderless.recipe("spm", n_words=16, detect_copies=detect_copies)
        rates.append(np.mean(list_flags(model.fit(copies, [0, 1] * 24), originals[12:])))
    assert rates[0] < 0.2
    assert rates[1] > 0.6


def test_disabled_detection_leaves_probabilities_unchanged(training):
    model = orderless.recipe("vlad", n_words=4, novel_fraction=0).fit(*training)
    assert list_flags(model, BLANK_IMAGES) == [None] * 3
    expected = model.classifier_.predict_proba(model.transform(NOISE_IMAGES))
    np.testing.assert_array_equal(model.predict_proba(NOISE_IMAGES), expected)


def test_released_model_reports_unknown_novelty():
    model = orderless.load(ROOT / "tests" / "golden" / "auto.model")
    assert list_flags(model, BLANK_IMAGES) == [None] * 3


def test_invalid_fraction_is_refused_before_reading_images():
    with pytest.raises(orderless.SettingError, match="novel_fraction"):
        orderless.recipe(novel_fraction=0.9).fit(["a.png", "b.png"], [0, 1])


def test_stored_classifier_keeps_its_novelty_statistics():
    directory = ROOT / "tests" / "models" / "golden"
    model = orderless.load(directory / "novelty.model")
    with np.load(directory / "expected.npz") as arrays:
        images = list(arrays["images"])
        np.testing.assert_allclose(model.predict_proba(images), arrays["probabilities"], atol=1e-3)
        assert list_flags(model, images) == arrays["novel"].tolist()
