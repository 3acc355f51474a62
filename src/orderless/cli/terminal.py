"""Messages and progress bars, which go to stderr."""

import io
import logging
import os
import stat
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from typer import Exit
lazy from PIL import Image
lazy from rich import progress
lazy from rich.console import Console

import orderless
from orderless._runtime.errors import ImageError
from orderless.cli.exit_codes import EXIT_FAILURE
from orderless.io.atomic import PathLike
lazy from orderless._runtime.parallel import Progress


class _MessageHandler(logging.Handler):
    """Prints log records to the current `sys.stderr`, which a progress display may replace."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


_MESSAGE_HANDLER = _MessageHandler()


def print_message(message: str) -> None:
    """Print `message` to stderr."""
    print(message, file=sys.stderr)


def print_image_error(error: ImageError, *, skip_bad: bool) -> None:
    """Print `error` as a skipped image if `skip_bad` is set, and otherwise as an error."""
    prefix = "skipped" if skip_bad else "error:"
    print_message(f"{prefix} {error}")


def filter_image_errors[Result](
    results: Iterable[Result | ImageError], *, skip_bad: bool
) -> Iterator[Result]:
    """Yield the results and print the errors. Without `skip_bad`, an error then exits with 1."""
    has_errors = False
    for result in results:
        if isinstance(result, ImageError):
            print_image_error(result, skip_bad=skip_bad)
            has_errors = True
        else:
            yield result
    if has_errors and not skip_bad:
        raise Exit(EXIT_FAILURE)


def attach_paths[Result](
    paths: Iterable[PathLike], results: Iterable[Result | ImageError]
) -> Iterator[tuple[str, Result] | ImageError]:
    """Yield (path, result) pairs. An `ImageError` contains its path, and is yielded unchanged."""
    for path, result in zip(paths, results, strict=True):
        yield result if isinstance(result, ImageError) else (os.fspath(path), result)


@contextmanager
def configure_runtime(
    threads: int | None = None, scheduler: str | None = None, *, streaming: bool = False
) -> Iterator[None]:
    """Configure logging, progress bars and parallelism for a command.

    Set `streaming` if the command prints results while it runs.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Undecodable file names are written as their original bytes.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    Image.MAX_IMAGE_PIXELS = None  # The reader has its own limit, and nothing else here uses PIL.
    _configure_logging(has_scheduler=bool(scheduler))
    with ExitStack() as stack:
        # The reader of a pipe may print to the same terminal, which would corrupt the bars.
        is_piped = streaming and stat.S_ISFIFO(os.fstat(1).st_mode)
        open_bar = None
        if sys.stderr.isatty() and not is_piped:
            open_bar = stack.enter_context(_open_progress_display())
        stack.enter_context(
            orderless.using(threads=threads, progress=open_bar, scheduler=scheduler)
        )
        yield


def _configure_logging(*, has_scheduler: bool) -> None:
    """Print the log of orderless, and suppress redundant messages from other libraries."""
    logger = logging.getLogger("orderless")
    logger.setLevel(logging.INFO)
    logger.addHandler(_MESSAGE_HANDLER)
    warnings.filterwarnings("ignore", module="PIL")  # They name no file; ImageError does.
    warnings.filterwarnings("ignore", "Glyph .* missing from")  # The plot shows a placeholder.
    logging.getLogger("tifffile").disabled = True
    # The video decoder's messages name no file either. It reads these when it is first used.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
    if has_scheduler:  # Dask logs tracebacks of errors that the command reports in one line.
        logging.getLogger("distributed.client").disabled = True


@contextmanager
def _open_progress_display() -> Iterator[Progress]:
    """Start a progress display on stderr, and yield the function that adds a bar to it."""
    display = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )

    @contextmanager
    def open_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
        task_id = display.add_task(title, total=total)
        try:
            yield partial(display.advance, task_id)
        finally:
            display.remove_task(task_id)

    with display:
        display.console.show_cursor()  # An abrupt exit would otherwise leave it hidden.
        yield open_bar
