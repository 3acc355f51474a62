import numpy as np
import pytest
from scipy.sparse import random_array
from scipy.special import expit, rel_entr

from orderless import NetworkCoder, SparseAutoencoder, SparseDictionary, SparseRBM
from orderless.stages.vocabulary.dictionary import _accumulate_products, _update_atoms


def make_sparse_combinations(n_atoms=12, dimension=24, point_count=3000):
    """Return atoms of unit length, and noisy sparse combinations of them."""
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(n_atoms, dimension))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    is_active = rng.random((point_count, n_atoms)) < 0.1
    codes = is_active * rng.uniform(0.7, 1.3, (point_count, n_atoms))
    noise = rng.normal(0, 0.01, (point_count, dimension))
    return atoms, np.float32(codes @ atoms + noise)


@pytest.mark.parametrize("dimension", [7, 70])
def test_dictionary_kernels_match_equations(dimension):
    rng = np.random.default_rng(0)
    codes = random_array((50, 9), density=0.3, format="csr", dtype=np.float32, rng=rng)
    batch = np.float32(rng.normal(0, 0.3, (50, dimension)))
    atoms = np.float32(rng.normal(0, 0.3, (9, dimension)))
    code_products = np.eye(9, dtype=np.float32)
    data_products = np.ones_like(atoms)
    sparse_rows = codes.indptr, codes.indices, codes.data
    decay = np.float32(0.25)
    _accumulate_products(batch, sparse_rows, decay, code_products, data_products)
    np.testing.assert_allclose(code_products, decay * np.eye(9) + codes.T @ codes, atol=1e-5)
    np.testing.assert_allclose(data_products, decay + codes.T @ batch, atol=1e-5)

    expected = atoms.astype(float)
    for k in range(9):
        expected[k] += (data_products[k] - code_products[k] @ expected) / code_products[k, k]
        expected[k] /= max(1, np.linalg.norm(expected[k]))
    _update_atoms(code_products, data_products, atoms)
    np.testing.assert_allclose(atoms, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("learner", "min_cosine"),
    [
        (SparseDictionary(n_words=20, alpha=0.1), 0.98),
        (SparseRBM(n_words=24, sparsity=0.1), 0.8),
        (SparseAutoencoder(n_words=24, sparsity=0.1), 0.8),
    ],
)
def test_fit_recovers_generating_atoms(learner, min_cosine):
    atoms, points = make_sparse_combinations()
    words = learner.fit(points).words_
    max_cosines = abs(atoms @ words.T).max(axis=1)
    assert np.median(max_cosines) > min_cosine
    assert np.linalg.norm(words, axis=1).max() <= 1 + 1e-5


def test_dictionary_of_zero_descriptors_has_zero_atoms():
    dictionary = SparseDictionary(n_words=3, n_steps=2).fit(np.zeros((9, 4)))
    assert not dictionary.words_.any()


@pytest.mark.parametrize("network_class", [SparseRBM, SparseAutoencoder])
def test_network_codes_are_activations_with_target_sparsity(network_class):
    _, points = make_sparse_combinations()
    points = 40 * points + 7
    coder = NetworkCoder(network_class(n_words=24, sparsity=0.05)).fit(points)
    codes = coder.transform(points).toarray()
    network = coder.vocabulary_
    expected = expit(network.gains_ * (points @ network.words_.T) + network.biases_)
    np.testing.assert_allclose(codes, expected, atol=1e-5)
    assert 0.03 < codes.mean() < 0.1


def test_autoencoder_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    network = SparseAutoencoder(sparsity=0.1)
    shapes = {"weights": (3, 5), "biases": 3, "decoder": (3, 5), "offsets": 5}
    tensors = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    batch = rng.normal(size=(8, 5))

    def compute_loss(weights, biases, decoder, offsets):
        hidden = expit(batch @ weights.T + biases)
        mean_activations = hidden.mean(axis=0)
        divergences = rel_entr(0.1, mean_activations) + rel_entr(0.9, 1 - mean_activations)
        sparsity_penalty = network._SPARSITY_WEIGHT * divergences.sum()
        weight_penalty = network._WEIGHT_DECAY * (weights**2 + decoder**2).sum() / 2
        reconstruction_error = np.square(hidden @ decoder + offsets - batch).sum() / 2
        return reconstruction_error + len(batch) * (sparsity_penalty + weight_penalty)

    for name, gradient in network._compute_gradients(tensors, batch, rng).items():
        perturbation = 1e-7 * rng.normal(size=gradient.shape)
        perturbed_tensors = tensors | {name: tensors[name] + perturbation}
        loss_difference = compute_loss(**perturbed_tensors) - compute_loss(**tensors)
        assert loss_difference == pytest.approx((gradient * perturbation).sum(), rel=1e-4)
