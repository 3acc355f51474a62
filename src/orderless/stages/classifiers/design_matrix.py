"""Products with the training vectors and a constant column, block by block on all threads."""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.gram import add_gram
from orderless._runtime.arrays import Floats
from orderless._runtime.parallel import map_each, open_progress_bar
from orderless.stages.classifiers.decisions import Scores
from orderless.stages.classifiers.targets import SampleWeights

_BLOCK_ROWS = 4096


class DesignMatrix:
    """The matrix X of `vectors` with a last column of `constant`, and row weights W."""

    def __init__(
        self, vectors: Floats, constant: float, sample_weight: SampleWeights | None = None
    ) -> None:
        self._vectors = vectors
        self._constant = constant
        self._weights = (np.ones(len(vectors)) if sample_weight is None else sample_weight)[:, None]
        self.row_scales = np.sqrt(self._weights)
        starts = range(0, len(vectors), _BLOCK_ROWS)
        self._blocks = [slice(start, start + _BLOCK_ROWS) for start in starts]

    def make_weighted_rows(self, rows: slice | NDArray[np.intp]) -> Floats:
        """Return `rows` of √W X, on which ordinary least squares is weighted least squares."""
        block = np.pad(self._vectors[rows], ((0, 0), (0, 1)), constant_values=self._constant)
        block *= self.row_scales[rows]
        return block

    def compute_gram(self) -> Scores:
        """Return XᵀWX, of which only the upper triangle is complete."""
        gram = np.zeros((self._vectors.shape[1] + 1,) * 2)
        with open_progress_bar("Training the classifier", len(self._vectors)) as advance:
            for rows in self._blocks:
                block = self.make_weighted_rows(rows)
                add_gram(block, gram)
                advance(len(block))
        return gram

    def multiply(self, coef: Scores) -> Scores:
        """Return X `coef`."""
        weights = coef[:-1].astype(np.float32)
        products = map_each(lambda rows: self._vectors[rows] @ weights, self._blocks)
        return np.asarray(np.concatenate(list(products), dtype=float) + self._constant * coef[-1])

    def correlate(self, targets: Scores) -> Scores:
        """Return XᵀW `targets`."""
        weighted = (self._weights * targets).astype(np.float32)
        products = map_each(lambda rows: weighted[rows].T @ self._vectors[rows], self._blocks)
        total = sum(products, np.zeros((targets.shape[1], self._vectors.shape[1])))
        return np.vstack([total.T, self._constant * weighted.sum(axis=0, dtype=float)])
