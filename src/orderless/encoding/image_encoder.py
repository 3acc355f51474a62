"""The encoder of every recipe that makes vectors: one or more channels, concatenated."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import SettingError
from orderless._runtime.parallel import map_each
from orderless._runtime.parameters import check_integer, make_rng
from orderless.encoding.bad_images import report_all_bad_images
from orderless.encoding.base import VectorEncoder
from orderless.encoding.channel import (
    DEFAULT_SAMPLE_SIZE,
    Channel,
    check_feature_channels,
    get_named_channels,
    get_named_transforms,
)
from orderless.encoding.extraction import extract_channel_features, find_source_indices
from orderless.encoding.pooled_image import PooledImage
from orderless.encoding.protocols import Evidence
from orderless.encoding.sampling import plan_sample, sample_features, trim_sample
from orderless.io.images.batches import as_image_list, unwrap_results
from orderless.io.images.pixel_cache import add_pixel_caches
from orderless.io.images.reader import ImageReader
from orderless.stages.base import CompositeEstimator, clone_or_default, clone_stage
from orderless.stages.features.local import LocalFeatures
from orderless.stages.protocols import (
    Coder,
    DescriptorTransform,
    Extractor,
    ImageInput,
    Pooling,
    Stage,
    Weighting,
)


class ImageEncoder(VectorEncoder, CompositeEstimator):
    """Images of any sizes, or `LocalFeatures`, → one float32 vector each.

    Each image goes from its bytes to its vector on one thread, while it is in cache. It is read
    once for all channels, and equal extractors run once. The descriptors of a whole collection are
    never held.

    Parameters
    ----------
    extractor, transforms, coder, pooling, weighting, n_samples : as in Channel
        The configuration of an encoder with one channel.
    reader : ImageReader, optional
        The default is `ImageReader()`.
    random_state : int or None
        Seeds the sample of descriptors.
    feature_channels : dict of str to Channel, optional
        Several channels, instead of that one. A channel's parameters go by its name, as in
        `sift__coder`.
    max_sample_images : int, optional
        Spread the sample evenly over at most this many images. By default, each sampled image
        gives at least 200 descriptors, so that few images are read.

    Attributes
    ----------
    reader_ : ImageReader
        The fitted reader.
    channels_ : list of Channel
        The fitted channels, in the order of their parts of a vector.
    source_indices_ : list of int
        For each channel, the index of the first channel that has an equal extractor and band.
    extractor_, transforms_, coder_, pooling_, weighting_ : stages
        The fitted stages, if there is one channel.
    length_ : int
        The number of values in a vector.

    Examples
    --------
    >>> import numpy as np
    >>> images = list(np.random.default_rng(0).random((3, 100, 120)))
    >>> ImageEncoder().fit_transform(images).shape
    (3, 4200)
    """

    channels_: list[Channel]

    def __init__(
        self,
        extractor: Extractor | None = None,
        transforms: Sequence[DescriptorTransform] = (),
        coder: Coder | None = None,
        pooling: Pooling | None = None,
        weighting: Weighting | None = None,
        reader: ImageReader | None = None,
        n_samples: int = DEFAULT_SAMPLE_SIZE,
        random_state: int | None = 0,
        *,
        feature_channels: dict[str, Channel] | None = None,
        max_sample_images: int | None = None,
    ) -> None:
        self.extractor = extractor
        self.transforms = transforms
        self.coder = coder
        self.pooling = pooling
        self.weighting = weighting
        self.reader = reader
        self.n_samples = n_samples
        self.random_state = random_state
        self.feature_channels = feature_channels
        self.max_sample_images = max_sample_images

    def fit(
        self,
        images: Iterable[ImageInput],
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn each channel's transforms, vocabulary and weighting.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.
        labels, groups : ignored
            No stage is supervised.

        Returns
        -------
        ImageEncoder
            The encoder itself.
        """
        return self.fit_weightings(self.fit_coders(as_image_list(images)))

    def fit_weightings(self, images: list[ImageInput]) -> Self:
        """Run the second part of `fit`.

        Parameters
        ----------
        images : list of images
            The training images. They are read only if a weighting, such as tf-idf, needs them.

        Returns
        -------
        ImageEncoder
            The encoder itself.
        """
        for index, channel in enumerate(self.channels_):
            # A generator: the images are encoded only if the weighting iterates it.
            vectors = unwrap_results(self._encode_each(self._pool_image, images))
            channel.weighting_.fit(self.split_vectors(vector)[index] for vector in vectors)
        return self

    def begin_fit(
        self, images: list[ImageInput], labels: ArrayLike | None, groups: ArrayLike | None
    ) -> list[ImageInput]:
        return self.fit_coders(images, cache_pixels=True)

    def finish_fit(self, images: list[ImageInput]) -> Floats:
        vectors = self._encode_all(self._pool_image, images)
        for channel, block in zip(self.channels_, self.split_vectors(vectors), strict=True):
            channel.weighting_.fit(iter(block))
            for vector in block:
                channel.weigh(vector)
        return vectors

    def extract_features(self, image: ImageInput) -> list[LocalFeatures]:
        """Read an image and run the extractors.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            `LocalFeatures` pass through, if all channels have the same extractor.

        Returns
        -------
        list of LocalFeatures
            One item for each channel.
        """
        return extract_channel_features(self.reader_, self.channels_, self.source_indices_, image)

    def encode_features(self, *features: LocalFeatures) -> Floats:
        """Encode the features of one image.

        Parameters
        ----------
        *features : LocalFeatures
            One item for each channel, as `extract_features` returns them.

        Returns
        -------
        float32 array of shape (length_,)
            The image's vector.
        """
        pairs = zip(self.channels_, features, strict=True)
        return np.concatenate([channel.weigh(channel.pool(item)) for channel, item in pairs])

    def encode(self, image: ImageInput) -> Floats:
        return self.encode_features(*self.extract_features(image))

    def attribute(self, image: ImageInput, contributions: Floats) -> Evidence:
        parts = []
        first_word = 0
        for channel, features, channel_contributions in zip(
            self.channels_,
            self.extract_features(image),
            self.split_vectors(contributions),
            strict=True,
        ):
            evidence = channel.attribute(features, channel_contributions)
            parts.append(evidence._replace(words=evidence.words + first_word))
            first_word += channel.coder_.get_code_count()
        return Evidence(*map(np.concatenate, zip(*parts, strict=True)))

    def split_vectors(self, vectors: Floats) -> list[Floats]:
        """Split vectors into the parts of the channels.

        Parameters
        ----------
        vectors : array of shape (..., length_)
            One or more vectors.

        Returns
        -------
        list of arrays
            For each channel, a view of shape (..., channel.length_).
        """
        ends = np.cumsum([channel.length_ for channel in self.channels_])
        return np.split(vectors, ends[:-1], axis=-1)

    @property
    def length_(self) -> int:
        return sum(channel.length_ for channel in self.channels_)

    @property
    def extractor_(self) -> Extractor:
        return self._get_only_channel().extractor_

    @property
    def transforms_(self) -> list[DescriptorTransform]:
        return self._get_only_channel().transforms_

    @property
    def coder_(self) -> Coder:
        return self._get_only_channel().coder_

    @property
    def pooling_(self) -> Pooling:
        return self._get_only_channel().pooling_

    @property
    def weighting_(self) -> Weighting:
        return self._get_only_channel().weighting_

    def _get_only_channel(self) -> Channel:
        if len(self.channels_) > 1:
            raise AttributeError("this encoder has several channels; their stages are in channels_")
        return self.channels_[0]

    def _get_named_stages(self) -> Mapping[str, Stage]:
        return {
            **get_named_transforms(self.transforms),
            **get_named_channels(self.feature_channels),
        }

    def _make_channels(self) -> list[Channel]:
        single_channel = Channel(
            extractor=self.extractor,
            transforms=self.transforms,
            coder=self.coder,
            pooling=self.pooling,
            weighting=self.weighting,
            n_samples=self.n_samples,
        )
        templates = [single_channel]
        if self.feature_channels is not None:
            if single_channel.get_params() != Channel().get_params():
                raise SettingError(
                    "give either feature_channels, or the extractor, transforms, coder, pooling, "
                    "weighting and n_samples of a single channel, but not both"
                )
            templates = list(check_feature_channels(self.feature_channels).values())
        channels = [clone_stage(template) for template in templates]
        for channel in channels:
            channel.initialize_stages()
        return channels

    def fit_coders(
        self,
        images: list[ImageInput],
        *,
        cache_pixels: bool = False,
        rng: np.random.Generator | None = None,
    ) -> list[ImageInput]:
        """Run the first part of `fit`, which learns all but the weightings.

        Parameters
        ----------
        images : list of images
            The training images.
        cache_pixels : bool
            Keep the pixels of sampled files, if they are encoded next.
        rng : numpy.random.Generator, optional
            Chooses the sample. The default is seeded with `random_state`.

        Returns
        -------
        list of images
            `images`, with those caches.
        """
        if self.max_sample_images is not None:
            check_integer("max_sample_images", self.max_sample_images, 1)
        rng = rng or make_rng(self.random_state)
        channels = self._make_channels()
        reader = clone_or_default(self.reader, ImageReader).fit(images)
        source_indices = find_source_indices(channels)

        sample_sizes = [channel.n_samples for channel in channels]
        plan = plan_sample(len(images), sample_sizes, self.max_sample_images, rng)
        if cache_pixels:
            images = add_pixel_caches(images, plan.get_required_indices())
        extract = partial(extract_channel_features, reader, channels, source_indices)
        with report_all_bad_images(images, reader):
            samples = sample_features(extract, images, plan)
        if self.max_sample_images is not None:
            pairs = zip(samples, sample_sizes, strict=True)
            samples = [trim_sample(sample, size, self.random_state) for sample, size in pairs]

        jobs = list(zip(channels, samples, strict=True))
        title = "Learning vocabularies" if len(jobs) > 1 else None
        with single_threaded_blas:
            list(map_each(lambda job: Channel.fit_coder(*job), jobs, title))
        self.reader_ = reader
        self.channels_ = channels
        self.source_indices_ = source_indices
        return images

    def pool_channels(self, image: ImageInput) -> list[Floats]:
        """Apply every stage up to the pooling.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            The image.

        Returns
        -------
        list of float32 arrays
            Each channel's part of the vector, before its weighting.
        """
        pairs = zip(self.channels_, self.extract_features(image), strict=True)
        return [channel.pool(features) for channel, features in pairs]

    def with_reader(self, reader: ImageReader) -> Self:
        """Copy the fitted encoder, sharing its channels.

        Parameters
        ----------
        reader : ImageReader
            The copy's fitted reader.

        Returns
        -------
        ImageEncoder
            The copy.
        """
        encoder = copy.copy(self)
        encoder.reader_ = reader
        return encoder

    def keep_channels(self, weights: Mapping[str, float]) -> None:
        """Change the weights of the fitted `feature_channels`, and discard the others.

        Parameters
        ----------
        weights : mapping of str to float
            The new `weight` of each channel to keep, by name.
        """
        templates = check_feature_channels(self.feature_channels)
        fitted_channels = dict(zip(templates, self.channels_, strict=True))
        names = [name for name in templates if name in weights]
        self.feature_channels = {
            name: clone_stage(templates[name]).set_params(weight=weights[name]) for name in names
        }
        self.channels_ = [fitted_channels[name].set_params(weight=weights[name]) for name in names]
        self.source_indices_ = find_source_indices(self.channels_)

    def _pool_image(self, image: ImageInput | PooledImage) -> Floats:
        if isinstance(image, PooledImage):
            return image.pop_vector()
        return np.concatenate(self.pool_channels(image))
