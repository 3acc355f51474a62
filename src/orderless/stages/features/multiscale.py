"""Dense SIFT on an image pyramid with a scale factor of √2 between levels."""

import numpy as np

from orderless._numerics.panels import allocate_aligned
from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_choice, check_integer
from orderless.io.images.masks import Mask
from orderless.stages.features.dense_sift import PatchGrid
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.image_pyramid import build_pyramid, scale_positions
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.oriented_sift import OrientedPatchGrid


class MultiscaleSIFT(BaseExtractor):
    """Applies `DenseSIFT` to each level of an image pyramid, with an overhang of `patch_size // 4`.

    Parameters
    ----------
    patch_size : int
        The width of a patch, in pixels of its level.
    step : int
        The distance between adjacent patches, in pixels of their level.
    n_scales : int
        The number of levels. The first is the image, and each is √2 times smaller than the last.
    low_contrast : float
        Patches with less than this fraction of their level's contrast have a norm below 1.
    oriented : bool
        Whether to rotate each patch to its dominant orientation, so that a rotated image has the
        same descriptors.

    Examples
    --------
    >>> features = MultiscaleSIFT(patch_size=16, step=8, n_scales=3).extract(np.eye(64))
    >>> sorted(set(features.sizes.round().tolist()))
    [16.0, 23.0, 32.0]
    """

    def __init__(
        self,
        patch_size: int = 16,
        step: int = 4,
        n_scales: int = 5,
        low_contrast: float = 0.1,
        *,
        oriented: bool = False,
    ) -> None:
        self.patch_size = patch_size
        self.step = step
        self.n_scales = n_scales
        self.low_contrast = low_contrast
        self.oriented = oriented

    def describe(self, pixels: Floats, mask: Mask | None = None) -> LocalFeatures:
        """Compute the descriptors of a decoded image, from the finest level to the coarsest.

        Parameters
        ----------
        pixels : float32 array of shape (height, width)
            The greyscale image.
        mask : boolean array of shape (height, width), optional
            False at the pixels to exclude from the features and from the contrast.

        Returns
        -------
        LocalFeatures
            Descriptors of shape (n_patches, 128), with positions and sizes in pixels of the image.
        """
        check_integer("n_scales", self.n_scales, min_value=1, max_value=24)
        check_integer("step", self.step, min_value=1, max_value=4096)
        check_integer("patch_size", self.patch_size, min_value=4, max_value=4096)
        check_choice("oriented", self.oriented, (False, True))
        height, width = pixels.shape
        pyramid = build_pyramid(pixels, self.n_scales)
        overhang = self.patch_size // 4
        grid_class = OrientedPatchGrid if self.oriented else PatchGrid
        grids = [grid_class(image, self.patch_size, self.step, overhang) for image in pyramid]
        patch_indices = [grid.list_valid_patches(mask) for grid in grids]
        patch_count = sum(map(len, patch_indices))
        descriptors = allocate_aligned(patch_count, 128)
        positions = np.empty((patch_count, 2), np.float32)
        sizes = np.empty(patch_count, np.float32)
        start = 0
        for level, (image, grid) in enumerate(zip(pyramid, grids, strict=True)):
            rows = slice(start, start + len(patch_indices[level]))
            level_positions = grid.fill_descriptors(
                descriptors[rows], patch_indices[level], self.low_contrast
            )
            x_scale = width / image.shape[1]
            y_scale = height / image.shape[0]
            scale_positions(level_positions, x_scale, y_scale, positions[rows])
            sizes[rows] = self.patch_size * 2 ** (level / 2)
            start = rows.stop
        return LocalFeatures(descriptors, positions, sizes, image_shape=(height, width))
