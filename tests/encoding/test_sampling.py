import numpy as np

from orderless import LocalFeatures, using
from orderless.encoding.sampling import plan_sample, sample_features


def draw_sample(image_count, sample_sizes, max_images=None):
    """Return the samples, in which each descriptor is (image, row), and the images read."""
    read_images = []

    def extract(image):
        read_images.append(image)
        descriptors = np.column_stack([np.full(500, image), np.arange(500)])
        return [LocalFeatures(descriptors)] * len(sample_sizes)

    plan = plan_sample(image_count, sample_sizes, max_images, np.random.default_rng(0))
    with using(threads=1):
        return sample_features(extract, range(image_count), plan), read_images


def test_sample_reads_few_images_from_the_whole_collection():
    (sample,), read_images = draw_sample(10_000, [4000])
    descriptors = np.concatenate([features.descriptors for features in sample])
    assert len(np.unique(descriptors, axis=0)) == len(descriptors) == 4000
    assert len(read_images) <= 24
    assert np.ptp(descriptors[:, 0]) > 5000
    assert np.ptp(descriptors[:, 1]) > 450


def test_small_collection_gives_more_features_per_image():
    (sample,), _ = draw_sample(4, [1200])
    assert list(map(len, sample)) == [300] * 4


def test_max_images_spreads_the_sample_evenly():
    (sample,), read_images = draw_sample(1000, [600], max_images=100)
    assert list(map(len, sample)) == [6] * 100
    assert len(read_images) == 100


def test_channels_get_their_own_sample_sizes_from_one_pass():
    samples, read_images = draw_sample(1000, [400, 2000])
    assert [sum(map(len, sample)) for sample in samples] == [400, 2000]
    assert len(read_images) == len(set(read_images))
