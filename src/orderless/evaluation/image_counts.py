"""Counts the images, groups and copies of an evaluation, and the excluded training images."""

from dataclasses import dataclass

import numpy as np

from orderless._numerics.grouping import Groups
from orderless.evaluation.splits import Indices, Split
from orderless.models.copy_groups import Grouping


@dataclass(frozen=True)
class ImageCounts:
    """The counts of one evaluation. Those of copies found are None if detection was off."""

    images: int
    """The number of training and test images."""
    groups: int
    """The number of groups that no split divides; an unrelated image is a group of its own."""
    copy_groups: int | None
    """The number of groups of two or more images that are copies of each other."""
    images_in_copy_groups: int | None
    conflicting_copy_groups: int | None
    """The number of groups of copies that have more than one label."""
    excluded_copies: int
    """The number of training images that were excluded for having a copy in the test set."""
    excluded_by_group: int
    """The number of other training images that were excluded for being in a test image's group."""


def count_images(grouping: Grouping, y_true: Indices, splits: list[Split]) -> ImageCounts:
    """Return the counts for `splits` before exclusion. An image counts once over all splits."""
    excluded_indices = _find_leaking_indices(splits, grouping.merged_groups)
    copy_group_count = member_count = conflict_count = None
    excluded_copy_count = 0
    if grouping.copy_groups is not None:
        group_sizes = np.bincount(grouping.copy_groups)
        copy_group_count = int(np.count_nonzero(group_sizes > 1))
        member_count = int(group_sizes[group_sizes > 1].sum())
        conflict_count = len(find_conflicting_groups(grouping.copy_groups, y_true))
        excluded_copy_count = len(_find_leaking_indices(splits, grouping.copy_groups))
    return ImageCounts(
        images=len(y_true),
        groups=grouping.group_count,
        copy_groups=copy_group_count,
        images_in_copy_groups=member_count,
        conflicting_copy_groups=conflict_count,
        excluded_copies=excluded_copy_count,
        excluded_by_group=len(excluded_indices) - excluded_copy_count,
    )


def find_conflicting_groups(groups: Groups, y_true: Indices) -> Indices:
    """Return the sorted indices of the groups that have images of more than one class."""
    group_class_pairs = np.unique(np.column_stack([groups, y_true]), axis=0)
    return np.flatnonzero(np.bincount(group_class_pairs[:, 0]) > 1)


def exclude_test_groups(split: Split, groups: Groups) -> Split:
    """Return `split` without the training images that are in the group of a test image."""
    train, test = split
    return train[~np.isin(groups[train], groups[test])], test


def _find_leaking_indices(splits: list[Split], groups: Groups) -> set[int]:
    """Return the training images that `exclude_test_groups` removes from any of `splits`."""
    indices: set[int] = set()
    for split in splits:
        remaining_indices, _ = exclude_test_groups(split, groups)
        indices.update(np.setdiff1d(split[0], remaining_indices).tolist())
    return indices
