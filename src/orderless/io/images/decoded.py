"""The input and output types of every decoder, with the size limit and EXIF orientations."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import DataError

type Pixels = NDArray[Any]
type Projection = Literal["max", "mean", "min"]

MAX_PIXELS = 250_000_000
STRIP_AREA = 2**19
"""Larger images are processed in strips of rows, which bounds the size of temporary arrays."""

_ORIENTATION_TRANSFORMS: dict[int, Callable[[Pixels], Pixels]] = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: np.rot90(pixels, -1),
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: np.rot90,
}
TRANSPOSING_ORIENTATIONS = 5, 6, 7, 8


class BandType(Enum):
    """What the source declares about its planes."""

    ORDINARY = auto()
    """Grey or RGB. The last of 2 or 4 planes is alpha."""
    MULTIBAND = auto()
    """Each plane is a band."""
    AMBIGUOUS = auto()
    """There are 2 or 4 planes, and only its values show whether the last is alpha or a band."""


class DecodeOptions(NamedTuple):
    """What the caller needs from a decoder."""

    colour: bool = True
    """If false, a JPEG may be decoded as grey."""
    min_area: int | None = None
    """A JPEG may be downscaled while decoding, to no less than this area."""
    projection: Projection | None = None
    has_selection: bool = False
    """Whether bands are selected by index. If so, an undeclared axis is the band axis."""


class ImageHeader(NamedTuple):
    """What is known about an image without decoding it."""

    area: int
    band_type: BandType = BandType.ORDINARY
    band_count: int | None = None
    """Set if `band_type` is `MULTIBAND`."""


class DecodedImage(NamedTuple):
    """Pixels at their stored bit depth."""

    pixels: Pixels
    """Shape (height, width) or (height, width, planes), upright. It may be a `numpy.ma` array."""
    band_type: BandType = BandType.ORDINARY
    orientation: int = 1
    """The EXIF orientation that has been applied to `pixels`."""
    no_data: float | None = None
    stored_shape: tuple[int, int] | None = None
    """The (height, width) before `orientation`, if the decoder has downscaled the image."""

    def get_original_shape(self) -> tuple[int, int]:
        """Return the upright (height, width) at full size."""
        if self.stored_shape is None:
            return self.pixels.shape[0], self.pixels.shape[1]
        height, width = self.stored_shape
        return (width, height) if self.orientation in TRANSPOSING_ORIENTATIONS else (height, width)


def infer_band_type(plane_count: int) -> BandType:
    """Return the type of planes whose meaning is not declared, or is declared unreliably."""
    if plane_count in (1, 3):
        return BandType.ORDINARY
    return BandType.AMBIGUOUS if plane_count in (2, 4) else BandType.MULTIBAND


def check_size(height: int, width: int) -> None:
    """Raise `DataError` if the area exceeds `MAX_PIXELS`."""
    if height * width > MAX_PIXELS:
        raise DataError(f"{width}×{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")


def apply_orientation(pixels: Pixels, orientation: int) -> Pixels:
    """Return an upright view of `pixels`. An invalid EXIF `orientation` is ignored."""
    transform = _ORIENTATION_TRANSFORMS.get(orientation)
    return transform(pixels) if transform else pixels


def split_rows(height: int, width: int, row_multiple: int = 1) -> list[slice]:
    """Return strips of about `STRIP_AREA` pixels, which start at multiples of `row_multiple`."""
    if height * width <= STRIP_AREA:
        return [slice(0, height)]
    row_count = max(1, STRIP_AREA // (width * row_multiple)) * row_multiple
    return [slice(start, min(start + row_count, height)) for start in range(0, height, row_count)]


def get_gain(pixels: Pixels) -> float:
    """Return the factor that maps the maximum of an integer dtype to 1. It is 1 for floats."""
    if pixels.dtype.kind not in "iu":
        return 1
    magnitude_bits = 8 * pixels.itemsize - (pixels.dtype.kind == "i")
    return 1 / ((1 << magnitude_bits) - 1)
