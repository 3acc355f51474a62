import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from orderless.retrieval.cell_grid import CellGrid, Patches
from orderless.retrieval.scoring.aggregated import compute_signature_cosines
from orderless.retrieval.scoring.inverted_file import Postings, Segment, Snapshot
from orderless.retrieval.scoring.place_vocabulary import PlaceVocabulary
from orderless.retrieval.verification.mutual_neighbours import find_mutual_neighbours
from orderless.retrieval.verification.patch_agreement import compare_patches


def make_grid(seed, shape=(11, 17)):
    cells = np.random.default_rng(seed).integers(1, 256, (*shape, 6), np.uint8)
    return CellGrid(cells, (8 * shape[0], 8 * shape[1]))


def normalise_rows(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("scale", [0.8, 1, 1.25])
def test_patches_equal_naive_samples(scale):
    grid = make_grid(0)
    patches = grid.sample_patches(scale)
    offsets = 1.25 * scale * (np.arange(4) - 1.5)
    expected = []
    for x, y in patches.positions + np.array([8, 5]):
        columns, rows, bins = np.meshgrid(x + offsets, y + offsets, range(6), indexing="ij")
        expected.append(map_coordinates(grid.cells, [rows, columns, bins], float, order=1).ravel())
    assert len(expected) == int(10 / scale - 2.75) * int(16 / scale - 2.75)
    np.testing.assert_allclose(patches.descriptors, normalise_rows(np.array(expected)), atol=1e-5)


@pytest.mark.parametrize(("stride", "row_shift"), [(2, 1), (3, 1), (8, 3), (20, 8)])
def test_stride_selects_a_staggered_subset(stride, row_shift):
    grid = make_grid(0)
    all_patches = grid.sample_patches()
    columns, rows = np.rint(all_patches.positions - all_patches.positions[0]).T
    expected = all_patches.select_rows((columns + row_shift * rows) % stride == 0)
    np.testing.assert_equal(tuple(grid.sample_patches(stride=stride)), tuple(expected))


def test_patches_on_zero_cells_are_omitted():
    grid = make_grid(0)
    grid.cells[:, 9:] = 0
    assert -2 <= grid.sample_patches().positions[:, 0].max() <= 0


def test_cosines_equal_those_of_naive_binarised_vlad():
    grids = [make_grid(seed) for seed in range(9)]
    vocabulary = PlaceVocabulary.from_grids(grids[:6])
    vectors = np.zeros((len(grids), *vocabulary.words.shape))
    for vector, grid in zip(vectors, grids, strict=True):
        projected = grid.sample_patches().descriptors @ vocabulary.projection.T
        residuals = normalise_rows(projected - projected.mean(axis=0))[:, None] - vocabulary.words
        for residual in residuals:
            words = np.square(residual).sum(axis=1).argsort()[:2]
            vector[words] += residual[words]
    signs = normalise_rows(np.sign(vectors).reshape(len(grids), -1))
    postings = [Postings.from_grid(vocabulary, grid) for grid in grids]
    segments = [Segment.from_images(postings[:5]), Segment.from_images(postings[5:])]
    snapshot = Snapshot(None, [1, 6], segments, np.empty(0, int))
    cosines = compute_signature_cosines(snapshot, postings[7].words, postings[7].signatures)
    np.testing.assert_allclose(cosines, signs @ signs[7], atol=5e-3)


@pytest.mark.parametrize(("query_count", "candidate_count"), [(1, 9), (37, 101), (130, 50)])
def test_mutual_neighbours_equal_naive_version(query_count, candidate_count):
    rng = np.random.default_rng(query_count)
    query = normalise_rows(rng.normal(size=(query_count, 64)))
    candidate = normalise_rows(rng.normal(size=(candidate_count, 64)))
    products = query @ candidate.T
    expected = {(i, j) for i, j in enumerate(products.argmax(1)) if products[:, j].argmax() == i}
    assert set(zip(*find_mutual_neighbours(query, candidate), strict=True)) == expected


def test_identical_rows_form_one_pair():
    rows = np.ones((20, 64), np.float32)
    assert len(find_mutual_neighbours(rows, rows)[0]) == 1


def test_agreement_equals_its_formula():
    rng = np.random.default_rng(0)
    descriptors = normalise_rows(rng.normal(size=(40, 64)))
    noisy_descriptors = normalise_rows(descriptors + rng.normal(0, 0.05, (40, 64)))
    source = rng.uniform(-9, 9, (40, 2)).astype(np.float32)
    target = (source / 1.25 + rng.normal(2, 1, (40, 2))).astype(np.float32)
    patch_weights = rng.random(40, np.float32)
    weights = (descriptors * noisy_descriptors).sum(axis=1) * patch_weights

    def compute_naive_score(scale, v, a, b, d):
        squared_distances = np.square((source[:, None] - source) / scale).sum(axis=2)
        shifts = target - source / scale
        errors = np.square(shifts[:, None] - shifts) @ [1, v]
        agreements = np.maximum(0, 1 - errors / (a + b * squared_distances))
        return np.sqrt(weights @ (agreements * np.minimum(1, squared_distances / d**2)) @ weights)

    rigid_score = compute_naive_score(1, v=8, a=4, b=0.01, d=4)
    flexible_score = compute_naive_score(1.25, v=3, a=2, b=0.1, d=8)
    query = Patches(descriptors, source, patch_weights)
    result = compare_patches(query, Patches(noisy_descriptors, target, patch_weights), scale=1.25)
    expected = max(0.75 * rigid_score + 0.25 * flexible_score, 0.62 * flexible_score)
    assert result.score == pytest.approx(expected, rel=1e-4)
