"""Trains and tests models on each split of an evaluation protocol."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from statistics import fmean, pstdev, stdev
from typing import Any, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_regressor

from orderless._runtime.arrays import encode_labels
from orderless._runtime.errors import DataError, SettingError
from orderless.encoding.bad_images import report_all_bad_images
from orderless.evaluation.image_counts import ImageCounts, count_images, exclude_test_groups
from orderless.evaluation.metrics import (
    Metrics,
    compute_calibration_error,
    compute_equal_error_rate,
)
from orderless.evaluation.outcomes import (
    ImageModel,
    Outcomes,
    SplitScores,
    collect_outcomes,
    predict_scores,
)
from orderless.evaluation.protocol import SplitSource, fit_splits, list_splits, log_excluded_images
from orderless.evaluation.regression import (
    RegressionEvaluation,
    RegressionModel,
    compare_regressors,
)
from orderless.evaluation.splits import Indices, Split
from orderless.io.images.batches import as_image_list, get_image_name
from orderless.models.classifier import Label
from orderless.models.copy_groups import (
    Grouping,
    TooFewGroupsError,
    is_copy_detection_disabled,
)
from orderless.stages.classifiers.decisions import to_class_scores
from orderless.stages.classifiers.targets import as_numeric_targets
from orderless.stages.protocols import ImageInput, Stage

type AnyEvaluation = Evaluation | RegressionEvaluation


@dataclass(frozen=True)
class Evaluation:
    """The test results of one model. Accuracies and error rates are fractions from 0 to 1.

    Attributes
    ----------
    accuracy : float
        The fraction of correct predictions, averaged over the splits.
    mean_class_accuracy : float
        The mean of `split_accuracies`.
    mean_rank : float
        The rank of the true class among the scores, from 1, averaged over images and then splits.
    equal_error_rate : float or None
        That of the ROC curve, averaged over the splits that test both of exactly two classes.
    calibration_error : float or None
        The mean difference between probability and accuracy, if the model has probabilities.
    std_over_splits : float or None
        The sample standard deviation of `split_accuracies`; None for one split.
    std_over_classes : float
        The population standard deviation of `class_accuracies`.
    split_accuracies : list of n_splits float
        The mean class accuracy of each split.
    classes : list of n_classes labels
        The sorted labels.
    class_accuracies : list of n_classes float or None
        The accuracy of each class over all splits; None for a class without test images.
    class_precisions : list of n_classes float or None
        The fraction of each class's predictions that are correct; None if it was never predicted.
    class_recalls : list of n_classes float or None
        The fraction of each class's test images that are predicted as it: `class_accuracies`.
    confusion_matrix : list of shape (n_classes, n_classes)
        A row for each true class and a column for each predicted class, summed over the splits.
    counts : ImageCounts
        The numbers of `images`, `groups`, `copy_groups`, `images_in_copy_groups` and
        `conflicting_copy_groups`, and of the training images that were excluded:
        `excluded_copies` and `excluded_by_group`.
    outcomes : Outcomes
        The individual predictions and the model of the first split, for reports and plots.
    """

    accuracy: float
    mean_class_accuracy: float
    mean_rank: float
    equal_error_rate: float | None
    calibration_error: float | None
    std_over_splits: float | None
    std_over_classes: float
    split_accuracies: list[float]
    classes: list[Label]
    class_accuracies: list[float | None]
    class_precisions: list[float | None]
    class_recalls: list[float | None]
    confusion_matrix: list[list[int]]
    counts: ImageCounts
    outcomes: Outcomes = field(repr=False, compare=False)

    def figures(self) -> dict[str, Any]:
        """Convert the results to values that JSON can represent.

        Returns
        -------
        dict
            Every attribute except `outcomes`, by name.
        """
        values = {name: value for name, value in vars(self).items() if name != "outcomes"}
        return values | {"counts": asdict(self.counts)}


@overload
def evaluate(
    model: ImageModel,
    images: Iterable[ImageInput],
    labels: ArrayLike,
    splits: SplitSource,
    groups: ArrayLike | None = None,
    *,
    detect_copies: bool | None = None,
) -> Evaluation: ...
@overload
def evaluate(
    model: RegressionModel,
    images: Iterable[ImageInput],
    labels: ArrayLike,
    splits: SplitSource,
    groups: ArrayLike | None = None,
    *,
    detect_copies: bool | None = None,
) -> RegressionEvaluation: ...
def evaluate(
    model: ImageModel | RegressionModel,
    images: Iterable[ImageInput],
    labels: ArrayLike,
    splits: SplitSource,
    groups: ArrayLike | None = None,
    *,
    detect_copies: bool | None = None,
) -> AnyEvaluation:
    """Fit a clone of a model, including its vocabulary, on each split, and test it.

    A training image that is a copy of a test image, or in its group, is excluded from training.

    Parameters
    ----------
    model : estimator
        A model that takes images and has `decision_function`, or a regressor. It is not modified.
    images : iterable of n images
        Paths, arrays, PIL images or `LocalFeatures`.
    labels : array of shape (n,)
        The class or the numeric target of each image.
    splits : iterable of (array, array), or callable
        The training indices and test indices of each split. A function is called with `groups=`,
        in which copies are merged too, so that no training image need be excluded.
    groups : array of shape (n,), optional
        Images of one group stay on one side of every split, including those inside the model.
    detect_copies : bool, optional
        Whether copies of an image are detected, once, and merged with `groups`. By default they
        are, unless the model has `detect_copies=False`.

    Returns
    -------
    Evaluation or RegressionEvaluation
        The metrics over all splits.
    """
    models = {"": cast(ImageModel, model)}
    return compare(models, images, labels, splits, groups, detect_copies=detect_copies)[""]


@overload
def compare(
    models: Mapping[str, ImageModel],
    images: Iterable[ImageInput],
    labels: ArrayLike,
    splits: SplitSource,
    groups: ArrayLike | None = None,
    *,
    detect_copies: bool | None = None,
) -> dict[str, Evaluation]: ...
@overload
def compare(
    models: Mapping[str, RegressionModel],
    images: Iterable[ImageInput],
    labels: ArrayLike,
    splits: SplitSource,
    groups: ArrayLike | None = None,
    *,
    detect_copies: bool | None = None,
) -> dict[str, RegressionEvaluation]: ...
def compare(
    models: Mapping[str, ImageModel | RegressionModel],
    images: Iterable[ImageInput],
    labels: ArrayLike,
    splits: SplitSource,
    groups: ArrayLike | None = None,
    *,
    detect_copies: bool | None = None,
) -> Mapping[str, AnyEvaluation]:
    """Evaluate several models on the same splits.

    Parameters
    ----------
    models : dict of str to estimator
        The models, by name. They are not modified.
    images : iterable of n images
        Paths, arrays, PIL images or `LocalFeatures`.
    labels : array of shape (n,)
        The class or the numeric target of each image.
    splits : iterable of (array, array), or callable
        The splits, or a function of `groups`, as in `evaluate`.
    groups : array of shape (n,), optional
        Images of one group stay on one side of every split, including those inside a model.
    detect_copies : bool, optional
        Whether copies of an image are detected, once, and merged with `groups`. By default they
        are, unless every model has `detect_copies=False`.

    Returns
    -------
    dict of str to Evaluation or RegressionEvaluation
        The result of each model, by name.
    """
    images = as_image_list(images)
    if detect_copies is None:
        detect_copies = not all(map(is_copy_detection_disabled, models.values()))
    if _are_regressors(models.values()):
        targets = as_numeric_targets(labels, len(images))
        grouping = Grouping.from_images(images, groups, detect_copies=detect_copies)
        regressors = cast(Mapping[str, RegressionModel], models)
        return compare_regressors(regressors, images, targets, splits, grouping)
    classes, y_true = encode_labels(labels, len(images))
    grouping = Grouping.from_images(images, groups, detect_copies=detect_copies)
    with grouping.report_copies_as_cause():
        splits = list_splits(splits, grouping)
        _check_splits(splits, classes, y_true)
        counts = count_images(grouping, y_true, splits)
        splits = [exclude_test_groups(split, grouping.merged_groups) for split in splits]
        if missing_classes := _find_untrained_classes(splits, classes, y_true):
            raise TooFewGroupsError(
                f"every training image of the classes {missing_classes} is in a test image's group"
            )
    log_excluded_images(counts)
    with report_all_bad_images(images, next(iter(models.values()), None)):
        return {
            name: _evaluate_model(model, images, classes, y_true, grouping, splits, counts)
            for name, model in cast(Mapping[str, ImageModel], models).items()
        }


def to_named_results[Result: AnyEvaluation](
    results: Result | Mapping[str, Result],
) -> Mapping[str, Result]:
    """Return the result of `evaluate` or of `compare` in the form of the latter."""
    return results if isinstance(results, Mapping) else {"model": results}


def have_same_images(results: Iterable[AnyEvaluation]) -> bool:
    """Return whether all `results` have the same image paths, labels and counts."""
    keys = set()
    for result in results:
        image_names = tuple(map(get_image_name, result.outcomes.images))
        labels = (
            result.outcomes.image_classes
            if isinstance(result, Evaluation)
            else result.outcomes.targets
        )
        keys.add((image_names, labels.tobytes(), result.counts))
    return len(keys) == 1


def _are_regressors(models: Iterable[Stage]) -> bool:
    """Return whether all `models` are regressors. Raise `SettingError` if only some are."""
    flags = {isinstance(model, BaseEstimator) and is_regressor(model) for model in models}
    if len(flags) > 1:
        raise SettingError("models must be all classifiers or all regressors")
    return any(flags)


def _check_splits(splits: list[Split], classes: NDArray[Any], y_true: Indices) -> None:
    """Raise `DataError` unless every split trains on every class."""
    if missing_classes := _find_untrained_classes(splits, classes, y_true):
        raise DataError(f"these classes have no training images: {missing_classes}")


def _find_untrained_classes(
    splits: list[Split], classes: NDArray[Any], y_true: Indices
) -> list[Label]:
    """Return the classes that have no training image in at least one of `splits`."""
    missing_indices = [np.setdiff1d(y_true, y_true[train]) for train, _ in splits]
    labels: list[Label] = classes[np.unique(np.concatenate(missing_indices))].tolist()
    return labels


def _evaluate_model(
    model: ImageModel,
    images: list[ImageInput],
    classes: NDArray[Any],
    y_true: Indices,
    grouping: Grouping,
    splits: list[Split],
    counts: ImageCounts,
) -> Evaluation:
    """Fit and test a clone of `model` on each split. Only the first fitted clone is retained."""
    split_scores: list[SplitScores] = []
    split_metrics = []
    equal_error_rates = []
    for split_model, test in fit_splits(model, images, classes[y_true], grouping, splits):
        if not split_scores:
            first_model = split_model
        scores = predict_scores(split_model, images, test)
        split_scores.append(scores)
        decisions = scores.decisions
        split_metrics.append(Metrics.from_scores(to_class_scores(decisions), y_true[test]))
        if len(classes) == len(set(y_true[test])) == 2:
            equal_error_rates.append(compute_equal_error_rate(decisions, y_true[test] == 1))
    outcomes = collect_outcomes(images, y_true, grouping, first_model, split_scores)
    return _aggregate_metrics(classes.tolist(), split_metrics, equal_error_rates, counts, outcomes)


def _aggregate_metrics(
    classes: list[Label],
    split_metrics: list[Metrics],
    equal_error_rates: list[float],
    counts: ImageCounts,
    outcomes: Outcomes,
) -> Evaluation:
    """Combine the metrics of all splits into one `Evaluation`."""
    confusion_matrix = np.sum([metrics.confusion_matrix for metrics in split_metrics], axis=0)
    mean_rank = fmean(metrics.mean_rank for metrics in split_metrics)
    pooled_metrics = Metrics(confusion_matrix, mean_rank)
    class_accuracies = pooled_metrics.class_accuracies
    class_precisions = pooled_metrics.class_precisions
    class_recalls = [class_accuracies.get(index) for index in range(len(classes))]
    split_accuracies = [metrics.mean_class_accuracy for metrics in split_metrics]
    calibration_error = None
    if outcomes.probabilities is not None:
        is_correct = outcomes.y_pred == outcomes.y_true
        calibration_error = compute_calibration_error(
            outcomes.probabilities, is_correct, outcomes.y_true
        )
    return Evaluation(
        accuracy=fmean(metrics.accuracy for metrics in split_metrics),
        mean_class_accuracy=fmean(split_accuracies),
        mean_rank=mean_rank,
        equal_error_rate=fmean(equal_error_rates) if equal_error_rates else None,
        calibration_error=calibration_error,
        std_over_splits=stdev(split_accuracies) if len(split_accuracies) > 1 else None,
        std_over_classes=pstdev(class_accuracies.values()),
        split_accuracies=split_accuracies,
        classes=classes,
        class_accuracies=list(class_recalls),
        class_precisions=[class_precisions.get(index) for index in range(len(classes))],
        class_recalls=class_recalls,
        confusion_matrix=confusion_matrix.tolist(),
        counts=counts,
        outcomes=outcomes,
    )
