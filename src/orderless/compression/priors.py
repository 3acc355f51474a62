"""Per-coefficient statistics of a set of aligned training images."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.range_coder import Bytes
from orderless._runtime.arrays import Floats, Integers
from orderless.compression.entropy import GROUP_BIN_COUNT, INDICES_PER_OCTAVE, EntropyModel
from orderless.compression.scan import GAIN_BITS, Scan, build_scan
from orderless.stages.cooccurrence.groups import CooccurrenceGroups

_STEP_OCTAVES = range(5, 12)
"""The groups have one log-odds table for each of these octaves: steps of 2 to 128 grey levels."""
_DEAD_ZONE = 0.7
"""The approximate magnitude, in steps, above which a coefficient is significant."""
_MAP_DENSITY = 0.05
"""The significant fraction of the maps from which the partition into groups is learned."""


class Priors(NamedTuple):
    """The image-dependent part of `EntropyModel`. Model files store the fields in this order."""

    mean: Integers
    """The mean coefficients, in Mallat's layout."""
    scales: NDArray[np.int16]
    groups: Integers
    group_bin_offsets: Integers
    group_bins: Bytes
    """One row for each of `_STEP_OCTAVES`."""

    def build_entropy_model(
        self, step_index: int, weights: Integers, probability_table: NDArray[np.uint16]
    ) -> EntropyModel:
        """Return the model with the `group_bins` of the octave nearest to `step_index`."""
        octave = (step_index + INDICES_PER_OCTAVE // 2) // INDICES_PER_OCTAVE
        row = min(max(octave - _STEP_OCTAVES[0], 0), len(_STEP_OCTAVES) - 1)
        return EntropyModel(
            step_index,
            self.scales,
            self.groups,
            self.group_bin_offsets,
            self.group_bins[row],
            weights,
            probability_table,
        )


def learn_priors(
    coefficients: Integers, group_learner: CooccurrenceGroups, contexts: Collection[str]
) -> Priors:
    """Learn from `coefficients` of shape (n_images, height, width).

    A context that is not in `contexts` gets the same value for every coefficient.
    """
    scan = build_scan(coefficients.shape[1:])
    mean = _compute_shrunk_mean(coefficients)
    magnitudes = _compute_residual_magnitudes(coefficients, mean, scan)
    mean_magnitudes = magnitudes.mean(axis=0).ravel()[scan.positions]
    if "position" not in contexts:
        mean_magnitudes[:] = mean_magnitudes.mean()
    scales = np.rint(INDICES_PER_OCTAVE * np.log2(mean_magnitudes.clip(1))).astype(np.int16)
    if "groups" not in contexts:
        return Priors(
            mean,
            scales,
            groups=np.arange(mean.size, dtype=np.int32),
            group_bin_offsets=np.zeros(mean.size, np.int32),
            group_bins=np.zeros((len(_STEP_OCTAVES), 1), np.uint8),
        )

    threshold = np.quantile(magnitudes, 1 - _MAP_DENSITY)
    partition = group_learner.fit(magnitudes > threshold).groups_
    group_model = CooccurrenceGroups(partition=partition)
    group_bins = np.array(
        [
            _quantise_log_odds(group_model.fit(magnitudes > _DEAD_ZONE * 2**octave))
            for octave in _STEP_OCTAVES
        ]
    )
    groups = partition.ravel()[scan.positions]
    # Each group has a triangular table, indexed by [earlier members, significant earlier members].
    earlier_counts = _count_earlier_members(groups)
    row_offsets = earlier_counts * (earlier_counts + 1) // 2
    offsets = (groups * group_bins.shape[-1] + row_offsets).astype(np.int32)
    return Priors(mean, scales, groups, offsets, group_bins.reshape(len(group_bins), -1))


def _compute_shrunk_mean(coefficients: Integers) -> Integers:
    """Return the mean, shrunk towards 0 by its sampling variance, which would cost bits."""
    image_count = len(coefficients)
    mean = coefficients.mean(axis=0)
    # `einsum` allocates no array of squares.
    squared_sums = np.einsum("nyx,nyx->yx", coefficients, coefficients, dtype=float)
    variance_of_mean = (squared_sums / image_count - mean**2) / image_count
    shrinkage = (1 - variance_of_mean / (mean**2).clip(1)).clip(0)
    shrunk_mean: Integers = np.rint(mean * shrinkage).astype(np.int32)
    return shrunk_mean


def _compute_residual_magnitudes(coefficients: Integers, mean: Integers, scan: Scan) -> Floats:
    """Return |coefficients − mean|, in units of each band's step at step index 0."""
    band_factors = 2**GAIN_BITS / INDICES_PER_OCTAVE / scan.gains
    factors = np.empty(mean.shape, np.float32)
    factors.flat[scan.positions] = np.repeat(band_factors, np.diff(scan.band_starts))
    magnitudes: Floats = np.subtract(coefficients, mean, dtype=np.float32)
    np.abs(magnitudes, out=magnitudes)
    magnitudes *= factors
    return magnitudes


def _quantise_log_odds(model: CooccurrenceGroups) -> Bytes:
    """Return the bins of the model's log-odds: three per nat, starting at −10 nats."""
    return np.rint(3 * (model.log_odds() + 10)).clip(0, GROUP_BIN_COUNT - 1).astype(np.uint8)


def _count_earlier_members(groups: Integers) -> NDArray[np.intp]:
    """Return, for each element of `groups`, the number of equal elements before it."""
    order = np.argsort(groups, kind="stable")
    sorted_groups = groups[order]
    counts = np.empty(len(groups), np.intp)
    counts[order] = np.arange(len(groups)) - np.searchsorted(sorted_groups, sorted_groups)
    return counts
