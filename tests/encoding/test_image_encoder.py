from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer

import orderless
from orderless import Channel, DenseSIFT, HardCoder, ImageEncoder, KMeansVocabulary
from orderless.io.images import sources
from orderless.stages.base import StatelessTransformer


class ColumnSelector(StatelessTransformer):
    def transform(self, items):
        return [replace(item, descriptors=item.descriptors[:, :8]) for item in items]


class TopRowColours(DenseSIFT):
    colour = True

    def describe(self, pixels):
        positions = np.zeros((pixels.shape[1], 2), np.float32)
        return orderless.LocalFeatures(pixels[0], positions, image_shape=(1, 1))


def make_coder(word_count):
    return HardCoder(KMeansVocabulary(n_words=word_count))


@pytest.mark.parametrize(
    ("stages", "width"),
    [({"transforms": [ColumnSelector()]}, 8), ({"extractor": TopRowColours()}, 3)],
)
def test_custom_transforms_and_colour_extractors_work(stages, width, training):
    encoder = ImageEncoder(**stages)
    assert encoder.fit_transform(iter(training[0])).shape == (18, 4200)
    assert encoder.coder_.words_.shape == (200, width)


def test_output_of_a_custom_transform_is_validated(training):
    def drop_zero_descriptors(items):
        return [
            replace(item, descriptors=item.descriptors[item.descriptors.any(axis=1)])
            for item in items
        ]

    encoder = ImageEncoder(transforms=[FunctionTransformer(drop_zero_descriptors)])
    encoder.fit(training[0])
    with pytest.raises(orderless.BadImagesError, match="positions"):
        encoder.transform([np.zeros((90, 90))])


def test_channels_equal_weighted_single_channel_encoders(training):
    images = training[0]
    configurations = {
        "sift": {"coder": make_coder(7), "weighting": orderless.WordWeighting("tf-idf", "l2")},
        "edges": {"extractor": orderless.EdgePoints(), "coder": make_coder(5), "n_samples": 900},
    }
    weights = {"sift": 4, "edges": 0.25}
    expected = np.hstack(
        [
            weights[name] ** 0.5 * ImageEncoder(**stages).fit_transform(images)
            for name, stages in configurations.items()
        ]
    )
    encoder = ImageEncoder(
        feature_channels={
            name: Channel(**stages, weight=weights[name]) for name, stages in configurations.items()
        }
    )
    np.testing.assert_array_equal(clone(encoder).fit_transform(images), expected)
    np.testing.assert_array_equal(clone(encoder).fit(images).transform(images), expected)


def test_equal_extractors_run_once(training, monkeypatch):
    channels = {
        name: Channel(DenseSIFT(step=step), coder=make_coder(3))
        for name, step in {"first": 8, "second": 9, "third": 8}.items()
    }
    encoder = ImageEncoder(feature_channels=channels).fit(training[0])
    steps = []
    describe = DenseSIFT.describe

    def record_step(extractor, pixels):
        steps.append(extractor.step)
        return describe(extractor, pixels)

    monkeypatch.setattr(DenseSIFT, "describe", record_step)
    encoder.encode(training[0][0])
    assert steps == [8, 9]


def test_channel_parameters_go_by_name():
    encoder = ImageEncoder(feature_channels={"sift": Channel(transforms=[orderless.PCA()])})
    encoder.set_params(sift__pca__whiten=1, sift__coder=make_coder(3))
    params = clone(encoder).get_params()
    assert (params["sift__pca__whiten"], params["sift__coder__vocabulary__n_words"]) == (1, 3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"feature_channels": {"sift": Channel()}, "coder": HardCoder()}, "not both"),
        ({"feature_channels": [Channel()]}, "dictionary of Channels"),
        ({"feature_channels": {}}, "dictionary of Channels"),
    ],
)
def test_invalid_channels_are_rejected(parameters, message):
    with pytest.raises(orderless.SettingError, match=message):
        ImageEncoder(**parameters).fit(["unread.png"])


@pytest.mark.parametrize("name", ["spm", "auto"])
def test_set_output_gives_data_frames(name, training):
    encoder = orderless.recipe(name, n_words=2).encoder.set_output(transform="pandas")
    for frame in encoder.fit_transform(*training), encoder.transform(training[0]):
        assert isinstance(frame, pd.DataFrame)
        assert frame.columns.tolist() == encoder.get_feature_names_out().tolist()
        np.testing.assert_allclose(frame.iloc[3], encoder.encode(training[0][3]), atol=1e-4)


@pytest.mark.parametrize("name", ["spm", "auto", "groups"])
def test_fit_transform_rejects_unknown_keywords(name, training):
    with pytest.raises(TypeError, match="gruops"):
        orderless.recipe(name).encoder.fit_transform(*training, gruops=range(18))


def test_transform_fills_a_memory_map(model, held_out, tmp_path):
    shape = (len(held_out[0]), model.encoder_.length_)
    out = np.lib.format.open_memmap(tmp_path / "vectors.npy", "w+", np.float32, shape)
    model.encoder_.transform(held_out[0], out=out)
    np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy"), model.transform(held_out[0]))


@pytest.mark.parametrize(
    ("name", "settings", "decode_count"),
    [
        ("spm", {}, 1),
        ("auto", {"colour": 0, "focus": 0, "brightness": False, "detect_copies": False}, 2),
    ],
)
def test_sampled_files_are_not_decoded_again(name, settings, decode_count, photos, monkeypatch):
    images, labels = orderless.read_dataset(photos)
    encoder = orderless.recipe(name, n_words=4, **settings).encoder
    decoded_paths = []
    decode_file = sources.decode_file

    def record_path(path, *arguments, **options):
        decoded_paths.append(str(path))
        return decode_file(path, *arguments, **options)

    monkeypatch.setattr(sources, "decode_file", record_path)
    vectors = encoder.fit_transform(images, labels)
    assert sorted(decoded_paths) == sorted(decode_count * images)
    np.testing.assert_array_equal(vectors, encoder.transform(images))


def test_begin_fit_does_not_change_its_argument(photos):
    images = orderless.find_images(photos)
    ImageEncoder(coder=make_coder(3)).begin_fit(images, None, None)
    assert images == orderless.find_images(photos)
