"""Ridge regression on a numeric target, with conformal prediction intervals.

As in `CalibratedRidge`, leave-one-group-out predictions have a closed form. They select the
penalty and rescale the weights, and a quantile of their absolute errors is the interval's radius.
"""

import math
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted
lazy from scipy.special import stdtrit

from orderless._numerics.grouping import group_equal_arrays, merge_groups
from orderless._numerics.projection import project_rows
from orderless._runtime.arrays import Floats, as_matrix, check_feature_count
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_choice, check_number, make_rng
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.held_out import Indices, ValidationTask
from orderless.stages.classifiers.ridge_fitting import RidgeSolution, check_penalty, fit_ridge
from orderless.stages.classifiers.targets import as_numeric_targets

_MAX_COVERAGE = 0.999
_CALIBRATION_PARAMETER_COUNT = 2
_LOGARITHM_PENALTY_NATS = 3.0
_MAX_LOGARITHM = 300.0


class _TargetFit(NamedTuple):
    """A fit to the targets or to their logarithms. `solution` and `errors` are in those units."""

    solution: RidgeSolution
    is_logarithm: bool
    errors: Scores
    """The absolute held-out errors."""
    loss: float
    """The Gaussian negative log-likelihood of the held-out targets, up to a constant."""


class RidgeRegressor(RegressorMixin, BaseEstimator):
    """Predicts a number from a vector, with an interval from held-out errors.

    Parameters
    ----------
    penalty : float or "auto"
        The L2 penalty, as in `CalibratedRidge`. "auto" selects it by held-out squared error.
    coverage : float
        The probability that the interval of a new sample contains its true value.
    log_target : bool or "auto"
        Fit the logarithm of the target, so that intervals are proportional to the prediction.
        "auto" does so if all targets are positive and it improves their held-out likelihood.
    random_state : int or None
        Seeds the choice of validation samples, if there are more than 3,200.

    Attributes
    ----------
    coef_ : array of shape (1, n_features)
        The weights.
    intercept_ : float
        The intercept.
    penalty_, log_target_ : float and bool
        The values that were given or selected.
    held_out_r2_, held_out_error_ : float or None
        The leave-one-group-out R² and mean absolute error, or None if there is a single group.
    interval_radius_ : float or None
        The interval is the prediction, or its logarithm, ± this; None if there is a single group.

    Examples
    --------
    >>> X = np.random.default_rng(0).random((40, 2))
    >>> RidgeRegressor().fit(X, 10 * X[:, 0]).predict([[0.5, 0.9]]).round(1)
    array([5.])
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        penalty: float | Literal["auto"] = "auto",
        coverage: float = 0.9,
        log_target: bool | Literal["auto"] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.penalty = penalty
        self.coverage = coverage
        self.log_target = log_target
        self.random_state = random_state

    def check_fit(self, n_images: int, length: int = 0) -> None:
        """Validate the parameters and the size of the training set, before it is encoded.

        Parameters
        ----------
        n_images : int
            The number of training samples.
        length : int
            The number of features, or 0 if it is not known yet.
        """
        check_number("coverage", self.coverage, max_value=_MAX_COVERAGE)
        check_choice("log_target", self.log_target, ("auto", True, False))
        check_penalty(self.penalty)
        if n_images < 2:
            raise DataError(f"regression needs at least 2 samples, but got n_samples={n_images}")

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Select the penalty, fit the weights and measure the held-out errors.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The training vectors.
        y : array of shape (n,)
            The targets.
        groups : array of shape (n,), optional
            Rows of one group are held out together, and so are equal rows.

        Returns
        -------
        RidgeRegressor
            The regressor itself.
        """
        vectors = as_matrix("vectors", X, writable=False)
        self.check_fit(*vectors.shape)
        values = as_numeric_targets(y, len(vectors))
        groups = merge_groups(group_equal_arrays(vectors), groups)
        if self.log_target not in ("auto", False) and values.min() <= 0:
            raise DataError(f"log_target needs positive targets; got minimum {values.min():g}")
        choices = [False, True] if self.log_target == "auto" else [bool(self.log_target)]
        fits = [
            self._fit_target(vectors, values, groups, is_logarithm=choice)
            for choice in choices
            if not choice or values.min() > 0
        ]
        fit = min(fits, key=lambda fit: fit.loss + _LOGARITHM_PENALTY_NATS * fit.is_logarithm)
        self.n_features_in_ = vectors.shape[1]
        self.log_target_ = fit.is_logarithm
        self.coef_ = fit.solution.coef
        self.intercept_ = float(fit.solution.intercept[0])
        self.penalty_ = fit.solution.penalty
        self.held_out_r2_ = self.held_out_error_ = self.interval_radius_ = None
        if len(rows := fit.solution.held_out_rows):
            errors = self._to_values(fit.solution.held_out_outputs[:, 0]) - values[rows]
            self.held_out_error_ = float(abs(errors).mean())
            self.held_out_r2_ = float(1 - np.square(errors).mean() / (values[rows].var() or 1))
            group_count = len(np.unique(groups[rows]))
            self.interval_radius_ = compute_interval_radius(fit.errors, group_count, self.coverage)
        return self

    def predict(self, X: ArrayLike) -> Scores:
        """Predict the targets.

        Parameters
        ----------
        X : array of shape (n, n_features)
            The vectors.

        Returns
        -------
        array of shape (n,)
            The predicted values.
        """
        check_is_fitted(self)
        vectors = as_matrix("vectors", X)
        check_feature_count(self, vectors, self.n_features_in_)
        products: Scores = project_rows(vectors, self.coef_)[:, 0].astype(float)
        return self._to_values(products + self.intercept_)

    def compute_interval(self, value: float) -> tuple[float, float] | None:
        """Compute the prediction interval.

        Parameters
        ----------
        value : float
            A result of `predict`.

        Returns
        -------
        tuple of two float, or None
            The lower and upper limit; None if the training set had a single group.
        """
        if self.interval_radius_ is None:
            return None
        centre = math.log(value) if self.log_target_ else value
        lower, upper = self._to_values(centre + np.array([-1, 1]) * self.interval_radius_).tolist()
        return lower, upper

    def _fit_target(
        self, vectors: Floats, values: Scores, groups: Indices, *, is_logarithm: bool
    ) -> _TargetFit:
        targets = np.log(values) if is_logarithm else values
        task = ValidationTask.from_values(targets, groups)
        solution = fit_ridge(vectors, task, self.penalty, make_rng(self.random_state))
        mean = targets.mean()
        scale = targets.std()
        solution = solution._replace(
            coef=solution.coef * np.float32(scale),
            intercept=mean + scale * solution.intercept,
            held_out_outputs=mean + scale * solution.held_out_outputs,
        )
        held_out_targets = targets[solution.held_out_rows]
        errors = abs(solution.held_out_outputs[:, 0] - held_out_targets)
        loss = 0.0
        if errors.any():
            log_jacobian = held_out_targets.sum() if is_logarithm else 0
            loss = len(errors) * math.log(np.square(errors).mean()) / 2 + log_jacobian
        return _TargetFit(solution, is_logarithm, errors, loss)

    def _to_values(self, outputs: Scores) -> Scores:
        return (
            np.exp(outputs.clip(-_MAX_LOGARITHM, _MAX_LOGARITHM)) if self.log_target_ else outputs
        )


def compute_interval_radius(errors: Scores, group_count: int, coverage: float) -> float:
    """Return the conformal quantile of the absolute held-out `errors` of `group_count` groups.

    Errors within a group are dependent, so the finite-sample correction counts groups. With too
    few groups for that quantile, it is at least the Student's t limit of normal errors.
    """
    level = coverage * (group_count + 1) / group_count
    # The calibration's slope and offset were fitted to these errors, which makes them smaller.
    degrees_of_freedom = max(group_count - _CALIBRATION_PARAMETER_COUNT, 1)
    errors = errors * math.sqrt(group_count / degrees_of_freedom)
    if level <= 1:
        return float(np.quantile(errors, level, method="inverted_cdf"))
    t_value = stdtrit(degrees_of_freedom, (1 + coverage) / 2)
    return float(max(errors.max(), t_value * np.sqrt(np.square(errors).mean())))
