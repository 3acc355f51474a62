"""Writes a file atomically: it has either its complete new contents or its previous ones."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from orderless._runtime.errors import OrderlessError

type PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Raise `OrderlessError` if `path` cannot be written, so that callers can fail early."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OrderlessError(f"{path}: cannot write here, because it is not a regular file")
    if not target.parent.is_dir():
        raise OrderlessError(f"{path}: the directory {target.parent} does not exist")
    is_read_only_file = target.exists() and not os.access(target, os.W_OK)
    if is_read_only_file or not os.access(target.parent, os.W_OK):
        raise OrderlessError(f"{path}: no permission to write to this path")


@contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception."""
    check_writable(path)
    target = Path(path).resolve()
    temporary_path = target.with_name(f".orderless-{secrets.token_hex(6)}.tmp")
    try:
        with wrap_os_error(path):
            with temporary_path.open("xb") as file:
                _copy_mode(target, temporary_path)  # Before writing: the contents may be private.
                yield file
                file.flush()
                os.fsync(file.fileno())
            commit_temporary_file(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def commit_temporary_file(temporary_path: Path, path: PathLike) -> None:
    """Rename `temporary_path` to the resolved `path`, preserving the latter's permissions.

    The temporary file must be synced to disk, and in the directory of the resolved `path`.
    """
    _copy_mode(Path(path), temporary_path)
    temporary_path.replace(Path(path).resolve())


@contextmanager
def wrap_os_error(path: PathLike) -> Iterator[None]:
    """Re-raise an `OSError` with `path` as its filename, instead of a temporary file's."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error


def _copy_mode(source: Path, destination: Path) -> None:
    if source.exists():
        shutil.copymode(source, destination)
