"""Distinguishes novel regions from the boundaries between known classes.

A tile that straddles a boundary is also unlike any training image. So a novel region must contain
2 × 2 atypical tiles, which a morphological opening tests. As in hysteresis thresholding, it also
needs a seed above the detector's threshold: a homogeneous window between edges, or a tile that has
one label in the map of the known classes. A familiar window between edges overrules the tiles under
it. A region of one constant colour needs only one novel window.
"""

import numpy as np
lazy from scipy.ndimage import binary_propagation, grey_dilation, grey_opening, uniform_filter

from orderless._runtime.arrays import Floats, Integers
from orderless.io.class_maps import Labels
from orderless.io.images.masks import Mask
from orderless.io.images.raster import make_box
from orderless.models.segmentation.appearance import Appearance
from orderless.models.segmentation.window_model import WindowVotes
from orderless.stages.classifiers.novelty import NOVELTY_THRESHOLD

_MIN_REGION_WINDOWS = 1.6
_REGION_SCORES = (0.4, 0.8)
"""The scores of a region's tiles between which its degree of novelty rises from 0 to 1."""
_WINDOW_SCORES = (0.6, 1.1)
"""The same for the upper bound that a window's own score sets on its degree."""
_PEAK_SCORES = (2, 4)
"""As the highest nearby seed score rises through this range, both ranges above grow in proportion.
Otherwise a very novel region would absorb its atypical neighbours."""
_MIN_DEGREE = 0.5
_COLOUR_TOLERANCE = 1e-5


def confirm_novelty(
    windows: WindowVotes, boxes: Integers, labels: Labels, window_nodes: int
) -> Floats | None:
    """Return each window's degree of novelty from 0 to 1, or None if there is no novel region.

    `boxes` locates the windows on the nodes, and `labels` has each node's known class.
    """
    boxes = boxes.clip(0)
    seed_scores = _compute_seed_scores(windows, boxes, labels)
    if not seed_scores.any():
        return None
    centres = np.minimum((boxes[:, :2] + boxes[:, 2:]) // 2, np.subtract(labels.shape, 1))
    neighbourhood_size = 2 * window_nodes + 1
    peak_scores = grey_dilation(seed_scores, neighbourhood_size)[*centres.T].clip(*_PEAK_SCORES)
    scores = windows.novelty_scores * (min(_PEAK_SCORES) / peak_scores)
    max_degrees = np.interp(scores, _WINDOW_SCORES, (0, 1))
    degrees = np.full(labels.shape, np.nan, np.float32)
    for index in np.flatnonzero(windows.is_tile):
        degrees[make_box(*boxes[index])] = np.interp(scores[index], _REGION_SCORES, (0, 1))
    for index in np.flatnonzero(windows.is_shifted):
        box = make_box(*boxes[index])
        degrees[box] = np.minimum(degrees[box], max_degrees[index])

    size = tuple(np.minimum(round(_MIN_REGION_WINDOWS * window_nodes), labels.shape))
    opened = grey_opening(np.nan_to_num(degrees), size, mode="constant")
    support = grey_dilation(opened * (seed_scores > 0), neighbourhood_size)
    if support.max() <= _MIN_DEGREE:
        return None
    # Nodes without a tile, at a border of the image or of its data, follow their neighbours.
    confirmed = np.where(np.isnan(degrees), support, np.minimum(opened, support))
    means = uniform_filter(confirmed, window_nodes)[*centres.T].clip(0, 1)
    return np.asarray(np.fmin(means, max_degrees), np.float32)


def find_blank_nodes(windows: WindowVotes, boxes: Integers, appearance: Appearance) -> Mask:
    """Return true in each connected region of one colour that contains a novel window."""
    is_blank = np.zeros(appearance.mask.shape, bool)
    is_inside = ((boxes[:, :2] >= 0) & (boxes[:, 2:] <= is_blank.shape)).all(axis=1)
    for index in _find_novel_windows(windows):
        box = make_box(*boxes[index])
        # A window that is partly outside the block may be novel because of that part.
        if not is_inside[index] or is_blank[box].any():
            continue
        colours = appearance.colours[box][appearance.mask[box]]
        if len(colours) and np.allclose(colours, colours[0], rtol=_COLOUR_TOLERANCE):
            is_equal = np.isclose(appearance.colours, colours[0], rtol=_COLOUR_TOLERANCE)
            seeds = np.zeros_like(is_blank)
            seeds[box] = True
            is_blank |= binary_propagation(seeds, mask=is_equal.all(axis=2) & appearance.mask)
    return is_blank


def _find_novel_windows(windows: WindowVotes) -> list[int]:
    is_novel = windows.novelty_scores > NOVELTY_THRESHOLD
    return list(np.flatnonzero(is_novel & (windows.is_tile | windows.is_shifted)))


def _compute_seed_scores(windows: WindowVotes, boxes: Integers, labels: Labels) -> Floats:
    """Return the highest score of the seeds that cover each node, or 0 if there are none."""
    seed_scores = np.zeros(labels.shape, np.float32)
    for index in _find_novel_windows(windows):
        box = make_box(*boxes[index])
        if windows.is_shifted[index] or len(np.unique(labels[box])) == 1:
            seed_scores[box] = np.maximum(seed_scores[box], windows.novelty_scores[index])
    return seed_scores
