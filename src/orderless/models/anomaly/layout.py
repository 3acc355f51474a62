"""Decides from good images whether they show aligned parts, rotating parts or a texture.

The similarity of a set is the lower quartile of the correlations of each thumbnail with the mean of
the others. Parts are rotating if registration gives a high similarity and removes a large fraction
of the mismatch. Otherwise they are aligned if the similarity is high without it.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from orderless._runtime.arrays import Floats
from orderless.io.images.band_chunks import resize_bands
from orderless.io.images.batches import select_evenly_spaced_images
from orderless.models.anomaly.registration import (
    THUMBNAIL_SIDE,
    Template,
    make_thumbnail,
    standardise_plane,
    warp_to_template,
)

type Layout = Literal["aligned", "rotating", "texture"]

LAYOUTS = "aligned", "rotating", "texture"

_MIN_ALIGNED_SIMILARITY = 0.4
_MIN_ROTATING_SIMILARITY = 0.55
_MAX_MISMATCH_RATIO = 0.65
_MIN_MISMATCH = 0.03
"""Below this, parts are aligned, and resampling them would only lose detail."""
_SIMILARITY_QUANTILE = 0.25
_REFERENCE_COUNT = 3
_MAX_SAMPLE_SIZE = 31


class Frame(NamedTuple):
    """How images are mapped to the common coordinates of the training images."""

    layout: Layout
    shape: tuple[int, int]
    """The median (height, width), or for rotating parts that of the template's image."""
    is_size_fixed: bool
    """Whether most training images have one shape, so that others differ in resolution."""
    template: Floats | None
    """The mean registered thumbnail, if the layout is rotating."""
    reduction: int
    """The ratio of an image's side to its thumbnail's."""


def choose_frame(images: Sequence[Floats], layout: Layout | Literal["auto"]) -> Frame:
    """Return the frame of the good `images`, each of shape (height, width, bands)."""
    shapes = [(image.shape[0], image.shape[1]) for image in images]
    height, width = np.median(shapes, axis=0).astype(int).tolist()
    reduction = max(1, round(max(height, width) / THUMBNAIL_SIDE))
    is_size_fixed = 2 * shapes.count((height, width)) > len(shapes)
    frame = Frame("texture", (height, width), is_size_fixed, None, reduction)
    if layout in ("aligned", "texture"):
        return frame._replace(layout=layout)

    sample = select_evenly_spaced_images(images, _MAX_SAMPLE_SIZE)
    thumbnails = [make_thumbnail(image, reduction) for image in sample]
    reference_index, registered = _register_thumbnails(thumbnails)
    stretched = [make_thumbnail(resize_bands(image, frame.shape), reduction) for image in sample]
    similarity = _measure_similarity(stretched)
    if layout == "rotating" or _is_rotating(similarity, _measure_similarity(registered)):
        height, width, _ = sample[reference_index].shape
        template = standardise_plane(np.mean(registered, axis=0))
        return frame._replace(layout="rotating", shape=(height, width), template=template)
    return frame._replace(layout="aligned") if similarity >= _MIN_ALIGNED_SIMILARITY else frame


def _is_rotating(similarity: float, registered_similarity: float) -> bool:
    mismatch = 1 - similarity
    return (
        mismatch > _MIN_MISMATCH
        and registered_similarity >= _MIN_ROTATING_SIMILARITY
        and 1 - registered_similarity < _MAX_MISMATCH_RATIO * mismatch
    )


def _register_thumbnails(thumbnails: list[Floats]) -> tuple[int, list[Floats]]:
    """Return the index of the best of a few references, and the `thumbnails` in its frame."""

    def register_to(reference: Floats) -> list[Floats]:
        template = Template(reference)
        return [
            warp_to_template(thumbnail, template.find_pose(thumbnail), reference.shape)
            for thumbnail in thumbnails
        ]

    indices = select_evenly_spaced_images(range(len(thumbnails)), _REFERENCE_COUNT)
    candidates = {index: register_to(thumbnails[index]) for index in indices}
    best_index = max(indices, key=lambda index: _measure_similarity(candidates[index]))
    return best_index, register_to(standardise_plane(np.mean(candidates[best_index], axis=0)))


def _measure_similarity(thumbnails: list[Floats]) -> float:
    total = np.sum(thumbnails, axis=0)
    correlations = [
        np.vdot(standardise_plane(thumbnail), standardise_plane(total - thumbnail))
        for thumbnail in thumbnails
    ]
    return float(np.quantile(correlations, _SIMILARITY_QUANTILE))
