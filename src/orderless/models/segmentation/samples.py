"""Draws a class-balanced sample of the annotated pixels, and encodes the windows around them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, ImageError
from orderless._runtime.parallel import map_batches, map_each
from orderless.encoding.crops import ImageBlock, describe_box
from orderless.encoding.image_encoder import ImageEncoder
from orderless.encoding.windows import (
    extract_tile_features,
    make_window_grid,
    pool_selected_windows,
)
from orderless.io.class_maps import MAX_CLASS_COUNT
from orderless.io.images.annotations import Annotation, check_annotation_shape, read_annotation
from orderless.io.images.batches import get_image_name, unwrap_results
from orderless.io.images.raster import Box, Raster, expand_box, get_box_shape, make_box, open_raster
from orderless.io.images.reader import ImageLike, ImageReader
from orderless.models.segmentation.mapping import list_tile_blocks
from orderless.stages.features.local import LocalFeatures

type Indices = NDArray[np.intp]

_SAMPLE_COUNTS = (720, 3000)
_SAMPLED_FRACTION = 0.2
"""This fraction of the candidates is sampled, within `_SAMPLE_COUNTS`."""
_MIN_SAMPLES_PER_CLASS = 30
_MAX_CANDIDATE_COUNT = 100_000
"""The maximum number of annotated pixels of one class in one image that are inspected."""
_SAMPLE_SPACING = 4
_CROP_COUNT = 80
_CROP_RADIUS = 32
_TILES_PER_BLOCK = 4


class PixelSample(NamedTuple):
    """Annotated pixels, sorted by image."""

    points: Indices
    """The image index, row and column of each."""
    labels: NDArray[np.int64]


def sample_pixels(
    images: Sequence[ImageLike],
    annotations: Sequence[Annotation],
    reader: ImageReader,
    rng: np.random.Generator,
) -> PixelSample:
    """Return valid annotated pixels, equally many of each class as far as possible."""
    jobs = list(zip(images, annotations, rng.spawn(len(images)), strict=True))
    parts = _map_jobs(partial(_sample_image, reader), jobs, "Reading annotations")
    image_indices = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    rows, columns, labels, ranks = np.concatenate(parts).T
    classes = np.unique(labels)
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        raise DataError(
            f"the annotations must label valid pixels of 2 to {MAX_CLASS_COUNT} classes with "
            f"values above 0, but they have {len(classes)}; if 0 is a class, add 1 to all values"
        )
    sample_count = int(np.clip(_SAMPLED_FRACTION * len(labels), *_SAMPLE_COUNTS))
    quota = max(sample_count // len(classes), _MIN_SAMPLES_PER_CLASS)
    # Taking the lowest ranks spreads each class evenly over its images.
    order = np.argsort(ranks + rng.random(len(ranks)))
    selected = np.sort(np.concatenate([order[labels[order] == label][:quota] for label in classes]))
    return PixelSample(np.column_stack([image_indices, rows, columns])[selected], labels[selected])


def find_sampling_errors(
    images: Sequence[ImageLike], annotations: Sequence[Annotation], reader: ImageReader
) -> dict[int, ImageError]:
    """Return the error of `sample_pixels` by the index of each image that has one."""
    jobs = list(zip(images, annotations, np.random.default_rng(0).spawn(len(images)), strict=True))
    results = _generate_results(partial(_sample_image, reader), jobs, "Checking annotations")
    return {index: item for index, item in enumerate(results) if isinstance(item, ImageError)}


def sample_features(
    encoder: ImageEncoder, images: Sequence[ImageLike], points: Indices, rng: np.random.Generator
) -> list[list[LocalFeatures]]:
    """Return, for each channel, the features of squares around some of `points`."""
    subset = points[np.sort(rng.permutation(len(points))[:_CROP_COUNT])]
    jobs = _group_by_image(images, subset)
    results = _map_jobs(partial(_describe_crops, encoder), jobs, "Sampling features")
    return list(map(list, zip(*[*crops for crops in results], strict=True)))


def encode_points(
    encoder: ImageEncoder,
    images: Sequence[ImageLike],
    points: Indices,
    *,
    window_sizes: Sequence[int],
    tile_size: int,
) -> dict[int, Floats]:
    """Return, for each of `window_sizes`, the vector of the window nearest to each of `points`."""
    encode_image = partial(_encode_image, encoder, window_sizes, tile_size)
    results = _map_jobs(encode_image, _group_by_image(images, points), "Encoding windows")
    return dict(zip(window_sizes, np.concatenate(results, axis=1), strict=True))


def _group_by_image(
    images: Sequence[ImageLike], points: Indices
) -> list[tuple[ImageLike, Indices]]:
    return [(images[index], points[points[:, 0] == index, 1:]) for index in np.unique(points[:, 0])]


def _map_jobs[Job, Result](
    function: Callable[[Job], Result], jobs: list[Job], title: str
) -> list[Result]:
    return list(unwrap_results(_generate_results(function, jobs, title)))


def _generate_results[Job, Result](
    function: Callable[[Job], Result], jobs: list[Job], title: str
) -> Iterator[Result | ImageError]:
    """Yield each job's result or error. `map_images` would replace the file name in an error."""
    run_batch = partial(_run_jobs, function)
    batches = map_batches(run_batch, jobs, max_size=1, title=title, allow_cluster=True)
    return chain.from_iterable(batches)


def _run_jobs[Job, Result](
    function: Callable[[Job], Result], jobs: list[Job]
) -> list[Result | ImageError]:
    results: list[Result | ImageError] = []
    for job in jobs:
        try:
            results.append(function(job))
        except ImageError as error:
            results.append(error)
    return results


def _sample_image(
    reader: ImageReader, job: tuple[ImageLike, Annotation, np.random.Generator]
) -> NDArray[np.int64]:
    """Return the row, column, label and rank within its class of some valid annotated pixels."""
    image, annotation, rng = job
    raster = open_raster(image, reader)
    labels = read_annotation(annotation)
    check_annotation_shape(labels, annotation, raster.shape, image)
    labels = labels * raster.read_full_mask(make_box(0, 0, *raster.shape))
    classes = np.unique(labels)
    if len(classes) > MAX_CLASS_COUNT + 1:
        name = get_image_name(annotation, "annotation")
        raise ImageError(name, f"it has {len(classes)} values; the limit is {MAX_CLASS_COUNT}")
    parts = [np.empty((0, 4), np.int64)]
    for label in classes[classes > 0]:
        indices = np.flatnonzero(labels == label)
        indices = rng.choice(indices, min(len(indices), _MAX_CANDIDATE_COUNT), replace=False)
        rows, columns = np.divmod(indices, labels.shape[1])
        squares = rows // _SAMPLE_SPACING * labels.shape[1] + columns // _SAMPLE_SPACING
        subset = rng.permutation(np.unique(squares, return_index=True)[1])[: max(_SAMPLE_COUNTS)]
        fields = (
            rows[subset],
            columns[subset],
            np.full(len(subset), label, int),
            np.arange(len(subset)),
        )
        parts.append(np.column_stack(fields))
    return np.concatenate(parts)


def _describe_crops(
    encoder: ImageEncoder, job: tuple[ImageLike, Indices]
) -> list[list[LocalFeatures]]:
    image, points = job
    raster = open_raster(image, encoder.reader_)
    crops = []
    for row, column in points.tolist():
        box = expand_box(make_box(row, column, row, column), _CROP_RADIUS, raster.shape)
        block = ImageBlock(raster.read_box(box))
        crops.append(describe_box(encoder, block, make_box(0, 0, *get_box_shape(box))))
    return crops


def _encode_image(
    encoder: ImageEncoder,
    window_sizes: Sequence[int],
    tile_size: int,
    job: tuple[ImageLike, Indices],
) -> Floats:
    """Return shape (n_sizes, n_points, length)."""
    image, points = job
    raster = open_raster(image, encoder.reader_)
    vectors = np.empty((len(window_sizes), len(points), encoder.length_), np.float32)

    def fill_block(block: Box) -> None:
        starts = [pixels.start for pixels in block]
        is_inside = ((points >= starts) & (points < [pixels.stop for pixels in block])).all(axis=1)
        if is_inside.any():
            vectors[:, is_inside] = _encode_block(
                encoder, raster, block, points[is_inside] - starts, window_sizes, tile_size
            )

    blocks = list_tile_blocks(raster.shape, tile_size, _TILES_PER_BLOCK * tile_size)
    list(map_each(fill_block, blocks))
    return vectors


def _encode_block(
    encoder: ImageEncoder,
    raster: Raster,
    block: Box,
    points: Indices,
    window_sizes: Sequence[int],
    tile_size: int,
) -> list[Floats]:
    """Encode the windows at `points`, from the features of only the tiles that they overlap."""
    image = raster.read_box(block)
    grids = [
        make_window_grid(image.pixels.shape, tile_size=tile_size, window_size=size)
        for size in window_sizes
    ]
    selections = []
    tiles: set[tuple[int, int]] = set()
    for y_axis, x_axis in grids:
        rows = y_axis.find_windows(points[:, 0])
        columns = x_axis.find_windows(points[:, 1])
        selections.append(np.column_stack([rows, columns]))
        for row, column in product(range(y_axis.window_cells), range(x_axis.window_cells)):
            tile_rows = ((rows + row) // y_axis.tile_cells).tolist()
            tile_columns = ((columns + column) // x_axis.tile_cells).tolist()
            tiles.update(zip(tile_rows, tile_columns, strict=True))
    features = extract_tile_features(encoder, ImageBlock(image), grids[0], sorted(tiles))
    codes = [channel.code(item) for channel, item in zip(encoder.channels_, features, strict=True)]
    pairs = zip(grids, selections, strict=True)
    return [pool_selected_windows(encoder, codes, grid, windows) for grid, windows in pairs]
