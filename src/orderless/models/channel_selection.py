"""Weights the fitted channels of recipe `auto` by cross-validation, and drops the useless ones.

A vector's Gram matrix is the weighted sum of its channels', so a sample of the training images is
encoded once. One pass of coordinate descent multiplies each weight by 0 or by a power of 3.
"""

from collections.abc import Callable, Collection, Mapping
from typing import cast

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.parallel import map_each
from orderless.encoding.bad_images import report_all_bad_images
from orderless.encoding.channel import Channel, check_feature_channels
from orderless.encoding.image_encoder import ImageEncoder
from orderless.encoding.pooled_image import PooledImage
from orderless.io.images.batches import map_images, unwrap_results
from orderless.models.candidates import get_template_name, is_colour_channel
from orderless.models.requested_channels import RequestedChannels
from orderless.stages.classifiers.held_out import ValidationTask, compute_gram, score_gram
from orderless.stages.protocols import ImageInput

type Weights = dict[str, float]

_MAX_IMAGES = 800
_RIDGE_PENALTY = 0.05
_FACTOR = 3
_MAX_MULTIPLIER = 27
_MIN_GAIN_NATS = 1.0
_MIN_GAIN_PER_IMAGE = 0.003
_OPTIONAL_GAIN_RATIO = 2.5
"""An optional channel must gain this many times as much, because it gives up an invariance."""


def select_channel_weights(
    encoder: ImageEncoder,
    images: list[ImageInput],
    task: ValidationTask,
    rng: np.random.Generator,
    *,
    optional_names: Collection[str],
    required_names: Collection[str],
    requested: RequestedChannels,
    fixed_colour: bool,
) -> list[ImageInput]:
    """Reweight the channels of `encoder`, whose coders are fitted.

    Channels in `optional_names` start at weight 0, and those in `required_names` are not dropped.
    With `fixed_colour`, the ratio of colour to grey is kept among the other channels. Those that
    `requested` requires are not dropped either, and its reweighted ones are not multiplied.

    Return `images`, in which the sample is replaced by its vectors, for `encoder.finish_fit`.
    """
    rows = task.sample_rows(_MAX_IMAGES, rng)
    sample_task = task.select_rows(rows)
    with report_all_bad_images(images, encoder.reader_):
        results = map_images(
            encoder.pool_channels,
            [images[row] for row in rows],
            "Weighting channels",
            allow_cluster=True,
        )
        image_blocks = list(unwrap_results(results))
    channels = dict(
        zip(check_feature_channels(encoder.feature_channels), encoder.channels_, strict=True)
    )
    grams = {
        name: _compute_channel_gram(channel, [blocks[index] for blocks in image_blocks])
        for index, (name, channel) in enumerate(channels.items())
    }
    extra_names = {*optional_names, *required_names}
    partitions = {
        name: fixed_colour and (None if name in extra_names else is_colour_channel(channel))
        for name, channel in channels.items()
    }

    def compute_weights(multipliers: Weights) -> Weights:
        return _scale_weights(channels, partitions, multipliers)

    def compute_loss(multipliers: Weights) -> float:
        weights = compute_weights(multipliers)
        if not weights:
            return np.inf
        gram = cast(NDArray[np.float64], sum(weights[name] * grams[name] for name in weights))
        return score_gram(gram, _RIDGE_PENALTY, sample_task).loss * len(rows)

    names = dict.fromkeys([*optional_names, *map(get_template_name, channels)])
    multipliers = {name: float(name not in optional_names) for name in names}
    min_gain = _MIN_GAIN_NATS + _MIN_GAIN_PER_IMAGE * len(rows)
    with single_threaded_blas:
        multipliers = _descend(
            compute_loss,
            multipliers,
            min_gain,
            required_names={*required_names, *requested.required},
            fixed_names=requested.reweighted,
        )

    weights = compute_weights(multipliers)
    encoder.keep_channels(weights)
    pooled_images: list[ImageInput | PooledImage] = list(images)
    for row, blocks in zip(rows, image_blocks, strict=True):
        named_blocks = zip(channels, blocks, strict=True)
        kept_blocks = [block for name, block in named_blocks if name in weights]
        pooled_images[row] = PooledImage(images[row], kept_blocks)
    return cast(list[ImageInput], pooled_images)


def _compute_channel_gram(channel: Channel, blocks: list[Floats]) -> NDArray[np.float64]:
    """Return the Gram matrix of the pooled `blocks`, with their weighting but without `weight`."""
    vectors = np.stack(blocks)
    channel.weighting_.fit(iter(vectors))
    for vector in vectors:
        channel.weighting_.weigh(vector)
    return compute_gram(vectors)


def _scale_weights(
    channels: Mapping[str, Channel], partitions: Mapping[str, bool | None], multipliers: Weights
) -> Weights:
    """Return the positive products of the weights and `multipliers`, with sum 1.

    The channels of partition True, and those of False, keep their total. If that is impossible,
    the result is empty.
    """
    weights = {
        name: channel.weight * multipliers[get_template_name(name)]
        for name, channel in channels.items()
    }
    for partition in True, False:
        names = [name for name in channels if partitions[name] is partition]
        expected_total = sum(channels[name].weight for name in names)
        total = sum(weights[name] for name in names)
        if expected_total and not total:
            return {}
        weights |= {name: weights[name] * expected_total / (total or 1) for name in names}
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items() if weight}


def _descend(
    compute_loss: Callable[[Weights], float],
    multipliers: Weights,
    min_gain: float,
    *,
    required_names: Collection[str],
    fixed_names: Collection[str],
) -> Weights:
    """Change each of `multipliers` in turn, while that lowers the loss by `min_gain`."""
    best_loss = compute_loss(multipliers)
    for name, initial_value in list(multipliers.items()):
        required_gain = min_gain * (1 if initial_value else _OPTIONAL_GAIN_RATIO)
        values: list[float] = [_FACTOR, 0] if initial_value else [1, _FACTOR**2]
        if name in required_names:
            values = [] if name in fixed_names else [_FACTOR]
        while values and best_loss > required_gain:
            trials = [multipliers | {name: value} for value in values]
            losses = list(map_each(compute_loss, trials))
            if min(losses) > best_loss - required_gain:
                break
            best_loss = min(losses)
            multipliers = trials[losses.index(best_loss)]
            required_gain = min_gain
            values = (
                [_FACTOR * multipliers[name]] if 0 < multipliers[name] < _MAX_MULTIPLIER else []
            )
    return multipliers
