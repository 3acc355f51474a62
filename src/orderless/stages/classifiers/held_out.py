"""Ridge regression, with leave-one-group-out scores.

With hat matrix H, the held-out residuals of a group g are (I − H)_gg⁻¹ times its training
residuals. So one factorisation gives the whole cross-validation. The dual form factorises the Gram
matrix of the rows, and the primal form that of the columns. The intercept is a constant column.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.linalg import cho_solve, cholesky, solve_triangular

from orderless._numerics.gram import add_gram
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats, encode_labels
from orderless.stages.classifiers.calibration import (
    Calibration,
    fit_calibration,
    fit_linear_calibration,
)
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.design_matrix import DesignMatrix
from orderless.stages.classifiers.targets import (
    SampleWeights,
    as_numeric_targets,
    is_numeric_target,
)

type Indices = NDArray[np.intp]

_BLOCK_COLUMNS = 16_384
_CHUNKS_PER_CLASS = 8
"""A large group is sampled in chunks, of which this many fill the quota of a class."""
_MIN_REGRESSION_GROUPS = 2


class ValidationTask(NamedTuple):
    """The class index, group index and weight of each row of a cross-validation."""

    y_true: Indices
    groups: Indices
    n_classes: int
    sample_weight: SampleWeights | None = None
    reference_class_sizes: Scores | None = None
    """The class sizes of a larger task. `fit_dual` weights the rows to approximate its fit."""
    values: Scores | None = None
    """The standardised targets of a regression, in which all rows have class index 0."""

    @classmethod
    def from_labels(cls, labels: ArrayLike, groups: Indices) -> ValidationTask:
        """Return a regression task if `is_numeric_target(labels)`, or a classification task."""
        if is_numeric_target(labels):
            return cls.from_values(as_numeric_targets(labels, len(groups)), groups)
        classes, class_indices = encode_labels(labels, len(groups))
        return cls(class_indices, groups, len(classes))

    @classmethod
    def from_values(cls, values: Scores, groups: Indices) -> ValidationTask:
        """Return the task of predicting `values`, scaled to mean 0 and variance 1."""
        standardised = (values - values.mean()) / (values.std() or 1)
        return cls(np.zeros(len(values), np.intp), groups, 1, values=standardised)

    def select_rows(self, rows: Indices) -> ValidationTask:
        """Return the task restricted to `rows`."""
        sample_weight = None if self.sample_weight is None else self.sample_weight[rows]
        values = None if self.values is None else self.values[rows]
        return ValidationTask(
            self.y_true[rows], self.groups[rows], self.n_classes, sample_weight, values=values
        )

    def compute_class_sizes(self) -> Scores:
        """Return the total weight of each class, or 1 for a class without rows."""
        sizes = np.bincount(self.y_true, weights=self.sample_weight, minlength=self.n_classes)
        return np.where(sizes > 0, sizes, 1.0)

    def sample_rows(self, max_count: int, rng: np.random.Generator) -> Indices:
        """Return at most `max_count` sorted row indices: whole groups, round-robin over classes.

        A group that exceeds half of the quota of its class is sampled in chunks.
        """
        _, first_rows, group_indices = np.unique(
            self.groups, return_index=True, return_inverse=True
        )
        group_count = len(first_rows)
        group_order = rng.permutation(group_count)
        group_classes = self.y_true[first_rows[group_order]]
        ranks_in_class = np.empty(group_count)
        for class_index in np.unique(group_classes):
            class_groups = group_order[group_classes == class_index]
            ranks_in_class[class_groups] = np.arange(len(class_groups))
        sort_keys = (ranks_in_class + rng.random(group_count))[group_indices]

        class_quota = max(max_count // self.n_classes, 2) if len(sort_keys) > max_count else np.inf
        for large_group in np.flatnonzero(2 * np.bincount(group_indices) > class_quota):
            rows = np.flatnonzero(group_indices == large_group)
            chunk_size = math.ceil(class_quota / _CHUNKS_PER_CLASS)
            chunk_indices = rng.permutation(len(rows)) // chunk_size
            sort_keys[rows] += chunk_indices * _CHUNKS_PER_CLASS
        return np.sort(np.argsort(sort_keys, kind="stable")[:max_count])

    def get_testable_mask(self) -> NDArray[np.bool_]:
        """Return which rows have a class with several groups, if at least two classes have."""
        if self.values is not None:
            return np.full(len(self.groups), len(np.unique(self.groups)) >= _MIN_REGRESSION_GROUPS)
        class_group_pairs = np.unique(np.column_stack([self.y_true, self.groups]), axis=0)
        has_several_groups = np.bincount(class_group_pairs[:, 0]) > 1
        mask: NDArray[np.bool_] = has_several_groups[self.y_true] & (has_several_groups.sum() > 1)
        return mask

    def compute_targets(self) -> Scores:
        """Return centred class indicators, scaled up for rare classes, which ridge shrinks more."""
        if self.values is not None:
            return self.values[:, None].copy()
        sizes = self.reference_class_sizes
        if sizes is None:
            sizes = self.compute_class_sizes()
        class_scales = np.sqrt(sizes.mean() / sizes)
        indicators = np.eye(self.n_classes)[self.y_true]
        targets: Scores = (indicators - sizes / sizes.sum()) * class_scales
        return targets

    def calibrate_scores(self, scores: Scores) -> Calibration:
        """Fit the map from held-out `scores` to log-probabilities, or to numeric targets."""
        if self.values is not None:
            return fit_linear_calibration(scores[:, 0], self.values)
        return fit_calibration(scores, self.y_true, self.sample_weight)


class RidgeFit(NamedTuple):
    """The coefficients of a ridge regression, and the calibration of its held-out scores."""

    solution: Scores
    """A column for each class; a row for each sample (dual) or feature and intercept (primal)."""
    calibration: Calibration
    held_out_scores: Scores
    """The scores of the test rows, before calibration."""


def compute_gram(vectors: Floats, title: str | None = None) -> Scores:
    """Return `vectors @ vectors.T`, of which only the upper triangle is complete."""
    gram = np.zeros((len(vectors), len(vectors)))
    add_gram(vectors.T, gram, title)
    return gram


def compute_subset_gram(vectors: Floats, rows: Indices) -> Scores:
    """Return `compute_gram(vectors[rows])`, copying only one block of columns at a time."""
    gram = np.zeros((len(rows), len(rows)))
    for start in range(0, vectors.shape[1], _BLOCK_COLUMNS):
        add_gram(vectors[rows, start : start + _BLOCK_COLUMNS].T, gram)
    return gram


def score_gram(gram: Scores, ridge: float, task: ValidationTask) -> Calibration:
    """Cross-validate `gram`, of vectors of length 1, by leaving out each group. It is not modified.

    The result has the mean held-out `loss` in nats, and the `accuracy`: R² in a regression.
    """
    return cross_validate_gram(gram, ridge, task).calibration


def cross_validate_gram(gram: Scores, ridge: float, task: ValidationTask) -> RidgeFit:
    """Return the fit of `score_gram`, with the held-out scores of the testable rows."""
    intercept = 1
    return fit_dual(intercept + gram, ridge, task, np.flatnonzero(task.get_testable_mask()))


def fit_dual(gram: Scores, ridge: float, task: ValidationTask, test_rows: Indices) -> RidgeFit:
    """Fit on all rows, and calibrate on `test_rows`. `gram` is overwritten.

    `gram` must include the contribution of the constant column.
    """
    weights = 1 if task.sample_weight is None else task.sample_weight
    if task.reference_class_sizes is not None:
        class_weights = task.reference_class_sizes / task.compute_class_sizes()
        weights = weights * class_weights[task.y_true]
    targets = task.compute_targets()
    test_task = task.select_rows(test_rows)
    with single_threaded_blas:
        factor = factorise_gram(gram, ridge / weights)
        dual_coef = cho_solve((factor, True), targets, check_finite=False)
        unit_vectors = np.zeros((len(gram), len(test_rows)), order="F")
        unit_vectors[test_rows, np.arange(len(test_rows))] = 1
        roots = solve_triangular(
            factor, unit_vectors, lower=True, overwrite_b=True, check_finite=False
        )
        residuals = _compute_held_out_residuals(
            roots, dual_coef[test_rows], test_task.groups, is_primal=False
        )
    scores = targets[test_rows] - residuals
    return RidgeFit(dual_coef, test_task.calibrate_scores(scores), scores)


def fit_primal(
    vectors: Floats, constant: float, ridge: float, task: ValidationTask, test_rows: Indices
) -> RidgeFit:
    """Fit on all rows with an extra column of value `constant`, and calibrate on `test_rows`."""
    design = DesignMatrix(vectors, constant, task.sample_weight)
    targets = task.compute_targets()
    test_task = task.select_rows(test_rows)
    with single_threaded_blas:
        factor = factorise_gram(design.compute_gram(), ridge)
        coef = cho_solve((factor, True), design.correlate(targets), check_finite=False)
        test_design = design.make_weighted_rows(test_rows).astype(float)
        test_scales = design.row_scales[test_rows]
        training_residuals = test_scales * targets[test_rows] - test_design @ coef
        roots = solve_triangular(
            factor, test_design.T, lower=True, overwrite_b=True, check_finite=False
        )
        residuals = _compute_held_out_residuals(
            roots, training_residuals, test_task.groups, is_primal=True
        )
    scores = targets[test_rows] - residuals / test_scales
    return RidgeFit(coef, test_task.calibrate_scores(scores), scores)


def factorise_gram(gram: Scores, ridge: float | Scores) -> Scores:
    """Return the lower Cholesky factor of `gram + diag(ridge)`, overwriting `gram`."""
    # The minimum exceeds the rounding error of float32 products, which can make `gram` indefinite.
    gram[np.diag_indices_from(gram)] += np.maximum(ridge, 1e-7 * gram.trace())
    factor: Scores = cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    return factor


def _compute_held_out_residuals(
    roots: Scores, residuals: Scores, groups: Indices, *, is_primal: bool
) -> Scores:
    """Return (I − H)_gg⁻¹ `residuals` for each group g.

    In the primal form, H is `roots.T @ roots`. In the dual form that product is I − H, and
    `residuals` are the dual coefficients: both lack the same factor, which cancels.
    """
    product_diagonal = np.einsum("ij,ij->j", roots, roots)
    diagonal = abs(1 - product_diagonal) if is_primal else product_diagonal
    held_out_residuals: Scores = residuals / diagonal[:, None]
    group_ids, group_sizes = np.unique(groups, return_counts=True)
    for group_id in group_ids[group_sizes > 1]:
        rows = np.flatnonzero(groups == group_id)
        product = roots[:, rows].T @ roots[:, rows]
        block = np.eye(len(rows)) - product if is_primal else product
        held_out_residuals[rows] = np.linalg.solve(block, residuals[rows])
    return held_out_residuals
