"""Matplotlib figures. They need no display, and labels are never parsed as mathtext."""

import math
from collections.abc import Collection

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from orderless._runtime.errors import DataError
from orderless.evaluation.comparison import Evaluation
from orderless.evaluation.regression import RegressionEvaluation
from orderless.io.atomic import PathLike
from orderless.io.output_types import EXPLANATION_SOFTWARE, OutputType
from orderless.io.outputs import open_output
from orderless.models.classifier import Label
from orderless.models.explanation import Explanation
from orderless.reporting.thumbnails import (
    PATCH_SIZE,
    PATCHES_PER_WORD,
    WORDS_PER_CLASS,
    WordPatches,
    extract_top_word_patches,
    find_worst_mistakes,
)
lazy from orderless.models.anomaly.explanation import DefectExplanation
lazy from orderless.reporting.defect_plots import plot_defect_maps

_MAX_TICK_LABELS = 120
_MAX_PLOTTED_INTERVALS = 300
_MISTAKE_COLUMN_COUNT = 6
_PANEL_INCHES = 3.2
_SATURATION_QUANTILE = 0.995
_PATCH_STRIDE = PATCH_SIZE + 2


def plot_explanation(*explanations: Explanation | DefectExplanation) -> Figure:
    """Plot an image, and a heat map of the evidence for each of several labels.

    Parameters
    ----------
    *explanations : Explanation or DefectExplanation
        One or more results of `explain`. The first panel shows the image of the first.

    Returns
    -------
    matplotlib.figure.Figure
        The heat maps have one colour scale: red is evidence for the label, and blue against it.
        Defect maps get a row each.
    """
    evidence = [item for item in explanations if isinstance(item, Explanation)]
    if evidence:
        return _plot_evidence(evidence)
    return plot_defect_maps(*(item for item in explanations if isinstance(item, DefectExplanation)))


def _plot_evidence(explanations: list[Explanation]) -> Figure:
    height, width, _ = explanations[0].pixels.shape
    aspect_ratio = min(max(height / width, 0.4), 2)
    panel_count = 1 + len(explanations)
    figure_size = (_PANEL_INCHES * panel_count + 0.8, _PANEL_INCHES * aspect_ratio + 0.5)
    figure = Figure(figure_size, layout="compressed")
    image_axes, *heat_axes = figure.subplots(
        ncols=panel_count, subplot_kw={"xticks": [], "yticks": []}
    )
    image_axes.imshow(explanations[0].pixels)
    heat_maps = [explanation.heat() for explanation in explanations]
    quantiles = [float(np.quantile(abs(heat_map), _SATURATION_QUANTILE)) for heat_map in heat_maps]
    colour_limit = max(quantiles) or 1
    for axes, explanation, heat_map in zip(heat_axes, explanations, heat_maps, strict=True):
        axes.imshow(explanation.pixels.mean(axis=2), "gray", vmin=-0.3, vmax=1)
        overlay = axes.imshow(heat_map, "bwr", vmin=-colour_limit, vmax=colour_limit, alpha=0.6)
        title = f"{format_label(explanation.label)}: score {explanation.score:.2f}"
        axes.set_title(title, parse_math=False)
    colour_bar = figure.colorbar(overlay, ax=heat_axes[-1], ticks=[-colour_limit, colour_limit])
    colour_bar.set_ticklabels(["against", "for"])
    return figure


def write_explanation(
    explanation: Explanation | DefectExplanation, path: PathLike, *, replace: bool = False
) -> None:
    """Write `plot_explanation(explanation)` as a PNG file."""
    with open_output(path, OutputType.EXPLANATION, replace=replace) as file:
        figure = plot_explanation(explanation)
        figure.savefig(file, format="png", metadata={"Software": EXPLANATION_SOFTWARE})


def plot_confusion(result: Evaluation) -> Figure:
    """Plot the confusion matrix, with each row normalised to a sum of 1.

    Parameters
    ----------
    result : Evaluation
        The result of `evaluate`.

    Returns
    -------
    matplotlib.figure.Figure
        Rows are true classes, and columns predicted classes. Up to 120 classes are labelled.
    """
    counts = np.array(result.confusion_matrix)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    class_names = list(map(format_label, result.classes))
    side_inches = 3 + 0.16 * min(len(class_names), _MAX_TICK_LABELS)
    figure = Figure((side_inches + 1, side_inches), layout="compressed")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true class")
    figure.colorbar(axes.imshow(fractions, "Blues", vmin=0, vmax=1, interpolation="nearest"))
    if len(class_names) <= _MAX_TICK_LABELS:
        axes.set_xticks(range(len(class_names)), class_names, rotation=90, parse_math=False)
        axes.set_yticks(range(len(class_names)), class_names, parse_math=False)
    return figure


def plot_scatter(result: RegressionEvaluation) -> Figure:
    """Plot each held-out prediction against its true value.

    Parameters
    ----------
    result : RegressionEvaluation
        The result of `evaluate` for a regressor.

    Returns
    -------
    matplotlib.figure.Figure
        Novel images are marked. Up to 300 predictions are drawn with their intervals.
    """
    outcomes = result.outcomes
    y_true = outcomes.y_true
    y_pred = outcomes.y_pred
    figure = Figure((6, 6), layout="constrained")
    axes = figure.add_subplot(xlabel="true value", ylabel="predicted value", aspect="equal")
    if (intervals := outcomes.intervals) is not None and len(y_true) <= _MAX_PLOTTED_INTERVALS:
        lower, upper = intervals
        axes.vlines(y_true, lower, upper, "#c5d5ea", linewidth=1, label="prediction interval")
    is_novel = np.array([bool(prediction.novel) for prediction in outcomes.predictions])
    for mask, marker, label in (~is_novel, "o", "held-out image"), (is_novel, "x", "novel image"):
        if mask.any():
            axes.plot(y_true[mask], y_pred[mask], marker, markersize=4, alpha=0.8, label=label)
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    axis_range = (min(limits), max(limits))
    axes.plot(axis_range, axis_range, color="0.3", linewidth=0.8, label="exact prediction")
    axes.set(xlim=axis_range, ylim=axis_range)
    axes.legend(loc="upper left")
    return figure


def plot_mistakes(result: Evaluation, count: int = 24) -> Figure:
    """Plot the misclassified images whose predicted score exceeds the true one by the most.

    Parameters
    ----------
    result : Evaluation
        The result of `evaluate`.
    count : int
        The maximum number of images.

    Returns
    -------
    matplotlib.figure.Figure
        A thumbnail of each image, with the title "true → predicted".
    """
    mistakes = [mistake for mistake in find_worst_mistakes(result, count) if mistake.thumbnail]
    row_count = max(1, math.ceil(len(mistakes) / _MISTAKE_COLUMN_COUNT))
    figure = Figure((12, 2.2 * row_count), layout="constrained")
    for position, mistake in enumerate(mistakes, start=1):
        axes = figure.add_subplot(row_count, _MISTAKE_COLUMN_COUNT, position, xticks=[], yticks=[])
        axes.imshow(np.asarray(mistake.thumbnail))
        title = f"{format_label(mistake.true_label)} → {format_label(mistake.predicted_label)}"
        axes.set_title(title, size=9, parse_math=False)
    return figure


def plot_words(result: Evaluation) -> Figure:
    """Plot patches of the words that contribute most to the score of each class.

    Parameters
    ----------
    result : Evaluation
        The result of `evaluate` for a model that `explain` accepts.

    Returns
    -------
    matplotlib.figure.Figure
        A row for each class, with up to 5 patches for each of up to 3 words.
    """
    patches_by_label = extract_top_word_patches(result)
    if not patches_by_label:
        raise DataError("plot_words needs images with pixels, and a model that `explain` accepts")
    row_count = len(patches_by_label)
    figure = Figure((10, 0.5 * row_count + 0.3), layout="compressed")
    axes = figure.add_subplot(xticks=[], frame_on=False)
    axes.imshow(_tile_patches(patches_by_label.values()))
    row_centres = (np.arange(row_count) + 0.5) * _PATCH_STRIDE
    axes.set_yticks(row_centres, list(map(format_label, patches_by_label)), parse_math=False)
    return figure


def _tile_patches(class_patches: Collection[WordPatches]) -> NDArray[np.uint8]:
    """Return an RGB mosaic with a row for each class, and an empty column between words."""
    columns_per_word = PATCHES_PER_WORD + 1
    height = len(class_patches) * _PATCH_STRIDE
    width = (WORDS_PER_CLASS * columns_per_word - 1) * _PATCH_STRIDE
    mosaic = np.full((height, width, 3), 255, np.uint8)
    for row, word_patches in enumerate(class_patches):
        top = row * _PATCH_STRIDE
        for word_index, patches in enumerate(word_patches):
            for column, patch in enumerate(patches, start=word_index * columns_per_word):
                left = column * _PATCH_STRIDE
                mosaic[top : top + PATCH_SIZE, left : left + PATCH_SIZE] = np.asarray(patch)
    return mosaic


def format_label(label: Label) -> str:
    """Return `label` as text, with surrogates from undecodable file names replaced."""
    return str(label).encode(errors="replace").decode()
