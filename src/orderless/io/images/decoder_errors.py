"""Classifies the exceptions of third-party decoders, which raise every type on a corrupt file."""

import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from orderless._runtime.errors import DataError

# No errno means that the decoder raised it. The others come from seeking to a corrupt offset.
_DAMAGE_ERRNOS = None, errno.EINVAL, errno.EOVERFLOW
# The decoders have no exception types for these causes.
_OUT_OF_MEMORY_PATTERN = re.compile(r"out of memory|insufficient memory", re.IGNORECASE)
_UNSUPPORTED_PATTERN = re.compile(
    r"unsupported|not (yet )?(supported|implemented)|cannot handle|MAX_TEXT_"
    r"|unknown (pixel mode|data organization)|value for samples per pixel|J2K image mode",
    re.IGNORECASE,
)


def create_damage_error(detail: object) -> DataError:
    """Return the error for a corrupt file."""
    return DataError(f"truncated or damaged ({detail})")


def create_unsupported_error(detail: object) -> DataError:
    """Return the error for a valid file that no decoder supports."""
    return DataError(f"unsupported variant of its format ({detail})")


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Raise `DataError` if a decoder called in the block rejects its input.

    Failures of the system or the installation propagate, and so does any exception that
    originates in orderless, such as the `TypeError` of a call with wrong arguments.
    """
    try:
        yield
    except Exception as error:
        if _is_environment_error(error) or _is_raised_by_orderless(error):
            raise
        message = str(error) or type(error).__name__
        if _OUT_OF_MEMORY_PATTERN.search(message):
            raise MemoryError(message) from error
        if isinstance(error, Image.DecompressionBombError | Image.DecompressionBombWarning):
            raise DataError("it is over the limit in PIL.Image.MAX_IMAGE_PIXELS") from None
        if "closed image" in message:
            raise DataError("the PIL image is closed") from None
        if isinstance(error, NotImplementedError) or _UNSUPPORTED_PATTERN.search(message):
            raise create_unsupported_error(message) from error
        raise create_damage_error(message) from error


def _is_environment_error(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno not in _DAMAGE_ERRNOS
    return isinstance(error, MemoryError | ImportError | DeprecationWarning)


def _is_raised_by_orderless(error: Exception) -> bool:
    *_, (innermost_frame, _) = traceback.walk_tb(error.__traceback__)
    return str(innermost_frame.f_globals.get("__name__")).startswith("orderless.")
