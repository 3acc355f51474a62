"""One-against-all least-squares SVMs (Suykens and Vandewalle 1999) with a Gaussian kernel.

Each class has f(x) = b + Σⱼ aⱼ κ(x, zⱼ) over landmarks zⱼ, a random subset of the training vectors
(Nyström's method). With targets yᵢ = ±1, sample weights sᵢ and b the mean target, a minimises

    ‖f − b‖² + C Σᵢ sᵢ (yᵢ − f(xᵢ))².

That is one linear system for all classes. Time is linear in the number of training vectors.
"""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
lazy from scipy.linalg import cho_factor, cho_solve

from orderless._numerics.gram import add_gram
from orderless._numerics.panels import cache_per_array
from orderless._numerics.projection import project_rows
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats, as_matrix, check_feature_count
from orderless._runtime.parallel import map_rows, open_progress_bar
from orderless._runtime.parameters import check_integer, check_number, make_rng
from orderless.stages.classifiers.decisions import (
    BaseClassifier,
    Scores,
    as_decisions,
    make_binary_targets,
)
from orderless.stages.classifiers.targets import SampleWeights, validate_targets

MAX_LANDMARKS = 16_384
_BLOCK_ROWS = 4096
_JITTER = 1e-4
"""Equal landmarks make the system singular, and float32 kernel values may make it indefinite."""
_MIN_EXPONENT = -40
"""Smaller kernel values would lead to denormal numbers, which are slow."""


def _compute_squared_norms(vectors: Floats) -> Floats:
    squared_norms: Floats = np.square(vectors).sum(axis=1)
    return squared_norms


_get_cached_squared_norms = cache_per_array(_compute_squared_norms)


class LeastSquaresSVM(BaseClassifier):
    """A non-linear classifier for large numbers of low-dimensional, noisy vectors.

    Parameters
    ----------
    C : float
        The cost of a squared error.
    gamma : float
        κ(x, z) = exp(−gamma ‖x − z‖² / v), where v is the total variance of the training vectors.
    n_landmarks : int
        The maximum number of training vectors to store.
    random_state : int or None
        Seeds the choice of the landmarks.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels.

    Examples
    --------
    >>> corners = [[0, 0], [1, 1], [0, 1], [1, 0]]
    >>> LeastSquaresSVM().fit(corners, list("aabb")).predict([[0.9, 0.8]]).tolist()
    ['a']
    """

    def __init__(
        self,
        C: float = 20.0,
        gamma: float = 1.0,
        n_landmarks: int = 4000,
        random_state: int | None = 0,
    ) -> None:
        self.C = C
        self.gamma = gamma
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    @property
    def n_features_in_(self) -> int:
        """The number of features of the training vectors."""
        return len(self.mean_)

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Validate the parameters, before the training set is encoded.

        Parameters
        ----------
        n_images : int
            The number of training samples.
        length : int
            The number of features, or 0 if it is not known yet.
        """
        check_number("C", self.C, min_value=1e-9)
        check_number("gamma", self.gamma, max_value=1e6)
        check_integer("n_landmarks", self.n_landmarks, min_value=1, max_value=MAX_LANDMARKS)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Sample the landmarks, and solve the linear system.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The training vectors.
        y : array of shape (n,)
            Strings or integers, of at least two classes.
        sample_weight : array of shape (n,), optional
            Non-negative frequencies: an integer weight is equivalent to repeating the row, except
            that landmarks are sampled uniformly from the rows of positive weight.

        Returns
        -------
        LeastSquaresSVM
            The classifier itself.
        """
        vectors = as_matrix("vectors", X)
        self.check_fit(len(vectors))
        targets = validate_targets(y, len(vectors), sample_weight)
        vectors = targets.select_rows(vectors)
        weights = targets.sample_weight
        C = self.C
        if weights is not None:
            # Moving the mean weight into C keeps the system at the scale that the jitter assumes.
            C *= weights.mean()
            weights = weights / weights.mean()
        signs = make_binary_targets(targets.class_indices, len(targets.classes)).T.astype(float)
        landmark_indices = make_rng(self.random_state).permutation(len(vectors))[: self.n_landmarks]

        self.mean_: Floats = np.average(vectors, axis=0, weights=weights).astype(np.float32)
        self.intercept_ = np.average(signs, axis=0, weights=weights)
        self.scale_ = float(np.sqrt(self.gamma / (_compute_total_variance(vectors, weights) or 1)))
        self.landmarks_ = self._standardise_vectors(vectors[landmark_indices])
        with single_threaded_blas:
            system = self._compute_kernel_matrix(vectors[landmark_indices]) / C
            system[np.diag_indices_from(system)] += _JITTER * (1 + 1 / C)
            centred_signs = signs - self.intercept_
            right_hand_side = self._add_normal_equations(vectors, centred_signs, weights, system)
            factor = cho_factor(system.T, lower=True, overwrite_a=True)
            solution = cho_solve(factor, right_hand_side)
        self.dual_coef_ = np.ascontiguousarray(solution.T, np.float32)
        self.classes_ = targets.classes
        return self

    def decision_function(self, X: ArrayLike) -> Scores:
        """Compute the decision values.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The vectors to classify.

        Returns
        -------
        array of shape (n, n_classes)
            For two classes the shape is (n,), and a positive value means the second.
        """
        check_is_fitted(self)
        vectors = as_matrix("vectors", X)
        check_feature_count(self, vectors, self.n_features_in_)
        scores = np.empty((len(vectors), len(self.dual_coef_)))
        map_rows(self._score_batch, vectors, scores, min_size=64, max_size=64)
        return as_decisions(scores + self.intercept_)

    def _add_normal_equations(
        self, vectors: Floats, targets: Scores, weights: SampleWeights | None, system: Scores
    ) -> Scores:
        """Add KᵀSK to the upper triangle of `system`; return KᵀS `targets`. S = diag(weights)."""
        right_hand_side = np.zeros((len(system), targets.shape[1]))
        with open_progress_bar("Training the classifier", len(vectors)) as advance:
            for start in range(0, len(vectors), _BLOCK_ROWS):
                rows = slice(start, start + _BLOCK_ROWS)
                kernel_block = self._compute_kernel_matrix(vectors[rows])
                target_block = targets[rows]
                if weights is not None:
                    row_scales = np.sqrt(weights[rows, None])
                    kernel_block *= row_scales
                    target_block = target_block * row_scales
                right_hand_side += kernel_block.T @ target_block
                add_gram(kernel_block, system)
                advance(len(kernel_block))
        return right_hand_side

    def _compute_kernel_matrix(self, vectors: Floats) -> Scores:
        out = np.empty((len(vectors), len(self.landmarks_)))
        return map_rows(self._compute_kernel_batch, vectors, out, min_size=64, max_size=64)

    def _standardise_vectors(self, vectors: Floats) -> Floats:
        standardised: Floats = (vectors - self.mean_) * np.float32(self.scale_)
        return standardised

    def _compute_kernel_batch(self, vectors: Floats) -> Floats:
        vectors = self._standardise_vectors(vectors)
        doubled_products = project_rows(2 * vectors, self.landmarks_)
        exponents: Floats = doubled_products - _get_cached_squared_norms(self.landmarks_)
        exponents -= _compute_squared_norms(vectors)[:, None]
        exponents.clip(_MIN_EXPONENT, 0, out=exponents)
        return np.exp(exponents, out=exponents)

    def _score_batch(self, vectors: Floats) -> Floats:
        return project_rows(self._compute_kernel_batch(vectors), self.dual_coef_)


def _compute_total_variance(vectors: Floats, weights: SampleWeights | None) -> float:
    if weights is None:
        return float(vectors.var(axis=0, dtype=float).sum())
    deviations = vectors - np.average(vectors, axis=0, weights=weights)
    return float(np.average(np.square(deviations).sum(axis=1), weights=weights))
