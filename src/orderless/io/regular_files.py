"""Opens input files without blocking on a FIFO or reading a device."""

import errno
import io
import os
import stat
from pathlib import Path

# Any other errno, such as EMFILE, ENOMEM, EIO or ESTALE, is a failure of the system.
_PATH_ERRNOS = {
    errno.EACCES,
    errno.EINVAL,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
}
_FILE_TYPE_NAMES = {
    stat.S_IFBLK: "block device",
    stat.S_IFCHR: "character device",
    stat.S_IFDIR: "directory",
    stat.S_IFIFO: "FIFO",
    stat.S_IFSOCK: "socket",
}


def open_regular_file(
    path: str | os.PathLike[str], *, allow_pipe: bool = False
) -> io.BufferedReader:
    """Open `path` for binary reading, following symbolic links.

    Raise `OSError`, with `filename` and `strerror` set, if it is not a regular file. With
    `allow_pipe`, for callers that read once and never seek, accept a pipe with data or a writer.
    """
    filename = os.fspath(path)
    file_type = _get_file_type(filename)
    if file_type == stat.S_IFREG:
        return Path(filename).open("rb")
    if file_type == stat.S_IFIFO and allow_pipe:
        return _open_pipe(filename)
    type_name = _FILE_TYPE_NAMES.get(file_type, "special file")
    error_number = errno.EISDIR if file_type == stat.S_IFDIR else errno.EINVAL
    raise OSError(error_number, f"expected a regular file, but it is a {type_name}", filename)


def is_path_error(error: OSError) -> bool:
    """Return whether `error` is specific to one path, so that other files may still be readable."""
    return error.errno in _PATH_ERRNOS


def _get_file_type(filename: str) -> int:
    path = Path(filename)
    try:
        return stat.S_IFMT(path.stat().st_mode)
    except ValueError as error:  # A null byte or an unencodable character.
        raise OSError(errno.EINVAL, f"invalid path ({error})", filename) from None
    except FileNotFoundError as error:
        if path.is_symlink():
            error.strerror = f"broken symbolic link to {path.readlink()}"
        raise


def _open_pipe(filename: str) -> io.BufferedReader:
    # A blocking open would wait for a writer indefinitely. Windows has neither flag nor wait.
    descriptor = os.open(filename, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
    os.set_blocking(descriptor, True)
    pipe = os.fdopen(descriptor, "rb")
    if not pipe.peek(1):
        pipe.close()
        raise OSError(errno.EINVAL, "it is a FIFO with no data and no writer", filename)
    return pipe
