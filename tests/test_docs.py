"""The manual's code samples run as printed."""

import re
import shlex

import pytest
from routes import render_day_frame, render_night_frame
from scenes import make_scene, make_scribbles
from support import (
    ROOT,
    make_gratings,
    make_portrait,
    run_python,
    write_class_directories,
    write_image,
)
from views import make_textured_image


def read_samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def working_directory(tmp_path):
    for name, seeds in ("photos", range(5)), ("new-photos", [7]), ("held-out", [8]):
        write_class_directories(tmp_path / name, seeds)
    for name, seeds in ("faces", range(6)), ("new-faces", [7, 8]):
        for seed in seeds:
            write_image(tmp_path / name / f"{seed}.png", make_portrait(seed))
    for seed in range(3):
        write_image(tmp_path / "pictures" / f"{seed}.png", make_textured_image(seed))
    write_image(tmp_path / "snapshots" / "1.png", make_textured_image(1)[20:, 30:])
    return tmp_path


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/groups.md", "CONTRIBUTING.md"]
)
def test_python_samples_run(page, working_directory):
    assert (
        "slanted"
        in run_python("\n".join(read_samples(page, "python")), cwd=working_directory).stdout
    )


def test_search_samples_find_the_expected_images(working_directory):
    output = run_python(
        "\n".join(read_samples("docs/search.md", "python")), cwd=working_directory
    ).stdout
    assert output.startswith("pictures/1.png")
    assert output.endswith("[2]\n")


def test_places_sample_finds_the_expected_frame(tmp_path):
    for position in 0, 10:
        write_image(tmp_path / "day" / f"{position}.png", render_day_frame(position))
    write_image(tmp_path / "night" / "0.png", render_night_frame(10))
    output = run_python(*read_samples("docs/places.md", "python"), cwd=tmp_path).stdout
    assert output.startswith("night/0.png day/10.png")


def test_matching_sample_matches_the_snapshot(working_directory):
    output = run_python(*read_samples("docs/matching.md", "python"), cwd=working_directory).stdout
    assert re.fullmatch(r"0 \['0.png', '1.png', '2.png'\]\n(\d{3,}) \(\1, 2\)\n", output)


def test_segmentation_samples_run(tmp_path):
    write_class_directories(tmp_path / "tiles", range(3))
    for seed in range(2):
        image, class_map = make_scene(seed, (120 + 60 * seed, 200))
        write_image(tmp_path / "images" / f"{seed}.png", image[:: 1 - 2 * seed])
        write_image(tmp_path / "labels" / f"{seed}.png", make_scribbles(class_map[:: 1 - 2 * seed]))
    write_image(tmp_path / "slide.tif", image)
    output = run_python(*read_samples("docs/segmentation.md", "python"), cwd=tmp_path).stdout
    assert "slanted" in output
    assert "(120, 200)" in output


def test_migration_sample_prints_its_shape(working_directory):
    assert (
        run_python(*read_samples("docs/migrating.md", "python"), cwd=working_directory).stdout
        == "(15, 20)\n"
    )


def test_regression_sample_draws_its_plot(tmp_path):
    rows = ["path,grain_size"]
    for index, (image, period) in enumerate(zip(*make_gratings(12, seed=0), strict=True)):
        rows.append(f"{write_image(tmp_path / 'new' / f'{index}.png', image)},{period}")
    (tmp_path / "grains.csv").write_text("\n".join(rows))
    output = run_python(*read_samples("docs/numeric-targets.md", "python"), cwd=tmp_path).stdout
    assert len(output.splitlines()) == 12
    assert (tmp_path / "scatter.png").is_file()


def test_codec_sample_meets_its_psnr(working_directory):
    assert (
        "True"
        in run_python(
            "\n".join(read_samples("docs/codec.md", "python")), cwd=working_directory
        ).stdout
    )


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/commands.md",
        "docs/methods.md",
        "docs/default.md",
        "docs/groups.md",
        "docs/codec.md",
        "docs/search.md",
        "docs/matching.md",
        "docs/duplicates.md",
        "docs/classifying.md",
        "docs/novelty.md",
    ],
)
def test_shell_samples_run(page, working_directory):
    commands = re.findall(r"^orderless ([^#>\n]*)", "".join(read_samples(page, "sh")), re.MULTILINE)
    assert len(commands) >= 2
    # In one process, as starting each would take longer than its work.
    lines = [f"app({shlex.split(command)}, standalone_mode=False)" for command in commands]
    code = "\n".join(f"assert not {line}; print('done')" for line in lines)
    output = run_python(
        f"from orderless.cli.commands import app\n{code}", cwd=working_directory
    ).stdout
    assert len([part for part in output.split("done\n") if part]) == len(commands)
