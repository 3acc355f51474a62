"""Reads MNIST-style IDX files of unsigned bytes, with or without gzip compression."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import DataError
from orderless.io.regular_files import open_regular_file

MAX_BYTES = 2**32
_CHUNK_BYTES = 2**24
_GZIP_MAGIC = b"\x1f\x8b"
_UINT8_TYPE_CODE = 8


def is_idx_name(path: Path) -> bool:
    """Return whether the name of `path` has the ending of an IDX file."""
    return path.name.lower().removesuffix(".gz").endswith(("ubyte", ".idx", ".idx3"))


def read_idx_pair(images_path: Path) -> tuple[NDArray[np.uint8], list[str]]:
    """Return the images, of shape (n, height, width), and the labels from the matching file."""
    images = _read_idx_array(images_path, ndim=3, description="images")
    labels_path = _find_labels_file(images_path)
    labels = _read_idx_array(labels_path, ndim=1, description="labels")
    if len(labels) != len(images):
        raise DataError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels"
        )
    return images, labels.astype(str).tolist()


def _find_labels_file(images_path: Path) -> Path:
    """Return the sibling of `images_path` that has the labels, by MNIST's naming convention."""
    name = images_path.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
    candidates = [
        path
        for path in (images_path.with_name(name), images_path.with_name(f"{name}.gz"))
        if path.exists(follow_symlinks=False) and path != images_path
    ]
    if not candidates:
        raise DataError(f"{images_path}: its labels file, {name}, is not in the same directory")
    return max(candidates, key=Path.is_file)  # Prefer a regular file.


def _read_idx_array(path: Path, ndim: int, description: str) -> NDArray[np.uint8]:
    try:
        with open_regular_file(path, allow_pipe=True) as raw_file:
            # Detect gzip by content, because a browser may decompress a download and keep its name.
            is_compressed = raw_file.peek(2).startswith(_GZIP_MAGIC)
            file = gzip.GzipFile(fileobj=raw_file) if is_compressed else raw_file
            if file.read(4) != bytes([0, 0, _UINT8_TYPE_CODE, ndim]):
                raise DataError(f"{path}: not an IDX file of 8-bit {description}")
            shape = struct.unpack(f">{ndim}I", file.read(4 * ndim))
            expected_size = math.prod(shape)
            if not 0 < expected_size <= MAX_BYTES:
                raise DataError(
                    f"{path}: its header declares shape {shape}; the size must be 1 byte to 4 GiB"
                )
            # Read in chunks, so that a corrupt header cannot cause a large allocation.
            data = bytearray()
            while len(data) <= expected_size and (chunk := file.read(_CHUNK_BYTES)):
                data += chunk
    except (EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise DataError(f"{path}: truncated or damaged ({error})") from error
    if len(data) != expected_size:
        raise DataError(f"{path}: truncated or damaged (its size does not match shape {shape})")
    return np.frombuffer(data, np.uint8).reshape(shape)
