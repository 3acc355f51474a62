"""Finds what is fixed in the frame: a date stamp, a logo, a vehicle, or a turntable's background.

Such content matches at the same position in two images. So does the whole scene if the camera has
not moved, so no feature is removed from an image. Instead, each pair is first matched without its
fixed region. A pair that matches only within that region is stationary, and counts if the region
fills most of the frame, unless the collection's other pairs show that the region is an overlay.

In images of different shapes or rotations, an overlay has different positions. So a pair is also
rejected if its matches lie in a region that one of its images shares with unrelated images.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.grouping import Edge
from orderless._runtime.arrays import Floats
from orderless.retrieval.matching.correspondences import IndexPairs
from orderless.retrieval.matching.features import View

_MAX_DISPLACEMENT = 2.5
"""In units, along each axis."""
_MIN_FIXED_MATCHES = 4
_CELL_SIZE = 40
_GRID_SIDE = 1000 // _CELL_SIZE + 1
_MIN_FRAME_FRACTION = 0.6
"""A region fills the frame if it has this fraction of the textured cells within both images."""
_MIN_OVERLAY_FRACTION = 0.8
_MIN_DISPLACED_OVERLAY_FRACTION = 0.5
"""It is lower, because guided matching adds random matches around an overlay."""


class FixedRegion(NamedTuple):
    """The cells in which two views match without displacement, and their adjacent cells."""

    cells: int
    """A bit for each cell."""
    fills_frame: bool
    contains_match: NDArray[np.bool_]
    """For each tentative match, whether both its points are in the region."""
    is_feature_fixed: NDArray[np.bool_]
    """For each feature of the first view, whether it matches without displacement."""


def find_fixed_region(first: View, second: View, pairs: IndexPairs) -> FixedRegion | None:
    """Return the fixed region of the tentative matches `pairs`, if they have one."""
    first_points = first.points.take(pairs[:, 0], axis=0)
    second_points = second.points.take(pairs[:, 1], axis=0)
    displacements = abs(first_points - second_points)
    is_fixed = np.maximum(displacements[:, 0], displacements[:, 1]) < _MAX_DISPLACEMENT
    if np.count_nonzero(is_fixed) < _MIN_FIXED_MATCHES:
        return None
    grid = np.zeros((_GRID_SIDE + 2, _GRID_SIDE + 2), bool)
    rows, columns = np.divmod(_find_cells(first_points[is_fixed]), _GRID_SIDE)
    # The adjacent cells contain the rest of an overlay, such as digits that match other digits.
    for row_offset, column_offset in np.ndindex(3, 3):
        grid[rows + row_offset, columns + column_offset] = True
    is_in_region = grid[1:-1, 1:-1].ravel()
    has_features = np.zeros(_GRID_SIDE**2, bool)
    common_extent = np.minimum(_compute_extent(first), _compute_extent(second))
    for points in first.points, second.points:
        is_inside = (points[:, 0] <= common_extent[0]) & (points[:, 1] <= common_extent[1])
        has_features[_find_cells(points)[is_inside]] = True
    is_feature_fixed = np.zeros(len(first.points), bool)
    is_feature_fixed[pairs[is_fixed, 0]] = True
    return FixedRegion(
        cells=_pack_cells(is_in_region),
        fills_frame=bool(is_in_region[has_features].mean() >= _MIN_FRAME_FRACTION),
        contains_match=(
            is_in_region[_find_cells(first_points)] & is_in_region[_find_cells(second_points)]
        ),
        is_feature_fixed=is_feature_fixed,
    )


def find_occupied_cells(points: Floats) -> int:
    """Return a bit for each cell that contains one of `points`."""
    return _pack_cells(np.bincount(_find_cells(points), minlength=_GRID_SIDE**2) > 0)


def _pack_cells(is_selected: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(is_selected).tobytes())


def _compute_extent(view: View) -> NDArray[np.float64]:
    """Return the image's width and height in units. They are infinite if its shape is unknown."""
    height, width = view.image_shape or (np.inf, np.inf)
    return np.asarray((np.array([width, height]) - view.origin) / view.unit)


def _find_cells(points: Floats) -> NDArray[np.intp]:
    columns = (points[:, 0] / _CELL_SIZE).astype(np.intp).clip(0, _GRID_SIDE - 1)
    rows = (points[:, 1] / _CELL_SIZE).astype(np.intp).clip(0, _GRID_SIDE - 1)
    cells: NDArray[np.intp] = rows * _GRID_SIDE + columns
    return cells


class PairCells(NamedTuple):
    """The cells of a compared pair, as bits."""

    fixed: int
    is_stationary: bool
    matched: tuple[int, ...]
    """The cells of the verified matches in each image; empty if there are no matches."""


class OverlayEvidence:
    """For each image, the cells that were fixed in a pair while the rest of the frame differed."""

    def __init__(self) -> None:
        self._fixed_cells = defaultdict[int, int](int)
        self._unrelated_cells = defaultdict[int, int](int)
        """The subset from pairs in which nothing else matched."""

    def add_pair(self, pair: Edge, cells: PairCells) -> None:
        """Record the fixed region of `pair`, unless it is stationary."""
        if cells.fixed and not cells.is_stationary:
            for image_index in pair:
                self._fixed_cells[image_index] |= cells.fixed
                if not cells.matched:
                    self._unrelated_cells[image_index] |= cells.fixed

    def is_overlay_pair(self, pair: Edge, cells: PairCells) -> bool:
        """Return whether only an overlay supports the verified `pair`."""
        if cells.is_stationary:
            first, second = pair
            overlay_cells = self._fixed_cells[first] & self._fixed_cells[second]
            return _compute_coverage(cells.fixed, overlay_cells) >= _MIN_OVERLAY_FRACTION
        # A pair with a fixed region was matched without it, as a turntable's object is.
        return not cells.fixed and any(
            _compute_coverage(matched_cells, self._unrelated_cells[image_index])
            >= _MIN_DISPLACED_OVERLAY_FRACTION
            for image_index, matched_cells in zip(pair, cells.matched, strict=True)
        )


def _compute_coverage(cells: int, overlay_cells: int) -> float:
    return (cells & overlay_cells).bit_count() / cells.bit_count()
