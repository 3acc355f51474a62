import numpy as np
import pytest

import orderless
from orderless.stages.pooling.cells import merge_cells, normalise_cells, pool_cells


@pytest.mark.parametrize(
    ("coder", "statistic"),
    [
        (orderless.FisherCoder(orderless.GaussianMixture(5), counts=0.4), "mean"),
        (orderless.FisherCoder(orderless.GaussianMixture(5), region_norm=False), "mean"),
        (orderless.VLADCoder(orderless.KMeansVocabulary(5), region_norm=False), "sum"),
        (orderless.HardCoder(orderless.KMeansVocabulary(5)), "mean"),
        (orderless.LLCCoder(orderless.KMeansVocabulary(9)), "sum"),
        (orderless.LLCCoder(orderless.KMeansVocabulary(9)), "max"),
    ],
)
def test_merged_cells_equal_the_pooled_codes_of_their_features(coder, statistic):
    rng = np.random.default_rng(0)
    features = orderless.LocalFeatures(rng.gamma(2, size=(300, 11)).astype(np.float32))
    cell_indices = rng.integers(4, size=300).astype(np.int32)  # Cells 4 and 5 are empty.
    pooling = orderless.SpatialPyramid(levels=0, statistic=statistic)
    coder.fit([features])
    cells = pool_cells(pooling, coder.code(features), cell_indices, cell_count=6)
    unions = np.array([[0, 1, 3], [2, 4, 5], [4, 5, 5]])

    subsets = [features.take(np.flatnonzero(np.isin(cell_indices, union))) for union in unions]
    expected = np.array([pooling.pool(coder.code(subset)) for subset in subsets])
    vectors = np.full_like(expected, np.nan)
    normalise_cells(merge_cells([cells.take(part) for part in unions.T]), vectors)
    np.testing.assert_allclose(vectors, expected, atol=2e-4)
