"""The spatial pyramid (Lazebnik, Schmid and Ponce 2006; Yang, Yu, Gong and Huang 2009).

Level l of 0..L divides the image into 2^l × 2^l cells and pools the codes' absolute values in each.
Sums and means are weighted by level, so that the intersection of two vectors is the pyramid match
kernel, summed over the words. Maxima are not weighted. For Fisher and VLAD codes the residuals are
pooled instead, with several values for each word.

The vector is ordered by level, then by cell in row-major order, then by word. For M words it has
M·(4^(L+1) − 1)/3 values.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags, TransformerTags

from orderless._numerics.jit import gil_kernel, kernel
from orderless._numerics.pyramid import compute_level_weights
from orderless._numerics.sparse import SparseRows
from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.errors import DataError, SettingError
from orderless._runtime.parameters import check_choice, check_integer
from orderless.io.images.batches import as_image_list
from orderless.stages.base import StatelessTransformer
from orderless.stages.coding.coder import Codes, ResidualSettings
from orderless.stages.pooling.residuals import normalise_residuals, sum_residuals

MAX_LENGTH = 2**26


class SpatialPyramid(StatelessTransformer):
    """Pools each image's `Codes` into one vector.

    Parameters
    ----------
    levels : int
        The finest level L. 0 is a bag of words, which requires no positions.
    statistic : {"mean", "sum", "max"}
        How a cell is pooled. "mean" is the sum divided by the number of features in the image.
    single_level : bool
        Whether to return only level L, unweighted.
    """

    def __init__(
        self,
        levels: int = 2,
        statistic: Literal["mean", "sum", "max"] = "mean",
        single_level: bool = False,
    ) -> None:
        self.levels = levels
        self.statistic = statistic
        self.single_level = single_level

    def check_fit(self) -> None:
        """Raise `SettingError` if a parameter is invalid."""
        check_integer("levels", self.levels, min_value=0, max_value=12)
        check_choice("statistic", self.statistic, ("mean", "sum", "max"))
        check_choice("single_level", self.single_level, (False, True))

    def transform(self, codes: Iterable[Codes]) -> Floats:
        """Apply `pool` to several images.

        Parameters
        ----------
        codes : iterable of Codes
            One item for each image.

        Returns
        -------
        float32 array of shape (n_images, length)
            One vector for each image.
        """
        return np.stack([self.pool(image_codes) for image_codes in as_image_list(codes)])

    def pool(self, codes: Codes) -> Floats:
        """Pool the codes of one image.

        Parameters
        ----------
        codes : Codes
            The output of a coder for the image's `LocalFeatures`.

        Returns
        -------
        float32 array of shape (length,)
            The image's vector, which is zero if it has no features.
        """
        self.check_fit()
        self._check_codes(codes)
        cell_indices = self._assign_cells(codes)
        scale = 1 / max(len(codes.features), 1) if self.statistic == "mean" else 1
        output_cells = slice(-self._count_output_cells(), None)
        settings = codes.statistics
        if settings is None:
            return self._pool_weights(codes, cell_indices, scale)[output_cells].ravel()
        sums = self._sum_residuals(codes, settings, cell_indices)
        cell_norms = _compute_cell_norms(int(self.levels), self.single_level)
        normalise_residuals(sums, settings, scale, cell_norms)
        residuals = sums[output_cells].ravel()
        if not settings.counts:
            return residuals
        counts = self._pool_weights(codes, cell_indices, scale)[output_cells].ravel()
        count_scale = settings.counts / (counts.sum() or 1)
        return np.concatenate([residuals, np.sqrt(counts * count_scale)])

    def attribute(self, codes: Codes, contributions: Floats) -> Floats:
        """Distribute the contribution of each vector value over the codes that were pooled into it.

        Each code receives its fraction of the pooled value before normalisation. With "max", the
        contribution is divided equally among the maximal codes.

        Parameters
        ----------
        codes : Codes
            The codes of one image.
        contributions : float32 array of shape (length,)
            The contribution of each value of `pool(codes)` to a score.

        Returns
        -------
        float32 array of shape (len(codes.weights),)
            The total contribution of each code.
        """
        settings = codes.statistics
        if settings is None or not settings.counts:
            return self._distribute_contributions(codes, contributions)
        count_length = self._count_output_cells() * codes.n_words
        count_codes = replace(codes, statistics=None)
        from_counts = self._distribute_contributions(count_codes, contributions[-count_length:])
        return self._distribute_contributions(codes, contributions[:-count_length]) + from_counts

    def get_column_levels(self, codes: Codes) -> Integers:
        """Return the pyramid level of each value of `pool(codes)`.

        Parameters
        ----------
        codes : Codes
            The codes of any image; only their dimensions are used.

        Returns
        -------
        int32 array of shape (length,)
            Levels from 0 to `levels`.
        """
        levels = np.arange(self.levels if self.single_level else 0, self.levels + 1, dtype=np.int32)
        cell_levels = levels.repeat(4**levels)
        count_levels = cell_levels.repeat(codes.n_words)
        if codes.statistics is None:
            return count_levels
        residual_levels = count_levels.repeat(_count_values_per_word(codes))
        if not codes.statistics.counts:
            return residual_levels
        return np.concatenate([residual_levels, count_levels])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _count_cells(self) -> int:
        """Return the number of cells of all levels."""
        return _get_level_offset(int(self.levels) + 1)

    def _count_output_cells(self) -> int:
        """Return the number of cells in the vector, which are the last of all cells."""
        return 4 ** int(self.levels) if self.single_level else self._count_cells()

    def _check_codes(self, codes: Codes) -> None:
        """Raise an error if `codes` are inconsistent, or if their vector exceeds `MAX_LENGTH`."""
        if not isinstance(codes, Codes):
            raise DataError("expected Codes, which a coder returns for a list of LocalFeatures")
        cell_length = codes.n_words * _count_values_per_word(codes)
        length = self._count_cells() * cell_length
        if length > MAX_LENGTH:
            raise SettingError(
                f"levels={self.levels} with {cell_length} values per cell gives {length:,} values "
                f"per image; the limit is {MAX_LENGTH:,}"
            )
        feature_count = len(codes.features)
        if len(codes.starts) != feature_count + 1 or not _has_valid_indices(
            codes.starts, codes.words, codes.weights, codes.n_words
        ):
            raise DataError(
                f"the codes' starts, words and weights are inconsistent with {feature_count} "
                f"features and n_words={codes.n_words}"
            )

    def _assign_cells(self, codes: Codes) -> Integers:
        """Return the index of each feature's cell within the finest level."""
        features = codes.features
        if not self.levels or not len(features):
            return np.zeros(len(features), np.int32)
        if features.positions is None or features.image_shape is None:
            raise DataError(
                "a spatial pyramid requires the features' positions and image_shape; "
                "provide both, or set levels=0"
            )
        mirrored = np.zeros(0, bool) if features.mirrored is None else features.mirrored
        grid_size = 2 ** int(self.levels)
        return _compute_cell_indices(features.positions, mirrored, features.image_shape, grid_size)

    def _pool_weights(self, codes: Codes, cell_indices: Integers, scale: float) -> Floats:
        """Return the pooled `codes.weights` times `scale`, of shape (n_cells, n_words)."""
        levels = int(self.levels)
        use_max = self.statistic == "max"
        if use_max or self.single_level:
            level_weights = np.ones(levels + 1, np.float32)
        else:
            level_weights = compute_level_weights(levels)
        cells = np.zeros((self._count_cells(), codes.n_words), np.float32)
        sparse_codes = codes.starts, codes.words, codes.weights
        _fill_cells(cell_indices, sparse_codes, use_max, level_weights * np.float32(scale), cells)
        return cells

    def _sum_residuals(
        self, codes: Codes, settings: ResidualSettings, cell_indices: Integers
    ) -> Floats:
        if self.statistic == "max":
            raise SettingError(
                "Fisher and VLAD codes do not support statistic=max; set statistic=mean"
            )
        return sum_residuals(codes, settings, cell_indices, int(self.levels))

    def _distribute_contributions(self, codes: Codes, contributions: Floats) -> Floats:
        """Apply `attribute` to pooled weights, or to pooled residuals without their counts."""
        levels = int(self.levels)
        cell_indices = self._assign_cells(codes)
        feature_indices = np.repeat(np.arange(len(cell_indices)), np.diff(codes.starts))
        bin_count = self._count_cells() * codes.n_words  # A bin is one word in one cell.
        totals: NDArray[Any]
        if codes.statistics is None:
            totals = np.empty(bin_count)  # Computed for each level below.
            terms = abs(codes.weights)
        else:
            sums = self._sum_residuals(codes, codes.statistics, cell_indices)
            totals = sums.reshape(bin_count, *sums.shape[2:])
            descriptors = codes.features.descriptors[feature_indices]
            terms = codes.statistics.residuals.compute_terms(descriptors, codes.words)
            terms *= codes.weights[:, None, None]
        # With `single_level`, the coarser levels contribute zero.
        padding = (totals.size - len(contributions), 0)
        contributions = np.pad(contributions, padding).reshape(totals.shape)
        code_contributions = np.zeros(len(feature_indices))
        rows, columns = np.divmod(cell_indices[feature_indices], 2**levels)
        for level in range(levels + 1):
            shift = levels - level
            cells = _get_level_offset(level) + ((rows >> shift) << level) + (columns >> shift)
            bins = cells * codes.n_words + codes.words
            pooled_terms = terms
            if codes.statistics is None:
                if self.statistic == "max":
                    maxima = np.zeros(bin_count, np.float32)
                    np.maximum.at(maxima, bins, terms)
                    pooled_terms = terms * (terms == maxima[bins])
                totals = np.bincount(bins, weights=pooled_terms, minlength=bin_count)
            ratios = np.zeros_like(contributions)
            np.divide(contributions, totals, out=ratios, where=totals != 0)
            products = (ratios[bins] * pooled_terms).reshape(len(bins), ratios[0].size)
            code_contributions += products.sum(axis=1)
        return code_contributions.astype(np.float32)


def _get_level_offset(level: int) -> int:
    """Return the index of the first cell of `level`, which is the number of coarser cells."""
    return ((1 << 2 * level) - 1) // 3


def _count_values_per_word(codes: Codes) -> int:
    if codes.statistics is None:
        return 1
    order: int = codes.statistics.gains.shape[1]
    dimension: int = codes.features.descriptors.shape[1]
    return order * dimension


@cache
def _compute_cell_norms(levels: int, single_level: bool) -> NDArray[np.float64]:
    """Return an L2 norm for each cell, so that the levels have equal norms and the vector has 1."""
    cell_counts = 4 ** np.arange(levels + 1)
    output_level_count = 1 if single_level else levels + 1
    return np.repeat(1 / np.sqrt(cell_counts * output_level_count), cell_counts)


@gil_kernel
def _has_valid_indices(starts: Integers, words: Integers, weights: Floats, n_words: int) -> bool:
    """Return whether `starts` is sorted and within bounds, and each word is in `range(n_words)`."""
    is_valid = starts[0] >= 0 and starts[-1] <= min(len(words), len(weights))
    for i in range(len(starts) - 1):
        is_valid &= starts[i] <= starts[i + 1]
    for j in range(len(words)):
        is_valid &= (words[j] >= 0) & (words[j] < n_words)
    return bool(is_valid)


@gil_kernel
def _compute_cell_indices(
    positions: Floats, mirrored: NDArray[np.bool_], image_shape: tuple[int, int], grid_size: int
) -> Integers:
    """Return the row-major cell index of each position. An empty `mirrored` means all False."""
    height, width = image_shape
    cell_indices = np.empty(len(positions), np.int32)
    for i in range(len(positions)):
        row = min(max(int((positions[i, 1] + 0.5) * grid_size / height), 0), grid_size - 1)
        column = min(max(int((positions[i, 0] + 0.5) * grid_size / width), 0), grid_size - 1)
        if len(mirrored) and mirrored[i]:
            column = grid_size - 1 - column
        cell_indices[i] = row * grid_size + column
    return cell_indices


@kernel
def _fill_cells(
    cell_indices: Integers, codes: SparseRows, use_max: bool, level_weights: Floats, cells: Floats
) -> None:
    """Pool the absolute weights of `codes` into `cells`, which must initially be zero."""
    starts, words, weights = codes
    level_offset = len(cells) - 4 ** (len(level_weights) - 1)
    for i in range(len(cell_indices)):
        cell = level_offset + cell_indices[i]
        for j in range(starts[i], starts[i + 1]):
            pooled = cells[cell, words[j]]
            value = abs(weights[j])
            cells[cell, words[j]] = max(pooled, value) if use_max else pooled + value
    # Each cell is pooled into its parent before it is multiplied by its level's weight.
    for level in range(len(level_weights) - 1, -1, -1):
        grid_size = 1 << level
        parent_offset = level_offset - grid_size * grid_size // 4
        for index in range(grid_size * grid_size):
            cell = level_offset + index
            parent_row = index // grid_size // 2
            parent_column = index % grid_size // 2
            parent = parent_offset + parent_row * (grid_size // 2) + parent_column
            for word in range(cells.shape[1] if level else 0):
                pooled = cells[parent, word]
                value = cells[cell, word]
                cells[parent, word] = max(pooled, value) if use_max else pooled + value
            for word in range(cells.shape[1]):
                cells[cell, word] *= level_weights[level]
        level_offset = parent_offset
