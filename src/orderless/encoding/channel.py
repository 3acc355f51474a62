"""A channel: the stages that turn one type of local feature into one part of a vector."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, SettingError
from orderless._runtime.parameters import check_choice, check_integer, check_number
from orderless.encoding.focus import CENTRE_FOCUS, NO_FOCUS, OBJECT_FOCUS
from orderless.encoding.protocols import Evidence
from orderless.stages.base import CompositeEstimator, clone_or_default, clone_stage
from orderless.stages.coding.coder import Codes
from orderless.stages.features.local import LocalFeatures, check_feature_list
from orderless.stages.features.transforms import apply_transforms
from orderless.stages.protocols import (
    Coder,
    DescriptorTransform,
    Extractor,
    Pooling,
    Stage,
    Weighting,
)
lazy from orderless.stages.coding.hard import HardCoder
lazy from orderless.stages.features.dense_sift import DenseSIFT
lazy from orderless.stages.pooling.pyramid import SpatialPyramid
lazy from orderless.stages.pooling.weighting import WordWeighting

DEFAULT_SAMPLE_SIZE = 50_000


class Channel(CompositeEstimator):
    """One type of feature in an `ImageEncoder`, with the stages that encode it.

    Parameters
    ----------
    extractor : extractor, optional
        Pixels → `LocalFeatures`. The default is `DenseSIFT()`.
    transforms : sequence of transformers
        Applied in order. Each fits on, and maps, a list of `LocalFeatures`. Its parameters go by
        its class name in lower case, as in `pca__whiten`.
    coder : coder, optional
        The default is `HardCoder()`.
    pooling : pooling stage, optional
        The default is `SpatialPyramid()`.
    weighting : weighting stage, optional
        The default is `WordWeighting()`, which changes nothing.
    n_samples : int
        About this many descriptors, drawn at random, train the transforms and the vocabulary.
    weight : float
        Multiplies the squared length of the channel's part of a vector.
    band : int, optional
        Give the extractor only this band of the image, counted from 0 among those that the reader
        selects. By default a grey extractor gets their reduction, and a colour one gets them all.
    focus : 0, 1 or 2
        0 pools all features alike; 1 favours the image's centre; 2 also favours the colours that
        differ from its borders.
    full_size : bool
        Give the extractor the image at its original size, instead of the reader's.

    Attributes
    ----------
    extractor_, transforms_, coder_, pooling_, weighting_ : stages
        The fitted copies.
    length_ : int
        The number of values in the channel's part of a vector.
    """

    def __init__(
        self,
        extractor: Extractor | None = None,
        transforms: Sequence[DescriptorTransform] = (),
        coder: Coder | None = None,
        pooling: Pooling | None = None,
        weighting: Weighting | None = None,
        n_samples: int = DEFAULT_SAMPLE_SIZE,
        weight: float = 1.0,
        band: int | None = None,
        *,
        focus: int = NO_FOCUS,
        full_size: bool = False,
    ) -> None:
        self.extractor = extractor
        self.transforms = transforms
        self.coder = coder
        self.pooling = pooling
        self.weighting = weighting
        self.n_samples = n_samples
        self.weight = weight
        self.band = band
        self.focus = focus
        self.full_size = full_size

    def initialize_stages(self) -> None:
        """Validate the parameters and create the unfitted stages, before any image is read."""
        check_integer("n_samples", self.n_samples, 1)
        check_number("weight", self.weight, allow_zero=True)
        check_choice("focus", self.focus, (NO_FOCUS, CENTRE_FOCUS, OBJECT_FOCUS))
        check_choice("full_size", self.full_size, (False, True))
        self.extractor_: Extractor = clone_or_default(self.extractor, DenseSIFT)
        if self.band is not None:
            check_integer("band", self.band, min_value=0)
            if self.extractor_.colour:
                raise SettingError(f"band={self.band} needs an extractor of grey pixels")
        self.transforms_ = [clone_stage(transform) for transform in self.transforms]
        self.coder_: Coder = clone_or_default(self.coder, HardCoder)
        self.pooling_: Pooling = clone_or_default(self.pooling, SpatialPyramid)
        self.weighting_: Weighting = clone_or_default(self.weighting, WordWeighting)
        self.coder_.check_fit()
        self.pooling_.check_fit()
        self.weighting_.check_fit()

    def fit_coder(self, sample: list[LocalFeatures]) -> None:
        """Train the transforms and the coder, and set `length_`.

        Parameters
        ----------
        sample : list of LocalFeatures
            Some of the extractor's features of each of several images.
        """
        for transform in self.transforms_:
            sample = check_feature_list(transform.fit_transform(sample))
        self.coder_.fit(sample)
        self.length_ = len(self.pooling_.pool(self.coder_.code(sample[0])))

    def code(self, features: LocalFeatures) -> Codes:
        """Apply the transforms and the coder.

        Parameters
        ----------
        features : LocalFeatures
            The extractor's features of one image.

        Returns
        -------
        Codes
            The weights of each feature on the words.
        """
        codes = self.coder_.code(apply_transforms(self.transforms_, features))
        if features.weights is None:
            return codes
        return replace(
            codes, weights=codes.weights * features.weights.repeat(np.diff(codes.starts))
        )

    def pool(self, features: LocalFeatures) -> Floats:
        """Apply every stage up to the pooling.

        Parameters
        ----------
        features : LocalFeatures
            The extractor's features of one image.

        Returns
        -------
        float32 array of shape (length_,)
            The vector before `weigh`.
        """
        return self.pooling_.pool(self.code(features))

    def weigh(self, vector: Floats) -> Floats:
        """Apply the weighting and `weight`, in place.

        Parameters
        ----------
        vector : float32 array of shape (length_,)
            The result of `pool`.

        Returns
        -------
        float32 array of shape (length_,)
            The same array.
        """
        self.weighting_.weigh(vector)
        if self.weight != 1:
            vector *= np.sqrt(np.float32(self.weight))
        return vector

    def attribute(self, features: LocalFeatures, contributions: Floats) -> Evidence:
        """Distribute contributions to a score over the features that made the vector.

        Parameters
        ----------
        features : LocalFeatures
            The extractor's features of one image.
        contributions : float32 array of shape (length_,)
            What each value of the vector adds to the score.

        Returns
        -------
        Evidence
            The location, word and contribution of each code.
        """
        codes = self.code(features)
        feature_indices = np.repeat(np.arange(len(codes.features)), np.diff(codes.starts))
        coded = codes.features.take(feature_indices)
        if coded.positions is None or coded.sizes is None or coded.image_shape is None:
            raise DataError("evidence needs the features' positions, sizes and image_shape")
        image_size = np.array(coded.image_shape[::-1], np.float32)
        return Evidence(
            positions=(coded.positions + 0.5) / image_size,
            sizes=coded.sizes[:, None] / image_size,
            words=codes.words,
            contributions=self.pooling_.attribute(codes, contributions),
        )

    def _get_named_stages(self) -> Mapping[str, Stage]:
        return get_named_transforms(self.transforms)


def get_named_transforms(transforms: object) -> dict[str, Stage]:
    """Return the stages in an unvalidated `transforms` parameter, by lower-case class name."""
    items: Iterable[object] = transforms if isinstance(transforms, list | tuple) else ()
    return {type(item).__name__.lower(): item for item in items if isinstance(item, Stage)}


def get_named_channels(feature_channels: object) -> dict[str, Channel]:
    """Return the channels in an unvalidated `feature_channels` parameter, by name."""
    items = feature_channels.items() if isinstance(feature_channels, dict) else ()
    return {name: item for name, item in items if isinstance(item, Channel)}


def check_feature_channels(feature_channels: object) -> dict[str, Channel]:
    """Return `feature_channels`; raise `SettingError` unless it maps names to channels."""
    channels = get_named_channels(feature_channels)
    if not channels or channels != feature_channels:
        raise SettingError(
            f"feature_channels must be a dictionary of Channels by name, not {feature_channels!r}"
        )
    return channels
