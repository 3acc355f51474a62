"""Tables, masks and band axes that allow two readings give the right one, or an error."""

import numpy as np
import pytest
import tifffile
from support import make_portrait, write_image

import orderless
from orderless import DataError

PIXELS = make_portrait(0)


def write_table(directory, text):
    for name in "1", "2", "3", "x1", "x2", "x3":
        write_image(directory / "images" / f"{name}.png", PIXELS)
    path = directory / "labels.csv"
    path.write_text(text.replace(" ", "\n"), "utf-8")
    return path


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("file,,site 1.png,a,s 2.png,a,t 3.png,b,t", {}, "cannot determine"),
        ("path,label,site 1.png,a,s 2.png,b,t", {"group_column": "label"}, "--label-column"),
        ("id,tile,label 1,x1,a 2,x2,a 3,x3,b", {}, "could be 'id' or 'tile'"),
    ],
)
def test_ambiguous_columns_are_rejected(text, options, message, tmp_path):
    with pytest.raises(DataError, match=message):
        orderless.read_dataset(write_table(tmp_path, text), **options)


def test_first_row_with_an_id_in_a_subdirectory_is_data(tmp_path):
    table = write_table(tmp_path, "x1,z images/1.png,y images/2.png,x")
    assert orderless.read_dataset(table)[1] == ["z", "y", "x"]


def test_rows_with_a_missing_sampling_unit_are_separate_groups(tmp_path):
    rows = "1,a,A 2,b,A 3,a,B x1,b,B x2,a,NA x3,b,NA"
    groups = orderless.read_groups(write_table(tmp_path, f"id,label,Metadata_Well {rows}"))
    assert len(set(groups)) == 4


def test_mask_of_one_image_is_not_used_for_another_of_the_same_name(tmp_path):
    paths = [write_image(tmp_path / "images" / name, PIXELS) for name in ("0.png", "left/0.png")]
    write_image(tmp_path / "masks" / "0.png.png", np.full_like(PIXELS, 255))
    errors = orderless.find_bad_images(orderless.add_masks(paths, tmp_path / "masks"))
    assert list(errors) == [1]


def test_index_follows_a_mask_that_is_added_and_removed(tmp_path):
    paths = [write_image(tmp_path / "0.png", PIXELS)]
    mask_path = write_image(
        tmp_path / "mask.png", np.uint8(255 * (np.indices(PIXELS.shape)[0] > 9))
    )
    masked_paths = orderless.add_masks(paths, mask_path)
    index = orderless.ImageIndex(tmp_path / "index")
    inputs = paths, masked_paths, masked_paths, paths, paths
    assert [len(index.add(images).replaced) for images in inputs] == [0, 1, 0, 1, 0]
    assert len(index) == 1


def test_projection_keeps_pixels_that_are_zero_in_only_one_band(tmp_path):
    stack = np.random.default_rng(0).integers(1, 999, (3, 2, 20, 30), np.uint16)
    stack[:, 1, :15] = 0
    stack[:, :, :5] = 0
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, stack, metadata={"axes": "ZCYX"}, extratags=[(42113, "s", 0, "0")])
    _, mask = orderless.ImageReader(1, None, projection="max").read_masked(path, "bands")
    assert mask.all(axis=1).tolist() == [False] * 5 + [True] * 15


@pytest.mark.parametrize("band_axis", [0, 2])
@pytest.mark.parametrize("is_file", [False, True])
def test_band_of_a_square_image_with_many_bands_is_selected(band_axis, is_file, tmp_path):
    bands = np.random.default_rng(0).random((20, 32, 32), np.float32)
    image = np.moveaxis(bands, 0, band_axis)
    if is_file:
        tifffile.imwrite(tmp_path / "bands.tif", image)
        image = tmp_path / "bands.tif"
    pixels = orderless.ImageReader(1, None, channels=7).read(image)
    np.testing.assert_array_equal(pixels, bands[7])


def test_alpha_of_a_png_is_not_read_as_a_fourth_band(tmp_path):
    images = np.random.default_rng(0).integers(20, 200, (3, 20, 30, 4), np.uint8)
    reader = orderless.ImageReader().fit(images)
    with pytest.raises(DataError, match="3 channels, but the training images have 4"):
        reader.read(write_image(tmp_path / "rgba.png", images[0]))
