"""SIFT descriptors at random positions."""

import numpy as np

from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_integer, make_rng
from orderless.io.images.masks import Mask
from orderless.stages.features.dense_sift import PatchGrid
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures

_STEP = 2


class RandomSIFT(BaseExtractor):
    """Extracts the descriptors of `DenseSIFT` at a random sample of a grid with a step of 2 pixels.

    Patches are sampled without replacement. Their positions depend only on `random_state` and the
    image's shape.

    Parameters
    ----------
    n_patches : int
        The number of patches. If the grid has fewer, all are used.
    patch_size : int
        The width of a patch in pixels, at least 4.
    low_contrast : float
        Patches with less than this fraction of the image's contrast have a norm below 1.
    random_state : int or None
        The seed of the sample. With None, each call samples other positions.

    Examples
    --------
    >>> RandomSIFT(n_patches=30).extract(np.eye(64)).descriptors.shape
    (30, 128)
    """

    def __init__(
        self,
        n_patches: int = 1000,
        patch_size: int = 16,
        low_contrast: float = 0.05,
        random_state: int | None = 0,
    ) -> None:
        self.n_patches = n_patches
        self.patch_size = patch_size
        self.low_contrast = low_contrast
        self.random_state = random_state

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Compute the descriptors of random patches of a decoded image.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the contrast.

        Returns
        -------
        LocalFeatures
            Up to `n_patches` descriptors of 128 values, with positions, sizes and angles of 0.
        """
        check_integer("n_patches", self.n_patches, min_value=1)
        grid = PatchGrid(pixels, self.patch_size, step=_STEP, overhang=0)
        valid_indices = grid.list_valid_patches(mask)
        patch_count = min(self.n_patches, len(valid_indices))
        rng = make_rng(self.random_state)
        patch_indices = rng.choice(valid_indices, patch_count, replace=False)
        return grid.describe_patches(np.sort(patch_indices), self.low_contrast)
