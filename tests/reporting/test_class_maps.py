import json

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import CLASSES, make_scene, train_tile_model

import orderless
from orderless.models.segmentation import mapping
from orderless.reporting import class_maps

GEO_TAGS = [
    (33550, "d", 3, (0.5, 0.5, 0.0)),
    (33922, "d", 6, (0.0, 0.0, 0.0, 440720.0, 3751320.0, 0.0)),
    (34735, "H", 12, (1, 1, 0, 2, 1026, 34737, 9, 0, 3072, 0, 1, 32611)),
    (34736, "d", 1, (6378137.0,)),
    (34737, "s", 0, " UTM 11N|"),
]


@pytest.fixture
def orthophoto(tmp_path):
    image, _ = make_scene(5, (300, 700))
    image[:, :420] = 0  # One block has no data within its margin.
    path = tmp_path / "orthophoto.tif"
    tifffile.imwrite(path, image, tile=(64, 64), extratags=[*GEO_TAGS, (42113, "s", 0, "0")])
    return path


def read_geo_tags(path):
    with tifffile.TiffFile(path) as tiff:
        return [tiff.pages.first.tags[code].astuple()[:4] for code, *_ in GEO_TAGS]


def test_files_hold_the_map_and_keep_the_georeferencing(orthophoto, tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "_LABEL_BLOCK_SIZES", (256, 256))
    monkeypatch.setattr(class_maps, "_MAX_PREVIEW_SIZE", 250)
    model = train_tile_model()
    expected = model.predict_map(orthophoto)
    paths = {"probabilities": tmp_path / "p.tif", "overlay": tmp_path / "overlay.png"}
    for name in "classes.png", "classes.tif", "classes.tif":  # Own outputs are replaced.
        areas = orderless.write_class_map(model, orthophoto, tmp_path / name, **paths)
    assert areas.no_data_count == 300 * 420
    assert areas.fractions == {
        label: np.mean(expected[:, 420:] == index) for index, label in enumerate(CLASSES)
    }
    with Image.open(tmp_path / "classes.png") as png:
        assert png.mode == "P"
        assert json.loads(png.text["Description"]) == {"classes": CLASSES}
        np.testing.assert_array_equal(png, expected)
    with tifffile.TiffFile(tmp_path / "classes.tif") as tiff:
        assert tiff.pages.first.is_tiled
        assert tiff.pages.first.tags.valueof(42113) == "255"
        np.testing.assert_array_equal(tiff.asarray(), expected)
    assert read_geo_tags(tmp_path / "classes.tif") == read_geo_tags(orthophoto)
    assert read_geo_tags(tmp_path / "p.tif") == read_geo_tags(orthophoto)
    probabilities = tifffile.imread(tmp_path / "p.tif")
    assert np.isnan(probabilities[..., :420]).all()
    np.testing.assert_allclose(probabilities[..., 420:].sum(axis=0), 1, atol=1e-4)
    assert np.mean((probabilities.argmax(axis=0) == expected)[:, 420:]) > 0.9


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("orthophoto.tif", {"replace": True}, "one of the inputs"),
        ("other.tif", {}, "it is not a class map"),
        ("classes.jpg", {}, r"must end in \.png or \.tif"),
        ("a.png", {"overlay": "a.png"}, "must be different files"),
        ("a.png", {"probabilities": "other.tif"}, "it is not a probability map"),
    ],
)
def test_invalid_output_changes_no_file(name, options, message, orthophoto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("other.tif", np.ones((4, 4), np.uint8))
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(orderless.OrderlessError, match=message):
        orderless.write_class_map(train_tile_model(), orthophoto, name, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents


def test_map_above_the_pixel_limit_needs_a_tiff(orthophoto, tmp_path, monkeypatch):
    monkeypatch.setattr(class_maps, "MAX_PIXELS", 1000)
    with pytest.raises(orderless.SettingError, match=r"write a \.tif file"):
        orderless.write_class_map(train_tile_model(), orthophoto, tmp_path / "classes.png")
