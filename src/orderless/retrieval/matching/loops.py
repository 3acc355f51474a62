"""Rejects pairs that show different instances of a repeated structure, such as two façades.

Pairs are accepted in order of strength. A match (i, j) of a new pair is compared with each image
that both of its images already match. It agrees if i and j match the same feature there. It
conflicts if that image sees them as two features, or links one of them to another partner. A pair
whose matches mostly conflict is rejected, and its features are then known to be ambiguous.

A weak pair that no third image confirms is rejected if many of its features are ambiguous. No pair
is rejected that would connect two components. Neither test needs calibrated cameras.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.grouping import Edge
from orderless._numerics.jit import kernel
from orderless.retrieval.matching.correspondences import IndexPairs
from orderless.retrieval.matching.selection import DisjointSets

_MAX_THIRD_IMAGES = 5
_MIN_VOTES = 8
_MIN_AGREEING_FRACTION = 0.25
_MAX_TESTED_STRENGTH = 0.5
"""A pair is tested if it is below this fraction of the strongest pair of each of its images."""
_MAX_WEAK_STRENGTH = 0.2
_MAX_AMBIGUOUS_FRACTION = 0.1


def find_contradicted_pairs(
    strengths: Mapping[Edge, int],
    feature_counts: Sequence[int],
    load_pairs: Callable[[Edge], IndexPairs],
) -> set[Edge]:
    """Return the rejected pairs. `load_pairs` returns the matches of a key of `strengths`."""

    def load_directed_pairs(source: int, target: int) -> IndexPairs:
        if source < target:
            return load_pairs((source, target))
        return np.ascontiguousarray(load_pairs((target, source))[:, ::-1])

    partners = defaultdict[int, dict[int, int]](dict)
    max_strengths = Counter[int]()
    components = DisjointSets(len(feature_counts))
    ambiguous_features: dict[int, NDArray[np.bool_]] = {}

    def count_votes(first: int, second: int) -> NDArray[np.int64]:
        thirds = sorted(
            partners[first].keys() & partners[second].keys(),
            key=lambda third: (-min(partners[first][third], partners[second][third]), third),
        )
        votes = np.zeros(2, np.int64)
        for third in thirds[:_MAX_THIRD_IMAGES]:
            votes += count_loop_votes(
                load_pairs((first, second)),
                load_directed_pairs(first, third),
                load_directed_pairs(second, third),
                max(feature_counts[index] for index in (first, second, third)),
            )
        return votes

    def is_contradicted(pair: Edge, relative_strength: float) -> bool:
        agreeing_count, conflicting_count = count_votes(*pair).tolist()
        vote_count = agreeing_count + conflicting_count
        features_by_image = list(zip(pair, load_pairs(pair).T, strict=True))
        if vote_count < _MIN_VOTES:
            return relative_strength < _MAX_WEAK_STRENGTH and any(
                ambiguous_features[index][features].mean() > _MAX_AMBIGUOUS_FRACTION
                for index, features in features_by_image
                if index in ambiguous_features
            )
        if agreeing_count >= _MIN_AGREEING_FRACTION * vote_count:
            return False
        for index, features in features_by_image:
            mask = ambiguous_features.setdefault(index, np.zeros(feature_counts[index], bool))
            mask[features] = True
        return True

    rejected_pairs = set()
    for pair in sorted(strengths, key=lambda pair: (-strengths[pair], pair)):
        first, second = pair
        for index in pair:
            max_strengths[index] = max(max_strengths[index], strengths[pair])
        relative_strength = strengths[pair] / min(max_strengths[first], max_strengths[second])
        is_tested = not components.merge_sets(pair) and relative_strength < _MAX_TESTED_STRENGTH
        if is_tested and is_contradicted(pair, relative_strength):
            rejected_pairs.add(pair)
        else:
            partners[first][second] = partners[second][first] = strengths[pair]
    return rejected_pairs


@kernel
def count_loop_votes(
    pairs: IndexPairs, first_to_third: IndexPairs, second_to_third: IndexPairs, feature_count: int
) -> tuple[int, int]:
    """Return how many of `pairs` agree, and how many conflict, with a third image."""
    targets = np.full((2, feature_count), -1, np.int32)
    is_target = np.zeros((2, feature_count), np.bool_)
    for side, matches in enumerate((first_to_third, second_to_third)):
        for n in range(len(matches)):
            targets[side, matches[n, 0]] = matches[n, 1]
            is_target[side, matches[n, 1]] = True
    agreeing_count = 0
    conflicting_count = 0
    for n in range(len(pairs)):
        first_target = targets[0, pairs[n, 0]]
        second_target = targets[1, pairs[n, 1]]
        if first_target >= 0 and second_target >= 0:
            agreeing_count += first_target == second_target
            conflicting_count += first_target != second_target
        elif first_target >= 0:
            conflicting_count += is_target[1, first_target]
        elif second_target >= 0:
            conflicting_count += is_target[0, second_target]
    return agreeing_count, conflicting_count
