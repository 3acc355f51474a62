"""Selects the label column, or the one-hot label columns, of a table."""

from orderless._runtime.errors import DataError
from orderless.io.datasets.names import format_names, normalize_name
from orderless.io.datasets.numbers import is_numeric_column
from orderless.io.datasets.tables.headers import (
    LABEL_PATTERN,
    describe_headers,
    find_matching_columns,
    find_named_columns,
    get_column_name,
    get_named_column,
    get_sampling_unit_level,
    select_column,
)
from orderless.io.datasets.tables.layout import Table

ONE_HOT = "one-hot"
"""The value of `label_column` that selects all columns of 0 and 1."""
_TRUE_VALUES = {"1", "1.0", "1,0", "true"}
_BINARY_VALUES = _TRUE_VALUES | {"0", "0.0", "0,0", "false", ""}
_MAX_INVALID_FRACTION = 0.25
_LABEL_COLUMN_FIX = "give --label-column NAME"


def read_labels(
    table: Table, label_column: str | None, group_column: str | None, regression: bool | None
) -> tuple[list[str], list[int]]:
    """Return the normalised label of each row, and the columns that the labels come from."""
    headers = table.headers
    group_columns = find_named_columns(group_column, headers) if group_column else []
    columns = [column for column in _find_data_columns(table) if column not in group_columns]
    if label_column is None:
        if set(group_columns) & set(find_matching_columns(LABEL_PATTERN, headers)):
            raise DataError(
                f"the group column {group_column!r} is headed like a label column; "
                f"{_LABEL_COLUMN_FIX}; {describe_headers(headers)}"
            )
        target_columns = _find_target_columns(table, columns) if regression else []
        label_columns = _infer_label_columns(table, target_columns or columns)
    elif label_column == ONE_HOT and ONE_HOT not in headers:
        label_columns = _find_binary_columns(table, columns)
        if len(label_columns) < 2:
            raise DataError(
                f"one-hot labels need 2 columns of 0 and 1; {describe_headers(headers)}"
            )
    else:
        label_columns = [get_named_column(label_column, headers, "label")]
    if len(label_columns) > 1:
        labels = _decode_one_hot_labels(table, label_columns)
    else:
        labels = table.get_required_values(label_columns[0], "label")
    return [normalize_name(label) or label for label in labels], label_columns


def _find_data_columns(table: Table) -> list[int]:
    """Return the columns other than the path column: without unnamed row indices and notes."""
    columns = [column for column in range(len(table.headers)) if column != table.path_column]
    if any(table.headers):
        return [
            column
            for column in columns
            if table.headers[column] or _has_repeated_values_in_most_rows(table, column)
        ]
    return [column for column in columns if any(table.get_values(column))]


def _has_repeated_values_in_most_rows(table: Table, column: int) -> bool:
    values = list(filter(None, table.get_values(column)))
    return 2 * len(values) > len(table.rows) and len(set(values)) < len(values)


def _find_target_columns(table: Table, columns: list[int]) -> list[int]:
    """Return those of `columns` that have numbers and are not sampling units."""
    return [
        column
        for column in columns
        if get_sampling_unit_level(table.headers[column]) is None
        and is_numeric_column(table.get_values(column))
    ]


def _infer_label_columns(table: Table, columns: list[int]) -> list[int]:
    """Return one label column, or several one-hot columns. All rows are considered."""
    headers = table.headers
    binary_columns = _find_binary_columns(table, columns)
    true_headers = _list_true_headers(table, binary_columns)
    one_hot_count = sum(len(names) == 1 for names in true_headers)
    if named_columns := sorted(set(columns) & set(find_matching_columns(LABEL_PATTERN, headers))):
        column = select_column(named_columns, headers, "label", _LABEL_COLUMN_FIX)
        # One of several one-hot classes can itself be named "target".
        is_class_name = headers[column].lower() != "label" and column in binary_columns
        class_count = len({name for names in true_headers for name in names})
        is_one_hot = class_count > 2 and one_hot_count == len(table.rows)
        return binary_columns if is_class_name and is_one_hot else [column]
    if len(columns) == 1:
        return columns
    is_one_hot = len(binary_columns) > 1 and 2 * one_hot_count >= len(table.rows)
    other_columns = (column for column in columns if column not in binary_columns)
    if is_one_hot and not any(_could_be_label(table, column) for column in other_columns):
        return binary_columns
    raise DataError(_describe_ambiguous_columns(table, columns, is_one_hot))


def _could_be_label(table: Table, column: int) -> bool:
    """Return whether `column` has repeated values and is not a sampling unit."""
    values = list(filter(None, table.get_values(column)))
    is_sampling_unit = get_sampling_unit_level(table.headers[column]) is not None
    return not is_sampling_unit and 1 < len(set(values)) < len(values)


def _describe_ambiguous_columns(table: Table, columns: list[int], is_one_hot: bool) -> str:
    clauses = ["cannot determine which columns to read"]
    empty_cells = (
        f"{row.location} has no value in {get_column_name(column, table.headers)!r}"
        for row in table.rows
        for column in columns
        if not row.get_cell(column)
    )
    if empty_cell := next(empty_cells, None):
        clauses.append(empty_cell)
    elif invalid_cell := _describe_non_binary_cell(table, columns):
        clauses.append(invalid_cell)
    if not any(table.headers):
        clauses.append("add a first row with the headers 'path' and 'label'")
    else:
        clauses.append(f"{_LABEL_COLUMN_FIX} or {ONE_HOT}" if is_one_hot else _LABEL_COLUMN_FIX)
    return "; ".join([*clauses, describe_headers(table.headers)])


def _describe_non_binary_cell(table: Table, columns: list[int]) -> str | None:
    """Describe the first other value in a column that has mostly 0 and 1, if there is one."""
    for column in columns:
        rows = [row for row in table.rows if row.get_cell(column).lower() not in _BINARY_VALUES]
        if 0 < len(rows) <= _MAX_INVALID_FRACTION * len(table.rows):
            name = get_column_name(column, table.headers)
            return f"{rows[0].location} has {rows[0].get_cell(column)!r} in {name!r}, not 0 or 1"
    return None


def _find_binary_columns(table: Table, columns: list[int]) -> list[int]:
    """Return those of `columns` that have a header and contain only 0 and 1."""
    binary_columns = []
    for column in columns:
        values = set(map(str.lower, table.get_values(column)))
        if table.headers[column] and values <= _BINARY_VALUES and any(values):
            binary_columns.append(column)
    return binary_columns


def _list_true_headers(table: Table, columns: list[int]) -> list[list[str]]:
    """Return, for each row, the headers of those `columns` in which it has a 1."""
    return [
        [
            table.headers[column]
            for column in columns
            if row.get_cell(column).lower() in _TRUE_VALUES
        ]
        for row in table.rows
    ]


def _decode_one_hot_labels(table: Table, columns: list[int]) -> list[str]:
    labels = []
    for row, names in zip(table.rows, _list_true_headers(table, columns), strict=True):
        if len(names) != 1:
            actual = format_names(names, " and ") if names else "none"
            raise DataError(
                f"{row.location} must have a 1 in exactly one label column, but has it in "
                f"{actual}; correct it or {_LABEL_COLUMN_FIX}; {describe_headers(table.headers)}"
            )
        labels.append(names[0])
    return labels
