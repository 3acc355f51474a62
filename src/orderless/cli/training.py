"""The commands that write a model file: `train` and `vocabulary`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import orderless
from orderless.cli.formatting import format_chosen_settings, format_targets
from orderless.cli.inputs import find_input_images, read_datasets
from orderless.cli.options import (
    ChannelsOption,
    DataArgument,
    GroupColumnOption,
    ImageDirectoryOption,
    ImagesArgument,
    JsonOption,
    LabelColumnOption,
    MasksOption,
    ModelOutputOption,
    RecipeOption,
    RegressionOption,
    ReplaceOption,
    SchedulerOption,
    SeedOption,
    SettingsOption,
    SkipBadOption,
    ThreadsOption,
    parse_settings,
)
from orderless.cli.segmentation import AnnotationsOption, reject_options, train_segmenter
from orderless.cli.terminal import configure_runtime, print_message
from orderless.models.recipes import ANOMALY_RECIPE
lazy from orderless.evaluation.image_filtering import drop_bad_images
lazy from orderless.evaluation.single_vocabulary import make_vocabulary_encoder
lazy from orderless.evaluation.tasks import check_targets, get_targets, make_model
lazy from orderless.io.output_types import OutputType
lazy from orderless.io.outputs import check_output
lazy from orderless.reporting.summary import get_chosen_settings, summarise_targets


def train_classifier(
    source: DataArgument,
    output: ModelOutputOption,
    replace: ReplaceOption = False,
    recipe_name: RecipeOption = None,
    regression: RegressionOption = None,
    annotations: AnnotationsOption = None,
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
    """Learn a classifier, or with --regression a regressor, from labelled images.

    With --recipe anomaly, DATA is a directory of good images, and the model finds defects.
    With --annotations, DATA is images, and the model is for `segment`.
    """
    with configure_runtime(threads, scheduler):
        settings = parse_settings(assignments, seed, channels)
        if annotations:
            reject_options(
                recipe=recipe_name,
                regression=regression,
                label_column=label_column,
                group_column=group_column,
                image_directory=image_directory,
            )
            train_segmenter(
                source,
                annotations,
                output,
                masks,
                settings,
                skip_bad=skip_bad,
                replace=replace,
                as_json=as_json,
            )
            return
        model = make_model(recipe_name, settings, regression)
        (dataset,) = read_datasets(
            [source],
            masks,
            label_column=label_column,
            group_column=group_column,
            image_directory=image_directory,
            regression=regression,
            is_good_set=recipe_name == ANOMALY_RECIPE,
        )
        inputs = [source, masks, *dataset.images, *settings.values()]  # A setting may name a file.
        check_output(output, OutputType.MODEL, replace=replace, inputs=inputs)
        if skip_bad:
            dataset = dataset.drop_bad_images(model)
        if dataset.groups or dataset.unused_group_columns:
            print_message(dataset.describe_grouping())
        if recipe_name != ANOMALY_RECIPE:
            check_targets(dataset, source, regression)
        model.fit(dataset.images, get_targets(dataset, regression), dataset.groups)
        orderless.save(model, output, replace=replace)
    targets = summarise_targets(model)
    image_count = len(dataset.images)
    chosen_settings = get_chosen_settings(model)
    if as_json:
        record = {"model": str(output), "images": image_count, **targets}
        print(json.dumps(record | chosen_settings))
    else:
        print(f"Wrote {output}: {format_targets(targets)}, learned from {image_count} images.")
        if chosen_settings:
            print(format_chosen_settings(chosen_settings))


def learn_vocabulary(
    images: ImagesArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    replace: ReplaceOption = False,
    recipe_name: RecipeOption = None,
    channels: ChannelsOption = None,
    masks: MasksOption = None,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    seed: SeedOption = None,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn words from images without labels.

    Use them with `train --set vocabulary=FILE`, or with `encode FILE`.
    """
    with configure_runtime(threads, scheduler):
        settings = parse_settings(assignments, seed, channels)
        encoder = make_vocabulary_encoder(recipe_name, settings)
        paths = find_input_images(images, masks)
        check_output(
            output, OutputType.MODEL, replace=replace, inputs=[masks, *paths, *settings.values()]
        )
        if skip_bad:
            paths = drop_bad_images(paths, encoder)
        orderless.save(encoder.fit(paths), output, replace=replace)
    word_count = len(encoder.coder_.words_)
    if as_json:
        print(json.dumps({"file": str(output), "images": len(paths), "words": word_count}))
    else:
        print(f"Wrote {output}: {word_count} words, learned from {len(paths)} images.")
