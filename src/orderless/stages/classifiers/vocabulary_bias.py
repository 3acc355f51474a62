"""Estimates how much further apart the vectors of a vocabulary's own training images are."""

import numpy as np

from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats
from orderless.stages.classifiers.decisions import Scores

_MAX_BIAS_COLUMNS = 8192


def estimate_similarity_bias(vectors: Floats, rng: np.random.Generator) -> Scores:
    """Return how much a vocabulary that was fitted to these images lowers each cosine similarity.

    A word's residuals sum to zero over its training images, so the few images that share it are
    anticorrelated. For unit vectors, a column lowers the product of rows i and j by about
    xᵢ² xⱼ² / Σₖ xₖ². Columns of one sign are not residuals, and have no bias.
    """
    length = vectors.shape[1]
    columns = np.sort(rng.permutation(length)[:_MAX_BIAS_COLUMNS])
    sample = vectors[:, columns].astype(float)
    squared_norms = np.einsum("ij,ij->i", vectors, vectors, dtype=float)
    is_residual = (sample.min(axis=0) < 0) & (sample.max(axis=0) > 0)
    squares = np.square(sample[:, is_residual]) / np.where(squared_norms, squared_norms, 1)[:, None]
    with single_threaded_blas:
        bias: Scores = (squares / squares.sum(axis=0)) @ squares.T
    bias *= length / len(columns)
    return bias
