"""A bounded random sample of a collection's features, from which each channel learns."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import ImageError
from orderless.io.images.batches import map_images
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import ImageInput

_MIN_FEATURES_PER_IMAGE = 200
"""Fewer would mean reading more images; more would mean more near-duplicate descriptors."""

type ExtractFunction = Callable[[ImageInput], list[LocalFeatures]]
"""Returns one image's features for each channel."""


class SamplePlan(NamedTuple):
    """Which images are sampled, and how many features each channel takes from them."""

    image_indices: NDArray[np.intp]
    """In the random order in which they are read, until each channel has its sample."""
    seeds: NDArray[np.int64]
    """One for each of those images, so that the sample does not depend on the batches."""
    sample_sizes: Sequence[int]
    """The number of features that each channel needs."""
    quotas: Sequence[int]
    """The maximum number of features that each channel takes from one image."""

    def get_required_indices(self) -> NDArray[np.intp]:
        """Return the indices of the images that are read even if each fills its quotas."""
        pairs = zip(self.sample_sizes, self.quotas, strict=True)
        return self.image_indices[: max(math.ceil(size / quota) for size, quota in pairs)]


def plan_sample(
    image_count: int, sample_sizes: Sequence[int], max_images: int | None, rng: np.random.Generator
) -> SamplePlan:
    """Plan a sample from as few images as possible, or from all of `max_images` random ones."""
    image_indices = rng.permutation(image_count)[:max_images]
    seeds = rng.integers(2**63, size=len(image_indices))
    quotas = [math.ceil(size / len(image_indices)) for size in sample_sizes]
    if max_images is None:
        quotas = [max(quota, _MIN_FEATURES_PER_IMAGE) for quota in quotas]
    else:
        sample_sizes = [quota * len(image_indices) for quota in quotas]
    return SamplePlan(image_indices, seeds, sample_sizes, quotas)


def sample_features(
    extract: ExtractFunction, images: Sequence[ImageInput], plan: SamplePlan
) -> list[list[LocalFeatures]]:
    """Return each channel's sample, with one item for each image that contributed to it.

    Raises `ImageError` at the first bad image.
    """
    sampled_images = [images[index] for index in plan.image_indices]
    results = map_images(
        partial(_sample_image, extract, plan.quotas),
        list(zip(sampled_images, plan.seeds, strict=True)),
        "Sampling features",
        batch_size=8,
        allow_cluster=True,
    )
    with closing(results):
        return _collect_samples(results, plan.sample_sizes)


def trim_sample(sample: list[LocalFeatures], size: int, seed: int | None) -> list[LocalFeatures]:
    """Return about `size` features of `sample`, whose quota was rounded up, in random order."""
    plan = plan_sample(len(sample), [size], None, np.random.default_rng(seed))
    results = (
        [_take_random_features(sample[index], plan.quotas[0], image_seed)]
        for index, image_seed in zip(plan.image_indices, plan.seeds, strict=True)
    )
    return _collect_samples(results, plan.sample_sizes)[0]


def _collect_samples(
    results: Iterable[list[LocalFeatures] | ImageError], sample_sizes: Sequence[int]
) -> list[list[LocalFeatures]]:
    """Consume `results`, which have one item for each channel, until each has its sample."""
    samples: list[list[LocalFeatures]] = [[] for _ in sample_sizes]
    missing_counts = list(sample_sizes)
    for result in results:
        if isinstance(result, ImageError):
            raise result
        for channel_index, features in enumerate(result):
            if missing_counts[channel_index] > 0:
                samples[channel_index].append(features)
                missing_counts[channel_index] -= len(features)
        if max(missing_counts) <= 0:
            break
    return samples


def _sample_image(
    extract: ExtractFunction, quotas: Sequence[int], image_and_seed: tuple[ImageInput, int]
) -> list[LocalFeatures]:
    image, seed = image_and_seed
    pairs = zip(extract(image), quotas, strict=True)
    return [_take_random_features(features, quota, seed) for features, quota in pairs]


def _take_random_features(features: LocalFeatures, count: int, seed: int) -> LocalFeatures:
    return features.take(np.random.default_rng(seed).permutation(len(features))[:count])
