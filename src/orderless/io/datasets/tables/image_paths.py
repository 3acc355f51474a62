"""Resolves the file names and ids in a label table to image paths."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PurePosixPath

from orderless._runtime.errors import DataError
from orderless.io.datasets.directories import IMAGE_SUFFIXES, is_image_name, walk_readable_images
from orderless.io.datasets.names import normalize_name
from orderless.io.datasets.tables.sheet import Row

_INTEGER_PATTERN = re.compile(r"(\d{1,30})(\.0+)?")


class ImagePathResolver:
    """Finds the images that a table names, with at most one walk of `directory`.

    With `is_explicit`, the user chose `directory`, so a match at the path that the table gives
    takes precedence over matches in subdirectories.
    """

    def __init__(self, directory: Path, is_explicit: bool) -> None:
        self._directory = directory
        self._is_explicit = is_explicit
        self._real_directories: dict[str, str] = {}

    def is_image_id(self, name: str) -> bool:
        """Return whether `name` has no image suffix, but identifies a file."""
        if not name or is_image_name(name):
            return False
        return bool(self._find_file(name) or self._search_directory(name))

    def has_file(self, name: str) -> bool:
        """Return whether `name` is a file as it is or with an image suffix. Nothing is walked."""
        suffixes = ("", *IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
        return bool(name) and any(self._find_file(name + suffix) for suffix in suffixes)

    def resolve_paths(self, rows: list[Row], names: list[str]) -> list[str]:
        """Return the path for each name. A missing file is reported later, as a bad image."""
        # If some file names are valid paths, the others are missing files: a file of the same
        # name in another directory could be a mask or a thumbnail.
        has_valid_paths = any(self._find_file(name) for name in names if is_image_name(name))
        paths = []
        for row, name in zip(rows, names, strict=True):
            matches = self._find_matches(name, has_valid_paths)
            if len(matches) > 1:
                raise DataError(
                    f"{row.location}: {name!r} matches {len(matches)} images, such as "
                    f"{matches[0]} and {matches[1]}; "
                    "give --image-directory, or the path with its suffix"
                )
            paths.append(matches[0] if matches else self._join_path(name))
        if not any(is_image_name(name) or self.is_image_id(name) for name in names):
            raise DataError(
                f"no image in {self._directory} matches {names[0]!r} ({rows[0].location}) or any "
                "other id; give --image-directory"
            )
        return paths

    def get_canonical_path(self, path: str) -> str:
        """Return `path` with `..` and symbolic links in its directory resolved."""
        directory, name = os.path.split(path)
        if directory not in self._real_directories:
            try:
                self._real_directories[directory] = os.path.realpath(directory)
            except ValueError:  # An invalid path is reported when the image is read.
                return path
        return f"{self._real_directories[directory]}{os.sep}{name}"

    def _find_matches(self, name: str, has_valid_paths: bool) -> list[str]:
        is_relative_path = has_valid_paths and is_image_name(name)
        if is_relative_path and name.isascii():
            return []  # It has no other Unicode form, so the file system need not be queried.
        if path := self._find_file(name):
            return [path]
        matches = self._search_directory(name)
        if not (is_relative_path or self._is_explicit):
            return matches
        depth = len(Path(self._join_path(name)).parts)
        direct_matches = [path for path in matches if len(Path(path).parts) == depth]
        return direct_matches if direct_matches or is_relative_path else matches

    def _join_path(self, name: str) -> str:
        return str(self._directory / name.replace("\\", "/"))

    def _find_file(self, name: str) -> str | None:
        """Return the path of the file `name`, as typed or in either Unicode form, or None."""
        forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        paths = map(self._join_path, dict.fromkeys(forms))
        return next((path for path in paths if Path(path).is_file()), None)

    def _search_directory(self, name: str) -> list[str]:
        """Return the images whose path ends with `name`, with or without their suffix."""
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute():
            return []
        key = normalize_name(str(path))
        return self._paths_by_key.get(key) or self._paths_by_key.get(_get_number_key(key), [])

    @cached_property
    def _paths_by_key(self) -> dict[str, list[str]]:
        paths_by_key = defaultdict(list)
        root_depth = len(self._directory.parts)
        for path in map(Path, walk_readable_images(self._directory)):
            *directories, name = map(normalize_name, path.parts[root_depth:])
            stem = name.rpartition(".")[0]
            image_id = stem.removesuffix(".ome")
            keys = {
                "/".join([*directories[start:], ending])
                for start in range(len(directories) + 1)
                for ending in (name, stem, image_id)
            }
            for key in keys | {_get_number_key(image_id)}:
                paths_by_key[key].append(str(path))
        return dict(paths_by_key)


def _get_number_key(name: str) -> str:
    """Return a key that is equal for `7`, `007` and `7.0`, which exports do not distinguish."""
    match = _INTEGER_PATTERN.fullmatch(name)
    return f"/{int(match[1])}" if match else name  # No other key starts with "/".
