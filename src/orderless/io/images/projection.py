"""Projects a z-stack or time series to one image, holding one plane at a time."""

import numpy as np
from numpy.typing import NDArray

from orderless.io.images.decoded import Pixels, Projection, get_gain
from orderless.io.images.masks import find_no_data

_OPERATIONS: dict[Projection, np.ufunc] = {"max": np.fmax, "min": np.fmin, "mean": np.add}


class Projector:
    """Accumulates the maximum, mean or minimum of each sample's valid values."""

    def __init__(self, projection: Projection, no_data: float | None = None) -> None:
        self._projection = projection
        self._no_data = no_data
        self._accumulator: Pixels | None = None
        self._valid_counts: NDArray[np.uint32] | int = 0

    def add_plane(self, plane: Pixels) -> None:
        """Add a plane, with the shape and dtype of the previous ones."""
        values = np.asarray(plane)
        is_mean = self._projection == "mean"
        if is_mean or self._no_data is not None or np.ma.isMaskedArray(plane):
            is_invalid = np.ma.getmaskarray(plane) | find_no_data(values, self._no_data)
            values = np.multiply(values, get_gain(values), dtype=np.float64)
            values[is_invalid] = 0 if is_mean else np.nan
            if is_mean:
                self._valid_counts += (~is_invalid).astype(np.uint32)
        if self._accumulator is None:
            self._accumulator = values.copy()
            return
        with np.errstate(over="ignore", invalid="ignore"):
            _OPERATIONS[self._projection](self._accumulator, values, out=self._accumulator)

    def compute_result(self) -> Pixels:
        """Return the projection, which is NaN where no plane is valid."""
        assert self._accumulator is not None
        if self._projection != "mean":
            return self._accumulator
        with np.errstate(invalid="ignore"):
            return self._accumulator / self._valid_counts
