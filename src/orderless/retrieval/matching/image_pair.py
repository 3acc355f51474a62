"""Matches two images."""

import numpy as np

from orderless._runtime.errors import ImageError
from orderless._runtime.parameters import check_integer
from orderless.io.images.batches import get_image_name, map_images, unwrap_results
from orderless.retrieval.match import Match
from orderless.retrieval.matching.extraction import build_extract_function
from orderless.retrieval.matching.features import (
    PackedFeatures,
    View,
    assign_code_words,
    learn_code_quantiser,
    sample_codes,
)
from orderless.retrieval.matching.two_view import PairMatches, is_planar, match_views
from orderless.retrieval.query import SearchSettings
from orderless.stages.protocols import ImageInput

_MIN_COPLANAR_FRACTION = 0.95
"""A `Match` has no fundamental matrix if its homography fits this fraction of the inliers."""


def match_pair(
    first: ImageInput,
    second: ImageInput,
    *,
    min_inliers: int = SearchSettings.min_inliers,
    **settings: object,
) -> Match | None:
    """Find the corresponding features of two images, and their geometry.

    Parameters
    ----------
    first : path, array, PIL image or LocalFeatures
        The image that the result calls the query.
    second : path, array, PIL image or LocalFeatures
        The other image.
    min_inliers : int
        The minimum inlier count before guided matching.
    **settings : object
        The keywords of `ImageIndex` that determine the features, such as `max_features`.

    Returns
    -------
    Match or None
        None if the images do not overlap. The `id` is the path of `second`, or else 1, and the
        `score` is the inlier count before guided matching. `feature_indices` refer to the rows of
        `LocalFeatures`. Matches at the same position in both images, as of a date stamp, count only
        if they fill most of the frame.
    """
    check_integer("min_inliers", min_inliers, min_value=5)
    features = unwrap_results(map_images(build_extract_function(settings), [first, second]))
    packed_features = list(map(PackedFeatures.from_features, features))
    if not all(len(packed.codes) for packed in packed_features):
        return None
    if not all(packed.keypoints.shape[1] for packed in packed_features):
        raise ImageError("features", "features without positions cannot be matched")
    if len({packed.dimensions[2:].tobytes() for packed in packed_features}) > 1:
        raise ImageError("features", "the two images' descriptors differ in length or dtype")
    quantiser = learn_code_quantiser([sample_codes(packed.codes, 2) for packed in packed_features])
    first_view, second_view = (
        View.from_features(
            packed, *assign_code_words(quantiser, packed.codes), len(quantiser.centres)
        )
        for packed in packed_features
    )
    matches = match_views(first_view, second_view, min_inliers).matches
    if matches is None:
        return None
    return convert_to_match(get_image_name(second, "") or 1, first_view, second_view, matches)


def convert_to_match(id: str | int, first: View, second: View, matches: PairMatches) -> Match:
    """Return `matches` in upright pixels, with `first` as the query."""
    homography, fundamental = matches.convert_matrices(
        first.build_pixel_to_point_matrix(), second.build_pixel_to_point_matrix()
    )
    positions = [
        view.origin + view.unit * view.points[indices, :2].astype(float)
        for view, indices in zip((first, second), matches.pairs.T, strict=True)
    ]
    return Match(
        id=id,
        score=float(matches.seed_count),
        inliers=len(matches.pairs),
        transform=homography,
        fundamental=None
        if is_planar(first, second, matches, _MIN_COPLANAR_FRACTION)
        else fundamental,
        correspondences=np.hstack(positions),
        feature_indices=matches.pairs.astype(np.intp),
    )
