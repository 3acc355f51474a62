"""Weights that concentrate pooling on the subject of a photograph.

`CENTRE_FOCUS` is a Gaussian around the image's centre, with σ a quarter of each side.
`OBJECT_FOCUS` multiplies it by the square of a saliency, after Zhang and others (2015): the sum of
a colour's Mahalanobis distances from the four borders, each scaled to at most 1, without the
largest, since the subject may cross one border.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import ImageError
from orderless.stages.features.brightness import measure_white_level
from orderless.stages.features.local import LocalFeatures

NO_FOCUS = 0
CENTRE_FOCUS = 1
OBJECT_FOCUS = 2

_GRID_SIDE = 40
_BORDER_WIDTH = 2
_CENTRE_SIGMA = 0.25
_SMOOTHING_SIGMA = 0.02
_VARIANCE_FLOOR = 1e-3
_BRIGHTNESS_VARIANCE_FLOOR = 5e-3
"""Added along the grey axis, so that shading is less salient than colour."""
_SALIENCY_FLOOR = 0.05
_MIN_WEIGHT = 0.02
"""Features with a smaller fraction of the maximum weight are dropped, which saves coding them."""

_CELL_CENTRES = (np.arange(_GRID_SIDE) + 0.5) / _GRID_SIDE - 0.5
_CENTRE_PROFILE = np.exp(-np.square(_CELL_CENTRES / _CENTRE_SIGMA) / 2)
_CENTRE_WEIGHTS = np.outer(_CENTRE_PROFILE, _CENTRE_PROFILE).astype(np.float32)
_SMOOTHING = np.exp(-np.square((_CELL_CENTRES[:, None] - _CELL_CENTRES) / _SMOOTHING_SIGMA) / 2)
_SMOOTHING /= _SMOOTHING.sum(axis=1, keepdims=True)


def compute_focus_map(pixels: Floats, focus: int) -> Floats:
    """Return the weights of `CENTRE_FOCUS` or `OBJECT_FOCUS`, on a square grid over `pixels`."""
    if focus == CENTRE_FOCUS:
        return _CENTRE_WEIGHTS
    with single_threaded_blas:
        saliency = np.maximum(_compute_saliency(np.atleast_3d(pixels)), _SALIENCY_FLOOR)
    return (_CENTRE_WEIGHTS * np.square(saliency)).astype(np.float32)


def apply_focus(features: LocalFeatures, focus_map: Floats) -> LocalFeatures:
    """Return the features that `focus_map` does not exclude, with `weights` of mean 1."""
    if features.positions is None or features.image_shape is None:
        raise ImageError("image", "focus needs the features' positions and image_shape")
    if not len(features):
        return features
    cell_scales = np.divide(_GRID_SIDE, features.image_shape[::-1], dtype=np.float32)
    cells = ((features.positions + 0.5) * cell_scales).astype(np.intp).clip(0, _GRID_SIDE - 1)
    weights = focus_map[cells[:, 1], cells[:, 0]]
    rows = np.flatnonzero(weights >= _MIN_WEIGHT * weights.max())
    return replace(features.take(rows), weights=weights[rows] / weights[rows].mean())


def _compute_saliency(pixels: Floats) -> NDArray[np.float64]:
    """Return the saliency of each cell, from 0 to 1."""
    height, width, band_count = pixels.shape
    row_means = _make_averaging_matrix(height) @ pixels.reshape(height, -1)
    cells = _make_averaging_matrix(width) @ row_means.reshape(_GRID_SIDE, width, band_count)
    cells = cells.astype(float) / measure_white_level(pixels, None)
    floor = _VARIANCE_FLOOR * np.eye(band_count) + _BRIGHTNESS_VARIANCE_FLOOR / band_count
    colours = np.ascontiguousarray(cells.reshape(-1, band_count).T)
    distances = []
    for rotation in range(4):
        border = np.rot90(cells, rotation)[:_BORDER_WIDTH].reshape(-1, band_count)
        mean = border.mean(axis=0)
        covariance = (border - mean).T @ (border - mean) / len(border) + floor
        offsets = colours - mean[:, None]
        distance = np.sqrt((np.linalg.inv(covariance) @ offsets * offsets).sum(axis=0))
        distances.append(distance.reshape(_GRID_SIDE, -1) / max(distance.max(), 1))
    saliency = _SMOOTHING @ (np.sum(distances, axis=0) - np.max(distances, axis=0)) @ _SMOOTHING.T
    return np.asarray(saliency / max(saliency.max(), _SALIENCY_FLOOR))


@lru_cache(maxsize=256)
def _make_averaging_matrix(length: int) -> Floats:
    """Return shape (`_GRID_SIDE`, `length`): each cell's overlap with each pixel, with sum 1."""
    cell_width = length / _GRID_SIDE
    starts = cell_width * np.arange(_GRID_SIDE)[:, None]
    pixels = np.arange(length)
    overlaps = np.minimum(starts + cell_width, pixels + 1) - np.maximum(starts, pixels)
    return np.asarray(overlaps.clip(min=0) / cell_width, np.float32)
