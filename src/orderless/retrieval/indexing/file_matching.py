"""Determines which record, if any, corresponds to a file that is being added.

A record's features are replaced only if the caller passed its id, or if its file was modified in
place. Any other file at its path may be a different image, so both are kept. An orphan is a record
whose file no longer has the recorded content.
"""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from orderless._runtime.errors import DataError
from orderless.retrieval.indexing.entries import Entry, Source
from orderless.retrieval.indexing.fingerprints import Fingerprint, Fingerprinter
from orderless.retrieval.storage.file_state import (
    DIGEST_BYTES,
    FileState,
    compute_digest,
    is_same_file,
    parse_birth_time,
    parse_file_signature,
)
from orderless.retrieval.storage.image_table import ImageTable
from orderless.retrieval.storage.records import Id, Record
from orderless.retrieval.storage.transaction import Transaction


@dataclass
class RecordChanges:
    """The effect of one call of `add` on existing records, over all its transactions."""

    unchanged: dict[int, Id] = field(default_factory=dict)
    """By key, the records whose content was passed again."""
    moved: dict[int, Id] = field(default_factory=dict)
    """By key, the unchanged records that have a new path."""
    previous_ids: dict[int, Id] = field(default_factory=dict)
    """By key, the id that a moved or displaced record had before the call."""
    displaced: dict[int, Id] = field(default_factory=dict)
    """By key, the records whose id was reassigned to a different image."""
    replaced: list[Id] = field(default_factory=list)


def find_unchanged_record(images: ImageTable, source: Source) -> Record | None:
    """Return the record that has the path, size and times of the source's file."""
    if not (new_file := source.file):
        return None
    for record in _find_candidate_records(images, source):
        if (
            record.file
            and record.file.path == new_file.path
            and record.file.has_same_metadata(new_file.signature, new_file.file_id)
        ):
            return record
    return None


def find_renamed_record(images: ImageTable, source: Source) -> Record | None:
    """Return the record of the same unmodified file, if that is no longer at the recorded path."""
    if not (new_file := source.file):
        return None
    for record in images.find_by_file_id(new_file.file_id):
        if (
            record.file
            and (source.is_path_id or record.id == source.id)
            and is_same_file(record.file.file_id, new_file.file_id)
            and record.file.signature == new_file.signature
            and record.file.is_absent()
            and not record.file.has_mask  # Such an image is matched by its digest.
        ):
            return record
    return None


def check_id_conflict(images: ImageTable, source: Source) -> None:
    """Raise `DataError` if a relative path is the id of a different file that still exists."""
    if not (source.file and source.file.signature and source.is_path_id):
        return
    record = images.find_by_id(source.id)
    indexed_path = record.get_path_if_unchanged() if record else None
    if (
        indexed_path
        and not images.find_by_path(source.file.path)
        and not filecmp.cmp(indexed_path, os.fsdecode(source.file.path), shallow=False)
    ):
        raise DataError(
            f"{source.id}: the index has {indexed_path} under this id; "
            "name this file by its absolute path, or remove the indexed image first"
        )


def is_up_to_date(record: Record, source: Source) -> bool:
    """Return whether `record` already stores the complete state of the source's file."""
    return record.file == _merge_file_states(record, source) and not _is_displaced(record, source)


class FileMatcher:
    """Updates records within one write transaction, before `IndexWriter` changes any segment."""

    def __init__(self, transaction: Transaction, changes: RecordChanges) -> None:
        self._images = transaction.images
        self._changes = changes
        self._fingerprinter = Fingerprinter(transaction.files)
        self._pending_ids: set[Id] = set()
        """The ids of the entries that will be inserted, replacing any records with these ids."""
        self._orphans_by_digest: dict[bytes | None, list[Record]] = {}
        self._orphans_by_size: dict[int, dict[Fingerprint, list[Record]]] = {}

    def match_source(self, source: Source) -> bool:
        """Update the record of an unchanged or renamed file. Return whether there is one."""
        images = self._images
        record = find_unchanged_record(images, source) or find_renamed_record(images, source)
        if record:
            self._update_record_file(record, source)
        return record is not None

    def match_entry(self, entry: Entry) -> Source | None:
        """Return the entry's source with the id to insert, or None if a record has its content."""
        source = entry.source
        candidates = list(filter(self._is_available, _find_candidate_records(self._images, source)))
        for record in candidates:
            if self._has_same_content(record, entry):
                self._update_record_file(record, source)
                return None
        replaced = next((record for record in candidates if _is_replaced_by(record, source)), None)
        if replaced:
            self._changes.replaced.append(replaced.id)
            if source.is_path_id:
                is_path_id = replaced.is_path_id or replaced.id == source.id
                source = source._replace(id=replaced.id, is_path_id=is_path_id)
        elif source.is_path_id:
            if orphan := self._pop_orphan(entry):
                self._update_record_file(orphan, source)
                return None
            source = source._replace(id=self._allocate_id(source.id))
        self._pending_ids.add(source.id)
        return source

    def _is_available(self, record: Record) -> bool:
        return record.id not in self._pending_ids

    def _has_same_content(self, record: Record, entry: Entry) -> bool:
        if not (record.file and entry.source.file):
            return False
        if record.file.digest:
            return record.file.digest == entry.source.file.digest
        fingerprint = self._fingerprinter.compute_entry_fingerprint(entry)
        return self._fingerprinter.compute_record_fingerprint(record) == fingerprint

    def _pop_orphan(self, entry: Entry) -> Record | None:
        """Return an orphan with the entry's content, preferably one with the same file name."""
        file = entry.source.file
        assert file
        file_name = os.path.split(file.path)[1]
        orphans = self._list_orphans_by_digest(file) or self._list_orphans_by_features(entry, file)
        while orphans:
            names = (os.path.split(orphan.file.path)[1] for orphan in orphans if orphan.file)
            position = next((n for n, name in enumerate(names) if name == file_name), 0)
            cached = orphans.pop(position)
            # An earlier entry may have changed the record since it was listed.
            record = self._images.find_by_keys([cached.key])[cached.key]
            if record.file == cached.file and self._is_available(record):
                return record
        return None

    def _list_orphans_by_digest(self, file: FileState) -> list[Record]:
        if file.digest not in self._orphans_by_digest:
            records = self._images.find_by_digest(file.digest)
            self._orphans_by_digest[file.digest] = _select_orphans(records)
        return self._orphans_by_digest[file.digest]

    def _list_orphans_by_features(self, entry: Entry, file: FileState) -> list[Record]:
        file_size, _ = parse_file_signature(file.signature)
        if file_size not in self._orphans_by_size:
            groups = self._orphans_by_size[file_size] = defaultdict(list)
            for record in _select_orphans(self._images.find_without_digest(file_size)):
                groups[self._fingerprinter.compute_record_fingerprint(record)].append(record)
        orphans = self._orphans_by_size[file_size]
        return orphans[self._fingerprinter.compute_entry_fingerprint(entry)] if orphans else []

    def _update_record_file(self, record: Record, source: Source) -> None:
        """Make `record` refer to the source's file, which has the same content."""
        assert record.file
        assert source.file
        id = record.id
        if record.file.path != source.file.path:
            if record.is_path_id and id != source.id:
                id = self._allocate_id(source.id)
            self._changes.previous_ids.setdefault(record.key, record.id)
            self._changes.displaced.pop(record.key, None)
            self._changes.moved[record.key] = id
        elif _is_displaced(record, source):  # Its file is back, so the path denotes it again.
            id = self._allocate_id(source.id)
            self._changes.previous_ids.setdefault(record.key, record.id)
        self._changes.unchanged[record.key] = id
        self._images.update_record(record._replace(id=id, file=_merge_file_states(record, source)))

    def _allocate_id(self, path_id: Id) -> Id:
        """Return an unused id for a file: `path_id`, if a record that has it can be renamed."""
        existing = self._images.find_by_id(path_id)
        if existing is None and path_id not in self._pending_ids:
            return path_id
        suffixed_ids = (f"{path_id}#{number}" for number in count(1))
        suffixed_id = next(filter(self._is_unused_id, suffixed_ids))
        if (
            existing is None
            or not self._is_available(existing)
            or not existing.is_path_id
            or existing.key in self._changes.unchanged
        ):
            return suffixed_id
        self._images.update_record(existing._replace(id=suffixed_id))
        self._changes.previous_ids.setdefault(existing.key, existing.id)
        self._changes.displaced[existing.key] = suffixed_id
        return path_id

    def _is_unused_id(self, id: Id) -> bool:
        return id not in self._pending_ids and self._images.find_by_id(id) is None


def _find_candidate_records(images: ImageTable, source: Source) -> list[Record]:
    """Return the records with the source's id or, unless that is explicit, its absolute path."""
    records = images.find_by_path(source.file.path) if source.file and source.is_path_id else []
    record = images.find_by_id(source.id)
    return [*records, record] if record and record not in records else records


def _is_displaced(record: Record, source: Source) -> bool:
    """Return whether the record's id is the source's path with the suffix of `_allocate_id`."""
    return record.is_path_id and source.is_path_id and str(record.id).startswith(f"{source.id}#")


def _is_replaced_by(record: Record, source: Source) -> bool:
    """Return whether `source` has the record's id explicitly, or is its file after a write."""
    old_file = record.file
    new_file = source.file
    if not (old_file and new_file and source.is_path_id):
        return True
    if old_file.path == new_file.path and old_file.has_same_metadata(
        new_file.signature, new_file.file_id
    ):
        return True  # Only its mask differs.
    if old_file.file_id:
        return is_same_file(old_file.file_id, new_file.file_id)
    # Format 1 stored no file id. A file that predates the recorded write is assumed to be the same.
    _, old_time = parse_file_signature(old_file.signature)
    _, new_time = parse_file_signature(new_file.signature)
    birth_time = parse_birth_time(new_file.file_id)
    return old_file.path == new_file.path and 0 < birth_time <= old_time < new_time


def _merge_file_states(record: Record, source: Source) -> FileState:
    assert record.file
    assert source.file
    return source.file._replace(digest=source.file.digest or record.file.digest)


def _select_orphans(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if record.file and _is_deleted_or_modified(record.file)]


def _is_deleted_or_modified(file: FileState) -> bool:
    signature = file.read_current_signature()
    if signature is None:
        return file.is_absent()
    current_size, _ = parse_file_signature(signature)
    recorded_size, _ = parse_file_signature(file.signature)
    if current_size != recorded_size:
        return True
    if signature == file.signature or file.digest is None:
        return False
    return compute_digest(Path(os.fsdecode(file.path))) not in (file.digest[:DIGEST_BYTES], None)
