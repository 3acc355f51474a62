"""Generates defects in good images, and images of parts, for developing recipe `anomaly`.

Images are float32 RGB from 0 to 1. Each function takes a seeded generator.
"""

import cv2
import numpy as np

SIDE = 320
SUPERSAMPLING = 2


def make_noise(shape, sigma, rng):
    """Return smooth noise of unit variance."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma)
    return noise / noise.std()


def draw_region(shape, centre, radius, rng, softness=0.7):
    """Return the opacity of a random elongated polygon."""
    angles = np.linspace(0, 2 * np.pi, 10, endpoint=False)
    outline = radius * rng.uniform(0.7, 1.3, 10) * np.exp(1j * angles)
    elongation = rng.uniform(1, 1.6)
    outline = outline.real * elongation + 1j * outline.imag / elongation
    outline *= np.exp(2j * np.pi * rng.random())
    points = np.column_stack([outline.real, outline.imag]) + centre
    opacity = cv2.fillPoly(np.zeros(shape, np.float32), [points.round().astype(np.int32)], 1)
    return cv2.GaussianBlur(opacity, (0, 0), softness)


def add_scratch(image, centre, rng):
    angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.25, 8).cumsum()
    steps = rng.uniform(4, 20) * np.column_stack([np.cos(angles), np.sin(angles)])
    points = steps.cumsum(axis=0)
    points = (points - points.mean(axis=0) + centre).astype(np.int32)
    opacity = np.zeros(image.shape[:2], np.float32)
    cv2.polylines(opacity, [points], False, 1, int(rng.integers(1, 4)))
    return shade_image(image, rng.uniform(0.35, 0.75), rng), cv2.GaussianBlur(opacity, (0, 0), 0.6)


def add_blob(image, centre, rng):
    opacity = draw_region(image.shape[:2], centre, rng.uniform(3, 10), rng)
    return shade_image(image, rng.uniform(0.4, 0.8), rng), opacity


def add_stain(image, centre, rng):
    opacity = draw_region(image.shape[:2], centre, rng.uniform(12, 40), rng, softness=2)
    is_colour = np.ptp(image, axis=2).any()
    tint = rng.normal(0, 0.06, 3).astype(np.float32) if is_colour else 0
    return shade_image(image, rng.uniform(0.2, 0.5), rng) * (1 + tint), opacity


def add_low_contrast(image, centre, rng):
    opacity = draw_region(image.shape[:2], centre, rng.uniform(30, 70), rng, softness=4)
    mean = cv2.GaussianBlur(image, (0, 0), 4)
    return shade_image(mean + rng.uniform(0.3, 0.7) * (image - mean), 0.18, rng), opacity


def add_cut_paste(image, centre, rng):
    opacity = draw_region(image.shape[:2], centre, rng.uniform(12, 40), rng)
    matrix = cv2.getRotationMatrix2D(tuple(map(float, centre)), rng.uniform(20, 160), 1)
    matrix[:, 2] += rng.uniform(-25, 25, 2)
    size = image.shape[1::-1]
    return cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REFLECT), opacity


def add_texture_swap(image, centre, rng):
    opacity = draw_region(image.shape[:2], centre, rng.uniform(12, 40), rng)
    texture = make_noise(image.shape[:2], rng.uniform(0.7, 3), rng)[..., None]
    return cv2.GaussianBlur(image, (0, 0), 5) * (1 + rng.uniform(0.05, 0.2) * texture), opacity


def add_deformation(image, centre, rng):
    radius = rng.uniform(14, 35)
    opacity = draw_region(image.shape[:2], centre, radius, rng, softness=3)
    y, x = np.indices(image.shape[:2], np.float32)
    x += 6 * opacity * make_noise(x.shape, 4, rng)
    y += 6 * opacity * make_noise(x.shape, 4, rng)
    warped = cv2.remap(image, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return warped, (2 * opacity).clip(max=1)


def add_speck(image, centre, rng):
    opacity = draw_region(image.shape[:2], centre, rng.uniform(1.5, 4), rng)
    return shade_image(image, rng.uniform(0.4, 0.7), rng), opacity


def add_faint_area(image, centre, rng):
    opacity = draw_region(image.shape[:2], centre, rng.uniform(35, 100), rng, rng.uniform(2, 8))
    return shade_image(image, rng.uniform(0.12, 0.3), rng), opacity


def add_border_chip(image, centre, rng):
    centre = centre.copy()
    axis = rng.integers(2)
    centre[axis] = rng.choice([0, image.shape[1 - axis] - 1])
    opacity = draw_region(image.shape[:2], centre, rng.uniform(8, 40), rng)
    return shade_image(image, rng.uniform(0.4, 0.8), rng), opacity


def shade_image(image, contrast, rng):
    """Return `image` darkened or brightened by the fraction `contrast`."""
    if rng.random() < 0.6:
        return image * (1 - contrast)
    return image + contrast * (image + image.mean()) / 2


DEFECT_FUNCTIONS = (
    add_scratch,
    add_blob,
    add_stain,
    add_low_contrast,
    add_cut_paste,
    add_texture_swap,
    add_deformation,
    add_speck,
    add_faint_area,
    add_border_chip,
)


def add_defect(image, index, rng, foreground=None):
    """Return `image` with defect type `index`, centred on a random pixel of `foreground`."""
    if foreground is None:
        foreground = image.min(axis=2) < 0.95
    centre = rng.choice(np.argwhere(foreground))[::-1]
    altered, opacity = DEFECT_FUNCTIONS[index % len(DEFECT_FUNCTIONS)](image, centre, rng)
    return (image + opacity[..., None] * (altered - image)).clip(0, 1)


def render_screw(rng):
    """Return a screw at a random rotation, offset and thread phase, and its foreground."""
    side = SIDE * SUPERSAMPLING
    angle = rng.uniform(0, 2 * np.pi)
    y, x = np.indices((side, side), np.float32) / SUPERSAMPLING - SIDE / 2
    x += rng.uniform(-15, 15)
    y += rng.uniform(-15, 15)
    cosine = float(np.cos(angle))
    sine = float(np.sin(angle))
    axial = cosine * x + sine * y
    radial = cosine * y - sine * x
    thread = abs((axial / 14 + radial / 70 + rng.random()) % 1 - 0.5) * 2 * (axial > -40)
    radius = np.interp(axial, [-126, -125, -115, -95, 90, 130], [0, 36, 36, 15, 13, 0])
    radius = radius.astype(np.float32) * (1 + 0.5 * thread)
    foreground = abs(radial) < radius
    normal = radial / (radius + 1e-3)
    highlight = np.exp(-8 * np.minimum((normal - 0.4 * cosine) ** 2, 4)) * (0.3 + 0.2 * thread)
    surface = (0.15 + highlight) * (1 + 0.1 * make_noise((side, side), 2, rng))
    grey = np.where(foreground, surface, 0.75 + x / 4000)
    grey = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA) * rng.uniform(0.95, 1.05)
    grey += 0.006 * rng.standard_normal(grey.shape, np.float32)
    return np.dstack([grey] * 3), foreground[::SUPERSAMPLING, ::SUPERSAMPLING]


def render_fabric(rng):
    """Return a weave with a random phase and irregular threads, and its foreground."""
    y, x = np.indices((SIDE, SIDE), np.float32)
    angle = rng.normal(0, 0.04)
    warp = x + angle * y + 1.5 * make_noise(x.shape, 10, rng) + rng.uniform(0, 20)
    weft = y - angle * x + 1.5 * make_noise(x.shape, 10, rng) + rng.uniform(0, 20)
    grey = 0.45 + 0.18 * np.sin(warp * 0.8) * np.sin(weft * 0.6)
    grey += 0.06 * make_noise(x.shape, 0.8, rng) + 0.015 * make_noise(x.shape, 6, rng)
    return grey[..., None] * np.float32([1, 0.95, 0.8]), np.ones(x.shape, bool)


def rotate_disc(image, rng):
    """Return the central disc of `image` at a random rotation and offset, and its foreground."""
    image = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    centre = SIDE // 2, SIDE // 2
    opacity = cv2.circle(np.zeros((SIDE, SIDE), np.float32), centre, int(0.43 * SIDE), 1, -1)
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), 1)
    matrix[:, 2] += rng.uniform(-12, 12, 2)
    opacity = cv2.warpAffine(opacity, matrix, (SIDE, SIDE))[..., None]
    rotated = cv2.warpAffine(image, matrix, (SIDE, SIDE), flags=cv2.INTER_CUBIC)
    return opacity * rotated + 0.1 * (1 - opacity), opacity[..., 0] > 0.5
