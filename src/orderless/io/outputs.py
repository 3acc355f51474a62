"""The overwrite rule, which every writer of an output file goes through.

An existing file is replaced only if it is empty, or is orderless's output of the same type, or the
caller passes `replace`. A codec or a compressed image cannot be made again, so it is replaced only
by one with the same contents. An input is never replaced.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from orderless._runtime.errors import OrderlessError
from orderless.io.atomic import PathLike, check_writable, open_atomic
from orderless.io.output_types import OutputType, identify_output

_IRREPLACEABLE_REASONS = {
    OutputType.CODEC: "this is a codec, and only it can open the files that it compressed",
    OutputType.COMPRESSED_IMAGE: "this is a compressed image, which may be the only copy",
}


def check_output(
    path: PathLike, output_type: OutputType, *, replace: bool, inputs: Iterable[object] = ()
) -> None:
    """Raise `OrderlessError` unless a file of `output_type` may be written to `path`.

    Call it before the work starts. Items of `inputs` that are not paths are ignored.
    """
    check_writable(path)
    check_not_input(path, inputs)
    if not replace:
        check_existing_type(path, output_type)


def check_not_input(path: PathLike, inputs: Iterable[object]) -> None:
    """Raise `OrderlessError` if `path` is the same file as one of `inputs`."""
    if Path(path).exists():
        input_paths = (Path(item) for item in inputs if isinstance(item, str | os.PathLike))
        if any(item.exists() and item.samefile(path) for item in input_paths):
            raise OrderlessError(f"{path}: this is one of the inputs; choose another output")


def check_existing_type(path: PathLike, output_type: OutputType) -> None:
    """Raise `OrderlessError` if `path` holds anything but output of `output_type`."""
    if has_contents(path) and (existing_type := identify_output(Path(path))) is not output_type:
        if existing_type is None:
            raise make_overwrite_error(path, f"it is not {output_type.value} that orderless wrote")
        raise make_overwrite_error(path, existing_type)


def has_contents(path: PathLike) -> bool:
    """Return whether `path` is a regular file that is not empty."""
    return Path(path).is_file() and Path(path).stat().st_size > 0


def make_overwrite_error(path: PathLike, reason: OutputType | str) -> OrderlessError:
    """Return the error that refuses to replace `path`, given its type or another reason."""
    if isinstance(reason, OutputType):
        reason = _IRREPLACEABLE_REASONS.get(reason, f"it is {reason.value}")
    return OrderlessError(
        f"{path} exists already: {reason}; "
        "choose another output, or add --replace (in Python, replace=True)"
    )


@contextmanager
def open_output(path: PathLike, output_type: OutputType, *, replace: bool) -> Iterator[BinaryIO]:
    """Check the overwrite rule, and yield a file that atomically replaces `path` on success."""
    check_output(path, output_type, replace=replace)
    with open_atomic(path) as file:
        yield file
        # Another program may have created the file during a long write.
        check_output(path, output_type, replace=replace)
