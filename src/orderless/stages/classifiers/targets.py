"""Validates the `y` and `sample_weight` arguments of `fit`.

Weights are frequencies. A row of weight zero is removed before training, so it affects neither
`classes_` nor any statistic of the training set.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import column_or_1d

from orderless._runtime.arrays import as_matrix, encode_labels
from orderless._runtime.errors import DataError
from orderless._runtime.parameters import MAX_MAGNITUDE
from orderless.io.datasets.numbers import MIN_DISTINCT_NUMBERS

type SampleWeights = NDArray[np.float64]


class Targets(NamedTuple):
    """The labels and weights of the rows whose weight is positive."""

    classes: NDArray[Any]
    class_indices: NDArray[np.intp]
    sample_weight: SampleWeights | None = None
    row_indices: NDArray[np.intp] | None = None
    """The indices of those rows in the input, or None if no row is removed."""

    def select_rows[Rows](self, rows: Rows) -> Rows:
        """Return the `rows` of positive weight, without a copy if no row is removed."""
        if self.row_indices is None:
            return rows
        return cast(Rows, _safe_indexing(rows, self.row_indices))


def validate_targets(
    y: ArrayLike | None, row_count: int, sample_weight: ArrayLike | None = None
) -> Targets:
    """Return the encoded labels and the weights of `row_count` rows, or raise `DataError`."""
    if y is None:
        raise DataError("fit requires y to be passed, but the target y is None")
    if np.asarray(y).shape == (row_count, 1):
        y = column_or_1d(y, warn=True)
    classes, class_indices = encode_labels(y, row_count)
    if sample_weight is None:
        return Targets(classes, class_indices)
    weights = _as_sample_weights(sample_weight, row_count)
    if weights.all():
        return Targets(classes, class_indices, weights)
    row_indices = np.flatnonzero(weights)
    classes, class_indices = encode_labels(classes[class_indices[row_indices]], len(row_indices))
    return Targets(classes, class_indices, weights[row_indices], row_indices)


def is_numeric_target(y: ArrayLike) -> bool:
    """Return whether `y` holds measurements: fractional numbers, or mostly distinct integers."""
    values = np.asarray(y)
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind not in "fiu":
        return False
    return bool((values != values.round()).any()) or is_mostly_distinct(values)


def is_mostly_distinct(values: NDArray[Any]) -> bool:
    """Return whether there are at least 10 distinct `values`, and more than half their count."""
    distinct_count = len(np.unique(values))
    return distinct_count >= MIN_DISTINCT_NUMBERS and 2 * distinct_count > values.size


def as_numeric_targets(y: ArrayLike | None, row_count: int) -> NDArray[np.float64]:
    """Return `row_count` finite numbers, parsing any strings, or raise `DataError`."""
    if y is None:
        raise DataError("fit requires y to be passed, but the target y is None")
    if np.asarray(y).shape == (row_count, 1):
        y = column_or_1d(y, warn=True)
    if np.iscomplexobj(np.asarray(y)):
        raise DataError("Complex data not supported: targets must be real numbers")
    try:
        values = np.asarray(y, np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"targets must be numbers: {error}") from None
    if values.shape != (row_count,):
        raise DataError(
            f"expected {row_count} targets, one for each image, but got shape {values.shape}"
        )
    if not (abs(values) < MAX_MAGNITUDE).all():
        raise DataError(f"targets contain NaN, infinity or values beyond ±{MAX_MAGNITUDE:g}")
    return values


def _as_sample_weights(sample_weight: ArrayLike, row_count: int) -> SampleWeights:
    values = np.asarray(sample_weight)
    if values.shape != (row_count,):
        raise DataError(f"sample_weight must have shape ({row_count},), not {values.shape}")
    # The range of float32 keeps the squared reciprocal of a weight finite in float64.
    weights = as_matrix("the values of sample_weight", values[None]).ravel().astype(np.float64)
    if weights.min() < 0:
        raise DataError(f"sample_weight must be non-negative; got minimum {weights.min():g}")
    if not weights.any():
        raise DataError("sample_weight must contain at least one non-zero value")
    return weights
