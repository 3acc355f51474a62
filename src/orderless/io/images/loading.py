"""Reads one image: decodes it, separates alpha from bands, selects, masks, resizes and reduces."""

from typing import Literal, NamedTuple

import numpy as np

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError
from orderless.io.images.alpha import is_last_plane_alpha
from orderless.io.images.bands import (
    compose_colour,
    compute_band_scales,
    divide_bands,
    measure_band_magnitudes,
    reduce_bands,
)
from orderless.io.images.decoded import BandType, DecodedImage, DecodeOptions, Projection
from orderless.io.images.mask_files import align_mask, read_mask_file
from orderless.io.images.masks import Mask, MaskedPixels, find_valid_pixels
from orderless.io.images.pixels import AreaBounds, ReducedPlanes, finish_pixels, reduce_planes
from orderless.io.images.sources import decode_image, get_mask_path, wrap_image_errors

type ReadMode = Literal["grey", "colour", "bands"]

_ORDINARY_BAND_COUNTS = 1, 3


class ReadSettings(NamedTuple):
    """The parameters and fitted attributes of an `ImageReader`, in a hashable form."""

    bounds: AreaBounds = AreaBounds()
    band_indices: tuple[int, ...] | None = None
    projection: Projection | None = None
    is_fitted: bool = False
    band_count: int | None = None
    band_scales: tuple[float, ...] | None = None

    def get_decode_options(self, colour: bool) -> DecodeOptions:
        """Return the options for a grey or a `colour` result."""
        has_selection = self.band_indices is not None
        return DecodeOptions(
            colour=colour or has_selection or self.band_count is not None,
            min_area=self.bounds.get_min_decoded_area(),
            projection=self.projection,
            has_selection=has_selection,
        )


def load_image(
    image: object, mode: ReadMode, settings: ReadSettings
) -> tuple[MaskedPixels, tuple[int, int]]:
    """Return the pixels that `ImageReader.read_masked` describes, and the original shape."""
    with wrap_image_errors(image):
        reduced, is_multiband, original_shape = _load_reduced_planes(image, mode, settings)
    pixels, mask = finish_pixels(reduced)
    if is_multiband:
        pixels = _convert_bands(pixels, mask, mode, settings)
    elif mode == "grey":
        pixels = pixels[..., 0]
    elif pixels.shape[2] == 1:
        pixels = np.dstack([pixels] * 3)
    return MaskedPixels(pixels, mask), original_shape


def _load_reduced_planes(
    image: object, mode: ReadMode, settings: ReadSettings
) -> tuple[ReducedPlanes, bool, tuple[int, int]]:
    """Return the selected planes, whether they are multi-band, and the original shape.

    The full-size pixels exist only during this call.
    """
    decoded, user_mask = decode_with_mask(image, settings.get_decode_options(mode != "grey"))
    plane_count = decoded.pixels.shape[2]
    band_count = plane_count - _has_alpha(decoded, user_mask, settings)
    check_band_count(band_count, decoded.band_type, settings)
    band_indices = settings.band_indices or range(band_count)
    alpha_indices = range(band_count, plane_count)
    plane_indices = [*band_indices, *alpha_indices]
    mask = find_valid_pixels(decoded.pixels, plane_indices, decoded.no_data, user_mask)
    if mask is not None and not mask.any():
        raise DataError("it has no valid pixels: all are NaN, no-data or masked")
    is_multiband = len(band_indices) > 1 and not _is_ordinary(band_count, decoded, settings)
    values = np.asarray(decoded.pixels)
    reduced = reduce_planes(
        planes=[values[..., index] for index in band_indices],
        alpha=values[..., -1] if alpha_indices else None,
        mask=mask,
        luma=mode == "grey" and len(band_indices) == 3 and not is_multiband,
        bounds=settings.bounds,
    )
    return reduced, is_multiband, decoded.get_original_shape()


def count_bands(image: object, settings: ReadSettings) -> int | None:
    """Return the band count of `image`, or None if it is grey or RGB and there is no selection."""
    with wrap_image_errors(image):
        decoded, user_mask = decode_with_mask(image, settings.get_decode_options(colour=True))
        band_count: int = decoded.pixels.shape[2] - _has_alpha(decoded, user_mask, settings)
    return None if _is_ordinary(band_count, decoded, settings) else band_count


def decode_with_mask(image: object, options: DecodeOptions) -> tuple[DecodedImage, Mask | None]:
    """Return `image` with three axes, and its aligned mask file."""
    mask_path = get_mask_path(image)
    # The mask file is decoded first, so that its pixels and the image's are never both in memory.
    mask = None if mask_path is None else read_mask_file(mask_path)
    decoded = decode_image(image, options)
    if decoded.pixels.size == 0:
        raise DataError(f"an image must have pixels, but its shape is {decoded.pixels.shape}")
    if decoded.pixels.ndim == 2:
        decoded = DecodedImage(decoded.pixels[..., None], *decoded[1:])
    if mask is None or mask_path is None:
        return decoded, None
    return decoded, align_mask(mask, mask_path, decoded)


def _has_alpha(decoded: DecodedImage, user_mask: Mask | None, settings: ReadSettings) -> bool:
    plane_count = decoded.pixels.shape[2]
    if plane_count not in (2, 4) or decoded.band_type is BandType.MULTIBAND:
        return False
    if plane_count - 1 in (settings.band_indices or ()):
        return False
    if decoded.band_type is BandType.ORDINARY:
        return True
    if plane_count == settings.band_count:
        return False
    return is_last_plane_alpha(decoded.pixels, decoded.no_data, user_mask)


def _is_ordinary(band_count: int, decoded: DecodedImage, settings: ReadSettings) -> bool:
    """Return whether the image is read as grey or RGB. A fitted reader decides for all images."""
    if settings.band_indices or settings.band_count or band_count not in _ORDINARY_BAND_COUNTS:
        return False
    return settings.is_fitted or decoded.band_type is not BandType.MULTIBAND


def check_band_count(band_count: int, band_type: BandType, settings: ReadSettings) -> None:
    """Raise `DataError` unless a reader with `settings` accepts `band_count` bands."""
    description = f"it has {band_count} channel{'s' if band_count > 1 else ''}"
    if settings.band_count not in (None, band_count):
        advice = " (pass one array of shape (channels, height, width) as [array])"
        raise DataError(
            f"{description}, but the training images have {settings.band_count}"
            + (advice if band_count == 1 else "")
        )
    if settings.band_indices:
        if (index := max(settings.band_indices)) >= band_count:
            raise DataError(f"{description}, numbered from 0, but channels selects {index}")
    elif settings.is_fitted and band_count not in (settings.band_count, *_ORDINARY_BAND_COUNTS):
        advice = "; if the last is alpha, pass a PNG file or a PIL image"
        raise DataError(
            f"{description}, but the training images have 1 or 3 (grey or RGB)"
            + (advice if band_type is BandType.AMBIGUOUS else "")
        )


def _convert_bands(
    pixels: Floats, mask: Mask | None, mode: ReadMode, settings: ReadSettings
) -> Floats:
    """Return multi-band `pixels`, which are scaled in place, in `mode`."""
    if settings.band_scales is not None:
        divide_bands(pixels, np.array(settings.band_scales, np.float32))
    elif mode == "colour":
        divide_bands(pixels, compute_band_scales([measure_band_magnitudes(pixels, mask)]))
    if mode == "bands":
        return pixels
    return reduce_bands(pixels, mask) if mode == "grey" else compose_colour(pixels)
