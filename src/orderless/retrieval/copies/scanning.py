"""Reads a collection for `duplicates`: signatures, file sizes and links, through a saved index."""

import logging
import os
import stat
from collections import defaultdict
from itertools import product
from pathlib import Path

from orderless._runtime.errors import BadImagesError, ImageError
from orderless.io.atomic import PathLike
from orderless.io.images.batches import get_image_name, map_images
from orderless.io.images.reader import ImageLike
from orderless.io.output_types import OutputType
from orderless.io.outputs import check_output
from orderless.retrieval.copies.references import Comparisons, Entry, Group, find_reference_groups
from orderless.retrieval.copies.saved_index import (
    FileKey,
    SavedIndex,
    get_file_key,
    load_index,
    save_index,
)
from orderless.retrieval.copies.signatures import Signature, compute_signature

_logger = logging.getLogger(__name__)


def scan_collection(
    images: dict[int, ImageLike],
    *,
    assignments: int,
    index_path: PathLike | None,
    replace: bool,
    skip_bad: bool,
) -> tuple[dict[int, Entry], list[Group]]:
    """Return the entries of the readable `images`, and their groups, by the keys of `images`."""
    paths = {key: image for key, image in images.items() if isinstance(image, str | os.PathLike)}
    saved = SavedIndex()
    if index_path is not None:
        check_output(index_path, OutputType.COPY_INDEX, replace=replace, inputs=paths.values())
        saved = load_index(index_path, replace=replace)
        saved.signatures = {
            key: value
            for key, value in saved.signatures.items()
            if get_file_key(key.real_path) == key
        }
    # The keys are taken before reading, so a file that changes meanwhile is read again next time.
    file_keys = {index: key for index, path in paths.items() if (key := get_file_key(path))}
    signatures, errors = _read_signatures(images, file_keys, saved)
    has_failed = bool(errors) and not (skip_bad and signatures)
    entries = {}
    groups = []
    if not has_failed:
        for error in errors:
            _logger.warning("skipped %s", error)
        links = _find_links({index: paths[index] for index in file_keys if index in signatures})
        for index, signature in signatures.items():
            byte_count = file_keys[index].byte_count if index in file_keys else None
            entries[index] = Entry(images[index], signature, byte_count, index in links)
        groups = _group_entries(entries, file_keys, saved, assignments)
    if index_path is not None:  # Also after bad images, so that the next scan reads only those.
        save_index(saved, index_path, replace=replace)
    if has_failed:
        raise BadImagesError(errors)
    return entries, groups


def _read_signatures(
    images: dict[int, ImageLike], file_keys: dict[int, FileKey], saved: SavedIndex
) -> tuple[dict[int, Signature], list[ImageError]]:
    """Read the images that are not in `saved`, and add the files among them to it."""
    signatures = {
        index: saved.signatures[key] for index, key in file_keys.items() if key in saved.signatures
    }
    new_indices = [index for index in images if index not in signatures]
    errors = []
    if new_indices:
        new_images = [images[index] for index in new_indices]
        results = map_images(compute_signature, new_images, "Reading images", allow_cluster=True)
        for index, result in zip(new_indices, results, strict=True):
            if isinstance(result, ImageError):
                name = get_image_name(images[index], default=f"images[{index}]")
                errors.append(ImageError(name, result.cause))
                continue
            signatures[index] = result
            if index in file_keys:
                saved.signatures[file_keys[index]] = result
    return dict(sorted(signatures.items())), errors


def _find_links(paths: dict[int, PathLike]) -> set[int]:
    """Return the symbolic links, and all but one name of each file that has several."""

    def is_indirect(index: int) -> bool:
        """Return whether the path passes through a symbolic link, which may be a directory."""
        return Path(paths[index]).resolve() != Path(paths[index]).absolute()

    links = set()
    names_by_inode: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for index, path in paths.items():
        status = Path(path).lstat()
        if stat.S_ISLNK(status.st_mode):
            links.add(index)
        else:
            names_by_inode[status.st_dev, status.st_ino].append(index)
    for names in names_by_inode.values():
        if len(names) > 1:
            links.update(sorted(names, key=is_indirect)[1:])
    return links


def _group_entries(
    entries: dict[int, Entry], file_keys: dict[int, FileKey], saved: SavedIndex, assignments: int
) -> list[Group]:
    """Find the groups, reusing and extending the comparisons of `saved`."""
    indices = list(entries)
    keys = [file_keys.get(index) for index in indices]
    positions: defaultdict[FileKey | None, list[int]] = defaultdict(list)
    for position, key in enumerate(keys):
        positions[key].append(position)
    comparisons: Comparisons = {
        pair: comparison
        for (copy_key, reference_key), comparison in saved.comparisons.items()
        for pair in product(positions[copy_key], positions[reference_key])
    }
    groups = find_reference_groups(list(entries.values()), comparisons, assignments)
    for (copy, reference), comparison in sorted(comparisons.items()):
        if (copy_key := keys[copy]) and (reference_key := keys[reference]):
            saved.comparisons[copy_key, reference_key] = comparison
    return [[(indices[position], comparison) for position, comparison in group] for group in groups]
