"""Reads rectangles of one large image as a fitted `ImageReader` would, at a given scale.

A tiled TIFF stays on disk, and its nearest overview is used. Any other image is decoded once.
Unlike in a whole image, a fully transparent pixel is no-data, as in orthophotos.
"""

import math
import os
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from PIL import Image

from orderless._runtime.errors import DataError, ImageError
from orderless.io.images.bands import divide_bands
from orderless.io.images.batches import get_image_name
from orderless.io.images.decoded import BandType, Pixels, get_gain
from orderless.io.images.loading import ReadSettings, check_band_count, decode_with_mask
from orderless.io.images.masks import Mask, MaskedPixels, find_valid_pixels
from orderless.io.images.pixels import AreaBounds, finish_pixels, reduce_planes
from orderless.io.images.reader import ImageLike, ImageReader, get_read_settings
from orderless.io.images.sources import get_mask_path, wrap_image_errors
lazy from orderless.io.images.tiff_blocks import open_tiff_pyramid

type Box = tuple[slice, slice]
"""Rows and columns, each with a start and a stop."""
type Shape = tuple[int, int]

_CHUNK_SIZE = 1024
"""The maximum side of the stored pixels that are resampled at a time."""
_FILTER_RADIUS = 2
"""The support of the bicubic filter, in pixels of the lower resolution."""


class PlaneSource(Protocol):
    """The stored pixels of one resolution of an image."""

    @property
    def shape(self) -> Shape: ...

    def read_planes(self, rows: slice, columns: slice) -> tuple[Pixels, Mask | None]:
        """Return shape (height, width, planes), and a mask that does not depend on the values."""

    def restrict(self, rows: slice, columns: slice) -> Self:
        """Return a source that can read at least this rectangle, and is cheap to pickle."""


@dataclass(frozen=True, eq=False)
class _DecodedPlanes:
    """The part of a decoded image that starts at `origin`."""

    shape: Shape
    planes: Pixels
    mask: Mask | None
    origin: Shape = (0, 0)

    def read_planes(self, rows: slice, columns: slice) -> tuple[Pixels, Mask | None]:
        box = shift_box((rows, columns), self.origin)
        return self.planes[box], None if self.mask is None else self.mask[box]

    def restrict(self, rows: slice, columns: slice) -> Self:
        planes, mask = self.read_planes(rows, columns)
        return replace(self, planes=planes, mask=mask, origin=(rows.start, columns.start))


@dataclass(frozen=True, eq=False)
class Raster:
    """An image that is resampled to `shape`."""

    name: str
    shape: Shape
    full_level: PlaneSource
    level: PlaneSource
    """The lowest stored resolution that is not below `shape`."""
    band_count: int
    """A further plane is alpha."""
    no_data: float | None
    settings: ReadSettings

    @property
    def output_band_count(self) -> int:
        """The number of bands that `read_box` returns."""
        return len(self.settings.band_scales or range(3))

    def read_box(self, box: Box) -> MaskedPixels:
        """Return `box` in the reader's mode "bands". Its mask may be false everywhere."""
        if self.shape == self.level.shape:
            return self._read_stored_box(box)
        rows, columns = box
        pixels = np.empty((*get_box_shape(box), self.output_band_count), np.float32)
        mask = np.empty(pixels.shape[:2], bool)
        chunk_size = math.ceil(_CHUNK_SIZE * self.shape[1] / self.level.shape[1])
        for chunk in split_box(box, chunk_size):
            target = shift_box(chunk, (rows.start, columns.start))
            pixels[target], mask[target] = self._resample_box(chunk)
        return MaskedPixels(pixels, None if mask.all() else mask)

    def read_full_mask(self, box: Box) -> Mask:
        """Return true at the valid pixels of `box`, which is in pixels of `full_level`."""
        mask = np.ones(get_box_shape(box), bool)
        for chunk in split_box(box, _CHUNK_SIZE):
            if (chunk_mask := self._read_planes(self.full_level, chunk)[1]) is not None:
                mask[shift_box(chunk, (box[0].start, box[1].start))] = chunk_mask
        return mask

    def restrict(self, box: Box) -> Self:
        """Return a raster that can read at least `box`, and is cheap to pickle."""
        level = self.level.restrict(*self._find_stored_box(box))
        full_level = level if self.full_level is self.level else self.full_level
        return replace(self, full_level=full_level, level=level)

    def enlarge(self, factor: float) -> Self:
        """Return the raster that has `factor` times this resolution."""
        height, width = (round(length * factor) for length in self.shape)
        return replace(self, shape=(height, width), level=self.full_level)

    def _read_planes(self, level: PlaneSource, box: Box) -> tuple[Pixels, Mask | None]:
        """Return the selected bands, and the mask of the valid pixels."""
        band_indices = self.settings.band_indices or range(self.band_count)
        try:
            planes, mask = level.read_planes(*box)
            if planes.shape[2] > self.band_count:
                is_visible = np.asarray(planes[..., -1]) != 0
                mask = is_visible if mask is None else mask & is_visible
            planes = planes[..., : self.band_count]
            if mask is None or mask.any():
                mask = find_valid_pixels(planes, band_indices, self.no_data, mask)
        except DataError as error:
            raise ImageError(self.name, str(error)) from error.__cause__
        values = np.asarray(planes)
        bands = values[..., list(band_indices)] if self.settings.band_indices else values
        return bands, None if mask is None or mask.all() else mask

    def _read_stored_box(self, box: Box) -> MaskedPixels:
        bands, mask = self._read_planes(self.level, box)
        if mask is None:
            pixels = np.multiply(bands, get_gain(bands), dtype=np.float32, order="C")
        elif mask.any():
            planes = list(np.moveaxis(bands, 2, 0))
            pixels, _ = finish_pixels(reduce_planes(planes, None, mask, False, AreaBounds()))
        else:
            pixels = np.zeros(bands.shape, np.float32)
        if self.settings.band_scales is not None:
            divide_bands(pixels, np.array(self.settings.band_scales, np.float32))
        elif pixels.shape[2] == 1:
            pixels = pixels.repeat(3, axis=2)
        return MaskedPixels(pixels, mask)

    def _find_stored_box(self, box: Box) -> Box:
        """Return the pixels of `level` on which `box` depends."""
        margin = math.ceil(_FILTER_RADIUS * max(*np.divide(self.level.shape, self.shape), 1))
        return expand_box(scale_box(box, self.shape, self.level.shape), margin, self.level.shape)

    def _resample_box(self, box: Box) -> tuple[Pixels, Mask | bool]:
        stored_box = self._find_stored_box(box)
        stored_pixels, stored_mask = self._read_stored_box(stored_box)
        (top, bottom), (left, right) = (
            np.multiply([pixels.start, pixels.stop], stored_length) / length - stored.start
            for pixels, stored, length, stored_length in zip(
                box, stored_box, self.shape, self.level.shape, strict=True
            )
        )

        def resample_plane(plane: Pixels, resampling: Image.Resampling) -> Pixels:
            image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
            size = get_box_shape(box)[::-1]
            return np.asarray(image.resize(size, resampling, (left, top, right, bottom)))

        planes = np.moveaxis(stored_pixels, 2, 0)
        pixels = np.dstack([resample_plane(plane, Image.Resampling.BICUBIC) for plane in planes])
        if stored_mask is None:
            return pixels, True
        return pixels, resample_plane(stored_mask, Image.Resampling.BOX) >= 0.5


def open_raster(image: ImageLike, reader: ImageReader, scale: float = 1.0) -> Raster:
    """Return `image`, enlarged by `scale`. Raise `ImageError` if the fitted `reader` refuses it."""
    settings = get_read_settings(reader)._replace(bounds=AreaBounds())
    levels: list[PlaneSource]
    with wrap_image_errors(image):
        pyramid = None
        if isinstance(image, str | os.PathLike) and get_mask_path(image) is None:
            pyramid = open_tiff_pyramid(Path(image))
        if pyramid is None:
            decoded, mask = decode_with_mask(image, settings.get_decode_options(colour=True))
            levels = [_DecodedPlanes(decoded.get_original_shape(), decoded.pixels, mask)]
            band_type = decoded.band_type
            plane_count = decoded.pixels.shape[2]
            no_data = decoded.no_data
        else:
            levels = list(pyramid.levels)
            band_type = pyramid.header.band_type
            plane_count = pyramid.header.band_count or pyramid.plane_count
            no_data = pyramid.levels[0].no_data
        may_have_alpha = plane_count in (2, 4) and band_type is not BandType.MULTIBAND
        band_count = plane_count - (may_have_alpha and plane_count != settings.band_count)
        check_band_count(band_count, band_type, settings)
    height, width = (max(1, round(length * scale)) for length in levels[0].shape)
    sufficient_levels = [level for level in levels[1:] if level.shape[1] >= width - 1]
    return Raster(
        name=get_image_name(image),
        shape=(height, width),
        full_level=levels[0],
        level=min([levels[0], *sufficient_levels], key=lambda level: level.shape[1]),
        band_count=band_count,
        no_data=no_data,
        settings=settings,
    )


def make_box(top: int, left: int, bottom: int, right: int) -> Box:
    """Return the box with these bounds, of which `bottom` and `right` are exclusive."""
    return slice(top, bottom), slice(left, right)


def get_box_shape(box: Box) -> Shape:
    """Return the height and width of `box`."""
    rows, columns = box
    return rows.stop - rows.start, columns.stop - columns.start


def shift_box(box: Box, origin: Shape) -> Box:
    """Return `box` relative to the pixel `origin` (row, column)."""
    rows, columns = box
    top, left = origin
    return make_box(rows.start - top, columns.start - left, rows.stop - top, columns.stop - left)


def expand_box(box: Box, margin: int, shape: Shape) -> Box:
    """Return `box` with `margin` pixels more on each side, within an image of `shape`."""
    rows, columns = (
        slice(max(pixels.start - margin, 0), min(pixels.stop + margin, length))
        for pixels, length in zip(box, shape, strict=True)
    )
    return rows, columns


def scale_box(box: Box, shape: Shape, new_shape: Shape) -> Box:
    """Return the pixels that cover `box` after its image of `shape` is resized to `new_shape`."""
    rows, columns = (
        slice(pixels.start * new_length // length, -(-pixels.stop * new_length // length))
        for pixels, length, new_length in zip(box, shape, new_shape, strict=True)
    )
    return rows, columns


def split_box(box: Box, size: int) -> list[Box]:
    """Return the squares of `size` pixels that tile `box`, clipped to it, in row-major order."""
    rows, columns = (
        [slice(start, min(start + size, axis.stop)) for start in range(axis.start, axis.stop, size)]
        for axis in box
    )
    return list(product(rows, columns))


def crop_pixels(image: MaskedPixels, box: Box) -> MaskedPixels:
    """Return a view of `box`, which has no mask if all of its pixels are valid."""
    mask = None if image.mask is None or image.mask[box].all() else image.mask[box].copy()
    return MaskedPixels(image.pixels[box], mask)
