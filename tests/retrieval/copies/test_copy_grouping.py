import numpy as np
import pytest
from edits import EDITS, make_form, make_lines, make_photo, recompress
from PIL import Image, ImageEnhance
from support import make_stripes, write_image
from views import make_features, make_textured_image

import orderless
from orderless.retrieval.copies.grouping import group_copies


@pytest.mark.parametrize("threads", [1, 3])
def test_each_edit_is_grouped_with_its_original(threads):
    edits = [*EDITS.values(), lambda image: ImageEnhance.Color(image).enhance(2.5)]
    originals = [make_photo(seed) for seed in range(len(edits))]
    copies = [edit(image) for edit, image in zip(edits, originals, strict=True)]
    with orderless.using(threads=threads):
        assert group_copies(originals + copies).tolist() == [*range(len(edits))] * 2


def test_augmented_tiles_are_grouped_without_their_originals():
    tiles = [make_photo(seed, (64, 64)) for seed in range(8)]
    rotated = [tile.rotate(15, Image.Resampling.BILINEAR) for tile in tiles]
    flipped = [tile.rotate(-10, Image.Resampling.BILINEAR).transpose(0) for tile in tiles]
    assert group_copies(rotated + flipped).tolist() == [*range(8)] * 2


def test_groups_are_transitive():
    panorama = make_textured_image(0, (100, 300))
    frames = [panorama[:, left : left + 100] for left in range(0, 201, 25)]
    assert not group_copies(frames).any()


def test_large_clusters_of_near_equal_images_are_merged():
    images = make_textured_image(0, (90, 110)) + np.random.default_rng(0).normal(size=(40, 90, 110))
    assert not group_copies([*images[:20], *images[20:, 15:, 20:]]).any()


def test_aligned_parts_and_forms_are_not_linked():
    radii = np.hypot(*np.mgrid[-60:60, -60:60])
    rings = 200 * np.exp(-(((radii - 45) / 4) ** 2))
    parts = [rings + 0.1 * make_textured_image(seed, rings.shape) for seed in range(6)]
    forms = [make_form(make_lines(seed)) for seed in range(4)]
    assert group_copies(parts + forms).tolist() == list(range(10))


def test_tiny_and_constant_images_are_grouped_only_if_nearly_equal():
    tiny = make_photo(0, (24, 24)).convert("L")
    blank = np.zeros((1, 9), np.uint8)
    images = [tiny, tiny.transpose(0), recompress(tiny, 95), make_photo(1, (24, 24)), blank]
    assert group_copies([*images, blank + 1, blank]).tolist() == [0, 0, 0, 1, 2, 3, 2]


def test_identical_images_are_grouped_across_input_types(tmp_path):
    pixels = make_stripes("down", 0)
    images = [pixels, Image.fromarray(pixels), write_image(tmp_path / "a.png", pixels)]
    images += [make_stripes("down", 1), make_features(0), make_features(1), make_features(0)]
    assert group_copies(images).tolist() == [0, 0, 0, 1, 2, 3, 2]
    assert group_copies([np.ones(3), np.zeros(3), [1.0, 1.0, 1.0]]).tolist() == [0, 1, 0]
    assert group_copies(images[4:]).tolist() == [0, 1, 0]


def test_all_bad_images_are_reported(tmp_path):
    with pytest.raises(orderless.BadImagesError) as caught:
        group_copies([tmp_path / "missing.png", make_photo(0), np.zeros((0, 0))])
    names = [error.name for error in caught.value.errors]
    assert names == [str(tmp_path / "missing.png"), "images[2]"]


def test_recompressed_tiles_of_low_contrast_are_grouped():
    tiles = [ImageEnhance.Contrast(make_photo(seed, (64, 64))).enhance(0.12) for seed in range(8)]
    copies = [recompress(tile, 50) for tile in tiles]
    assert group_copies(tiles + copies).tolist() == [*range(8)] * 2
