"""Determines which frames of a video file an index already has.

Each frame is a record with the state of the whole file, and the id `NAME#frame=INDEX`. As for
images, records are discarded only if their file was modified in place.
"""

from typing import NamedTuple

from orderless._runtime.errors import ImageError
from orderless.io.video import FRAME_ID_SEPARATOR, format_frame_id, parse_frame_id
from orderless.retrieval.indexing.file_matching import RecordChanges
from orderless.retrieval.storage.file_state import FileState, is_same_file
from orderless.retrieval.storage.image_table import ImageTable
from orderless.retrieval.storage.records import Record


class IndexedVideo(NamedTuple):
    """The records that belong to a video file."""

    name: str
    """The part of its frames' ids before the frame index."""
    frame_indices: set[int]
    """The frames that are up to date."""
    outdated_records: list[Record]
    """The frames from before the file or its mask was modified."""


def find_recorded_digest(images: ImageTable, file: FileState) -> bytes | None:
    """Return the digest of an indexed video that is unchanged and had no mask."""
    for record in images.find_by_path(file.path):
        recorded = record.file
        if recorded and recorded.has_same_metadata(file.signature, file.file_id):
            return None if recorded.has_mask else recorded.digest
    return None


def match_video(
    images: ImageTable, name: str, file: FileState, changes: RecordChanges
) -> IndexedVideo:
    """Update the records of an unchanged or moved video, within a write transaction.

    Raise `ImageError` if the frames of a different video have its path or its `name`.
    """
    records = _select_frames(images.find_by_path(file.path))
    if records:
        name, _ = _parse_record_id(records[0])
    else:
        records = _select_frames(images.find_by_id_prefix(name + FRAME_ID_SEPARATOR))
    records = records or _find_orphaned_frames(images, file)
    video = IndexedVideo(name, frame_indices=set(), outdated_records=[])
    for record in records:
        _, frame_index = _parse_record_id(record)
        if record.file and record.file.digest == file.digest:
            id = format_frame_id(name, frame_index)
            if record.file != file:
                images.update_record(record._replace(id=id, file=file))
            if record.file.path != file.path:
                changes.previous_ids.setdefault(record.key, record.id)
                changes.moved[record.key] = id
            changes.unchanged[record.key] = id
            video.frame_indices.add(frame_index)
        elif record.file and _is_modified_in_place(record.file, file):
            video.outdated_records.append(record)
        else:
            raise ImageError(
                name,
                f"the index has a different video under this name, such as {record.id}; "
                "rename this file, or remove the indexed frames first",
            )
    return video


def _is_modified_in_place(old_file: FileState, new_file: FileState) -> bool:
    has_only_new_mask = old_file.path == new_file.path and old_file.has_same_metadata(
        new_file.signature, new_file.file_id
    )
    return has_only_new_mask or is_same_file(old_file.file_id, new_file.file_id)


def _find_orphaned_frames(images: ImageTable, file: FileState) -> list[Record]:
    """Return the frames of one video that has the content of `file` and no longer exists."""
    records = _select_frames(images.find_by_digest(file.digest))
    files_by_path = {record.file.path: record.file for record in records if record.file}
    absent_path = next((path for path, state in files_by_path.items() if state.is_absent()), None)
    return [record for record in records if record.file and record.file.path == absent_path]


def _select_frames(records: list[Record]) -> list[Record]:
    return [record for record in records if parse_frame_id(record.id)]


def _parse_record_id(record: Record) -> tuple[str, int]:
    frame = parse_frame_id(record.id)
    assert frame
    return frame
