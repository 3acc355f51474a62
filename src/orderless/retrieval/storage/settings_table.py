"""The `settings` table: named JSON values, and a checksum of all data that is not per image."""

import json
import sqlite3
from typing import Literal, NotRequired, TypedDict, cast

import numpy as np

from orderless.retrieval.storage.damage import (
    ColumnType,
    DamageError,
    compute_json_checksum,
    parse_json,
)


class StoredSettings(TypedDict):
    """The values by their stored names."""

    recipe: str
    extractor: list[object]
    vocabulary: list[object] | None
    min_pixels: int
    max_pixels: int | None
    channels: int | list[int] | None
    projection: Literal["max", "mean", "min"] | None
    frozen: bool
    learned_from: int
    """The index's feature count when the vocabulary was last learned."""
    unlearned: int
    """The number of features that were added after that."""
    commits: int
    next_number: int
    """The lower bound of the next automatic id."""
    checksum: NotRequired[object]


_SETTING_TYPES: dict[str, ColumnType] = {
    "recipe": str,
    "extractor": list,
    "vocabulary": list | None,
    "min_pixels": int,
    "max_pixels": int | None,
    "channels": int | list | None,
    "projection": str | None,
    "frozen": bool,
    "learned_from": int,
    "unlearned": int,
    "commits": int,
    "next_number": int,
}
_DEFAULT_SETTINGS = {"recipe": "keypoints", "next_number": 0, "channels": None, "projection": None}
_CHECKSUM_QUERIES = (
    "SELECT name, value FROM settings WHERE name != 'checksum' ORDER BY rowid",
    "SELECT first_key, name, layout, checksum FROM files ORDER BY first_key",
    # `total`, unlike `sum`, cannot overflow on a damaged key.
    "SELECT count(*), total(key) FROM removed",
    "SELECT name, seq FROM sqlite_sequence",
)


class SettingsTable:
    """Reads and writes the settings. Their types are verified whenever they are read."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def is_empty(self) -> bool:
        """Return whether no setting is stored. The first write transaction must store them."""
        return self._connection.execute("SELECT 1 FROM settings").fetchone() is None

    def is_vocabulary_frozen(self) -> bool:
        return self.read_values()["frozen"]

    def read_values(self) -> StoredSettings:
        rows = self._connection.execute("SELECT name, value FROM settings")
        stored_values = {name: parse_json(f"the setting {name!r}", text) for name, text in rows}
        values = _DEFAULT_SETTINGS | stored_values
        for name, expected_type in _SETTING_TYPES.items():
            if name not in values or not isinstance(values[name], expected_type):
                raise DamageError(f"the setting {name!r} is missing or malformed")
        return cast(StoredSettings, values)

    def write_values(self, **values: object) -> None:
        rows = [
            (name, json.dumps(value, default=np.generic.item)) for name, value in values.items()
        ]
        self._connection.executemany("REPLACE INTO settings VALUES (?, ?)", rows)

    def write_checksum(self) -> None:
        self.write_values(checksum=self._compute_checksum())

    def verify_checksum(self) -> None:
        if self.read_values().get("checksum") != self._compute_checksum():
            raise DamageError("its settings and file list have a wrong checksum")

    def _compute_checksum(self) -> int:
        results = [self._connection.execute(query).fetchall() for query in _CHECKSUM_QUERIES]
        return compute_json_checksum(results)
