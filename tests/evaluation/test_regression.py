from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from support import make_gratings

import orderless

IMAGES, PERIODS = make_gratings(24, seed=0)


def make_regressor():
    return orderless.regression_recipe("vlad", n_words=4)


def test_metrics_equal_those_of_scikit_learn():
    splits = orderless.folds(PERIODS, 3)
    models = {"own": make_regressor(), "pipeline": make_pipeline(make_regressor().encoder, Ridge())}
    results = orderless.compare(models, IMAGES, PERIODS, splits)
    for name, model in models.items():
        predictions = cross_val_predict(model, IMAGES, PERIODS, cv=splits)
        assert results[name].r2 == pytest.approx(r2_score(PERIODS, predictions))
        expected_error = mean_absolute_error(PERIODS, predictions)
        assert results[name].mean_absolute_error == pytest.approx(expected_error)
    assert results["own"].interval_coverage > 0.7
    assert results["pipeline"].interval_coverage is None
    lines = orderless.plot_scatter(results["pipeline"]).axes[0].lines
    np.testing.assert_array_equal(lines[0].get_ydata(), results["pipeline"].outcomes.y_pred)


def test_copies_with_random_targets_are_not_predictable():
    targets = np.tile(np.random.default_rng(0).normal(size=24), 2)
    splits = partial(orderless.folds, np.arange(48) % 2, 3)
    arguments = make_regressor().set_params(regressor=Ridge(0.01)), IMAGES * 2, targets, splits
    assert orderless.evaluate(*arguments).r2 < 0.2
    assert orderless.evaluate(*arguments, detect_copies=False).r2 > 0.4


@pytest.mark.parametrize("seed", range(5))
def test_numeric_folds_keep_groups_whole_and_span_the_range(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(30, size=100)
    values = rng.random(30)[groups]
    splits = orderless.folds(values, 4, seed, groups)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(100))
    for train, test in splits:
        assert not set(groups[train]) & set(groups[test])
        assert len(train) == 100 - len(test)
        assert 18 < len(test) < 32
        assert np.ptp(values[test]) > 0.6


def test_classifiers_and_regressors_are_not_compared():
    models = {"classes": orderless.recipe(), "numbers": make_regressor()}
    with pytest.raises(orderless.SettingError, match="all classifiers or all regressors"):
        orderless.compare(models, IMAGES, PERIODS, orderless.folds(PERIODS, 2))
