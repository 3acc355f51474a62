"""A binary range coder in integer arithmetic, so that a stream decodes identically on any machine.

Its state is (low, width, byte position). When encoding, `low` is the start of the interval; when
decoding, it is the offset of the stream's value within the interval. The decoder reads zeros after
the end of a stream, so the encoder omits trailing zeros.
"""

import numpy as np
from numpy.typing import NDArray

from orderless._numerics.jit import inlined

type State = tuple[int, int, int]
type Bytes = NDArray[np.uint8]

PROBABILITY_BITS = 16
"""A probability is an integer above 0 and below 2^PROBABILITY_BITS."""
HALF_PROBABILITY = 1 << (PROBABILITY_BITS - 1)

_STATE_BYTES = 7
_STATE_BITS = 8 * _STATE_BYTES
_MAX_WIDTH = 1 << _STATE_BITS
_MIN_WIDTH = 1 << (_STATE_BITS - 8)
"""A narrower interval is renormalised by shifting out one byte."""


@inlined
def begin_stream(stream: Bytes, is_decoding: bool) -> State:
    """Return the initial state for encoding to or decoding from `stream`."""
    low = 0
    if is_decoding:
        for position in range(_STATE_BYTES):
            low = (low << 8) | (stream[position] if position < len(stream) else 0)
    return low, _MAX_WIDTH, _STATE_BYTES if is_decoding else 0


@inlined
def code_bit(
    stream: Bytes, is_decoding: bool, state: State, probability: int, bit: bool
) -> tuple[State, bool]:
    """Encode `bit`, or decode a bit instead, and return the new state and the bit.

    `probability` is the probability of a 1.
    """
    low, width, position = state
    zero_width = width - (width >> PROBABILITY_BITS) * probability
    if is_decoding:
        bit = low >= zero_width
    if bit:
        low = low - zero_width if is_decoding else low + zero_width
        width = width - zero_width
    else:
        width = zero_width
    while width < _MIN_WIDTH:
        if is_decoding:
            low = (low << 8) | (stream[position] if position < len(stream) else 0)
        else:
            low = _write_byte(stream, position, low)
        width = width << 8
        position = position + 1
    return (low, width, position), bit


@inlined
def finish_stream(stream: Bytes, state: State) -> int:
    """Flush the encoder's state, and return the length of the stream in bytes."""
    low, _, position = state
    _write_byte(stream, position, low + _MIN_WIDTH - 1)  # This value is inside the interval.
    while position >= 0 and stream[position] == 0:
        position -= 1
    return position + 1


@inlined
def _write_byte(stream: Bytes, position: int, low: int) -> int:
    """Write the leading byte of `low`, propagate its carry, and return the shifted remainder."""
    carry = low >> _STATE_BITS
    stream[position] = (low >> (_STATE_BITS - 8)) & 255
    while carry:
        position -= 1
        carry += stream[position]
        stream[position] = carry & 255
        carry = carry >> 8
    return (low & (_MIN_WIDTH - 1)) << 8
