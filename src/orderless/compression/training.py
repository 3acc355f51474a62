"""Learns the priors and the context weights of a codec.

Priors overfit their training images. The weights are therefore trained on held-out images, each
coded with the priors of the other cross-validation folds.
"""

from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Integers
from orderless._runtime.parallel import map_each, open_progress_bar
from orderless.compression.entropy import INDICES_PER_OCTAVE, WEIGHT_COUNT, encode_coefficients
from orderless.compression.priors import Priors, learn_priors
from orderless.compression.rate_control import DEFAULT_RDO_LAMBDA
from orderless.compression.scan import Scan
from orderless.stages.cooccurrence.groups import CooccurrenceGroups

_FOLD_COUNT = 4
_EPOCH_COUNT = 3
_MAX_EPOCH_PIXELS = 2**24
_MAX_EPOCH_REPEATS = 3
"""The maximum number of times that one epoch codes the same image."""
_INITIAL_CURVATURE = 3
_CURVATURE_DECAY = 0.3
_STEP_INDEX_DISTRIBUTION = INDICES_PER_OCTAVE, 9 * INDICES_PER_OCTAVE, 12 * INDICES_PER_OCTAVE
"""The minimum, mode and maximum of the triangular distribution of training step indices."""


class HoldoutImage(NamedTuple):
    """The coefficients of a training image, and priors that were learned without it."""

    coefficients: Integers
    priors: Priors


def learn_fold_priors(
    coefficients: Integers, group_size: int, contexts: Collection[str], seed: int
) -> tuple[Priors, list[HoldoutImage]]:
    """Return the priors of all images, and the held-out images for `learn_weights`."""
    folds = np.arange(len(coefficients)) % _FOLD_COUNT
    # Each fold needs separate priors, so only as many are held out as one epoch can use.
    max_holdout_folds = max(1, round(_FOLD_COUNT * _MAX_EPOCH_PIXELS / coefficients.size))
    holdout_folds = np.unique(folds)[:max_holdout_folds]
    masks = [np.ones(len(folds), bool), *(folds != fold for fold in holdout_folds)]
    learn = partial(_learn_subset_priors, coefficients, group_size, contexts, seed)
    with single_threaded_blas:
        priors, *fold_priors = map_each(learn, masks, "Learning groups")
    holdout_images = [
        HoldoutImage(image_coefficients, fold_priors[fold])
        for image_coefficients, fold in zip(coefficients, folds, strict=True)
        if fold in holdout_folds
    ]
    return priors, holdout_images


def learn_weights(
    holdout_images: list[HoldoutImage],
    scan: Scan,
    probability_table: NDArray[np.uint16],
    rng: np.random.Generator,
) -> Integers:
    """Return context weights that are trained by encoding `holdout_images` at random steps."""
    weights = np.zeros(WEIGHT_COUNT, np.int32)
    curvatures = np.zeros(WEIGHT_COUNT, np.float32)
    pixel_count = len(scan.positions)
    epoch_size = min(_MAX_EPOCH_REPEATS * len(holdout_images), _MAX_EPOCH_PIXELS // pixel_count)
    with open_progress_bar("Learning probabilities", _EPOCH_COUNT * epoch_size) as advance:
        for epoch in range(_EPOCH_COUNT):
            curvatures[:] = _CURVATURE_DECAY * curvatures + _INITIAL_CURVATURE
            # Untrained weights would quantise the wrong coefficients to zero.
            rdo_lambda = DEFAULT_RDO_LAMBDA if epoch else 0.0
            for index in np.resize(rng.permutation(len(holdout_images)), epoch_size):
                coefficients, priors = holdout_images[index]
                step_index = int(rng.triangular(*_STEP_INDEX_DISTRIBUTION))
                model = priors.build_entropy_model(step_index, weights, probability_table)
                residual = (coefficients - priors.mean).ravel()
                encode_coefficients(scan, model, residual, rdo_lambda, curvatures)
                advance(1)
    return weights


def _learn_subset_priors(
    coefficients: Integers,
    group_size: int,
    contexts: Collection[str],
    seed: int,
    image_mask: NDArray[np.bool_],
) -> Priors:
    group_learner = CooccurrenceGroups(group_size=group_size, random_state=seed)
    return learn_priors(coefficients[image_mask], group_learner, contexts)
