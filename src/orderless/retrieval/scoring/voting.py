"""Ranks images by the votes of features with similar signatures (Jégou and others 2009).

A probe is a query feature in one of its words. It hits an image's feature in that word if their
signatures differ in h ≤ `max_distance` bits, with strength m = exp(−h²/σ²), where
σ = 0.7 · `max_distance`. Three rules reduce the weight of bursts:

- only a probe's strongest hit on an image counts;
- a hit's vote is m · √(m / Σm), where the sum is over all the images that the probe hits;
- n probes in the same word each have weight 1 / √n.

An image's score is its votes divided by √(its feature count × the query's). No weight is stored.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.distances import count_ones
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.signatures import SIGNATURE_BLOCK_SIZE, compute_hamming_mask
from orderless._runtime.arrays import Descriptors, Integers
from orderless.retrieval.frames import Frames
from orderless.retrieval.scoring.inverted_file import Mask, Scores, Segment, Slots, Snapshot
from orderless.retrieval.scoring.quantiser import SIGNATURE_BITS, Quantiser, Signatures

_MAX_FLOAT_DISTANCE = 21
_MAX_BINARY_DISTANCE = 14
_VERIFICATION_EXTRA_DISTANCE = 3
"""Tentative matches may differ in this many more bits, as geometric verification filters them."""
_PREFETCH_LOOKAHEAD = 4
"""The scan prefetches for the probe that is this many positions ahead."""
_MAX_PREFETCHED_POSTINGS = 256
_SPARSE_SELECTION_FRACTION = 0.01
_MAX_HITS_PER_BATCH = 2**24
_FIXED_POINT_UNIT = 2.0**-24
"""Strengths and votes are integer multiples of it, so their sums are exact in any order."""


class Probes(NamedTuple):
    """A query's probes, sorted by word."""

    words: Integers
    signatures: Signatures
    feature_indices: NDArray[np.intp]
    max_distance: int

    @classmethod
    def from_descriptors(
        cls, quantiser: Quantiser, descriptors: Descriptors, assignments: int
    ) -> Self:
        word_matrix, signature_matrix = quantiser.assign_words(descriptors, assignments)
        words = word_matrix.ravel()
        # A stable argsort, by sorting integers that pack the word above the index.
        sort_keys = words.astype(np.int64) << 32 | np.arange(len(words))
        order = np.sort(sort_keys) & 0xFFFFFFFF
        order = order[words[order] >= 0]
        max_distance = _MAX_FLOAT_DISTANCE if len(quantiser.axes) else _MAX_BINARY_DISTANCE
        signatures = signature_matrix.ravel()
        return cls(words[order], signatures[order], order // assignments, max_distance)


class TentativeMatches(NamedTuple):
    """Feature matches, sorted by candidate image and then by Hamming distance."""

    query_feature_indices: NDArray[np.intp]
    database_frames: Frames
    starts: NDArray[np.intp]
    """The i-th candidate has the matches `starts[i]:starts[i + 1]`."""


class _HitColumns(NamedTuple):
    probe_indices: Integers
    snapshot_slots: Integers
    distances: Integers
    posting_indices: Integers


def compute_hamming_scores(snapshot: Snapshot, probes: Probes, query_feature_count: int) -> Scores:
    """Return the score of each slot."""
    sigma = 0.7 * probes.max_distance
    distances = np.arange(SIGNATURE_BITS + 1)
    strengths = np.rint(np.exp(-np.square(distances / sigma)) / _FIXED_POINT_UNIT)
    _, probes_per_word = np.unique(probes.words, return_counts=True)
    probe_weights = 1 / np.sqrt(probes_per_word.repeat(probes_per_word), dtype=float)
    votes = np.zeros(len(snapshot.feature_counts))
    batch_size = max(1, _MAX_HITS_PER_BATCH // len(votes))
    for start in range(0, len(probe_weights), batch_size):
        segment_hits = _find_hits(snapshot, probes, snapshot.is_live, start, start + batch_size)
        hits = np.concatenate([hits for _, hits in segment_hits])
        _accumulate_votes(hits, strengths, probe_weights, votes)
    normalisers = np.sqrt(float(query_feature_count) * snapshot.feature_counts.clip(min=1))
    votes *= _FIXED_POINT_UNIT / normalisers
    return votes


def find_tentative_matches(snapshot: Snapshot, probes: Probes, slots: Slots) -> TentativeMatches:
    """Return the matches between the query and the candidate images in `slots`."""
    candidate_by_slot = np.full(len(snapshot.feature_counts), -1)
    candidate_by_slot[slots] = np.arange(len(slots))
    probes = probes._replace(max_distance=probes.max_distance + _VERIFICATION_EXTRA_DISTANCE)
    segment_hits = list(_find_hits(snapshot, probes, candidate_by_slot >= 0, 0, len(probes.words)))
    frames = np.concatenate(
        [segment.frames.take(hits[:, -1], axis=0) for segment, hits in segment_hits]
    )
    columns = _HitColumns(*np.concatenate([hits for _, hits in segment_hits]).T)
    candidates = candidate_by_slot[columns.snapshot_slots]
    primary_keys = candidates * (SIGNATURE_BITS + 1) + columns.distances
    order = np.argsort(primary_keys << 32 | columns.probe_indices)
    return TentativeMatches(
        query_feature_indices=probes.feature_indices[columns.probe_indices[order]],
        database_frames=frames.take(order, axis=0),
        starts=np.searchsorted(candidates[order], np.arange(len(slots) + 1)),
    )


def _find_hits(
    snapshot: Snapshot, probes: Probes, is_selected: Mask, start: int, stop: int
) -> Iterator[tuple[Segment, Integers]]:
    """Yield each segment that has selected slots, with the hits of the probes `start:stop`."""
    probe_range = start, min(stop, len(probes.words))
    probe_arrays = probes.words, probes.signatures
    for offset, segment in zip(snapshot.slot_offsets, snapshot.segments, strict=True):
        segment_mask = is_selected[offset : offset + segment.slot_count]
        if selected_count := int(np.count_nonzero(segment_mask)):
            is_sparse = selected_count < _SPARSE_SELECTION_FRACTION * len(segment_mask)
            selection = segment_mask, is_sparse
            segment_arrays = segment.words, segment.starts, segment.slots, segment.signatures
            hits = _scan_segment(
                segment_arrays, selection, offset, probe_arrays, probe_range, probes.max_distance
            )
            yield segment, hits


@kernel
def _scan_segment(
    segment_arrays: tuple[Integers, Integers, NDArray[np.uint16], Signatures],
    selection: tuple[Mask, bool],
    slot_offset: int,
    probe_arrays: tuple[Integers, Signatures],
    probe_range: tuple[int, int],
    max_distance: int,
) -> Integers:
    """Return at most one hit for each probe and image, with the columns of `_HitColumns`.

    A sparse selection is filtered by slot first, as a slot has fewer bytes than a signature.
    """
    words, starts, slots, signatures = segment_arrays
    is_selected, is_sparse = selection
    probe_words, probe_signatures = probe_arrays
    first_probe, end_probe = probe_range
    posting_ranges = np.zeros((end_probe, 2), np.int64)
    word_index = 0
    posting_count = 0
    for probe in range(first_probe, end_probe):
        word_index = _find_lower_bound(words, word_index, probe_words[probe])
        if word_index < len(words) and words[word_index] == probe_words[probe]:
            posting_ranges[probe, 0] = starts[word_index]
            posting_ranges[probe, 1] = starts[word_index + 1]
            posting_count += starts[word_index + 1] - starts[word_index]
    # The operating system allocates only the pages that are written.
    max_hit_count = min(posting_count, (end_probe - first_probe) * len(is_selected))
    hits = np.empty((max_hit_count + 1, 4), np.int32)
    hit_count = 0
    for probe in range(first_probe, end_probe):
        signature = probe_signatures[probe]
        end = posting_ranges[probe, 1]
        previous_slot = np.int64(-1)
        future_probe = min(probe + _PREFETCH_LOOKAHEAD, end_probe - 1)
        prefetch_start = posting_ranges[future_probe, 0]
        prefetch_end = min(
            posting_ranges[future_probe, 1], prefetch_start + _MAX_PREFETCHED_POSTINGS
        )
        for j in range(prefetch_start, prefetch_end, 32):  # One 64-byte cache line a step.
            tiles.prefetch_row(slots, j)
        for j in range(prefetch_start, prefetch_start if is_sparse else prefetch_end, 8):
            tiles.prefetch_row(signatures, j)
        for start in range(posting_ranges[probe, 0], end, SIGNATURE_BLOCK_SIZE):
            if is_sparse:
                block_end = min(start + SIGNATURE_BLOCK_SIZE, end)
                mask = _compute_selection_mask(slots, start, block_end, is_selected)
            else:
                mask = compute_hamming_mask(signatures, start, end, signature, max_distance)
            while mask:
                j = start + trailing_zeros(mask)
                mask = mask & (mask - 1)
                slot = np.int64(slots[j])
                distance = count_ones(signatures[j] ^ signature)
                if slot == previous_slot and distance < hits[hit_count - 1, 2]:
                    hits[hit_count - 1, 2] = distance
                    hits[hit_count - 1, 3] = j
                elif (
                    previous_slot < slot < len(is_selected)
                    and is_selected[slot]
                    and distance <= max_distance
                ):
                    hits[hit_count, 0] = probe
                    hits[hit_count, 1] = slot_offset + slot
                    hits[hit_count, 2] = distance
                    hits[hit_count, 3] = j
                    hit_count += 1
                    previous_slot = slot
    return hits[:hit_count]


@inlined
def _compute_selection_mask(
    slots: NDArray[np.uint16], start: int, end: int, is_selected: Mask
) -> int:
    """Return an integer whose bit j is `is_selected[slots[start + j]]`."""
    mask = 0
    max_slot = np.uint64(len(is_selected) - 1)
    for j in range(end - start):
        slot = min(np.uint64(slots[np.uint64(start + j)]), max_slot)
        mask |= int(is_selected[slot]) << j
    return mask


@inlined
def _find_lower_bound(words: Integers, low: int, word: int) -> int:
    """Return the first index ≥ `low` at which the strictly ascending `words` are ≥ `word`."""
    high = low if low == len(words) else min(len(words), low + max(word - words[low], 0))
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if words[middle] < word else (low, middle)
    return low


@kernel
def _accumulate_votes(
    hits: Integers,
    strength_by_distance: NDArray[np.float64],
    probe_weights: NDArray[np.float64],
    votes: NDArray[np.float64],
) -> None:
    """Add the vote of each row of `hits` to its slot in `votes`."""
    strength_sums = np.zeros(len(probe_weights))
    for n in range(len(hits)):
        strength_sums[hits[n, 0]] += strength_by_distance[hits[n, 2]]
    for n in range(len(hits)):
        probe = hits[n, 0]
        strength = strength_by_distance[hits[n, 2]]
        burst_factor = np.sqrt(strength / strength_sums[probe])
        votes[hits[n, 1]] += np.rint(probe_weights[probe] * strength * burst_factor)
