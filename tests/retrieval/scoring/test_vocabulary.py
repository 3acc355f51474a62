import numpy as np
import pytest

import orderless
from orderless.retrieval.scoring.vocabulary import remove_near_duplicates


@pytest.mark.parametrize("threads", [1, 3])
def test_remove_near_duplicates_keeps_first_occurrences(threads):
    rng = np.random.default_rng(0)
    distinct = rng.random((1500, 24), np.float32) * np.linspace(1, 3, 24, dtype=np.float32)
    indices = rng.integers(len(distinct), size=9000)  # Enough for 27 cells.
    descriptors = distinct[indices]
    _, first_occurrences = np.unique(indices, return_index=True)
    with orderless.using(threads=threads):
        result = remove_near_duplicates(descriptors)
    np.testing.assert_array_equal(result, descriptors[np.sort(first_occurrences)])
