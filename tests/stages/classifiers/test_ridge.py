import numpy as np
import pytest

import orderless
from orderless.evaluation.metrics import compute_calibration_error
from orderless.stages.classifiers import held_out, ridge_fitting


def make_blobs(class_sizes, n_features, seed, separation=0.25):
    centres = np.random.default_rng(0).normal(0, separation, size=(len(class_sizes), n_features))
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return np.random.default_rng(seed).normal(centres[labels] + 1).astype(np.float32), labels


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("form", ["dual", "primal"])
def test_held_out_scores_match_refitting(form, is_weighted, monkeypatch):
    vectors, labels = make_blobs([9, 14, 6], n_features=11, seed=1)
    rows = np.arange(29)
    weights = np.linspace(0.2, 3, 29) if is_weighted else np.ones(29)
    task = held_out.ValidationTask(
        labels, groups=rows % 17, n_classes=3, sample_weight=weights if is_weighted else None
    )
    monkeypatch.setattr(held_out, "fit_calibration", lambda scores, *_: scores)
    if form == "dual":
        gram = held_out.compute_gram(vectors) + 4
        fit = held_out.fit_dual(gram, ridge=0.7, task=task, test_rows=rows)
    else:
        fit = held_out.fit_primal(vectors, constant=2, ridge=0.7, task=task, test_rows=rows)
    scores = fit.calibration
    design = np.column_stack([vectors, np.full(29, 2.0)])
    for group in range(17):
        is_training = task.groups != group
        weighted_design = design[is_training].T * weights[is_training]
        system = weighted_design @ design[is_training] + 0.7 * np.eye(12)
        coef = np.linalg.solve(system, weighted_design @ task.compute_targets()[is_training])
        np.testing.assert_allclose(scores[~is_training], design[~is_training] @ coef, atol=1e-4)


@pytest.mark.parametrize(
    ("class_sizes", "n_features", "max_rows"),
    [
        ([150, 150], 30, 3200),
        ([400, 40, 100], 60, 3200),
        ([300] * 3, 40, 400),
        ([100] * 3, 400, 200),
    ],
)
def test_probabilities_are_calibrated_for_uniform_prior(
    class_sizes, n_features, max_rows, monkeypatch
):
    monkeypatch.setattr(ridge_fitting, "_MAX_VALIDATION_ROWS", max_rows)
    n_classes = len(class_sizes)
    separation = 1.5 / n_features**0.5
    vectors, labels = make_blobs(class_sizes, n_features, seed=1, separation=separation)
    model = orderless.CalibratedRidge().fit(vectors, labels)
    vectors, labels = make_blobs([1500] * n_classes, n_features, seed=2, separation=separation)
    probabilities = model.predict_proba(vectors)
    is_correct = model.predict(vectors) == labels
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.argmax(axis=1) == model.predict(vectors)).all()
    assert compute_calibration_error(probabilities.max(axis=1), is_correct, labels) < 0.07
    assert is_correct.reshape(n_classes, -1).mean(axis=1).min() > 0.45
    assert model.held_out_accuracy_ == pytest.approx(is_correct.mean(), abs=0.08)


@pytest.mark.parametrize("max_rows", [3200, 598, 300])
def test_equal_rows_and_groups_do_not_inflate_confidence_on_noise(max_rows, monkeypatch):
    monkeypatch.setattr(ridge_fitting, "_MAX_VALIDATION_ROWS", max_rows)
    vectors, labels = make_blobs([150, 150], n_features=600, seed=3, separation=0)
    test_vectors, _ = make_blobs([50, 50], n_features=600, seed=5, separation=0)
    noise = np.random.default_rng(4).normal(0, 0.01, size=vectors.shape)
    for copies, groups in (vectors, None), (vectors + 80 * noise, np.arange(600) % 300):
        model = orderless.CalibratedRidge()
        model.fit(np.vstack([vectors, copies]), np.tile(labels, 2), groups)
        assert model.held_out_accuracy_ < 0.65
        assert model.predict_proba(test_vectors).max(axis=1).mean() < 0.65


def test_groups_larger_than_class_quota_are_held_out(monkeypatch):
    monkeypatch.setattr(ridge_fitting, "_MAX_VALIDATION_ROWS", 160)
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(24), 100)
    labels = groups % 2
    vectors = rng.normal(size=(24, 60))[groups] + rng.normal(size=(2400, 60))
    assert orderless.CalibratedRidge().fit(vectors, labels, groups).held_out_accuracy_ < 0.75
    rows = held_out.ValidationTask(labels, groups, n_classes=2).sample_rows(160, rng)
    assert np.bincount(np.unique(groups[rows]) % 2).tolist() == [8, 8]


def test_subset_of_large_groups_calibrates_imbalanced_classes(monkeypatch):
    monkeypatch.setattr(ridge_fitting, "_MAX_VALIDATION_ROWS", 600)
    vectors, labels = make_blobs([2400, 1200, 120], n_features=60, seed=1)
    rows = np.arange(len(labels))
    groups = np.where(labels < 2, rows // 120, rows)  # The subset holds only part of 120 rows.
    model = orderless.CalibratedRidge().fit(vectors, labels, groups)
    vectors, labels = make_blobs([1000] * 3, n_features=60, seed=3)
    recalls = (model.predict(vectors) == labels).reshape(3, -1).mean(axis=1)
    assert np.ptp(recalls) < 0.1
    # The estimate is from a fit to the subset alone, so it is biased low.
    assert recalls.mean() - 0.15 < model.held_out_accuracy_ < recalls.mean()


def test_zero_weight_removes_row_from_groups():
    vectors, labels = make_blobs([20, 20], n_features=9, seed=0, separation=1)
    groups = np.arange(40) // 4
    is_included = np.arange(40) % 3 > 0
    model = orderless.CalibratedRidge().fit(vectors, labels, groups, sample_weight=is_included)
    reference = orderless.CalibratedRidge().fit(
        vectors[is_included], labels[is_included], groups[is_included]
    )
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-5)


def test_subset_gram_matches_matrix_product(monkeypatch):
    monkeypatch.setattr(held_out, "_BLOCK_COLUMNS", 8)
    vectors, _ = make_blobs([5, 6], n_features=21, seed=0)
    rows = np.array([1, 4, 9])
    gram = held_out.compute_subset_gram(vectors, rows)
    np.testing.assert_allclose(np.triu(gram), np.triu(vectors[rows] @ vectors[rows].T), rtol=1e-5)


def test_fit_accepts_one_sample_per_class():
    model = orderless.CalibratedRidge().fit(np.eye(3), list("abc"))
    assert model.predict(np.eye(3)).tolist() == list("abc")
    assert model.held_out_accuracy_ is None


@pytest.mark.parametrize(
    ("class_sizes", "is_validated"), [([20, 1], False), ([20, 1, 1], False), ([20, 20, 1], True)]
)
def test_class_with_one_sample_is_predicted(class_sizes, is_validated, caplog):
    vectors, labels = make_blobs(class_sizes, n_features=300, seed=1, separation=1)
    model = orderless.CalibratedRidge().fit(vectors, labels)
    vectors, labels = make_blobs([30] * len(class_sizes), n_features=300, seed=2, separation=1)
    assert (model.predict(vectors) == labels).mean() > 0.9
    assert ("cross-validation in classes [2]" in caplog.text) == is_validated
    assert (model.held_out_accuracy_ is not None) == is_validated
