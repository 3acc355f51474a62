from dataclasses import replace

import numpy as np
import pytest
from sklearn import decomposition
from sklearn.preprocessing import FunctionTransformer
from support import make_stripes

import orderless
from orderless.stages.features.transforms import apply_transforms

IMAGE = make_stripes("slanted", 0, (57, 81))


@pytest.mark.parametrize("dimension", [3, 21, 128])
def test_root_sift_matches_formula(dimension):
    descriptors = np.random.default_rng(0).normal(loc=0.5, size=(11, dimension))
    fractions = abs(descriptors) / abs(descriptors).sum(axis=1, keepdims=True)
    norms = np.linalg.norm(descriptors, axis=1, keepdims=True)
    expected = np.sign(descriptors) * np.sqrt(fractions) * norms
    (actual,) = orderless.RootSIFT().transform([orderless.LocalFeatures(descriptors)])
    np.testing.assert_allclose(actual.descriptors, expected, rtol=1e-4)


def test_unsigned_descriptors_are_invariant_to_contrast_inversion():
    feature_list = orderless.DenseSIFT().transform([IMAGE, 255 - IMAGE])
    original, inverted = orderless.RootSIFT(signed=False).transform(feature_list)
    np.testing.assert_allclose(original.descriptors, inverted.descriptors, atol=0.06)


def test_pca_matches_scikit_learn_up_to_scale():
    rng = np.random.default_rng(1)
    descriptors = rng.normal(loc=3, scale=np.linspace(1, 4, 37), size=(900, 37))
    expected = decomposition.PCA(n_components=20).fit_transform(descriptors)
    expected /= np.sqrt(expected.var(axis=0).sum())

    def apply_pca(**params):
        pca = orderless.PCA(n_components=20, **params)
        return pca.fit_transform([orderless.LocalFeatures(descriptors)])[0].descriptors

    projected = apply_pca(whiten=0, unit_length=False)
    np.testing.assert_allclose(abs(projected), abs(expected), atol=1e-4)
    whitened = apply_pca(whiten=1, unit_length=False)
    np.testing.assert_allclose(whitened.var(axis=0), 1 / 20, rtol=0.02)
    np.testing.assert_allclose(np.linalg.norm(apply_pca(), axis=1), 1, rtol=1e-4)


def test_positions_appends_scaled_coordinates():
    features = orderless.LocalFeatures([[7.0]], positions=[[59.5, 4.5]], image_shape=(20, 80))
    (transformed,) = orderless.Positions(weight=4).transform([features])
    assert transformed.descriptors.tolist() == [[7, 1, -1]]


def negate_descriptors(feature_list):
    return [replace(features, descriptors=-features.descriptors) for features in feature_list]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (0, 2, 3, 1)])
def test_fused_transforms_match_sequential_transforms(order):
    available_transforms = [
        orderless.RootSIFT(signed=False, mirror=True),
        orderless.PCA(n_components=30),
        orderless.Positions(),
        FunctionTransformer(negate_descriptors),
    ]
    transforms = [available_transforms[index] for index in order]
    features = orderless.MultiscaleSIFT().extract(IMAGE)
    expected = features
    for transform in transforms:
        (expected,) = transform.fit_transform([expected])
    actual = apply_transforms(transforms, features)
    np.testing.assert_allclose(actual.descriptors, expected.descriptors, atol=1e-5)
