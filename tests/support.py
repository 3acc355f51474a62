"""Seeded images and helpers that the tests share."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("ORDERLESS_DATA", ROOT.parent / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no data sets; see ORDERLESS_DATA")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX processes and files")

ANGLES = {"across": 0.1, "down": 1.5, "slanted": 0.8}
COMMAND = [sys.executable, "-m", "orderless"]


def make_stripes(label, seed, shape=None):
    """Return a noisy 8-bit grating whose direction is `label`; by default, of a rng size."""
    rng = np.random.default_rng([seed, list(ANGLES).index(label)])
    y, x = np.indices(shape or rng.integers(70, 120, 2))
    angle = ANGLES[label] + rng.normal(0, 0.05)
    wave = np.sin((x * np.sin(angle) + y * np.cos(angle)) / rng.uniform(1.5, 2.5) + seed)
    return np.clip(120 + 80 * wave + rng.normal(0, 12, x.shape), 0, 255).astype(np.uint8)


def make_labelled_stripes(seeds):
    pairs = [(make_stripes(label, seed), label) for label in ANGLES for seed in seeds]
    return [image for image, _ in pairs], [label for _, label in pairs]


def make_gratings(count, seed):
    """Return noisy 8-bit gratings of 48 × 56 pixels, and their periods, from 5 to 15 pixels."""
    rng = np.random.default_rng(seed)
    periods = rng.uniform(5, 15, count).round(2)
    y, x = np.indices((48, 56))
    images = []
    for period in periods:
        angle = rng.normal(0.5, 0.05)
        wave = np.sin(2 * np.pi * ((x * np.cos(angle) + y * np.sin(angle)) / period + rng.random()))
        images.append(
            np.clip(120 + 50 * wave + rng.normal(0, 25, x.shape), 0, 255).astype(np.uint8)
        )
    return images, periods


def make_portrait(seed, shape=(45, 38)):
    """Return an 8-bit synthetic face whose eyes and outline vary little with `seed`."""
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape) / np.reshape(shape, (2, 1, 1)) + rng.normal(0, 0.02, (2, 1, 1))
    head = np.hypot(y - 0.5, 1.2 * (x - 0.5)) < rng.uniform(0.38, 0.44)
    eyes = np.hypot(y - 0.4, abs(x - 0.52) - 0.15) < 0.06
    pixels = 40 + rng.uniform(90, 150) * (head & ~eyes) + 40 * x
    return np.clip(pixels + rng.normal(0, 3, shape), 0, 255).astype(np.uint8)


def write_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def write_class_directories(root, seeds):
    for label in ANGLES:
        for seed in seeds:
            write_image(root / label / f"{seed}.png", make_stripes(label, seed))
    return root


def run_process(*command, status=0, **options):
    """Run a real process, which must end with `status` and without a traceback."""
    process = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", timeout=200, **options
    )
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == status, process.stdout + process.stderr
    return process


def run_cli(*arguments, **options):
    return run_process(*COMMAND, *arguments, **options)


def run_python(code, *arguments, **options):
    return run_process(sys.executable, "-c", code, *arguments, **options)
