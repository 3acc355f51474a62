"""Selects the model and the labels for classification or regression, as `--regression` does."""

from collections.abc import Mapping

from orderless._runtime.errors import DataError
from orderless.evaluation.dataset import Dataset, check_class_count
from orderless.io.atomic import PathLike
from orderless.io.datasets.dataset import is_label_table
from orderless.io.datasets.numbers import is_measurement_column
from orderless.models.recipes import recipe, regression_recipe
lazy from orderless.models.anomaly.detector import AnomalyDetector
lazy from orderless.models.classifier import ImageClassifier
lazy from orderless.models.regressor import ImageRegressor


def make_model(
    recipe_name: str | None, settings: Mapping[str, object], regression: bool | None
) -> ImageClassifier | ImageRegressor | AnomalyDetector:
    """Return the unfitted regressor of a recipe if `regression` is true, or its classifier."""
    return (regression_recipe if regression else recipe)(recipe_name, **settings)


def get_targets(dataset: Dataset, regression: bool | None) -> list[str] | list[float]:
    """Return the labels of `dataset`, as numbers if `regression` is true."""
    return dataset.parse_targets() if regression else dataset.labels


def check_targets(dataset: Dataset, source: PathLike, regression: bool | None) -> None:
    """Raise a `DataError` that names `source` unless a model can be trained on `dataset`.

    If `regression` is None, a label table whose labels are measurements is refused.
    """
    if regression:
        if len(set(dataset.parse_targets())) < 2:
            raise DataError(
                f"{source}: regression needs two distinct targets, but all are {dataset.labels[0]}"
            )
        return
    is_table = dataset.source is not None and is_label_table(dataset.source)
    if regression is None and is_table and is_measurement_column(dataset.labels):
        raise DataError(
            f"{source}: the labels are numbers, with {len(set(dataset.labels)):,} distinct values "
            f"for {len(dataset.labels):,} images; give --regression to predict the number, or "
            "--no-regression to make each value a class"
        )
    check_class_count(dataset, source)
