"""What the recipe "places" learns from the indexed images, and its ranking.

Patches are centred on their image's mean, which removes much of the effect of illumination, then
whitened to 64 values and scaled to norm 1. Each is assigned to its two nearest words. An image has
one posting for each of its words, whose signature is the signs of the word's sum of residuals:
binarised VLAD. An image's score is the cosine of two such vectors of ±1, with 0 for absent words.

A query's patch that resembles a word is common on the route, as a kerb or a handrail is, and is
weak evidence. Its weight is max(0, 1 − t / 2m), where t is its highest product with a word, and m
is the words' mean squared norm, which approximates the mean t of the training patches.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from orderless._numerics import tiles
from orderless._numerics.jit import kernel
from orderless._numerics.projection import project_rows
from orderless._numerics.tiles import WIDTH
from orderless._runtime.arrays import Floats, Integers
from orderless.retrieval.cell_grid import PATCH_LENGTH, WHITENED_LENGTH, CellGrid, Patches
from orderless.retrieval.scoring.quantiser import Signatures
from orderless.stages.features.local import LocalFeatures
from orderless.stages.features.transforms import PCA
from orderless.stages.vocabulary.kmeans import KMeansVocabulary

TRAINING_IMAGE_COUNT = 256

_MAX_WORDS = 128
_MIN_PATCHES_PER_WORD = 32
_MAX_TRAINING_PATCHES = 30_000
_MIN_PATCHES_FOR_WHITENING = 2 * PATCH_LENGTH
_MIN_SQUARED_NORM = np.float32(1e-8)
"""Below it, a patch equals its image's mean except for rounding errors."""

_MIN_IMAGES_FOR_OVERLAY = 8
_MIN_OVERLAY_SIMILARITY = 0.55
_MAX_OVERLAY_FRACTION = 0.5
"""If more of the patches are constant, the camera is static and they are the scene."""


class PlaceVocabulary(NamedTuple):
    """The order of the fields is the stored one."""

    projection: Floats
    """The whitening, of shape (64, 96)."""
    words: Floats
    overlay: Floats
    """Whitened patches that most images have at one position, such as a bonnet or a caption."""

    @classmethod
    def from_grids(cls, grids: Sequence[CellGrid]) -> Self:
        """Learn from `grids`, each of which must have a patch."""
        patch_sets = [grid.sample_patches() for grid in grids]
        sample = _sample_rows([values - values.mean(axis=0) for values, _, _ in patch_sets])
        projection = np.eye(WHITENED_LENGTH, PATCH_LENGTH, dtype=np.float32)
        if len(sample) >= _MIN_PATCHES_FOR_WHITENING:
            pca = PCA(n_components=WHITENED_LENGTH, whiten=1).fit([LocalFeatures(sample)])
            projection = pca.components_
        patch_sets = [_whiten_patches(patches, projection) for patches in patch_sets]
        sample = _sample_rows([patches.descriptors for patches in patch_sets])
        word_count = min(len(sample) // _MIN_PATCHES_PER_WORD, _MAX_WORDS)
        words = np.zeros((1, WHITENED_LENGTH), np.float32)
        if word_count > 1 and len(np.unique(sample[:, 0])) >= word_count:
            words = KMeansVocabulary(n_words=word_count).fit(sample).words_
        return cls(projection, words, _find_overlay(patch_sets))

    def is_valid(self) -> bool:
        """Return whether kernels can read the arrays without going out of bounds."""
        return (
            all(array.dtype == np.float32 for array in self)
            and self.projection.shape == (WHITENED_LENGTH, PATCH_LENGTH)
            and self.words.shape[1:] == self.overlay.shape[1:] == (WHITENED_LENGTH,)
            and len(self.words) > 0
        )

    def describe_grid(self, grid: CellGrid, scale: float = 1, stride: int = 1) -> Patches:
        """Return the whitened patches of `grid.sample_patches(scale, stride)`."""
        return _whiten_patches(grid.sample_patches(scale, stride), self.projection)

    def weight_patches(self, patches: Patches) -> Patches:
        """Return a query's whitened `patches` with weights, and without those of `overlay`."""
        max_products = project_rows(patches.descriptors, self.words).max(axis=1)
        typical_product = float(np.square(self.words).sum()) / len(self.words) or 1
        patches = patches._replace(weights=(1 - max_products / (2 * typical_product)).clip(0, 1))
        if not len(self.overlay):
            return patches
        similarities = project_rows(patches.descriptors, self.overlay).max(axis=1)
        return patches.select_rows(similarities < _MIN_OVERLAY_SIMILARITY)

    def compute_signatures(self, descriptors: Floats) -> tuple[Integers, Signatures]:
        """Return the words of whitened `descriptors` in ascending order, and their signatures."""
        products = np.ascontiguousarray(project_rows(descriptors, self.words))
        return _aggregate_residuals(descriptors, products, self.words)


def _sample_rows(matrices: list[Floats]) -> Floats:
    rows = np.concatenate(matrices)
    return rows[np.random.default_rng(0).permutation(len(rows))[:_MAX_TRAINING_PATCHES]]


def _whiten_patches(patches: Patches, projection: Floats) -> Patches:
    if not len(patches.descriptors):
        return patches._replace(descriptors=np.empty((0, WHITENED_LENGTH), np.float32))
    descriptors = project_rows(patches.descriptors, projection)
    _centre_and_normalise(descriptors)
    return patches._replace(descriptors=descriptors)


def _find_overlay(patch_sets: list[Patches]) -> Floats:
    """Return the mean direction at each position where the images' patches agree."""
    no_patches = np.empty((0, WHITENED_LENGTH), np.float32)
    if len(patch_sets) < _MIN_IMAGES_FOR_OVERLAY:
        return no_patches
    descriptors, positions, _ = map(np.concatenate, zip(*patch_sets, strict=True))
    _, position_indices = np.unique(positions.view(np.int64).ravel(), return_inverse=True)
    counts = np.bincount(position_indices)
    sums = np.column_stack([np.bincount(position_indices, column) for column in descriptors.T])
    norms = np.linalg.norm(sums, axis=1)
    is_constant = norms > _MIN_OVERLAY_SIMILARITY * np.maximum(counts, _MIN_IMAGES_FOR_OVERLAY)
    if counts[is_constant].sum() > _MAX_OVERLAY_FRACTION * counts.sum():
        return no_patches
    return np.asarray(sums[is_constant] / norms[is_constant, None], np.float32)


@kernel
def _centre_and_normalise(descriptors: Floats) -> None:
    """Subtract the mean row, and scale each row to norm 1 unless it is then zero, in place."""
    total = tiles.make_tile(0, 1, WHITENED_LENGTH)
    for i in range(len(descriptors)):
        total += tiles.load_tile(descriptors, i, 0, 1, WHITENED_LENGTH)
    mean = total * (1 / len(descriptors))
    for i in range(len(descriptors)):
        row = tiles.load_tile(descriptors, i, 0, 1, WHITENED_LENGTH) - mean
        squared_norm = tiles.reduce_sum(row * row)
        gain = 1 / np.sqrt(squared_norm) if squared_norm > _MIN_SQUARED_NORM else 0.0
        tiles.store_tile(descriptors, i, 0, row * gain)


@kernel
def _find_two_nearest(products: Floats, half_norms: Floats) -> tuple[int, int]:
    """Return the two words with the lowest ‖word‖²/2 − product. A single word is returned twice."""
    first = 0
    second = 0
    first_distance = np.float32(np.inf)
    second_distance = np.float32(np.inf)
    for word in range(len(products)):
        distance = half_norms[word] - products[word]
        if distance < first_distance:
            second, second_distance = first, first_distance
            first, first_distance = word, distance
        elif distance < second_distance:
            second, second_distance = word, distance
    return first, second


@kernel
def _aggregate_residuals(
    descriptors: Floats, products: Floats, words: Floats
) -> tuple[Integers, Signatures]:
    sums = np.zeros(words.shape, np.float32)
    is_present = np.zeros(len(words), np.bool_)
    half_norms = np.empty(len(words), np.float32)
    for word in range(len(words)):
        centre = tiles.load_tile(words, word, 0, 1, WHITENED_LENGTH)
        half_norms[word] = tiles.reduce_sum(centre * centre) / 2
    for i in range(len(descriptors)):
        for word in _find_two_nearest(products[i], half_norms):
            is_present[word] = True
            for k in range(WHITENED_LENGTH):
                sums[word, k] += descriptors[i, k] - words[word, k]
    present_words = np.flatnonzero(is_present).astype(np.int32)
    signatures = np.zeros(len(present_words), np.uint64)
    for n in range(len(present_words)):
        for bit in range(0, WHITENED_LENGTH, WIDTH):
            residual = tiles.load_tile(sums, present_words[n], bit, 1, WIDTH)
            signatures[n] |= np.uint64(tiles.mask_less_equal(residual, 0) << bit)
    return present_words, signatures
