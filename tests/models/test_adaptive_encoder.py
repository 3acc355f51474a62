import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from support import make_stripes

import orderless
from orderless.models.candidates import Candidate, make_default_channels
from orderless.models.search_space import SearchSpace

SIDE = 80


def make_noise(seed, side=SIDE):
    return gaussian_filter(np.random.default_rng(seed).random((side, side)), 1.5)


def make_grating(angle, seed, side=SIDE):
    rng = np.random.default_rng(seed)
    y, x = np.indices((side, side))
    phase = (x * np.sin(angle) + y * np.cos(angle)) / rng.uniform(1.2, 1.8) + rng.uniform(0, 7)
    return 0.5 + 0.1 * np.sin(phase) + rng.normal(0, 0.03, x.shape)


def make_patch_image(angle, centre, seed):
    """Return noise with a disc of a grating at `centre`, which is (x, y) in pixels."""
    y, x = np.indices((SIDE, SIDE))
    is_in_disc = np.hypot(x - centre[0], y - centre[1]) < 14
    return np.where(is_in_disc, make_grating(angle, seed), make_noise(seed))


def fit_encoder(make_image, **parameters):
    """Fit on `make_image(label, group, seed)`: 2 classes, each with 2 groups of 8 images.

    Groups are held out whole, so a candidate must generalise from one group to the other.
    """
    cases = [(label, group) for label in range(2) for group in range(2) for _ in range(8)]
    images = [make_image(label, group, seed) for seed, (label, group) in enumerate(cases)]
    labels = [label for label, _ in cases]
    groups = [group for _, group in cases]
    encoder = orderless.AdaptiveEncoder(n_words=2, detect_copies=False, **parameters)
    return encoder.fit(images, labels, groups)


def test_invariance_is_kept_when_every_candidate_solves_the_task():
    encoder = fit_encoder(
        lambda label, _, seed: make_grating(0, seed) if label else make_noise(seed)
    )
    assert (encoder.layout_, encoder.mirror_, encoder.rotation_, encoder.focus_) == (
        0,
        True,
        True,
        0,
    )
    assert not {"brightness", "spots"} & encoder.channel_weights_.keys()


def test_rotation_invariance_is_dropped_when_classes_are_rotations():
    encoder = fit_encoder(lambda label, _, seed: np.rot90(make_grating(0.1, seed), label))
    assert not encoder.rotation_


def test_orientation_is_used_when_it_alone_separates_two_of_many_classes():
    def make_image(label, seed):
        if label < 2:
            return np.rot90(make_grating(0.1, seed, side=56), label)
        return make_noise(seed, side=56)

    labels = np.repeat(np.arange(32), [20, 20] + [3] * 30)
    images = [make_image(label, seed) for seed, label in enumerate(labels)]
    encoder = orderless.AdaptiveEncoder(n_words=1, focus=0, detect_copies=False)
    trials = encoder.fit(images, labels).trials_
    invariant_loss, upright_loss = (trials[trials[:, 5] == flag, 3].min() for flag in (1, 0))
    assert invariant_loss - upright_loss < 0.06
    assert not encoder.rotation_


def test_rotation_implies_no_layout_when_mirror_is_set():
    def make_image(label, _, seed):
        return make_patch_image(0, (40, 20 + 40 * label), seed)

    assert fit_encoder(make_image, rotation=True, mirror=False).layout_ == 0


def test_rotation_implies_mirror_when_layout_is_set():
    def make_image(label, _, seed):
        return make_patch_image(0, (20 + 40 * label, 40), seed)

    assert fit_encoder(make_image, rotation=True, layout=2).mirror_


def test_focus_is_chosen_when_the_periphery_is_confounded():
    def make_image(label, group, seed):
        y, x = np.indices((SIDE, SIDE))
        is_central = np.hypot(x - 40, y - 40) < 30
        gratings = [make_grating(index * np.pi / 2, seed) for index in (label, group)]
        noise = np.random.default_rng(seed).normal(0.5, 0.1 * (label ^ group), x.shape)
        return np.where(is_central, gratings[0], noise)

    encoder = fit_encoder(make_image, layout=0, rotation=False, mirror=False)
    losses = dict(zip(encoder.trials_[:, 6], encoder.trials_[:, 3], strict=True))
    assert losses[1] < losses[0]
    assert encoder.focus_ > 0


def test_mirror_is_chosen_when_groups_are_mirror_images():
    def make_image(label, group, seed):
        return make_grating((0.5 + 0.6 * label) * (1 - 2 * group), seed)

    assert fit_encoder(make_image).mirror_


def test_mirror_is_rejected_when_classes_are_mirror_images():
    encoder = fit_encoder(lambda label, _, seed: make_grating(0.8 * (1 - 2 * label), seed))
    losses = encoder.trials_[:, 3]
    is_mirrored = encoder.trials_[:, 1] == 1
    assert losses[is_mirrored].min() > losses[~is_mirrored].max()
    assert not encoder.mirror_


def test_no_layout_is_chosen_when_position_is_confounded():
    def make_image(label, group, seed):
        return make_patch_image(0.5 * label, (40, 20 + 40 * (label ^ group)), seed)

    assert fit_encoder(make_image, mirror=False).layout_ == 0


def test_positions_are_chosen_when_only_quadrants_are_confounded():
    def make_image(label, group, seed):
        """The class is the height of a band in the top half. A bar below changes quadrant."""
        y, x = np.indices((144, 144))
        is_in_band = abs(y - 30 - 20 * label) < 10
        is_in_bar = (abs(x - 56 - 32 * (label ^ group)) < 12) & (y > 80)
        gratings = [make_grating(angle, seed, side=144) for angle in (0, np.pi / 2)]
        return np.select([is_in_band, is_in_bar], gratings, make_noise(seed, side=144))

    assert fit_encoder(make_image, mirror=False).layout_ == 1


def test_no_colour_is_chosen_when_colour_is_confounded():
    def make_image(label, group, seed):
        pixels = make_patch_image(label, (40, 40), seed)
        return pixels[..., None] * [1, 0.8, 0.3 + (label ^ group) / 2]

    assert fit_encoder(make_image, layout=0, mirror=False).colour_ == 0


def test_most_colour_is_chosen_when_texture_is_confounded():
    def make_image(label, group, seed):
        return make_grating(0.5 * (label ^ group), seed)[..., None] * [1, 0.8, 0.3 + label / 2]

    assert fit_encoder(make_image, layout=0, mirror=False).colour_ >= 0.8


def test_grey_images_saved_as_rgb_get_no_colour_channel():
    encoder = fit_encoder(lambda label, _, seed: np.dstack([make_grating(label, seed)] * 3))
    assert (encoder.colour_, "colour_patches" in encoder.channel_weights_) == (0, False)


@pytest.mark.parametrize("mirror", [False, True])
def test_mirror_gives_a_mirror_image_a_similar_vector(mirror):
    images = [
        np.dstack([make_noise(seed), make_noise(seed + 9), make_noise(seed)]).repeat(2, axis=1)
        for seed in range(4)
    ]
    encoder = orderless.AdaptiveEncoder(layout=2, mirror=mirror, colour=0.3, n_words=4).fit(images)
    original, mirrored, other = encoder.transform([images[0], images[0][:, ::-1], images[1]])
    assert np.linalg.norm(original) == pytest.approx(1, abs=0.05)
    assert (original @ mirrored > (1 + original @ other) / 2) == mirror


def test_fixed_colour_fraction_survives_channel_weighting():
    def make_image(label, group, seed):
        return make_grating(0.5 * (label ^ group), seed)[..., None] * [1, 0.8, 0.3 + label / 2]

    encoder = fit_encoder(make_image, colour=0.2, brightness=False, spots=False)
    weights = encoder.channel_weights_
    assert encoder.colour_ == pytest.approx(0.2)
    assert sum(weights[name] for name in weights if "colour" in name) == pytest.approx(0.2)


def test_word_count_has_no_step_at_ten_thousand_images():
    def count_words(image_count, megabytes):
        encoder = orderless.AdaptiveEncoder(megabytes=megabytes)
        templates = make_default_channels()
        space = SearchSpace(
            encoder, templates, orderless.ImageReader().fit([np.eye(9)]), [np.eye(9)] * image_count
        )
        return space.make_encoder(templates, Candidate(2, False, 0.5, False, 0), seed=0)[1]

    assert count_words(10_000, 2000) == count_words(10_001, 2000) > 12
    assert count_words(40_000, 8000) == count_words(10_000, 2000)


def test_vectors_fit_the_memory_budget():
    images = [make_noise(seed) for seed in range(10)]
    vectors = orderless.AdaptiveEncoder(megabytes=0.1).fit_transform(images, [0, 1] * 5)
    assert 0.07e6 < vectors.nbytes <= 0.1e6


def test_local_features_are_rejected_with_the_recipe_to_use():
    with pytest.raises(orderless.DataError, match="recipe fisher"):
        orderless.recipe().fit([orderless.LocalFeatures(np.eye(3))] * 2, [0, 1])


def test_few_images_of_distinct_textures_give_confident_predictions(training, held_out):
    """Each class has its own Gaussians here, so its residuals sum to zero and carry no signal."""
    probabilities = orderless.recipe().fit(*training).predict_proba(held_out[0])
    assert probabilities.max(axis=1).mean() > 0.8


def test_settings_replace_the_stages_of_all_channels_or_of_one(training, held_out):
    settings = {"coder": "vlad", "vocabulary": "kmeans", "fine.extractor": "dense"}
    model = orderless.recipe("auto", n_words=5, **settings).fit(*training)
    channels = model.encoder_.channels_
    assert {type(channel.coder_) for channel in channels} == {orderless.VLADCoder}
    assert {len(channel.coder_.words_) for channel in channels} == {5}
    assert [type(channel.extractor_).__name__ for channel in channels] == [
        "DenseSIFT",
        "MultiscaleSIFT",
        "MultiscaleSIFT",
        "MultiscaleSIFT",
        "GreyPatches",
    ]
    assert model.score(*held_out) == 1


def test_searched_parameters_of_a_channel_cannot_be_set():
    with pytest.raises(orderless.SettingError, match=r"no setting 'fine\.coder"):
        orderless.recipe("auto", **{"fine.coder.vocabulary.n_words": 3})


def test_added_channel_gets_its_fraction_of_the_vector(training):
    edges = orderless.Channel(orderless.EdgePoints(), coder=orderless.VLADCoder(), weight=3)
    channels = orderless.recipe().encoder.feature_channels | {"edges": edges}
    encoder = orderless.recipe(feature_channels=channels, n_words=3).fit(*training).encoder_
    parts = encoder.best_encoder_.split_vectors(encoder.encode(make_stripes("down", 50)))
    assert [part @ part for part in parts] == pytest.approx([1 / 8] * 5 + [3 / 8], abs=0.01)


def test_channels_with_another_coder_have_their_weights_as_squared_lengths(training):
    encoder = orderless.recipe(coder="hard", vocabulary="kmeans", n_words=4, colour=0).encoder
    vectors = encoder.fit(training[0]).transform(training[0][:2])
    for part in encoder.best_encoder_.split_vectors(vectors):
        assert np.square(part).sum(axis=1) == pytest.approx(1 / 5, rel=1e-4)


def test_binary_channel_gets_no_positions(training):
    coder = orderless.HardCoder(orderless.VocabularyTree())
    channels = {"orb": orderless.Channel(orderless.ORB(), coder=coder)}
    encoder = orderless.AdaptiveEncoder(n_words=2, layout=2, feature_channels=channels)
    assert encoder.fit(training[0]).channels_[0].transforms_ == []


def test_only_the_band_that_shows_the_class_is_weighted():
    rng = np.random.default_rng(0)

    def make_image(angle_of_band_2):
        angles = [
            *rng.uniform(0, np.pi, 2),
            angle_of_band_2 + rng.normal(0, 0.1),
            rng.uniform(0, 3),
        ]
        y, x = np.indices((56, 60))
        bands = [np.sin(0.8 * (x * np.cos(angle) + y * np.sin(angle))) for angle in angles]
        return (2 + np.dstack(bands) + rng.normal(0, 0.5, (56, 60, 4))) * [9000, 70, 0.01, 3]

    labels = np.arange(36) % 6
    images = [make_image(label / 2) for label in labels]
    encoder = orderless.AdaptiveEncoder(n_words=2, detect_copies=False).fit(images, labels)
    assert encoder.band_weights_ == [0, 0, 1, 0]
    assert {channel.band for channel in encoder.channels_} <= {2, None}
