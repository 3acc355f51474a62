"""The features of an image, in the compact forms that the matcher stores and searches.

A descriptor's code is the descriptor scaled to a root mean square of `_CODE_RMS` and rounded to
int8; a binary descriptor's bits count as ±1. So one distance function serves every extractor.

Points are positions divided by the image's `unit`, a thousandth of its longer side. So tolerances
do not depend on the resolution.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.sorting import argsort_by_counting
from orderless._runtime.arrays import Descriptors, Floats, Integers
from orderless.retrieval.frames import Frames, Grid, compute_frames
from orderless.retrieval.scoring.quantiser import Quantiser, Signatures
from orderless.retrieval.scoring.vocabulary import as_tree, remove_near_duplicates
from orderless.stages.features.local import LocalFeatures
from orderless.stages.vocabulary.tree import VocabularyTree

type Codes = NDArray[np.int8]
"""Shape (n, a multiple of `CODE_BLOCK_SIZE`), padded with zeros."""

CODE_BLOCK_SIZE = 128
X, Y, LOG_SIZE, ANGLE = range(4)
"""The column indices of an array of points. Unknown sizes and angles are 0."""
CELL_SIZE = 12
"""The side, in units, of the cells by which points are looked up."""
GRID_SIDE = 1000 // CELL_SIZE + 1

_CODE_RMS = 22
_MIN_UNIT = 0.64
"""In pixels. Keypoints of smaller images are no more accurate."""
_WORDS_PER_FEATURE = 4
_DESCRIPTORS_PER_WORD = 10
_MAX_TRAINING_CODES = 20_000
_TREE_DEPTH = 3
_VARIANCE_SAMPLE_SIZE = 256


class PackedFeatures(NamedTuple):
    """`LocalFeatures` at a quarter of their size. Every field is an array, to be stored."""

    codes: Codes
    scales: Floats
    """The factor from each code to its descriptor, or 0 for binary descriptors."""
    keypoints: Floats
    """Rows of x, y, size and angle; only the first 2 or 0 columns if the others are unknown."""
    dimensions: Integers
    """The image's height and width, or zeros; the descriptor length; and 1 for packed bits."""

    @classmethod
    def from_features(cls, features: LocalFeatures) -> Self:
        """Pack validated `features`."""
        values = features.descriptors
        is_binary = values.dtype == np.uint8
        if is_binary:
            values = np.unpackbits(values, axis=1).astype(np.float32) * 2 - 1
        width = values.shape[1]
        scales = np.sqrt(np.einsum("ij,ij->i", values, values) / width) / _CODE_RMS
        scaled = values * (1 / np.where(scales > 0, scales, 1))[:, None]
        codes = np.zeros((len(values), width + -width % CODE_BLOCK_SIZE), np.int8)
        codes[:, :width] = np.rint(scaled, out=scaled).clip(-127, 127, out=scaled)
        columns = [np.empty((len(values), 0), np.float32)]
        if features.positions is not None:
            columns.append(features.positions)
            if features.sizes is not None and features.angles is not None:
                columns += [features.sizes, features.angles]
        dimensions = [*(features.image_shape or (0, 0)), width, is_binary]
        keypoints = np.column_stack(columns).astype(np.float32)
        return cls(codes, scales, keypoints, np.array(dimensions, np.int32))

    @property
    def image_shape(self) -> tuple[int, int] | None:
        height, width = self.dimensions[:2].tolist()
        return (height, width) if height else None

    def unpack(self, rows: NDArray[np.intp]) -> LocalFeatures:
        """Return the features at `rows`. Float descriptors have the rounding error of the codes."""
        _, _, width, is_binary = self.dimensions.tolist()
        codes = self.codes[rows, :width]
        descriptors: Descriptors = (
            np.packbits(codes > 0, axis=1) if is_binary else codes * self.scales[rows, None]
        )
        return self.attach_keypoints(descriptors, rows)

    def attach_keypoints(
        self, descriptors: NDArray[np.generic], rows: NDArray[np.intp] | slice
    ) -> LocalFeatures:
        """Return `descriptors` with the keypoints at `rows`."""
        keypoints = self.keypoints[rows]
        positions = keypoints[:, :2] if keypoints.shape[1] else None
        sizes, angles = keypoints[:, 2:].T if keypoints.shape[1] > 2 else (None, None)
        return LocalFeatures(descriptors, positions, sizes, angles, self.image_shape)


class Buckets(NamedTuple):
    """Feature indices grouped by a key: key k has `indices[starts[k] : starts[k + 1]]`."""

    indices: NDArray[np.intp]
    starts: NDArray[np.intp]

    @classmethod
    def from_keys(cls, keys: Integers, key_count: int) -> Self:
        starts = np.zeros(key_count + 1, np.intp)
        np.cumsum(np.bincount(keys, minlength=key_count), out=starts[1:])
        return cls(argsort_by_counting(np.ascontiguousarray(keys), key_count), starts)


class View(NamedTuple):
    """An image's features, with the look-up tables for matching them."""

    codes: Codes
    points: Floats
    unit: float
    """The pixel position of a point is `origin` + `unit` · (x, y)."""
    origin: Floats
    image_shape: tuple[int, int] | None
    frames: Frames
    grid: Grid
    """The grid of `frames`."""
    words: Integers
    """The nearest words of each feature, padded with −1."""
    signatures: Signatures
    """One for each of `words`."""
    by_word: Buckets
    """The key is the nearest word."""
    by_cell: Buckets
    """The key is row · `GRID_SIDE` + column."""
    code_variance: float
    """Half the mean squared distance between two codes of this image."""

    @classmethod
    def from_features(
        cls, features: PackedFeatures, words: Integers, signatures: Signatures, word_count: int
    ) -> Self:
        """Build the tables. Features without positions all lie at the origin."""
        frames, grid = compute_frames(features.attach_keypoints(features.codes, slice(None)))
        points = np.zeros((len(frames), 4), np.float32)
        points[:, : features.keypoints.shape[1]] = np.nan_to_num(features.keypoints)
        origin = np.array([grid.left, grid.top], np.float32)
        unit = max(grid.step * np.iinfo(np.uint16).max / 1000, _MIN_UNIT)
        points[:, :2] = (points[:, :2] - origin) / unit
        points[:, LOG_SIZE] = np.log2(np.maximum(points[:, LOG_SIZE] / unit, 1))
        columns, rows = (points[:, :2].T / CELL_SIZE).astype(np.int32).clip(0, GRID_SIDE - 1)
        sample = features.codes[:: 1 + len(frames) // _VARIANCE_SAMPLE_SIZE]
        return cls(
            codes=features.codes,
            points=points,
            unit=unit,
            origin=origin,
            image_shape=features.image_shape,
            frames=frames,
            grid=grid,
            words=words,
            signatures=signatures,
            by_word=Buckets.from_keys(words[:, 0], word_count),
            by_cell=Buckets.from_keys(rows * GRID_SIDE + columns, GRID_SIDE**2),
            code_variance=float(sample.var(axis=0, dtype=np.float32).sum()) if len(sample) else 0,
        )

    def build_pixel_to_point_matrix(self) -> NDArray[np.float64]:
        left, top = self.origin.tolist()
        return Grid(left, top, step=self.unit).build_pixel_to_grid_matrix()


def sample_codes(codes: Codes, image_count: int) -> Codes:
    """Return one image's part of the training sample of `image_count` images."""
    return codes[:: 1 + len(codes) * image_count // _MAX_TRAINING_CODES].copy()


def learn_code_quantiser(samples: Sequence[Codes]) -> Quantiser:
    """Learn about one word for every 10 distinct codes of `samples`, which are not all empty.

    The sample is bounded, so the words of a large collection are no finer than those of a small.
    """
    codes = remove_near_duplicates(np.concatenate(samples).astype(np.float32))
    branching = math.floor((len(codes) / _DESCRIPTORS_PER_WORD) ** (1 / _TREE_DEPTH))
    if branching < 2:
        return Quantiser.from_tree(as_tree(codes.mean(axis=0, keepdims=True)))
    return Quantiser.from_tree(VocabularyTree(branching=branching, depth=_TREE_DEPTH).fit(codes))


def assign_code_words(quantiser: Quantiser, codes: Codes) -> tuple[Integers, Signatures]:
    """Return the `words` and `signatures` of a `View`."""
    return quantiser.assign_words(codes.astype(np.float32), _WORDS_PER_FEATURE)
