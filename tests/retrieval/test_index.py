"""`ImageIndex` through its public interface."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from support import write_image
from views import compute_epipolar_errors, make_features, make_textured_image, render_forest_view

import orderless
from orderless.retrieval.indexing import writer

EXIF_ORIENTATION_TAG = 274


@pytest.fixture(scope="module")
def tree():
    images = [make_features(seed) for seed in range(100, 120)]
    return orderless.VocabularyTree(branching=6, depth=2).fit(images)


def get_ids(matches):
    return [match.id for match in matches]


def rank_all_images(index, query, **settings):
    matches = index.search(query, top=99, keep_unverified=True, **settings)
    return [match.figures(places=True) for match in matches]


def compute_transfer_errors(correspondences, homography):
    query_points, database_points = np.hsplit(correspondences, 2)
    projected_points = cv2.perspectiveTransform(query_points[None], homography)[0]
    return np.linalg.norm(projected_points - database_points, axis=1)


def test_match_coordinates_refer_to_upright_original_image(tmp_path):
    image = cv2.resize(make_textured_image(1), (2600, 2000), interpolation=cv2.INTER_CUBIC)
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    path = write_image(tmp_path / "large.jpg", np.rot90(image), exif=exif)
    index = orderless.ImageIndex(tmp_path / "index")
    index.add([path, make_textured_image(2), make_textured_image(3)])
    image_to_query = np.array([[0.1, 0.03, 40], [-0.02, 0.11, 70], [3e-5, 1e-5, 1]])
    (match,) = index.search(cv2.warpPerspective(image, image_to_query, (380, 330)))
    assert match.id == str(path)
    assert match.fundamental is None
    assert match.inliers == len(match.correspondences) > 50
    for homography in np.linalg.inv(image_to_query), match.transform:
        assert np.median(compute_transfer_errors(match.correspondences, homography)) < 5
    unrelated_query = make_textured_image(4)
    assert index.search(unrelated_query) == []
    assert {match.inliers for match in index.search(unrelated_query, keep_unverified=True)} == {0}
    assert index.search(image, exclude=[path]) == []


def test_retry_finds_low_contrast_object_in_clutter(tmp_path):
    index = orderless.ImageIndex(tmp_path, max_features=300)
    index.add([make_textured_image(seed) for seed in range(3)])
    query = make_textured_image(9, shape=(300, 400))
    query[50:250, 70:330] = 90 + 0.3 * make_textured_image(1)
    assert index.search(index.describe(query)) == []
    assert get_ids(index.search(query)) == [1]


def test_non_planar_scene_has_epipolar_inliers(tmp_path):
    index = orderless.ImageIndex(tmp_path / "index")
    index.add([render_forest_view(phase) for phase in (0.13, 0.4, 0.7)])
    (match,) = index.search(render_forest_view(0.1))
    assert match.id == 0
    assert (compute_transfer_errors(match.correspondences, match.transform) > 5).sum() > 15
    assert (compute_epipolar_errors(match.correspondences, 0.1, 0.13) < 2).mean() > 0.9
    query_points, database_points = np.hsplit(match.correspondences, 2)
    lines = np.c_[query_points, np.ones(len(query_points))] @ match.fundamental.T
    residuals = (lines[:, :2] * database_points).sum(axis=1) + lines[:, 2]
    assert (abs(residuals) < 3 * np.hypot(lines[:, 0], lines[:, 1])).all()


@pytest.mark.parametrize("seed", range(3))
def test_ranking_is_independent_of_update_history(tmp_path, tree, seed):
    def make_image(image_seed):
        return make_features(image_seed, count=20 * (image_seed % 5))

    rng = np.random.default_rng(seed)
    images_by_id = {}
    index = orderless.ImageIndex(tmp_path / "updated", tree)
    for _ in range(25):
        ids = [f"n{number}" for number in rng.choice(40, size=rng.integers(1, 8), replace=False)]
        if rng.random() < 0.35:
            removed_ids = [id for id in ids if images_by_id.pop(id, None) is not None]
            assert index.remove(removed_ids) == len(removed_ids)
        else:  # Equal images produce ties, and a fifth of the images have no features.
            images_by_id |= {id: make_image(rng.integers(15)) for id in ids}
            index.add([images_by_id[id] for id in ids], ids)
    rebuilt = orderless.ImageIndex(tmp_path / "rebuilt", vocabulary=index.folder)
    rebuilt.add(images_by_id.values(), ids=images_by_id)
    assert index.ids == rebuilt.ids == sorted(images_by_id)
    for query in map(make_image, (1, 4, 8, 13)):
        expected_id = rebuilt.search(query, top=2, verify=0)[0].id
        assert index.search(query, top=2, verify=0)[0].id == expected_id
        for scoring in "hamming", "tf-idf":
            expected_ranking = rank_all_images(rebuilt, query, scoring=scoring)
            assert rank_all_images(index, query, scoring=scoring) == expected_ranking
    index.remove(index.ids)
    assert len(index) == 0
    assert index.search(make_features(1)) == []
    assert len(list(index.folder.iterdir())) == 2


def test_vocabulary_is_relearned_until_frozen_and_descriptors_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FREEZE_FEATURE_COUNT", 6000)
    images = [make_features(seed, count=150, width=128) for seed in range(44)]
    index = orderless.ImageIndex(tmp_path / "index")
    assert index.search(make_features(0)) == []
    word_counts = []
    byte_counts = []
    for id, image in enumerate(images):
        assert index.add([image]).added == [id]
        assert get_ids(index.search(images[id // 2])) == [id // 2]
        summary = index.summary()
        word_counts.append(summary["words"])
        byte_counts.append(summary["bytes"])
        assert summary["frozen"] == (id >= 39)
    assert 30 * word_counts[0] < word_counts[39] == word_counts[-1]
    assert len(set(word_counts)) < 9
    assert byte_counts[39] < byte_counts[38] / 4
    rebuilt = orderless.ImageIndex(tmp_path / "rebuilt", index.vocabulary)
    rebuilt.add(images)
    assert rank_all_images(index, images[3]) == rank_all_images(rebuilt, images[3])


def test_automatic_ids_are_never_reused(tmp_path, tree):
    index = orderless.ImageIndex(tmp_path, tree)
    batches = [[make_features(seed), make_features(seed + 9)] for seed in range(4)]
    with ThreadPoolExecutor(max_workers=4) as executor:
        results = list(executor.map(index.add, batches))
    assert sorted(id for result in results for id in result.added) == index.ids == list(range(8))
    index.remove(7)
    assert index.add([make_features(0)]).added == [8]


def test_near_duplicate_images_do_not_degrade_vocabulary(tmp_path):
    rng = np.random.default_rng(0)
    features = make_features(0, count=200, width=128)

    def add_noise(sigma):
        noise = rng.normal(0, sigma, size=features.descriptors.shape)
        return replace(features, descriptors=features.descriptors + noise)

    index = orderless.ImageIndex(tmp_path)
    index.add([make_features(1, count=200, width=128), *(add_noise(0.03) for _ in range(100))])
    assert index.search(add_noise(0.4))[0].inliers > 150


def test_add_stores_featureless_images_and_reports_unreadable_files(tmp_path):
    index = orderless.ImageIndex(tmp_path / "index")
    bad_path = tmp_path / "bad.jpg"
    bad_path.write_text("no image")
    blank_id = "blank'; --\udcff"
    assert index.add([np.zeros((50, 50))], [blank_id]).featureless == [blank_id]
    with pytest.raises(orderless.BadImagesError, match=r"bad\.jpg"):
        index.add([bad_path, make_textured_image(0)])
    assert index.ids == [0, blank_id]
    assert index.summary()["featureless"] == [blank_id]
    assert index.search(np.zeros((50, 50)), keep_unverified=True) == []
    unpickled_index = pickle.loads(pickle.dumps(index))
    assert get_ids(unpickled_index.search(make_textured_image(0))) == [0]


@pytest.mark.parametrize("is_predefined", [False, True])
def test_incompatible_features_are_rejected(tmp_path, tree, is_predefined):
    index = orderless.ImageIndex(tmp_path / "index", tree if is_predefined else None)
    valid = make_features(0, count=300)
    for invalid, cause in (
        (make_features(1, width=33), "33 values"),
        (replace(valid, descriptors=np.ones((300, 32), np.uint8)), "256 bits"),
        (replace(valid, descriptors=valid.descriptors * 512), "have norm"),
        (replace(valid, angles=np.degrees(valid.angles)), "radians"),
    ):
        with pytest.raises(orderless.BadImagesError, match=f"id 'invalid'.*{cause}"):
            index.add([valid, invalid], ["valid", "invalid"])
        with pytest.raises(orderless.ImageError, match=cause):
            index.search(invalid)
    assert index.ids == ["valid"]


def test_verification_requires_positions_but_not_sizes(tmp_path, tree):
    images = [replace(make_features(seed), sizes=None, image_shape=None) for seed in range(9)]
    index = orderless.ImageIndex(tmp_path / "index", tree.words_)
    index.add(images)
    (match,) = index.search(replace(images[5], positions=2 * images[5].positions - [7e4, 700]))
    expected_transform = [[0.5, 0, 35e3], [0, 0.5, 350], [0, 0, 1]]
    np.testing.assert_allclose(match.transform, expected_transform, rtol=0.02, atol=0.02)
    descriptors_only = orderless.LocalFeatures(images[5].descriptors)
    assert get_ids(index.search(descriptors_only, top=1, verify=0)) == [5]
    with pytest.raises(orderless.ImageError, match="verify=0"):
        index.search(descriptors_only)


def test_settings_are_validated_persistent_and_immutable(tmp_path, tree):
    directory = tmp_path / "index"
    learner = orderless.VocabularyTree(branching=4, depth=3)
    orderless.ImageIndex(directory, learner, extractor="orb", max_features=300)
    index = orderless.ImageIndex(directory, max_features=300)
    index.add([make_textured_image(seed) for seed in range(4)])
    assert index.vocabulary.words_.shape == (64, 32)
    assert get_ids(index.search(np.rot90(make_textured_image(2)))) == [2]
    for name, value in ("extractor", "quick"), ("max_pixels", 10**6), ("vocabulary", tree):
        with pytest.raises(orderless.SettingError, match=f"made with (another )?{name}"):
            orderless.ImageIndex(directory, **{name: value})
    with pytest.raises(orderless.SettingError, match="max_features"):
        orderless.ImageIndex(tmp_path / "invalid", max_features=0)
    with pytest.raises(orderless.SettingError, match="gives 256 bits"):
        orderless.ImageIndex(tmp_path / "invalid", tree, extractor="orb")
    with pytest.raises(orderless.IndexFolderError, match="new or empty directory"):
        orderless.ImageIndex(tmp_path)
    assert list(tmp_path.iterdir()) == [directory]
