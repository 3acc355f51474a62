"""Immutable, memory-mapped files of arrays. The database stores each file's layout and checksum."""

import errno
import json
import math
import mmap
import os
import secrets
import sys
import zlib
from collections.abc import Buffer, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self
lazy import fcntl

import numpy as np
from numpy.typing import NDArray

from orderless.io.atomic import wrap_os_error
from orderless.retrieval.storage.damage import DamageError, parse_json

ARRAY_FILE_SUFFIX = ".arrays"

_ALIGNMENT_BYTES = 64
_DTYPES = "|u1", "<u2", "<i4", "<u8", "<f4"


class ArrayFile(NamedTuple):
    """The description of one file."""

    name: str
    layout: str
    """JSON: each array's dtype and shape. Each is padded with zeros to a multiple of 64 bytes."""
    checksum: int

    @classmethod
    def write_arrays(cls, directory: Path, arrays: Sequence[NDArray[Any]]) -> Self:
        """Write a file with a new random name, and synchronise it to the disk."""
        path = directory / f"{secrets.token_hex(8)}{ARRAY_FILE_SUFFIX}"
        try:
            with wrap_os_error(directory), path.open("xb") as file:
                file.writelines(_serialise_arrays(arrays))
                file.flush()
                _sync_file_descriptor(file.fileno())
        except OSError:
            path.unlink(missing_ok=True)
            raise
        sync_directory(directory)
        layout = json.dumps([(array.dtype.str, array.shape) for array in arrays])
        return cls(path.name, layout, compute_array_checksum(arrays))

    def open_mapping(self, directory: Path) -> mmap.mmap:
        """Map the file. The mapping holds no file descriptor, and outlives the file's deletion."""
        path = directory / self.name
        try:
            with wrap_os_error(path), path.open("rb") as file:
                if not os.fstat(file.fileno()).st_size:
                    raise DamageError(f"{self.name} is empty")
                # Copy-on-write, as Numba would compile every kernel again for read-only arrays.
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY, trackfd=False)
        except FileNotFoundError as error:
            raise DamageError(f"{self.name} is missing") from error

    def verify_checksum(self, mapping: mmap.mmap) -> None:
        if zlib.crc32(mapping) != self.checksum:
            raise DamageError(f"{self.name} has a wrong checksum")

    def parse_arrays(self, mapping: mmap.mmap) -> list[NDArray[Any]]:
        """Return the arrays as views of this file's `mapping`."""
        arrays = []
        offset = 0
        for dtype, shape in self._parse_layout():
            element_count = math.prod(shape)
            byte_count = np.dtype(dtype).itemsize * element_count
            if offset + byte_count > len(mapping):
                raise DamageError(f"{self.name} is truncated")
            array = np.frombuffer(mapping, dtype, count=element_count, offset=offset)
            arrays.append(array.reshape(shape))
            offset += byte_count + _compute_padding(byte_count)
        return arrays

    def _parse_layout(self) -> list[tuple[str, list[int]]]:
        name = f"the layout of {self.name}"
        layout = parse_json(name, self.layout)
        if not (isinstance(layout, list) and all(map(_is_array_description, layout))):
            raise DamageError(f"{name} is malformed")
        return layout


def compute_array_checksum(arrays: Iterable[NDArray[Any]]) -> int:
    """Return the CRC-32 of the file that would store `arrays`."""
    checksum = 0
    for chunk in _serialise_arrays(arrays):
        checksum = zlib.crc32(chunk, checksum)
    return checksum


def sync_directory(directory: Path) -> None:
    """Make the creation and deletion of files in `directory` durable. Windows has no such call."""
    if os.name == "posix":
        with wrap_os_error(directory):
            file_descriptor = os.open(directory, os.O_RDONLY)
            try:
                _sync_file_descriptor(file_descriptor)
            finally:
                os.close(file_descriptor)


def _sync_file_descriptor(file_descriptor: int) -> None:
    os.fsync(file_descriptor)
    if sys.platform == "darwin":  # On macOS, `fsync` leaves the data in the drive's cache.
        try:
            fcntl.fcntl(file_descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:  # Network and FUSE file systems may not implement it.
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise


def _is_array_description(value: object) -> bool:
    match value:
        case [str(dtype), [*shape]] if dtype in _DTYPES and len(shape) in (1, 2):
            return all(type(length) is int and 0 <= length < 2**40 for length in shape)
    return False


def _serialise_arrays(arrays: Iterable[NDArray[Any]]) -> Iterator[Buffer]:
    for array in arrays:
        yield np.ascontiguousarray(array).ravel().view(np.uint8)
        yield bytes(_compute_padding(array.nbytes))


def _compute_padding(byte_count: int) -> int:
    return -byte_count % _ALIGNMENT_BYTES
