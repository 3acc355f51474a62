"""Proposes pairs of thumbnails, each with an approximate transform, in O(n log n) time.

1. All hashes are sorted by several random selections of their bits. Each is compared with the next
   few in each order, and keeps the nearest ones from other groups of images.
2. These neighbours vote for each image's most similar images.
3. All features of such a pair are matched, and a consensus of the matches gives the transform.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.distances import count_ones
from orderless._numerics.grouping import Groups
from orderless._numerics.jit import inlined, kernel, no_refcount_kernel
from orderless._runtime.arrays import Floats
from orderless._runtime.parallel import map_batches, open_progress_bar
from orderless.retrieval.copies.features import FRAME_UNIT, GLOBAL_COUNT, Frames, Hashes

type Transform = NDArray[np.float64]
"""A 3 × 3 affine map of (x, y, 1), with the centre of the first pixel at (0, 0)."""
type _Indices = NDArray[np.int32]
type _Neighbours = NDArray[np.uint32]
"""For each hash, ascending values of `distance << _IMAGE_BITS | image index`."""

NEIGHBOUR_COUNT = 4
DEFAULT_ASSIGNMENTS = 5

_ODD_BITS = np.uint64(0xFF00FF00FF00FF00)
_ORDERS_PER_ASSIGNMENT = 5
_KEY_BITS = 28
_WINDOW_SIZE = 12
_IMAGE_BITS = 26
_IMAGE_MASK = (1 << _IMAGE_BITS) - 1
_NO_NEIGHBOUR = 0xFFFFFFFF
_MAX_NEIGHBOUR_DISTANCE = 12
_MAX_MATCH_DISTANCE = 17
_MAX_GLOBAL_DISTANCE = 10
_UPRIGHT_BONUS = 2
"""In bits. A symmetric image then matches without a flip."""
_SHORTLIST_SIZE = 16
_CANDIDATES_PER_IMAGE = 6
_MIN_INLIERS = 3
_MIN_COVERAGE = 0.35
"""Below the overlap that verification requires, because the transform is approximate."""
_COVERAGE_GRID_SIDE = 8
_POSITION_TOLERANCE = 0.12
_AXIS_TOLERANCE = 0.35


class FeatureTable(NamedTuple):
    """The features of all images. Those of image i are `offsets[i]:offsets[i + 1]`."""

    frames: Frames
    hashes: Hashes
    offsets: NDArray[np.intp]


class Candidate(NamedTuple):
    """A pair of images that may be copies."""

    first: int
    second: int
    inlier_count: int
    """The number of keypoints that agree with `transform`; 0 for a match of the whole images."""
    transform: Transform
    """From the first thumbnail to the second."""


def find_candidates(
    features: FeatureTable, groups: Groups, queries: Sequence[int], assignments: int
) -> list[Candidate]:
    """Return the best candidates of each of `queries`, among the images of other `groups`."""
    neighbours = find_neighbours(features, groups, assignments * _ORDERS_PER_ASSIGNMENT)

    def match_batch(batch: Sequence[int]) -> list[Candidate]:
        pairs, transforms = _match_queries(features, neighbours, np.array(batch, np.intp))
        rows = zip(pairs.tolist(), transforms, strict=True)
        return [Candidate(first, second, count, matrix) for (first, second, count), matrix in rows]

    batches = map_batches(match_batch, queries, max_size=256, title="Matching images")
    return [*batch for batch in batches]


def find_neighbours(features: FeatureTable, groups: Groups, order_count: int) -> _Neighbours:
    """Return the approximate nearest neighbours of each hash in images of other `groups`."""
    owners = np.repeat(np.arange(len(groups), dtype=np.int32), np.diff(features.offsets))
    neighbours = np.full((len(owners), NEIGHBOUR_COUNT), _NO_NEIGHBOUR, np.uint32)
    # One order at a time, because each takes 12 bytes for each hash.
    with open_progress_bar("Sorting hashes", order_count) as advance_progress:
        for seed in range(order_count):
            _scan_windows(*_sort_hashes(features.hashes, seed), owners, groups, neighbours)
            advance_progress(1)
    return neighbours


def _sort_hashes(hashes: Hashes, seed: int) -> tuple[_Indices, Hashes]:
    """Sort by a random selection of bits, which favours the stable low frequencies."""
    v, u = np.divmod(np.arange(1, 64), 8)
    noise = np.random.default_rng(seed).uniform(0, 9, len(u))
    bits = 1 + np.argsort(np.hypot(u, v) + noise)[:_KEY_BITS]
    pivot_bit = bits[np.argmax(bits // 8 % 2)]
    keys = _compute_keys(hashes, bits.astype(np.uint64), np.uint64(pivot_bit))
    keys.sort()
    order = keys.astype(np.int32)
    _gather_hashes(hashes, order, keys)
    return order, keys


@kernel
def _gather_hashes(hashes: Hashes, order: _Indices, out: Hashes) -> None:
    """Set `out` to `hashes[order]`, without NumPy's two temporary arrays."""
    for position in range(len(order)):
        out[position] = hashes[order[position]]


@kernel
def _compute_keys(hashes: Hashes, bits: Hashes, pivot_bit: np.uint64) -> Hashes:
    """Return each hash's `bits` above its 32-bit index, mirrored if its `pivot_bit` is set."""
    keys = np.empty_like(hashes)
    uint64_one = np.uint64(1)
    for index in range(len(hashes)):
        canonical = hashes[index] ^ (_ODD_BITS * (hashes[index] >> pivot_bit & uint64_one))
        key = np.uint64(0)
        for position in range(_KEY_BITS):
            key = key << uint64_one | canonical >> bits[position] & uint64_one
        keys[index] = key << np.uint64(32) | np.uint64(index)
    return keys


@inlined
def _compute_distance(first: np.uint64, second: np.uint64) -> int:
    """Return the smaller Hamming distance of `first` to `second` and to its mirror image."""
    difference = first ^ second
    distance: int = min(count_ones(difference), count_ones(difference ^ _ODD_BITS))
    return distance


@no_refcount_kernel
def _scan_windows(
    order: _Indices, hashes: Hashes, owners: _Indices, groups: Groups, neighbours: _Neighbours
) -> None:
    for position in range(len(order)):
        for other in range(position + 1, min(len(order), position + 1 + _WINDOW_SIZE)):
            distance = _compute_distance(hashes[position], hashes[other])
            if distance <= _MAX_NEIGHBOUR_DISTANCE:
                first = order[position]
                second = order[other]
                if groups[owners[first]] != groups[owners[second]]:
                    _insert_neighbour(neighbours, first, distance << _IMAGE_BITS | owners[second])
                    _insert_neighbour(neighbours, second, distance << _IMAGE_BITS | owners[first])


@inlined
def _insert_neighbour(neighbours: _Neighbours, row: int, entry: int) -> None:
    """Insert `entry` in order, keeping one entry for each image."""
    if entry < neighbours[row, NEIGHBOUR_COUNT - 1]:
        slot = 0
        while slot < NEIGHBOUR_COUNT - 1 and (neighbours[row, slot] ^ entry) & _IMAGE_MASK:
            slot += 1
        if entry < neighbours[row, slot]:
            while slot and neighbours[row, slot - 1] > entry:
                neighbours[row, slot] = neighbours[row, slot - 1]
                slot -= 1
            neighbours[row, slot] = entry


@kernel
def _match_queries(
    features: FeatureTable, neighbours: _Neighbours, queries: NDArray[np.intp]
) -> tuple[NDArray[np.intp], Transform]:
    """Return rows of (query, image, inlier count), best first for each query, and transforms."""
    frames, hashes, offsets = features
    pairs = np.empty((len(queries) * _CANDIDATES_PER_IMAGE, 3), np.intp)
    transforms = np.empty((len(pairs), 3, 3))
    pair_count = 0
    votes = np.zeros(len(offsets), np.int32)
    for query in queries:
        start, stop = offsets[query], offsets[query + 1]
        shortlist = _select_shortlist(neighbours[start:stop], votes)
        # Each image has a global hypothesis and, after it, a local one.
        scores = np.zeros(2 * len(shortlist), np.intp)
        hypotheses = np.zeros((len(scores), 3, 3))
        first = frames[start:stop] * FRAME_UNIT, hashes[start:stop]
        for rank, image in enumerate(shortlist):
            rows = slice(offsets[image], offsets[image + 1])
            second = frames[rows] * FRAME_UNIT, hashes[rows]
            scores[2 * rank] = _match_whole_images(*first, *second, hypotheses[2 * rank])
            scores[2 * rank + 1] = _match_keypoints(*first, *second, hypotheses[2 * rank + 1])
        for _ in range(min(_CANDIDATES_PER_IMAGE, int(np.count_nonzero(scores)))):
            best = scores.argmax()
            pairs[pair_count, 0] = query
            pairs[pair_count, 1] = shortlist[best // 2]
            pairs[pair_count, 2] = scores[best] * (best % 2)
            for row in range(3):
                for column in range(3):
                    transforms[pair_count, row, column] = hypotheses[best, row, column]
            scores[best] = 0
            pair_count += 1
    return pairs[:pair_count], transforms[:pair_count]


@kernel
def _select_shortlist(neighbours: _Neighbours, votes: _Indices) -> list[np.uint32]:
    """Return the images with the most votes. `votes` is zero before and after."""
    images = []
    for entry in neighbours.ravel():
        if entry != _NO_NEIGHBOUR:
            image = entry & _IMAGE_MASK
            if not votes[image]:
                images.append(image)
            votes[image] += _MAX_NEIGHBOUR_DISTANCE + 3 - (entry >> _IMAGE_BITS)
    totals = np.array([votes[image] for image in images])
    for image in images:
        votes[image] = 0
    shortlist = []
    for _ in range(min(_SHORTLIST_SIZE, len(images))):
        best = totals.argmax()
        totals[best] = 0
        shortlist.append(images[best])
    return shortlist


@kernel
def _match_whole_images(
    frames: Floats, hashes: Hashes, other_frames: Floats, other_hashes: Hashes, transform: Transform
) -> int:
    """Fill `transform` for the nearest orientation. Return a score, which is 0 for no match."""
    best = 0
    min_distance = count_ones(hashes[0] ^ other_hashes[0]) - _UPRIGHT_BONUS
    for index in range(1, GLOBAL_COUNT):
        distance = count_ones(hashes[0] ^ other_hashes[index])
        if distance < min_distance:
            best = index
            min_distance = distance
    for axis in range(2):
        transform[axis, 2] = other_frames[best, axis, 2]
        for column in range(2):
            transform[axis, column] = other_frames[best, axis, column] / frames[0, column, column]
            transform[axis, 2] -= transform[axis, column] * frames[0, column, 2]
    transform[2, 2] = 1
    return max(0, 2 * (_MAX_GLOBAL_DISTANCE + 1 - min_distance))


@kernel
def _match_keypoints(
    frames: Floats, hashes: Hashes, other_frames: Floats, other_hashes: Hashes, transform: Transform
) -> int:
    """Fill `transform` with the consensus similarity. Return its inlier count, or 0 if too few.

    Points and frame axes are complex numbers, and a mirrored match conjugates those of `frames`.
    """
    matches = np.empty((len(hashes), 4), np.complex128)
    is_mirrored = np.empty(len(hashes), np.bool_)
    count = 0
    keypoint_hashes = other_hashes[GLOBAL_COUNT:]
    for index in range(GLOBAL_COUNT, len(hashes)):
        nearest = _NO_NEIGHBOUR
        for other in range(len(keypoint_hashes)):
            distance = _compute_distance(hashes[index], keypoint_hashes[other])
            nearest = min(nearest, distance << 8 | other)
        if nearest >> 8 <= _MAX_MATCH_DISTANCE:
            other = GLOBAL_COUNT + (nearest & 0xFF)
            is_mirrored[count] = count_ones(hashes[index] ^ other_hashes[other]) > nearest >> 8
            sign = -1 if is_mirrored[count] else 1
            matches[count, 0] = complex(frames[index, 0, 2], sign * frames[index, 1, 2])
            matches[count, 1] = complex(frames[index, 0, 0], sign * frames[index, 1, 0])
            matches[count, 2] = complex(other_frames[other, 0, 2], other_frames[other, 1, 2])
            matches[count, 3] = complex(other_frames[other, 0, 0], other_frames[other, 1, 0])
            count += 1
    best_seed = 0
    inlier_count = 0
    for seed in range(count):
        support = 0
        for index in range(count):
            support += is_mirrored[index] == is_mirrored[seed] and _is_inlier(matches, seed, index)
        if support > inlier_count:
            best_seed = seed
            inlier_count = support
        if 2 * inlier_count > count:
            break
    if inlier_count < _MIN_INLIERS:
        return 0
    inliers = [
        index
        for index in range(count)
        if is_mirrored[index] == is_mirrored[best_seed] and _is_inlier(matches, best_seed, index)
    ]
    _fit_similarity(matches, inliers, is_mirrored[best_seed], transform)
    return (
        inlier_count
        if _estimate_coverage(frames[0], other_frames[0], transform) >= _MIN_COVERAGE
        else 0
    )


@kernel
def _estimate_coverage(frame: Floats, other_frame: Floats, transform: Transform) -> float:
    """Return the larger of the fractions of two whole images' frames that the other covers."""
    inside_count = 0
    for row in range(_COVERAGE_GRID_SIDE):
        for column in range(_COVERAGE_GRID_SIDE):
            x = frame[0, 0] * (2 * column + 1) / _COVERAGE_GRID_SIDE
            y = frame[1, 1] * (2 * row + 1) / _COVERAGE_GRID_SIDE
            is_inside = True
            for axis in range(2):
                mapped = transform[axis, 0] * x + transform[axis, 1] * y + transform[axis, 2]
                is_inside &= 0 <= mapped <= 2 * other_frame[axis, axis]
            inside_count += is_inside
    scale = abs(transform[0, 0] * transform[1, 1] - transform[0, 1] * transform[1, 0])
    area_ratio = scale * frame[0, 0] * frame[1, 1] / (other_frame[0, 0] * other_frame[1, 1])
    return float(inside_count / _COVERAGE_GRID_SIDE**2 * max(1, area_ratio))


@inlined
def _square_magnitude(value: complex) -> float:
    return value.real**2 + value.imag**2


@no_refcount_kernel
def _is_inlier(matches: NDArray[np.complex128], seed: int, index: int) -> bool:
    """Return whether match `index` agrees with the similarity that match `seed` defines."""
    ratio = (
        matches[seed, 3] * matches[seed, 1].conjugate() * (1 / _square_magnitude(matches[seed, 1]))
    )
    axis_error = _square_magnitude(ratio * matches[index, 1] - matches[index, 3])
    offset = matches[index, 2] - matches[seed, 2]
    position_error = _square_magnitude(ratio * (matches[index, 0] - matches[seed, 0]) - offset)
    axis_length = _square_magnitude(matches[index, 3])
    max_position_error = _POSITION_TOLERANCE**2 * (_square_magnitude(offset) + axis_length)
    return axis_error < _AXIS_TOLERANCE**2 * axis_length and position_error < max_position_error


@kernel
def _fit_similarity(
    matches: NDArray[np.complex128], inliers: list[int], is_mirrored: bool, transform: Transform
) -> None:
    """Fill `transform` by least squares over the inliers' positions and, weakly, their axes."""
    axis_weight = 0.05
    mean = 0j
    other_mean = 0j
    for index in inliers:
        mean += matches[index, 0] / len(inliers)
        other_mean += matches[index, 2] / len(inliers)
    covariance = 0j
    variance = 0.0
    for index in inliers:
        offset = matches[index, 0] - mean
        covariance += (matches[index, 2] - other_mean) * offset.conjugate()
        covariance += axis_weight * matches[index, 3] * matches[index, 1].conjugate()
        variance += _square_magnitude(offset) + axis_weight * _square_magnitude(matches[index, 1])
    ratio = covariance / variance
    shift = other_mean - ratio * mean
    sign = -1 if is_mirrored else 1
    transform[0, 0] = ratio.real
    transform[0, 1] = -sign * ratio.imag
    transform[0, 2] = shift.real
    transform[1, 0] = ratio.imag
    transform[1, 1] = sign * ratio.real
    transform[1, 2] = shift.imag
    transform[2, 2] = 1
