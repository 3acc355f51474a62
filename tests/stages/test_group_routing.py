"""Groups reach every inner split of a nested estimator, or the call fails."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier
from sklearn.linear_model import RidgeClassifier, RidgeClassifierCV
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import orderless
from orderless import CalibratedRidge, SettingError
from orderless.stages.group_routing import fit_with_groups

GROUPS = np.arange(18) // 2


@pytest.fixture
def received_groups(monkeypatch):
    """The `groups` of each call of `CalibratedRidge.fit`, as lists."""
    calls = []
    fit = CalibratedRidge.fit

    def record_groups(self, X, y, groups=None):
        calls.append(None if groups is None else np.asarray(groups).tolist())
        return fit(self, X, y, groups)

    monkeypatch.setattr(CalibratedRidge, "fit", record_groups)
    return calls


def make_model(classifier):
    return orderless.recipe("spm", n_words=5, classifier=classifier, detect_copies=False)


def assert_groups_are_whole(calls):
    assert calls
    for groups in calls:
        assert set(np.unique(groups, return_counts=True)[1]) == {2}


@pytest.mark.parametrize("wrap", [clone, lambda ridge: make_pipeline(StandardScaler(), ridge)])
def test_groups_reach_a_plain_or_wrapped_classifier(wrap, training, received_groups):
    make_model(wrap(CalibratedRidge())).fit(*training, groups=GROUPS)
    assert received_groups == [GROUPS.tolist()]


def test_groups_reach_a_custom_classifier_in_a_pipeline(training):
    class GroupRecorder(orderless.LinearSVM):
        def fit(self, X, y, groups=None):
            self.groups_ = groups
            return super().fit(X, y)

    model = make_model(make_pipeline(GroupRecorder())).fit(*training, groups=GROUPS)
    np.testing.assert_array_equal(model.classifier_[-1].groups_, GROUPS)


@pytest.mark.parametrize("cv", [2, GroupKFold(2)])
def test_evaluate_passes_groups_into_a_grid_search(cv, training, received_groups):
    search = GridSearchCV(make_model("ridge"), {"encoder__pooling__levels": [0, 1]}, cv=cv)
    is_test = np.isin(GROUPS, [0, 3, 6])
    splits = [(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
    orderless.evaluate(search, *training, splits, groups=GROUPS)
    assert len(received_groups) == 5
    assert_groups_are_whole(received_groups)


def test_grid_search_routes_groups_without_a_request(training, received_groups):
    search = GridSearchCV(make_model("ridge"), {"classifier__penalty": [1]}, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=True):
        search.fit(*training, groups=GROUPS)
    assert len(received_groups) == 4
    assert_groups_are_whole(received_groups)


def test_splitter_that_ignores_groups_is_rejected(training):
    search = GridSearchCV(CalibratedRidge(), {"penalty": [1]}, cv=KFold(2))
    with pytest.raises(SettingError, match="cv of GridSearchCV ignores groups"):
        make_model(search).fit(*training, groups=GROUPS)


def test_wrapper_that_cannot_route_groups_is_rejected():
    class Wrapper(BaseEstimator):
        def __init__(self, estimator):
            self.estimator = estimator

        def fit(self, X, y):
            return self.estimator.fit(X, y)

    with pytest.raises(SettingError, match="Wrapper does not pass groups"):
        fit_with_groups(Wrapper(CalibratedRidge()), np.eye(18), GROUPS % 2, GROUPS)


@pytest.fixture
def vectors_and_labels():
    return np.random.default_rng(0).random((18, 3)), np.arange(18) % 2


@pytest.mark.parametrize(
    ("estimator", "groups"),
    [
        (AdaBoostClassifier(n_estimators=2), GROUPS),
        (AdaBoostClassifier(n_estimators=2), np.arange(18)),
        (StackingClassifier([("ridge", RidgeClassifier())]), np.arange(18)),
        (GridSearchCV(RidgeClassifier(), {"alpha": [1]}, cv=GroupKFold(2)), np.arange(18)),
        (RidgeClassifierCV(), np.arange(18) // 6),
    ],
)
def test_estimators_of_scikit_learn_are_fitted(estimator, groups, vectors_and_labels):
    estimator = clone(estimator)
    fit_with_groups(estimator, *vectors_and_labels, groups)
    assert estimator.classes_.tolist() == [0, 1]


def test_groups_reach_a_candidate_of_a_grid_search(vectors_and_labels, received_groups):
    def make_search(classifier):
        pipeline = Pipeline([("scaler", StandardScaler()), ("classifier", classifier)])
        return GridSearchCV(pipeline, {"classifier": [CalibratedRidge()]}, cv=2)

    fit_with_groups(make_search(CalibratedRidge()), *vectors_and_labels, GROUPS)
    assert_groups_are_whole(received_groups)
    with pytest.raises(SettingError, match="cannot pass groups to its candidate CalibratedRidge"):
        fit_with_groups(make_search(RidgeClassifier()), *vectors_and_labels, GROUPS)
