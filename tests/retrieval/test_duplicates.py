from itertools import combinations

import numpy as np
import pytest
from edits import EDITS, make_form, make_lines, make_photo, recompress
from PIL import Image, ImageDraw
from support import write_image
from views import make_textured_image

import orderless

RELATIONS = {
    "cropped": "cropped",
    "rotated": "rotated",
    "expanded": "rotated",
    "quarter turn": "rotated",
    "mirrored": "mirrored",
    "flipped": "mirrored",
}


@pytest.fixture
def paths(tmp_path):
    """Four files, of which only the last two are copies of each other."""
    images = [*map(make_textured_image, range(3)), make_textured_image(2)[20:, ::-1]]
    return [write_image(tmp_path / f"{index}.png", image) for index, image in enumerate(images)]


def list_relations(images):
    groups = orderless.describe_duplicates(images)
    return [[(member.index, member.relation) for member in group] for group in groups]


def test_each_edit_is_found_with_its_relation_to_the_original():
    count = len(EDITS)
    originals = [make_photo(seed) for seed in range(count)]
    copies = [edit(image) for edit, image in zip(EDITS.values(), originals, strict=True)]
    assert list_relations(originals + copies) == [
        [(index, "reference"), (index + count, RELATIONS.get(name, "re-encoded"))]
        for index, name in enumerate(EDITS)
    ]
    expected = [[index, index + count] for index in range(count)]
    assert orderless.find_duplicates(originals, copies, assignments=5) == expected


def test_reference_has_the_most_content_and_then_the_most_pixels():
    photo = make_photo(0)
    enlarged_crop = photo.crop((20, 20, 170, 140)).resize((225, 180))
    ((reference, *members),) = orderless.describe_duplicates(
        [photo.reduce(2), enlarged_crop, photo]
    )
    assert (reference.index, reference.width, reference.height) == (2, 190, 150)
    assert [member.coverage for member in members] == [1, 1]
    assert all(0.9 < member.similarity < 1 for member in members)


def test_forms_that_differ_in_text_or_in_one_digit_are_not_copies():
    totals = ["total 1,250.00", "total 1,280.00", ""]
    forms = [make_form([*make_lines(0), total]) for total in totals]
    forms.append(make_form([*make_lines(1), totals[0]]))
    assert orderless.find_duplicates([*forms, recompress(forms[1], 60)]) == [[1, 4]]


def test_text_in_the_margin_of_a_rotated_form_is_content():
    form = make_form(make_lines(0))
    signed = form.copy()
    ImageDraw.Draw(signed).text((60, 495), "paid in full", 0, font_size=15)
    scans = [page.rotate(3, Image.Resampling.BICUBIC, fillcolor=255) for page in (form, signed)]
    assert orderless.find_duplicates([form, *scans]) == [[0, 1]]


def test_different_subjects_before_one_background_are_not_copies():
    scenes = [make_photo(0) for _ in range(3)]
    for seed, scene in enumerate(scenes[1:], start=1):
        scene.paste(make_photo(seed, (22, 22)), (80, 60))
    assert orderless.find_duplicates(scenes) == []


@pytest.mark.parametrize(("position", "opacity"), [((170, 175), 255), ((90, 90), 130)])
def test_watermarked_image_is_a_copy_but_not_the_reference(position, opacity):
    photo = make_photo(0, (200, 260))
    alpha = Image.new("L", photo.size)
    ImageDraw.Draw(alpha).text(position, "(c) Studio", opacity, font_size=16, stroke_width=1)
    marked = Image.composite(Image.new("RGB", photo.size, "white"), photo, alpha)
    ((reference, member),) = orderless.describe_duplicates([marked, photo])
    assert (reference.index, member.watermark) == (1, True)


def test_groups_do_not_chain():
    panorama = make_textured_image(0, (100, 400))
    offsets = range(0, 301, 20)
    groups = orderless.find_duplicates([panorama[:, left : left + 100] for left in offsets])
    assert len(groups) > 2
    for reference, *members in groups:
        assert all(abs(offsets[member] - offsets[reference]) <= 50 for member in members)
        assert all(abs(offsets[a] - offsets[b]) < 100 for a, b in combinations(members, 2))


def test_disjoint_crops_of_one_reference_are_not_in_one_group():
    image = make_textured_image(0, (100, 200))
    assert orderless.find_duplicates([image, image[:, :95], image[:, 105:]]) in ([[0, 1]], [[0, 2]])


def test_recoloured_images_are_not_copies():
    grey = make_textured_image(0)[..., None]
    tints = (1, 0.3, 0.3), (0.3, 0.4, 1), (1, 1, 1), (1, 0.9, 0.7)
    images = [(grey * tint).astype(np.uint8) for tint in tints]
    assert orderless.find_duplicates([*images, images[0][:, ::-1]]) == [[0, 4]]


def test_animations_are_compared_in_every_frame(tmp_path):
    frames = [
        Image.new("L", (90, 70)),
        *(make_photo(seed, (70, 90)).convert("L") for seed in range(4)),
    ]
    clips = {
        "a.gif": [0, 1, 2, 3],
        "other_end.gif": [0, 1, 2, 4],
        "reordered.gif": [0, 2, 1, 3],
        "still.gif": [0],
        "a.webp": [0, 1, 2, 3],
    }
    for name, indices in clips.items():
        first, *others = (frames[index] for index in indices)
        first.save(tmp_path / name, save_all=True, append_images=others)
    assert orderless.find_duplicates([tmp_path / name for name in clips]) == [[0, 4]]


def test_nearly_plain_images_are_matched():
    images = []
    for word in "river", "stone":
        image = Image.new("RGB", (640, 360), (10, 10, 16))
        ImageDraw.Draw(image).text((300, 170), word, "white", font_size=20)
        images.append(image)
    images.append(Image.linear_gradient("L").point(lambda value: 100 + value // 4))
    copies = [
        recompress(image.resize((image.width * 2 // 3, image.height * 2 // 3)), 85)
        for image in images
    ]
    assert orderless.find_duplicates(images + copies) == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("is_photo", [False, True])
def test_transparent_image_matches_its_flattened_copies(is_photo, tmp_path):
    layer = make_photo(0) if is_photo else Image.new("RGB", (190, 150), (20, 90, 200))
    alpha = Image.new("L", layer.size)
    ImageDraw.Draw(alpha).text((15, 5), "R&", 255, font_size=120, stroke_width=4)
    layer.putalpha(alpha)
    layer.save(tmp_path / "layer.png")
    colours = "white", "black", "red", "#00c040", "navy", "yellow"
    copies = [
        Image.alpha_composite(Image.new("RGBA", layer.size, c), layer).convert("RGB")
        for c in colours
    ]
    assert orderless.find_duplicates([*copies, tmp_path / "layer.png"]) == [[6, *range(6)]]


def test_links_are_marked_and_are_not_the_reference(tmp_path):
    target = write_image(tmp_path / "real" / "target.png", make_textured_image(0))
    (tmp_path / "symbolic.png").symlink_to(target)
    (tmp_path / "alias").symlink_to(target.parent)
    (tmp_path / "hard.png").hardlink_to(target)
    copy = write_image(tmp_path / "copy.png", make_textured_image(0))
    paths = [tmp_path / "symbolic.png", tmp_path / "alias" / "target.png", target]
    assert list_relations([*paths, tmp_path / "hard.png", copy]) == [
        [(2, "reference"), (0, "link"), (1, "link"), (3, "link"), (4, "identical")]
    ]
    small = write_image(tmp_path / "small.png", make_textured_image(0)[20:, 30:])
    assert list_relations([paths[0], small]) == [[(1, "reference"), (0, "link")]]


def test_shared_logo_and_caption_match_but_are_not_duplicates(tmp_path):
    images = [make_textured_image(seed) for seed in range(4)]
    for image in images:
        image[:70, :90] = make_textured_image(50, shape=(70, 90))
        image[-35:] = make_textured_image(51, shape=(35, 260))
    index = orderless.ImageIndex(tmp_path)
    index.add(images[1:])
    assert len(index.search(images[0])) == 3
    assert orderless.find_duplicates([*images, images[2][::-1]]) == [[2, 4]]


def test_clusters_larger_than_the_neighbour_lists_are_merged_into_one_group():
    images = make_textured_image(0) + np.random.default_rng(0).normal(0, 1, size=(14, 200, 260))
    assert orderless.find_duplicates(images[:7], images[7:, 40:, 50:]) == [list(range(14))]


def test_identical_featureless_images_are_duplicates():
    blank = np.zeros((20, 30), np.uint8)
    assert orderless.find_duplicates([blank, make_textured_image(1), blank + 9, blank]) == [[0, 3]]


def test_groups_within_one_collection_are_omitted():
    blank = np.zeros((20, 30), np.uint8)
    images = [make_textured_image(1), make_textured_image(1), blank]
    others = [make_textured_image(2), blank, make_textured_image(2)]
    assert orderless.find_duplicates(images, others) == [[2, 4]]


def test_file_in_both_collections_belongs_to_shorter_one(paths, monkeypatch):
    monkeypatch.chdir(paths[0].parent)
    subset = ["0.png", "./3.png"]
    assert orderless.find_duplicates(paths, subset) == [[2, 5]]
    assert orderless.find_duplicates(subset, paths) == [[4, 1]]
    assert orderless.find_duplicates(paths, paths[2:]) == []


def test_file_in_both_collections_of_equal_length_belongs_to_first(paths):
    assert orderless.find_duplicates([paths[0], paths[2]], [paths[2], paths[3]]) == [[1, 3]]


def test_find_duplicates_rejects_collections_with_same_files(paths):
    with pytest.raises(orderless.SettingError, match="the same images"):
        orderless.find_duplicates(paths, map(str, reversed(paths)))


def test_bad_images_in_overlapping_collections_are_reported_once_by_input_index(paths):
    paths[0].write_text("not an image")
    with pytest.raises(orderless.BadImagesError) as caught:
        orderless.find_duplicates([*paths, np.zeros((0, 0))], [paths[0]])
    assert [error.name for error in caught.value.errors] == ["images[4]", str(paths[0])]


def test_skip_bad_logs_and_omits_bad_images(paths, caplog):
    paths[0].write_text("not an image")
    ((reference, copy),) = orderless.describe_duplicates(paths, skip_bad=True)
    assert (reference.index, copy.index) == (2, 3)
    assert copy.byte_count == paths[3].stat().st_size
    assert f"skipped {paths[0]}" in caplog.text


def test_narrow_strip_that_the_reference_lacks_lowers_the_coverage():
    photo = make_photo(0).resize((1000, 800))
    captioned = Image.new("RGB", (1000, 815), "white")
    captioned.paste(photo)
    ((reference, member),) = orderless.describe_duplicates([photo.resize((1100, 880)), captioned])
    assert reference.index == 0
    assert member.coverage == pytest.approx(800 / 815, abs=0.004)


def test_link_into_the_other_collection_is_reported(tmp_path):
    make_photo(0).save(tmp_path / "photo.png")
    (tmp_path / "link.png").symlink_to("photo.png")
    (group,) = orderless.describe_duplicates([tmp_path / "link.png"], [tmp_path / "photo.png"])
    assert [(item.index, item.relation) for item in group] == [(1, "reference"), (0, "link")]
