import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

import orderless


def test_decisions_match_kernel_ridge_regression():
    rng = np.random.default_rng(0)
    vectors = rng.normal(3, [1, 2, 0.5], size=(330, 3))
    labels = rng.integers(3, size=330)
    kernel = rbf_kernel(vectors, vectors[:300], gamma=2 / vectors[:300].var(axis=0).sum())
    signs = np.where(labels[:300, None] == np.arange(3), 1, -1)
    weights = np.linalg.solve(kernel[:300] + np.eye(300) / 0.5, signs - signs.mean(axis=0))
    model = orderless.LeastSquaresSVM(C=0.5, gamma=2).fit(vectors[:300], labels[:300])
    expected = kernel @ weights + signs.mean(axis=0)
    np.testing.assert_allclose(model.decision_function(vectors), expected, atol=5e-3)
