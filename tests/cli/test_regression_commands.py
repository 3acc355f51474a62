import csv
import json

import numpy as np
import pytest
from support import make_gratings, run_cli, write_image

SETTINGS = ("--recipe", "vlad", "--set", "n_words=4")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gratings")
    rows = ["path,grain_size"]
    for index, (image, period) in enumerate(zip(*make_gratings(24, seed=0), strict=True)):
        write_image(directory / f"a&{index}.png", image)
        rows.append(f"a&{index}.png,{period}")
    (directory / "sizes.csv").write_text("\n".join(rows))
    return directory / "sizes.csv"


def test_train_and_predict_a_number(table, tmp_path):
    model_path = tmp_path / "sizes.model"
    output = run_cli("train", table, "--regression", "-o", model_path, *SETTINGS).stdout
    assert "values from 5.03 to 14.35" in output
    assert "mean absolute error" in output
    (image,), (period,) = make_gratings(1, seed=5)
    write_image(tmp_path / "new" / "a.png", image)
    write_image(tmp_path / "new" / "b.png", np.zeros_like(image))
    lines = run_cli("predict", model_path, tmp_path / "new").stdout.splitlines()
    assert lines[0] == "path,value,lower,upper,novel"
    ordinary, blank = csv.DictReader(lines)
    assert float(ordinary["lower"]) < period < float(ordinary["upper"])
    assert (ordinary["novel"], blank["novel"]) == ("false", "true")


def test_evaluate_writes_metrics_report_and_predictions(table, tmp_path):
    report = tmp_path / "report.html"
    predictions = tmp_path / "predictions.csv"
    predictions.write_text(
        "path,true_value,predicted_value,lower,upper,error,fold,group,group_name,recipe,novel\n"
    )
    options = ["--folds", 3, "--json", "--report", report, "--predictions", predictions]
    result = json.loads(run_cli("evaluate", table, "--regression", *options, *SETTINGS).stdout)
    assert result["r2"] > 0.6
    rows = list(csv.DictReader(predictions.read_text().splitlines()))
    errors = [abs(float(row["error"])) for row in rows]
    assert errors == sorted(errors, reverse=True)
    assert np.mean(errors) == pytest.approx(result["mean_absolute_error"])
    page = report.read_text("utf-8")
    assert f"{result['r2']:.3f}" in page
    assert "data:image/png" in page
    assert "a&amp;" in page


def test_numeric_column_needs_an_option(table, tmp_path):
    model_path = tmp_path / "sizes.model"
    message = run_cli("train", table, "-o", model_path, status=1).stderr
    assert "sizes.csv" in message
    assert "give --regression" in message
    assert not model_path.exists()
    output = run_cli("train", table, "-o", model_path, "--no-regression", *SETTINGS).stdout
    assert "classes, learned from 24 images" in output
