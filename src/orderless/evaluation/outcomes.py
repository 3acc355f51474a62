"""Collects the individual predictions of an evaluation."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from orderless.evaluation.splits import Indices
from orderless.models.classifier import ImageClassifier
from orderless.models.copy_groups import Grouping
from orderless.stages.classifiers.decisions import Scores, to_class_scores
from orderless.stages.protocols import CalibratedClassifier, ImageInput, Stage


class ImageModel(Stage, Protocol):
    """Images → decision values, such as an `ImageClassifier` or a `Pipeline`."""

    def fit(self, images: list[ImageInput], labels: ArrayLike, /) -> Self:
        """Learn from one label for each image. It may also take `groups`."""

    def decision_function(self, images: list[ImageInput], /) -> Scores:
        """Return shape (n, n_classes); for two classes (n,), positive for the second."""


class SplitScores(NamedTuple):
    """The outputs of one split's model. Each array has a row for each test image."""

    image_indices: Indices
    decisions: Scores
    probabilities: Scores | None


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The predictions of all splits, concatenated.

    Each array from `image_indices` on has one value for each prediction.
    """

    images: list[ImageInput]
    """All the images of the evaluation."""
    image_classes: Indices
    """The index of the true class of each of `images`."""
    grouping: Grouping
    """The groups of `images`."""
    model: ImageModel
    """The fitted model of the first split."""
    first_split_size: int
    """The number of predictions that `model` made."""
    image_indices: Indices
    """The index of the test image in `images`."""
    split_indices: Indices
    """The index of the split."""
    y_true: Indices
    """The index of the true class."""
    y_pred: Indices
    """The index of the predicted class."""
    margins: Scores
    """The score of the true class minus the highest score of another class."""
    probabilities: Scores | None
    """The probability of the predicted class, if the model has probabilities."""
    true_probabilities: Scores | None
    """The probability of the true class, likewise."""


def predict_scores(model: ImageModel, images: list[ImageInput], test: Indices) -> SplitScores:
    """Return the outputs of the fitted `model` for the images at the indices `test`."""
    test_images = [images[index] for index in test]
    if isinstance(model, ImageClassifier) and hasattr(model, "predict_proba"):
        return SplitScores(test, *model.predict_decisions_and_probabilities(test_images))
    decisions = model.decision_function(test_images)
    probabilities = None
    if isinstance(model, CalibratedClassifier):  # This avoids encoding the images again.
        probabilities = model.compute_probabilities(decisions)
    elif hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(test_images)
    return SplitScores(test, decisions, probabilities)


def collect_outcomes(
    images: list[ImageInput],
    image_classes: Indices,
    grouping: Grouping,
    first_model: ImageModel,
    split_scores: list[SplitScores],
) -> Outcomes:
    """Concatenate `split_scores`, and compare them with the true classes."""
    split_sizes = [len(split.image_indices) for split in split_scores]
    image_indices = np.concatenate([split.image_indices for split in split_scores])
    scores = to_class_scores(np.concatenate([split.decisions for split in split_scores]))
    y_true = image_classes[image_indices]
    y_pred = scores.argmax(axis=1)
    is_true_class = np.arange(scores.shape[1]) == y_true[:, None]
    max_other_scores = np.where(is_true_class, -np.inf, scores).max(axis=1)

    probabilities = true_probabilities = None
    tables = [split.probabilities for split in split_scores if split.probabilities is not None]
    if len(tables) == len(split_scores):
        class_probabilities = np.concatenate(tables)
        probabilities = class_probabilities[np.arange(len(y_pred)), y_pred]
        true_probabilities = class_probabilities[is_true_class]
    return Outcomes(
        images=images,
        image_classes=image_classes,
        grouping=grouping,
        model=first_model,
        first_split_size=split_sizes[0],
        image_indices=image_indices,
        split_indices=np.repeat(np.arange(len(split_sizes)), split_sizes),
        y_true=y_true,
        y_pred=y_pred,
        margins=scores[is_true_class] - max_other_scores,
        probabilities=probabilities,
        true_probabilities=true_probabilities,
    )
