"""Vocabularies that are one layer of sparse units, h = σ(Wx + b).

Both learn from descriptors that are centred and scaled to variance 1, by Adam on mini-batches, and
regularise each unit's mean activation ρ̂ towards ρ with the penalty β · KL(ρ ‖ ρ̂).

- The restricted Boltzmann machine (Lee, Ekanadham and Ng 2008) has Gaussian visible units
  and learns by one step of contrastive divergence.
- The autoencoder minimises ½‖x − hD − c‖², with an untied linear decoder D.
"""

from abc import abstractmethod

import numpy as np

from orderless._numerics.jit import kernel
from orderless._numerics.thread_limits import single_threaded_blas
from orderless._runtime.arrays import Floats, require_floats
from orderless._runtime.errors import SettingError
from orderless._runtime.parallel import open_progress_bar
from orderless._runtime.parameters import check_integer, check_number
from orderless.stages.protocols import DescriptorInput
from orderless.stages.vocabulary.base import BaseVocabulary
from orderless.stages.vocabulary.sampling import shuffle_descriptors

type Tensors = dict[str, Floats]
"""The trainable arrays, or their gradients: "weights" W, "biases" b, "decoder" D, "offsets" c."""

_BATCH_SIZE = 128
_INITIAL_LEARNING_RATE = 0.01


def compute_sigmoid(values: Floats) -> Floats:
    """Return the logistic function through tanh, which NumPy vectorises and cannot overflow."""
    result: Floats = np.tanh(values / 2)
    result += 1
    result /= 2
    return result


class SparseNetwork(BaseVocabulary):
    """The training loop of `SparseRBM` and `SparseAutoencoder`, which document the parameters."""

    def __init__(
        self,
        n_words: int = 200,
        sparsity: float = 0.02,
        n_steps: int = 2000,
        random_state: int | None = 0,
    ) -> None:
        self.n_words = n_words
        self.sparsity = sparsity
        self.n_steps = n_steps
        self.random_state = random_state

    @abstractmethod
    def _compute_gradients(
        self, tensors: Tensors, batch: Floats, rng: np.random.Generator
    ) -> Tensors:
        """Return the gradient of the loss, summed over `batch`, for each tensor that it uses."""

    def _learn_words(self, descriptors: DescriptorInput, rng: np.random.Generator) -> None:
        check_integer("n_steps", self.n_steps, min_value=1)
        check_number("sparsity", self.sparsity)
        if self.sparsity >= 1:
            raise SettingError(f"sparsity must be below 1, not {self.sparsity}")
        points = require_floats(shuffle_descriptors(descriptors, self.n_words, rng), self)
        mean = points.mean(axis=0, dtype=np.float64)
        points -= mean
        standard_deviation = float(points.std()) or 1
        points /= standard_deviation
        tensors = self._train_tensors(points, rng)
        # The standardisation is folded into the weights and biases.
        weights = tensors["weights"] / standard_deviation
        self.gains_ = np.linalg.norm(weights, axis=1)
        self.words_ = weights / self.gains_[:, None]
        self.biases_ = (tensors["biases"] - (weights * mean).sum(axis=1)).astype(np.float32)

    def _initialise_tensors(self, dimension: int, rng: np.random.Generator) -> Tensors:
        weights = rng.standard_normal((self.n_words, dimension), np.float32) / np.float32(100)
        sparsity_logit = np.log(self.sparsity / (1 - self.sparsity))
        return {
            "weights": weights,
            "biases": np.full(self.n_words, sparsity_logit, np.float32),
            "decoder": weights.copy(),
            "offsets": np.zeros(dimension, np.float32),
        }

    def _train_tensors(self, points: Floats, rng: np.random.Generator) -> Tensors:
        """Run Adam on standardised `points`, with a learning rate that decays linearly."""
        tensors = self._initialise_tensors(points.shape[1], rng)
        moments = {name: np.zeros((2, tensor.size), np.float32) for name, tensor in tensors.items()}
        with single_threaded_blas, open_progress_bar("Learning words", self.n_steps) as advance:
            for step in range(1, self.n_steps + 1):
                batch = points[rng.integers(len(points), size=_BATCH_SIZE)]
                learning_rate = _INITIAL_LEARNING_RATE * (1 - (step - 1) / self.n_steps)
                bias_correction = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
                step_size = np.float32(learning_rate * bias_correction)
                for name, gradient in self._compute_gradients(tensors, batch, rng).items():
                    values = tensors[name].ravel()
                    _apply_adam_step(values, gradient.ravel(), moments[name], step_size)
                advance(1)
        return tensors

    def _compute_sparsity_gradient(self, hidden: Floats) -> Floats:
        """Return the derivative of KL(ρ ‖ ρ̂) with respect to ρ̂, for each unit."""
        mean_activations = hidden.mean(axis=0).clip(1e-6, 1 - 1e-6)
        differences = mean_activations - np.float32(self.sparsity)
        gradient: Floats = differences / (mean_activations * (1 - mean_activations))
        return gradient


class SparseRBM(SparseNetwork):
    """A sparse restricted Boltzmann machine.

    Parameters
    ----------
    n_words : int
        The number of hidden units.
    sparsity : float
        The target mean activation of each unit, between 0 and 1.
    n_steps : int
        The number of training batches, each of 128 descriptors.
    random_state : int or None
        The seed of the initial weights, the batches and the sampled hidden states.

    Attributes
    ----------
    words_ : float32 array of shape (n_words, d)
        Directions of unit length. A unit's activation is `σ(gains_ * (x @ words_.T) + biases_)`.
    gains_ : float32 array of shape (n_words,)
        The norm of each unit's weights.
    biases_ : float32 array of shape (n_words,)
        The bias of each unit.
    """

    _SPARSITY_WEIGHT = 3.0

    def _compute_gradients(
        self, tensors: Tensors, batch: Floats, rng: np.random.Generator
    ) -> Tensors:
        weights = tensors["weights"]
        biases = tensors["biases"]
        hidden = compute_sigmoid(batch @ weights.T + biases)
        hidden_states = (rng.random(hidden.shape, np.float32) < hidden).astype(np.float32)
        reconstruction = hidden_states @ weights + tensors["offsets"]
        negative_phase = compute_sigmoid(reconstruction @ weights.T + biases)
        sparsity_gradient = self._SPARSITY_WEIGHT * self._compute_sparsity_gradient(hidden)
        positive_phase = sparsity_gradient * hidden * (1 - hidden) - hidden
        return {
            "weights": positive_phase.T @ batch + negative_phase.T @ reconstruction,
            "biases": (positive_phase + negative_phase).sum(axis=0),
            "offsets": (reconstruction - batch).sum(axis=0),
        }


class SparseAutoencoder(SparseNetwork):
    """A sparse autoencoder with one hidden layer.

    Parameters
    ----------
    n_words : int
        The number of hidden units.
    sparsity : float
        The target mean activation of each unit, between 0 and 1.
    n_steps : int
        The number of training batches, each of 128 descriptors.
    random_state : int or None
        The seed of the initial weights and the batches.

    Attributes
    ----------
    words_ : float32 array of shape (n_words, d)
        Directions of unit length. A unit's activation is `σ(gains_ * (x @ words_.T) + biases_)`.
    gains_ : float32 array of shape (n_words,)
        The norm of each unit's weights.
    biases_ : float32 array of shape (n_words,)
        The bias of each unit.
    """

    _SPARSITY_WEIGHT = 5.0
    _WEIGHT_DECAY = 0.003

    def _compute_gradients(
        self, tensors: Tensors, batch: Floats, rng: np.random.Generator
    ) -> Tensors:
        weights = tensors["weights"]
        decoder = tensors["decoder"]
        weight_decay = self._WEIGHT_DECAY * len(batch)
        hidden = compute_sigmoid(batch @ weights.T + tensors["biases"])
        errors = hidden @ decoder + tensors["offsets"] - batch
        sparsity_gradient = self._SPARSITY_WEIGHT * self._compute_sparsity_gradient(hidden)
        hidden_deltas = errors @ decoder.T + sparsity_gradient
        hidden_deltas *= hidden * (1 - hidden)
        return {
            "weights": hidden_deltas.T @ batch + weight_decay * weights,
            "biases": hidden_deltas.sum(axis=0),
            "decoder": hidden.T @ errors + weight_decay * decoder,
            "offsets": errors.sum(axis=0),
        }


@kernel
def _apply_adam_step(
    values: Floats, gradient: Floats, moments: Floats, step_size: np.float32
) -> None:
    """Update `values` and both rows of `moments` in place, with decay rates 0.9 and 0.99."""
    for i in range(len(values)):
        moments[0, i] += np.float32(0.1) * (gradient[i] - moments[0, i])
        moments[1, i] += np.float32(0.01) * (gradient[i] * gradient[i] - moments[1, i])
        values[i] -= step_size * moments[0, i] / (np.sqrt(moments[1, i]) + np.float32(1e-6))
