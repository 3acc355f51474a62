"""Co-occurrence groups (Bruna and Mallat, "Geometric models with co-occurrence groups").

The coefficients are partitioned into groups. Groups are independent, and within one, all subsets
of equal size are equally likely. So a map with zₖ significant coefficients in group k of size s has

    log q(y) = Σₖ log q̂ₖ(zₖ) − log C(s, zₖ).
"""

import math
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from orderless._runtime.arrays import Integers, check_feature_count
from orderless._runtime.errors import DataError, DataTypeError, SettingError
from orderless._runtime.parameters import as_integer_list, check_integer, check_number, make_rng
from orderless.stages.cooccurrence.counts import (
    Bins,
    Doubles,
    compute_table_offsets,
    count_by_group,
)
from orderless.stages.cooccurrence.descent import (
    STEPS_PER_ITERATION,
    DescentSettings,
    learn_partition,
)
from orderless.stages.cooccurrence.grid import (
    Maps,
    compute_neighbour_correlations,
    split_into_blocks,
)

_AUTO_GROUP_SIZES = (4, 8, 16, 32, 64, 128, 256)
_HELD_OUT_FRACTION = 0.2


class CooccurrenceGroups(TransformerMixin, DensityMixin, BaseEstimator):
    """A probability model of boolean maps, from groups of jointly significant coefficients.

    Parameters
    ----------
    group_size : int, sequence of int, or "auto"
        If it does not divide the map size, the number of groups is rounded, and their sizes differ
        by at most 1. Among several sizes, the one with the maximum likelihood on a held-out 20% of
        the maps is selected; "auto" tries 4, 8, … 256.
    partition : integer array of one map's shape, or None
        Predefined groups, such as `square_groups`. Only their priors are learned.
    neighbours : float
        While groups are learned, each coefficient is averaged with the adjacent ones, whose weight
        is `neighbours` times the correlation of adjacent coefficients. The paper uses 0.
    n_bins : int
        The number of bins of the prior over a group's count.
    smoothing : float
        The total pseudocount of a group's bins, so that no map has probability 0.
    block_groups : int
        A map with more groups is split into compact blocks, which are partitioned independently.
    max_iter : int
        The maximum number of iterations of the three steps.
    random_state : int or None
        Seeds the initial partition and the held-out split.
    binarize : float or None
        If set, numeric input is accepted, and values above this threshold are significant. With
        None, values other than 0 and 1 are an error. Boolean input is always used unchanged.

    Attributes
    ----------
    groups_ : int array of one map's shape
        The group index of each coefficient.
    sizes_ : int array of shape (n_groups,)
        The number of coefficients in each group.
    group_size_ : int or None
        The specified or selected size; None with a `partition`.
    held_out_scores_ : array or None
        The mean log-likelihood for each of several sizes, in ascending order of size.
    objective_ : array
        The objective after each step. It never increases.

    Examples
    --------
    >>> maps = np.tile(np.random.default_rng(0).random((40, 3)) < 0.3, 25)  # The period is 3.
    >>> groups = CooccurrenceGroups(group_size=25).fit(maps).groups_
    >>> bool((groups.reshape(25, 3) == groups[:3]).all())
    True
    """

    def __init__(
        self,
        group_size: int | Sequence[int] | Literal["auto"] = 16,
        partition: ArrayLike | None = None,
        neighbours: float = 0.5,
        n_bins: int = 16,
        smoothing: float = 0.5,
        block_groups: int = 256,
        max_iter: int = 30,
        random_state: int | None = 0,
        binarize: float | None = None,
    ) -> None:
        self.group_size = group_size
        self.partition = partition
        self.neighbours = neighbours
        self.n_bins = n_bins
        self.smoothing = smoothing
        self.block_groups = block_groups
        self.max_iter = max_iter
        self.random_state = random_state
        self.binarize = binarize

    def __sklearn_tags__(self) -> Tags:
        tags: Tags = super().__sklearn_tags__()  # type: ignore[no-untyped-call]
        tags.input_tags.three_d_array = True
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of coefficients in one map."""
        return self.groups_.size

    @property
    def n_iter_(self) -> int:
        """The number of iterations of the descent; 0 with a `partition`."""
        return len(self.objective_) // STEPS_PER_ITERATION

    def check_fit(self) -> None:
        """Raise `SettingError` for invalid parameters."""
        self._get_candidate_sizes()
        check_number("neighbours", self.neighbours, allow_zero=True, max_value=1)
        check_integer("n_bins", self.n_bins, min_value=1, max_value=1024)
        check_number("smoothing", self.smoothing)
        check_integer("block_groups", self.block_groups, min_value=1, max_value=4096)
        check_integer("max_iter", self.max_iter, min_value=1)

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the partition, and the prior of the count of each group.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.
        y : None
            Ignored.

        Returns
        -------
        CooccurrenceGroups
            The model itself.
        """
        self.check_fit()
        maps = as_maps(X, binarize=self.binarize)
        rng = make_rng(self.random_state)
        group_size = None
        held_out_scores = None
        if self.partition is None:
            group_size, held_out_scores = self._select_group_size(maps, rng)
            groups, objective = self._learn_groups(maps, group_size, rng)
        else:
            groups = self._encode_partition(maps.shape[1:])
            objective = np.empty(0)
        self.groups_: Integers = groups
        self.sizes_ = np.bincount(groups.ravel()).astype(np.int32)
        self.group_size_ = group_size
        self.held_out_scores_ = held_out_scores
        self.objective_: Doubles = objective
        # The descent estimates the prior of its parameters z; likelihoods need that of the counts.
        bins = Bins(self.sizes_, self.n_bins)
        histograms = bins.compute_histograms(self.counts(maps))
        log_prior = bins.estimate_log_prior(histograms, self.smoothing)
        self.log_probabilities_ = bins.compute_log_probabilities(log_prior)
        return self

    def counts(self, X: ArrayLike) -> Integers:
        """Count the significant coefficients in each group.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.

        Returns
        -------
        int32 array of shape (n, n_groups)
            The counts.
        """
        check_is_fitted(self)
        maps = validate_maps(self, X, self.groups_.shape, self.binarize)
        return count_by_group(maps.reshape(len(maps), -1), self.groups_.ravel(), len(self.sizes_))

    def transform(self, X: ArrayLike) -> Doubles:
        """Compute the log-likelihood of each group.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.

        Returns
        -------
        array of shape (n, n_groups)
            Natural logarithms.
        """
        table_indices = self.counts(X) + compute_table_offsets(self.sizes_)
        log_likelihoods: Doubles = self.log_probabilities_[table_indices]
        return log_likelihoods

    def score_samples(self, X: ArrayLike) -> Doubles:
        """Compute the log-likelihood of each map.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.

        Returns
        -------
        array of shape (n,)
            Natural logarithms. Multiplied by −1/ln 2, they are code lengths in bits.
        """
        log_likelihoods: Doubles = self.transform(X).sum(axis=1)
        return log_likelihoods

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Compute the mean log-likelihood of the maps.

        Parameters
        ----------
        X : boolean array of shape (n, ...)
            The significance maps.
        y : None
            Ignored.

        Returns
        -------
        float
            The mean of `score_samples`.
        """
        return float(self.score_samples(X).mean())

    def log_odds(self) -> Doubles:
        """Compute the conditional log-odds for coding a map one coefficient at a time.

        Returns
        -------
        array of shape (n_groups, s(s + 1)/2), where s is the maximum group size
            Entry [k, j(j + 1)/2 + m] is the log-odds that the next coefficient of group k is
            significant, given that m of the previous j are. Any order of coefficients is valid.
        """
        check_is_fitted(self)
        max_size = int(self.sizes_.max())
        offsets = compute_table_offsets(self.sizes_)
        table = np.zeros((len(self.sizes_), max_size * (max_size + 1) // 2))
        for size in np.unique(self.sizes_):
            has_size = self.sizes_ == size
            log_marginals = self.log_probabilities_[offsets[has_size, None] + np.arange(size + 1)]
            for j in reversed(range(size)):  # Marginalise the coefficients, from last to first.
                start = j * (j + 1) // 2
                table[has_size, start : start + j + 1] = np.diff(log_marginals)
                log_marginals = np.logaddexp(log_marginals[:, 1:], log_marginals[:, :-1])
        return table

    def _get_candidate_sizes(self) -> list[int]:
        is_auto = isinstance(self.group_size, str) and self.group_size == "auto"
        return as_integer_list("group_size", _AUTO_GROUP_SIZES if is_auto else self.group_size)

    def _select_group_size(
        self, maps: Maps, rng: np.random.Generator
    ) -> tuple[int, Doubles | None]:
        """Return the best size, and the held-out scores if there are several candidates."""
        sizes = self._get_candidate_sizes()
        if len(sizes) == 1:
            return sizes[0], None
        if len(maps) < 2:
            raise DataError("selecting group_size needs at least 2 maps, but got 1 sample")
        test_count = math.ceil(_HELD_OUT_FRACTION * len(maps))
        test_maps, training_maps = np.split(rng.permutation(maps), [test_count])
        candidates = (clone(self).set_params(group_size=size) for size in sizes)
        scores = np.array([model.fit(training_maps).score(test_maps) for model in candidates])
        return sizes[scores.argmax()], scores

    def _learn_groups(
        self, maps: Maps, group_size: int, rng: np.random.Generator
    ) -> tuple[Integers, Doubles]:
        blocks = split_into_blocks(maps.shape[1:], group_size, max_groups=self.block_groups)
        correlations = compute_neighbour_correlations(maps)
        neighbour_weights = [self.neighbours * correlation for correlation in correlations]
        settings = DescentSettings(self.n_bins, self.smoothing, self.max_iter)
        return learn_partition(maps, blocks, neighbour_weights, settings, rng)

    def _encode_partition(self, shape: tuple[int, ...]) -> Integers:
        """Return `partition` with its groups numbered consecutively from 0."""
        partition = np.asarray(self.partition)
        if partition.shape != shape or partition.dtype.kind not in "biu":
            raise SettingError(
                f"partition must be integers of the maps' shape {shape}, "
                f"not {partition.dtype} of shape {partition.shape}"
            )
        _, group_indices = np.unique(partition, return_inverse=True)
        return group_indices.astype(np.int32).reshape(shape)


def as_maps(
    values: ArrayLike, shape: tuple[int, ...] | None = None, *, binarize: float | None = None
) -> Maps:
    """Return booleans of shape (n, *shape). Without `binarize`, numbers must be 0 or 1."""
    if binarize is not None:
        check_number("binarize", binarize, allow_zero=True)
    array = _convert_maps(values)
    if not array.size:
        raise DataError(f"maps must not be empty, but have shape {array.shape}")
    if shape is not None:
        _check_map_shape(array, shape)
    if array.dtype == bool:
        # Pillow's 1-bit images are booleans whose bytes are 255, and kernels sum the bytes.
        array = array.view(np.uint8)
    elif array.dtype.kind in "iuf" and binarize is not None:
        return np.asarray(np.greater(array, binarize, order="C"))
    elif array.dtype.kind not in "iuf" or not np.isin(array, (0, 1)).all():
        raise DataError("maps must be booleans; `SignificanceMaps` computes them from images")
    return np.asarray(np.not_equal(array, 0, order="C"))


def validate_maps(
    estimator: object, values: ArrayLike, shape: tuple[int, ...], binarize: float | None
) -> Maps:
    """Return `as_maps(values)`, which must have the `shape` that `estimator` was fitted on."""
    maps = as_maps(values, binarize=binarize)
    if maps.ndim == 2 and len(shape) == 1:
        check_feature_count(estimator, maps, shape[0])
    _check_map_shape(maps, shape)
    return maps


def _check_map_shape(maps: NDArray[np.generic], shape: tuple[int, ...]) -> None:
    if maps.shape[1:] != shape:
        raise DataError(f"the maps have shape {maps.shape[1:]}, but {shape} is expected")


def _convert_maps(values: ArrayLike) -> NDArray[np.generic]:
    # `check_array` takes longer than scoring a batch of maps, so boolean arrays bypass it.
    if isinstance(values, np.ndarray) and values.dtype == bool and values.ndim >= 2:
        return np.asarray(values)
    try:
        return np.asarray(check_array(values, allow_nd=True))
    except (TypeError, ValueError) as error:
        error_class = DataTypeError if isinstance(error, TypeError) else DataError
        raise error_class(f"maps must be a dense array of shape (n, ...): {error}") from error
