"""Converts delimited text and JSON Lines to sheets."""

import csv
import io
import json
from collections.abc import Iterator
from functools import partial

from orderless._runtime.errors import DataError
from orderless.io.datasets.tables.sheet import Row, Sheet

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_DELIMITERS = ",;\t|"


def read_delimited_sheets(data: bytes) -> list[Sheet]:
    """Return one sheet for each possible delimiter."""
    text = _decode_text(data)
    return [
        Sheet(partial(_parse_delimited_rows, text, delimiter), delimiter=delimiter)
        for delimiter in _DELIMITERS
    ]


def read_json_lines_sheet(data: bytes) -> Sheet:
    """Return a sheet with a column for each key and a row for each object."""
    records = {
        f"line {line_number}": _parse_json_record(line, line_number)
        for line_number, line in enumerate(_decode_text(data).split("\n"), start=1)
        if line.strip()
    }
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    header = Row("the keys", [key.strip() for key in keys])

    def read_rows() -> Iterator[Row]:
        yield header
        for location, record in records.items():
            yield Row(location, [record.get(key, "") for key in keys])

    return Sheet(read_rows, empty_cell_hint="; expected a string or a number")


def _decode_text(data: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise DataError("not UTF-8 text; save the label table as CSV UTF-8 or .xlsx") from None


def _parse_delimited_rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line_number = 1  # A quoted cell can span lines; this is the first line of the row.
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells):
                yield Row(f"line {line_number}", cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"line {line_number}: {error}; check for an unclosed quote") from None


def _parse_json_record(line: str, line_number: int) -> dict[str, str]:
    """Return the object in `line`, with its non-empty scalar values as strings."""
    try:
        record = json.loads(line, parse_int=str, parse_float=str)
    except (json.JSONDecodeError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "nested too deeply"
        raise DataError(f"line {line_number} is not valid JSON ({cause})") from None
    if not isinstance(record, dict):
        raise DataError(f"line {line_number} is not a JSON object")
    return {key: _format_json_value(value) for key, value in record.items()}


def _format_json_value(value: object) -> str:
    """Return a scalar as text. Numbers are already strings; null, NaN and containers are empty."""
    match value:
        case bool():
            return json.dumps(value)
        case str():
            return value.strip()
        case _:
            return ""
