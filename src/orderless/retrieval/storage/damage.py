"""Damage is detected where stored data is read, and never inferred from another exception."""

import json
import zlib
from collections.abc import Sequence
from types import UnionType
from typing import Any

type ColumnType = type | UnionType

_ROW_ENCODER = json.JSONEncoder(default=bytes.hex)


class DamageError(Exception):
    """The stored data is invalid. `Database` converts this to an error that names the index."""


def check_types(name: str, values: Sequence[object], types: Sequence[ColumnType]) -> None:
    """Raise `DamageError` unless `values` have `types`, which SQLite does not enforce."""
    if len(values) != len(types) or not all(map(isinstance, values, types, strict=True)):
        raise DamageError(f"{name} is malformed")


def parse_json(name: str, text: object) -> Any:
    """Decode the stored JSON value that error messages call `name`."""
    if not isinstance(text, str):
        raise DamageError(f"{name} is not text")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamageError(f"{name} is not valid JSON") from error


def compute_json_checksum(values: Sequence[object]) -> int:
    """Return the CRC-32 of `values` as a JSON array, with blobs as hexadecimal strings."""
    return zlib.crc32(_ROW_ENCODER.encode(values).encode())
