"""Writes class maps as palette PNG or tiled GeoTIFF, and their probabilities as GeoTIFF."""

import colorsys
import json
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin
lazy import tifffile

from orderless.io.atomic import PathLike
from orderless.io.images.raster import Box, Shape
from orderless.io.output_types import (
    CLASS_MAP_SOFTWARE,
    PROBABILITY_MAP_SOFTWARE,
    OutputType,
)
from orderless.io.outputs import open_output
lazy from orderless.io.images.tiff_blocks import GeoTag

type Labels = NDArray[np.uint8]

RESERVED_INDEX = 255
"""The value of pixels that have no data, or are unlike the training images."""
MAX_CLASS_COUNT = 254
TILE_SIZE = 256
TIFF_SUFFIXES = (".tif", ".tiff")

_FIRST_COLOURS = "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 2a2aa8 dbdb3d 17becf"
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_GDAL_NO_DATA_TAG = 42113
_MAX_CLASSIC_TIFF_BYTES = 2**31
_COMPRESSION_LEVEL = 3


class TileWriter(Protocol):
    """Receives an image in squares of `TILE_SIZE`, in any order."""

    def write_tile(self, box: Box, values: NDArray[Any]) -> None: ...


def make_palette(class_count: int) -> NDArray[np.uint8]:
    """Return RGB for each of 256 values. Those of no class are black."""
    palette = np.zeros((256, 3), np.uint8)
    for index in range(class_count):
        rgb = colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.4 + index % 3 / 4, 1 - index % 2 / 3)
        palette[index] = np.rint(np.multiply(rgb, 255))
    first_colours = np.frombuffer(bytes.fromhex(_FIRST_COLOURS), np.uint8).reshape(-1, 3)
    palette[: min(class_count, len(first_colours))] = first_colours[:class_count]
    return palette


@contextmanager
def open_label_writer(
    path: PathLike,
    shape: Shape,
    classes: Sequence[object],
    geo_tags: Sequence[GeoTag],
    *,
    replace: bool,
) -> Iterator[TileWriter]:
    """Yield the writer of a TIFF or PNG file, by the suffix of `path`. It is written on exit."""
    palette = make_palette(len(classes))
    with open_output(path, OutputType.CLASS_MAP, replace=replace) as file:
        if Path(path).suffix.lower() not in TIFF_SUFFIXES:
            canvas = _Canvas(shape)
            yield canvas
            _save_png(file, canvas.labels, palette, classes)
            return
        with TemporaryFile(dir=Path(path).resolve().parent) as spool_file:
            spool = _TileSpool(spool_file, shape, plane_count=1, dtype=np.uint8)
            yield spool
            spool.save_tiff(
                file,
                extratags=[*geo_tags, (_GDAL_NO_DATA_TAG, 2, 0, str(RESERVED_INDEX))],
                software=CLASS_MAP_SOFTWARE,
                description=_format_classes(classes),
                photometric="palette",
                colormap=palette.T.astype(np.uint16) * 257,
            )


@contextmanager
def open_probability_writer(
    path: PathLike,
    shape: Shape,
    classes: Sequence[object],
    geo_tags: Sequence[GeoTag],
    *,
    replace: bool,
) -> Iterator[TileWriter]:
    """Yield the writer of a float32 TIFF file with a band for each class."""
    with (
        open_output(path, OutputType.PROBABILITY_MAP, replace=replace) as file,
        TemporaryFile(dir=Path(path).resolve().parent) as spool_file,
    ):
        spool = _TileSpool(spool_file, shape, plane_count=len(classes), dtype=np.float32)
        yield spool
        spool.save_tiff(
            file,
            extratags=[*geo_tags, (_GDAL_NO_DATA_TAG, 2, 0, "nan")],
            software=PROBABILITY_MAP_SOFTWARE,
            description=_format_classes(classes),
            photometric="minisblack",
            planarconfig="separate",
        )


class _Canvas:
    """Assembles the labels in memory."""

    def __init__(self, shape: Shape) -> None:
        self.labels = np.empty(shape, np.uint8)

    def write_tile(self, box: Box, values: NDArray[Any]) -> None:
        self.labels[box] = values


class _TileSpool:
    """Keeps compressed tiles in a file, because tifffile takes them only in its own order."""

    def __init__(
        self, file: IO[bytes], shape: Shape, plane_count: int, dtype: type[np.generic]
    ) -> None:
        self._file = file
        self._shape = shape if plane_count == 1 else (plane_count, *shape)
        self._dtype = dtype
        grid_shape = [math.ceil(length / TILE_SIZE) for length in shape]
        self._extents = np.zeros((plane_count, *grid_shape, 2), np.int64)

    def write_tile(self, box: Box, values: NDArray[Any]) -> None:
        rows, columns = box
        tile = np.zeros((TILE_SIZE, TILE_SIZE), self._dtype)
        for index, plane in enumerate(np.moveaxis(np.atleast_3d(values), 2, 0)):
            tile[: plane.shape[0], : plane.shape[1]] = plane
            data = zlib.compress(tile.data, _COMPRESSION_LEVEL)
            position = index, rows.start // TILE_SIZE, columns.start // TILE_SIZE
            self._extents[position] = self._file.tell(), len(data)
            self._file.write(data)

    def save_tiff(self, file: BinaryIO, **options: Any) -> None:
        tifffile.imwrite(
            file,
            self._generate_tiles(),
            shape=self._shape,
            dtype=self._dtype,
            bigtiff=self._file.tell() > _MAX_CLASSIC_TIFF_BYTES,
            tile=(TILE_SIZE, TILE_SIZE),
            compression="zlib",
            metadata=None,
            **options,
        )

    def _generate_tiles(self) -> Iterator[bytes]:
        for offset, byte_count in self._extents.reshape(-1, 2):
            self._file.seek(offset)
            yield self._file.read(byte_count)


def _format_classes(classes: Sequence[object]) -> str:
    return json.dumps({"classes": list(classes)})


def _save_png(
    file: BinaryIO, labels: Labels, palette: NDArray[np.uint8], classes: Sequence[object]
) -> None:
    image = Image.fromarray(labels)
    image.putpalette(palette.tobytes())
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", CLASS_MAP_SOFTWARE)
    text.add_text("Description", _format_classes(classes))
    image.save(file, "PNG", pnginfo=text, transparency=RESERVED_INDEX)
