"""Measures an anomaly detector on a test set of good and defective images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, ImageError
from orderless.evaluation.dataset import Dataset
from orderless.evaluation.defect_datasets import (
    find_good_classes,
    find_ground_truth,
    select_training_indices,
)
from orderless.io.atomic import PathLike
from orderless.io.images.batches import as_image_list, get_image_name, map_images, unwrap_results
from orderless.io.images.masks import Mask
from orderless.io.images.reader import ImageLike, read_image
from orderless.models.anomaly.detector import AnomalyDetector
from orderless.stages.classifiers.decisions import Scores

type Histograms = NDArray[np.intp]

_MAX_REGION_INDEX_VALUE = 32 / 255
"""A mask with no higher value numbers its defects, instead of having soft edges."""
_BIN_COUNT = 2**14
_BINS_PER_UNIT = 1024
"""Pixel scores are counted in bins of asinh(score), so memory does not grow with the test set."""


@dataclass(frozen=True, eq=False)
class DefectEvaluation:
    """The results of `evaluate_defects`. A metric is None if the test set lacks a class for it.

    Attributes
    ----------
    image_auroc : float or None
        The probability that a defective image has a higher score than a good one.
    pixel_auroc : float or None
        The same for the pixels of all images. It needs ground truth.
    false_alarm_rate : float or None
        The fraction of the good images that are labelled anomalous.
    detection_rate : float or None
        The same for the defective images.
    scores : array of shape (n,)
        The score of each image.
    images : list of n images
        The test images.
    labels : array of shape (n,)
        The class of each image.
    is_defective : bool array of shape (n,)
        Whether that class is not a good one.
    """

    image_auroc: float | None
    pixel_auroc: float | None
    false_alarm_rate: float | None
    detection_rate: float | None
    scores: Scores
    images: list[ImageLike]
    labels: NDArray[np.str_]
    is_defective: Mask

    def summarise_classes(self) -> dict[str, dict[str, float | None]]:
        """Compute the results of each class.

        Returns
        -------
        dict
            For each class, the counts "images" and "anomalous", and "image_auroc" against the good
            images, which is None for a good class.
        """
        summaries: dict[str, dict[str, float | None]] = {}
        for label in np.unique(self.labels).tolist():
            is_member = self.labels == label
            subset = is_member | ~self.is_defective
            summaries[label] = {
                "images": int(is_member.sum()),
                "anomalous": int((self.scores[is_member] > 0).sum()),
                "image_auroc": _compute_auroc(self.is_defective[subset], self.scores[subset]),
            }
        return summaries


def evaluate_defects(
    model: AnomalyDetector,
    images: Sequence[ImageLike],
    labels: Sequence[str],
    *,
    good_classes: Collection[str] | None = None,
    ground_truth: Sequence[PathLike | None] | None = None,
) -> DefectEvaluation:
    """Score test images, and compare the results with their classes and masks.

    Parameters
    ----------
    model : AnomalyDetector
        A model that was fitted on other images.
    images : sequence of images
        Paths, arrays or PIL images.
    labels : sequence of str
        The class of each image.
    good_classes : collection of str, optional
        The classes without defects. By default, there must be one named good, normal or ok.
    ground_truth : sequence of paths or None, optional
        For each defective image, a mask of its size that is bright on the defects. A defective
        image without one is excluded from pixel AUROC.

    Returns
    -------
    DefectEvaluation
        The metrics and the scores.
    """
    images = as_image_list(images)
    for name, values in ("labels", labels), ("ground_truth", ground_truth):
        if values is not None and len(values) != len(images):
            raise DataError(f"{name} must have {len(images)} values; got {len(values)}")
    if good_classes is None:
        good_classes = find_good_classes(labels)
    is_defective = np.array([label not in good_classes for label in labels])
    histograms = np.zeros((2, _BIN_COUNT), np.intp)
    if ground_truth is None:
        scores = model.decision_function(images)
    else:
        scores = np.empty(len(images))
        results = map_images(
            partial(_evaluate_image, model, images, is_defective, ground_truth),
            range(len(images)),
            "Scoring images",
        )
        named_results = (
            ImageError(get_image_name(image, result.name), result.cause)
            if isinstance(result, ImageError)
            else result
            for image, result in zip(images, results, strict=True)
        )
        for index, (score, image_histograms) in enumerate(unwrap_results(named_results)):
            scores[index] = score
            histograms += image_histograms
    return DefectEvaluation(
        image_auroc=_compute_auroc(is_defective, scores),
        pixel_auroc=compute_histogram_auroc(histograms),
        false_alarm_rate=_compute_alarm_rate(scores[~is_defective]),
        detection_rate=_compute_alarm_rate(scores[is_defective]),
        scores=scores,
        images=images,
        labels=np.array(labels),
        is_defective=is_defective,
    )


def fit_and_evaluate(
    model: AnomalyDetector, training_set: Dataset, test_set: Dataset
) -> DefectEvaluation:
    """Fit `model`, and evaluate it with the good classes and ground truth that `test_set` has."""
    try:
        good_classes = find_good_classes(test_set.labels, training_set.labels[0])
    except DataError as error:
        raise DataError(f"{test_set.source}: {error}") from None
    ground_truth = find_ground_truth(test_set, good_classes)
    indices = select_training_indices(model, training_set, test_set, good_classes)
    groups = training_set.groups and [training_set.groups[index] for index in indices]
    model.fit([training_set.images[index] for index in indices], groups=groups)
    return evaluate_defects(
        model,
        cast(list[ImageLike], test_set.images),
        test_set.labels,
        good_classes=good_classes,
        ground_truth=ground_truth,
    )


def read_defect_mask(path: PathLike, shape: tuple[int, int]) -> Mask:
    """Return true where the file exceeds half of its maximum, or has a non-zero region index.

    It must have `shape`.
    """
    try:
        values = read_image(path)
    except ImageError as error:
        raise ImageError("image", f"its ground truth {error}") from None
    if values.shape != shape:
        raise ImageError(
            "image",
            f"its ground truth {path} is {values.shape[1]}×{values.shape[0]}, "
            f"but the image is {shape[1]}×{shape[0]}",
        )
    max_value = values.max()
    return np.asarray(values > (0 if max_value <= _MAX_REGION_INDEX_VALUE else max_value / 2))


def count_pixel_scores(defect_map: Floats, is_defect: Mask) -> Histograms:
    """Return the score histograms of the good and the defective pixels, of shape (2, bins).

    A defective pixel without a score gets the lowest, and a good one is not counted.
    """
    is_counted = is_defect | ~np.isnan(defect_map)
    scaled = np.arcsinh(defect_map[is_counted]) * _BINS_PER_UNIT + _BIN_COUNT // 2
    bins = np.fmax(scaled, 0).clip(max=_BIN_COUNT - 1).astype(np.intp)
    bins += _BIN_COUNT * is_defect[is_counted]
    return np.bincount(bins, minlength=2 * _BIN_COUNT).reshape(2, _BIN_COUNT)


def compute_histogram_auroc(histograms: Histograms) -> float | None:
    """Return the AUROC of a sum of results of `count_pixel_scores`, or None if a row is empty."""
    if not histograms.any(axis=1).all():
        return None
    good_fractions, defect_fractions = histograms / histograms.sum(axis=1, keepdims=True)
    return float(defect_fractions @ (good_fractions.cumsum() - good_fractions / 2))


def _evaluate_image(
    model: AnomalyDetector,
    images: Sequence[ImageLike],
    is_defective: Mask,
    ground_truth: Sequence[PathLike | None],
    index: int,
) -> tuple[float, Histograms]:
    prediction, defect_map = model.locate_defects(images[index])
    height, width = defect_map.shape
    mask_path = ground_truth[index]
    if mask_path is not None:
        is_defect = read_defect_mask(mask_path, (height, width))
    elif is_defective[index]:
        return prediction.score, np.zeros((2, _BIN_COUNT), np.intp)
    else:
        is_defect = np.zeros((height, width), bool)
    return prediction.score, count_pixel_scores(defect_map, is_defect)


def _compute_auroc(is_defective: Mask, scores: Scores) -> float | None:
    has_both_classes = is_defective.any() and not is_defective.all()
    return float(roc_auc_score(is_defective, scores)) if has_both_classes else None


def _compute_alarm_rate(scores: Scores) -> float | None:
    return float((scores > 0).mean()) if len(scores) else None
