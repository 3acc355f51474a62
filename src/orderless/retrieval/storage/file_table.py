"""The `files` and `removed` tables: the array files, and the removed images that remain in them."""

import re
import sqlite3
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from orderless.retrieval.scoring.inverted_file import Mask, Segment, Snapshot
from orderless.retrieval.scoring.place_vocabulary import PlaceVocabulary
from orderless.retrieval.scoring.quantiser import Quantiser
from orderless.retrieval.storage.array_files import ARRAY_FILE_SUFFIX, ArrayFile
from orderless.retrieval.storage.array_store import ArrayStore
from orderless.retrieval.storage.damage import DamageError, check_types

VOCABULARY_KEY = 0
"""The `first_key` of the quantiser's file. Image keys start at 1."""
PLACE_VOCABULARY_KEY = -1

_FILE_NAME_PATTERN = re.compile(f"[0-9a-f]+{re.escape(ARRAY_FILE_SUFFIX)}")


class FileTable:
    """Reads and writes the quantiser and the segments."""

    def __init__(self, connection: sqlite3.Connection, store: ArrayStore) -> None:
        self._connection = connection
        self._store = store

    def list_files(self) -> dict[int, ArrayFile]:
        """Return all files by first key, in ascending order."""
        rows = self._connection.execute("SELECT * FROM files ORDER BY first_key")
        return {row[0]: _parse_file_row(row) for row in rows}

    def list_file_names(self) -> set[str]:
        return {file.name for file in self.list_files().values()}

    def list_segment_files(self) -> dict[int, ArrayFile]:
        return {key: file for key, file in self.list_files().items() if key > VOCABULARY_KEY}

    def load_quantiser(self) -> Quantiser | None:
        file = self._find_file(VOCABULARY_KEY)
        return self._store.load_content(file, Quantiser) if file else None

    def load_place_vocabulary(self) -> PlaceVocabulary | None:
        file = self._find_file(PLACE_VOCABULARY_KEY)
        return self._store.load_content(file, PlaceVocabulary) if file else None

    def load_segment(self, file: ArrayFile, *, verify: bool = False) -> Segment:
        """Return the segment in `file`. With `verify`, always verify its checksum."""
        return self._store.load_content(file, Segment, verify=verify)

    def load_snapshot(self) -> Snapshot:
        """Return the inverted file as this transaction sees it."""
        files = self.list_files()
        self._store.evict_unlisted_files({file.name for file in files.values()})
        quantiser = self.load_quantiser()
        place_vocabulary = self.load_place_vocabulary()
        segments = {key: self.load_segment(file) for key, file in self.list_segment_files().items()}
        if segments and not (quantiser or place_vocabulary):
            raise DamageError("its vocabulary is missing")
        if any(key + segments[key].slot_count > next_key for key, next_key in pairwise(segments)):
            raise DamageError("its segments overlap")
        removed_rows = self._connection.execute("SELECT * FROM removed")
        removed_keys = np.fromiter((key for (key,) in removed_rows), int)
        return Snapshot(
            quantiser, list(segments), list(segments.values()), removed_keys, place_vocabulary
        )

    def read_live_mask(self, first_key: int, slot_count: int) -> Mask:
        """Return a mask over a segment's slots that is false for removed images."""
        end_key = first_key + slot_count
        query = "SELECT key FROM removed WHERE key >= ? AND key < ?"
        removed_keys = [key for (key,) in self._connection.execute(query, (first_key, end_key))]
        return ~np.isin(np.arange(first_key, end_key), removed_keys)

    def mark_keys_removed(self, keys: Sequence[int]) -> None:
        """List those of `keys` that have features. Their records must still exist."""
        statement = "INSERT INTO removed SELECT key FROM images WHERE key = ? AND n_features"
        self._connection.executemany(statement, [(key,) for key in keys])

    def replace_vocabulary(self, vocabulary: Quantiser | PlaceVocabulary) -> None:
        """Store `vocabulary`, and drop all segments, as they refer to the previous one."""
        self._connection.execute("DELETE FROM files")
        self._connection.execute("DELETE FROM removed")
        key = VOCABULARY_KEY if isinstance(vocabulary, Quantiser) else PLACE_VOCABULARY_KEY
        self._add_file(key, vocabulary)

    def replace_segments(self, first_key: int, segment: Segment) -> None:
        """Drop the segments in the key range of `segment`, and store it unless it is empty."""
        bounds = first_key, first_key + segment.slot_count
        self._connection.execute("DELETE FROM files WHERE first_key >= ? AND first_key < ?", bounds)
        self._connection.execute("DELETE FROM removed WHERE key >= ? AND key < ?", bounds)
        if segment.posting_count:
            self._add_file(first_key, segment)

    def _find_file(self, first_key: int) -> ArrayFile | None:
        query = "SELECT * FROM files WHERE first_key = ?"
        row = self._connection.execute(query, [first_key]).fetchone()
        return _parse_file_row(row) if row else None

    def _add_file(self, first_key: int, content: Quantiser | PlaceVocabulary | Segment) -> None:
        file = ArrayFile.write_arrays(self._store.directory, content)
        self._connection.execute("REPLACE INTO files VALUES (?, ?, ?, ?)", (first_key, *file))


def _parse_file_row(row: Sequence[object]) -> ArrayFile:
    columns = row[1:]
    check_types("its file list", columns, (str, str, int))
    file = ArrayFile(*cast(tuple[str, str, int], columns))
    if not _FILE_NAME_PATTERN.fullmatch(file.name):
        raise DamageError(f"its file list has the invalid name {file.name!r}")
    return file
