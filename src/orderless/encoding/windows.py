"""Encodes overlapping windows of a large image, from features that are computed once.

The image is cut into tiles of the size of a training image, and the extractors see one tile at a
time. So whatever they derive from a whole image, such as its contrast or its number of keypoints,
is as in training. A window of that size contains each position within a tile once, so it also has a
training image's proportions of scales and of patches that overhang a border.

Each feature belongs to the cell that contains its centre, and a window is a square of cells.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.errors import DataError
from orderless.encoding.channel import Channel
from orderless.encoding.crops import ImageBlock, describe_box, pool_crop
from orderless.encoding.image_encoder import ImageEncoder
from orderless.io.images.raster import Box, make_box
from orderless.stages.coding.coder import Codes
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.transforms import BaseTransform, Positions
from orderless.stages.pooling.cells import CellStatistics, merge_cells, normalise_cells, pool_cells
from orderless.stages.pooling.pyramid import SpatialPyramid

WINDOW_CELLS = 2
"""The width of a window in cells. A finer stride does not make a class map more accurate."""

_FEATURE_FIELDS = ("descriptors", "positions", "sizes", "angles", "mirrored", "weights")


@dataclass(frozen=True)
class CellAxis:
    """Divides `length` pixels into cells of `cell_size`. The last cell takes the remainder."""

    length: int
    cell_size: float

    @property
    def cell_count(self) -> int:
        return max(1, round(self.length / self.cell_size))

    def find_cells(self, coordinates: NDArray[np.number]) -> Integers:
        """Return the cell of each pixel coordinate."""
        cells = ((coordinates + 0.5) / self.cell_size).astype(np.int32)
        return np.minimum(np.maximum(cells, 0), self.cell_count - 1)

    def find_starts(self, cells: NDArray[np.integer]) -> Integers:
        """Return the first pixel of each of `cells`, or `length` for one after the last."""
        starts = np.ceil(cells * self.cell_size - 0.5)
        return np.where(cells < self.cell_count, starts, self.length).astype(np.int32)


@dataclass(frozen=True)
class WindowAxis(CellAxis):
    """The tiles and windows along one axis of an image. Window i starts at cell i."""

    tile_size: int
    """A multiple of `cell_size`."""

    @property
    def tile_cells(self) -> int:
        return round(self.tile_size / self.cell_size)

    @property
    def tile_count(self) -> int:
        return math.ceil(self.cell_count / self.tile_cells)

    @property
    def window_cells(self) -> int:
        return min(WINDOW_CELLS, self.cell_count)

    @property
    def window_count(self) -> int:
        return self.cell_count - self.window_cells + 1

    def get_tile_pixels(self, tile: int) -> slice:
        """Return the pixels of `tile`. One that would cross the border is moved inside it."""
        stop = min((tile + 1) * self.tile_size, self.length)
        return slice(max(stop - self.tile_size, 0), stop)

    def get_tile_cells(self, tile: int) -> range:
        """Return the cells whose features come from `tile`."""
        return range(tile * self.tile_cells, min((tile + 1) * self.tile_cells, self.cell_count))

    def find_windows(self, coordinates: NDArray[np.integer]) -> Integers:
        """Return the window whose centre is nearest to each pixel coordinate."""
        windows = np.rint((coordinates + 0.5) / self.cell_size - self.window_cells / 2)
        return windows.clip(0, self.window_count - 1).astype(np.int32)


type WindowGrid = tuple[WindowAxis, WindowAxis]
"""The vertical and the horizontal axis."""


def make_window_grid(shape: tuple[int, ...], *, tile_size: int, window_size: int) -> WindowGrid:
    """Return the grid of an image whose `shape` starts with its height and width."""
    cell_size = window_size / WINDOW_CELLS
    return WindowAxis(shape[0], cell_size, tile_size), WindowAxis(shape[1], cell_size, tile_size)


def list_window_boxes(grid: WindowGrid) -> Integers:
    """Return (top, left, bottom, right) of each window in pixels, in row-major order."""
    y_axis, x_axis = grid
    rows, columns = np.indices((y_axis.window_count, x_axis.window_count)).reshape(2, -1)
    bottoms = y_axis.find_starts(rows + y_axis.window_cells)
    rights = x_axis.find_starts(columns + x_axis.window_cells)
    return np.column_stack([y_axis.find_starts(rows), x_axis.find_starts(columns), bottoms, rights])


def extract_tile_features(
    encoder: ImageEncoder, block: ImageBlock, grid: WindowGrid, tiles: Iterable[tuple[int, int]]
) -> list[LocalFeatures]:
    """Return the features of all `tiles` (row, column) for each channel, positioned in `block`."""
    y_axis, x_axis = grid
    parts: dict[int, list[LocalFeatures]] = {index: [] for index in encoder.source_indices_}
    for tile_row, tile_column in tiles:
        rows = y_axis.get_tile_pixels(tile_row)
        columns = x_axis.get_tile_pixels(tile_column)
        features = describe_box(encoder, block, (rows, columns))
        offset = np.array([columns.start, rows.start], np.float32)
        overlap = np.array([tile_column, tile_row], np.float32) * y_axis.tile_size - offset
        for index, channel_parts in parts.items():
            channel_parts.append(_move_features(features[index], offset, overlap))
    joined = {index: _join_features(channel_parts) for index, channel_parts in parts.items()}
    return [joined[index] for index in encoder.source_indices_]


def generate_window_vectors(
    encoder: ImageEncoder, block: ImageBlock, grid: WindowGrid
) -> Iterator[Floats]:
    """Yield the vectors of each row of windows, holding the cells of two rows of tiles at most."""
    y_axis, x_axis = grid
    poolers = [
        _CellPooler(channel, grid)
        if is_orderless(channel)
        else _FeaturePooler(channel, grid, block)
        for channel in encoder.channels_
    ]
    for tile_row in range(y_axis.tile_count):
        tiles = product([tile_row], range(x_axis.tile_count))
        features = extract_tile_features(encoder, block, grid, tiles)
        cell_rows = y_axis.get_tile_cells(tile_row)
        for pooler, channel_features in zip(poolers, features, strict=True):
            pooler.add_rows(channel_features, cell_rows)
        for cell_row in cell_rows:
            if (window_row := cell_row - y_axis.window_cells + 1) >= 0:
                vectors = np.empty((x_axis.window_count, encoder.length_), np.float32)
                for pooler, out in zip(poolers, encoder.split_vectors(vectors), strict=True):
                    pooler.pool_row(window_row, out)
                yield _weigh_vectors(encoder, vectors)


def pool_selected_windows(
    encoder: ImageEncoder, codes: Sequence[Codes], grid: WindowGrid, windows: NDArray[np.integer]
) -> Floats:
    """Return the vector of each (row, column) in `windows`. All channels must be orderless."""
    y_axis, x_axis = grid
    offsets = np.indices((y_axis.window_cells, x_axis.window_cells)).reshape(2, -1, 1)
    rows, columns = offsets + windows.T[:, None]
    cells, window_cells = np.unique(rows * x_axis.cell_count + columns, return_inverse=True)
    cell_indices = np.full(y_axis.cell_count * x_axis.cell_count, len(cells), np.int32)
    cell_indices[cells] = np.arange(len(cells))  # All other cells share one index.
    vectors = np.empty((len(windows), encoder.length_), np.float32)
    outputs = encoder.split_vectors(vectors)
    for channel, channel_codes, out in zip(encoder.channels_, codes, outputs, strict=True):
        feature_rows, feature_columns = _find_feature_cells(channel_codes.features, grid)
        indices = cell_indices[feature_rows * x_axis.cell_count + feature_columns]
        statistics = _pool_channel(channel, channel_codes, indices, len(cells) + 1)
        normalise_cells(merge_cells([statistics.take(part) for part in window_cells]), out)
    return _weigh_vectors(encoder, vectors)


def encode_boxes(encoder: ImageEncoder, block: ImageBlock, boxes: Sequence[Box]) -> Floats:
    """Return the vector of each of `boxes`, as if it were an image of its own."""
    features = zip(*(describe_box(encoder, block, box) for box in boxes), strict=True)
    vectors = np.empty((len(boxes), encoder.length_), np.float32)
    outputs = encoder.split_vectors(vectors)
    for channel, parts, out in zip(encoder.channels_, features, outputs, strict=True):
        if is_orderless(channel):  # One call for all boxes has less overhead.
            indices = np.arange(len(boxes), dtype=np.int32).repeat(list(map(len, parts)))
            codes = channel.code(_join_features(parts))
            normalise_cells(_pool_channel(channel, codes, indices, len(boxes)), out)
        else:
            for vector, part, box in zip(out, parts, boxes, strict=True):
                vector[:] = pool_crop(channel, part, block.image.pixels[box])
    return _weigh_vectors(encoder, vectors)


def is_orderless(channel: Channel) -> bool:
    """Return whether a feature adds the same statistics to each window that contains it."""
    pooling = channel.pooling_
    has_levels = not isinstance(pooling, SpatialPyramid) or pooling.levels > 0
    return not (has_levels or channel.focus) and all(
        isinstance(transform, BaseTransform) and not isinstance(transform, Positions)
        for transform in channel.transforms_
    )


class _CellPooler:
    """Pools the windows of an orderless channel from the statistics of their cells."""

    def __init__(self, channel: Channel, grid: WindowGrid) -> None:
        self._channel = channel
        self._grid = grid
        self._rows: dict[int, CellStatistics] = {}

    def add_rows(self, features: LocalFeatures, cell_rows: range) -> None:
        y_axis, x_axis = self._grid
        width = x_axis.cell_count
        rows, columns = _find_feature_cells(features, self._grid)
        indices = (rows - cell_rows.start).clip(0, len(cell_rows) - 1) * width + columns
        codes = self._channel.code(features)
        statistics = _pool_channel(self._channel, codes, indices, len(cell_rows) * width)
        first_row = cell_rows.start - y_axis.window_cells + 1
        self._rows = {row: cells for row, cells in self._rows.items() if row >= first_row}
        for index, row in enumerate(cell_rows):
            self._rows[row] = statistics.take(slice(index * width, (index + 1) * width))

    def pool_row(self, window_row: int, out: Floats) -> None:
        y_axis, x_axis = self._grid
        strips = merge_cells([self._rows[window_row + i] for i in range(y_axis.window_cells)])
        parts = [strips.take(slice(i, i + len(out))) for i in range(x_axis.window_cells)]
        normalise_cells(merge_cells(parts), out)


class _FeaturePooler:
    """Codes and pools the features of each window again, at their positions in that window."""

    def __init__(self, channel: Channel, grid: WindowGrid, block: ImageBlock) -> None:
        self._channel = channel
        self._grid = grid
        self._pixels = block.image.pixels
        self._tile_rows: deque[LocalFeatures] = deque(maxlen=2)

    def add_rows(self, features: LocalFeatures, cell_rows: range) -> None:
        self._tile_rows.append(features)

    def pool_row(self, window_row: int, out: Floats) -> None:
        y_axis, x_axis = self._grid
        parts = []
        for features in self._tile_rows:
            rows = _find_feature_cells(features, self._grid)[0] - window_row
            parts.append(features.take(np.flatnonzero((rows >= 0) & (rows < y_axis.window_cells))))
        features = _join_features(parts)
        columns = _find_feature_cells(features, self._grid)[1]
        boxes = list_window_boxes(self._grid)[window_row * len(out) :][: len(out)]
        for column, (top, left, bottom, right) in enumerate(boxes.tolist()):
            is_inside = (columns >= column) & (columns < column + x_axis.window_cells)
            subset = features.take(np.flatnonzero(is_inside))
            positions = _get_positions(subset) - np.array([left, top], np.float32)
            subset = replace(subset, positions=positions, image_shape=(bottom - top, right - left))
            pixels = self._pixels[make_box(top, left, bottom, right)]
            out[column] = pool_crop(self._channel, subset, pixels)


def _pool_channel(
    channel: Channel, codes: Codes, cell_indices: Integers, cell_count: int
) -> CellStatistics:
    assert isinstance(channel.pooling_, SpatialPyramid)
    return pool_cells(channel.pooling_, codes, cell_indices, cell_count)


def _weigh_vectors(encoder: ImageEncoder, vectors: Floats) -> Floats:
    for channel, block in zip(encoder.channels_, encoder.split_vectors(vectors), strict=True):
        for vector in block:
            channel.weigh(vector)
    return vectors


def _find_feature_cells(features: LocalFeatures, grid: WindowGrid) -> tuple[Integers, Integers]:
    x, y = _get_positions(features).T
    return grid[0].find_cells(y), grid[1].find_cells(x)


def _get_positions(features: LocalFeatures) -> Floats:
    if features.positions is None:
        raise DataError("a class map needs an extractor that gives the positions of its features")
    return features.positions


def _move_features(features: LocalFeatures, offset: Floats, overlap: Floats) -> LocalFeatures:
    """Add `offset` to the positions. Drop the features within `overlap` of the tile's start."""
    if overlap.any():
        is_new = (_get_positions(features) + 0.5 >= overlap).all(axis=1)
        features = features.take(np.flatnonzero(is_new))
    return replace(features, positions=_get_positions(features) + offset)


def _join_features(parts: Sequence[LocalFeatures]) -> LocalFeatures:
    fields = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in _FEATURE_FIELDS
        if all(getattr(part, name) is not None for part in parts)
    }
    return LocalFeatures(**fields, image_shape=None)
