"""Log energies of oriented filters, and mean colours, in the cells of a regular grid.

The intensity is the mean of the bands, divided by its mean magnitude. At each of 4 octaves and 4
orientations, let c be the mean of 5 pixels along a line, and u and v those of the adjacent lines:

    edge = u − v,    ridge = u + v − 2c.

Ridges are split by sign, into dark and bright lines. A blob is the weakest ridge of one sign over
the orientations. These 14 responses are squared and averaged in each cell of 8 × 8 pixels. So are
the positive and the negative difference from the local mean, and the detail of the chroma, which is
each band minus the mean of the bands. These energies are divided by the squared local intensity.
With the mean intensity and chroma, that gives 60 + bands values. A descriptor has them for the
cell, and again for a Gaussian window around it.
"""

import numpy as np
lazy import cv2

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._numerics.tiles import LANES, Tile
from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_number
from orderless.io.images.band_chunks import average_bands, map_band_chunks, resize_bands
from orderless.stages.features.extractor import BaseExtractor
from orderless.stages.features.local import LocalFeatures

CELL_SIZE = 8

_OCTAVE_COUNT = 4
_DIRECTIONS = (0, 1), (1, 1), (1, 0), (1, -1)
_RESPONSE_COUNT = 14
_LINE_LENGTH = 5
_PADDING = 3
_FILTER_ENERGY_COUNT = _OCTAVE_COUNT * _RESPONSE_COUNT
_ENERGY_COUNT = _FILTER_ENERGY_COUNT + 3
_LOCAL_MEAN_WINDOW = 17, 17
_CONTEXT_WINDOW = 5, 5
_CONTEXT_SIGMA = 1.3
_AMBIENT_ENERGY = 0.1
"""Added to the squared local intensity, so that noise in dark areas is not amplified."""
_MAX_BLURRED_BANDS = 128
_INTENSITY_WEIGHT = 5
_CHROMA_WEIGHT = 20
"""These weights give the means a variance similar to that of the log energies."""


class FilterEnergies(BaseExtractor):
    """Describes each cell of 8 × 8 pixels by its edges, lines, blobs and colour, at 4 scales.

    Descriptors have 120 + 2 × bands values, and do not depend on gain.

    Parameters
    ----------
    noise_level : float
        The response, as a fraction of the mean intensity, whose square is added to each energy
        before the logarithm.
    """

    colour = True

    def __init__(self, noise_level: float = 0.01) -> None:
        self.noise_level = noise_level

    def describe(self, pixels: Floats) -> LocalFeatures:
        check_number("noise_level", self.noise_level, min_value=1e-9, max_value=1)
        height, width = pixels.shape[:2]
        row_count = max(1, round(height / CELL_SIZE))
        column_count = max(1, round(width / CELL_SIZE))
        shape = row_count * CELL_SIZE, column_count * CELL_SIZE
        with single_threaded_opencv:
            cells = _measure_cells(resize_bands(pixels, shape))
            context = map_band_chunks(_blur_cells, cells, chunk_size=_MAX_BLURRED_BANDS)
        values = np.stack([cells, context], axis=2).reshape(-1, cells.shape[2])
        means = values[:, _ENERGY_COUNT:].copy()
        # The logarithm of the whole contiguous array is faster than that of its energy columns.
        values[:, _ENERGY_COUNT:] = 1
        values += np.float32(self.noise_level**2)
        np.log(values, out=values)
        values[:, _ENERGY_COUNT:] = means

        rows, columns = np.indices((row_count, column_count), np.float32).reshape(2, -1)
        features = LocalFeatures(
            descriptors=values.reshape(len(rows), -1),
            positions=CELL_SIZE * np.column_stack([columns, rows]) + (CELL_SIZE - 1) / 2,
            sizes=np.full(len(rows), CELL_SIZE, np.float32),
            image_shape=shape,
        )
        return features.stretched_to((height, width))


def _blur_cells(cells: Floats) -> Floats:
    blurred = cv2.GaussianBlur(
        cells, _CONTEXT_WINDOW, _CONTEXT_SIGMA, borderType=cv2.BORDER_REFLECT
    )
    return np.asarray(blurred, np.float32)


def _reduce_plane(plane: Floats, shape: tuple[int, int]) -> Floats:
    return np.asarray(cv2.resize(plane, shape[::-1], interpolation=cv2.INTER_AREA), np.float32)


def _measure_cells(pixels: Floats) -> Floats:
    """Return shape (rows, columns, 60 + bands): the energies, the intensity and the chroma."""
    height, width, band_count = pixels.shape
    grid_shape = height // CELL_SIZE, width // CELL_SIZE
    cells = np.empty((*grid_shape, _ENERGY_COUNT + 1 + band_count), np.float32)
    intensity = average_bands(pixels)
    gain = np.float32(cv2.norm(intensity, cv2.NORM_L1) / intensity.size) or np.float32(1)
    octaves = [intensity / gain]
    for octave in range(1, _OCTAVE_COUNT):
        blurred = np.asarray(cv2.GaussianBlur(octaves[-1], (3, 3), 0), np.float32)
        octaves.append(_reduce_plane(blurred, (height >> octave, width >> octave)))
    for octave, plane in enumerate(octaves):
        margins = _PADDING, _PADDING, _PADDING, _PADDING + LANES
        padded = np.asarray(cv2.copyMakeBorder(plane, *margins, cv2.BORDER_REFLECT), np.float32)
        pool_filter_energies(padded, CELL_SIZE >> octave, cells, octave * _RESPONSE_COUNT)

    contrast = octaves[1] - cv2.blur(octaves[1], _LOCAL_MEAN_WINDOW)
    chroma = resize_bands(pixels, (2 * grid_shape[0], 2 * grid_shape[1])) / gain
    chroma -= average_bands(chroma)[..., None]
    chroma_detail = chroma - map_band_chunks(lambda chunk: cv2.blur(chunk, (3, 3)), chroma)
    planes = (
        np.square(np.maximum(contrast, 0)),
        np.square(np.minimum(contrast, 0)),
        band_count * average_bands(np.square(chroma_detail)),
        _INTENSITY_WEIGHT * octaves[1],
    )
    for index, plane in enumerate(planes, start=_FILTER_ENERGY_COUNT):
        cells[..., index] = _reduce_plane(plane, grid_shape)
    local_intensity = cv2.blur(_reduce_plane(octaves[-1], grid_shape), _CONTEXT_WINDOW)
    illumination = (np.square(local_intensity) + _AMBIENT_ENERGY) / (1 + _AMBIENT_ENERGY)
    cells[..., :_ENERGY_COUNT] /= illumination[..., None]
    cells[..., -band_count:] = _CHROMA_WEIGHT * resize_bands(chroma, grid_shape)
    return cells


@inlined
def _sum_line(plane: Floats, y: int, x: int, step_y: int, step_x: int) -> Tile:
    sums: Tile = tiles.load_tile(plane, y, x, 1, LANES)
    for offset in (-2, -1, 1, 2):
        sums += tiles.load_tile(plane, y + offset * step_y, x + offset * step_x, 1, LANES)
    return sums


@inlined
def _add_square(sums: Floats, index: int, x: int, response: Tile | float) -> None:
    previous_sums = tiles.load_tile(sums, index, x, 1, LANES)
    tiles.store_tile(sums, index, x, previous_sums + response * response)


@kernel
def pool_filter_energies(padded: Floats, cell_size: int, cells: Floats, start: int) -> None:
    """Write the mean squared responses to `cells[:, :, start : start + 14]`.

    `padded` has 3 additional pixels on each side, and `LANES` more on the right.
    """
    row_count, column_count, _ = cells.shape
    width = column_count * cell_size
    scale = np.float32(1 / (_LINE_LENGTH * cell_size) ** 2)
    sums = np.empty((_RESPONSE_COUNT, width + LANES), np.float32)
    for row in range(row_count):
        sums[:] = 0
        for y in range(_PADDING + row * cell_size, _PADDING + (row + 1) * cell_size):
            for x in range(0, width, LANES):
                min_ridge = tiles.make_tile(np.inf, 1, LANES)
                max_ridge = tiles.make_tile(-np.inf, 1, LANES)
                for index, (step_y, step_x) in enumerate(_DIRECTIONS):
                    centre = _sum_line(padded, y, x + _PADDING, step_y, step_x)
                    first = _sum_line(padded, y + step_x, x + _PADDING - step_y, step_y, step_x)
                    second = _sum_line(padded, y - step_x, x + _PADDING + step_y, step_y, step_x)
                    ridge = first + second - centre - centre
                    _add_square(sums, 3 * index, x, first - second)
                    _add_square(sums, 3 * index + 1, x, max(ridge, 0))
                    _add_square(sums, 3 * index + 2, x, min(ridge, 0))
                    min_ridge = min(min_ridge, ridge)
                    max_ridge = max(max_ridge, ridge)
                _add_square(sums, _RESPONSE_COUNT - 2, x, max(min_ridge, 0))
                _add_square(sums, _RESPONSE_COUNT - 1, x, min(max_ridge, 0))
        for column in range(column_count):
            for index in range(_RESPONSE_COUNT):
                total = np.float32(0)
                for offset in range(cell_size):
                    total += sums[index, np.uintp(column * cell_size + offset)]
                cells[row, column, np.uintp(start + index)] = total * scale
