"""The commands `search`, `pairs` and `duplicates`, as real processes."""

import csv
import json
from functools import partial

import numpy as np
from support import run_cli, write_image
from views import make_textured_image, render_forest_view


def parse_json_lines(process):
    return list(map(json.loads, process.stdout.splitlines()))


def test_search_finds_added_images_until_removed(tmp_path):
    run_command = partial(run_cli, cwd=tmp_path)
    pixels_by_name = {
        "=1+1.png": make_textured_image(0),
        "Größe <b>&.png": make_textured_image(1),
        "blank.png": np.zeros((9, 9), np.uint8),
    }
    names = list(pixels_by_name)
    for name, pixels in pixels_by_name.items():
        write_image(tmp_path / name, pixels)
    for seed in 0, 1, 5:
        write_image(tmp_path / "queries" / f"{seed}.jpg", np.rot90(make_textured_image(seed)))
    (tmp_path / "bad.jpg").write_text("no image")
    assert "no index here" in run_command("search", "index", "queries", status=1).stderr
    process = run_command("index", "add", "index", *names, "bad.jpg", status=1)
    assert process.stdout == "index: 3 added, 0 unchanged, 3 in all.\n"
    assert "error: bad.jpg: not a JPEG" in process.stderr
    assert "finds them: blank.png" in process.stderr

    process = run_command("search", "index", "queries", "bad.jpg", "--report", "r.html", status=1)
    assert [row[:3] for row in csv.reader(process.stdout.splitlines())] == [
        ["query", "result", "id"],
        ["queries/0.jpg", "match", "'=1+1.png"],
        ["queries/1.jpg", "match", names[1]],
        ["queries/5.jpg", "no match", ""],
    ]
    html = (tmp_path / "r.html").read_text("utf-8")
    assert html.count("data:image/jpeg") == 3
    assert html.count("Größe &lt;b&gt;&amp;.png") == 1

    (removal,) = parse_json_lines(run_command("index", "remove", "index", names[0], "--json"))
    assert removal["images"] == 2
    process = run_command("search", "index", "queries", "--keep-unverified", "--json")
    matches_by_query = [
        [(match["id"], match["inliers"] > 0) for match in record["matches"]]
        for record in parse_json_lines(process)
    ]
    assert matches_by_query == [[(names[1], is_verified)] for is_verified in (False, True, False)]
    (summary,) = parse_json_lines(run_command("info", "index", "--json"))
    assert summary["featureless"] == ["blank.png"]


def test_pairs_lists_overlapping_images_and_duplicates_lists_copies(tmp_path):
    directory = tmp_path / "views"
    output = tmp_path / "pairs.txt"
    for name, rotation in ("a/1.png", 0.1), ("b/2.png", 0.13), ("3.png", 0.6):
        write_image(directory / name, render_forest_view(rotation))
    (record,) = parse_json_lines(run_cli("pairs", directory, "-o", output, "--json"))
    assert output.read_text() == "a/1.png b/2.png\n"
    assert record["isolated"] == ["3.png"]

    copy_path = write_image(directory / "b" / "a copy.jpg", render_forest_view(0.1)[20:, ::-1])
    assert "a copy.jpg: a pair list" in run_cli("pairs", directory, "-o", output, status=1).stderr
    process = run_cli("duplicates", directory, directory / "b", "--json", "--set=assignments=4")
    assert "among 4 images" in process.stderr
    expected_paths = [str(directory / "a" / "1.png"), str(copy_path)]
    assert [record["paths"] for record in parse_json_lines(process)] == [expected_paths]
