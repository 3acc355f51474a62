"""Inserts and removes images within one write transaction.

New images form a new segment, which is merged with the preceding segments while those are at most
twice its size. So there are few segments, and a posting is rewritten only a few times. A removed
image's key is listed until its segment is rewritten.

An index whose vocabulary is not frozen stores its descriptors. It learns the vocabulary again
whenever as many features have been added as it last learned from. At `FREEZE_FEATURE_COUNT`
features it learns the final vocabulary, and deletes the descriptors.

An index with the recipe "places" always stores its grids, so learning again costs only time. It
follows the same schedule up to `FREEZE_CELL_COUNT`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from orderless._runtime.parallel import map_batches
from orderless.io.images.batches import select_evenly_spaced_images
from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.indexing.entries import Entry
from orderless.retrieval.scoring.inverted_file import MAX_SLOTS, MergeInput, Postings, Segment
from orderless.retrieval.scoring.place_vocabulary import TRAINING_IMAGE_COUNT, PlaceVocabulary
from orderless.retrieval.scoring.quantiser import Quantiser
from orderless.retrieval.scoring.vocabulary import learn_tree
from orderless.retrieval.storage.array_files import ArrayFile
from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.descriptor_table import RawFeatures
from orderless.retrieval.storage.records import Record
from orderless.retrieval.storage.transaction import Transaction
from orderless.stages.protocols import VocabularyLearner

FREEZE_FEATURE_COUNT = 500_000
FREEZE_CELL_COUNT = 6_000_000
"""About 8,000 images. Quantising many more again would outlast the timeout of other writers."""
MAX_IMAGES_PER_COMMIT = 5000

_MAX_MERGED_POSTINGS = 2**22
_MAX_REMOVED_FRACTION = 0.2


def split_into_commits[Item](
    items: Iterable[Item], get_feature_count: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Yield batches with just enough features to freeze a vocabulary, so it is learned once."""
    batch = []
    feature_count = 0
    for item in items:
        batch.append(item)
        feature_count += get_feature_count(item)
        if feature_count >= FREEZE_FEATURE_COUNT or len(batch) == MAX_IMAGES_PER_COMMIT:
            yield batch
            batch = []
            feature_count = 0
    if batch:
        yield batch


class IndexWriter:
    """Keeps the records, the descriptors and the segments consistent with each other."""

    def __init__(self, transaction: Transaction) -> None:
        self._settings = transaction.settings
        self._images = transaction.images
        self._descriptors = transaction.descriptors
        self._grids = transaction.grids
        self._files = transaction.files

    def insert_entries(self, entries: Sequence[Entry], learner: VocabularyLearner | None) -> None:
        """Insert `entries`, replacing any images that have their ids."""
        replaced_records = [self._images.find_by_id(entry.source.id) for entry in entries]
        self.remove_keys([record.key for record in replaced_records if record])
        postings_by_key = {}
        features_by_key = {}
        grids_by_key = {}
        for source, grid, frames, content in entries:
            record = Record(0, source.id, source.file, source.is_path_id, len(frames), grid)
            key = self._images.insert_record(record)
            if isinstance(content, Postings):
                postings_by_key[key] = content
            elif not len(frames):
                continue
            elif isinstance(content, CellGrid):
                grids_by_key[key] = content
            else:
                features_by_key[key] = RawFeatures(content, frames)
        if grids_by_key:
            self._insert_grids(grids_by_key, sum(map(Entry.get_feature_count, entries)))
        if features_by_key and not self._settings.is_vocabulary_frozen():
            features_by_key = self._update_vocabulary(features_by_key, learner)
        if features_by_key:
            postings_by_key |= self._quantise_features(features_by_key)
        if postings_by_key:
            self._append_postings(postings_by_key)

    def remove_keys(self, keys: Sequence[int]) -> None:
        """Remove images, and rewrite each segment of whose postings over 20% are then removed."""
        if not keys:
            return
        self._files.mark_keys_removed(keys)
        self._images.delete_records(keys)
        self._descriptors.delete_features(keys)
        sorted_keys = np.sort(keys)
        for first_key, file in self._files.list_segment_files().items():
            segment = self._files.load_segment(file)
            start, end = sorted_keys.searchsorted([first_key, first_key + segment.slot_count])
            if start == end:
                continue
            is_live = self._files.read_live_mask(first_key, segment.slot_count)
            removed_count = segment.feature_counts[~is_live].sum()
            if removed_count > _MAX_REMOVED_FRACTION * segment.posting_count:
                self._write_merged_segment([self._load_merge_input(first_key, file)])

    def _update_vocabulary(
        self, new_features: dict[int, RawFeatures], learner: VocabularyLearner | None
    ) -> dict[int, RawFeatures]:
        """Store `new_features`, or learn from them. Return the features that need postings."""
        added_count = sum(len(features.frames) for features in new_features.values())
        features_by_key = new_features
        if self._advance_learning_schedule(added_count, FREEZE_FEATURE_COUNT):
            first_new_key = min(new_features)
            stored_features = self._descriptors.read_features(
                new_features[first_new_key].descriptors, first_key=0, last_key=first_new_key - 1
            )
            features_by_key = dict(stored_features) | new_features
            descriptors = [features.descriptors for features in features_by_key.values()]
            self._files.replace_vocabulary(Quantiser.from_tree(learn_tree(descriptors, learner)))
        if self._settings.is_vocabulary_frozen():
            self._descriptors.delete_all_rows()
        else:
            self._descriptors.insert_features(new_features)
        return features_by_key

    def _advance_learning_schedule(self, added_count: int, freeze_count: int) -> bool:
        """Count `added_count` new features, and return whether the caller must learn again."""
        settings = self._settings.read_values()
        if settings["frozen"]:
            return False
        unlearned_count = settings["unlearned"] + added_count
        total_count = self._images.count_features()
        should_freeze = total_count >= freeze_count
        if should_freeze or unlearned_count >= settings["learned_from"]:
            self._settings.write_values(learned_from=total_count, frozen=should_freeze, unlearned=0)
            return True
        self._settings.write_values(unlearned=unlearned_count)
        return False

    def _insert_grids(self, grids_by_key: dict[int, CellGrid], cell_count: int) -> None:
        """Store the grids and their postings, after learning the vocabulary if that is due."""
        self._grids.insert_grids(grids_by_key)
        if self._advance_learning_schedule(cell_count, FREEZE_CELL_COUNT):
            grids_by_key = self._grids.read_grids(self._grids.list_keys())
            sample = select_evenly_spaced_images(list(grids_by_key.values()), TRAINING_IMAGE_COUNT)
            self._files.replace_vocabulary(PlaceVocabulary.from_grids(sample))
        vocabulary = self._files.load_place_vocabulary()
        if vocabulary is None:
            raise DamageError("its vocabulary is missing")
        self._append_postings(
            _map_values(lambda grid: Postings.from_grid(vocabulary, grid), grids_by_key)
        )

    def _quantise_features(self, features_by_key: Mapping[int, RawFeatures]) -> dict[int, Postings]:
        quantiser = self._files.load_quantiser()
        if quantiser is None:
            raise DamageError("its vocabulary is missing")
        return _map_values(
            lambda features: Postings.from_descriptors(quantiser, *features), features_by_key
        )

    def _append_postings(self, postings_by_key: Mapping[int, Postings]) -> None:
        """Append one segment for each range of up to `MAX_SLOTS` consecutive keys."""
        remaining_keys = np.array(sorted(postings_by_key))
        empty_postings = Postings._make(column[:0] for column in postings_by_key[remaining_keys[0]])
        while len(remaining_keys):
            first_key = int(remaining_keys[0])
            segment_keys = remaining_keys[remaining_keys < first_key + MAX_SLOTS]
            key_range = range(first_key, segment_keys[-1] + 1)
            images = [postings_by_key.get(key, empty_postings) for key in key_range]
            self._append_segment(first_key, Segment.from_images(images))
            remaining_keys = remaining_keys[len(segment_keys) :]

    def _append_segment(self, first_key: int, segment: Segment) -> None:
        """Store `segment`, merged with the preceding segments of similar size."""
        inputs = [MergeInput(first_key, segment, is_live=segment.feature_counts > 0)]
        end_key = first_key + segment.slot_count
        merged_count = segment.posting_count
        for previous_key, file in reversed(self._files.list_segment_files().items()):
            previous_count = self._files.load_segment(file).posting_count
            if (
                previous_count > 2 * merged_count
                or previous_count + merged_count > _MAX_MERGED_POSTINGS
                or end_key - previous_key > MAX_SLOTS
            ):
                break
            inputs.insert(0, self._load_merge_input(previous_key, file))
            merged_count += previous_count
        self._write_merged_segment(inputs)

    def _write_merged_segment(self, inputs: list[MergeInput]) -> None:
        is_unchanged = len(inputs) == 1 and not inputs[0].has_removed_images()
        segment = inputs[0].segment if is_unchanged else Segment.from_segments(inputs)
        self._files.replace_segments(inputs[0].first_key, segment)

    def _load_merge_input(self, first_key: int, file: ArrayFile) -> MergeInput:
        # Damaged postings must not be rewritten with a valid checksum.
        segment = self._files.load_segment(file, verify=True)
        is_live = self._files.read_live_mask(first_key, segment.slot_count)
        return MergeInput(first_key, segment, is_live)


def _map_values[Value](
    function: Callable[[Value], Postings], values_by_key: Mapping[int, Value]
) -> dict[int, Postings]:
    """Apply `function` to the values, in parallel."""
    batches = map_batches(
        lambda keys: {key: function(values_by_key[key]) for key in keys},
        list(values_by_key),
        max_size=64,
    )
    return {key: postings for batch in batches for key, postings in batch.items()}
