"""Measures the peak memory of reading 60-megapixel files, relative to their decoded bytes.

Run `python benchmarks/decoding_memory.py` on Linux. Each read runs in a new process, and its
baseline is that process's peak after it has read a small file of the same type.
"""

import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

from orderless import ImageReader, add_masks

LARGE_SHAPE = 6320, 9500
SMALL_SHAPE = 64, 64
MAX_PIXELS = 800 * 600
TILE_SIDE = 1000
CASES = {
    # name: (suffix, plane count, dtype, whether it has a mask file)
    "RGBA PNG": ("png", 4, np.uint8, False),
    "RGB PNG": ("png", 3, np.uint8, False),
    "RGB PNG with a mask": ("png", 3, np.uint8, True),
    "grey PNG": ("png", 1, np.uint8, False),
    "16-bit grey PNG": ("png", 1, np.uint16, False),
    "16-bit RGB PNG": ("png", 3, np.uint16, False),
    "RGB JPEG with a mask": ("jpg", 3, np.uint8, True),
    "16-bit RGB and NIR TIFF": ("tif", 4, np.uint16, False),
    "float TIFF with no-data": ("tif", 1, np.float32, False),
}


def write_case(directory, name, shape):
    """Write the files of a case. Return the image, and its decoded bytes without the mask's."""
    suffix, plane_count, dtype, has_mask = CASES[name]
    tile_shape = TILE_SIDE, TILE_SIDE, plane_count
    tile = np.random.default_rng(0).integers(0, 256, tile_shape).astype(dtype)
    rows, columns = (np.arange(side) % TILE_SIDE for side in shape)
    pixels = tile[rows].take(columns, axis=1).squeeze()
    path = directory / f"{shape[0]}.{suffix}"
    if suffix == "png":
        path.write_bytes(imagecodecs.png_encode(pixels, level=1, filter=0))
    elif suffix == "jpg":
        Image.fromarray(pixels).save(path)
    elif dtype is np.float32:
        pixels[:12] = -9999
        tifffile.imwrite(path, pixels, extratags=[(42113, "s", 0, "-9999")])
    else:
        tifffile.imwrite(path, pixels)
    if not has_mask:
        return path, pixels.nbytes
    mask = np.full(shape, 255, np.uint8)
    mask[: shape[0] // 4] = 0
    mask_path = directory / f"{shape[0]}-mask.png"
    Image.fromarray(mask).save(mask_path, compress_level=1)
    return add_masks([path], mask_path)[0], pixels.nbytes


def get_peak_bytes():
    # Unlike `ru_maxrss`, this does not include the parent process's peak.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_peak_bytes(small_image, large_image, colour):
    reader = ImageReader(max_pixels=MAX_PIXELS)
    reader.read(small_image, colour)
    baseline = get_peak_bytes()
    reader.read(large_image, colour)
    return get_peak_bytes() - baseline


def main():
    print("| file | decoded MB | peak / decoded, grey | colour |\n|---|---|---|---|")
    for name in CASES:
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as executor,
        ):
            small_image, _ = write_case(Path(directory), name, SMALL_SHAPE)
            large_image, byte_count = write_case(Path(directory), name, LARGE_SHAPE)
            peaks = executor.map(
                measure_peak_bytes, [small_image] * 2, [large_image] * 2, [False, True]
            )
            ratios = " | ".join(f"{peak / byte_count:.2f}" for peak in peaks)
        print(f"| {name} | {byte_count / 1e6:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
