import numpy as np
import pytest

import orderless
from orderless.encoding.focus import CENTRE_FOCUS, OBJECT_FOCUS, apply_focus, compute_focus_map


def make_photograph():
    """Return a red square left of the centre, on a noisy green background."""
    pixels = np.random.default_rng(0).normal((0.2, 0.5, 0.2), 0.02, (90, 120, 3))
    pixels[30:60, 25:55] = 0.8, 0.1, 0.1
    return np.float32(pixels)


@pytest.mark.parametrize(("focus", "expected_centre"), [(CENTRE_FOCUS, 59.5), (OBJECT_FOCUS, 41)])
def test_weights_concentrate_on_the_centre_or_on_the_object(focus, expected_centre):
    pixels = make_photograph()
    features = orderless.LocalColour(step=3).extract(pixels)
    focused = apply_focus(features, compute_focus_map(pixels, focus))
    centre = np.average(focused.positions, axis=0, weights=focused.weights)
    assert centre == pytest.approx((expected_centre, 44.5), abs=2)
    assert focused.weights.mean() == pytest.approx(1)
    assert (len(focused) < len(features) / 2) == (focus == OBJECT_FOCUS)


def test_object_focus_is_independent_of_gain_and_uniform_on_a_constant_image():
    pixels = make_photograph()
    expected = compute_focus_map(pixels, OBJECT_FOCUS)
    np.testing.assert_allclose(compute_focus_map(90 * pixels, OBJECT_FOCUS), expected, atol=1e-4)
    for value in 0, 0.3:
        constant = np.full((37, 53), value, np.float32)
        ratios = compute_focus_map(constant, OBJECT_FOCUS) / compute_focus_map(
            constant, CENTRE_FOCUS
        )
        assert ratios.max() == pytest.approx(ratios.min())


def test_channel_multiplies_codes_by_the_weights_of_features():
    features = orderless.LocalFeatures([[0.0], [1.0], [1.0]], weights=[3, 1, 0.5])
    coder = orderless.HardCoder([[0.0], [1.0]])
    encoder = orderless.ImageEncoder(coder=coder, pooling=orderless.SpatialPyramid(0, "sum"))
    assert encoder.fit_transform([features]).tolist() == [[3, 1.5]]
