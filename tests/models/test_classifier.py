from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support import DATA, make_stripes, needs_data, posix_only, run_python, write_image

import orderless
from orderless import BadImagesError, DataError


def test_paths_arrays_and_pil_images_agree(model, held_out, tmp_path):
    images, labels = held_out
    paths = [write_image(tmp_path / f"{index}.png", image) for index, image in enumerate(images)]
    assert model.predict(iter(paths)).tolist() == labels
    for inputs in map(str, paths), map(Image.fromarray, images):
        np.testing.assert_array_equal(model.transform(inputs), model.transform(images))


def test_degenerate_images_give_finite_vectors_in_order(model):
    degenerate_images = [
        np.zeros((50, 50)),
        np.ones((1, 1)),
        np.eye(5),
        np.ones((1, 3000)),
        np.eye(9, dtype=bool),
    ]
    vectors = model.transform([*degenerate_images, make_stripes("down", 9)])
    np.testing.assert_allclose(vectors.sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_array_equal(vectors[0], vectors[1])
    np.testing.assert_array_equal(vectors[-1:], model.transform([make_stripes("down", 9)]))


def test_tiny_real_images_are_classified_well():
    digits = load_digits()
    model = orderless.recipe("spm").fit(digits.images[:500], digits.target[:500])
    assert model.score(digits.images[1200:], digits.target[1200:]) > 0.92


@needs_data
def test_spm_reaches_its_published_accuracy_on_15_scenes():
    train, test = (orderless.read_dataset(DATA / "scenes15" / part) for part in ("train", "test"))
    assert orderless.recipe("spm").fit(*train).score(*test) > 0.79


def test_one_error_names_all_bad_images(model, training, tmp_path):
    images, labels = training
    bad_images = [tmp_path / "gone.png", np.full((9, 9), np.nan)]
    fit_model = partial(orderless.recipe().fit, labels=[*labels, "a", "b"])
    for call in fit_model, model.predict:
        with pytest.raises(BadImagesError) as error_info:
            call(images + bad_images)
        assert [error.name for error in error_info.value.errors] == [
            str(bad_images[0]),
            "images[19]",
        ]
    first, second = model.predict_each([bad_images[0], images[0]])
    assert (first.name, second.label) == (str(bad_images[0]), labels[0])


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["a", "a"], "two classes"),
        (["a"], "2 labels"),
        ([1, np.nan], "NaN"),
        (["a", None], "missing"),
        (["a", np.nan], "missing"),
    ],
)
def test_bad_labels_are_refused_before_any_image_is_read(labels, cause):
    with pytest.raises(DataError, match=cause):
        orderless.recipe().fit(["no.png", "nor.png"], labels)


@pytest.mark.parametrize(
    "image", ["a.png", np.ones((40, 50)), np.ones((40, 50, 3)), Image.new("L", (9, 9))]
)
def test_single_image_is_rejected_in_place_of_a_list(image, model):
    with pytest.raises(DataError, match=r"\[(image|array)\]"):
        model.predict(image)


def test_binary_prediction_has_the_score_of_the_predicted_class(training):
    images, labels = (items[:12] for items in training)
    model = orderless.recipe("spm", n_words=10).fit(images, labels)
    predictions = list(model.predict_each(images))
    assert [prediction.label for prediction in predictions] == labels
    assert [prediction.score for prediction in predictions] == abs(
        model.decision_function(images)
    ).tolist()


def test_concurrent_calls_give_equal_results(model, training, held_out):
    def compute_decisions(job_index):
        fitted = orderless.recipe("spm", n_words=70).fit(*training) if job_index % 2 else model
        return fitted.decision_function(held_out[0])

    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(compute_decisions, range(12)):
            np.testing.assert_array_equal(result, model.decision_function(held_out[0]))


@posix_only
def test_fork_is_safe_while_another_thread_trains(photos):
    code = """
import multiprocessing, sys, threading, orderless
images, labels = orderless.read_dataset(sys.argv[1])
def compute_score(_):
    return orderless.recipe("spm", n_words=70).fit(images, labels).score(images, labels)
compute_score(0)
thread = threading.Thread(target=lambda: [compute_score(0) for _ in range(20)])
thread.start()
with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
    print(pool.map(compute_score, range(6), chunksize=1))
thread.join()
"""
    assert run_python(code, photos).stdout.strip() == str([1.0] * 6)


def test_importing_the_commands_does_not_import_numpy():
    code = "import sys, orderless.cli.commands; print({'numpy', 'numba'} & set(sys.modules))"
    assert run_python(code).stdout.strip() == "set()"


@pytest.mark.parametrize(
    ("name", "count", "cause"),
    [("spm", 20_001, "kernel SVM"), ("lspm", 3000, "GB")],
)
def test_oversized_training_set_is_rejected_before_encoding(
    name, count, cause, training, monkeypatch
):
    monkeypatch.setattr(orderless.ImageEncoder, "finish_fit", None)
    monkeypatch.setattr("os.sysconf", lambda _: 4096)
    model = orderless.recipe(name, n_words=32, n_samples=400, levels=3)
    with pytest.raises(orderless.DataError, match=f"{cause}.* auto"):
        model.fit([training[0][0]] * count, np.arange(count) % 2)
