import numpy as np
import pytest

import orderless
from orderless.stages.classifiers import conjugate_gradient, design_matrix, ridge_fitting


def make_vectors(row_count, width):
    rng = np.random.default_rng(0)
    return np.float32(0.1 + rng.normal(size=(row_count, width)) / np.arange(1, width + 1))


@pytest.mark.parametrize("shape", [(150, 230), (230, 60)])
def test_solution_matches_direct_solver(shape, monkeypatch):
    monkeypatch.setattr(conjugate_gradient, "_LANDMARK_COUNT", 20)
    monkeypatch.setattr(design_matrix, "_BLOCK_ROWS", 64)
    rng = np.random.default_rng(1)
    vectors = make_vectors(*shape)
    ridges = rng.uniform(0.01, 0.05, len(vectors))
    targets = rng.normal(size=(len(vectors), 3)) * [1, 100, 0]
    expected = np.linalg.solve(vectors @ vectors.T + 2 + np.diag(ridges), targets)
    errors = conjugate_gradient.solve_dual(vectors, 2, ridges, targets) - expected
    assert (np.linalg.norm(errors, axis=0) <= 0.01 * np.linalg.norm(expected, axis=0)).all()


def test_ridge_has_the_same_predictions_above_the_limit_of_its_gram_matrix(monkeypatch):
    vectors = make_vectors(500, 120)
    labels = vectors[:, :3].argmax(axis=1)
    monkeypatch.setattr(ridge_fitting, "_MAX_VALIDATION_ROWS", 90)
    direct = orderless.CalibratedRidge().fit(vectors[:300], labels[:300])
    monkeypatch.setattr(ridge_fitting, "_MAX_GRAM_ORDER", 100)
    iterative = orderless.CalibratedRidge().fit(vectors[:300], labels[:300])
    assert np.corrcoef(iterative.coef_.ravel(), direct.coef_.ravel())[0, 1] > 0.999
    assert iterative.score(vectors[300:], direct.predict(vectors[300:])) > 0.9
