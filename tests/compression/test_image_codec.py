import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import make_portrait, run_python

import orderless
from orderless.compression import training
from orderless.compression.priors import learn_priors

GOLDEN_DIRECTORY = Path(__file__).parent / "golden"
TRAINING_IMAGES = [make_portrait(seed) for seed in range(40)]
TEST_IMAGE = make_portrait(100)


@pytest.fixture(scope="module")
def codec():
    return orderless.ImageCodec().fit(TRAINING_IMAGES)


def measure_round_trip_psnr(codec, image, **target):
    return orderless.psnr(image, codec.decompress(codec.compress(image, **target)))


def measure_total_size(codec, images):
    return sum(len(codec.compress(image, psnr=32)) for image in images)


@pytest.mark.parametrize("target_psnr", [5, 24.5, 31, 38.2, 55, math.inf])
def test_target_psnr_is_met_for_out_of_distribution_images(codec, target_psnr):
    noise = np.random.default_rng(0).integers(0, 256, TEST_IMAGE.shape, np.uint8)
    binary_noise = (noise > 127) * np.uint8(255)
    black = np.zeros_like(TEST_IMAGE)
    white = np.full_like(TEST_IMAGE, 255)
    for image in TEST_IMAGE, noise, binary_noise, black, white:
        assert measure_round_trip_psnr(codec, image, psnr=target_psnr) >= target_psnr


def test_targets_are_met_within_tolerance(codec):
    assert measure_round_trip_psnr(codec, TEST_IMAGE, psnr=33) < 33.15
    for size in 60, 200, 900:
        assert 0.95 * size <= len(codec.compress(TEST_IMAGE, size=size)) <= size
    assert len(codec.compress(TEST_IMAGE, step=30)) < len(codec.compress(TEST_IMAGE, step=20))


def test_large_target_size_yields_the_lossless_size(codec):
    data = codec.compress(TEST_IMAGE, size=10**6)
    np.testing.assert_array_equal(codec.decompress(data), TEST_IMAGE)
    # The two searches may differ by one step index; the finest step would be 50% larger.
    lossless_size = len(codec.compress(TEST_IMAGE, psnr=math.inf))
    assert len(data) == pytest.approx(lossless_size, rel=0.02)


@pytest.mark.parametrize("seed", range(6))
def test_lossless_round_trip_is_exact_for_any_shape(seed):
    rng = np.random.default_rng(seed)
    shape = [(1, 1), (1, 70), (9, 2), (33, 67)][seed % 4]
    *training_images, test_image = rng.integers(0, 256, (3, *shape), np.uint8)
    codec = orderless.ImageCodec(group_size=int(rng.integers(1, 65))).fit(training_images)
    decoded = codec.decompress(codec.compress(test_image, psnr=math.inf))
    np.testing.assert_array_equal(decoded, test_image)


@pytest.mark.parametrize("context", ["groups", "position", "neighbours"])
def test_each_context_reduces_compressed_size(context):
    codec = orderless.ImageCodec(contexts=context).fit(TRAINING_IMAGES)
    baseline_codec = orderless.ImageCodec(contexts=()).fit(TRAINING_IMAGES)
    images = [make_portrait(seed) for seed in range(100, 110)]
    assert measure_total_size(codec, images) < 0.97 * measure_total_size(baseline_codec, images)
    data = codec.compress(TEST_IMAGE, psnr=32)
    codec.set_params(contexts=())  # Decoding depends only on the fitted attributes.
    assert orderless.psnr(TEST_IMAGE, codec.decompress(data)) >= 32


def test_decompress_detects_truncation_bit_flips_and_wrong_model(codec):
    data = codec.compress(TEST_IMAGE, psnr=28)
    truncations = [data[:end] for end in range(len(data))]
    bits = int.from_bytes(data)
    bit_flips = [(bits ^ (1 << index)).to_bytes(len(data)) for index in range(8 * len(data))]
    for corrupt_data in *truncations, *bit_flips, data + b"\0":
        with pytest.raises(orderless.CompressedFileError, match=r"damaged"):
            codec.decompress(corrupt_data)
    other_codec = orderless.ImageCodec().fit(TRAINING_IMAGES[1:])
    with pytest.raises(orderless.CompressedFileError, match="another model"):
        other_codec.decompress(data)


def test_compressed_bytes_are_independent_of_pil_mode(codec):
    expected = codec.compress(TEST_IMAGE, step=20)
    for mode in "RGB", "RGBA", "LA", "P":
        converted_image = Image.fromarray(TEST_IMAGE).convert(mode)
        assert codec.compress(converted_image, step=20) == expected


@pytest.mark.parametrize(
    ("image", "target", "message"),
    [
        (TEST_IMAGE.T, {"psnr": 30}, "it is 45×38, but the codec's images are 38×45"),
        (np.dstack([TEST_IMAGE, TEST_IMAGE, TEST_IMAGE // 2]), {"psnr": 30}, "in colour"),
        (np.dstack([TEST_IMAGE, TEST_IMAGE]), {"psnr": 30}, "transparent"),
        (TEST_IMAGE.astype(np.uint16), {"psnr": 30}, "8-bit"),
        (TEST_IMAGE, {}, "exactly one"),
        (TEST_IMAGE, {"psnr": math.nan}, "psnr must be"),
        (TEST_IMAGE, {"step": 1e9}, "at most 3968"),
        (TEST_IMAGE, {"size": 3}, "at least 7"),
    ],
)
def test_compress_rejects_invalid_image_or_target(codec, image, target, message):
    with pytest.raises(orderless.OrderlessError, match=message):
        codec.compress(image, **target)


def test_fit_reports_images_with_mismatched_shape():
    with pytest.raises(orderless.BadImagesError, match=r"1 image .*\n  images\[0\]: it is 45×38"):
        orderless.ImageCodec().fit([TEST_IMAGE.T, *TRAINING_IMAGES[:3]])


@pytest.mark.parametrize("environment", [{}, {"NUMBA_CPU_NAME": "generic"}])
def test_golden_files_decode_exactly(environment, monkeypatch):
    """The golden files represent users' stored data, so they must never be regenerated."""
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    script = """if True:
        import sys, numpy, orderless, pathlib, PIL.Image
        codec = orderless.load(pathlib.Path(sys.argv[1], "codec.model"))
        for file in pathlib.Path(sys.argv[1]).glob("*.olc"):
            expected = numpy.asarray(PIL.Image.open(file.with_suffix(".png")))
            print(numpy.array_equal(codec.decompress(file.read_bytes()), expected))
    """
    assert run_python(script, GOLDEN_DIRECTORY).stdout.split() == ["True"] * 3


def test_fit_holds_out_one_fold_of_a_large_sample(codec, monkeypatch):
    sample_sizes = []

    def record_sample_size(coefficients, *args):
        sample_sizes.append(len(coefficients))
        return learn_priors(coefficients, *args)

    monkeypatch.setattr(training, "_MAX_EPOCH_PIXELS", 10 * TEST_IMAGE.size)
    monkeypatch.setattr(training, "learn_priors", record_sample_size)
    data = orderless.ImageCodec().fit(TRAINING_IMAGES).compress(TEST_IMAGE, psnr=32)
    assert sorted(sample_sizes) == [30, 40]
    assert len(data) < 1.15 * len(codec.compress(TEST_IMAGE, psnr=32))
