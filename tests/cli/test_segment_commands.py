import json
from pathlib import Path

import numpy as np
from PIL import Image
from scenes import CLASSES, make_scene, make_scribbles, train_tile_model
from support import run_cli, write_image

import orderless


def test_segment_writes_the_map_and_prints_the_areas(tmp_path):
    image, expected = make_scene(5)
    write_image(tmp_path / "scene.png", image)
    write_image(tmp_path / "mask.png", np.indices(image.shape)[0] >= 30)
    orderless.save(train_tile_model(), tmp_path / "model")
    arguments = "segment", "model", "scene.png", "--masks", "mask.png"
    output = run_cli(*arguments, "-o", "classes.png", cwd=tmp_path).stdout
    with Image.open(tmp_path / "classes.png") as png:
        class_map = np.asarray(png)[30:]
    assert np.mean(class_map == expected[30:]) > 0.97
    for index, label in enumerate(CLASSES):
        assert f"{index}  {np.mean(class_map == index):6.1%}  {label}" in output
    assert "exclude 10.0% of the image" in output
    process = run_cli(*arguments, "-o", "model", "--replace", cwd=tmp_path, status=2)
    assert "must end in .png" in process.stderr


def test_annotations_train_and_evaluate_a_segmenter(tmp_path):
    for seed in range(3):
        image, class_map = make_scene(seed, (150, 200 + 20 * seed))
        write_image(tmp_path / "images" / f"{seed}.png", image)
        if seed:
            write_image(tmp_path / "images" / "labels" / f"{seed}.png", make_scribbles(class_map))
    arguments = "images", "--annotations", "images/labels", "--set", "n_words=2"
    process = run_cli("train", *arguments, "-o", "model", cwd=tmp_path)
    assert "3 classes, learned from 2 images" in process.stdout
    assert "Skipped 1 image without annotation" in process.stderr
    process = run_cli("segment", "model", "images/2.png", "-o", "map.tif", "--json", cwd=tmp_path)
    fractions = list(json.loads(process.stdout)["fractions"].values())
    np.testing.assert_allclose(fractions, np.bincount(class_map.flat) / class_map.size, atol=0.03)

    options = "--folds", "2", "--set", "detect_copies=false", "--json"
    record = json.loads(run_cli("evaluate", *arguments, *options, cwd=tmp_path).stdout)
    assert record["pixels"] == 3 * (220 + 240)
    assert 0.8 < record["mean_iou"] <= record["pixel_accuracy"]
    process = run_cli("train", *arguments, "-o", "x", "--recipe", "spm", cwd=tmp_path, status=2)
    assert "--recipe cannot be combined with --annotations" in process.stderr


def test_skip_bad_drops_bad_images_and_bad_annotations(tmp_path):
    for seed in range(4):
        image, class_map = make_scene(seed, (150, 200))
        write_image(tmp_path / "images" / f"{seed}.png", image)
        annotation = make_scribbles(class_map)
        write_image(tmp_path / "labels" / f"{seed}.png", annotation if seed else annotation[1:])
    (tmp_path / "images" / "2.png").write_bytes(b"truncated")
    arguments = "images", "--annotations", "labels", "--set", "n_words=2", "--skip-bad", "--json"
    process = run_cli("train", *arguments, "-o", "model", cwd=tmp_path)
    assert json.loads(process.stdout)["images"] == 2
    assert "0.png: it is 200×149" in process.stderr
    assert "2.png" in process.stderr
    options = "--folds", "2", "--set", "detect_copies=false"
    assert json.loads(run_cli("evaluate", *arguments, *options, cwd=tmp_path).stdout)["images"] == 2


def test_segment_names_the_type_of_an_unsuitable_model(tmp_path):
    write_image(tmp_path / "scene.png", make_scene(5)[0])
    model_path = Path(__file__).parents[1] / "models" / "golden" / "regressor.model"
    process = run_cli("segment", model_path, "scene.png", "-o", "map.png", cwd=tmp_path, status=1)
    assert "it contains an ImageRegressor, but a classifier is needed" in process.stderr
