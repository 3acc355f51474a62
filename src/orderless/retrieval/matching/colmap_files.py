"""The names by which COLMAP knows image files, and the files that it cannot use."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from orderless._runtime.errors import DataError
from orderless.io.atomic import PathLike
from orderless.io.images.decoding import open_image_file, read_file_header

_LOGGER = logging.getLogger(__name__)

_READABLE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|BM|P[1-6]")
"""JPEG, PNG, TIFF, BMP and PNM. COLMAP recognises a format by content, not by name."""
_SIGNATURE_BYTES = 4
_MAX_BAND_COUNT = 4


def get_colmap_names(paths: Sequence[PathLike], root: PathLike) -> list[str]:
    """Return the image names that COLMAP and hloc use: relative to `root`, with forward slashes."""
    return [Path(os.path.relpath(path, root)).as_posix() for path in paths]


def get_pair_list_names(paths: Sequence[PathLike], root: PathLike) -> list[str]:
    """Return the result of `get_colmap_names`, or raise `DataError` if a list cannot hold one."""
    names = get_colmap_names(paths, root)
    for path, name in zip(paths, names, strict=True):
        if name.split() != [name] or name.startswith("#"):
            raise DataError(
                f"{path}: a pair list cannot contain a name with a space or a leading #; rename it"
            )
    return names


def find_unreadable_names(paths: Sequence[PathLike], names: Sequence[str]) -> list[str]:
    """Return the names of the valid image files that COLMAP cannot read, and log each."""
    unreadable_names = []
    for path, name in zip(paths, names, strict=True):
        with open_image_file(Path(path)) as file:
            has_readable_format = _READABLE_SIGNATURE.match(file.read(_SIGNATURE_BYTES))
        if (
            not has_readable_format
            or (read_file_header(Path(path)).band_count or 0) > _MAX_BAND_COUNT
        ):
            _LOGGER.warning("%s: COLMAP cannot read this file; convert it to JPEG or PNG", path)
            unreadable_names.append(name)
    return unreadable_names


def _find_linked_names(names: Sequence[str], root: PathLike) -> list[str]:
    """Return the names below a linked directory, and log each such directory."""
    directories = {parent for name in names for parent in PurePosixPath(name).parents[:-1]}
    links = {directory for directory in directories if Path(root, directory).is_symlink()}
    for link in sorted(links):
        message = "%s: COLMAP's feature extractor skips a linked directory; link its files instead"
        _LOGGER.warning(message, Path(root, link))
    return [name for name in names if links.intersection(PurePosixPath(name).parents)]


def find_unusable_names(paths: Sequence[PathLike], root: PathLike) -> list[str]:
    """Return the names of the files from which COLMAP would extract no features, and log them."""
    names = get_colmap_names(paths, root)
    unusable_names = {*find_unreadable_names(paths, names), *_find_linked_names(names, root)}
    return [name for name in names if name in unusable_names]
