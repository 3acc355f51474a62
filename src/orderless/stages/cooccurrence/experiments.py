"""The baseline and the synthetic images of the experiments of Bruna and Mallat."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from orderless._runtime.errors import DataError
from orderless._runtime.parameters import check_number, make_rng
from orderless.io.images.batches import map_images, unwrap_results
from orderless.io.images.reader import ImageLike, read_image
from orderless.stages.cooccurrence.counts import compute_log_binomial
from orderless.stages.cooccurrence.groups import as_maps


def bits_without_model(maps: ArrayLike) -> NDArray[np.float64]:
    """Compute the paper's R₀ = log₂ C(size, count), a map's code length given only its count.

    Parameters
    ----------
    maps : boolean array of shape (n, ...)
        The significance maps.

    Returns
    -------
    array of shape (n,)
        The code length of each map, in bits.

    Examples
    --------
    >>> bits_without_model([[0, 0, 1, 0]]).round(6).tolist()
    [2.0]
    """
    maps = as_maps(maps)
    counts = np.count_nonzero(maps.reshape(len(maps), -1), axis=1)
    bits: NDArray[np.float64] = compute_log_binomial(maps[0].size, counts) / math.log(2)
    return bits


def random_digits(
    images: Iterable[ImageLike], floor: float = 0.2, random_state: int | None = 0
) -> NDArray[np.float64]:
    """Generate the paper's textured images (f + C)·W, where W is standard Gaussian white noise.

    Parameters
    ----------
    images : iterable of images
        The images f, all of one shape. Their values are scaled as by `read_image`.
    floor : float
        The constant C.
    random_state : int or None
        Seeds the noise.

    Returns
    -------
    array of shape (n, height, width)
        The textured images.
    """
    check_number("floor", floor, allow_zero=True)
    pixels = list(unwrap_results(map_images(read_image, images)))
    if len({image.shape for image in pixels}) > 1:
        raise DataError("the images must all have the same shape")
    amplitudes = np.array(pixels, float) + floor
    noise = make_rng(random_state).standard_normal(amplitudes.shape)
    textured_images: NDArray[np.float64] = amplitudes * noise
    return textured_images
