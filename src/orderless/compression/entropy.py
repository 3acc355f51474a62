"""Quantises and entropy-codes coefficients. One traversal encodes, decodes and trains.

A coefficient is binarised into decisions: whether it is significant (non-zero), then whether its
magnitude exceeds each of `_THRESHOLDS`; its low bits and its sign follow. A run of coefficients
without a significant neighbour starts with one flag for the whole run. The logit of a decision is
a sum of three integer weights, each indexed by a few of these contexts:

- level: the decomposition level of the band;
- group bin: the co-occurrence model's log-odds, given the earlier coefficients of the same group;
- scale: the mean training magnitude at this position, relative to the step, on a log scale;
- intraband, interband: the magnitudes of earlier neighbours in the same band and in other bands;
- the signs of those neighbours.

The encoder's quantisation is rate-distortion optimised: it minimises squared error + λ × bits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orderless._numerics import range_coder
from orderless._numerics.jit import inlined, no_refcount_kernel
from orderless._numerics.range_coder import HALF_PROBABILITY, PROBABILITY_BITS, Bytes, State
from orderless._runtime.arrays import Floats, Integers
from orderless.compression.scan import GAIN_BITS, LINKS, Scan

INDICES_PER_OCTAVE = 16
"""Steps and scales are logarithmic indices; adding this number doubles the value."""
GROUP_BIN_COUNT = 48
"""The number of bins of the co-occurrence model's log-odds."""

_THRESHOLDS = np.array(
    [0, 1, *(mantissa << exponent for exponent in range(21) for mantissa in (2, 3))]
)
_LOW_BIT_COUNTS = np.array([int(gap).bit_length() - 1 for gap in np.diff(_THRESHOLDS)])
MAX_COEFFICIENT_BYTES = 2 * len(_THRESHOLDS) + 8
"""The size of one coefficient if every decision has the minimum probability."""

_RUN_LENGTH = 16
_RUN_CONTEXT_STRIDE = 5
"""The contexts of a run flag are maxima over the run's coefficients at this stride."""

_RANK_COUNT = 16
_LEVEL_COUNT = 5
_BAND_COUNT = 19
_SCALE_BIN_COUNT = 64
_NEIGHBOUR_BIN_COUNT = 16
_RUN_FLAG_BIN = _NEIGHBOUR_BIN_COUNT - 2
"""The intraband bin that is reserved for a run flag."""
_RUN_PREFIX_BIN = _NEIGHBOUR_BIN_COUNT - 1
"""The intraband bin in a flagged run, up to its first significant coefficient."""
_MAX_NEIGHBOUR_SUM = 1023
_NEIGHBOUR_BIN_EDGES = 1, 2, 3, 5, 7, 10, 14, 20, 32, 56, 110, 260, 700
_NEIGHBOUR_BINS = np.searchsorted(
    _NEIGHBOUR_BIN_EDGES, np.arange(_MAX_NEIGHBOUR_SUM + 1), side="right"
).astype(np.uint8)

# A coefficient's neighbourhood is one integer, to which each earlier neighbour adds. Its bit fields
# are the intraband sum (16 bits), the interband sum (16 bits) and the signs (2 bits each).
_INTERBAND_SHIFT = 16
_SIGN_SHIFT = 32
_MAGNITUDE_INCREMENTS = np.array(
    [link.weight << (_INTERBAND_SHIFT if link.band_offset else 0) for link in LINKS]
)
_SIGN_INCREMENTS = np.array(
    [0 if link.sign_index is None else 1 << (_SIGN_SHIFT + 2 * link.sign_index) for link in LINKS]
)

# The numbers of sign patterns, in the order of `Link.sign_index`.
_ADJACENT_PATTERN_COUNT = 4**4
_DISTANT_PATTERN_COUNT = 4**3
_SIBLING_PATTERN_COUNT = 4**2
_SIGN_PATTERN_COUNT = _ADJACENT_PATTERN_COUNT + _DISTANT_PATTERN_COUNT + _SIBLING_PATTERN_COUNT

# The weight array is the concatenation of four tables: neighbour, scale, group and sign.
_SCALE_TABLE_OFFSET = _RANK_COUNT * _LEVEL_COUNT * _NEIGHBOUR_BIN_COUNT * _NEIGHBOUR_BIN_COUNT
_GROUP_TABLE_OFFSET = _SCALE_TABLE_OFFSET + _RANK_COUNT * _NEIGHBOUR_BIN_COUNT * _SCALE_BIN_COUNT
_SIGN_TABLE_OFFSET = _GROUP_TABLE_OFFSET + _RANK_COUNT * _NEIGHBOUR_BIN_COUNT * GROUP_BIN_COUNT
WEIGHT_COUNT = _SIGN_TABLE_OFFSET + _BAND_COUNT * _SIGN_PATTERN_COUNT

_WEIGHT_PER_NAT = 1 << 16
_LOGIT_SHIFT = 11
"""The right shift from a sum of weights to an index into the probability table."""
_PROBABILITY_TABLE_SIZE = 768

_NO_CURVATURES = np.empty(0, np.float32)
"""Disables training."""

type _Context = tuple[int, int, int, int, int]
"""Level, intraband bin, interband bin, scale and group bin."""
type _WeightIndices = tuple[int, int, int]


class EntropyModel(NamedTuple):
    """The parameters that encoder and decoder share. Per-coefficient arrays are in scan order."""

    step_index: int
    """The argument of `compute_step`."""
    scales: NDArray[np.int16]
    groups: Integers
    group_bin_offsets: Integers
    """A coefficient's index into `group_bins` is this offset plus its group's significant count."""
    group_bins: Bytes
    weights: Integers
    probability_table: NDArray[np.uint16]


class _Buffers(NamedTuple):
    stream: Bytes
    coefficients: Integers
    decoded: Integers
    neighbourhoods: NDArray[np.int64]
    significant_counts: Bytes
    """The number of significant coefficients coded so far in each group."""


def compute_step(step_index: int) -> int:
    """Return the quantiser step, in the fixed-point units of the wavelet transform."""
    mantissa = INDICES_PER_OCTAVE + step_index % INDICES_PER_OCTAVE
    return mantissa << (step_index // INDICES_PER_OCTAVE)


_compute_step = inlined(compute_step)


def compute_probability_table() -> NDArray[np.uint16]:
    """Tabulate the logistic function. A model stores it, as `exp` rounds differently by machine."""
    bin_centres = np.arange(_PROBABILITY_TABLE_SIZE) + 0.5 - _PROBABILITY_TABLE_SIZE // 2
    logits = bin_centres * 2**_LOGIT_SHIFT / _WEIGHT_PER_NAT
    probabilities = np.rint(2**PROBABILITY_BITS / (1 + np.exp(-logits)))
    return np.asarray(probabilities.clip(1, 2**PROBABILITY_BITS - 1), np.uint16)


def _compute_bit_costs() -> NDArray[np.float64]:
    """Return the code length in bits, indexed by [decision, logit index]."""
    probabilities = compute_probability_table().astype(float)
    complements = 2**PROBABILITY_BITS - probabilities
    return PROBABILITY_BITS - np.log2([complements, probabilities])


_BIT_COSTS = _compute_bit_costs()


def encode_coefficients(
    scan: Scan,
    model: EntropyModel,
    coefficients: Integers,
    rdo_lambda: float,
    curvatures: Floats = _NO_CURVATURES,
) -> tuple[bytes, Integers]:
    """Return the stream for flat `coefficients` in Mallat's layout, and their decoded values.

    `rdo_lambda` is the cost of one bit, in squared steps. If `curvatures` is passed, each decision
    updates it and `model.weights` in place, by a Newton step.
    """
    stream = np.empty(MAX_COEFFICIENT_BYTES * len(coefficients), np.uint8)
    buffers = _allocate_buffers(stream, coefficients, len(coefficients))
    stream_length = _encode_stream(scan, model, buffers, rdo_lambda, curvatures)
    return stream[:stream_length].tobytes(), buffers.decoded


def decode_coefficients(scan: Scan, model: EntropyModel, stream: bytes) -> Integers:
    """Return the flat coefficients of `stream`, in Mallat's layout."""
    writable_stream = np.frombuffer(stream, np.uint8).copy()
    buffers = _allocate_buffers(writable_stream, np.empty(0, np.int32), len(scan.positions))
    _decode_stream(scan, model, buffers)
    return buffers.decoded


def _allocate_buffers(stream: Bytes, coefficients: Integers, coefficient_count: int) -> _Buffers:
    return _Buffers(
        stream,
        coefficients,
        decoded=np.zeros(coefficient_count, np.int32),
        # The extra element receives the links that have no target.
        neighbourhoods=np.zeros(coefficient_count + 1, np.int64),
        significant_counts=np.zeros(coefficient_count, np.uint8),
    )


@no_refcount_kernel
def _encode_stream(
    scan: Scan, model: EntropyModel, buffers: _Buffers, rdo_lambda: float, curvatures: Floats
) -> int:
    state = _code_bands(scan, model, buffers, False, rdo_lambda, curvatures)
    return range_coder.finish_stream(buffers.stream, state)


@no_refcount_kernel
def _decode_stream(scan: Scan, model: EntropyModel, buffers: _Buffers) -> None:
    _code_bands(scan, model, buffers, True, 0.0, _NO_CURVATURES)


@inlined
def _code_bands(
    scan: Scan,
    model: EntropyModel,
    buffers: _Buffers,
    is_decoding: bool,
    rdo_lambda: float,
    curvatures: Floats,
) -> State:
    """Encode or decode every coefficient, and return the final state of the range coder."""
    positions, band_starts, link_targets, gains = scan
    step_index, scales, groups, group_bin_offsets, group_bins, weights, probability_table = model
    stream, coefficients, decoded, neighbourhoods, significant_counts = buffers
    state = range_coder.begin_stream(stream, is_decoding)

    def code_decision(state: State, indices: _WeightIndices, bit: bool) -> tuple[State, bool]:
        probability = probability_table[_compute_logit_index(weights, indices)]
        if not is_decoding and len(curvatures):
            _update_weights(weights, curvatures, indices, probability, bit)
        return range_coder.code_bit(stream, is_decoding, state, probability, bit)

    def get_group_bin(i: int) -> int:
        significant_count = significant_counts[np.uint32(groups[i])]
        return int(group_bins[np.uint32(group_bin_offsets[i] + significant_count)])

    def quantise_coefficient(
        i: int, band: int, step: int, context: _Context, extra_bits: float
    ) -> int:
        value = 0 if is_decoding else coefficients[np.uint32(positions[i])]
        if 2 * abs(value) <= step:
            return 0
        sign_logit = _compute_logit_index(weights, _get_sign_indices(band, neighbourhoods[i]))
        extra_bits += _BIT_COSTS[int(value < 0), sign_logit]
        return _select_magnitude(weights, context, abs(value) / step, extra_bits, rdo_lambda)

    for band in range(len(gains)):
        step = max((_compute_step(step_index) * gains[band]) >> GAIN_BITS, 1)
        level = min((len(gains) - 1 - band) // 3, _LEVEL_COUNT - 2) if band else _LEVEL_COUNT - 1
        for run_start in range(band_starts[band], band_starts[band + 1], _RUN_LENGTH):
            run_stop = min(run_start + _RUN_LENGTH, band_starts[band + 1])
            run = range(np.uint64(run_start), np.uint64(run_stop))
            run_neighbourhood = 0
            for i in run:
                run_neighbourhood |= neighbourhoods[i]
            flag_bits = 0.0
            is_run_prefix = run_neighbourhood == 0
            if is_run_prefix:
                max_scale = 0
                max_group_bin = 0
                for i in range(run.start, run.stop, np.uint64(_RUN_CONTEXT_STRIDE)):
                    max_scale = max(max_scale, scales[i])
                    max_group_bin = max(max_group_bin, get_group_bin(i))
                flag_context = level, _RUN_FLAG_BIN, 0, max_scale - step_index, max_group_bin
                flag_indices = _get_magnitude_indices(0, flag_context)
                is_run_significant = False
                if not is_decoding:
                    flag_logit = _compute_logit_index(weights, flag_indices)
                    flag_bits = _BIT_COSTS[1, flag_logit] - _BIT_COSTS[0, flag_logit]
                    for i in run:
                        scale = scales[i] - step_index
                        context = level, _RUN_PREFIX_BIN, 0, scale, get_group_bin(i)
                        magnitude = quantise_coefficient(i, band, step, context, flag_bits)
                        is_run_significant |= magnitude > 0
                state, is_run_significant = code_decision(state, flag_indices, is_run_significant)
                if not is_run_significant:
                    continue
            for i in run:
                neighbourhood = neighbourhoods[i]
                intraband = _RUN_PREFIX_BIN if is_run_prefix else _get_neighbour_bin(neighbourhood)
                interband = _get_neighbour_bin(neighbourhood >> _INTERBAND_SHIFT)
                scale = scales[i] - step_index
                context = level, int(intraband), int(interband), scale, get_group_bin(i)
                magnitude = quantise_coefficient(i, band, step, context, flag_bits)

                # The significance, and then the magnitude's interval in unary.
                indices = _get_magnitude_indices(0, context)
                state, is_larger = code_decision(state, indices, magnitude > 0)
                if not is_larger:
                    continue
                rank = 0
                while is_larger and rank + 1 < len(_LOW_BIT_COUNTS):
                    rank += 1
                    indices = _get_magnitude_indices(rank, context)
                    state, is_larger = code_decision(state, indices, magnitude > _THRESHOLDS[rank])

                # The offset within that interval, as equiprobable bits.
                remainder = magnitude - _THRESHOLDS[rank - 1] - 1
                magnitude = _THRESHOLDS[rank - 1] + 1
                for shift in range(_LOW_BIT_COUNTS[rank - 1]):
                    state, bit = range_coder.code_bit(
                        stream, is_decoding, state, HALF_PROBABILITY, (remainder >> shift) & 1 > 0
                    )
                    magnitude += bit << shift

                position = np.uint32(positions[i])
                is_negative = not is_decoding and coefficients[position] < 0
                sign_indices = _get_sign_indices(band, neighbourhood)
                state, is_negative = code_decision(state, sign_indices, is_negative)
                decoded[position] = (-magnitude if is_negative else magnitude) * step

                # Update the contexts of later coefficients.
                significant_counts[groups[i]] += 1
                is_run_prefix = False
                flag_bits = 0.0
                clipped_magnitude = min(magnitude, _MAX_NEIGHBOUR_SUM)
                for k in range(len(_SIGN_INCREMENTS)):
                    magnitude_term = clipped_magnitude * _MAGNITUDE_INCREMENTS[k]
                    sign_term = (1 + is_negative) * _SIGN_INCREMENTS[k]
                    neighbourhoods[np.uint32(link_targets[i, k])] += magnitude_term + sign_term
    return state


@inlined
def _get_neighbour_bin(bit_fields: int) -> np.uint8:
    """Return the bin of the magnitude sum in the low 16 bits of `bit_fields`."""
    neighbour_bin: np.uint8 = _NEIGHBOUR_BINS[min(bit_fields & 0xFFFF, _MAX_NEIGHBOUR_SUM)]
    return neighbour_bin


@inlined
def _get_magnitude_indices(rank: int, context: _Context) -> _WeightIndices:
    """Return the weight indices for whether a magnitude exceeds `_THRESHOLDS[rank]`."""
    level, intraband, interband, scale, group_bin = context
    scale_bin = min(max((scale >> 2) + 28 - 2 * max(rank - 3, 0), 0), _SCALE_BIN_COUNT - 1)
    rank_bin = min(rank, _RANK_COUNT - 1)
    neighbour_row = (rank_bin * _LEVEL_COUNT + level) * _NEIGHBOUR_BIN_COUNT + intraband
    scale_row = rank_bin * _NEIGHBOUR_BIN_COUNT + intraband
    group_neighbour_bin = intraband if intraband >= _RUN_FLAG_BIN else interband
    group_row = rank_bin * _NEIGHBOUR_BIN_COUNT + group_neighbour_bin
    return (
        neighbour_row * _NEIGHBOUR_BIN_COUNT + interband,
        _SCALE_TABLE_OFFSET + scale_row * _SCALE_BIN_COUNT + scale_bin,
        _GROUP_TABLE_OFFSET + group_row * GROUP_BIN_COUNT + group_bin,
    )


@inlined
def _get_sign_indices(band: int, neighbourhood: int) -> _WeightIndices:
    """Return the weight indices for whether a coefficient is negative."""
    signs = (neighbourhood >> _SIGN_SHIFT) & 0xFFFFF
    adjacent_offset = _SIGN_TABLE_OFFSET + band * _SIGN_PATTERN_COUNT
    distant_offset = adjacent_offset + _ADJACENT_PATTERN_COUNT
    sibling_offset = distant_offset + _DISTANT_PATTERN_COUNT
    return (
        adjacent_offset + signs % _ADJACENT_PATTERN_COUNT,
        distant_offset + signs // _ADJACENT_PATTERN_COUNT % _DISTANT_PATTERN_COUNT,
        sibling_offset + signs // (_ADJACENT_PATTERN_COUNT * _DISTANT_PATTERN_COUNT),
    )


@inlined
def _compute_logit_index(weights: Integers, indices: _WeightIndices) -> np.uint64:
    """Return the index into the probability table for the sum of the weights at `indices`."""
    i, j, k = indices
    logit = weights[np.uint64(i)] + weights[np.uint64(j)] + weights[np.uint64(k)]
    table_index = (logit >> _LOGIT_SHIFT) + _PROBABILITY_TABLE_SIZE // 2
    return np.uint64(min(max(table_index, 0), _PROBABILITY_TABLE_SIZE - 1))


@inlined
def _select_magnitude(
    weights: Integers, context: _Context, exact: float, extra_bits: float, rdo_lambda: float
) -> int:
    """Return the integer that minimises squared error from `exact` + `rdo_lambda` × bits.

    A non-zero result costs `extra_bits` in addition to its magnitude decisions.
    """
    nearest = int(exact + 0.5)
    if nearest > 4:
        return nearest
    best_magnitude = 0
    min_cost = np.inf
    prefix_bits = 0.0
    for magnitude in range(nearest + 1):  # In this range, a magnitude equals its rank.
        logit = _compute_logit_index(weights, _get_magnitude_indices(magnitude, context))
        cost = (exact - magnitude) ** 2 + rdo_lambda * (prefix_bits + _BIT_COSTS[0, logit])
        if cost < min_cost:
            best_magnitude = magnitude
            min_cost = cost
        prefix_bits += _BIT_COSTS[1, logit] + (extra_bits if magnitude == 0 else 0)
    return best_magnitude


@inlined
def _update_weights(
    weights: Integers, curvatures: Floats, indices: _WeightIndices, probability: int, bit: bool
) -> None:
    """Apply a diagonal Newton step on the log loss of `bit`."""
    expected = probability / 2**PROBABILITY_BITS
    for index in indices:
        curvatures[index] += expected * (1 - expected)
        weights[index] += round(_WEIGHT_PER_NAT * (bit - expected) / curvatures[index])
