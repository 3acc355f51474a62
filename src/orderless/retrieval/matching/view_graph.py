"""Builds the view graph of a collection, for `find_pairs` and `match_images`.

Candidates are proposed and compared in rounds. Then the pairs that only an overlay supports, or
that contradict stronger pairs, are rejected, and each image's best pairs are selected.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.grouping import Edge
from orderless._runtime.errors import ImageError
from orderless._runtime.parallel import map_batches
from orderless.io.images.exif import PhotoMetadata
from orderless.retrieval.matching import candidates
from orderless.retrieval.matching.collection import Collection
from orderless.retrieval.matching.fixed_regions import (
    OverlayEvidence,
    PairCells,
    find_occupied_cells,
)
from orderless.retrieval.matching.loops import find_contradicted_pairs
from orderless.retrieval.matching.selection import DisjointSets, select_top_pairs
from orderless.retrieval.matching.two_view import get_matched_points
from orderless.retrieval.query import SearchSettings

DEFAULT_TOP = 20

_MAX_REDUNDANT_DISPLACEMENT = 20
"""In units. Two views whose matches move less than this, by their median, are near-identical."""
_MATCH_SAMPLE_SIZE = 100
_OUTSIDE_CANDIDATES = 10
"""The number of candidates from outside an image's group, if its group used up the first ones."""


@dataclass(frozen=True)
class Pairs:
    """The result of `find_pairs`. Images are identified by their indices in its input.

    Attributes
    ----------
    pairs : list of (int, int)
        The sorted, unique pairs, each with the lower index first.
    groups : list of list of int
        The connected components of the verified pairs, largest first. Each would be reconstructed
        as a separate model.
    isolated : list of int
        The images that are in no verified pair.
    match_counts : list of int
        The number of matches of each of `pairs`, or 0 if it is not verified.
    feature_counts : list of int
        The number of features of each image.
    contradicted : list of (int, int)
        The pairs that were verified, but contradict stronger pairs, as repeated structures do.
    """

    pairs: list[Edge]
    groups: list[list[int]]
    isolated: list[int]
    match_counts: list[int]
    feature_counts: list[int]
    contradicted: list[Edge]


class GraphSettings(NamedTuple):
    """The keywords of `ImageIndex.search`, and those of `ImageIndex`."""

    search: SearchSettings
    index_keywords: dict[str, object]

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, object]) -> Self:
        names = SearchSettings.list_names()
        search_keywords = {name: value for name, value in keywords.items() if name in names}
        index_keywords = {name: value for name, value in keywords.items() if name not in names}
        return cls(SearchSettings.from_keywords(search_keywords), index_keywords)


class _PairSummary(NamedTuple):
    cells: PairCells
    match_count: int = 0
    seed_count: int = 0
    is_redundant: bool = False
    """Whether the views are near-identical, so that they triangulate nothing."""


class _GraphBuilder:
    """Compares each proposed pair once, and keeps a summary of those that are verified."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._is_matchable = collection.has_positions & (collection.feature_counts > 0)
        self._compared_codes = np.empty(0, np.int64)
        self._summaries: dict[Edge, _PairSummary] = {}
        self._overlay_evidence = OverlayEvidence()

    def compare_pairs(self, pairs: Iterable[Edge]) -> None:
        """Compare those of `pairs` that are new. Their order and direction do not matter."""
        image_count = len(self._collection)
        indices = np.sort(np.fromiter(chain.from_iterable(pairs), np.int64).reshape(-1, 2))
        is_valid = self._is_matchable[indices].all(axis=1) & (indices[:, 0] != indices[:, 1])
        codes = np.setdiff1d(indices[is_valid] @ [image_count, 1], self._compared_codes)
        self._compared_codes = np.concatenate([self._compared_codes, codes])
        batches = map_batches(self._compare_batch, codes.tolist(), max_size=4, title="Matching")
        for pair, summary in chain.from_iterable(batches):
            self._overlay_evidence.add_pair(pair, summary.cells)
            if summary.match_count:
                self._summaries[pair] = summary

    def get_verified_pairs(self) -> dict[Edge, _PairSummary]:
        """Return the verified pairs, best first. Near-identical views come last."""
        items = [
            (pair, summary)
            for pair, summary in self._summaries.items()
            if not self._overlay_evidence.is_overlay_pair(pair, summary.cells)
        ]
        items.sort(key=lambda item: (item[1].is_redundant, -item[1].match_count, item[0]))
        return dict(items)

    def _compare_batch(self, codes: list[int]) -> list[tuple[Edge, _PairSummary]]:
        pairs = [divmod(code, len(self._collection)) for code in codes]
        return [(pair, self._summarise_pair(pair)) for pair in pairs]

    def _summarise_pair(self, pair: Edge) -> _PairSummary:
        matches, fixed_cells, is_stationary = self._collection.load_result(pair)
        if matches is None:
            return _PairSummary(PairCells(fixed_cells, is_stationary, matched=()))
        sample = matches.pairs[:: 1 + len(matches.pairs) // _MATCH_SAMPLE_SIZE]
        first_view, second_view = map(self._collection.load_view, pair)
        points = get_matched_points(first_view, second_view, sample)
        offsets = np.subtract(*points)
        is_near = np.hypot(offsets[:, 0], offsets[:, 1]) < _MAX_REDUNDANT_DISPLACEMENT
        return _PairSummary(
            cells=PairCells(fixed_cells, is_stationary, tuple(map(find_occupied_cells, points))),
            match_count=len(matches.pairs),
            seed_count=matches.seed_count,
            is_redundant=bool(2 * np.count_nonzero(is_near) > len(sample)),
        )


def build_view_graph(
    collection: Collection, metadata: Sequence[PhotoMetadata], settings: GraphSettings
) -> Pairs:
    """Return the selected pairs of `collection`, whose images have `metadata`."""
    search = settings.search
    image_count = len(collection)
    image_indices = np.flatnonzero(collection.feature_counts).tolist()
    keeps_unverified = search.keep_unverified or not search.verify
    if not keeps_unverified:
        _check_positions(collection)
    candidate_count = max(search.top, search.verify)
    is_exhaustive = len(image_indices) <= candidate_count + 1
    builder = _GraphBuilder(collection)
    with ExitStack() as stack:
        ranker = candidates.Ranker(
            collection, settings.index_keywords.get("vocabulary"), search, stack
        )
        ranked_indices = image_indices if keeps_unverified or not is_exhaustive else []
        rankings = {}
        scores: dict[Edge, float] = {}
        for query, ranking in ranker.rank_images(ranked_indices, candidate_count):
            rankings[query] = np.array([index for index, _ in ranking], np.int32)
            for index, score in ranking if keeps_unverified else ():
                pair = min(query, index), max(query, index)
                scores[pair] = max(score, scores.get(pair, score))
        if search.verify:
            collection.prepare_views()
        if search.verify and is_exhaustive:
            builder.compare_pairs(combinations(image_indices, 2))
        elif search.verify:
            builder.compare_pairs(
                chain(
                    ((query, index) for query in rankings for index in rankings[query].tolist()),
                    candidates.find_sequence_pairs(metadata),
                    candidates.find_position_pairs(metadata),
                )
            )
            _search_outside_groups(builder, ranker, rankings, image_count)
            builder.compare_pairs(candidates.find_transitive_pairs(builder.get_verified_pairs()))
    return _select_pairs(collection, builder.get_verified_pairs(), scores, search.top)


def _check_positions(collection: Collection) -> None:
    lacks_positions = (collection.feature_counts > 0) & ~collection.has_positions
    if lacks_positions.any():
        cause = "features without positions cannot be verified; set verify=0"
        raise ImageError(collection.get_name(int(lacks_positions.argmax())), cause)


def _search_outside_groups(
    builder: _GraphBuilder,
    ranker: candidates.Ranker,
    rankings: Mapping[int, NDArray[np.int32]],
    image_count: int,
) -> None:
    """Find more candidates for the images whose own group used up most of their ranking.

    The groups are first those of near-identical views, and then the connected components, until
    no more of these merge.
    """
    pairs = [pair for pair, summary in builder.get_verified_pairs().items() if summary.is_redundant]
    searched_groups: set[tuple[int, int]] = set()
    is_first_round = True
    while True:
        groups = DisjointSets(image_count, pairs).list_sets()
        proposals: list[Edge] = []
        # Any pair that connects two components has an image outside the largest.
        for group in groups if is_first_round and len(groups) > 1 else groups[1:]:
            if len(group) == 1 or (group[0], len(group)) in searched_groups:
                continue
            searched_groups.add((group[0], len(group)))
            members = set(group)
            queries = [
                index
                for index in group
                if 2 * len(members.intersection(rankings[index].tolist())) >= len(rankings[index])
            ]
            for query, ranking in ranker.rank_outside_group(queries, group, _OUTSIDE_CANDIDATES):
                proposals += ((query, index) for index, _ in ranking)
        if not (proposals or is_first_round):
            return
        builder.compare_pairs(proposals)
        pairs = list(builder.get_verified_pairs())
        is_first_round = False


def _select_pairs(
    collection: Collection,
    summaries: Mapping[Edge, _PairSummary],
    unverified_scores: Mapping[Edge, float],
    top: int,
) -> Pairs:
    feature_counts = collection.feature_counts.tolist()
    # Near-identical views are left out: they confirm any match, and make all other pairs weak.
    strengths = {pair: item.seed_count for pair, item in summaries.items() if not item.is_redundant}
    contradicted_pairs = find_contradicted_pairs(
        strengths, feature_counts, lambda pair: collection.load_matches(pair).pairs
    )
    verified_pairs = [pair for pair in summaries if pair not in contradicted_pairs]
    unverified_pairs = sorted(
        unverified_scores.keys() - summaries.keys(),
        key=lambda pair: (-unverified_scores[pair], pair),
    )
    pairs = select_top_pairs(len(collection), verified_pairs, unverified_pairs, top)
    components = DisjointSets(len(collection), verified_pairs).list_sets()
    return Pairs(
        pairs=pairs,
        groups=[component for component in components if len(component) > 1],
        isolated=[component[0] for component in components if len(component) == 1],
        match_counts=[summaries[pair].match_count if pair in summaries else 0 for pair in pairs],
        feature_counts=feature_counts,
        contradicted=sorted(contradicted_pairs),
    )
