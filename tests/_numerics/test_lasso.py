import numpy as np
import pytest

import orderless
from orderless import LassoCoder


def make_atoms_and_points(n_atoms, dimension, point_count=37, seed=0):
    """Return correlated atoms of unequal norms, and unit points from the same distribution."""
    rng = np.random.default_rng(seed)
    atoms = rng.gamma(shape=0.7, size=(n_atoms, dimension)) - 0.2
    points = rng.gamma(shape=0.7, size=(point_count, dimension)) - 0.2
    atom_norms = rng.uniform(low=0.5, high=1, size=(n_atoms, 1))
    atoms *= atom_norms / np.linalg.norm(atoms, axis=1, keepdims=True)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    return np.float32(atoms), np.float32(points)


def solve_lasso_naively(points, atoms, alpha):
    codes = np.zeros((len(points), len(atoms)))
    residuals = points.astype(float)
    for _ in range(400):
        for a, atom in enumerate(atoms):
            residuals += np.outer(codes[:, a], atom)
            correlations = residuals @ atom
            thresholded = np.sign(correlations) * np.maximum(abs(correlations) - alpha, 0)
            codes[:, a] = thresholded / (atom @ atom)
            residuals -= np.outer(codes[:, a], atom)
    return codes


def compute_objectives(points, atoms, codes, alpha):
    squared_errors = np.square(points - codes @ atoms).sum(axis=1)
    return squared_errors / 2 + alpha * abs(codes).sum(axis=1)


@pytest.mark.parametrize(
    ("n_atoms", "dimension", "alpha"), [(1, 3, 0.1), (70, 19, 0.15), (130, 64, 0.01), (9, 40, 2)]
)
def test_objective_matches_naive_coordinate_descent(n_atoms, dimension, alpha):
    atoms, points = make_atoms_and_points(n_atoms, dimension)
    codes = LassoCoder(atoms, alpha=alpha).fit_transform(points).toarray()
    expected_codes = solve_lasso_naively(points, atoms, alpha)
    np.testing.assert_allclose(
        compute_objectives(points, atoms, codes, alpha),
        compute_objectives(points, atoms, expected_codes, alpha),
        rtol=5e-4,
    )


@pytest.mark.parametrize("seed", range(4))
def test_optimality_conditions_hold_with_duplicate_and_zero_atoms(seed):
    alpha = 0.05
    tolerance = 0.011
    atoms, points = make_atoms_and_points(n_atoms=90, dimension=24, seed=seed)
    atoms = np.vstack([atoms, atoms[:20], -atoms[:5], 0 * atoms[:2]])
    points[3] = 0
    codes = LassoCoder(atoms, alpha=alpha).fit_transform(points).toarray()
    gradient = (points - codes @ atoms) @ atoms.T
    assert abs(gradient).max() <= alpha * (1 + tolerance)
    is_nonzero = codes != 0
    expected_gradient = alpha * np.sign(codes[is_nonzero])
    np.testing.assert_allclose(gradient[is_nonzero], expected_gradient, rtol=tolerance)


def test_codes_are_independent_of_batch_and_thread_count():
    atoms, points = make_atoms_and_points(n_atoms=100, dimension=64, point_count=700)
    coder = LassoCoder(atoms, alpha=0.02).fit(points)
    with orderless.using(threads=3):
        all_codes = coder.transform(points).toarray()
    np.testing.assert_array_equal(coder.transform(points[::-7]).toarray(), all_codes[::-7])
    assert coder.transform(points[:0]).shape == (0, 100)
