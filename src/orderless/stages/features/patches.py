"""Contrast-normalised 5 × 5 patches of pixels, after Coates and Ng (2011).

The image is divided by its white level, so the descriptors are invariant to gain. Colour is
converted to orthonormal opponent planes. Each plane is sampled at the 21 pixels of the patch
without its corners, and their mean is subtracted. All planes are then divided by one contrast,
s = √(variance + `low_contrast`²). The descriptor ends with the planes' means and ln s.

An oriented patch is rotated so that its gradient points down, in steps of 11.25°. Rotation and
mirroring are linear maps of the 25 pixels, by Gaussian-process interpolation: unlike bilinear
interpolation, it blurs all angles nearly alike, so a descriptor does not reveal its angle.
"""

from abc import abstractmethod
from functools import cache

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.polar import to_polar
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_choice, check_integer, check_number
from orderless.io.images.masks import Mask
from orderless.stages.features.brightness import measure_white_level
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.image_pyramid import build_pyramid, scale_positions
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.masking import drop_invalid_features

_SIDE = 5
_RADIUS = _SIDE // 2
_SAMPLE_COUNT = 21
_PLANE_WIDTH = 24
"""A plane's values: its samples, its mean, ln s (0 after the first plane), and 0."""
_MEAN_COLUMN = _SAMPLE_COUNT
_CONTRAST_COLUMN = _SAMPLE_COUNT + 1
_ANGLE_COUNT = 32
_INTERPOLATION_SIGMA = 0.8
_GRADIENT_SIGMA = 1.6
_MEAN_WEIGHT = 4.0
_CHROMA_MEAN_WEIGHT = 12.0
_CONTRAST_WEIGHT = np.float32(1)

_PIXEL_OFFSETS = (np.arange(_SIDE) - _RADIUS + 1j * (np.arange(_SIDE)[:, None] - _RADIUS)).ravel()
"""x + iy of each pixel of a patch, in row-major order."""
_SAMPLE_OFFSETS = _PIXEL_OFFSETS[abs(_PIXEL_OFFSETS) < _RADIUS + 0.5]
_PHASES = np.exp(2j * np.pi * np.arange(_ANGLE_COUNT) / _ANGLE_COUNT)
_DOUBLE_COSINES = (_PHASES**2).real.astype(np.float32)
_DOUBLE_SINES = (_PHASES**2).imag.astype(np.float32)
_SAMPLE_MASK = (np.arange(_PLANE_WIDTH) < _SAMPLE_COUNT).astype(np.float32).reshape(-1, 8)
_MOMENT_SELECTORS = np.eye(4, 8, dtype=np.float32)
_OPPONENT_AXES = np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]) / np.sqrt([[3], [2], [6]])


class BasePatches(BaseExtractor):
    """Extracts patches from the planes that a subclass derives from an image."""

    def __init__(
        self,
        step: int = 4,
        first_level: int = 0,
        n_scales: int = 1,
        low_contrast: float = 0.03,
        *,
        oriented: bool = False,
        mirror: bool = False,
    ) -> None:
        self.step = step
        self.first_level = first_level
        self.n_scales = n_scales
        self.low_contrast = low_contrast
        self.oriented = oriented
        self.mirror = mirror

    @abstractmethod
    def _compute_planes(self, pixels: Floats) -> Floats:
        """Return shape (n_planes, height, width). The first plane is the brightness."""

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Compute the descriptors of a decoded image, from the finest scale to the coarsest.

        Parameters
        ----------
        pixels : float32 array of shape (height, width), or (height, width, bands) if `colour`
            The image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the white level.

        Returns
        -------
        LocalFeatures
            Descriptors of 24 values for each plane, with positions and sizes.
        """
        check_integer("step", self.step, min_value=1, max_value=4096)
        check_integer("first_level", self.first_level, min_value=0, max_value=24)
        check_integer("n_scales", self.n_scales, min_value=1, max_value=12)
        check_number("low_contrast", self.low_contrast)
        check_choice("oriented", self.oriented, (False, True))
        check_choice("mirror", self.mirror, (False, True))
        height, width = pixels.shape[:2]
        planes = self._compute_planes(pixels / np.float32(measure_white_level(pixels, mask)))
        levels = range(self.first_level, self.first_level + 2 * self.n_scales, 2)
        pyramids = [build_pyramid(plane, levels[-1] + 1) for plane in planes]
        images = [_stack_planes([pyramid[level] for pyramid in pyramids]) for level in levels]
        counts = [_count_patches(image, self.step) for image in images]
        descriptors = np.empty((sum(counts), len(planes) * _PLANE_WIDTH), np.float32)
        positions = np.empty((sum(counts), 2), np.float32)
        mirrored = np.empty(sum(counts), bool)
        options = int(self.step), float(self.low_contrast), bool(self.oriented), bool(self.mirror)
        for level, image, count, end in zip(levels, images, counts, np.cumsum(counts), strict=True):
            rows = slice(end - count, end)
            out = descriptors[rows].reshape(-1, 8), positions[rows], mirrored[rows]
            _describe_patches(image, _make_filters(), options, out)
            level_height, level_width = pyramids[0][level].shape
            x_scale = width / level_width
            y_scale = height / level_height
            scale_positions(positions[rows], x_scale, y_scale, positions[rows])
        np.minimum(positions, np.array([width - 1, height - 1], np.float32), out=positions)
        sizes = np.repeat(_SIDE * 2 ** (np.array(levels) / 2), counts).astype(np.float32)
        features = LocalFeatures(
            descriptors,
            positions,
            sizes,
            image_shape=(height, width),
            mirrored=mirrored if self.mirror else None,
        )
        return drop_invalid_features(features, mask)


class GreyPatches(BasePatches):
    """Extracts contrast-normalised 5 × 5 patches of the brightness, on a regular grid.

    Parameters
    ----------
    step : int
        The distance between adjacent patches, in pixels of their scale.
    first_level : int
        At the first scale, the image is reduced by √2 to this power.
    n_scales : int
        The number of scales, each half as large as the last.
    low_contrast : float
        Patches whose deviation is below this fraction of the white level are not amplified.
    oriented : bool
        Whether to rotate each patch so that its gradient points down.
    mirror : bool
        Whether to mirror each patch to a canonical form, and record that in `mirrored`.

    Examples
    --------
    >>> GreyPatches(step=4).extract(np.eye(13)).descriptors.shape
    (9, 24)
    """

    def _compute_planes(self, pixels: Floats) -> Floats:
        return pixels[None]


class ColourPatches(BasePatches):
    """Extracts contrast-normalised 5 × 5 patches in opponent colours, on a regular grid.

    Of a multi-band image, it takes the mean of the bands and two contrasts between their thirds.

    Parameters
    ----------
    step, first_level, n_scales, low_contrast, oriented, mirror : as in GreyPatches
        The grid, the normalisation and the invariances.

    Examples
    --------
    >>> ColourPatches(step=4).extract(np.ones((13, 13, 3))).descriptors.shape
    (9, 72)
    """

    colour = True

    def _compute_planes(self, pixels: Floats) -> Floats:
        band_count = pixels.shape[2]
        axes = _OPPONENT_AXES[:, 3 * np.arange(band_count) // band_count] * 3 / band_count
        with single_threaded_blas:
            planes: Floats = np.tensordot(axes.astype(np.float32), pixels, axes=(1, 2))
        return planes


def _stack_planes(planes: list[Floats]) -> Floats:
    """Return `planes` as one array, padded at the bottom and right to hold at least one patch."""
    image = np.stack(planes)
    if min(image.shape[1:]) >= _SIDE:
        return image
    return np.pad(image, [(0, 0), *((0, max(0, _SIDE - n)) for n in image.shape[1:])], "edge")


def _count_patches(image: Floats, step: int) -> int:
    _, height, width = image.shape
    return int(((height - _SIDE) // step + 1) * ((width - _SIDE) // step + 1))


@cache
def _make_filters() -> tuple[Floats, Floats]:
    """Return two matrices whose rows are multiplied by the 25 pixels of a patch.

    The first gives x, y, x² − y² and 2xy moments. The second has 25 × 24 weights for each angle,
    without and with mirroring, and gives a plane's centred samples and its mean.
    """

    def compute_covariances(offsets: NDArray[np.complex128]) -> NDArray[np.float64]:
        distances = abs(_PIXEL_OFFSETS[:, None] - offsets)
        return 1 + np.exp(-np.square(distances / _INTERPOLATION_SIGMA) / 2)

    z = _PIXEL_OFFSETS
    window = np.exp(-np.square(abs(z) / _GRADIENT_SIGMA) / 2) * np.isin(z, _SAMPLE_OFFSETS)
    moments = np.zeros((len(z), 8), np.float32)
    moments[:, :4] = (window * [z.real, z.imag, (z * z).real, (z * z).imag]).T
    samplers = np.zeros((_ANGLE_COUNT, 2, len(z), _PLANE_WIDTH), np.float32)
    for angle, is_mirrored in np.ndindex(_ANGLE_COUNT, 2):
        offsets = _PHASES[angle] * (-_SAMPLE_OFFSETS.conj() if is_mirrored else _SAMPLE_OFFSETS)
        weights = np.linalg.solve(compute_covariances(z), compute_covariances(offsets))
        weights /= weights.sum(axis=0)
        means = weights.mean(axis=1, keepdims=True)
        samplers[angle, is_mirrored, :, : _MEAN_COLUMN + 1] = np.hstack([weights - means, means])
    return moments, samplers.reshape(-1, 8)


@kernel
def _describe_patches(
    image: Floats,
    filters: tuple[Floats, Floats],
    options: tuple[int, float, bool, bool],
    out: tuple[Floats, Floats, NDArray[np.bool_]],
) -> None:
    """Fill the descriptors, the positions and the mirror flags of a centred grid of patches.

    The 24 values of a plane are 3 rows of 8, in the descriptors and in the samplers.
    """
    moments, samplers = filters
    step, low_contrast, oriented, mirror = options
    descriptors, positions, mirrored = out
    plane_count, height, width = image.shape
    rows = image.reshape(plane_count * height, width)
    flat_descriptors = descriptors.reshape(-1)
    is_sample = tiles.load_tile(_SAMPLE_MASK, 0, 0, 3, 8)
    n = 0
    for top in range((height - _SIDE) % step // 2, height - _SIDE + 1, step):
        for left in range((width - _SIDE) % step // 2, width - _SIDE + 1, step):
            angle, is_mirrored = 0, False
            if oriented or mirror:
                angle, is_mirrored = _find_pose(rows, top, left, moments, oriented)
            mirrored[n] = mirror and is_mirrored
            first_row = (2 * angle + mirrored[n]) * _SIDE * _SIDE
            squares = tiles.make_tile(0, 3, 8)
            for plane in range(plane_count):
                values = tiles.make_tile(0, 3, 8)
                for y in range(_SIDE):
                    row_values = tiles.make_tile(0, 3, 8)
                    for x in range(_SIDE):
                        pixel = tiles.load_tile(rows, plane * height + top + y, left + x, 1, 1)
                        row = first_row + _SIDE * y + x
                        row_values += tiles.load_tile(samplers, 3 * row, 0, 3, 8) * pixel
                    values += row_values
                tiles.store_tile(descriptors, 3 * (n * plane_count + plane), 0, values)
                squares += values * values * is_sample
            variance = tiles.reduce_sum(squares) / np.float32(_SAMPLE_COUNT * plane_count)
            contrast = np.sqrt(variance + np.float32(low_contrast * low_contrast))
            for plane in range(plane_count):
                mean_weight = np.float32(_CHROMA_MEAN_WEIGHT if plane else _MEAN_WEIGHT)
                scales = is_sample * (np.float32(1) / contrast - mean_weight) + mean_weight
                values = tiles.load_tile(descriptors, 3 * (n * plane_count + plane), 0, 3, 8)
                tiles.store_tile(descriptors, 3 * (n * plane_count + plane), 0, values * scales)
            flat_descriptors[n * plane_count * _PLANE_WIDTH + _CONTRAST_COLUMN] = (
                _CONTRAST_WEIGHT * np.log(contrast)
            )
            positions[n, 0] = left + _RADIUS
            positions[n, 1] = top + _RADIUS
            n += 1


@inlined
def _find_pose(
    rows: Floats, top: int, left: int, moments: Floats, oriented: bool
) -> tuple[int, bool]:
    """Return the index of the patch's rotation, and whether its xy moment is then negative."""
    sums = tiles.make_tile(0, 1, 8)
    for y in range(_SIDE):
        row_sums = tiles.make_tile(0, 1, 8)
        for x in range(_SIDE):
            pixel = tiles.load_tile(rows, top + y, left + x, 1, 1)
            row_sums += tiles.load_tile(moments, _SIDE * y + x, 0, 1, 8) * pixel
        sums += row_sums
    selected = sums * tiles.load_tile(_MOMENT_SELECTORS, 0, 0, 4, 8)
    x_moment, y_moment, cosine_moment, sine_moment = tiles.reduce_row_sum(selected)
    angle = 0
    if oriented:
        _, eighths = to_polar(y_moment, -x_moment)
        angle = int(eighths * (_ANGLE_COUNT / 8) + (_ANGLE_COUNT + 0.5)) % _ANGLE_COUNT
    asymmetry = sine_moment * _DOUBLE_COSINES[angle] - cosine_moment * _DOUBLE_SINES[angle]
    return angle, asymmetry < 0
