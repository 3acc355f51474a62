"""Formats results as human-readable text."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

lazy from orderless.evaluation.comparison import AnyEvaluation, Evaluation
lazy from orderless.evaluation.regression import RegressionEvaluation
lazy from orderless.reporting.descriptions import describe_copies
lazy from orderless.reporting.regression import describe_metrics, format_number
lazy from orderless.reporting.summary import Summary

MAX_LIST_ITEMS = 10
_TRUNCATED_KEYS = ("missing", "featureless")
"""These lists may have thousands of ids, so text shows `MAX_LIST_ITEMS`; JSON has all of them."""
_REGRESSION_KEYS = ("held_out_r2", "held_out_error")
_INDENT = "  "
_LINE_WIDTH = 100


def format_evaluation(result: AnyEvaluation) -> str:
    """Return the metrics, the confusion matrix and the copies of `result`."""
    if isinstance(result, RegressionEvaluation):
        metrics = {name: text for name, text in describe_metrics(result).items() if text}
        return "\n".join([_format_fields(metrics), *_format_copies(result)])
    deviations = f"{result.std_over_classes:.1%} over classes"
    if result.std_over_splits is not None:
        split_count = len(result.split_accuracies)
        deviations = f"{result.std_over_splits:.1%} over {split_count} splits, {deviations}"
    lines = [
        f"accuracy             {result.accuracy:.1%}",
        f"mean class accuracy  {result.mean_class_accuracy:.1%} (standard deviation {deviations})",
        f"mean rank            {result.mean_rank:.2f}",
    ]
    if result.equal_error_rate is not None:
        lines.append(f"equal-error rate     {result.equal_error_rate:.1%}")
    if result.calibration_error is not None:
        lines.append(f"calibration error    {result.calibration_error:.1%}")
    return "\n".join([*lines, "", _format_confusion_matrix(result), *_format_copies(result)])


def format_comparison(results: Mapping[str, AnyEvaluation]) -> str:
    """Return a table with a row of metrics for each recipe. Empty columns are omitted."""
    records = [{"recipe": name, **_format_metrics(result)} for name, result in results.items()]
    headers = [header for header in records[0] if any(record[header] for record in records)]
    rows = [headers, *([record[header] for header in headers] for record in records)]
    first_result = next(iter(results.values()))
    return "\n".join([format_table(rows), *_format_copies(first_result)])


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return aligned lines: the first column to the left, and the others to the right."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)])
        for name, *cells in rows
    ]
    return "\n".join(map(str.rstrip, lines))


def format_targets(summary: Summary) -> str:
    """Return the result of `summarise_targets` as a phrase."""
    if "task" in summary:
        return str(summary["task"])
    if "classes" in summary:
        return f"{len(summary['classes'])} classes"
    return f"values from {' to '.join(map(format_number, summary['target_range']))}"


def format_chosen_settings(summary: Summary) -> str:
    """Return the result of `get_chosen_settings` as text."""
    remaining_fields = dict(summary)
    lines = []
    if settings := remaining_fields.pop("chosen", None):
        assignments = (f"{name}={str(value).lower()}" for name, value in settings.items())
        lines.append(f"Selected {', '.join(assignments)}.")
    if (accuracy := remaining_fields.pop("held_out_accuracy", None)) is not None:
        lines.append(f"Cross-validated accuracy on the training images: {accuracy:.1%}.")
    if (rate := remaining_fields.pop("false_alarm_rate", None)) is not None:
        lines.append(
            f"The threshold is set for a false-alarm rate of {100 * rate:g}%, from "
            f"{remaining_fields.pop('held_out_images')} held-out good images."
        )
    r2, error = (remaining_fields.pop(key, None) for key in _REGRESSION_KEYS)
    if r2 is not None:
        lines.append(
            f"Cross-validated on the training images: R² {r2:.3f}, mean absolute error "
            f"{format_number(error)}."
        )
    return "\n".join([*lines, _format_fields(remaining_fields)]).strip()


def format_summary(summary: Summary) -> str:
    """Return the result of `summarise_file` as text. A nested stage's settings share one line."""
    if not summary.get("stages"):
        return _format_fields(summary)
    settings_by_stage: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for path, value in summary["settings"].items():
        stage_path, _, name = path.rpartition(".")
        settings_by_stage[stage_path][name] = value
    top_level_fields = summary | {"stages": {}, "settings": settings_by_stage.pop("", {})}
    stage_tree = _format_stage_tree(summary["stages"], settings_by_stage)
    return f"{_format_fields(top_level_fields)}\nstages\n{stage_tree}"


def format_truncated_list(items: Sequence[object], max_count: int = MAX_LIST_ITEMS) -> str:
    """Return the first `max_count` items, separated by commas, and the count of the others."""
    text = ", ".join(map(str, items[:max_count]))
    omitted_count = len(items) - max_count
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _format_metrics(result: AnyEvaluation) -> dict[str, str]:
    if isinstance(result, RegressionEvaluation):
        return describe_metrics(result)
    return {
        "mean class accuracy": _format_percentage(result.mean_class_accuracy),
        "over splits": _format_percentage(result.std_over_splits, prefix="± "),
        "accuracy": _format_percentage(result.accuracy),
        "mean rank": f"{result.mean_rank:.2f}",
        "equal-error rate": _format_percentage(result.equal_error_rate),
        "calibration error": _format_percentage(result.calibration_error),
    }


def _format_copies(result: AnyEvaluation) -> list[str]:
    """Return an empty line and the lines about copies and excluded images, if there are any."""
    sentences = describe_copies(result.counts)
    return ["", *sentences] if sentences else []


def _format_confusion_matrix(result: Evaluation) -> str:
    """Return the confusion matrix with numbered classes, and each class's recall and precision."""
    class_count = len(result.classes)
    number_width = len(str(class_count))
    max_value = max(class_count, *map(max, result.confusion_matrix))
    cell_width = len(str(max_value)) + 1
    row_labels = [
        f"{number:>{number_width}} {label}" for number, label in enumerate(result.classes, start=1)
    ]
    label_width = max(map(len, row_labels)) + 1
    column_labels = "".join(f"{number:>{cell_width}}" for number in range(1, class_count + 1))
    lines = [
        "confusion matrix (rows: true class; columns: predicted)",
        " " * label_width + column_labels + "   recall  precision",
    ]
    for class_index, counts in enumerate(result.confusion_matrix):
        row_label = row_labels[class_index].ljust(label_width)
        cells = "".join(f"{count or '.':>{cell_width}}" for count in counts)
        recall = _format_percentage(result.class_recalls[class_index])
        precision = _format_percentage(result.class_precisions[class_index])
        lines.append(f"{row_label}{cells}{recall:>9}{precision:>11}".rstrip())
    return "\n".join(lines)


def _format_percentage(fraction: float | None, prefix: str = "") -> str:
    return "" if fraction is None else f"{prefix}{fraction:.1%}"


def _format_fields(fields: Mapping[str, object], indent: str = "") -> str:
    """Return a line for each field. A dictionary is indented below its name, unless it is empty."""
    name_width = max(map(len, fields), default=0) + 2
    lines = []
    for name, value in fields.items():
        if isinstance(value, dict):
            if value:
                lines += [name, _format_fields(value, indent + _INDENT)]
            continue
        if isinstance(value, list):
            max_count = MAX_LIST_ITEMS if name in _TRUNCATED_KEYS else len(value)
            value = format_truncated_list(value, max_count)
        lines.append(f"{indent}{name:<{name_width}}{value}")
    return "\n".join(lines)


def _format_stage_tree(
    stage_types: Mapping[str, str], settings_by_stage: Mapping[str, Mapping[str, object]]
) -> str:
    """Return each stage's class and settings, indented below its parent. Keys are dotted paths."""
    nodes: set[tuple[str, ...]] = set()
    for path in *stage_types, *settings_by_stage:
        parts = tuple(path.split("."))
        nodes.update(parts[:depth] for depth in range(1, len(parts) + 1))
    labels = {".".join(parts): _INDENT * len(parts) + parts[-1] for parts in sorted(nodes)}
    label_width = max(map(len, labels.values())) + 2
    lines = []
    for path, label in labels.items():
        settings = settings_by_stage.get(path, {})
        assignments = ", ".join(f"{name}={value}" for name, value in settings.items())
        description = ": ".join(filter(None, [stage_types.get(path), assignments]))
        wrapped_lines = textwrap.wrap(
            description,
            width=_LINE_WIDTH,
            initial_indent=label.ljust(label_width),
            subsequent_indent=" " * label_width + _INDENT,
        )
        lines += wrapped_lines or [label]
    return "\n".join(lines)
