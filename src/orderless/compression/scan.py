"""The coding order of the coefficients, and the links from each to those that use it as context.

Bands run from coarse to fine, each in row-major order. The scan depends only on the image's shape.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import isqrt
from typing import NamedTuple

import numpy as np

from orderless._runtime.arrays import Integers
from orderless.compression.wavelet import FRACTION_BITS, count_levels, synthesise_image

GAIN_BITS = 12

_BANDS_PER_LEVEL = 3


class Link(NamedTuple):
    """The offset from a coefficient at (y, x) to a later target coefficient."""

    band_offset: int
    """3 is the same orientation at the next finer level, where the origin is (2y, 2x)."""
    dy: int
    dx: int
    weight: int
    """The weight of the magnitude in the target's context."""
    sign_index: int | None = None
    """The index of the sign in the target's sign pattern, or None if the sign is unused."""


LINKS = (
    Link(band_offset=0, dy=0, dx=1, weight=4, sign_index=0),
    Link(band_offset=0, dy=1, dx=0, weight=4, sign_index=1),
    Link(band_offset=0, dy=1, dx=-1, weight=2, sign_index=2),
    Link(band_offset=0, dy=1, dx=1, weight=2, sign_index=3),
    Link(band_offset=0, dy=0, dx=2, weight=1, sign_index=4),
    Link(band_offset=0, dy=2, dx=0, weight=1, sign_index=5),
    Link(band_offset=1, dy=0, dx=0, weight=2, sign_index=7),
    Link(band_offset=2, dy=0, dx=0, weight=2, sign_index=8),
    *(Link(band_offset=1, dy=dy, dx=dx, weight=1) for dy, dx in ((-1, 0), (0, -1), (0, 1), (1, 0))),
    *(Link(band_offset=3, dy=dy, dx=dx, weight=3, sign_index=6) for dy in (0, 1) for dx in (0, 1)),
)


class Scan(NamedTuple):
    """The coding order of n coefficients."""

    positions: Integers
    """Each coefficient's flat position in Mallat's layout."""
    band_starts: Integers
    """The scan index at which each band starts, followed by n."""
    link_targets: Integers
    """Shape (n, len(LINKS)): the scan index of each link's target, or n if it has none."""
    gains: Integers
    """For each band, 2^GAIN_BITS divided by the L2 norm of its basis functions."""


@lru_cache(maxsize=4)
def build_scan(shape: tuple[int, int]) -> Scan:
    """Return the scan for images of `shape`."""
    grid = np.arange(shape[0] * shape[1], dtype=np.int32).reshape(shape)
    bands = list(_split_bands(grid, count_levels(shape)))[::-1]
    band_starts = np.cumsum([0, *(band.size for band in bands)], dtype=np.int32)
    return Scan(
        positions=np.concatenate([band.ravel() for band in bands]),
        band_starts=band_starts,
        link_targets=_compute_link_targets(bands, band_starts),
        gains=np.array([_compute_gain(band, shape) for band in bands], np.int32),
    )


def _split_bands(grid: Integers, level_count: int) -> Iterator[Integers]:
    """Yield the view of `grid` for each band, from fine to coarse."""
    for _ in range(level_count):
        height, width = ((side + 1) // 2 for side in grid.shape)
        yield from (grid[height:, width:], grid[height:, :width], grid[:height, width:])
        grid = grid[:height, :width]
    yield grid


def _compute_link_targets(bands: list[Integers], band_starts: Integers) -> Integers:
    coefficient_count = int(band_starts[-1])
    link_targets = np.full((coefficient_count, len(LINKS)), coefficient_count, np.int32)
    for band_index, band in enumerate(bands):
        y, x = np.indices(band.shape).reshape(2, -1)
        band_targets = link_targets[band_starts[band_index] : band_starts[band_index + 1]]
        for link_index, link in enumerate(LINKS):
            target_band = band_index + link.band_offset
            is_child = band_index > 0 and link.band_offset == _BANDS_PER_LEVEL
            is_same_level = _get_band_level(band_index) == _get_band_level(target_band)
            if target_band >= len(bands) or not (is_child or is_same_level):
                continue
            height, width = bands[target_band].shape
            scale = 2 if is_child else 1
            target_y = scale * y + link.dy
            target_x = scale * x + link.dx
            is_inside = (target_y >= 0) & (target_y < height) & (target_x >= 0) & (target_x < width)
            targets = band_starts[target_band] + target_y * width + target_x
            band_targets[:, link_index] = np.where(is_inside, targets, coefficient_count)
    return link_targets


def _get_band_level(band_index: int) -> int:
    """Return 0 for the approximation band, 1 for the coarsest detail bands, and so on."""
    return (band_index + _BANDS_PER_LEVEL - 1) // _BANDS_PER_LEVEL


def _compute_gain(band: Integers, shape: tuple[int, int]) -> int:
    """Return the band's entry of `Scan.gains`, from the response to an impulse at its centre."""
    amplitude = 256 << FRACTION_BITS
    impulse = np.zeros(shape, np.int32)
    impulse.flat[band[band.shape[0] // 2, band.shape[1] // 2]] = amplitude
    energy = int(np.square(synthesise_image(impulse), dtype=np.int64).sum())
    return (amplitude << GAIN_BITS) // isqrt(energy)
