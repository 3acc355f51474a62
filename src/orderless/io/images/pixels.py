"""Planes of any bit depth → float32 with a bounded area, without alpha or invalid pixels."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from orderless._runtime.arrays import Floats
from orderless.io.images.alpha import compute_alpha_scales, flatten_alpha, is_opaque
from orderless.io.images.decoded import Pixels, get_gain, split_rows
from orderless.io.images.masks import Mask, MaskedPixels, fill_invalid_pixels, reduce_plane

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_REDUCING_GAP = 2
"""Blocks of pixels are averaged down to no less than this multiple of the output size."""


class AreaBounds(NamedTuple):
    """Areas below `min_area` are enlarged to it; those above `max_area` become `reduced_area`."""

    min_area: int = 1
    max_area: int | None = None
    reduced_area: int | None = None

    def get_min_decoded_area(self) -> int | None:
        """Return the area to which a decoder may downscale without affecting `compute_size`."""
        return self.max_area and max(self.max_area + 1, self.min_area)

    def compute_area(self, area: int) -> int:
        """Return the area to which an image of `area` is resized."""
        if self.max_area and self.reduced_area and area > self.max_area:
            area = self.reduced_area
        return max(area, self.min_area)

    def compute_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the (width, height) within the bounds that has the same aspect ratio."""
        area = width * height
        scale = math.sqrt(self.compute_area(area) / area)
        return max(1, round(width * scale)), max(1, round(height * scale))


class ReducedPlanes(NamedTuple):
    """An image that is averaged in blocks or already resized, and has no alpha."""

    planes: list[Pixels]
    """Multiplied by `weights`."""
    weights: Floats | None
    """The valid fraction of each block. None if there is no mask."""
    box: tuple[float, float, float, float]
    """The extent of the image in `planes`, whose last blocks may be partial."""
    size: tuple[int, int]
    """The final (width, height)."""
    gain: float


def reduce_planes(
    planes: list[Pixels], alpha: Pixels | None, mask: Mask | None, luma: bool, bounds: AreaBounds
) -> ReducedPlanes:
    """Flatten `alpha`, and begin to resize. If `luma`, three planes are combined into one."""
    height, width = planes[0].shape
    size = bounds.compute_size(width, height)
    gain = get_gain(planes[0])
    factors = max(1, width // size[0] // _REDUCING_GAP), max(1, height // size[1] // _REDUCING_GAP)
    row_slices = split_rows(height, width, row_multiple=factors[1])
    strips = _generate_opaque_strips(planes, alpha, mask, luma, row_slices)
    is_one_plane = len(planes) == 1 and alpha is None and size == (width, height)
    if mask is None and (len(row_slices) == 1 or is_one_plane):
        [strip] = [planes] if is_one_plane else strips
        resized = [resize_plane(plane, size) for plane in strip]
        return ReducedPlanes(resized, None, (0, 0, *size), size, gain)
    reduced = _reduce_strips(strips, factors, height)
    weights = None
    if mask is not None:
        [weights] = _reduce_strips(([mask[rows]] for rows in row_slices), factors, height)
    box = 0, 0, width / factors[0], height / factors[1]
    return ReducedPlanes(reduced, weights, box, size, gain)


def finish_pixels(reduced: ReducedPlanes) -> MaskedPixels:
    """Fill the invalid pixels, and resize to shape (height, width, planes)."""
    planes, weights, box, size, gain = reduced
    mask = None
    if weights is not None:
        planes = fill_invalid_pixels(planes, weights)
        coverage = _resample_plane(weights, size, Image.Resampling.BOX, box)
        is_valid = coverage >= coverage.max() / 2
        mask = None if is_valid.all() else is_valid
    pixels = np.empty((size[1], size[0], len(planes)), np.float32)
    for index, plane in enumerate(planes):
        resized = _resample_plane(plane, size, Image.Resampling.BICUBIC, box)
        np.multiply(resized, gain, dtype=np.float32, out=pixels[..., index])
    return MaskedPixels(pixels, mask)


def _generate_opaque_strips(
    planes: list[Pixels],
    alpha: Pixels | None,
    mask: Mask | None,
    luma: bool,
    row_slices: list[slice],
) -> Iterator[list[Pixels]]:
    """Yield the planes of each of `row_slices`, with alpha flattened and invalid pixels at 0."""

    def read_rows(plane: Pixels, rows: slice) -> Pixels:
        return plane[rows] if mask is None else np.where(mask[rows], plane[rows], False)

    def read_strip(rows: slice) -> list[Pixels]:
        strip = [read_rows(plane, rows) for plane in planes]
        return [_compute_luma(strip)] if luma else strip

    if alpha is None or is_opaque(alpha):
        yield from map(read_strip, row_slices)
        return

    def read_strip_with_alpha(rows: slice) -> list[Pixels]:
        return [*read_strip(rows), read_rows(alpha, rows)]

    # The first strip is the whole of a small image, so it is not computed twice.
    first_strip = read_strip_with_alpha(row_slices[0])

    def generate_strips() -> Iterator[list[Pixels]]:
        yield first_strip
        yield from map(read_strip_with_alpha, row_slices[1:])

    max_alpha = max(read_rows(alpha, rows).max() for rows in row_slices)
    scales = compute_alpha_scales(generate_strips(), max_alpha, alpha.dtype.kind in "iu")
    for rows, strip in zip(row_slices, generate_strips(), strict=True):
        flattened = flatten_alpha(strip, scales)
        yield flattened if mask is None else [plane * mask[rows] for plane in flattened]


def _reduce_strips(
    strips: Iterable[list[Pixels]], factors: tuple[int, int], height: int
) -> list[Floats]:
    """Return the planes of the concatenated `strips`, averaged in blocks of `factors` pixels."""
    reduced_planes: list[Floats] = []
    start_row = 0
    for strip in strips:
        parts = [reduce_plane(plane, factors) for plane in strip]
        row_count, width = parts[0].shape
        shape = math.ceil(height / factors[1]), width
        reduced_planes = reduced_planes or [np.empty(shape, np.float32) for _ in parts]
        for plane, part in zip(reduced_planes, parts, strict=True):
            plane[start_row : start_row + row_count] = part
        start_row += row_count
    return reduced_planes


def _resample_plane(
    plane: Floats,
    size: tuple[int, int],
    resampling: Image.Resampling,
    box: tuple[float, float, float, float],
) -> Floats:
    if plane.shape == size[::-1]:
        return plane
    return np.asarray(Image.fromarray(plane).resize(size, resampling, box))


def convert_to_grey(pixels: Floats) -> Floats:
    """Return shape (height, width) for a grey or RGB image."""
    return pixels if pixels.ndim == 2 else _compute_luma(list(np.moveaxis(pixels, 2, 0)))


def _compute_luma(planes: list[Pixels]) -> Pixels:
    red, green, blue = (
        np.multiply(plane, weight, dtype=np.float32)
        for plane, weight in zip(planes, _LUMA_WEIGHTS, strict=True)
    )
    luma: Pixels = red + green + blue
    return luma


def resize_plane(plane: Pixels, size: tuple[int, int]) -> Pixels:
    """Return `plane` resampled bicubically to `size`, which is (width, height)."""
    if plane.shape == size[::-1]:
        return plane
    # Resample in float32, so that the result does not depend on the bit depth.
    image = Image.fromarray(plane.astype(np.float32, copy=False))
    image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=_REDUCING_GAP)
    return np.asarray(image)
