"""Selects each image's best pairs, without disconnecting the view graph."""

from collections import Counter
from collections.abc import Iterable

from orderless._numerics.grouping import Edge


class DisjointSets:
    """Union-find over image indices."""

    def __init__(self, size: int, pairs: Iterable[Edge] = ()) -> None:
        self._parents = list(range(size))
        for pair in pairs:
            self.merge_sets(pair)

    def find_root(self, index: int) -> int:
        """Return the representative of the set of `index`."""
        while self._parents[index] != index:
            self._parents[index] = self._parents[self._parents[index]]
            index = self._parents[index]
        return index

    def merge_sets(self, pair: Edge) -> bool:
        """Merge the sets of the two indices, and return whether they were different."""
        first_root, second_root = map(self.find_root, pair)
        self._parents[second_root] = first_root
        return first_root != second_root

    def list_sets(self) -> list[list[int]]:
        """Return the sets, largest first, and otherwise by their lowest index."""
        sets: dict[int, list[int]] = {}
        for index in range(len(self._parents)):
            sets.setdefault(self.find_root(index), []).append(index)
        return sorted(sets.values(), key=len, reverse=True)


def select_top_pairs(
    image_count: int, verified_pairs: Iterable[Edge], unverified_pairs: Iterable[Edge], top: int
) -> list[Edge]:
    """Return the pairs among the `top` first of either image, and those of a spanning forest.

    Both lists are in order of preference. Only verified pairs are in the forest.
    """
    selected_pairs = []
    pair_counts = Counter[int]()
    components = DisjointSets(image_count)
    for pairs, is_verified in (verified_pairs, True), (unverified_pairs, False):
        for pair in pairs:
            is_bridge = is_verified and components.merge_sets(pair)
            if is_bridge or min(pair_counts[image_index] for image_index in pair) < top:
                selected_pairs.append(pair)
            pair_counts.update(pair)
    return sorted(selected_pairs)
