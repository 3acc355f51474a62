"""Extracts and pools the features of a rectangle, as if it were an image of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from orderless._runtime.arrays import Floats
from orderless.encoding.channel import Channel
from orderless.encoding.extraction import describe_bands
from orderless.encoding.focus import apply_focus, compute_focus_map
from orderless.encoding.image_encoder import ImageEncoder
from orderless.io.images.masks import MaskedPixels
from orderless.io.images.raster import Box, crop_pixels, get_box_shape, shift_box
from orderless.stages.features.local import LocalFeatures

_BLANK_SHAPE = (16, 16)


@dataclass(frozen=True, eq=False)
class ImageBlock:
    """A part of a large image, at the scale of an encoder's reader."""

    image: MaskedPixels
    origin: tuple[int, int] = (0, 0)
    """The row and column of its first pixel in the large image."""
    read_full_size: Callable[[Box], MaskedPixels] | None = None
    """Reads a box of the large image at the scale before the reader's reduction, if it has one."""

    def crop(self, box: Box) -> Self:
        """Return the pixels `box` of this block."""
        origin = self.origin[0] + box[0].start, self.origin[1] + box[1].start
        return type(self)(crop_pixels(self.image, box), origin, self.read_full_size)


def describe_box(encoder: ImageEncoder, block: ImageBlock, box: Box) -> list[LocalFeatures]:
    """Return each channel's features of `box`, without their focus."""
    image = crop_pixels(block.image, box)
    channels = encoder.channels_
    if block.read_full_size is None:
        return _describe_channels(encoder, list(range(len(channels))), image)
    indices = [index for index, channel in enumerate(channels) if not channel.full_size]
    features = iter(_describe_channels(encoder, indices, image))
    indices = [index for index, channel in enumerate(channels) if channel.full_size]
    full_size_image = block.read_full_size(shift_box(box, (-block.origin[0], -block.origin[1])))
    full_size_features = (
        item.stretched_to(get_box_shape(box))
        for item in _describe_channels(encoder, indices, full_size_image)
    )
    return [next(full_size_features if channel.full_size else features) for channel in channels]


def pool_crop(channel: Channel, features: LocalFeatures, pixels: Floats) -> Floats:
    """Return `channel.pool` of the features of `pixels`, after the channel's focus."""
    if channel.focus:
        features = apply_focus(features, compute_focus_map(pixels, channel.focus))
    return channel.pool(features)


def _describe_channels(
    encoder: ImageEncoder, indices: list[int], image: MaskedPixels
) -> list[LocalFeatures]:
    """Return the features for the channels at `indices`, which must include their sources."""
    pixels, mask = image
    is_invalid = mask is not None and not mask.any()
    if is_invalid:  # A blank image gives the type of the descriptors.
        pixels = np.zeros((*_BLANK_SHAPE, pixels.shape[2]), np.float32)
        mask = None
    channels = [encoder.channels_[index] for index in indices]
    sources = [indices.index(encoder.source_indices_[index]) for index in indices]
    features = describe_bands(encoder.reader_, channels, sources, MaskedPixels(pixels.copy(), mask))
    return [item.take(np.empty(0, np.intp)) for item in features] if is_invalid else features
