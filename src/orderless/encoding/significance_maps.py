"""Significance maps: which coefficients of an image are large, y = {p : |⟨f, φₚ⟩| > T}.

Wavelet coefficients lie in Mallat's layout: the approximation in the top left corner, and around
it three detail bands for each level. The transform is periodic, and an image is first mirrored out
to a multiple of 2^levels, so that every element of a map holds exactly one coefficient.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted
lazy import pywt

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import ImageError, SettingError
from orderless._runtime.parameters import check_integer, check_number
from orderless.encoding.base import BaseEncoder
from orderless.io.images.batches import as_image_list, map_representative_images
from orderless.io.images.masks import MaskedPixels
from orderless.io.images.pixels import resize_plane
from orderless.io.images.reader import ImageReader
from orderless.stages.cooccurrence.grid import Maps
from orderless.stages.cooccurrence.groups import as_maps
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput

type _Coefficients = NDArray[np.float64]

_ROUNDING_TOLERANCE = 1e-6
"""Coefficients below this fraction of the largest pixel value are rounding errors."""


class SignificanceMaps(BaseEncoder):
    """Images → boolean maps of one shape.

    Parameters
    ----------
    wavelet : str or None
        The name of a discrete wavelet in PyWavelets. With None, the pixels are the coefficients.
    levels : int
        The number of levels of the wavelet transform; fewer if the image is too small.
    threshold : float or None
        T, in the units of `read_image`: 20 grey levels of an 8-bit image are 20/255.
    density : float
        Without a threshold, this fraction of the coefficients is significant. Zeros never are.
    offset : float or "median"
        Subtracted from the pixels first. "median" is each image's own median.
    max_pixels : int or None
        Maps are made at the median shape of the images given to `fit`, reduced to this area.
    channels, projection : as in ImageReader
        The bands to read, and the projection of a stack. Masked pixels are never significant.

    Attributes
    ----------
    image_shape_ : (height, width)
        Images of any other shape are stretched to this one.

    Examples
    --------
    >>> encoder = SignificanceMaps(wavelet=None, threshold=0.4)
    >>> encoder.fit_transform([np.array([[0.1, -0.9], [0.5, 0.4]])]).tolist()
    [[[False, True], [True, False]]]
    """

    output_ndim = 2
    _output_dtype = np.bool_

    def __init__(
        self,
        wavelet: str | None = "bior4.4",
        levels: int = 4,
        threshold: float | None = None,
        density: float = 0.1,
        offset: float | Literal["median"] = 0.0,
        max_pixels: int | None = None,
        *,
        channels: int | Sequence[int] | None = None,
        projection: Literal["max", "mean", "min"] | None = None,
    ) -> None:
        self.wavelet = wavelet
        self.levels = levels
        self.threshold = threshold
        self.density = density
        self.offset = offset
        self.max_pixels = max_pixels
        self.channels = channels
        self.projection = projection

    def fit(
        self,
        images: Iterable[ImageInput],
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose `image_shape_`.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images.
        labels, groups : ignored
            The maps do not depend on them.

        Returns
        -------
        SignificanceMaps
            The encoder itself.
        """
        self._check_parameters()
        images = as_image_list(images)
        self.reader_ = ImageReader(
            min_pixels=1,
            max_pixels=self.max_pixels,
            channels=self.channels,
            projection=self.projection,
        ).fit(images)
        shapes = map_representative_images(
            lambda image: self._read_masked_pixels(image).pixels.shape, images
        )
        self.image_shape_ = tuple(np.quantile(shapes, 0.5, axis=0, method="lower").tolist())
        return self

    @property
    def output_shape_(self) -> tuple[int, ...]:
        block_size = 2 ** self._get_level_count()
        return tuple(side + -side % block_size for side in self.image_shape_)

    def encode(self, image: ImageInput) -> Maps:
        pixels, mask = self._read_resized(image)
        coefficients = self._compute_coefficients(pixels - self._compute_offset(pixels, mask))
        # In float32, as the pixels are: a pixel that equals the threshold must not exceed it.
        magnitudes = abs(coefficients).astype(np.float32)
        valid_count = magnitudes.size
        if mask is not None:
            coefficient_mask = self._tile_mask(mask)
            magnitudes *= coefficient_mask
            valid_count = int(np.count_nonzero(coefficient_mask))
        min_magnitude = max(self.threshold or 0, _ROUNDING_TOLERANCE * float(abs(pixels).max()))
        is_significant: Maps = magnitudes > min_magnitude
        if self.threshold is None:
            is_significant &= _select_largest(magnitudes, max(1, round(self.density * valid_count)))
        return is_significant

    def coefficients(self, image: ImageInput) -> _Coefficients:
        """Compute the values to which the threshold is applied.

        Parameters
        ----------
        image : path, array or PIL image
            The image to transform.

        Returns
        -------
        float64 array of a map's shape
            The coefficients, in Mallat's layout.
        """
        pixels, mask = self._read_resized(image)
        return self._compute_coefficients(pixels - self._compute_offset(pixels, mask))

    def approximate(self, image: ImageInput, significant: ArrayLike | None = None) -> _Coefficients:
        """Reconstruct an image from its significant coefficients.

        Parameters
        ----------
        image : path, array or PIL image
            The image to approximate.
        significant : boolean array of a map's shape, optional
            The coefficients to keep. The default is the image's own map.

        Returns
        -------
        float64 array of shape image_shape_
            The reconstructed pixels.
        """
        offset = self._compute_offset(*self._read_resized(image))
        coefficients = self.coefficients(image)
        mask = self.encode(image) if significant is None else significant
        coefficients *= as_maps(np.asarray(mask)[None], coefficients.shape)[0]
        return self._reconstruct_pixels(coefficients) + offset

    def _check_parameters(self) -> None:
        if self.wavelet is not None and self.wavelet not in pywt.wavelist(kind="discrete"):
            raise SettingError(
                "wavelet must be None or a discrete wavelet of PyWavelets, "
                f"such as haar, db4 or bior4.4, not {self.wavelet!r}"
            )
        check_integer("levels", self.levels, 1)
        if self.threshold is not None:
            check_number("threshold", self.threshold, allow_zero=True)
        check_number("density", self.density, max_value=1)
        if self.offset != "median":
            check_number("offset", self.offset, allow_zero=True)

    def _read_masked_pixels(self, image: ImageInput) -> MaskedPixels:
        if isinstance(image, LocalFeatures):
            raise ImageError("features", "a significance map needs pixels, not local features")
        return self.reader_.read_masked(image, "grey")

    def _read_resized(self, image: ImageInput) -> MaskedPixels:
        check_is_fitted(self)
        pixels, mask = self._read_masked_pixels(image)
        size = self.image_shape_[::-1]
        if mask is not None:
            mask = resize_plane(mask.astype(np.float32), size) > 0.5
        return MaskedPixels(resize_plane(pixels, size), mask)

    def _compute_offset(self, pixels: Floats, mask: Maps | None) -> float:
        if self.offset != "median":
            return float(self.offset)
        return float(np.median(pixels[mask] if mask is not None and mask.any() else pixels))

    def _pad_to_output_shape[Array: NDArray[Any]](self, values: Array) -> Array:
        if self.output_shape_ == values.shape:
            return values
        padding = np.subtract(self.output_shape_, values.shape)
        return cast(Array, np.pad(values, [(0, width) for width in padding], "symmetric"))

    def _tile_mask(self, mask: Maps) -> Maps:
        """Return the mask of the coefficients, which is that of the pixels at their centres."""
        tiled_mask = self._pad_to_output_shape(mask.copy())
        for level in range(self._get_level_count()):
            region = _get_level_region(tiled_mask, level)
            region[:] = np.tile(region[::2, ::2], (2, 2))
        return tiled_mask

    def _get_level_count(self) -> int:
        max_level_count = int(math.log2(min(self.image_shape_)))
        return 0 if self.wavelet is None else min(self.levels, max_level_count)

    def _compute_coefficients(self, pixels: Floats) -> _Coefficients:
        values = self._pad_to_output_shape(pixels.astype(np.float64))
        for level in range(self._get_level_count()):
            region = _get_level_region(values, level)
            approximation, details = pywt.dwt2(region, self.wavelet, "periodization")
            horizontal, vertical, diagonal = details
            region[:] = np.block([[approximation, vertical], [horizontal, diagonal]])
        return values

    def _reconstruct_pixels(self, values: _Coefficients) -> _Coefficients:
        for level in reversed(range(self._get_level_count())):
            region = _get_level_region(values, level)
            top, bottom = np.vsplit(region, 2)
            approximation, vertical = np.hsplit(top, 2)
            horizontal, diagonal = np.hsplit(bottom, 2)
            bands = (approximation, (horizontal, vertical, diagonal))
            region[:] = pywt.idwt2(bands, self.wavelet, "periodization")
        height, width = self.image_shape_
        return values[:height, :width]


def _get_level_region(values: NDArray[Any], level: int) -> NDArray[Any]:
    """Return a view of the top left region that holds the four bands of `level`."""
    return values[: values.shape[0] >> level, : values.shape[1] >> level]


def _select_largest(magnitudes: Floats, count: int) -> Maps:
    """Return a mask of the `count` largest values."""
    min_selected = np.partition(magnitudes.ravel(), -count)[-count]
    mask: Maps = magnitudes > min_selected
    tied_indices = np.flatnonzero(magnitudes == min_selected)
    missing_count = count - np.count_nonzero(mask)
    # Ties are broken at even spacing, so that no part of the image is favoured.
    mask.flat[tied_indices[np.arange(missing_count) * len(tied_indices) // missing_count]] = True
    return mask
