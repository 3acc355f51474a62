"""Measures a segmenter on the annotated pixels of images that it was not trained on."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.grouping import Groups
from orderless._runtime.errors import DataError, SettingError
from orderless._runtime.parameters import check_integer, make_rng
from orderless.evaluation.splits import Split
from orderless.io.class_maps import RESERVED_INDEX
from orderless.io.images.annotations import (
    Annotation,
    as_annotation_list,
    check_annotation_shape,
    read_annotation,
)
from orderless.io.images.batches import as_image_list, map_images, unwrap_results
from orderless.io.images.decoded import split_rows
from orderless.io.images.reader import ImageLike
from orderless.models.copy_groups import Grouping
from orderless.models.segmentation.segmenter import ImageSegmenter
from orderless.stages.base import clone_stage


@dataclass(frozen=True, eq=False)
class SegmentationEvaluation:
    """The results on the annotated pixels with data, of all test images.

    Attributes
    ----------
    classes : list of int
        The sorted values above 0 in all annotations.
    confusion_matrices : array of shape (n_test_images, n_classes, n_classes)
        For each test image, the number of pixels by true class and predicted class.
    test_indices : list of int
        The index of each test image.
    windows : list of int
        The window size of each split's model.
    """

    classes: list[int]
    confusion_matrices: NDArray[np.int64]
    test_indices: list[int]
    windows: list[int]

    @property
    def pixel_count(self) -> int:
        """The number of pixels that were tested."""
        return int(self.confusion_matrices.sum())

    @property
    def pixel_accuracy(self) -> float:
        """The fraction of those pixels that are labelled correctly."""
        return float(self.confusion_matrices.sum(axis=0).trace() / self.pixel_count)

    @property
    def class_iou(self) -> dict[int, float]:
        """The intersection over union of each class that is annotated or predicted there."""
        counts = self.confusion_matrices.sum(axis=0)
        unions = counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()
        rows = zip(self.classes, counts.diagonal().tolist(), unions.tolist(), strict=True)
        return {label: intersection / union for label, intersection, union in rows if union}

    @property
    def mean_iou(self) -> float:
        """The mean of `class_iou`."""
        return float(np.mean(list(self.class_iou.values())))

    def to_record(self) -> dict[str, Any]:
        """Collect the results for JSON.

        Returns
        -------
        dict
            The metrics by name, and the confusion matrix of all test images.
        """
        return {
            "images": len(self.test_indices),
            "pixels": self.pixel_count,
            "pixel_accuracy": self.pixel_accuracy,
            "mean_iou": self.mean_iou,
            "class_iou": self.class_iou,
            "classes": self.classes,
            "confusion_matrix": self.confusion_matrices.sum(axis=0).tolist(),
            "windows": self.windows,
        }


def evaluate_segmenter(
    model: ImageSegmenter,
    images: Iterable[ImageLike],
    annotations: Iterable[Annotation],
    *,
    n_folds: int | None = None,
    test_indices: Sequence[int] | None = None,
    detect_copies: bool = True,
    random_state: int | None = 0,
) -> SegmentationEvaluation:
    """Train copies of a segmenter on some images, and test them on the others.

    Parameters
    ----------
    model : ImageSegmenter
        The model to copy.
    images, annotations : iterables
        As in `ImageSegmenter.fit`.
    n_folds : int, optional
        Cross-validate in this many folds of whole images.
    test_indices : sequence of int, optional
        Instead, test on these images and train on the others.
    detect_copies : bool
        Never train on a copy of a test image.
    random_state : int or None
        Seeds the assignment of images to folds.

    Returns
    -------
    SegmentationEvaluation
        The pixel accuracy and the intersection over union.
    """
    if (n_folds is None) == (test_indices is None):
        raise SettingError("give exactly one of n_folds and test_indices")
    images = as_image_list(images)
    annotations = as_annotation_list(annotations, len(images))
    values = np.unique(np.concatenate(list(unwrap_results(map_images(_list_values, annotations)))))
    classes = values[values > 0]
    groups = Grouping.from_images(images, None, detect_copies=detect_copies).merged_groups
    if test_indices is None:
        splits = _make_folds(groups, n_folds, make_rng(random_state))
    else:
        splits = [_make_given_split(groups, test_indices)]
    matrices = {}
    windows = []
    for train, test in splits:
        fitted = clone_stage(model).fit([images[i] for i in train], [annotations[i] for i in train])
        windows.append(fitted.window_)
        for index in test.tolist():
            matrices[index] = _count_pixels(fitted, images[index], annotations[index], classes)
    indices = sorted(matrices)
    counts = np.array([matrices[index] for index in indices])
    if not counts.any():
        raise DataError("the test images have no annotated pixels with data")
    return SegmentationEvaluation(classes.tolist(), counts, indices, windows)


def _list_values(annotation: Annotation) -> NDArray[np.int64]:
    return np.unique(read_annotation(annotation)).astype(np.int64)


def _make_folds(groups: Groups, n_folds: int | None, rng: np.random.Generator) -> list[Split]:
    check_integer("n_folds", n_folds, 2)
    assert n_folds is not None
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    if len(distinct_groups) < n_folds:
        raise DataError(
            f"{n_folds} folds need as many annotated images that are not copies of each other, "
            f"but there are {len(distinct_groups)}"
        )
    folds = rng.permutation(len(distinct_groups))[group_indices] % n_folds
    return [(np.flatnonzero(folds != i), np.flatnonzero(folds == i)) for i in range(n_folds)]


def _make_given_split(groups: Groups, test_indices: Sequence[int]) -> Split:
    if not len(test_indices):
        raise SettingError("test_indices must not be empty")
    for index in test_indices:
        check_integer("each of test_indices", index, 0, len(groups) - 1)
    test = np.unique(test_indices)
    train = np.flatnonzero(~np.isin(groups, groups[test]))
    if not len(train):
        raise DataError("no annotated image is left to train on, besides copies of the test images")
    if copy_count := len(groups) - len(train) - len(test):
        message = f"Training images that were excluded as copies of test images: {copy_count}."
        logging.getLogger(__name__).info(message)
    return train, test


def _count_pixels(
    model: ImageSegmenter, image: ImageLike, annotation: Annotation, classes: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the confusion matrix of one image, whose rows and columns are `classes`."""
    labels = read_annotation(annotation)
    class_map = model.predict_map(image)
    check_annotation_shape(labels, annotation, class_map.shape, image)
    columns = np.searchsorted(classes, model.classes_)
    counts = np.zeros(len(classes) ** 2, np.int64)
    for rows in split_rows(*labels.shape):
        is_tested = (labels[rows] > 0) & (class_map[rows] != RESERVED_INDEX)
        y_true = np.searchsorted(classes, labels[rows][is_tested])
        pairs = y_true * len(classes) + columns[class_map[rows][is_tested]]
        counts += np.bincount(pairs, minlength=len(counts))
    return counts.reshape(len(classes), -1)
