"""An image in the process of being added: a `Source` before it is read, and an `Entry` after."""

import os
from collections import Counter
from functools import cache
from typing import NamedTuple, cast

from orderless._runtime.arrays import Descriptors
from orderless._runtime.errors import DataError
from orderless.io.datasets.directories import get_file_signature
from orderless.io.video import is_video_path
from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.frames import Frames, Grid
from orderless.retrieval.scoring.inverted_file import Postings
from orderless.retrieval.storage.file_state import FileState, get_absolute_path, get_file_id
from orderless.retrieval.storage.records import Id
from orderless.stages.protocols import ImageInput

UNASSIGNED_ID = cast(Id, None)
"""The id of a source that needs an automatic one, until that is reserved."""


class Source(NamedTuple):
    """An image that was passed to `ImageIndex.add`."""

    id: Id
    image: ImageInput
    file: FileState | None = None
    is_path_id: bool = False
    """Whether `id` is the path of `file`, as opposed to an explicit id."""


class Entry(NamedTuple):
    """A source with its features."""

    source: Source
    grid: Grid
    frames: Frames
    content: Descriptors | Postings | CellGrid
    """Postings if the vocabulary was frozen when the image was read; a grid for "places"."""

    def get_feature_count(self) -> int:
        return len(self.frames)


def build_sources(images: list[ImageInput], ids: list[Id] | None) -> list[Source]:
    """Return a source for each image.

    Without `ids`, a file's id is its path, repeated files are omitted, and other images get
    `UNASSIGNED_ID`.
    """
    if ids is not None:
        if video := next(filter(is_video_path, images), None):
            raise DataError(f"{video}: a video's frames are named after it, so ids cannot be given")
        _check_ids(ids, len(images))
    resolve_directory = cache(os.path.realpath)
    get_directory_id = cache(get_file_id)
    sources = []
    visited_paths = set()
    for image_index, image in enumerate(images):
        if not isinstance(image, str | os.PathLike):
            sources.append(Source(ids[image_index] if ids else UNASSIGNED_ID, image))
            continue
        path = get_absolute_path(os.fspath(image), resolve_directory)
        if ids or path not in visited_paths:
            visited_paths.add(path)
            file = FileState(
                path,
                signature=get_file_signature(image),
                file_id=get_file_id(path),
                directory_id=get_directory_id(os.path.split(path)[0]),
            )
            id = ids[image_index] if ids else os.fspath(image)
            sources.append(Source(id, image, file, is_path_id=not ids))
    return sources


def _check_ids(ids: list[Id], image_count: int) -> None:
    if len(ids) != image_count:
        raise DataError(f"there are {image_count} images but {len(ids)} ids")
    id, count = Counter(ids).most_common(1)[0]
    if count > 1:
        raise DataError(f"ids must be unique; got {id!r} {count} times")
