import numpy as np
import pytest
import pywt

from orderless._numerics import range_coder
from orderless.compression import rate_control, wavelet
from orderless.compression.scan import build_scan

SHAPES = [(1, 1), (1, 40), (8, 9), (37, 64), (70, 35)]


@pytest.mark.parametrize("shape", SHAPES)
def test_wavelet_transform_is_exactly_invertible(shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    reconstructed = wavelet.synthesise_image(wavelet.analyse_image(pixels))
    np.testing.assert_array_equal(reconstructed, pixels.astype(int) << wavelet.FRACTION_BITS)
    np.testing.assert_array_equal(wavelet.as_pixels(reconstructed), pixels)


def test_wavelet_transform_matches_pywavelets_with_mirrored_borders():
    pixels = np.random.default_rng(1).integers(0, 256, (13, 22), np.uint8)
    approximation, details = pywt.dwt2(pixels.astype(float), "bior4.4", "reflect")
    horizontal, vertical, diagonal = details
    actual = wavelet.analyse_image(pixels) / 256
    gain = 1.149604398
    np.testing.assert_allclose(actual[:7, :11] * gain**2, approximation[2:9, 2:13], atol=0.1)
    np.testing.assert_allclose(-actual[7:, :11], horizontal[2:8, 2:13], atol=0.1)
    np.testing.assert_allclose(-actual[:7, 11:], vertical[2:9, 2:13], atol=0.1)
    np.testing.assert_allclose(actual[7:, 11:] / gain**2, diagonal[2:8, 2:13], atol=0.1)


@pytest.mark.parametrize("shape", SHAPES)
def test_scan_is_a_permutation_with_only_forward_links(shape):
    scan = build_scan(shape)
    assert sorted(scan.positions) == list(range(shape[0] * shape[1]))
    assert (scan.link_targets > np.c_[: len(scan.link_targets)]).all()
    assert scan.link_targets.max() <= len(scan.link_targets)


@pytest.mark.parametrize("seed", range(20))
def test_range_coder_round_trips_within_two_bytes_of_entropy(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.choice([1, 9, 700, 32768, 65000, 65535], rng.integers(0, 900))
    bits = rng.random(len(probabilities)) < (probabilities / 65536 if seed % 2 else 0.5)
    stream = np.empty(2 * len(bits) + 1, np.uint8)
    state = range_coder.begin_stream(stream, False)
    for probability, bit in zip(probabilities, bits, strict=True):
        state, _ = range_coder.code_bit(stream, False, state, probability, bit)
    stream = stream[: range_coder.finish_stream(stream, state)]
    bit_probabilities = np.where(bits, probabilities, 65536 - probabilities) / 65536
    entropy_bytes = -np.log2(bit_probabilities).sum() / 8
    assert len(stream) <= entropy_bytes + 2
    state = range_coder.begin_stream(stream, True)
    for probability, bit in zip(probabilities, bits, strict=True):
        state, decoded_bit = range_coder.code_bit(stream, True, state, probability, False)
        assert decoded_bit == bit


@pytest.mark.parametrize("seed", range(30))
def test_rate_control_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    evaluated_steps = []
    psnr_increments = rng.uniform(0, 1, rate_control.STEP_COUNT) ** rng.uniform(0, 4)
    psnr_increments *= rng.random() + 0.1
    psnrs = np.append(np.inf, 10 + np.cumsum(psnr_increments)[:0:-1])
    sizes = (7 + 1.1 ** psnrs.clip(0, psnrs[1] + 1).clip(0, 120)).astype(int)

    def encode_image(step_index, rdo_lambda):
        evaluated_steps.append(step_index)
        return rate_control.EncodedImage(bytes(sizes[step_index]), psnrs[step_index])

    min_psnr = rng.uniform(5, psnrs[1] + 5)
    max_size = int(rng.choice(sizes)) + 1
    result = rate_control.search_target_psnr(encode_image, min_psnr)
    assert len(result.data) == sizes[psnrs >= min_psnr].min()
    assert len(evaluated_steps) <= 20
    result = rate_control.search_target_size(encode_image, max_size)
    assert result.psnr == psnrs[sizes <= max_size].max()
    assert len(rate_control.search_target_size(encode_image, max_size=1).data) == sizes.min()
