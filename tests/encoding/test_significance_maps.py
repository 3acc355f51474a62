import math

import numpy as np
import pytest
import pywt
from support import make_portrait

import orderless


def test_coefficients_equal_those_of_pywavelets():
    image = make_portrait(0, (48, 32))
    maps = orderless.SignificanceMaps("db2", 3, threshold=0.1, offset=0.5).fit([image])
    bands = pywt.wavedec2(image / 255 - 0.5, "db2", "periodization", 3)
    coefficients = maps.coefficients(image)
    np.testing.assert_allclose(coefficients[:6, :4], bands[0], atol=1e-5)
    np.testing.assert_allclose(coefficients[24:, :16], bands[3][0], atol=1e-5)
    np.testing.assert_array_equal(maps.transform([image])[0], abs(coefficients) > 0.1)


@pytest.mark.parametrize("shape", [(45, 38), (1, 9), (17, 3), (1, 1)])
@pytest.mark.parametrize("wavelet", ["bior4.4", "haar", None])
def test_all_coefficients_reconstruct_an_image_of_any_size(shape, wavelet):
    image = make_portrait(1, shape)
    maps = orderless.SignificanceMaps(wavelet, offset="median").fit([image])
    full_map = maps.transform([image])[0] | True
    np.testing.assert_allclose(maps.approximate(image, full_map), image / 255, atol=1e-5)


def test_error_decreases_with_density():
    image = make_portrait(2, (64, 48))
    errors = []
    for density in 0.02, 0.1, 0.5:
        maps = orderless.SignificanceMaps(density=density).fit([image])
        assert maps.transform([image]).sum() == round(density * image.size)
        errors.append(np.square(maps.approximate(image) - image / 255).mean())
    assert errors[0] > 3 * errors[1] > 9 * errors[2]


def test_ties_do_not_increase_the_density():
    maps = orderless.SignificanceMaps(None, density=0.1).fit_transform(iter([np.ones((10, 20))]))
    assert maps[0].sum(axis=1).tolist() == [2] * 10


def test_constant_image_has_no_significant_details():
    constant_image = np.full((32, 32), 0.7)
    assert orderless.SignificanceMaps().fit_transform([constant_image]).sum() == 4


def test_bit_count_without_a_model():
    maps = np.arange(60).reshape(1, 6, 10) < 7
    assert orderless.bits_without_model(maps)[0] == pytest.approx(math.log2(math.comb(60, 7)))


def test_random_digits_have_the_published_variance():
    noisy_images = orderless.random_digits([np.array([[0, 255]], np.uint8)] * 4000)
    np.testing.assert_allclose(noisy_images.std(axis=0), [[0.2, 1.2]], rtol=0.05)
