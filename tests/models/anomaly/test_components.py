import numpy as np
import pytest
from parts import SHAPE, make_part, make_texture

from orderless.models.anomaly.network import compute_gradients, compute_logits
from orderless.models.anomaly.registration import Template, make_thumbnail, scale_pose
from orderless.models.anomaly.synthesis import add_defects
from orderless.models.anomaly.threshold import compute_threshold
from orderless.models.anomaly.training import assign_folds


def to_bands(image):
    return image[..., None] / np.float32(255)


@pytest.mark.parametrize("angle", [0, 0.7, 2.0, np.pi, 4.9])
def test_registration_recovers_the_pose(angle):
    template = Template(make_thumbnail(to_bands(make_part(0)), reduction=2))
    thumbnail = make_thumbnail(to_bands(make_part(1, angle, offset=(5, -8))), reduction=2)
    pose = scale_pose(template.find_pose(thumbnail), 2)
    np.testing.assert_allclose(pose[:2, 0], [np.cos(angle), np.sin(angle)], atol=0.02)
    centre = np.array([SHAPE[1] / 2, SHAPE[0] / 2, 1])
    np.testing.assert_allclose(pose @ centre - centre, [-8, 5, 0], atol=0.5)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    layers = [rng.normal(size=shape) for shape in [(6, 4), (5, 3), (4, 1)]]
    inputs = rng.normal(size=(9, 5))
    targets = rng.integers(2, size=9)

    def compute_loss(step):
        logits = compute_logits(
            [a + step * b for a, b in zip(layers, direction, strict=True)], inputs
        )
        return np.mean(np.logaddexp(0, logits) - targets * logits)

    direction = [rng.normal(size=layer.shape) for layer in layers]
    slope = sum(map(np.vdot, compute_gradients(layers, inputs, targets), direction, strict=True))
    assert slope == pytest.approx((compute_loss(1e-6) - compute_loss(-1e-6)) / 2e-6, rel=1e-4)


@pytest.mark.parametrize(("count", "rate"), [(60, 0.05), (60, 0.2), (10, 0.05), (60, 0.005)])
def test_threshold_gives_the_false_alarm_rate(count, rate):
    samples = np.random.default_rng(0).gumbel(size=(600, count))
    thresholds = np.array([compute_threshold(scores, rate) for scores in samples])
    assert np.mean(1 - np.exp(-np.exp(-thresholds))) == pytest.approx(rate, rel=0.2)


def test_folds_keep_groups_together_and_are_balanced():
    groups = np.repeat(np.arange(8), [4, 1, 2, 3, 1, 2, 2, 1])
    folds = assign_folds(groups, np.random.default_rng(0))
    assert len(set(zip(groups, folds, strict=True))) == 8
    assert np.bincount(folds).tolist() == [4, 4, 4, 4]


@pytest.mark.parametrize("shape", [(9, 400), (128, 96)])
def test_synthetic_changes_are_reported_and_leave_the_input_unchanged(shape):
    pixels = to_bands(make_texture(0, shape))
    pixels.flags.writeable = False
    for seed in range(20):
        defective, changes = add_defects(pixels, np.random.default_rng(seed))
        assert defective.dtype == np.float32
        assert changes.any()
        np.testing.assert_array_equal(changes > 0, (defective != pixels)[..., 0])
