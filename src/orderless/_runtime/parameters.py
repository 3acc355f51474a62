"""Validation of the parameters of stages and functions."""

import math
from numbers import Integral, Real
from typing import TypeGuard

import numpy as np

from orderless._runtime.errors import SettingError

MAX_MAGNITUDE = 1e15
"""Sums of squares of smaller values remain finite in float32."""


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_real(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and not isinstance(value, bool)


def check_integer(
    name: str, value: object, min_value: int, max_value: float = MAX_MAGNITUDE
) -> None:
    """Raise `SettingError` unless `value` is an integer from `min_value` to `max_value`."""
    if _is_integer(value) and min_value <= value <= max_value:
        return
    if max_value < MAX_MAGNITUDE or (_is_integer(value) and value > max_value):
        bounds = f"from {min_value} to {max_value:.0f}"
    else:
        bounds = f"of at least {min_value}"
    raise SettingError(f"{name} must be a whole number {bounds}, not {value!r}")


def check_number(
    name: str,
    value: object,
    *,
    allow_zero: bool = False,
    min_value: float = 0,
    max_value: float = MAX_MAGNITUDE,
) -> None:
    """Raise `SettingError` unless `value` is within the bounds, and non-zero or `allow_zero`."""
    if _is_real(value) and min_value <= value <= max_value and (allow_zero or value != 0):
        return
    bounds = f"of at least {min_value:g}" if allow_zero or min_value else "above 0"
    if max_value < MAX_MAGNITUDE or (_is_real(value) and value > max_value):
        bounds += f" and at most {max_value:g}"
    raise SettingError(f"{name} must be a number {bounds}, not {value!r}")


def as_integer_list(
    name: str, values: object, min_value: int = 1, max_value: float = MAX_MAGNITUDE
) -> list[int]:
    """Validate an integer or a non-empty sequence of them, and return the sorted unique values."""
    array = np.array(values, object)
    item_name = name if array.ndim == 0 else f"each of {name}"
    items = array.ravel().tolist()
    for item in items or [None]:
        check_integer(item_name, item, min_value, max_value)
    return sorted(set(map(int, items)))


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise `SettingError` unless `value` is in `choices`."""
    if value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def make_rng(random_state: int | None) -> np.random.Generator:
    """Validate the seed `random_state`, and return a generator for it."""
    if random_state is not None:
        check_integer("random_state", random_state, min_value=0, max_value=math.inf)
    return np.random.default_rng(random_state)
