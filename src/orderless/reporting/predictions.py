"""Converts a model's predictions to CSV and JSON values, and text to its labels."""

from collections.abc import Iterable, Iterator

from orderless._runtime.errors import ImageError, SettingError
from orderless.models.classifier import ImageClassifier, Label, Prediction
from orderless.models.regressor import ImageRegressor, NumericPrediction
from orderless.stages.protocols import ImageInput
lazy from orderless.models.anomaly.detector import AnomalyDetector

type AnyPrediction = Prediction | NumericPrediction

DECIMALS = 6
_SIGNIFICANT_DIGITS = 9
_NUMERIC_FIELDS = ("value", "lower", "upper")


def parse_label(model: ImageClassifier | AnomalyDetector, text: str) -> Label:
    """Return the class of `model` that prints as `text`, such as 3 for "3"; otherwise `text`."""
    labels_by_text: dict[str, Label] = {str(label): label for label in model.classes_.tolist()}
    return labels_by_text.get(text, text)


def predict_images(
    model: ImageClassifier | ImageRegressor | AnomalyDetector,
    images: Iterable[ImageInput],
    top: int,
) -> Iterator[AnyPrediction | ImageError]:
    """Return `model.predict_each(images, top)`. For a regressor, `top` must be 1."""
    if not isinstance(model, ImageRegressor):
        return model.predict_each(images, top)
    if top > 1:
        raise SettingError(f"--top {top} needs a classifier, but the model is a regressor")
    return model.predict_each(images)


def make_prediction_header(
    model: ImageClassifier | ImageRegressor | AnomalyDetector, top: int
) -> list[str]:
    """Return the CSV column names for `to_prediction_row`, with `top` labels for each image."""
    if isinstance(model, ImageRegressor):
        return ["path", *_NUMERIC_FIELDS, "novel"]
    field_names = ["label", "score"]
    if hasattr(model, "predict_proba"):
        field_names.append("probability")
    max_rank = min(top, len(model.classes_))
    lower_rank_names = [f"{name}_{rank}" for rank in range(2, max_rank + 1) for name in field_names]
    return ["path", *field_names, *lower_rank_names, "novel"]


def to_prediction_row(path: str, prediction: AnyPrediction) -> list[object]:
    """Return the CSV cells of one image: its path, the fields of each ranked label, and `novel`."""
    return [
        path,
        *(value for fields in _list_ranked_fields(prediction) for value in fields.values()),
        format_flag(prediction.novel),
    ]


def to_prediction_record(path: str, prediction: AnyPrediction) -> dict[str, object]:
    """Return the JSON object of one image. It has the key "top" if there are several labels."""
    ranked_fields = _list_ranked_fields(prediction)
    record = {"path": path, **ranked_fields[0]}
    if len(ranked_fields) > 1:
        record["top"] = ranked_fields
    return record | {"novel": prediction.novel}


def format_flag(flag: bool | None) -> str:
    """Return the CSV cell "true" or "false", or an empty one if `flag` is unknown."""
    return "" if flag is None else str(flag).lower()


def round_value(value: float | None) -> float | None:
    """Round `value` to significant digits, since a numeric target can have any unit."""
    return None if value is None else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _list_ranked_fields(prediction: AnyPrediction) -> list[dict[str, object]]:
    """Return the label, score and any probability of `prediction` and of each of its `others`."""
    if isinstance(prediction, NumericPrediction):
        return [{name: round_value(getattr(prediction, name)) for name in _NUMERIC_FIELDS}]
    ranked_fields = []
    for candidate in prediction, *prediction.others:
        fields: dict[str, object] = {
            "label": candidate.label,
            "score": round(candidate.score, DECIMALS),
        }
        if candidate.probability is not None:
            fields["probability"] = round(candidate.probability, DECIMALS)
        ranked_fields.append(fields)
    return ranked_fields
