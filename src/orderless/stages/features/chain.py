"""A fused kernel for RootSIFT, PCA and positions: one pass, while descriptors are in the cache."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import tiles
from orderless._numerics.jit import inlined, kernel
from orderless._numerics.panels import multiply_panel
from orderless._numerics.tiles import LANES, ROWS, WIDTH
from orderless._runtime.arrays import Floats

_DIAGONAL_SIGNS = np.tile(np.array([0, 1, 0, -1], np.float32), (1, 32))
"""+1 and −1 for the two diagonal orientations. Mirroring negates its product with a descriptor."""
_SIFT_INDICES = np.arange(128).reshape(4, 4, 8)
"""The index of each (row, column, orientation) in a SIFT descriptor."""
_MIRRORED_INDICES = _SIFT_INDICES[:, ::-1, (4 - np.arange(8)) % 8]
_mirror_descriptor = tiles.make_permutation(_MIRRORED_INDICES.ravel().tolist())
_select_first_orientations = tiles.make_permutation(_SIFT_INDICES[..., :4].ravel().tolist())
_select_opposite_orientations = tiles.make_permutation(_SIFT_INDICES[..., 4:].ravel().tolist())


class Chain(NamedTuple):
    """The parameters of each step, in the order of execution. The defaults disable all steps."""

    mirror: bool = False
    unsigned: bool = False
    root: bool = False
    panels: Floats = np.empty((0, 0, 0), np.float32)
    """The projection matrix, in the layout of `as_panels`."""
    origin: Floats = np.empty((0, 0), np.float32)
    """Subtracted after the projection. It has one row for each panel."""
    unit_length: bool = False
    position_parameters: Floats = np.empty(0, np.float32)
    """The image's width, its height and the weight of the appended positions."""


@kernel
def run_chain(
    chain: Chain, descriptors: Floats, positions: Floats, mirrored: NDArray[np.bool_], out: Floats
) -> None:
    """Write the transformed `descriptors` to `out`. With `chain.mirror`, also fill `mirrored`."""
    mirror, unsigned, root, panels, origin, unit_length, position_parameters = chain
    input_width = 64 if unsigned else descriptors.shape[1]
    output_width = out.shape[1] - 2 * (len(position_parameters) > 0)  # Without the positions.
    # Rows are padded with zeros to a multiple of the tile width.
    rows = np.zeros((ROWS, (input_width + LANES - 1) // LANES * LANES), np.float32)
    results = np.zeros((ROWS, len(panels) * WIDTH), np.float32) if len(panels) else rows
    for start in range(0, len(descriptors), ROWS):
        row_count = min(ROWS, len(descriptors) - start)
        for r in range(row_count):
            if mirror or unsigned:
                row = tiles.load_tile(descriptors, start + r, 0, 1, 128)
                if mirror:
                    asymmetry = tiles.reduce_sum(
                        row * tiles.load_tile(_DIAGONAL_SIGNS, 0, 0, 1, 128)
                    )
                    mirrored[start + r] = asymmetry < 0
                    row = tiles.select_where_less(asymmetry, 0, _mirror_descriptor(row), row)
                if unsigned:
                    sums = _select_first_orientations(row) + _select_opposite_orientations(row)
                    tiles.store_tile(rows, r, 0, sums)
                else:
                    tiles.store_tile(rows, r, 0, row)
            else:
                _copy_row(descriptors, start + r, rows, r, input_width, 1)
            if root:
                _apply_square_root(rows, r)
        for p in range(len(panels)):
            offset = tiles.load_tile(origin, p, 0, 1, WIDTH)
            tiles.store_tile(results, 0, p * WIDTH, multiply_panel(rows, 0, panels[p]) - offset)
        for r in range(row_count):
            i = start + r
            scale = 1 / (np.sqrt(_compute_norms(results, r)[1]) + 1e-6) if unit_length else 1.0
            _copy_row(results, r, out, i, output_width, scale)
            if len(position_parameters):
                x = (positions[i, 0] + 0.5) / position_parameters[0] - 0.5
                out[i, output_width] = position_parameters[2] * (-x if mirrored[i] else x)
                y = (positions[i, 1] + 0.5) / position_parameters[1] - 0.5
                out[i, output_width + 1] = position_parameters[2] * y


@inlined
def _copy_row(source: Floats, i: int, target: Floats, j: int, width: int, scale: float) -> None:
    """Set `target[j, :width]` to `source[i, :width] * scale`."""
    if width < LANES:
        for k in range(width):
            target[j, k] = source[i, k] * scale
    else:
        for start in range(0, width, LANES):
            k = min(start, width - LANES)  # The last tile overlaps the previous tile.
            tiles.store_tile(target, j, k, tiles.load_tile(source, i, k, 1, LANES) * scale)


@inlined
def _compute_norms(rows: Floats, row_index: int) -> tuple[float, float]:
    """Return the L1 norm and the squared L2 norm of `rows[row_index]`."""
    absolute_sums = tiles.make_tile(0, 1, LANES)
    square_sums = tiles.make_tile(0, 1, LANES)
    for k in range(0, rows.shape[1], LANES):
        values = tiles.load_tile(rows, row_index, k, 1, LANES)
        absolute_sums = absolute_sums + abs(values)
        square_sums = square_sums + values * values
    return tiles.reduce_sum(absolute_sums), tiles.reduce_sum(square_sums)


@inlined
def _apply_square_root(rows: Floats, row_index: int) -> None:
    """Replace `rows[row_index]` by its signed square root, scaled to preserve its L2 norm."""
    l1_norm, squared_norm = _compute_norms(rows, row_index)
    scale = squared_norm / (l1_norm + np.float32(1e-30))
    for k in range(0, rows.shape[1], LANES):
        values = tiles.load_tile(rows, row_index, k, 1, LANES)
        tiles.store_tile(rows, row_index, k, tiles.compute_signed_sqrt(values * scale))
