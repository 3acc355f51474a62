"""One query: score every image, select the best candidates, and verify them geometrically."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from orderless._runtime.errors import ImageError
from orderless._runtime.parameters import check_choice, check_integer
from orderless.retrieval.frames import compute_frames
from orderless.retrieval.match import Match, build_verified_match
from orderless.retrieval.scoring.inverted_file import Mask, Scores, Slots, Snapshot
from orderless.retrieval.scoring.voting import (
    Probes,
    compute_hamming_scores,
    find_tentative_matches,
)
from orderless.retrieval.scoring.word_counts import WEIGHTINGS, compute_word_count_scores
from orderless.retrieval.storage.damage import DamageError
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.records import Id, Record
from orderless.retrieval.storage.transaction import Transaction
from orderless.retrieval.verification.geometry import verify_candidates
from orderless.stages.features.local import LocalFeatures
from orderless.stages.settings import make_unknown_setting_error

_MAX_ASSIGNMENTS = 64


@dataclass(frozen=True)
class BaseSearchSettings:
    """The validated settings of `ImageIndex.search` that all recipes have."""

    top: int = 10
    keep_unverified: bool = False
    verify: int = 50

    def __post_init__(self) -> None:
        check_integer("top", self.top, min_value=1)
        check_choice("keep_unverified", self.keep_unverified, (False, True))
        check_integer("verify", self.verify, min_value=0)

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, object]) -> Self:
        """Return the settings, or raise `SettingError` for an unknown or invalid keyword."""
        valid_names = cls.list_names()
        if unknown_names := sorted(keywords.keys() - valid_names):
            raise make_unknown_setting_error(unknown_names[0], valid_names)
        return cls(**cast(Mapping[str, Any], keywords))

    @classmethod
    def list_names(cls) -> list[str]:
        return [field.name for field in fields(cls)]


@dataclass(frozen=True)
class SearchSettings(BaseSearchSettings):
    """The validated settings that `ImageIndex.search` documents for the recipe "keypoints"."""

    min_inliers: int = 9
    scoring: str = "hamming"
    assignments: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("min_inliers", self.min_inliers, min_value=5)
        check_choice("scoring", self.scoring, ("hamming", *WEIGHTINGS))
        check_integer("assignments", self.assignments, min_value=1, max_value=_MAX_ASSIGNMENTS)

    def to_retry_settings(self) -> Self:
        """Double `assignments`, and require one more inlier to offset the extra random matches."""
        assignments = min(2 * self.assignments, _MAX_ASSIGNMENTS)
        return replace(self, assignments=assignments, min_inliers=self.min_inliers + 1)


class StaleSnapshotError(Exception):
    """A candidate was removed after the snapshot was taken."""


def run_query(
    database: Database, features: LocalFeatures, settings: SearchSettings, excluded_ids: list[Id]
) -> list[Match]:
    """Return the matches, best first."""
    search_snapshot = partial(_search_snapshot, database, features, settings)
    return run_on_snapshot(database, excluded_ids, search_snapshot)


def run_on_snapshot[Result](
    database: Database, excluded_ids: list[Id], function: Callable[[Snapshot, Mask], Result]
) -> Result:
    """Call `function` with the current snapshot and a mask of its live slots without exclusions.

    The call is repeated with a new snapshot if it raises `StaleSnapshotError`.
    """
    while True:
        with database.begin_read() as transaction:
            snapshot = transaction.get_snapshot()
            excluded_keys = [key for id in excluded_ids for key in transaction.images.find_keys(id)]
        is_eligible = snapshot.is_live.copy()
        if is_eligible.any():
            is_eligible[snapshot.find_slots(excluded_keys)] = False
        with suppress(StaleSnapshotError):
            return function(snapshot, is_eligible)


def select_top_slots(scores: Scores, is_eligible: Mask, count: int) -> Slots:
    """Return the eligible slots with the `count` highest scores, and any that tie with them."""
    slots = np.flatnonzero(is_eligible)
    if len(slots) <= count:
        return slots
    eligible_scores = scores[slots]
    is_selected: Mask = eligible_scores >= np.partition(eligible_scores, -count)[-count]
    return slots[is_selected]


def read_records(
    transaction: Transaction, snapshot: Snapshot, keys: list[int]
) -> dict[int, Record]:
    """Return the records by key. Raise `StaleSnapshotError` if one was removed after `snapshot`."""
    records_by_key = transaction.images.find_by_keys(keys)
    if records_by_key.keys() == set(keys):
        return records_by_key
    if transaction.get_snapshot() is snapshot:
        raise DamageError("an image has features but no record")
    raise StaleSnapshotError


def _search_snapshot(
    database: Database,
    features: LocalFeatures,
    settings: SearchSettings,
    snapshot: Snapshot,
    is_eligible: Mask,
) -> list[Match]:
    if not (snapshot.quantiser and len(features)):
        return []
    snapshot.quantiser.check_descriptors(features.descriptors)
    if not snapshot.is_live.any():
        return []
    probes = Probes.from_descriptors(snapshot.quantiser, features.descriptors, settings.assignments)
    scores = _compute_scores(snapshot, features, probes, settings.scoring)
    candidate_count = max(settings.top, settings.verify)
    slots = select_top_slots(scores, is_eligible & (scores > 0), candidate_count)
    if len(slots) > candidate_count:
        ranked_slots = list(_read_ranked_records(database, snapshot, scores, slots))
        slots = np.array(ranked_slots[:candidate_count])
    if settings.verify and len(slots):
        matches = _verify_slots(database, snapshot, features, settings, probes, scores, slots)
    else:
        records = _read_ranked_records(database, snapshot, scores, slots)
        matches = [
            Match(record.id, float(scores[slot]), record=record) for slot, record in records.items()
        ]
    matches.sort(key=lambda match: (not match.inliers, -match.score))
    return matches[: settings.top]


def _compute_scores(
    snapshot: Snapshot, features: LocalFeatures, probes: Probes, scoring: str
) -> Scores:
    if scoring == "hamming":
        return compute_hamming_scores(snapshot, probes, len(features))
    assert snapshot.quantiser
    words, _ = snapshot.quantiser.assign_words(features.descriptors, assignments=1)
    return compute_word_count_scores(snapshot, words.ravel(), scoring)


def _verify_slots(
    database: Database,
    snapshot: Snapshot,
    features: LocalFeatures,
    settings: SearchSettings,
    probes: Probes,
    scores: Scores,
    slots: Slots,
) -> list[Match]:
    """Return a match for each of `slots` that is verified, or with `keep_unverified`, for all."""
    frames, grid = compute_frames(features)
    feature_indices, database_frames, starts = find_tentative_matches(snapshot, probes, slots)
    has_positions = grid.step and (database_frames.any() or not len(database_frames))
    if not (has_positions or settings.keep_unverified):
        cause = "features without positions cannot be verified; search with verify=0"
        raise ImageError("features", cause)
    query_frames = frames.take(feature_indices, axis=0)
    verified = verify_candidates(query_frames, database_frames, starts, settings.min_inliers)
    geometry_by_slot = {int(slots[index]): geometry for index, geometry in verified}
    if not settings.keep_unverified:
        slots = np.array(list(geometry_by_slot), int)
    centre = frames[:, :2].min(axis=0) / 2 + frames[:, :2].max(axis=0) / 2
    matches = []
    for slot, record in _read_ranked_records(database, snapshot, scores, slots).items():
        score = float(scores[slot])
        if geometry := geometry_by_slot.get(slot):
            matches.append(
                build_verified_match(record, score, geometry, grid, centre, feature_indices)
            )
        else:
            matches.append(Match(record.id, score, record=record))
    return matches


def _read_ranked_records(
    database: Database, snapshot: Snapshot, scores: Scores, slots: Slots
) -> dict[int, Record]:
    """Return the records by slot, in descending order of score.

    Ties are ordered by id, because slots depend on the order in which images were added.
    """
    if not len(slots):
        return {}
    keys = snapshot.keys[slots].tolist()
    with database.begin_read() as transaction:
        records_by_key = read_records(transaction, snapshot, keys)
    records = {slot: records_by_key[key] for slot, key in zip(slots.tolist(), keys, strict=True)}
    ranked_slots = sorted(records, key=lambda slot: (-scores[slot], str(records[slot].id)))
    return {slot: records[slot] for slot in ranked_slots}
