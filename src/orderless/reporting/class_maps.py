"""Writes the class map of an image, its probabilities and its overlay, block by block."""

import math
import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from orderless._runtime.errors import SettingError
from orderless.io.atomic import PathLike
from orderless.io.class_maps import (
    RESERVED_INDEX,
    TIFF_SUFFIXES,
    TILE_SIZE,
    TileWriter,
    open_label_writer,
    open_probability_writer,
)
from orderless.io.images.decoded import MAX_PIXELS
from orderless.io.images.raster import Shape, get_box_shape, shift_box, split_box
from orderless.io.images.reader import ImageLike
from orderless.io.images.sources import get_mask_path, wrap_image_errors
from orderless.io.output_types import OutputType
from orderless.io.outputs import check_output, open_output
from orderless.models.classifier import Label
from orderless.models.segmentation.adapters import MappingModel, make_class_mapper
from orderless.models.segmentation.mapping import MapBlock
from orderless.stages.protocols import CalibratedClassifier
lazy from orderless.io.images.tiff_blocks import read_geo_tags
lazy from orderless.reporting.overlay import save_overlay

_MAX_PREVIEW_SIZE = 2000
_SUFFIXES = {
    OutputType.CLASS_MAP: (".png", *TIFF_SUFFIXES),
    OutputType.PROBABILITY_MAP: TIFF_SUFFIXES,
    OutputType.OVERLAY: (".png",),
}


@dataclass(frozen=True)
class ClassAreas:
    """The areas in a class map. The fractions are of the pixels that have data.

    Attributes
    ----------
    shape : tuple of int
        The height and width of the map.
    window : int
        The side of a window, in its pixels.
    pixel_counts : dict of label to int
        The number of pixels of each class, in the order of `classes_`.
    novel_count : int
        The number of pixels that have the reserved value because they are novel.
    no_data_count : int
        The number that have it because they have no data.
    """

    shape: tuple[int, int]
    window: int
    pixel_counts: dict[Label, int]
    novel_count: int
    no_data_count: int

    @property
    def fractions(self) -> dict[Label, float]:
        """The area fraction of each class."""
        return {label: count / self._valid_count for label, count in self.pixel_counts.items()}

    @property
    def novel_fraction(self) -> float:
        """The area fraction that is unlike the training images."""
        return self.novel_count / self._valid_count

    @property
    def _valid_count(self) -> int:
        return max(math.prod(self.shape) - self.no_data_count, 1)


def write_class_map(
    model: MappingModel,
    image: ImageLike,
    path: PathLike,
    *,
    probabilities: PathLike | None = None,
    overlay: PathLike | None = None,
    window: int | None = None,
    smoothing: float | None = None,
    replace: bool = False,
) -> ClassAreas:
    """Write `model.predict_map(image)` to a file. A tiled TIFF is read and written in blocks.

    Parameters
    ----------
    model : ImageClassifier or ImageSegmenter
        A fitted model.
    image : path, array or PIL image
        The image to map.
    path : path
        A palette .png file, or a tiled .tif file that keeps the georeferencing of `image`.
    probabilities : path, optional
        A .tif file with each class's probability before smoothing, in one float32 band each.
    overlay : path, optional
        A .png file that shows the classes on a reduced copy of the image, with a legend.
    window, smoothing : as in predict_map
        The side of a window in pixels of `image`, and the relative cost of a boundary.
    replace : bool
        Overwrite existing files of any type, except the image.

    Returns
    -------
    ClassAreas
        The area of each class.
    """
    check_map_outputs(
        path, probabilities, overlay, replace=replace, inputs=[image, get_mask_path(image)]
    )
    mapper = make_class_mapper(model, image, window, smoothing)
    if probabilities and not isinstance(model.classifier_, CalibratedClassifier):
        raise SettingError(
            f"probabilities need a calibrated classifier, not {type(model.classifier_).__name__}"
        )
    shape = mapper.shape
    if Path(path).suffix.lower() == ".png" and math.prod(shape) > MAX_PIXELS:
        raise SettingError(
            f"{path}: a map of {shape[1]}×{shape[0]} is over the limit of {MAX_PIXELS // 10**6} "
            "megapixels for PNG; write a .tif file"
        )
    with wrap_image_errors(image):
        geo_tags = read_geo_tags(Path(image)) if isinstance(image, str | os.PathLike) else []
    classes = model.classes_.tolist()
    preview = _Preview(shape) if overlay else None
    counts = np.zeros(len(classes) + 2, np.int64)
    with ExitStack() as stack:
        arguments = shape, classes, geo_tags
        label_writer = stack.enter_context(open_label_writer(path, *arguments, replace=replace))
        probability_writer = None
        if probabilities:
            manager = open_probability_writer(probabilities, *arguments, replace=replace)
            probability_writer = stack.enter_context(manager)
        for block in mapper.generate_blocks(
            keep_probabilities=bool(probabilities), preview_step=preview.step if preview else None
        ):
            _write_block(block, label_writer, probability_writer)
            counts += block.counts
            if preview:
                preview.add_block(block)
    *class_counts, novel_count, no_data_count = counts.tolist()
    pixel_counts = dict(zip(classes, class_counts, strict=True))
    areas = ClassAreas(shape, mapper.window, pixel_counts, novel_count, no_data_count)
    if overlay and preview:
        with open_output(overlay, OutputType.OVERLAY, replace=replace) as file:
            save_overlay(file, preview.pixels, preview.labels, areas.fractions)
    return areas


def check_map_outputs(
    path: PathLike,
    probabilities: PathLike | None,
    overlay: PathLike | None,
    *,
    replace: bool,
    inputs: Iterable[object],
) -> None:
    """Raise `OrderlessError` unless the outputs of `write_class_map` may be written."""
    paths = zip(_SUFFIXES, (path, probabilities, overlay), strict=True)
    outputs = {output_type: Path(item) for output_type, item in paths if item is not None}
    if len({item.resolve() for item in outputs.values()}) < len(outputs):
        raise SettingError("the class map, probabilities and overlay must be different files")
    inputs = list(inputs)
    for output_type, item in outputs.items():
        if item.suffix.lower() not in _SUFFIXES[output_type]:
            suffixes = " or ".join(_SUFFIXES[output_type])
            raise SettingError(f"{item}: the name of {output_type.value} must end in {suffixes}")
        check_output(item, output_type, replace=replace, inputs=inputs)


class _Preview:
    """Every `step`-th pixel of the image and of its map."""

    def __init__(self, shape: Shape) -> None:
        self.step = math.ceil(max(shape) / _MAX_PREVIEW_SIZE)
        preview_shape = [math.ceil(length / self.step) for length in shape]
        self.labels = np.full(preview_shape, RESERVED_INDEX, np.uint8)
        self.pixels = np.zeros((*preview_shape, 3), np.float32)

    def add_block(self, block: MapBlock) -> None:
        if block.preview is None:
            return
        step = self.step
        rows, columns = block.box
        box = tuple(slice(math.ceil(a.start / step), math.ceil(a.stop / step)) for a in block.box)
        self.labels[box] = block.labels[-rows.start % step :: step, -columns.start % step :: step]
        self.pixels[box] = block.preview


def _write_block(
    block: MapBlock, label_writer: TileWriter, probability_writer: TileWriter | None
) -> None:
    for box in split_box(block.box, TILE_SIZE):
        inner_box = shift_box(box, (block.box[0].start, block.box[1].start))
        label_writer.write_tile(box, block.labels[inner_box])
        if probability_writer and block.probabilities:
            probability_writer.write_tile(box, block.probabilities.expand_box(inner_box))
        elif probability_writer:  # The block has no data.
            shape = (*get_box_shape(box), len(block.counts) - 2)
            probability_writer.write_tile(box, np.broadcast_to(np.nan, shape))
