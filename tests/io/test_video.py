import numpy as np
import pytest
from routes import render_day_frame, write_video

from orderless import ImageError, SettingError, find_images, read_video


def test_frames_are_rgb_and_named_by_their_index(tmp_path):
    frames = [np.full((32, 48, 3), [20 * index, 90, 240], np.uint8) for index in range(8)]
    path = write_video(tmp_path / "clip.avi", frames).rename(tmp_path / "é %d.avi")
    ids, images = zip(*read_video(path, frame_step=3), strict=True)
    assert ids == tuple(f"{path}#frame={index}" for index in (0, 3, 6))
    np.testing.assert_allclose(np.array(images, float), frames[::3], atol=6)


def test_truncated_video_yields_its_frames_and_then_fails(tmp_path):
    path = write_video(tmp_path / "clip.avi", [render_day_frame(i) for i in range(20)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = read_video(path)
    assert next(frames)[0].endswith("#frame=0")
    with pytest.raises(ImageError, match=r"clip.avi: the video is truncated .* of 20 frames"):
        list(frames)


@pytest.mark.parametrize("content", [b"", b"text", None])
def test_unreadable_file_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "clip.mp4").write_bytes(content)
    with pytest.raises(ImageError, match=r"clip.mp4: (it is not a video|No such file)"):
        list(read_video(tmp_path / "clip.mp4"))


def test_frame_step_must_be_positive():
    with pytest.raises(SettingError, match="frame_step"):
        list(read_video("clip.mp4", frame_step=0))


def test_numeric_order_compares_numbers_and_fractions_by_value(tmp_path):
    names = ["2.png", "9.25.png", "9.5.png", "10.png", "a.png", "b2.png", "b10.png"]
    for name in names:
        (tmp_path / name).touch()
    expected = [str(tmp_path / name) for name in names]
    assert find_images(tmp_path, numeric_order=True) == expected
