"""A sparse dictionary: atoms V that minimise Σ ½‖x − uV‖² + α‖u‖₁, with ‖vₖ‖ ≤ 1.

Online learning (Mairal, Bach, Ponce and Sapiro 2010). Each batch is coded by the lasso and added to
A = Σ uᵀu and B = Σ uᵀx, in which earlier batches decay. Block coordinate descent then updates each
atom in sequence:

    vₖ ← vₖ + (Bₖ − AₖV) / Aₖₖ,  projected onto the unit ball.
"""

import math

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.lasso import MAX_ATOMS, Lasso
from orderless._numerics.sparse import SparseRows
from orderless._runtime.arrays import Floats, require_floats
from orderless._runtime.parallel import open_progress_bar
from orderless._runtime.parameters import check_integer, check_number
from orderless.stages.protocols import DescriptorInput
from orderless.stages.vocabulary.base import BaseVocabulary
from orderless.stages.vocabulary.sampling import shuffle_descriptors

_BATCH_SIZE_PER_WORD = 3
_MIN_BATCH_SIZE = 1024
_TILE_WIDTH = 4 * tiles.LANES
_DECAY_EXPONENT = 8
"""Step t multiplies A and B by (1 − 1/t) to this power, to discount the codes of early atoms."""


class SparseDictionary(BaseVocabulary):
    """Learns atoms whose sparse combinations approximate the descriptors.

    This is the dictionary of Yang, Yu, Gong and Huang (2009).

    Parameters
    ----------
    n_words : int
        The number of atoms.
    alpha : float
        The weight of the L1 penalty. The default suits descriptors of unit length.
    n_steps : int
        The number of batches. Each has 3 descriptors per word, and at least 1,024.
    random_state : int or None
        The seed of the initial atoms and the batches.

    Attributes
    ----------
    words_ : float32 array of shape (n_words, d)
        The atoms, of length at most 1.
    """

    def __init__(
        self,
        n_words: int = 1024,
        alpha: float = 0.15,
        n_steps: int = 60,
        random_state: int | None = 0,
    ) -> None:
        self.n_words = n_words
        self.alpha = alpha
        self.n_steps = n_steps
        self.random_state = random_state

    def _learn_words(self, descriptors: DescriptorInput, rng: np.random.Generator) -> None:
        check_integer("n_words", self.n_words, min_value=1, max_value=MAX_ATOMS)
        check_number("alpha", self.alpha)
        check_integer("n_steps", self.n_steps, min_value=1)
        points = require_floats(shuffle_descriptors(descriptors, self.n_words, rng), self)
        batch_size = max(_MIN_BATCH_SIZE, _BATCH_SIZE_PER_WORD * self.n_words)
        batches = np.array_split(points, max(1, len(points) // batch_size))
        atoms = _normalise_rows(points[-self.n_words :])
        code_products = np.zeros((self.n_words, self.n_words), np.float32)
        data_products = np.zeros_like(atoms)
        with open_progress_bar("Learning words", self.n_steps) as advance:
            for step in range(self.n_steps):
                batch = batches[step % len(batches)]
                codes = Lasso(atoms).compute_codes(batch, self.alpha)
                decay = np.float32((step / (step + 1)) ** _DECAY_EXPONENT)
                _accumulate_products(batch, codes, decay, code_products, data_products)
                _update_atoms(code_products, data_products, atoms)
                unused_atoms = np.flatnonzero(code_products.diagonal() == 0)
                replacement_indices = rng.integers(len(points), size=len(unused_atoms))
                atoms[unused_atoms] = _normalise_rows(points[replacement_indices])
                advance(1)
        self.words_ = atoms


def _normalise_rows(rows: Floats) -> Floats:
    """Return `rows` scaled to unit length. Rows of zeros are unchanged."""
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(norms > 0, norms, 1), np.float32)


@kernel
def _accumulate_products(
    batch: Floats,
    codes: SparseRows,
    decay: np.float32,
    code_products: Floats,
    data_products: Floats,
) -> None:
    """Update A ← decay · A + uᵀu and B ← decay · B + uᵀx in place."""
    starts, atom_indices, weights = codes
    for products in code_products, data_products:
        for i in range(len(products)):
            for k in range(products.shape[1]):
                # Flush small values to zero before they decay into slow subnormal numbers.
                products[i, k] = products[i, k] * decay if abs(products[i, k]) > 1e-20 else 0
    for i in range(len(batch)):
        for j in range(starts[i], starts[i + 1]):
            atom = atom_indices[j]
            weight = weights[j]
            for k in range(starts[i], starts[i + 1]):
                code_products[atom, atom_indices[k]] += weight * weights[k]
            for k in range(batch.shape[1]):
                data_products[atom, k] += weight * batch[i, k]


@kernel
def _update_atoms(code_products: Floats, data_products: Floats, atoms: Floats) -> None:
    """Apply one pass of block coordinate descent to `atoms`, in place."""
    n_atoms, dimension = atoms.shape
    tiled_width = dimension - dimension % _TILE_WIDTH
    residual = np.empty((1, dimension), np.float32)
    for i in range(n_atoms):
        if code_products[i, i] == 0:
            continue
        for k in range(0, tiled_width, _TILE_WIDTH):
            residual_tile = tiles.load_tile(data_products, i, k, 1, _TILE_WIDTH)
            for j in range(n_atoms):
                coefficient = tiles.load_tile(code_products, i, j, 1, 1)
                residual_tile -= coefficient * tiles.load_tile(atoms, j, k, 1, _TILE_WIDTH)
            tiles.store_tile(residual, 0, k, residual_tile)
        for k in range(tiled_width, dimension):
            residual[0, k] = data_products[i, k]
        for j in range(n_atoms if tiled_width < dimension else 0):
            for k in range(tiled_width, dimension):
                residual[0, k] -= code_products[i, j] * atoms[j, k]
        squared_norm = 0.0
        for k in range(dimension):
            atoms[i, k] += residual[0, k] / code_products[i, i]
            squared_norm += atoms[i, k] ** 2
        for k in range(dimension):
            atoms[i, k] /= max(1, math.sqrt(squared_norm))
