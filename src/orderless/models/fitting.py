"""The steps of training that `ImageClassifier` and `ImageRegressor` share."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.frozen import FrozenEstimator

from orderless._runtime.arrays import check_memory
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_number
from orderless.encoding.image_encoder import ImageEncoder
from orderless.encoding.protocols import Encoder
from orderless.encoding.significance_maps import SignificanceMaps
from orderless.models.copy_groups import Grouping, suspend_copy_detection
from orderless.stages.base import list_nested_stages
from orderless.stages.classifiers.novelty import MAX_NOVEL_FRACTION, NoveltyDetector
from orderless.stages.classifiers.summary_distance import Blocks
from orderless.stages.cooccurrence.classifier import GroupClassifier
from orderless.stages.protocols import ImageInput, SizeLimitedClassifier, Stage
lazy from orderless.models.adaptive_encoder import AdaptiveEncoder
lazy from orderless.stages.coding.residual import FisherCoder
lazy from orderless.stages.pooling.pyramid import SpatialPyramid

_VOCABULARY_BIAS_WEIGHT = 0.5
"""Power normalisation and pooling by region can halve the bias, and removing more is unsafe."""


def has_inner_split(*estimators: Stage) -> bool:
    """Return whether any stage of `estimators` validates on part of its training set."""
    return any(_has_own_split(stage) for item in estimators for stage in list_nested_stages(item))


def check_training_size(predictor: Stage, image_count: int, length: int) -> None:
    """Raise what `predictor.fit` would for its input size; `length` is 0 while it is unknown."""
    if isinstance(predictor, SizeLimitedClassifier):
        predictor.check_fit(image_count, length)
    check_memory(image_count, length)


def check_novel_fraction(novel_fraction: float) -> None:
    """Raise `SettingError` unless `novel_fraction` is 0 or valid for `NoveltyDetector`."""
    check_number("novel_fraction", novel_fraction, allow_zero=True, max_value=MAX_NOVEL_FRACTION)


def fit_encoder(
    encoder: Encoder,
    images: list[ImageInput],
    labels: ArrayLike,
    groups: ArrayLike | None,
    predictor: Stage,
) -> NDArray[Any]:
    """Fit `encoder`, and return the outputs of `images`, unless `predictor` refuses their size."""
    with suspend_copy_detection(encoder):
        images = encoder.begin_fit(images, labels, groups)
    check_training_size(predictor, len(images), math.prod(encoder.output_shape_))
    vectors = encoder.finish_fit(images)
    if not any(vector.any() for vector in vectors):
        raise DataError(
            "every training image has the zero vector: there are no features, "
            "or a threshold or alpha is too high (pixels run from 0 to 1)"
        )
    return vectors


def fit_novelty_detector(
    encoder: Encoder,
    images: list[ImageInput],
    vectors: NDArray[Any],
    class_indices: NDArray[np.intp],
    grouping: Grouping,
    *,
    novel_fraction: float,
    detect_copies: bool,
) -> NoveltyDetector | None:
    """Return the detector for `vectors`; None if it is disabled or has too few images.

    If `grouping` has no copy groups yet, they are detected among the references only.
    """
    if not novel_fraction:
        return None
    detector = NoveltyDetector(novel_fraction)
    rows = detector.sample_rows(class_indices)
    groups = grouping.merged_groups[rows]
    if detect_copies and grouping.copy_groups is None:
        references = [images[row] for row in rows]
        groups = Grouping.from_images(references, groups, detect_copies=True).merged_groups
    bias_weight = 0.0 if _has_given_vocabulary(encoder) else _VOCABULARY_BIAS_WEIGHT
    sample = vectors[rows] if len(rows) < len(vectors) else vectors
    detector.fit(
        sample.reshape(len(rows), -1),
        class_indices[rows],
        groups,
        bias_weight=bias_weight * len(rows) / len(vectors),
        blocks=_list_fisher_blocks(encoder),
    )
    return detector if detector.has_threshold_ else None


def _list_fisher_blocks(encoder: Encoder) -> Blocks | None:
    """Return the residual and count matrices of the Fisher channels that have counts, if any."""
    if not isinstance(encoder, ImageEncoder | AdaptiveEncoder):
        return None
    blocks = []
    end = 0
    for channel in encoder.channels_:
        start, end = end, end + channel.length_
        coder = channel.coder_
        is_fisher = isinstance(coder, FisherCoder) and coder.counts
        if is_fisher and isinstance(channel.pooling_, SpatialPyramid):
            word_count, descriptor_width = coder.words_.shape
            row_count = channel.length_ // (2 * descriptor_width + 1)
            blocks.append((start, row_count, 2 * descriptor_width))
            blocks.append((end - row_count, row_count // word_count, word_count))
    return np.array(blocks, np.int64) if blocks else None


def _has_own_split(stage: Stage) -> bool:
    if isinstance(stage, ImageEncoder | SignificanceMaps | GroupClassifier):
        return False  # They take `groups` only to ignore them, or to pass them to a nested stage.
    return has_fit_parameter(stage, "groups") or "cv" in stage.get_params(deep=False)


def _has_given_vocabulary(encoder: Encoder) -> bool:
    parameters = encoder.get_params().values()
    return any(isinstance(value, FrozenEstimator | np.ndarray) for value in parameters)
