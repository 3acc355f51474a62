import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from routes import render_day_frame, render_night_frame
from views import make_features, make_textured_image

from orderless import ImageError, ImageIndex, IndexFolderError, SettingError
from orderless.retrieval import place_query
from orderless.retrieval.indexing import writer
from orderless.retrieval.storage.file_table import FileTable

GOLDEN_DIRECTORY = Path(__file__).with_name("golden-places")


def build_index(directory, positions, **options):
    index = ImageIndex(directory, recipe="places", **options)
    index.add([render_day_frame(position) for position in positions], ids=positions)
    return index


def search_ids(index, image, **options):
    return [match.id for match in index.search(image, **options)]


@pytest.fixture(scope="module")
def route_index(tmp_path_factory):
    return build_index(tmp_path_factory.mktemp("route"), range(40))


def test_night_frames_match_their_place_with_its_displacement(route_index):
    for position in 3, 17, 38:
        match, *others = route_index.search(render_night_frame(position + 0.2))
        assert match.id == position
        assert match.inliers == len(match.correspondences) > 20
        np.testing.assert_allclose(match.transform @ [144, 84, 1], [158.4, 84, 1], atol=4)
        assert all(abs(other.id - position) <= 3 and other.score <= match.score for other in others)


def test_unknown_and_excluded_places_have_no_match(route_index):
    assert not any(route_index.search(render_night_frame(i, seed=1)) for i in range(10))
    assert not route_index.search(render_day_frame(20), exclude=range(16, 25))


def test_unverified_images_fill_the_list(route_index):
    matches = route_index.search(render_day_frame(50), top=25, keep_unverified=True)
    assert [match.inliers for match in matches] == [0] * 25
    assert search_ids(route_index, render_day_frame(7), verify=0, top=1) == [7]


def test_second_batch_is_compared_only_without_a_high_score(route_index, monkeypatch):
    monkeypatch.setattr(place_query, "compute_signature_cosines", lambda *_: -np.arange(40) / 1000)
    assert search_ids(route_index, render_night_frame(30), top=1) == [30]
    assert not route_index.search(render_night_frame(30), verify=20)
    # Image 15 ends the first batch, and shares three quarters of image 16.
    assert search_ids(route_index, render_night_frame(16), top=1) == [15]


def test_similarity_orders_matches_but_does_not_verify_them(tmp_path, monkeypatch):
    index = ImageIndex(tmp_path, recipe="places")
    index.add([render_day_frame(position) for position in (0, 0.1, 30)])
    query = render_night_frame(0)
    assert search_ids(index, query) == [0, 1]
    monkeypatch.setattr(place_query, "compute_signature_cosines", lambda *_: np.array([0, 5, 9]))
    first, second = index.search(query)
    assert (first.id, second.id, first.score) == (1, 0, second.score)


def test_overestimated_score_does_not_verify_a_match(tmp_path, monkeypatch):
    index = ImageIndex(tmp_path, recipe="places")
    index.add([render_day_frame(position) for position in [0] * 5 + [*range(10, 60, 5)]])
    monkeypatch.setattr(place_query, "_COARSE_GAIN", 50)
    assert sorted(search_ids(index, render_night_frame(0))) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("crop", [np.s_[:, 60:228], np.s_[20:148, 34:254], np.s_[30:140]])
def test_other_aspect_ratio_and_zoom_match_in_original_pixels(route_index, crop):
    query = cv2.resize(render_night_frame(9)[crop], None, fx=2, fy=2)
    match = route_index.search(query)[0]
    assert match.id == 9
    centre = [query.shape[1] / 2, query.shape[0] / 2, 1]
    np.testing.assert_allclose(match.transform @ centre, [144, 84, 1], atol=6)


def test_index_that_grows_from_one_frame_is_searchable_throughout(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FREEZE_CELL_COUNT", 8000)
    index = ImageIndex(tmp_path, recipe="places")
    for position in range(0, 56, 4):
        assert not index.search(render_night_frame(position))
        index.add([index.describe(render_day_frame(position))], ids=[position])
        assert search_ids(index, render_night_frame(position)) == [position]
    summary = index.summary()
    assert (summary["recipe"], summary["images"], summary["frozen"]) == ("places", 14, True)
    assert search_ids(pickle.loads(pickle.dumps(index)), render_night_frame(0)) == [0]


def test_shared_vocabulary_makes_results_independent_of_history(tmp_path, route_index):
    fresh = build_index(tmp_path / "fresh", [2, 3, 9], vocabulary=route_index.folder)
    edited = build_index(tmp_path / "edited", [9, 4, 30, 3], vocabulary=route_index.folder)
    edited.remove([4, 30])
    edited.add([render_day_frame(2)], ids=[2])
    expected, actual = (
        [match.figures() for match in index.search(render_night_frame(3), keep_unverified=True)]
        for index in (fresh, edited)
    )
    assert len(actual) == edited.summary()["images"] == 3
    assert actual == expected


def test_static_overlay_is_not_a_match(tmp_path):
    def add_overlay(frame):
        frame[-56:] = make_textured_image(9, (56, 288))
        return frame

    index = ImageIndex(tmp_path, recipe="places")
    index.add([add_overlay(render_day_frame(position)) for position in range(0, 40, 2)])
    assert not any(index.search(add_overlay(render_day_frame(i, seed=1))) for i in range(5))
    assert search_ids(index, add_overlay(render_night_frame(10)), top=1) == [5]


def test_static_camera_matches_its_scene(tmp_path):
    index = ImageIndex(tmp_path, recipe="places")
    index.add([render_day_frame(0)] * 12)
    assert index.search(render_night_frame(0))
    assert not index.search(render_night_frame(20))


def test_masked_pixels_are_not_matched(route_index):
    query = np.ma.array(np.hstack([render_day_frame(5)[:, :144], render_day_frame(30)[:, 144:]]))
    query[:, :144] = np.ma.masked
    ids = search_ids(route_index, query)
    assert 30 in ids
    assert 5 not in ids


def test_images_without_patches_are_featureless(tmp_path):
    images = [np.zeros((50, 60)), np.random.default_rng(0).random((2, 900))]
    index = ImageIndex(tmp_path, recipe="places")
    assert index.add(images).featureless == [0, 1]
    index.add([render_day_frame(0)])
    assert not any(index.search(image, keep_unverified=True) for image in images)
    assert index.summary()["featureless"] == [0, 1]


@pytest.mark.parametrize("brightness", [15, 200])
def test_blank_frames_with_vignetting_do_not_match(tmp_path, brightness):
    y, x = np.mgrid[-135:135, -240:240]
    shading = brightness * np.exp(-(x**2 + y**2) / 9e4)
    frames = [render_day_frame(0), shading.astype(np.uint8)]
    index = ImageIndex(tmp_path, recipe="places")
    featureless_ids = index.add(frames).featureless
    assert not index.search((0.93 * shading).astype(np.uint8))
    assert featureless_ids == [1]


def test_frame_costs_at_most_8_kilobytes(tmp_path):
    index = build_index(tmp_path, range(2))
    initial_size = index.summary()["bytes"]
    index.add([render_day_frame(position / 2) for position in range(100)])
    assert index.summary()["bytes"] - initial_size < 100 * 8000


def test_invalid_settings_and_features_are_refused(tmp_path, route_index):
    with pytest.raises(SettingError, match="recipe must be one of keypoints, places"):
        ImageIndex(tmp_path, recipe="place")
    with pytest.raises(SettingError, match="no setting 'max_pixels'"):
        ImageIndex(tmp_path, recipe="places", max_pixels=10**6)
    with pytest.raises(SettingError, match="must be a non-empty index"):
        ImageIndex(tmp_path, np.eye(3), recipe="places")
    with pytest.raises(SettingError, match='requires the recipe "places"'):
        ImageIndex(tmp_path, route_index.folder)
    assert not list(tmp_path.iterdir())
    with pytest.raises(SettingError, match="made with recipe=places"):
        ImageIndex(route_index.folder, recipe="keypoints")
    with pytest.raises(SettingError, match="no setting 'min_inliers'"):
        route_index.search(render_day_frame(0), min_inliers=9)
    with pytest.raises(ImageError, match="accepts only the features"):
        route_index.search(make_features(0))


def test_failed_commit_leaves_the_previous_state(tmp_path, monkeypatch):
    index = build_index(tmp_path, [0])

    def fail_write(*arguments):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(FileTable, "replace_segments", fail_write)
        with pytest.raises(OSError, match="full"):
            index.add([render_day_frame(10), render_day_frame(20)], ids=[10, 20])
    assert index.summary()["images"] == 1
    assert search_ids(index, render_night_frame(0)) == [0]


@pytest.mark.parametrize("statement", ["DELETE FROM kept", "UPDATE kept SET frames = x'00'"])
def test_damaged_grid_is_detected(tmp_path, statement):
    index = build_index(tmp_path, [0])
    with closing(sqlite3.connect(tmp_path / "index.sqlite")) as connection, connection:
        connection.execute(statement)
    for operation in index.summary, lambda: index.search(render_day_frame(0)):
        with pytest.raises(IndexFolderError, match="damaged"):
            operation()


def test_golden_index_opens_with_the_same_scores(tmp_path):
    index = ImageIndex.open(shutil.copytree(GOLDEN_DIRECTORY, tmp_path / "index"))
    assert index.summary()["images"] == 2
    (match,) = index.search(render_night_frame(8))
    assert (match.id, match.score) == (8, pytest.approx(83.6, rel=0.03))
    # The stored signatures equal those that today's extractor and quantiser give.
    assert index.search(render_day_frame(8), verify=0)[0].score > 0.9
