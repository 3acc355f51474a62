"""Descriptors → words of a tree, and 64-bit signatures (Hamming embedding; Jégou and others 2008).

A word is a leaf's node number. Bit b of a signature is 1 if the descriptor minus the word's centre
has a projection ≤ 0 on the b-th of 64 random orthogonal axes. A binary descriptor's signature is 64
evenly spaced bits of the descriptor.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.distances import as_rows
from orderless._numerics.jit import kernel
from orderless._numerics.panels import cache_per_array
from orderless._numerics.projection import project_rows
from orderless._numerics.tiles import WIDTH
from orderless._runtime.arrays import Descriptors, Floats, Integers, describe_descriptor_type
from orderless._runtime.errors import ImageError
from orderless._runtime.parallel import get_thread_count, map_batches
from orderless.retrieval.scoring.beam_search import find_nearest_leaves
from orderless.stages.vocabulary.tree import VocabularyTree, build_tree, is_tree

type Signatures = NDArray[np.uint64]

SIGNATURE_BITS = 64
NORM_SAMPLE_SIZE = 64
"""The number of rows from which the norm of descriptors or centres is estimated."""

_MAX_NORM_RATIO = 16
_MIN_ROWS_FOR_NORM_CHECK = 8
_MIN_PARALLEL_ASSIGNMENTS = 3000


class Quantiser(NamedTuple):
    """A vocabulary tree and its Hamming embedding. The order of the fields is the stored one."""

    centres: Descriptors
    first_child: Integers
    leaves: Integers
    axes: Floats
    """Shape (64, d); for binary descriptors (0, d)."""
    projected_centres: Floats
    """Shape (len(centres), len(axes))."""

    @classmethod
    def from_tree(cls, tree: VocabularyTree) -> Self:
        node_count, dimension = tree.centres_.shape
        rng = np.random.default_rng(0)
        axes = np.empty((0, dimension))
        while tree.centres_.dtype != np.uint8 and len(axes) < SIGNATURE_BITS:
            basis, _ = np.linalg.qr(rng.normal(size=(dimension, min(dimension, SIGNATURE_BITS))))
            axes = np.vstack([axes, basis.T])[:SIGNATURE_BITS]
        float32_axes = axes.astype(np.float32)
        projected_centres = np.empty((node_count, 0), np.float32)
        if len(axes):
            projected_centres = np.ascontiguousarray(project_rows(tree.centres_, float32_axes))
        return cls(tree.centres_, tree.first_child_, tree.leaves_, float32_axes, projected_centres)

    def to_tree(self) -> VocabularyTree:
        return build_tree(self.centres.copy(), self.first_child.copy(), self.leaves.copy())

    def is_valid(self) -> bool:
        """Return whether kernels can read the arrays without going out of bounds."""
        axis_count = 0 if self.centres.dtype == np.uint8 else SIGNATURE_BITS
        return (
            self.centres.ndim == 2
            and self.centres.dtype in (np.float32, np.uint8)
            and self.axes.dtype == self.projected_centres.dtype == np.float32
            and self.projected_centres.shape == (len(self.centres), axis_count)
            and self.axes.shape == (axis_count, self.centres.shape[1])
            and is_tree(self.first_child, len(self.centres))
        )

    def check_descriptors(self, descriptors: Descriptors) -> None:
        """Raise `ImageError` if `descriptors` differ from the words in dtype, length or scale."""
        expected_type = describe_descriptor_type(self.centres)
        actual_type = describe_descriptor_type(descriptors)
        if actual_type != expected_type:
            cause = f"descriptors have {actual_type}, but the index's have {expected_type}"
            raise ImageError("features", cause)
        if not len(self.axes) or min(len(descriptors), len(self.leaves)) < _MIN_ROWS_FOR_NORM_CHECK:
            return
        word_norm = _get_word_norm(self.centres)
        norm = _compute_rms_norm(descriptors[:NORM_SAMPLE_SIZE])
        if norm and word_norm and not 1 / _MAX_NORM_RATIO < norm / word_norm < _MAX_NORM_RATIO:
            cause = f"descriptors have norm {norm:.3g}, but the index's words have {word_norm:.3g}"
            raise ImageError("features", cause)

    def assign_words(
        self, descriptors: Descriptors, assignments: int
    ) -> tuple[Integers, Signatures]:
        """Return words and signatures, both of shape (len(descriptors), assignments).

        A descriptor's words are sorted by distance, and padded with −1.
        """
        assign_batch = partial(self._assign_batch, assignments=assignments)
        if len(descriptors) < _MIN_PARALLEL_ASSIGNMENTS // assignments:
            return assign_batch(descriptors)
        batch_size = math.ceil(len(descriptors) / get_thread_count())
        batches = map_batches(assign_batch, descriptors, min_size=batch_size, max_size=batch_size)
        words, signatures = map(np.concatenate, zip(*batches, strict=True))
        return words, signatures

    def _assign_batch(
        self, descriptors: Descriptors, assignments: int
    ) -> tuple[Integers, Signatures]:
        centres = as_rows(self.centres)
        words = find_nearest_leaves(centres, self.first_child, as_rows(descriptors), assignments)
        if len(self.axes):
            projections = np.ascontiguousarray(project_rows(descriptors, self.axes))
            return words, _compute_signatures(projections, self.projected_centres, words)
        bits = np.unpackbits(descriptors, axis=1)
        bit_indices = np.arange(SIGNATURE_BITS) * bits.shape[1] // SIGNATURE_BITS
        signature_bits = np.ascontiguousarray(bits[:, bit_indices])
        signatures = np.packbits(signature_bits, axis=1).view(np.uint64)
        return words, signatures.repeat(assignments, axis=1)


def _compute_rms_norm(rows: Floats) -> float:
    return math.sqrt(np.square(rows, dtype=float).sum() / len(rows))


_get_word_norm = cache_per_array(lambda centres: _compute_rms_norm(centres[-NORM_SAMPLE_SIZE:]))


@kernel
def _compute_signatures(
    projections: Floats, projected_centres: Floats, words: Integers
) -> Signatures:
    signatures = np.zeros(words.shape, np.uint64)
    for i in range(len(words)):
        for k in range(words.shape[1]):
            for bit in range(0, SIGNATURE_BITS, WIDTH):
                centre = tiles.load_tile(projected_centres, max(words[i, k], 0), bit, 1, WIDTH)
                residual = tiles.load_tile(projections, i, bit, 1, WIDTH) - centre
                signatures[i, k] |= np.uint64(tiles.mask_less_equal(residual, 0) << bit)
    return signatures
