"""Encodes images into a partial file from which a later run can resume.

The partial file is a .npy file that grows row by row. A second file has a key for each row: a
digest of the encoder and of the image's path, size and modification time. A later run reuses the
rows that precede the first key mismatch.
"""

import hashlib
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO
lazy import fcntl

import joblib
import numpy as np

from orderless._runtime.arrays import Floats
from orderless._runtime.errors import BadImagesError, ImageError, OrderlessError
from orderless._runtime.version import __version__
from orderless.encoding.bad_images import find_bad_images
from orderless.encoding.base import VectorEncoder
from orderless.io.atomic import PathLike, check_writable, wrap_os_error
from orderless.io.datasets.directories import get_file_signature
from orderless.io.images.sources import get_mask_path
from orderless.io.outputs import has_contents, make_overwrite_error

NPY_HEADER_BYTES = 128
"""NumPy pads the header of any matrix to this size."""

_UPDATE_FLAGS = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
_KEY_BYTES = 8
_VALUE_BYTES = 4
_MIN_RESUMABLE_ROWS = 256
"""After an error, a partial file with fewer rows is deleted."""
_LOGGER = logging.getLogger(__name__)


@contextmanager
def encode_to_partial_file(
    encoder: VectorEncoder, paths: Sequence[PathLike], output: Path, *, replace: bool
) -> Iterator[Path]:
    """Yield the path of a complete .npy file of the vectors, and delete it after success."""
    resolved_output = output.resolve()
    partial_path = resolved_output.with_name(f"{resolved_output.name}.partial")
    keys_path = resolved_output.with_name(f"{resolved_output.name}.partial-keys")
    for path in partial_path, keys_path:
        check_writable(path)
    if has_contents(partial_path) and not keys_path.exists() and not replace:
        raise make_overwrite_error(partial_path, "it is not an unfinished output of encode")
    min_resumable_bytes = NPY_HEADER_BYTES + _MIN_RESUMABLE_ROWS * _VALUE_BYTES * encoder.length_
    should_delete = False
    # Windows cannot rename or delete an open file, so each is closed first. The lock is on the
    # keys file, which stays open until the partial file is deleted.
    try:
        with wrap_os_error(output), _open_for_update(keys_path) as keys_file:
            _lock_file(keys_file, output)
            try:
                with _open_for_update(partial_path) as partial_file:
                    _write_missing_rows(partial_file, keys_file, encoder, paths)
                yield partial_path
                should_delete = True
            finally:
                if not partial_path.exists() or partial_path.stat().st_size < min_resumable_bytes:
                    should_delete = True
                if should_delete:
                    partial_path.unlink(missing_ok=True)
    finally:
        if should_delete:
            keys_path.unlink(missing_ok=True)


def _open_for_update(path: Path) -> BinaryIO:
    """Open `path` for reading and writing. Create it if necessary, but do not truncate it."""
    return os.fdopen(os.open(path, _UPDATE_FLAGS, mode=0o666), "r+b")


def _write_missing_rows(
    partial_file: BinaryIO, keys_file: BinaryIO, encoder: VectorEncoder, paths: Sequence[PathLike]
) -> None:
    """Keep the leading rows whose keys match, and encode the remaining `paths`."""
    keys = _compute_row_keys(encoder, paths)
    row_bytes = _VALUE_BYTES * encoder.length_
    stored_bytes = max(os.fstat(partial_file.fileno()).st_size - NPY_HEADER_BYTES, 0)
    stored_row_count = stored_bytes // row_bytes
    reused_row_count = min(stored_row_count, _count_matching_keys(keys_file.read(), keys))
    vectors = _encode_images(encoder, paths[reused_row_count:])
    # A mistyped path must raise its error before the stored rows are truncated.
    prefetched_vectors = list(islice(vectors, 1))
    if reused_row_count:
        _LOGGER.info("Resuming after the %d images that an earlier run encoded.", reused_row_count)
    elif stored_row_count:
        _LOGGER.info("Restarting, as the unfinished run had a different model or different images.")

    # Truncate before writing the keys, so that a new key never refers to a stale row.
    resume_offset = NPY_HEADER_BYTES + reused_row_count * row_bytes
    partial_file.truncate(resume_offset)
    keys_file.seek(0)
    keys_file.write(keys)
    keys_file.truncate()
    partial_file.write(_make_npy_header(len(paths), encoder.length_))
    partial_file.seek(resume_offset)
    for vector in chain(prefetched_vectors, vectors):
        partial_file.write(vector.tobytes())
        partial_file.flush()  # SIGKILL would discard buffered rows.
    os.fsync(partial_file.fileno())


def _lock_file(file: BinaryIO, output: Path) -> None:
    """Lock `file` exclusively, or raise an `OrderlessError` that names `output`."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OrderlessError(f"{output}: another process is writing it") from None


def _compute_row_keys(encoder: VectorEncoder, paths: Sequence[PathLike]) -> bytes:
    """Return the concatenated keys of `paths`, of `_KEY_BYTES` each."""
    encoder_signature = f"{__version__} {joblib.hash(encoder, 'sha1')}"
    row_signatures = (
        os.fsencode(
            f"{encoder_signature} {_describe_file(path)} {_describe_file(get_mask_path(path))}"
        )
        for path in paths
    )
    return b"".join(
        hashlib.blake2b(signature, digest_size=_KEY_BYTES).digest() for signature in row_signatures
    )


def _describe_file(path: PathLike | None) -> str:
    return "" if path is None else f"{get_file_signature(path)} {Path(path).absolute()}"


def _count_matching_keys(stored_keys: bytes, current_keys: bytes) -> int:
    """Return the number of keys before the first mismatch."""
    key_count = min(len(stored_keys), len(current_keys)) // _KEY_BYTES
    stored_values = np.frombuffer(stored_keys, np.uint64, key_count)
    current_values = np.frombuffer(current_keys, np.uint64, key_count)
    return int(np.append(stored_values == current_values, False).argmin())


def _make_npy_header(row_count: int, vector_length: int) -> bytes:
    """Return the .npy header of a float32 matrix of shape (row_count, vector_length)."""
    metadata = {
        "descr": np.dtype(np.float32).str,
        "fortran_order": False,
        "shape": (row_count, vector_length),
    }
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, metadata)
    return buffer.getvalue()


def _encode_images(encoder: VectorEncoder, paths: Sequence[PathLike]) -> Iterator[Floats]:
    """Yield each vector. At the first bad image, raise a `BadImagesError` for all bad images."""
    if not paths:
        return
    for index, result in enumerate(encoder.transform_each(paths)):
        if isinstance(result, ImageError):
            remaining_paths = paths[index + 1 :]
            later_errors = (
                find_bad_images(remaining_paths, encoder).values() if remaining_paths else ()
            )
            raise BadImagesError([result, *later_errors])
        yield result
