"""Copies stay on one side of every split, and are detected once."""

from functools import partial

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from views import make_textured_image

import orderless
from orderless import CalibratedRidge, DataError, SettingError
from orderless._numerics.grouping import group_equal_arrays
from orderless.models import copy_groups
from orderless.reporting.thumbnails import find_worst_mistakes

ORIGINAL_COUNT = 12


@pytest.fixture(scope="module")
def augmented():
    """Three copies of each original, with labels that are independent of the pixels."""
    images = []
    for seed in range(ORIGINAL_COUNT):
        original = make_textured_image(seed, (110, 130))
        images += [original, original[2:, 2:], original.clip(max=240) + 15]
    return images, np.arange(ORIGINAL_COUNT).repeat(3) % 2


@pytest.fixture
def detection_sizes(monkeypatch):
    """The image count of each detection, by a stub for which mirror images are copies."""
    sizes = []

    def group_mirror_images(images):
        sizes.append(len(images))
        return group_equal_arrays(np.maximum(image, image[:, ::-1]) for image in images)

    monkeypatch.setattr(copy_groups, "group_copies", group_mirror_images)
    return sizes


@pytest.fixture
def mirrored(training):
    """Each training image followed by its mirror image."""
    images, labels = training
    crops = [image[:40, :40] for image in images]
    return [copy for crop in crops for copy in (crop, crop[:, ::-1])], np.repeat(labels, 2)


@pytest.fixture
def ridge_groups(monkeypatch):
    """The `groups` of each call of `CalibratedRidge.fit`."""
    calls = []
    fit = CalibratedRidge.fit

    def record_groups(self, X, y, groups=None):
        calls.append(groups)
        return fit(self, X, y, groups)

    monkeypatch.setattr(CalibratedRidge, "fit", record_groups)
    return calls


def make_model(**settings):
    return orderless.recipe("spm", **{"n_words": 8, "n_samples": 500} | settings)


def get_group_sizes(groups):
    return set(np.unique(groups, return_counts=True)[1].tolist())


def test_held_out_accuracy_is_near_chance_on_random_labels(augmented):
    make_ridge_model = partial(make_model, classifier="ridge", n_words=50, n_samples=3000)
    leaking_model = make_ridge_model(detect_copies=False).fit(*augmented)
    assert leaking_model.classifier_.held_out_accuracy_ > 0.9
    assert make_ridge_model().fit(*augmented).classifier_.held_out_accuracy_ < 0.75


def test_evaluated_accuracy_is_near_chance_on_random_labels(augmented):
    splits = partial(orderless.folds, augmented[1], 3)
    evaluate = partial(orderless.evaluate, make_model(n_words=50), *augmented, splits)
    assert evaluate(detect_copies=False).accuracy > 0.85
    result = evaluate()
    assert result.accuracy < 0.75
    assert (result.counts.copy_groups, result.counts.images_in_copy_groups) == (12, 36)
    assert 0 < len(find_worst_mistakes(result)) < round(36 * (1 - result.accuracy))


def test_compare_detects_once_for_all_nested_models(mirrored, detection_sizes, ridge_groups):
    model = make_model(classifier="ridge")
    models = {
        "plain": model,
        "search": GridSearchCV(model, {"classifier__penalty": [1]}, cv=2),
        "pipeline": make_pipeline(model.encoder, CalibratedRidge()),
        "selection": make_model(classifier="ridge", selection="csurka", sizes=4, restarts=1),
    }
    results = orderless.compare(models, *mirrored, partial(orderless.folds, mirrored[1], 2))
    assert detection_sizes == [36]
    assert [get_group_sizes(groups) for groups in ridge_groups] == [{2}] * 14
    assert all(result.outcomes.probabilities is not None for result in results.values())
    assert results["plain"].outcomes.model.detect_copies is True


@pytest.mark.parametrize(
    ("settings", "expected_sizes"),
    [
        ({"novel_fraction": 0}, []),
        ({}, [36]),
        ({"classifier": "ridge"}, [36]),
        ({"classifier": "ridge", "detect_copies": False}, []),
        ({"classifier": GridSearchCV(orderless.LinearSVM(), {"C": [1]}, cv=2)}, [36]),
        ({"classifier": "ridge", "selection": "csurka", "sizes": 4, "restarts": 2}, [36]),
    ],
)
def test_fit_detects_only_for_an_inner_split(settings, expected_sizes, mirrored, detection_sizes):
    make_model(**settings).fit(*mirrored)
    assert detection_sizes == expected_sizes


def test_search_of_auto_gets_copies_merged_with_groups(mirrored, detection_sizes, monkeypatch):
    def check_groups(reader, images, task, rng):
        assert get_group_sizes(task.groups) == {2, 4}
        raise InterruptedError

    monkeypatch.setattr("orderless.models.search_space.SurrogateSearch", check_groups)
    groups = ["a", "b", "b", *map(str, range(33))]
    with pytest.raises(InterruptedError):
        orderless.recipe().fit(*mirrored, groups)
    assert detection_sizes == [36]


def test_encoder_in_a_plain_pipeline_detects_copies(mirrored, detection_sizes, monkeypatch, caplog):
    def check_groups(reader, images, task, rng):
        assert get_group_sizes(task.groups) == {2}
        raise InterruptedError

    monkeypatch.setattr("orderless.models.search_space.SurrogateSearch", check_groups)
    pipeline = make_pipeline(orderless.AdaptiveEncoder(), CalibratedRidge())
    with pytest.raises(InterruptedError):
        orderless.evaluate(pipeline, *mirrored, partial(orderless.folds, mirrored[1], 2))
    assert (detection_sizes, caplog.text) == ([36], "")
    with pytest.raises(InterruptedError):
        pipeline.fit(*mirrored)
    assert "use ImageClassifier" in caplog.text


def test_evaluate_follows_the_setting_of_its_model(mirrored, detection_sizes):
    splits = partial(orderless.folds, mirrored[1], 2)
    result = orderless.evaluate(make_model(detect_copies=False), *mirrored, splits)
    orderless.evaluate(make_model(classifier="ridge"), *mirrored, splits, detect_copies=False)
    assert (detection_sizes, result.counts.copy_groups) == ([], None)
    with pytest.raises(SettingError, match="detect_copies must be"):
        orderless.evaluate(make_model(detect_copies="no"), *mirrored, splits)


@pytest.mark.usefixtures("detection_sizes")
def test_errors_name_copies_as_the_cause_of_too_few_groups(mirrored):
    images = [mirrored[0][index] for index in (0, 1, 0, 12, 13, 12)]
    labels = list("aaabbb")
    message = "because copies .* reduces 6 groups to 2; .*detect_copies=false"
    for splits in (
        partial(orderless.folds, labels, 2),
        partial(orderless.folds, labels, 3),
        partial(orderless.per_class_splits, labels, 1),
        [([0, 3], [1, 4])],
    ):
        with pytest.raises(DataError, match=message):
            orderless.evaluate(make_model(), images, labels, splits)
    with pytest.raises(DataError, match=message):
        make_model(selection="csurka").fit(images, labels)
    with pytest.raises(DataError, match=r"but there are 2$"):
        orderless.evaluate(
            make_model(), images, labels, partial(orderless.folds, labels, 3), labels
        )
