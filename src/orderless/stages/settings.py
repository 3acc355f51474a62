"""Changes a model's parameters and stages by short names, such as `n_words` or `coder.alpha`."""

import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from orderless._runtime.errors import ModelFileError, SettingError
from orderless.io.model_file.registry import SELECTABLE_ROLES, get_choices, get_stage_class
from orderless.io.model_file.serialization import load
from orderless.stages.protocols import Stage, VocabularySource
lazy from orderless.stages.vocabulary.dbow import is_dbow_name, read_dbow_vocabulary

_INHERITED_PARAMETERS = ("n_words", "vocabulary")
"""A stage that is replaced by name passes these on, so learning and coding stay independent."""
_OUTER_STAGES = ("encoder", "feature_channels", "transforms", "coder", "classifier")
"""Parameters that contain other stages, outermost first."""


class _StageContainer:
    """Presents stages that have no parent estimator as the parameters of one."""

    def __init__(self, stages: dict[str, Any]) -> None:
        self.stages = stages

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.stages | {
            f"{role}__{name}": value
            for role, stage in self.stages.items()
            for name, value in stage.get_params().items()
        }

    def set_params(self, **params: object) -> Self:
        for path, value in params.items():
            role, _, nested_path = path.partition("__")
            if nested_path:
                self.stages[role].set_params(**{nested_path: value})
            else:
                self.stages[role] = value
        return self


def apply_settings(model: Stage, settings: Mapping[str, object]) -> None:
    """Change `model` in place. The order of `settings` does not matter."""
    for key in _sort_keys(settings):
        params = model.get_params()
        for path in _find_paths(params, key):
            value = _convert_value(_get_name(path), params[path], settings[key])
            model.set_params(**{path: value})


def configure_stages(stages: Mapping[str, Stage], settings: Mapping[str, object]) -> dict[str, Any]:
    """Return copies of `stages`, which are keyed by role, with `settings` applied."""
    container = _StageContainer({role: clone(stage) for role, stage in stages.items()})
    apply_settings(container, settings)
    return container.stages


def get_settings(model: Stage) -> dict[str, object]:
    """Return the parameters that take a plain value, by their full dotted paths."""
    return {
        path.replace("__", "."): value
        for path, value in model.get_params().items()
        if _is_plain(value) and _get_name(path) not in SELECTABLE_ROLES
    }


def make_unknown_setting_error(key: str, valid_names: list[str]) -> SettingError:
    """Return the error for `key`, with the closest of `valid_names` as a suggestion."""
    close_names = difflib.get_close_matches(key.rpartition(".")[2], valid_names, n=1)
    hint = f" Did you mean {close_names[0]!r}?" if close_names else ""
    if key in SELECTABLE_ROLES and "classifier" in valid_names:
        hint = " To replace stages, name another recipe, such as fisher or spm."
    return SettingError(f"there is no setting {key!r}.{hint} Settings: {', '.join(valid_names)}")


def load_vocabulary(path: Path) -> VocabularySource:
    """Return the frozen vocabulary in a model file or a DBoW2 text file."""
    if is_dbow_name(path):
        return read_dbow_vocabulary(path)
    return extract_vocabulary(load(path), path)


def extract_vocabulary(model: object, path: Path) -> VocabularySource:
    """Return the frozen vocabulary of a learner, coder, encoder or classifier read from `path`."""
    vocabulary = model
    for name in "encoder_", "coder_", "vocabulary_":
        vocabulary = getattr(vocabulary, name, vocabulary)
    if isinstance(vocabulary, np.ndarray | FrozenEstimator):
        return vocabulary
    if not hasattr(vocabulary, "words_"):
        raise ModelFileError(f"{path}: it holds no trained vocabulary")
    return FrozenEstimator(vocabulary)


def _sort_keys(settings: Mapping[str, object]) -> list[str]:
    """Order stages from the outside in, then plain values; each short key before longer ones."""

    def get_sort_key(key: str) -> tuple[int, bool]:
        path = key.replace(".", "__")
        name = _get_name(path)
        if name in _OUTER_STAGES:
            rank = _OUTER_STAGES.index(name)
        else:
            is_stage = name in SELECTABLE_ROLES or isinstance(settings[key], Stage)
            rank = len(_OUTER_STAGES) + (0 if is_stage else 1)
        return rank, "__" in path  # So that one stage's random_state overrides the general one.

    return sorted(settings, key=get_sort_key)


def _get_name(path: str) -> str:
    return path.rpartition("__")[2]


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _find_paths(params: Mapping[str, object], key: str) -> list[str]:
    """Return the paths in `params` that end in `key`."""
    suffix = "__" + key.replace(".", "__")
    paths = [path for path in params if f"__{path}".endswith(suffix)]
    if not paths:
        valid_names = {
            _get_name(path)
            for path, value in params.items()
            if _is_plain(value) or _get_name(path) in SELECTABLE_ROLES
        }
        raise make_unknown_setting_error(key.replace("__", "."), sorted(valid_names))
    # Equal values under one name are one setting, such as the alpha of a dictionary and its coder.
    # So are stages of one class, such as the coders of several channels.
    describe = type if key in SELECTABLE_ROLES else repr
    if key != "random_state" and len({describe(params[path]) for path in paths}) > 1:
        raise SettingError(f"{key!r} could mean {' or '.join(paths).replace('__', '.')}")
    return paths


def _convert_value(name: str, old_value: object, value: object) -> object:
    """Return what the parameter `name` is set to for the setting `value`."""
    if name in SELECTABLE_ROLES and isinstance(value, str | os.PathLike):
        return _select_stage(name, old_value, os.fspath(value))
    if not _is_plain(value):
        copy = clone(value, safe=False)  # Later settings must not change the caller's object.
        if name == "coder" and isinstance(value, Stage):
            copy.vocabulary = copy.get_vocabulary()  # So that the default's settings have names.
        return copy
    if name in SELECTABLE_ROLES and (name, value) != ("selection", None):
        raise SettingError(f"{name} must be one of {', '.join(get_choices(name))}, not {value!r}")
    if name not in SELECTABLE_ROLES and not _is_plain(old_value):
        hint = ""
        if isinstance(old_value, Stage):
            hint = f"; it has: {', '.join(old_value.get_params())}"
        raise SettingError(f"{name} is a stage, not a setting{hint}")
    return value


def _select_stage(role: str, old_stage: object, choice: str) -> object:
    choices = get_choices(role)
    if choice not in choices:
        if role == "vocabulary" and Path(choice).is_file():
            return load_vocabulary(Path(choice))
        alternative = ", or a vocabulary file" if role == "vocabulary" else ""
        raise SettingError(
            f"there is no {role} {choice!r}; choose from: {', '.join(choices)}{alternative}"
        )
    stage_class = get_stage_class(f"{role}/{choice}")
    if type(old_stage) is stage_class:
        return old_stage
    stage = stage_class()
    inherited_params = {
        name: getattr(old_stage, name)
        for name in _INHERITED_PARAMETERS
        if hasattr(old_stage, name) and hasattr(stage, name)
    }
    return stage.set_params(**inherited_params)
