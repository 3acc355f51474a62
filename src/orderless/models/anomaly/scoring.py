"""Scores the cells of an image by two detectors, and combines them.

The networks find local defects that resemble the synthetic ones. The distance needs no such
resemblance, and also finds changes to the whole image, but it has more false alarms. So each is
normalised by its maxima in held-out good images, to n and d, and a cell's score is

    max(0.8 n + 0.4 d, d − 1.5).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats
from orderless.io.images.masks import Mask
from orderless.models.anomaly.cells import Cells, blur_map
from orderless.models.anomaly.network import Layers, compute_logits
from orderless.models.anomaly.statistics import (
    PositionStatistics,
    RegionGaussians,
    compute_distances,
    make_network_inputs,
    subtract_means,
)
from orderless.models.anomaly.threshold import measure_location_and_spread

_LOGIT_SIGMA = 0.6
_NETWORK_WEIGHT = 0.8
_DISTANCE_WEIGHT = 0.4
_DISTANCE_MARGIN = 1.5


class CellScorer(NamedTuple):
    """The fitted parts of both detectors."""

    statistics: PositionStatistics
    gaussians: RegionGaussians
    networks: Sequence[Layers]

    def compute_raw_scores(self, cells: Cells) -> tuple[Floats, Mask]:
        """Return the mean logit and the distance, of shape (rows, columns, 2), and their mask."""
        residuals = subtract_means(self.statistics, cells)
        inputs = make_network_inputs(self.statistics, residuals)
        logits = np.mean([compute_logits(layers, inputs) for layers in self.networks], axis=0)
        logits = blur_map(logits.reshape(residuals.mask.shape), residuals.mask, _LOGIT_SIGMA)
        return np.dstack([logits, compute_distances(self.gaussians, residuals)]), residuals.mask


def combine_scores(raw_scores: Floats, calibration: Floats) -> Floats:
    """Reduce the last axis of `raw_scores`. The rows of `calibration` are location and spread."""
    locations, spreads = calibration
    logits, distances = np.moveaxis((raw_scores - locations) / spreads, -1, 0)
    weighted_sums = _NETWORK_WEIGHT * logits + _DISTANCE_WEIGHT * distances
    return np.asarray(np.maximum(weighted_sums, distances - _DISTANCE_MARGIN))


def calibrate_scores(held_out_scores: Sequence[Floats]) -> tuple[Floats, NDArray[np.float64]]:
    """Return the calibration, and each image's score, from the raw scores of its valid cells."""
    maxima = np.array([scores.max(axis=0) for scores in held_out_scores], np.float64)
    calibration = np.column_stack(list(map(measure_location_and_spread, maxima.T))).astype(
        np.float32
    )
    image_scores = [combine_scores(scores, calibration).max() for scores in held_out_scores]
    return calibration, np.array(image_scores, np.float64)
