"""Matches a collection of photos, and writes the result as a COLMAP database."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np

from orderless._numerics.grouping import Edge
from orderless._runtime.arrays import Floats
from orderless._runtime.errors import DataError, SettingError
from orderless._runtime.parallel import map_each
from orderless._runtime.parameters import check_choice
from orderless.io.atomic import PathLike
from orderless.io.datasets.directories import find_images, is_image_name
from orderless.io.images.batches import as_image_list, select_evenly_spaced_images
from orderless.io.images.exif import PhotoMetadata, read_photo_metadata
from orderless.io.images.sources import get_mask_path
from orderless.io.output_types import OutputType, identify_output
from orderless.io.outputs import check_output, has_contents
from orderless.retrieval.frames import Matrix
from orderless.retrieval.match import Match
from orderless.retrieval.matching import cameras, epipolar
from orderless.retrieval.matching.cameras import CameraMode
from orderless.retrieval.matching.collection import Collection
from orderless.retrieval.matching.colmap_files import find_unreadable_names, get_colmap_names
from orderless.retrieval.matching.image_pair import convert_to_match
from orderless.retrieval.matching.two_view import EPIPOLAR_TOLERANCE, get_matched_points, is_planar
from orderless.retrieval.matching.view_graph import (
    DEFAULT_TOP,
    GraphSettings,
    Pairs,
    build_view_graph,
)
from orderless.retrieval.storage.checkpoint import open_checkpoint
from orderless.retrieval.storage.colmap_database import (
    Configuration,
    ImageRow,
    PairRow,
    write_colmap_database,
)
from orderless.retrieval.verification.ransac import fit_essential

_SAMPLE_PAIR_COUNT = 12
_MIN_ESSENTIAL_FRACTION = 0.9
"""A pair is calibrated if an essential matrix fits this fraction of its matches."""


@dataclass(frozen=True)
class MatchResult(Pairs):
    """The result of `match_images`. It has the attributes of `Pairs`, as indices into `paths`.

    Attributes
    ----------
    paths : list of str
        The image files. An image's id in the database is its index plus 1.
    names : list of str
        Their names in the database.
    camera_indices : list of int
        Each image's camera. Its id in the database is this index plus 1.
    unreadable : list of str
        The names of the files whose format COLMAP cannot read.
    samples : dict of (int, int) to Match
        The matches of up to 12 pairs, evenly spaced from the strongest to the weakest.
    """

    paths: list[str]
    names: list[str]
    camera_indices: list[int]
    unreadable: list[str]
    samples: dict[Edge, Match] = field(repr=False)


def match_images(
    images: PathLike | Iterable[PathLike],
    database_path: PathLike,
    *,
    image_directory: PathLike | None = None,
    top: int = DEFAULT_TOP,
    camera_mode: CameraMode = "auto",
    replace: bool = False,
    **settings: object,
) -> MatchResult:
    """Extract and match the features of photos, and write a database for COLMAP's mappers.

    Intermediate results go to `database_path` + ".partial", from which an interrupted call resumes.

    Parameters
    ----------
    images : path or iterable of paths
        A directory, or image files. The files may be the result of `add_masks`.
    database_path : path
        The file to write. An existing database that this function wrote is overwritten.
    image_directory : path, optional
        The directory to which the names in the database are relative, which is COLMAP's
        `image_path`. The default is `images`, or else the files' common directory.
    top : int
        The number of best pairs that are selected for each image.
    camera_mode : {"auto", "single", "per_directory", "per_image"}
        Which images of equal size share a camera. With "auto", those whose EXIF has the same
        camera, lens and focal length.
    replace : bool
        Also overwrite a file of another type.
    **settings : object
        Keywords of `ImageIndex` and of `ImageIndex.search`, as for `find_pairs`.

    Returns
    -------
    MatchResult
        The `pairs`, connected `groups` and `isolated` images, as indices into its `names`.
    """
    check_choice("camera_mode", camera_mode, cameras.CAMERA_MODES)
    graph_settings = GraphSettings.from_keywords({"top": top, **settings})
    if graph_settings.search.keep_unverified or not graph_settings.search.verify:
        raise SettingError(
            "a database holds only verified pairs; omit keep_unverified and verify=0"
        )
    paths, names = _list_files(images, image_directory)
    inputs = [*paths, *map(get_mask_path, paths), settings.get("vocabulary")]
    checkpoint_path = _prepare_outputs(Path(database_path), inputs, replace=replace)
    with open_checkpoint(checkpoint_path) as checkpoint:
        min_inliers = graph_settings.search.min_inliers
        collection = Collection(paths, checkpoint, graph_settings.index_keywords, min_inliers)
        unreadable_names = find_unreadable_names(paths, names)
        metadata = list(map_each(read_photo_metadata, paths))
        graph = build_view_graph(collection, metadata, graph_settings)
        exporter = _Exporter(collection, names, metadata, camera_mode)
        write_colmap_database(
            database_path,
            exporter.cameras,
            map_each(exporter.build_image_row, range(len(paths))),
            map_each(exporter.build_pair_row, graph.pairs, "Writing"),
            replace=replace,
        )
        samples = _sample_matches(collection, graph, names)
    return MatchResult(
        **vars(graph),
        paths=[os.fspath(path) for path in paths],
        names=names,
        camera_indices=exporter.camera_indices,
        unreadable=unreadable_names,
        samples=samples,
    )


def _list_files(
    images: PathLike | Iterable[PathLike], image_directory: PathLike | None
) -> tuple[Sequence[PathLike], list[str]]:
    """Return the image files and their names."""
    if isinstance(images, str | os.PathLike):
        if not Path(images).is_dir():
            raise DataError(f"{images}: expected a directory of images")
        image_directory = image_directory or images
        images = find_images(images)
    paths = as_image_list(images)
    if not all(isinstance(path, str | os.PathLike) for path in cast(list[object], paths)):
        raise DataError("images must be files, because a COLMAP database refers to them by name")
    root = image_directory or os.path.commonpath([Path(path).absolute().parent for path in paths])
    names = get_colmap_names(paths, root)
    seen_names = set()
    for path, name in zip(paths, names, strict=True):
        if name in seen_names:
            raise DataError(f"{path}: this file is listed twice")
        seen_names.add(name)
    return paths, names


def _prepare_outputs(database_path: Path, inputs: list[object], *, replace: bool) -> Path:
    """Apply the overwrite rule to the database and its checkpoint, and return the latter's path."""
    if is_image_name(database_path.name):
        raise SettingError(
            f"{database_path}: this is an image's name, but the output is a database"
        )
    check_output(database_path, OutputType.COLMAP_DATABASE, replace=replace, inputs=inputs)
    path = Path(f"{database_path}.partial")
    check_output(path, OutputType.MATCH_CHECKPOINT, replace=replace, inputs=inputs)
    if has_contents(path) and identify_output(path) is not OutputType.MATCH_CHECKPOINT:
        path.unlink()
    return path


class _Exporter:
    """Converts the features and matches of a collection to COLMAP's conventions."""

    def __init__(
        self,
        collection: Collection,
        names: Sequence[str],
        metadata: Sequence[PhotoMetadata],
        camera_mode: CameraMode,
    ) -> None:
        self._collection = collection
        self._names = names
        shapes = collection.image_shapes.tolist()
        image_cameras = list(map(cameras.build_camera, shapes, metadata, strict=True))
        self.cameras, self.camera_indices = cameras.share_cameras(
            image_cameras, metadata, names, camera_mode
        )
        self._upright_to_stored = [
            cameras.build_upright_to_stored_matrix(camera, photo.orientation)
            for camera, photo in zip(image_cameras, metadata, strict=True)
        ]

    def build_image_row(self, index: int) -> ImageRow:
        keypoints = self._collection.load_features(index).keypoints
        converted = cameras.convert_keypoints(keypoints, self._upright_to_stored[index])
        return ImageRow(self._names[index], self.camera_indices[index], converted)

    def build_pair_row(self, pair: Edge) -> PairRow:
        matches = self._collection.load_matches(pair)
        first_view, second_view = map(self._collection.load_view, pair)
        first_to_points, second_to_points = map(self._build_stored_to_point_matrix, pair)
        homography, fundamental = matches.convert_matrices(first_to_points, second_to_points)
        first_camera, second_camera = (self.cameras[self.camera_indices[index]] for index in pair)
        first_calibration = first_camera.build_calibration_matrix()
        second_calibration = second_camera.build_calibration_matrix()
        essential = second_calibration.T @ fundamental @ first_calibration
        configuration = Configuration.UNCALIBRATED
        if is_planar(first_view, second_view, matches):
            configuration = Configuration.PLANAR_OR_PANORAMIC
        elif first_camera.has_focal_prior and second_camera.has_focal_prior:
            points = get_matched_points(first_view, second_view, matches.pairs)
            first_positions, second_positions = epipolar.sample_positions(*points)
            fit = fit_essential(
                _normalise_positions(first_positions, first_to_points @ first_calibration),
                _normalise_positions(second_positions, second_to_points @ second_calibration),
                2 * EPIPOLAR_TOLERANCE * first_view.unit / first_camera.focal_length,
            )
            if fit and fit.is_inlier.mean() >= _MIN_ESSENTIAL_FRACTION:
                configuration = Configuration.CALIBRATED
                essential = fit.matrix
        return PairRow(pair, matches.pairs, configuration, fundamental, essential, homography)

    def _build_stored_to_point_matrix(self, index: int) -> Matrix:
        upright_to_points = self._collection.load_view(index).build_pixel_to_point_matrix()
        return upright_to_points @ np.linalg.inv(self._upright_to_stored[index])


def _normalise_positions(positions: Floats, normalised_to_points: Matrix) -> Floats:
    """Return `positions` under the inverse of the affine map `normalised_to_points`."""
    inverse = np.linalg.inv(normalised_to_points)
    return np.asarray(positions @ inverse[:2, :2].T + inverse[:2, 2], np.float32)


def _sample_matches(collection: Collection, graph: Pairs, names: list[str]) -> dict[Edge, Match]:
    ranking = [pair for _, pair in sorted(zip(graph.match_counts, graph.pairs, strict=True))][::-1]
    samples = {}
    for pair in select_evenly_spaced_images(ranking, _SAMPLE_PAIR_COUNT) if ranking else ():
        first_view, second_view = map(collection.load_view, pair)
        matches = collection.load_matches(pair)
        samples[pair] = convert_to_match(names[pair[1]], first_view, second_view, matches)
    return samples
