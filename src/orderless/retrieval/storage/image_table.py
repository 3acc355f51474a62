"""The `images` table: one checksummed `Record` for each image."""

import math
import os
import re
import sqlite3
from collections.abc import Sequence
from itertools import batched
from typing import Any

from orderless.retrieval.frames import Grid
from orderless.retrieval.storage.damage import (
    ColumnType,
    DamageError,
    check_types,
    compute_json_checksum,
)
from orderless.retrieval.storage.file_state import FileState, get_absolute_path
from orderless.retrieval.storage.records import Id, Record, decode_id, encode_id

_MAX_KEYS_PER_QUERY = 900
"""Older SQLite versions accept at most 999 parameters."""
_FORMAT_1_TYPES: tuple[ColumnType, ...] = (
    *(int, bytes | int, bytes | None, str | None),  # key, id, path, stamp
    *(int, float, float, float),  # n_features, x, y, step
)
_FORMAT_1_COLUMN_COUNT = len(_FORMAT_1_TYPES)
_WRITTEN_COLUMNS = (
    "id, path, stamp, n_features, x, y, step, digest, file_id, directory_id, is_path_id"
)
_FILE_SIGNATURE_PATTERN = re.compile(r"[0-9]+ -?[0-9]+")


class ImageTable:
    """Reads and writes records. Every row that is read is verified."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def count_records(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM images").fetchone()[0])

    def count_features(self) -> int:
        (count,) = self._connection.execute("SELECT sum(n_features) FROM images").fetchone()
        return int(count or 0)

    def find_max_integer_id(self) -> int:
        """Return the maximum integer id, or −1 if there is none."""
        records = self._select_records("id < '' ORDER BY id DESC LIMIT 1")
        return int(records[0].id) if records else -1

    def find_keys(self, id: Id, *, recursive: bool = False) -> list[int]:
        """Return the key of the record with `id`, or else the keys of those with that path.

        With `recursive`, the path of a directory matches all files below it.
        """
        if record := self.find_by_id(id):
            return [record.key]
        if not isinstance(id, str) or not id or "\0" in id:
            return []
        records = self.find_by_path(get_absolute_path(id, os.path.realpath))
        if recursive and not records:
            prefix = os.fsencode(os.path.realpath(id).rstrip(os.sep) + os.sep)
            records = self._select_records("path BETWEEN ? AND ?", prefix, prefix + b"\xff\xff")
        return [record.key for record in records]

    def find_by_keys(self, keys: Sequence[int]) -> dict[int, Record]:
        records = []
        for batch in batched(keys, _MAX_KEYS_PER_QUERY, strict=False):
            records += self._select_records(f"key IN ({_format_placeholders(batch)})", *batch)
        return {record.key: record for record in records}

    def find_by_id(self, id: Id) -> Record | None:
        record = next(iter(self._select_records("id = ?", encode_id(id))), None)
        if record and encode_id(record.id) != encode_id(id):
            raise DamageError(f"a lookup of the id {id!r} returns the image row of {record.id!r}")
        return record

    def find_by_id_prefix(self, prefix: str) -> list[Record]:
        start = prefix.encode(errors="surrogateescape")
        return self._select_records("id BETWEEN ? AND ?", start, start + b"\xff\xff")

    def find_by_path(self, path: bytes) -> list[Record]:
        return self._select_records("path = ?", path)

    def find_by_file_id(self, file_id: str | None) -> list[Record]:
        return self._select_records("file_id = ?", file_id)

    def find_by_digest(self, digest: bytes | None) -> list[Record]:
        return self._select_records("path IS NOT NULL AND digest = ?", digest)

    def find_without_digest(self, file_size: int) -> list[Record]:
        condition = "path IS NOT NULL AND digest IS NULL AND stamp BETWEEN ? AND ?"
        return self._select_records(condition, f"{file_size} ", f"{file_size}!")  # "!" follows " ".

    def read_batch(self, first_key: int, limit: int) -> list[Record]:
        """Return up to `limit` records with keys ≥ `first_key`, in ascending order of key."""
        records = self._select_records("key >= ? ORDER BY key LIMIT ?", first_key, limit)
        keys = [first_key - 1, *(record.key for record in records)]
        if keys != sorted(set(keys)):
            raise DamageError("its image rows are out of order")
        return records

    def verify_lookups(self, records: Sequence[Record]) -> None:
        """Check that SQLite's indexes on `id` and `path` contain these consecutive records."""
        query = """SELECT count(*) FROM images AS image WHERE key BETWEEN ? AND ?
            AND key = (SELECT key FROM images WHERE id = image.id)
            AND (path IS NULL OR EXISTS (
                SELECT 1 FROM images INDEXED BY by_path
                WHERE path = image.path AND key = image.key))"""
        (count,) = self._connection.execute(query, (records[0].key, records[-1].key)).fetchone()
        if count != len(records):
            raise DamageError("an image cannot be looked up by its id or path")

    def insert_record(self, record: Record) -> int:
        """Store `record` under a new key, and return that key."""
        values = _serialise_record(record)
        placeholders = _format_placeholders(values)
        statement = f"INSERT INTO images ({_WRITTEN_COLUMNS}) VALUES ({placeholders})"
        key = self._connection.execute(statement, values).lastrowid
        assert key is not None
        self._write_checksum(key)
        return key

    def update_record(self, record: Record) -> None:
        values = _serialise_record(record)
        placeholders = _format_placeholders(values)
        statement = f"UPDATE images SET ({_WRITTEN_COLUMNS}) = ({placeholders}) WHERE key = ?"
        self._connection.execute(statement, (*values, record.key))
        self._write_checksum(record.key)

    def delete_records(self, keys: Sequence[int]) -> None:
        self._connection.executemany("DELETE FROM images WHERE key = ?", [(key,) for key in keys])

    def add_checksums(self) -> None:
        """Fill the `is_path_id` and `checksum` columns of rows that format 1 wrote."""
        for row in self._connection.execute("SELECT * FROM images").fetchall():
            self.update_record(_parse_format_1_row(row[:_FORMAT_1_COLUMN_COUNT]))

    def _write_checksum(self, key: int) -> None:
        # The row is read back, because SQLite converts values to their columns' types.
        row = self._connection.execute("SELECT * FROM images WHERE key = ?", [key]).fetchone()
        if row is None:
            raise DamageError("its image rows are out of order")
        checksum = compute_json_checksum(row[:-1])
        self._connection.execute("UPDATE images SET checksum = ? WHERE key = ?", (checksum, key))

    def _select_records(self, condition: str, *parameters: object) -> list[Record]:
        query = f"SELECT * FROM images WHERE {condition}"
        return list(map(_parse_row, self._connection.execute(query, parameters).fetchall()))


def _format_placeholders(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def _serialise_record(record: Record) -> tuple[object, ...]:
    """Return the values of `_WRITTEN_COLUMNS`."""
    path, signature, *file_identity = record.file or [None] * len(FileState._fields)
    format_1_values = encode_id(record.id), path, signature, record.feature_count, *record.grid
    return *format_1_values, *file_identity, record.is_path_id


def _parse_row(row: tuple[Any, ...]) -> Record:
    if len(row) == _FORMAT_1_COLUMN_COUNT:
        return _parse_format_1_row(row)
    key, id, path, signature, feature_count, *grid = row[:_FORMAT_1_COLUMN_COUNT]
    *file_identity, is_path_id, checksum = row[_FORMAT_1_COLUMN_COUNT:]
    if compute_json_checksum(row[:-1]) != checksum:
        raise DamageError(f"the image row of key {key} has a wrong checksum")
    file = FileState(path, signature, *file_identity) if path else None
    return Record(key, decode_id(id), file, bool(is_path_id), feature_count, Grid(*grid))


def _parse_format_1_row(row: tuple[Any, ...]) -> Record:
    key, id, path, signature, feature_count, *grid = row
    name = f"the image row of key {key}"
    check_types(name, row, _FORMAT_1_TYPES)
    is_valid_path = b"\0" not in (path or b"")
    is_valid_signature = not signature or _FILE_SIGNATURE_PATTERN.fullmatch(signature)
    if not (is_valid_path and is_valid_signature and all(map(math.isfinite, grid))):
        raise DamageError(f"{name} is malformed")
    # Format 1 does not record whether the id is explicit. A bare file name is assumed to be.
    directory, file_name = os.path.split(id) if isinstance(id, bytes) else (b"", b"")
    is_path_id = bool(path and directory) and file_name == os.path.split(path)[1]
    file = FileState(path, signature) if path else None
    return Record(key, decode_id(id), file, is_path_id, feature_count, Grid(*grid))
