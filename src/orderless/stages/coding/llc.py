"""Locality-constrained linear coding, in its approximated form (Wang and others 2010).

The weights c on a descriptor's k nearest words B sum to 1 and minimise ‖x − cB‖² + β tr(C) ‖c‖²,
where C = (B − x)(B − x)ᵀ. So c is the solution of (C + β tr(C) I) c = 1, divided by its sum.
"""

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.nearest import pack_float_words
from orderless._numerics.panels import cache_per_array
from orderless._numerics.sparse import SparseRows, encode_in_batches
from orderless._numerics.tiles import WIDTH
from orderless._runtime.arrays import Descriptors, Floats, Integers
from orderless._runtime.parameters import check_integer, check_number
from orderless.stages.coding.coder import BaseCoder
from orderless.stages.coding.hard import check_words_are_points
from orderless.stages.protocols import VocabularySource

_get_packed_words = cache_per_array(pack_float_words)


class LLCCoder(BaseCoder):
    """Approximates each descriptor as an affine combination of its nearest words.

    Parameters
    ----------
    vocabulary : learner, FrozenEstimator, array of shape (n_words, d), or None
        The source of the words. None is `KMeansVocabulary()`.
    n_neighbours : int
        The number of nearest words, from 1 to 64.
    beta : float
        The weight of the L2 penalty, relative to the trace of the local covariance matrix.

    Examples
    --------
    >>> coder = LLCCoder([[0], [4], [9]], n_neighbours=2)
    >>> coder.fit_transform([[1]]).toarray().astype(float).round(2).tolist()
    [[0.75, 0.25, 0.0]]
    """

    def __init__(
        self, vocabulary: VocabularySource | None = None, n_neighbours: int = 5, beta: float = 1e-4
    ) -> None:
        self.vocabulary = vocabulary
        self.n_neighbours = n_neighbours
        self.beta = beta

    def _check_parameters(self, vocabulary: VocabularySource) -> None:
        check_words_are_points(vocabulary)
        check_integer("n_neighbours", self.n_neighbours, min_value=1, max_value=64)
        check_number("beta", self.beta, min_value=1e-6)

    def _compute_codes(self, descriptors: Descriptors) -> SparseRows:
        return encode_in_batches(self._encode_batch, descriptors)

    def _encode_batch(self, descriptors: Floats) -> SparseRows:
        neighbour_count = min(int(self.n_neighbours), len(self.words_))
        neighbours = _get_packed_words(self.words_).find_k_nearest(descriptors, neighbour_count)
        weights = _solve_weights(descriptors, self.words_, neighbours, float(self.beta))
        starts = np.arange(len(descriptors) + 1, dtype=np.int32) * np.int32(neighbour_count)
        return starts, neighbours.ravel(), weights.ravel()


@kernel
def _solve_weights(descriptors: Floats, words: Floats, neighbours: Integers, beta: float) -> Floats:
    """Return the weights c of each descriptor, in the shape (n, k) of `neighbours`."""
    k = neighbours.shape[1]
    dimension = words.shape[1]
    padded_dimension = (dimension + WIDTH - 1) // WIDTH * WIDTH
    weights = np.empty((len(descriptors), k), np.float32)
    system = np.empty((k, k + 1))  # The last column is the right-hand side.
    differences = np.zeros((k, padded_dimension), np.float32)
    for i in range(len(descriptors)):
        trace = 0.0
        for row in range(k):
            word = np.uint32(neighbours[i, row])
            for j in range(dimension):
                differences[row, j] = words[word, j] - descriptors[i, j]
            for column in range(row + 1):
                sums = tiles.make_tile(0, 1, WIDTH)
                for j in range(0, differences.shape[1], WIDTH):
                    row_tile = tiles.load_tile(differences, row, j, 1, WIDTH)
                    sums += row_tile * tiles.load_tile(differences, column, j, 1, WIDTH)
                system[row, column] = system[column, row] = tiles.reduce_sum(sums)
            trace += system[row, row]
        for row in range(k):
            system[row, row] += beta * trace if trace else 1
            system[row, k] = 1
        # Gauss–Jordan elimination. A positive definite matrix needs no row exchanges.
        for pivot in range(k):
            for row in range(k):
                factor = system[row, pivot] / system[pivot, pivot] if pivot != row else 0
                for j in range(pivot + 1, k + 1):
                    system[row, j] -= factor * system[pivot, j]
        weight_sum = 0.0
        for row in range(k):
            system[row, k] /= system[row, row]
            weight_sum += system[row, k]
        for row in range(k):
            weights[i, row] = system[row, k] / weight_sum
    return weights
