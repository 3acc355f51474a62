"""Resolves the arguments that name images and data sets, with their masks."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

import orderless
from orderless._runtime.errors import DataError
from orderless.io.atomic import PathLike
lazy from orderless.evaluation.dataset import Dataset
lazy from orderless.evaluation.defect_datasets import read_good_dataset
lazy from orderless.io.datasets.dataset import is_label_table
lazy from orderless.io.images.mask_files import find_non_mask_indices


def find_input_images(
    sources: Path | Iterable[str], masks: Path | None, *, numeric_order: bool = False
) -> Sequence[PathLike]:
    """Return the image files in `sources`, each with its mask if `masks` is given."""
    paths = orderless.find_images(sources, numeric_order=numeric_order)
    if masks is None:
        return paths
    images = orderless.add_masks(paths, masks)
    return [cast(PathLike, images[index]) for index in find_non_mask_indices(images)]


def read_datasets(
    sources: list[Path], masks: Path | None, *, is_good_set: bool = False, **table_options: Any
) -> list[Dataset]:
    """Read each of `sources`. If only some are label tables, `table_options` apply to those.

    With `is_good_set`, the first is read by `read_good_dataset`.
    """
    tables = list(filter(is_label_table, sources)) or sources
    datasets = [
        (read_good_dataset if is_good_set and index == 0 else Dataset.from_source)(
            source, **(table_options if source in tables else {})
        )
        for index, source in enumerate(sources)
    ]
    for source, dataset in zip(sources, datasets, strict=True):
        paths = cast(list[str], dataset.images)
        if is_label_table(source) and not any(map(os.path.lexists, paths)):
            raise DataError(
                f"{source}: none of its images exists, such as {paths[0]}; give --image-directory"
            )
    return datasets if masks is None else [dataset.add_masks(masks) for dataset in datasets]
