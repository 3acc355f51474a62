import numpy as np
from scipy.optimize import minimize

from orderless.stages.classifiers import squared_hinge
from orderless.stages.classifiers.held_out import ValidationTask


def make_task():
    rng = np.random.default_rng(0)
    y_true = rng.integers(3, size=200)
    vectors = np.float32(rng.normal(size=(200, 5)) + 2 * np.eye(5)[y_true] * [1, 2, 3, 0, 0])
    return vectors, ValidationTask(y_true, np.arange(200), 3, rng.uniform(0.5, 2, 200))


def test_iterations_converge_to_the_minimum_of_the_squared_hinge_loss(monkeypatch):
    monkeypatch.setattr(squared_hinge, "_ITERATION_COUNT", 300)
    vectors, task = make_task()
    design = np.column_stack([vectors, np.full(len(vectors), 1.5)])
    signs = 2 * np.eye(3)[task.y_true] - 1

    def compute_loss(coef):
        shortfalls = signs * (task.compute_targets() - design @ coef.reshape(6, 3))
        return task.sample_weight @ np.square(shortfalls.clip(min=0)).sum(axis=1) + 4 * coef @ coef

    expected = minimize(compute_loss, np.zeros(18)).x.reshape(6, 3)
    fit = squared_hinge.fit_squared_hinge(vectors, 1.5, 4, task, np.arange(30))
    np.testing.assert_allclose(fit.solution, expected, atol=2e-3)


def test_held_out_scores_do_not_depend_on_the_labels_of_the_test_rows():
    vectors, task = make_task()
    task = task._replace(sample_weight=None)
    y_swapped = np.r_[task.y_true[29::-1], task.y_true[30:]]
    scores = [
        squared_hinge.fit_squared_hinge(vectors, 1, 0.1, item, np.arange(30)).held_out_scores
        for item in (task, task._replace(y_true=y_swapped))
    ]
    np.testing.assert_allclose(*scores, atol=1e-9)
