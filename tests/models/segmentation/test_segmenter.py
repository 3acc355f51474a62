from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import make_scene, make_scribbles
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from support import write_image

import orderless
from orderless.io.images.annotations import read_annotation
from orderless.models.segmentation.window_selection import compute_buffered_scores

IMAGE, CLASS_MAP = make_scene(0)
SCRIBBLES = make_scribbles(CLASS_MAP, values=(7, 2, 200))


def make_blobs(seed):
    rng = np.random.default_rng(seed)
    is_blob = gaussian_filter(rng.normal(size=(200, 230)), 4) > 0.04
    return (100 + 40 * is_blob + rng.normal(0, 12, is_blob.shape)).astype(np.uint8), is_blob


def test_scribbles_label_a_new_image_after_saving(tmp_path):
    model = orderless.ImageSegmenter(n_words=4).fit([IMAGE], [SCRIBBLES])
    assert model.classes_.tolist() == [2, 7, 200]
    image, class_map = make_scene(1)
    labels = model.predict_map(image)
    assert np.mean(model.classes_[labels] == np.take([7, 2, 200], class_map)) > 0.97
    orderless.save(model, tmp_path / "model")
    np.testing.assert_array_equal(orderless.load(tmp_path / "model").predict_map(image), labels)
    with orderless.using(threads=1):
        copy = clone(model).fit([IMAGE], [SCRIBBLES])
    np.testing.assert_array_equal(copy.classifier_.coef_, model.classifier_.coef_)


def test_stored_segmenter_still_labels_its_scene():
    model = orderless.load(Path(__file__).with_name("golden") / "segmenter.model")
    image, class_map = make_scene(1)
    assert np.mean(model.predict_map(image) == class_map) > 0.97


def test_small_objects_get_a_small_window():
    image, is_blob = make_blobs(0)
    model = orderless.ImageSegmenter(n_words=4).fit([image], [is_blob + 1])
    assert model.window_ == 8
    image, is_blob = make_blobs(1)
    assert np.mean(model.predict_map(image) == is_blob) > 0.92


def test_classes_that_differ_in_density_get_a_large_window():
    is_dense = np.indices((400, 400))[1] > 200
    dots = np.random.default_rng(0).random((400, 400)) < np.where(is_dense, 0.006, 0.001)
    model = orderless.ImageSegmenter(n_words=4).fit(
        [gaussian_filter(dots * 5.0, 1)], [is_dense + 1]
    )
    assert model.window_ >= 32


def test_multi_band_images_use_every_band():
    pixels = np.random.default_rng(0).normal(1000, 30, (*IMAGE.shape, 5)).astype(np.uint16)
    pixels[..., 4] = IMAGE
    model = orderless.ImageSegmenter(32, n_words=4).fit([pixels], [make_scribbles(CLASS_MAP)])
    assert np.mean(model.predict_map(pixels) == CLASS_MAP) > 0.9


def test_two_pixels_are_enough_to_train():
    annotation = np.zeros_like(CLASS_MAP)
    annotation[[100, 50], [40, 350]] = 1, 2
    model = orderless.ImageSegmenter(n_words=4).fit([IMAGE], [annotation])
    assert model.trials_.shape == (0, 2)
    assert model.predict_map(IMAGE)[[100, 50], [40, 350]].tolist() == [0, 1]


def test_buffered_scores_equal_those_of_refitted_regressions():
    rng = np.random.default_rng(0)
    vectors = rng.random((30, 12), np.float32)
    y_true = rng.integers(3, size=30)
    is_near = abs(np.subtract.outer(np.arange(30), np.arange(30))) < 4
    scale = np.square(vectors).sum(axis=1).mean()
    columns = np.column_stack([vectors, np.full(30, np.sqrt(scale))]).astype(float)
    test_rows = np.array([0, 11, 28])
    scores = compute_buffered_scores(vectors, y_true, is_near, test_rows)
    for row, row_scores in zip(test_rows, scores, strict=True):
        X = columns[~is_near[row]]
        targets = np.eye(3)[y_true[~is_near[row]]]
        coef = np.linalg.solve(X.T @ X + 0.03 * scale * np.eye(13), X.T @ targets)
        np.testing.assert_allclose(row_scores, columns[row] @ coef, atol=1e-4)


@pytest.mark.parametrize("mode", ["L", "P", "I;16", "RGB", "LA"])
def test_label_files_give_their_values(mode, tmp_path):
    image = Image.fromarray(SCRIBBLES)
    if mode == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    elif mode == "LA":
        image = Image.fromarray(np.dstack([np.where(SCRIBBLES, SCRIBBLES, 255), SCRIBBLES]))
    image.convert(mode).save(tmp_path / "labels.png")
    np.testing.assert_array_equal(read_annotation(tmp_path / "labels.png"), SCRIBBLES)


def write_palette_image(path, labels, palette, **options):
    image = Image.fromarray(labels)
    image.putpalette(palette)
    image.save(path, **options)
    return path


def test_transparent_palette_index_is_unlabelled(tmp_path):
    palette = np.random.default_rng(0).bytes(768)
    path = write_palette_image(tmp_path / "labels.png", SCRIBBLES, palette, transparency=7)
    np.testing.assert_array_equal(read_annotation(path), SCRIBBLES * (SCRIBBLES != 7))


def test_palettes_must_agree_on_the_colours_of_their_classes(tmp_path):
    labels = make_scribbles(CLASS_MAP)
    palettes = {
        "first": "000000 ff0000 00ff00 0000ff 111111",
        "compatible": "ffffff ff0000 00ff00 0000ff 222222",
        "reordered": "000000 00ff00 ff0000 0000ff 111111",
    }
    first, compatible, reordered = (
        write_palette_image(tmp_path / f"{name}.png", labels, bytes.fromhex(palette))
        for name, palette in palettes.items()
    )
    model = orderless.ImageSegmenter(32, n_words=2)
    assert model.fit([IMAGE, IMAGE], [first, compatible]).classes_.tolist() == [1, 2, 3]
    message = r"reordered\.png: palette index 1 is the colour #00ff00, but #ff0000 in .*first\.png"
    with pytest.raises(orderless.DataError, match=message):
        model.fit([IMAGE, IMAGE], [first, reordered])
    with pytest.raises(orderless.DataError, match=message):
        orderless.evaluate_segmenter(model, [IMAGE, IMAGE], [first, reordered], test_indices=[1])


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (SCRIBBLES[:-1], r"labels\.png: it is 410×299, but its image is 410×300"),
        (SCRIBBLES * (SCRIBBLES == 7), "they have 1; if 0 is a class, add 1"),
        (np.dstack([SCRIBBLES, SCRIBBLES, IMAGE]), r"labels\.png: it has RGB colours"),
    ],
)
def test_invalid_annotation_is_refused(annotation, message, tmp_path):
    with pytest.raises(orderless.DataError, match=message):
        orderless.ImageSegmenter().fit([IMAGE], [write_image(tmp_path / "labels.png", annotation)])
