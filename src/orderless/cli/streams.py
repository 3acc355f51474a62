"""Standard streams whose failure neither aborts a command nor loses its output files."""

import errno
import io
import os
import sys
from collections.abc import Buffer
from copy import copy
from typing import TextIO


class _StandardFile(io.FileIO):
    """Records the first write error in `error`, and discards all later data."""

    error: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = OSError(error.errno, error.strerror, "stdout")
        return memoryview(data).nbytes


_stdout_file: _StandardFile | None = None


def install_streams() -> None:
    """Replace `sys.stdout` and `sys.stderr` with streams whose writes never raise."""
    global _stdout_file
    # A file that reused the descriptor of a closed stream would receive C libraries' output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    _stdout_file = _StandardFile(1, "w", closefd=False)
    sys.stdout = _wrap_file(_stdout_file, sys.stdout, "utf-8", "strict")
    stderr_file = _StandardFile(2, "w", closefd=False)
    encoding = getattr(sys.stderr, "encoding", "utf-8")
    sys.stderr = _wrap_file(stderr_file, sys.stderr, encoding, "backslashreplace")


def print_result(text: str) -> None:
    """Print a result that is not also in a file. Raise `OSError` if writing to stdout fails."""
    if sys.__stdout__ is None:
        raise OSError(errno.EBADF, "it is closed", "stdout")
    print(text)
    _raise_stdout_error()


def flush_stdout() -> None:
    """Flush stdout, and raise the `OSError` of any write that has failed."""
    sys.stdout.flush()
    _raise_stdout_error()


def _raise_stdout_error() -> None:
    if _stdout_file and _stdout_file.error:
        # A stored exception would keep its traceback's generators alive until shutdown.
        raise copy(_stdout_file.error)


def _wrap_file(
    file: _StandardFile, original_stream: TextIO | None, encoding: str, errors: str
) -> TextIO:
    if original_stream is not None and original_stream.isatty():
        return original_stream  # A Windows console needs Python's own raw stream.
    is_unbuffered = file.fileno() == 2 or getattr(original_stream, "write_through", False)
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, errors, line_buffering=is_unbuffered)
