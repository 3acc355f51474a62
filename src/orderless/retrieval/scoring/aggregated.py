"""Scores for an inverted file with one aggregated signature for each word of an image."""

import numpy as np

from orderless._numerics.distances import count_ones
from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Integers
from orderless.retrieval.scoring.inverted_file import Scores, Segment, Snapshot
from orderless.retrieval.scoring.quantiser import SIGNATURE_BITS, Signatures


def compute_signature_cosines(
    snapshot: Snapshot, words: Integers, signatures: Signatures
) -> Scores:
    """Return each slot's cosine with the query, with bits as ±1 and absent words as 0."""
    products = [_sum_bit_products(segment, words, signatures) for segment in snapshot.segments]
    norms = SIGNATURE_BITS * np.sqrt(len(words) * snapshot.feature_counts).clip(min=1)
    scores: Scores = np.concatenate(products) / norms
    return scores


@kernel
def _sum_bit_products(segment: Segment, words: Integers, signatures: Signatures) -> Integers:
    slot_count = len(segment.feature_counts)
    # The extra item receives any slot of a damaged file that is out of range.
    sums = np.zeros(slot_count + 1, np.int32)
    for n, word in enumerate(words):
        position = np.searchsorted(segment.words, word)
        if position == len(segment.words) or segment.words[position] != word:
            continue
        signature = signatures[n]
        slots = segment.slots[segment.starts[position] : segment.starts[position + 1]]
        stored = segment.signatures[segment.starts[position] : segment.starts[position + 1]]
        for i in range(len(slots)):
            slot = min(np.uint64(slots[i]), np.uint64(slot_count))
            sums[slot] += SIGNATURE_BITS - 2 * count_ones(stored[i] ^ signature)
    return sums[:slot_count]
