"""The predictions file, and the data set, copies and settings in the report and the text."""

import csv
import json
import shutil
from functools import partial
from itertools import groupby

import pytest
from support import make_stripes, write_class_directories, write_image

import orderless
from orderless.cli.formatting import format_comparison, format_evaluation
from orderless.io.output_types import PREDICTION_COLUMNS
from orderless.reporting.descriptions import describe_chosen_settings

MODELS = {
    "ridge": orderless.recipe("spm", n_words=12, n_samples=900, levels=0, classifier="ridge"),
    "svm": orderless.recipe("spm", n_words=12, n_samples=900, levels=0),
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """`down/wrong.png` is mislabelled, and `down/copy.png` is a copy of `slanted/0.png`."""
    root = write_class_directories(tmp_path_factory.mktemp("photos"), range(6))
    write_image(root / "down" / "wrong.png", make_stripes("across", 50))
    shutil.copy(root / "slanted" / "0.png", root / "down" / "copy.png")
    images, labels = orderless.read_dataset(root)
    return images, [label.replace("down", "=down") for label in labels]


@pytest.fixture(scope="module")
def results(dataset):
    groups = [f"@{index}" for index in range(20)]
    return orderless.compare(MODELS, *dataset, partial(orderless.folds, dataset[1], 3), groups)


def write_and_read_rows(results, path):
    orderless.write_predictions(results, path)
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def get_file_name(row):
    return "/".join(row["path"].replace("\\", "/").split("/")[-2:])


@pytest.mark.parametrize("name", MODELS)
def test_label_errors_come_first(name, results, tmp_path):
    rows = write_and_read_rows(results[name], tmp_path / "p.csv")
    assert len(rows) == len({row["path"] for row in rows}) == 20
    assert set(map(get_file_name, rows[:2])) == {"down/wrong.png", "down/copy.png"}
    margins = [float(row["margin"]) for row in rows]
    assert margins == sorted(margins)
    assert {bool(row["probability"]) for row in rows} == {name == "ridge"}


def test_rows_have_labels_probabilities_folds_and_groups(results, tmp_path):
    rows = write_and_read_rows(results["ridge"], tmp_path / "p.csv")
    rows_by_name = {get_file_name(row): row for row in rows}
    copy = rows_by_name["down/copy.png"]
    original = rows_by_name["slanted/0.png"]
    assert (copy["true_label"], copy["predicted_label"]) == ("'=down", "slanted")
    assert (copy["fold"], copy["group"]) == (original["fold"], original["group"])
    assert (copy["group_name"], original["group_name"]) == ("'@12", "'@14")
    assert copy["probability"] == original["true_label_probability"]
    assert float(copy["true_label_probability"]) < float(copy["probability"])
    assert {row["fold"] for row in rows} == {"1", "2", "3"}


def test_rows_of_one_image_are_adjacent_over_recipes_and_splits(dataset, tmp_path):
    results = orderless.compare(MODELS, *dataset, orderless.folds(dataset[1], 2) * 2)
    rows = write_and_read_rows(results, tmp_path / "p.csv")
    runs = [(name, [row["recipe"] for row in run]) for name, run in groupby(rows, get_file_name)]
    assert [recipes for _, recipes in runs] == [["ridge", "ridge", "svm", "svm"]] * 20
    assert {name for name, _ in runs[:2]} == {"down/wrong.png", "down/copy.png"}


def test_only_a_predictions_file_is_overwritten(results, dataset, tmp_path):
    path = tmp_path / "p.csv"
    for header in "path,label", ",".join([*PREDICTION_COLUMNS, "notes"]):
        path.write_text(f"{header}\n")
        with pytest.raises(orderless.OrderlessError, match="not a predictions file"):
            orderless.write_predictions(results, path)
        assert path.read_text() == f"{header}\n"
    orderless.write_predictions(results, path, replace=True)
    assert len(write_and_read_rows(results["svm"], path)) == 20
    with pytest.raises(orderless.OrderlessError, match="it is a predictions file"):
        orderless.write_report(results, path)
    with pytest.raises(orderless.OrderlessError, match="one of the inputs"):
        orderless.write_predictions(results, dataset[0][0], replace=True)


def test_report_shows_data_set_copies_and_settings(results, tmp_path):
    path = tmp_path / "report.html"
    orderless.write_report(results, path, dataset_name="<lab>", grouping_description="By <site>.")
    html = path.read_text("utf-8")
    for text in "of &lt;lab&gt;", "By &lt;site&gt;.", "20 in 3 classes", "Found 1 group of copies":
        assert html.count(text) == 1
    assert "<th>precision</th><th>recall</th>" in html
    assert "regularisation" in html
    conflicts = html.partition("Copies with conflicting labels")[2].partition("<h2>")[0]
    assert conflicts.count("<img") == 2
    assert "copy.png" in conflicts


def test_excluded_copies_are_counted_in_text_and_json(dataset, results, tmp_path):
    images, labels = dataset
    test_images = [images[0], make_stripes("down", 60)]
    splits = orderless.given_split(images, test_images)
    result = orderless.evaluate(MODELS["svm"], images + test_images, [*labels, *labels[:2]], splits)
    assert json.loads(json.dumps(result.figures()))["counts"]["excluded_copies"] == 1
    for text in format_evaluation(result), format_comparison({"a": result, "b": result}):
        assert "Excluded 1 training image with a copy in the test set." in text

    mixed_results = {"folds": results["svm"], "test": result}
    with pytest.raises(orderless.DataError, match="same images"):
        orderless.write_predictions(mixed_results, tmp_path / "p.csv")
    orderless.write_report(mixed_results, tmp_path / "report.html")
    assert "22 in 3 classes; 2 were tested" in (tmp_path / "report.html").read_text("utf-8")


def test_each_chosen_setting_of_auto_is_explained(training):
    model = orderless.recipe(n_words=2, layout=0, mirror=True, colour=0, detect_copies=False)
    descriptions = describe_chosen_settings(model.fit(training[0][::3], training[1][::3]))
    assert "ignored" in descriptions["layout=0"]
    assert "the same" in descriptions["mirror=true"]
    assert len(descriptions) == 9
    assert all(descriptions.values())
