import os
import platform
import shutil
import sys
from pathlib import Path

import pytest
from support import ROOT, run_process, run_python

import orderless
from orderless._numerics.tiles import CPU_FEATURES

KERNEL_SCRIPT = """
import logging, orderless
logging.basicConfig(level=logging.INFO)
print(orderless.IntersectionKernel().fit([[3, 1]]).transform([[2, 2]])[0, 0], orderless.__file__)
"""
TILE_KERNEL_TESTS = [
    "_numerics/test_nearest.py",
    "_numerics/test_lasso.py",
    "retrieval/scoring",
    "retrieval/verification",
    "stages/coding/test_residual.py",
    "stages/features/test_dense_sift.py",
    "stages/features/test_quick_sift.py",
    "stages/kernels/test_intersection.py",
    "stages/vocabulary/test_tree.py",
]


@pytest.fixture
def package_copy(tmp_path):
    """Return the directory of a copy of the package, which a test may modify."""
    package_directory = tmp_path / "site" / "orderless"
    source_directory = Path(orderless.__file__).parent
    shutil.copytree(
        source_directory, package_directory, ignore=shutil.ignore_patterns("__pycache__")
    )
    return package_directory


def is_compilation_logged(package_directory, **variables):
    """Call a kernel in a new process with these environment variables, and check its result."""
    environment = os.environ | variables | {"PYTHONPATH": str(package_directory.parent)}
    process = run_python(KERNEL_SCRIPT, env=environment)
    assert process.stdout.startswith(f"3.0 {package_directory}")
    return "Compiling kernels" in process.stderr


def test_kernel_is_recompiled_only_after_a_helper_changes(package_copy, tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert is_compilation_logged(package_copy, **variables)
    assert not is_compilation_logged(package_copy, **variables)
    with (package_copy / "_numerics" / "tiles.py").open("a") as helper_file:
        helper_file.write("# changed\n")
    assert is_compilation_logged(package_copy, **variables)


def test_kernel_runs_without_a_writable_cache_directory(package_copy, tmp_path):
    # Permissions do not restrict root, but a regular file at a directory's path does.
    for directory, _, _ in package_copy.walk():
        (directory / "__pycache__").touch()
    regular_file = tmp_path / "file"
    regular_file.touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(regular_file))
    assert is_compilation_logged(package_copy, **variables)
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="requires x86 CPU features")
def test_tile_kernel_tests_pass_without_avx512():
    features = {"+avx", "+avx2", "+fma", "+avxvnni"} & set(CPU_FEATURES.split(","))
    variables = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ",".join(sorted(features))}
    test_paths = [ROOT / "tests" / name for name in TILE_KERNEL_TESTS]
    command = sys.executable, "-m", "pytest", "-qx", "-n0", "-pno:cacheprovider", *test_paths
    run_process(*command, env=os.environ | variables)
