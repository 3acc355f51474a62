"""The exceptions for invalid input. Each message names the input and the cause."""

from collections.abc import Sequence


def describe_newer_format(version: int, max_version: int) -> str:
    """Return the error message for a file whose format `version` is above `max_version`."""
    return (
        f"written by a newer orderless (format version {version}; this release reads up to "
        f"{max_version}). Upgrade orderless to open it."
    )


class OrderlessError(ValueError):
    """The base class for invalid input. The command line prints it without a traceback."""


class SettingError(OrderlessError):
    """An unknown recipe or setting, or a value out of range."""


class DataError(OrderlessError):
    """An invalid data set, label table or array."""


class DataTypeError(DataError, TypeError):
    """An array of the wrong type. scikit-learn expects a `TypeError` for it."""


class ModelFileError(OrderlessError):
    """A model file that is corrupt or in an unsupported format, or an unserialisable object."""


class IndexFolderError(OrderlessError):
    """An index that is missing, corrupt, in a newer format, locked, or not writable."""


class ClusterError(OrderlessError):
    """A Dask cluster that is unreachable or has failed."""


class CompressedFileError(DataError):
    """A compressed image that is corrupt, in an unsupported format, or from another model."""


class ImageError(DataError):
    """An image that cannot be read or processed.

    Parameters
    ----------
    name : str
        The image's path, or its position in the input. It is stored as the attribute `name`.
    cause : str
        A description of the failure. It is stored as the attribute `cause`.
    """

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name = name
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


class BadImagesError(DataError):
    """The errors of all images in a collection that cannot be read or processed.

    Parameters
    ----------
    errors : sequence of ImageError
        One error for each such image. They are stored as a list in the attribute `errors`.
    """

    def __init__(self, errors: Sequence[ImageError]) -> None:
        super().__init__(errors)
        self.errors = list(errors)

    def __str__(self) -> str:
        subject = "1 image" if len(self.errors) == 1 else f"{len(self.errors)} images"
        return "\n  ".join([f"{subject} cannot be used:", *map(str, self.errors)])
