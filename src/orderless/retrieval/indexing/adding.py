"""One call of `ImageIndex.add`: skip unchanged files, read the others, and commit in batches."""

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, groupby, islice
from typing import NamedTuple

import numpy as np

from orderless._runtime.arrays import Descriptors
from orderless._runtime.errors import ImageError
from orderless._runtime.parallel import resolve_path
from orderless.io.images.batches import get_image_name, map_images
from orderless.io.images.sources import get_mask_path
from orderless.io.video import format_frame_id, is_video_path, map_video_frames
from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.configuration import IndexConfiguration
from orderless.retrieval.frames import Frames, Grid, compute_frames
from orderless.retrieval.indexing.entries import UNASSIGNED_ID, Entry, Source
from orderless.retrieval.indexing.file_matching import (
    FileMatcher,
    RecordChanges,
    check_id_conflict,
    find_renamed_record,
    find_unchanged_record,
    is_up_to_date,
)
from orderless.retrieval.indexing.video_matching import (
    IndexedVideo,
    find_recorded_digest,
    match_video,
)
from orderless.retrieval.indexing.writer import (
    MAX_IMAGES_PER_COMMIT,
    IndexWriter,
    split_into_commits,
)
from orderless.retrieval.scoring.inverted_file import Postings
from orderless.retrieval.scoring.quantiser import NORM_SAMPLE_SIZE, Quantiser
from orderless.retrieval.scoring.vocabulary import as_tree
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.file_state import FileState, compute_digest
from orderless.retrieval.storage.records import Id, Record, sort_ids
from orderless.stages.protocols import ImageInput

_LOOKUPS_PER_TRANSACTION = 500


@dataclass
class AddResult:
    """The result of `ImageIndex.add`.

    Attributes
    ----------
    added : list of str or int
        The ids of the new and the replaced images.
    unchanged : list of str or int
        The ids of the images whose content the index already had.
    featureless : list of str or int
        The ids in `added` that have no features, so that no search returns them.
    skipped : list of ImageError
        The error of each image that could not be added.
    replaced : list of str or int
        The ids in `added` whose previous features were discarded.
    moved : dict
        For each unchanged image that has a new path, from its previous id to its current id.
    displaced : dict
        For each image whose id now names a different file, from that id to its new id.
    """

    added: list[Id] = field(default_factory=list)
    unchanged: list[Id] = field(default_factory=list)
    featureless: list[Id] = field(default_factory=list)
    skipped: list[ImageError] = field(default_factory=list)
    replaced: list[Id] = field(default_factory=list)
    moved: dict[Id, Id] = field(default_factory=dict)
    displaced: dict[Id, Id] = field(default_factory=dict)


class _ImageData(NamedTuple):
    digest: bytes | None
    grid: Grid
    frames: Frames
    content: Descriptors | Postings | CellGrid


class AddOperation:
    """The state of one call, which spans several transactions."""

    def __init__(self, database: Database, configuration: IndexConfiguration) -> None:
        self._database = database
        self._configuration = configuration
        self._changes = RecordChanges()
        self._errors: list[ImageError] = []
        self._insertions: dict[Id, tuple[Id, int]] = {}
        """The stored id and the feature count of each inserted image, by its source's id."""

    def add_sources(self, sources: list[Source], frame_step: int) -> AddResult:
        """Add the valid images and videos, and return the errors of the others in `skipped`."""
        source_ids = []
        sources = self._assign_missing_ids(self._select_sources_to_read(sources))
        for is_video, group in groupby(sources, lambda source: is_video_path(source.image)):
            if is_video:
                source_ids += [id for source in group for id in self._add_video(source, frame_step)]
            else:
                image_sources = list(group)
                self._add_images(image_sources)
                source_ids += [source.id for source in image_sources]
        return self._build_result(source_ids)

    def _add_images(self, sources: list[Source]) -> None:
        if self._configuration.is_for_places:  # The keys keep the order, which a sequence uses.
            with closing(self._read_entries(deque(sources), frozen_quantiser=None)) as entries:
                for batch in split_into_commits(entries, Entry.get_feature_count):
                    self._commit_entries(batch)
            return
        order = np.arange(len(sources))
        if not self._load_frozen_quantiser():
            # Otherwise the vocabulary would be learned from the first directories only.
            order = np.random.default_rng(0).permutation(order)
        queue = deque(sources[index] for index in order)
        while queue:
            frozen_quantiser = self._load_frozen_quantiser()
            # Any commit may freeze the vocabulary. Reading then restarts, so that workers quantise.
            max_commits = None if frozen_quantiser else 1
            with closing(self._read_entries(queue, frozen_quantiser)) as entries:
                batches = split_into_commits(entries, Entry.get_feature_count)
                for batch in islice(batches, max_commits):
                    self._commit_entries(batch)

    def _add_video(self, source: Source, frame_step: int) -> list[Id]:
        """Add the selected frames that the index lacks, and return their ids."""
        assert source.file
        assert isinstance(source.image, str | os.PathLike)
        digest = None
        if not get_mask_path(source.image):
            with self._database.begin_read() as transaction:
                digest = find_recorded_digest(transaction.images, source.file)
        file = source.file._replace(digest=digest or _compute_image_digest(source.image))
        video = IndexedVideo(str(source.id), frame_indices=set(), outdated_records=[])
        try:
            if file.digest:  # Otherwise the reader reports why the file is inaccessible.
                with self._database.begin_write() as transaction:
                    video = match_video(transaction.images, video.name, file, self._changes)
        except ImageError as error:
            self._errors.append(error)
            return []
        frames = map_video_frames(
            partial(_read_image_data, self._configuration, None),
            source.image,
            lambda index: index % frame_step == 0 and index not in video.frame_indices,
        )
        ids: list[Id] = []
        outdated_records = video.outdated_records
        with closing(frames):
            entries = self._build_frame_entries(video.name, file, frames)
            for batch in split_into_commits(entries, Entry.get_feature_count):
                self._commit_entries(batch, outdated_records)
                outdated_records = []
                ids += [entry.source.id for entry in batch]
        self._changes.replaced += {record.id for record in video.outdated_records} & set(ids)
        return ids

    def _build_frame_entries(
        self, name: str, file: FileState, frames: Iterable[tuple[int, _ImageData] | ImageError]
    ) -> Iterator[Entry]:
        for frame in frames:
            if isinstance(frame, ImageError):
                self._errors.append(frame)
            else:
                frame_index, data = frame
                id = format_frame_id(name, frame_index)
                yield Entry(Source(id, image=id, file=file), data.grid, data.frames, data.content)

    def _select_sources_to_read(self, sources: list[Source]) -> list[Source]:
        """Return the sources that must be read, and update the records of the others."""
        matched_indices: set[int] = set()
        outdated_indices = []
        masked_digests = {
            index: _compute_image_digest(source.image)
            for index, source in enumerate(sources)
            if get_mask_path(source.image) and not is_video_path(source.image)
        }
        for batch in batched(enumerate(sources), _LOOKUPS_PER_TRANSACTION, strict=False):
            with self._database.begin_read() as transaction:
                images = transaction.images
                has_file_ids = transaction.read_format_version() > 1
                for index, source in batch:
                    if is_video_path(source.image):
                        continue
                    record = find_unchanged_record(images, source)
                    file = record.file if record else None
                    stored_digest = file.digest if file and file.has_mask else None
                    if stored_digest != masked_digests.get(index):
                        check_id_conflict(images, source)  # Its mask is new, changed or removed.
                    elif record and is_up_to_date(record, source):
                        self._changes.unchanged[record.key] = record.id
                        matched_indices.add(index)
                    elif record or (has_file_ids and find_renamed_record(images, source)):
                        outdated_indices.append(index)
                    else:
                        check_id_conflict(images, source)
        for indices in batched(outdated_indices, MAX_IMAGES_PER_COMMIT, strict=False):
            with self._database.begin_write() as transaction:
                matcher = FileMatcher(transaction, self._changes)
                matched_indices.update(i for i in indices if matcher.match_source(sources[i]))
        return [source for index, source in enumerate(sources) if index not in matched_indices]

    def _assign_missing_ids(self, sources: list[Source]) -> list[Source]:
        missing_count = sum(source.id is UNASSIGNED_ID for source in sources)
        if not missing_count:
            return sources
        with self._database.begin_write() as transaction:
            new_ids = iter(transaction.reserve_integer_ids(missing_count))
        return [
            source._replace(id=next(new_ids)) if source.id is UNASSIGNED_ID else source
            for source in sources
        ]

    def _load_frozen_quantiser(self) -> Quantiser | None:
        with self._database.begin_read() as transaction:
            is_frozen = transaction.settings.is_vocabulary_frozen()
            return transaction.files.load_quantiser() if is_frozen else None

    def _read_entries(
        self, queue: deque[Source], frozen_quantiser: Quantiser | None
    ) -> Generator[Entry]:
        """Yield entries, and pop each source from `queue` only when its entry is requested."""
        images = [source.image for source in queue]
        read_data = partial(_read_image_data, self._configuration, frozen_quantiser)
        with closing(map_images(read_data, images, "Indexing", allow_cluster=True)) as results:
            for result in results:
                source = queue.popleft()
                if isinstance(result, ImageError):
                    self._record_error(source, result)
                    continue
                if source.file:
                    source = source._replace(file=source.file._replace(digest=result.digest))
                yield Entry(source, result.grid, result.frames, result.content)

    def _commit_entries(
        self, entries: list[Entry], outdated_records: Sequence[Record] = ()
    ) -> None:
        new_entries = {}
        with self._database.begin_write() as transaction:
            IndexWriter(transaction).remove_keys([record.key for record in outdated_records])
            matcher = FileMatcher(transaction, self._changes)
            quantiser = transaction.files.load_quantiser()
            for entry in self._select_compatible_entries(entries, quantiser):
                if source := matcher.match_entry(entry):
                    new_entries[entry.source.id] = entry._replace(source=source)
            learner = self._configuration.learner
            IndexWriter(transaction).insert_entries(list(new_entries.values()), learner)
        for source_id, entry in new_entries.items():
            self._insertions[source_id] = entry.source.id, entry.get_feature_count()

    def _select_compatible_entries(
        self, entries: list[Entry], quantiser: Quantiser | None
    ) -> list[Entry]:
        """Return the entries that match `quantiser`, or without one, the first descriptors."""
        compatible_entries = []
        for entry in entries:
            try:
                if isinstance(entry.content, np.ndarray) and len(entry.content):
                    if quantiser is None:
                        quantiser = Quantiser.from_tree(as_tree(entry.content[:NORM_SAMPLE_SIZE]))
                    quantiser.check_descriptors(entry.content)
                compatible_entries.append(entry)
            except ImageError as error:
                self._record_error(entry.source, error)
        return compatible_entries

    def _record_error(self, source: Source, error: ImageError) -> None:
        name = get_image_name(source.image, f"id {source.id!r}")
        self._errors.append(ImageError(name, error.cause))

    def _build_result(self, source_ids: list[Id]) -> AddResult:
        feature_counts = dict(self._insertions[id] for id in source_ids if id in self._insertions)
        changes = self._changes
        return AddResult(
            added=list(feature_counts),
            unchanged=list(changes.unchanged.values()),
            featureless=[id for id, count in feature_counts.items() if not count],
            skipped=sorted(self._errors, key=str),
            replaced=sort_ids(changes.replaced),
            moved={changes.previous_ids[key]: id for key, id in changes.moved.items()},
            displaced={changes.previous_ids[key]: id for key, id in changes.displaced.items()},
        )


def _compute_image_digest(image: ImageInput) -> bytes | None:
    """Return the digest of a file, followed by that of its mask, as features depend on both."""
    if not isinstance(image, str | os.PathLike):
        return None
    digest = compute_digest(resolve_path(image))
    if digest and (mask_path := get_mask_path(image)):
        return digest + (compute_digest(resolve_path(mask_path)) or b"missing")
    return digest


def _read_image_data(
    configuration: IndexConfiguration, frozen_quantiser: Quantiser | None, image: ImageInput
) -> _ImageData:
    # The file is hashed first: if it changes during extraction, the next `add` detects that.
    digest = _compute_image_digest(image)
    features = configuration.extract_features(image)
    frames, grid = compute_frames(features)
    if configuration.is_for_places:
        cell_grid = CellGrid.from_features(features)
        has_patches = len(cell_grid.sample_patches().positions) > 0
        return _ImageData(digest, grid, frames if has_patches else frames[:0], cell_grid)
    if frozen_quantiser and len(frames):
        frozen_quantiser.check_descriptors(features.descriptors)
        postings = Postings.from_descriptors(frozen_quantiser, features.descriptors, frames)
        return _ImageData(digest, grid, frames, postings)
    return _ImageData(digest, grid, frames, features.descriptors)
