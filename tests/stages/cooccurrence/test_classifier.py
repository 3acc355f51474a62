import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, KFold

import orderless
from orderless.stages.group_routing import fit_with_groups


@pytest.fixture(scope="module")
def digits():
    images, labels = load_digits(return_X_y=True)
    return images.reshape(-1, 8, 8) > 7, labels


@pytest.mark.parametrize(
    ("rule", "form", "min_accuracy"),
    [("map", "paper", 0.6), ("svm", "paper", 0.8), ("map", "full", 0.65), ("svm", "full", 0.85)],
)
def test_digit_accuracy_exceeds_minimum(digits, rule, form, min_accuracy):
    maps, labels = digits
    model = orderless.GroupClassifier(group_size=4, rule=rule, form=form)
    model.fit(maps[:500], labels[:500])
    assert model.score(maps[500:], labels[500:]) > min_accuracy


def test_paper_form_returns_class_log_likelihoods(digits):
    maps, labels = digits
    model = orderless.GroupClassifier(group_size=16, rule="map", form="paper")
    model.fit(maps[:200], labels[:200])
    expected = np.transpose([class_model.score_samples(maps[:9]) for class_model in model.models_])
    np.testing.assert_allclose(model.decision_function(maps[:9]), expected)
    group_log_likelihoods = model.transform(maps[:9]).reshape(9, 10, 4)
    np.testing.assert_allclose(group_log_likelihoods.sum(axis=2), expected, rtol=1e-5)
    with pytest.raises(orderless.DataError, match="is expected"):
        model.predict(maps[:, :7])


@pytest.mark.parametrize(
    ("groups", "expected_indices"),
    [(None, np.arange(40)), (np.repeat(list("abcdefghij"), 4), np.arange(40) // 4)],
)
def test_svm_receives_group_of_each_shifted_map(digits, groups, expected_indices):
    class RecordingClassifier(orderless.LeastSquaresSVM):
        def fit(self, X, y, groups=None):
            self.groups_ = groups
            return super().fit(X, y)

    maps, labels = digits
    model = orderless.GroupClassifier(svm=RecordingClassifier())
    model.fit(maps[:40], labels[:40] % 2, groups)
    assert model.shift_axes_ == [1, 2]
    np.testing.assert_array_equal(model.svm_.groups_, np.tile(expected_indices, 5))


def test_routed_groups_reach_inner_grid_search(digits):
    maps, labels = digits
    test_fold_sizes = []

    def record_fold_size(estimator, X, y):
        test_fold_sizes.append(len(y))
        return 0

    search = GridSearchCV(orderless.LeastSquaresSVM(), {"C": [1]}, cv=2, scoring=record_fold_size)
    groups = np.arange(40) < 12
    fit_with_groups(orderless.GroupClassifier(svm=search), maps[:40], labels[:40] % 2, groups)
    assert sorted(test_fold_sizes) == [5 * 12, 5 * 28]


def test_fit_rejects_splitter_that_separates_shifted_maps(digits):
    maps, labels = digits
    search = GridSearchCV(orderless.LeastSquaresSVM(), {"C": [1]}, cv=KFold(2))
    with pytest.raises(orderless.SettingError, match="ignores groups"):
        orderless.GroupClassifier(svm=search).fit(maps[:40], labels[:40] % 2)
