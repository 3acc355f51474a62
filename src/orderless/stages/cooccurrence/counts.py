"""The number of significant coefficients in a group, and the binned prior q̂ of that count.

Bin b of B starts at the count max(b, (s + 1)(b/B)²). Maps are sparse, so low counts get the narrow
bins. A group with fewer than B possible counts has one bin for each, and the other bins are empty.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from orderless._numerics.jit import kernel
from orderless._runtime.arrays import Integers

type Doubles = NDArray[np.float64]
type Counts = NDArray[np.signedinteger]


def compute_log_binomial(n: int | Counts, k: Counts) -> Doubles:
    """Return log C(n, k), elementwise."""
    log_binomial: Doubles = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return log_binomial


@kernel
def count_by_group(maps: NDArray[np.bool_], groups: Integers, n_groups: int) -> Integers:
    """Return the counts, of shape (n, n_groups), for maps that are flattened to rows."""
    counts = np.zeros((len(maps), n_groups), np.int32)
    significant_groups = np.empty(len(groups) + 1, np.int32)
    for i in range(len(maps)):
        significant_count = 0
        for p in range(len(groups)):
            significant_groups[significant_count] = groups[p]
            significant_count += maps[i, p]  # A branch here would often be mispredicted.
        for group in significant_groups[:significant_count]:
            counts[i, group] += 1
    return counts


class Bins:
    """The bins of each group. In a flat table, count z of group k has index `offsets[k] + z`."""

    def __init__(self, sizes: Integers, n_bins: int) -> None:
        self.sizes = sizes
        self.offsets = compute_table_offsets(sizes)
        edge_indices = np.arange(n_bins + 1)
        last_edges = sizes[:, None] + 1
        edges = np.maximum(edge_indices, np.rint(last_edges * (edge_indices / n_bins) ** 2))
        self.edges: Integers = np.minimum(edges, last_edges).astype(np.int32)
        self.widths = np.diff(self.edges)
        self._entry_bins = np.repeat(np.arange(self.widths.size), self.widths.ravel())
        used_bin_counts = np.count_nonzero(self.widths, axis=1, keepdims=True)
        self._uniform_masses = (self.widths > 0) / used_bin_counts

    def compute_histograms(self, counts: Integers) -> Counts:
        """Return shape (n_groups, n_bins), for `counts` of shape (n, n_groups)."""
        bin_indices = self._entry_bins[counts + self.offsets].ravel()
        return np.bincount(bin_indices, minlength=self.widths.size).reshape(self.widths.shape)

    def estimate_log_prior(self, histograms: Counts, smoothing: float) -> Doubles:
        """Return log q̂ of one count in each bin, with a total pseudocount of `smoothing`."""
        map_count = histograms[0].sum()
        masses = (histograms + smoothing * self._uniform_masses) / (map_count + smoothing)
        probabilities = np.where(self.widths > 0, masses, 1) / self.widths.clip(min=1)
        return np.asarray(np.log(probabilities))

    def compute_prior_cost(self, log_prior: Doubles, histograms: Counts, smoothing: float) -> float:
        """Return −log q̂, summed over the maps and the pseudocounts."""
        return -float(((histograms + smoothing * self._uniform_masses) * log_prior).sum())

    def compute_log_probabilities(self, log_prior: Doubles) -> Doubles:
        """Return the flat table of log q̂(z) − log C(s, z), for one subset of z coefficients."""
        entry_sizes = np.repeat(self.sizes, self.sizes + 1)
        entry_counts = np.arange(len(entry_sizes)) - np.repeat(self.offsets, self.sizes + 1)
        return log_prior.ravel()[self._entry_bins] - compute_log_binomial(entry_sizes, entry_counts)


def compute_table_offsets(sizes: Integers) -> Integers:
    """Return the start index of each group in a flat table with `size + 1` entries for each."""
    return np.asarray(np.r_[0, (sizes[:-1] + 1).cumsum()], np.int32)
