"""A training image whose channels are already pooled, so that it is not encoded twice."""

import numpy as np

from orderless._runtime.arrays import Floats
from orderless.stages.protocols import ImageInput


class PooledImage:
    """Holds the pooled blocks of `image`, until `ImageEncoder.finish_fit` takes them."""

    def __init__(self, image: ImageInput, blocks: list[Floats]) -> None:
        self.image = image
        self._blocks = blocks

    def pop_vector(self) -> Floats:
        """Return the concatenated blocks, and release them."""
        vector = np.concatenate(self._blocks)
        self._blocks = []
        return vector
