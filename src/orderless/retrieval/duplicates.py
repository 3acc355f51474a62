"""Groups of copies that are safe to act on, with each member's relation to the best of them."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orderless._runtime.errors import SettingError
from orderless._runtime.parameters import check_integer
from orderless.io.atomic import PathLike
from orderless.io.images.batches import as_image_list
from orderless.io.images.reader import ImageLike
from orderless.retrieval.copies import overlay
from orderless.retrieval.copies.candidates import DEFAULT_ASSIGNMENTS
from orderless.retrieval.copies.comparison import Comparison
from orderless.retrieval.copies.coverage import compute_coverage
from orderless.retrieval.copies.references import Entry
from orderless.retrieval.copies.scanning import scan_collection

type Relation = Literal[
    "reference", "identical", "link", "re-encoded", "cropped", "rotated", "mirrored"
]

_MAX_ASSIGNMENTS = 1000
_MAX_UNROTATED_DEGREES = 0.5
_MAX_UNCROPPED_OFFSET = 0.005
_REGISTRATION_ERROR_PIXELS = 1.5


@dataclass(frozen=True, eq=False)
class Duplicate:
    """One image of a group of copies.

    Parameters
    ----------
    index : int
        Its index in `[*images, *others]`.
    image : path, PIL image or array
        The image, as it was passed.
    relation : str
        "reference" for the first of a group. For another image, the first that applies of "link",
        "identical", "mirrored", "rotated", "cropped" and "re-encoded".
    similarity : float
        From 0 to 1: the correlation with the reference where they overlap.
    width, height : int
        Its size in pixels.
    byte_count : int or None
        The size of its file, if it is a path.
    coverage : float
        The fraction of its area that the reference also shows.
    watermark : bool
        Whether it differs from the reference in one small region that was taken for a watermark.
    """

    index: int
    image: ImageLike
    relation: Relation
    similarity: float
    width: int
    height: int
    byte_count: int | None
    coverage: float
    watermark: bool


def find_duplicates(
    images: Iterable[ImageLike],
    others: Iterable[ImageLike] | None = None,
    *,
    assignments: int | None = None,
) -> list[list[int]]:
    """Find the groups of copies, as indices.

    Parameters
    ----------
    images : iterable of images
        Paths, arrays or PIL images.
    others : iterable of images, optional
        A second collection, as for `describe_duplicates`.
    assignments : int, optional
        The search effort, as for `describe_duplicates`.

    Returns
    -------
    list of list of int
        Each group's indices into `[*images, *others]`, with its reference first.
    """
    groups = describe_duplicates(images, others, assignments=assignments)
    return [[duplicate.index for duplicate in group] for group in groups]


def describe_duplicates(
    images: Iterable[ImageLike],
    others: Iterable[ImageLike] | None = None,
    *,
    assignments: int | None = None,
    index: PathLike | None = None,
    replace: bool = False,
    skip_bad: bool = False,
) -> list[list[Duplicate]]:
    """Find the groups of copies, and describe each member.

    Parameters
    ----------
    images : iterable of images
        Paths, arrays or PIL images.
    others : iterable of images, optional
        A second collection. Only the groups that have images of both collections are then
        returned. A file that is in both, as when one directory contains the other, belongs only to
        the shorter collection, or to `images` if their lengths are equal.
    assignments : int, optional
        The search effort. Each feature is looked up in 5 × `assignments` sorted lists. The
        default is 5.
    index : path, optional
        A file that keeps the results for each image file, so that a later call reads only those
        that are new or modified. It is created or updated.
    replace : bool
        Overwrite `index` if it is damaged, or is another type of file.
    skip_bad : bool
        Log and omit images that cannot be read, instead of raising `BadImagesError`.

    Returns
    -------
    list of list of Duplicate
        Each group has its reference first, and then the verified copies of it in input order.

    Raises
    ------
    SettingError
        If `images` and `others` name the same files.
    """
    if assignments is None:
        assignments = DEFAULT_ASSIGNMENTS
    check_integer("assignments", assignments, min_value=1, max_value=_MAX_ASSIGNMENTS)
    first_images = as_image_list(images)
    second_images = [] if others is None else as_image_list(others)
    images_by_index = dict(enumerate(first_images + second_images))
    for shared_index in _find_shared_file_indices(first_images, second_images):
        del images_by_index[shared_index]
    entries, groups = scan_collection(
        images_by_index,
        assignments=assignments,
        index_path=index,
        replace=replace,
        skip_bad=skip_bad,
    )
    results = []
    for group in sorted(groups, key=lambda group: min(dict(group))):
        indices = dict(group).keys()
        if others is None or min(indices) < len(first_images) <= max(indices):
            reference = entries[group[0][0]]
            results.append(
                [_describe_member(i, entries[i], reference, comparison) for i, comparison in group]
            )
    return results


def _describe_member(
    index: int, entry: Entry, reference: Entry, comparison: Comparison | None
) -> Duplicate:
    height, width = entry.signature.shape
    margin = _REGISTRATION_ERROR_PIXELS / max(reference.signature.shape)
    return Duplicate(
        index=index,
        image=entry.image,
        relation=_get_relation(entry, reference, comparison) if comparison else "reference",
        similarity=comparison.similarity if comparison else 1.0,
        width=width,
        height=height,
        byte_count=entry.byte_count,
        coverage=compute_coverage(comparison.transform, margin) if comparison else 1.0,
        watermark=comparison is not None
        and (comparison.has_watermark or comparison.lacks_watermark),
    )


def _get_relation(entry: Entry, reference: Entry, comparison: Comparison) -> Relation:
    if entry.is_link:
        return "link"
    if comparison.is_identical:
        return "identical"
    if overlay.get_area_ratio(comparison.transform) < 0:
        return "mirrored"
    matrix = overlay.to_pixels(
        comparison.transform, entry.signature.shape, reference.signature.shape
    )
    if abs(math.degrees(math.atan2(matrix[1, 0], matrix[0, 0]))) > _MAX_UNROTATED_DEGREES:
        return "rotated"
    is_whole = overlay.snap_to_frame(comparison.transform, _MAX_UNCROPPED_OFFSET) is not None
    return "re-encoded" if is_whole else "cropped"


def _find_shared_file_indices(first: list[ImageLike], second: list[ImageLike]) -> set[int]:
    """Return the indices into `first + second` of the longer list's files that are in both."""
    if not second:
        return set()
    if len(first) <= len(second):
        shorter, longer = first, second
        offset = len(first)
    else:
        shorter, longer = second, first
        offset = 0
    shorter_paths = set(map(_get_real_path, shorter)) - {None}
    shared_indices = {
        index
        for index, image in enumerate(longer, start=offset)
        if _get_real_path(image) in shorter_paths
    }
    if len(shared_indices) == len(longer):
        raise SettingError("both arguments name the same images; pass only one")
    return shared_indices


def _get_real_path(image: ImageLike) -> str | None:
    """Return the path with its directory resolved, or None if `image` is not a valid path."""
    if not isinstance(image, str | os.PathLike) or "\0" in os.fspath(image):
        return None
    return os.fspath(Path(image).parent.resolve() / Path(image).name)
