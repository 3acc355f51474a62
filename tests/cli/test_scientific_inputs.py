"""The commands on multi-band images, stacks, masks and label tables with options."""

import csv
import io
import json

import numpy as np
import pytest
import tifffile
from support import ANGLES, make_stripes, run_cli, write_image

SHAPE = 64, 72


def write_tiff_classes(root, make_pixels, axes, seeds=range(4)):
    for index, label in enumerate(ANGLES):
        (root / label).mkdir(parents=True)
        for seed in seeds:
            rng = np.random.default_rng([index, seed])
            pixels = make_pixels(make_stripes(label, seed, SHAPE), rng)
            path = root / label / f"{seed}.ome.tif"
            tifffile.imwrite(path, pixels, photometric="minisblack", metadata={"axes": axes})
    return root


def make_bands(stripes, rng):
    """Return five random gratings, except band 3, which has `stripes` at 1% of their scale."""
    labels = rng.choice(list(ANGLES), 5)
    bands = (
        np.uint16([make_stripes(label, rng.integers(100, 999), SHAPE) for label in labels]) * 100
    )
    bands[3] = stripes
    return bands


def make_stack(stripes, _):
    stack = np.zeros((5, *SHAPE), np.uint8)
    stack[2] = stripes
    return stack


def get_accuracy(predict_output):
    rows = list(csv.DictReader(io.StringIO(predict_output)))
    return np.mean([row["label"] in row["path"] for row in rows])


def test_class_in_one_band_is_learned_and_the_band_count_is_enforced(tmp_path):
    directory = write_tiff_classes(tmp_path / "bands", make_bands, "CYX", range(10))
    test_directory = write_tiff_classes(tmp_path / "test", make_bands, "CYX", range(10, 13))
    model = tmp_path / "bands.model"
    run_cli("train", directory, "-o", model, "--set=n_words=2")
    summary = json.loads(run_cli("info", model, "--json").stdout)
    assert summary["image_channels"] == 5
    assert len(summary["chosen"]["band_weights"]) == 5

    grey_path = write_image(tmp_path / "grey.png", make_stripes("across", 0))
    process = run_cli("predict", model, test_directory, grey_path, status=1)
    assert get_accuracy(process.stdout) == 1
    assert "grey.png" in process.stderr
    assert "5" in process.stderr.partition("grey.png")[2]


def test_channels_option_selects_a_band(tmp_path):
    directory = write_tiff_classes(tmp_path / "bands", make_bands, "CYX")
    options = "--recipe=spm", "--set=n_words=8", "--folds=2", "--json"
    process = run_cli("evaluate", directory, "--channels=3", *options)
    assert json.loads(process.stdout)["accuracy"] == 1


def test_stack_is_refused_by_its_axes_unless_it_is_projected(tmp_path):
    directory = write_tiff_classes(tmp_path / "stacks", make_stack, "ZYX")
    arguments = "evaluate", directory, "--recipe=spm", "--set=n_words=8", "--folds=2", "--json"
    assert "Z" in run_cli(*arguments, status=1).stderr
    report = tmp_path / "report.html"
    process = run_cli(*arguments, "--set=projection=max", "--skip-bad", "--report", report)
    assert json.loads(process.stdout)["accuracy"] == 1
    assert "skipped" not in process.stderr


@pytest.mark.parametrize("is_directory", [False, True])
def test_masked_pixels_do_not_affect_encoded_vectors(is_directory, model_file, tmp_path):
    images = tmp_path / "images"
    pixels = make_stripes("across", 0, (90, 90))
    mask = np.full(pixels.shape, 255, np.uint8)
    mask[60:] = 0
    for seed in range(2):
        pixels[60:] = np.random.default_rng(seed).integers(0, 256, (30, 90))
        write_image(images / f"{seed}.png", pixels)
        mask_path = write_image(images / "masks" / f"{seed}.png.png", mask)
    inputs = [images] if is_directory else sorted(images.glob("*.png"))
    masks = mask_path.parent if is_directory else mask_path
    run_cli("encode", model_file, *inputs, "--masks", masks, "-o", tmp_path / "vectors.npz")
    with np.load(tmp_path / "vectors.npz") as archive:
        first_vector, second_vector = archive["vectors"]
    assert first_vector.any()
    np.testing.assert_array_equal(first_vector, second_vector)


def test_table_options_select_columns_and_the_image_directory(photos, tmp_path):
    rows = [
        f"{path.relative_to(photos)},{path.parent.name},{path.stem},{int(path.stem) % 2}"
        for path in sorted(photos.glob("*/*.png"))
    ]
    table = tmp_path / "tables" / "labels.csv"
    table.parent.mkdir()
    table.write_text("\n".join(["file,direction,seed,parity", *rows]), "utf-8")
    process = run_cli(
        *("evaluate", table, "--recipe=spm", "--set=n_words=8", "--folds=2"),
        *("--label-column=direction", "--group-column=parity", "--image-directory", photos),
    )
    assert "grouped by 'parity', keeping each of its 2 groups" in process.stderr
    assert all(label in process.stdout for label in ANGLES)
