"""The pyramid match kernel on sets of descriptors, with uniform bins (Grauman and Darrell 2007).

Level l divides each axis of the descriptors' bounding cube into 2^l intervals. Of its 2^(dl) bins
only the occupied ones are stored. Iˡ is the intersection of two sets' histograms at that level, and
κ weights them as `_numerics/pyramid.py` defines. A comparison takes time linear in the sets' sizes.

Uniform bins are uninformative in high dimensions, so longer descriptors are first projected on
their principal axes. `PyramidMatchCoder` is the same kernel with the bins of a vocabulary tree.
"""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted

from orderless._numerics.jit import kernel
from orderless._numerics.projection import project_rows
from orderless._numerics.pyramid import compute_level_weights
from orderless._numerics.sparse import SparseRows
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats, Integers, as_matrix, require_floats
from orderless._runtime.errors import DataError, SettingError
from orderless._runtime.parallel import map_rows
from orderless._runtime.parameters import check_choice, check_integer
from orderless.stages.features.local import LocalFeatures, as_descriptors, check_feature_list
from orderless.stages.kernels.intersection import normalise_similarities

type DescriptorSets = Iterable[LocalFeatures | NDArray[Any]]
type _SparseHistogram = tuple[NDArray[np.int64], Floats]
"""The keys of the occupied bins of all levels, and their weighted counts."""

_MAX_KEY_BITS = 62
_SAMPLE_SIZE = 100_000


class PyramidMatchKernel(TransformerMixin, BaseEstimator):
    """Compares sets of descriptors (arrays or `LocalFeatures`) with the training sets.

    Parameters
    ----------
    levels : int
        The finest level L.
    n_components : int
        Longer descriptors are projected to this dimension. `levels × n_components` is at most 62.
    normalise : bool
        Whether to divide by √(κ(X, X) κ(Y, Y)), which removes the bias towards larger sets.

    Attributes
    ----------
    axes_ : float32 array of shape (min(d, n_components), d)
        The axes of the projection.
    corner_ : float32 array of shape (min(d, n_components),)
        The minimum corner of the bounding cube. Points outside the cube go to its border bins.
    side_ : float
        The side length of the cube.

    Examples
    --------
    >>> kernel = PyramidMatchKernel(levels=2, normalise=False).fit([[[0], [3], [8]]])
    >>> kernel.transform([[[1], [5]]]).tolist()  # 1 matches 0 at level 2; 5 matches 8 at level 1
    [[1.5]]
    """

    bins_: NDArray[np.int64]
    starts_: Integers
    set_indices_: Integers
    counts_: Floats
    sizes_: Floats

    def __init__(self, levels: int = 4, n_components: int = 8, normalise: bool = True) -> None:
        self.levels = levels
        self.n_components = n_components
        self.normalise = normalise

    def fit(self, sets: DescriptorSets, labels: object = None) -> Self:
        """Learn the projection and the bins, and store the histogram of each set.

        Parameters
        ----------
        sets : iterable of LocalFeatures, or of arrays of shape (n, d)
            The training sets, which may differ in n.
        labels : object
            Ignored.

        Returns
        -------
        PyramidMatchKernel
            The kernel itself.
        """
        check_integer("levels", self.levels, min_value=0, max_value=24)
        check_integer("n_components", self.n_components, min_value=1)
        check_choice("normalise", self.normalise, (False, True))
        feature_list = _as_feature_list(sets)
        stride = sum(map(len, feature_list)) // _SAMPLE_SIZE + 1
        subsets = [LocalFeatures(features.descriptors[::stride]) for features in feature_list]
        sample = require_floats(as_descriptors(subsets), self)
        if not len(sample):
            raise DataError("fit requires at least 1 descriptor, but all sets are empty")
        self.axes_ = _compute_principal_axes(sample, self.n_components)
        if self.levels * len(self.axes_) > _MAX_KEY_BITS:
            raise SettingError(
                f"levels × n_components must be at most {_MAX_KEY_BITS}; "
                f"got {self.levels} × {len(self.axes_)}"
            )
        points = project_rows(sample, self.axes_)
        self.corner_ = points.min(axis=0)
        self.side_ = float(np.ptp(points, axis=0).max()) or 1.0
        self._build_inverted_index(list(map(self._compute_histogram, feature_list)))
        return self

    def fit_transform(  # type: ignore[override]
        self, X: DescriptorSets, y: object = None
    ) -> NDArray[np.float64]:
        """Fit the kernel, and compare the training sets with each other.

        Parameters
        ----------
        X : iterable of LocalFeatures, or of arrays of shape (n, d)
            The training sets. An iterator is consumed once.
        y : object
            Ignored.

        Returns
        -------
        float64 array of shape (n_sets, n_sets)
            The kernel matrix.
        """
        feature_list = _as_feature_list(X)
        return self.fit(feature_list).transform(feature_list)

    def keep(self, rows: NDArray[np.intp]) -> None:
        """Discard all stored sets except those at `rows`. The bins do not change.

        Parameters
        ----------
        rows : integer array of shape (n_retained,)
            Indices of stored sets.
        """
        shape = len(self.bins_), len(self.sizes_)
        inverted_index = csr_array((self.counts_, self.set_indices_, self.starts_), shape)
        retained = inverted_index[:, rows]
        self.starts_ = retained.indptr.astype(np.int32)
        self.set_indices_ = retained.indices.astype(np.int32)
        self.counts_ = retained.data
        self.sizes_ = self.sizes_[rows]

    def transform(self, sets: DescriptorSets) -> NDArray[np.float64]:
        """Compute the kernel between `sets` and the stored sets.

        Parameters
        ----------
        sets : iterable of LocalFeatures, or of arrays of shape (n, d)
            The sets to compare, which may differ in n.

        Returns
        -------
        float64 array of shape (n_sets, n_stored)
            The kernel matrix.
        """
        check_is_fitted(self)
        feature_list = _as_feature_list(sets)
        similarities = np.empty((len(feature_list), len(self.sizes_)))
        return map_rows(self._compare_batch, feature_list, similarities, max_size=32)

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _build_inverted_index(self, histograms: list[_SparseHistogram]) -> None:
        """Store, for each occupied bin, the indices of its sets and their weighted counts."""
        keys, counts = map(np.concatenate, zip(*histograms, strict=True))
        bin_counts = [len(set_keys) for set_keys, _ in histograms]
        set_indices = np.arange(len(histograms), dtype=np.int32).repeat(bin_counts)
        order = np.argsort(keys, kind="stable")
        self.bins_, starts = np.unique(keys[order], return_index=True)
        self.starts_ = np.append(starts, len(keys)).astype(np.int32)
        self.set_indices_ = set_indices[order]
        self.counts_ = counts[order]
        self.sizes_ = np.array([set_counts.sum() for _, set_counts in histograms], np.float32)

    def _compare_batch(self, batch: list[LocalFeatures]) -> Floats:
        """Return the rows of the kernel matrix for the sets in `batch`."""
        similarities = np.zeros((len(batch), len(self.sizes_)), np.float32)
        inverted_index = self.starts_, self.set_indices_, self.counts_
        for row, features in zip(similarities, batch, strict=True):
            keys, counts = self._compute_histogram(features)
            bin_indices = self.bins_.searchsorted(keys).clip(max=len(self.bins_) - 1)
            is_stored = self.bins_[bin_indices] == keys
            _add_intersections(bin_indices[is_stored], counts[is_stored], inverted_index, row)
        if not self.normalise:
            return similarities
        sizes = np.array([len(features) for features in batch], np.float32)
        return normalise_similarities(similarities, sizes, self.sizes_)

    def _compute_histogram(self, features: LocalFeatures) -> _SparseHistogram:
        axis_count, dimension = self.axes_.shape
        descriptors = require_floats(features.descriptors, self)
        points = project_rows(as_matrix("descriptors", descriptors, dimension), self.axes_)
        grid_size = 2**self.levels
        coordinates = (points - self.corner_) / self.side_ * grid_size
        finest_cells = coordinates.clip(0, grid_size - 1).astype(np.int64)
        keys = []
        counts = []
        for level, weight in enumerate(compute_level_weights(self.levels)):
            cells = finest_cells >> (self.levels - level)
            # A key packs the cell's coordinates below a leading 1 bit, which identifies the level.
            leading_bit = 1 << (level * axis_count)
            point_keys = (cells << (level * np.arange(axis_count))).sum(axis=1) + leading_bit
            level_keys, level_counts = np.unique(point_keys, return_counts=True)
            keys.append(level_keys)
            counts.append(level_counts.astype(np.float32) * weight)
        return np.concatenate(keys), np.concatenate(counts)


def _as_feature_list(sets: DescriptorSets) -> list[LocalFeatures]:
    if getattr(sets, "ndim", 0) == 2:
        raise SettingError(
            "PyramidMatchKernel compares sets of descriptors, not pooled vectors; "
            "for images, use recipe pmk"
        )
    return check_feature_list(
        item if isinstance(item, LocalFeatures) else LocalFeatures(item) for item in sets
    )


def _compute_principal_axes(sample: Floats, max_count: int) -> Floats:
    """Return the first `max_count` axes as rows, or the identity if `sample` has no more."""
    dimension = sample.shape[1]
    if dimension <= max_count:
        return np.eye(dimension, dtype=np.float32)
    with single_threaded_blas:
        eigenvectors = np.linalg.eigh(np.cov(sample.T, bias=True)).eigenvectors
    return np.ascontiguousarray(eigenvectors.T[::-1][:max_count], np.float32)


@kernel
def _add_intersections(
    bin_indices: NDArray[np.intp], counts: Floats, inverted_index: SparseRows, out: Floats
) -> None:
    """Add to `out` the intersection of one histogram with each stored histogram."""
    starts, set_indices, stored_counts = inverted_index
    for n in range(len(bin_indices)):
        for j in range(starts[bin_indices[n]], starts[bin_indices[n] + 1]):
            out[set_indices[j]] += min(counts[n], stored_counts[j])
