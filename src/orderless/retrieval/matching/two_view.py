"""Matches two views: by their words first, and then guided by the geometry of those matches.

Only the matches by words decide whether two views overlap. Guided matching searches where the
geometry predicts a match, so it also finds some for a wrong geometry.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._runtime.arrays import Floats
from orderless.retrieval.frames import Matrix
from orderless.retrieval.matching import epipolar
from orderless.retrieval.matching.correspondences import (
    IndexPairs,
    match_by_words,
    match_near_predictions,
)
from orderless.retrieval.matching.features import View
from orderless.retrieval.matching.fixed_regions import find_fixed_region
from orderless.retrieval.matching.local_motion import predict_points
from orderless.retrieval.verification.geometry import verify_candidates
from orderless.retrieval.verification.ransac import fit_fundamental

EPIPOLAR_TOLERANCE = 2.0
"""In units, as are the other tolerances."""

_HOMOGRAPHY_TOLERANCE = 4.0
_MIN_PLANAR_FRACTION = 0.8
"""Matches are coplanar if the homography fits this fraction of them, as in COLMAP."""
_MIN_GROWTH_FACTOR = 5 / 3
"""The final matches must number this multiple of `min_inliers`: COLMAP's 15 by default."""

# Distances are squared, and relative to the mean for unrelated features.
_MAX_WORD_DISTANCE = 0.55
_MAX_WORD_RATIO = 0.85**2
_MAX_GUIDED_DISTANCE = 0.42
_MAX_GUIDED_RATIO = 0.85**2
_INITIAL_TOLERANCE = 6.0
"""The first epipolar geometry comes from few matches, so it is inaccurate far from them."""
_MANY_SEEDS = 200
"""With this many, half of the features suffice for the first round of guided matching."""


class PairMatches(NamedTuple):
    """The verified matches of two views. The matrices relate their points."""

    pairs: IndexPairs
    fundamental: Matrix
    """For coplanar matches, one of the matrices that fit them."""
    homography: Matrix
    """That of the dominant plane."""
    seed_count: int
    """The number of inliers before guided matching."""

    def convert_matrices(
        self, first_to_points: Matrix, second_to_points: Matrix
    ) -> tuple[Matrix, Matrix]:
        """Return the homography and the fundamental matrix in other coordinates of each view."""
        homography = np.linalg.inv(second_to_points) @ self.homography @ first_to_points
        fundamental = second_to_points.T @ self.fundamental @ first_to_points
        return homography / (homography[2, 2] or 1), fundamental / np.linalg.norm(fundamental)


class PairResult(NamedTuple):
    """The outcome of comparing two views."""

    matches: PairMatches | None
    fixed_cells: int = 0
    """The `cells` of their `FixedRegion`, or 0."""
    is_stationary: bool = False
    """Whether the matches are those of the fixed region, as nothing else matches."""


def get_matched_points(first: View, second: View, pairs: IndexPairs) -> tuple[Floats, Floats]:
    """Return the points of `pairs` in each view."""
    return first.points.take(pairs[:, 0], axis=0), second.points.take(pairs[:, 1], axis=0)


def is_planar(
    first: View, second: View, matches: PairMatches, min_fraction: float = _MIN_PLANAR_FRACTION
) -> bool:
    """Return whether the homography explains `matches`: a plane, or a camera that only rotates."""
    points = get_matched_points(first, second, matches.pairs)
    errors = epipolar.compute_transfer_errors(matches.homography, *points)
    return bool(np.mean(errors < _HOMOGRAPHY_TOLERANCE) >= min_fraction)


def match_views(first: View, second: View, min_inliers: int) -> PairResult:
    """Match two views. What is fixed in the frame counts only if it fills most of the frame."""
    tentative_pairs, ratios = match_by_words(
        first.codes,
        first.words,
        first.signatures,
        second.codes,
        second.signatures,
        (second.by_word.indices, second.by_word.starts),
        _MAX_WORD_DISTANCE * (first.code_variance + second.code_variance),
        _MAX_WORD_RATIO,
    )
    if len(tentative_pairs) < min_inliers:
        return PairResult(None)
    tentative_pairs = tentative_pairs.take(np.argsort(ratios, kind="stable"), axis=0)
    order = first.by_cell.indices
    region = find_fixed_region(first, second, tentative_pairs)
    if region is None:
        return PairResult(_verify_and_grow(first, second, tentative_pairs, order, min_inliers))
    moving_pairs = tentative_pairs[~region.contains_match]
    moving_order = order[~region.is_feature_fixed[order]]
    matches = _verify_and_grow(first, second, moving_pairs, moving_order, min_inliers)
    if matches or not region.fills_frame:
        return PairResult(matches, region.cells)
    matches = _verify_and_grow(first, second, tentative_pairs, order, min_inliers)
    return PairResult(matches, region.cells, is_stationary=True)


def _verify_and_grow(
    first: View,
    second: View,
    tentative_pairs: IndexPairs,
    order: NDArray[np.intp],
    min_inliers: int,
) -> PairMatches | None:
    """Verify `tentative_pairs`, best first, and match the features of `first` in `order`."""
    first_frames = first.frames.take(tentative_pairs[:, 0], axis=0)
    second_frames = second.frames.take(tentative_pairs[:, 1], axis=0)
    starts = np.array([0, len(tentative_pairs)])
    for _, geometry in verify_candidates(first_frames, second_frames, starts, min_inliers):
        seeds = tentative_pairs.take(geometry.inlier_indices, axis=0)
        first_to_grid = _build_point_to_grid_matrix(first)
        second_to_grid = _build_point_to_grid_matrix(second)
        homography = np.linalg.inv(second_to_grid) @ geometry.homography @ first_to_grid
        fundamental = None
        if geometry.fundamental is not None:
            fundamental = second_to_grid.T @ geometry.fundamental @ first_to_grid
        pairs, fundamental = _grow_matches(first, second, order, seeds, fundamental)
        if fundamental is None:
            fundamental = epipolar.derive_fundamental(homography)
            points = get_matched_points(first, second, pairs)
            pairs = pairs[
                epipolar.compute_sampson_errors(fundamental, *points) < EPIPOLAR_TOLERANCE
            ]
        if len(pairs) >= _MIN_GROWTH_FACTOR * min_inliers:
            return PairMatches(pairs, fundamental, homography, len(seeds))
    return None


def _build_point_to_grid_matrix(view: View) -> Matrix:
    return np.diag([view.unit / view.grid.step, view.unit / view.grid.step, 1])


def _grow_matches(
    first: View,
    second: View,
    order: NDArray[np.intp],
    seeds: IndexPairs,
    fundamental: Matrix | None,
) -> tuple[IndexPairs, Matrix | None]:
    """Match near `seeds`, refit the epipolar geometry, and match again near its inliers."""
    initial_order = order[::2].copy() if len(seeds) >= _MANY_SEEDS else order
    pairs = _match_guided(first, second, initial_order, seeds, fundamental, _INITIAL_TOLERANCE)
    points = get_matched_points(first, second, pairs)
    if fit := fit_fundamental(*epipolar.sample_positions(*points), EPIPOLAR_TOLERANCE / 2):
        fundamental = fit.matrix
    if fundamental is not None:
        pairs = pairs[epipolar.compute_sampson_errors(fundamental, *points) < EPIPOLAR_TOLERANCE]
    return _match_guided(first, second, order, pairs, fundamental, EPIPOLAR_TOLERANCE), fundamental


def _match_guided(
    first: View,
    second: View,
    order: NDArray[np.intp],
    seeds: IndexPairs,
    fundamental: Matrix | None,
    tolerance: float,
) -> IndexPairs:
    if fundamental is None:
        fundamental = np.zeros((3, 3))  # Every candidate satisfies it.
    return match_near_predictions(
        first.codes,
        order,
        predict_points(first.points, second.points, seeds),
        epipolar.compute_epipolar_lines(fundamental, first.points, tolerance),
        second.codes,
        second.points,
        (second.by_cell.indices, second.by_cell.starts),
        _MAX_GUIDED_DISTANCE * (first.code_variance + second.code_variance),
        _MAX_GUIDED_RATIO,
    )
