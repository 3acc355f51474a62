"""Seeded images of good and defective parts, for the tests of anomaly detection."""

import numpy as np
from scipy.ndimage import gaussian_filter

SHAPE = 128, 144
DEFECT_WINDOW = np.s_[56:70, 62:80]
QUICK_SETTINGS = {"n_synthetic_images": 24, "n_steps": 80}


def make_part(seed, angle=0.0, offset=(0, 0)):
    """Return an 8-bit plate with one hole, rotated by `angle` and shifted by `offset` (y, x)."""
    y, x = np.indices(SHAPE) - np.reshape(np.divide(SHAPE, 2) + offset, (2, 1, 1))
    axial = np.cos(angle) * x + np.sin(angle) * y
    radial = np.cos(angle) * y - np.sin(angle) * x
    is_plate = (abs(axial) < 46) & (abs(radial) < 22) & (np.hypot(axial - 30, radial - 6) > 8)
    noise = np.random.default_rng(seed).normal(0, 3, SHAPE)
    return (gaussian_filter(60.0 + 120 * is_plate, 1) + noise).astype(np.uint8)


def make_rotated_part(seed):
    rng = np.random.default_rng([seed, 1])
    return make_part(seed, angle=rng.uniform(0, 2 * np.pi), offset=rng.uniform(-3, 3, 2))


def make_texture(seed, shape=SHAPE):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=shape), (1, 2))
    return (150 + 100 * noise).clip(0, 255).astype(np.uint8)


def add_spot(image):
    """Return a copy of `image` that is darker in `DEFECT_WINDOW`."""
    defective = image.copy()
    defective[DEFECT_WINDOW] = defective[DEFECT_WINDOW] / 2
    return defective
