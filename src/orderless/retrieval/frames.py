"""A feature's position, size and angle as three uint16 values: its frame.

Positions lie on a grid of 65,536 steps along the image's longer side. The third value's high byte
is 16 · log2(size in grid steps), or 0 if the size is unknown. Its low byte is the angle in 1/256
of a full rotation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import ImageError
from orderless.stages.features.local import LocalFeatures

type Frames = NDArray[np.uint16]
"""Shape (n, 3)."""
type Matrix = NDArray[np.float64]

GRID_EXTENT = 65535


class Grid(NamedTuple):
    """The grid position (x, y) is the pixel position (left, top) + step · (x, y)."""

    left: float
    top: float
    step: float
    """0 for features without positions."""

    def to_pixels(self, frames: Frames) -> Matrix:
        """Return the pixel positions of `frames`, of shape (n, 2)."""
        offsets = self.step * frames[:, :2].astype(float)
        return np.asarray(offsets + np.array([self.left, self.top]), float)

    def build_pixel_to_grid_matrix(self) -> Matrix:
        left, top, step = self
        return np.array([[1 / step, 0, -left / step], [0, 1 / step, -top / step], [0, 0, 1]])

    def build_grid_to_pixel_matrix(self) -> Matrix:
        return np.array([[self.step, 0, self.left], [0, self.step, self.top], [0, 0, 1]])


def compute_frames(features: LocalFeatures) -> tuple[Frames, Grid]:
    """Return the frames of `features`, and the grid that they refer to."""
    frames = np.zeros((len(features), 3), np.uint16)
    positions = features.positions
    if positions is None or not len(positions):
        return frames, Grid(left=0, top=0, step=0)
    if features.image_shape:
        origin = np.full(2, -1.0)
        extent = max(features.image_shape) + 1.0
    else:
        origin = positions.min(axis=0)
        extent = float(np.ptp(positions, axis=0).max()) or 1
    step = extent / GRID_EXTENT
    frames[:, :2] = np.rint((positions - origin) / step).clip(0, GRID_EXTENT)
    sizes = features.sizes
    angles = features.angles
    if sizes is not None and angles is not None and np.isfinite([sizes, angles]).all():
        if (max_angle := abs(angles).max()) > 4 * np.pi:
            cause = f"angles must be in radians; got magnitude {max_angle:.3g}, as for degrees"
            raise ImageError("features", cause)
        grid_sizes = (sizes / step).clip(2, GRID_EXTENT)
        size_codes = np.rint(16 * np.log2(grid_sizes)).clip(max=255)
        angle_codes = np.rint(angles * (128 / np.pi)) % 256
        frames[:, 2] = 256 * size_codes + angle_codes
    return frames, Grid(left=float(origin[0]), top=float(origin[1]), step=step)
