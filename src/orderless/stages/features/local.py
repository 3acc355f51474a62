"""The local features of one image, and their validation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import (
    Descriptors,
    Floats,
    as_descriptor_matrix,
    as_matrix,
    describe_descriptor_type,
)
from orderless._runtime.errors import DataError, ImageError
from orderless.io.images.batches import map_images, unwrap_results

_PER_FEATURE_FIELDS = ("descriptors", "positions", "sizes", "angles", "mirrored", "weights")


@dataclass(frozen=True, eq=False)
class LocalFeatures:
    """The descriptors of one image, and their geometry. Models accept these instead of images.

    Parameters
    ----------
    descriptors : array of shape (n, d)
        d is arbitrary, and n may be 0. uint8 rows of up to 64 bytes are packed bits.
    positions : array of shape (n, 2), optional
        Patch centres (x, y) in pixels; (0, 0) is the centre of the top left pixel.
    sizes : array of shape (n,), optional
        Patch widths in pixels.
    angles : array of shape (n,), optional
        Patch orientations in radians.
    image_shape : tuple of int, optional
        The image's (height, width). A spatial pyramid requires this and `positions`.
    mirrored : bool array of shape (n,), optional
        True for each descriptor that describes the horizontally mirrored image. It is pooled at
        its position in that image.
    weights : array of shape (n,), optional
        Non-negative factors of each feature's codes when a `Channel` pools them.
    """

    descriptors: NDArray[Any]
    positions: Floats | None = None
    sizes: Floats | None = None
    angles: Floats | None = None
    image_shape: tuple[int, int] | None = None
    mirrored: NDArray[np.bool_] | None = None
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.descriptors)

    def take(self, rows: NDArray[np.integer]) -> Self:
        """Select features by index.

        Parameters
        ----------
        rows : integer array of shape (m,)
            The indices of the features.

        Returns
        -------
        LocalFeatures
            A copy with those m features, in that order.
        """
        selected_fields: dict[str, Any] = {
            name: np.asarray(values)[rows]
            for name in _PER_FEATURE_FIELDS
            if (values := getattr(self, name)) is not None
        }
        return replace(self, **selected_fields)

    def stretched_to(self, shape: tuple[int, int]) -> Self:
        """Convert the geometry to that of the resized image.

        The features must have `positions` and `image_shape`.

        Parameters
        ----------
        shape : tuple of int
            The (height, width) of the resized image.

        Returns
        -------
        LocalFeatures
            The same descriptors, with positions and sizes in pixels of the resized image.
        """
        assert self.positions is not None
        assert self.image_shape is not None
        scales = np.divide(shape, self.image_shape, dtype=np.float32)[::-1]
        return replace(
            self,
            positions=(self.positions + 0.5) * scales - 0.5,
            sizes=None if self.sizes is None else self.sizes * scales.mean(),
            image_shape=shape,
        )


def check_features(features: object) -> LocalFeatures:
    """Return `features` with the dtypes and layout that stages require, or raise `ImageError`."""
    try:
        return _convert_features(features)
    except DataError as error:
        raise ImageError("features", str(error)) from None


def _convert_features(features: object) -> LocalFeatures:
    if not isinstance(features, LocalFeatures):
        raise DataError(f"expected LocalFeatures, not {type(features).__name__}")
    descriptors = as_descriptor_matrix("descriptors", features.descriptors)
    shape = None if features.image_shape is None else _check_image_shape(features.image_shape)
    positions = None if features.positions is None else _check_positions(features.positions, shape)
    sizes = None if features.sizes is None else np.asarray(features.sizes, np.float32).ravel()
    angles = None if features.angles is None else np.asarray(features.angles, np.float32).ravel()
    mirrored = None if features.mirrored is None else np.ravel(features.mirrored) != 0
    weights = None if features.weights is None else _check_weights(features.weights)
    converted = LocalFeatures(descriptors, positions, sizes, angles, shape, mirrored, weights)
    for name in _PER_FEATURE_FIELDS:
        values = getattr(converted, name)
        if values is not None and len(values) != len(descriptors):
            raise DataError(f"there are {len(descriptors)} descriptors but {len(values)} {name}")
    return converted


def _check_weights(weights: Floats) -> Floats:
    values = np.asarray(weights, np.float32).ravel()
    if not (np.isfinite(values) & (values >= 0)).all():
        raise DataError("weights must be finite and non-negative")
    return values


def _check_image_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return (height, width), without the number of channels if `shape` includes it."""
    if np.shape(shape) not in ((2,), (3,)) or min(shape) < 1:
        raise DataError(f"image_shape must be (height, width), not {shape!r}")
    return int(shape[0]), int(shape[1])


def _check_positions(positions: Floats, image_shape: tuple[int, int] | None) -> Floats:
    """Return `positions` as float32 of shape (n, 2), which must lie within `image_shape`."""
    positions = as_matrix("positions", positions, width=2)
    if image_shape and ((positions < -1) | (positions > image_shape[::-1])).any():
        raise DataError(f"positions (x, y) lie outside image_shape (height, width) = {image_shape}")
    return positions


def materialize_iterator(items: object) -> Any:
    """Return an iterator as a list, which can be iterated twice, and anything else unchanged."""
    return list(items) if isinstance(items, Iterator) else items


def is_feature_list(items: object) -> bool:
    """Return whether `items` is a collection of `LocalFeatures` rather than a descriptor matrix."""
    if not isinstance(items, Iterable) or getattr(items, "ndim", 1) != 1:
        return False
    return isinstance(next(iter(items), None), LocalFeatures)


def check_feature_list(items: Iterable[object]) -> list[LocalFeatures]:
    """Apply `check_features` to `items`, and raise `BadImagesError` for all invalid items."""
    return list(unwrap_results(map_images(check_features, items)))


def as_descriptors(data: object) -> Descriptors:
    """Return one validated matrix for a descriptor matrix or an iterable of `LocalFeatures`."""
    items = materialize_iterator(data)
    if not is_feature_list(items):
        return as_descriptor_matrix("descriptors", items)
    matrices = [features.descriptors for features in check_feature_list(items)]
    descriptor_types = sorted(set(map(describe_descriptor_type, matrices)))
    if len(descriptor_types) > 1:
        raise DataError(f"descriptors must all have one type; got {' and '.join(descriptor_types)}")
    return np.concatenate(matrices)
