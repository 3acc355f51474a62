"""Array type aliases, and validation of the arrays that stages receive."""

import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.utils import check_array

from orderless._runtime.errors import DataError, DataTypeError, SettingError
from orderless._runtime.parameters import MAX_MAGNITUDE

type Floats = NDArray[np.float32]
type Integers = NDArray[np.int32]
type Descriptors = NDArray[Any]
"""float32 rows, or uint8 rows of packed bits."""

MAX_BINARY_BYTES = 64


def check_memory(n_images: int, length: int, extra_bytes: int = 0) -> None:
    """Raise `DataError` if `n_images` float32 vectors and `extra_bytes` exceed physical memory."""
    if os.name != "posix":
        return
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    required_bytes = 4 * n_images * length + extra_bytes
    if required_bytes > physical_bytes:
        raise DataError(
            f"training on {n_images:,} vectors of {length:,} values needs "
            f"{required_bytes / 1e9:.1f} GB of memory, but this machine has "
            f"{physical_bytes / 1e9:.1f} GB; use recipe auto, which limits the vector length"
        )


def as_matrix(
    name: str, values: ArrayLike, width: int | None = None, *, writable: bool = True
) -> Floats:
    """Return finite float32 rows, in the one memory layout that kernels are compiled for."""
    matrix = _convert_matrix(name, values)
    matrix = np.require(matrix, np.float32, ["C", "W", "E"] if writable else ["C", "E"])
    if width is not None and matrix.shape[1] != width:
        raise DataError(f"{name} have {matrix.shape[1]} values each, but {width} are expected")
    if not (matrix.min(initial=0) > -MAX_MAGNITUDE and matrix.max(initial=0) < MAX_MAGNITUDE):
        raise DataError(f"{name} contain NaN, infinity or values beyond ±{MAX_MAGNITUDE:g}")
    return matrix


def _convert_matrix(name: str, values: ArrayLike) -> Floats:
    # `check_array` takes longer than encoding a small image, so valid arrays bypass it.
    is_float32 = isinstance(values, np.ndarray) and values.dtype == np.float32
    if is_float32 and np.ndim(values) == 2 and np.shape(values)[1]:
        return np.asarray(values)
    try:
        with np.errstate(over="ignore"):
            matrix: Floats = check_array(
                values, dtype=np.float32, ensure_all_finite=False, ensure_min_samples=0
            )
    except (TypeError, ValueError) as error:
        error_class = DataTypeError if isinstance(error, TypeError) else DataError
        raise error_class(f"{name} must be a dense 2-D array of numbers: {error}") from error
    return matrix


def check_feature_count(estimator: object, matrix: NDArray[Any], expected_count: int) -> None:
    """Raise `DataError`, in scikit-learn's words, unless `matrix` has `expected_count` columns."""
    if matrix.shape[1] != expected_count:
        raise DataError(
            f"X has {matrix.shape[1]} features, but {type(estimator).__name__} "
            f"is expecting {expected_count} features as input"
        )


def as_histograms(values: ArrayLike, width: int | None = None) -> Floats:
    """Return `as_matrix(values)`, which must be non-negative."""
    vectors = as_matrix("vectors", values, width)
    if (minimum := vectors.min(initial=0)) < 0:
        raise DataError(
            f"Negative values in data: vectors must be non-negative; got minimum {minimum:g}"
        )
    return vectors


def as_descriptor_matrix(name: str, values: ArrayLike) -> Descriptors:
    """Return packed bits for uint8 rows of up to 64 bytes (ORB), and float32 rows otherwise."""
    is_byte_matrix = getattr(values, "dtype", None) == np.uint8 and np.ndim(values) == 2
    if is_byte_matrix and 0 < np.shape(values)[1] <= MAX_BINARY_BYTES:
        return np.require(values, requirements=["C", "W", "E"])
    return as_matrix(name, values)


def describe_descriptor_type(descriptors: Descriptors) -> str:
    """Return a string such as "128 values" or "256 bits", equal for comparable descriptors."""
    width = descriptors.shape[1]
    return f"{8 * width} bits" if descriptors.dtype == np.uint8 else f"{width} values"


def require_floats(descriptors: Descriptors, stage: object) -> Floats:
    """Return `descriptors`, or raise a `SettingError` that names `stage` if they are binary."""
    if descriptors.dtype == np.uint8:
        raise SettingError(
            f"{type(stage).__name__} needs floating-point descriptors, but these are binary "
            "(uint8); use k-means, tree or random words with the hard or tree coder"
        )
    return descriptors


def encode_labels(labels: ArrayLike, count: int) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted classes, at least two, and the class index of each of `count` labels."""
    label_array = np.asarray(labels)
    # NumPy converts a NaN in a list of strings to "nan", which would become a class.
    is_string_list = label_array.dtype.kind == "U" and isinstance(labels, list | tuple)
    if is_string_list and not all(isinstance(label, str) for label in np.array(labels, object)):
        label_array = np.array(labels, object)
    if label_array.shape != (count,):
        raise DataError(
            f"expected {count} labels, one for each image, but got shape {label_array.shape}"
        )
    if label_array.dtype.kind == "f":
        is_integer = np.isfinite(label_array) & (label_array == label_array.round())
        if not is_integer.all():
            raise DataError(
                "labels must be strings or integers, not continuous, NaN or infinite; "
                "for a numeric target, use ImageRegressor"
            )
    try:
        classes, class_indices = np.unique(label_array, return_inverse=True)
    except TypeError as error:
        raise DataError("labels must be all strings or all numbers, with none missing") from error
    if len(classes) < 2:
        description = f"only one class: {classes.tolist()[0]!r}" if count else "no labels"
        raise DataError(f"training needs at least two classes, but got {description}")
    return classes, class_indices
