"""Finds and reads label images, in which 0 is unlabelled and each other value is a class."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from orderless._runtime.errors import DataError, ImageError
from orderless._runtime.parallel import resolve_path
from orderless.io.atomic import PathLike
from orderless.io.images.batches import as_image_list, get_image_name
from orderless.io.images.decoded import check_size
from orderless.io.images.decoder_errors import translate_decoder_errors
from orderless.io.images.decoding import open_image_file
from orderless.io.images.mask_files import add_masks, find_non_mask_indices

type LabelImage = NDArray[np.integer]
type Annotation = PathLike | LabelImage

_PNG_SIGNATURE = b"\x89PNG"
_PALETTE_SIZE = 256


def find_annotations(images: Sequence[PathLike], directory: PathLike) -> dict[int, Path]:
    """Return the label image in `directory` by the index of each of `images` that has one.

    Label images are named as masks are. An image that is another's label image is omitted.
    """
    if not Path(directory).is_dir():
        raise DataError(f"{os.fspath(directory)}: no such directory of annotations")
    matches = add_masks(map(os.fspath, images), directory)
    paths = {index: Path(matches[index].mask_path) for index in find_non_mask_indices(matches)}
    annotations = {
        index: path
        for index, path in paths.items()
        if path.is_file() and not _is_same_path(path, images[index])
    }
    if not annotations:
        raise DataError(
            f"{os.fspath(directory)}: it has no annotation of any image; that of "
            f"{os.fspath(images[0])} would be {Path(images[0]).stem}.png"
        )
    return annotations


def as_annotation_list(annotations: Iterable[Annotation], image_count: int) -> list[Annotation]:
    """Return a list of `image_count` annotations. Raise `DataError` if their palettes conflict.

    Optimisers and editors renumber the colours of a palette, so that an index would stand for
    different classes in different files.
    """
    annotation_list = as_image_list(annotations)
    if len(annotation_list) != image_count:
        raise DataError(f"there are {image_count} images but {len(annotation_list)} annotations")
    first_uses: dict[int, tuple[bytes, str]] = {}
    for path in (item for item in annotation_list if isinstance(item, str | os.PathLike)):
        for index, colour in _read_class_colours(resolve_path(path)).items():
            first_colour, first_path = first_uses.setdefault(index, (colour, os.fspath(path)))
            if colour != first_colour:
                raise DataError(
                    f"{os.fspath(path)}: palette index {index} is the colour #{colour.hex()}, but "
                    f"#{first_colour.hex()} in {first_path}; the index is the class, so save all "
                    "annotations with one palette, or as grey PNG files"
                )
    return annotation_list


def read_annotation(annotation: Annotation) -> LabelImage:
    """Return the labels of a PNG file or an array. Raise `ImageError` if they are invalid."""
    try:
        if isinstance(annotation, str | os.PathLike):
            return _read_label_file(resolve_path(annotation))
        labels = np.asarray(annotation)
        if labels.ndim != 2 or labels.dtype.kind not in "iu" or (labels < 0).any():
            raise DataError(
                "an annotation must be a 2-D array of non-negative integers; got "
                f"{labels.dtype} of shape {labels.shape}"
            )
    except DataError as error:
        raise ImageError(get_image_name(annotation, "annotation"), str(error)) from error.__cause__
    return labels


def check_annotation_shape(
    labels: LabelImage, annotation: Annotation, image_shape: tuple[int, ...], image: object
) -> None:
    """Raise `ImageError` unless `labels`, which were read from `annotation`, fit `image`."""
    if labels.shape != image_shape:
        raise ImageError(
            get_image_name(annotation, "annotation"),
            f"it is {labels.shape[1]}×{labels.shape[0]}, but {get_image_name(image, 'its image')} "
            f"is {image_shape[1]}×{image_shape[0]}",
        )


def _is_same_path(path: Path, image: PathLike) -> bool:
    return path.resolve() == Path(image).resolve()


def _open_png(file: BinaryIO) -> Image.Image:
    if file.read(len(_PNG_SIGNATURE)) != _PNG_SIGNATURE:
        raise DataError("an annotation must be a PNG file")
    file.seek(0)
    with translate_decoder_errors():
        image = PngImagePlugin.PngImageFile(file)
    check_size(image.height, image.width)
    return image


def _get_palette_colours(image: Image.Image) -> NDArray[np.uint8]:
    """Return RGBA for each index of a palette image."""
    indices = image.crop((0, 0, _PALETTE_SIZE, 1))
    indices.putdata(range(_PALETTE_SIZE))
    return np.asarray(indices.convert("RGBA")).reshape(_PALETTE_SIZE, 4)


def _read_class_colours(path: Path) -> dict[int, bytes]:
    """Return RGB by each class in a palette PNG. `read_annotation` reports an invalid file."""
    with suppress(DataError), open_image_file(path) as file:
        image = _open_png(file)
        if image.mode == "P":
            with translate_decoder_errors():
                colours = _get_palette_colours(image)
            classes = np.flatnonzero(np.multiply(image.histogram(), colours[:, 3])).tolist()
            return {index: colours[index, :3].tobytes() for index in classes if index}
    return {}


def _read_label_file(path: Path) -> LabelImage:
    """Return the grey values or the palette indices. Transparent pixels are unlabelled."""
    with open_image_file(path) as file:
        image = _open_png(file)
        with translate_decoder_errors():
            planes = np.atleast_3d(np.asarray(image.convert("L") if image.mode == "1" else image))
            if image.mode == "P":
                planes = planes * (_get_palette_colours(image)[:, 3] != 0)[planes]
    labels: LabelImage = planes[..., 0]
    if planes.shape[2] in (2, 4):
        planes = planes[..., :-1] * (planes[..., -1:] != 0)
        labels = planes[..., 0]
    if (planes[..., 1:] != planes[..., :1]).any():
        raise DataError(
            "it has RGB colours, but an annotation must be a grey or palette PNG of class numbers"
        )
    return labels
