"""A file of intermediate results, each a list of arrays under a key, that survives a killed run."""

import json
import math
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import OrderlessError
from orderless.io.output_types import CHECKPOINT_APPLICATION_ID
from orderless.retrieval.storage.connection import AccessError, open_connection
from orderless.retrieval.storage.damage import DamageError

COMMIT_INTERVAL_SECONDS = 2.0

_ALIGNMENT = 8
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
PRAGMA application_id = {int.from_bytes(CHECKPOINT_APPLICATION_ID)};
CREATE TABLE IF NOT EXISTS results (key BLOB UNIQUE NOT NULL, layout TEXT, data BLOB);
COMMIT;
BEGIN;
"""


class Checkpoint:
    """An open checkpoint, which threads may share. Writes are committed every few seconds."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._commit_time = time.monotonic()

    def __contains__(self, key: bytes) -> bool:
        with self._lock:
            cursor = self._connection.execute("SELECT 1 FROM results WHERE key = ?", [key])
            return cursor.fetchone() is not None

    def read_arrays(self, key: bytes) -> list[NDArray[Any]]:
        """Return the arrays of `key`, which must exist."""
        with self._lock:
            query = "SELECT layout, data FROM results WHERE key = ?"
            layout, data = self._connection.execute(query, [key]).fetchone()
        buffer = bytearray(data)  # Numba compiles separate kernels for read-only arrays.
        arrays = []
        offset = 0
        try:
            for dtype, shape in json.loads(layout):
                array = np.frombuffer(buffer, dtype, math.prod(shape), offset).reshape(shape)
                arrays.append(array)
                offset += array.nbytes + -array.nbytes % _ALIGNMENT
        except (ValueError, TypeError) as error:
            raise DamageError("a result is malformed") from error
        return arrays

    def write_arrays(self, key: bytes, arrays: Sequence[NDArray[Any]]) -> None:
        """Store `arrays` under `key`, unless it exists."""
        layout = json.dumps([(array.dtype.str, array.shape) for array in arrays])
        data = b"".join(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT) for array in arrays)
        with self._lock:
            statement = "INSERT OR IGNORE INTO results VALUES (?, ?, ?)"
            self._connection.execute(statement, [key, layout, data])
            if time.monotonic() - self._commit_time >= COMMIT_INTERVAL_SECONDS:
                self._commit_transaction()

    def _commit_transaction(self) -> None:
        self._connection.commit()
        self._connection.execute("BEGIN")
        self._commit_time = time.monotonic()


@contextmanager
def open_checkpoint(path: Path) -> Iterator[Checkpoint]:
    """Open or create `path` for this process alone.

    It is deleted afterwards, unless the block raises an exception and there are results to keep.
    """
    path.touch()
    is_obsolete = False
    try:
        with open_connection(path, timeout=0, check_same_thread=False) as connection:
            connection.executescript(_SCHEMA)
            checkpoint = Checkpoint(connection)
            try:
                yield checkpoint
                is_obsolete = True
            except BaseException:
                # After an interrupt, worker threads are still running. They must not use the
                # connection while it closes, so they get one that is already closed.
                with checkpoint._lock, suppress(sqlite3.Error):
                    checkpoint._connection = sqlite3.connect(":memory:")
                    checkpoint._connection.close()
                    connection.commit()
                    is_obsolete = not connection.execute("SELECT 1 FROM results").fetchone()
                raise
    except AccessError as error:
        raise OrderlessError(f"{path}: {error}") from error
    except DamageError as error:
        raise OrderlessError(f"{path}: the checkpoint is damaged ({error}); delete it") from error
    finally:
        if is_obsolete:
            path.unlink()
