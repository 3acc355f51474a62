"""Divides labelled images into training and test sets."""

from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orderless._numerics.grouping import Groups, factorize_values, merge_groups
from orderless._runtime.arrays import encode_labels
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_integer, make_rng
from orderless.models.copy_groups import TooFewGroupsError
from orderless.stages.classifiers.targets import as_numeric_targets, is_numeric_target

type Indices = NDArray[np.intp]
type Split = tuple[Indices, Indices]
"""The indices of the training images and of the test images, as scikit-learn's `cv` takes them."""

_MAX_DRAW_ATTEMPTS = 50


def per_class_splits(
    labels: ArrayLike,
    train_per_class: int,
    n_splits: int = 1,
    random_state: int | None = 0,
    test_per_class: int | None = None,
    groups: ArrayLike | None = None,
) -> list[Split]:
    """Draw a fixed number of training images from each class, and test on the remainder.

    This is the protocol of the papers.

    Parameters
    ----------
    labels : array of shape (n,)
        The class of each image.
    train_per_class : int
        The number of training images in each class.
    n_splits : int
        The number of independent splits.
    random_state : int or None
        Seeds the draws.
    test_per_class : int, optional
        The maximum number of test images in each class.
    groups : array of shape (n,), optional
        An image in the group of a training image is never tested.

    Returns
    -------
    list of (array, array)
        The sorted training indices and test indices of each split.
    """
    if test_per_class is not None:
        check_integer("test_per_class", test_per_class, 1)
    check_integer("train_per_class", train_per_class, 1)
    check_integer("n_splits", n_splits, 1)
    indices_by_class = _list_indices_by_class(
        labels, min_count=train_per_class + 1, purpose=f"training on {train_per_class} and testing"
    )
    rng = make_rng(random_state)
    image_count = sum(map(len, indices_by_class))
    group_indices = merge_groups(np.arange(image_count), groups)
    return [
        _draw_split(indices_by_class, group_indices, train_per_class, test_per_class, rng)
        for _ in range(n_splits)
    ]


def folds(
    labels: ArrayLike,
    n_folds: int,
    random_state: int | None = 0,
    groups: ArrayLike | None = None,
    *,
    regression: bool | None = None,
) -> list[Split]:
    """Make the splits of stratified cross-validation, which tests each image once.

    Every split trains on every class. Without groups, it also tests every class.

    Parameters
    ----------
    labels : array of shape (n,)
        The class or the numeric target of each image.
    n_folds : int
        The number of splits; at least 2.
    random_state : int or None
        Seeds the assignment of images to folds.
    groups : array of shape (n,), optional
        Images of one group are in the same fold.
    regression : bool, optional
        Whether `labels` are numbers whose range each fold should span. By default they are if they
        are fractional or mostly distinct numbers, and not strings.

    Returns
    -------
    list of (array, array)
        The sorted training indices and test indices of each split.
    """
    check_integer("n_folds", n_folds, 2)
    if is_numeric_target(labels) if regression is None else regression:
        values = as_numeric_targets(labels, np.size(labels))
        return _make_numeric_folds(values, n_folds, make_rng(random_state), groups)
    indices_by_class = _list_indices_by_class(
        labels, min_count=n_folds, purpose=f"{n_folds}-fold cross-validation"
    )
    rng = make_rng(random_state)
    shuffled_indices = np.concatenate([rng.permutation(indices) for indices in indices_by_class])
    image_count = len(shuffled_indices)
    group_indices = merge_groups(np.arange(image_count), groups)
    if group_indices.max() + 1 == image_count:
        test_sets = [np.sort(shuffled_indices[fold::n_folds]) for fold in range(n_folds)]
    else:
        test_sets = _assign_groups_to_folds(labels, group_indices, n_folds, rng)
    return [(np.setdiff1d(shuffled_indices, test), test) for test in test_sets]


def given_split(train: Sized, test: Sized) -> list[Split]:
    """Make the split of a predefined training set and test set.

    Parameters
    ----------
    train, test : sequences
        The training images and the test images. Only their lengths are used.

    Returns
    -------
    list of (array, array)
        One split, whose indices refer to the concatenation `train + test`.
    """
    return [(np.arange(len(train)), len(train) + np.arange(len(test)))]


def _list_indices_by_class(labels: ArrayLike, *, min_count: int, purpose: str) -> list[Indices]:
    """Return the image indices of each class. Raise `DataError` if one has under `min_count`."""
    classes, y_true = encode_labels(labels, len(labels))  # type: ignore[arg-type]
    indices_by_class = [np.flatnonzero(y_true == index) for index in range(len(classes))]
    small_classes = [
        f"{label!r} has {len(indices)}"
        for label, indices in zip(classes.tolist(), indices_by_class, strict=True)
        if len(indices) < min_count
    ]
    if small_classes:
        raise DataError(
            f"{purpose} needs {min_count} images of each class, but {', '.join(small_classes)}"
        )
    return indices_by_class


def _draw_split(
    indices_by_class: list[Indices],
    groups: Groups,
    train_per_class: int,
    test_per_class: int | None,
    rng: np.random.Generator,
) -> Split:
    """Return a random split in which every class has test images outside the training groups."""
    for _ in range(_MAX_DRAW_ATTEMPTS):
        shuffled_classes = [rng.permutation(indices) for indices in indices_by_class]
        is_training_group = np.zeros(len(groups), bool)
        train_by_class = []
        for indices in shuffled_classes:
            # Sort by group, with the training groups first, so that training uses few groups.
            class_groups = groups[indices]
            order = np.lexsort(
                (factorize_values(class_groups.tolist()), ~is_training_group[class_groups])
            )
            train_indices = indices[order[:train_per_class]]
            is_training_group[groups[train_indices]] = True
            train_by_class.append(train_indices)
        test_by_class = [
            indices[~is_training_group[groups[indices]]][:test_per_class]
            for indices in shuffled_classes
        ]
        if all(map(len, test_by_class)):
            return np.sort(np.concatenate(train_by_class)), np.sort(np.concatenate(test_by_class))
    raise TooFewGroupsError(
        f"with train_per_class={train_per_class}, a class has no group of images left to test"
    )


def _assign_groups_to_folds(
    labels: ArrayLike, groups: Groups, n_folds: int, rng: np.random.Generator
) -> list[Indices]:
    """Return the test indices of each fold.

    In order of decreasing size, each group goes to the fold that has the smallest fraction of the
    group's classes. scikit-learn's `StratifiedGroupKFold` can put a whole class in one fold where
    this does not, and takes 20 times as long for many small groups.
    """
    classes, y_true = encode_labels(labels, len(groups))
    group_ends = np.bincount(groups).cumsum()
    indices_by_group = np.split(np.argsort(groups, kind="stable"), group_ends[:-1])
    group_count = len(indices_by_group)
    _check_group_count(group_count, n_folds)

    image_weights = 1 / np.bincount(y_true)[y_true]
    class_fractions = np.zeros((n_folds, len(classes)))
    fold_indices = np.empty(len(groups), np.intp)
    shuffled_groups = (indices_by_group[index] for index in rng.permutation(group_count))
    for indices in sorted(shuffled_groups, key=len, reverse=True):
        overlaps = class_fractions[:, y_true[indices]] @ image_weights[indices]
        fold = np.lexsort((class_fractions.sum(axis=1), overlaps))[0]
        np.add.at(class_fractions[fold], y_true[indices], image_weights[indices])
        fold_indices[indices] = fold

    single_fold_classes = classes[np.count_nonzero(class_fractions, axis=0) < 2].tolist()
    if single_fold_classes:
        raise TooFewGroupsError(
            f"these classes have too few groups of images to train and test: {single_fold_classes}"
        )
    return [np.flatnonzero(fold_indices == fold) for fold in range(n_folds)]


def _make_numeric_folds(
    values: NDArray[np.float64], n_folds: int, rng: np.random.Generator, groups: ArrayLike | None
) -> list[Split]:
    """Sort the groups by mean target, and give each fold one of every `n_folds` consecutive ones.

    Among those, the largest group goes to the smallest fold, and ties are broken at random.
    """
    group_indices = merge_groups(np.arange(len(values)), groups)
    group_sizes = np.bincount(group_indices)
    group_count = len(group_sizes)
    _check_group_count(group_count, n_folds)
    mean_values = np.bincount(group_indices, values) / group_sizes
    sorted_groups = np.lexsort((rng.random(group_count), mean_values))
    group_folds = np.empty(group_count, np.intp)
    fold_sizes = np.zeros(n_folds, np.intp)
    for start in range(0, group_count, n_folds):
        block = sorted_groups[start : start + n_folds]
        block = block[np.argsort(-group_sizes[block], kind="stable")]
        block_folds = np.lexsort((rng.random(n_folds), fold_sizes))[: len(block)]
        group_folds[block] = block_folds
        fold_sizes[block_folds] += group_sizes[block]
    is_test = group_folds[group_indices] == np.arange(n_folds)[:, None]
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in is_test]


def _check_group_count(group_count: int, n_folds: int) -> None:
    if group_count < n_folds:
        raise TooFewGroupsError(
            f"{n_folds} folds need as many groups of images, but there are {group_count}"
        )
