"""Seeded images, features and rendered 3-D views for the retrieval tests."""

import cv2
import numpy as np

from orderless import LocalFeatures

BOARD_COUNT = 60


def make_textured_image(seed, shape=(200, 260)):
    """Return a uint8 image of smooth noise at three scales."""
    rng = np.random.default_rng(seed)
    noise = 0
    for cell_size in 4, 9, 20:
        coarse_noise = rng.normal(size=np.array(shape) // cell_size + 2)
        noise += cv2.resize(coarse_noise, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return np.clip(128 + 30 * noise, 0, 255).astype(np.uint8)


def make_features(seed, count=60, width=32):
    """Return `count` random features with descriptors of length `width`."""
    rng = np.random.default_rng(seed)
    return LocalFeatures(
        descriptors=rng.normal(size=(count, width)).astype(np.float32),
        positions=rng.uniform(0, (300, 200), size=(count, 2)),
        sizes=rng.uniform(5, 30, size=count),
        angles=rng.uniform(0, 6.28, size=count),
        image_shape=(200, 300),
    )


def make_camera(phase, shape):
    """Return the intrinsics, rotation and centre of a camera that faces outwards from a circle.

    `phase` is its position on the circle, as a fraction of a revolution.
    """
    sin = np.sin(2 * np.pi * phase)
    cos = np.cos(2 * np.pi * phase)
    height, width = shape
    intrinsics = np.array([[width, 0, (width - 1) / 2], [0, width, (height - 1) / 2], [0, 0, 1]])
    rotation = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    centre = np.array([3 * sin, 0.1 * np.sin(19 * phase), 3 * cos])
    return intrinsics, rotation, centre


def render_forest_view(phase, shape=(240, 320), textures=None):
    """Render a ring of 60 vertical textured boards, at random depths and slants, from inside."""
    intrinsics, rotation, centre = make_camera(phase, shape)
    rng = np.random.default_rng(0)
    view = np.full(shape, 128, np.uint8)
    radii = np.sort(rng.uniform(6, 11, size=BOARD_COUNT))[::-1]
    sectors = rng.permutation(BOARD_COUNT)
    for board_index, (radius, sector) in enumerate(zip(radii, sectors, strict=True)):
        bearing = sector * np.pi / (BOARD_COUNT / 2)
        slant = rng.uniform(-0.6, 0.6)
        texture = textures[board_index] if textures else make_textured_image(board_index, (130, 50))
        horizontal_edge = 1.2 * np.array([np.cos(bearing + slant), 0, -np.sin(bearing + slant)])
        corner = np.array([radius * np.sin(bearing), rng.uniform(-2, -1), radius * np.cos(bearing)])
        board_basis = np.column_stack([horizontal_edge, [0, 3.1, 0], corner - centre])
        corner_depth = (rotation @ board_basis)[2, 2]
        if corner_depth > 1.5:
            homography = intrinsics @ rotation @ board_basis / [*texture.shape[::-1], 1]
            cv2.warpPerspective(
                texture, homography, shape[::-1], view, borderMode=cv2.BORDER_TRANSPARENT
            )
    return view


def compute_epipolar_errors(correspondences, first_phase, second_phase, shape=(240, 320)):
    """Return each correspondence's distance in pixels from its true epipolar line."""
    intrinsics, first_rotation, first_centre = make_camera(first_phase, shape)
    _, second_rotation, second_centre = make_camera(second_phase, shape)
    translation = second_rotation @ (first_centre - second_centre)
    relative_rotation = second_rotation @ first_rotation.T
    essential = np.cross(translation, relative_rotation.T).T
    inverse_intrinsics = np.linalg.inv(intrinsics)
    fundamental = inverse_intrinsics.T @ essential @ inverse_intrinsics
    first_points, second_points = (
        np.c_[points, np.ones(len(points))] for points in np.hsplit(correspondences, 2)
    )
    lines = first_points @ fundamental.T
    return abs((lines * second_points).sum(axis=1)) / np.hypot(lines[:, 0], lines[:, 1])
