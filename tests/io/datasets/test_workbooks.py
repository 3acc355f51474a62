"""Workbooks, written here as minimal XML. `MERGED` is a cell merged with the one above it."""

import zipfile
from itertools import takewhile

import numpy as np
import pytest
from fuzzing import mutate_bytes

from orderless import DataError, Dataset, read_dataset

MERGED = object()
ODF_NAMESPACE = "urn:oasis:names:tc:opendocument:xmlns"
RELATIONSHIP_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
ROWS = [
    ["Labels"],
    [],
    [None, "id", "label", "slide", "notes"],
    [None, 101, 3, 7],
    [None, 102, MERGED, 8, "blurred"],
    [],
    [None, 103, 2.5, 7],
    [None, 104, "007", MERGED],
]


def count_spanned_rows(rows, row_index, column):
    cells_below = (row[column : column + 1] for row in rows[row_index + 1 :])
    return 1 + len(list(takewhile(lambda cells: cells == [MERGED], cells_below)))


def format_xlsx_sheet(rows):
    data = ranges = ""
    for row_index, row in enumerate(rows):
        cells = ""
        for column, value in enumerate(row):
            letter = "ABCDEFGH"[column]
            reference = f"{letter}{row_index + 1}"
            if isinstance(value, str):
                cells += f'<c r="{reference}" t="inlineStr"><is><t>{value}</t></is></c>'
            elif isinstance(value, int | float):
                cells += f'<c r="{reference}"><v>{value}</v></c>'
            if (row_count := count_spanned_rows(rows, row_index, column)) > 1:
                ranges += f'<mergeCell ref="{reference}:{letter}{row_index + row_count}"/>'
        data += f'<row r="{row_index + 1}">{cells}</row>'
    return f"<worksheet><sheetData>{data}</sheetData><mergeCells>{ranges}</mergeCells></worksheet>"


def format_xlsx_members(sheets):
    entries = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    links = "".join(
        f'<Relationship Id="{name}" Type="{RELATIONSHIP_NAMESPACE}/worksheet" '
        f'Target="worksheets/{name}.xml"/>'
        for name in sheets
    )
    return {
        "_rels/.rels": '<Relationships><Relationship Id="w" Target="xl/workbook.xml" '
        f'Type="{RELATIONSHIP_NAMESPACE}/officeDocument"/></Relationships>',
        "xl/workbook.xml": f'<workbook xmlns:r="{RELATIONSHIP_NAMESPACE}">'
        f"<sheets>{entries}</sheets></workbook>",
        "xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>",
    } | {f"xl/worksheets/{name}.xml": format_xlsx_sheet(rows) for name, rows in sheets.items()}


def format_ods_cell(value, row_count):
    if value is MERGED:
        return "<table:covered-table-cell/>"
    start = f'<table:table-cell table:number-rows-spanned="{row_count}"'
    if isinstance(value, str):
        return f'{start} office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
    if value is None:
        return f"{start}/>"
    return f'{start} office:value-type="float" office:value="{value}"/>'


def format_ods_members(sheets):
    body = ""
    for name, rows in sheets.items():
        body += f'<table:table table:name="{name}">'
        for row_index, row in enumerate(rows):
            cells = "".join(
                format_ods_cell(value, count_spanned_rows(rows, row_index, column))
                for column, value in enumerate(row or [None])
            )
            body += f"<table:table-row>{cells}</table:table-row>"
        body += "</table:table>"
    prefixes = ("office", "table", "text")
    namespaces = " ".join(f'xmlns:{name}="{ODF_NAMESPACE}:{name}:1.0"' for name in prefixes)
    return {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {namespaces}>{body}</office:document-content>",
    }


def write_workbook(path, sheets):
    format_members = format_ods_members if path.suffix == ".ods" else format_xlsx_members
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in format_members(sheets).items():
            archive.writestr(zipfile.ZipInfo(name), text)


@pytest.fixture(params=["t.xlsx", "t.ods"])
def path(request, tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(101, 105):
        (tmp_path / "images" / f"{number}.png").touch()
    return tmp_path / request.param


def test_workbook_reads_like_the_clean_csv(path):
    write_workbook(path, {"Empty": [], "Legend": [["name", "class"], ["oak", 3]], "Data": ROWS})
    dataset = Dataset.from_source(path)
    assert dataset.images == [str(path.parent / "images" / f"{n}.png") for n in range(101, 105)]
    assert (dataset.labels, dataset.groups) == (["3", "3", "2.5", "007"], list("7877"))


def test_error_names_the_sheet_and_the_displayed_row(path):
    write_workbook(path, {"Data": [[], [], *ROWS, [None, 105]]})
    with pytest.raises(DataError, match="sheet 'Data': row 11 has no label"):
        read_dataset(path)


def test_two_label_tables_are_rejected(path):
    write_workbook(path, {"Train": ROWS, "Test": ROWS[:4]})
    with pytest.raises(DataError, match="the sheets 'Train' and 'Test'"):
        read_dataset(path)


def test_skipped_sheet_of_images_is_logged(path, caplog):
    write_workbook(path, {"Excluded": [["id", "reason"], [101, "dark"]], "Data": ROWS})
    assert len(Dataset.from_source(path).images) == 4
    assert "without a label column: 'Excluded'" in caplog.text


def test_oversized_sheet_is_rejected(path, monkeypatch):
    monkeypatch.setattr("orderless.io.datasets.tables.workbooks.MAX_SHEET_CELLS", 39)
    write_workbook(path, {"Data": ROWS})
    with pytest.raises(DataError, match="spans 8 rows and 5 columns; the limit is 39 cells"):
        read_dataset(path)


def test_damaged_workbook_error_names_the_file(path):
    write_workbook(path, {"Data": ROWS})
    original = path.read_bytes()
    messages = []
    for seed in range(200):
        path.write_bytes(mutate_bytes(original, np.random.default_rng(seed)))
        try:
            assert read_dataset(path)[1] == ["3", "3", "2.5", "007"]
        except DataError as error:
            messages.append(str(error))
    assert len(messages) > 100
    assert all(message.startswith(f"{path}: damaged") for message in messages)
