import numpy as np
import pytest

from orderless import Spots


@pytest.mark.parametrize(("amplitude", "sign_index"), [(0.3, 0), (-0.3, 1)])
def test_only_the_cell_and_sign_of_a_spot_are_extreme(amplitude, sign_index):
    image = np.random.default_rng(0).normal(0.5, 0.01, (70, 100))
    image[45:47, 80:82] += amplitude
    features = Spots(step=32).extract(image)
    levels = features.descriptors.reshape(3, 4, 4, 2, 16).sum(axis=-1)[:, :, 0]
    assert np.argwhere(levels > 6).tolist() == [[1, 2, sign_index]]
    assert features.positions[6].tolist() == [79.5, 47.5]
    np.testing.assert_allclose(
        Spots(step=32).extract(700 * image).descriptors, features.descriptors, atol=1e-3
    )


@pytest.mark.parametrize("value", [0, 0.3])
def test_constant_image_has_no_spots(value):
    assert not Spots().extract(np.full((5, 40), value)).descriptors.any()
