"""Finds the image of a TIFF file among previews and overviews, and names its axes."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple, Self, cast

from tifffile import TIFF, TiffFile, TiffPage, TiffPageSeries

from orderless._runtime.errors import DataError
from orderless.io.images.arrays import find_band_axis
from orderless.io.images.camera_raw import check_raw_page
from orderless.io.images.decoder_errors import (
    create_damage_error,
    create_unsupported_error,
    translate_decoder_errors,
)
from orderless.io.images.tiff_pages import check_fields

BAND_AXES = "CES"
"""tifffile's codes for channels, wavelengths and samples."""
UNDECLARED_AXES = "IQ"
# ImageJ and tifffile may write tags for only the first page of a stack.
_STACK_DESCRIPTION_PATTERN = re.compile(r'^images=(?![01]$)|"truncated": true', re.MULTILINE)
_AUXILIARY_SERIES_NAMES = "thumbnail", "label", "macro", "overview", "map"
"""The images that slide scanners store beside the scan."""
_AXIS_NAMES = {"Z": "z", "T": "time", "I": "pages", "Q": "pages", "C": "channels", "S": "channels"}


class TiffLayout(NamedTuple):
    """The axes of the image in a TIFF file."""

    page: TiffPage
    """A validated page, whose properties all pages of the image share."""
    axes: str
    """One of tifffile's codes for each axis, including one Y and one X."""
    shape: tuple[int, ...]
    series: Sequence[TiffPageSeries] = ()
    """Empty if `page` is the whole image. If there are several, the first axis indexes them."""

    def get_size(self, axes: str) -> int:
        """Return the product of the sizes of those of `axes` that exist."""
        sizes = zip(self.axes, self.shape, strict=True)
        return math.prod(size for axis, size in sizes if axis in axes)

    def get_stack_axes(self) -> str:
        """Return the axes that are neither Y, X nor bands."""
        return "".join(axis for axis in self.axes if axis not in f"YX{BAND_AXES}")

    def declare_band_axis(self) -> Self:
        """Return the layout in which a stack of unnamed pages is one multi-band image."""
        if self.axes == "QYX":  # `tifffile.imwrite` names the axes of any array so.
            page_count, height, width = self.shape
            if page_count == height != width:
                return self._replace(axes="YXS")
            if width < min(page_count, height):
                raise DataError(
                    f"the channel axis of this TIFF of shape {self.shape} is ambiguous; save it "
                    "with named axes, such as CYX"
                )
        return self._replace(axes=self.axes.replace(self.get_stack_axes(), "C"))

    def describe_axes(self) -> str:
        """Return the name and size of each axis."""
        names = {**TIFF.AXES_NAMES, **_AXIS_NAMES}
        sizes = zip(self.axes, self.shape, strict=True)
        descriptions = ", ".join(f"{names.get(axis, axis)} {size}" for axis, size in sizes)
        return f"{self.axes} ({descriptions})"


def read_layout(tiff: TiffFile) -> TiffLayout:
    """Return the layout of the full-resolution image. Preview and mask pages are ignored."""
    if not tiff.pages:
        raise create_damage_error("the TIFF has no pages")
    check_raw_page(tiff.pages.first)
    with translate_decoder_errors():
        pages = cast(Iterable[TiffPage], tiff.pages)  # No `TiffFrame` is requested.
        main_pages = list(islice(filter(_is_main_page, pages), 2))
    page = main_pages[0] if main_pages else tiff.pages.first
    if page is not tiff.pages.first:
        check_raw_page(page)
    check_fields(page)
    # tifffile raises no error for an offset to a truncated page.
    with translate_decoder_errors():
        # If the offset is None, `seek` raises an exception that is translated to damage.
        tiff.filehandle.seek(cast(int, tiff.pages.next_page_offset))
        has_dangling_offset = any(tiff.filehandle.read(tiff.tiff.offsetsize))
    if has_dangling_offset:
        raise create_damage_error("a TIFF offset is beyond the end of the file")
    is_stack = bool(_STACK_DESCRIPTION_PATTERN.search(page.description))
    has_named_samples = page.samplesperpixel > 1 and '"axes"' in page.description
    if len(main_pages) < 2 and page.imagedepth == 1 and not (is_stack or has_named_samples):
        return TiffLayout(page, page.axes, page.shape)
    layout = _read_series_layout(tiff)
    if is_stack and layout.series[0].kind == "generic" and len(main_pages) < 2:
        raise create_damage_error("the TIFF has fewer planes than its description states")
    return layout


def _is_main_page(page: TiffPage) -> bool:
    return not (page.is_reduced or page.is_mask)


def _read_series_layout(tiff: TiffFile) -> TiffLayout:
    with translate_decoder_errors():
        all_series = [
            series
            for series in tiff.series
            if _is_main_page(series.keyframe)
            and str(series.name).lower() not in _AUXILIARY_SERIES_NAMES
        ] or tiff.series[:1]
    if not all_series:
        raise create_damage_error("the TIFF has no image")
    for series in all_series:
        check_fields(series.keyframe)
    largest = max(all_series, key=lambda series: series.keyframe.size)
    all_series = [series for series in all_series if not _is_overview(series, largest)]
    if len({(series.shape, series.axes, series.keyframe.hash) for series in all_series}) > 1:
        shapes = ", ".join(dict.fromkeys(f"{item.shape} {item.dtype}" for item in all_series))
        raise DataError(
            f"this TIFF has several pages that differ in size or type ({shapes}); "
            "pass each page as a separate image"
        )
    axes = largest.axes
    shape = largest.shape
    if len(axes) != len(shape) or not all(isinstance(size, int) and size > 0 for size in shape):
        raise create_damage_error(f"the TIFF's axes are {axes!r}, and its shape is {shape}")
    if axes.endswith("QYX") and find_band_axis(shape[-3:]) == 2:
        # `tifffile.imwrite` stores a (height, width, bands) array as one page for each row.
        axes = f"{axes[:-3]}YXS"
    if axes.count("Y") != 1 or axes.count("X") != 1:
        raise create_unsupported_error(f"a TIFF with the axes {axes}")
    if len(all_series) > 1:
        return TiffLayout(largest.keyframe, f"I{axes}", (len(all_series), *shape), all_series)
    return TiffLayout(largest.keyframe, axes, shape, all_series)


def _is_overview(series: TiffPageSeries, base_series: TiffPageSeries) -> bool:
    """Return whether `series` has the size of `base_series` divided by an integer above 1."""
    page = series.keyframe
    base_page = base_series.keyframe
    factor = round(base_page.imagewidth / page.imagewidth)
    return (
        factor > 1
        and series.axes == base_series.axes
        and abs(base_page.imagewidth / factor - page.imagewidth) < 1
        and abs(base_page.imagelength / factor - page.imagelength) < 1
    )
