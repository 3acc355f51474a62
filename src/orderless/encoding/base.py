"""The batching that all encoders share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, ImageError
from orderless.encoding.protocols import Evidence
from orderless.io.images.batches import as_image_list, map_images, unwrap_results
from orderless.stages.protocols import ImageInput

_MAX_BATCH_IMAGES = 128
_MAX_BATCH_VALUES = 2**22

type _EncodeFunction = Callable[[ImageInput], NDArray[Any]]


class BaseEncoder(TransformerMixin, BaseEstimator, ABC):
    """Implements the `Encoder` protocol from `fit`, `encode` and `output_shape_`."""

    output_ndim: ClassVar[int]
    _output_dtype: ClassVar[type[np.generic]]
    __metadata_request__fit: ClassVar = {"groups": True}

    @property
    @abstractmethod
    def output_shape_(self) -> tuple[int, ...]:
        """The shape of one image's output."""

    @abstractmethod
    def fit(
        self,
        images: Iterable[ImageInput],
        labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from `images`, and return the encoder."""

    @abstractmethod
    def encode(self, image: ImageInput) -> NDArray[Any]:
        """Encode one image, on the calling thread.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            The image to encode.

        Returns
        -------
        array of shape output_shape_
            Its vector or map.
        """

    def begin_fit(
        self, images: list[ImageInput], labels: ArrayLike | None, groups: ArrayLike | None
    ) -> list[ImageInput]:
        """Run the part of training that determines `output_shape_`.

        Parameters
        ----------
        images : list of images
            The training images.
        labels, groups : arrays of shape (n,), or None
            As in `fit`.

        Returns
        -------
        list of images
            The argument for `finish_fit`. Files in it may hold their decoded pixels.
        """
        self.fit(images, labels, groups)
        return images

    def finish_fit(self, images: list[ImageInput]) -> NDArray[Any]:
        """Complete the training that `begin_fit` started.

        Parameters
        ----------
        images : list of images
            The result of `begin_fit`.

        Returns
        -------
        array of shape (n, *output_shape_)
            The outputs of the training images.
        """
        return self._encode_all(self.encode, images)

    def fit_transform(  # type: ignore[override]
        self, X: Iterable[ImageInput], y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> NDArray[Any]:
        """Give the result of `fit` and then `transform`, but read the images less often.

        Parameters
        ----------
        X : iterable of images
            The training images.
        y, groups : arrays of shape (n,), optional
            The `labels` and `groups` of `fit`.

        Returns
        -------
        array of shape (n, *output_shape_)
            The outputs of the training images.
        """
        return self.finish_fit(self.begin_fit(as_image_list(X), y, groups))

    def transform(
        self, images: Iterable[ImageInput], out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """Encode images. One `BadImagesError` names every bad image.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.
        out : array of shape (n, *output_shape_), optional
            The array to fill, such as a `numpy.memmap`.

        Returns
        -------
        array of shape (n, *output_shape_)
            One output for each image.
        """
        check_is_fitted(self)
        return self._encode_all(self.encode, as_image_list(images), out)

    def transform_each[Result](
        self,
        images: Iterable[ImageInput],
        then: Callable[[list[NDArray[Any]]], Iterable[Result]] = list,  # type: ignore[assignment]
    ) -> Iterator[Result | ImageError]:
        """Encode images as a stream, in constant memory.

        Parameters
        ----------
        images : iterable of images
            Paths, arrays, PIL images or `LocalFeatures`.
        then : callable, optional
            Maps each batch of outputs to the results that are yielded instead.

        Yields
        ------
        array of shape output_shape_, or ImageError
            Each image's output or error, in order.
        """
        check_is_fitted(self)
        return self._encode_each(self.encode, images, then)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.two_d_array = False
        return tags

    def _encode_each(
        self,
        encode: _EncodeFunction,
        images: Iterable[ImageInput],
        batch_function: Callable[[list[NDArray[Any]]], Iterable[Any]] = list,
    ) -> Iterator[Any]:
        batch_size = min(_MAX_BATCH_IMAGES, _MAX_BATCH_VALUES // math.prod(self.output_shape_))
        return map_images(
            encode,
            images,
            "Encoding images",
            batch_function=batch_function,
            batch_size=max(1, batch_size),
            allow_cluster=True,
        )

    def _encode_all(
        self, encode: _EncodeFunction, images: list[ImageInput], out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        shape = (len(images), *self.output_shape_)
        dtype = np.dtype(self._output_dtype)
        if out is None:
            out = np.empty(shape, dtype)
        elif out.shape != shape or out.dtype.kind != dtype.kind:
            raise DataError(f"out must be {dtype} of shape {shape}, not {out.dtype} of {out.shape}")
        for row, output in enumerate(unwrap_results(self._encode_each(encode, images))):
            out[row] = output
        return out


class VectorEncoder(ClassNamePrefixFeaturesOutMixin, BaseEncoder):
    """An encoder whose outputs are float32 vectors. It supports `set_output`."""

    output_ndim = 1
    _output_dtype = np.float32

    @property
    @abstractmethod
    def length_(self) -> int:
        """The number of values in a vector."""

    @abstractmethod
    def attribute(self, image: ImageInput, contributions: Floats) -> Evidence:
        """Distribute contributions to a score over the features that made an image's vector.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            The image.
        contributions : float32 array of shape (length_,)
            What each value of its vector adds to the score.

        Returns
        -------
        Evidence
            The location, word and contribution of each code. Words are numbered across channels.
        """

    @property
    def output_shape_(self) -> tuple[int, ...]:
        return (self.length_,)

    @property
    def _n_features_out(self) -> int:
        return self.length_
