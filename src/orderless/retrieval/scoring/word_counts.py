"""Scoring by word counts alone (Sivic and Zisserman 2003; Nistér and Stewénius 2006).

An image is a vector with an entry for each word: 1 if it occurs (binary), its count (tf), or its
count times its idf. Vectors are L1-normalised, and the score Σ min(q, d) equals 1 − ½‖q − d‖₁.
"""

import numpy as np
from scipy.sparse import coo_array

from orderless._runtime.arrays import Integers
from orderless.retrieval.scoring.inverted_file import Scores, Snapshot, WordVectors
from orderless.stages.pooling.weighting import compute_idf

WEIGHTINGS = "binary", "tf", "tf-idf"


def compute_word_count_scores(snapshot: Snapshot, query_words: Integers, weighting: str) -> Scores:
    """Return each slot's score for a query that has one of `query_words` for each feature."""
    if weighting not in snapshot.word_vector_cache:
        snapshot.word_vector_cache[weighting] = _build_word_vectors(snapshot, weighting)
    matrix, word_weights = snapshot.word_vector_cache[weighting]
    unique_words, counts = np.unique(query_words, return_counts=True)
    query = word_weights[unique_words] * (1 if weighting == "binary" else counts)
    normalised_query = query / (query.sum() or 1)
    columns = matrix[:, unique_words]
    columns.data = np.minimum(columns.data, normalised_query.repeat(np.diff(columns.indptr)))
    scores: Scores = columns @ np.ones(len(unique_words))
    return scores


def _build_word_vectors(snapshot: Snapshot, weighting: str) -> WordVectors:
    assert snapshot.quantiser
    node_count = len(snapshot.quantiser.centres)
    segments = zip(snapshot.slot_offsets, snapshot.segments, strict=True)
    slots = np.concatenate([segment.slots + np.int32(offset) for offset, segment in segments])
    words = np.concatenate([segment.expand_words() for segment in snapshot.segments])
    is_live = snapshot.is_live[slots]
    coordinates = slots[is_live], words[is_live]
    shape = len(snapshot.feature_counts), node_count
    matrix = coo_array((np.ones(is_live.sum()), coordinates), shape).tocsc()
    document_frequencies = np.diff(matrix.indptr)
    word_weights = np.ones(node_count)
    if weighting == "binary":
        matrix.data[:] = 1
    elif weighting == "tf-idf":
        word_weights *= compute_idf(document_frequencies, int(snapshot.is_live.sum()))
    matrix.data *= word_weights.repeat(document_frequencies)
    row_sums = matrix @ np.ones(node_count)
    matrix.data /= row_sums.clip(min=1e-300)[matrix.indices]
    return WordVectors(matrix, word_weights)
