"""Writes results for other programs: CSV rows, vector files and pair lists."""

import csv
import io
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from orderless._runtime.errors import SettingError
from orderless.encoding.base import VectorEncoder
from orderless.io.atomic import PathLike, commit_temporary_file
from orderless.io.datasets.directories import is_image_name
from orderless.io.output_types import VECTOR_ARCHIVE_COMMENT, OutputType, get_path_list_file
from orderless.io.outputs import check_output, open_output
from orderless.reporting.partial_vectors import NPY_HEADER_BYTES, encode_to_partial_file

_FORMULA_PATTERN = re.compile(r"(?![+-]?[\d.]*\Z)[=+\-@\t\r]")
_VECTOR_SUFFIXES = (".npz", ".npy", ".csv")
_INDEX_FILE_SUFFIXES = (".sqlite", ".arrays")


def format_csv_row(cells: Iterable[object]) -> str:
    """Return one CSV row, without a line terminator."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(map(_escape_formula, cells))
    return buffer.getvalue().removesuffix("\r\n")


def write_csv_rows(file: IO[bytes], rows: Iterable[Iterable[object]]) -> None:
    """Write the result of `format_csv_row` for each of `rows`, as lines of UTF-8."""
    file.writelines(f"{format_csv_row(row)}\n".encode(errors="surrogateescape") for row in rows)


def check_text_output(
    output: Path, output_type: OutputType, *, replace: bool, inputs: Iterable[object]
) -> None:
    """Apply the overwrite rule to a text file, and reject the name of an image or an index file.

    An index and its images are inputs too, although `inputs` does not list them.
    """
    if is_image_name(output.name) or output.suffix in _INDEX_FILE_SUFFIXES:
        raise SettingError(
            f"{output}: this is the name of an image or an index file, but the output is text"
        )
    check_output(output, output_type, replace=replace, inputs=inputs)


def check_vector_output(
    output: Path, *, replace: bool, inputs: Iterable[object] = ()
) -> list[Path]:
    """Apply the overwrite rule to the files that `write_vectors` creates, and return them."""
    suffix = output.suffix.lower()
    if suffix not in _VECTOR_SUFFIXES:
        raise SettingError(f"{output}: the output's name must end in .npz, .npy or .csv")
    output_types = {output: OutputType.VECTORS}
    if suffix == ".npy":
        output_types[get_path_list_file(output)] = OutputType.PATH_LIST
    inputs = list(inputs)
    for path, output_type in output_types.items():
        check_output(path, output_type, replace=replace, inputs=inputs)
    return list(output_types)


def write_vectors(
    encoder: VectorEncoder, images: Sequence[PathLike], output: Path, *, replace: bool = False
) -> None:
    """Stream the vectors of the images to `output`, resuming an interrupted run."""
    check_vector_output(output, replace=replace, inputs=images)
    paths = [os.fspath(image) for image in images]
    with encode_to_partial_file(encoder, images, output, replace=replace) as partial_path:
        match output.suffix.lower():
            case ".npy":
                check_vector_output(output, replace=replace)
                path_list_file = get_path_list_file(output)
                with open_output(path_list_file, OutputType.PATH_LIST, replace=replace) as file:
                    write_csv_rows(file, [["path"], *([path] for path in paths)])
                    file.flush()
                    commit_temporary_file(partial_path, output)
            case ".npz":
                with open_output(output, OutputType.VECTORS, replace=replace) as file:
                    _write_vector_archive(file, partial_path, paths)
            case _:
                with open_output(output, OutputType.VECTORS, replace=replace) as file:
                    _write_vector_table(file, partial_path, paths, encoder.length_)


def write_pair_list(
    pairs: Iterable[tuple[str, str]], output: Path, *, replace: bool = False
) -> None:
    """Write two image names on each line, as COLMAP and hloc read them."""
    with open_output(output, OutputType.PAIR_LIST, replace=replace) as file:
        file.writelines(os.fsencode(f"{first} {second}\n") for first, second in pairs)


def _escape_formula(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell


def _write_vector_archive(file: IO[bytes], npy_path: Path, paths: list[str]) -> None:
    """Write a .npz archive of `paths` and of the vectors in `npy_path`."""
    with zipfile.ZipFile(file, "w") as archive, npy_path.open("rb") as npy_file:
        archive.comment = VECTOR_ARCHIVE_COMMENT
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            shutil.copyfileobj(npy_file, member)
        with archive.open("paths.npy", "w", force_zip64=True) as member:
            np.save(member, np.array(paths))


def _write_vector_table(
    file: IO[bytes], npy_path: Path, paths: list[str], vector_length: int
) -> None:
    """Write a CSV row for each of `paths`, with its vector from `npy_path`."""
    with npy_path.open("rb") as npy_file:
        npy_file.seek(NPY_HEADER_BYTES)
        write_csv_rows(file, [["path", *range(vector_length)]])
        rows = ([path, *np.fromfile(npy_file, np.float32, vector_length)] for path in paths)
        write_csv_rows(file, rows)
