"""Draws defect maps over their images."""

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import TwoSlopeNorm
from matplotlib.figure import Figure

from orderless._runtime.arrays import Floats
from orderless.models.anomaly.explanation import DefectExplanation

_COLOUR_MAP = colormaps["YlOrRd"]
_MIN_SCORE = -2
_MIN_PEAK_SCORE = 4
"""The colour scale extends at least this far, so that a good image has little colour."""
_MAX_OPACITY = 0.8
_UNSCORED_COLOUR = 0.25, 0.35, 0.6
_OUTLINE_COLOUR = "cyan"
_PANEL_INCHES = 3.6


def _make_norm(explanation: DefectExplanation) -> TwoSlopeNorm:
    return TwoSlopeNorm(vcenter=0, vmin=_MIN_SCORE, vmax=max(explanation.score, _MIN_PEAK_SCORE))


def render_defect_overlay(explanation: DefectExplanation) -> Floats:
    """Return the image in grey, coloured by score, with a blue tint where there is no score."""
    is_scored = ~np.isnan(explanation.defect_map)[..., None]
    levels = np.asarray(_make_norm(explanation)(np.nan_to_num(explanation.defect_map))).clip(0, 1)
    colours = np.where(is_scored, _COLOUR_MAP(levels)[..., :3], _UNSCORED_COLOUR)
    opacity = _MAX_OPACITY * levels[..., None]
    grey = explanation.pixels.mean(axis=2, keepdims=True)
    return np.asarray(grey + opacity * (colours - grey), np.float32).clip(0, 1)


def plot_defect_maps(*explanations: DefectExplanation) -> Figure:
    """Return a row for each explanation: the image with its defects outlined, and its map."""
    height, width, _ = explanations[0].pixels.shape
    row_inches = _PANEL_INCHES * min(max(height / width, 0.4), 2) + 0.5
    figure = Figure((2 * _PANEL_INCHES + 1, len(explanations) * row_inches), layout="compressed")
    rows = figure.subplots(
        len(explanations), 2, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for (image_axes, map_axes), explanation in zip(rows, explanations, strict=True):
        image_axes.imshow(explanation.pixels)
        is_defect = explanation.defect_map > 0
        if is_defect.any() and not is_defect.all() and min(is_defect.shape) > 1:
            image_axes.contour(is_defect, levels=[0.5], colors=_OUTLINE_COLOUR, linewidths=1)
        map_axes.imshow(render_defect_overlay(explanation))
        map_axes.set_title(f"{explanation.label}: score {explanation.score:.2f}")
        scale = ScalarMappable(_make_norm(explanation), _COLOUR_MAP)
        figure.colorbar(scale, ax=map_axes, label="score (the threshold is 0)", extend="min")
    return figure
