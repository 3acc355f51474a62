"""A gradient's magnitude and orientation, in a form that LLVM vectorises."""

import numpy as np

from orderless._numerics.jit import inlined

_EPSILON = np.float32(1e-30)
"""Prevents division by zero for a zero gradient."""


@inlined
def to_polar(dx: np.float32, dy: np.float32) -> tuple[np.float32, np.float32]:
    """Return the magnitude, and the angle in units of 45°, from −4 to 4."""
    is_steep = abs(dy) > abs(dx)
    max_component = abs(dy) if is_steep else abs(dx)
    min_component = abs(dx) if is_steep else abs(dy)
    t = min_component / (max_component + _EPSILON)
    # This approximates arctan(t) / 45° to within 0.1°, and is exact at 0 and 1.
    angle = t + t * (np.float32(1) - t) * (np.float32(0.3116) + np.float32(0.0844) * t)
    angle = np.float32(2) - angle if is_steep else angle
    angle = np.float32(4) - angle if dx < 0 else angle
    magnitude = max_component * np.sqrt(np.float32(1) + t * t)
    return magnitude, -angle if dy < 0 else angle
