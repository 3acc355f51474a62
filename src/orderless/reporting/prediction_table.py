"""Writes the held-out predictions of an evaluation as CSV, most likely label errors first."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

from orderless._runtime.errors import DataError
from orderless.evaluation.comparison import (
    AnyEvaluation,
    Evaluation,
    have_same_images,
    to_named_results,
)
from orderless.evaluation.regression import RegressionEvaluation
from orderless.evaluation.splits import Indices
from orderless.io.atomic import PathLike
from orderless.io.images.batches import get_image_name
from orderless.io.output_types import NUMERIC_PREDICTION_COLUMNS, PREDICTION_COLUMNS, OutputType
from orderless.io.outputs import check_not_input, open_output
from orderless.reporting.export import write_csv_rows
from orderless.reporting.predictions import DECIMALS, format_flag, round_value
from orderless.stages.classifiers.decisions import Scores

type _Row = dict[str, object]


def write_predictions(
    results: AnyEvaluation | Mapping[str, AnyEvaluation], path: PathLike, *, replace: bool = False
) -> None:
    """Write a CSV row for each held-out prediction, with the most likely label errors first.

    Images are sorted by the fraction of their predictions that are wrong, and then by the mean rank
    of their margins within each model. An image's rows are adjacent, by model and then by fold.
    For regressors, images are sorted by decreasing mean absolute error.

    Parameters
    ----------
    results : Evaluation or RegressionEvaluation, or a dict of them
        The result of `evaluate` or of `compare`. The keys fill the column `recipe`.
    path : path
        The file to write. An existing predictions file is overwritten.
    replace : bool
        Also overwrite a file of another type, except one of the images.
    """
    named_results = to_named_results(results)
    evaluations = list(named_results.values())
    if not have_same_images(evaluations):
        raise DataError("results must be evaluations of the same images, as compare returns them")
    check_not_input(path, evaluations[0].outcomes.images)
    rows: list[_Row] = []
    for name, result in named_results.items():
        rows += (row | {"recipe": name} for row in _make_rows(result))
    classifications = [result for result in evaluations if isinstance(result, Evaluation)]
    regressions = [result for result in evaluations if isinstance(result, RegressionEvaluation)]
    columns = NUMERIC_PREDICTION_COLUMNS if regressions else PREDICTION_COLUMNS
    order = _sort_by_error(regressions) if regressions else _sort_row_indices(classifications)
    with open_output(path, OutputType.PREDICTIONS, replace=replace) as file:
        write_csv_rows(file, [columns])
        write_csv_rows(file, ([rows[index][column] for column in columns] for index in order))


def _sort_by_error(results: Sequence[RegressionEvaluation]) -> Indices:
    """Return the order of the concatenated predictions, by each image's mean absolute error."""
    outcomes = [result.outcomes for result in results]
    image_indices = np.concatenate([item.image_indices for item in outcomes])
    errors = np.concatenate([abs(item.y_pred - item.y_true) for item in outcomes])
    error_sums = np.bincount(image_indices, errors)[image_indices]
    return np.lexsort((image_indices, -error_sums / np.bincount(image_indices)[image_indices]))


def _sort_row_indices(results: Sequence[Evaluation]) -> Indices:
    """Return the order of the concatenated predictions of `results`."""
    outcomes = [result.outcomes for result in results]
    image_indices = np.concatenate([item.image_indices for item in outcomes])
    is_error = np.concatenate([item.y_pred != item.y_true for item in outcomes])
    # Ranks are comparable between models, whose margins have different scales.
    ranks = np.concatenate([rankdata(item.margins) / len(item.margins) for item in outcomes])
    prediction_counts = np.bincount(image_indices)[image_indices]
    error_rates = np.bincount(image_indices, is_error)[image_indices] / prediction_counts
    mean_ranks = np.bincount(image_indices, ranks)[image_indices] / prediction_counts
    return np.lexsort((image_indices, mean_ranks, -error_rates))


def _make_rows(result: AnyEvaluation) -> Iterator[_Row]:
    """Yield the cells of each prediction of `result`, except the recipe."""
    outcomes = result.outcomes
    user_groups = outcomes.grouping.user_groups
    group_names = None if user_groups is None else np.asarray(user_groups).tolist()
    for index, image_index in enumerate(outcomes.image_indices):
        cells: _Row = {
            "path": get_image_name(outcomes.images[image_index], f"images[{image_index}]"),
            "fold": outcomes.split_indices[index] + 1,
            "group": outcomes.grouping.merged_groups[image_index] + 1,
            "group_name": None if group_names is None else group_names[image_index],
        }
        if isinstance(result, Evaluation):
            yield cells | _get_label_cells(result, index)
        else:
            yield cells | _get_value_cells(result, index)


def _get_label_cells(result: Evaluation, index: int) -> _Row:
    outcomes = result.outcomes
    return {
        "true_label": result.classes[outcomes.y_true[index]],
        "predicted_label": result.classes[outcomes.y_pred[index]],
        "probability": _get_rounded_value(outcomes.probabilities, index),
        "true_label_probability": _get_rounded_value(outcomes.true_probabilities, index),
        "margin": _get_rounded_value(outcomes.margins, index),
    }


def _get_value_cells(result: RegressionEvaluation, index: int) -> _Row:
    outcomes = result.outcomes
    prediction = outcomes.predictions[index]
    true_value = float(outcomes.targets[outcomes.image_indices[index]])
    return {
        "true_value": true_value,
        "predicted_value": round_value(prediction.value),
        "lower": round_value(prediction.lower),
        "upper": round_value(prediction.upper),
        "error": round_value(prediction.value - true_value),
        "novel": format_flag(prediction.novel),
    }


def _get_rounded_value(values: Scores | None, index: int) -> float | None:
    return None if values is None else round(float(values[index]), DECIMALS)
