"""Reads the image paths, labels and groups of a label table."""

from pathlib import Path

from orderless._runtime.errors import DataError, SettingError
from orderless.io.datasets.numbers import is_measurement_column
from orderless.io.datasets.tables.groups import Grouping, read_grouping
from orderless.io.datasets.tables.image_paths import ImagePathResolver
from orderless.io.datasets.tables.labels import read_labels
from orderless.io.datasets.tables.layout import Table, find_table
from orderless.io.datasets.tables.sheet import Sheet
from orderless.io.datasets.tables.text_formats import (
    JSON_LINES_SUFFIXES,
    read_delimited_sheets,
    read_json_lines_sheet,
)
from orderless.io.datasets.tables.workbooks import WORKBOOK_SUFFIXES, read_workbook_sheets
from orderless.io.regular_files import open_regular_file

MAX_TABLE_BYTES = 2**30


def read_table(
    table_path: Path,
    *,
    label_column: str | None,
    group_column: str | None,
    image_directory: Path | None,
    regression: bool | None,
) -> tuple[list[str], list[str], Grouping]:
    """Return the image paths, the labels and the grouping. Duplicate rows are dropped."""
    directory = image_directory or table_path.parent
    resolver = ImagePathResolver(directory, is_explicit=image_directory is not None)
    context = str(table_path)
    try:
        table = find_table(_read_sheets(table_path), resolver, label_column, table_path)
        if table.sheet.name:
            context += f", sheet {table.sheet.name!r}"
        names = table.get_required_values(table.path_column, "path")
        labels, label_columns = read_labels(table, label_column, group_column, regression)
        paths = resolver.resolve_paths(table.rows, names)
        canonical_paths = list(map(resolver.get_canonical_path, paths))
        indices = _find_distinct_rows(table, canonical_paths, labels)
        # A specimen with one measurement is a group, although a specimen with one class is not.
        is_numeric = is_measurement_column(labels) if regression is None else regression
        classes = [""] * len(labels) if is_numeric else labels
        grouping = read_grouping(
            table, canonical_paths, classes, label_columns, group_column, table_path
        )
    except (DataError, SettingError) as error:
        raise type(error)(f"{context}: {error}") from None
    distinct_paths = [paths[index] for index in indices]
    distinct_labels = [labels[index] for index in indices]
    return distinct_paths, distinct_labels, grouping.select_rows(indices)


def _read_sheets(table_path: Path) -> list[Sheet]:
    if table_path.is_file() and table_path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"too large for a label table; the limit is {MAX_TABLE_BYTES:,} bytes")
    with open_regular_file(table_path, allow_pipe=True) as file:
        data = file.read()
    suffix = table_path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook_sheets(data, suffix)
    if suffix in JSON_LINES_SUFFIXES:
        return [read_json_lines_sheet(data)]
    return read_delimited_sheets(data)


def _find_distinct_rows(table: Table, paths: list[str], labels: list[str]) -> list[int]:
    """Return the index of the first row of each path; raise `DataError` if one has two labels."""
    first_indices: dict[str, int] = {}
    for index, row in enumerate(table.rows):
        first_index = first_indices.setdefault(paths[index], index)
        if labels[index] != labels[first_index]:
            raise DataError(
                f"{row.location} labels {row.get_cell(table.path_column)} {labels[index]!r}, "
                f"but {table.rows[first_index].location} labels it {labels[first_index]!r}"
            )
    return list(first_indices.values())
