"""Formats the metrics and the largest errors of a regressor's evaluation."""

from typing import NamedTuple

import numpy as np
lazy from PIL import Image

from orderless.evaluation.regression import RegressionEvaluation
from orderless.io.images.batches import get_image_name
from orderless.models.regressor import NumericPrediction
lazy from orderless.reporting.thumbnails import read_thumbnail


class LargeError(NamedTuple):
    """A test image whose prediction is far from its target."""

    name: str
    true_value: float
    prediction: NumericPrediction
    thumbnail: Image.Image | None


def format_number(value: float) -> str:
    """Return `value` with at least 4 significant digits, without an exponent if it is large."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def describe_metrics(result: RegressionEvaluation) -> dict[str, str]:
    """Return the text of each metric by its name; empty for a metric that `result` lacks."""
    coverage = result.interval_coverage
    width = result.mean_interval_width
    return {
        "R²": "" if result.r2 is None else f"{result.r2:.3f}",
        "mean absolute error": format_number(result.mean_absolute_error),
        "root mean squared error": format_number(result.root_mean_squared_error),
        "interval coverage": "" if coverage is None else f"{coverage:.1%}",
        "mean interval width": "" if width is None else format_number(width),
    }


def find_largest_errors(result: RegressionEvaluation, count: int = 12) -> list[LargeError]:
    """Return up to `count` distinct test images, by decreasing absolute error."""
    outcomes = result.outcomes
    order = np.argsort(-abs(outcomes.y_pred - outcomes.y_true), kind="stable")
    _, first_occurrences = np.unique(outcomes.image_indices[order], return_index=True)
    errors = []
    for index in order[np.sort(first_occurrences)][:count]:
        image_index = outcomes.image_indices[index]
        image = outcomes.images[image_index]
        error = LargeError(
            name=get_image_name(image, f"images[{image_index}]"),
            true_value=float(outcomes.targets[image_index]),
            prediction=outcomes.predictions[index],
            thumbnail=read_thumbnail(image),
        )
        errors.append(error)
    return errors
