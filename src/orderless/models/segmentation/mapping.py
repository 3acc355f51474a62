"""Maps the classes of an image of any size, in two passes over blocks.

The first pass classifies windows. The second labels pixels from those windows and the image's
edges, in blocks that overlap. Only the windows near the current row of blocks are held. The blocks
depend on the image's size alone, so threads and clusters give the same result. Each pass uses only
as many threads as its memory budget allows.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.errors import ImageError, SettingError
from orderless._runtime.parallel import map_batches
from orderless._runtime.parameters import check_integer, check_number
from orderless.io.class_maps import MAX_CLASS_COUNT, RESERVED_INDEX, TILE_SIZE, Labels
from orderless.io.images.decoded import MAX_PIXELS
from orderless.io.images.raster import (
    Box,
    Raster,
    Shape,
    expand_box,
    get_box_shape,
    make_box,
    open_raster,
    shift_box,
    split_box,
)
from orderless.io.images.reader import ImageLike
from orderless.models.segmentation.appearance import Appearance, convert_to_rgb
from orderless.models.segmentation.labelling import (
    average_votes,
    label_nodes,
    label_pixels,
    reserve_pixels,
)
from orderless.models.segmentation.novel_regions import confirm_novelty, find_blank_nodes
from orderless.models.segmentation.window_model import NodeGrid, WindowModel, WindowVotes

_DEFAULT_SMOOTHING = 1.0
_WINDOW_BLOCK_SIZES = (512, 2048)
_WINDOWS_PER_BLOCK = 8
_MIN_WINDOWS_PER_BLOCK = 4
_LABEL_BLOCK_SIZES = (1024, 2048)
"""The bounds on the side of a block of the second pass, in pixels of the raster."""
_MAX_OUTPUT_BLOCK_SIZE = 4096
_OVERLAP_WINDOWS = 2
_MAX_ENLARGEMENT = 8
_MAX_SMOOTHING = 100
_WINDOW_PASS_BYTES = 600 * 10**6
_LABEL_PASS_BYTES = 320 * 10**6
"""The memory budget of all threads of each pass. The passes overlap in time."""
_WINDOW_BYTES_PER_PIXEL = 60
_LABEL_BYTES_PER_PIXEL = 10
"""The working memory of each pass for a pixel of a block, besides the block's float32 bands."""


class MapBlock(NamedTuple):
    """The results for a rectangle of the image."""

    box: Box
    labels: Labels
    """An index into the classes, or `RESERVED_INDEX`."""
    counts: NDArray[np.int64]
    """The number of pixels of each class, then of the novel pixels and of those without data."""
    probabilities: NodeProbabilities | None
    preview: Floats | None
    """RGB of the pixels whose coordinates are multiples of `preview_step`."""


class NodeProbabilities(NamedTuple):
    """The class probabilities of a block, at the resolution of its nodes."""

    values: Floats
    node_rows: Integers
    node_columns: Integers
    mask: NDArray[np.bool_]

    def expand_box(self, box: Box) -> Floats:
        """Return shape (height, width, n_classes) for pixels of the block; NaN without data."""
        values = self.values[np.ix_(self.node_rows[box[0]], self.node_columns[box[1]])]
        values[~self.mask[box]] = np.nan
        return values


@dataclass(frozen=True)
class _LabelSettings:
    grid: NodeGrid
    smoothing: float
    keep_probabilities: bool
    preview_step: int | None


class _LabelJob(NamedTuple):
    raster: Raster
    box: Box
    """In pixels of the image."""
    nodes: Box
    windows: WindowVotes


class ClassMapper:
    """Applies `model` to one image. `window` and `smoothing` are as in `predict_map`."""

    def __init__(
        self, model: WindowModel, image: ImageLike, window: int | None, smoothing: float | None
    ) -> None:
        if model.class_count > MAX_CLASS_COUNT:
            raise SettingError(
                f"a class map holds at most {MAX_CLASS_COUNT} classes, not {model.class_count}"
            )
        smoothing = _DEFAULT_SMOOTHING if smoothing is None else smoothing
        check_number("smoothing", smoothing, allow_zero=True, max_value=_MAX_SMOOTHING)
        if window is not None:
            check_integer("window", window, math.ceil(model.training_window / _MAX_ENLARGEMENT))
        self.window = window or model.training_window
        self._model = model
        self._smoothing = smoothing * model.smoothing
        self._scale = model.window_size / self.window
        self._raster = open_raster(image, model.encoder.reader_, self._scale)
        self.shape = self._raster.full_level.shape

    def predict_map(self) -> Labels:
        """Return the labels of the whole image."""
        if math.prod(self.shape) > MAX_PIXELS:
            raise ImageError(
                self._raster.name,
                f"its map is over the limit of {MAX_PIXELS // 10**6} megapixels for an array; "
                "use write_class_map with a .tif file",
            )
        labels = np.empty(self.shape, np.uint8)
        for block in self.generate_blocks():
            labels[block.box] = block.labels
        return labels

    def generate_blocks(
        self, *, keep_probabilities: bool = False, preview_step: int | None = None
    ) -> Iterator[MapBlock]:
        """Yield blocks that tile the image. Each starts at a multiple of `TILE_SIZE`."""
        raster = self._raster
        grid = NodeGrid(self._model.window_size)
        settings = _LabelSettings(grid, self._smoothing, keep_probabilities, preview_step)
        margin = _OVERLAP_WINDOWS * grid.window_nodes
        held_votes: list[WindowVotes] = []
        has_data = False
        with closing(self._classify_blocks()) as results:
            next_result = next(results, None)
            for _, row in groupby(self._list_output_boxes(), key=lambda box: box[0]):
                jobs = []
                for box in row:
                    nodes = grid.find_nodes(raster.shape, _find_raster_box(raster, box), margin)
                    pixels = grid.find_pixels(raster.shape, nodes)
                    last_top = pixels[0].stop + self._model.window_size
                    while next_result is not None and next_result[0][0].start < last_top:
                        held_votes.append(next_result[1])
                        next_result = next(results, None)
                    parts = [votes.select_overlapping(pixels) for votes in held_votes]
                    windows = self._model.join_votes(parts)
                    jobs.append(_LabelJob(raster.restrict(pixels), box, nodes, windows))
                first_row = pixels[0].start
                held_votes = [item for item in held_votes if (item.boxes[:, 2] > first_row).any()]
                has_data |= any(len(job.windows.boxes) for job in jobs)
                label_batch = partial(_label_batch, settings)
                boxes = [grid.find_pixels(raster.shape, job.nodes) for job in jobs]
                max_threads = self._limit_threads(boxes, _LABEL_BYTES_PER_PIXEL, _LABEL_PASS_BYTES)
                for batch in map_batches(
                    label_batch, jobs, max_size=1, allow_cluster=True, max_threads=max_threads
                ):
                    yield from batch
        if not has_data:
            raise ImageError(raster.name, "it has no valid pixels: all are NaN, no-data or masked")

    def _classify_blocks(self) -> Generator[tuple[Box, WindowVotes]]:
        model = self._model
        shape = self._raster.shape
        grid = NodeGrid(model.window_size)
        size = np.clip(_WINDOWS_PER_BLOCK * model.window_size, *_WINDOW_BLOCK_SIZES)
        # A small image is halved along each axis, so that several threads share it.
        size = min(size, max(max(shape) / 2, _MIN_WINDOWS_PER_BLOCK * model.window_size))
        jobs = []
        blocks = list_tile_blocks(shape, model.tile_size, int(size))
        for block in blocks:
            context = grid.find_pixels(shape, model.find_context_nodes(shape, block))
            # The margin is for the filter of a channel that reads at a higher resolution.
            jobs.append((self._raster.restrict(expand_box(context, 1, shape)), block))
        classify_batch = partial(_classify_batch, model)
        batches = map_batches(
            classify_batch,
            jobs,
            max_size=1,
            title="Mapping classes",
            allow_cluster=True,
            max_threads=self._limit_threads(blocks, _WINDOW_BYTES_PER_PIXEL, _WINDOW_PASS_BYTES),
        )
        with closing(batches):
            for batch in batches:
                yield from batch

    def _limit_threads(self, boxes: list[Box], bytes_per_pixel: int, budget_bytes: int) -> int:
        """Return how many of `boxes` fit in `budget_bytes` at a time, which is at least 1."""
        pixel_count = max(math.prod(get_box_shape(box)) for box in boxes)
        band_bytes = np.dtype(np.float32).itemsize * self._raster.output_band_count
        return max(1, budget_bytes // (pixel_count * (bytes_per_pixel + band_bytes)))

    def _list_output_boxes(self) -> list[Box]:
        raster_size = np.clip(2 * _WINDOWS_PER_BLOCK * self._model.window_size, *_LABEL_BLOCK_SIZES)
        tile_count = max(1, round(raster_size / self._scale / TILE_SIZE))
        size = min(tile_count * TILE_SIZE, _MAX_OUTPUT_BLOCK_SIZE)
        return split_box(make_box(0, 0, *self.shape), size)


def list_tile_blocks(shape: Shape, tile_size: int, block_size: int) -> list[Box]:
    """Divide `shape` between tiles into blocks of about `block_size`, in row-major order."""
    ranges = []
    for length in shape:
        tile_count = max(1, length // tile_size)
        block_count = min(max(1, round(length / block_size)), tile_count)
        starts = [index * tile_count // block_count * tile_size for index in range(block_count)]
        ranges.append([slice(*bounds) for bounds in pairwise([*starts, length])])
    return list(product(ranges[0], ranges[1]))


def _classify_batch(
    model: WindowModel, jobs: list[tuple[Raster, Box]]
) -> list[tuple[Box, WindowVotes]]:
    return [(block, model.classify_block(raster, block)) for raster, block in jobs]


def _label_batch(settings: _LabelSettings, jobs: list[_LabelJob]) -> list[MapBlock]:
    return [_label_block(settings, job) for job in jobs]


def _label_block(settings: _LabelSettings, job: _LabelJob) -> MapBlock:
    raster, box, nodes, windows = job
    class_count = windows.probabilities.shape[1]
    if not len(windows.boxes):
        labels = np.full(get_box_shape(box), RESERVED_INDEX, np.uint8)
        return MapBlock(box, labels, np.r_[np.zeros(class_count + 1, int), labels.size], None, None)

    grid = settings.grid
    axes = grid.make_axes(raster.shape)
    context_box = grid.find_pixels(raster.shape, nodes)
    context = raster.read_box(context_box)
    appearance = grid.measure_nodes(raster.shape, nodes, context)
    node_labels, probabilities = _label_context(settings, nodes, appearance, windows)

    raster_box = _find_raster_box(raster, box)
    inner_box = shift_box(raster_box, (context_box[0].start, context_box[1].start))
    y, x = (
        ((np.arange(pixels.start, pixels.stop) + 0.5) / axis.cell_size - 0.5 - cells.start)
        for axis, pixels, cells in zip(axes, raster_box, nodes, strict=True)
    )
    rgb = convert_to_rgb(context.pixels[inner_box])
    labels = label_pixels(rgb, y.astype(np.float32), x.astype(np.float32), appearance, node_labels)
    rows, columns = _find_raster_pixels(raster, box)
    inner_rows = rows - raster_box[0].start
    inner_columns = columns - raster_box[1].start
    if raster.shape == raster.full_level.shape:
        mask = (
            np.ones(labels.shape, bool) if context.mask is None else context.mask[inner_box].copy()
        )
    else:
        labels = labels.take(inner_rows, axis=0).take(inner_columns, axis=1)
        mask = raster.read_full_mask(box)

    counts = reserve_pixels(labels, mask, class_count)
    node_probabilities = None
    if probabilities is not None:
        node_rows = axes[0].find_cells(rows) - nodes[0].start
        node_columns = axes[1].find_cells(columns) - nodes[1].start
        node_probabilities = NodeProbabilities(probabilities, node_rows, node_columns, mask)
    preview = None
    if step := settings.preview_step:
        row_start, column_start = (-pixels.start % step for pixels in box)
        preview = rgb[np.ix_(inner_rows[row_start::step], inner_columns[column_start::step])]
    return MapBlock(box, labels, counts, node_probabilities, preview)


def _label_context(
    settings: _LabelSettings, nodes: Box, appearance: Appearance, windows: WindowVotes
) -> tuple[Labels, Floats | None]:
    """Return each node's label, of which the last is "novel", and its probabilities if kept."""
    window_nodes = settings.grid.window_nodes
    node_boxes = np.rint(windows.boxes * (window_nodes / settings.grid.window_size))
    boxes = (node_boxes - [nodes[0].start, nodes[1].start] * 2).astype(np.int32)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
    solve = partial(label_nodes, window_nodes=window_nodes, smoothing=settings.smoothing)
    average = partial(average_votes, appearance, boxes, weights=windows.weights)
    # The classifier is calibrated on pure images, and is overconfident on mixed windows.
    roots = np.sqrt(windows.probabilities)
    votes = average(np.divide(roots, roots.sum(axis=1, keepdims=True), dtype=np.float32))
    labels = solve(votes, appearance)
    if (window_novelty := confirm_novelty(windows, boxes, labels, window_nodes)) is not None:
        novelty = average(window_novelty[:, None])
        labels = solve(np.dstack([votes * (1 - novelty), novelty]), appearance)
    labels[find_blank_nodes(windows, boxes, appearance)] = votes.shape[2]
    return labels, average(windows.probabilities) if settings.keep_probabilities else None


def _find_raster_pixels(raster: Raster, box: Box) -> list[NDArray[np.intp]]:
    """Return the raster's pixel for each row, and for each column, of `box` in the image."""
    return [
        (2 * np.arange(pixels.start, pixels.stop) + 1) * length // (2 * full_length)
        for pixels, length, full_length in zip(
            box, raster.shape, raster.full_level.shape, strict=True
        )
    ]


def _find_raster_box(raster: Raster, box: Box) -> Box:
    rows, columns = _find_raster_pixels(raster, box)
    return make_box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
