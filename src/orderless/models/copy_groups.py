"""Adds the copies among a set of images to its cross-validation groups.

The outermost caller detects copies once, and passes them to nested estimators as `groups`. It sets
their parameter `detect_copies` to False meanwhile, which also holds in clones and other processes.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from orderless._numerics.grouping import Groups, merge_groups
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_choice
from orderless.stages.base import list_nested_stages
from orderless.stages.protocols import ImageInput, Stage
lazy from orderless.retrieval.copies.grouping import group_copies

_DETECTION_PARAMETER = "detect_copies"


class TooFewGroupsError(DataError):
    """A split is impossible, because it must not divide any group."""


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups of a set of images. Each array has one value for each image."""

    user_groups: ArrayLike | None
    """The caller's `groups`."""
    copy_groups: Groups | None
    """The groups of copies, or None if detection was off."""
    merged_groups: Groups
    """The transitive closure of both, which no split may divide."""

    @classmethod
    def from_images(
        cls, images: Sequence[ImageInput], groups: ArrayLike | None, *, detect_copies: bool
    ) -> Self:
        """Validate `groups`, and merge them with the copies in `images` if `detect_copies`."""
        group_indices = merge_groups(np.arange(len(images)), groups)
        if not detect_copies:
            return cls(groups, None, group_indices)
        copy_groups = group_copies(images)
        return cls(groups, copy_groups, merge_groups(group_indices, copy_groups))

    @property
    def user_group_count(self) -> int:
        """The number of groups before copies are merged."""
        return len(np.unique(merge_groups(np.arange(len(self.merged_groups)), self.user_groups)))

    @property
    def group_count(self) -> int:
        """The number of groups after copies are merged."""
        return len(np.unique(self.merged_groups))

    @property
    def has_merged_copies(self) -> bool:
        """Whether there are copies that `user_groups` alone would not keep together."""
        return self.group_count < self.user_group_count

    def get_fit_groups(self) -> ArrayLike | None:
        """Return the `groups` for a nested `fit`: the caller's own, unless copies extend them."""
        return self.merged_groups if self.has_merged_copies else self.user_groups

    @contextmanager
    def report_copies_as_cause(self) -> Iterator[None]:
        """If the block raises `TooFewGroupsError`, add the effect of copies to its message."""
        try:
            yield
        except TooFewGroupsError as error:
            if not self.has_merged_copies:
                raise
            raise DataError(
                f"{error}, because copies of an image stay on one side of every split, which "
                f"reduces {self.user_group_count} groups to {self.group_count}; add distinct "
                "images, or use --set detect_copies=false (in Python, detect_copies=False)"
            ) from None


def is_copy_detection_disabled(estimator: Stage) -> bool:
    """Return whether `estimator`, or one that is nested in it, has `detect_copies=False`."""
    return any(value is False for _, value in _list_detection_settings(estimator))


@contextmanager
def suspend_copy_detection(estimator: Stage) -> Iterator[None]:
    """Set each `detect_copies` in `estimator`, which must be a clone, to False within the block."""
    settings = _list_detection_settings(estimator)
    for stage, _ in settings:
        stage.set_params(detect_copies=False)
    try:
        yield
    finally:
        for stage, value in settings:
            stage.set_params(detect_copies=value)


def _list_detection_settings(estimator: Stage) -> list[tuple[Stage, bool]]:
    """Return each stage of `estimator` that has `detect_copies`, with the validated value."""
    settings = []
    for stage in list_nested_stages(estimator):
        parameters = stage.get_params(deep=False)
        if _DETECTION_PARAMETER in parameters:
            value = parameters[_DETECTION_PARAMETER]
            check_choice(_DETECTION_PARAMETER, value, (True, False))
            settings.append((stage, bool(value)))
    return settings
