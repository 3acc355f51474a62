"""Finds the images whose files are missing, and removes those that are not merely unmounted."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from orderless.retrieval.indexing.writer import IndexWriter
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.file_state import FileState, get_file_id
from orderless.retrieval.storage.records import Id, Record, sort_ids
from orderless.retrieval.storage.scanning import read_all_records


@dataclass
class PruneResult:
    """The result of `ImageIndex.prune`.

    Attributes
    ----------
    removed : list of str or int
        The ids of the removed images.
    kept : list of str or int
        The ids of missing images whose directory is also missing, as on an unmounted volume.
    """

    removed: list[Id]
    kept: list[Id]


def prune_index(database: Database, *, missing_directories: bool, dry_run: bool) -> PruneResult:
    """Remove the images whose files were deleted. `ImageIndex.prune` describes the options."""
    records = list(read_all_records(database))
    missing = select_missing_records(records)
    selected = missing if missing_directories else _select_deleted_records(missing, records)
    unselected = set(missing).difference(selected)
    if selected and not dry_run:
        with database.begin_write() as transaction:
            # Another writer may have updated records since they were read.
            current = transaction.images.find_by_keys([record.key for record in selected])
            selected = [record for record in selected if current.get(record.key) == record]
            IndexWriter(transaction).remove_keys([record.key for record in selected])
    return PruneResult(
        removed=sort_ids(record.id for record in selected),
        kept=sort_ids(record.id for record in unselected),
    )


def select_missing_records(records: Iterable[Record]) -> list[Record]:
    """Return the records whose path has no file, or has the file of another record."""
    groups_by_path: dict[bytes, list[tuple[Record, FileState]]] = defaultdict(list)
    for record in records:
        if record.file:
            groups_by_path[record.file.path].append((record, record.file))
    missing = []
    for group in groups_by_path.values():
        _, first_file = group[0]
        if first_file.is_absent():
            missing += [record for record, _ in group]
        elif len(group) > 1:
            signature = first_file.read_current_signature()
            file_id = get_file_id(first_file.path)
            stale_records = [
                record for record, file in group if not file.has_same_metadata(signature, file_id)
            ]
            if len(stale_records) < len(group):
                missing += stale_records
    return missing


def _select_deleted_records(missing: list[Record], records: list[Record]) -> list[Record]:
    """Return the `missing` records whose directory is still the one that they were added from.

    For the others, the volume may be unmounted, or another may be mounted at the same path.
    """
    get_directory_id = cache(get_file_id)
    # Format 1 stored no directory id. There, another unchanged format 1 file identifies it.
    files_by_directory = defaultdict(list)
    for record in records:
        if record.file and not record.file.directory_id:
            files_by_directory[os.path.split(record.file.path)[0]].append(record.file)

    @cache
    def has_unchanged_file(directory: bytes) -> bool:
        files = files_by_directory[directory]
        return any(file.read_current_signature() == file.signature for file in files)

    def is_deleted(file: FileState) -> bool:
        directory = os.path.split(file.path)[0]
        if file.is_absent() and os.path.lexists(file.path):
            return False  # A link whose target may be on an unmounted volume.
        if file.directory_id:
            return get_directory_id(directory) == file.directory_id
        return has_unchanged_file(directory)

    return [record for record in missing if record.file and is_deleted(record.file)]
