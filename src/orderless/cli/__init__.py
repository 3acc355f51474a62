"""The command line: parse, call the library, print. This module starts and ends the process."""

import gc
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from orderless._runtime.errors import BadImagesError, OrderlessError, SettingError
from orderless.cli.exit_codes import EXIT_BROKEN_PIPE, EXIT_FAILURE, EXIT_USAGE_ERROR
from orderless.cli.streams import flush_stdout, install_streams
lazy from orderless.cli.commands import app

_GC_THRESHOLD = 500_000
"""Imports allocate about 300,000 objects and no garbage. Scanning them for cycles takes 0.1 s."""


def main() -> None:
    """Run the command in `sys.argv`, and exit without a traceback on SIGINT or SIGTERM."""
    install_streams()
    received_signal = 0

    def handle_signal(signal_number: int, _frame: FrameType | None) -> NoReturn:
        nonlocal received_signal
        received_signal = signal_number
        raise KeyboardInterrupt

    default_hook = sys.unraisablehook

    def handle_unraisable(hook_arguments: sys.UnraisableHookArgs) -> None:
        # A KeyboardInterrupt in a finaliser or in an LLVM callback cannot propagate.
        if received_signal:
            _exit_on_signal(received_signal)
        default_hook(hook_arguments)

    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, handle_signal)
    sys.unraisablehook = handle_unraisable
    gc.set_threshold(_GC_THRESHOLD)
    try:
        _run_command()
    except BaseException:
        if not received_signal:  # An interrupted import can raise any other exception.
            raise
    finally:
        gc.freeze()
    if received_signal:
        _exit_on_signal(received_signal)


def _run_command() -> None:
    """Run the application, and convert each expected exception to a message and an exit code."""
    try:
        try:
            app(prog_name="orderless")
        except SystemExit:  # Typer also raises it after success.
            flush_stdout()
            raise
    except BrokenPipeError:
        sys.exit(EXIT_BROKEN_PIPE)
    except BadImagesError as error:
        _exit_with_error(f"{error}\nTo continue without them, add --skip-bad.")
    except SettingError as error:
        _exit_with_error(str(error), EXIT_USAGE_ERROR)
    except OrderlessError as error:
        _exit_with_error(str(error))
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        _exit_with_error(f"out of memory. {error}")


def _exit_with_error(message: str, exit_code: int = EXIT_FAILURE) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(exit_code)


def _exit_on_signal(signal_number: int) -> NoReturn:
    try:
        print("Interrupted.", file=sys.stderr, flush=True)
        sys.stdout.flush()
    finally:
        os._exit(128 + signal_number)  # sys.exit would wait for the running batches.
