"""The model file: a safetensors file whose one metadata entry describes the stages.

That entry, "orderless", reads `VERSION CHECKSUM TREE`. The checksum is the SHA-256 of the whole
file without the checksum's own 64 characters. Nothing is pickled; loading builds only the classes
in the registry.
"""

import hashlib
import io
import json
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.numpy
from sklearn.frozen import FrozenEstimator

from orderless._runtime.errors import ModelFileError, describe_newer_format
from orderless.io.atomic import PathLike
from orderless.io.model_file.header import (
    CHECKSUM_LENGTH,
    FORMAT_VERSION,
    METADATA_KEY,
    ModelHeader,
    read_model_header,
)
from orderless.io.model_file.migration import migrate_format_1
from orderless.io.model_file.registry import find_format_name
from orderless.io.model_file.tree import Arrays, MalformedTreeError, decode_node, encode_value
from orderless.io.output_types import OutputType, identify_model
from orderless.io.outputs import has_contents, make_overwrite_error, open_output
from orderless.io.regular_files import open_regular_file


def save(model: object, path: PathLike, *, replace: bool = False) -> None:
    """Write a model, or any one stage, to a single file, atomically.

    Parameters
    ----------
    model : estimator
        Fitted or not, and made only of orderless's stages, `Pipeline` and `FrozenEstimator`.
    path : path
        The file to write. An existing model file is overwritten.
    replace : bool
        Also overwrite a file that is not a model, or a different codec.
    """
    arrays: Arrays = {}
    tree_json = json.dumps(encode_value(model, arrays))
    entry = f"{FORMAT_VERSION} {'0' * CHECKSUM_LENGTH} {tree_json}"
    data = safetensors.numpy.save(arrays, metadata={METADATA_KEY: entry})
    header = _read_header(io.BytesIO(data), path)
    output_type = identify_model(header) or OutputType.MODEL
    with open_output(path, output_type, replace=replace) as file:
        if (
            output_type is OutputType.CODEC
            and not replace
            and _contains_different_codec(path, model)
        ):
            raise make_overwrite_error(path, OutputType.CODEC)
        file.write(data)
        file.seek(header.checksum_offset)
        file.write(_compute_checksum(data, header).encode())


def load(path: PathLike) -> Any:
    """Read a file that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : path
        The model file.

    Returns
    -------
    estimator
        What was saved. A fitted vocabulary comes in a `FrozenEstimator`, so nothing retrains it.
    """
    with _open_model_file(path) as file:
        header = _read_header(file, path)
        file.seek(0)
        data = file.read()
    if header.checksum != _compute_checksum(data, header):
        raise ModelFileError(f"{path}: the model file is damaged or truncated (wrong checksum)")
    try:
        return _decode_model(header, data)
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from None


def read_format_version(path: PathLike) -> int:
    """Return the format version of a model file that this release can read."""
    with _open_model_file(path) as file:
        return _read_header(file, path).version


def _open_model_file(path: PathLike) -> BinaryIO:
    if Path(path).is_dir():
        raise ModelFileError(f"{path}: this is a directory, not a model file")
    return open_regular_file(path)


def _read_header(file: BinaryIO, path: PathLike) -> ModelHeader:
    header = read_model_header(file)
    if header is None:
        raise ModelFileError(f"{path}: not an orderless model file, or a damaged one")
    if header.version > FORMAT_VERSION:
        raise ModelFileError(f"{path}: {describe_newer_format(header.version, FORMAT_VERSION)}")
    return header


def _compute_checksum(data: bytes, header: ModelHeader) -> str:
    digest = hashlib.sha256(data[: header.checksum_offset])
    digest.update(memoryview(data)[header.checksum_offset + CHECKSUM_LENGTH :])
    return digest.hexdigest()


def _decode_model(header: ModelHeader, data: bytes) -> object:
    try:
        tree = json.loads(header.tree_json)
        arrays = safetensors.numpy.load(data)
    except (ValueError, RecursionError, safetensors.SafetensorError) as error:
        raise MalformedTreeError(str(error)) from error
    if header.version == 1:
        tree = migrate_format_1(tree, arrays)
    model = decode_node(tree, arrays)
    format_name = find_format_name(model)
    if format_name is None:
        raise MalformedTreeError("it holds no estimator")
    is_fitted_vocabulary = format_name.startswith("vocabulary/") and hasattr(model, "words_")
    return FrozenEstimator(model) if is_fitted_vocabulary else model


def _contains_different_codec(path: PathLike, codec: object) -> bool:
    """Return whether `path` holds a codec whose compressed files `codec` could not open."""
    if not has_contents(path):
        return False
    try:
        existing_codec = load(path)
    except ModelFileError:
        return True
    if find_format_name(existing_codec) != "model/codec":
        return True
    existing_fingerprint = getattr(existing_codec, "fingerprint_", None)
    return existing_fingerprint not in (None, getattr(codec, "fingerprint_", None))
