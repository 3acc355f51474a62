import csv
import json
import re
import shlex

import numpy as np
import pytest
from parts import DEFECT_WINDOW, QUICK_SETTINGS, SHAPE, add_spot, make_part
from support import ROOT, run_cli, run_python, write_image
from typer import BadParameter

import orderless
from orderless.cli.evaluate import evaluate_recipes
from orderless.evaluation.dataset import check_class_count
from orderless.evaluation.defect_datasets import (
    find_good_classes,
    find_ground_truth,
    read_good_dataset,
)

QUICK_OPTIONS = [*("--set", f"{name}={value}") for name, value in QUICK_SETTINGS.items()]
DEFECT_CLASS = "<b>spot"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("defects") / "bottle"
    mask = np.zeros(SHAPE, np.uint8)
    mask[DEFECT_WINDOW] = 255
    for seed in range(10):
        write_image(root / "train" / "good" / f"{seed:03}.png", make_part(seed))
    for seed in range(3):
        write_image(root / "test" / "good" / f"{seed:03}.jpg", make_part(100 + seed), quality=100)
        for label in DEFECT_CLASS, "broken_small":
            write_image(
                root / "test" / label / f"{seed:03}.jpg",
                add_spot(make_part(200 + seed)),
                quality=100,
            )
            write_image(root / "ground_truth" / label / f"{seed:03}_mask.png", mask)
    write_image(root / "test" / "good" / "copy.png", make_part(0))
    return root


def test_train_and_predict(root, tmp_path):
    model_path = tmp_path / "model"
    options = "--recipe", "anomaly", "--set", "false_alarm_rate=0.01", *QUICK_OPTIONS
    output = run_cli("train", root / "train" / "good", "-o", model_path, *options).stdout
    assert "layout=aligned" in output
    assert "false-alarm rate of 1%, from 10 held-out" in output
    process = run_cli("predict", model_path, root / "test", tmp_path / "missing.png", status=1)
    assert "missing.png" in process.stderr
    rows = list(csv.DictReader(process.stdout.splitlines()))
    assert [row["label"] for row in rows] == ["anomalous"] * 6 + ["normal"] * 4
    assert [float(row["score"]) > 0 for row in rows] == [True] * 6 + [False] * 4


def test_evaluate_excludes_training_images_and_writes_its_outputs(root, tmp_path):
    outputs = "--report", tmp_path / "report.html", "--predictions", tmp_path / "predictions.csv"
    options = "--recipe", "anomaly", "--json", *outputs, *QUICK_OPTIONS
    process = run_cli("evaluate", root / "train", "--test", root / "test", *options)
    assert "Excluded 1 training image(s)" in process.stderr
    metrics = json.loads(process.stdout)
    assert metrics["image_auroc"] == metrics["detection_rate"] == 1
    assert 0.95 < metrics["pixel_auroc"] < 1
    assert metrics["classes"]["good"]["images"] == 4
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;spot" in page
    assert DEFECT_CLASS not in page
    assert len((tmp_path / "predictions.csv").read_text().splitlines()) == 11


def test_guide_samples_run(root):
    page = (ROOT / "docs" / "defects.md").read_text("utf-8")
    commands = re.findall(r"^orderless ([^#>\n]*)", page, re.MULTILINE)
    lines = ["from orderless.cli.commands import app"]
    for arguments in map(shlex.split, commands):
        arguments += QUICK_OPTIONS if "--recipe" in arguments else []
        lines.append(f"assert not app({arguments}, standalone_mode=False)")
    (sample,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    lines.append(sample.replace('recipe("anomaly"', f'recipe("anomaly", **{QUICK_SETTINGS}'))
    output = run_python("\n".join(lines), cwd=root.parent).stdout
    for expected in "the image is anomalous", "pixel AUROC", "AnomalyDetector", "(128, 144)":
        assert expected in output


@pytest.mark.parametrize(
    "options",
    [
        {"fold_count": 2, "recipe_names": ["anomaly"]},
        {"test_source": ROOT, "recipe_names": ["anomaly", "spm"]},
    ],
)
def test_other_protocols_are_refused(root, options):
    with pytest.raises(BadParameter, match="recipe anomaly needs --test"):
        evaluate_recipes(root / "train", **options)


def test_training_set_with_defect_classes_is_refused(root):
    with pytest.raises(orderless.DataError, match=r"good images alone.*'broken_small'"):
        read_good_dataset(root / "test")


def test_single_class_error_names_the_recipe(root):
    with pytest.raises(orderless.DataError, match="use --recipe anomaly"):
        check_class_count(orderless.Dataset.from_source(root / "train"), root / "train")


def test_test_set_needs_a_good_class(root):
    with pytest.raises(orderless.DataError, match="needs a class of good images"):
        find_good_classes(orderless.Dataset.from_source(root / "ground_truth").labels)


def test_missing_and_mismatched_ground_truth_is_reported(root, tmp_path, caplog):
    for seed in range(2):
        write_image(tmp_path / "test" / "spot" / f"{seed}.png", add_spot(make_part(seed)))
    write_image(tmp_path / "ground_truth" / "spot" / "0.png", np.ones((5, 7), np.uint8))
    test_set = orderless.Dataset.from_source(tmp_path / "test")
    masks = find_ground_truth(test_set, ["good"])
    assert masks == [tmp_path / "ground_truth" / "spot" / "0.png", None]
    assert "1_mask.png is missing" in caplog.text
    model = orderless.recipe("anomaly", **QUICK_SETTINGS).fit(map(make_part, range(4)))
    with pytest.raises(orderless.BadImagesError, match=r"spot.0\.png: its ground truth .* is 7×5"):
        orderless.evaluate_defects(
            model, test_set.images, test_set.labels, good_classes=(), ground_truth=masks
        )
