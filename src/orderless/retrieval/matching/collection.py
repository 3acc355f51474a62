"""The features and pair results of a collection: stored in a checkpoint, and cached in memory.

A result's key is a hash of everything that it depends on. So a later run reuses the features of
each unchanged file, and the pairs too if the whole collection is unchanged.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.grouping import Edge
from orderless._runtime.errors import BadImagesError, ImageError
from orderless.encoding.bad_images import report_all_bad_images
from orderless.io.datasets.directories import get_file_signature
from orderless.io.images.batches import (
    get_image_name,
    map_images,
    select_evenly_spaced_images,
)
from orderless.io.images.reader import ImageReader, select_band_settings
from orderless.io.images.sources import get_mask_path
from orderless.retrieval.matching.extraction import build_extract_function
from orderless.retrieval.matching.features import (
    PackedFeatures,
    View,
    assign_code_words,
    learn_code_quantiser,
    sample_codes,
)
from orderless.retrieval.matching.two_view import PairMatches, PairResult, match_views
from orderless.retrieval.scoring.quantiser import Quantiser
from orderless.retrieval.storage.checkpoint import Checkpoint
from orderless.stages.protocols import ImageInput

_CACHE_BYTES = 400 * 2**20
_TABLE_BYTES_PER_FEATURE = 90
_TABLE_BYTES_PER_VIEW = 80_000
_MAX_TRAINING_IMAGES = 200
_CACHED_RESULT_COUNT = 2048


def _hash_values(*values: object) -> bytes:
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).digest()


def _identify_image(image: ImageInput, image_index: int) -> object:
    """Return a value that changes if the image's file or its mask changes."""
    if not isinstance(image, str | os.PathLike):
        return image_index
    paths = [path for path in (os.fspath(image), get_mask_path(image)) if path]
    return [(str(Path(path).absolute()), get_file_signature(path)) for path in paths]


class Collection:
    """Extracts the features of `images` when it is created, and matches pairs on demand."""

    def __init__(
        self,
        images: Sequence[ImageInput],
        checkpoint: Checkpoint,
        settings: Mapping[str, object],
        min_inliers: int,
    ) -> None:
        self.images = images
        self._checkpoint = checkpoint
        self._min_inliers = min_inliers
        self._extract_features = build_extract_function(settings)
        settings_key = _hash_values(version("orderless"), sorted(settings.items()))
        self._image_keys = [
            _hash_values(settings_key, _identify_image(image, image_index))
            for image_index, image in enumerate(images)
        ]
        self._collection_key = _hash_values(self._image_keys, min_inliers)
        shapes = np.array(self._store_all_features(ImageReader(**select_band_settings(settings))))
        self.feature_counts: NDArray[np.intp] = shapes[:, 0]
        self.has_positions: NDArray[np.bool_] = shapes[:, 1] > 0
        self.image_shapes: NDArray[np.intp] = shapes[:, 2:4]
        self._check_descriptor_types(shapes[:, 4:])
        self._quantiser: Quantiser | None = None
        feature_bytes = shapes[:, 4].max() + _TABLE_BYTES_PER_FEATURE
        view_bytes = self.feature_counts.max() * feature_bytes + _TABLE_BYTES_PER_VIEW
        self.load_view = lru_cache(max(2, int(_CACHE_BYTES // view_bytes)))(self._build_view)
        self.load_result = lru_cache(_CACHED_RESULT_COUNT)(self._read_or_match_pair)

    def __len__(self) -> int:
        return len(self.images)

    def load_features(self, image_index: int) -> PackedFeatures:
        """Return the stored features of an image."""
        return PackedFeatures(*self._checkpoint.read_arrays(self._image_keys[image_index]))

    def load_matches(self, pair: Edge) -> PairMatches:
        """Return the matches of a verified pair."""
        matches = self.load_result(pair).matches
        assert matches
        return matches

    def prepare_views(self) -> None:
        """Learn the words, and assign them. Call it once, before `load_view` or `load_result`."""
        indices = np.flatnonzero(self.feature_counts).tolist()
        if not indices:
            return
        sample = select_evenly_spaced_images(indices, _MAX_TRAINING_IMAGES)
        codes = [sample_codes(self.load_features(index).codes, len(sample)) for index in sample]
        self._quantiser = learn_code_quantiser(codes)
        for _ in map_images(self._load_without_result, indices, "Assigning words", batch_size=4):
            pass

    def _load_without_result(self, image_index: int) -> None:
        self.load_view(image_index)

    def _store_all_features(self, reader: ImageReader) -> list[list[int]]:
        """Return each result of `_store_features`. At a bad image, check the others and raise."""
        indices = range(len(self))
        results = map_images(self._store_features, indices, "Extracting features", batch_size=1)
        shapes = []
        with report_all_bad_images(self.images, reader), closing(results):
            for image_index, result in enumerate(results):
                if isinstance(result, ImageError):
                    raise BadImagesError([ImageError(self.get_name(image_index), result.cause)])
                shapes.append(result)
        return shapes

    def _store_features(self, image_index: int) -> list[int]:
        """Return the feature count, the keypoints' column count, and the `dimensions`."""
        key = self._image_keys[image_index]
        if key in self._checkpoint:
            features = self.load_features(image_index)
        else:
            image = self.images[image_index]
            features = PackedFeatures.from_features(self._extract_features(image))
            self._checkpoint.write_arrays(key, features)
        return [*features.keypoints.shape, *features.dimensions.tolist()]

    def get_name(self, image_index: int) -> str:
        """Return the path of an image, or else its position, for a message."""
        return get_image_name(self.images[image_index], f"images[{image_index}]")

    def _check_descriptor_types(self, types: NDArray[np.intp]) -> None:
        """Raise `ImageError` unless all features have the length and dtype of the first."""
        indices = np.flatnonzero(self.feature_counts)
        for index in indices[(types[indices] != types[indices[:1]]).any(axis=1)][:1].tolist():
            cause = f"descriptors differ in length or dtype from {self.get_name(indices[0])}'s"
            raise ImageError(self.get_name(index), cause)

    def _build_view(self, image_index: int) -> View:
        assert self._quantiser
        features = self.load_features(image_index)
        key = self._collection_key + image_index.to_bytes(4)
        if key in self._checkpoint:
            words, signatures = self._checkpoint.read_arrays(key)
        else:
            words, signatures = assign_code_words(self._quantiser, features.codes)
            self._checkpoint.write_arrays(key, [words, signatures])
        return View.from_features(features, words, signatures, len(self._quantiser.centres))

    def _read_or_match_pair(self, pair: Edge) -> PairResult:
        first_index, second_index = pair
        key = self._collection_key + first_index.to_bytes(4) + second_index.to_bytes(4)
        if key in self._checkpoint:
            return _decode_result(self._checkpoint.read_arrays(key))
        views = self.load_view(first_index), self.load_view(second_index)
        result = match_views(*views, self._min_inliers)
        self._checkpoint.write_arrays(key, _encode_result(result))
        return result


def _encode_result(result: PairResult) -> list[NDArray[Any]]:
    cell_bytes = result.fixed_cells.to_bytes(-(-result.fixed_cells.bit_length() // 8))
    arrays = [np.frombuffer(cell_bytes, np.uint8), np.array(result.is_stationary)]
    return arrays + [np.asarray(field) for field in result.matches or ()]


def _decode_result(arrays: list[NDArray[Any]]) -> PairResult:
    cell_bytes, is_stationary, *fields = arrays
    matches = None
    if fields:
        pairs, fundamental, homography, seed_count = fields
        matches = PairMatches(pairs, fundamental, homography, int(seed_count))
    return PairResult(matches, int.from_bytes(cell_bytes.tobytes()), bool(is_stationary))
