import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.utils.estimator_checks import parametrize_with_checks

import orderless
from orderless.stages.classifiers import ridge_fitting
from orderless.stages.classifiers.held_out import ValidationTask, score_gram
from orderless.stages.classifiers.targets import is_numeric_target


def make_samples(count, seed, length=12):
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(count, length)) / np.sqrt(length)
    return vectors, 100 + 20 * vectors[:, 0] - 10 * vectors[:, 1] + rng.normal(0, 2, count)


@parametrize_with_checks([orderless.RidgeRegressor()])
def test_regressor_passes_estimator_check(estimator, check):
    check(estimator)


def test_gram_score_equals_explicit_cross_validation():
    vectors, values = make_samples(40, seed=0)
    groups = np.arange(40) // 3
    task = ValidationTask.from_labels(values, groups)
    design = np.column_stack([vectors, np.ones(40)])
    ridge = Ridge(0.1, fit_intercept=False)
    scores = cross_val_predict(ridge, design, task.values, groups=groups, cv=LeaveOneGroupOut())
    r2 = np.corrcoef(scores, values)[0, 1] ** 2
    result = score_gram(vectors @ vectors.T, 0.1, task)
    assert result.accuracy == pytest.approx(r2)
    assert result.loss == pytest.approx(np.log(2 * np.pi * np.e * (1 - r2)) / 2)


@pytest.mark.parametrize("max_rows", [3200, 300])
def test_interval_has_its_coverage(max_rows, monkeypatch):
    monkeypatch.setattr(ridge_fitting, "_MAX_VALIDATION_ROWS", max_rows)
    model = orderless.RidgeRegressor(coverage=0.8).fit(*make_samples(500, seed=0))
    vectors, values = make_samples(3000, seed=1)
    errors = abs(model.predict(vectors) - values)
    assert np.mean(errors < model.interval_radius_) == pytest.approx(0.8, abs=0.05)
    assert model.held_out_error_ == pytest.approx(errors.mean(), rel=0.1)
    assert model.held_out_r2_ == pytest.approx(model.score(vectors, values), abs=0.03)


@pytest.mark.parametrize("count", [6, 20])
def test_interval_has_its_coverage_on_average_with_few_samples(count):
    vectors, values = make_samples(500, seed=1000)
    coverages = []
    for seed in range(40):
        model = orderless.RidgeRegressor().fit(*make_samples(count, seed))
        coverages.append(np.mean(abs(model.predict(vectors) - values) < model.interval_radius_))
    assert np.mean(coverages) > 0.87


def test_groups_prevent_a_leak_of_random_targets():
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(3)
    vectors = rng.normal(size=(40, 200))[groups] + rng.normal(0, 0.2, (120, 200))
    values = rng.normal(size=40)[groups]
    assert orderless.RidgeRegressor().fit(vectors, values).held_out_r2_ > 0.9
    assert orderless.RidgeRegressor().fit(vectors, values, groups).held_out_r2_ < 0.15


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (-3, 1e9)])
def test_predictions_follow_a_change_of_units(scale, offset):
    vectors, values = make_samples(50, seed=0)
    expected = orderless.RidgeRegressor().fit(vectors, values).predict(vectors)
    actual = orderless.RidgeRegressor().fit(vectors, scale * values + offset).predict(vectors)
    np.testing.assert_allclose((actual - offset) / scale, expected, rtol=1e-5)


def test_multiplicative_target_is_fitted_as_a_logarithm():
    vectors, values = make_samples(2200, seed=0)
    sizes = np.exp((values - 100) / 6)
    model = orderless.RidgeRegressor().fit(vectors[:200], sizes[:200])
    assert model.log_target_
    lower, upper = np.transpose(list(map(model.compute_interval, model.predict(vectors))))
    is_covered = (lower < sizes) & (sizes < upper)
    assert lower.min() > 0
    assert is_covered[sizes > 1].mean() == pytest.approx(0.9, abs=0.06)
    assert not orderless.RidgeRegressor().fit(vectors, values - 75).log_target_
    with pytest.raises(orderless.DataError, match="positive targets"):
        orderless.RidgeRegressor(log_target=True).fit(vectors, sizes - 1)


def test_single_group_gives_no_interval():
    model = orderless.RidgeRegressor().fit(*make_samples(9, seed=0), groups=np.zeros(9))
    assert (model.interval_radius_, model.held_out_r2_) == (None, None)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0.5, 1, 1], True),
        (range(12), True),
        ([0.0, 1.0, 2.0], False),
        ([*range(12)] * 2, False),
        (["0.5", "1.5"], False),
    ],
)
def test_numeric_targets_are_distinguished_from_classes(labels, expected):
    assert is_numeric_target(labels) is expected
