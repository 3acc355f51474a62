"""Trains and tests regressors on each split of an evaluation protocol."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from orderless.encoding.bad_images import report_all_bad_images
from orderless.evaluation.image_counts import ImageCounts, count_images, exclude_test_groups
from orderless.evaluation.protocol import SplitSource, fit_splits, list_splits, log_excluded_images
from orderless.evaluation.splits import Indices, Split
from orderless.io.images.batches import unwrap_results
from orderless.models.copy_groups import Grouping, TooFewGroupsError
from orderless.models.regressor import ImageRegressor, NumericPrediction
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.protocols import ImageInput, Stage


class RegressionModel(Stage, Protocol):
    """Images → numbers, such as an `ImageRegressor` or a `Pipeline` that ends in a regressor."""

    def fit(self, images: list[ImageInput], targets: ArrayLike, /) -> Self:
        """Learn from one target for each image. It may also take `groups`."""

    def predict(self, images: list[ImageInput], /) -> Scores:
        """Return shape (n,)."""


@dataclass(frozen=True, eq=False)
class RegressionOutcomes:
    """The predictions of all splits, concatenated.

    Each field from `image_indices` on has one item for each prediction.
    """

    images: list[ImageInput]
    """All the images of the evaluation."""
    targets: Scores
    """The target of each of `images`."""
    grouping: Grouping
    model: RegressionModel
    """The fitted model of the first split."""
    image_indices: Indices
    split_indices: Indices
    predictions: list[NumericPrediction]

    @property
    def y_true(self) -> Scores:
        """The true value of each prediction."""
        return self.targets[self.image_indices]

    @property
    def y_pred(self) -> Scores:
        """The predicted values."""
        return np.array([prediction.value for prediction in self.predictions])

    @property
    def intervals(self) -> Scores | None:
        """The lower and upper limits, of shape (2, n), or None unless each prediction has them."""
        limits = np.array([(item.lower, item.upper) for item in self.predictions], float).T
        return None if np.isnan(limits).any() else limits


@dataclass(frozen=True)
class RegressionEvaluation:
    """The test results of one regressor, over the pooled predictions of all splits.

    Attributes
    ----------
    r2 : float or None
        1 − the mean squared error / the variance of the tested targets; None if they are constant.
    mean_absolute_error : float
        In the units of the target.
    root_mean_squared_error : float
        In the same units.
    interval_coverage : float or None
        The fraction of the prediction intervals that contain the true value, if there are any.
    mean_interval_width : float or None
        Their mean width.
    split_errors : list of n_splits float
        The mean absolute error of each split.
    counts : ImageCounts
        As in `Evaluation`.
    outcomes : RegressionOutcomes
        The individual predictions and the model of the first split, for reports and plots.
    """

    r2: float | None
    mean_absolute_error: float
    root_mean_squared_error: float
    interval_coverage: float | None
    mean_interval_width: float | None
    split_errors: list[float]
    counts: ImageCounts
    outcomes: RegressionOutcomes = field(repr=False, compare=False)

    def figures(self) -> dict[str, Any]:
        """Convert the results to values that JSON can represent.

        Returns
        -------
        dict
            Every attribute except `outcomes`, by name.
        """
        values = {name: value for name, value in vars(self).items() if name != "outcomes"}
        return values | {"counts": asdict(self.counts)}


def compare_regressors(
    models: Mapping[str, RegressionModel],
    images: list[ImageInput],
    targets: Scores,
    split_source: SplitSource,
    grouping: Grouping,
) -> dict[str, RegressionEvaluation]:
    """Return the result of `compare` for regressors."""
    with grouping.report_copies_as_cause():
        splits = list_splits(split_source, grouping)
        counts = count_images(grouping, np.unique(targets, return_inverse=True)[1], splits)
        splits = [exclude_test_groups(split, grouping.merged_groups) for split in splits]
        if any(len(np.unique(targets[train])) < 2 for train, _ in splits):
            raise TooFewGroupsError(
                "a split has fewer than two distinct targets outside the groups of its test images"
            )
    log_excluded_images(counts)
    with report_all_bad_images(images, next(iter(models.values()))):
        return {
            name: _compute_metrics(
                _predict_splits(model, images, targets, grouping, splits), counts
            )
            for name, model in models.items()
        }


def _predict_splits(
    model: RegressionModel,
    images: list[ImageInput],
    targets: Scores,
    grouping: Grouping,
    splits: list[Split],
) -> RegressionOutcomes:
    """Fit and test a clone of `model` on each split. Only the first fitted clone is retained."""
    predictions: list[NumericPrediction] = []
    for split_model, test in fit_splits(model, images, targets, grouping, splits):
        if not predictions:
            first_model = split_model
        test_images = [images[index] for index in test]
        if isinstance(split_model, ImageRegressor):
            predictions += unwrap_results(split_model.predict_each(test_images))
        else:
            values = np.ravel(split_model.predict(test_images)).tolist()
            predictions += map(NumericPrediction, values)
    return RegressionOutcomes(
        images=images,
        targets=targets,
        grouping=grouping,
        model=first_model,
        image_indices=np.concatenate([test for _, test in splits]),
        split_indices=np.repeat(np.arange(len(splits)), [len(test) for _, test in splits]),
        predictions=predictions,
    )


def _compute_metrics(outcomes: RegressionOutcomes, counts: ImageCounts) -> RegressionEvaluation:
    y_true = outcomes.y_true
    errors = abs(outcomes.y_pred - y_true)
    mean_squared_error = np.square(errors).mean()
    coverage = width = None
    if (intervals := outcomes.intervals) is not None:
        lower, upper = intervals
        coverage = float(np.mean((lower <= y_true) & (y_true <= upper)))
        width = float(np.mean(upper - lower))
    split_sums = np.bincount(outcomes.split_indices, errors)
    return RegressionEvaluation(
        r2=float(1 - mean_squared_error / y_true.var()) if np.ptp(y_true) else None,
        mean_absolute_error=float(errors.mean()),
        root_mean_squared_error=float(np.sqrt(mean_squared_error)),
        interval_coverage=coverage,
        mean_interval_width=width,
        split_errors=(split_sums / np.bincount(outcomes.split_indices)).tolist(),
        counts=counts,
        outcomes=outcomes,
    )
