"""The record of an indexed image, and image ids."""

import os
from collections.abc import Iterable
from numbers import Integral
from typing import NamedTuple

import numpy as np

from orderless._runtime.errors import DataError
from orderless.retrieval.frames import Grid
from orderless.retrieval.storage.file_state import FileState

type Id = str | int
type IdLike = Id | os.PathLike[str] | np.integer
type IdsLike = IdLike | Iterable[IdLike]


class Record(NamedTuple):
    """A row of the `images` table."""

    key: int
    id: Id
    file: FileState | None
    is_path_id: bool
    feature_count: int
    grid: Grid

    def get_path_if_unchanged(self) -> str | None:
        """Return the path of the image's file if that still has the recorded signature."""
        file = self.file
        if file and file.signature and file.read_current_signature() == file.signature:
            return os.fsdecode(file.path)
        return None


def as_id(value: object) -> Id:
    if isinstance(value, str | os.PathLike):
        return str(os.fspath(value))
    if isinstance(value, Integral) and abs(int(value)) < 2**63:
        return int(value)
    raise DataError(f"an id must be a string, a path or a 64-bit integer; got {value!r}")


def as_ids(values: object) -> list[Id]:
    """Convert one id, or an iterable of ids, to a list."""
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return list(map(as_id, values))
    return [as_id(values)]


def encode_id(id: Id) -> bytes | int:
    """Return the stored form. Strings are stored as bytes, as paths need not be valid Unicode."""
    return id.encode(errors="surrogateescape") if isinstance(id, str) else id


def decode_id(value: bytes | int) -> Id:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def sort_ids(ids: Iterable[Id]) -> list[Id]:
    """Return integers first, then strings in the order of their UTF-8 bytes."""
    return sorted(ids, key=lambda id: (isinstance(id, str), encode_id(id)))
