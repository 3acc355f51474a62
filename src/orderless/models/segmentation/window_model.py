"""Classifies the windows of one block of a large image."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from orderless._runtime.arrays import Floats, Integers
from orderless.encoding.crops import ImageBlock
from orderless.encoding.image_encoder import ImageEncoder
from orderless.encoding.windows import (
    WINDOW_CELLS,
    CellAxis,
    encode_boxes,
    generate_window_vectors,
    list_window_boxes,
    make_window_grid,
)
from orderless.io.images.masks import Mask, MaskedPixels
from orderless.io.images.raster import (
    Box,
    Raster,
    Shape,
    make_box,
    scale_box,
    shift_box,
)
from orderless.models.segmentation.appearance import (
    Appearance,
    find_homogeneous_squares,
    measure_appearance,
)
from orderless.stages.classifiers.decisions import Scores, to_class_scores
from orderless.stages.protocols import CalibratedClassifier, Classifier

_MAX_WINDOW_NODES = 16
_MIN_NODE_SIZE = 3
_SHIFTED_WINDOW_FRACTION = 0.75
"""The side of a window that is placed between edges, relative to a window of the grid."""
_SHIFTED_WINDOW_SPACING = 1 / 3
_SHIFTED_WINDOW_WEIGHT = 3
_SHIFTED_BATCH_SIZE = 16
_UNCALIBRATED_INVERSE_TEMPERATURE = 3
"""Converts the margins of an SVM, which are about ±1, to votes."""
_MIN_TILE_WEIGHT = 0.8


class WindowVotes(NamedTuple):
    """The classified windows of a part of an image. Each array has a row for each window."""

    boxes: Integers
    """(top, left, bottom, right) in pixels of the raster."""
    probabilities: Floats
    weights: Floats
    novelty_scores: Floats
    """NaN unless the window was encoded as a whole image, as in training."""
    is_tile: Mask
    """True at the windows that coincide with a tile of the extractors, and are mostly valid."""
    is_shifted: Mask
    """True at the windows that were placed between edges, and not on the grid."""

    def select_overlapping(self, box: Box) -> Self:
        """Return the windows that overlap `box`."""
        rows, columns = box
        top, left, bottom, right = self.boxes.T
        is_selected = (top < rows.stop) & (bottom > rows.start)
        is_selected &= (left < columns.stop) & (right > columns.start)
        return self.select_rows(is_selected)

    def select_rows(self, mask: Mask) -> Self:
        """Return the windows at which `mask` is true."""
        fields: list[NDArray[Any]] = [field[mask] for field in self]
        return type(self)(*fields)


@dataclass(frozen=True)
class NodeGrid:
    """The nodes of a raster, on which boundaries are found."""

    window_size: int

    @property
    def window_nodes(self) -> int:
        """The width of a window in nodes. It is even, so that cells consist of whole nodes."""
        return min(_MAX_WINDOW_NODES, max(2, self.window_size // (2 * _MIN_NODE_SIZE) * 2))

    def make_axes(self, shape: Shape) -> list[CellAxis]:
        """Return the vertical and the horizontal axis of a raster of `shape`."""
        return [CellAxis(length, self.window_size / self.window_nodes) for length in shape]

    def find_nodes(self, shape: Shape, box: Box, margin: int = 0) -> Box:
        """Return the nodes that cover the pixels `box`, and `margin` more on each side."""
        node_ranges = []
        for axis, pixels in zip(self.make_axes(shape), box, strict=True):
            first, last = axis.find_cells(np.array([pixels.start, pixels.stop - 1])).tolist()
            stop = min(last + 1 + margin, axis.cell_count)
            node_ranges.append(slice(max(first - margin, 0), stop))
        return node_ranges[0], node_ranges[1]

    def find_pixels(self, shape: Shape, nodes: Box) -> Box:
        """Return the pixels of `nodes`."""
        rows, columns = (
            slice(*axis.find_starts(np.array([cells.start, cells.stop])).tolist())
            for axis, cells in zip(self.make_axes(shape), nodes, strict=True)
        )
        return rows, columns

    def measure_nodes(self, shape: Shape, nodes: Box, image: MaskedPixels) -> Appearance:
        """Return the appearance of `nodes`, whose pixels are `image`."""
        box = self.find_pixels(shape, nodes)
        node_rows, node_columns = (
            axis.find_cells(np.arange(pixels.start, pixels.stop)) - np.int32(cells.start)
            for axis, pixels, cells in zip(self.make_axes(shape), box, nodes, strict=True)
        )
        return measure_appearance(image, node_rows, node_columns)


@dataclass(frozen=True, eq=False)
class WindowModel:
    """The parts of a fitted model that classify windows."""

    encoder: ImageEncoder
    classifier: Classifier
    class_count: int
    training_window: int
    """The side of a window in pixels of the training images."""
    window_size: int
    """The same in the pixels that the extractors get."""
    tile_size: int
    """The side of the squares that the extractors see."""
    learned_from_crops: bool
    """Whether each training vector is of a whole image. If so, windows are also encoded that way
    where the grid straddles an edge."""
    smoothing: float = 1.0
    """The model's own factor on the cost of a boundary."""
    compute_novelty: Callable[[Floats], Scores | None] | None = None

    def find_context_nodes(self, shape: Shape, block: Box) -> Box:
        """Return the nodes whose pixels `classify_block` reads."""
        grid = NodeGrid(self.window_size)
        return grid.find_nodes(shape, block, grid.window_nodes * self.learned_from_crops)

    def classify_block(self, raster: Raster, block: Box) -> WindowVotes:
        """Return the windows within `block`, which must start at a tile, that have valid pixels."""
        grid = NodeGrid(self.window_size)
        nodes = self.find_context_nodes(raster.shape, block)
        context_box = grid.find_pixels(raster.shape, nodes)
        origin = context_box[0].start, context_box[1].start
        context = ImageBlock(raster.read_box(context_box), origin, self._make_reader(raster))
        inner_block = context.crop(shift_box(block, origin))
        if (mask := inner_block.image.mask) is not None and not mask.any():
            return self.join_votes([])
        parts = [self._classify_grid(inner_block)]
        if self.learned_from_crops:
            appearance = grid.measure_nodes(raster.shape, nodes, context.image)
            boxes = _place_windows(grid, raster.shape, nodes, appearance, block)
            for start in range(0, len(boxes), _SHIFTED_BATCH_SIZE):
                batch = boxes[start : start + _SHIFTED_BATCH_SIZE]
                crops = [shift_box(make_box(*box), origin) for box in batch.tolist()]
                vectors = encode_boxes(self.encoder, context, crops)
                votes = WindowVotes(
                    boxes=batch,
                    probabilities=self._compute_probabilities(vectors),
                    weights=np.full(len(batch), _SHIFTED_WINDOW_WEIGHT, np.float32),
                    novelty_scores=self._compute_novelty_scores(vectors),
                    is_tile=np.zeros(len(batch), bool),
                    is_shifted=np.ones(len(batch), bool),
                )
                parts.append(votes)
        return self.join_votes(parts)

    def join_votes(self, parts: list[WindowVotes]) -> WindowVotes:
        """Concatenate `parts`, of which there may be none."""
        no_votes = WindowVotes(
            boxes=np.empty((0, 4), np.int32),
            probabilities=np.empty((0, self.class_count), np.float32),
            weights=np.empty(0, np.float32),
            novelty_scores=np.empty(0, np.float32),
            is_tile=np.empty(0, bool),
            is_shifted=np.empty(0, bool),
        )
        return WindowVotes(*map(np.concatenate, zip(no_votes, *parts, strict=True)))

    def _make_reader(self, raster: Raster) -> Callable[[Box], MaskedPixels] | None:
        """Return `ImageBlock.read_full_size`, if a channel needs it."""
        has_full_size = any(channel.full_size for channel in self.encoder.channels_)
        if not has_full_size or self.training_window <= self.window_size:
            return None
        enlarged = raster.enlarge(self.training_window / self.window_size)
        return lambda box: enlarged.read_box(scale_box(box, raster.shape, enlarged.shape))

    def _classify_grid(self, block: ImageBlock) -> WindowVotes:
        shape = block.image.pixels.shape
        grid = make_window_grid(shape, tile_size=self.tile_size, window_size=self.window_size)
        is_tile = np.zeros([axis.window_count for axis in grid], bool)
        is_tile[::WINDOW_CELLS, ::WINDOW_CELLS] = self.learned_from_crops
        probabilities = []
        tile_vectors = []
        for row, vectors in enumerate(generate_window_vectors(self.encoder, block, grid)):
            probabilities.append(self._compute_probabilities(vectors))
            tile_vectors.append(vectors[is_tile[row]])
        novelty_scores = np.full(is_tile.shape, np.nan, np.float32)
        novelty_scores[is_tile] = self._compute_novelty_scores(np.concatenate(tile_vectors))
        boxes = list_window_boxes(grid)
        weights = _compute_valid_fractions(block.image.mask, boxes) ** 2
        votes = WindowVotes(
            boxes=boxes + np.array(block.origin * 2, np.int32),
            probabilities=np.concatenate(probabilities),
            weights=weights,
            novelty_scores=novelty_scores.ravel(),
            is_tile=is_tile.ravel() & (weights >= _MIN_TILE_WEIGHT),
            is_shifted=np.zeros(len(boxes), bool),
        )
        return votes.select_rows(weights > 0)

    def _compute_probabilities(self, vectors: Floats) -> Floats:
        decisions = self.classifier.decision_function(vectors)
        if isinstance(self.classifier, CalibratedClassifier):
            return self.classifier.compute_probabilities(decisions).astype(np.float32)
        logits = _UNCALIBRATED_INVERSE_TEMPERATURE * to_class_scores(decisions)
        return np.asarray(softmax(logits, axis=1), np.float32)

    def _compute_novelty_scores(self, vectors: Floats) -> Floats:
        scores = self.compute_novelty(vectors) if self.compute_novelty else None
        return np.asarray(np.zeros(len(vectors)) if scores is None else scores, np.float32)


def _place_windows(
    grid: NodeGrid, shape: Shape, nodes: Box, appearance: Appearance, block: Box
) -> Integers:
    """Return the pixel boxes of the homogeneous squares whose centres are in `block`."""
    window_nodes = grid.window_nodes
    size = round(_SHIFTED_WINDOW_FRACTION * window_nodes)
    spacing = math.floor(_SHIFTED_WINDOW_SPACING * window_nodes) or 1
    corners = find_homogeneous_squares(appearance, size, spacing=spacing, window_nodes=window_nodes)
    boxes = np.empty((len(corners), 4), np.int32)
    is_inside = np.ones(len(corners), bool)
    for index, axis in enumerate(grid.make_axes(shape)):
        starts = corners[:, index] + nodes[index].start
        boxes[:, index] = axis.find_starts(starts)
        # Equal sizes let the extractors reuse their cached layouts.
        stops = boxes[:, index] + math.floor(size * axis.cell_size)
        boxes[:, index + 2] = np.minimum(stops, axis.length)
        centres = axis.find_starts(starts + size // 2)
        is_inside &= (centres >= block[index].start) & (centres < block[index].stop)
    return boxes[is_inside]


def _compute_valid_fractions(mask: Mask | None, boxes: Integers) -> Floats:
    if mask is None:
        return np.ones(len(boxes), np.float32)
    return np.array([mask[make_box(*box)].mean() for box in boxes.tolist()], np.float32)
