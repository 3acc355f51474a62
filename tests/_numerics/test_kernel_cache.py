import importlib.util
import logging
import shutil
import sys

import numba
import pytest
from support import posix_only

from orderless._numerics import jit

KERNEL_SOURCE = """
from orderless._numerics.jit import kernel

@kernel
def add_offset(value):
    return value + {offset}
"""
CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "flipped bit": lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
}


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that imports a kernel again, as a new process would."""
    monkeypatch.setattr(jit, "_get_cache_directory", lambda: str(tmp_path / "cache"))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    source_path = tmp_path / "example.py"
    source_path.write_text(KERNEL_SOURCE.format(offset=1))

    def import_kernel():
        spec = importlib.util.spec_from_file_location("example", source_path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "example", module)
        spec.loader.exec_module(module)
        return module.add_offset

    return import_kernel


def is_cache_hit(kernel, argument=2, expected=3):
    result = kernel(argument)
    assert (result, type(result)) == (expected, type(expected))
    return bool(kernel.stats.cache_hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_cache_file_is_recompiled_and_replaced(corruption, suffix, load_kernel, tmp_path):
    assert not is_cache_hit(load_kernel())
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert not is_cache_hit(load_kernel())
    assert is_cache_hit(load_kernel())


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_unreadable_and_unwritable_cache_file_is_a_miss(suffix, load_kernel, tmp_path):
    assert not is_cache_hit(load_kernel())
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.unlink()
    path.mkdir()
    assert not is_cache_hit(load_kernel())


@posix_only
def test_full_disk_is_logged_once_and_leaves_no_temporary_file(load_kernel, tmp_path, caplog):
    import resource

    caplog.set_level(logging.INFO, "orderless")
    kernel = load_kernel()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        results = [kernel(2), kernel(0.5)]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert results == [3, 1.5]
    assert caplog.text.count("cannot write the kernel cache (File too large)") == 1
    assert not list(tmp_path.rglob("*.nb*"))


def test_index_entry_for_the_data_of_another_signature_is_a_miss(load_kernel, tmp_path):
    assert not is_cache_hit(load_kernel())
    (data_path,) = tmp_path.rglob("*.nbc")
    integer_data = data_path.read_bytes()
    shutil.rmtree(data_path.parent)
    assert not is_cache_hit(load_kernel(), 0.5, 1.5)
    data_path.write_bytes(integer_data)  # As if only the index had been written.
    assert not is_cache_hit(load_kernel(), 0.5, 1.5)


def test_entries_are_stale_after_a_change_of_source_or_version(load_kernel, tmp_path, monkeypatch):
    assert not is_cache_hit(load_kernel())
    monkeypatch.setattr(jit, "_compute_helper_digest", lambda: "changed")
    assert not is_cache_hit(load_kernel())
    monkeypatch.setattr(numba, "__version__", "0.0")
    assert not is_cache_hit(load_kernel())
    (tmp_path / "example.py").write_text(KERNEL_SOURCE.format(offset=10))
    assert not is_cache_hit(load_kernel(), expected=12)
    assert is_cache_hit(load_kernel(), expected=12)
