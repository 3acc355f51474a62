"""Reads a TIFF file as one image: pages may be bands, or planes of a stack that is projected."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from orderless._runtime.errors import DataError
from orderless.io.images.decoded import (
    BandType,
    DecodedImage,
    DecodeOptions,
    ImageHeader,
    Pixels,
    Projection,
    apply_orientation,
    check_size,
    get_gain,
    infer_band_type,
)
from orderless.io.images.decoder_errors import create_damage_error, translate_decoder_errors
from orderless.io.images.masks import can_occur_as_data
from orderless.io.images.projection import Projector
from orderless.io.images.tiff_layout import BAND_AXES, UNDECLARED_AXES, read_layout
from orderless.io.images.tiff_pages import (
    GREY_PHOTOMETRICS,
    arrange_samples,
    check_data_end,
    check_sample_count,
    check_sample_layout,
    convert_samples,
    decode_with_pillow,
    is_pillow_required,
    read_no_data,
    read_samples,
)

_ALPHA_SAMPLES = EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA


class TiffImage:
    """The full-resolution image of a TIFF file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        with translate_decoder_errors():
            tiff = TiffFile(file, _multifile=False)  # OME metadata may name other files.
        self._layout = read_layout(tiff)
        self._page = self._layout.page
        with translate_decoder_errors():
            orientation = self._page.tags.valueof("Orientation", 1)
        self._orientation = orientation if isinstance(orientation, int) else 1
        self._no_data = read_no_data(self._page)

    def read_header(self) -> ImageHeader:
        """Return the area and the band type."""
        band_type = self._get_band_type()
        band_count = self._layout.get_size(BAND_AXES) - self._has_mask_sample()
        return ImageHeader(
            area=self._layout.get_size("YX"),
            band_type=band_type,
            band_count=band_count if band_type is BandType.MULTIBAND else None,
        )

    def decode(self, options: DecodeOptions) -> DecodedImage:
        """Return the pixels. Raise `DataError` for a stack, unless `options` has a projection."""
        projection = self._resolve_stack_axes(options)
        layout = self._layout
        shape = layout.get_size("Y"), layout.get_size("X"), layout.get_size(BAND_AXES)
        check_size(*shape[:2])
        if layout.series or not is_pillow_required(self._page):
            check_sample_count(shape)
        if not is_pillow_required(self._page):
            check_sample_layout(self._page)
        no_data = None if self._needs_conversion() else self._no_data
        if projection:
            pixels = self._project_planes(projection, no_data)
            no_data = None
        else:
            pixels = self._join_planes(self._generate_planes())
        if self._has_mask_sample():
            is_transparent = np.broadcast_to(pixels[..., -1:] == 0, pixels[..., :-1].shape)
            pixels = np.ma.MaskedArray(pixels[..., :-1], is_transparent)
        return DecodedImage(pixels, self._get_band_type(), self._orientation, no_data)

    def _resolve_stack_axes(self, options: DecodeOptions) -> Projection | None:
        """Return the projection to apply, if any. Selected pages become a band axis."""
        layout = self._layout
        stack_axes = layout.get_stack_axes()
        if layout.get_size(stack_axes) == 1:
            return None
        if options.projection:
            return options.projection
        may_be_bands = stack_axes in UNDECLARED_AXES and layout.get_size(BAND_AXES) == 1
        if may_be_bands and options.has_selection:
            self._layout = layout.declare_band_axis()
            return None
        advice = ", or select its pages as channels with --channels" if may_be_bands else ""
        raise DataError(
            f"this TIFF is a stack with the axes {layout.describe_axes()}; project it with "
            f"--set projection=max (or mean, or min){advice}"
        )

    def _get_band_type(self) -> BandType:
        page = self._page
        band_count = self._layout.get_size(BAND_AXES)
        if band_count > self._layout.get_size("S") or self._has_mask_sample():
            return BandType.MULTIBAND
        if not self._is_paged():
            return infer_band_type(band_count)
        if is_pillow_required(page) or page.photometric == PHOTOMETRIC.PALETTE:
            return BandType.ORDINARY
        if band_count in (2, 4) and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            return BandType.ORDINARY
        is_grey_with_alpha = band_count == 2 and EXTRASAMPLE.UNASSALPHA in page.extrasamples
        if page.photometric in GREY_PHOTOMETRICS and band_count > 1 and not is_grey_with_alpha:
            return BandType.MULTIBAND
        # Alpha tags are unreliable, since `tifffile.imwrite` gives one to any fourth band.
        return infer_band_type(band_count)

    def _has_mask_sample(self) -> bool:
        """Return whether alpha follows bands that are not grey or RGB, as in orthomosaics."""
        page = self._page
        max_ordinary_count = 2 if page.photometric in GREY_PHOTOMETRICS else 4
        return (
            self._layout.get_size(BAND_AXES) == page.samplesperpixel > max_ordinary_count
            and any(sample in _ALPHA_SAMPLES for sample in page.extrasamples[-1:])
            and not is_pillow_required(page)
        )

    def _needs_conversion(self) -> bool:
        """Return whether to invert or apply a palette, which for channels is only for display."""
        is_converted = self._page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)
        return is_converted and self._layout.get_size("CE") == 1 and self._is_paged()

    def _get_outer_axis_count(self) -> int | None:
        """Return the number of leading axes that index pages, or None unless pages are planes."""
        layout = self._layout
        page = self._page
        for count in range(len(layout.axes)):
            sizes = zip(layout.axes[count:], layout.shape[count:], strict=True)
            inner_sizes = [(axis, size) for axis, size in sizes if size > 1]
            page_sizes = zip(page.axes, page.shape, strict=True)
            if inner_sizes == [(axis, size) for axis, size in page_sizes if size > 1]:
                is_plane = page.imagedepth == 1 and not {"Y", "X"} & {*layout.axes[:count]}
                return count if is_plane else None
        return None

    def _is_paged(self) -> bool:
        return not self._layout.series or self._get_outer_axis_count() is not None

    def _generate_planes(self) -> Iterator[tuple[int, Pixels]]:
        """Yield the index of each plane among the band groups, and its upright pixels.

        A plane has shape (height, width, samples), and a band group is its samples.
        """
        layout = self._layout
        if not layout.series:
            yield 0, self._decode_page(self._page)
            return
        outer_axis_count = self._get_outer_axis_count()
        if outer_axis_count is None:
            yield from ((0, plane) for plane in self._read_volume())
            return
        outer_shape = layout.shape[:outer_axis_count]
        page_count = math.prod(outer_shape)
        for page_index in range(page_count):
            group_index = 0
            indices = np.unravel_index(page_index, outer_shape or (1,))
            for axis, size, index in zip(layout.axes, outer_shape, indices, strict=False):
                group_index = group_index * size + int(index) if axis in BAND_AXES else group_index
            series_index, index_in_series = divmod(page_index, page_count // len(layout.series))
            yield group_index, self._decode_plane(layout.series[series_index], index_in_series)

    def _decode_plane(self, series: TiffPageSeries, index: int) -> Pixels:
        page = self._page
        if series.is_truncated:  # Uncompressed planes follow the first, without tags.
            check_sample_layout(page)
            handle = page.parent.filehandle
            offset = series.keyframe.dataoffsets[0] + index * page.nbytes
            if offset + page.nbytes > handle.size:
                raise create_damage_error("a TIFF plane is beyond the end of the file")
            with translate_decoder_errors():
                handle.seek(offset)
                dtype = np.dtype(page.dtype).newbyteorder(page.parent.byteorder)
                samples = handle.read_array(dtype, page.size)
            return self._convert_samples(arrange_samples(page, samples))
        with translate_decoder_errors():
            plane_page = series[index]
        if plane_page is None or plane_page.hash != page.hash:
            raise create_damage_error("a page of the TIFF is missing, or has another layout")
        check_data_end(plane_page)
        return self._decode_page(plane_page)

    def _decode_page(self, page: TiffPage | TiffFrame) -> Pixels:
        if is_pillow_required(self._page):
            return decode_with_pillow(self._file, self._page, page.index)
        return self._convert_samples(read_samples(page))

    def _convert_samples(self, samples: Pixels) -> Pixels:
        if self._needs_conversion():
            samples = convert_samples(self._page, samples, self._no_data)
        return apply_orientation(samples, self._orientation)

    def _read_volume(self) -> Iterator[Pixels]:
        """Yield the planes of a file whose pages are not planes, which is decoded at once."""
        layout = self._layout
        check_sample_count(layout.shape)
        check_sample_layout(self._page)
        with translate_decoder_errors():
            pages = [page for series in layout.series for page in series]
        for page in pages:
            if page is None:
                raise create_damage_error("a page of the TIFF is missing")
            check_data_end(page)
        with translate_decoder_errors():
            arrays = [series.asarray(maxworkers=1) for series in layout.series]
        if sum(array.size for array in arrays) != math.prod(layout.shape):
            raise create_damage_error(f"the TIFF's pages do not have the shape {layout.shape}")
        volume = (np.stack(arrays) if len(arrays) > 1 else arrays[0]).reshape(layout.shape)
        ranks = {"Y": 1, "X": 2} | dict.fromkeys(BAND_AXES, 3)
        order = np.argsort([ranks.get(axis, 0) for axis in layout.axes], stable=True)
        plane_shape = layout.get_size("Y"), layout.get_size("X"), layout.get_size(BAND_AXES)
        for plane in volume.transpose(order).reshape(-1, *plane_shape):
            yield apply_orientation(plane, self._orientation)

    def _project_planes(self, projection: Projection, no_data: float | None) -> Pixels:
        projectors: dict[int, Projector] = {}
        for group_index, plane in self._generate_planes():
            projectors.setdefault(group_index, Projector(projection, no_data)).add_plane(plane)
        results = ((index, projectors.pop(index).compute_result()) for index in list(projectors))
        pixels = self._join_planes(results)
        if no_data is not None and can_occur_as_data(no_data, plane.dtype):
            is_missing = np.isnan(pixels)
            pixels[is_missing & ~is_missing.all(axis=2, keepdims=True)] = no_data * get_gain(plane)
        return pixels

    def _join_planes(self, indexed_planes: Iterator[tuple[int, Pixels]]) -> Pixels:
        """Concatenate the band groups, which are in order, holding only one besides the result."""
        _, plane = next(indexed_planes)
        height, width, sample_count = plane.shape
        page_band_count = self._page.samplesperpixel if self._is_paged() else sample_count
        group_count = self._layout.get_size(BAND_AXES) // page_band_count
        if group_count <= 1:
            return plane
        bands = np.empty((group_count, sample_count, height, width), plane.dtype)
        bands[0] = np.moveaxis(plane, 2, 0)
        for group_index, plane in indexed_planes:
            bands[group_index] = np.moveaxis(plane, 2, 0)
        return np.moveaxis(bands.reshape(-1, height, width), 0, 2)
