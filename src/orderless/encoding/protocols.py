"""The interfaces of encoders, which turn each image into one array of a fixed shape."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.typing import ArrayLike, NDArray

from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.errors import ImageError
from orderless.stages.protocols import ImageInput, Stage


class Evidence(NamedTuple):
    """What each code of an image adds to a score. Each array has one row for each code."""

    positions: Floats
    """The centre (x, y) of the code's feature, as a fraction of the image's width and height."""
    sizes: Floats
    """The width and height of the code's feature, in the same units."""
    words: Integers
    contributions: Floats


class Encoder(Stage, Protocol):
    """Images → vectors or maps.

    Training has two steps, so that a caller can check `output_shape_` before all images are
    encoded: `finish_fit(begin_fit(images, labels, groups))` equals `fit_transform`.
    """

    @property
    def output_ndim(self) -> int:
        """The number of axes of one image's output: 1 for a vector, 2 for a map."""

    @property
    def output_shape_(self) -> tuple[int, ...]:
        """The shape of one image's output."""

    def begin_fit(
        self, images: list[ImageInput], labels: ArrayLike | None, groups: ArrayLike | None, /
    ) -> list[ImageInput]:
        """Learn all that determines `output_shape_`; return the images to give `finish_fit`."""

    def finish_fit(self, images: list[ImageInput], /) -> NDArray[Any]:
        """Complete the training, and return the outputs of the training images."""

    def encode(self, image: ImageInput, /) -> NDArray[Any]:
        """Return one image's output."""

    def transform(self, images: Iterable[ImageInput], /) -> NDArray[Any]:
        """Return shape (n, *output_shape_)."""

    def transform_each[Result](
        self,
        images: Iterable[ImageInput],
        then: Callable[[list[NDArray[Any]]], Iterable[Result]] = ...,
    ) -> Iterator[Result | ImageError]:
        """Yield the results of `then` for each batch of outputs, and each bad image's error."""


@runtime_checkable
class AttributingEncoder(Protocol):
    """An encoder that can trace the values of a vector back to locations in the image."""

    def attribute(self, image: ImageInput, contributions: Floats, /) -> Evidence:
        """Distribute one contribution for each vector value over the features that made it."""
