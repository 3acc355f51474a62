"""Finds images in directories, and reads a data set with one directory per class."""

import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from orderless._runtime.errors import DataError
from orderless.io.atomic import PathLike
from orderless.io.datasets.names import normalize_name
from orderless.io.regular_files import is_path_error

_logger = logging.getLogger(__name__)

_SUPPORTED_EXTENSIONS = (
    "jpg jpeg jpe jfif mpo png apng tif tiff webp bmp dib gif pbm pgm ppm pnm avif jp2 j2k "
    "jxl heic heif hif btf tf8"
)
# These are included so that their files are reported as unreadable instead of being skipped.
_UNSUPPORTED_EXTENSIONS = (
    "dng cr2 cr3 crw nef nrw arw sr2 orf rw2 raf pef srw 3fr iiq x3f mrw exr tga psd dcm czi nd2"
)
IMAGE_SUFFIXES = tuple(
    f".{extension}" for extension in f"{_SUPPORTED_EXTENSIONS} {_UNSUPPORTED_EXTENSIONS}".split()
)

_IGNORED_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"}
_TRAIN_SPLIT_NAMES = {"train", "training", "trainset", "train_set", "training_set", "seg_train"}
_TEST_SPLIT_NAMES = {"test", "testing", "testset", "test_set", "seg_test"}
_VALIDATION_SPLIT_NAMES = {"val", "valid", "validation", "dev", "eval"}
_NUMBER_PATTERN = re.compile(r"(?<![0-9])(?<![0-9]\.)([0-9]+)")
_FILE_SUFFIX_PATTERN = re.compile(r"\.[a-z]\w*$", re.IGNORECASE)


def is_image_name(name: str) -> bool:
    """Return whether `name` ends with one of `IMAGE_SUFFIXES`, in any case."""
    return name.lower().endswith(IMAGE_SUFFIXES)


def get_file_signature(path: PathLike) -> str | None:
    """Return the size and modification time of `path`, or None if `stat` fails."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return None  # The cause is reported when the file is read.
    return f"{status.st_size} {status.st_mtime_ns}"


def find_images(
    sources: PathLike | Iterable[PathLike], *, numeric_order: bool = False
) -> list[str]:
    """List image files.

    Parameters
    ----------
    sources : path or iterable of paths
        Directories, which are searched recursively, and files, which are included unchecked.
    numeric_order : bool
        Compare the numbers in names by value, so that `9.png` precedes `10.png`.

    Returns
    -------
    list of str
        The paths, in the order of `sources` and sorted by name within each directory.
    """
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    paths: list[str] = []
    for source in sources:
        if Path(source).is_dir():
            files = find_files(source, IMAGE_SUFFIXES, description="images")
            paths += sorted(files, key=_get_numeric_sort_key) if numeric_order else files
        else:
            paths.append(os.fspath(source))
    return paths


def find_files(directory: PathLike, suffixes: tuple[str, ...], description: str) -> list[str]:
    """Return the files below `directory` with one of `suffixes`; raise `DataError` if none."""
    if paths := list(_walk_directory(directory, suffixes)):
        return paths
    raise DataError(f"{directory}: there are no {description} in this directory")


def walk_readable_images(directory: Path) -> Iterator[str]:
    """Yield the images below `directory`, omitting subdirectories that cannot be listed."""
    paths = _walk_directory(directory, IMAGE_SUFFIXES, skip_unreadable=True)
    return filter(is_image_name, paths)


def read_class_directories(root: Path) -> tuple[list[str], list[str]]:
    """Return image paths and labels. A label is the name of the top-level subdirectory."""
    entries = _list_entries(root)
    paths_by_directory = {
        entry.name: list(_walk_directory(entry.path, IMAGE_SUFFIXES, ancestors=(root.resolve(),)))
        for entry in entries
        if _is_directory(entry)
    }
    paths_by_class = {name: paths for name, paths in paths_by_directory.items() if paths}
    unlabelled_names = [
        entry.name
        for entry in entries
        if entry.name not in paths_by_directory and is_image_name(entry.name)
    ]
    if not paths_by_class:
        cause = "its images are in no subdirectory" if unlabelled_names else "it contains no images"
        raise DataError(f"{root}: expected a subdirectory per class, or a label table; {cause}")
    _reject_split_directories(root, list(paths_by_class))
    if unlabelled_names:
        _logger.warning(
            f"{root}: skipped {len(unlabelled_names)} image(s) outside the class directories, "
            f"such as {unlabelled_names[0]}"
        )
    if empty_names := sorted(paths_by_directory.keys() - paths_by_class.keys()):
        _logger.warning(f"{root}: skipped directories without images: {', '.join(empty_names)}")
    # A broken class link becomes that class's only file, so it is reported instead of dropped.
    for entry in filter(_is_broken_directory_link, entries):
        paths_by_class[entry.name] = [entry.path]
    image_paths = [path for paths in paths_by_class.values() for path in paths]
    labels = [normalize_name(name) or name for name, paths in paths_by_class.items() for _ in paths]
    return image_paths, labels


def _get_numeric_sort_key(path: str) -> list[list[str | tuple[int, str]]]:
    """Split each part of `path` into alternating text and numbers; a fraction counts as text."""
    return [
        [
            (int(token), token) if index % 2 else token
            for index, token in enumerate(_NUMBER_PATTERN.split(part))
        ]
        for part in Path(path).parts
    ]


def _reject_split_directories(root: Path, names: list[str]) -> None:
    """Raise `DataError` if `names` are data set splits, such as train and test."""
    train_paths, test_paths, validation_paths = (
        [shlex.quote(str(root / name)) for name in names if name.lower() in split_names]
        for split_names in (_TRAIN_SPLIT_NAMES, _TEST_SPLIT_NAMES, _VALIDATION_SPLIT_NAMES)
    )
    holdout_paths = test_paths + validation_paths
    if train_paths and (holdout_paths or len(names) == 1):
        protocol = f"--test {holdout_paths[0]}" if holdout_paths else "--folds 5"
        raise DataError(
            f"{root}: its subdirectories are data set splits, not classes. Run one of:\n"
            f"  orderless train {train_paths[0]} -o MODEL\n"
            f"  orderless evaluate {train_paths[0]} {protocol}"
        )


def _list_entries(directory: PathLike) -> list[os.DirEntry[str]]:
    """Return the entries in name order, without hidden and system files."""
    with os.scandir(directory) as entries:
        visible_entries = [
            entry
            for entry in entries
            if not entry.name.startswith(".") and entry.name.lower() not in _IGNORED_NAMES
        ]
    return sorted(visible_entries, key=lambda entry: entry.name)


def _walk_directory(
    directory: PathLike,
    suffixes: tuple[str, ...],
    ancestors: tuple[Path, ...] = (),
    skip_unreadable: bool = False,
) -> Iterator[str]:
    resolved_directory = Path(directory).resolve()
    if resolved_directory in ancestors:  # A symbolic link cycle.
        return
    if skip_unreadable and not os.access(directory, os.R_OK | os.X_OK):
        return
    ancestors = (*ancestors, resolved_directory)
    for entry in _list_entries(directory):
        if _is_directory(entry):
            yield from _walk_directory(entry.path, suffixes, ancestors, skip_unreadable)
        elif entry.name.lower().endswith(suffixes) or _is_broken_directory_link(entry):
            yield entry.path  # A broken link is reported when it is read.


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return not _is_broken_link(entry) and entry.is_dir()


def _is_broken_directory_link(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a broken link without a file suffix, so possibly a directory."""
    return _is_broken_link(entry) and not _FILE_SUFFIX_PATTERN.search(entry.name)


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    """Return whether `entry` is a symbolic link whose target is missing, cyclic or inaccessible."""
    if entry.is_symlink():
        try:
            entry.stat()
        except OSError as error:
            if not is_path_error(error):
                raise
            return True
    return False
