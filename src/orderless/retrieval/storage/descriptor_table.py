"""The `kept` table: each image's descriptors and frames, until the vocabulary is frozen."""

import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from orderless._runtime.arrays import Descriptors
from orderless._runtime.parameters import MAX_MAGNITUDE
from orderless.retrieval.frames import Frames
from orderless.retrieval.storage.damage import DamageError, check_types

_BYTES_PER_FRAME = 6


class RawFeatures(NamedTuple):
    """One image's features before quantisation."""

    descriptors: Descriptors
    frames: Frames


class DescriptorTable:
    """Stores the features from which the vocabulary is learned again as the index grows."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def insert_features(self, features_by_key: Mapping[int, RawFeatures]) -> None:
        for key, (descriptors, frames) in features_by_key.items():
            insert_row(self._connection, key, descriptors.tobytes(), frames.tobytes())

    def read_features(
        self, template: Descriptors, first_key: int, last_key: int
    ) -> Iterator[tuple[int, RawFeatures]]:
        """Yield verified features by key. Descriptors have the dtype and width of `template`."""
        bounds = first_key, last_key
        key_query = "SELECT key FROM images WHERE key BETWEEN ? AND ? AND n_features"
        unread_keys = {key for (key,) in self._connection.execute(key_query, bounds)}
        row_query = "SELECT * FROM kept WHERE key BETWEEN ? AND ? ORDER BY key"
        rows = self._connection.execute(row_query, bounds)
        for key, descriptor_bytes, frame_bytes, *checksum in rows:
            name = f"the descriptor row of key {key}"
            check_types(name, (descriptor_bytes, frame_bytes), (bytes, bytes))
            if checksum and checksum[0] != compute_row_checksum(key, descriptor_bytes, frame_bytes):
                raise DamageError(f"{name} has a wrong checksum")
            features = _parse_features(name, descriptor_bytes, frame_bytes, template)
            if key not in unread_keys:
                raise DamageError(f"{name} belongs to no image")
            unread_keys.remove(key)
            yield key, features
        if unread_keys:
            raise DamageError(f"the descriptor row of key {min(unread_keys)} is missing")

    def delete_features(self, keys: Sequence[int]) -> None:
        self._connection.executemany("DELETE FROM kept WHERE key = ?", [(key,) for key in keys])

    def delete_all_rows(self) -> None:
        self._connection.execute("DELETE FROM kept")

    def add_checksums(self) -> None:
        """Fill the `checksum` column of rows that format 1 wrote."""
        for (key,) in self._connection.execute("SELECT key FROM kept").fetchall():
            query = "SELECT descriptors, frames FROM kept WHERE key = ?"
            blobs = self._connection.execute(query, [key]).fetchone() or ()
            check_types(f"the descriptor row of key {key}", blobs, (bytes, bytes))
            checksum = compute_row_checksum(key, *blobs)
            self._connection.execute("UPDATE kept SET checksum = ? WHERE key = ?", (checksum, key))


def _parse_features(
    name: str, descriptor_bytes: bytes, frame_bytes: bytes, template: Descriptors
) -> RawFeatures:
    """Decode a row, and validate its sizes and values, as format 1 has no checksum column."""
    width = template.shape[1]
    feature_count, remainder = divmod(len(frame_bytes), _BYTES_PER_FRAME)
    if remainder or len(descriptor_bytes) != feature_count * width * template.itemsize:
        raise DamageError(f"{name} has a wrong size")
    descriptors = np.frombuffer(bytearray(descriptor_bytes), template.dtype)
    if not (np.abs(descriptors, dtype=np.float32) <= MAX_MAGNITUDE).all():
        raise DamageError(f"{name} has values out of range")
    frames = np.frombuffer(frame_bytes, np.uint16).reshape(-1, 3)
    return RawFeatures(descriptors.reshape(feature_count, width), frames)


def insert_row(
    connection: sqlite3.Connection, key: int, descriptor_bytes: bytes, frame_bytes: bytes
) -> None:
    row = key, descriptor_bytes, frame_bytes
    connection.execute("INSERT INTO kept VALUES (?, ?, ?, ?)", (*row, compute_row_checksum(*row)))


def compute_row_checksum(key: int, descriptor_bytes: bytes, frame_bytes: bytes) -> int:
    return zlib.crc32(frame_bytes, zlib.crc32(descriptor_bytes, key % 2**32))
