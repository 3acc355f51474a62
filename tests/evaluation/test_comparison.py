import numpy as np
import pytest
from PIL import Image
from sklearn.base import BaseEstimator
from support import make_stripes, write_image

import orderless
from orderless.retrieval.copies.grouping import group_copies


class IdentityModel(BaseEstimator):
    """Returns each descriptor as the scores, and asserts that it was not a training input."""

    def fit(self, images, labels, groups=None):
        self.training_ids_ = set(map(id, images))
        self.groups_ = groups
        return self

    def decision_function(self, images):
        assert self.training_ids_.isdisjoint(map(id, images))
        return np.array([image.descriptors[0] for image in images], float)


def make_inputs(scores):
    """Return `LocalFeatures` whose only descriptor is a row of `scores`."""
    return [
        orderless.LocalFeatures(np.float32([row]), np.zeros((1, 2)), image_shape=(9, 9))
        for row in scores
    ]


def test_evaluate_matches_manually_computed_metrics():
    test_scores = [[3, 2, 1], [3, 2, 1], [1, 2, 3], [1, 3, 2], [3, 2, 1]]
    train_scores = [[0, 0, 1], [1, 0, 0], [0, 1, 0]]
    splits = [([5, 6, 7], [0, 1, 2, 3]), ([5, 6, 7], [0, 4])]
    images = make_inputs(test_scores + train_scores)
    result = orderless.evaluate(IdentityModel(), images, list("aaabbcab"), splits)
    assert result.confusion_matrix == [[3, 0, 1], [1, 1, 0], [0, 0, 0]]
    assert result.class_accuracies == [0.75, 0.5, None]
    assert result.class_recalls == [0.75, 0.5, None]
    assert result.class_precisions == [0.75, 1, 0]
    assert result.split_accuracies == pytest.approx([5 / 6, 1 / 2])
    assert (result.accuracy, result.mean_rank, result.std_over_classes) == (0.625, 1.5, 0.125)
    assert result.mean_class_accuracy == pytest.approx(2 / 3)
    assert result.std_over_splits == pytest.approx(2**0.5 / 6)


def test_evaluate_excludes_copies_and_groups_of_test_images_from_training(caplog):
    scores = [[2, 1, 0], [1, 2, 0], [3, 1, 0], [1, 3, 0], [0, 0, 1], [2, 1, 0], [1, 4, 0]]
    images = make_inputs(scores)
    splits = [(range(5), [5, 6])]
    result = orderless.evaluate(
        IdentityModel(), images, list("ababcab"), splits, groups=list("uvwxyzv")
    )
    assert result.outcomes.model.training_ids_ == set(map(id, images[2:5]))
    assert "Excluded 2" in caplog.text
    assert (result.counts.excluded_copies, result.counts.excluded_by_group) == (1, 1)


def test_evaluate_passes_training_groups_to_model():
    images = make_inputs([[2, 1, 0], [1, 2, 0], [0, 0, 1], [3, 1, 0]])
    splits = [([0, 1, 2], [3])]
    result = orderless.evaluate(IdentityModel(), images, list("abca"), splits, groups=list("uvuw"))
    assert result.outcomes.model.groups_.tolist() == [0, 1, 0]


def test_identical_images_are_grouped_across_names_and_formats(tmp_path):
    first_pixels = make_stripes("down", 0)
    second_pixels = make_stripes("down", 1)
    jpeg_paths = [
        write_image(tmp_path / "a.jpg", first_pixels),
        write_image(tmp_path / "b.jpg", second_pixels),
        write_image(tmp_path / "c.JPEG", first_pixels, comment="a copy"),
    ]
    assert group_copies(jpeg_paths).tolist() == [0, 1, 0]
    with Image.open(jpeg_paths[1]) as decoded_image:
        decoded_image.save(tmp_path / "d.png")
    assert group_copies([*jpeg_paths, tmp_path / "d.png"]).tolist() == [0, 1, 0, 1]
    png_path = write_image(tmp_path / "e.png", first_pixels)
    mixed_inputs = [first_pixels, Image.fromarray(first_pixels), png_path, second_pixels]
    assert group_copies(mixed_inputs).tolist() == [0, 0, 0, 1]


def test_evaluate_rejects_class_without_training_images():
    with pytest.raises(orderless.DataError, match=r"no training images: \['c'\]"):
        orderless.evaluate(
            IdentityModel(), make_inputs(np.eye(3)), list("abc"), splits=[([0, 1], [2])]
        )
