"""The weights of a pyramid match, whether its bins divide the image or the descriptors' space.

With Iˡ the matches at level l of 0..L, and matches that are new at level l weighted by 1/2^(L − l),

    κ = Iᴸ + Σ_{l < L} (Iˡ − Iˡ⁺¹) / 2^(L − l)  =  I⁰ / 2ᴸ + Σ_{l > 0} Iˡ / 2^(L − l + 1).
"""

from functools import cache

import numpy as np

from orderless._runtime.arrays import Floats


@cache
def compute_level_weights(levels: int) -> Floats:
    """Return the weight of each Iˡ in the second form, for L = `levels`. The weights sum to 1."""
    exponents = [max(level, 1) - levels - 1 for level in range(levels + 1)]
    return np.array([2.0**exponent for exponent in exponents], np.float32)
