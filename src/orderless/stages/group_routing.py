"""Passes cross-validation groups to every inner split of an estimator."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import is_regressor
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter
lazy from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from orderless._numerics.grouping import factorize_values
from orderless._runtime.errors import SettingError
from orderless.stages.base import is_stage_instance, list_nested_stages
from orderless.stages.protocols import Stage

_DEFAULT_FOLD_COUNT = 5  # What scikit-learn takes for cv=None.


def fit_with_groups(estimator: Any, X: object, y: ArrayLike, groups: ArrayLike | None) -> None:
    """Fit `estimator` so that no split inside it divides a group, or raise `SettingError`.

    `estimator` must be a clone: each `cv` in it that is None or a number of folds is replaced by
    `StratifiedGroupKFold` (`GroupKFold` in a regressor), and each nested `fit` that takes `groups`
    is set to request them.
    """
    stages = list_nested_stages(estimator)
    validators = list(filter(_has_splitter, stages))
    consumers = list(filter(_takes_groups, stages))
    if groups is None or not (consumers or validators):
        estimator.fit(X, y)
    elif _count_groups(groups) < np.size(groups):
        _fit_with_routing(estimator, X, y, groups, consumers, validators)
    # Every group has one member, so any splitter keeps the groups whole. Routing is avoided, as
    # several of scikit-learn's estimators do not support it.
    elif group_validators := list(filter(_has_group_splitter, validators)):
        _fit_with_routing(estimator, X, y, groups, consumers, group_validators)
    elif _takes_groups(estimator):
        estimator.fit(X, y, groups=groups)
    else:
        estimator.fit(X, y)


def _fit_with_routing(
    estimator: Any,
    X: object,
    y: ArrayLike,
    groups: ArrayLike,
    consumers: list[Any],
    validators: list[Stage],
) -> None:
    group_count = _count_groups(groups)
    with config_context(enable_metadata_routing=True):
        for consumer in consumers:
            consumer.set_fit_request(groups=True)
        for validator in validators:
            _use_group_splitter(validator, min(_DEFAULT_FOLD_COUNT, group_count))
            _route_to_searched_stages(validator)
        if not _consumes_groups(estimator, "fit"):
            raise SettingError(
                f"{type(estimator).__name__} does not pass groups to its inner splits"
            )
        estimator.fit(X, y, groups=groups)


def _route_to_searched_stages(validator: Stage) -> None:
    """Request groups for the stages among the candidate values of a parameter search."""
    parameters = validator.get_params(deep=False)
    grids = parameters.get("param_grid") or parameters.get("param_distributions") or []
    value_lists = [*grid.values() for grid in ([grids] if isinstance(grids, Mapping) else grids)]
    values = [*items for items in value_lists if isinstance(items, Iterable)]
    for stage in filter(_takes_groups, filter(is_stage_instance, values)):
        if not _consumes_groups(parameters["estimator"], "fit"):
            raise SettingError(
                f"{type(validator).__name__} cannot pass groups to its candidate "
                f"{type(stage).__name__}; use that as the step of its estimator too"
            )
        stage.set_fit_request(groups=True)


def _takes_groups(stage: object) -> bool:
    return bool(has_fit_parameter(stage, "groups"))


def _count_groups(groups: ArrayLike) -> int:
    return int(factorize_values(np.ravel(groups).tolist()).max(initial=0)) + 1


def _consumes_groups(consumer: object, method: str) -> bool:
    return bool(get_routing_for_object(consumer).consumes(method, ["groups"]))


def _has_splitter(stage: Stage) -> bool:
    return not isinstance(stage.get_params(deep=False).get("cv", "prefit"), str)


def _has_group_splitter(stage: Stage) -> bool:
    return _consumes_groups(stage.get_params(deep=False)["cv"], "split")


def _use_group_splitter(stage: Stage, default_fold_count: int) -> None:
    splitter = stage.get_params(deep=False)["cv"]
    if splitter is None or isinstance(splitter, Integral):
        splitter_class = GroupKFold if is_regressor(stage) else StratifiedGroupKFold
        stage.set_params(cv=splitter_class(splitter or default_fold_count))
    elif not _consumes_groups(splitter, "split"):
        raise SettingError(
            f"the cv of {type(stage).__name__} ignores groups, so related or identical images "
            "would leak between its folds; use a number of folds or a splitter such as GroupKFold"
        )
