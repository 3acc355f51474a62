"""Attaches mask files to images, with COLMAP's conventions, and reads them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from orderless._runtime.errors import DataError
from orderless._runtime.parallel import resolve_path
from orderless.io.atomic import PathLike
from orderless.io.images.batches import as_image_list
from orderless.io.images.decoded import (
    TRANSPOSING_ORIENTATIONS,
    DecodedImage,
    DecodeOptions,
    Pixels,
    apply_orientation,
    split_rows,
)
from orderless.io.images.decoding import decode_file
from orderless.io.images.masks import Mask

_JPEG_SCALE_FACTORS = 1, 2, 4, 8


class MaskedImage:
    """An image with the path of its mask."""

    def __init__(self, image: object, mask_path: str) -> None:
        self.image = image
        self.mask_path = mask_path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.image!r}, {self.mask_path!r})"


class MaskedImageFile(MaskedImage, os.PathLike[str]):
    """The path of an image file, with the path of its mask."""

    image: str

    def __fspath__(self) -> str:
        return self.image

    def __str__(self) -> str:
        return self.image


class MaskedImageArray(MaskedImage):
    """An array or PIL image, with the path of its mask."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Pixels:
        return np.asarray(self.image, dtype, copy=copy)


def add_masks(
    images: Iterable[object], masks: PathLike
) -> list[MaskedImageFile | MaskedImageArray]:
    """Attach a mask to each image, so that the pixels where the mask is 0 are excluded.

    Parameters
    ----------
    images : iterable of images
        Paths, arrays or PIL images.
    masks : path
        One mask file for all images, or a directory with a PNG for each image file, as COLMAP
        names them: the mask of `abc/012.jpg` is `abc/012.jpg.png`, or else `abc/012.png`. The
        longest trailing part of the image's path that matches is used. A mask has the size and
        orientation of the image as it is stored, before EXIF rotation.

    Returns
    -------
    list of images
        One for each of `images`, with the attribute `mask_path`. Those of files are `os.PathLike`.
        A missing or invalid mask is an error when its image is read.
    """
    if not Path(masks).exists():
        raise DataError(f"{os.fspath(masks)}: no such mask file or directory")
    is_directory = Path(masks).is_dir()
    masked_images: list[MaskedImageFile | MaskedImageArray] = []
    for index, image in enumerate(as_image_list(images)):
        if isinstance(image, MaskedImage):
            raise DataError(f"images[{index}] already has the mask {image.mask_path}")
        if isinstance(image, str | os.PathLike):
            mask_path = _find_mask_file(image, Path(masks)) if is_directory else masks
            masked_images.append(MaskedImageFile(os.fspath(image), os.fspath(mask_path)))
        elif is_directory:
            raise DataError(
                f"images[{index}] is not a path, so it has no mask in the directory "
                f"{os.fspath(masks)}; pass one mask file, or use a numpy.ma array"
            )
        else:
            masked_images.append(MaskedImageArray(image, os.fspath(masks)))
    if is_directory:
        _detach_ambiguous_masks(cast(list[MaskedImageFile], masked_images))
    return masked_images


def _detach_ambiguous_masks(images: list[MaskedImageFile]) -> None:
    """Where images of several directories match one mask, leave it to the unique shallowest.

    The others get the path at which their own mask is missing.
    """
    parents = [_normalize_path(image).parent for image in images]
    parents_by_mask: defaultdict[str, set[Path]] = defaultdict(set)
    for image, parent in zip(images, parents, strict=True):
        parents_by_mask[image.mask_path].add(parent)
    for image, parent in zip(images, parents, strict=True):
        other_parents = parents_by_mask[image.mask_path] - {parent}
        if any(len(other.parts) <= len(parent.parts) for other in other_parents):
            mask_path = Path(image.mask_path)
            image.mask_path = os.fspath(mask_path.parent / parent.name / mask_path.name)


def find_non_mask_indices(images: Sequence[MaskedImage]) -> list[int]:
    """Return the indices of the `images` that are not the mask file of another one."""
    mask_paths = {Path(image.mask_path).resolve() for image in images}
    return [
        index
        for index, image in enumerate(images)
        if not (isinstance(image, MaskedImageFile) and Path(image).resolve() in mask_paths)
    ]


def _normalize_path(path: PathLike) -> Path:
    """Return the absolute path without `..`, keeping the names of symbolic links."""
    return Path(os.path.normpath(Path(path).absolute()))


def _find_mask_file(image: PathLike, directory: Path) -> Path:
    """Return the mask of `image`, or the path to report as missing."""
    image_path = _normalize_path(image)
    parent_names = image_path.parent.parts[1:]
    missing_path = directory / f"{image_path.name}.png"
    for start in range(len(parent_names) + 1):
        parent = directory.joinpath(*parent_names[start:])
        for name in image_path.name, image_path.stem:
            path = parent / f"{name}.png"
            # A PNG image within `directory` is not its own mask.
            if path.is_file() and not (image_path.is_file() and path.samefile(image_path)):
                return path
    for start in range(len(parent_names)):
        if (parent := directory.joinpath(*parent_names[start:])).is_dir():
            return parent / missing_path.name
    return missing_path


def read_mask_file(path: str) -> Mask:
    """Return true where the image at `path` is neither black nor fully transparent."""
    try:
        pixels = np.atleast_3d(decode_file(resolve_path(path), DecodeOptions()).pixels)
    except DataError as error:
        raise DataError(f"its mask {path}: {error}") from error.__cause__
    has_alpha = pixels.shape[2] in (2, 4)
    mask = np.zeros(pixels.shape[:2], bool)
    for rows in split_rows(*mask.shape):
        for index in range(pixels.shape[2] - has_alpha):
            mask[rows] |= pixels[rows, :, index] != 0
        if has_alpha:
            mask[rows] &= pixels[rows, :, -1] != 0
    return mask


def align_mask(mask: Mask, path: str, decoded: DecodedImage) -> Mask | None:
    """Return `mask`, read from `path`, at the size and orientation of `decoded.pixels`.

    Return None if it excludes nothing.
    """
    is_transposed = decoded.orientation in TRANSPOSING_ORIENTATIONS
    step = -1 if is_transposed else 1
    height, width = decoded.get_original_shape()[::step]
    if mask.shape != (height, width):
        raise DataError(
            f"its mask {path} is {mask.shape[1]}×{mask.shape[0]}, but the image is {width}×{height}"
            + (" as it is stored, before its EXIF rotation" if is_transposed else "")
        )
    if mask.all():
        return None
    decoded_shape = decoded.pixels.shape[:2][::step]
    for factor in _JPEG_SCALE_FACTORS:
        if mask[::factor, ::factor].shape == decoded_shape:
            mask = _reduce_mask(_reduce_mask(mask, factor).T, factor).T
            break
    return apply_orientation(mask, decoded.orientation)


def _reduce_mask(mask: Mask, factor: int) -> Mask:
    """Return true where each of `factor` consecutive rows is true."""
    if factor == 1:
        return mask
    reduced = mask[::factor].copy(order="K")
    for offset in range(1, factor):
        rows = mask[offset::factor]
        reduced[: len(rows)] &= rows
    return reduced
