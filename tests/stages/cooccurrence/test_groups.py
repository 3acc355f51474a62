import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_rand_score

import orderless
from orderless.stages.cooccurrence import descent, grid
from orderless.stages.cooccurrence.assignment import MIN_RELATIVE_EPSILON, Auction
from orderless.stages.cooccurrence.counts import Bins


def make_grouped_maps(n_maps, shape, group_size, seed):
    """Return maps sampled from a random partition, and that partition as a flat array."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.arange(math.prod(shape)) // group_size)
    rates = rng.choice([0.03, 0.8], size=(n_maps, groups.max() + 1), p=[0.7, 0.3])
    flat_maps = rng.random((n_maps, len(groups))) < rates[:, groups]
    return flat_maps.reshape(-1, *shape), groups


@pytest.mark.parametrize("seed", range(12))
def test_objective_is_non_increasing_and_sizes_are_balanced(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(2, 9, size=rng.integers(1, 4)))
    maps, _ = make_grouped_maps(int(rng.integers(1, 40)), shape, group_size=5, seed=seed)
    group_size = int(rng.integers(1, 30))
    model = orderless.CooccurrenceGroups(group_size, block_groups=9, random_state=seed).fit(maps)
    assert (np.diff(model.objective_) <= 1e-5 * model.objective_[0]).all()
    assert np.ptp(model.sizes_) <= 1
    outliers = [~maps[0], np.ones(shape, bool), np.zeros(shape, bool)]
    assert np.isfinite(model.score_samples(outliers)).all()


@pytest.mark.parametrize(
    "parameters",
    [
        {"group_size": 4},
        {"group_size": 99, "n_bins": 3},
        {"group_size": 1},
        {"partition": orderless.square_groups((2, 5), side=2)},
    ],
)
def test_probabilities_sum_to_one(parameters):
    maps, _ = make_grouped_maps(n_maps=9, shape=(2, 5), group_size=3, seed=0)
    model = orderless.CooccurrenceGroups(**parameters).fit(maps)
    all_maps = np.array(list(itertools.product([0, 1], repeat=10))).reshape(-1, 2, 5)
    log_likelihoods = model.score_samples(all_maps)
    assert np.exp(log_likelihoods).sum() == pytest.approx(1, abs=1e-9)
    np.testing.assert_allclose(model.transform(all_maps).sum(axis=1), log_likelihoods)


def test_conditional_log_odds_reproduce_joint_likelihood():
    maps, _ = make_grouped_maps(n_maps=30, shape=(5, 7), group_size=6, seed=1)
    model = orderless.CooccurrenceGroups(group_size=8).fit(maps)
    log_odds = model.log_odds()
    log_likelihood = 0
    coded_counts = np.zeros(len(model.sizes_), int)
    significant_counts = np.zeros(len(model.sizes_), int)
    for k, bit in zip(model.groups_.flat, maps[3].flat, strict=True):
        logit = log_odds[k, coded_counts[k] * (coded_counts[k] + 1) // 2 + significant_counts[k]]
        log_likelihood -= np.logaddexp(0, -logit if bit else logit)
        coded_counts[k] += 1
        significant_counts[k] += bit
    assert log_likelihood == pytest.approx(model.score_samples(maps[3:4])[0])


@pytest.mark.parametrize("seed", range(3))
def test_fit_recovers_true_partition(seed):
    maps, true_groups = make_grouped_maps(n_maps=150, shape=(8, 12), group_size=8, seed=seed)
    model = orderless.CooccurrenceGroups(group_size=8, random_state=seed).fit(maps)
    assert adjusted_rand_score(true_groups, model.groups_.ravel()) > 0.95


def test_fit_selects_true_group_size():
    maps, _ = make_grouped_maps(n_maps=200, shape=(96,), group_size=8, seed=0)
    model = orderless.CooccurrenceGroups(group_size=[32, 2, 8]).fit(maps)
    assert model.group_size_ == 8
    assert model.held_out_scores_.argmax() == 1


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("tolerance", [0, 0.05])
def test_auction_matches_linear_sum_assignment(seed, tolerance):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 7, size=rng.integers(1, 40)).astype(np.int32)
    auction = Auction(sizes)
    slot_groups = np.repeat(np.arange(len(sizes)), sizes)
    item_count = len(slot_groups)
    for scale in (30, 1, 5):  # Prices persist from dissimilar problems, and rounding creates ties.
        values = rng.normal(1, scale, size=(item_count, len(sizes)))
        benefits = np.zeros((item_count, auction.column_count), np.float32)
        benefits[:, : len(sizes)] = values.round(decimals=seed % 3)
        groups = auction.assign_groups(benefits, tolerance)
        slot_benefits = benefits[:, slot_groups]
        optimum = slot_benefits[linear_sum_assignment(slot_benefits, maximize=True)].mean()
        assert np.bincount(groups).tolist() == sizes.tolist()
        max_error = max(tolerance, MIN_RELATIVE_EPSILON * abs(benefits).max())
        assert benefits[np.arange(item_count), groups].mean() >= optimum - max_error


def test_fitted_parameters_match_grid_search():
    rng = np.random.default_rng(0)
    bins = Bins(np.array([13, 14, 3], np.int32), n_bins=5)
    counts = (rng.random((3, 11)) ** 3 * bins.sizes[:, None]).astype(np.float32)
    log_prior = np.log(rng.random((3, 5)))
    log_odds = np.zeros((3, 11), np.float32)
    descent._fit_parameters(counts, bins.edges, log_prior, log_odds)
    for k, size in enumerate(bins.sizes):
        z = np.linspace(0.02, size - 0.02, 200_001)
        bin_indices = np.searchsorted(bins.edges[k], z + 0.5, side="right") - 1
        scores = (
            log_prior[k, bin_indices]
            + np.outer(counts[k], np.log(z))
            + np.outer(size - counts[k], np.log(size - z))
        )
        best_z = z[scores.argmax(axis=1)]
        np.testing.assert_allclose(log_odds[k], np.log(best_z / (size - best_z)), atol=3e-3)


def test_counts_match_naive_implementation():
    maps, _ = make_grouped_maps(n_maps=4, shape=(5, 7), group_size=3, seed=2)
    model = orderless.CooccurrenceGroups(group_size=4).fit(maps)
    expected = [[sample[model.groups_ == k].sum() for k in range(9)] for sample in maps]
    assert model.counts(maps).tolist() == expected


def test_smoothing_matches_naive_implementation():
    maps, _ = make_grouped_maps(n_maps=4, shape=(5, 7), group_size=3, seed=2)
    indices = np.array([9, 10, 16, 30])
    padded = np.pad(maps, ((0, 0), (1, 1), (0, 0)), mode="edge")
    expected = (0.5 * padded[:, :-2] + maps + 0.5 * padded[:, 2:]) / 2
    smoothed = grid.smooth_coefficients(maps, indices, weights=[0.5, 0])
    np.testing.assert_allclose(smoothed, expected.reshape(4, -1).T[indices])


def test_binarize_thresholds_numbers_but_not_booleans():
    values = np.random.default_rng(0).integers(5, size=(20, 3, 4))
    maps = values > 2
    expected = orderless.CooccurrenceGroups(group_size=3).fit_transform(maps)
    model = orderless.CooccurrenceGroups(group_size=3, binarize=2).fit(values)
    np.testing.assert_array_equal(model.transform(values), expected)
    np.testing.assert_array_equal(model.transform(maps), expected)


@pytest.mark.parametrize(
    ("maps", "parameters", "message"),
    [
        ([[0, 2]], {}, "must be booleans"),
        ([[0, 1], [1]], {}, "inhomogeneous shape"),
        ([0, 1], {}, r"shape \(n, ...\): Expected 2D"),
        (np.zeros((2, 3, 0), bool), {}, "must not be empty"),
        ([[0, 1]], {"group_size": 0}, "group_size"),
        ([[0, 1]], {"group_size": "auto"}, "at least 2 maps"),
        ([[0, 1]], {"partition": [0, 1, 2]}, "partition must be"),
        ([[0, 1]], {"binarize": "auto"}, "binarize must be"),
    ],
)
def test_fit_rejects_invalid_input(maps, parameters, message):
    with pytest.raises(orderless.OrderlessError, match=message):
        orderless.CooccurrenceGroups(**parameters).fit(maps)
