"""Operations on the spatial grid of a map: square partitions, blocks and neighbour smoothing."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.parameters import check_integer

type Maps = NDArray[np.bool_]


class Block(NamedTuple):
    """A region of a map that is partitioned independently of the others."""

    indices: NDArray[np.intp]
    """The flat indices of its coefficients."""
    group_sizes: Integers


def square_groups(shape: tuple[int, ...], side: int) -> Integers:
    """Partition a map into squares. Those at the end of an axis may be truncated.

    Parameters
    ----------
    shape : tuple of int
        The shape of one map.
    side : int
        The side length of a square, in coefficients.

    Returns
    -------
    int32 array of shape `shape`
        The group index of each coefficient.

    Examples
    --------
    >>> square_groups((3, 4), 2).tolist()
    [[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]
    """
    check_integer("side", side, min_value=1)
    square_counts = [math.ceil(length / side) for length in shape]
    square_coordinates = tuple(np.indices(shape) // side)
    return np.asarray(np.ravel_multi_index(square_coordinates, square_counts), np.int32)


def split_into_blocks(shape: tuple[int, ...], group_size: int, max_groups: int) -> list[Block]:
    """Return compact blocks of at most `max_groups` groups, whose sizes differ by at most 1."""
    coefficient_count = math.prod(shape)
    n_groups = max(1, round(coefficient_count / group_size))
    group_sizes = np.diff(np.arange(n_groups + 1) * coefficient_count // n_groups).astype(np.int32)
    return list(_bisect_block(Block(np.arange(coefficient_count), group_sizes), shape, max_groups))


def _bisect_block(block: Block, shape: tuple[int, ...], max_groups: int) -> Iterator[Block]:
    """Split `block` recursively along its longest axis, and yield the leaves."""
    indices, sizes = block
    if len(sizes) <= max_groups:
        yield Block(np.sort(indices), sizes)
        return
    coordinates = max(np.unravel_index(indices, shape), key=lambda values: int(np.ptp(values)))
    indices = indices[np.argsort(coordinates, kind="stable")]
    middle_group = len(sizes) // 2
    middle_index = sizes[:middle_group].sum()
    yield from _bisect_block(Block(indices[:middle_index], sizes[:middle_group]), shape, max_groups)
    yield from _bisect_block(Block(indices[middle_index:], sizes[middle_group:]), shape, max_groups)


def compute_neighbour_correlations(maps: Maps) -> list[float]:
    """Return the correlation of adjacent coefficients along each map axis, or 0 if negative."""
    density = np.count_nonzero(maps) / maps.size
    correlations = []
    for axis in range(1, maps.ndim):
        slices = np.moveaxis(maps, axis, 0)
        products = slices[1:] & slices[:-1]
        covariance = np.count_nonzero(products) / max(products.size, 1) - density**2
        correlations.append(covariance / (density - density**2) if covariance > 0 else 0.0)
    return correlations


def smooth_coefficients(maps: Maps, indices: NDArray[np.intp], weights: list[float]) -> Floats:
    """Return the coefficients at flat `indices`, each averaged with its neighbours on each axis.

    The result has shape (len(indices), n). On axis a, the weight of a neighbour is `weights[a]`
    times that of the coefficient.
    """
    coordinates = np.unravel_index(indices, maps.shape[1:])
    bounding_box = [slice(max(int(axis.min()) - 1, 0), axis.max() + 2) for axis in coordinates]
    values = np.moveaxis(maps[:, *bounding_box], 0, -1).astype(np.float32, order="C")
    for axis, weight in enumerate(weights):
        if weight:
            slices = np.moveaxis(values, axis, 0)
            differences = slices[1:] - slices[:-1]
            differences *= weight / (1 + 2 * weight)
            slices[:-1] += differences
            slices[1:] -= differences
    box_coordinates = tuple(
        axis - bounds.start for axis, bounds in zip(coordinates, bounding_box, strict=True)
    )
    return values[box_coordinates]
