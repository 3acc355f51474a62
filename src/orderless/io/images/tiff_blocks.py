"""Reads rectangles of a TIFF file, and decodes only the tiles or strips that they intersect."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from orderless._runtime.errors import DataError
from orderless._runtime.parallel import resolve_path
from orderless.io.images.decoded import MAX_PIXELS, ImageHeader, Pixels
from orderless.io.images.decoder_errors import (
    create_damage_error,
    create_unsupported_error,
    translate_decoder_errors,
)
from orderless.io.images.decoding import TIFF_SIGNATURES, open_image_file
from orderless.io.images.masks import Mask
from orderless.io.images.tiff import TiffImage
from orderless.io.images.tiff_layout import BAND_AXES, TiffLayout, read_layout
from orderless.io.images.tiff_pages import check_decoder, check_fields, read_no_data

type GeoTag = tuple[int, int, int, object]
"""The code, data type, count and value of a TIFF tag."""

_GEO_TAG_CODES = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
"""GeoTIFF's pixel scale, tie points, transformation and keys, and the RPC coefficients."""
_MAX_SEGMENT_PIXELS = 4096 * 4096
_MAX_SIDE = 2**20
_MAX_PIXEL_COUNT = 10**11


@dataclass(frozen=True)
class TiffLevel:
    """One resolution of the image in a TIFF file. It holds no open file, so it can be pickled."""

    path: Path
    shape: tuple[int, int]
    page_offsets: tuple[int, ...]
    """The file offset of the tags of each page of bands."""
    mask_offset: int | None
    """That of the page in which GDAL stores a mask."""
    no_data: float | None

    def read_planes(self, rows: slice, columns: slice) -> tuple[Pixels, Mask | None]:
        """Return shape (height, width, planes), and the mask of the stored and unmasked pixels."""
        with _open_tiff(self.path) as tiff:
            results = [_read_page(tiff, offset, rows, columns) for offset in self.page_offsets]
            mask = np.logical_and.reduce([is_stored for _, is_stored in results])
            if self.mask_offset is not None:
                mask &= _read_page(tiff, self.mask_offset, rows, columns)[0][..., 0] != 0
        planes = np.dstack([page for page, _ in results]) if len(results) > 1 else results[0][0]
        return planes, None if mask.all() else mask

    def restrict(self, rows: slice, columns: slice) -> Self:
        """Return the level itself, which holds no pixels."""
        return self


class TiffPyramid(NamedTuple):
    """A TIFF file that can be read in blocks."""

    levels: list[TiffLevel]
    """From the full resolution to the lowest."""
    header: ImageHeader
    plane_count: int


def open_tiff_pyramid(path: Path) -> TiffPyramid | None:
    """Return the levels of `path`, or None if it is a file that must be decoded at once."""
    if not _is_tiff(path):
        return None
    with open_image_file(resolve_path(path)) as file:
        header = TiffImage(file).read_header()
    with _open_tiff(path) as tiff:
        layout = read_layout(tiff)
        if not _has_readable_segments(layout):
            return None
        page = layout.page
        check_decoder(page)
        height = page.imagelength
        width = page.imagewidth
        if max(height, width) > _MAX_SIDE or height * width > _MAX_PIXEL_COUNT:
            raise create_unsupported_error(
                f"a TIFF of {width}×{height}, over {_MAX_SIDE:,} pixels a side or 100 gigapixels"
            )
        with translate_decoder_errors():
            mask_pages = [item for item in tiff.pages if item.aspage().is_mask]
        no_data = read_no_data(page)
        levels = [
            _make_level(path, pages, mask_pages, no_data)
            for pages in _list_level_pages(tiff, layout)
        ]
    return TiffPyramid(levels, header, layout.get_size(BAND_AXES))


def read_geo_tags(path: Path) -> list[GeoTag]:
    """Return the georeferencing of `path`, which is empty unless it is an upright GeoTIFF."""
    if not _is_tiff(path):
        return []
    with _open_tiff(path) as tiff:
        page = read_layout(tiff).page
        with translate_decoder_errors():
            if page.tags.valueof("Orientation", 1) != 1:
                return []
            tags = [page.tags[code] for code in _GEO_TAG_CODES if code in page.tags]
            # The stored bytes of a text keep the whitespace that GeoTIFF's keys count.
            return [
                (tag.code, int(tag.dtype), tag.count, tag.astuple()[3] if is_text else tag.value)
                for tag in tags
                for is_text in [isinstance(tag.value, str | bytes)]
            ]


def read_tiff_software(path: Path) -> str | None:
    """Return the tag `Software` of the first page, or None if `path` is not a valid TIFF file."""
    with suppress(DataError), _open_tiff(path) as tiff, translate_decoder_errors():
        return tiff.pages.first.software
    return None


def _is_tiff(path: Path) -> bool:
    with open_image_file(resolve_path(path)) as file:
        return file.read(4) in TIFF_SIGNATURES


@contextmanager
def _open_tiff(path: Path) -> Iterator[TiffFile]:
    with open_image_file(resolve_path(path)) as file:
        with translate_decoder_errors():
            tiff = TiffFile(file, _multifile=False)
        try:
            yield tiff
        finally:
            # Its reference cycles would keep the offsets of all tiles until a full collection.
            vars(tiff).clear()


def _has_readable_segments(layout: TiffLayout) -> bool:
    """Return whether the image is large or tiled, and its segments need no conversion."""
    page = layout.page
    with translate_decoder_errors():
        is_upright = page.tags.valueof("Orientation", 1) == 1
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    page_count = sum(map(len, layout.series)) or 1
    return bool(
        (page.is_tiled or layout.get_size("YX") > MAX_PIXELS)
        and (is_plain or is_jpeg)
        and is_upright
        and page.compression != COMPRESSION.OJPEG
        and int(np.max(page.bitspersample)) >= 8
        and math.prod(_get_segment_shape(page)) <= _MAX_SEGMENT_PIXELS
        and math.prod(layout.shape) == page_count * page.size
        and layout.get_size("YX") == page.imagelength * page.imagewidth
        and layout.get_size(layout.get_stack_axes()) == 1
    )


def _list_level_pages(tiff: TiffFile, layout: TiffLayout) -> list[list[TiffPage]]:
    """Return the pages of the full resolution, and of each overview that has the same samples."""
    page = layout.page
    base_pages = _list_pages(layout.series[0]) if layout.series else [page]
    with translate_decoder_errors():
        series = [item for item in tiff.series if item.keyframe.offset == page.offset]
        overviews = series[0].levels[1:] if series else []
    return [base_pages] + [
        pages
        for pages in map(_list_pages, overviews)
        if len(pages) == len(base_pages)
        and _get_sample_type(pages[0]) == _get_sample_type(page)
        and math.prod(_get_segment_shape(pages[0])) <= _MAX_SEGMENT_PIXELS
    ]


def _list_pages(series: TiffPageSeries) -> list[TiffPage]:
    with translate_decoder_errors():
        pages = [page.aspage() for page in series if page is not None]
    if len(pages) < len(series):
        raise create_damage_error("a page of the TIFF is missing")
    for page in pages:
        check_fields(page)
    return pages


def _get_sample_type(page: TiffPage) -> tuple[object, ...]:
    return page.dtype, page.samplesperpixel, page.photometric, page.compression


def _make_level(
    path: Path,
    pages: list[TiffPage],
    mask_pages: Sequence[TiffPage | TiffFrame],
    no_data: float | None,
) -> TiffLevel:
    shape = pages[0].imagelength, pages[0].imagewidth
    mask_offset = next((page.offset for page in mask_pages if page.shape == shape), None)
    return TiffLevel(path, shape, tuple(page.offset for page in pages), mask_offset, no_data)


def _get_segment_shape(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return max(1, min(page.rowsperstrip, page.imagelength)), page.imagewidth


def _read_page(tiff: TiffFile, offset: int, rows: slice, columns: slice) -> tuple[Pixels, Mask]:
    """Return the samples of a rectangle, and true where its segments are stored in the file."""
    with translate_decoder_errors():
        tiff.filehandle.seek(offset)
        page = TiffPage(tiff, index=0)
    plane_count, _, height, width, sample_count = page.shaped
    segment_height, segment_width = _get_segment_shape(page)
    grid_shape = plane_count, math.ceil(height / segment_height), math.ceil(width / segment_width)
    if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(grid_shape):
        raise create_damage_error("the TIFF has too few tiles or strips")
    shape = rows.stop - rows.start, columns.stop - columns.start
    samples = np.zeros((*shape, plane_count, sample_count), page.dtype)
    is_stored = np.ones(shape, bool)
    for plane, row, column in product(
        range(plane_count),
        range(rows.start // segment_height, math.ceil(rows.stop / segment_height)),
        range(columns.start // segment_width, math.ceil(columns.stop / segment_width)),
    ):
        source_rows, target_rows = _intersect_segment(rows, row, segment_height)
        source_columns, target_columns = _intersect_segment(columns, column, segment_width)
        segment = _decode_segment(page, int(np.ravel_multi_index((plane, row, column), grid_shape)))
        if segment is None:
            is_stored[target_rows, target_columns] = False
            continue
        target = samples[target_rows, target_columns, plane]
        source = segment[source_rows, source_columns]
        if source.shape != target.shape:
            raise create_damage_error(f"a tile or strip of the TIFF has the shape {segment.shape}")
        target[:] = source
    vars(page).clear()  # Its cached decoder forms another cycle; see `_open_tiff`.
    return samples.reshape(*shape, -1), is_stored


def _intersect_segment(pixels: slice, index: int, size: int) -> tuple[slice, slice]:
    """Return the intersection of `pixels` and a segment, relative to the segment and `pixels`."""
    first = index * size
    start = max(pixels.start, first)
    stop = min(pixels.stop, first + size)
    return slice(start - first, stop - first), slice(start - pixels.start, stop - pixels.start)


def _decode_segment(page: TiffPage, index: int) -> Pixels | None:
    """Return shape (height, width, samples), or None for a segment that a sparse file omits."""
    if not (page.dataoffsets[index] and page.databytecounts[index]):
        return None
    handle = page.parent.filehandle
    with translate_decoder_errors():
        handle.seek(page.dataoffsets[index])
        data = handle.read(page.databytecounts[index])
        segment, _, _ = page.decode(
            data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
        )
    return None if segment is None else np.asarray(segment[0])
