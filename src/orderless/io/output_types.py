"""Recognises the files that orderless writes, from their contents.

A format with room for a marker carries one. The others (CSV, NPY and pair lists, which other
programs must be able to read) are recognised by the exact structure that orderless gives them.
"""

import csv
import json
import os
import re
import zipfile
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from orderless.io.datasets.directories import is_image_name
from orderless.io.model_file.header import FORMAT_VERSION, ModelHeader, read_model_header
lazy from orderless.io.images.tiff_blocks import read_tiff_software

COMPRESSED_IMAGE_MARKER = 0xA0
"""The high four bits of the first byte. No UTF-8 text or readable image starts with them."""
COPY_INDEX_MARKER = b"\x89orderless duplicates\n"
COLMAP_APPLICATION_ID = b"orCM"
CHECKPOINT_APPLICATION_ID = b"orCP"
"""Values of the `application_id` in an SQLite file's header."""
VECTOR_ARCHIVE_COMMENT = b"orderless vectors"
EXPLANATION_SOFTWARE = "orderless explain"
DECOMPRESSED_IMAGE_SOFTWARE = "orderless"
CLASS_MAP_SOFTWARE = "orderless segment"
PROBABILITY_MAP_SOFTWARE = "orderless segment probabilities"
OVERLAY_SOFTWARE = "orderless segment overlay"
"""Values of the PNG text chunk or the TIFF tag `Software`."""
PREDICTION_COLUMNS = (
    "path",
    "true_label",
    "predicted_label",
    "probability",
    "true_label_probability",
    "margin",
    "fold",
    "group",
    "group_name",
    "recipe",
)
"""The header of `evaluate --predictions`, which distinguishes its file from a label table."""
NUMERIC_PREDICTION_COLUMNS = (
    "path",
    "true_value",
    "predicted_value",
    "lower",
    "upper",
    "error",
    "fold",
    "group",
    "group_name",
    "recipe",
    "novel",
)
"""The same with `--regression`."""

_HEAD_BYTES = 512
_PREDICTIONS_HEADS = tuple(
    f"{','.join(columns)}\n".encode()
    for columns in (PREDICTION_COLUMNS, NUMERIC_PREDICTION_COLUMNS)
)
_REPORT_HEAD = re.compile(
    rb'<!doctype html>\n<html lang="en">\n<head>\n(<meta .*\n)*<title>orderless \w+</title>'
)
_VECTOR_ARRAY_HEAD = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '<f4', 'fortran_order': False, 'shape': \((\d+), \d+\)",
    re.DOTALL,
)
_PAIR_LINE = re.compile(rb"(\S+) (\S+)\n")
_MAX_PAIR_LINE_BYTES = 10_000
_FLOAT = re.compile(r"-?\d+(\.\d+|(\.\d+)?e[+-]\d+)")


class OutputType(Enum):
    """A type of output file. The value names it in messages."""

    MODEL = "a model"
    CODEC = "a codec"
    REPORT = "a report"
    PREDICTIONS = "a predictions file"
    EXPLANATION = "an explanation"
    CLASS_MAP = "a class map"
    PROBABILITY_MAP = "a probability map"
    OVERLAY = "an overlay"
    VECTORS = "a vector file"
    PATH_LIST = "the path list of a vector file"
    PAIR_LIST = "a pair list"
    COLMAP_DATABASE = "a COLMAP database"
    MATCH_CHECKPOINT = "a checkpoint of match"
    COPY_INDEX = "an index of duplicates"
    COMPRESSED_IMAGE = "a compressed image"
    DECOMPRESSED_IMAGE = "a decompressed image"


def get_path_list_file(vector_file: Path) -> Path:
    """Return the file that lists the image paths for the rows of a `.npy` vector file."""
    return vector_file.with_suffix(".paths.csv")


def identify_output(path: Path) -> OutputType | None:
    """Return the type of the non-empty regular file `path`, or None if it is not our output."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if header := read_model_header(file):
            return identify_model(header)
        file.seek(0)
        if _is_pair_list(file):
            return OutputType.PAIR_LIST
    if head[0] & 0xF0 == COMPRESSED_IMAGE_MARKER:
        return OutputType.COMPRESSED_IMAGE
    if head.startswith(COPY_INDEX_MARKER):
        return OutputType.COPY_INDEX
    if _has_application_id(head, COLMAP_APPLICATION_ID):
        return OutputType.COLMAP_DATABASE
    if _has_application_id(head, CHECKPOINT_APPLICATION_ID):
        return OutputType.MATCH_CHECKPOINT
    if _REPORT_HEAD.match(head):
        return OutputType.REPORT
    if head.startswith(_PREDICTIONS_HEADS):
        return OutputType.PREDICTIONS
    if _has_png_software(head, EXPLANATION_SOFTWARE):
        return OutputType.EXPLANATION
    if _has_png_software(head, DECOMPRESSED_IMAGE_SOFTWARE):
        return OutputType.DECOMPRESSED_IMAGE
    if map_type := _identify_map(head, path):
        return map_type
    if head.startswith(b"path\n") and path.name.endswith(".paths.csv"):
        return OutputType.PATH_LIST if _is_path_list(path) else None
    is_vector_file = (
        (head.startswith(b"path,0") and _is_vector_table(path))
        or (head.startswith(b"PK") and _is_vector_archive(path))
        or _is_vector_array(head, get_path_list_file(path))
    )
    return OutputType.VECTORS if is_vector_file else None


def identify_model(header: ModelHeader) -> OutputType | None:
    """Return `MODEL` or `CODEC`; None for a newer or damaged file, which could be either."""
    if header.version > FORMAT_VERSION:
        return None
    nodes: list[dict[str, object]] = []
    try:
        json.loads(header.tree_json, object_hook=nodes.append)
    except ValueError, RecursionError:
        return None
    key, codec_name = ("class", "ImageCodec") if header.version == 1 else ("stage", "model/codec")
    has_codec = any(node.get(key) == codec_name for node in nodes)
    return OutputType.CODEC if has_codec else OutputType.MODEL


def _has_application_id(head: bytes, application_id: bytes) -> bool:
    return head.startswith(b"SQLite format 3\0") and head[68:72] == application_id


def _identify_map(head: bytes, path: Path) -> OutputType | None:
    """Return the type of an output of `segment`."""
    tiff_software = read_tiff_software(path) if head.startswith((b"II", b"MM")) else None
    for software, output_type in (
        (CLASS_MAP_SOFTWARE, OutputType.CLASS_MAP),
        (PROBABILITY_MAP_SOFTWARE, OutputType.PROBABILITY_MAP),
        (OVERLAY_SOFTWARE, OutputType.OVERLAY),
    ):
        if software == tiff_software or _has_png_software(head, software):
            return output_type
    return None


def _has_png_software(head: bytes, software: str) -> bool:
    text = f"Software\0{software}".encode()
    return head.startswith(b"\x89PNG") and len(text).to_bytes(4) + b"tEXt" + text in head


def _is_pair_list(file: BinaryIO) -> bool:
    """Return whether each line names two images, with names and lines in ascending order."""
    previous_pair: list[list[bytes]] = []
    while line := file.readline(_MAX_PAIR_LINE_BYTES):
        names = _PAIR_LINE.fullmatch(line)
        if names is None or not all(is_image_name(os.fsdecode(name)) for name in names.groups()):
            return False
        pair = [name.split(b"/") for name in names.groups()]
        if not (pair[0] < pair[1] and previous_pair < pair):
            return False
        previous_pair = pair
    return True


def _read_rows(path: Path, max_count: int | None = None) -> list[list[str]]:
    with path.open(encoding="utf-8", errors="replace", newline="") as file, suppress(csv.Error):
        return list(islice(csv.reader(file), max_count))
    return []


def _is_vector_table(path: Path) -> bool:
    """Return whether the header is `path,0,1,…` and the first row holds as many floats."""
    match _read_rows(path, 2):
        case [[_, *column_names], [_, *values]]:
            expected_names = [str(column) for column in range(len(values))]
            return column_names == expected_names and all(map(_FLOAT.fullmatch, values))
    return False


def _is_vector_archive(path: Path) -> bool:
    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(path) as archive:
        return archive.comment == VECTOR_ARCHIVE_COMMENT
    return False


def _is_path_list(path: Path) -> bool:
    """Return whether `path` has one column, and lies beside a float32 matrix of its name."""
    vector_file = path.with_name(path.name.removesuffix(".paths.csv") + ".npy")
    if not vector_file.is_file():
        return False
    with vector_file.open("rb") as file:
        has_vectors = _VECTOR_ARRAY_HEAD.match(file.read(_HEAD_BYTES)) is not None
    return has_vectors and all(len(row) == 1 for row in _read_rows(path))


def _is_vector_array(head: bytes, path_list_file: Path) -> bool:
    """Return whether `head` starts a float32 matrix with one row for each listed path."""
    shape = _VECTOR_ARRAY_HEAD.match(head)
    if shape is None or not path_list_file.is_file():
        return False
    rows = _read_rows(path_list_file)
    return rows[:1] == [["path"]] and len(rows) - 1 == int(shape[1])
