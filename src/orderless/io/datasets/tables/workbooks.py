"""Converts the worksheets of .xlsx and .ods workbooks to sheets."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from xml.etree import ElementTree

lazy import python_calamine

from orderless._runtime.errors import DataError
from orderless.io.datasets.tables.sheet import Row, Sheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".ods")
MAX_UNPACKED_BYTES = 2**30
MAX_SHEET_CELLS = 20_000_000
_ODS_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_SIGNIFICANT_DIGITS = 15
"""The precision that spreadsheets display, which hides binary rounding errors."""

type _MergedRange = tuple[tuple[int, int], tuple[int, int]]
"""The (row, column) indices of the first and the last cell."""


def read_workbook_sheets(data: bytes, suffix: str) -> list[Sheet]:
    """Return the visible worksheets of the workbook in `data`."""
    try:
        if zipfile.is_zipfile(io.BytesIO(data)):  # An encrypted .xlsx file is not a ZIP archive.
            _check_archive(data)
        return list(_convert_worksheets(data, is_ods=suffix == ".ods"))
    except python_calamine.PasswordError:
        raise DataError("the workbook is encrypted; save it without a password") from None
    except DataError:
        raise
    except (
        python_calamine.CalamineError,
        ElementTree.ParseError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise DataError(f"damaged, too large, or not an {suffix} workbook ({error})") from None


def _check_archive(data: bytes) -> None:
    """Check the unpacked size and the checksums, since python-calamine skips unreadable parts."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"the limit is {MAX_UNPACKED_BYTES:,} bytes unpacked")
        if damaged_name := archive.testzip():
            raise zipfile.BadZipFile(f"cannot unpack {damaged_name!r}")


def _convert_worksheets(data: bytes, is_ods: bool) -> Iterator[Sheet]:
    workbook = python_calamine.load_workbook(io.BytesIO(data))
    ods_ranges = _read_ods_merged_ranges(data) if is_ods else {}
    for metadata in workbook.sheets_metadata:
        is_visible = metadata.visible == python_calamine.SheetVisibleEnum.Visible
        if not is_visible or metadata.typ != python_calamine.SheetTypeEnum.WorkSheet:
            continue
        worksheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=not is_ods)
        last_row, last_column = worksheet.end or (0, 0)
        if (last_row + 1) * (last_column + 1) > MAX_SHEET_CELLS:
            raise DataError(
                f"sheet {metadata.name!r} spans {last_row + 1} rows and {last_column + 1} columns; "
                f"the limit is {MAX_SHEET_CELLS:,} cells"
            )
        values = worksheet.to_python(skip_empty_area=False)
        grid = [list(map(_format_cell, row)) for row in values]
        ranges = ods_ranges.get(metadata.name, []) if is_ods else worksheet.merged_cell_ranges
        _fill_merged_cells(grid, ranges)
        rows = [Row(f"row {number}", cells) for number, cells in enumerate(grid, 1) if any(cells)]
        yield Sheet(rows.copy, name=metadata.name)


def _format_cell(value: object) -> str:
    """Return the text of a cell in the General format. Workbooks store integers as floats."""
    match value:
        case bool():
            return str(value).upper()
        case float() if value.is_integer():
            return str(int(value))
        case float():
            return f"{value:.{_SIGNIFICANT_DIGITS}g}"
        case _:
            return str(value).strip()


def _fill_merged_cells(grid: list[list[str]], ranges: list[_MergedRange]) -> None:
    """Copy the value of each merged range down its first column, into the non-empty rows.

    It is not copied across columns, so that a merged title remains one cell.
    """
    for (first_row, column), (last_row, _) in ranges:
        rows = grid[first_row : last_row + 1]
        for cells in rows[1:]:
            if column < len(cells) and any(cells):
                cells[column] = rows[0][column]


def _read_ods_merged_ranges(data: bytes) -> dict[str, list[_MergedRange]]:
    """Return the merged ranges of each sheet, which python-calamine does not give for .ods."""
    ranges_by_sheet: dict[str, list[_MergedRange]] = {}
    ranges: list[_MergedRange] = []
    row_index = 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive, archive.open("content.xml") as content:
        for _, element in ElementTree.iterparse(content):
            if element.tag == f"{_ODS_NAMESPACE}table-row":
                ranges += _find_ods_row_ranges(element, row_index)
                row_index += _get_ods_count(element, "rows-repeated")
                element.clear()
            elif element.tag == f"{_ODS_NAMESPACE}table":
                ranges_by_sheet[element.get(f"{_ODS_NAMESPACE}name", "")] = ranges
                ranges = []
                row_index = 0
    return ranges_by_sheet


def _find_ods_row_ranges(row: ElementTree.Element, row_index: int) -> Iterator[_MergedRange]:
    """Yield the first column of each range that starts in `row` and spans several rows."""
    column = 0
    for cell in row:
        row_count = _get_ods_count(cell, "rows-spanned")
        if row_count > 1:
            yield (row_index, column), (row_index + row_count - 1, column)
        column += _get_ods_count(cell, "columns-repeated")


def _get_ods_count(element: ElementTree.Element, name: str) -> int:
    return int(element.get(f"{_ODS_NAMESPACE}number-{name}", "1"))
