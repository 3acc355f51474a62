"""Refines a ridge classifier towards the squared hinge loss, when rows outnumber features.

Ridge regression also penalises scores that are beyond their targets on the correct side. Each
iteration moves those targets to the scores, and solves again with the same factorisation. That is
majorisation–minimisation of the squared hinge loss, here with Nesterov's momentum.
"""

import numpy as np
lazy from scipy.linalg import cho_solve

from orderless._numerics.gram import add_gram
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.design_matrix import DesignMatrix
from orderless.stages.classifiers.held_out import Indices, RidgeFit, ValidationTask, factorise_gram

_ITERATION_COUNT = 9


def fit_squared_hinge(
    vectors: Floats, constant: float, ridge: float, task: ValidationTask, test_rows: Indices
) -> RidgeFit:
    """Fit on all rows, and calibrate on the scores of `test_rows` in a fit without them."""
    full_design = DesignMatrix(vectors, constant, task.sample_weight)
    weights = np.square(full_design.row_scales[:, 0])
    weights[test_rows] = 0
    partial_design = DesignMatrix(vectors, constant, weights)
    with single_threaded_blas:
        gram = partial_design.compute_gram()
        partial_coef = _minimise_loss(partial_design, factorise_gram(gram.copy(), ridge), task)
        scores = partial_design.multiply(partial_coef)[test_rows]
        add_gram(full_design.make_weighted_rows(test_rows), gram)
        coef = _minimise_loss(full_design, factorise_gram(gram, ridge), task)
    return RidgeFit(coef, task.select_rows(test_rows).calibrate_scores(scores), scores)


def _minimise_loss(design: DesignMatrix, factor: Scores, task: ValidationTask) -> Scores:
    """Return the coefficients, for the Cholesky `factor` of the penalised Gram matrix."""
    margins = task.compute_targets()
    is_own_class = task.y_true[:, None] == np.arange(task.n_classes)
    previous_targets = margins
    coef: Scores = cho_solve((factor, True), design.correlate(margins), check_finite=False)
    for iteration in range(_ITERATION_COUNT):
        scores = design.multiply(coef)
        targets = np.where(is_own_class, np.maximum(scores, margins), np.minimum(scores, margins))
        extrapolated = targets + iteration / (iteration + 3) * (targets - previous_targets)
        coef = cho_solve((factor, True), design.correlate(extrapolated), check_finite=False)
        previous_targets = targets
    return coef
