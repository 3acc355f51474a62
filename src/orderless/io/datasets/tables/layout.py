"""Finds the label table among the sheets of a file: its header, data rows and path column."""

import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from orderless._runtime.errors import DataError
from orderless.io.datasets.directories import is_image_name
from orderless.io.datasets.names import format_names
from orderless.io.datasets.tables.headers import (
    AUXILIARY_PATTERN,
    IMAGE_ID_PATTERN,
    LABEL_PATTERN,
    PATH_PATTERN,
    describe_headers,
    find_matching_columns,
    find_named_columns,
    matches_header,
    select_column,
)
from orderless.io.datasets.tables.image_paths import ImagePathResolver
from orderless.io.datasets.tables.sheet import Row, Sheet

_logger = logging.getLogger(__name__)

_FILE_SUFFIX_PATTERN = re.compile(r"\.\w+$")
_MAX_DETECTION_ROWS = 100

type _ImageTest = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    """The data rows of a sheet. `headers` has an empty string for a column without a header."""

    sheet: Sheet
    headers: list[str]
    rows: list[Row]
    path_column: int

    def get_values(self, column: int) -> list[str]:
        """Return the cells of `column`, including empty ones."""
        return [row.get_cell(column) for row in self.rows]

    def get_required_values(self, column: int, field_name: str) -> list[str]:
        """Return the cells of `column`; raise `DataError` if one is empty or malformed."""
        values = self.get_values(column)
        for row, value in zip(self.rows, values, strict=True):
            if not value:
                detail = f" in column {self.headers[column]!r}" if self.headers[column] else ""
                hint = self.sheet.empty_cell_hint
                raise DataError(f"{row.location} has no {field_name}{detail}{hint}")
            if self.sheet.delimiter and "\n" in value:
                raise DataError(
                    f"the {field_name} on {row.location} contains a line break; "
                    "check for an unclosed quote"
                )
        return values


class _Layout(NamedTuple):
    sheet: Sheet
    headers: list[str]
    first_data_index: int
    path_columns: list[int]
    has_images: bool
    score: tuple[int, ...]
    """Ranks the layouts of one file."""


def find_table(
    sheets: list[Sheet], resolver: ImagePathResolver, label_column: str | None, source: Path
) -> Table:
    """Return the table in the one sheet that lists images."""
    samples = [(sheet, list(islice(sheet.read_rows(), _MAX_DETECTION_ROWS))) for sheet in sheets]
    for is_image in is_image_name, resolver.is_image_id:  # Only ids need a directory walk.
        layouts = [
            layout
            for sheet, rows in samples
            if (layout := _infer_layout(sheet, rows, is_image, resolver, label_column))
        ]
        if layouts:
            return _read_table_rows(_select_layout(layouts, source))
    all_rows = (row for _, rows in samples for row in rows)
    widest_row = max(all_rows, key=Row.count_values, default=None)
    raise DataError(
        "cannot determine which columns to read; add the headers 'path' and 'label', or give "
        "--label-column and --image-directory; "
        + (describe_headers(widest_row.cells) if widest_row else "the table is empty")
    )


def _select_layout(layouts: list[_Layout], source: Path) -> _Layout:
    """Return the only layout with the highest score."""
    best_layout = max(layouts, key=lambda layout: layout.score)
    tied_sheets = [layout.sheet for layout in layouts if layout.score == best_layout.score]
    if len(tied_sheets) > 1 and best_layout.sheet.delimiter:
        delimiters = format_names([str(sheet.delimiter) for sheet in tied_sheets], " or ")
        raise DataError(
            f"cannot determine which columns to read, since the delimiter could be {delimiters}; "
            "add the headers 'path' and 'label'"
        )
    if len(tied_sheets) > 1:
        names = format_names([str(sheet.name) for sheet in tied_sheets], " and ")
        raise DataError(
            f"the sheets {names} each contain a label table; hide or delete all but one"
        )
    other_sheets = [
        layout.sheet for layout in layouts if layout is not best_layout and layout.has_images
    ]
    if skipped_names := [sheet.name for sheet in other_sheets if sheet.name]:
        _logger.warning(
            f"{source}: read sheet {best_layout.sheet.name!r}; skipped sheets that list images "
            f"without a label column: {format_names(skipped_names)}"
        )
    return best_layout


def _read_table_rows(layout: _Layout) -> Table:
    sheet = layout.sheet
    headers = layout.headers
    path_column = select_column(layout.path_columns, headers, "path", "name exactly one 'path'")
    data_rows = islice(sheet.read_rows(), layout.first_data_index, None)
    rows = [row for row in data_rows if row.cells != headers]  # Joined files repeat the header.
    if not rows:
        raise DataError("there are no rows below the header")
    for row in rows:
        if any(row.cells[len(headers) :]):
            raise DataError(
                f"{row.location} has too many cells; quote cells that contain {sheet.delimiter!r}"
            )
    return Table(sheet, headers, rows, path_column)


def _infer_layout(
    sheet: Sheet,
    rows: list[Row],
    is_image: _ImageTest,
    resolver: ImagePathResolver,
    label_column: str | None,
) -> _Layout | None:
    """Return the layout of `rows`, or None if they are not a table of images."""
    if all(row.count_values() < 2 for row in rows):
        return None
    image_counts = _count_images(rows, is_image)
    main_column = max(image_counts, key=image_counts.__getitem__, default=None)
    image_indices = [
        index
        for index, row in enumerate(rows)
        if main_column is not None and is_image(row.get_cell(main_column))
    ]
    header_index = _find_label_header(rows, image_indices, label_column)
    has_label_header = header_index is not None
    if header_index is not None:
        first_data_index = header_index + 1
    elif main_column is not None:
        first_data_index = _find_first_data_row(rows, image_indices[0], main_column, resolver)
    else:
        return None
    data_rows = rows[first_data_index:]
    has_header = first_data_index > 0 and rows[first_data_index - 1].count_values() > 1
    headers = rows[first_data_index - 1].cells if has_header else [""] * len(data_rows[0].cells)
    path_columns = _find_path_columns(headers, data_rows, is_image, label_column)
    if not path_columns:
        return None
    has_images = bool(image_indices)
    score: tuple[int, ...] = (has_images, has_label_header)
    if sheet.delimiter:  # The correct delimiter splits the header and the most rows.
        score += (has_header, sum(row.count_values() > 1 for row in data_rows))
    return _Layout(sheet, headers, first_data_index, path_columns, has_images, score)


def _count_images(rows: list[Row], is_image: _ImageTest) -> Counter[int]:
    """Return the number of distinct images in each column that has any."""
    cells = dict.fromkeys(cell for row in rows for cell in enumerate(row.cells))
    return Counter(column for column, value in cells if is_image(value))


def _find_label_columns(headers: list[str], label_column: str | None) -> list[int]:
    named_columns = find_named_columns(label_column, headers) if label_column else []
    return named_columns or find_matching_columns(LABEL_PATTERN, headers)


def _find_label_header(
    rows: list[Row], image_indices: list[int], label_column: str | None
) -> int | None:
    """Return the index of the row that names a label column, or None if there is none."""
    candidates = [
        index
        for index, row in enumerate(rows)
        if row.count_values() > 1
        and _find_label_columns(row.cells, label_column)
        and not any(map(is_image_name, row.cells))
    ]
    # Below an image, a word such as "class" is a label, unless the row also has a path header.
    candidates = [
        index
        for index in candidates
        if index < min(image_indices, default=len(rows))
        or find_matching_columns(IMAGE_ID_PATTERN, rows[index].cells)
    ]
    if not candidates:
        return None
    # A title may match too, so select the last candidate before the data.
    first_image_index = next((index for index in image_indices if index > candidates[0]), 0)
    return max((index for index in candidates if index < first_image_index), default=candidates[0])


def _find_first_data_row(
    rows: list[Row], first_image_index: int, path_column: int, resolver: ImagePathResolver
) -> int:
    """Return the number of title and header rows in a table without a known label header."""
    image_rows = rows[first_image_index:]
    for index in reversed(range(first_image_index)):
        is_path_header = matches_header(IMAGE_ID_PATTERN, rows[index].get_cell(path_column))
        if is_path_header and rows[index].count_values() > 1:
            return index + 1
    later_cells = {cell for row in image_rows for cell in enumerate(row.cells) if cell[1]}
    name_templates = {_get_name_template(row.get_cell(path_column)) for row in image_rows}
    image_directory, separator, _ = image_rows[0].get_cell(path_column).rpartition("/")
    # An earlier row is data if a cell recurs below it, or if its path cell resembles a file name.
    for index, row in enumerate(rows[:first_image_index]):
        name = row.get_cell(path_column)
        if row.count_values() > 1 and (
            later_cells.intersection(enumerate(row.cells))
            or _FILE_SUFFIX_PATTERN.search(name)
            or _get_name_template(name) in name_templates
            or resolver.has_file(name)
            or resolver.has_file(f"{image_directory}{separator}{name}")
        ):
            return index
    # Rows without a path between the header and the first image are incomplete data, not titles.
    for index in reversed(range(first_image_index)):
        if rows[index].count_values() > 1:
            return index + 1
        if rows[index].get_cell(path_column):
            break
    return first_image_index


def _get_name_template(name: str) -> str:
    """Return what the names of a series share: the directory, or the stem without its numbers."""
    directory, separator, file_name = name.replace("\\", "/").rpartition("/")
    stem = _FILE_SUFFIX_PATTERN.sub("", file_name)
    return directory + separator if separator else re.sub(r"\d+", "0", stem)


def _find_path_columns(
    headers: list[str], rows: list[Row], is_image: _ImageTest, label_column: str | None
) -> list[int]:
    """Return the best candidates for the path column: by content, and then by header."""
    image_counts = _count_images(rows, is_image)
    other_columns = set(range(len(headers))).difference(_find_label_columns(headers, label_column))
    path_columns = other_columns.intersection(find_matching_columns(PATH_PATTERN, headers))
    id_columns = other_columns.intersection(find_matching_columns(IMAGE_ID_PATTERN, headers))
    image_columns = other_columns.intersection(image_counts)
    if is_image is is_image_name:
        if id_columns:
            image_columns -= set(find_matching_columns(AUXILIARY_PATTERN, headers))
        return sorted(image_columns & path_columns or image_columns)
    if not image_columns:
        return sorted(path_columns or id_columns)
    # Any column of small integers matches some numbered images, so most rows must match.
    min_count = max(*(image_counts[column] for column in image_columns), len(rows) / 2)
    best_columns = {column for column in image_columns if image_counts[column] >= min_count}
    named_columns = image_columns & path_columns or image_columns & id_columns
    # Ids that are not plain numbers do not match images by chance.
    text_columns = {
        column
        for column in best_columns
        if not all(row.get_cell(column).isdecimal() for row in rows)
    }
    return sorted(named_columns | text_columns if named_columns else best_columns)
