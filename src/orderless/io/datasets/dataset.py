"""Reads labelled images from class directories, a label table or an IDX file."""

import logging
from pathlib import Path

from orderless._runtime.errors import DataError, SettingError
from orderless.io.atomic import PathLike
from orderless.io.datasets.directories import is_image_name, read_class_directories
from orderless.io.datasets.idx import is_idx_name, read_idx_pair
from orderless.io.datasets.names import find_case_variants, format_names, log_case_variants
from orderless.io.datasets.tables.groups import Grouping
from orderless.io.datasets.tables.reader import read_table
from orderless.io.regular_files import is_path_error
lazy from orderless.io.images.reader import ImageLike

_logger = logging.getLogger(__name__)


def read_labelled_images(
    source: PathLike,
    *,
    label_column: str | None = None,
    group_column: str | None = None,
    image_directory: PathLike | None = None,
    regression: bool | None = None,
) -> tuple[list[ImageLike], list[str], Grouping]:
    """Return the images, labels and grouping of `source`, which is read once.

    The grouping is empty unless `source` is a label table. The options are as for
    `Dataset.from_source`.
    """
    path = Path(source)
    if not path.exists(follow_symlinks=False):
        raise DataError(f"{path}: no such file or directory")
    if is_image_name(path.name) and not path.is_dir():
        raise DataError(f"{path}: expected a directory per class or a label table, not one image")
    _check_table_options(path, label_column, group_column, image_directory)
    grouping = Grouping()
    try:
        if path.is_dir():
            image_paths, labels = read_class_directories(path)
        elif is_idx_name(path):
            arrays, labels = read_idx_pair(path)
            return list(arrays), labels, grouping
        else:
            image_paths, labels, grouping = read_table(
                path,
                label_column=label_column,
                group_column=group_column,
                image_directory=None if image_directory is None else Path(image_directory),
                regression=regression,
            )
    except OSError as error:
        if is_path_error(error) and not path.is_dir():
            raise DataError(f"{error.filename}: {error.strerror}") from error
        raise
    log_case_variants(find_case_variants(labels), path, "classes")
    return list(image_paths), labels, grouping


def read_dataset(
    source: PathLike,
    *,
    label_column: str | None = None,
    group_column: str | None = None,
    image_directory: PathLike | None = None,
) -> tuple[list[ImageLike], list[str]]:
    """Read the images and labels of a data set.

    A warning is logged if a table has groups, which `Dataset.from_source` also returns.

    Parameters
    ----------
    source : path
        A directory with one subdirectory per class, a label table, or an IDX images file.
    label_column : str, optional
        The header of a table's label column, or "one-hot" for its columns of 0 and 1.
    group_column : str, optional
        The header of a table's group column, or "none" for no groups.
    image_directory : path, optional
        The directory of a table's images. The default is the directory of the table.

    Returns
    -------
    images : list of str or list of ndarray
        The paths, which are not opened. For IDX, uint8 arrays of shape (height, width).
    labels : list of str
        The label of each image.
    """
    images, labels, grouping = read_labelled_images(
        source,
        label_column=label_column,
        group_column=group_column,
        image_directory=image_directory,
    )
    if grouping.groups and len(set(grouping.groups)) < len(images):
        _logger.warning(
            f"{source}: read_dataset does not return the groups in "
            f"{format_names(grouping.headers, ' and ')}, and accuracy is overestimated without "
            "them. Use Dataset.from_source or read_groups; group_column='none' omits this warning."
        )
    return images, labels


def read_groups(
    source: PathLike,
    *,
    label_column: str | None = None,
    group_column: str | None = None,
    image_directory: PathLike | None = None,
) -> list[str] | None:
    """Read the cross-validation groups of a data set.

    Parameters
    ----------
    source : path
        The data set, as for `read_dataset`.
    label_column : str, optional
        The header of a table's label column, or "one-hot" for its columns of 0 and 1.
    group_column : str, optional
        The header of a table's group column, or "none" for no groups.
    image_directory : path, optional
        The directory of a table's images. The default is the directory of the table.

    Returns
    -------
    list of str or None
        The group of each image of `read_dataset`, or None unless `source` is a label table with a
        group column.
    """
    path = Path(source)
    if not is_label_table(path):
        _check_table_options(path, label_column, group_column, image_directory)
        return None  # These formats have no groups, so they need not be read.
    _, _, grouping = read_labelled_images(
        path, label_column=label_column, group_column=group_column, image_directory=image_directory
    )
    return grouping.groups


def is_label_table(path: Path) -> bool:
    """Return whether the data set at `path` is read as a label table."""
    return not (path.is_dir() or is_idx_name(path))


def _check_table_options(
    path: Path, label_column: str | None, group_column: str | None, image_directory: PathLike | None
) -> None:
    """Raise `SettingError` if an option is invalid, or is given although `path` is not a table."""
    columns = {"label_column": label_column, "group_column": group_column}
    for name, value in (columns | {"image_directory": image_directory}).items():
        if value is not None and not is_label_table(path):
            source_type = "a directory" if path.is_dir() else "an IDX file"
            raise SettingError(
                f"{path}: {name} (--{name.replace('_', '-')}) applies only to a label table, "
                f"but this is {source_type}"
            )
    for name, value in columns.items():
        if value is not None and not isinstance(value, str):
            raise SettingError(f"{name} must be a column header, as a string; got {value!r}")
    if image_directory is not None and not Path(image_directory).is_dir():
        raise SettingError(f"{image_directory}: the image directory is missing or not a directory")
