"""The header of a model file, which can be read without loading any stage."""

import json
import re
from typing import BinaryIO, NamedTuple

FORMAT_VERSION = 2
METADATA_KEY = "orderless"
CHECKSUM_LENGTH = 64

_LENGTH_BYTES = 8
_METADATA_PREFIX = b'{"__metadata__":{"%s":"' % METADATA_KEY.encode()
_MAX_HEADER_BYTES = 100_000_000  # The limit of safetensors.


class ModelHeader(NamedTuple):
    """The metadata entry `VERSION CHECKSUM TREE`, and the file offset of `CHECKSUM`."""

    version: int
    checksum: str
    checksum_offset: int
    tree_json: str


def read_model_header(file: BinaryIO) -> ModelHeader | None:
    """Read the header at the start of `file`; return None if it is not that of a model file."""
    header_length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if file.read(len(_METADATA_PREFIX)) != _METADATA_PREFIX:
        return None
    if not len(_METADATA_PREFIX) < header_length <= _MAX_HEADER_BYTES:
        return None
    header = _METADATA_PREFIX + file.read(header_length - len(_METADATA_PREFIX))
    try:
        entry = json.loads(header)["__metadata__"][METADATA_KEY]
    except ValueError:
        return None
    fields = re.fullmatch(rf"([0-9]{{1,9}}) (.{{{CHECKSUM_LENGTH}}}) (.*)", entry)
    if fields is None:
        return None
    checksum_offset = _LENGTH_BYTES + len(_METADATA_PREFIX) + fields.start(2)
    return ModelHeader(int(fields[1]), fields[2], checksum_offset, fields[3])
