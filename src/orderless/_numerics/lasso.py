"""The lasso by coordinate descent: codes u that minimise ½‖x − uV‖² + α‖u‖₁.

With G = VVᵀ and c = Vx, the optimal value of one coordinate, with the others fixed, is

    uₐ = shrink(cₐ − Σ_{b ≠ a} Gₐ_b u_b, α) / Gₐₐ,    shrink(z, α) = sign(z) max(|z| − α, 0).

Few coordinates are non-zero at the optimum, so descent cycles through a small working set. Between
rounds, the full gradient g = c − uG shows which atoms violate the optimality condition |gₐ| ≤ α.
One descent is a chain of dependent steps, so each vector lane solves a different descriptor.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.panels import allocate_aligned, as_panels
from orderless._numerics.projection import multiply_panels
from orderless._numerics.sparse import SparseRows, encode_in_batches
from orderless._numerics.tiles import LANES, WIDTH
from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.errors import SettingError

MAX_ATOMS = 16384
"""The Gram matrix of this many atoms takes 1 GB."""

_TOLERANCE = 0.01
"""The optimality conditions hold to this fraction of α."""
_MAX_NEW_ATOMS = 6
"""The maximum number of atoms that enter a working set in one round."""
_INITIAL_EPOCHS = 8
"""The number of passes through the working sets in the first round. Each round adds two."""
_MAX_ROUNDS = 400
_INITIAL_CAPACITY = 31
"""Capacities are odd, so that the rows of `_WorkingSets.gram` do not cause cache conflicts."""
_BLOCK_SIZE = 16
"""The number of descriptors that are solved simultaneously."""
_ATOM_TILE_WIDTH = 4 * LANES
_LANE_INDICES = np.arange(_ATOM_TILE_WIDTH, dtype=np.float32).reshape(1, _ATOM_TILE_WIDTH)


class _WorkingSets(NamedTuple):
    """Row a of each matrix is slot a of the working sets, with a column for each descriptor."""

    atoms: Integers
    codes: Floats
    correlations: Floats
    """cₐ"""
    inverse_diagonal: Floats
    """1 / Gₐₐ, and 0 in an empty slot."""
    gram: Floats
    """Row a · capacity + b contains Gₐ_b, and 0 for b = a."""
    sizes: Integers


class Lasso:
    """A solver for `atoms` of shape (n_atoms, d)."""

    def __init__(self, atoms: Floats) -> None:
        if len(atoms) > MAX_ATOMS:
            raise SettingError(f"the lasso takes at most {MAX_ATOMS:,} words, not {len(atoms):,}")
        # The padding consists of zero atoms, which never enter a working set.
        padding = -len(atoms) % _ATOM_TILE_WIDTH
        atoms = np.pad(atoms, ((0, padding), (0, 0)))
        self._panels = as_panels(atoms, WIDTH)
        self._gram = allocate_aligned(len(atoms), len(atoms))
        multiply_panels(atoms, self._panels, self._gram)

    def compute_codes(self, descriptors: Floats, alpha: float) -> SparseRows:
        """Return the codes of `descriptors`, of shape (n, d), for the L1 penalty `alpha`."""
        return encode_in_batches(partial(self._solve_batch, np.float32(alpha)), descriptors)

    def _solve_batch(self, alpha: np.float32, descriptors: Floats) -> SparseRows:
        capacity = _INITIAL_CAPACITY
        while True:
            starts = np.zeros(len(descriptors) + 1, np.int32)
            atoms = np.empty(len(descriptors) * capacity, np.int32)
            codes = np.empty(len(descriptors) * capacity, np.float32)
            sets = _allocate_working_sets(capacity)
            nonzero_count = _solve_lasso(
                descriptors, self._panels, self._gram, alpha, sets, (starts, atoms, codes)
            )
            if nonzero_count >= 0:
                return starts, atoms[:nonzero_count], codes[:nonzero_count]
            capacity = 2 * capacity + 1


def _allocate_working_sets(capacity: int) -> _WorkingSets:
    def allocate_zeros(row_count: int) -> Floats:
        array = allocate_aligned(row_count, _BLOCK_SIZE)
        array.fill(0)
        return array

    return _WorkingSets(
        atoms=np.zeros((capacity, _BLOCK_SIZE), np.int32),
        codes=allocate_zeros(capacity),
        correlations=allocate_zeros(capacity),
        inverse_diagonal=allocate_zeros(capacity),
        gram=allocate_zeros(capacity * capacity),
        sizes=np.zeros(_BLOCK_SIZE, np.int32),
    )


@kernel
def _solve_lasso(
    descriptors: Floats,
    panels: Floats,
    gram: Floats,
    alpha: np.float32,
    sets: _WorkingSets,
    out: SparseRows,
) -> int:
    """Fill `out` and return its number of values, or −1 if a working set exceeds its capacity."""
    starts, atoms, codes = out
    block = np.zeros((_BLOCK_SIZE, descriptors.shape[1]), np.float32)
    correlations = np.empty((_BLOCK_SIZE, len(gram)), np.float32)
    gradient = np.empty((1, len(gram)), np.float32)
    candidates = np.empty((1, _ATOM_TILE_WIDTH), np.float32)
    is_active = np.empty((1, _BLOCK_SIZE), np.float32)
    nonzero_count = 0
    for start in range(0, len(descriptors), _BLOCK_SIZE):
        lane_count = min(_BLOCK_SIZE, len(descriptors) - start)
        for lane in range(_BLOCK_SIZE):
            is_active[0, lane] = lane < lane_count
            sets.sizes[lane] = 0
            for k in range(block.shape[1]):
                block[lane, k] = descriptors[start + min(lane, lane_count - 1), k]
        multiply_panels(block, panels, correlations)
        for round_index in range(_MAX_ROUNDS):
            max_size = 0
            for lane in range(lane_count):
                if is_active[0, lane]:
                    _remove_zero_codes(sets, lane)
                    if sets.sizes[lane] + _MAX_NEW_ATOMS > len(sets.atoms):
                        return -1
                    is_active[0, lane] = _extend_working_set(
                        sets, lane, correlations, gram, alpha, gradient, candidates
                    )
                    max_size = max(max_size, sets.sizes[lane]) if is_active[0, lane] else max_size
            if max_size == 0:
                break
            epoch_count = _INITIAL_EPOCHS + 2 * round_index
            _run_coordinate_descent(sets, max_size, is_active, alpha, epoch_count)
        for lane in range(lane_count):
            _remove_zero_codes(sets, lane)
            starts[start + lane + 1] = nonzero_count + sets.sizes[lane]
            for a in range(sets.sizes[lane]):
                atoms[nonzero_count] = sets.atoms[a, lane]
                codes[nonzero_count] = sets.codes[a, lane]
                sets.codes[a, lane] = 0
                sets.inverse_diagonal[a, lane] = 0
                nonzero_count += 1
    return nonzero_count


@inlined
def _run_coordinate_descent(
    sets: _WorkingSets, max_size: int, is_active: Floats, alpha: np.float32, epoch_count: int
) -> None:
    """Update the first `max_size` codes of each active lane `epoch_count` times."""
    capacity = len(sets.atoms)
    active_mask = tiles.load_tile(is_active, 0, 0, 1, _BLOCK_SIZE)
    for _ in range(epoch_count):
        for a in range(max_size):
            z = tiles.load_tile(sets.correlations, a, 0, 1, _BLOCK_SIZE)
            for b in range(max_size):
                gram_entry = tiles.load_tile(sets.gram, a * capacity + b, 0, 1, _BLOCK_SIZE)
                z -= gram_entry * tiles.load_tile(sets.codes, b, 0, 1, _BLOCK_SIZE)
            thresholded = z - max(min(z, alpha), -alpha)
            new_codes = thresholded * tiles.load_tile(sets.inverse_diagonal, a, 0, 1, _BLOCK_SIZE)
            old_codes = tiles.load_tile(sets.codes, a, 0, 1, _BLOCK_SIZE)
            tiles.store_tile(
                sets.codes, a, 0, tiles.select_where_less(0, active_mask, new_codes, old_codes)
            )


@inlined
def _remove_zero_codes(sets: _WorkingSets, lane: int) -> None:
    """Replace each atom whose code is zero with the last atom of the working set."""
    capacity = len(sets.atoms)
    size = sets.sizes[lane]
    for a in range(size - 1, -1, -1):
        if sets.codes[a, lane] == 0:
            size -= 1
            sets.atoms[a, lane] = sets.atoms[size, lane]
            sets.codes[a, lane] = sets.codes[size, lane]
            sets.correlations[a, lane] = sets.correlations[size, lane]
            sets.inverse_diagonal[a, lane] = sets.inverse_diagonal[size, lane]
            sets.codes[size, lane] = 0
            sets.inverse_diagonal[size, lane] = 0
            for b in range(size):
                _set_gram_entry(sets, lane, a, b, sets.gram[size * capacity + b, lane])
            _set_gram_entry(sets, lane, a, a, 0)
    sets.sizes[lane] = size


@inlined
def _set_gram_entry(sets: _WorkingSets, lane: int, a: int, b: int, value: float) -> None:
    capacity = len(sets.atoms)
    sets.gram[a * capacity + b, lane] = value
    sets.gram[b * capacity + a, lane] = value


@inlined
def _extend_working_set(
    sets: _WorkingSets,
    lane: int,
    correlations: Floats,
    gram: Floats,
    alpha: np.float32,
    gradient: Floats,
    candidates: Floats,
) -> bool:
    """Add the atoms that violate |gₐ| ≤ α most, and return whether the code is still suboptimal.

    `gradient` and `candidates` are scratch buffers.
    """
    size = sets.sizes[lane]
    for j in range(0, len(gram), _ATOM_TILE_WIDTH):
        g = tiles.load_tile(correlations, lane, j, 1, _ATOM_TILE_WIDTH)
        for a in range(size):
            code = tiles.load_tile(sets.codes, a, lane, 1, 1)
            g -= code * tiles.load_tile(gram, sets.atoms[a, lane], j, 1, _ATOM_TILE_WIDTH)
        tiles.store_tile(gradient, 0, j, g)

    # Within the working set, optimality requires gₐ = α sign(uₐ).
    is_suboptimal = False
    for a in range(size):
        expected_gradient = alpha if sets.codes[a, lane] > 0 else -alpha
        violation = abs(gradient[0, sets.atoms[a, lane]] - expected_gradient)
        is_suboptimal |= violation > _TOLERANCE * alpha
        gradient[0, sets.atoms[a, lane]] = 0

    # Outside it, the candidates are the atoms with the maximum |g| in each column of the tiles.
    maxima = tiles.make_tile(0, 1, _ATOM_TILE_WIDTH)
    argmax = tiles.make_tile(0, 1, _ATOM_TILE_WIDTH)
    for j in range(0, len(gram), _ATOM_TILE_WIDTH):
        magnitudes = abs(tiles.load_tile(gradient, 0, j, 1, _ATOM_TILE_WIDTH))
        atom_indices = tiles.load_tile(_LANE_INDICES, 0, 0, 1, _ATOM_TILE_WIDTH) + j
        argmax = tiles.select_where_less(maxima, magnitudes, atom_indices, argmax)
        maxima = max(magnitudes, maxima)
    tiles.store_tile(candidates, 0, 0, argmax)

    for _ in range(_MAX_NEW_ATOMS):
        max_magnitude = -tiles.reduce_sum(tiles.reduce_row_min(0 - maxima))
        if not max_magnitude > (1 + _TOLERANCE) * alpha:
            break
        column = trailing_zeros(tiles.mask_less_equal(0 - maxima, -max_magnitude))
        atom = int(candidates[0, column])
        maxima = tiles.select_where_less(abs(argmax - atom), 0.5, 0, maxima)
        sets.atoms[size, lane] = atom
        sets.correlations[size, lane] = correlations[lane, atom]
        sets.inverse_diagonal[size, lane] = 1 / gram[atom, atom]
        for b in range(size):
            _set_gram_entry(sets, lane, size, b, gram[sets.atoms[b, lane], atom])
        _set_gram_entry(sets, lane, size, size, 0)
        size += 1
        is_suboptimal = True
    sets.sizes[lane] = size
    return is_suboptimal
