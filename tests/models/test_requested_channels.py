"""Recipe `auto` keeps the channels that a user asks for, or logs that it does not use them."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import orderless
from orderless.models.candidates import make_colour_channel, make_default_channels

LABELS = np.arange(32) % 2
GROUPS = np.arange(32) // 16
COLOUR_NAMES = {"colour_patches", "local_colour"}


def make_images(colour_labels, texture_labels):
    rng = np.random.default_rng(0)
    return [
        gaussian_filter(rng.random((56, 56)), 1 + texture / 8)[..., None] * [1, 0.8, 0.3 + colour]
        for colour, texture in zip(colour_labels / 2, texture_labels, strict=True)
    ]


def fit_weights(images, **settings):
    fixed_settings = {"rotation": True, "focus": 0, "brightness": False, "spots": False}
    model = orderless.recipe(n_words=2, detect_copies=False, **fixed_settings | settings)
    return model.fit(images, LABELS, GROUPS).encoder_.channel_weights_


def list_warnings(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


def test_channel_with_a_set_weight_is_kept_and_a_modified_one_is_reported(caplog):
    images = make_images(LABELS ^ GROUPS, LABELS)
    name = "local_colour"
    assert name not in fit_weights(images)
    assert name in fit_weights(images, **{f"{name}.weight": 1.1})
    assert not list_warnings(caplog)
    assert name not in fit_weights(images, **{f"{name}.extractor.step": 5})
    assert list_warnings(caplog) == [
        f"The channel {name} is not used. It did not help in cross-validation; "
        f"change {name}.weight to keep it."
    ]


def test_added_colour_channel_is_kept_when_colour_is_confounded():
    images = make_images(LABELS ^ GROUPS, LABELS)
    channels = make_default_channels() | {"custom": make_colour_channel(step=8)}
    assert "custom" in fit_weights(images, feature_channels=channels)


def test_added_colour_channel_is_reported_for_grey_images(caplog):
    images = [image[..., 0] for image in make_images(LABELS, LABELS)]
    channels = make_default_channels() | {"custom": make_colour_channel(step=8)}
    assert "custom" not in fit_weights(images, feature_channels=channels)
    [message] = list_warnings(caplog)
    assert message.startswith("The channel custom is not used. The images are grey")


def test_colour_fraction_without_colour_channels_is_reported(caplog):
    zero_weights = {f"{name}.weight": 0 for name in COLOUR_NAMES}
    fit_weights(make_images(LABELS, LABELS), colour=0.5, **zero_weights)
    [message] = list_warnings(caplog)
    assert message.startswith("colour is 0 instead of 0.5")


@pytest.mark.parametrize("name", ["brightness", "spots"])
def test_name_of_an_extra_channel_is_refused(name):
    encoder = orderless.AdaptiveEncoder(feature_channels={name: make_colour_channel(step=8)})
    with pytest.raises(orderless.SettingError, match=f"'{name}' is reserved"):
        encoder.fit(["a.png", "b.png"], [0, 1])
