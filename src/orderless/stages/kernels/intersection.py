"""The histogram intersection kernel, κ(a, b) = Σ min(aₖ, bₖ).

Pyramid histograms are sparse, and a zero in `a` contributes nothing. Only the non-zero values of
`a` are therefore visited, and each is compared with a tile of stored vectors.
"""

from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.panels import as_panels, cache_per_array
from orderless._numerics.sparse import to_sparse_rows
from orderless._runtime.arrays import Floats, as_histograms, check_feature_count
from orderless._runtime.errors import DataError
from orderless._runtime.parallel import map_rows
from orderless._runtime.parameters import check_choice

_PANEL_WIDTH = 4 * tiles.WIDTH
_get_panels = cache_per_array(partial(as_panels, width=_PANEL_WIDTH))
_get_row_sums: Callable[[Floats], Floats] = cache_per_array(lambda vectors: vectors.sum(axis=1))


class IntersectionKernel(TransformerMixin, BaseEstimator):
    """Compares histograms with the training histograms, as input for `SVC(kernel="precomputed")`.

    Parameters
    ----------
    normalise : bool
        Whether to divide by √(κ(a, a) κ(b, b)), which removes the bias towards larger sums.

    Attributes
    ----------
    vectors_ : float32 array of shape (n_stored, length)
        The stored histograms.

    Examples
    --------
    >>> IntersectionKernel().fit([[3, 0, 1], [1, 2, 0]]).transform([[2, 1, 1]]).tolist()
    [[3.0, 2.0]]
    """

    def __init__(self, normalise: bool = False) -> None:
        self.normalise = normalise

    @property
    def n_features_in_(self) -> int:
        """The length of the stored histograms."""
        return int(self.vectors_.shape[1])

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Store the training histograms.

        Parameters
        ----------
        X : array of shape (n_stored, length)
            Non-negative vectors.
        y : object
            Ignored.

        Returns
        -------
        IntersectionKernel
            The kernel itself.
        """
        check_choice("normalise", self.normalise, (False, True))
        vectors = as_histograms(X)
        if not len(vectors):
            raise DataError(f"fit requires at least 1 vector; got shape {vectors.shape}")
        # The caches are keyed by identity, and `X` may have been modified since an earlier fit.
        self.vectors_ = vectors.view()
        return self

    def keep(self, rows: NDArray[np.intp]) -> None:
        """Discard all stored histograms except those at `rows`.

        Parameters
        ----------
        rows : integer array of shape (n_retained,)
            Indices into `vectors_`.
        """
        self.vectors_ = self.vectors_[rows]

    def transform(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute the kernel between `X` and the stored histograms.

        Parameters
        ----------
        X : array of shape (n, length)
            Non-negative vectors.

        Returns
        -------
        float64 array of shape (n, n_stored)
            The kernel matrix.
        """
        check_is_fitted(self)
        vectors = as_histograms(X)
        check_feature_count(self, vectors, self.n_features_in_)
        similarities = np.empty((len(vectors), len(self.vectors_)))
        return map_rows(self._compare_batch, vectors, similarities, min_size=32, max_size=128)

    def terms(self, vector: Floats, weights: NDArray[np.float64]) -> Floats:
        """Decompose `transform([vector]) @ weights` into one term for each value of `vector`.

        Parameters
        ----------
        vector : float32 array of shape (length,)
            A histogram.
        weights : float64 array of shape (n_stored,)
            One coefficient for each stored histogram.

        Returns
        -------
        float32 array of shape (length,)
            The terms, whose sum is that product.
        """
        if self.normalise:
            weight_row = weights[None].astype(np.float32)
            stored_sums = _get_row_sums(self.vectors_)
            weight_row = normalise_similarities(weight_row, vector.sum(keepdims=True), stored_sums)
            weights = weight_row[0].astype(float)
        terms = np.zeros_like(vector)
        nonzero = np.flatnonzero(vector)
        terms[nonzero] = weights @ np.minimum(self.vectors_[:, nonzero], vector[nonzero])
        return terms

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.positive_only = True
        return tags

    def _compare_batch(self, vectors: Floats) -> Floats:
        """Return the rows of the kernel matrix for `vectors`."""
        panels = _get_panels(self.vectors_)
        padded_similarities = np.empty((len(vectors), len(panels) * _PANEL_WIDTH), np.float32)
        _compute_intersections(vectors, panels, padded_similarities)
        similarities = padded_similarities[:, : len(self.vectors_)]
        if not self.normalise:
            return similarities
        stored_sums = _get_row_sums(self.vectors_)
        return normalise_similarities(similarities, vectors.sum(axis=1), stored_sums)


def normalise_similarities(similarities: Floats, row_sums: Floats, column_sums: Floats) -> Floats:
    """Return κ(a, b) / √(κ(a, a) κ(b, b)), or 0 where a or b is empty.

    `row_sums` has each κ(a, a), and `column_sums` each κ(b, b).
    """
    divisors = np.outer(np.sqrt(row_sums), np.sqrt(column_sums))
    return np.asarray(similarities / np.where(divisors > 0, divisors, 1), np.float32)


@kernel
def _compute_intersections(vectors: Floats, panels: Floats, out: Floats) -> None:
    """Set `out[i, j]` to the intersection of `vectors[i]` with vector j of `panels`."""
    starts, bins, flat_values = to_sparse_rows(vectors)
    values = flat_values.reshape(-1, 1)
    for p in range(len(panels)):
        panel = panels[p]
        for i in range(len(vectors)):
            sums = tiles.make_tile(0, 1, _PANEL_WIDTH)
            for j in range(starts[i], starts[i + 1]):
                value = tiles.load_tile(values, j, 0, 1, 1)
                sums += min(value, tiles.load_tile(panel, bins[j], 0, 1, _PANEL_WIDTH))
            tiles.store_tile(out, i, p * _PANEL_WIDTH, sums)
