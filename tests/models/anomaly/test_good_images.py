import numpy as np
import pytest
from parts import QUICK_SETTINGS, SHAPE, add_spot, make_part, make_texture

import orderless
from orderless.models.anomaly.good_images import group_good_copies


def fit_detector(images, **settings):
    return orderless.recipe("anomaly", **QUICK_SETTINGS | settings).fit(images)


def test_edited_copies_are_held_out_together_and_count_once():
    images = [make_texture(seed) / 255 * gain for seed in range(6) for gain in (1, 0.9, 0.8, 0.7)]
    good_images = list(map(make_texture, range(100, 120)))
    model = fit_detector(images)
    assert len(model.held_out_scores_) == 6
    assert (model.decision_function(good_images) > 0).mean() <= 0.2
    leaking_model = fit_detector(images, detect_copies=False)
    assert (leaking_model.decision_function(good_images) > 0).mean() > 0.5


@pytest.mark.parametrize("texture_count", [0, 3])
def test_distinct_parts_that_all_resemble_copies_are_not_grouped(texture_count, caplog):
    images = [*map(make_part, [0, *range(12)]), *map(make_texture, range(texture_count))]
    groups = group_good_copies(images, orderless.ImageReader().fit(images), detect_copies=True)
    assert groups.tolist() == [0, *range(12 + texture_count)]
    assert "too similar" in caplog.text


def test_majority_of_copies_is_grouped_if_enough_other_images_remain():
    images = [*map(make_part, range(12)), *map(make_texture, range(5))]
    groups = group_good_copies(images, orderless.ImageReader().fit(images), detect_copies=True)
    assert np.bincount(groups).tolist() == [12, 1, 1, 1, 1, 1]


def test_blank_images_are_excluded(caplog):
    blank_images = [np.full(SHAPE, value, np.uint8) for value in (0, 7, 128, 255)]
    model = fit_detector([*map(make_texture, range(5)), *blank_images[:2]])
    assert len(model.held_out_scores_) == 5
    assert "2 blank training image(s): images[5], images[6]" in caplog.text
    with pytest.raises(orderless.DataError, match="training images are blank"):
        fit_detector(blank_images)


@pytest.mark.parametrize("index", [2, 13])
def test_defective_training_image_is_named(index, caplog):
    images = list(map(make_texture, range(16)))
    images[index] = add_spot(images[index])
    fit_detector(images, max_images=8)
    assert caplog.text.rstrip().endswith(f"not good: images[{index}]")
