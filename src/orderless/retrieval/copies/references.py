"""Groups that do not chain: each has a reference, and every other member is a verified copy of it.

Matches between thumbnails form a graph. The best image that is in no group becomes a reference, and
its group grows along the matches. Each image that is reached is compared with the reference itself.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from orderless._numerics.grouping import find_connected_components
from orderless._numerics.thread_limits import single_threaded_blas, single_threaded_opencv
from orderless.io.images.batches import map_images, unwrap_results
from orderless.io.images.reader import ImageLike
from orderless.retrieval.copies import overlay
from orderless.retrieval.copies.agreement import MIN_LARGER_OVERLAP, MIN_SMALLER_OVERLAP
from orderless.retrieval.copies.candidates import Transform
from orderless.retrieval.copies.comparison import (
    FRAME_TOLERANCE,
    Comparison,
    FrameReader,
    compare_images,
)
from orderless.retrieval.copies.coverage import compute_coverage
from orderless.retrieval.copies.matching import MatchFinder, ThumbnailMatch
from orderless.retrieval.copies.signatures import Signature

type Comparisons = dict[tuple[int, int], Comparison | None]
"""By the indices of (copy, reference). None means that they differ."""
type Group = list[tuple[int, Comparison | None]]
"""The index of each image with its comparison. The first is the reference, which has none."""

_TEXTURE_THRESHOLDS = (0.7, 1500), (0.85, 700), (0.94, 250)
"""Lower than those of `grouping`, because the images are then compared in full."""
_MIN_TEXTURED_INLIER_COUNT = 30
_MAX_CONFLICT_FRACTION = 0.12
_MIN_PLAIN_CORRELATION = 0.97
_MIN_EXTRA_COVERAGE = 0.03
_MIN_REFERENCE_RESOLUTION = 0.2
"""An image with more content is preferred if it has this fraction of the other's pixel density."""
_MIN_FILL_GROWTH = 0.9
_DECODED_IMAGE_COUNT = 6
_GRID_POSITIONS = (np.arange(24) + 0.5) / 24
_GRID = np.array([(x, y, 1) for x in _GRID_POSITIONS for y in _GRID_POSITIONS]).T


class Entry(NamedTuple):
    """An image with what ranks it as a reference."""

    image: ImageLike
    signature: Signature
    byte_count: int | None
    is_link: bool


class _Edge(NamedTuple):
    neighbour: int
    transform: Transform
    """From the unit square of `neighbour` to that of the node that has this edge."""
    is_plain: bool


class _Rank(NamedTuple):
    """A sort key that is lowest for the best reference."""

    defects: tuple[bool, bool, bool]
    """Whether the image is a link, is a part of another, and is opaque."""
    negative_area: int
    negative_byte_count: int
    entry_index: int


def find_reference_groups(
    entries: Sequence[Entry], comparisons: Comparisons, assignments: int
) -> list[Group]:
    """Return the groups of at least two images. `comparisons` is a cache, which is updated."""
    finder = MatchFinder([entry.signature for entry in entries], assignments)
    graph = _Graph(entries, finder, comparisons)
    labels = np.arange(len(finder.signatures))
    candidates = finder.propose_candidates(labels)
    while True:
        for match in finder.verify_candidates(candidates):
            graph.add_match(match)
        groups = graph.build_groups()
        for group in groups:
            nodes = finder.classes[[index for index, _ in group]]
            labels[nodes] = nodes[0]
        if not (candidates := finder.propose_candidates(labels)):
            return groups


def _compute_coverage_bits(transform: Transform) -> int:
    """Return a bit set of the grid points that `transform` maps into the unit square."""
    x, y = np.abs(transform[:2] @ _GRID - 0.5)
    return int.from_bytes(np.packbits(np.maximum(x, y) <= 0.5).tobytes())


class _Graph:
    """The matches between distinct images. A node stands for all entries with one digest."""

    def __init__(
        self, entries: Sequence[Entry], finder: MatchFinder, comparisons: Comparisons
    ) -> None:
        self._entries = entries
        self._comparisons = comparisons
        self._signatures = finder.signatures
        self._nodes: list[int] = finder.classes.tolist()
        self._node_entries: defaultdict[int, list[int]] = defaultdict(list)
        for index, node in enumerate(self._nodes):
            self._node_entries[node].append(index)
        self._edges: defaultdict[int, list[_Edge]] = defaultdict(list)
        self._derived_nodes: set[int] = set()

    def add_match(self, match: ThumbnailMatch) -> None:
        """Add the edges of `match`, if its images are similar enough to be compared."""
        first, second, inlier_count, agreement = match
        has_many_inliers = inlier_count >= _MIN_TEXTURED_INLIER_COUNT
        is_plain = not (has_many_inliers or agreement.has_common_texture(_TEXTURE_THRESHOLDS))
        if is_plain:
            # The views of a transparent image have only approximately the copy's background.
            is_transparent = any(self._signatures[node].is_transparent for node in (first, second))
            is_similar = is_transparent or agreement.correlation >= _MIN_PLAIN_CORRELATION
            if (
                not is_similar
                or overlay.snap_to_frame(agreement.transform, FRAME_TOLERANCE) is None
            ):
                return
        elif agreement.conflict_fraction > _MAX_CONFLICT_FRACTION:
            return
        inverse = overlay.invert_transform(agreement.transform)
        self._edges[second].append(_Edge(first, agreement.transform, is_plain))
        self._edges[first].append(_Edge(second, inverse, is_plain))
        self._mark_if_derived(first, second, agreement.transform, agreement.coverages)
        self._mark_if_derived(second, first, inverse, agreement.coverages[::-1])

    def _mark_if_derived(
        self, node: int, other: int, transform: Transform, coverages: tuple[float, float]
    ) -> None:
        """Record that `node` is a part of `other`, or is `other` with fill around it."""
        area, other_area = (math.prod(self._signatures[index].shape) for index in (node, other))
        frame_ratio = abs(overlay.get_area_ratio(transform))
        has_less_content = coverages[0] > coverages[1] + _MIN_EXTRA_COVERAGE
        has_equal_content = abs(coverages[0] - coverages[1]) <= _MIN_EXTRA_COVERAGE
        has_more_fill = has_equal_content and frame_ratio * _MIN_FILL_GROWTH > 1
        is_other_usable = other_area * frame_ratio >= _MIN_REFERENCE_RESOLUTION * area
        if (has_less_content or has_more_fill) and is_other_usable:
            self._derived_nodes.add(node)

    def build_groups(self) -> list[Group]:
        """Partition each connected component into groups."""
        pairs = [(node, edge.neighbour) for node, edges in self._edges.items() for edge in edges]
        components = [
            [*self._node_entries[node] for node in nodes]
            for nodes in find_connected_components(len(self._signatures), pairs)
        ]
        components = [indices for indices in components if len(indices) > 1]
        if not components:
            return []
        with single_threaded_opencv, single_threaded_blas:
            results = map_images(self._partition, components, "Comparing copies", batch_size=4)
            return [*groups for groups in unwrap_results(results)]

    def _get_rank(self, index: int) -> _Rank:
        _, signature, byte_count, is_link = self._entries[index]
        is_derived = self._nodes[index] in self._derived_nodes
        area = math.prod(signature.shape)
        defects = is_link, is_derived, not signature.is_transparent
        return _Rank(defects, -area, -(byte_count or 0), index)

    def _partition(self, indices: list[int]) -> list[Group]:
        decode = lru_cache(_DECODED_IMAGE_COUNT)(
            lambda index: FrameReader(*self._entries[index][:2])
        )
        remaining = set(indices)
        groups = []
        for index in sorted(indices, key=self._get_rank):
            if index not in remaining:
                continue
            group = self._grow_group(index, remaining, decode)
            if (unmarked_index := self._find_unmarked_copy(group)) is not None:
                other_group = self._grow_group(unmarked_index, remaining, decode)
                group = other_group if index in dict(other_group) else group
            remaining.difference_update(dict(group))
            if len(group) > 1:
                groups.append(group)
        return groups

    def _find_unmarked_copy(self, group: Group) -> int | None:
        """Return the best copy that lacks only the reference's watermark, if there is one."""
        ranks = (
            self._get_rank(index)
            for index, comparison in group
            if comparison and comparison.lacks_watermark
        )
        best_rank = min(ranks, default=None)
        reference_rank = self._get_rank(group[0][0])
        if best_rank is None or best_rank.defects != reference_rank.defects:
            return None
        area_ratio = best_rank.negative_area / reference_rank.negative_area
        return best_rank.entry_index if area_ratio >= _MIN_REFERENCE_RESOLUTION else None

    def _grow_group(
        self, reference: int, remaining: set[int], decode: Callable[[int], FrameReader]
    ) -> Group:
        """Return `reference` and those of `remaining` that are copies of it."""
        members: dict[int, Comparison] = {}
        member_coverages: set[int] = set()
        visited_nodes = set()
        queue = deque([_Edge(self._nodes[reference], np.eye(3), is_plain=True)])
        decoded_reference = decode(reference)
        while queue:
            node, transform, is_plain = queue.popleft()
            if node in visited_nodes:
                continue
            visited_nodes.add(node)
            node_transform = transform if node == self._nodes[reference] else None
            for index in self._node_entries[node]:
                if index == reference or index not in remaining or not _has_overlap(transform):
                    continue
                if (index, reference) not in self._comparisons:
                    comparison = compare_images(
                        decode(index), decoded_reference, transform, is_plain
                    )
                    self._comparisons[index, reference] = comparison
                if comparison := self._comparisons[index, reference]:
                    coverage_bits = _compute_coverage_bits(
                        overlay.invert_transform(comparison.transform)
                    )
                    if all(_has_common_content(coverage_bits, other) for other in member_coverages):
                        member_coverages.add(coverage_bits)
                        members[index] = comparison
                        node_transform = comparison.transform
            if node_transform is not None:
                is_path_plain = is_plain and node != self._nodes[reference]
                queue += (
                    _Edge(
                        edge.neighbour,
                        node_transform @ edge.transform,
                        edge.is_plain or is_path_plain,
                    )
                    for edge in sorted(self._edges.get(node, ()), key=lambda edge: edge.is_plain)
                    if edge.neighbour not in visited_nodes
                )
        return [(reference, None), *sorted(members.items())]


def _has_overlap(transform: Transform) -> bool:
    """Return whether one image shows half of the other, which shows a tenth of it."""
    coverages = compute_coverage(transform), compute_coverage(overlay.invert_transform(transform))
    return max(coverages) >= MIN_LARGER_OVERLAP and min(coverages) >= MIN_SMALLER_OVERLAP


def _has_common_content(coverage_bits: int, other: int) -> bool:
    min_count = MIN_SMALLER_OVERLAP * min(coverage_bits.bit_count(), other.bit_count())
    return (coverage_bits & other).bit_count() > min_count
