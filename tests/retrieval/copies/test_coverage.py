import numpy as np
import pytest

from orderless.retrieval.copies.coverage import compute_coverage


@pytest.mark.parametrize("noise", [0, 1e-9, 1e-5, 0.5])
def test_coverage_equals_the_fraction_of_sampled_points(noise):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.random((2, 40_000)), np.ones(40_000)])
    for _ in range(20):
        transform = np.eye(3)
        transform[0, 2] = rng.uniform(-1.2, 1.2)
        transform[:2] += rng.normal(0, noise, (2, 3))
        expected = (abs(transform[:2] @ points - 0.5) <= 0.5).all(axis=0).mean()
        assert compute_coverage(transform) == pytest.approx(expected, abs=0.01)
