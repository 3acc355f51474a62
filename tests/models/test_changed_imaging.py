"""Recipe `auto` when test images differ from the training images in pose, scale or gain."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, rotate, zoom

import orderless

SIDE = 72
LABELS = ["streaks", "grains", "pits"]


def render_texture(label, rng, side=SIDE, magnification=1):
    def make_noise(sigma):
        field = gaussian_filter(rng.normal(size=(side, side)), np.multiply(sigma, magnification))
        return field / field.std()

    if label == "streaks":
        field = make_noise((1, 6))
    elif label == "grains":
        field = -2 * np.exp(-np.square(3 * make_noise(3)))
    else:
        field = -3 * np.clip(2 * make_noise(1.5) - 2, 0, 1)
    return 0.6 + 0.08 * (field + 0.3 * make_noise(1))


def make_dataset(count, seed, **imaging):
    rng = np.random.default_rng(seed)
    labels = LABELS * count
    return [render_texture(label, rng, **imaging) for label in labels], labels


@pytest.fixture(scope="module")
def model():
    return orderless.recipe(n_words=8, detect_copies=False).fit(*make_dataset(10, seed=0))


def select_area_ratios(model, images):
    selector = model.encoder_._get_scale_selector()
    readers = [selector.select_encoder(image)[0].reader_ for image in images]
    return [round(reader.reduced_pixels_ / SIDE**2) for reader in readers]


@pytest.mark.parametrize("degrees", [90, 45, 20])
def test_rotated_textures_keep_their_labels(model, degrees):
    images, labels = make_dataset(3, seed=1, side=SIDE + 40)
    rotated = [rotate(image, degrees, reshape=False)[20:-20, 20:-20] for image in images]
    assert model.score(rotated, labels) == 1


def test_vectors_do_not_depend_on_gain(model):
    images, _ = make_dataset(1, seed=1)
    similarities = model.transform(images) * model.transform([300 * image for image in images])
    assert similarities.sum(axis=1) == pytest.approx(1, abs=0.01)


def test_wider_field_keeps_its_magnification(model):
    images, labels = make_dataset(2, seed=2, side=3 * SIDE)
    assert select_area_ratios(model, images) == [9] * 6
    assert model.score(images, labels) == 1


def test_wider_field_with_a_masked_centre_keeps_its_magnification(model):
    images, labels = make_dataset(2, seed=2, side=3 * SIDE)
    for image in images:
        image[SIDE - 5 : 2 * SIDE + 5, SIDE - 5 : 2 * SIDE + 5] = np.nan
    assert select_area_ratios(model, images) == [9] * 6
    assert model.score(images, labels) == 1


def test_finer_image_of_the_same_field_is_reduced(model):
    images, labels = make_dataset(2, seed=3, side=3 * SIDE, magnification=3)
    assert select_area_ratios(model, images) == [1] * 6
    assert model.score(images, labels) == 1


def test_image_at_half_the_magnification_is_enlarged(model):
    images, labels = make_dataset(2, seed=4, side=2 * SIDE)
    images = [zoom(gaussian_filter(image, 0.6), 0.5) for image in images]
    assert np.median(select_area_ratios(model, images)) > 1
    assert model.score(images, labels) == 1


def test_explanation_uses_the_selected_scale(model):
    [image, *_], _ = make_dataset(1, seed=2, side=3 * SIDE)
    explanation = orderless.explain(model, image)
    total = explanation.evidence.contributions.sum() + explanation.intercept
    assert total == pytest.approx(model.decision_function([image]).max(), abs=0.01)
    assert explanation.evidence.sizes.min() < 3 / SIDE


def test_wide_training_images_are_encoded_as_transform_encodes_them():
    images, labels = make_dataset(4, seed=0)
    images[5] = render_texture(labels[5], np.random.default_rng(5), side=2 * SIDE)
    encoder = orderless.AdaptiveEncoder(n_words=4, detect_copies=False)
    vectors = encoder.fit_transform(images, labels)
    np.testing.assert_allclose(vectors, encoder.fit(images, labels).transform(images), atol=2e-3)


def fit_two_classes(make_image, **settings):
    """Return a model of `make_image(label, rng)`, and its accuracy on new images."""
    rng = np.random.default_rng(0)
    labels = np.arange(36) % 2
    images = [make_image(label, rng) for label in labels]
    model = orderless.recipe(n_words=4, detect_copies=False, **settings)
    return model, model.fit(images[:20], labels[:20]).score(images[20:], labels[20:])


def test_absolute_brightness_is_learned_from_16_bit_images():
    def make_image(label, rng):
        return (render_texture("pits", rng) * (900 if label else 400)).astype(np.uint16)

    model, accuracy = fit_two_classes(make_image)
    assert accuracy == 1
    assert "brightness" in model.encoder_.channel_weights_


def test_spots_that_reduction_would_hide_are_learned(tmp_path):
    def make_image(label, rng):
        pixels = rng.normal(0.4, 0.02, (400, 400))
        for y, x in rng.integers(398, size=(2 * label, 2)):
            pixels[y : y + 2, x : x + 2] += 0.2
        return pixels

    model, accuracy = fit_two_classes(make_image, max_pixels=60 * 60)
    assert accuracy == 1
    orderless.save(model, tmp_path / "spots.model")
    assert orderless.load(tmp_path / "spots.model").encoder_.channels_[-1].full_size
