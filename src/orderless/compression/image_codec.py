"""A wavelet codec whose context model is learned from aligned training images."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from orderless._runtime.arrays import Integers
from orderless._runtime.errors import BadImagesError, DataError, ImageError, SettingError
from orderless._runtime.parameters import check_choice, check_integer, check_number, make_rng
from orderless.compression import container, entropy, wavelet
from orderless.compression.priors import Priors
from orderless.compression.rate_control import (
    DEFAULT_RDO_LAMBDA,
    STEP_COUNT,
    EncodedImage,
    search_target_psnr,
    search_target_size,
)
from orderless.compression.scan import Scan, build_scan
from orderless.compression.training import learn_fold_priors, learn_weights
from orderless.io.images.batches import (
    as_image_list,
    get_image_name,
    map_images,
    map_representative_images,
    unwrap_results,
)
from orderless.io.images.reader import ImageLike, read_grey_bytes

type GreyPixels = NDArray[np.uint8]

MAX_PIXELS = 2**21
CONTEXTS = "groups", "position", "neighbours"

_MAX_GROUP_SIZE = 64
_MAX_SAMPLE_PIXELS = 2**26
_STEPS = np.array([*map(entropy.compute_step, range(STEP_COUNT))]) / 2**wavelet.FRACTION_BITS
"""The quantiser step for each step index, in grey levels."""


class ImageCodec(BaseEstimator):
    """A lossy codec for aligned 8-bit grey images of one size.

    Parameters
    ----------
    group_size : int
        The number of coefficients in a co-occurrence group, from 1 to 64. The model's size grows
        with it.
    contexts : sequence of {"groups", "position", "neighbours"}
        The contexts on which the probabilities depend. Omit one to measure its effect.
    random_state : int or None
        The seed for sampling and training.

    Attributes
    ----------
    image_shape_ : tuple of int
        The (height, width) of the images.
    fingerprint_ : int
        A CRC-32 of all learned parameters. It seeds each file's checksum.

    Examples
    --------
    >>> images = np.random.default_rng(0).integers(100, 140, (5, 12, 16), np.uint8)
    >>> codec = ImageCodec().fit(images[:4])
    >>> psnr(images[4], codec.decompress(codec.compress(images[4], psnr=35))) >= 35
    True
    """

    def __init__(
        self,
        group_size: int = 8,
        contexts: str | Sequence[str] = CONTEXTS,
        random_state: int | None = 0,
    ) -> None:
        self.group_size = group_size
        self.contexts = contexts
        self.random_state = random_state

    def fit(self, images: Iterable[ImageLike], labels: object = None) -> Self:
        """Learn the priors and the context weights.

        Parameters
        ----------
        images : iterable of images
            At least two paths, arrays or PIL images, all 8-bit grey and of one shape.
        labels : object
            Ignored.

        Returns
        -------
        ImageCodec
            This codec, fitted.
        """
        check_integer("group_size", self.group_size, min_value=1, max_value=_MAX_GROUP_SIZE)
        contexts = [] if self.contexts is None else np.ravel(self.contexts).tolist()
        for name in contexts:
            check_choice("each of contexts", name, CONTEXTS)
        rng = make_rng(self.random_state)
        coefficients = _sample_coefficients(as_image_list(images), rng)
        priors, holdout_images = learn_fold_priors(
            coefficients, self.group_size, contexts, seed=int(rng.integers(2**31))
        )
        self.image_shape_ = coefficients.shape[1:]
        self.probability_table_ = entropy.compute_probability_table()
        self.uses_neighbours_ = "neighbours" in contexts
        self.weights_ = learn_weights(
            holdout_images, self._build_scan(), self.probability_table_, rng
        )
        self.priors_: tuple[NDArray[Any], ...] = tuple(priors)
        self.fingerprint_ = self._compute_fingerprint()
        return self

    def compress(
        self,
        image: ImageLike,
        *,
        psnr: float | None = None,
        size: int | None = None,
        step: float | None = None,
    ) -> bytes:
        """Compress an image to exactly one of the targets `psnr`, `size` and `step`.

        Parameters
        ----------
        image : path, PIL image or array
            An 8-bit grey image of shape `image_shape_`.
        psnr : float, optional
            The minimum PSNR, in dB. `math.inf` is lossless.
        size : int, optional
            The maximum size in bytes, including the header.
        step : float, optional
            The quantiser step, in grey levels. It needs no search, so it is the fastest target.

        Returns
        -------
        bytes
            The compressed image.
        """
        check_is_fitted(self)
        check_target(psnr=psnr, size=size, step=step)
        pixels = _read_pixels(self.image_shape_, image)
        residual = (wavelet.analyse_image(pixels) - self._get_priors().mean).ravel()
        if step is not None:
            step_index = int(abs(np.log(_STEPS / step)).argmin())
            data, _ = self._encode_residual(residual, step_index, DEFAULT_RDO_LAMBDA)
            return data
        encode = partial(self._encode_candidate, pixels, residual)
        if psnr is not None:
            return search_target_psnr(encode, min_psnr=psnr).data
        assert size is not None
        data = search_target_size(encode, max_size=size).data
        if len(data) > size:
            raise ImageError(
                get_image_name(image), f"it needs at least {len(data)} bytes, but size is {size}"
            )
        return data

    def decompress(self, data: bytes) -> GreyPixels:
        """Decode a compressed image.

        Parameters
        ----------
        data : bytes
            The result of `compress`.

        Returns
        -------
        ndarray of shape `image_shape_`
            The pixels, as uint8.

        Raises
        ------
        CompressedFileError
            If `data` is damaged or was compressed with another model.
        """
        check_is_fitted(self, "fingerprint_")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise DataError(f"expected the bytes of a compressed image, not {type(data).__name__}")
        step_index, stream = container.unpack_stream(self.fingerprint_, bytes(data))
        model = self._build_entropy_model(step_index)
        residual = entropy.decode_coefficients(self._build_scan(), model, stream)
        return self._reconstruct_pixels(residual)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.two_d_array = False
        return tags

    def _encode_candidate(
        self, pixels: GreyPixels, residual: Integers, step_index: int, rdo_lambda: float
    ) -> EncodedImage:
        data, decoded = self._encode_residual(residual, step_index, rdo_lambda)
        return EncodedImage(data, psnr(pixels, self._reconstruct_pixels(decoded)))

    def _encode_residual(
        self, residual: Integers, step_index: int, rdo_lambda: float
    ) -> tuple[bytes, Integers]:
        """Return the compressed image, and the residual that it decodes to."""
        scan = self._build_scan()
        model = self._build_entropy_model(step_index)
        stream, decoded = entropy.encode_coefficients(scan, model, residual, rdo_lambda)
        return container.pack_stream(self.fingerprint_, step_index, stream), decoded

    def _reconstruct_pixels(self, residual: Integers) -> GreyPixels:
        """Return the pixels for a flat `residual`, which is overwritten."""
        coefficients = residual.reshape(self.image_shape_)
        coefficients += self._get_priors().mean
        return wavelet.as_pixels(wavelet.synthesise_image(coefficients))

    def _get_priors(self) -> Priors:
        return Priors(*self.priors_)

    def _build_entropy_model(self, step_index: int) -> entropy.EntropyModel:
        priors = self._get_priors()
        return priors.build_entropy_model(step_index, self.weights_, self.probability_table_)

    def _build_scan(self) -> Scan:
        scan = build_scan(self.image_shape_)
        if self.uses_neighbours_:
            return scan
        return scan._replace(link_targets=np.full_like(scan.link_targets, len(scan.positions)))

    def _compute_fingerprint(self) -> int:
        settings = np.array([*self.image_shape_, self.uses_neighbours_], np.int32)
        fingerprint = 0
        for array in *self.priors_, self.weights_, self.probability_table_, settings:
            fingerprint = zlib.crc32(array.tobytes(), fingerprint)
        return fingerprint


def psnr(first: ArrayLike, second: ArrayLike) -> float:
    """Compute the peak signal-to-noise ratio between two images.

    Parameters
    ----------
    first : array-like
        Grey levels from 0 to 255, of any shape.
    second : array-like
        Grey levels in the same range and shape as `first`.

    Returns
    -------
    float
        The ratio in dB, or `math.inf` if the arrays are equal.
    """
    if np.shape(first) != np.shape(second):
        raise DataError(
            f"first and second must have equal shapes; got {np.shape(first)} and {np.shape(second)}"
        )
    mean_squared_error = float(np.square(np.subtract(first, second, dtype=float)).mean())
    return 10 * math.log10(255**2 / mean_squared_error) if mean_squared_error else math.inf


def check_target(*, psnr: float | None, size: int | None, step: float | None) -> None:
    """Raise `SettingError` unless exactly one target is set, and it is within its range."""
    if sum(target is not None for target in (psnr, size, step)) != 1:
        raise SettingError("specify exactly one of psnr, size and step")
    if psnr is not None and psnr != math.inf:
        check_number("psnr", psnr)
    if size is not None:
        check_integer("size", size, min_value=container.HEADER_SIZE)
    if step is not None:
        check_number("step", step, min_value=_STEPS[0], max_value=_STEPS[-1])


def find_unusable_images(images: list[ImageLike]) -> dict[int, ImageError]:
    """Return, by index, the error of each image that is not 8-bit grey of the most common shape."""
    try:
        shape = _find_most_common_shape(images)
    except BadImagesError as error:
        return dict(enumerate(error.errors))
    results = map_images(partial(_read_pixels, shape), images, "Checking images")
    return {index: result for index, result in enumerate(results) if isinstance(result, ImageError)}


def _sample_coefficients(images: list[ImageLike], rng: np.random.Generator) -> Integers:
    """Validate all `images`, and return the wavelet coefficients of a bounded random sample."""
    if len(images) < 2:
        name = get_image_name(images[0], default="1 image")
        raise DataError(f"a codec needs at least 2 training images; got only {name}")
    shape = _find_most_common_shape(images)
    sample_rows = rng.permutation(len(images))
    sample_size = min(len(images), _MAX_SAMPLE_PIXELS // math.prod(shape))
    sample = np.empty((sample_size, *shape), np.int32)
    results = map_images(partial(_read_pixels, shape), images, "Reading images")
    for pixels, row in zip(unwrap_results(results), sample_rows, strict=True):
        if row < sample_size:
            sample[row] = wavelet.analyse_image(pixels)
    return sample


def _find_most_common_shape(images: list[ImageLike]) -> tuple[int, ...]:
    shape_counts = Counter(map_representative_images(_read_shape, images))
    return shape_counts.most_common(1)[0][0]


def _read_shape(image: ImageLike) -> tuple[int, ...]:
    pixels = read_grey_bytes(image)
    if pixels.size > MAX_PIXELS:
        raise ImageError(
            get_image_name(image),
            f"it has {pixels.size:,} pixels, but the codec's limit is {MAX_PIXELS:,}",
        )
    return pixels.shape


def _read_pixels(expected_shape: tuple[int, ...], image: ImageLike) -> GreyPixels:
    pixels = read_grey_bytes(image)
    if pixels.shape != expected_shape:
        height, width = pixels.shape
        expected_height, expected_width = expected_shape
        raise ImageError(
            get_image_name(image),
            f"it is {width}×{height}, but the codec's images are "
            f"{expected_width}×{expected_height}",
        )
    return pixels
