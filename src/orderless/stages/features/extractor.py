"""The base class of the feature extractors."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

from sklearn.utils import Tags, TransformerTags

from orderless._runtime.arrays import Floats
from orderless.io.images.batches import map_images, unwrap_results
from orderless.io.images.reader import ImageLike, ImageReader
from orderless.stages.base import StatelessTransformer
from orderless.stages.features.local import LocalFeatures, check_features
from orderless.stages.features.masking import describe_valid_pixels

_FULL_SIZE_READER = ImageReader(min_pixels=1, max_pixels=None)


class BaseExtractor(StatelessTransformer, ABC):
    """Image → `LocalFeatures`. A subclass implements `describe`."""

    colour: ClassVar[bool] = False
    """Whether `describe` takes RGB pixels instead of greyscale."""

    @abstractmethod
    def describe(self, pixels: Floats) -> LocalFeatures:
        """Compute the features of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width), or (height, width, 3) if `colour`
            The result of `read_image`.

        Returns
        -------
        LocalFeatures
            The features of the image.
        """

    def extract(self, image: ImageLike | LocalFeatures) -> LocalFeatures:
        """Read one image at its full size, and compute its features.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            `LocalFeatures` are validated and returned.

        Returns
        -------
        LocalFeatures
            The features of the image.
        """
        if isinstance(image, LocalFeatures):
            return check_features(image)
        pixels, mask = _FULL_SIZE_READER.read_masked(image, "colour" if self.colour else "grey")
        return describe_valid_pixels(self, pixels, mask)

    def transform(self, images: Iterable[ImageLike]) -> list[LocalFeatures]:
        """Apply `extract` to several images in parallel.

        Parameters
        ----------
        images : iterable of paths, arrays or PIL images
            The images, which may differ in size.

        Returns
        -------
        list of LocalFeatures
            One item for each image.
        """
        return list(unwrap_results(map_images(self.extract, images, "Extracting features")))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags
