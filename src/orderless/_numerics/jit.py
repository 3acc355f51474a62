"""Decorators that compile kernels with Numba: on first use, without the GIL, and cached on disk."""

import hashlib
import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import cast

import numba
from numba import types
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload
from platformdirs import user_cache_dir

from orderless._numerics.kernel_cache import KernelCache
from orderless._runtime.parallel import acquire_during_fork

# Without "reassoc" and "nnan", the order of summation and the semantics of NaN are preserved.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "nsz"}}


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function`. It may call the kernels of its own module and of `_numerics`."""
    return _make_dispatcher(function, _OPTIONS)


def gil_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a kernel that holds the GIL, because reacquiring it would cost more than the call."""
    return _make_dispatcher(function, _OPTIONS | {"nogil": False})


def no_refcount_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a kernel without reference counting, which slows branches. It must not allocate."""
    return _make_dispatcher(function, _OPTIONS | {"_nrt": False})


def inlined[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` inline in each calling kernel, so that its tiles stay in registers."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


def dispatch_by_dtype[Function: Callable[..., object]](
    float_function: Function, binary_function: Function
) -> Function:
    """Return a function for kernels that is selected by the dtype of its first argument.

    It is `float_function` for a float32 array, and `binary_function` for any other.
    """

    def reject_python_call(*arguments: object) -> None:
        raise NotImplementedError(f"{float_function.__name__} can only be called from a kernel")

    @wraps(float_function)  # Numba requires the same parameter names.
    def select_function(*argument_types: types.Type) -> Function:
        return float_function if argument_types[0].dtype == numba.float32 else binary_function

    # These functions do not allocate, and reference counting would cost more than their work.
    options = {"forceinline": True, "_nrt": False, **_OPTIONS}
    overload(reject_python_call, jit_options=options, strict=False)(select_function)
    return cast(Function, reject_python_call)


def _make_dispatcher[Function: Callable[..., object]](
    function: Function, options: Mapping[str, object]
) -> Function:
    dispatcher = numba.njit(**options)(function)
    default_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = _get_cache_directory()
    try:
        with suppress(RuntimeError):  # No cache directory is writable.
            # The equivalent of `cache=True`, which has no parameter for the cache class.
            dispatcher._cache = KernelCache(function, _compute_helper_digest())
    finally:
        numba.config.CACHE_DIR = default_directory
    return cast(Function, dispatcher)


@cache
def _get_cache_directory() -> str:
    root_directory = os.environ.get("NUMBA_CACHE_DIR") or user_cache_dir("orderless")
    return str(Path(root_directory, _compute_helper_digest()))


@cache
def _compute_helper_digest() -> str:
    """Hash the shared helpers, because Numba detects changes to a kernel's own file only."""
    source_paths = sorted(Path(__file__).parent.glob("*.py"))
    sources = b"".join(path.read_bytes() for path in source_paths)
    return hashlib.sha256(sources).hexdigest()[:16]


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    """Logs the first compilation of a kernel, to explain why a first run is slow."""

    has_logged = False

    def on_start(self, compile_event: event.Event) -> None:
        module_name = compile_event.data["dispatcher"].py_func.__module__
        if module_name.startswith("orderless.") and not self.has_logged:
            self.has_logged = True
            logging.getLogger(__name__).info(
                "Compiling kernels for this machine; later runs load them from the cache."
            )

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
acquire_during_fork(global_compiler_lock)
