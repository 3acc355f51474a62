"""Compares images by their features, for records from format 1, which have no content digest.

An image's fingerprint is the sum of its features' signatures modulo 2⁶⁴, which does not depend on
their order. It is valid only for the current vocabulary, so it is never stored.
"""

from bisect import bisect_right
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.indexing.entries import Entry
from orderless.retrieval.scoring.inverted_file import MAX_SLOTS, Postings, Snapshot
from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.file_state import parse_file_signature
from orderless.retrieval.storage.file_table import FileTable
from orderless.retrieval.storage.records import Record

type Fingerprint = tuple[int, int] | str | None
"""The file's size and the sum; for an image without features, the file's signature."""


class Fingerprinter:
    """Valid within one transaction, until its segments change."""

    def __init__(self, files: FileTable) -> None:
        self._files = files
        self._sums_by_segment: dict[int, NDArray[np.uint64]] = {}

    def compute_record_fingerprint(self, record: Record) -> Fingerprint:
        assert record.file
        if not record.feature_count:
            return record.file.signature
        segment_index, slot = self._locate_key(record.key)
        if segment_index not in self._sums_by_segment:
            segment = self._snapshot.segments[segment_index]
            sums = np.zeros(MAX_SLOTS, np.uint64)  # One for every uint16 value of a slot.
            np.add.at(sums, segment.slots, segment.signatures)
            self._sums_by_segment[segment_index] = sums[: segment.slot_count].copy()
        file_size, _ = parse_file_signature(record.file.signature)
        return file_size, int(self._sums_by_segment[segment_index][slot])

    def compute_entry_fingerprint(self, entry: Entry) -> Fingerprint:
        assert entry.source.file
        quantiser = self._snapshot.quantiser
        if not (quantiser and entry.get_feature_count()):
            return entry.source.file.signature
        postings = entry.content
        assert not isinstance(postings, CellGrid)  # Format 1 had no recipe "places".
        if not isinstance(postings, Postings):
            postings = Postings.from_descriptors(quantiser, postings, entry.frames)
        file_size, _ = parse_file_signature(entry.source.file.signature)
        return file_size, int(postings.signatures.sum())

    def _locate_key(self, key: int) -> tuple[int, int]:
        """Return the segment index, and the slot within it, of an image that has features."""
        first_keys = self._snapshot.first_keys
        index = bisect_right(first_keys, key) - 1
        if index < 0 or key - first_keys[index] >= self._snapshot.segments[index].slot_count:
            raise DamageError(f"the features of key {key} are missing")
        return index, key - first_keys[index]

    @cached_property
    def _snapshot(self) -> Snapshot:
        return self._files.load_snapshot()
