"""Trains the cell scorer by cross-fitting, which also gives each good image a held-out score.

There is one network for each fold, trained on the images of the other folds and on their synthetic
defects. The final scorer averages all of them, and has the statistics of all images.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError
from orderless.io.images.batches import map_images, unwrap_results
from orderless.io.images.masks import Mask
from orderless.models.anomaly.cells import Cells, FramedImage, dilate_mask, resize_map
from orderless.models.anomaly.layout import Layout
from orderless.models.anomaly.network import train_network
from orderless.models.anomaly.scoring import CellScorer
from orderless.models.anomaly.statistics import (
    PositionStatistics,
    find_regions,
    fit_position_statistics,
    fit_region_gaussians,
    make_network_inputs,
    subtract_means,
)
from orderless.models.anomaly.synthesis import add_defects, vary_image
from orderless.stages.protocols import VocabularyLearner

FOLD_COUNT = 4

_MIN_DEFECT_CHANGE = 0.04
"""The root mean square change of a defective cell, relative to the image's mean magnitude."""
_DEFECT_MARGIN_CELLS = 2
"""Cells this close to a change are neither defective nor good."""
_GOOD_CELL_COUNT = 50_000
_VARIED_CELL_COUNT = 70_000
_DEFECT_CELL_COUNT = 50_000


class TrainingSet(NamedTuple):
    """Good images. Each sequence has one item for each image."""

    images: Sequence[FramedImage]
    cells: Sequence[Cells]
    folds: NDArray[np.intp]
    layout: Layout
    describe: Callable[[Floats, Mask | None], Cells]
    """Returns the cells of pixels and their mask."""


class _Examples(NamedTuple):
    """Cells for training the networks. Each array has one row for each cell."""

    inputs: Floats
    is_defect: Mask
    folds: NDArray[np.intp]


def assign_folds(groups: NDArray[np.integer], rng: np.random.Generator) -> NDArray[np.intp]:
    """Return a fold for each image: each group, largest first, joins the smallest fold."""
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < FOLD_COUNT:
        raise DataError(
            f"anomaly detection needs at least {FOLD_COUNT} distinct good images, or groups of "
            f"them, to set its threshold; got {len(sizes)}"
        )
    group_folds = np.empty(len(sizes), np.intp)
    fold_sizes = np.zeros(FOLD_COUNT, int)
    for group in np.lexsort([rng.random(len(sizes)), -sizes]):
        group_folds[group] = fold_sizes.argmin()
        fold_sizes[group_folds[group]] += sizes[group]
    return group_folds[group_indices]


def train_scorer(
    training_set: TrainingSet,
    vocabulary: VocabularyLearner,
    *,
    synthetic_count: int,
    step_count: int,
    rng: np.random.Generator,
) -> tuple[CellScorer, dict[int, Floats]]:
    """Return the scorer, and the held-out raw scores by image index, of shape (valid cells, 2)."""
    shapes = [cells.mask.shape for cells in training_set.cells]
    row_count, column_count = np.median(shapes, axis=0).astype(int).tolist()
    fit_statistics = partial(
        fit_position_statistics, layout=training_set.layout, shape=(row_count, column_count)
    )
    statistics = fit_statistics(training_set.cells)
    regions = find_regions(statistics, vocabulary)
    examples = _collect_examples(training_set, statistics, synthetic_count, rng)
    fold_generators = rng.spawn(FOLD_COUNT)

    def fit_fold(fold: int) -> tuple[list[Floats], dict[int, Floats]]:
        is_training = examples.folds != fold
        defect_rows = np.flatnonzero(is_training & examples.is_defect)
        good_rows = np.flatnonzero(is_training & ~examples.is_defect)
        if not (len(defect_rows) and len(good_rows)):
            raise DataError("the training images are blank, or too few of their pixels are valid")
        layers = train_network(
            examples.inputs, defect_rows, good_rows, step_count, fold_generators[fold]
        )
        training_indices = np.flatnonzero(training_set.folds != fold).tolist()
        training_cells = [training_set.cells[index] for index in training_indices]
        fold_statistics = fit_statistics(training_cells)
        residuals = (subtract_means(fold_statistics, cells) for cells in training_cells)
        scorer = CellScorer(fold_statistics, fit_region_gaussians(residuals, regions), [layers])
        fold_scores = {}
        for index in np.flatnonzero(training_set.folds == fold).tolist():
            raw_scores, mask = scorer.compute_raw_scores(training_set.cells[index])
            if mask.any():
                fold_scores[index] = raw_scores[mask]
        return layers, fold_scores

    results = map_images(fit_fold, range(FOLD_COUNT), "Training networks", batch_size=1)
    networks, scores_by_fold = zip(*unwrap_results(results), strict=True)
    held_out_scores = {**scores for scores in scores_by_fold}
    if len(held_out_scores) < FOLD_COUNT:
        raise DataError("the valid pixels of the training images have too little overlap")
    residuals = (subtract_means(statistics, cells) for cells in training_set.cells)
    gaussians = fit_region_gaussians(residuals, regions)
    return CellScorer(statistics, gaussians, list(networks)), held_out_scores


def _collect_examples(
    training_set: TrainingSet,
    statistics: PositionStatistics,
    synthetic_count: int,
    rng: np.random.Generator,
) -> _Examples:
    """Return a bounded sample of the cells of the good images and of their defective variations."""
    image_count = len(training_set.images)
    synthetic_count = image_count * math.ceil(synthetic_count / image_count)
    generators = rng.spawn(image_count + synthetic_count)

    def sample_image(index: int) -> _Examples:
        generator = generators[index]
        image_index = index % image_count
        if index < image_count:
            cells = training_set.cells[index]
            changes = np.zeros(cells.mask.shape, np.float32)
            good_count = _GOOD_CELL_COUNT // image_count
        else:
            image = training_set.images[image_index]
            allow_flips = training_set.layout == "texture" and image.mask is None
            varied = vary_image(image.pixels, generator, allow_flips=allow_flips)
            defective, pixel_changes = add_defects(varied, generator)
            cells = training_set.describe(defective, image.mask)
            changes = np.sqrt(resize_map(pixel_changes, cells.mask.shape))
            good_count = _VARIED_CELL_COUNT // synthetic_count
        residuals = subtract_means(statistics, cells)
        is_defect = residuals.mask & (changes >= _MIN_DEFECT_CHANGE)
        is_changed = dilate_mask(changes >= _MIN_DEFECT_CHANGE / 4, _DEFECT_MARGIN_CELLS)
        defect_rows = generator.permutation(np.flatnonzero(is_defect))
        good_rows = generator.permutation(np.flatnonzero(residuals.mask & ~is_changed))
        defect_count = _DEFECT_CELL_COUNT // synthetic_count
        rows = np.concatenate([defect_rows[: defect_count + 1], good_rows[: good_count + 1]])
        inputs = make_network_inputs(statistics, residuals)[rows]
        folds = np.full(len(rows), training_set.folds[image_index])
        return _Examples(inputs, is_defect.ravel()[rows], folds)

    results = map_images(sample_image, range(len(generators)), "Synthesising defects")
    return _Examples(*map(np.concatenate, zip(*unwrap_results(results), strict=True)))
