import csv

from routes import render_day_frame, render_night_frame, write_video
from support import run_cli, write_image


def test_video_index_is_searched_by_a_sequence_of_images_and_a_video(tmp_path):
    write_video(tmp_path / "<day>.avi", [render_day_frame(i / 2) for i in range(30)])
    write_video(tmp_path / "night.avi", [render_night_frame(i) for i in (11, 12, 40)])
    (tmp_path / "bad.mp4").write_text("text")
    for position in 9, 10:
        write_image(tmp_path / "night" / f"{position}.png", render_night_frame(position))
    arguments = "index", "add", "map", "<day>.avi", "--recipe", "places", "--frame-step", 2
    assert "15 added" in run_cli(*arguments, cwd=tmp_path).stdout

    options = "--sequence", "--top", 1, "--frame-step", 2, "--report", "report.html"
    queries = "night", "bad.mp4", "night.avi"
    process = run_cli("search", "map", *queries, *options, cwd=tmp_path, status=1)
    assert [row[:3] for row in csv.reader(process.stdout.splitlines()[1:])] == [
        ["night/9.png", "match", "<day>.avi#frame=18"],
        ["night/10.png", "match", "<day>.avi#frame=20"],
        ["night.avi#frame=0", "match", "<day>.avi#frame=22"],
        ["night.avi#frame=2", "no match", ""],
    ]
    assert [line for line in process.stderr.splitlines() if "Compiling" not in line] == [
        "error: bad.mp4: it is not a video that OpenCV can read, or is truncated",
        "Wrote report.html.",
    ]
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<circle"), page.count("<img")) == (4, 4)
    assert "<day>" not in page
