"""Recognises and parses labels that are measurements, such as a column of grain sizes."""

import re
from collections import Counter
from collections.abc import Sequence

from orderless._runtime.errors import DataError
from orderless._runtime.parameters import MAX_MAGNITUDE

MIN_DISTINCT_NUMBERS = 10
"""Fewer distinct integers than this are class labels, even if none of them repeats."""

_MIN_DISTINCT_FRACTIONS = 3
_MIN_NUMERIC_FRACTION = 0.8
_NUMBER_PATTERN = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_UNIT_PATTERN = re.compile(r"(?<=[0-9])\s*(%|°?[^\W\d_]{1,8}(/[^\W\d_]{1,8})?|°)$")
_THOUSANDS_PATTERN = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")


def parse_number(text: str) -> float | None:
    """Return the value of `text`, which may have a decimal comma, or None if it is no number."""
    if not _NUMBER_PATTERN.fullmatch(text):
        return None
    value = float(text.replace(",", ".").replace("−", "-"))
    return value if abs(value) < MAX_MAGNITUDE else None


def is_numeric_column(cells: Sequence[str]) -> bool:
    """Return whether at least 80% of `cells` are numbers. The others may be missing values."""
    number_count = sum(parse_number(cell) is not None for cell in cells)
    return number_count >= _MIN_NUMERIC_FRACTION * len(cells)


def is_measurement_column(cells: Sequence[str]) -> bool:
    """Return whether `cells` are mostly distinct numbers, or many fractional numbers.

    The latter may repeat, as when each specimen has several images.
    """
    cells = _remove_common_unit(cells)
    if not is_numeric_column(cells):
        return False
    values = {value for cell in set(cells) if (value := parse_number(cell)) is not None}
    is_mostly_distinct = 2 * len(values) > len(cells)
    has_many_values = len(values) >= MIN_DISTINCT_NUMBERS
    if all(value.is_integer() for value in values):
        return has_many_values and is_mostly_distinct
    return has_many_values or (is_mostly_distinct and len(values) >= _MIN_DISTINCT_FRACTIONS)


def parse_numbers(cells: Sequence[str], image_names: Sequence[str]) -> list[float]:
    """Return the values of `cells`, or raise a `DataError` that names the first invalid one."""
    values = []
    cells = _remove_common_unit(cells)
    for cell, image_name in zip(cells, image_names, strict=True):
        if (value := parse_number(cell)) is None:
            raise DataError(
                f"regression needs numbers within ±{MAX_MAGNITUDE:g}, but {image_name} has the "
                f"label {cell!r}"
            )
        values.append(value)
    comma_cells = [cell for cell in cells if "," in cell]
    has_points = any("." in cell for cell in cells)
    if comma_cells and (has_points or all(map(_THOUSANDS_PATTERN.fullmatch, comma_cells))):
        raise DataError(
            f"the comma in {comma_cells[0]!r} could be a decimal or a thousands separator; "
            "write the targets with decimal points and without commas"
        )
    return values


def _remove_common_unit(cells: Sequence[str]) -> Sequence[str]:
    """Return `cells` without a unit, such as µm, that follows a digit in at least 80% of them."""
    units = [match[0] if (match := _UNIT_PATTERN.search(cell)) else "" for cell in cells]
    for common_unit, count in Counter(map(str.strip, units)).items():
        if count >= _MIN_NUMERIC_FRACTION * len(cells):
            return [
                cell.removesuffix(unit) if unit.strip() == common_unit else cell
                for cell, unit in zip(cells, units, strict=True)
            ]
    return cells
