"""The steps that keep test images out of training, for classifiers and regressors alike."""

import logging
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import DataError
from orderless._runtime.parallel import open_progress_bar
from orderless.evaluation.image_counts import ImageCounts
from orderless.evaluation.splits import Indices, Split
from orderless.models.copy_groups import Grouping, suspend_copy_detection
from orderless.stages.base import clone_stage
from orderless.stages.group_routing import fit_with_groups
from orderless.stages.protocols import ImageInput, Stage

type SplitSource = Iterable[Split] | Callable[..., Iterable[Split]]
"""Splits, or a function that makes them from the keyword argument `groups`."""

_LOGGER = logging.getLogger(__name__)


def list_splits(splits: SplitSource, grouping: Grouping) -> list[Split]:
    """Return `splits` as index arrays. Raise `DataError` unless each has test images."""
    if callable(splits):
        splits = splits(groups=grouping.merged_groups)
    splits = [(np.asarray(train, np.intp), np.asarray(test, np.intp)) for train, test in splits]
    if not splits or not all(len(test) for _, test in splits):
        raise DataError("evaluation needs at least one split, and test images in each")
    return splits


def log_excluded_images(counts: ImageCounts) -> None:
    """Log a warning if `counts` has excluded training images."""
    log_excluded_count(counts.excluded_copies + counts.excluded_by_group)


def log_excluded_count(excluded_count: int) -> None:
    """Log a warning that `excluded_count` training images are excluded, unless it is 0."""
    if excluded_count:
        _LOGGER.warning(
            "Excluded %d training image(s) that are copies of a test image, or in its group.",
            excluded_count,
        )


def fit_splits[Model: Stage](
    model: Model,
    images: list[ImageInput],
    labels: NDArray[np.generic],
    grouping: Grouping,
    splits: list[Split],
) -> Iterator[tuple[Model, Indices]]:
    """Yield a clone of `model` that is fitted on each split, with the split's test indices."""
    with open_progress_bar("Splits" if len(splits) > 1 else None, len(splits)) as advance:
        for train, test in splits:
            split_model = clone_stage(model)
            train_images = [images[index] for index in train]
            train_groups = grouping.merged_groups[train]
            with suspend_copy_detection(split_model), grouping.report_copies_as_cause():
                fit_with_groups(split_model, train_images, labels[train], train_groups)
            yield split_model, test
            advance(1)
