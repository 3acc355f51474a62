"""Initial words for k-means, by greedy k-means++ (Arthur and Vassilvitskii 2007).

For each new word, several candidates are sampled with probability proportional to their squared
distance from the nearest selected word. The candidate that minimises the potential, which is the
sum of those squared distances, is selected.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.panels import allocate_aligned, as_panels, multiply_panel
from orderless._numerics.tiles import ROWS, WIDTH
from orderless._runtime.arrays import Floats

_CANDIDATE_COUNT = 6
_WORDS_PER_KERNEL_CALL = 64
"""Python handles an interrupt only between kernel calls."""


def seed_words(descriptors: Floats, n_words: int, rng: np.random.Generator) -> Floats:
    """Return the `n_words` rows of `descriptors` that greedy k-means++ selects."""
    points = descriptors - descriptors.mean(axis=0)
    panels = as_panels(points, WIDTH)
    # Both are 0 after the last point, so the padding is never sampled and adds no potential.
    squared_norms, min_distances = np.zeros((2, len(panels), WIDTH), np.float32)
    squared_norms.flat[: len(points)] = np.square(points).sum(axis=1)
    min_distances.flat[: len(points)] = 4 * squared_norms.max()
    scratch = allocate_aligned(len(panels) * ROWS, WIDTH)
    seed_indices = np.empty(n_words, np.intp)
    for start in range(0, n_words, _WORDS_PER_KERNEL_CALL):
        out = seed_indices[start : start + _WORDS_PER_KERNEL_CALL]
        uniforms = rng.random((len(out), _CANDIDATE_COUNT))
        _select_seeds(points, panels, squared_norms, min_distances, scratch, uniforms, out)
    return descriptors[seed_indices]


@kernel
def _select_seeds(
    points: Floats,
    panels: Floats,
    squared_norms: Floats,
    min_distances: Floats,
    scratch: Floats,
    uniforms: NDArray[np.float64],
    out: NDArray[np.intp],
) -> None:
    """Fill `out` with point indices, and update the squared distances in `min_distances`.

    Row `panel * ROWS + i` of `scratch` holds that panel's distances if candidate i is selected.
    """
    candidate_indices = np.zeros(ROWS, np.intp)
    candidates = np.zeros((ROWS, points.shape[1]), np.float32)
    candidate_squared_norms = np.zeros((ROWS, 1), np.float32)
    potentials = np.zeros((ROWS, WIDTH), np.float32)
    for word in range(len(out)):
        for i in range(_CANDIDATE_COUNT):
            index = min(_sample_index(min_distances, uniforms[word, i]), len(points) - 1)
            candidate_indices[i] = index
            candidate_squared_norms[i, 0] = squared_norms[index // WIDTH, index % WIDTH]
            for k in range(points.shape[1]):
                candidates[i, k] = points[index, k]
        potential_tile = tiles.make_tile(0, ROWS, WIDTH)
        for panel in range(len(panels)):
            dot_products = multiply_panel(candidates, 0, panels[panel])
            distances = tiles.load_tile(squared_norms, panel, 0, 1, WIDTH) - 2 * dot_products
            distances = max(distances + tiles.load_tile(candidate_squared_norms, 0, 0, ROWS, 1), 0)
            new_min_distances = min(distances, tiles.load_tile(min_distances, panel, 0, 1, WIDTH))
            tiles.store_tile(scratch, panel * ROWS, 0, new_min_distances)
            potential_tile += new_min_distances
        tiles.store_tile(potentials, 0, 0, potential_tile)
        best_candidate = 0
        for i in range(1, _CANDIDATE_COUNT):
            if _sum_row(potentials, i) < _sum_row(potentials, best_candidate):
                best_candidate = i
        out[word] = candidate_indices[best_candidate]
        for panel in range(len(panels)):
            best_distances = tiles.load_tile(scratch, panel * ROWS + best_candidate, 0, 1, WIDTH)
            tiles.store_tile(min_distances, panel, 0, best_distances)


@kernel
def _sample_index(weights: Floats, uniform: float) -> int:
    """Return the flat index where the cumulative sum of `weights` exceeds `uniform` × the total."""
    remainder = 0.0
    for row in range(len(weights)):
        remainder += uniform * _sum_row(weights, row)
    row = 0
    while row < len(weights) - 1 and remainder >= _sum_row(weights, row):
        remainder -= _sum_row(weights, row)
        row += 1
    column = 0
    while column < WIDTH - 1 and remainder >= weights[row, column]:
        remainder -= weights[row, column]
        column += 1
    return row * WIDTH + column


@inlined
def _sum_row(matrix: Floats, row: int) -> float:
    return float(tiles.reduce_sum(tiles.load_tile(matrix, row, 0, 1, WIDTH)))
