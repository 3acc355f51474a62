"""The command `evaluate`."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, cast

from typer import BadParameter, Option

import orderless
from orderless.cli.formatting import format_comparison, format_evaluation
from orderless.cli.inputs import read_datasets
from orderless.cli.options import (
    ChannelsOption,
    DataArgument,
    GroupColumnOption,
    ImageDirectoryOption,
    JsonOption,
    LabelColumnOption,
    MasksOption,
    RecipesOption,
    RegressionOption,
    ReplaceOption,
    SchedulerOption,
    SeedOption,
    SettingsOption,
    SkipBadOption,
    ThreadsOption,
    omit_none_values,
    parse_settings,
)
from orderless.cli.segmentation import AnnotationsOption, evaluate_annotations, reject_options
from orderless.cli.streams import print_result
from orderless.cli.terminal import configure_runtime, print_message
from orderless.models.recipes import ANOMALY_RECIPE, DEFAULT_RECIPE
lazy from orderless.cli.defects import evaluate_detector
lazy from orderless.evaluation.comparison import AnyEvaluation
lazy from orderless.evaluation.outcomes import ImageModel
lazy from orderless.evaluation.protocol import SplitSource
lazy from orderless.evaluation.tasks import check_targets, get_targets, make_model
lazy from orderless.io.output_types import OutputType
lazy from orderless.reporting.export import check_text_output
lazy from orderless.reporting.summary import get_chosen_settings


def evaluate_recipes(
    source: DataArgument,
    test_source: Annotated[
        Path | None, Option("--test", metavar="DATA", help="Train on all of DATA; test on this.")
    ] = None,
    train_per_class: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Train on N random images per class; test on the rest."),
    ] = None,
    split_count: Annotated[
        int | None, Option("--splits", min=1, metavar="N", help="Repeat --train-per-class N times.")
    ] = None,
    test_per_class: Annotated[
        int | None,
        Option(min=1, metavar="N", help="With --train-per-class, test on at most N per class."),
    ] = None,
    fold_count: Annotated[
        int | None, Option("--folds", min=2, metavar="N", help="Cross-validate in N folds.")
    ] = None,
    recipe_names: RecipesOption = None,
    regression: RegressionOption = None,
    annotations: AnnotationsOption = None,
    report_path: Annotated[
        Path | None,
        Option("--report", metavar="FILE", help="Also write an HTML page with the evidence."),
    ] = None,
    predictions_path: Annotated[
        Path | None,
        Option(
            "--predictions",
            metavar="FILE.csv",
            help="Also write each held-out prediction, most likely label errors first.",
        ),
    ] = None,
    replace: ReplaceOption = False,
    label_column: LabelColumnOption = None,
    group_column: GroupColumnOption = None,
    image_directory: ImageDirectoryOption = None,
    channels: ChannelsOption = None,
    masks: MasksOption = None,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    seed: SeedOption = None,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure accuracy, or with --regression the error, on images held out from training.

    Give one of --test, --train-per-class and --folds.
    """
    if sum(option is not None for option in (test_source, train_per_class, fold_count)) != 1:
        raise BadParameter("give exactly one of --test, --train-per-class and --folds")
    if (split_count or test_per_class) and not train_per_class:
        raise BadParameter("--splits and --test-per-class require --train-per-class")
    if regression and train_per_class:
        raise BadParameter(
            "--train-per-class needs classes; with --regression, give --folds or --test"
        )
    is_anomaly = ANOMALY_RECIPE in (recipe_names or ())
    if is_anomaly and (not test_source or recipe_names != [ANOMALY_RECIPE]):
        raise BadParameter("recipe anomaly needs --test, and cannot be compared with other recipes")
    if report_path and predictions_path and report_path.resolve() == predictions_path.resolve():
        raise BadParameter("--report and --predictions must name different files")

    with configure_runtime(threads, scheduler):
        settings = parse_settings(assignments, seed, channels)
        if annotations:
            reject_options(
                train_per_class=train_per_class,
                recipe=recipe_names,
                regression=regression,
                report=report_path,
                predictions=predictions_path,
                label_column=label_column,
                group_column=group_column,
                image_directory=image_directory,
            )
            evaluate_annotations(
                source,
                annotations,
                test_source,
                fold_count,
                masks,
                settings,
                skip_bad=skip_bad,
                as_json=as_json,
            )
            return
        recipe_names = recipe_names or [DEFAULT_RECIPE]
        models = {name: make_model(name, settings, regression) for name in recipe_names}
        sources = [source, test_source] if test_source else [source]
        datasets = read_datasets(
            sources,
            masks,
            label_column=label_column,
            group_column=group_column,
            image_directory=image_directory,
            regression=regression,
            is_good_set=is_anomaly,
        )
        images = [*dataset.images for dataset in datasets]
        inputs = [*sources, masks, *images, *settings.values()]
        if report_path:
            check_text_output(report_path, OutputType.REPORT, replace=replace, inputs=inputs)
        if predictions_path:
            check_text_output(
                predictions_path, OutputType.PREDICTIONS, replace=replace, inputs=inputs
            )
        if skip_bad:
            datasets = [dataset.drop_bad_images(models[recipe_names[0]]) for dataset in datasets]
        if is_anomaly:
            evaluate_detector(
                cast("orderless.AnomalyDetector", models[ANOMALY_RECIPE]),
                *datasets,
                report_path=report_path,
                predictions_path=predictions_path,
                replace=replace,
                as_json=as_json,
            )
            return
        dataset = datasets[0]
        check_targets(dataset, source, regression)
        labels = [*get_targets(item, regression) for item in datasets]

        splits: SplitSource
        if test_source:
            test_set = datasets[1]
            splits = orderless.given_split(dataset.images, test_set.images)
            dataset = dataset.concatenate(test_set)
        elif train_per_class:
            options = omit_none_values(
                n_splits=split_count, test_per_class=test_per_class, random_state=seed
            )
            splits = partial(orderless.per_class_splits, labels, train_per_class, **options)
        else:
            options = omit_none_values(n_folds=fold_count, random_state=seed, regression=regression)
            splits = partial(orderless.folds, labels, **options)
        grouping_description = dataset.describe_grouping()
        print_message(grouping_description)
        estimators = cast("Mapping[str, ImageModel]", models)
        results = orderless.compare(estimators, dataset.images, labels, splits, dataset.groups)

        text = _format_as_json(results) if as_json else _format_as_text(results)
        if report_path or predictions_path:
            print(text, flush=True)  # Unlike print_result, this tolerates a closed stdout.
        else:
            print_result(text)
        if predictions_path:
            orderless.write_predictions(results, predictions_path, replace=replace)
            print_message(f"Wrote {predictions_path}.")
        if report_path:
            dataset_name = f"{source}, tested on {test_source}" if test_source else str(source)
            orderless.write_report(
                results,
                report_path,
                replace=replace,
                dataset_name=dataset_name,
                grouping_description=grouping_description,
            )
            print_message(f"Wrote {report_path}.")


def _format_as_json(results: Mapping[str, AnyEvaluation]) -> str:
    """Return the metrics of each recipe; for a single recipe, also its chosen settings."""
    if len(results) > 1:
        return json.dumps({"recipes": {name: result.figures() for name, result in results.items()}})
    (result,) = results.values()
    chosen_settings = get_chosen_settings(result.outcomes.model).get("chosen")
    return json.dumps(result.figures() | omit_none_values(chosen=chosen_settings))


def _format_as_text(results: Mapping[str, AnyEvaluation]) -> str:
    """Return a table of several recipes, or the metrics and confusion matrix of a single one."""
    if len(results) > 1:
        return format_comparison(results)
    (result,) = results.values()
    return format_evaluation(result)
