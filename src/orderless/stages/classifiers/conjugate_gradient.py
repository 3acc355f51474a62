"""Solves a ridge regression whose Gram matrix is too large to hold.

The dual system (XXᵀ + c + D)α = T, with a constant c and a diagonal D, is scaled to have D = I,
and solved by conjugate gradients, for all columns at once. The preconditioner is LLᵀ + I, where
LLᵀ is the Nyström approximation of K from a sample of the rows (Cutajar and others 2016).
"""

import math
from collections.abc import Callable

import numpy as np
lazy from scipy.linalg import cho_factor, cho_solve

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.parallel import open_progress_bar
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.design_matrix import DesignMatrix

_LANDMARK_COUNT = 1024
_MAX_ITERATIONS = 300
_RELATIVE_TOLERANCE = 3e-3
_MIN_RELATIVE_EIGENVALUE = 1e-7
"""Smaller eigenvalues of the landmarks' Gram matrix are the rounding errors of float32."""


def solve_dual(vectors: Floats, constant: float, ridges: Scores, targets: Scores) -> Scores:
    """Return α for `vectors` X, `constant` c, the diagonal `ridges` of D, and `targets` T."""
    scales = 1 / np.sqrt(ridges)[:, None]
    design = DesignMatrix(vectors, math.sqrt(constant))

    def apply_system(columns: Scores) -> Scores:
        return np.asarray(scales * design.multiply(design.correlate(scales * columns)) + columns)

    with single_threaded_blas:
        landmarks = np.unique(np.linspace(0, len(vectors) - 1, _LANDMARK_COUNT).astype(np.intp))
        landmark_columns = design.multiply(design.make_weighted_rows(landmarks).T.astype(float))
        eigenvalues, eigenvectors = np.linalg.eigh(landmark_columns[landmarks])
        is_significant = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
        whitening = eigenvectors[:, is_significant] / np.sqrt(eigenvalues[is_significant])
        factor = scales * (landmark_columns @ whitening)
        capacitance = cho_factor(factor.T @ factor + np.eye(factor.shape[1]))

        def precondition(columns: Scores) -> Scores:
            return np.asarray(columns - factor @ cho_solve(capacitance, factor.T @ columns))

        return scales * _run_conjugate_gradients(apply_system, precondition, scales * targets)


def _run_conjugate_gradients(
    apply_system: Callable[[Scores], Scores],
    precondition: Callable[[Scores], Scores],
    right_hand_side: Scores,
) -> Scores:
    """Return the solution for each column of `right_hand_side`."""
    tiny = np.finfo(float).tiny
    tolerances = _RELATIVE_TOLERANCE * np.linalg.norm(right_hand_side, axis=0)
    solution = np.zeros_like(right_hand_side)
    residuals = right_hand_side.copy()
    directions = precondition(residuals)
    energies = (residuals * directions).sum(axis=0)
    with open_progress_bar("Training the classifier", _MAX_ITERATIONS) as advance:
        for _ in range(_MAX_ITERATIONS):
            if (np.linalg.norm(residuals, axis=0) <= tolerances).all():
                break
            products = apply_system(directions)
            steps = energies / ((directions * products).sum(axis=0) + tiny)
            solution += steps * directions
            residuals -= steps * products
            preconditioned = precondition(residuals)
            previous_energies = energies
            energies = (residuals * preconditioned).sum(axis=0)
            directions = preconditioned + energies / (previous_energies + tiny) * directions
            advance(1)
    return solution
