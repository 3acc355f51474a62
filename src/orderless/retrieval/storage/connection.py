"""Opens an SQLite database, and distinguishes damage from errors of the environment."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path, PurePath
from urllib.parse import quote

from orderless.retrieval.storage.damage import DamageError

_DAMAGE_CODES = sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB
_ENVIRONMENT_CAUSES = {
    sqlite3.SQLITE_BUSY: "another process is writing to it; try again later",
    sqlite3.SQLITE_READONLY: "no permission to write to it",
    sqlite3.SQLITE_PERM: "no permission to access it",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "disk I/O error; the disk may be full, over quota or disconnected",
    sqlite3.SQLITE_NOLFS: "the file system does not support large files",
    sqlite3.SQLITE_PROTOCOL: "the file system does not support locking",
}


class AccessError(Exception):
    """The database cannot be used, although it may be intact."""


def build_uri(path: PurePath) -> str:
    """Return a URI that opens `path` but never creates it.

    Separators are escaped too, as SQLite refuses the `file://host/…` form of a UNC path.
    """
    return f"file:{quote(os.fsencode(path), safe='')}?mode=rw"


@contextmanager
def open_connection(
    path: Path, timeout: float, *, check_same_thread: bool = True
) -> Iterator[sqlite3.Connection]:
    """Yield a connection, and convert SQLite's errors to `DamageError` or `AccessError`.

    Errors of neither type, such as those of an invalid query, propagate unchanged.
    """
    try:
        uri = build_uri(path)
        connection = sqlite3.connect(
            uri,
            timeout=timeout,
            isolation_level=None,
            uri=True,
            check_same_thread=check_same_thread,
        )
        with closing(connection):
            # Invalid UTF-8 then fails validation, instead of raising an error with no code.
            connection.text_factory = partial(str, encoding="utf-8", errors="replace")
            yield connection
    except sqlite3.Error as error:
        code = get_error_code(error)
        if code in _DAMAGE_CODES:
            raise DamageError(str(error)) from error
        if code == sqlite3.SQLITE_CANTOPEN:
            raise _diagnose_open_failure(path) from error
        if code in _ENVIRONMENT_CAUSES:
            raise AccessError(_ENVIRONMENT_CAUSES[code]) from error
        raise


def get_error_code(error: sqlite3.Error) -> int:
    """Return the primary result code, or 0 if the error comes from Python's binding."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _diagnose_open_failure(path: Path) -> Exception:
    # Python does not expose SQLite's errno. `path` itself is not opened, as closing any
    # descriptor of it would release the POSIX locks of this process's other threads.
    try:
        path.stat()
        with Path(os.devnull).open("rb"), Path(os.devnull).open("rb"):  # Database and journal.
            pass
    except FileNotFoundError:
        return DamageError(f"{path.name} is missing")
    except OSError as error:
        return AccessError(error.strerror)
    if not os.access(path, os.R_OK):
        return AccessError(f"no permission to read {path.name}")
    return AccessError(
        f"cannot open {path.name} or create its journal; "
        "check the permissions, the free space and the length of the path"
    )
