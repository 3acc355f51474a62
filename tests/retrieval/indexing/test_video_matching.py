from pathlib import Path

import numpy as np
import pytest
from routes import render_day_frame, write_video
from support import write_image

from orderless import BadImagesError, DataError, ImageIndex, add_masks
from orderless.retrieval.storage.file_state import get_file_id, parse_birth_time


def write_route_video(path, seed=0, frame_count=4):
    return write_video(path, [render_day_frame(5 * i, seed) for i in range(frame_count)])


def list_frame_ids(name, indices):
    return [f"{name}#frame={index}" for index in indices]


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    index = ImageIndex("index", recipe="places")
    assert index.add([write_route_video("a.avi")], frame_step=2).added == list_frame_ids(
        "a.avi", [0, 2]
    )
    return index


def test_only_new_frames_are_added_under_any_spelling(index):
    result = index.add([Path("a.avi").absolute()])
    assert result.added == list_frame_ids("a.avi", [1, 3])
    assert result.unchanged == list_frame_ids("a.avi", [0, 2])
    (match,) = index.search(render_day_frame(15))
    assert (match.id, match.path) == ("a.avi#frame=3", str(Path("a.avi").resolve()))
    assert index.remove("a.avi") == 4


def test_moved_video_keeps_its_frames_and_deleted_one_is_pruned(index):
    Path("a.avi").rename("b.avi")
    result = index.add(["b.avi"], frame_step=2)
    assert not result.added
    assert list(result.moved.values()) == index.ids == list_frame_ids("b.avi", [0, 2])
    Path("b.avi").unlink()
    assert index.prune().removed == list_frame_ids("b.avi", [0, 2])


def test_video_that_is_written_in_place_replaces_all_its_frames(index):
    if not parse_birth_time(get_file_id(b"a.avi")):
        pytest.skip("the file system records no creation times")
    Path("a.avi").write_bytes(b"not a video")
    assert index.add(["a.avi"], skip_bad=True).skipped
    assert len(index) == 2
    Path("a.avi").write_bytes(write_route_video(Path("b.avi"), seed=1, frame_count=2).read_bytes())
    assert index.add(["a.avi"]).replaced == ["a.avi#frame=0"]
    assert index.ids == list_frame_ids("a.avi", [0, 1])
    assert not index.search(render_day_frame(0))


def test_different_video_with_the_same_name_is_refused(index):
    write_route_video(Path("b.avi"), seed=1).replace("a.avi")
    with pytest.raises(BadImagesError, match="a different video under this name"):
        index.add(["a.avi"])
    assert index.search(render_day_frame(0))[0].id == "a.avi#frame=0"


def test_mask_applies_to_every_frame(index):
    mask = np.full((168, 288), 255, np.uint8)
    mask[:, 144:] = 0
    feature_count = index.summary()["features"]
    videos = add_masks(["a.avi"], write_image(Path("mask.png"), mask))
    assert len(index.add(videos, frame_step=2).replaced) == 2
    assert index.summary()["features"] == feature_count / 2
    assert not index.add(videos, frame_step=2).added
    wrong_size = add_masks([write_route_video("b.avi")], write_image(Path("small.png"), mask[:9]))
    (error,) = index.add(wrong_size, skip_bad=True).skipped
    assert str(error).startswith("b.avi: frame 0: its mask")


def test_bad_video_does_not_stop_the_other_inputs(index):
    result = index.add(["missing.mp4", render_day_frame(40)], skip_bad=True)
    assert ([error.name for error in result.skipped], result.added) == (["missing.mp4"], [0])
    with pytest.raises(DataError, match="ids cannot be given"):
        index.add(["a.avi"], ids=["drive"])


def test_keypoint_index_takes_videos(tmp_path):
    path = write_route_video(tmp_path / "a.avi")
    index = ImageIndex(tmp_path / "index")
    index.add([path])
    results = [(query, matches[0].id) for query, matches in index.search_frames([path], 3)]
    assert results == [(id, id) for id in list_frame_ids(path, [0, 3])]
