"""Draws a sequence search: the similarity of each query to each indexed image, and the path."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from orderless.retrieval.sequence import SequenceStep

_MAX_SIDE = 1024


class PathPoint(NamedTuple):
    """A query's best candidate. Coordinates are fractions of the matrix's width and height."""

    x: float
    y: float
    is_verified: bool


class SimilarityMatrix(NamedTuple):
    """The figure, with a row for each query and a column for each indexed image."""

    image: Image.Image
    path: list[PathPoint]
    query_count: int
    image_count: int
    verified_count: int


def draw_similarity_matrix(steps: Sequence[SequenceStep]) -> SimilarityMatrix | None:
    """Return the figure of up to 1,024 evenly spaced `steps`, or None if it would be empty."""
    image_count = max((step.image_count for step in steps), default=0)
    if not image_count:
        return None
    drawn_steps = steps[:: math.ceil(len(steps) / _MAX_SIDE)]
    width = min(image_count, _MAX_SIDE)
    darkness = np.zeros((len(drawn_steps), width))
    path = []
    for row, step in enumerate(drawn_steps):
        # An index that grew during the sequence leaves the right part of early rows blank.
        column_count = width * step.image_count // image_count
        if column_count:
            columns = np.arange(column_count) * len(step.similarities) // column_count
            similarities = step.similarities[columns].astype(float).clip(min=0)
            darkness[row, :column_count] = similarities / (similarities.max() or 1)
        if step.position is not None:
            x = (step.position + 0.5) / image_count
            path.append(PathPoint(x, (row + 0.5) / len(drawn_steps), step.is_verified))
    return SimilarityMatrix(
        image=Image.fromarray(np.rint(255 * (1 - darkness)).astype(np.uint8)),
        path=path,
        query_count=len(steps),
        image_count=image_count,
        verified_count=sum(step.is_verified for step in steps),
    )
