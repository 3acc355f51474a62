"""The `kept` table of an index with the recipe "places": each image's grid of cells.

The column `descriptors` has the cells, and `frames` has four little-endian uint32 values: the
grid's rows and columns, and the image's height and width. Rows stay as long as their images.
"""

import sqlite3
import struct
from collections.abc import Mapping, Sequence

import numpy as np

from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.storage.damage import DamageError, check_types
from orderless.retrieval.storage.descriptor_table import compute_row_checksum, insert_row
from orderless.stages.features.gradient_cells import ORIENTATION_COUNT

_HEADER = struct.Struct("<4I")


class GridTable:
    """Reads and writes grids. Every row that is read is verified."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def insert_grids(self, grids_by_key: Mapping[int, CellGrid]) -> None:
        for key, (cells, image_shape) in grids_by_key.items():
            header = _HEADER.pack(*cells.shape[:2], *image_shape)
            insert_row(self._connection, key, cells.tobytes(), header)

    def list_keys(self) -> list[int]:
        """Return the keys of the images that have features, in ascending order."""
        rows = self._connection.execute("SELECT key FROM images WHERE n_features ORDER BY key")
        return [key for (key,) in rows]

    def read_grids(self, keys: Sequence[int]) -> dict[int, CellGrid]:
        """Return the grid of each of `keys`, which must belong to images that have features."""
        return {key: self._read_grid(key) for key in keys}

    def _read_grid(self, key: int) -> CellGrid:
        name = f"the descriptor row of key {key}"
        query = "SELECT descriptors, frames, checksum FROM kept WHERE key = ?"
        row = self._connection.execute(query, [key]).fetchone()
        if row is None:
            raise DamageError(f"{name} is missing")
        check_types(name, row, (bytes, bytes, int))
        cell_bytes, header, checksum = row
        if checksum != compute_row_checksum(key, cell_bytes, header):
            raise DamageError(f"{name} has a wrong checksum")
        if len(header) != _HEADER.size:
            raise DamageError(f"{name} has a wrong size")
        row_count, column_count, height, width = _HEADER.unpack(header)
        if not 0 < len(cell_bytes) == row_count * column_count * ORIENTATION_COUNT:
            raise DamageError(f"{name} has a wrong size")
        cells = np.frombuffer(bytearray(cell_bytes), np.uint8)
        return CellGrid(cells.reshape(row_count, column_count, -1), (height, width))
