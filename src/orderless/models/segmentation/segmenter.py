"""The model that learns class maps from annotated pixels."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from orderless._numerics.grouping import group_equal_arrays
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import ImageError
from orderless._runtime.parallel import map_each
from orderless._runtime.parameters import check_choice, check_integer, make_rng
from orderless.encoding.channel import Channel
from orderless.encoding.extraction import find_source_indices
from orderless.encoding.image_encoder import ImageEncoder
from orderless.encoding.sampling import trim_sample
from orderless.io.class_maps import Labels
from orderless.io.images.annotations import Annotation, as_annotation_list
from orderless.io.images.batches import as_image_list
from orderless.io.images.decoded import Projection
from orderless.io.images.reader import ImageLike, ImageReader
from orderless.models.segmentation.samples import (
    Indices,
    encode_points,
    find_sampling_errors,
    sample_features,
    sample_pixels,
)
from orderless.models.segmentation.window_selection import select_window, validate_windows
from orderless.stages.classifiers.ridge import CalibratedRidge
from orderless.stages.coding.residual import FisherCoder
from orderless.stages.features.colour import LocalColour
from orderless.stages.features.multiscale import MultiscaleSIFT
from orderless.stages.features.transforms import PCA, RootSIFT
from orderless.stages.pooling.pyramid import SpatialPyramid
from orderless.stages.protocols import DescriptorTransform, Extractor
from orderless.stages.vocabulary.mixture import GaussianMixture
lazy from orderless.models.segmentation.adapters import predict_class_map

EXTRACTION_TILE_SIZE = 192
"""The side of the squares that the extractors see. Half of each window size divides it."""

_WINDOW_SIZES = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192)
_AUTO_WINDOW_SIZES = (8, 16, 32, 48, 64, 96)
_UNVALIDATED_WINDOW_SIZE = 16
_SAMPLES_PER_WORD = 400


class ImageSegmenter(BaseEstimator):
    """Learns to label each pixel, from masks or a few scribbles.

    It classifies Fisher vectors of the texture and colour in a window around each pixel. Images
    are not resized, so all must have the same resolution.

    Parameters
    ----------
    window : int or "auto"
        The side of a window in pixels: 8, 12, 16, 24, 32, 48, 64, 96, 128 or 192. "auto" chooses
        up to 96 by validation.
    n_words : int
        The number of words in each channel.
    channels, projection : as in ImageReader
        The image channels to read, and how a stack becomes one image.
    random_state : int or None
        Seeds the samples and the vocabularies.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The sorted values above 0 in the annotations.
    window_ : int
        The window size that was given or chosen.
    trials_ : array of shape (n_sizes, 2)
        Each validated window size, and its mean class accuracy on held-out annotated pixels.
    encoder_, classifier_ : ImageEncoder and CalibratedRidge
        The fitted stages.
    """

    def __init__(
        self,
        window: int | Literal["auto"] = "auto",
        n_words: int = 24,
        *,
        channels: int | Sequence[int] | None = None,
        projection: Projection | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.window = window
        self.n_words = n_words
        self.channels = channels
        self.projection = projection
        self.random_state = random_state

    def fit(self, images: Iterable[ImageLike], annotations: Iterable[Annotation]) -> Self:
        """Learn the vocabularies, choose the window size, and train the classifier.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays or PIL images.
        annotations : iterable of paths or integer arrays
            A label image for each image, of its size. 0 is unlabelled, and each other value is a
            class. A file is a grey or palette PNG.

        Returns
        -------
        ImageSegmenter
            The model itself.
        """
        check_choice("window", self.window, ("auto", *_WINDOW_SIZES))
        check_integer("n_words", self.n_words, 1, 256)
        rng = make_rng(self.random_state)
        images = as_image_list(images)
        annotations = as_annotation_list(annotations, len(images))
        reader = _fit_reader(self, images)
        points, labels = sample_pixels(images, annotations, reader, rng)
        classes, y_true = np.unique(labels, return_inverse=True)
        encoder = self._fit_encoder(reader, images, points, rng)

        sizes = _AUTO_WINDOW_SIZES if self.window == "auto" else [int(self.window)]
        vectors = encode_points(
            encoder, images, points, window_sizes=sizes, tile_size=EXTRACTION_TILE_SIZE
        )
        accuracies = validate_windows(vectors, points, y_true, rng)
        default = _UNVALIDATED_WINDOW_SIZE if self.window == "auto" else sizes[0]
        window = select_window(accuracies, default)

        self.classifier_ = self._fit_classifier(vectors[window], labels, points, window)
        self.encoder_ = encoder
        self.window_ = window
        self.trials_ = np.array(list(accuracies.items()), float).reshape(-1, 2)
        self.classes_ = classes
        return self

    def predict_map(
        self, image: ImageLike, *, window: int | None = None, smoothing: float | None = None
    ) -> Labels:
        """Label each pixel of an image.

        Parameters
        ----------
        image : path, array or PIL image
            An image of up to 250 megapixels. `write_class_map` takes larger ones.
        window : int, optional
            The side of a window in pixels of `image`, if its resolution differs from that of the
            training images. The default is `window_`.
        smoothing : float, optional
            Multiplies the cost of a boundary. The default is 1, and 0 keeps the smallest regions.

        Returns
        -------
        uint8 array of shape (height, width)
            An index into `classes_`, or 255 where there is no data.
        """
        return predict_class_map(self, image, window, smoothing)

    def _fit_classifier(
        self, vectors: Floats, labels: NDArray[np.int64], points: Indices, window: int
    ) -> CalibratedRidge:
        """Fit on each distinct window and label once, and calibrate on held-out squares."""
        keys = np.column_stack([group_equal_arrays(vectors), labels])
        _, rows, counts = np.unique(keys, axis=0, return_index=True, return_counts=True)
        _, groups = np.unique(points[rows] // (1, window, window), axis=0, return_inverse=True)
        for label in np.unique(labels):
            members = np.flatnonzero(labels[rows] == label)
            if len(np.unique(groups[members])) == 1:  # Calibration must hold out every class.
                groups[members] = groups.max() + 1 + np.arange(len(members))
        classifier = CalibratedRidge(random_state=self.random_state)
        return classifier.fit(vectors[rows], labels[rows], groups, sample_weight=counts)

    def _fit_encoder(
        self,
        reader: ImageReader,
        images: list[ImageLike],
        points: Indices,
        rng: np.random.Generator,
    ) -> ImageEncoder:
        """Return an encoder whose vocabularies describe the surroundings of `points`."""
        seed = int(rng.integers(2**31))
        encoder = ImageEncoder()
        encoder.reader_ = reader
        encoder.channels_ = _make_channels(reader, self.n_words, seed)
        encoder.source_indices_ = find_source_indices(encoder.channels_)
        samples = sample_features(encoder, images, points, rng)

        def fit_channel(index: int) -> None:
            channel = encoder.channels_[index]
            sample = trim_sample(samples[index], channel.n_samples, seed)
            channel.fit_coder(sample)
            channel.weighting_.fit(map(channel.pool, sample))

        with single_threaded_blas:
            list(map_each(fit_channel, range(len(samples)), "Learning vocabularies"))
        return encoder


def find_bad_annotations(
    model: ImageSegmenter, images: list[ImageLike], annotations: list[Annotation]
) -> dict[int, ImageError]:
    """Return the error by the index of each image that `model.fit` would refuse, or its labels."""
    return find_sampling_errors(images, annotations, _fit_reader(model, images))


def _fit_reader(model: ImageSegmenter, images: list[ImageLike]) -> ImageReader:
    return ImageReader(1, None, channels=model.channels, projection=model.projection).fit(images)


def _make_channels(reader: ImageReader, n_words: int, seed: int) -> list[Channel]:
    """Return channels with initialised stages: fine texture, coarse texture and colour."""

    def make_channel(
        extractor: Extractor, transforms: list[DescriptorTransform], weight: float
    ) -> Channel:
        coder = FisherCoder(GaussianMixture(n_words, n_steps=6, random_state=seed), counts=0.4)
        pooling = SpatialPyramid(levels=0)
        n_samples = _SAMPLES_PER_WORD * n_words
        channel = Channel(extractor, transforms, coder, pooling, n_samples=n_samples, weight=weight)
        channel.initialize_stages()
        return channel

    fine_sift = MultiscaleSIFT(patch_size=8, step=4, n_scales=2, low_contrast=0.1)
    coarse_sift = MultiscaleSIFT(patch_size=16, step=6, n_scales=3, low_contrast=0.1)
    band_count = 3 if reader.band_scales_ is None else len(reader.band_scales_)
    colour_pca = PCA(16 if band_count <= 3 else 32, unit_length=False)
    return [
        make_channel(fine_sift, [RootSIFT(), PCA(32)], weight=0.25),
        make_channel(coarse_sift, [RootSIFT(), PCA(32)], weight=0.25),
        make_channel(LocalColour(step=4, absolute=True), [colour_pca], weight=0.5),
    ]
