"""The three steps that learn groups (Bruna and Mallat, eq. 2, as corrected).

With nₗₖ the count of map l in group k of size s, and θ = z/s clipped to [ε, 1 − ε], minimise

    Σₗ Σₖ −log q̂ₖ(zₗₖ) − nₗₖ log θₗₖ − (s − nₗₖ) log(1 − θₗₖ)  +  the cost of q̂'s smoothing

in turn over the parameters z, the priors q̂ and the groups. No step can increase it. z is a
real number here, and a bin extends 0.5 beyond its integer counts.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from orderless._numerics.jit import inlined, kernel
from orderless._numerics.panels import allocate_aligned
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats, Integers
from orderless._runtime.parallel import map_each
from orderless.stages.cooccurrence.assignment import Auction
from orderless.stages.cooccurrence.counts import Bins, Doubles
from orderless.stages.cooccurrence.grid import Block, Maps, smooth_coefficients

STEPS_PER_ITERATION = 3

_MIN_COUNT = 0.02
"""ε times the group size."""
_ASSIGNMENT_TOLERANCE = 0.05
"""In nats for each coefficient, summed over the maps."""
_UNIFORM_PRIOR_ITERATIONS = 3
"""Step 2 is skipped at first: a prior estimated from random groups would keep them random."""
_CONVERGENCE_TOLERANCE = 5e-4
"""The descent stops when an iteration decreases the objective by less than this fraction."""


class DescentSettings(NamedTuple):
    """The parameters of `CooccurrenceGroups` that the descent uses."""

    n_bins: int
    smoothing: float
    max_iter: int


def learn_partition(
    maps: Maps,
    blocks: list[Block],
    neighbour_weights: list[float],
    settings: DescentSettings,
    rng: np.random.Generator,
) -> tuple[Integers, Doubles]:
    """Return each coefficient's group, and the objective after each step, summed over `blocks`."""

    def learn_block(job: tuple[Block, np.random.Generator]) -> tuple[Integers, list[float]]:
        block, block_rng = job
        significances = smooth_coefficients(maps, block.indices, neighbour_weights)
        return _run_descent(significances, block.group_sizes, settings, block_rng)

    jobs = list(zip(blocks, rng.spawn(len(blocks)), strict=True))
    with single_threaded_blas:
        results = list(map_each(learn_block, jobs))
    groups = np.empty(maps.shape[1:], np.int32)
    group_offset = 0
    for block, (block_groups, _) in zip(blocks, results, strict=True):
        groups.flat[block.indices] = group_offset + block_groups
        group_offset += len(block.group_sizes)
    step_count = max(len(objective) for _, objective in results)
    padded_objectives = [
        np.pad(objective, (0, step_count - len(objective)), mode="edge") for _, objective in results
    ]
    return groups, np.sum(padded_objectives, axis=0)


def _run_descent(
    significances: Floats, sizes: Integers, settings: DescentSettings, rng: np.random.Generator
) -> tuple[Integers, list[float]]:
    """Return the group of each coefficient of one block, and the objective after each step.

    `significances[p, l]`, from 0 to 1, is the smoothed value of coefficient p in map l.
    """
    coefficient_count, map_count = significances.shape
    coefficients = np.arange(coefficient_count)
    bins = Bins(sizes, settings.n_bins)
    auction = Auction(sizes)
    groups = rng.permutation(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes))
    log_prior = np.broadcast_to(-np.log(sizes[:, None] + 1.0), bins.widths.shape).copy()
    log_odds = np.zeros((auction.column_count, map_count), np.float32)
    benefits = allocate_aligned(coefficient_count, auction.column_count)
    objective: list[float] = []
    for iteration in range(settings.max_iter):
        membership = csr_array(
            (np.ones(coefficient_count, np.float32), groups, np.arange(coefficient_count + 1)),
            shape=(coefficient_count, len(sizes)),
        )
        counts = membership.T @ significances

        histograms, data_cost = _fit_parameters(counts, bins.edges, log_prior, log_odds)
        prior_cost = bins.compute_prior_cost(log_prior, histograms, settings.smoothing)
        objective.append(data_cost + prior_cost)

        if iteration >= _UNIFORM_PRIOR_ITERATIONS:
            log_prior = bins.estimate_log_prior(histograms, settings.smoothing)
            prior_cost = bins.compute_prior_cost(log_prior, histograms, settings.smoothing)
        objective.append(data_cost + prior_cost)

        # Group sizes are fixed, so the terms in log(1 − θ) are the same for every assignment.
        np.matmul(significances, log_odds.T, out=benefits)
        proposed_groups = auction.assign_groups(benefits, _ASSIGNMENT_TOLERANCE)
        gains = benefits[coefficients, proposed_groups] - benefits[coefficients, groups]
        total_gain = float(gains.sum(dtype=float))
        if total_gain > 0:  # The auction is only approximately optimal.
            groups = proposed_groups
        objective.append(objective[-1] - max(total_gain, 0))

        if iteration > _UNIFORM_PRIOR_ITERATIONS:
            decrease = objective[-1 - STEPS_PER_ITERATION] - objective[-1]
            if decrease <= _CONVERGENCE_TOLERANCE * objective[-1]:
                break
    return groups, objective


@kernel
def _fit_parameters(
    counts: Floats, edges: Integers, log_prior: Doubles, log_odds: Floats
) -> tuple[Integers, float]:
    """Run step 1: fill `log_odds`, and return the histograms of the bins and the data cost."""
    n_maps = counts.shape[1]
    histograms = np.zeros(log_prior.shape, np.int32)
    data_cost = 0.0
    best_scores = np.empty(n_maps)
    best_bins = np.empty(n_maps, np.int32)
    logits = np.empty(n_maps)
    baselines = np.empty(n_maps)
    for k in range(len(counts)):
        size = edges[k, -1] - 1
        group_counts = counts[k]
        zero_logit, zero_baseline = _compute_likelihood_terms(0.0, size)
        for i in range(n_maps):
            logits[i] = zero_logit
            baselines[i] = zero_baseline
            if group_counts[i] > _MIN_COUNT:
                logits[i], baselines[i] = _compute_likelihood_terms(group_counts[i], size)
        best_scores[:] = -np.inf
        for b in range(log_prior.shape[1]):
            if edges[k, b] == edges[k, b + 1]:
                break
            # The likelihood is unimodal in z, so the best z in a bin is the count clipped to it.
            min_z = edges[k, b] - 0.5
            max_z = edges[k, b + 1] - 0.5
            bin_log_prior = log_prior[k, b]
            min_logit, max_baseline = _compute_likelihood_terms(min_z, size)
            max_logit, min_baseline = _compute_likelihood_terms(max_z, size)
            for i in range(n_maps):
                logit = min(max(logits[i], min_logit), max_logit)
                baseline = max(min(baselines[i], max_baseline), min_baseline)
                score = bin_log_prior + group_counts[i] * logit + baseline
                is_better = score > best_scores[i]
                best_scores[i] = score if is_better else best_scores[i]
                best_bins[i] = b if is_better else best_bins[i]
                log_odds[k, i] = logit if is_better else log_odds[k, i]
        for i in range(n_maps):
            histograms[k, best_bins[i]] += 1
            data_cost -= best_scores[i] - log_prior[k, best_bins[i]]
    return histograms, data_cost


@inlined
def _compute_likelihood_terms(z: float, size: int) -> tuple[float, float]:
    """Return the logit log(θ / (1 − θ)) and the baseline s log(1 − θ)."""
    theta = min(max(z, _MIN_COUNT), size - _MIN_COUNT) / size
    log_complement = np.log(1 - theta)
    return np.log(theta) - log_complement, size * log_complement
