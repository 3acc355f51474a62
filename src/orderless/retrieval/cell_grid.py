"""An image as the recipe "places" stores it: a grid of 8-bit histograms, and the patches on it.

Overlapping patches have their cells in common, so the grid is a twelfth of their size. It does not
depend on the vocabulary, and patches of any scale can be sampled from it.

Positions are in cells, relative to the centre of the image. A patch of scale s is 4 × 4 bilinear
samples of the grid, 1.25 s cells apart, scaled to norm 1. Patches are s cells apart.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import ImageError
from orderless.retrieval.frames import Matrix
from orderless.stages.features.gradient_cells import ORIENTATION_COUNT
from orderless.stages.features.local import LocalFeatures

type Cells = NDArray[np.uint8]
"""Shape (rows, columns, 6). A cell that is masked or has no gradient is all zero."""

SAMPLES_PER_SIDE = 4
PATCH_LENGTH = SAMPLES_PER_SIDE**2 * ORIENTATION_COUNT
WHITENED_LENGTH = 64
"""The length of a patch after whitening, and so the number of bits in a signature."""
MAX_CELL_COUNT = 4096

_SAMPLE_SPACING = 1.25
_QUANTISATION_GAIN = 160
_MIN_VALID_SAMPLES = 12
_TILE_WIDTH = 8
_ROW_SHIFT = 0.38
"""The shift between rows of patches, relative to the stride. The golden section is the evenest."""


class Patches(NamedTuple):
    """The patches of one image."""

    descriptors: Floats
    positions: Floats
    """The centres (x, y)."""
    weights: Floats

    def select_rows(self, rows: NDArray[np.bool_]) -> Self:
        return type(self)(self.descriptors[rows], self.positions[rows], self.weights[rows])


class CellGrid(NamedTuple):
    """The cells of one image."""

    cells: Cells
    image_shape: tuple[int, int]
    """The (height, width) of the original image."""

    @classmethod
    def from_features(cls, features: LocalFeatures) -> Self:
        """Arrange the output of `GradientCells`. Raise `ImageError` for other features."""
        if not len(features):
            return cls(np.zeros((1, 1, ORIENTATION_COUNT), np.uint8), image_shape=(1, 1))
        cause = 'the recipe "places" accepts only the features that its `describe` returns'
        positions = features.positions
        if (
            features.descriptors.shape[1] != ORIENTATION_COUNT
            or positions is None
            or features.image_shape is None
        ):
            raise ImageError("features", cause)
        height, width = features.image_shape
        columns, column_count = _locate_cells(positions[:, 0], width)
        rows, row_count = _locate_cells(positions[:, 1], height)
        if not 0 < row_count * column_count <= MAX_CELL_COUNT:
            raise ImageError("features", cause)
        cells = np.zeros((row_count, column_count, ORIENTATION_COUNT), np.uint8)
        cells[rows, columns] = np.rint(_QUANTISATION_GAIN * features.descriptors).clip(0, 255)
        return cls(cells, (height, width))

    def sample_patches(self, scale: float = 1, stride: int = 1) -> Patches:
        """Return every `stride`-th patch of each row, if it lies mostly on non-zero cells."""
        descriptors, positions = _sample_patches(self.cells, float(scale), stride)
        return Patches(descriptors, positions, weights=np.ones(len(positions), np.float32))

    def build_cell_to_pixel_matrix(self) -> Matrix:
        """Return the 3 × 3 matrix from positions in cells to the original image's pixels."""
        height, width = self.image_shape
        row_count, column_count, _ = self.cells.shape
        return np.array(
            [
                [width / column_count, 0, (width - 1) / 2],
                [0, height / row_count, (height - 1) / 2],
                [0, 0, 1],
            ]
        )


def _locate_cells(centres: Floats, length: int) -> tuple[NDArray[np.intp], int]:
    """Return each cell's index along an axis of `length` pixels, and the axis's cell count.

    The count is 0 if `centres` are not those of equal cells.
    """
    fractions = (centres.astype(float) + 0.5) / length
    distinct_fractions = np.unique(fractions)
    # A cell is as wide as the distance between adjacent centres, and the first is half a cell in.
    spacing = np.diff(distinct_fractions, prepend=-distinct_fractions[0]).min()
    cell_count = round(1 / spacing) if spacing * MAX_CELL_COUNT > 1 else 0
    indices = (fractions * cell_count).astype(np.intp)
    return indices, cell_count if indices.max() < cell_count else 0


@kernel
def _sample_patches(cells: Cells, scale: float, patch_stride: int) -> tuple[Floats, Floats]:
    row_count, column_count, _ = cells.shape
    spacing = _SAMPLE_SPACING * scale
    radius = spacing * (SAMPLES_PER_SIDE - 1) / 2
    y_count = max(0, int(np.floor((row_count - 1 - 2 * radius) / scale)) + 1)
    x_count = max(0, int(np.floor((column_count - 1 - 2 * radius) / scale)) + 1)
    # One row of 8 values for each cell: its histogram, then 1 if it is valid. The last row and
    # column are padding for samples that lie exactly on the border.
    stride = column_count + 1
    values = np.zeros(((row_count + 1) * stride, _TILE_WIDTH), np.float32)
    for row in range(row_count):
        for column in range(column_count):
            for orientation in range(ORIENTATION_COUNT):
                values[row * stride + column, orientation] = cells[row, column, orientation]
                if cells[row, column, orientation]:
                    values[row * stride + column, ORIENTATION_COUNT] = 1
    max_count = y_count * (x_count // patch_stride + 1)
    descriptors = np.empty((max_count + 1, PATCH_LENGTH), np.float32)
    positions = np.empty((max_count, 2), np.float32)
    interpolated = np.empty((SAMPLES_PER_SIDE * stride, _TILE_WIDTH), np.float32)
    sums = np.empty((2, _TILE_WIDTH), np.float32)
    count = 0
    for i in range(y_count):
        y = (i - (y_count - 1) / 2) * scale
        for v in range(SAMPLES_PER_SIDE):
            top, fraction = _split_coordinate(y - radius + v * spacing, row_count)
            for column in range(stride):
                upper = tiles.load_tile(values, top * stride + column, 0, 1, _TILE_WIDTH)
                lower = tiles.load_tile(values, (top + 1) * stride + column, 0, 1, _TILE_WIDTH)
                tiles.store_tile(
                    interpolated, v * stride + column, 0, upper + (lower - upper) * fraction
                )
        for j in range(-i * round(_ROW_SHIFT * patch_stride) % patch_stride, x_count, patch_stride):
            x = (j - (x_count - 1) / 2) * scale
            total = tiles.make_tile(0, 1, _TILE_WIDTH)
            squares = tiles.make_tile(0, 1, _TILE_WIDTH)
            for u in range(SAMPLES_PER_SIDE):
                left, fraction = _split_coordinate(x - radius + u * spacing, column_count)
                for v in range(SAMPLES_PER_SIDE):
                    first = tiles.load_tile(interpolated, v * stride + left, 0, 1, _TILE_WIDTH)
                    second = tiles.load_tile(interpolated, v * stride + left + 1, 0, 1, _TILE_WIDTH)
                    sample = first + (second - first) * fraction
                    # The next sample overwrites the last 2 values, also in the next row.
                    offset = (u * SAMPLES_PER_SIDE + v) * ORIENTATION_COUNT
                    tiles.store_tile(descriptors, count, offset, sample)
                    total += sample
                    squares += sample * sample
            tiles.store_tile(sums, 0, 0, total)
            tiles.store_tile(sums, 1, 0, squares)
            if sums[0, ORIENTATION_COUNT] >= _MIN_VALID_SAMPLES:
                squared_norm = tiles.reduce_sum(squares) - sums[1, ORIENTATION_COUNT]
                gain = np.float32(1) / np.sqrt(squared_norm)
                for k in range(PATCH_LENGTH):
                    descriptors[count, k] *= gain
                positions[count, 0] = x
                positions[count, 1] = y
                count += 1
    return descriptors[:count], positions[:count]


@kernel
def _split_coordinate(position: float, cell_count: int) -> tuple[int, np.float32]:
    """Return the index of the cell at or before `position`, and the distance from it."""
    coordinate = max(position + (cell_count - 1) / 2, 0.0)
    return int(coordinate), np.float32(coordinate - int(coordinate))
