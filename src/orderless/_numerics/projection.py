"""The product of descriptors and words. Unlike in BLAS, rounding does not depend on the batch."""

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.panels import allocate_aligned, as_panels, cache_per_array, multiply_panel
from orderless._numerics.tiles import ROWS, WIDTH
from orderless._runtime.arrays import Floats

get_word_panels = cache_per_array(lambda words: as_panels(words, WIDTH))


def project_rows(rows: Floats, words: Floats) -> Floats:
    """Return `rows @ words.T` as a view. `words` must not be mutated: its panels are cached."""
    row_count = len(rows)
    panels = get_word_panels(words)
    if row_count < ROWS:
        rows = np.pad(rows, ((0, ROWS - row_count), (0, 0)))
    out = allocate_aligned(len(rows), len(panels) * WIDTH)
    multiply_panels(rows, panels, out)
    return out[:row_count, : len(words)]


@kernel
def multiply_panels(rows: Floats, panels: Floats, out: Floats) -> None:
    """Fill `out` with the product of `rows` and all `panels`. It requires `len(rows) >= ROWS`."""
    for start in range(0, len(rows), ROWS):
        i = min(start, len(rows) - ROWS)  # The last block overlaps the previous one.
        for p in range(len(panels)):
            tiles.store_tile(out, i, p * WIDTH, multiply_panel(rows, i, panels[p]))
