"""One-against-all linear SVMs with the squared hinge loss.

With sample weights sᵢ, each class's w and b minimise

    ½‖w‖² + ½b² + C Σ sᵢ max(0, 1 − yᵢ(w·xᵢ + b))²,

as in scikit-learn's `LinearSVC`, which copies its input several times and reads it again for each
class. This is the same coordinate descent on the dual, w = Σ aᵢxᵢ (Hsieh and others 2008), but on
the float32 vectors without a copy, and each read serves several classes. A pass takes time linear
in the number of samples, and skips those that were far outside a class's margin (shrinking).
"""

import logging
import math
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.panels import allocate_aligned
from orderless._runtime.arrays import Floats, as_matrix
from orderless._runtime.parallel import get_thread_count, map_rows
from orderless._runtime.parameters import check_number, make_rng
from orderless.stages.classifiers.decisions import make_binary_targets
from orderless.stages.classifiers.linear import LinearClassifier
from orderless.stages.classifiers.targets import validate_targets

_TOLERANCE = 0.02
_MAX_PASSES = 1000
_WEIGHTS_IN_CACHE = 180_000
_TILE_WIDTH = 4 * tiles.LANES


class LinearSVM(LinearClassifier):
    """A linear support vector machine for each class, against all the others.

    Parameters
    ----------
    C : float
        The cost of a margin violation. The default suits vectors of norm 1.
    random_state : int or None
        Seeds the order of the coordinate descent.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels.
    coef_ : array of shape (n_classes, n_features)
        The weights; one row for two classes.
    intercept_ : array of shape (n_classes,)
        The intercepts; one value for two classes.

    Examples
    --------
    >>> LinearSVM().fit([[1, 0], [0, 1]], ["a", "b"]).predict([[0.3, 0.7]]).tolist()
    ['b']
    """

    def __init__(self, C: float = 5.0, random_state: int | None = 0) -> None:
        self.C = C
        self.random_state = random_state

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Validate the parameters, before the training set is encoded.

        Parameters
        ----------
        n_images : int
            The number of training samples.
        length : int
            The number of features, or 0 if it is not known yet.
        """
        check_number("C", self.C)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the binary classifiers.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The training vectors. A float32 `numpy.memmap` is copied only if a weight is zero.
        y : array of shape (n,)
            Strings or integers, of at least two classes.
        sample_weight : array of shape (n,), optional
            Non-negative frequencies: an integer weight is equivalent to repeating the row.

        Returns
        -------
        LinearSVM
            The classifier itself.
        """
        vectors = as_matrix("vectors", X, writable=False)
        self.check_fit(len(vectors))
        targets = validate_targets(y, len(vectors), sample_weight)
        vectors = targets.select_rows(vectors)
        signs = make_binary_targets(targets.class_indices, len(targets.classes))
        # The squared hinge loss adds 1 / (2 C sᵢ) to the diagonal of the dual problem.
        ridges = np.full(len(vectors), 0.5 / self.C, np.float64)
        if targets.sample_weight is not None:
            ridges /= targets.sample_weight
        seed = int(make_rng(self.random_state).integers(2**63))

        squared_norms = _compute_squared_norms(vectors)
        fit_batch = partial(_fit_binary_classifiers, vectors, squared_norms, ridges, seed)
        classes_in_cache = _WEIGHTS_IN_CACHE // vectors.shape[1] + 1
        classes_per_thread = math.ceil(len(signs) / get_thread_count())
        batch_size = min(classes_in_cache, classes_per_thread)
        solutions = np.empty((len(signs), vectors.shape[1] + 1))
        map_rows(
            fit_batch,
            signs,
            solutions,
            min_size=batch_size,
            max_size=batch_size,
            title="Training the classifier",
        )
        self.coef_ = solutions[:, :-1].astype(np.float32)
        self.intercept_ = solutions[:, -1].copy()
        self.classes_ = targets.classes
        return self


class _SolverState(NamedTuple):
    """Arrays with a row for each binary classifier."""

    signs: Floats
    duals: NDArray[np.float64]
    weights: Floats
    biases: NDArray[np.float64]
    is_active: NDArray[np.bool_]
    """Whether the next pass visits each sample."""


def _fit_binary_classifiers(
    vectors: Floats, squared_norms: Floats, ridges: NDArray[np.float64], seed: int, signs: Floats
) -> NDArray[np.float64]:
    """Return w followed by b for each row of `signs`, independently of the other rows."""
    weights = allocate_aligned(len(signs), vectors.shape[1])
    weights.fill(0)
    state = _SolverState(
        signs=signs,
        duals=np.zeros(signs.shape),
        weights=weights,
        biases=np.zeros(len(signs)),
        is_active=np.ones(signs.shape, bool),
    )
    rng = np.random.default_rng(seed)
    violations = np.full(len(signs), np.inf)
    for _ in range(_MAX_PASSES):
        is_full_pass = state.is_active.sum(axis=1) == len(vectors)
        order = rng.permutation(len(vectors))
        violations = _run_descent_pass(vectors, squared_norms, ridges, order, state, violations)
        # A classifier that has converged on its active set gets one more pass over all samples.
        has_converged = (violations >= 0) & (violations <= _TOLERANCE)
        state.is_active[has_converged] = ~is_full_pass[has_converged, None]
        if not state.is_active.any():
            break
    else:
        logging.getLogger(__name__).warning(
            "The linear SVM did not converge; normalise its vectors (norm=l2) or lower C."
        )
    return np.column_stack([weights, state.biases])


@kernel
def _run_descent_pass(
    vectors: Floats,
    squared_norms: Floats,
    ridges: NDArray[np.float64],
    order: NDArray[np.intp],
    state: _SolverState,
    shrinking_thresholds: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Update `state`; return each classifier's maximum violation, or −1 if no sample is active."""
    signs, duals, weights, biases, is_active = state
    violations = np.full(len(signs), -1.0)
    for i in order:
        ridge = ridges[i]
        curvature = squared_norms[i] + 1 + ridge
        for c in range(len(signs)):
            if not is_active[c, i]:
                continue
            score = _compute_dot_product(vectors, i, weights, c) + biases[c]
            gradient = signs[c, i] * score - 1 + ridge * duals[c, i]
            dual_step = max(-gradient / curvature, -duals[c, i])
            violations[c] = max(violations[c], abs(dual_step) * curvature)
            if dual_step == 0:
                is_active[c, i] = gradient <= shrinking_thresholds[c]
                continue
            duals[c, i] += dual_step
            primal_step = np.float32(dual_step * signs[c, i])
            biases[c] += primal_step
            for k in range(vectors.shape[1]):
                weights[c, k] += primal_step * vectors[i, k]
    return violations


@kernel
def _compute_squared_norms(vectors: Floats) -> Floats:
    squared_norms = np.empty(len(vectors), np.float32)
    for i in range(len(vectors)):
        squared_norms[i] = _compute_dot_product(vectors, i, vectors, i)
    return squared_norms


@inlined
def _compute_dot_product(a: Floats, i: int, b: Floats, j: int) -> Any:
    """Return `a[i] @ b[j]`."""
    tiled_length = a.shape[1] - a.shape[1] % _TILE_WIDTH
    sums = tiles.make_tile(0, 1, _TILE_WIDTH)
    for k in range(0, tiled_length, _TILE_WIDTH):
        sums += tiles.load_tile(a, i, k, 1, _TILE_WIDTH) * tiles.load_tile(b, j, k, 1, _TILE_WIDTH)
    total = tiles.reduce_sum(sums)
    for k in range(tiled_length, a.shape[1]):
        total += a[i, k] * b[j, k]
    return total
