"""A small perceptron that separates the cells of synthetic defects from good cells.

It has two hidden layers of rectified units, and is trained on the logistic loss by AdamW.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from orderless._runtime.arrays import Floats

type Layers = Sequence[Floats]
"""The weights of each layer, of shape (inputs + 1, outputs). The last row is the bias."""

_HIDDEN_SIZES = 32, 16
_DEFECT_BATCH_SIZE = 128
_GOOD_BATCH_SIZE = 256
_LEARNING_RATE = 6e-3
_WARM_UP_STEP_COUNT = 20
_WEIGHT_DECAY = 0.3
_FIRST_MOMENT_RATE = 0.1
_SECOND_MOMENT_RATE = 0.01
_ADAM_EPSILON = 1e-8


def compute_logits(layers: Layers, inputs: Floats) -> Floats:
    """Return the log odds of a defect for each row of `inputs`."""
    return _compute_activations(layers, inputs)[-1][:, 0]


def compute_gradients(layers: Layers, inputs: Floats, targets: Floats) -> list[Floats]:
    """Return the gradient of the mean logistic loss with respect to each of `layers`."""
    *activations, logits = _compute_activations(layers, inputs)
    errors = (expit(logits) - targets[:, None]) / len(targets)
    gradients = []
    for layer, activation in zip(reversed(layers), reversed(activations), strict=True):
        gradients.append(np.vstack([activation.T @ errors, errors.sum(axis=0)]))
        if activation is not inputs:
            errors = errors @ layer[:-1].T * (activation > 0)
    return gradients[::-1]


def train_network(
    inputs: Floats,
    defect_rows: NDArray[np.intp],
    good_rows: NDArray[np.intp],
    step_count: int,
    rng: np.random.Generator,
) -> list[Floats]:
    """Return layers that are trained on random batches of the given rows of `inputs`."""
    layers = [
        rng.standard_normal((input_size + 1, output_size), np.float32) / input_size**0.5
        for input_size, output_size in pairwise([inputs.shape[1], *_HIDDEN_SIZES, 1])
    ]
    first_moments = [np.zeros_like(layer) for layer in layers]
    second_moments = [np.zeros_like(layer) for layer in layers]
    targets = np.repeat(np.array([1, 0], np.float32), [_DEFECT_BATCH_SIZE, _GOOD_BATCH_SIZE])
    defect_batches = rng.choice(defect_rows, (step_count, _DEFECT_BATCH_SIZE))
    good_batches = rng.choice(good_rows, (step_count, _GOOD_BATCH_SIZE))
    for step, rows in enumerate(np.hstack([defect_batches, good_batches])):
        gradients = compute_gradients(layers, inputs[rows], targets)
        rate = _LEARNING_RATE * min((step + 1) / _WARM_UP_STEP_COUNT, 1) * (1 - step / step_count)
        bias_correction = 1 - (1 - _SECOND_MOMENT_RATE) ** (step + 1)
        for layer, gradient, first_moment, second_moment in zip(
            layers, gradients, first_moments, second_moments, strict=True
        ):
            first_moment += _FIRST_MOMENT_RATE * (gradient - first_moment)
            second_moment += _SECOND_MOMENT_RATE * (np.square(gradient) - second_moment)
            direction = first_moment / (np.sqrt(second_moment / bias_correction) + _ADAM_EPSILON)
            layer -= rate * (direction + _WEIGHT_DECAY * layer)
    return layers


def _compute_activations(layers: Layers, inputs: Floats) -> list[Floats]:
    """Return `inputs`, and the output of each layer."""
    activations = [inputs]
    for index, layer in enumerate(layers, start=1):
        outputs = activations[-1] @ layer[:-1]
        outputs += layer[-1]
        if index < len(layers):
            np.maximum(outputs, 0, out=outputs)
        activations.append(outputs)
    return activations
