"""Finds the pairs of images whose thumbnails agree, from their signatures alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orderless._numerics.grouping import Groups, factorize_values
from orderless._numerics.thread_limits import single_threaded_opencv
from orderless._runtime.parallel import map_batches
from orderless.retrieval.copies.agreement import Agreement, compare_thumbnails
from orderless.retrieval.copies.candidates import (
    DEFAULT_ASSIGNMENTS,
    NEIGHBOUR_COUNT,
    Candidate,
    FeatureTable,
    find_candidates,
)
from orderless.retrieval.copies.signatures import Signature


class ThumbnailMatch(NamedTuple):
    """Two images, by index, and their agreement."""

    first: int
    second: int
    inlier_count: int
    agreement: Agreement


class MatchFinder:
    """Proposes and verifies pairs among the distinct images of a collection.

    Attributes
    ----------
    classes : ndarray
        Each image's index among the distinct images, which are those with different digests.
    signatures : list of Signature
        The signature of each distinct image. All indices of the methods refer to this list.
    """

    def __init__(
        self, signatures: Sequence[Signature], assignments: int = DEFAULT_ASSIGNMENTS
    ) -> None:
        self._assignments = assignments
        self.classes = factorize_values(signature.digest for signature in signatures)
        _, representatives = np.unique(self.classes, return_index=True)
        self.signatures = [signatures[index] for index in representatives]
        view_counts = [len(signature.views) for signature in self.signatures]
        self._owners = np.repeat(np.arange(len(view_counts)), view_counts)
        self._views = [*signature.views for signature in self.signatures]
        self._features = FeatureTable(
            frames=np.concatenate([view.frames for view in self._views]),
            hashes=np.concatenate([view.hashes for view in self._views]),
            offsets=np.cumsum([0, *(len(view.hashes) for view in self._views)]),
        )
        self._proposed_keys: set[tuple[int, int, bool]] = set()
        self._previous_sizes = np.zeros(len(self.signatures), np.intp)

    def propose_candidates(self, groups: Groups) -> list[Candidate]:
        """Return new candidates between `groups`, as pairs of views, the most promising first.

        The first call searches for all images. A large group may have filled its members' lists of
        neighbours, so later calls search again for those that have grown since the last call.
        """
        sizes = np.bincount(groups)[groups]
        has_grown = (sizes > self._previous_sizes) & (sizes > NEIGHBOUR_COUNT)
        is_first_search = not self._previous_sizes.any()
        is_query = has_grown | is_first_search
        self._previous_sizes = sizes
        queries = np.flatnonzero(is_query[self._owners]).tolist()
        if not queries:
            return []
        # The later searches look for close matches, which a few orders find.
        assignments = self._assignments if is_first_search else 1
        candidates = []
        for candidate in find_candidates(
            self._features, groups[self._owners], queries, assignments
        ):
            first, second = sorted(candidate[:2])
            key = first, second, candidate.inlier_count > 0
            if key not in self._proposed_keys:
                self._proposed_keys.add(key)
                candidates.append(candidate)
        return sorted(candidates, key=lambda candidate: -(candidate.inlier_count or math.inf))

    def get_images(self, candidate: Candidate) -> tuple[int, int]:
        """Return the indices of the images that own the views of `candidate`."""
        return int(self._owners[candidate.first]), int(self._owners[candidate.second])

    def verify_candidates(self, candidates: Sequence[Candidate]) -> list[ThumbnailMatch]:
        """Return a match for each of `candidates` whose thumbnails can be registered."""
        with single_threaded_opencv:
            batches = map_batches(self._verify_batch, candidates, max_size=64, title="Verifying")
            return [*batch for batch in batches]

    def _verify_batch(self, candidates: Sequence[Candidate]) -> list[ThumbnailMatch]:
        matches = []
        for candidate in candidates:
            first = self._views[candidate.first].thumbnail
            second = self._views[candidate.second].thumbnail
            if agreement := compare_thumbnails(first, second, candidate.transform):
                matches.append(
                    ThumbnailMatch(*self.get_images(candidate), candidate.inlier_count, agreement)
                )
        return matches
