"""Labelled images with their cross-validation groups."""

import logging
import shlex
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Self

from orderless._runtime.errors import DataError
from orderless.encoding.bad_images import find_bad_images
from orderless.evaluation.image_filtering import drop_failed_items
from orderless.io.atomic import PathLike
from orderless.io.datasets.dataset import is_label_table, read_labelled_images
from orderless.io.datasets.names import find_case_variants, format_names, log_case_variants
from orderless.io.datasets.numbers import is_measurement_column, parse_numbers
from orderless.io.datasets.tables.groups import Grouping, merge_columns
from orderless.io.images.batches import get_image_name
from orderless.io.images.mask_files import add_masks, find_non_mask_indices
lazy from orderless.stages.protocols import ImageInput

_LOGGER = logging.getLogger(__name__)

_HEADER_SEPARATOR = " + "


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images, with a label and optionally a group for each: the arguments of a model's `fit`.

    Attributes
    ----------
    images : list of n images
        Paths, arrays, PIL images or `LocalFeatures`.
    labels : list of n str
        The class of each image.
    groups : list of n str, or None
        Images of one group stay on one side of every split.
    source : Path or None
        The directory or file that the data set was read from.
    group_column : str or None
        The header of the column that `groups` comes from. Merged columns are joined by " + ".
    unused_group_columns : tuple of str
        The headers of other columns that could be groups, by their name or their repeated values.
    """

    images: list[ImageInput]
    labels: list[str]
    groups: list[str] | None = None
    source: Path | None = None
    group_column: str | None = None
    unused_group_columns: tuple[str, ...] = ()
    _grouping: Grouping = field(default_factory=Grouping, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name, values in ("labels", self.labels), ("groups", self.groups):
            if values is not None and len(values) != len(self.images):
                raise DataError(
                    f"{name} must have one value for each of {len(self.images)} images; "
                    f"got {len(values)}"
                )

    @classmethod
    def from_source(
        cls,
        source: PathLike,
        *,
        label_column: str | None = None,
        group_column: str | None = None,
        image_directory: PathLike | None = None,
        regression: bool | None = None,
    ) -> Self:
        """Read the labels and groups of a data set, without opening its image files.

        Parameters
        ----------
        source : path
            A directory with a subdirectory for each class, a label table or an IDX images file.
        label_column : str, optional
            The header of a table's label column, or "one-hot" for its columns of 0 and 1.
        group_column : str, optional
            The header of a table's group column, or "none" for no groups.
        image_directory : path, optional
            The directory of a table's images. The default is the directory of the table.
        regression : bool, optional
            Whether a table's labels are a numeric target, which affects the choice of its label
            and group columns. By default they are if they are mostly distinct numbers.

        Returns
        -------
        Dataset
            `groups` is None unless `source` is a label table with a group column.
        """
        images, labels, grouping = read_labelled_images(
            source,
            label_column=label_column,
            group_column=group_column,
            image_directory=image_directory,
            regression=regression,
        )
        return cls(
            list(images),
            labels,
            grouping.groups,
            source=Path(source),
            group_column=_HEADER_SEPARATOR.join(grouping.headers) or None,
            unused_group_columns=grouping.unused_headers,
            _grouping=grouping,
        )

    def parse_targets(self) -> list[float]:
        """Convert the labels to numbers, as `--regression` does. Decimal commas are accepted.

        Returns
        -------
        list of n float
            The target of each image. If a label is not a number, `DataError` names its image.
        """
        names = [get_image_name(image, f"images[{i}]") for i, image in enumerate(self.images)]
        try:
            return parse_numbers(self.labels, names)
        except DataError as error:
            raise DataError(f"{self.source or 'labels'}: {error}") from None

    def describe_grouping(self) -> str:
        """Describe the groups, as `evaluate` does.

        Returns
        -------
        str
            The group column and the number of groups, or that there are none, and the other
            columns that could be groups.
        """
        prefix = "" if self.source is None else f"{self.source}: "
        if self.groups is None:
            has_columns = self.source is None or is_label_table(self.source)
            state = "not grouped by any column" if has_columns else "no groups are given"
            text = f"{state}, so related images can be on both sides of a split."
        else:
            origin = "" if self.group_column is None else f"grouped by {self.group_column!r}, "
            group_count = len(set(self.groups))
            text = f"{origin}keeping each of its {group_count} groups on one side of every split."
        if headers := self.unused_group_columns:
            text += (
                f" To group by {format_names(headers, ' or ')}"
                f"{'' if self.groups is None else ' instead'}, "
                f"give --group-column {shlex.quote(headers[0]) if len(headers) == 1 else 'NAME'}."
            )
        return prefix + text

    def add_masks(self, masks: PathLike) -> Self:
        """Attach a mask to each image, as `--masks` does.

        Parameters
        ----------
        masks : path
            A mask file, or a directory of them, as for `orderless.add_masks`.

        Returns
        -------
        Dataset
            A new data set, without any files that are the masks of its images.
        """
        images = add_masks(self.images, masks)
        return replace(self, images=list(images))._select_rows(find_non_mask_indices(images))

    def drop_bad_images(self, model: object = None) -> Self:
        """Read every image, and drop those that cannot be used, as `--skip-bad` does.

        Each dropped image, and each class that loses all its images, is logged as a warning.

        Parameters
        ----------
        model : estimator, optional
            The model whose `channels`, `projection` and channel count apply.

        Returns
        -------
        Dataset
            A new data set of the usable images. If there are none, `DataError` is raised.
        """
        errors = find_bad_images(self.images, model)
        dataset = self._select_rows(drop_failed_items(range(len(self.images)), errors))
        has_classes = not is_measurement_column(self.labels)
        for label in sorted(set(self.labels) - set(dataset.labels)) if has_classes else ():
            _LOGGER.warning("skipped the whole class %r", label)
        return dataset

    def concatenate(self, other: Dataset) -> Self:
        """Append another data set, such as the test set for `given_split`.

        Parameters
        ----------
        other : Dataset
            The data set whose images come last.

        Returns
        -------
        Dataset
            A new data set. A group name that occurs in both is one group. If only one of them has
            groups, the other is grouped by the same column if it has that, and otherwise each of
            its images gets a group with a unique name. `source` and `group_column` are those of
            the first data set that has them.
        """
        labels = [*self.labels, *other.labels]
        known_variants = find_case_variants(self.labels) + find_case_variants(other.labels)
        variants = [names for names in find_case_variants(labels) if names not in known_variants]
        log_case_variants(variants, other.source or "concatenate", "classes")
        grouping = _concatenate_groupings(self, other)
        joint_column = _HEADER_SEPARATOR.join(grouping.headers)
        group_column = joint_column or self.group_column or other.group_column
        unused_headers = dict.fromkeys([*self.unused_group_columns, *other.unused_group_columns])
        used_headers = {*grouping.headers, group_column}
        return replace(
            self,
            images=[*self.images, *other.images],
            labels=labels,
            groups=grouping.groups,
            source=self.source or other.source,
            group_column=group_column,
            unused_group_columns=tuple(name for name in unused_headers if name not in used_headers),
            _grouping=grouping,
        )

    def _select_rows(self, indices: list[int]) -> Self:
        return replace(
            self,
            images=[self.images[index] for index in indices],
            labels=[self.labels[index] for index in indices],
            groups=None if self.groups is None else [self.groups[index] for index in indices],
            _grouping=self._grouping.select_rows(indices),
        )


def check_class_count(dataset: Dataset, source: PathLike) -> None:
    """Raise a `DataError` that names `source` if `dataset` has fewer than two classes."""
    if len(set(dataset.labels)) < 2:
        raise DataError(
            f"{source}: training needs at least two classes, but found only {dataset.labels[0]!r}"
            "; to find defects after training on good images alone, use --recipe anomaly"
        )


def _concatenate_groupings(first: Dataset, second: Dataset) -> Grouping:
    """Return the joint grouping, by the values of the group columns if both tables have them.

    A test table with one image per subject has no groups itself, but can share subjects with the
    training table.
    """
    unit_values = {
        header: values + second._grouping.unit_values[header]
        for header, values in first._grouping.unit_values.items()
        if header in second._grouping.unit_values
    }
    headers = tuple(dict.fromkeys([*first._grouping.headers, *second._grouping.headers]))
    is_as_read = all(dataset.groups == dataset._grouping.groups for dataset in (first, second))
    if is_as_read and headers and unit_values.keys() >= set(headers):
        groups = merge_columns([unit_values[header] for header in headers])
        return Grouping(groups, headers, unit_values=unit_values)
    if first.groups is None and second.groups is None:
        return Grouping(unit_values=unit_values)
    used_names = {*(first.groups or ()), *(second.groups or ())}
    unique_names = (name for number in count(1) if (name := f"(none {number})") not in used_names)
    name_lists = [item.groups or islice(unique_names, len(item.images)) for item in (first, second)]
    return Grouping([*names for names in name_lists])
