"""The contract of every stage with scikit-learn and with the model file."""

import pickle

import numpy as np
import pytest
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils import estimator_checks, get_tags
from support import make_labelled_stripes

import orderless
from orderless.io.model_file.registry import STAGE_FORMATS, get_stage_class

IMAGES, LABELS = make_labelled_stripes(range(4))


def make_coder():
    return orderless.HardCoder(orderless.KMeansVocabulary(12))


@pytest.fixture(scope="module")
def inputs():
    features = orderless.DenseSIFT().transform(IMAGES)
    codes = make_coder().fit_transform(features)
    vectors = orderless.SpatialPyramid().transform(codes)
    maps = orderless.SignificanceMaps(max_pixels=400).fit_transform(IMAGES)
    aligned = [image[:20, :27] for image in IMAGES]
    return {
        "images": IMAGES,
        "features": features,
        "codes": codes,
        "vectors": vectors,
        "maps": maps,
        "aligned": aligned,
    }


STAGES = [
    (orderless.ImageReader(), "images"),
    (orderless.DenseSIFT(12, 9), "images"),
    (orderless.KMeansVocabulary(12), "features"),
    (make_coder(), "features"),
    (orderless.SpatialPyramid(1), "codes"),
    (orderless.IntersectionKernel(), "vectors"),
    (orderless.KernelSVM(), "vectors"),
    (orderless.ImageEncoder(coder=make_coder()), "images"),
    (orderless.recipe("spm", n_words=12), "images"),
    (orderless.RandomSIFT(20), "images"),
    (orderless.KeypointSIFT(20), "images"),
    (orderless.QuickSIFT(20), "images"),
    (orderless.GradientCells(), "images"),
    (orderless.ORB(20), "images"),
    (orderless.EdgePoints(), "images"),
    (orderless.RandomVocabulary(12), "features"),
    (orderless.VocabularyTree(3, 2), "features"),
    (orderless.SparseDictionary(12, n_steps=3), "features"),
    (orderless.SparseRBM(12, n_steps=9), "features"),
    (orderless.SparseAutoencoder(12, n_steps=9), "features"),
    (orderless.TreeCoder(), "features"),
    (orderless.PyramidMatchCoder(), "features"),
    (orderless.LassoCoder(orderless.RandomVocabulary(12)), "features"),
    (orderless.SoftThresholdCoder(orderless.RandomVocabulary(12)), "features"),
    (orderless.NetworkCoder(orderless.SparseRBM(12, n_steps=9)), "features"),
    (orderless.PyramidMatchKernel(), "features"),
    (orderless.WordWeighting("tf-idf", "l2"), "vectors"),
    (orderless.LinearSVM(), "vectors"),
    (orderless.NaiveBayes(), "vectors"),
    (orderless.LeastSquaresSVM(), "vectors"),
    (orderless.SignificanceMaps(), "images"),
    (orderless.CooccurrenceGroups(8, block_groups=20), "maps"),
    (orderless.GroupClassifier(), "maps"),
    (orderless.ImageCodec(), "aligned"),
    (orderless.MultiscaleSIFT(step=8), "images"),
    (orderless.LocalColour(), "images"),
    (orderless.GreyPatches(oriented=True), "images"),
    (orderless.ColourPatches(mirror=True), "images"),
    (orderless.Spots(), "images"),
    (orderless.FilterEnergies(), "images"),
    (orderless.RootSIFT(signed=False, mirror=True), "features"),
    (orderless.PCA(9), "features"),
    (orderless.Positions(), "features"),
    (orderless.GaussianMixture(12), "features"),
    (orderless.FisherCoder(orderless.GaussianMixture(12)), "features"),
    (orderless.VLADCoder(orderless.KMeansVocabulary(12)), "features"),
    (orderless.LLCCoder(orderless.KMeansVocabulary(12)), "features"),
    (orderless.CalibratedRidge(), "vectors"),
    (orderless.AdaptiveEncoder(n_words=2), "images"),
    (orderless.NoveltyDetector(), "vectors"),
    (orderless.RidgeRegressor(), "vectors"),
    (orderless.regression_recipe("spm", n_words=12), "images"),
]


@pytest.fixture(params=STAGES, ids=lambda pair: type(pair[0]).__name__)
def case(request, inputs):
    stage, input_type = request.param
    return clone(stage), inputs[input_type]


def get_output_method(stage):
    if isinstance(stage, orderless.ImageCodec):
        return lambda images: [list(stage.compress(image, step=9)) for image in images]
    if isinstance(stage, orderless.NoveltyDetector):
        return stage.compute_scores
    if is_regressor(stage):
        return stage.predict
    return getattr(stage, "decision_function", None) or getattr(stage, "transform", None)


def get_labels(stage):
    return np.unique(LABELS, return_inverse=True)[1] + 0.5 if is_regressor(stage) else LABELS


def to_lists(item):
    if isinstance(item, orderless.Codes):
        return [item.words.tolist(), item.weights.tolist()]
    item = item.toarray() if issparse(item) else getattr(item, "descriptors", item)
    return np.asarray(item).tolist()


def compute_outputs(stage, items):
    """Return all outputs of a fitted stage, as plain lists."""
    if get_output_method(stage):
        return [to_lists(item) for item in get_output_method(stage)(items)]
    return to_lists(stage.words_)


def test_every_public_stage_is_covered():
    public = (getattr(orderless, name) for name in orderless.__all__)
    stages = {item for item in public if isinstance(item, type) and issubclass(item, BaseEstimator)}
    assert stages == {get_stage_class(name) for name in STAGE_FORMATS if "sklearn" not in name}
    # These two are fitted only by the model or encoder that holds them.
    stages -= {orderless.VocabularySelection, orderless.Channel}
    # These take no class labels, so tests/models/anomaly and tests/models/segmentation check them.
    stages -= {orderless.AnomalyDetector, orderless.ImageSegmenter}
    assert stages == {type(stage) for stage, _ in STAGES}


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_mixin_order,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_set_params,
    ],
)
def test_stage_passes_scikit_learn_checks_that_need_no_matrix(case, check):
    check(type(case[0]).__name__, case[0])


def test_fit_returns_self_and_changes_neither_settings_nor_input(case):
    stage, items = case
    initial_state = pickle.dumps((stage.get_params(), items))
    assert stage.fit(items, get_labels(stage)) is stage
    assert pickle.dumps((stage.get_params(), items)) == initial_state


def test_only_stateless_stages_work_before_fit(case):
    stage, items = case
    if get_output_method(stage) and get_tags(stage).requires_fit:
        with pytest.raises(NotFittedError):
            get_output_method(stage)(items)
    elif get_output_method(stage):
        assert len(get_output_method(stage)(items)) == len(items)


def test_results_depend_on_neither_earlier_fits_nor_thread_count(case):
    stage, items = case
    with orderless.using(threads=1):
        expected = compute_outputs(clone(stage).fit(items, get_labels(stage)), items)
    compute_outputs(stage.fit(items[2:7], get_labels(stage)[2:7]), items)
    with orderless.using(threads=3):
        assert compute_outputs(stage.fit(items, get_labels(stage)), items) == expected


def test_results_do_not_depend_on_the_batch(case):
    stage, items = case
    expected = compute_outputs(stage.fit(items, get_labels(stage)), items)
    if get_output_method(stage):
        assert compute_outputs(stage, items[::-1])[::-1] == expected
        assert compute_outputs(stage, items[5:6]) == expected[5:6]


def test_stage_round_trips_through_pickle_and_the_model_file(case, tmp_path):
    stage, items = case
    expected = compute_outputs(stage.fit(items, get_labels(stage)), items)
    orderless.save(stage, tmp_path / "stage")
    for copy in pickle.loads(pickle.dumps(stage)), orderless.load(tmp_path / "stage"):
        assert compute_outputs(copy, items) == expected


def test_stages_chain_in_a_pipeline(tmp_path):
    stages = (
        orderless.ImageReader(),
        orderless.DenseSIFT(),
        make_coder(),
        orderless.SpatialPyramid(),
    )
    native_pipeline = make_pipeline(*stages, orderless.KernelSVM())
    svc_pipeline = make_pipeline(*stages, orderless.IntersectionKernel(), SVC(kernel="precomputed"))
    for pipeline in native_pipeline, svc_pipeline:
        assert cross_val_score(pipeline, IMAGES, LABELS, cv=2).min() == 1
    orderless.save(native_pipeline.fit(IMAGES, LABELS), tmp_path / "pipeline")
    assert orderless.load(tmp_path / "pipeline").predict(IMAGES).tolist() == LABELS


def test_grid_search_runs_on_worker_processes():
    parameter_name = "encoder__coder__vocabulary__n_words"
    search = GridSearchCV(
        orderless.recipe("spm", levels=0),
        {parameter_name: [1, 12]},
        cv=2,
        n_jobs=2,
        error_score="raise",
    )
    assert search.fit(IMAGES, LABELS).best_params_ == {parameter_name: 12}
