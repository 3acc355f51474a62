"""The part of the command `evaluate` that is specific to recipe `anomaly`."""

import json
from pathlib import Path

from orderless.cli.formatting import format_table
from orderless.cli.streams import print_result
from orderless.cli.terminal import print_message
from orderless.evaluation.dataset import Dataset
from orderless.evaluation.defects import fit_and_evaluate
from orderless.models.anomaly.detector import AnomalyDetector
from orderless.reporting.defects import (
    describe_defect_metrics,
    get_defect_metrics,
    tabulate_classes,
    write_defect_predictions,
    write_defect_report,
)
from orderless.reporting.summary import get_chosen_settings


def evaluate_detector(
    model: AnomalyDetector,
    training_set: Dataset,
    test_set: Dataset,
    *,
    report_path: Path | None,
    predictions_path: Path | None,
    replace: bool,
    as_json: bool,
) -> None:
    """Train `model`, print its metrics on `test_set`, and write the requested files."""
    result = fit_and_evaluate(model, training_set, test_set)
    if as_json:
        details = {
            "classes": result.summarise_classes(),
            "chosen": get_chosen_settings(model)["chosen"],
        }
        text = json.dumps(get_defect_metrics(result) | details)
    else:
        metrics = describe_defect_metrics(result) | {"layout": model.layout_}
        tables = list(map(list, metrics.items())), tabulate_classes(result)
        text = "\n\n".join(map(format_table, tables))
    if report_path or predictions_path:
        print(text, flush=True)  # Unlike print_result, this tolerates a closed stdout.
    else:
        print_result(text)
    if predictions_path:
        write_defect_predictions(result, predictions_path, replace=replace)
        print_message(f"Wrote {predictions_path}.")
    if report_path:
        dataset_name = f"{training_set.source}, tested on {test_set.source}"
        write_defect_report(result, model, report_path, replace=replace, dataset_name=dataset_name)
        print_message(f"Wrote {report_path}.")
