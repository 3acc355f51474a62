"""The command `duplicates`, as a real process."""

import csv

from edits import make_photo
from support import run_cli


def test_duplicates_prints_rows_and_writes_report_and_index(tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    make_photo(0).save(directory / "c.png")
    make_photo(0).reduce(2).save(directory / "<b>.jpg")
    (directory / "a.png").symlink_to("c.png")
    report_path = tmp_path / "report.html"
    report_path.write_text("notes")
    arguments = "duplicates", directory, "--report", report_path, "--index", tmp_path / "index"
    assert "--replace" in run_cli(*arguments, status=1).stderr
    assert report_path.read_text() == "notes"

    header, *rows = csv.reader(run_cli(*arguments, "--replace").stdout.splitlines())
    assert header[:7] == ["group", "path", "relation", "similarity", "width", "height", "bytes"]
    assert [row[:3] + row[4:7] for row in rows] == [
        ["1", str(path := directory / name), relation, *size, str(path.stat().st_size)]
        for name, relation, size in [
            ("c.png", "reference", ["190", "150"]),
            ("<b>.jpg", "re-encoded", ["95", "75"]),
            ("a.png", "link", ["190", "150"]),
        ]
    ]
    page = report_path.read_text()
    assert page.count("<img") == 3
    assert "&lt;b&gt;.jpg" in page
    assert (tmp_path / "index").stat().st_size > 0
