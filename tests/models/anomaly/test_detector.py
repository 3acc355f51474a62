import pickle
from copy import copy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from parts import (
    DEFECT_WINDOW,
    QUICK_SETTINGS,
    SHAPE,
    add_spot,
    make_part,
    make_rotated_part,
    make_texture,
)
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import orderless
from orderless import BadImagesError, DataError, SettingError

GENERATORS = {"aligned": make_part, "rotating": make_rotated_part, "texture": make_texture}
GOLDEN_DIRECTORY = Path(__file__).with_name("golden")


def make_detector(**settings):
    return orderless.recipe("anomaly", **QUICK_SETTINGS | settings)


@cache
def train_detector(layout):
    return make_detector().fit(map(GENERATORS[layout], range(12)))


@pytest.mark.parametrize("layout", GENERATORS)
def test_layout_is_chosen_and_defects_are_detected_and_located(layout):
    model = train_detector(layout)
    assert model.layout_ == layout
    good_images = list(map(GENERATORS[layout], range(100, 110)))
    defective_images = list(map(add_spot, good_images))
    assert (model.predict(good_images) == "normal").sum() >= 8
    assert set(model.predict(defective_images)) == {"anomalous"}
    defect_map = model.predict_map(defective_images[0])
    assert defect_map.shape == SHAPE
    peak = np.unravel_index(np.nanargmax(defect_map), SHAPE)
    assert np.hypot(peak[0] - 63, peak[1] - 71) < 14


def test_map_of_a_rotated_part_is_in_the_coordinates_of_the_image():
    image = make_part(50, angle=np.pi / 2)
    image[28:38, 66:78] //= 3
    defect_map = train_detector("rotating").predict_map(image)
    peak = np.unravel_index(np.nanargmax(defect_map), SHAPE)
    assert np.hypot(peak[0] - 33, peak[1] - 72) < 10


@pytest.mark.parametrize("layout", GENERATORS)
def test_blank_unrelated_and_oddly_shaped_images_are_anomalous(layout):
    noise = np.random.default_rng(0).random((300, 200, 3))
    images = [np.zeros(SHAPE), np.ones((1, 1)), noise, noise[:2], noise[:, :1]]
    scores = train_detector(layout).decision_function(images)
    assert np.isfinite(scores).all()
    assert (scores > 0).all()


def test_colour_stain_is_detected_after_training_on_grey_images():
    image = np.dstack([make_part(50)] * 3)
    image[DEFECT_WINDOW] = image[DEFECT_WINDOW] * [1.2, 0.9, 0.9]
    assert train_detector("aligned").predict([image]) == ["anomalous"]


def test_false_alarm_rate_moves_the_threshold_after_fit():
    model = copy(train_detector("texture"))
    images = list(map(make_texture, range(100, 140)))
    strict_scores = model.decision_function(images)
    scores = model.set_params(false_alarm_rate=0.5).decision_function(images)
    assert np.ptp(scores - strict_scores) < 1e-9
    assert (scores > strict_scores).all()
    assert (strict_scores > 0).sum() <= 4
    assert (model.held_out_scores_ > model.threshold_).mean() == 0.5


@pytest.mark.parametrize("layout", GENERATORS)
def test_masked_defect_is_ignored(layout):
    image = add_spot(GENERATORS[layout](50)) / 255
    model = train_detector(layout)
    unmasked_score = model.decision_function([image])[0]
    image[DEFECT_WINDOW] = np.nan
    assert model.decision_function([image])[0] < min(unmasked_score / 4, 1)
    assert np.isnan(model.predict_map(image)[63, 71])


def test_region_that_is_masked_in_training_is_not_scored():
    images = [make_part(seed) / 255 for seed in range(8)]
    for image in images:
        image[:, :16] = np.nan
    model = make_detector().fit(images)
    defect_map = model.predict_map(add_spot(make_part(50)))
    assert np.isnan(defect_map[:, :12]).all()
    assert defect_map[63, 71] > 0
    complement = np.where(np.isnan(images[0]), 0.5, np.nan)
    with pytest.raises(BadImagesError, match="too few of its pixels are valid"):
        model.predict([complement])


def test_defect_in_one_band_of_a_multiband_image_is_detected():
    def make_bands(seed):
        return np.dstack([make_part(6 * seed + band) * (1.0 + band) for band in range(6)])

    model = make_detector().fit(map(make_bands, range(8)))
    image = make_bands(50)
    good_score = model.decision_function([image])[0]
    image[..., 4] = add_spot(image[..., 4])
    assert model.decision_function([image])[0] > max(good_score, 0) + 3


def test_textures_may_differ_in_size():
    model = make_detector().fit(make_texture(seed, (120 + 9 * seed, 150)) for seed in range(8))
    image = make_texture(50, (130, 260))
    good_score, defective_score = model.decision_function([image, add_spot(image)])
    assert defective_score > max(good_score, 0)


@pytest.mark.parametrize("layout", ["aligned", "rotating"])
def test_other_resolution_is_resized_although_one_training_image_differs_in_size(layout):
    images = list(map(GENERATORS[layout], range(12)))
    model = make_detector().fit([*images[:-1], images[-1][:-1]])
    image = GENERATORS[layout](50)
    enlarged = image.repeat(2, axis=0).repeat(2, axis=1)
    score, enlarged_score = model.decision_function([image, enlarged])
    assert enlarged_score == pytest.approx(score, abs=1)


def test_rotating_part_in_a_transposed_frame_is_not_stretched():
    images = [np.rot90(make_rotated_part(seed)) for seed in range(100, 105)]
    assert np.median(train_detector("rotating").decision_function(images)) < 0


def test_results_depend_on_neither_threads_batch_nor_storage(tmp_path):
    model = train_detector("rotating")
    images = list(map(make_rotated_part, range(100, 104)))
    expected = model.decision_function(images).tolist()
    orderless.save(model, tmp_path / "model")
    with orderless.using(threads=3):
        retrained = clone(model).fit(map(make_rotated_part, range(12)))
    for other in retrained, orderless.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert other.decision_function(images[::-1]).tolist() == expected[::-1]


def test_golden_model_gives_its_stored_scores():
    model = orderless.load(GOLDEN_DIRECTORY / "rotating.model")
    images = [make_rotated_part(100), add_spot(make_rotated_part(101))]
    expected = np.loadtxt(GOLDEN_DIRECTORY / "rotating.txt")
    np.testing.assert_allclose(model.decision_function(images), expected, rtol=0.01, atol=0.02)


def test_images_beyond_max_images_refine_the_threshold_unless_they_are_copies():
    images = list(map(make_texture, range(9)))
    assert len(make_detector(max_images=5).fit(images).held_out_scores_) == 9
    assert len(make_detector(max_images=17).fit(images * 2).held_out_scores_) == 9
    assert len(make_detector(max_images=5).fit(images * 2).held_out_scores_) == 9


@pytest.mark.parametrize(
    ("seeds", "options", "message"),
    [
        ([0, 1, 2], {}, "at least 4 distinct good images"),
        ([0, 1, 2, 0, 1, 2], {}, "got 3"),
        (range(6), {"groups": list("aabbcc")}, "got 3"),
        (range(4), {"labels": ["good", "good", "good", "crack"]}, "good images alone"),
        (range(4), {"labels": ["good"]}, "labels must have shape"),
    ],
)
def test_unusable_training_set_is_refused_and_leaves_the_model_unfitted(seeds, options, message):
    model = make_detector()
    with pytest.raises(DataError, match=message):
        model.fit(map(make_part, seeds), **options)
    with pytest.raises(NotFittedError):
        model.predict([make_part(0)])


@pytest.mark.parametrize(
    "settings",
    [
        {"false_alarm_rate": 0},
        {"false_alarm_rate": 5},
        {"layout": "free"},
        {"n_steps": 0},
        {"max_images": 3},
        {"detect_copies": "yes"},
        {"extractor": "random"},
    ],
)
def test_invalid_setting_is_refused(settings):
    with pytest.raises(SettingError, match=next(iter(settings))):
        make_detector(**settings).fit(map(make_part, range(4)))


def test_every_bad_training_image_is_named(tmp_path):
    images = [*map(make_part, range(5)), tmp_path / "first.png", tmp_path / "second.png"]
    with pytest.raises(BadImagesError, match=r"(?s)first\.png.*second\.png"):
        make_detector(max_images=4).fit(images)
