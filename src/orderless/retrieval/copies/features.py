"""Oriented patches of a thumbnail, each with a 64-bit perceptual hash.

A feature's frame is the 2 × 3 affine map from its patch, the square from −1 to 1, to the thumbnail.
The first `GLOBAL_COUNT` frames are the whole thumbnail in each of its orientations. The others are
extrema of the difference of Gaussians, oriented by their dominant gradient, as in SIFT.

A hash holds the signs of a patch's 8 × 8 lowest DCT coefficients. Bit 8 v + u has frequency u along
the frame's x axis and v along its y axis, so mirroring y inverts the bits with an odd v.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import inlined, kernel
from orderless._numerics.polar import to_polar
from orderless._runtime.arrays import Floats

type Frames = NDArray[np.int16]
"""Of shape (n, 2, 3), in units of `FRAME_UNIT` pixels, which takes half the memory of floats."""
type Hashes = NDArray[np.uint64]
type Thumbnail = NDArray[np.uint8]

FRAME_UNIT = np.float32(1 / 8)
MAX_THUMBNAIL_SIDE = 2048
"""Within the range of `Frames`."""
GLOBAL_COUNT = 8
MAX_KEYPOINTS = 112
MIN_KEYPOINT_AREA = 32 * 32
"""Smaller thumbnails have only the global features."""

_BASE_SIGMA = 1.1
_LEVELS_PER_OCTAVE = 3
_MIN_OCTAVE_SIDE = 12
_MIN_RESPONSE = 0.25
_MAX_CURVATURE_RATIO = 15.0
_BORDER_SIGMAS = 2.5
_ORIENTATION_BINS = 32
_PATCH_SIGMAS = 7.0
"""Half the side of a keypoint's patch, in units of its scale."""
_PATCH_SIDE = 16
_FREQUENCY_COUNT = 8
_DEAD_ZONE = 0.004
"""The relative size below which a global coefficient is 0, so that smooth images hash stably."""

_PATCH_POSITIONS = ((2 * np.arange(_PATCH_SIDE) + 1) / _PATCH_SIDE - 1).astype(np.float32)
_DCT_ANGLES = np.outer(_PATCH_POSITIONS + 1, np.arange(_FREQUENCY_COUNT)) * np.pi / 2
_DCT_BASIS = np.cos(_DCT_ANGLES).astype(np.float32)
_ORIENTATIONS = np.array(
    [np.diag([x, y])[order] for order in ([0, 1], [1, 0]) for x in (1, -1) for y in (1, -1)],
    np.float32,
)


@kernel
def extract_features(thumbnail: Thumbnail) -> tuple[Frames, Hashes]:
    """Return frames and their hashes, with the global features first."""
    pixels = thumbnail.astype(np.float32)
    frames = np.empty((GLOBAL_COUNT + MAX_KEYPOINTS, 2, 3), np.float32)
    hashes = np.empty(len(frames), np.uint64)
    _describe_whole_image(pixels, frames, hashes)
    count = GLOBAL_COUNT
    if pixels.size >= MIN_KEYPOINT_AREA:
        count += _describe_keypoints(pixels, frames[count:], hashes[count:])
    return np.rint(frames[:count] / FRAME_UNIT).astype(np.int16), hashes[:count].copy()


@kernel
def _describe_whole_image(pixels: Floats, frames: Floats, hashes: Hashes) -> None:
    height, width = pixels.shape
    reduced = _reduce_rows(_reduce_rows(pixels))
    patch = np.empty_like(reduced)
    centre = (_PATCH_SIDE - 1) / 2
    for index in range(GLOBAL_COUNT):
        frame = frames[index]
        for axis in range(2):
            frame[axis, 0] = _ORIENTATIONS[index, axis, 0] * _PATCH_SIDE / 2
            frame[axis, 1] = _ORIENTATIONS[index, axis, 1] * _PATCH_SIDE / 2
            frame[axis, 2] = centre
        _sample_patch(reduced, frame, patch)
        hashes[index] = hash_patch(patch, _DEAD_ZONE)
        for axis, side in enumerate((width, height)):
            frame[axis, 0] *= side / _PATCH_SIDE
            frame[axis, 1] *= side / _PATCH_SIDE
            frame[axis, 2] = (side - 1) / 2


@kernel
def _reduce_rows(pixels: Floats) -> Floats:
    """Return the transpose of `pixels` after resampling to `_PATCH_SIDE` rows by area."""
    height, width = pixels.shape
    reduced = np.zeros((width, _PATCH_SIDE), np.float32)
    step = height / _PATCH_SIDE
    for index in range(_PATCH_SIDE):
        start = index * step
        for y in range(int(start), min(height, int(start + step) + 1)):
            weight = np.float32((min(y + 1, start + step) - max(y, start)) / step)
            for x in range(width):
                reduced[x, index] += weight * pixels[y, x]
    return reduced


@kernel
def _describe_keypoints(pixels: Floats, frames: Floats, hashes: Hashes) -> int:
    """Fill `frames` and `hashes` with the keypoints of highest priority, and return their count."""
    octaves = [_build_octave(blur_image(pixels, np.sqrt(_BASE_SIGMA**2 - 0.25)))]
    while min(octaves[-1].shape[1:]) >= 2 * _MIN_OCTAVE_SIDE:
        octaves.append(_build_octave(octaves[-1][_LEVELS_PER_OCTAVE, ::2, ::2].copy()))
    keypoints = [(0.0, 0, 0, 0.0, 0.0, 0.0) for _ in range(0)]
    for octave_index, levels in enumerate(octaves):
        _find_extrema(levels, octave_index, keypoints)
    priorities = np.array([keypoint[0] for keypoint in keypoints])
    count = min(len(keypoints), len(frames))
    patch = np.empty((_PATCH_SIDE, _PATCH_SIDE), np.float32)
    for index in range(count):
        best_index = priorities.argmax()
        priorities[best_index] = -1
        _, octave_index, level, x, y, sigma = keypoints[best_index]
        levels = octaves[octave_index]
        angle = _find_orientation(levels[level], x, y, sigma)
        frame = frames[index]
        frame[0, 0] = frame[1, 1] = _PATCH_SIGMAS * sigma * np.cos(angle)
        frame[1, 0] = _PATCH_SIGMAS * sigma * np.sin(angle)
        frame[0, 1] = -frame[1, 0]
        frame[0, 2] = x
        frame[1, 2] = y
        _sample_patch(levels[level - 1], frame, patch)
        hashes[index] = hash_patch(patch, 0.0)
        for axis in range(2):
            for column in range(3):
                frame[axis, column] *= 1 << octave_index
    return count


@kernel
def blur_image(pixels: Floats, sigma: float) -> Floats:
    """Convolve with a Gaussian that is truncated at 3 `sigma`, replicating the border."""
    height, width = pixels.shape
    radius = int(3 * sigma + 0.5)
    weights = np.empty(2 * radius + 1, np.float32)
    for tap in range(len(weights)):
        weights[tap] = np.exp(-0.5 * ((tap - radius) / sigma) ** 2)
    total = weights.sum()
    padded = np.zeros((height, width + 2 * radius), np.float32)
    for y in range(height):
        row = padded[y, radius:]
        for tap in range(len(weights)):
            weight = weights[tap] / total
            source = pixels[min(max(y + tap - radius, 0), height - 1)]
            for x in range(width):
                row[x] += weight * source[x]
        for x in range(radius):
            padded[y, x] = row[0]
            row[width + x] = row[width - 1]
    # The rows are convolved as one long row, which vectorises better.
    flat = padded.ravel()
    sums = np.zeros(flat.size, np.float32)
    for tap in range(len(weights)):
        weight = weights[tap] / total
        shifted = flat[tap:]
        for index in range(flat.size - 2 * radius):
            sums[index] += weight * shifted[index]
    return sums.reshape(padded.shape)[:, :width].copy()


@kernel
def _build_octave(base: Floats) -> Floats:
    """Return the Gaussian levels of one octave. `base` has a blur of `_BASE_SIGMA`."""
    levels = np.empty((_LEVELS_PER_OCTAVE + 3, *base.shape), np.float32)
    ratio = 2 ** (1 / _LEVELS_PER_OCTAVE)
    for level in range(len(levels)):
        if level:
            base = blur_image(base, _BASE_SIGMA * ratio ** (level - 1) * np.sqrt(ratio**2 - 1))
        source = base.ravel()
        destination = levels[level].ravel()
        for index in range(len(source)):
            destination[index] = source[index]
    return levels


@kernel
def _find_extrema(
    levels: Floats, octave_index: int, keypoints: list[tuple[float, int, int, float, float, float]]
) -> None:
    """Append (priority, octave, level, x, y, sigma), with lengths in the octave's pixels."""
    _, height, width = levels.shape
    responses = np.empty((len(levels) - 1, height, width), np.float32)
    flat_responses = responses.ravel()
    lower = levels.ravel()
    upper = lower[height * width :]
    for index in range(len(flat_responses)):
        flat_responses[index] = abs(upper[index] - lower[index])
    is_peak = np.zeros(width, np.bool_)
    for level in range(1, _LEVELS_PER_OCTAVE + 1):
        plane = responses[level]
        border = int(_BORDER_SIGMAS * _BASE_SIGMA * 2 ** (level / _LEVELS_PER_OCTAVE))
        for y in range(border, height - border):
            for x in range(width - 2):
                vertical = max(plane[y - 1, x + 1], plane[y + 1, x + 1])
                horizontal = max(plane[y, x], plane[y, x + 2])
                is_peak[x + 1] = plane[y, x + 1] > max(vertical, horizontal)
            for x in range(border, width - border):
                if not is_peak[x]:
                    continue
                value = plane[y, x]
                below = responses[level - 1, y, x]
                above = responses[level + 1, y, x]
                if value < _MIN_RESPONSE or value <= max(below, above):
                    continue
                dxx = plane[y, x - 1] + plane[y, x + 1] - 2 * value
                dyy = plane[y - 1, x] + plane[y + 1, x] - 2 * value
                diagonal = plane[y + 1, x + 1] + plane[y - 1, x - 1]
                dxy = (diagonal - plane[y + 1, x - 1] - plane[y - 1, x + 1]) / 4
                determinant = dxx * dyy - dxy * dxy
                if (dxx + dyy) ** 2 >= (_MAX_CURVATURE_RATIO + 2) * determinant:
                    continue
                dx = (plane[y, x + 1] - plane[y, x - 1]) / 2
                dy = (plane[y + 1, x] - plane[y - 1, x]) / 2
                x_offset = (dxy * dy - dyy * dx) / determinant
                y_offset = (dxy * dx - dxx * dy) / determinant
                if max(abs(x_offset), abs(y_offset)) > 1:
                    continue
                exact_level = level + _interpolate_peak(below, value, above)
                sigma = _BASE_SIGMA * 2 ** (exact_level / _LEVELS_PER_OCTAVE)
                # Large keypoints survive a change of scale, and weak ones cover plain regions.
                priority = np.sqrt(np.sqrt(value)) * sigma * (1 << octave_index)
                keypoints.append((priority, octave_index, level, x + x_offset, y + y_offset, sigma))


@inlined
def _interpolate_peak(before: float, peak: float, after: float) -> float:
    """Return the offset of the vertex of the parabola through three equally spaced values."""
    return 0.5 * (after - before) / (2 * peak - before - after + 1e-12)


@kernel
def _find_orientation(pixels: Floats, x: float, y: float, sigma: float) -> float:
    """Return the peak of the histogram of gradient angles around (`x`, `y`), in radians."""
    height, width = pixels.shape
    radius = 4 * sigma
    bin_mask = _ORIENTATION_BINS - 1
    histogram = np.zeros(_ORIENTATION_BINS)
    for row in range(max(1, int(y - radius) + 1), min(height - 1, int(y + radius) + 1)):
        for column in range(max(1, int(x - radius) + 1), min(width - 1, int(x + radius) + 1)):
            window = 1 - ((row - y) ** 2 + (column - x) ** 2) / radius**2
            if window > 0:
                dx = pixels[row, column + 1] - pixels[row, column - 1]
                dy = pixels[row + 1, column] - pixels[row - 1, column]
                magnitude, angle = to_polar(dx, dy)
                position = (angle + 8) * (_ORIENTATION_BINS / 8)
                index = int(position)
                weight = magnitude * window * window
                histogram[index & bin_mask] += weight * (index + 1 - position)
                histogram[(index + 1) & bin_mask] += weight * (position - index)
    for _ in range(3):
        previous = histogram[-1]
        first = histogram[0]
        for index in range(_ORIENTATION_BINS):
            following = first if index == bin_mask else histogram[index + 1]
            smoothed = previous + histogram[index] + following
            previous = histogram[index]
            histogram[index] = smoothed
    peak = histogram.argmax()
    offset = _interpolate_peak(
        histogram[peak - 1], histogram[peak], histogram[(peak + 1) & bin_mask]
    )
    return float((peak + offset) * 2 * np.pi / _ORIENTATION_BINS)


@kernel
def _sample_patch(pixels: Floats, frame: Floats, patch: Floats) -> None:
    """Fill `patch` by bilinear interpolation, replicating the border."""
    height, width = pixels.shape
    max_x = np.float32(width - 1.001)
    max_y = np.float32(height - 1.001)
    for row in range(_PATCH_SIDE):
        row_x = frame[0, 1] * _PATCH_POSITIONS[row] + frame[0, 2]
        row_y = frame[1, 1] * _PATCH_POSITIONS[row] + frame[1, 2]
        for column in range(_PATCH_SIDE):
            x = min(max(row_x + frame[0, 0] * _PATCH_POSITIONS[column], np.float32(0)), max_x)
            y = min(max(row_y + frame[1, 0] * _PATCH_POSITIONS[column], np.float32(0)), max_y)
            left = np.uint32(x)
            top = np.uint32(y)
            right = left + np.uint32(1)
            bottom = top + np.uint32(1)
            x_weight = x - np.float32(left)
            upper = pixels[top, left] + x_weight * (pixels[top, right] - pixels[top, left])
            lower = pixels[bottom, left] + x_weight * (pixels[bottom, right] - pixels[bottom, left])
            patch[row, column] = upper + (y - np.float32(top)) * (lower - upper)


@kernel
def hash_patch(patch: Floats, dead_zone: float) -> np.uint64:
    """Set the bit of each coefficient above `dead_zone` times their norm. The mean's bit is 0."""
    partial = np.zeros((_FREQUENCY_COUNT, _PATCH_SIDE), np.float32)
    for row in range(_PATCH_SIDE):
        for v in range(_FREQUENCY_COUNT):
            for column in range(_PATCH_SIDE):
                partial[v, column] += _DCT_BASIS[row, v] * patch[row, column]
    coefficients = np.zeros(_FREQUENCY_COUNT**2, np.float32)
    for column in range(_PATCH_SIDE):
        for v in range(_FREQUENCY_COUNT):
            for u in range(_FREQUENCY_COUNT):
                coefficients[v * _FREQUENCY_COUNT + u] += _DCT_BASIS[column, u] * partial[v, column]
    energy = 0.0
    for bit in range(1, len(coefficients)):
        energy += coefficients[bit] ** 2
    threshold = dead_zone * np.sqrt(energy)
    result = np.uint64(0)
    for bit in range(1, len(coefficients)):
        result |= np.uint64(coefficients[bit] > threshold) << np.uint64(bit)
    return result
