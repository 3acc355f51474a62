from collections import Counter

import numpy as np
import pytest

import orderless

LABELS = np.random.default_rng(0).permutation(np.repeat(["a", "b", "c"], [5, 9, 14]))


def test_per_class_splits_are_balanced_disjoint_and_distinct():
    splits = orderless.per_class_splits(LABELS, train_per_class=4, n_splits=3)
    for train, test in splits:
        assert Counter(LABELS[train]) == {"a": 4, "b": 4, "c": 4}
        assert sorted([*train, *test]) == list(range(28))
    assert len({tuple(train) for train, _ in splits}) == 3


def test_test_per_class_limits_test_set():
    ((train, test),) = orderless.per_class_splits(LABELS, train_per_class=3, test_per_class=4)
    assert Counter(LABELS[test]) == {"a": 2, "b": 4, "c": 4}
    assert set(train).isdisjoint(test)


def test_folds_test_each_image_once_and_every_class_in_each_fold():
    splits = orderless.folds(LABELS, n_folds=5)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(28))
    for train, test in splits:
        assert set(LABELS[test]) == {"a", "b", "c"}
        assert sorted([*train, *test]) == list(range(28))


@pytest.mark.parametrize(
    ("make_splits", "count"), [(orderless.per_class_splits, 5), (orderless.folds, 6)]
)
def test_error_names_class_with_too_few_images(make_splits, count):
    with pytest.raises(orderless.DataError, match=r"needs 6 images.*'a' has 5$"):
        make_splits(LABELS, count)


@pytest.mark.parametrize("seed", range(8))
def test_training_and_test_groups_are_disjoint(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=90)
    groups = rng.integers(25, size=90)
    if seed % 2 == 0:
        groups = groups // 4 + 10 * labels  # Each group then has a single class.
    fold_splits = orderless.folds(labels, n_folds=3, random_state=seed, groups=groups)
    random_splits = orderless.per_class_splits(
        labels, train_per_class=7, n_splits=2, random_state=seed, groups=groups
    )
    for train, test in fold_splits + random_splits:
        assert set(groups[train]).isdisjoint(groups[test])
        assert set(labels[train]) == set(labels[test]) == {0, 1, 2}
    assert sorted(np.concatenate([test for _, test in fold_splits])) == list(range(90))
    assert all(np.bincount(labels[train]).tolist() == [7] * 3 for train, _ in random_splits)


@pytest.mark.parametrize("seed", range(5))
def test_folds_train_on_class_that_is_concentrated_in_one_group(seed):
    # StratifiedGroupKFold puts groups 0 and 3, and so all of class "b", in the same fold.
    counts = [1, 6, 3, 5, 5]
    labels = np.repeat(["b", "a", "a", "a", "b"], counts)
    groups = np.repeat([0, 1, 2, 3, 3], counts)
    splits = orderless.folds(labels, n_folds=2, random_state=seed, groups=groups)
    assert [set(labels[train]) for train, _ in splits] == [{"a", "b"}] * 2


@pytest.mark.parametrize("make_splits", [orderless.folds, orderless.per_class_splits])
def test_splits_reject_class_with_single_group(make_splits):
    groups = np.where(LABELS == "a", -1, np.arange(28))
    with pytest.raises(orderless.DataError, match="group"):
        make_splits(LABELS, 2, groups=groups)
