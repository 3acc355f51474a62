"""The exact overlap of two registered frames.

OpenCV's `intersectConvexConvex` fails on collinear edges, which crops usually have.
"""

from itertools import pairwise

from orderless.retrieval.copies.candidates import Transform

type _Polygon = list[tuple[float, float]]

_UNIT_SQUARE: _Polygon = [(0, 0), (1, 0), (1, 1), (0, 1)]


def compute_coverage(transform: Transform, margin: float = 0) -> float:
    """Return the fraction of the unit square that `transform` maps to within `margin` of it."""
    polygon = _UNIT_SQUARE
    for a, b, c in transform[:2].tolist():
        polygon = _clip_polygon(polygon, a, b, c + margin)
        polygon = _clip_polygon(polygon, -a, -b, 1 + margin - c)
    edges = pairwise(polygon + polygon[:1])
    return sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in edges) / 2


def _clip_polygon(polygon: _Polygon, a: float, b: float, c: float) -> _Polygon:
    """Return the part of a convex `polygon` where a·x + b·y + c ≥ 0."""
    clipped = []
    for (x0, y0), (x1, y1) in pairwise(polygon + polygon[:1]):
        start_value = a * x0 + b * y0 + c
        end_value = a * x1 + b * y1 + c
        if start_value >= 0:
            clipped.append((x0, y0))
        if (start_value >= 0) != (end_value >= 0):
            fraction = start_value / (start_value - end_value)
            clipped.append((x0 + fraction * (x1 - x0), y0 + fraction * (y1 - y0)))
    return clipped
