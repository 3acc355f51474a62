import numpy as np
import pytest
from routes import render_day_frame, render_night_frame

from orderless import ImageIndex, SettingError, write_search_report

ALIAS_POSITION = 12


@pytest.fixture(scope="module")
def route_index(tmp_path_factory):
    """A route whose last image, with the id "alias", duplicates one in its middle."""
    index = ImageIndex(tmp_path_factory.mktemp("route"), recipe="places")
    frames = [render_day_frame(position) for position in range(50)]
    frames[ALIAS_POSITION] = render_day_frame(ALIAS_POSITION + 0.05)
    # Ids in descending order, as the order of the index is that of addition.
    index.add([*frames, render_day_frame(ALIAS_POSITION)], ids=[*range(0, -50, -1), "alias"])
    return index


@pytest.mark.parametrize("speed", [1, 3, -2, -9])
def test_order_resolves_an_alias_at_any_speed(route_index, speed):
    query = render_night_frame(ALIAS_POSITION)
    assert route_index.search(query)[0].id == "alias"
    sequence = route_index.start_sequence(top=1)
    for position in ALIAS_POSITION + speed * np.array([-4, -3, -2, -1]):
        assert sequence.search(render_day_frame(position))
    assert sequence.search(query)[0].id == -ALIAS_POSITION


def test_slow_queries_stay_on_the_nearest_image(route_index):
    sequence = route_index.start_sequence(top=1)
    for position in np.arange(30, 33, 0.2):
        assert abs(sequence.search(render_night_frame(position))[0].id + position) < 1


def test_track_verifies_a_weak_frame(route_index):
    weak_frame = render_night_frame(25, noise=10)
    score = route_index.search(weak_frame, keep_unverified=True)[0].score
    sequence = route_index.start_sequence(top=1, min_score=1.2 * score)
    for _ in range(10):  # Persistence alone does not verify it.
        assert not sequence.search(weak_frame)
    for position in range(20, 25):
        sequence.search(render_day_frame(position))
    assert sequence.search(weak_frame)[0].id == -25


def test_track_ends_off_the_route_and_restarts_anywhere(route_index):
    sequence = route_index.start_sequence(top=1)
    for position in range(20, 25):
        sequence.search(render_day_frame(position))
    assert not sequence.search(np.zeros((90, 160)))
    assert not any(sequence.search(render_day_frame(i, seed=1)) for i in range(3))
    assert sequence.search(render_night_frame(40))[0].id == -40


def test_batch_equals_online_search(route_index):
    frames = [render_night_frame(position) for position in range(8, 15)]
    online = route_index.start_sequence()
    expected = [[match.figures() for match in online.search(frame)] for frame in frames]
    results = route_index.start_sequence().search_frames(frames)
    assert [[match.figures() for match in matches] for _, matches in results] == expected


def test_index_may_change_between_queries(tmp_path):
    index = ImageIndex(tmp_path / "index", recipe="places")
    sequence = index.start_sequence(top=1, keep_history=True)
    frames = [render_day_frame(position) for position in (0, 8, 16, 0, 8)]
    results = []
    for frame_id, frame in enumerate(frames):
        results.append((frame, sequence.search(frame)))
        index.add([frame], ids=[frame_id])
        if frame_id == 3:
            index.remove([0])
    assert [[match.id for match in matches] for _, matches in results] == [[], [], [], [0], [1]]
    write_search_report(results, tmp_path / "report.html", sequence=sequence)
    assert "2 of 5 queries have a verified match" in (tmp_path / "report.html").read_text()


def test_unsupported_uses_are_refused(tmp_path, route_index):
    with pytest.raises(SettingError, match='requires an index with the recipe "places"'):
        ImageIndex(tmp_path / "index").start_sequence()
    with pytest.raises(SettingError, match="verify of at least 1"):
        route_index.start_sequence(verify=0)
    with pytest.raises(SettingError, match="keep_history=True"):
        write_search_report([], tmp_path / "report.html", sequence=route_index.start_sequence())
