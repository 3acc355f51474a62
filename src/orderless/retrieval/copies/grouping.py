"""Transitive groups of copies, which must stay on one side of a split.

Only thumbnails are compared, and colour is ignored, so that augmented copies are matched cheaply.
"""

import math
from collections import Counter
from collections.abc import Sequence
from numbers import Real

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from orderless._numerics.grouping import Groups, factorize_values, hash_array
from orderless.io.images.batches import map_images, unwrap_results
from orderless.retrieval.copies.agreement import Agreement
from orderless.retrieval.copies.candidates import Candidate
from orderless.retrieval.copies.matching import MatchFinder
from orderless.retrieval.copies.signatures import THUMBNAIL_AREA, Signature, compute_signature
from orderless.stages.features.local import LocalFeatures, check_features
from orderless.stages.protocols import ImageInput

_TEXTURE_THRESHOLDS = (0.7, 3000), (0.85, 1500), (0.96, 500)
"""More texture than agrees by chance, or between similar objects."""
_WHOLE_TEXTURE_THRESHOLDS = ((0.65, 450),)
"""For whole frames, which cannot align by chance. Distinct aligned objects stay below 0.6."""
_SMALL_TEXTURE_THRESHOLDS = ((0.8, 40),)
_MAX_SMALL_CONFLICT_FRACTION = 0.45
"""An image that is not reduced to its thumbnail keeps its compression noise, which conflicts."""
_MAX_CONFLICT_FRACTION = 0.01
_MIN_PLAIN_CORRELATION = 0.9995
"""Two whole thumbnails that correlate this well are copies even without texture."""
_MIN_WHOLE_COVERAGE = 0.98
_MAX_FAILURES = 2
"""A candidate is dropped once each of its images has had this many rejected, as in a collection of
similar objects."""


def group_copies(images: Sequence[ImageInput]) -> Groups:
    """Group the copies among `images`, as `train` and `evaluate` do.

    Identical, resized, recompressed, cropped, flipped, rotated and brightened copies have the same
    index, and so do copies of copies. `LocalFeatures` and vectors are grouped only if they are
    equal, and stacks by their maximum projection.

    Parameters
    ----------
    images : sequence of images
        Paths, arrays, PIL images or `LocalFeatures`. Unreadable ones raise `BadImagesError`.

    Returns
    -------
    int array of shape (n,)
        A group index for each image, in order of first occurrence. It can be passed as `groups`.
    """
    results = map_images(_summarise_image, images, "Finding copies", allow_cluster=True)
    summaries = list(unwrap_results(results))
    signatures = [summary for summary in summaries if isinstance(summary, Signature)]
    labels = iter(_group_signatures(signatures).tolist() if signatures else ())
    return factorize_values(
        next(labels) if isinstance(summary, Signature) else summary for summary in summaries
    )


def _summarise_image(image: ImageInput) -> Signature | bytes:
    if isinstance(image, LocalFeatures):
        check_features(image)
        return hash_array(np.asarray(image.descriptors))
    if _is_vector(image):
        return hash_array(np.asarray(image))
    return compute_signature(image, projection="max")


def _is_vector(item: object) -> bool:
    """Return whether `item` is a number or a flat sequence of them, for a model of vectors."""
    if isinstance(item, np.ndarray):
        return item.ndim < 2 and item.dtype.kind in "biuf"
    values = item if isinstance(item, list | tuple) else [item]
    return all(isinstance(value, Real) for value in values)


def _group_signatures(signatures: Sequence[Signature]) -> Groups:
    finder = MatchFinder(signatures)
    image_count = len(finder.signatures)
    components = DisjointSet(range(image_count))
    groups = np.arange(image_count)
    while candidates := finder.propose_candidates(groups):
        failure_counts: Counter[int] = Counter()
        while candidates:
            selected, candidates = _select_forest(finder, candidates, groups, failure_counts)
            failure_counts.update([*finder.get_images(pair) for pair in selected])
            for match in finder.verify_candidates(selected):
                area = math.prod(finder.signatures[match.first].shape)
                if _is_copy(match.agreement, is_small=area <= THUMBNAIL_AREA):
                    components.merge(match.first, match.second)
                    failure_counts.subtract([match.first, match.second])
            groups = np.array([components[index] for index in range(image_count)])
    return groups[finder.classes]


def _select_forest(
    finder: MatchFinder, candidates: list[Candidate], groups: Groups, failure_counts: Counter[int]
) -> tuple[list[Candidate], list[Candidate]]:
    """Return a spanning forest of `candidates`, and those that are needed only if it fails."""
    group_list = groups.tolist()
    forest = DisjointSet(group_list)
    selected: list[Candidate] = []
    deferred: list[Candidate] = []
    for candidate in candidates:
        first, second = finder.get_images(candidate)
        has_failed = min(failure_counts[first], failure_counts[second]) >= _MAX_FAILURES
        if group_list[first] != group_list[second] and not has_failed:
            is_new = forest.merge(group_list[first], group_list[second])
            (selected if is_new else deferred).append(candidate)
    return selected, deferred


def _is_copy(agreement: Agreement, is_small: bool) -> bool:
    is_whole = min(agreement.coverages) >= _MIN_WHOLE_COVERAGE
    if is_whole and is_small and agreement.has_common_texture(_SMALL_TEXTURE_THRESHOLDS):
        return agreement.conflict_fraction <= _MAX_SMALL_CONFLICT_FRACTION
    if agreement.conflict_fraction > _MAX_CONFLICT_FRACTION:
        return False
    if is_whole and agreement.correlation >= _MIN_PLAIN_CORRELATION:
        return True
    thresholds = _WHOLE_TEXTURE_THRESHOLDS if is_whole else _TEXTURE_THRESHOLDS
    return agreement.has_common_texture(thresholds)
