"""The recorded state of an image file: its path, size, times, inode and content digest."""

import ctypes
import hashlib
import os
import struct
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orderless.io.datasets.directories import get_file_signature
from orderless.io.regular_files import open_regular_file

_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX = struct.Struct("=I76xqI164x")
"""`stx_mask` and `stx_btime` of Linux's `struct statx`, which is the same on every architecture."""


DIGEST_BYTES = 32


class FileState(NamedTuple):
    """A file when it was last added. Format 1 stored only `path` and `signature`."""

    path: bytes
    """Absolute."""
    signature: str | None
    """The file's size and modification time, or None if it was inaccessible."""
    digest: bytes | None = None
    """The SHA-256 of the file, followed by that of its mask if it had one."""
    file_id: str | None = None
    directory_id: str | None = None

    @property
    def has_mask(self) -> bool:
        return len(self.digest or b"") > DIGEST_BYTES

    def read_current_signature(self) -> str | None:
        return get_file_signature(os.fsdecode(self.path))

    def has_same_metadata(self, signature: str | None, file_id: str | None) -> bool:
        """Return whether the size, modification time and, if both have one, birth time are equal.

        Device and inode numbers are not compared, as they can change at every mount.
        """
        birth_times = {parse_birth_time(self.file_id), parse_birth_time(file_id)} - {0}
        return signature is not None and signature == self.signature and len(birth_times) <= 1

    def is_absent(self) -> bool:
        """Return whether `path` does not exist. An inaccessible file does not count as absent."""
        try:
            Path(os.fsdecode(self.path)).stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return False


def parse_file_signature(signature: str | None) -> tuple[int, int]:
    """Return the size and modification time, or zeros if the file was inaccessible."""
    size, modification_time = (signature or "0 0").split()
    return int(size), int(modification_time)


def get_absolute_path(path: str, resolve_directory: Callable[[str], str]) -> bytes:
    """Resolve only the directory of `path`, as a symbolic link to a file is a separate image."""
    directory, name = os.path.split(path)
    return os.fsencode(resolve_directory(directory or ".").rstrip(os.sep) + os.sep + name)


def get_file_id(path: bytes) -> str | None:
    """Return "DEVICE INODE BIRTH_TIME", or None if `path` is inaccessible.

    A rename or a write preserves it. The birth time, in nanoseconds, distinguishes files that get
    the same inode number successively; it is 0 where the file system records none.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (`Path` takes no bytes)
    except OSError, ValueError:  # The latter for a null byte.
        return None
    if sys.platform == "linux":
        birth_time = _read_linux_birth_time(path)
    else:
        birth_time = int(getattr(status, "st_birthtime", 0) * 1e9)
    return f"{status.st_dev} {status.st_ino} {birth_time}"


def parse_birth_time(file_id: str | None) -> int:
    """Return the birth time in `file_id`, or 0 if it is unknown."""
    return int(file_id.split()[2]) if file_id else 0


def is_same_file(old_file_id: str | None, new_file_id: str | None) -> bool:
    """Return whether the ids are equal and have a birth time, as inode numbers are reused."""
    return old_file_id == new_file_id and parse_birth_time(new_file_id) != 0


def compute_digest(path: Path) -> bytes | None:
    """Return the SHA-256 of a readable regular file, and otherwise None."""
    try:
        with open_regular_file(path) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None  # The image reader reports the cause.


def _read_linux_birth_time(path: bytes) -> int:
    # `os.statx` is absent from Python builds that target an old glibc, such as conda-forge's.
    statx = getattr(_load_libc(), "statx", None)
    buffer = ctypes.create_string_buffer(_STATX.size)
    if statx is None or statx(_AT_FDCWD, path, 0, _STATX_BTIME, buffer):
        return 0
    mask, seconds, nanoseconds = _STATX.unpack(buffer)
    return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)
