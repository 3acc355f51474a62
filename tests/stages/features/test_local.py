import numpy as np
import pytest

import orderless
from orderless import BadImagesError, DataError, LocalFeatures


def make_features(label, seed, dimension=5):
    """Return descriptors from two clusters; `label` only selects the cluster of the left half."""
    rng = np.random.default_rng([seed, label])
    feature_count = rng.integers(30, 60)
    positions = rng.uniform(0, (299, 99), size=(feature_count, 2))
    clusters = (positions[:, :1] < 150) == label
    descriptors = rng.normal(loc=4 * clusters - 2, scale=0.3, size=(feature_count, dimension))
    return LocalFeatures(descriptors, positions, image_shape=(100, 300))


def make_dataset(seeds, dimension=5):
    feature_list = [make_features(label, seed, dimension) for seed in seeds for label in (0, 1)]
    return feature_list, [0, 1] * len(seeds)


@pytest.mark.parametrize("dimension", [1, 5, 128, 300])
def test_model_classifies_precomputed_features_of_any_dimension(dimension):
    model = orderless.recipe("spm", n_words=4).fit(*make_dataset(range(5), dimension))
    assert model.score(*make_dataset(range(5, 10), dimension)) == 1


def test_empty_features_encode_to_zero_vector():
    feature_list, labels = make_dataset(range(3))
    empty_features = LocalFeatures(np.empty((0, 5)))
    model = orderless.recipe("spm", n_words=4).fit([*feature_list, empty_features], [*labels, 0])
    assert not model.transform([empty_features]).any()


def test_positions_are_required_only_above_level_zero():
    feature_list = [LocalFeatures(np.full((9, 2), value)) for value in (0, 1)]
    model = orderless.recipe("spm", n_words=2, levels=0).fit(feature_list, [0, 1])
    assert model.score(feature_list, [0, 1]) == 1
    with pytest.raises(DataError, match="levels=0"):
        orderless.recipe("spm", n_words=2).fit(feature_list, [0, 1])


def test_fit_reports_all_invalid_features():
    valid_features = make_features(label=0, seed=0)
    descriptors = np.ones((2, 5))
    invalid_features = [
        LocalFeatures(np.full((2, 5), np.nan)),
        LocalFeatures(descriptors, np.zeros((3, 2)), image_shape=(9, 9)),
        LocalFeatures(descriptors, [[0, 0], [0, 50]], image_shape=(10, 100)),
        LocalFeatures(None),
    ]
    with pytest.raises(BadImagesError) as exception_info:
        orderless.recipe("spm", n_words=2).fit([valid_features, *invalid_features], [0, 1, 0, 1, 0])
    errors = exception_info.value.errors
    expected_causes = ["NaN", "3 positions", "outside", "2-D"]
    for index, (error, cause) in enumerate(zip(errors, expected_causes, strict=True), start=1):
        assert error.name == f"images[{index}]"
        assert cause in error.cause


def test_model_rejects_mismatched_descriptor_dimension(model):
    features = make_features(label=0, seed=0)
    with pytest.raises(DataError, match=r"5 values.*128"):
        model.predict([features])
    longer_features = make_features(label=1, seed=0, dimension=6)
    with pytest.raises(DataError, match="5 values and 6 values"):
        orderless.recipe("spm").fit([features, longer_features], [0, 1])


def test_take_indexes_lists_and_preserves_image_shape():
    features = LocalFeatures([[1], [2], [3]], sizes=[4, 5, 6], image_shape=np.array([7, 8]))
    subset = features.take(np.array([2, 0]))
    assert subset.descriptors.tolist() == [[3], [1]]
    assert subset.sizes.tolist() == [6, 4]
    assert subset.positions is None
    assert subset.image_shape.tolist() == [7, 8]
