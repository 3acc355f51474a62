"""Selects the penalty of a ridge regression by held-out loss, and fits it to all rows."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.parallel import map_each
from orderless._runtime.parameters import check_number
from orderless.stages.classifiers.conjugate_gradient import solve_dual
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.held_out import (
    Indices,
    RidgeFit,
    ValidationTask,
    compute_gram,
    compute_subset_gram,
    fit_dual,
    fit_primal,
)
from orderless.stages.classifiers.squared_hinge import fit_squared_hinge

type Penalty = float | Literal["auto"]

_MAX_GRAM_ORDER = 10_000
"""A Gram matrix of this order takes 0.8 GB. Larger problems are solved iteratively."""
_AUTO_PENALTIES = (0.03, 0.3, 0.003, 3.0)
_MAX_VALIDATION_ROWS = 3200
_MAX_HINGE_TEST_FRACTION = 0.2
"""A fit without more rows than this would not calibrate the fit with them."""


class RidgeSolution(NamedTuple):
    """The calibrated weights, with one row for two classes or for a numeric target."""

    coef: Floats
    intercept: Scores
    penalty: float
    accuracy: float | None
    """The held-out mean class accuracy or R², or None if no row can be held out."""
    held_out_rows: Indices
    held_out_outputs: Scores
    """The calibrated scores of `held_out_rows`, with a column for each class."""


def check_penalty(penalty: Penalty) -> None:
    """Raise `SettingError` unless `penalty` is "auto" or a positive number."""
    if penalty != "auto":
        check_number("penalty", penalty, max_value=1e9)


def fit_ridge(
    vectors: Floats, task: ValidationTask, penalty: Penalty, rng: np.random.Generator
) -> RidgeSolution:
    """Fit `task` on all `vectors`. Validation uses a sample of at most 3,200 of them."""
    subset_rows = task.sample_rows(_MAX_VALIDATION_ROWS, rng)
    is_subsampled = len(subset_rows) < len(vectors)
    if is_subsampled:
        gram = compute_subset_gram(vectors, subset_rows)
    else:
        gram = compute_gram(vectors, "Training the classifier")
    subset = task.select_rows(subset_rows)
    mean_squared_norm = float(np.average(gram.diagonal(), weights=subset.sample_weight)) or 1.0
    gram += mean_squared_norm  # The constant column.
    test_rows = np.flatnonzero(subset.get_testable_mask())
    penalties = _AUTO_PENALTIES if penalty == "auto" else [penalty]
    fit, penalty = _select_penalty(penalties, gram, mean_squared_norm, subset, test_rows)
    held_out_rows = subset_rows[test_rows]

    is_iterative = min(vectors.shape) > _MAX_GRAM_ORDER
    if is_subsampled:
        ridge = penalty * mean_squared_norm
        # The iterative solver gives no held-out scores.
        holdout_rows = test_rows[:0] if is_iterative else _select_holdout_indices(task, subset_rows)
        if not len(holdout_rows):
            reweighted = subset._replace(reference_class_sizes=task.compute_class_sizes())
            fit = fit_dual(gram, ridge, reweighted, test_rows)
        del gram
        if is_iterative:
            weights = np.ones(len(vectors)) if task.sample_weight is None else task.sample_weight
            solution = solve_dual(
                vectors, mean_squared_norm, ridge / weights, task.compute_targets()
            )
            fit = fit._replace(solution=solution)
        elif len(holdout_rows):
            fit = _fit_all_rows(vectors, mean_squared_norm, ridge, task, holdout_rows)
            held_out_rows = holdout_rows
        else:
            full_fit = _fit_all_rows(vectors, mean_squared_norm, ridge, task, holdout_rows)
            fit = fit._replace(solution=full_fit.solution)
    is_dual = is_iterative or not is_subsampled or len(vectors) <= vectors.shape[1]
    coef, intercept = _compute_coefficients(fit, vectors, mean_squared_norm, is_dual=is_dual)
    slope, offsets, _, accuracy = fit.calibration
    return RidgeSolution(
        coef=coef,
        intercept=intercept,
        penalty=penalty,
        accuracy=None if np.isnan(accuracy) else accuracy,
        held_out_rows=held_out_rows,
        held_out_outputs=slope * fit.held_out_scores + offsets,
    )


def _select_penalty(
    penalties: Sequence[float],
    gram: Scores,
    mean_squared_norm: float,
    task: ValidationTask,
    test_rows: Indices,
) -> tuple[RidgeFit, float]:
    """Return the fit with the minimum held-out loss, and its penalty."""

    def fit_with_penalty(penalty: float) -> tuple[RidgeFit, float]:
        return fit_dual(gram.copy(), penalty * mean_squared_norm, task, test_rows), penalty

    with single_threaded_blas:
        results = list(map_each(fit_with_penalty, penalties))
    return min(results, key=lambda result: result[0].calibration.loss)


def _compute_coefficients(
    fit: RidgeFit, vectors: Floats, mean_squared_norm: float, *, is_dual: bool
) -> tuple[Floats, Scores]:
    """Return the calibrated weights and intercepts."""
    inverse_temperature, offsets, _, _ = fit.calibration
    solution = inverse_temperature * fit.solution
    if len(offsets) == 2:
        solution = np.diff(solution)
        offsets = np.diff(offsets)
    if is_dual:
        with single_threaded_blas:
            coef = solution.T.astype(np.float32) @ vectors
        return coef, offsets + mean_squared_norm * solution.sum(axis=0)
    coef = np.ascontiguousarray(solution[:-1].T, np.float32)
    return coef, offsets + np.sqrt(mean_squared_norm) * solution[-1]


def _select_holdout_indices(task: ValidationTask, subset_rows: Indices) -> Indices:
    """Return the `subset_rows` whose whole groups are in the subset, or none if too few are."""
    subset = task.select_rows(subset_rows)
    is_group_split = np.isin(subset.groups, np.delete(task.groups, subset_rows))
    is_testable = task.get_testable_mask()[subset_rows]
    is_holdout = is_testable & ~is_group_split
    has_all_classes = np.isin(subset.y_true[is_testable], subset.y_true[is_holdout]).all()
    is_sufficient = has_all_classes and 2 * is_holdout.sum() >= is_testable.sum()
    return subset_rows[is_holdout] if is_sufficient else subset_rows[:0]


def _fit_all_rows(
    vectors: Floats,
    mean_squared_norm: float,
    ridge: float,
    task: ValidationTask,
    test_rows: Indices,
) -> RidgeFit:
    """Fit in the primal or the dual form, whichever has the smaller Gram matrix."""
    if len(vectors) > vectors.shape[1]:
        can_hold_out = 0 < len(test_rows) <= _MAX_HINGE_TEST_FRACTION * len(vectors)
        fit = fit_squared_hinge if can_hold_out and task.values is None else fit_primal
        return fit(vectors, np.sqrt(mean_squared_norm), ridge, task, test_rows)
    gram = compute_gram(vectors, "Training the classifier")
    gram += mean_squared_norm
    return fit_dual(gram, ridge, task, test_rows)
