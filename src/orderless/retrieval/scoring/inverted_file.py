"""The inverted file in memory: immutable segments, and a snapshot that lists them.

A segment has the features (postings) of images with consecutive keys, sorted by word. Within a
word they are in the order of their images, and then in their original order. So no result depends
on how the images are divided among segments.

An image's slot in a segment is its key minus the segment's first key. A snapshot numbers the slots
of all its segments consecutively.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from orderless._numerics.sorting import argsort_by_counting
from orderless._runtime.arrays import Descriptors, Integers
from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.frames import Frames
from orderless.retrieval.scoring.place_vocabulary import PlaceVocabulary
from orderless.retrieval.scoring.quantiser import Quantiser, Signatures

type Mask = NDArray[np.bool_]
type Keys = NDArray[np.int64]
type Slots = NDArray[np.intp]
type Scores = NDArray[np.float64]
"""One score for each slot of a snapshot."""

MAX_SLOTS = 2**16


class Postings(NamedTuple):
    """The quantised features of one image, or of consecutive images."""

    words: Integers
    signatures: Signatures
    frames: Frames

    @classmethod
    def from_descriptors(
        cls, quantiser: Quantiser, descriptors: Descriptors, frames: Frames
    ) -> Self:
        words, signatures = quantiser.assign_words(descriptors, assignments=1)
        return cls(words.ravel(), signatures.ravel(), frames)

    @classmethod
    def from_grid(cls, vocabulary: PlaceVocabulary, grid: CellGrid) -> Self:
        """Return one posting for each word in `grid`. Aggregated postings have no frames."""
        patches = vocabulary.describe_grid(grid)
        words, signatures = vocabulary.compute_signatures(patches.descriptors)
        return cls(words, signatures, np.zeros((len(words), 3), np.uint16))


class Segment(NamedTuple):
    """Postings sorted by word. The order of the fields is the stored one."""

    feature_counts: Integers
    """One for each slot."""
    words: Integers
    """The words that occur, in ascending order."""
    starts: Integers
    """`words[i]` has the postings `starts[i]:starts[i + 1]`."""
    slots: NDArray[np.uint16]
    signatures: Signatures
    frames: Frames

    @classmethod
    def from_images(cls, images: Sequence[Postings]) -> Self:
        """Return a segment with one slot for each item of `images`."""
        feature_counts = np.array([len(image.words) for image in images], np.int32)
        slots = np.arange(len(images), dtype=np.uint16).repeat(feature_counts)
        postings = Postings(*map(np.concatenate, zip(*images, strict=True)))
        return cls._from_unsorted(feature_counts, slots, postings)

    @classmethod
    def from_segments(cls, inputs: Sequence[MergeInput]) -> Self:
        """Merge the live slots of `inputs`, which are in ascending order of key."""
        base_key = inputs[0].first_key
        feature_counts = np.zeros(inputs[-1].end_key - base_key, np.int32)
        columns_by_input = []
        for merge_input in inputs:
            first_key, segment, is_live = merge_input
            offset = first_key - base_key
            feature_counts[offset : offset + len(is_live)] = segment.feature_counts * is_live
            shifted_slots = segment.slots + np.uint16(offset)
            columns = shifted_slots, segment.expand_words(), segment.signatures, segment.frames
            selection = is_live[segment.slots] if merge_input.has_removed_images() else slice(None)
            columns_by_input.append([column[selection] for column in columns])
        slots, *posting_columns = map(np.concatenate, zip(*columns_by_input, strict=True))
        return cls._from_unsorted(feature_counts, slots, Postings(*posting_columns))

    @classmethod
    def _from_unsorted(
        cls, feature_counts: Integers, slots: NDArray[np.uint16], postings: Postings
    ) -> Self:
        order = argsort_by_counting(postings.words, int(postings.words.max(initial=0)) + 1)
        sorted_words = postings.words[order]
        word_starts = np.flatnonzero(np.diff(sorted_words, prepend=-1))
        return cls(
            feature_counts=feature_counts,
            words=sorted_words[word_starts],
            starts=np.append(word_starts, len(sorted_words)).astype(np.int32),
            slots=slots[order],
            signatures=postings.signatures[order],
            frames=postings.frames.take(order, axis=0),
        )

    @property
    def slot_count(self) -> int:
        return len(self.feature_counts)

    @property
    def posting_count(self) -> int:
        return len(self.slots)

    def expand_words(self) -> Integers:
        """Return the word of each posting."""
        return self.words.repeat(np.diff(self.starts))

    def is_valid(self) -> bool:
        """Return whether kernels can read the arrays without going out of bounds."""
        posting_count = self.posting_count
        expected_layout: list[object] = [
            (np.int32, (self.slot_count,)),
            (np.int32, (len(self.words),)),
            (np.int32, (len(self.words) + 1,)),
            (np.uint16, (posting_count,)),
            (np.uint64, (posting_count,)),
            (np.uint16, (posting_count, 3)),
        ]
        return (
            expected_layout == [(array.dtype, array.shape) for array in self]
            and int(self.starts[0]) == 0
            and int(self.starts[-1]) == int(self.feature_counts.sum()) == posting_count
            and bool((np.diff(self.starts) > 0).all())
            and int(self.feature_counts.min(initial=0)) >= 0
        )


class MergeInput(NamedTuple):
    """A segment that is to be rewritten."""

    first_key: int
    segment: Segment
    is_live: Mask
    """False for the slots of removed images."""

    @property
    def end_key(self) -> int:
        return self.first_key + self.segment.slot_count

    def has_removed_images(self) -> bool:
        return not self.is_live[self.segment.feature_counts > 0].all()


class WordVectors(NamedTuple):
    """The images as weighted word counts."""

    matrix: csc_array
    """Shape (slot count, node count). Each non-empty row sums to 1."""
    word_weights: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The inverted file as one transaction committed it."""

    quantiser: Quantiser | None
    first_keys: list[int]
    segments: list[Segment]
    removed_keys: Keys
    place_vocabulary: PlaceVocabulary | None = None
    """An index with the recipe "places" has this instead of `quantiser`."""
    word_vector_cache: dict[str, WordVectors] = field(default_factory=dict)
    """By the name of the weighting."""

    @cached_property
    def slot_offsets(self) -> list[int]:
        """The first slot of each segment."""
        slot_counts = np.array([segment.slot_count for segment in self.segments], int)
        offsets: list[int] = (slot_counts.cumsum() - slot_counts).tolist()
        return offsets

    @cached_property
    def keys(self) -> Keys:
        """The key of each slot, in ascending order."""
        key_ranges = [
            first_key + np.arange(segment.slot_count)
            for first_key, segment in zip(self.first_keys, self.segments, strict=True)
        ]
        return np.concatenate([np.empty(0, int), *key_ranges])

    @cached_property
    def feature_counts(self) -> Integers:
        """The number of features in each slot."""
        counts = [segment.feature_counts for segment in self.segments]
        return np.concatenate([np.empty(0, np.int32), *counts])

    @cached_property
    def is_live(self) -> Mask:
        """True for the slots of images that have features and are not removed."""
        is_live: Mask = (self.feature_counts > 0) & ~np.isin(self.keys, self.removed_keys)
        return is_live

    @cached_property
    def live_keys(self) -> Keys:
        """The keys of the live slots, in ascending order."""
        return self.keys[self.is_live]

    def find_slots(self, keys: list[int]) -> Slots:
        """Return the slots of `keys`, omitting keys that no segment covers."""
        candidates = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        slots: Slots = candidates[self.keys[candidates] == keys]
        return slots
