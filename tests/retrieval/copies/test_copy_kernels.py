"""Each kernel of the copy detector against a naive version."""

import numpy as np
import pytest
from scipy import fft, ndimage
from views import make_textured_image

from orderless.retrieval.copies import candidates, features, overlay
from orderless.retrieval.copies.alignment import refine_transform

ODD_BITS = sum(1 << bit for bit in range(64) if bit // 8 % 2)


def compute_naive_hash(patch, dead_zone=0.0):
    coefficients = fft.dctn(patch.astype(float))[:8, :8].ravel()[1:]
    is_set = coefficients > dead_zone * np.linalg.norm(coefficients)
    return sum(2 << int(bit) for bit in np.flatnonzero(is_set))


@pytest.mark.parametrize("shape", [(4, 5), (37, 50)])
def test_blur_equals_gaussian_filter(shape):
    pixels = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(pixels, 1.4, mode="nearest", truncate=3)
    np.testing.assert_allclose(features.blur_image(pixels, 1.4), expected, atol=1e-6)


def test_hash_holds_dct_signs_and_mirroring_inverts_odd_bits():
    patch = np.random.default_rng(0).random((16, 16), np.float32)
    assert features.hash_patch(patch, 0.0) == compute_naive_hash(patch)
    assert features.hash_patch(patch[::-1].copy(), 0.0) == compute_naive_hash(patch) ^ ODD_BITS


def test_global_hashes_are_those_of_the_eight_orientations():
    thumbnail = make_textured_image(0, (48, 80))
    reduced = thumbnail.reshape(16, 3, 16, 5).mean(axis=(1, 3))
    expected = {
        compute_naive_hash(np.rot90(patch, turns), features._DEAD_ZONE)
        for patch in (reduced, reduced.T)
        for turns in range(4)
    }
    assert set(features.extract_features(thumbnail)[1][:8].tolist()) == expected


def test_keypoint_has_the_position_and_scale_of_a_blob():
    y, x = np.mgrid[:64, :64]
    scales = []
    for sigma in 2.5, 5:
        blob = 255 * np.exp(-((x - 30.3) ** 2 + (y - 33.6) ** 2) / (2 * sigma**2))
        frames = features.extract_features(blob.round().astype(np.uint8))[0][8:] / 8
        errors = np.abs(frames[:, :, 2] - [30.3, 33.6]).max(axis=1)
        assert errors.min() < 0.2
        scales.append(np.hypot(*frames[errors.argmin(), :, 0]))
    assert scales[1] / scales[0] == pytest.approx(2, rel=0.1)


def test_neighbours_equal_exhaustive_search():
    rng = np.random.default_rng(0)
    centres = rng.integers(2**64, size=40, dtype=np.uint64)
    hashes = [
        int(centre) ^ sum(1 << int(bit) for bit in rng.choice(64, 2, replace=False)) ^ mirror_bits
        for mirror_bits in (0, ODD_BITS) * 4
        for centre in centres
    ]
    groups = np.array([0, 0, *range(2, 8)])
    table = candidates.FeatureTable(None, np.array(hashes, np.uint64), np.arange(9) * 40)
    neighbours = candidates.find_neighbours(table, groups, order_count=25)
    for index, value in enumerate(hashes):
        entries = sorted(
            min((value ^ other).bit_count(), (value ^ other ^ ODD_BITS).bit_count()) << 26 | image
            for other_index, other in enumerate(hashes)
            if groups[image := other_index // 40] != groups[index // 40]
        )
        assert neighbours[index].tolist() == entries[:4]


def test_candidate_and_refined_transforms_equal_the_true_one():
    source = make_textured_image(0, (100, 110))
    expected = np.array([[-0.72, 0.3, 70], [0.3, 0.72, 8], [0, 0, 1]])
    y, x = np.mgrid[:80, :80]
    source_x, source_y = np.tensordot(expected[:2], [x, y, np.ones_like(x)], 1)
    target = ndimage.map_coordinates(source, [source_y, source_x])
    frames, hashes = zip(*map(features.extract_features, (target, source)), strict=True)
    offsets = np.cumsum([0, *map(len, hashes)])
    table = candidates.FeatureTable(np.concatenate(frames), np.concatenate(hashes), offsets)
    (candidate,) = candidates.find_candidates(table, np.arange(2), [0], assignments=5)
    corners = np.array([[0, 79, 0, 79], [0, 0, 79, 79], [1, 1, 1, 1]])
    assert np.abs((candidate.transform - expected) @ corners).max() < 1
    start = expected + np.array([[0.01, 0, 0.8], [0, -0.01, -0.6], [0, 0, 0]])
    darker = 0.7 * target.astype(np.float32) + 20
    refined, correlation = refine_transform(source.astype(np.float32), darker, start, 2, 0.5)
    assert np.abs((refined - expected) @ corners).max() < 0.1
    assert correlation > 0.99


@pytest.mark.parametrize("is_swapped", [False, True])
def test_tone_matching_reproduces_a_clipped_curve(is_swapped):
    original = make_textured_image(0).astype(np.float32)
    brightened = (1.2 * original + 0.001 * original**2).clip(0, 255)
    pair = (brightened, original) if is_swapped else (original, brightened)
    for result in overlay.match_tones(*pair, np.ones(original.shape, bool)):
        np.testing.assert_allclose(result, brightened, atol=2)


def test_content_mask_equals_the_rotated_frame():
    frame = ndimage.rotate(np.ones((40, 50), np.float32), 25, order=0)
    np.testing.assert_array_equal(overlay.get_content_mask(100 * frame, True), frame > 0)
