"""Proposes the pairs to compare: by an index's ranking, by capture order and by position."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import combinations

import numpy as np
lazy from scipy.spatial import KDTree

from orderless._numerics.grouping import Edge
from orderless._runtime.parallel import map_batches
from orderless.io.images.batches import select_evenly_spaced_images
from orderless.io.images.exif import PhotoMetadata
from orderless.retrieval.matching.collection import Collection
from orderless.retrieval.query import SearchSettings
from orderless.stages.features.local import LocalFeatures
lazy from orderless.retrieval.collection_search import add_collection, open_temporary_index
lazy from orderless.retrieval.index import ImageIndex

type Ranking = list[tuple[int, float]]
"""Image indices with their scores, best first."""

_MAX_RANKING_FEATURES = 2000
_SEQUENCE_NEIGHBOURS = 3
_POSITION_NEIGHBOURS = 10
_TRANSITIVE_NEIGHBOURS = 5
_MAX_EXCLUSIONS_PER_GROUP = 2_000_000
"""A bound on the queries from a group times its size, since each query excludes each member."""


class Ranker:
    """Ranks a collection for its own images. `stack` owns the index, built on first use."""

    def __init__(
        self,
        collection: Collection,
        vocabulary: object,
        search_settings: SearchSettings,
        stack: ExitStack,
    ) -> None:
        self._collection = collection
        self._index_settings = {"vocabulary": vocabulary}
        self._search_settings = search_settings
        self._stack = stack

    @cached_property
    def _index(self) -> ImageIndex:
        index = self._stack.enter_context(open_temporary_index(self._index_settings))
        image_indices = np.flatnonzero(self._collection.feature_counts).tolist()
        add_collection(index, image_indices, self._load_features)
        return index

    def rank_images(
        self, image_indices: Sequence[int], count: int, excluded_indices: Sequence[int] = ()
    ) -> Iterator[tuple[int, Ranking]]:
        """Yield each of `image_indices` with the `count` best other images."""
        if image_indices:
            rank_batch = partial(self._rank_batch, self._index, count, excluded_indices)
            for batch in map_batches(rank_batch, list(image_indices), max_size=8, title="Ranking"):
                yield from batch

    def rank_outside_group(
        self, query_indices: Sequence[int], group: Sequence[int], count: int
    ) -> Iterator[tuple[int, Ranking]]:
        """Rank the images outside `group`, for its members `query_indices` or a sample of them."""
        if query_indices:
            query_count = min(len(query_indices), 1 + _MAX_EXCLUSIONS_PER_GROUP // len(group))
            sample = select_evenly_spaced_images(query_indices, query_count)
            yield from self.rank_images(sample, count, group)

    def _rank_batch(
        self,
        index: ImageIndex,
        count: int,
        excluded_indices: Sequence[int],
        image_indices: list[int],
    ) -> list[tuple[int, Ranking]]:
        rankings = []
        for image_index in image_indices:
            matches = index.search(
                self._load_features(image_index),
                top=count,
                exclude=[image_index, *excluded_indices],
                verify=0,
                scoring=self._search_settings.scoring,
                assignments=self._search_settings.assignments,
            )
            rankings.append((image_index, [(int(match.id), match.score) for match in matches]))
        return rankings

    def _load_features(self, image_index: int) -> LocalFeatures:
        """Return the largest features, which are the most likely to be detected in another view."""
        features = self._collection.load_features(image_index)
        rows = np.arange(len(features.codes))
        if features.keypoints.shape[1] > 2:
            rows = np.argsort(-features.keypoints[:, 2], kind="stable")[:_MAX_RANKING_FEATURES]
        return features.unpack(rows)


def find_sequence_pairs(metadata: Sequence[PhotoMetadata]) -> Iterator[Edge]:
    """Yield the neighbours in the given order, and in the order of capture where that is known."""
    timed_indices = [index for index, photo in enumerate(metadata) if photo.capture_time]
    timed_indices.sort(key=lambda index: (metadata[index].camera[:3], metadata[index].capture_time))
    for order in range(len(metadata)), timed_indices:
        for offset in range(1, _SEQUENCE_NEIGHBOURS + 1):
            yield from zip(order, order[offset:], strict=False)


def find_position_pairs(metadata: Sequence[PhotoMetadata]) -> Iterator[Edge]:
    """Yield each photo that has a GPS position with the photos nearest to it."""
    indices = [index for index, photo in enumerate(metadata) if photo.position]
    if len(indices) < 2:
        return
    latitudes, longitudes = np.radians(np.array([metadata[index].position for index in indices])).T
    radii = np.cos(latitudes)
    points = np.c_[radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)]
    _, neighbours = KDTree(points).query(points, k=min(_POSITION_NEIGHBOURS + 1, len(indices)))
    for index, row in zip(indices, np.asarray(neighbours).tolist(), strict=True):
        yield from ((index, indices[neighbour]) for neighbour in row)


def find_transitive_pairs(sorted_pairs: Iterable[Edge]) -> Iterator[Edge]:
    """Yield the pairs among each image's best partners, given the verified pairs, best first."""
    partners = defaultdict[int, list[int]](list)
    for first, second in sorted_pairs:
        partners[first].append(second)
        partners[second].append(first)
    for indices in partners.values():
        yield from combinations(indices[:_TRANSITIVE_NEIGHBOURS], 2)
