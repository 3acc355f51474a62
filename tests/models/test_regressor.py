from dataclasses import astuple

import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from support import ROOT, make_gratings

import orderless

IMAGES, PERIODS = make_gratings(40, seed=0)
TEST_IMAGES, TEST_PERIODS = make_gratings(40, seed=1)


@pytest.fixture(scope="module")
def regressor():
    return orderless.regression_recipe(n_words=8).fit(IMAGES, PERIODS)


def test_default_model_predicts_periods_within_its_intervals(regressor):
    assert regressor.score(TEST_IMAGES, TEST_PERIODS) > 0.85
    values, lower, upper, _ = np.array(list(map(astuple, regressor.predict_each(TEST_IMAGES)))).T
    np.testing.assert_array_equal(values, regressor.predict(TEST_IMAGES))
    assert np.mean((lower < TEST_PERIODS) & (upper > TEST_PERIODS)) >= 0.8
    assert np.median(upper - lower) < 4


def test_interval_of_a_blank_image_spans_the_training_targets(regressor):
    (prediction,) = regressor.predict_each([np.zeros((48, 56), np.uint8)])
    assert prediction.novel
    assert prediction.lower < PERIODS.min() + 0.1
    assert prediction.upper > PERIODS.max() - 0.1


def test_encoder_accepts_numeric_targets_in_a_pipeline():
    pipeline = make_pipeline(orderless.AdaptiveEncoder(n_words=4), Ridge(0.1))
    assert pipeline.fit(IMAGES, PERIODS).score(TEST_IMAGES, TEST_PERIODS) > 0.8


def test_other_regressor_gets_group_folds_and_has_no_interval():
    model = orderless.regression_recipe("vlad", n_words=4, regressor=RidgeCV(cv=3))
    model.fit(IMAGES, PERIODS, groups=np.arange(40) // 2)
    assert type(model.regressor_.cv).__name__ == "GroupKFold"
    assert next(model.predict_each(TEST_IMAGES[:1])).lower is None


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([1, np.nan], "NaN"),
        ([1, None], "NaN"),
        (["1", "coarse"], "must be numbers.*coarse"),
        ([2, 2], "all are 2"),
        ([1, 2, 3], "expected 2 targets"),
    ],
)
def test_invalid_targets_are_refused_before_reading_images(targets, message):
    with pytest.raises(orderless.DataError, match=message):
        orderless.ImageRegressor().fit(["a.png", "b.png"], targets)


def test_recipe_without_vectors_is_refused():
    with pytest.raises(orderless.SettingError, match="groups cannot predict a numeric target"):
        orderless.regression_recipe("groups")


def test_classifier_refers_continuous_labels_to_the_regressor():
    with pytest.raises(orderless.DataError, match="ImageRegressor"):
        orderless.recipe().fit(IMAGES, PERIODS)


def test_stored_regressor_keeps_its_predictions():
    directory = ROOT / "tests" / "models" / "golden"
    model = orderless.load(directory / "regressor.model")
    with np.load(directory / "expected.npz") as arrays:
        actual = list(map(astuple, model.predict_each(list(arrays["images"]))))
        np.testing.assert_allclose(actual, arrays["numeric_predictions"], rtol=1e-3)
