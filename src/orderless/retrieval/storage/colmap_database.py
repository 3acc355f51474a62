"""Writes the tables of a COLMAP database. COLMAP adds the others when it opens the file."""

import os
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import OrderlessError
from orderless.io.atomic import PathLike
from orderless.io.output_types import COLMAP_APPLICATION_ID, OutputType
from orderless.io.outputs import open_output
from orderless.retrieval.frames import Matrix
from orderless.retrieval.storage.connection import AccessError, open_connection

_SIMPLE_RADIAL_MODEL = 2
_MAX_IMAGE_COUNT = 2**31 - 1
_SIDE_FILE_SUFFIXES = "-wal", "-shm", "-journal"
_SCHEMA = f"""
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA application_id = {int.from_bytes(COLMAP_APPLICATION_ID)};
BEGIN;
CREATE TABLE cameras (
    camera_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, model INTEGER NOT NULL,
    width INTEGER NOT NULL, height INTEGER NOT NULL, params BLOB,
    prior_focal_length INTEGER NOT NULL);
CREATE TABLE images (
    image_id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, name TEXT NOT NULL UNIQUE,
    camera_id INTEGER NOT NULL, FOREIGN KEY(camera_id) REFERENCES cameras(camera_id));
CREATE TABLE keypoints (
    image_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB,
    FOREIGN KEY(image_id) REFERENCES images(image_id) ON DELETE CASCADE);
CREATE TABLE matches (
    pair_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB);
CREATE TABLE two_view_geometries (
    pair_id INTEGER PRIMARY KEY NOT NULL, rows INTEGER NOT NULL, cols INTEGER NOT NULL, data BLOB,
    config INTEGER NOT NULL, F BLOB, E BLOB, H BLOB, qvec BLOB, tvec BLOB);
"""


class Configuration(IntEnum):
    """COLMAP's types of two-view geometry."""

    CALIBRATED = 2
    UNCALIBRATED = 3
    PLANAR_OR_PANORAMIC = 6


class Camera(NamedTuple):
    """A camera whose principal point is the image's centre, and whose distortion is unknown."""

    width: int
    height: int
    focal_length: float
    """In pixels."""
    has_focal_prior: bool

    def build_calibration_matrix(self) -> Matrix:
        focal_length = self.focal_length
        return np.array(
            [[focal_length, 0, self.width / 2], [0, focal_length, self.height / 2], [0, 0, 1]]
        )


class ImageRow(NamedTuple):
    """An image. Its id is its position plus 1."""

    name: str
    camera_index: int
    keypoints: Floats
    """Rows of x, y, scale and angle, or of x and y."""


class PairRow(NamedTuple):
    """Two images, with the lower index first, and the matrices from the first to the second."""

    image_indices: tuple[int, int]
    matches: NDArray[np.int32]
    configuration: Configuration
    fundamental: Matrix
    essential: Matrix
    homography: Matrix


def write_colmap_database(
    path: PathLike,
    cameras: Iterable[Camera],
    images: Iterable[ImageRow],
    pairs: Iterable[PairRow],
    *,
    replace: bool,
) -> None:
    """Write a new database, which then replaces `path` atomically."""
    with open_output(path, OutputType.COLMAP_DATABASE, replace=replace) as file:
        try:
            with open_connection(Path(file.name), timeout=0) as connection:
                connection.executescript(_SCHEMA)
                for camera_id, camera in enumerate(cameras, start=1):
                    statement = "INSERT INTO cameras VALUES (?, ?, ?, ?, ?, ?)"
                    connection.execute(statement, [camera_id, *_encode_camera(camera)])
                for image_id, image in enumerate(images, start=1):
                    # As bytes, because a file's name need not be valid UTF-8.
                    values = image_id, os.fsencode(image.name), image.camera_index + 1
                    connection.execute("INSERT INTO images VALUES (?, CAST(? AS TEXT), ?)", values)
                    keypoints = image_id, *_encode_matrix(image.keypoints, "<f4")
                    connection.execute("INSERT INTO keypoints VALUES (?, ?, ?, ?)", keypoints)
                for pair in pairs:
                    row = _encode_pair(pair)
                    connection.execute("INSERT INTO matches VALUES (?, ?, ?, ?)", row[:4])
                    statement = f"INSERT INTO two_view_geometries VALUES (?{', ?' * 9})"
                    connection.execute(statement, row)
                connection.commit()
        except AccessError as error:
            raise OrderlessError(f"{path}: {error}") from error
        # SQLite would apply a log of the previous database to the new one.
        for suffix in _SIDE_FILE_SUFFIXES:
            Path(f"{Path(path).resolve()}{suffix}").unlink(missing_ok=True)


def _encode_camera(camera: Camera) -> tuple[object, ...]:
    parameters = np.array([camera.focal_length, camera.width / 2, camera.height / 2, 0], "<f8")
    size = camera.width, camera.height
    return _SIMPLE_RADIAL_MODEL, *size, parameters.tobytes(), camera.has_focal_prior


def _encode_matrix(matrix: NDArray[np.generic], dtype: str) -> tuple[int, int, bytes]:
    return len(matrix), matrix.shape[1], matrix.astype(dtype).tobytes()


def _encode_pair(pair: PairRow) -> tuple[object, ...]:
    first_index, second_index = pair.image_indices
    pair_id = _MAX_IMAGE_COUNT * (first_index + 1) + second_index + 1
    matrices = pair.fundamental, pair.essential, pair.homography
    blobs = [matrix.astype("<f8").tobytes() for matrix in matrices]
    # The relative pose is left unknown, and the global mapper derives it.
    return (
        pair_id,
        *_encode_matrix(pair.matches, "<u4"),
        int(pair.configuration),
        *blobs,
        None,
        None,
    )
