"""Keeps the reduced pixels of sampled files, so that they are not decoded twice."""

import copy
import os
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, SupportsIndex

from orderless.io.images.loading import ReadMode, ReadSettings, load_image
from orderless.io.images.mask_files import MaskedImageFile
from orderless.io.images.masks import MaskedPixels
from orderless.io.images.sources import get_mask_path

_MAX_CACHED_IMAGES = 300
_MAX_CACHED_AREA = 520 * 520
_MAX_CACHED_SAMPLES = 3 * _MAX_CACHED_AREA


class CachedImageFile(os.PathLike[str]):
    """A path that caches its pixels between two reads: one for sampling and one for encoding."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self.mask_path = get_mask_path(path)
        self._cache: dict[tuple[ReadMode, ReadSettings], MaskedPixels] = {}

    def __fspath__(self) -> str:
        return self._path

    def __reduce__(self) -> tuple[Callable[..., object], tuple[str, ...]]:
        # A cluster worker receives only the paths.
        if self.mask_path is None:
            return str, (self._path,)
        return MaskedImageFile, (self._path, self.mask_path)

    def read_pixels(self, mode: ReadMode, settings: ReadSettings) -> MaskedPixels:
        """Remove and return the cached pixels, or else read the file and cache a copy."""
        masked_pixels = self._cache.pop((mode, settings), None)
        if masked_pixels is None:
            masked_pixels, _ = load_image(self, mode, settings)
            pixels = masked_pixels.pixels
            area = pixels.shape[0] * pixels.shape[1]
            if area <= _MAX_CACHED_AREA and pixels.size <= _MAX_CACHED_SAMPLES:
                self._cache[mode, settings] = copy.deepcopy(masked_pixels)
        return masked_pixels


def add_pixel_caches[Item](images: list[Item], indices: Iterable[SupportsIndex]) -> list[Item]:
    """Return a copy of `images` in which the files at `indices` are `CachedImageFile`s.

    Only the first 300 of `indices` are used, as each cache may hold 3 MB.
    """
    cached_images: list[Any] = list(images)
    for index in islice(indices, _MAX_CACHED_IMAGES):
        if isinstance(path := images[index], str | os.PathLike):
            cached_images[index] = CachedImageFile(path)
    return cached_images
