"""Model files and indexes of format 1 keep their contents and their results.

Release 0.1.0 (commit 0a88b13), unmodified, wrote everything in `golden/model_1` and
`golden/index_1` on an x86-64 processor with AVX-512, and computed the expected values after it had
read each file back. The files stand for those that users have stored. Never regenerate or edit
them: if a test fails, fix the reader or its migration. Use only documented names in this module.

Each of the two directories also holds:

- `inputs.npz`: synthetic images and features, for training and for queries.
- `expected.npz`: the results of `compute_outputs` or `compute_search_outputs`, as "case/output".
- `cases.json`: each case's inputs, and its documented parameters and attributes in the form that
  `assert_stored_values` reads.
"""

import hashlib
import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import orderless

MODEL_DIRECTORY = Path(__file__).parent / "golden" / "model_1"
INDEX_DIRECTORY = Path(__file__).parent / "golden" / "index_1"
MODEL_CASES = json.loads((MODEL_DIRECTORY / "cases.json").read_text(encoding="utf-8"))
INDEX_CASES = json.loads((INDEX_DIRECTORY / "cases.json").read_text(encoding="utf-8"))

RELEASED_RECIPES = [
    *("auto", "fisher", "vlad", "llc", "bovw-bayes", "bovw-svm", "pmk", "spm", "spm-weak"),
    *("lspm", "scspm", "groups"),
]
RELEASED_CLASSES = [
    *("DenseSIFT", "MultiscaleSIFT", "LocalColour", "RandomSIFT", "KeypointSIFT", "QuickSIFT"),
    *("ORB", "EdgePoints", "ImageReader", "RootSIFT", "PCA", "Positions"),
    *("KMeansVocabulary", "GaussianMixture", "VocabularyTree", "SparseDictionary", "SparseRBM"),
    *("SparseAutoencoder", "RandomVocabulary", "VocabularySelection"),
    *("HardCoder", "TreeCoder", "PyramidMatchCoder", "SoftThresholdCoder", "LassoCoder"),
    *("NetworkCoder", "LLCCoder", "FisherCoder", "VLADCoder"),
    *("SpatialPyramid", "WordWeighting", "IntersectionKernel", "PyramidMatchKernel"),
    *("KernelSVM", "LinearSVM", "LeastSquaresSVM", "CalibratedRidge", "NaiveBayes"),
    *("SignificanceMaps", "CooccurrenceGroups", "GroupClassifier", "ImageCodec"),
    *("ImageEncoder", "AdaptiveEncoder", "ImageClassifier", "Pipeline", "FrozenEstimator"),
]

# The bound on ‖actual − expected‖ / ‖expected‖. Code for SSE or AVX2 differs by up to 3e-6.
RELATIVE_TOLERANCE = 1e-3

SCORINGS = ["hamming", "binary", "tf", "tf-idf"]
CODEC_MIN_PSNR = 35


@cache
def read_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


def get_arrays(path, prefix):
    """Return copies of the arrays named "prefix/key", by key."""
    return {
        name.removeprefix(f"{prefix}/"): array.copy()
        for name, array in read_arrays(path).items()
        if name.startswith(f"{prefix}/")
    }


def get_inputs(directory, input_type, split):
    """Return a list of images, maps, vectors, `LocalFeatures` or `Codes`."""
    if input_type == "grey_images":
        return [image[..., 1] for image in get_inputs(directory, "colour_images", split)]
    if input_type == "codes":
        features = get_inputs(directory, "float_features", split)
        words = get_inputs(directory, "float_features", "train")[0].descriptors[:4]
        return orderless.HardCoder(words).fit(features).transform(features)
    arrays = get_arrays(directory / "inputs.npz", f"{input_type}/{split}")
    if input_type.endswith("_features"):
        return [
            orderless.LocalFeatures(
                descriptors=descriptors,
                positions=frames[:, :2],
                sizes=frames[:, 2],
                angles=frames[:, 3],
                image_shape=(200, 300),
            )
            for descriptors, frames in zip(arrays["descriptors"], arrays["frames"], strict=True)
        ]
    return list(arrays.values())


def convert_to_array(output):
    """Return an array or a sparse array as it is, and a list of results flattened and joined."""
    if issparse(output):
        return output.toarray()
    if isinstance(output, list):
        return np.concatenate([convert_to_array(item).ravel() for item in output])
    return np.asarray(output)


def compute_outputs(model, case):
    """Return the results of the methods that `case` lists on its test inputs, by name."""
    inputs = get_inputs(MODEL_DIRECTORY, case["input_type"], "test")
    outputs = {}
    for method in case["methods"]:
        match method:
            case "words_":
                outputs[method] = model.words_
            case "transform_to_features":
                features = model.transform(inputs)
                for field in "descriptors", "positions", "sizes", "angles", "mirrored":
                    values = [getattr(item, field) for item in features]
                    if values[0] is not None:
                        outputs[field] = values
            case "transform_descriptors":
                outputs[method] = model.transform(inputs[0].descriptors)
            case "pool_codes":
                outputs[method] = orderless.SpatialPyramid(1).transform(model.transform(inputs))
            case "score_descriptors":
                outputs[method] = model.score_samples(inputs[0].descriptors)
            case "predict_each":
                outputs[method] = [result.score for result in model.predict_each(inputs)]
            case "explain":
                explanation = orderless.explain(model, inputs[0])
                outputs[method] = [explanation.intercept, explanation.heat().sum()]
            case "compress":
                decoded = model.decompress(model.compress(inputs[0], psnr=CODEC_MIN_PSNR))
                outputs[method] = orderless.psnr(decoded, inputs[0]) >= CODEC_MIN_PSNR
            case "decompress":
                outputs[method] = model.decompress((MODEL_DIRECTORY / case["file"]).read_bytes())
            case _:
                outputs[method] = getattr(model, method)(inputs)
    return {name: convert_to_array(output) for name, output in outputs.items()}


def fit_clone(model, case):
    inputs = get_inputs(MODEL_DIRECTORY, case["input_type"], "train")
    return clone(model).fit(inputs, case["labels"])


def compute_digest(array):
    """Return the shape, the dtype's kind and a hash of the values, whatever their byte width."""
    digest = hashlib.sha256(np.asarray(array, "<f8").tobytes()).hexdigest()
    return f"{array.shape} {array.dtype.kind} {digest[:12]}"


def assert_stored_values(actual, expected, path):
    """Compare a value with its JSON description. A dictionary lists an object's attributes."""
    match expected:
        case {"digest": digest}:
            assert compute_digest(actual) == digest, path
        case {"labels": labels, "dtype_kind": dtype_kind}:
            assert (actual.tolist(), actual.dtype.kind) == (labels, dtype_kind), path
        case dict():
            for name, value in expected.items():
                attribute = type(actual).__name__ if name == "class" else getattr(actual, name)
                assert_stored_values(attribute, value, f"{path}.{name}")
        case list():
            assert len(actual) == len(expected), path
            for index, value in enumerate(expected):
                assert_stored_values(actual[index], value, f"{path}[{index}]")
        case _:
            assert actual == expected, path


def assert_outputs_match(outputs, expected_outputs):
    """Floats agree within `RELATIVE_TOLERANCE`; other types are equal."""
    assert outputs.keys() == expected_outputs.keys()
    for name, expected in expected_outputs.items():
        actual = outputs[name]
        assert actual.shape == expected.shape, name
        if expected.dtype.kind == "f":
            error = np.linalg.norm(actual - expected)
            assert error <= RELATIVE_TOLERANCE * np.linalg.norm(expected), name
        else:
            assert actual.tolist() == expected.tolist(), name


def assert_model_matches(model, name):
    case = MODEL_CASES[name]
    assert_stored_values(model, case["parameters"], name)
    assert_stored_values(model, case["attributes"], name)
    if case["fitted"]:
        expected_outputs = get_arrays(MODEL_DIRECTORY / "expected.npz", name)
        assert_outputs_match(compute_outputs(model, case), expected_outputs)
    else:
        with pytest.raises(NotFittedError):
            compute_outputs(model, case)


def load_model(name):
    return orderless.load(MODEL_DIRECTORY / f"{name}.model")


@pytest.mark.parametrize("name", MODEL_CASES)
def test_model_has_its_stored_values_and_outputs(name):
    assert_model_matches(load_model(name), name)


@pytest.mark.parametrize("name", MODEL_CASES)
def test_model_is_unchanged_by_save_and_load(name, tmp_path):
    orderless.save(load_model(name), tmp_path / "copy.model")
    assert_model_matches(orderless.load(tmp_path / "copy.model"), name)


@pytest.mark.parametrize("name", MODEL_CASES)
def test_clone_of_model_can_be_refitted(name):
    """Training amplifies rounding, so only output shapes and predicted labels are compared."""
    case = MODEL_CASES[name]
    model = fit_clone(load_model(name), case)
    assert_stored_values(model, case["parameters"], name)
    # A compressed file opens only with the codec that wrote it.
    methods = [method for method in case["methods"] if method != "decompress"]
    outputs = compute_outputs(model, case | {"methods": methods})
    expected_shapes = dict(case["refitted_shapes"])
    encoder = getattr(model, "encoder_", model)
    if isinstance(encoder, orderless.AdaptiveEncoder) and "transform" in outputs:
        # Its search chooses the length.
        expected_shapes["transform"] = [expected_shapes["transform"][0], encoder.length_]
    assert {key: list(output.shape) for key, output in outputs.items()} == expected_shapes
    if "predict" in outputs:
        predictions = outputs.pop("predict").tolist()
        # None marks an input whose label depends on the processor's rounding, or could.
        for actual, expected in zip(predictions, case["refitted_predictions"], strict=True):
            assert expected is None or actual == expected
    assert all(np.isfinite(output).all() for output in outputs.values())
    assert any(output.any() for output in outputs.values())


@pytest.mark.parametrize("name", ["spm_frozen_vocabulary", "spm_array_vocabulary"])
def test_refitting_keeps_a_fixed_vocabulary(name):
    model = load_model(name)
    refitted = fit_clone(model, MODEL_CASES[name] | {"input_type": "colour_images"})
    np.testing.assert_array_equal(refitted.encoder_.coder_.words_, model.encoder_.coder_.words_)


def test_vocabulary_file_gives_its_words_to_a_recipe():
    model = orderless.recipe("spm", vocabulary=str(MODEL_DIRECTORY / "vocabulary_command.model"))
    case = MODEL_CASES["vocabulary_command"]
    words = fit_clone(model, case).encoder_.coder_.words_
    assert_stored_values(words, case["attributes"]["coder_"]["words_"], "words_")


def test_every_released_recipe_and_class_has_a_model_file():
    assert {path.stem for path in MODEL_DIRECTORY.glob("*.model")} == MODEL_CASES.keys()
    for fitted in True, False:
        recipes = {case["recipe"] for case in MODEL_CASES.values() if case["fitted"] == fitted}
        assert recipes - {None} == set(RELEASED_RECIPES)
    class_names = set()
    for name in MODEL_CASES:
        model = load_model(name)
        # A fitted vocabulary loads frozen, and a selection is fitted only within a model.
        stages = model, getattr(model, "estimator", None), getattr(model, "selection_", None)
        class_names |= {type(stage).__name__ for stage in stages if stage is not None}
    assert class_names == set(RELEASED_CLASSES)


def open_index_copy(name, tmp_path):
    """Opening an index may migrate it, so the golden directory itself is never opened."""
    return orderless.ImageIndex.open(shutil.copytree(INDEX_DIRECTORY / name, tmp_path / name))


def compute_search_outputs(index, case):
    """Return each query's verified matches, and its scores in the order of `case["ids"]`."""
    outputs = {}
    for number, query in enumerate(get_inputs(INDEX_DIRECTORY, case["input_type"], "query")):
        matches = index.search(query)
        outputs[f"{number}/matches"] = [case["ids"].index(match.id) for match in matches]
        for field in "inliers", "score", "transform":
            outputs[f"{number}/{field}"] = [getattr(match, field) for match in matches]
        for scoring in SCORINGS:
            ranking = index.search(query, verify=0, scoring=scoring)
            scores = {match.id: match.score for match in ranking}
            assert scores.keys() <= set(case["ids"])
            outputs[f"{number}/{scoring}"] = [scores.get(id, 0.0) for id in case["ids"]]
    return {name: np.array(output) for name, output in outputs.items()}


def find_best_ids(index, queries):
    return [matches[0].id if matches else None for matches in index.search_each(queries)]


@pytest.mark.parametrize("name", INDEX_CASES)
def test_index_has_its_stored_values_and_search_results(name, tmp_path):
    case = INDEX_CASES[name]
    expected_outputs = get_arrays(INDEX_DIRECTORY / "expected.npz", name)
    for index in open_index_copy(name, tmp_path), orderless.ImageIndex.open(tmp_path / name):
        assert index.ids == case["ids"]
        assert_stored_values(index.vocabulary, case["vocabulary"], name)
        summary = index.summary()
        assert {key: summary[key] for key in case["summary"]} == case["summary"]
        assert case["settings"].items() <= summary["settings"].items()
        outputs = compute_search_outputs(index, case)
        assert_outputs_match(outputs, expected_outputs)


def test_index_gives_its_vocabulary_and_extractor_to_a_new_index(tmp_path):
    source_directory = shutil.copytree(INDEX_DIRECTORY / "young_orb", tmp_path / "source")
    index = orderless.ImageIndex(tmp_path / "new", source_directory)
    case = INDEX_CASES["young_orb"]
    assert_stored_values(index.vocabulary, case["vocabulary"], "vocabulary")
    assert case["settings"].items() <= index.summary()["settings"].items()


@pytest.mark.parametrize("name", INDEX_CASES)
def test_index_accepts_additions_and_removals(name, tmp_path):
    """The additions double a young index, which then learns again from its stored descriptors."""
    case = INDEX_CASES[name]
    index = open_index_copy(name, tmp_path)
    new_inputs = get_inputs(INDEX_DIRECTORY, case["input_type"], "new")
    new_ids = index.add(new_inputs).added
    assert new_ids == case["new_ids"]
    assert index.remove(new_ids[:1]) == 1

    index = orderless.ImageIndex.open(tmp_path / name)
    assert set(index.ids) == {*case["ids"], *new_ids[1:]}
    queries = get_inputs(INDEX_DIRECTORY, case["input_type"], "query")
    assert find_best_ids(index, queries) == case["best_ids"]
    assert find_best_ids(index, new_inputs) == [None, *new_ids[1:]]
    if case["summary"]["frozen"]:
        assert_stored_values(index.vocabulary, case["vocabulary"], name)
    elif case["vocabulary"]:
        assert compute_digest(index.vocabulary.words_) != case["vocabulary"]["words_"]["digest"]
    if case["learner_word_count"]:
        assert len(index.vocabulary.words_) == case["learner_word_count"]
