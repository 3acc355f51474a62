"""Numba's disk cache, changed so that a corrupt or unwritable file only costs a compilation.

Numba unpickles and links cache files unchecked: a truncated one raises an exception, and a flipped
bit in machine code can crash the process or change results. Here each file starts with a checksum.
"""

import hashlib
import logging
import pickle
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(FunctionCache):  # type: ignore[misc]
    """The cache of `function`. Entries written with another `helper_digest` are stale."""

    def __init__(self, function: Callable[..., object], helper_digest: str) -> None:
        super().__init__(function)
        source_signature = self._impl.locator.get_source_stamp(), helper_digest
        self._cache_file = _ChecksummedFiles(
            self.cache_path, self._impl.filename_base, source_signature
        )

    def save_overload(self, signature: object, compile_result: object) -> None:
        try:
            super().save_overload(signature, compile_result)
        except OSError as error:
            _log_write_failure(Path(self.cache_path).parent, error.strerror)


class _ChecksummedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """One kernel's index (.nbi) and data files (.nbc). An invalid file counts as missing."""

    def save(self, key: Hashable, data: object) -> None:
        super().save(key, (key, data))

    def load(self, key: Hashable) -> object:
        # After a failed or concurrent write, the index can name the data file of another key.
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def _load_index(self) -> object:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: object) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> object:
        try:
            content = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        payload = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != self._compute_checksum(name, payload):
            return None
        return pickle.loads(payload)

    def _save_data(self, name: str, data: object) -> None:
        payload = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(self._compute_checksum(name, payload) + payload)

    def _compute_checksum(self, name: str, payload: bytes) -> bytes:
        """Cover the name and versions too, so that a misnamed or stale file fails the check."""
        context = repr((name, numba.__version__, self._source_stamp))
        return hashlib.sha256(context.encode() + payload).digest()


@cache  # Log once, not for each kernel.
def _log_write_failure(directory: Path, cause: str | None) -> None:
    logging.getLogger(__name__).info(
        f"{directory}: cannot write the kernel cache ({cause}); the next run will compile again."
    )
