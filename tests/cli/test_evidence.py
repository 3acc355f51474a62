"""Probabilities, groups, comparisons, the report and `explain`, as real processes."""

import csv
import json
import os
import re
import shutil

import pytest
from PIL import Image
from support import make_stripes, run_cli, run_process, write_image

LABELS_BY_DIRECTORY = {"across": "<b>&", "down": "Größe", "slanted": "=1"}
SMALL_VOCABULARY = "--set=n_words=4"
DOM_PROBE = """<script>onload = () => document.title = JSON.stringify([
    [...document.querySelectorAll(".matrix tbody th")].map(cell => encodeURI(cell.textContent)),
    [...document.images].every(image => image.naturalWidth > 0)])</script>"""


@pytest.fixture
def label_table(photos):
    """Return a CSV file whose labels need escaping, with two groups."""
    rows = [
        (path.relative_to(photos), LABELS_BY_DIRECTORY[path.parent.name], int(path.stem) // 2)
        for path in sorted(photos.glob("*/*"))
    ]
    table_path = photos / "labels.csv"
    with table_path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("path", "label", "group"), *rows])
    return table_path


def render_dom(browser, page_path, profile_directory):
    """Return the DOM of a local page after headless Chromium has loaded it."""
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-sync",
        "--disable-component-update",
        "--dump-dom",
        f"--user-data-dir={profile_directory}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    return run_process(browser, *flags, page_path.as_uri()).stdout


def test_predict_ranks_labels_and_explain_gives_same_score(label_table, tmp_path):
    model_path = tmp_path / "m"
    query_path = write_image(tmp_path / "query.png", make_stripes("down", 50))
    assert "layout=" in run_cli("train", label_table, "-o", model_path, SMALL_VOCABULARY).stdout
    prediction = json.loads(run_cli("predict", model_path, query_path, "--top", 9, "--json").stdout)
    probabilities = [candidate["probability"] for candidate in prediction["top"]]
    assert (prediction["label"], prediction["probability"]) == ("Größe", max(probabilities))
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1, abs=1e-5)
    process = run_cli("predict", model_path, query_path, "--top", 2)
    (row,) = csv.DictReader(process.stdout.splitlines())
    assert float(row["probability_2"]) == probabilities[1]

    plot_path = tmp_path / "explanation.png"
    process = run_cli("explain", model_path, query_path, "-o", plot_path, "--json")
    assert json.loads(process.stdout)["score"] == pytest.approx(prediction["score"], abs=1e-5)
    with Image.open(plot_path) as plot:
        assert plot.width > plot.height > 100
    process = run_cli("explain", model_path, query_path, "-o", query_path, status=1)
    assert "one of the inputs" in process.stderr


def test_folds_respect_groups_and_identical_images(label_table, photos):
    assert "there are 2" in run_cli("evaluate", label_table, "--folds", 3, status=1).stderr
    for seed in 1, 2, 3:
        shutil.copy(photos / "down" / "0.png", photos / "down" / f"{seed}.png")
    assert "['down'], because copies" in run_cli("evaluate", photos, "--folds=2", status=1).stderr


def test_comparison_report_is_escaped_and_self_contained(label_table, photos, tmp_path):
    write_image(photos / "down" / "0.png", make_stripes("across", 77))
    report_path = tmp_path / "report.html"
    options = ["--folds=2", "--recipe=auto", "--recipe=spm", SMALL_VOCABULARY]
    options.append("--set=detect_copies=false")  # Two gratings can be crops of each other.
    lines = run_cli("evaluate", label_table, *options, "--report", report_path).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["recipe", "auto", "spm"]
    html = report_path.read_text("utf-8")
    assert "<b>&<" not in html
    assert "down/0.png" in html.replace("\\", "/")
    assert set(re.findall(r'(?:src|href)="(.{5})', html)) == {"data:"}

    if not (browser := shutil.which("chromium")):
        pytest.skip("the remaining assertions need Chromium")
    report_path.write_text(html + DOM_PROBE, "utf-8")
    dom = render_dom(browser, report_path, tmp_path / "profile")
    title = re.search("<title>(.*?)</title>", dom)[1].replace("&amp;", "&")
    row_labels, are_images_loaded = json.loads(title)
    assert row_labels == ["%3Cb%3E&", "=1", "Gr%C3%B6%C3%9Fe"] * 2
    assert are_images_loaded is True


def test_binary_comparison_includes_equal_error_rate(photos, tmp_path):
    report_path = tmp_path / "report.html"
    shutil.rmtree(min(photos.iterdir()))
    options = ["--folds=2", "--recipe=spm", "--recipe=bovw-bayes", SMALL_VOCABULARY]
    process = run_cli("evaluate", photos, *options, "--report", report_path)
    assert "equal-error rate" in process.stdout
    assert "<th>equal-error rate</th>" in report_path.read_text("utf-8")
    process = run_cli("evaluate", photos, *options, "--report", tmp_path / "a.png", status=2)
    assert "name of an image" in process.stderr
    outputs = ["--report", report_path, "--predictions", report_path]
    assert "different files" in run_cli("evaluate", photos, *options, *outputs, status=2).stderr
