"""Reads a path, PIL image or array as float32 pixels, with a bounded area."""

import copy
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, ImageError, SettingError
from orderless._runtime.parameters import check_choice, check_integer
from orderless.io.images.bands import compute_band_scales, measure_band_magnitudes
from orderless.io.images.batches import (
    as_image_list,
    map_images,
    select_evenly_spaced_images,
    unwrap_results,
)
from orderless.io.images.decoded import MAX_PIXELS, BandType, DecodeOptions, Projection
from orderless.io.images.loading import ReadMode, ReadSettings, count_bands, load_image
from orderless.io.images.masks import MaskedPixels
from orderless.io.images.pixel_cache import CachedImageFile
from orderless.io.images.pixels import AreaBounds
from orderless.io.images.sources import ImageLike as ImageLike
from orderless.io.images.sources import decode_image, read_header
from orderless.io.images.sources import wrap_image_errors as wrap_image_errors

_AUTO_MAX_AREA_RATIO = 2
"""The ratio of `max_pixels_` to the median training area."""
_AUTO_MAX_AREA = 512 * 512
_MAX_BAND_INDEX = 2**16 - 1


def read_image(image: ImageLike, colour: bool = False) -> Floats:
    """Read an image at full size, with its orientation applied and transparency flattened.

    Parameters
    ----------
    image : path, PIL image or array
        An array has shape (height, width), (height, width, channels) or (channels, height, width).
    colour : bool
        Whether to return RGB instead of grey.

    Returns
    -------
    ndarray of shape (height, width) or (height, width, 3)
        The pixels, as float32. Integers are divided by the maximum of their dtype; floats are not
        scaled. Invalid pixels are filled, and a multi-band image is reduced, as
        `ImageReader.read_masked` describes.
    """
    masked_pixels, _ = load_image(image, "colour" if colour else "grey", ReadSettings())
    return masked_pixels.pixels


class ImageReader(TransformerMixin, BaseEstimator):
    """Reads images and resizes them to a bounded area, preserving the aspect ratio.

    Parameters
    ----------
    min_pixels : int
        Smaller images are enlarged to this area, so that patches fit in them.
    max_pixels : int, "auto" or None
        Larger images are reduced to this area. With "auto", those above twice the median area of
        the training images, or above 512 × 512, are reduced to that median (at most 512 × 512).
        Only "auto" needs `fit`.
    channels : int, sequence of int or None
        The 0-based indices of the channels to read, also of RGB images. One channel is a grey
        image. By default, all are read.
    projection : {"max", "mean", "min"} or None
        How a z-stack, time series or multi-page file becomes one image. With None, it is refused.

    Attributes
    ----------
    max_pixels_ : int or None
        The area above which an image is reduced.
    reduced_pixels_ : int or None
        The area to which such an image is reduced.
    median_area_ : int or None
        The median area of the training images, before any resizing.
    n_channels_ : int or None
        The channel count of the training images, before `channels` selects. Images with another
        count are refused. None for grey and RGB images without a selection, which may be mixed.
    band_scales_ : ndarray of shape (n_selected_channels,) or None
        The typical magnitude of each selected channel in the training images: the upper quartile
        of their 99th percentiles. None unless the images are multi-band.
    """

    # Readers in model files of format 1 lack these attributes.
    median_area_: int | None = None
    n_channels_: int | None = None
    band_scales_: Floats | None = None

    def __init__(
        self,
        min_pixels: int = 80 * 80,
        max_pixels: int | Literal["auto"] | None = "auto",
        *,
        channels: int | Sequence[int] | None = None,
        projection: Projection | None = None,
    ) -> None:
        self.min_pixels = min_pixels
        self.max_pixels = max_pixels
        self.channels = channels
        self.projection = projection

    def fit(self, images: Iterable[object], labels: object = None) -> Self:
        """Set the area bounds, the channel count and the scales of the channels.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images. Up to 31 are inspected, and invalid ones are skipped.
            Only the headers of grey and RGB files are read, unless `channels` is set.
        labels : object
            Ignored.

        Returns
        -------
        ImageReader
            This reader, fitted.
        """
        self.check_fit()
        sample = select_evenly_spaced_images(as_image_list(images))
        settings = ReadSettings(band_indices=self._get_band_indices(), projection=self.projection)
        inspections = _map_valid_images(partial(_inspect_image, settings), sample)
        areas = [area for area, _ in inspections if area]
        self.median_area_ = int(np.median(areas)) if areas else None
        if self.max_pixels == "auto":
            median_area = min(self.median_area_ or _AUTO_MAX_AREA, _AUTO_MAX_AREA)
            self.reduced_pixels_: int | None = median_area
            self.max_pixels_: int | None = min(_AUTO_MAX_AREA_RATIO * median_area, _AUTO_MAX_AREA)
        else:
            self.max_pixels_ = self.reduced_pixels_ = self.max_pixels
        # The most frequent count is used, so that one saturated band does not count as alpha.
        votes = Counter(band_count for _, band_count in inspections)
        self.n_channels_ = max(votes, key=lambda count: (votes[count], count or 0), default=None)
        self.band_scales_ = None
        if self.n_channels_ and len(settings.band_indices or range(self.n_channels_)) > 1:
            magnitudes = _map_valid_images(partial(_measure_bands, self._get_settings()), sample)
            self.band_scales_ = compute_band_scales(magnitudes) if magnitudes else None
        return self

    def check_fit(self) -> None:
        """Raise `SettingError` for invalid parameters."""
        check_integer("min_pixels", self.min_pixels, min_value=1, max_value=MAX_PIXELS)
        check_choice("projection", self.projection, ("max", "mean", "min", None))
        self._get_band_indices()
        if self.max_pixels in ("auto", None):
            return
        if isinstance(self.max_pixels, str):
            raise SettingError(
                f"max_pixels must be a number, auto or None, not {self.max_pixels!r}"
            )
        check_integer("max_pixels", self.max_pixels, self.min_pixels, max_value=sys.float_info.max)

    def read(self, image: ImageLike, colour: bool = False) -> Floats:
        """Read one image as `read_image` does, and resize it to within the bounds.

        Parameters
        ----------
        image : path, PIL image or array
            The image, as for `read_image`.
        colour : bool
            Whether to return RGB instead of grey.

        Returns
        -------
        ndarray of shape (height, width) or (height, width, 3)
            The resized pixels, as float32.
        """
        return self.read_masked(image, "colour" if colour else "grey").pixels

    def read_masked(self, image: ImageLike, mode: ReadMode) -> MaskedPixels:
        """Read one image, resized to within the bounds, with the mask of its valid pixels.

        Parameters
        ----------
        image : path, PIL image or array
            The image, as for `read_image`, or a result of `add_masks`.
        mode : {"grey", "colour", "bands"}
            For grey and RGB images, "bands" equals "colour". For a multi-band image, "bands" is
            each channel divided by `band_scales_`. "colour" is RGB whose component i is the mean
            of those channels i, i + 3, and so on; two are magenta and green. "grey" is the mean of
            the channels that are not constant, each divided by its standard deviation.

        Returns
        -------
        pixels : ndarray of shape (height, width), (height, width, 3) or (height, width, channels)
            The resized pixels, as float32. Invalid ones are interpolated from the valid ones.
        mask : ndarray of shape (height, width) or None
            True where a pixel is valid. None if all are valid.
        """
        check_choice("mode", mode, ("grey", "colour", "bands"))
        if isinstance(image, CachedImageFile):
            return image.read_pixels(mode, self._get_settings())
        masked_pixels, _ = load_image(image, mode, self._get_settings())
        return masked_pixels

    def read_with_shape(self, image: ImageLike, colour: bool) -> tuple[Floats, tuple[int, int]]:
        """Read one image as `read` does, and also return its original shape.

        Parameters
        ----------
        image : path, PIL image or array
            The image, as for `read_image`.
        colour : bool
            Whether to return RGB instead of grey.

        Returns
        -------
        pixels : ndarray of shape (height, width) or (height, width, 3)
            The resized pixels, as float32.
        original_shape : tuple of int
            The (height, width) that `read_image` would return.
        """
        masked_pixels, original_shape = self.read_masked_with_shape(image, colour)
        return masked_pixels.pixels, original_shape

    def read_masked_with_shape(
        self, image: ImageLike, colour: bool
    ) -> tuple[MaskedPixels, tuple[int, int]]:
        """Read one image as `read_masked` does, and also return its original shape.

        Parameters
        ----------
        image : path, PIL image or array
            The image, as for `read_masked`.
        colour : bool
            Whether to return RGB instead of grey.

        Returns
        -------
        masked_pixels : tuple of (pixels, mask)
            The result of `read_masked`.
        original_shape : tuple of int
            The (height, width) that `read_image` would return.
        """
        return load_image(image, "colour" if colour else "grey", self._get_settings())

    def read_area(self, image: ImageLike) -> int:
        """Read the size of an image from its header.

        Parameters
        ----------
        image : path, PIL image or array
            The image, as for `read_image`.

        Returns
        -------
        int
            Its number of pixels, before any resizing.
        """
        with wrap_image_errors(image):
            return read_header(image, self._get_settings().get_decode_options(colour=True)).area

    def with_area(self, area: int | None, *, enlarge: bool = False) -> Self:
        """Copy this reader, with what it learned about the channels, but with another size limit.

        Parameters
        ----------
        area : int or None
            Larger images are reduced to this area. None keeps their size.
        enlarge : bool
            Whether smaller images are enlarged to it.

        Returns
        -------
        ImageReader
            The copy.
        """
        reader = copy.copy(self)
        reader.max_pixels = reader.max_pixels_ = reader.reduced_pixels_ = area
        if area is not None:
            reader.min_pixels = area if enlarge else min(self.min_pixels, area)
        return reader

    def compute_working_area(self) -> int | None:
        """Apply the bounds to `median_area_`.

        Returns
        -------
        int or None
            The area at which a typical training image is read, or None if that is unknown.
        """
        if self.median_area_ is None:
            return None
        return self._get_bounds().compute_area(self.median_area_)

    def transform(self, images: Iterable[ImageLike]) -> list[Floats]:
        """Read images in grey, resized to within the bounds.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images.

        Returns
        -------
        list of ndarray
            One float32 array of shape (height, width) for each image.
        """
        check_is_fitted(self)
        self.check_fit()
        return list(unwrap_results(map_images(self.read, images, "Reading images")))

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.requires_fit = self.max_pixels == "auto"
        tags.input_tags.two_d_array = False
        return tags

    def _get_settings(self) -> ReadSettings:
        return ReadSettings(
            bounds=self._get_bounds(),
            band_indices=self._get_band_indices(),
            projection=self.projection,
            is_fitted=hasattr(self, "max_pixels_"),
            band_count=self.n_channels_,
            band_scales=None if self.band_scales_ is None else tuple(self.band_scales_.tolist()),
        )

    def _get_band_indices(self) -> tuple[int, ...] | None:
        """Return `channels` as a validated tuple."""
        if self.channels is None:
            return None
        indices = tuple(np.array(self.channels, object).ravel().tolist())
        for index in indices:
            check_integer("each of channels", index, min_value=0, max_value=_MAX_BAND_INDEX)
        if not indices or len(set(indices)) < len(indices):
            raise SettingError(f"channels must be distinct indices, not {self.channels!r}")
        return indices

    def _get_bounds(self) -> AreaBounds:
        if self.max_pixels != "auto":
            return AreaBounds(self.min_pixels, self.max_pixels, reduced_area=self.max_pixels)
        return AreaBounds(self.min_pixels, self.max_pixels_, self.reduced_pixels_)


def get_read_settings(reader: ImageReader) -> ReadSettings:
    """Return the parameters and fitted attributes of `reader`."""
    return reader._get_settings()


def get_training_area(reader: ImageReader) -> int | None:
    """Return the median area of the images to which `reader` was fitted, if it is known."""
    is_median = reader.max_pixels == "auto" and reader.reduced_pixels_ != _AUTO_MAX_AREA
    return reader.median_area_ or (reader.reduced_pixels_ if is_median else None)


def select_band_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `channels` and `projection` among `settings`, whose keys may be nested paths."""
    return {
        name: value
        for path, value in settings.items()
        if (name := re.split(r"__|\.", path)[-1]) in ("channels", "projection")
    }


def read_grey_bytes(image: ImageLike) -> NDArray[np.uint8]:
    """Return the exact pixels of an opaque 8-bit grey image, which may be stored as RGB.

    Masks and no-data tags are ignored. Raise `ImageError` for any other image.
    """
    with wrap_image_errors(image):
        decoded = decode_image(image, DecodeOptions())
        pixels = np.asarray(decoded.pixels)
        if decoded.band_type is BandType.MULTIBAND:
            raise DataError(f"it has {pixels.shape[2]} channels, but grey is required")
        if pixels.dtype != np.uint8:
            raise DataError(f"its pixels are {pixels.dtype}, but 8-bit grey (uint8) is required")
        grey, *other_planes = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        has_alpha = len(other_planes) % 2 == 1
        if has_alpha and (other_planes.pop() != 255).any():
            raise DataError("it is partly transparent, but opaque grey is required")
        if any((plane != grey).any() for plane in other_planes):
            raise DataError("it is in colour, but grey is required")
        return np.array(grey, order="C")


def _map_valid_images[Result](
    function: Callable[[object], Result], images: Sequence[object]
) -> list[Result]:
    return [result for result in map_images(function, images) if not isinstance(result, ImageError)]


def _inspect_image(settings: ReadSettings, image: object) -> tuple[int, int | None]:
    """Return the area and the result of `count_bands`, from the header if it suffices."""
    with wrap_image_errors(image):
        header = read_header(image, settings.get_decode_options(colour=True))
    if settings.band_indices is None and header.band_type is not BandType.AMBIGUOUS:
        return header.area, header.band_count
    return header.area, count_bands(image, settings)


def _measure_bands(settings: ReadSettings, image: object) -> Floats:
    masked_pixels, _ = load_image(image, "bands", settings)
    return measure_band_magnitudes(*masked_pixels)
