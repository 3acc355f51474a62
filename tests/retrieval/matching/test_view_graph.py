import cv2
import numpy as np
import pytest
from views import compute_epipolar_errors, make_features, make_textured_image, render_forest_view

import orderless
from orderless.io.images.exif import PhotoMetadata
from orderless.retrieval.matching import candidates
from orderless.retrieval.matching.loops import find_contradicted_pairs
from orderless.retrieval.matching.selection import DisjointSets, select_top_pairs

SCENE = make_textured_image(7, (240, 900))


def crop_scene(left):
    return SCENE[:, left : left + 320].copy()


def add_stamp(image):
    cv2.putText(image, "2026-03-14 CAM 00", (60, 225), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2)
    image[10:70, 10:90] = make_textured_image(50, (60, 80))
    return image


def test_match_pair_finds_more_true_correspondences_than_its_seeds():
    images = render_forest_view(0.1), render_forest_view(0.13)
    first, second = orderless.QuickSIFT(3000, zoom=1.5).transform(images)
    match = orderless.match_pair(first, second)
    assert match.inliers > 1.2 * match.score > 100
    assert np.mean(compute_epipolar_errors(match.correspondences, 0.1, 0.13) < 1.5) > 0.97
    first_indices, second_indices = match.feature_indices.T
    positions = np.c_[first.positions[first_indices], second.positions[second_indices]]
    np.testing.assert_allclose(match.correspondences, positions, atol=1e-3)
    assert len(set(first_indices)) == len(set(second_indices)) == match.inliers
    lines = np.c_[positions[:, :2], np.ones(match.inliers)] @ match.fundamental.T
    residuals = (lines[:, :2] * positions[:, 2:]).sum(axis=1) + lines[:, 2]
    assert (abs(residuals) / np.hypot(*lines[:, :2].T)).max() < 1.5


@pytest.mark.parametrize("settings", [{}, {"extractor": "orb"}])
def test_match_pair_gives_the_homography_of_a_plane(settings):
    match = orderless.match_pair(crop_scene(0), np.rot90(crop_scene(100)), **settings)
    mapped = match.transform @ [200, 50, 1]
    np.testing.assert_allclose(mapped[:2] / mapped[2], [50, 219], atol=1.5)
    assert settings or match.fundamental is None


def test_match_pair_gives_none_for_unrelated_or_blank_images():
    assert orderless.match_pair(crop_scene(0), crop_scene(500)) is None
    assert orderless.match_pair(crop_scene(0), np.zeros((50, 50))) is None
    with pytest.raises(orderless.ImageError, match="differ in length"):
        orderless.match_pair(make_features(0), make_features(1, width=16))


def test_search_gives_the_indices_of_the_query_features(tmp_path):
    index = orderless.ImageIndex(tmp_path)
    index.add([crop_scene(0), crop_scene(500)])
    query = index.describe(crop_scene(560))
    (match,) = index.search(query)
    positions = query.positions[match.feature_indices[:, 0]]
    np.testing.assert_allclose(match.correspondences[:, :2], positions, atol=0.01)


def test_search_that_extracts_more_features_gives_no_indices(tmp_path):
    index = orderless.ImageIndex(tmp_path, max_features=300)
    index.add([make_textured_image(seed) for seed in range(3)])
    query = make_textured_image(9, shape=(300, 400))
    query[50:250, 70:330] = 90 + 0.3 * make_textured_image(1)
    (match,) = index.search(query)
    assert match.inliers
    assert match.feature_indices.tolist() == [[-1, -1]] * match.inliers


def test_overlay_pairs_no_images_and_hides_no_overlap():
    unrelated = [make_textured_image(seed, (240, 320)) for seed in range(3)]
    blank = [np.full((240, 320), 90, np.uint8) for _ in range(2)]
    images = map(add_stamp, [crop_scene(0), crop_scene(120), *unrelated, *blank])
    assert orderless.find_pairs(list(images)).pairs == [(0, 1)]


@pytest.mark.parametrize("transform", [np.rot90, lambda image: image[5:]])
def test_overlay_at_another_position_pairs_no_images(transform):
    unrelated = [make_textured_image(seed, (240, 320)) for seed in range(3)]
    images = list(map(add_stamp, [crop_scene(0), crop_scene(40), *unrelated]))
    for index in 1, 2:
        images[index] = transform(images[index])
    assert orderless.find_pairs(images).pairs == [(0, 1)]


@pytest.mark.parametrize("shape", [(100, 320), (240, 130)])
def test_crop_with_the_same_origin_is_not_an_overlay(shape):
    image = crop_scene(0)
    match = orderless.match_pair(image, image[: shape[0], : shape[1]])
    np.testing.assert_allclose(match.correspondences[:, :2], match.correspondences[:, 2:], atol=5)


def test_turntable_is_matched_by_its_object_and_not_its_background():
    images = [make_textured_image(3, (240, 320)) for _ in range(5)]
    for step, image in enumerate(images):
        image[50:190, 90:230] = SCENE[:140, 75 * step : 75 * step + 140]
    assert orderless.find_pairs(images).pairs == [(0, 1), (1, 2), (2, 3), (3, 4)]
    match = orderless.match_pair(images[0], images[1])
    assert np.mean(abs(match.correspondences @ [1, 0, -1, 0] - 75) < 2) > 0.95


def test_near_identical_frames_use_up_neither_candidates_nor_top(monkeypatch):
    monkeypatch.setattr(candidates, "_SEQUENCE_NEIGHBOURS", 0)
    rng = np.random.default_rng(0)
    frames = [crop_scene(left) + rng.normal(0, 2, (240, 320)) for left in [0, 190, 380] * 5]
    result = orderless.find_pairs(frames, top=2, verify=3, max_features=500)
    assert result.groups == [list(range(15))]
    assert DisjointSets(15, result.pairs).list_sets() == result.groups
    assert orderless.find_pairs(frames[::3], max_features=500).groups == [list(range(5))]


def test_features_without_positions_are_only_ranked():
    descriptors = [make_features(seed, count=300).descriptors for seed in (0, 1, 0)]
    images = list(map(orderless.LocalFeatures, descriptors))
    assert (0, 2) in orderless.find_pairs(images, top=1, verify=0).pairs
    with pytest.raises(orderless.ImageError, match=r"images\[0\]: features without positions"):
        orderless.find_pairs(images)


def test_sequence_and_position_add_candidates():
    times = "9", "1", "2", "3", "4", "5", "6", "7", "8"
    pairs = set(candidates.find_sequence_pairs([PhotoMetadata(capture_time=t) for t in times]))
    assert {(0, 3), (8, 0)} <= pairs
    assert not {(0, 4), (4, 0)} & pairs
    longitudes = [179.999, *range(12), -179.999]
    metadata = [PhotoMetadata(), *(PhotoMetadata(position=(10, value)) for value in longitudes)]
    pairs = set(candidates.find_position_pairs(metadata))
    assert (1, 14) in pairs
    assert (2, 1) not in pairs
    assert not any(0 in pair for pair in pairs)


@pytest.mark.parametrize("seed", range(5))
def test_selection_keeps_the_components(seed):
    rng = np.random.default_rng(seed)
    pairs = list(dict.fromkeys(tuple(sorted(rng.choice(30, 2, False).tolist())) for _ in range(45)))
    selected = select_top_pairs(30, pairs, [], top=1)
    assert len(selected) < len(pairs)
    assert DisjointSets(30, selected).list_sets() == DisjointSets(30, pairs).list_sets()


def test_loops_reject_a_repeated_structure_but_keep_a_loop_closure():
    # Features 0 to 49 and 50 to 99 are two identical windows. The others are unique.
    def link(features, offset=0):
        return np.int32([[feature, feature + offset] for feature in features])

    matches = {
        (0, 1): link(range(300)),
        (1, 2): link(range(300)),
        (2, 3): link(range(300, 600)),
        (3, 4): link(range(600, 900)),
        (4, 5): link(range(600, 900)),
        (0, 2): link(range(50), offset=50),  # Image 1 sees these as different windows.
        (0, 4): link(range(40)),  # No image confirms it, and the window is ambiguous.
        (0, 5): link(range(900, 930)),  # No image confirms it either.
        (0, 6): link(range(20)),  # The only pair of image 6.
    }
    strengths = {pair: len(rows) for pair, rows in matches.items()}
    assert find_contradicted_pairs(strengths, [1000] * 7, matches.get) == {(0, 2), (0, 4)}
