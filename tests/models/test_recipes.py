import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import orderless
from orderless import KMeansVocabulary, SettingError, recipe
from orderless.models.recipes import RECIPES

SMALL_SETTINGS = {
    "bovw-bayes": {"n_words": 30},
    "bovw-svm": {"n_words": 30, "extractor": "orb"},
    "llc": {"n_words": 30},
    "lspm": {"n_words": 30},
    "scspm": {"n_words": 30, "n_steps": 5},
}


def make_textures(seeds):
    """Return blurred noise and thresholded noise, in which every extractor finds features."""
    noise = [np.random.default_rng(seed).normal(size=(110, 130)) for seed in seeds]
    images = [gaussian_filter(field, (1.5, 4)) for field in noise]
    return images + [gaussian_filter(field, 4) > 0 for field in noise], sorted(
        ["a", "b"] * len(seeds)
    )


def make_bars(seeds):
    """Return noisy vertical and horizontal bars, for the recipe that needs aligned objects."""
    noise = [np.random.default_rng(seed).normal(0, 0.3, size=(30, 30)) for seed in seeds]
    images = [field + (abs(np.arange(30) - 15) < 3) for field in noise]
    return images + [image.T for image in images], sorted(["a", "b"] * len(seeds))


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_learns_round_trips_and_accepts_a_blank_image(name, tmp_path):
    make_examples = make_bars if name == "groups" else make_textures
    model = recipe(name, **SMALL_SETTINGS.get(name, {})).fit(*make_examples(range(6)))
    orderless.save(model, tmp_path / "m")
    images, labels = make_examples(range(6, 11))
    assert model.score(images, labels) >= 0.9
    images.append(np.zeros((1, 1)))
    decisions = orderless.load(tmp_path / "m").decision_function(images)
    assert np.isfinite(decisions).all()
    np.testing.assert_array_equal(decisions, model.decision_function(images))


def test_a_stage_by_name_keeps_the_vocabulary_and_its_size():
    coder = recipe("scspm", coder="hard", vocabulary="random").encoder.coder
    assert repr(coder) == "HardCoder(vocabulary=RandomVocabulary(n_words=1024))"
    assert recipe("spm", extractor="dense").encoder.extractor.overhang == 4


def test_settings_apply_in_any_order_without_mutating_arguments():
    vocabulary = KMeansVocabulary(30)
    model = recipe("spm", n_words=7, random_state=5, vocabulary=vocabulary, coder="lasso")
    assert model.encoder.coder.vocabulary.get_params() == {
        "n_words": 7,
        "n_passes": 7,
        "random_state": 5,
    }
    assert (vocabulary.n_words, vocabulary.random_state, model.encoder.random_state) == (30, 0, 5)


def test_settings_reach_the_transforms():
    assert recipe("fisher", n_components=9).encoder.transforms[1].n_components == 9
    assert recipe("fisher").encoder.transforms[1].n_components == 78


def test_equal_settings_of_one_name_change_together():
    coder = recipe("scspm", alpha=0.3).encoder.coder
    assert coder.alpha == coder.vocabulary.alpha == 0.3
    coder = recipe("scspm", alpha=0.3, **{"coder.alpha": 0.1}).encoder.coder
    assert (coder.alpha, coder.vocabulary.alpha) == (0.1, 0.3)


def test_vocabulary_loads_from_a_classifier_file(model, model_file, held_out):
    other = recipe("lspm", vocabulary=model_file).fit(*held_out)
    np.testing.assert_array_equal(other.encoder_.coder_.words_, model.encoder_.coder_.words_)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("fisher", {"transforms": None}, "is a stage"),
        ("smp", {}, "choose from"),
        ("spm", {"nwords": 9}, "Did you mean 'n_words'"),
        ("spm", {"coder": "soft"}, "choose from: hard"),
        ("spm", {"coder": 3}, "one of hard"),
        ("spm", {"vocabulary": "absent.model"}, "or a vocabulary file"),
        ("spm", {"pooling": "max"}, "it has: levels"),
    ],
)
def test_invalid_settings_are_rejected(name, settings, message):
    with pytest.raises(SettingError, match=message):
        recipe(name, **settings)
