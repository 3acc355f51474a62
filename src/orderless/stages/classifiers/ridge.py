"""A linear classifier that selects its regularisation and gives calibrated probabilities.

It is ridge regression on class indicators, whose leave-one-out scores have a closed form. Those
scores select the penalty, and then scale the weights so that decision values are log-probabilities.
"""

import logging
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from orderless._numerics.grouping import group_equal_arrays, merge_groups
from orderless._runtime.arrays import as_matrix
from orderless._runtime.parameters import make_rng
from orderless.stages.classifiers.confidence import compute_margin_quantiles
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.held_out import (
    Indices,
    ValidationTask,
)
from orderless.stages.classifiers.linear import LinearClassifier
from orderless.stages.classifiers.ridge_fitting import check_penalty, fit_ridge
from orderless.stages.classifiers.targets import validate_targets


class CalibratedRidge(LinearClassifier):
    """Ridge regression whose labels and probabilities assume a uniform class prior.

    Parameters
    ----------
    penalty : float or "auto"
        The L2 penalty, in units of the mean squared norm of the vectors. "auto" selects among
        0.003, 0.03, 0.3 and 3 by held-out likelihood, on at most 3,200 samples.
    random_state : int or None
        Seeds the choice of those samples.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted labels.
    coef_ : array of shape (n_classes, n_features)
        The weights; one row for two classes.
    intercept_ : array of shape (n_classes,)
        The intercepts; one value for two classes.
    penalty_ : float
        The selected penalty.
    held_out_accuracy_ : float or None
        The leave-one-group-out mean class accuracy, or None if no sample can be held out.
    margin_quantiles_ : array of shape (n_classes, 2)
        The 10th and 20th percentile of each class's held-out margins, below which
        `ImageClassifier` limits probabilities.

    Examples
    --------
    >>> model = CalibratedRidge().fit([[1, 0], [0.9, 0.1], [0, 1], [0.2, 1]], list("aabb"))
    >>> bool(model.predict_proba([[0.1, 0.9]])[0, 1] > 0.5)
    True
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self, penalty: float | Literal["auto"] = "auto", random_state: int | None = 0
    ) -> None:
        self.penalty = penalty
        self.random_state = random_state

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Validate the parameters, before the training set is encoded. Any size is accepted.

        Parameters
        ----------
        n_images : int
            The number of training samples.
        length : int
            The number of features, or 0 if it is not known yet.
        """
        check_penalty(self.penalty)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Select the penalty, fit the weights and calibrate them.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The training vectors.
        y : array of shape (n,)
            Strings or integers, of at least two classes.
        groups : array of shape (n,), optional
            Rows of one group are held out together, and so are equal rows. Vectors do not reveal
            other copies of an image: `ImageClassifier` detects those, and passes them here.
        sample_weight : array of shape (n,), optional
            Non-negative frequencies: an integer weight is equivalent to repeating the row, except
            that weights affect neither the choice of validation samples nor the groups.

        Returns
        -------
        CalibratedRidge
            The classifier itself.
        """
        vectors = as_matrix("vectors", X, writable=False)
        rng = make_rng(self.random_state)
        self.check_fit(*vectors.shape)
        targets = validate_targets(y, len(vectors), sample_weight)
        if groups is not None:
            groups = targets.select_rows(merge_groups(np.arange(len(vectors)), groups))
        vectors = targets.select_rows(vectors)
        groups = merge_groups(group_equal_arrays(vectors), groups)
        task = ValidationTask(
            targets.class_indices, groups, len(targets.classes), targets.sample_weight
        )

        solution = fit_ridge(vectors, task, self.penalty, rng)
        y_true = task.y_true[solution.held_out_rows]
        _log_untested_classes(targets.classes, y_true)
        self.margin_quantiles_ = compute_margin_quantiles(solution.held_out_outputs, y_true)
        self.coef_ = solution.coef
        self.intercept_ = solution.intercept
        self.penalty_ = solution.penalty
        self.held_out_accuracy_ = solution.accuracy
        self.classes_ = targets.classes
        return self

    def predict_proba(self, X: ArrayLike) -> Scores:
        """Compute the class probabilities.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The vectors to classify.

        Returns
        -------
        array of shape (n, n_classes)
            The columns are in the order of `classes_`.
        """
        return self.compute_probabilities(self.decision_function(X))

    @staticmethod
    def compute_probabilities(decisions: Scores) -> Scores:
        """Convert decision values to class probabilities.

        Parameters
        ----------
        decisions : array of shape (n, n_classes) or (n,)
            The result of `decision_function`.

        Returns
        -------
        array of shape (n, n_classes)
            The columns are in the order of `classes_`.
        """
        logits = decisions
        if decisions.ndim == 1:
            logits = np.column_stack([np.zeros_like(decisions), decisions])
        probabilities: Scores = softmax(logits, axis=1)
        return probabilities


def _log_untested_classes(classes: NDArray[np.generic], tested_class_indices: Indices) -> None:
    untested_classes = np.delete(classes, tested_class_indices)
    if len(tested_class_indices) and len(untested_classes):
        logging.getLogger(__name__).warning(
            f"Too few distinct images for cross-validation in classes {untested_classes.tolist()}"
        )
