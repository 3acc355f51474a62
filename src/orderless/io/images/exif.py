"""Reads a photo's camera, time and position from EXIF. Invalid values count as absent."""

import math
import os
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from PIL.ExifTags import GPS, IFD, Base

from orderless._runtime.errors import DataError
from orderless._runtime.parallel import resolve_path
from orderless.io.images.decoding import read_file_exif

type _Tags = Mapping[int, object]

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
_MILLIMETRES_PER_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
"""By the value of `FocalPlaneResolutionUnit`, whose default is 2."""


class PhotoMetadata(NamedTuple):
    """The EXIF values of a photo that matter for reconstruction."""

    orientation: int = 1
    camera: tuple[str, ...] = ()
    """The make, model, serial number, lens and focal length; empty without a model."""
    focal_ratio: float | None = None
    """The focal length divided by the image's diagonal, which resizing does not change."""
    capture_time: str = ""
    """In a format that sorts chronologically."""
    position: tuple[float, float] | None = None
    """The latitude and longitude in degrees."""


def read_photo_metadata(image: object) -> PhotoMetadata:
    """Return the metadata of a file. Any other image, or a file without valid EXIF, has none."""
    if not isinstance(image, str | os.PathLike):
        return PhotoMetadata()
    try:
        directories = read_file_exif(resolve_path(image))
    except DataError:
        return PhotoMetadata()
    tags = directories[0] | directories[IFD.Exif]
    # The decoders compare by value, so they also apply an orientation of another numeric type.
    orientation = _to_number(directories[0].get(Base.Orientation))
    camera_tags = Base.Make, Base.Model, Base.BodySerialNumber, Base.LensModel, Base.FocalLength
    camera = tuple(_get_text(tags, tag) for tag in camera_tags)
    capture_time = _get_text(tags, Base.DateTimeOriginal)
    return PhotoMetadata(
        orientation=int(orientation) if orientation.is_integer() else 1,
        camera=camera if _get_text(tags, Base.Model) else (),
        focal_ratio=_compute_focal_ratio(tags),
        capture_time=capture_time and f"{capture_time}.{_get_text(tags, Base.SubsecTimeOriginal)}",
        position=_compute_position(directories[IFD.GPSInfo]),
    )


def _get_text(tags: _Tags, tag: int) -> str:
    return str(tags.get(tag, "")).strip("\0 ")


def _to_number(value: object) -> float:
    """Return `value` as a float, or NaN if it is not a finite number."""
    return float(value) if isinstance(value, Real) and math.isfinite(value) else math.nan


def _compute_focal_ratio(tags: _Tags) -> float | None:
    ratio = _to_number(tags.get(Base.FocalLengthIn35mmFilm)) / _FULL_FRAME_DIAGONAL
    if ratio > 0:
        return ratio
    # The resolution refers to the size that the camera recorded, even if the file was resized.
    width = _to_number(tags.get(Base.ExifImageWidth))
    height = _to_number(tags.get(Base.ExifImageHeight))
    unit = tags.get(Base.FocalPlaneResolutionUnit, 2)
    millimetres = _MILLIMETRES_PER_UNIT.get(unit, math.nan) if isinstance(unit, int) else math.nan
    pixels_per_millimetre = _to_number(tags.get(Base.FocalPlaneXResolution)) / millimetres
    focal_pixels = _to_number(tags.get(Base.FocalLength)) * pixels_per_millimetre
    is_valid = focal_pixels > 0 and width > 0 and height > 0
    return focal_pixels / math.hypot(width, height) if is_valid else None


def _compute_position(tags: _Tags) -> tuple[float, float] | None:
    latitude = _compute_degrees(tags.get(GPS.GPSLatitude))
    longitude = _compute_degrees(tags.get(GPS.GPSLongitude))
    # A receiver without a fix writes zeros.
    if not (abs(latitude) <= 90 and abs(longitude) <= 180) or latitude == longitude == 0:
        return None
    return (
        -latitude if _get_text(tags, GPS.GPSLatitudeRef) == "S" else latitude,
        -longitude if _get_text(tags, GPS.GPSLongitudeRef) == "W" else longitude,
    )


def _compute_degrees(value: object) -> float:
    """Return the angle for a tuple of degrees, minutes and seconds, or NaN."""
    if not isinstance(value, tuple) or len(value) != 3:
        return math.nan
    return sum(_to_number(part) / 60.0**index for index, part in enumerate(value))
