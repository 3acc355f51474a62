"""Reads good images, test images and ground-truth masks for anomaly detection."""

import logging
import os
from collections.abc import Collection, Iterable
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from orderless._numerics.grouping import factorize_values, merge_groups
from orderless._runtime.errors import DataError
from orderless.encoding.bad_images import report_all_bad_images
from orderless.evaluation.dataset import Dataset
from orderless.evaluation.protocol import log_excluded_count
from orderless.io.datasets.directories import find_images
from orderless.io.datasets.names import format_names
from orderless.models.anomaly.defaults import make_anomaly_reader
from orderless.models.anomaly.detector import AnomalyDetector
from orderless.models.anomaly.good_images import group_good_copies
from orderless.stages.base import clone_or_default

GOOD_CLASS_NAMES = "good", "normal", "ok"

_LOGGER = logging.getLogger(__name__)
_GROUND_TRUTH_NAME = "ground_truth"


def read_good_dataset(source: Path, **table_options: Any) -> Dataset:
    """Return the training images in `source`, which must be of one class.

    A directory needs no class directory if it has a name of `GOOD_CLASS_NAMES`, or has no images in
    subdirectories. `table_options` are those of `Dataset.from_source`.
    """
    if source.is_dir() and not any(table_options.values()):
        paths = find_images(source)
        name = source.resolve().name
        if name.lower() in GOOD_CLASS_NAMES or all(Path(path).parent == source for path in paths):
            return Dataset(list(paths), [name] * len(paths), source=source)
    dataset = Dataset.from_source(source, **table_options)
    if len(classes := sorted(set(dataset.labels))) > 1:
        raise DataError(
            f"{source}: recipe anomaly trains on good images alone, but found the classes "
            f"{format_names(classes)}; give the directory or table of the good ones"
        )
    return dataset


def select_training_indices(
    model: AnomalyDetector, training_set: Dataset, test_set: Dataset, good_classes: Collection[str]
) -> list[int]:
    """Return the training images that share no group with a test image, nor copy a good one.

    Defective test images are not compared, since a small defect leaves a copy of a good image.
    """
    joint_set = training_set.concatenate(test_set)
    training_count = len(training_set.images)
    is_good = [True] * training_count + [label in good_classes for label in test_set.labels]
    good_images = list(compress(joint_set.images, is_good))
    reader = clone_or_default(model.reader, make_anomaly_reader).fit(training_set.images)
    copy_groups = np.arange(len(joint_set.images)) + len(good_images)
    with report_all_bad_images(joint_set.images, reader):
        copy_groups[is_good] = group_good_copies(
            good_images, reader, detect_copies=model.detect_copies
        )
    groups = merge_groups(factorize_values(copy_groups.tolist()), joint_set.groups)
    training_groups, test_groups = np.split(groups, [training_count])
    indices: list[int] = np.flatnonzero(~np.isin(training_groups, test_groups)).tolist()
    if not indices:
        raise DataError(
            f"{training_set.source}: every image is a copy of a test image, or in its group"
        )
    log_excluded_count(training_count - len(indices))
    return indices


def find_good_classes(labels: Iterable[str], *other_names: str) -> list[str]:
    """Return the `labels` that equal good, normal, ok or one of `other_names`, in any case."""
    names = dict.fromkeys([*GOOD_CLASS_NAMES, *map(str.lower, other_names)])
    if classes := sorted({label for label in labels if str(label).lower() in names}):
        return classes
    raise DataError(
        f"the test set needs a class of good images, named {format_names(list(names), ' or ')}"
    )


def find_ground_truth(test_set: Dataset, good_classes: Collection[str]) -> list[Path | None] | None:
    """Return each image's mask in the layout of MVTec AD, or None without that directory.

    The mask of `test/crack/000.png` is `ground_truth/crack/000_mask.png` or `000.png`.
    """
    if test_set.source is None:
        return None
    directory = Path(os.path.normpath(test_set.source.absolute())).parent / _GROUND_TRUTH_NAME
    if not directory.is_dir():
        return None
    masks: list[Path | None] = []
    missing_paths = []
    for image, label in zip(test_set.images, test_set.labels, strict=True):
        if label in good_classes or not isinstance(image, str | os.PathLike):
            masks.append(None)
            continue
        candidates = [directory / label / f"{Path(image).stem}{end}.png" for end in ("_mask", "")]
        masks.append(next(filter(Path.is_file, candidates), None))
        if masks[-1] is None:
            missing_paths.append(candidates[0])
    if missing_paths:
        _LOGGER.warning(
            f"Pixel AUROC excludes {len(missing_paths)} defective image(s) without a mask; "
            f"for example, {missing_paths[0]} is missing."
        )
    return masks
