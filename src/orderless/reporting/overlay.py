"""Draws a class map over its image, with a legend."""

from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from orderless._runtime.arrays import Floats
from orderless.io.class_maps import RESERVED_INDEX, Labels, make_palette
from orderless.io.output_types import OVERLAY_SOFTWARE
from orderless.models.classifier import Label
from orderless.reporting.plots import format_label

_OPACITY = 0.45
_CONTRAST_QUANTILES = (0.005, 0.995)
_MAX_LEGEND_CLASSES = 30
_MAX_LABEL_LENGTH = 40
_IMAGE_INCHES = 9
_DOTS_PER_INCH = 150


def save_overlay(
    file: BinaryIO, pixels: Floats, labels: Labels, fractions: Mapping[Label, float]
) -> None:
    """Write a PNG of RGB `pixels`, tinted by `labels`. `fractions` has each class's area."""
    palette = make_palette(len(fractions)) / np.float32(255)
    is_labelled = labels != RESERVED_INDEX
    grey = pixels.mean(axis=2)
    low, high = np.quantile(grey[is_labelled] if is_labelled.any() else grey, _CONTRAST_QUANTILES)
    grey = ((grey - low) / (high - low or 1)).clip(0, 1)
    blend = (1 - _OPACITY) * grey[..., None] + _OPACITY * palette[labels]
    blend[~is_labelled] *= 0.3

    height, width = labels.shape
    size = np.array([width, height]) * _IMAGE_INCHES / max(height, width)
    figure = Figure(tuple(size.clip(0.1)), dpi=_DOTS_PER_INCH)
    axes = figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[])
    axes.imshow(blend.clip(0, 1))
    ranked = sorted(enumerate(fractions.items()), key=lambda item: -item[1][1])
    entries = [
        (palette[index], f"{format_label(label)[:_MAX_LABEL_LENGTH]}: {fraction:.1%}")
        for index, (label, fraction) in ranked[:_MAX_LEGEND_CLASSES]
        if fraction
    ]
    if not is_labelled.all():
        entries.append((palette[RESERVED_INDEX], "no data, or novel"))
    handles = [Patch(color=tuple(colour)) for colour, _ in entries]
    legend = axes.legend(handles, ["text"] * len(handles), loc="upper left", bbox_to_anchor=(1, 1))
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, parse_math=False)  # `legend` treats a leading underscore specially.
    figure.savefig(file, format="png", bbox_inches="tight", metadata={"Software": OVERLAY_SOFTWARE})
