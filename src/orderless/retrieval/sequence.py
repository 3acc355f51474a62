"""`SequenceSearch`: online place recognition that uses the order of the queries and of the index.

Each candidate of the previous query ends a track, which has a position in the index, a velocity
and a level: the moving average of its scores. A new candidate's support is the highest level among
the tracks that predict its position, and its score is the mean of that and its own score. As a
mean cannot exceed its terms, a weak resemblance is never verified merely because it persists.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.errors import ImageError, SettingError
from orderless._runtime.parameters import check_integer
from orderless.io.video import map_frames
from orderless.retrieval.cell_grid import CellGrid
from orderless.retrieval.configuration import IndexConfiguration
from orderless.retrieval.match import Match
from orderless.retrieval.place_query import (
    Candidate,
    PlaceSearchSettings,
    Ranking,
    rank_places,
    select_matches,
    sort_candidates,
)
from orderless.retrieval.scoring.inverted_file import Keys
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.records import IdsLike, as_ids
from orderless.stages.protocols import ImageInput

_LEVEL_RETENTION = 0.7
_MAX_RELATIVE_SCORE = 3
"""Scores enter a level up to this multiple of `min_score`, so that one frame cannot dominate it."""
_MIN_RELATIVE_SCORE = 0.7
"""A candidate needs this fraction of `min_score` of its own to be verified by its support."""
_BASE_TOLERANCE = 4
"""In index positions; the tolerance also grows by `_RELATIVE_TOLERANCE` times the speed."""
_RELATIVE_TOLERANCE = 0.5
_JUMP_WEIGHT = 0.2
"""The support for an unpredicted position. From such a jump, a track learns any velocity."""
_PREDICTING_TRACK_COUNT = 2
_MAX_HISTORY_COLUMNS = 1024


class SequenceStep(NamedTuple):
    """The record of one query, for the report. Positions count the searchable indexed images."""

    similarities: NDArray[np.float16]
    """The inverted file's scores by position, reduced by their maximum to at most 1,024."""
    image_count: int
    position: int | None
    """That of the best candidate, if there was any."""
    is_verified: bool


class _Track(NamedTuple):
    key: int
    velocity: float
    """In index positions per query."""
    level: float


class SequenceSearch:
    """Searches for consecutive frames of one camera. `ImageIndex.start_sequence` returns it.

    Each result depends only on the frames so far. The index may change between queries. One thread
    at a time may use an instance.

    Attributes
    ----------
    history : list of SequenceStep or None
        With `keep_history`, one item for each query, from which `write_search_report` draws the
        similarity matrix.
    """

    def __init__(
        self,
        _database: Database,
        _configuration: IndexConfiguration,
        _settings: PlaceSearchSettings,
        _history: list[SequenceStep] | None,
    ) -> None:
        if not _settings.verify:
            raise SettingError("a sequence search requires verify of at least 1")
        self._database = _database
        self._configuration = _configuration
        self._settings = _settings
        self._tracks: list[_Track] = []
        self.history = _history

    def search(self, image: ImageInput, exclude: IdsLike = ()) -> list[Match]:
        """Find the indexed images that show the place of the next frame.

        Parameters
        ----------
        image : path, array, PIL image or LocalFeatures
            The frame.
        exclude : str, int or path, or an iterable of these
            The ids or file paths of images to omit, such as the most recently added frames.

        Returns
        -------
        list of Match
            The matches, best first; empty if there is none.
        """
        return self._search_grid(self._configuration.extract_grid(image), exclude)

    def search_frames(
        self, images: Iterable[ImageInput], frame_step: int = 1
    ) -> Iterator[tuple[ImageInput, list[Match]] | ImageError]:
        """Run `search` for images and the frames of videos in order, reading them in parallel.

        Parameters
        ----------
        images : iterable of images and paths of videos
            The next frames.
        frame_step : int
            Every `frame_step`-th frame of a video is a query.

        Yields
        ------
        (query, list of Match) or ImageError
            As for `ImageIndex.search_frames`.
        """
        check_integer("frame_step", frame_step, min_value=1)
        results = map_frames(self._configuration.extract_grid, images, frame_step, "Searching")
        return (
            result if isinstance(result, ImageError) else (result[0], self._search_grid(result[1]))
            for result in results
        )

    def _search_grid(self, query: CellGrid, exclude: IdsLike = ()) -> list[Match]:
        ranking = rank_places(
            self._database, query, self._settings, as_ids(exclude), self._predict_keys()
        )
        live_keys = ranking.snapshot.live_keys
        min_score = self._settings.min_score
        tracks = []
        candidates = []
        for candidate in ranking.candidates:
            support, velocity = _find_support(self._tracks, live_keys, candidate.record.key)
            own_level = min(candidate.score, _MAX_RELATIVE_SCORE * min_score)
            level = _LEVEL_RETENTION * support + (1 - _LEVEL_RETENTION) * own_level
            tracks.append(_Track(candidate.record.key, velocity, level))
            score = (candidate.score + support) / 2
            is_supported = score >= min_score and candidate.score >= _MIN_RELATIVE_SCORE * min_score
            is_verified = is_supported or candidate.is_verified
            candidates.append(candidate._replace(score=score, is_verified=is_verified))
        # A frame without candidates, such as a black one, only weakens the tracks.
        self._tracks = sorted(tracks, key=lambda track: -track.level) or [
            track._replace(level=_LEVEL_RETENTION * track.level) for track in self._tracks
        ]
        candidates = sort_candidates(candidates)
        if self.history is not None:
            self.history.append(_build_step(ranking, candidates[0] if candidates else None))
        return select_matches(query, candidates, self._settings)

    def _predict_keys(self) -> list[int]:
        """Return the keys of the images around the next positions of the strongest tracks."""
        with self._database.begin_read() as transaction:
            live_keys = transaction.get_snapshot().live_keys
        positions = {
            round(live_keys.searchsorted(track.key) + track.velocity) + offset
            for track in self._tracks[:_PREDICTING_TRACK_COUNT]
            for offset in (-1, 0, 1)
        }
        return [int(live_keys[index]) for index in positions if 0 <= index < len(live_keys)]


def _find_support(tracks: list[_Track], live_keys: Keys, key: int) -> tuple[float, float]:
    """Return the support for the image with `key`, and the velocity of the extended track."""
    steps = live_keys.searchsorted(key) - live_keys.searchsorted([track.key for track in tracks])
    extensions = []
    for track, step in zip(tracks, steps.tolist(), strict=True):
        tolerance = _BASE_TOLERANCE + _RELATIVE_TOLERANCE * abs(track.velocity)
        weight = math.exp(-(((step - track.velocity) / tolerance) ** 4))
        if weight > _JUMP_WEIGHT:
            extensions.append((weight * track.level, (track.velocity + step) / 2))
        else:
            extensions.append((_JUMP_WEIGHT * track.level, step))
    return max(extensions, default=(0.0, 0.0))


def _build_step(ranking: Ranking, best: Candidate | None) -> SequenceStep:
    snapshot = ranking.snapshot
    similarities = ranking.similarities[snapshot.is_live]
    image_count = len(similarities)
    if image_count > _MAX_HISTORY_COLUMNS:
        starts = np.arange(_MAX_HISTORY_COLUMNS) * image_count // _MAX_HISTORY_COLUMNS
        similarities = np.maximum.reduceat(similarities, starts)
    position = int(snapshot.live_keys.searchsorted(best.record.key)) if best else None
    is_verified = bool(best and best.is_verified)
    return SequenceStep(similarities.astype(np.float16), image_count, position, is_verified)
