"""Selects the columns of a table that define its cross-validation groups."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orderless._runtime.errors import DataError
from orderless.io.datasets.names import find_case_variants, log_case_variants, normalize_name
from orderless.io.datasets.tables.headers import (
    DECLARED_GROUP_PATTERN,
    POSSIBLE_GROUP_PATTERN,
    find_named_columns,
    get_named_column,
    get_sampling_unit_level,
    matches_header,
)
from orderless.io.datasets.tables.layout import Table
lazy from orderless._numerics.grouping import factorize_values, merge_groups

_logger = logging.getLogger(__name__)

NO_GROUPS = "none"
"""The value of `group_column` that disables grouping."""
_FRACTION_PATTERN = re.compile(r"[-+]?\d*[.,](?!0+$)\d+")
_MIN_MEAN_GROUP_SIZE = 2
_MISSING_VALUES = "", "NA", "N/A", "NaN", "nan"


@dataclass(frozen=True)
class Grouping:
    """The groups of a table's rows, and the headers that they do and could come from."""

    groups: list[str] | None = None
    headers: tuple[str, ...] = ()
    unused_headers: tuple[str, ...] = ()
    unit_values: dict[str, list[str]] = field(default_factory=dict)
    """The values of each sampling unit column, used or not, to match them with another table."""

    def select_rows(self, indices: Sequence[int]) -> Grouping:
        """Return the grouping of the rows at `indices`."""
        groups = None if self.groups is None else [self.groups[index] for index in indices]
        unit_values = {
            header: [values[index] for index in indices]
            for header, values in self.unit_values.items()
        }
        return Grouping(groups, self.headers, self.unused_headers, unit_values)


def read_grouping(
    table: Table,
    paths: list[str],
    labels: list[str],
    label_columns: list[int],
    group_column: str | None,
    source: Path,
) -> Grouping:
    """Return the grouping of the rows of `table`, whose canonical image paths are `paths`."""
    headers = table.headers
    values_by_column = {
        column: list(map(normalize_name, table.get_values(column)))
        for column, header in enumerate(headers)
        if header and column != table.path_column and column not in label_columns
    }
    if group_column is None:
        units = _read_sampling_units(table, values_by_column, paths)
        columns = _select_sampling_units(units, headers, paths, labels, source)
    elif group_column.lower() == NO_GROUPS and not find_named_columns(group_column, headers):
        units = {}
        columns = []
    else:
        column = get_named_column(group_column, headers, "group")
        units = {column: _read_required_groups(table, column, paths)}
        columns = [column]
    for column in columns:
        log_case_variants(find_case_variants(units[column]), source, "groups")
        cells = zip(table.rows, units[column], strict=True)
        # `_read_sampling_units` has replaced each missing value with the row's path.
        if empty_rows := [
            row
            for row, group in cells
            if row.get_cell(column) in _MISSING_VALUES and group not in _MISSING_VALUES
        ]:
            _logger.warning(
                f"{source}: {len(empty_rows)} row(s), such as {empty_rows[0].location}, have no "
                f"value in column {headers[column]!r}; each is a group of its own"
            )
    unused_headers = tuple(
        headers[column]
        for column, values in values_by_column.items()
        if column not in columns and _could_be_group(headers[column], values, paths, labels)
    )
    groups = merge_columns([*(units[column] for column in columns), paths]) if columns else None
    unit_values = {headers[column]: values for column, values in units.items()}
    return Grouping(
        groups, tuple(headers[column] for column in columns), unused_headers, unit_values
    )


def merge_columns(columns: Sequence[list[str]]) -> list[str]:
    """Return groups in which rows that share a value in any of `columns` are together.

    Each group is named by its first value in the first column.
    """
    indices = factorize_values(columns[0])
    for values in columns[1:]:
        indices = merge_groups(indices, factorize_values(values))
    names: dict[int, str] = {}
    return [names.setdefault(*pair) for pair in zip(indices.tolist(), columns[0], strict=True)]


def _read_required_groups(table: Table, column: int, paths: list[str]) -> list[str]:
    """Return the values of `column`; raise `DataError` unless each image has exactly one."""
    groups = list(map(normalize_name, table.get_required_values(column, "group")))
    groups_by_path: dict[str, str] = {}
    for row, path, group in zip(table.rows, paths, groups, strict=True):
        if groups_by_path.setdefault(path, group) != group:
            name = row.get_cell(table.path_column)
            raise DataError(f"{row.location} assigns {name} to a second group, {group!r}")
    return groups


def _read_sampling_units(
    table: Table, values_by_column: dict[int, list[str]], paths: list[str]
) -> dict[int, list[str]]:
    """Return the values of each sampling unit column: declared groups first, then by level."""
    ranks = {
        column: (not matches_header(DECLARED_GROUP_PATTERN, table.headers[column]), level)
        for column in values_by_column
        if (level := get_sampling_unit_level(table.headers[column])) is not None
    }
    units: dict[int, list[str]] = {}
    for column in sorted(ranks, key=ranks.__getitem__):
        if not units and matches_header(DECLARED_GROUP_PATTERN, table.headers[column]):
            units[column] = _read_required_groups(table, column, paths)
        else:
            pairs = zip(values_by_column[column], paths, strict=True)
            units[column] = [path if value in _MISSING_VALUES else value for value, path in pairs]
    return units


def _select_sampling_units(
    units: dict[int, list[str]],
    headers: list[str],
    paths: list[str],
    labels: list[str],
    source: Path,
) -> list[int]:
    """Return the coarsest of nested `units`, or several if they overlap and can be merged."""
    columns: list[int] = []
    groups = paths
    for column, values in units.items():
        if not columns and matches_header(DECLARED_GROUP_PATTERN, headers[column]):
            columns = [column]
            groups = values
            continue
        if _has_functional_dependency(values, groups) or _has_functional_dependency(labels, values):
            continue  # It joins no further images, or no split could train and test a class.
        merged_groups = merge_columns([groups, values])
        if not columns or _has_functional_dependency(groups, values):
            columns = [column]
        elif _count_split_classes(labels, merged_groups) == _count_split_classes(labels, groups):
            columns.append(column)
        else:  # For example, the slides of each patient are numbered from 1.
            _logger.warning(
                f"{source}: grouped by {headers[columns[0]]!r} but not by {headers[column]!r}, "
                "because together they would put a whole class in one group; give --group-column "
                "to choose"
            )
            continue
        groups = merged_groups
    return columns


def _has_functional_dependency(keys: list[str], values: list[str]) -> bool:
    """Return whether rows with equal `keys` always have equal `values`."""
    return len(set(zip(keys, values, strict=True))) == len(set(keys))


def _count_split_classes(labels: list[str], groups: list[str]) -> int:
    """Return the number of classes that have images in more than one group."""
    first_groups: dict[str, str] = {}
    pairs = zip(labels, groups, strict=True)
    return len({label for label, group in pairs if first_groups.setdefault(label, group) != group})


def _could_be_group(header: str, values: list[str], paths: list[str], labels: list[str]) -> bool:
    """Return whether a column has repeated values, and the header or the values of a grouping."""
    distinct_values = set(values) - {""}
    image_count = len({path for path, value in zip(paths, values, strict=True) if value})
    if not 1 < len(distinct_values) < image_count:
        return False
    if get_sampling_unit_level(header) is not None or matches_header(
        POSSIBLE_GROUP_PATTERN, header
    ):
        return True
    is_measurement = any(map(_FRACTION_PATTERN.fullmatch, distinct_values))
    has_large_groups = image_count >= _MIN_MEAN_GROUP_SIZE * len(distinct_values)
    return (
        has_large_groups and not is_measurement and not _has_functional_dependency(labels, values)
    )
