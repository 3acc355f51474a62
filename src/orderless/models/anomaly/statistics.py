"""The distribution of good descriptors at each position, and the distance of cells from it.

Each position has a mean and a variance. A vocabulary clusters the positions into regions of similar
appearance, and each region has a full covariance of the residuals, averaged over 2 × 2 cells. The
distance of a cell is its log squared Mahalanobis distance, less the log of the typical one there.
"""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
lazy import cv2

from orderless._numerics.nearest import NearestWordSearch
from orderless._runtime.arrays import Floats, Integers
from orderless.io.images.masks import Mask
from orderless.models.anomaly.cells import Cells, blur_map, dilate_mask, resample_grid, resize_map
from orderless.models.anomaly.layout import Layout
from orderless.stages.base import clone_stage
from orderless.stages.protocols import VocabularyLearner

_VARIANCE_SIGMA = 1.0
_TEXTURE_SIGMA = 4.0
_TEXTURE_BORDER_CELLS = 2
_VARIANCE_SHRINKAGE = 0.25
_MIN_VARIANCE = 1e-8
_CONTEXT_AXIS_COUNT = 12
_BORDER_DECAYS = 0.7, 3.0
_IMAGE_AXIS_COUNT = 4
_SURROUND_AXIS_COUNT = 16
_NEIGHBOUR_AXIS_COUNT = 8
_NEIGHBOUR_DISTANCE = 3
_CENTRE_WINDOW = 3, 3
_SURROUND_WINDOW = 9, 9
_REGION_POSITION_WEIGHT = 3.0
_PRIOR_SAMPLE_COUNT = 250
"""A region's covariance is shrunk to the common one, as if by this number of samples."""
_MIN_COVARIANCE_SHRINKAGE = 0.1
_COVARIANCE_REGULARISATION = 0.01
_DISTANCE_SIGMA = 0.6
_MASK_MARGIN_CELLS = 2


class PositionStatistics(NamedTuple):
    """The first two moments of the good descriptors, on a grid of (rows, columns) cells."""

    means: Floats
    """Shape (rows, columns, d)."""
    inverse_deviations: Floats
    """Shape (rows, columns, d)."""
    context: Floats
    """Shape (rows, columns, k): a position's mean appearance, and its distance to borders."""
    coverage: Floats
    """Shape (rows, columns): the fraction of the training images in which a cell is valid."""
    descriptor_scale: float
    """Multiplies descriptors to a mean variance of 1."""
    mask_margin: int
    """The number of cells by which a mask is dilated where most training images are valid."""


class RegionGaussians(NamedTuple):
    """The covariances of the residuals, on a grid of half the resolution."""

    regions: Integers
    """The region of each position."""
    whitening: Floats
    """Shape (regions, d, d)."""
    typical_distances: Floats
    """The typical squared distance of the training images at each position."""


def fit_position_statistics(
    training_cells: Sequence[Cells], layout: Layout, shape: tuple[int, int]
) -> PositionStatistics:
    """Estimate the moments on a grid of `shape`. For a texture, they vary slowly with position."""
    grids = [_resample_cells(cells, shape) for cells in training_cells]
    counts = np.sum([cells.mask for cells in grids], axis=0, dtype=np.float32)[..., None]
    is_texture = layout == "texture"

    def average(sums: Floats, sigma: float) -> Floats:
        if is_texture:
            sigma = _TEXTURE_SIGMA
        border = _TEXTURE_BORDER_CELLS if is_texture else 0
        weights = _smooth_grid(counts, sigma, border)
        return np.asarray(_smooth_grid(sums, sigma, border) / weights.clip(min=1e-6), np.float32)

    sums = np.zeros_like(grids[0].descriptors)
    for descriptors, mask in grids:
        sums += descriptors * mask[..., None]
    means = average(sums, sigma=0)
    squares = np.zeros_like(sums)
    for descriptors, mask in grids:
        residuals = descriptors - means
        squares += np.square(residuals - _average_cells(residuals, mask)) * mask[..., None]
    variances = average(squares, _VARIANCE_SIGMA)
    axis_variances = squares.sum(axis=(0, 1)) / max(float(counts.sum()), 1.0)
    mean_variance = max(float(axis_variances.mean()), _MIN_VARIANCE)
    # Each axis keeps its relative scale, which the transforms have set.
    regularised = axis_variances + np.float32(1e-3 * mean_variance)
    ratios = (variances / regularised + _VARIANCE_SHRINKAGE) / (1 + _VARIANCE_SHRINKAGE)
    descriptor_scale = means.shape[2] ** 0.5
    context = [
        descriptor_scale * means[..., :_CONTEXT_AXIS_COUNT] / 2,
        np.log(ratios.mean(axis=2, keepdims=True)),
        _encode_border_distances(shape),
    ]
    return PositionStatistics(
        means=means,
        inverse_deviations=np.asarray(1 / np.sqrt(ratios * mean_variance), np.float32),
        context=np.concatenate(context, axis=2),
        coverage=np.asarray(counts[..., 0] / len(grids), np.float32),
        descriptor_scale=descriptor_scale,
        # Registration masks what lies outside the image, and a part may be close to that border.
        mask_margin=0 if layout == "rotating" else _MASK_MARGIN_CELLS,
    )


def subtract_means(statistics: PositionStatistics, cells: Cells) -> Cells:
    """Return the residuals of `cells`, with the mask of those that can be scored.

    A mask that most training images lack changes the filter responses around it, so it is dilated.
    """
    shape = cells.mask.shape
    coverage = resample_grid(statistics.coverage, shape)
    is_excluded = dilate_mask(~cells.mask & (coverage > 0.5), statistics.mask_margin)
    residuals = cells.descriptors - resample_grid(statistics.means, shape)
    return Cells(residuals, cells.mask & (coverage > 0) & ~is_excluded)


def make_network_inputs(statistics: PositionStatistics, residuals: Cells) -> Floats:
    """Return a row for each cell.

    It has the normalised residual, its contrast with the surrounding cells, the context of the
    position, and the mean residual of the image.
    """
    shape = residuals.mask.shape
    image_offset = _average_cells(*residuals)
    normalised = residuals.descriptors - image_offset
    normalised *= resample_grid(statistics.inverse_deviations, shape)
    offset_axes = image_offset[:_IMAGE_AXIS_COUNT] * np.float32(statistics.descriptor_scale / 2)
    parts = [
        normalised,
        _compute_contrasts(normalised[..., :_SURROUND_AXIS_COUNT] * residuals.mask[..., None]),
        resample_grid(statistics.context, shape),
        np.broadcast_to(offset_axes, (*shape, len(offset_axes))),
    ]
    return np.concatenate(parts, axis=2).reshape(residuals.mask.size, -1)


def find_regions(statistics: PositionStatistics, vocabulary: VocabularyLearner) -> Integers:
    """Cluster the positions of the half-resolution grid by their context and coordinates."""
    context = _halve_cells(Cells(statistics.context, statistics.coverage >= 0)).descriptors
    shape = context.shape[:2]
    coordinates = np.moveaxis(np.indices(shape), 0, 2) * _REGION_POSITION_WEIGHT / shape
    points = np.concatenate([context, coordinates], axis=2, dtype=np.float32)
    points = points.reshape(-1, points.shape[2])
    words = clone_stage(vocabulary).fit(points).words_
    return NearestWordSearch(words)(points).reshape(shape)


def fit_region_gaussians(training_residuals: Iterable[Cells], regions: Integers) -> RegionGaussians:
    """Estimate the covariance of each of `regions`, from the results of `subtract_means`."""
    grids = [_resample_cells(_halve_cells(cells), regions.shape) for cells in training_residuals]
    residuals = np.stack([cells.descriptors for cells in grids])
    masks = np.stack([cells.mask for cells in grids])
    selections = [masks & (regions == region) for region in range(regions.max() + 1)]
    scatters = [(rows := residuals[selection]).T @ rows for selection in selections]
    common = np.sum(scatters, axis=0, dtype=np.float64) / max(int(masks.sum()), 1)
    identity = np.eye(len(common))
    ridge = max(_COVARIANCE_REGULARISATION * np.trace(common) / len(common), _MIN_VARIANCE)
    whitening = np.empty((len(scatters), *common.shape), np.float32)
    distances = np.zeros(masks.shape, np.float32)
    for region, (scatter, selection) in enumerate(zip(scatters, selections, strict=True)):
        count = int(selection.sum())
        shrinkage = _PRIOR_SAMPLE_COUNT / (_PRIOR_SAMPLE_COUNT + count)
        shrinkage = max(shrinkage, _MIN_COVARIANCE_SHRINKAGE)
        covariance = (1 - shrinkage) * scatter / max(count, 1) + shrinkage * common
        factor = np.linalg.cholesky(covariance + ridge * identity)
        whitening[region] = solve_triangular(factor, identity, lower=True).T
        distances[selection] = _compute_squared_norms(residuals[selection] @ whitening[region])
    # The root mean square is higher than the mean at positions where outliers are common.
    counts = masks.sum(axis=0, dtype=np.float32)
    mean_squares = np.square(distances).sum(axis=0) / np.maximum(counts, 1)
    typical_distances = np.sqrt(blur_map(mean_squares, counts > 0, _DISTANCE_SIGMA))
    floor = max(_VARIANCE_SHRINKAGE * float(typical_distances.mean()), 1)
    return RegionGaussians(regions, whitening, (typical_distances + floor).astype(np.float32))


def compute_distances(gaussians: RegionGaussians, residuals: Cells) -> Floats:
    """Return the normalised log distance of each cell, of shape (rows, columns)."""
    descriptors, mask = _halve_cells(residuals)
    regions = resample_grid(gaussians.regions, mask.shape)
    distances = np.empty(mask.shape, np.float32)
    for region, whitening in enumerate(gaussians.whitening):
        selection = regions == region
        distances[selection] = _compute_squared_norms(descriptors[selection] @ whitening)
    ratios = (distances + 1) / resample_grid(gaussians.typical_distances, mask.shape)
    return resize_map(blur_map(np.log(ratios), mask, _DISTANCE_SIGMA), residuals.mask.shape)


def _compute_contrasts(values: Floats) -> Floats:
    """Return the differences of the local mean from its surround, and from 4 neighbours."""
    centre = np.atleast_3d(cv2.blur(values, _CENTRE_WINDOW))
    contrasts = [2 * (centre - np.atleast_3d(cv2.blur(centre, _SURROUND_WINDOW)))]
    leading_axes = centre[..., :_NEIGHBOUR_AXIS_COUNT].copy()
    for axis, offset in product((0, 1), (-_NEIGHBOUR_DISTANCE, _NEIGHBOUR_DISTANCE)):
        indices = np.arange(values.shape[axis]) + offset
        contrasts.append(leading_axes.take(indices, axis, mode="clip") - leading_axes)
    return np.concatenate(contrasts, axis=2, dtype=np.float32)


def _compute_squared_norms(rows: Floats) -> Floats:
    return np.asarray(np.vecdot(rows, rows))


def _average_cells(values: Floats, mask: Mask) -> Floats:
    """Return the mean of the rows of `values` where `mask` is true, or 0 if there are none."""
    weights = mask.ravel().astype(np.float32)
    weights /= max(int(np.count_nonzero(mask)), 1)
    return np.asarray(weights @ values.reshape(len(weights), -1), np.float32)


def _resample_cells(cells: Cells, shape: tuple[int, ...]) -> Cells:
    return Cells(resample_grid(cells.descriptors, shape), resample_grid(cells.mask, shape))


def _halve_cells(cells: Cells) -> Cells:
    """Return the mean of each 2 × 2 cells, in which an invalid cell counts as 0."""
    descriptors, mask = cells
    if not mask.all():
        descriptors = descriptors * mask[..., None]
    even_shape = tuple(size + size % 2 for size in mask.shape)
    descriptors, mask = _resample_cells(Cells(descriptors, mask), even_shape)
    row_sums = descriptors[::2] + descriptors[1::2]
    row_mask = mask[::2] | mask[1::2]
    means = np.asarray((row_sums[:, ::2] + row_sums[:, 1::2]) / 4, np.float32)
    return Cells(means, row_mask[:, ::2] | row_mask[:, 1::2])


def _smooth_grid(values: Floats, sigma: float, border: int) -> Floats:
    """Return Gaussian-weighted sums, which do not mix the `border` outer cells with others."""
    if not sigma:
        return values

    def make_weights(size: int) -> NDArray[np.float32]:
        indices = np.arange(size)
        is_inner = (indices >= border) & (indices < size - border)
        is_mixed = np.outer(is_inner, is_inner) | np.eye(size, dtype=bool)
        offsets = np.subtract.outer(indices, indices) / sigma
        return (np.exp(-np.square(offsets) / 2) * (is_mixed & (abs(offsets) < 4))).astype(
            np.float32
        )

    row_count, column_count, _ = values.shape
    smoothed = make_weights(row_count) @ values.reshape(row_count, -1)
    return make_weights(column_count) @ smoothed.reshape(values.shape)


def _encode_border_distances(shape: tuple[int, int]) -> Floats:
    """Return features that decay with the distance to the horizontal and the vertical borders."""
    planes = [
        2 * np.exp(-np.minimum(indices, size - 1 - indices) / decay)
        for indices, size in zip(np.indices(shape), shape, strict=True)
        for decay in _BORDER_DECAYS
    ]
    return np.stack(planes, axis=2, dtype=np.float32)
