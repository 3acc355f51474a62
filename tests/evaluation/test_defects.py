import numpy as np
import pytest
from parts import QUICK_SETTINGS, add_spot, make_texture
from sklearn.metrics import roc_auc_score
from support import write_image

import orderless
from orderless.evaluation.defect_datasets import select_training_indices
from orderless.evaluation.defects import (
    compute_histogram_auroc,
    count_pixel_scores,
    read_defect_mask,
)


def test_histogram_auroc_matches_the_exact_one():
    rng = np.random.default_rng(0)
    is_defect = rng.random((3, 40, 50)) < 0.1
    maps = (3 * rng.standard_t(3, is_defect.shape) + 4 * is_defect).astype(np.float32)
    histograms = sum(map(count_pixel_scores, maps, is_defect, strict=True))
    expected = roc_auc_score(is_defect.ravel(), maps.ravel())
    assert compute_histogram_auroc(histograms) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("values", [[0, 0, 1, 3], [0, 100, 200, 255]])
def test_mask_may_have_region_indices_or_soft_edges(values, tmp_path):
    write_image(tmp_path / "mask.png", np.array([values], np.uint8))
    assert read_defect_mask(tmp_path / "mask.png", (1, 4)).tolist() == [[False, False, True, True]]


def test_training_images_that_copy_a_good_test_image_or_share_a_group_are_excluded():
    images = list(map(make_texture, range(8)))
    training_set = orderless.Dataset(images, ["good"] * 8, list("abcdefgh"))
    test_images = [images[1][:, ::-1], add_spot(images[2]), images[3], make_texture(50)]
    test_set = orderless.Dataset(test_images, ["good", "spot", "spot", "spot"], list("xyzf"))
    indices = select_training_indices(orderless.recipe("anomaly"), training_set, test_set, ["good"])
    assert indices == [0, 2, 3, 4, 6, 7]


def test_good_class_is_found_by_name_and_is_required():
    model = orderless.recipe("anomaly", **QUICK_SETTINGS).fit(map(make_texture, range(4)))
    images = [make_texture(50), add_spot(make_texture(51))]
    result = orderless.evaluate_defects(model, images, ["OK", "NG"])
    assert result.is_defective.tolist() == [False, True]
    with pytest.raises(orderless.DataError, match="needs a class of good images"):
        orderless.evaluate_defects(model, images, [0, 1])


def test_unscored_defect_counts_as_missed():
    defect_map = np.array([[np.nan, 5, 1, np.nan]], np.float32)
    is_defect = np.array([[True, True, False, False]])
    assert compute_histogram_auroc(count_pixel_scores(defect_map, is_defect)) == 0.5
    assert compute_histogram_auroc(count_pixel_scores(defect_map, is_defect & False)) is None
