"""Compresses and decompresses a file, or every file below a directory."""

import io
import math
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from orderless._runtime.errors import ImageError, OrderlessError, SettingError
from orderless.compression.entropy import MAX_COEFFICIENT_BYTES
from orderless.compression.image_codec import ImageCodec, check_target, psnr
from orderless.io.atomic import check_writable
from orderless.io.datasets.directories import IMAGE_SUFFIXES, find_files, is_image_name
from orderless.io.images.batches import map_images
from orderless.io.images.decoding import open_image_file
from orderless.io.images.reader import read_grey_bytes, wrap_image_errors
from orderless.io.output_types import DECOMPRESSED_IMAGE_SOFTWARE, OutputType
from orderless.io.outputs import (
    check_existing_type,
    has_contents,
    make_overwrite_error,
    open_output,
)

COMPRESSED_FILE_SUFFIX = ".olc"

type OutputPaths = dict[Path, Path]
"""The output path for each input path."""
type FileReport = dict[str, str | float | None]
"""The JSON fields that describe one converted file."""
type _ConvertFunction = Callable[[Path], tuple[bytes, FileReport]]
"""Returns the contents of the output file, and statistics about it."""


def map_compressed_paths(source: Path, output: Path) -> OutputPaths:
    """Return the output path for the image `source`, or for each image below it."""
    output_paths = _map_output_paths(
        source, output, IMAGE_SUFFIXES, COMPRESSED_FILE_SUFFIX, "images"
    )
    for path in output_paths.values():
        if is_image_name(path.name):
            raise SettingError(
                f"{path}: the output has an image's name; use the suffix {COMPRESSED_FILE_SUFFIX}"
            )
    return output_paths


def map_decompressed_paths(source: Path, output: Path) -> OutputPaths:
    """Return the output path for the compressed file `source`, or for each one below it."""
    output_paths = _map_output_paths(
        source, output, (COMPRESSED_FILE_SUFFIX,), ".png", f"{COMPRESSED_FILE_SUFFIX} files"
    )
    for path in output_paths.values():
        if path.suffix.lower() != ".png":
            raise SettingError(f"{path}: the output must have the suffix .png")
    return output_paths


def compress_files(
    codec: ImageCodec,
    output_paths: OutputPaths,
    replace: bool,
    *,
    psnr: float | None = None,
    size: int | None = None,
    step: float | None = None,
) -> Iterator[FileReport | ImageError]:
    """Compress each input file, and yield its report or its error."""
    check_target(psnr=psnr, size=size, step=step)
    convert = partial(_compress_file, codec, target_psnr=psnr, size=size, step=step)
    return _convert_files(
        convert, output_paths, OutputType.COMPRESSED_IMAGE, replace, title="Compressing"
    )


def decompress_files(
    codec: ImageCodec, output_paths: OutputPaths, replace: bool
) -> Iterator[FileReport | ImageError]:
    """Decompress each input file to PNG, and yield its report or its error."""
    convert = partial(_decompress_file, codec)
    return _convert_files(
        convert, output_paths, OutputType.DECOMPRESSED_IMAGE, replace, title="Decompressing"
    )


def _map_output_paths(
    source: Path,
    output: Path,
    input_suffixes: tuple[str, ...],
    output_suffix: str,
    input_description: str,
) -> OutputPaths:
    if not source.exists():
        raise OrderlessError(f"{source}: no such file or directory")
    if not source.is_dir():
        check_writable(output)
        return {source: output}
    if output.exists() and not output.is_dir():
        raise OrderlessError(f"{output}: the output must be a directory, because {source} is one")
    inputs_by_output: dict[str, Path] = {}
    output_paths = {}
    for input_path in map(Path, find_files(source, input_suffixes, input_description)):
        output_path = output / input_path.relative_to(source).with_suffix(output_suffix)
        # Many file systems are case-insensitive.
        first_input = inputs_by_output.setdefault(str(output_path).casefold(), input_path)
        if first_input != input_path:
            raise OrderlessError(f"{first_input} and {input_path} would both become {output_path}")
        output_paths[input_path] = output_path
    return output_paths


def _convert_files(
    convert: _ConvertFunction,
    output_paths: OutputPaths,
    output_type: OutputType,
    replace: bool,
    title: str,
) -> Iterator[FileReport | ImageError]:
    if not replace:
        for output_path in output_paths.values():
            check_existing_type(output_path, output_type)
    convert_file = partial(_convert_file, convert, output_paths, output_type, replace)
    return map_images(convert_file, output_paths, title)


def _convert_file(
    convert: _ConvertFunction,
    output_paths: OutputPaths,
    output_type: OutputType,
    replace: bool,
    input_path: Path,
) -> FileReport:
    output_path = output_paths[input_path]
    data, statistics = convert(input_path)
    # An error of the output is not an `ImageError` of the input, so it aborts all conversions.
    is_irreplaceable = output_type is OutputType.COMPRESSED_IMAGE and has_contents(output_path)
    if is_irreplaceable and not replace and output_path.read_bytes() != data:
        raise make_overwrite_error(output_path, output_type)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with open_output(output_path, output_type, replace=replace) as file:
        file.write(data)
    return {"path": str(input_path), "output": str(output_path), **statistics}


def _compress_file(
    codec: ImageCodec,
    path: Path,
    *,
    target_psnr: float | None,
    size: int | None,
    step: float | None,
) -> tuple[bytes, FileReport]:
    pixels = read_grey_bytes(path)
    data = codec.compress(pixels, psnr=target_psnr, size=size, step=step)
    actual_psnr = psnr(pixels, codec.decompress(data))
    reported_psnr = None if actual_psnr == math.inf else round(actual_psnr, 3)
    return data, {"bytes": len(data), "psnr": reported_psnr}


def _decompress_file(codec: ImageCodec, path: Path) -> tuple[bytes, FileReport]:
    with wrap_image_errors(path), open_image_file(path) as file:
        max_file_size = MAX_COEFFICIENT_BYTES * math.prod(codec.image_shape_)
        pixels = codec.decompress(file.read(max_file_size))
    buffer = io.BytesIO()
    metadata = PngInfo()
    metadata.add_text("Software", DECOMPRESSED_IMAGE_SOFTWARE)
    # Photographs have few repeated byte sequences, so Z_RLE is twice as fast and no larger.
    Image.fromarray(pixels).save(buffer, "PNG", pnginfo=metadata, compress_type=zlib.Z_RLE)
    return buffer.getvalue(), {}
