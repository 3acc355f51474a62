"""One result of a search."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orderless.retrieval.frames import GRID_EXTENT, Grid, Matrix
from orderless.retrieval.storage.records import Id, Record
from orderless.retrieval.verification.geometry import TwoViewGeometry


@dataclass(frozen=True, eq=False)
class Match:
    """An indexed image that a query matched. Positions are in the original images' upright pixels.

    Attributes
    ----------
    id : str or int
        The image's id in the index.
    score : float
        The inverted file's score plus the weighted inlier count, or with the recipe "places", the
        agreement of the patches. Higher is better.
    inliers : int
        The number of inliers, or 0 if the match is not verified.
    transform : array of shape (3, 3) or None
        The homography from the query to this image; in a 3-D scene, that of the dominant plane.
        With the recipe "places", it is affine. None if the match is not verified.
    fundamental : array of shape (3, 3) or None
        If the inliers are not coplanar, the matrix F with (u, v, 1) F (x, y, 1)ᵀ = 0.
    correspondences : array of shape (inliers, 4)
        For each inlier, x and y in the query, then u and v in this image.
    record : Record or None
        The index's internal record of the image, from which `path` is derived.
    feature_indices : integer array of shape (inliers, 2)
        For each inlier, the index of its feature in the query, then in this image. An index does
        not store the order of an image's features, so a search gives −1 in the second column.
        Both are −1 if it had to extract more features. The recipe "places" gives no rows.
    """

    id: Id
    score: float
    inliers: int = 0
    transform: Matrix | None = field(default=None, repr=False)
    fundamental: Matrix | None = field(default=None, repr=False)
    correspondences: Matrix = field(default_factory=lambda: np.empty((0, 4)), repr=False)
    record: Record | None = field(default=None, repr=False)
    feature_indices: NDArray[np.intp] = field(
        default_factory=lambda: np.empty((0, 2), np.intp), repr=False
    )

    @property
    def path(self) -> str | None:
        """The file that the image was read from, or None if that is modified or missing."""
        return self.record.get_path_if_unchanged() if self.record else None

    def figures(self, *, places: bool = False) -> dict[str, Any]:
        """Return the attributes as JSON-serialisable values.

        Parameters
        ----------
        places : bool
            Include `correspondences`.

        Returns
        -------
        dict
            `id`, `score`, `inliers`, `transform` and `fundamental`, with arrays as nested lists.
        """
        values = {
            "id": self.id,
            "score": self.score,
            "inliers": self.inliers,
            "transform": None if self.transform is None else self.transform.tolist(),
            "fundamental": None if self.fundamental is None else self.fundamental.tolist(),
        }
        if places:
            values["correspondences"] = self.correspondences.tolist()
        return values


def build_verified_match(
    record: Record,
    score: float,
    geometry: TwoViewGeometry,
    query_grid: Grid,
    query_centre: Matrix,
    query_feature_indices: NDArray[np.intp],
) -> Match:
    """Convert `geometry` from grid to pixel coordinates, and add its inliers to `score`.

    `query_centre` is the centre of the bounding box of the query's features, on `query_grid`.
    `query_feature_indices` has the query's feature for each tentative match.
    """
    query_to_grid = query_grid.build_pixel_to_grid_matrix()
    transform = record.grid.build_grid_to_pixel_matrix() @ geometry.homography @ query_to_grid
    transform /= transform[2, 2] or 1
    fundamental = None
    if geometry.fundamental is not None:
        database_to_grid = record.grid.build_pixel_to_grid_matrix()
        fundamental = database_to_grid.T @ geometry.fundamental @ query_to_grid
        fundamental /= np.linalg.norm(fundamental)
    query_points = query_grid.to_pixels(geometry.query_inliers)
    database_points = record.grid.to_pixels(geometry.database_inliers)
    # Of two objects in the query, the more central one is more likely its subject.
    inlier_centroid = geometry.query_inliers[:, :2].mean(axis=0)
    centrality = 1 - math.dist(inlier_centroid, query_centre) / GRID_EXTENT
    query_indices = query_feature_indices[geometry.inlier_indices]
    return Match(
        id=record.id,
        score=score + geometry.weighted_inlier_count * centrality,
        inliers=len(query_points),
        transform=transform,
        fundamental=fundamental,
        correspondences=np.hstack([query_points, database_points]),
        record=record,
        feature_indices=np.column_stack([query_indices, np.full_like(query_indices, -1)]),
    )
