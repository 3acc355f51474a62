"""One query of an index with the recipe "places", in three stages.

1. The inverted file ranks all images.
2. The scores of the best 16 are estimated from an eighth of their patches. Unless one of those
   scores is high, the other images of the best `verify` follow.
3. The best four, by estimate and by the inverted file's similarity, are compared in full at three
   scales. Any other image that would be returned as verified is compared in full at one scale.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

import numpy as np

from orderless._runtime.arrays import Floats
from orderless._runtime.parameters import check_number
from orderless.retrieval.cell_grid import CellGrid, Patches
from orderless.retrieval.frames import Matrix
from orderless.retrieval.match import Match
from orderless.retrieval.query import (
    BaseSearchSettings,
    read_records,
    run_on_snapshot,
    select_top_slots,
)
from orderless.retrieval.scoring.aggregated import compute_signature_cosines
from orderless.retrieval.scoring.inverted_file import Mask, Scores, Slots, Snapshot
from orderless.retrieval.scoring.place_vocabulary import PlaceVocabulary
from orderless.retrieval.storage.database import Database
from orderless.retrieval.storage.records import Id, Record
from orderless.retrieval.verification.patch_agreement import Agreement, compare_patches

_FIRST_BATCH_SIZE = 16
_EARLY_EXIT_RATIO = 1.6
"""An estimate of this multiple of `min_score` in the first batch ends the second stage."""
_COARSE_STRIDE = 8
_COARSE_GAIN = 2.6
"""The typical ratio of a final score to that of the second stage."""
_SCALES = 0.8, 1.0, 1.25
_FINE_STRIDE = 2
"""At scale 1. It is larger at smaller scales, which have more patches."""
_MAX_CROP_SCALE = 2
_RERANK_COUNT = 4
_PREDICTED_RERANK_COUNT = 2
_SIMILARITY_WEIGHT = 15


@dataclass(frozen=True)
class PlaceSearchSettings(BaseSearchSettings):
    """The validated settings that `ImageIndex.search` documents for the recipe "places"."""

    verify: int = 48
    min_score: float = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("min_score", self.min_score)


class Candidate(NamedTuple):
    """An indexed image that was compared with the query."""

    record: Record
    grid: CellGrid
    similarity: float
    """The inverted file's score."""
    score: float
    agreement: Agreement | None
    """None if the image was only ranked."""
    is_verified: bool = False

    def to_match(self, query: CellGrid) -> Match:
        """Return the match, with its geometry in pixels if `is_verified`."""
        if not (self.is_verified and self.agreement and self.agreement.score):
            return Match(self.record.id, self.score, record=self.record)
        inliers = self.agreement.select_inliers()
        query_points = _to_pixels(inliers[:, :2], query)
        database_points = _to_pixels(inliers[:, 2:], self.grid)
        return Match(
            id=self.record.id,
            score=self.score,
            inliers=len(inliers),
            transform=_fit_affine_transform(query_points, database_points),
            correspondences=np.hstack([query_points, database_points]),
            record=self.record,
        )


class Ranking(NamedTuple):
    """The result of a query, with the unverified candidates."""

    candidates: list[Candidate]
    """In descending order of score."""
    snapshot: Snapshot
    similarities: Scores
    """The inverted file's score of each slot."""


def search_places(
    database: Database, query: CellGrid, settings: PlaceSearchSettings, excluded_ids: list[Id]
) -> list[Match]:
    """Return the matches, best first."""
    candidates = rank_places(database, query, settings, excluded_ids).candidates
    return select_matches(query, candidates, settings)


def select_matches(
    query: CellGrid, candidates: list[Candidate], settings: PlaceSearchSettings
) -> list[Match]:
    """Return the matches for the first `top` of the sorted `candidates`."""
    keeps_all = settings.keep_unverified or not settings.verify
    return [
        candidate.to_match(query)
        for candidate in candidates[: settings.top]
        if candidate.is_verified or keeps_all
    ]


def sort_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Return `candidates` in descending order of score, with the verified ones first."""
    return sorted(candidates, key=lambda candidate: (not candidate.is_verified, -candidate.score))


def rank_places(
    database: Database,
    query: CellGrid,
    settings: PlaceSearchSettings,
    excluded_ids: list[Id],
    predicted_keys: Sequence[int] = (),
) -> Ranking:
    """Score the best images and those of `predicted_keys`."""
    rank_snapshot = partial(_rank_snapshot, database, query, settings, list(predicted_keys))
    return run_on_snapshot(database, excluded_ids, rank_snapshot)


def _rank_snapshot(
    database: Database,
    query: CellGrid,
    settings: PlaceSearchSettings,
    predicted_keys: list[int],
    snapshot: Snapshot,
    is_eligible: Mask,
) -> Ranking:
    vocabulary = snapshot.place_vocabulary
    empty_ranking = Ranking([], snapshot, np.zeros(len(snapshot.keys)))
    if not (vocabulary and snapshot.is_live.any()):
        return empty_ranking
    patches = vocabulary.weight_patches(vocabulary.describe_grid(query))
    if not len(patches.descriptors):
        return empty_ranking
    words, signatures = vocabulary.compute_signatures(patches.descriptors)
    similarities = compute_signature_cosines(snapshot, words, signatures)
    count = max(settings.top, settings.verify)
    top_slots = select_top_slots(similarities, is_eligible, count)
    top_slots = top_slots[np.argsort(-similarities[top_slots], kind="stable")[:count]]
    read_candidates = partial(_read_candidates, database, snapshot, similarities)
    if not settings.verify:
        return Ranking(read_candidates(top_slots), snapshot, similarities)
    predicted_slots = snapshot.find_slots(predicted_keys)
    first_slots = np.union1d(
        top_slots[: max(settings.top, _FIRST_BATCH_SIZE)],
        predicted_slots[is_eligible[predicted_slots]],
    )
    candidates: list[Candidate] = []
    for slots in first_slots, np.setdiff1d(top_slots, first_slots):
        candidates += (
            _estimate_score(vocabulary, patches, item) for item in read_candidates(slots)
        )
        if any(item.score >= _EARLY_EXIT_RATIO * settings.min_score for item in candidates):
            break
    candidates.sort(key=lambda item: -(item.score + _SIMILARITY_WEIGHT * item.similarity))
    candidates = _verify_candidates(vocabulary, query, candidates, settings, predicted_keys)
    return Ranking(sort_candidates(candidates), snapshot, similarities)


def _read_candidates(
    database: Database, snapshot: Snapshot, similarities: Scores, slots: Slots
) -> list[Candidate]:
    """Return the images in `slots`, with their `similarities` as scores."""
    keys = snapshot.keys[slots].tolist()
    with database.begin_read() as transaction:
        records = read_records(transaction, snapshot, keys)
        grids = transaction.grids.read_grids(keys)
    return [
        Candidate(records[key], grids[key], similarity, score=similarity, agreement=None)
        for key, similarity in zip(keys, similarities[slots].tolist(), strict=True)
    ]


def _estimate_score(vocabulary: PlaceVocabulary, query: Patches, candidate: Candidate) -> Candidate:
    """Return `candidate` with the score of the second stage."""
    patches = vocabulary.describe_grid(candidate.grid, stride=_COARSE_STRIDE)
    agreement = compare_patches(query, patches)
    return candidate._replace(score=_COARSE_GAIN * agreement.score, agreement=agreement)


def _verify_candidates(
    vocabulary: PlaceVocabulary,
    query: CellGrid,
    candidates: list[Candidate],
    settings: PlaceSearchSettings,
    predicted_keys: list[int],
) -> list[Candidate]:
    """Run the third stage on `candidates`, which the second stage has sorted, best first."""
    keys = [candidate.record.key for candidate in candidates]
    sorted_predicted_keys = [key for key in keys if key in predicted_keys]
    rerank_keys = {*keys[:_RERANK_COUNT], *sorted_predicted_keys[:_PREDICTED_RERANK_COUNT]}
    describe_query = cache(partial(_describe_query, vocabulary, query))
    compare_at_scales = partial(_compare_at_scales, vocabulary, describe_query, settings.min_score)
    results = _order_by_priority(
        compare_at_scales(candidate, _list_scales(query, candidate.grid))
        for candidate in candidates
        if candidate.record.key in rerank_keys
    )
    # A less accurate score must not outrank a more accurate one.
    max_score = min((result.score for result in results[:_RERANK_COUNT]), default=math.inf)
    verified_count = sum(result.is_verified for result in results)
    for candidate in candidates:
        if candidate.record.key in rerank_keys:
            continue
        result = candidate
        if verified_count < settings.top and min(candidate.score, max_score) >= settings.min_score:
            _, result = compare_at_scales(candidate, [1.0])
            verified_count += result.is_verified
        results.append(result._replace(score=min(result.score, max_score)))
    return results


def _order_by_priority(items: Iterable[tuple[float, Candidate]]) -> list[Candidate]:
    """Sort (priority, candidate) pairs, and limit each score to the preceding one."""
    ordered = sorted(items, key=lambda item: (not item[1].is_verified, -item[0]))
    scores = accumulate((candidate.score for _, candidate in ordered), min)
    return [item._replace(score=score) for (_, item), score in zip(ordered, scores, strict=True)]


def _list_scales(query: CellGrid, candidate: CellGrid) -> list[float]:
    """Return `_SCALES`, and any beyond them at which the images have equal heights or widths.

    Images are reduced to equal areas, so a crop to another aspect ratio has such a scale.
    """
    ratios = np.divide(query.cells.shape[:2], candidate.cells.shape[:2])
    crop_scales = ratios.clip(1 / _MAX_CROP_SCALE, _MAX_CROP_SCALE).tolist()
    return [*_SCALES, *(scale for scale in crop_scales if not _SCALES[0] <= scale <= _SCALES[-1])]


def _describe_query(vocabulary: PlaceVocabulary, query: CellGrid, scale: float) -> Patches:
    stride = math.ceil(_FINE_STRIDE / scale)
    return vocabulary.weight_patches(vocabulary.describe_grid(query, scale, stride))


def _compare_at_scales(
    vocabulary: PlaceVocabulary,
    describe_query: Callable[[float], Patches],
    min_score: float,
    candidate: Candidate,
    scales: list[float],
) -> tuple[float, Candidate]:
    """Return a priority, and `candidate` with the mean score of its three best scales.

    Adjacent frames have similar scores. The priority favours the nearest camera position, where the
    scale is 1 and the inverted file's similarity is highest. It orders, but never verifies.
    """
    candidate_patches = vocabulary.describe_grid(candidate.grid)
    agreements = {
        scale: compare_patches(
            describe_query(scale), candidate_patches, scale, is_crop=scale not in _SCALES
        )
        for scale in scales
    }
    best_agreements = sorted(agreements.values(), key=lambda item: -item.score)[: len(_SCALES)]
    score = fmean(agreement.score for agreement in best_agreements)
    priority = (score + agreements[1.0].score) / 2 + _SIMILARITY_WEIGHT * candidate.similarity
    return priority, candidate._replace(
        score=score, agreement=best_agreements[0], is_verified=score >= min_score
    )


def _to_pixels(positions: Floats, grid: CellGrid) -> Matrix:
    matrix = grid.build_cell_to_pixel_matrix()
    return np.asarray(positions * matrix.diagonal()[:2] + matrix[:2, 2], float)


def _fit_affine_transform(source: Matrix, target: Matrix) -> Matrix:
    """Return the least-squares affine map, as a 3 × 3 matrix."""
    source_centre = source.mean(axis=0)
    target_centre = target.mean(axis=0)
    offsets = source - source_centre
    residuals = target - target_centre - offsets
    # The identity is a ridge of one squared pixel, for collinear points.
    deformation = np.linalg.solve(offsets.T @ offsets + np.eye(2), offsets.T @ residuals)
    transform = np.eye(3)
    transform[:2, :2] += deformation.T
    transform[:2, 2] = target_centre - transform[:2, :2] @ source_centre
    return transform
