"""Writes the evaluation of an anomaly detector as text, JSON values, CSV and HTML."""

from typing import NamedTuple

import numpy as np
lazy from PIL import Image

from orderless.evaluation.defects import DefectEvaluation
from orderless.io.atomic import PathLike
from orderless.io.images.batches import get_image_name
from orderless.io.output_types import PREDICTION_COLUMNS, OutputType
from orderless.io.outputs import open_output
from orderless.models.anomaly.detector import ANOMALOUS_LABEL, NORMAL_LABEL, AnomalyDetector
from orderless.models.anomaly.explanation import explain_defects
from orderless.models.explanation import read_display_pixels
from orderless.reporting.export import write_csv_rows
from orderless.reporting.predictions import DECIMALS
lazy from orderless.reporting.defect_plots import render_defect_overlay
lazy from orderless.reporting.html import write_page
lazy from orderless.reporting.thumbnails import THUMBNAIL_SIZE, to_pil_image

_METRIC_NAMES = {
    "image_auroc": "image AUROC",
    "pixel_auroc": "pixel AUROC",
    "false_alarm_rate": "false-alarm rate",
    "detection_rate": "detection rate",
}
_EXAMPLE_COUNT = 6


class _Example(NamedTuple):
    """A test image in the report."""

    name: str
    label: str
    score: float
    thumbnail: Image.Image
    overlay: Image.Image


def get_defect_metrics(result: DefectEvaluation) -> dict[str, float | None]:
    """Return each metric by its attribute name."""
    return {key: getattr(result, key) for key in _METRIC_NAMES}


def describe_defect_metrics(result: DefectEvaluation) -> dict[str, str]:
    """Return the text of each metric that `result` has, by its display name."""
    metrics = get_defect_metrics(result).items()
    return {_METRIC_NAMES[key]: f"{value:.1%}" for key, value in metrics if value is not None}


def tabulate_classes(result: DefectEvaluation) -> list[list[str]]:
    """Return a header, and a row of text for each class."""
    rows = [["class", "images", "anomalous", "image AUROC"]]
    for label, summary in result.summarise_classes().items():
        auroc = summary["image_auroc"]
        counts = str(summary["images"]), str(summary["anomalous"])
        rows.append([label, *counts, "" if auroc is None else f"{auroc:.1%}"])
    return rows


def write_defect_predictions(result: DefectEvaluation, path: PathLike, *, replace: bool) -> None:
    """Write the table of `write_predictions`. The margin is the score, negated for good images."""
    margins = np.where(result.is_defective, result.scores, -result.scores)
    rows = (
        {
            "path": get_image_name(result.images[index], f"images[{index}]"),
            "true_label": ANOMALOUS_LABEL if result.is_defective[index] else NORMAL_LABEL,
            "predicted_label": ANOMALOUS_LABEL if result.scores[index] > 0 else NORMAL_LABEL,
            "margin": round(float(margins[index]), DECIMALS),
            "fold": 1,
            "recipe": "anomaly",
        }
        for index in np.argsort(margins, kind="stable")
    )
    with open_output(path, OutputType.PREDICTIONS, replace=replace) as file:
        write_csv_rows(file, [PREDICTION_COLUMNS])
        write_csv_rows(file, (list(map(row.get, PREDICTION_COLUMNS)) for row in rows))


def write_defect_report(
    result: DefectEvaluation,
    model: AnomalyDetector,
    path: PathLike,
    *,
    replace: bool,
    dataset_name: str,
) -> None:
    """Write an HTML page with the metrics, and the maps of the images with extreme scores."""

    def make_example(index: int) -> _Example:
        area = THUMBNAIL_SIZE**2
        pixels = read_display_pixels(result.images[index], area_bounds=(area, area))
        overlay = render_defect_overlay(explain_defects(model, result.images[index], None, pixels))
        return _Example(
            name=get_image_name(result.images[index], f"images[{index}]"),
            label=str(result.labels[index]),
            score=float(result.scores[index]),
            thumbnail=to_pil_image(pixels),
            overlay=to_pil_image(overlay),
        )

    descending = np.argsort(-result.scores, kind="stable")
    defective_indices = descending[result.is_defective[descending]]
    sections = {
        "Good images with the highest scores": descending[~result.is_defective[descending]],
        "Defective images with the lowest scores": defective_indices[::-1],
        "Defective images with the highest scores": defective_indices,
    }
    context = {
        "dataset_name": dataset_name,
        "model": model,
        "metrics": describe_defect_metrics(result),
        "class_rows": tabulate_classes(result),
        "sections": {
            title: list(map(make_example, indices[:_EXAMPLE_COUNT]))
            for title, indices in sections.items()
        },
    }
    write_page("defects.html", context, path, replace=replace)
