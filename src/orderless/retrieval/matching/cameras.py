"""COLMAP's cameras and pixel coordinates.

COLMAP ignores EXIF orientation, so it uses the pixels as they are stored. The centre of its first
pixel is (0.5, 0.5).
"""

import math
from collections.abc import Hashable, Sequence
from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from orderless._numerics.grouping import factorize_values
from orderless._runtime.arrays import Floats
from orderless.io.images.decoded import TRANSPOSING_ORIENTATIONS, apply_orientation
from orderless.io.images.exif import PhotoMetadata
from orderless.retrieval.frames import Matrix
from orderless.retrieval.storage.colmap_database import Camera

type CameraMode = Literal["auto", "single", "per_directory", "per_image"]

CAMERA_MODES = "auto", "single", "per_directory", "per_image"

_DEFAULT_FOCAL_FACTOR = 1.2
"""COLMAP's initial focal length without EXIF, relative to the longer side."""
_PATCH_SIZE_PER_SCALE = 14


def build_camera(upright_shape: Sequence[int], photo: PhotoMetadata) -> Camera:
    """Return the camera of one photo."""
    height, width = upright_shape[:: -1 if photo.orientation in TRANSPOSING_ORIENTATIONS else 1]
    if photo.focal_ratio is None:
        return Camera(width, height, _DEFAULT_FOCAL_FACTOR * max(width, height), False)
    return Camera(width, height, photo.focal_ratio * math.hypot(width, height), True)


def share_cameras(
    cameras: Sequence[Camera],
    metadata: Sequence[PhotoMetadata],
    names: Sequence[str],
    mode: CameraMode,
) -> tuple[list[Camera], list[int]]:
    """Return the distinct cameras, and each image's index among them. Sizes are never mixed."""

    def get_key(index: int) -> Hashable:
        camera = cameras[index]
        match mode:
            case "auto" if metadata[index].camera:
                return camera, metadata[index].camera
            case "single":
                return camera.width, camera.height
            case "per_directory":
                return camera.width, camera.height, PurePosixPath(names[index]).parent
        return index

    camera_indices = factorize_values(map(get_key, range(len(cameras))))
    _, first_indices = np.unique(camera_indices, return_index=True)
    return [cameras[index] for index in first_indices], camera_indices.tolist()


def build_upright_to_stored_matrix(camera: Camera, orientation: int) -> Matrix:
    """Return the map from our upright pixel positions to COLMAP's positions in the stored image."""
    # The stored coordinates of the image's outer corners, arranged as they appear when upright.
    stored_corners = np.array([[[0, 0], [1, 0]], [[0, 1], [1, 1]]]) * [camera.width, camera.height]
    corners = apply_orientation(stored_corners, orientation)
    x_axis = np.sign(corners[0, 1] - corners[0, 0])
    y_axis = np.sign(corners[1, 0] - corners[0, 0])
    origin = corners[0, 0] + (x_axis + y_axis) / 2
    return np.vstack([np.column_stack([x_axis, y_axis, origin]), [0, 0, 1]])


def convert_keypoints(keypoints: Floats, upright_to_stored: Matrix) -> Floats:
    """Return the rows of `PackedFeatures.keypoints` as COLMAP's x, y and any scale and angle."""
    linear_part = upright_to_stored[:2, :2].T
    positions = keypoints[:, :2] @ linear_part + upright_to_stored[:2, 2]
    if keypoints.shape[1] == 2:
        return positions.astype(np.float32)
    directions = np.column_stack([np.cos(keypoints[:, 3]), np.sin(keypoints[:, 3])]) @ linear_part
    angles = np.arctan2(directions[:, 1], directions[:, 0])
    scales = keypoints[:, 2] / _PATCH_SIZE_PER_SCALE
    return np.column_stack([positions, scales, angles]).astype(np.float32)
