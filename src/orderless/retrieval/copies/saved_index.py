"""The index file of `duplicates`: the signatures and comparisons of unchanged files.

Format 1, with little-endian numbers:

    marker | version (uint32) | JSON length (uint64) | JSON | arrays | SHA-256 of all that precedes

The JSON lists the files and comparisons. Each view of each file then has three arrays: thumbnail
(uint8), frames (int16) and hashes (uint64). The detector's arithmetic is part of the format.
"""

import hashlib
import json
import math
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import DataError, describe_newer_format
from orderless.io.atomic import PathLike
from orderless.io.output_types import COPY_INDEX_MARKER, OutputType
from orderless.io.outputs import has_contents, open_output
from orderless.retrieval.copies.comparison import Comparison
from orderless.retrieval.copies.signatures import Signature, View

_FORMAT_VERSION = 1
_HEADER = struct.Struct("<IQ")
_CHECKSUM_BYTES = 32
_CHUNK_BYTES = 1 << 20


class FileKey(NamedTuple):
    """One state of one file. An edit that restores the size and `mtime_ns` changes `ctime_ns`."""

    real_path: str
    byte_count: int
    mtime_ns: int
    ctime_ns: int


@dataclass
class SavedIndex:
    """The contents of an index file."""

    signatures: dict[FileKey, Signature] = field(default_factory=dict)
    comparisons: dict[tuple[FileKey, FileKey], Comparison | None] = field(default_factory=dict)
    """By (copy, reference)."""


def get_file_key(path: PathLike) -> FileKey | None:
    """Return the current key of `path`, or None if it is inaccessible."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return None
    return FileKey(os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def load_index(path: PathLike, *, replace: bool) -> SavedIndex:
    """Read `path`. It may be missing or empty or, with `replace`, not a valid index."""
    if not has_contents(path):
        return SavedIndex()
    try:
        with Path(path).open("rb") as file:
            return _read_index(file)
    except DataError as error:
        if replace:
            return SavedIndex()
        raise DataError(
            f"{path}: {error} To rebuild it, add --replace (in Python, replace=True)."
        ) from None


def save_index(index: SavedIndex, path: PathLike, *, replace: bool) -> None:
    """Write `index` atomically."""
    checksum = hashlib.sha256()
    with open_output(path, OutputType.COPY_INDEX, replace=replace) as file:
        for chunk in _serialise_index(index):
            checksum.update(chunk)
            file.write(chunk)
        file.write(checksum.digest())


def _serialise_index(index: SavedIndex) -> Iterator[bytes]:
    positions = {key: position for position, key in enumerate(index.signatures)}
    files = [
        {
            "key": key,
            "shape": signature.shape,
            "frame_count": signature.frame_count,
            "is_transparent": signature.is_transparent,
            "digest": signature.digest.hex(),
            "views": [(*view.thumbnail.shape, len(view.hashes)) for view in signature.views],
        }
        for key, signature in index.signatures.items()
    ]
    comparisons = [
        (
            positions[copy],
            positions[reference],
            comparison and [*comparison[:4], comparison.transform.tolist()],
        )
        for (copy, reference), comparison in index.comparisons.items()
        if copy in positions and reference in positions
    ]
    metadata = json.dumps({"files": files, "verdicts": comparisons}).encode()
    yield COPY_INDEX_MARKER + _HEADER.pack(_FORMAT_VERSION, len(metadata)) + metadata
    for signature in index.signatures.values():
        for thumbnail, frames, hashes in signature.views:
            yield (
                thumbnail.tobytes()
                + frames.astype("<i2").tobytes()
                + hashes.astype("<u8").tobytes()
            )


def _read_index(file: BinaryIO) -> SavedIndex:
    marker = file.read(len(COPY_INDEX_MARKER))
    header = file.read(_HEADER.size)
    if marker != COPY_INDEX_MARKER or len(header) < _HEADER.size:
        raise DataError("this is not a complete index of duplicates.")
    version, metadata_length = _HEADER.unpack(header)
    if version > _FORMAT_VERSION:
        raise DataError(describe_newer_format(version, _FORMAT_VERSION))
    metadata_offset = file.tell()
    _verify_checksum(file)
    file.seek(metadata_offset)
    try:
        metadata = json.loads(file.read(metadata_length))
        keys = [FileKey(*record["key"]) for record in metadata["files"]]
        signatures = [_read_signature(file, record) for record in metadata["files"]]
        comparisons = {
            (keys[copy], keys[reference]): values
            and Comparison._make([*values[:4], np.array(values[4])])
            for copy, reference, values in metadata["verdicts"]
        }
    except (LookupError, TypeError, ValueError) as error:
        raise DataError(f"the index is malformed ({error}).") from None
    return SavedIndex(dict(zip(keys, signatures, strict=True)), comparisons)


def _verify_checksum(file: BinaryIO) -> None:
    content_length = file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
    expected_digest = file.read()
    file.seek(0)
    checksum = hashlib.sha256()
    for offset in range(0, content_length, _CHUNK_BYTES):
        checksum.update(file.read(min(_CHUNK_BYTES, content_length - offset)))
    if checksum.digest() != expected_digest:
        raise DataError("the index is truncated or damaged (its checksum does not match).")


def _read_signature(file: BinaryIO, record: dict[str, Any]) -> Signature:
    views = tuple(
        View(
            _read_array(file, "u1", (height, width)),
            _read_array(file, "<i2", (feature_count, 2, 3)),
            _read_array(file, "<u8", (feature_count,)),
        )
        for height, width, feature_count in record["views"]
    )
    height, width = record["shape"]
    digest = bytes.fromhex(record["digest"])
    return Signature(
        (height, width), record["frame_count"], record["is_transparent"], digest, views
    )


def _read_array(file: BinaryIO, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    data = file.read(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype).reshape(shape).copy()
