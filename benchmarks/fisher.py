"""Compare Fisher coding and mixture fitting with peer libraries. `speed.py` runs these."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import vlfeat
from measuring import THREAD_COUNT, measure_median_seconds, print_table, sample_scene_descriptors
from skimage.feature import fisher_vector
from sklearn.exceptions import ConvergenceWarning
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture

import orderless

WORD_COUNT = 128
DIMENSION = 80


@cache
def sample_reduced_descriptors():
    """Return 220,000 RootSIFT descriptors, reduced by PCA to `DIMENSION` components."""
    features = orderless.LocalFeatures(sample_scene_descriptors(220_000))
    root_features = orderless.RootSIFT().transform([features])
    pca = orderless.PCA(n_components=DIMENSION, whiten=0, unit_length=False)
    return pca.fit_transform(root_features)[0].descriptors


def fit_sklearn_mixture(points, init_params="kmeans"):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return GaussianMixture(
            n_components=WORD_COUNT,
            covariance_type="diag",
            max_iter=10,
            tol=0,
            init_params=init_params,
            random_state=0,
        ).fit(points)


def fit_orderless_mixture(points, **settings):
    return orderless.GaussianMixture(n_words=WORD_COUNT, **settings).fit(points)


def compare_mixture_fitting():
    train_points = sample_reduced_descriptors()[:100_000]
    test_points = sample_reduced_descriptors()[200_000:]
    fit_functions = {
        "scikit-learn, 10 steps from k-means": partial(fit_sklearn_mixture, train_points),
        "scikit-learn, 10 steps from random descriptors": partial(
            fit_sklearn_mixture, train_points, init_params="random_from_data"
        ),
        "orderless, 14 steps (the default)": partial(fit_orderless_mixture, train_points),
        "orderless, 24 steps": partial(fit_orderless_mixture, train_points, n_steps=24),
    }
    durations = measure_median_seconds(*fit_functions.values(), repeat_count=3)

    def generate_rows():
        for (name, fit_mixture), seconds in zip(fit_functions.items(), durations, strict=True):
            mixture = fit_mixture()
            train_score = mixture.score(train_points)
            test_score = mixture.score(test_points)
            yield name, f"{seconds:.2f} s", f"{train_score:.2f}", f"{test_score:.2f}"

    header = "learner", "time", "log-likelihood", "held out"
    print_table("Gaussian mixture", header, generate_rows())


def compare_fisher_coding():
    points = sample_reduced_descriptors()[:200_000]
    features = orderless.LocalFeatures(points)
    mixture = fit_orderless_mixture(points[:50_000])
    # scikit-image requires a fitted scikit-learn mixture, so overwrite the parameters of one.
    sklearn_mixture = fit_sklearn_mixture(points[:2000])
    sklearn_mixture.weights_ = mixture.weights_.astype(np.float32)
    sklearn_mixture.means_ = mixture.words_
    sklearn_mixture.covariances_ = mixture.variances_.astype(np.float32)
    sklearn_mixture.precisions_cholesky_ = sklearn_mixture.covariances_**-0.5
    vlfeat_vector = vlfeat.compute_fisher_vector(points, mixture)
    expected_vector = vlfeat_vector.reshape(2, WORD_COUNT, DIMENSION).swapaxes(0, 1).ravel()

    def encode_with_threaded_vlfeat():
        with ThreadPoolExecutor(THREAD_COUNT) as pool:
            chunks = np.split(points, THREAD_COUNT)
            list(pool.map(partial(vlfeat.compute_fisher_vector, mixture=mixture), chunks))

    def encode_with_orderless(coder):
        return orderless.SpatialPyramid(levels=0).pool(coder.code(features))

    def generate_rows():
        for cutoff in 0.01, 1e-6:
            coder = orderless.FisherCoder(FrozenEstimator(mixture), word_norm=0, cutoff=cutoff)
            coder.fit(points[:9])
            skimage_seconds, *vlfeat_durations, orderless_seconds = measure_median_seconds(
                partial(fisher_vector, points, sklearn_mixture, improved=True),
                partial(vlfeat.compute_fisher_vector, points, mixture),
                encode_with_threaded_vlfeat,
                partial(encode_with_orderless, coder),
            )
            vlfeat_seconds = min(vlfeat_durations)
            yield (
                cutoff,
                f"{skimage_seconds:.3f} s",
                f"{vlfeat_seconds:.3f} s",
                f"{orderless_seconds:.3f} s",
                f"{min(skimage_seconds, vlfeat_seconds) / orderless_seconds:.1f}×",
                f"{encode_with_orderless(coder) @ expected_vector:.4f}",
            )

    header = "cutoff", "scikit-image", "VLFeat", "orderless", "ratio", "cosine to VLFeat's"
    print_table("Fisher coding", header, generate_rows())
