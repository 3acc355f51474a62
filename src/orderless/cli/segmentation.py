"""The command `segment`, and the forms of `train` and `evaluate` that take `--annotations`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import orderless
from orderless.cli.inputs import find_input_images
from orderless.cli.options import (
    JsonOption,
    MasksOption,
    ModelArgument,
    ReplaceOption,
    SchedulerOption,
    ThreadsOption,
    omit_none_values,
)
from orderless.cli.streams import print_result
from orderless.cli.terminal import configure_runtime, print_message
from orderless.io.atomic import PathLike
lazy from orderless.evaluation.image_filtering import drop_bad_annotations
lazy from orderless.evaluation.segmentation import SegmentationEvaluation
lazy from orderless.io.class_maps import RESERVED_INDEX
lazy from orderless.io.images.annotations import find_annotations
lazy from orderless.io.output_types import OutputType
lazy from orderless.io.outputs import check_output
lazy from orderless.models.loading import load_mapping_model
lazy from orderless.models.segmentation.segmenter import ImageSegmenter
lazy from orderless.reporting.class_maps import ClassAreas, check_map_outputs
lazy from orderless.reporting.summary import get_chosen_settings
lazy from orderless.stages.settings import apply_settings

AnnotationsOption = Annotated[
    Path | None,
    Option(
        "--annotations",
        metavar="DIRECTORY",
        help="Learn class maps of the images in DATA from these label PNGs; 0 is unlabelled.",
    ),
]


def segment_image(
    model_path: ModelArgument,
    image_path: Annotated[Path, Argument(metavar="IMAGE")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="A .png or .tif file to write.")
    ],
    probabilities: Annotated[
        Path | None,
        Option("--probabilities", metavar="FILE.tif", help="Also write a band for each class."),
    ] = None,
    overlay: Annotated[
        Path | None,
        Option("--overlay", metavar="FILE.png", help="Also draw the classes on the image."),
    ] = None,
    window: Annotated[
        int | None,
        Option(min=1, metavar="N", help="The side of a training image, in pixels of IMAGE."),
    ] = None,
    smoothing: Annotated[
        float | None,
        Option(min=0, metavar="X", help="Multiply the cost of a boundary; 0 keeps small regions."),
    ] = None,
    replace: ReplaceOption = False,
    masks: MasksOption = None,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Label each pixel of a large image, and print each class's area."""
    with configure_runtime(threads, scheduler):
        check_map_outputs(output, probabilities, overlay, replace=replace, inputs=[model_path])
        areas = orderless.write_class_map(
            load_mapping_model(model_path),
            orderless.add_masks([image_path], masks)[0] if masks else image_path,
            output,
            probabilities=probabilities,
            overlay=overlay,
            window=window,
            smoothing=smoothing,
            replace=replace,
        )
    files = [str(path) for path in (output, probabilities, overlay) if path]
    print(json.dumps(_to_record(areas, files)) if as_json else _format_areas(areas, files))


def reject_options(**options: object) -> None:
    """Raise `BadParameter` for the first of `options` that is set, as `--annotations` is."""
    for name, value in options.items():
        if value:
            raise BadParameter(f"--{name.replace('_', '-')} cannot be combined with --annotations")


def train_segmenter(
    source: Path,
    directory: Path,
    output: Path,
    masks: Path | None,
    settings: dict[str, Any],
    *,
    skip_bad: bool,
    replace: bool,
    as_json: bool,
) -> None:
    """Implement `train --annotations`."""
    model = _make_segmenter(settings)
    all_images = find_input_images(source, masks)
    annotations = _find_annotations(all_images, directory)
    inputs = [masks, *all_images, *annotations.values()]
    check_output(output, OutputType.MODEL, replace=replace, inputs=inputs)
    if skip_bad:
        annotations = drop_bad_annotations(all_images, annotations, model)
    model.fit([all_images[index] for index in annotations], annotations.values())
    orderless.save(model, output, replace=replace)
    chosen_settings = get_chosen_settings(model)
    if as_json:
        classes = model.classes_.tolist()
        record = {"model": str(output), "images": len(annotations), "classes": classes}
        print(json.dumps(record | chosen_settings))
        return
    accuracy = chosen_settings["held_out_accuracy"]
    images = _format_image_count(len(annotations))
    print(f"Wrote {output}: {len(model.classes_)} classes, learned from {images}.")
    if accuracy is None:
        print(f"Used window={model.window_}; there are too few annotations to validate it.")
    else:
        print(f"Used window={model.window_}, with {accuracy:.1%} of held-out windows correct.")


def evaluate_annotations(
    source: Path,
    directory: Path,
    test_source: Path | None,
    fold_count: int | None,
    masks: Path | None,
    settings: dict[str, Any],
    *,
    skip_bad: bool,
    as_json: bool,
) -> None:
    """Implement `evaluate --annotations`."""
    options = omit_none_values(
        detect_copies=settings.get("detect_copies"), random_state=settings.get("random_state")
    )
    model = _make_segmenter({key: settings[key] for key in settings.keys() - {"detect_copies"}})
    training_images = find_input_images(source, masks)
    all_images = [*training_images, *(find_input_images(test_source, masks) if test_source else ())]
    annotations = _find_annotations(all_images, directory)
    if skip_bad:
        annotations = drop_bad_annotations(all_images, annotations, model)
    test_indices = None
    if test_source:
        test_indices = [i for i, index in enumerate(annotations) if index >= len(training_images)]
        if not test_indices:
            raise BadParameter(f"no image has an annotation in {directory}", param_hint="--test")
    result = orderless.evaluate_segmenter(
        model,
        [all_images[index] for index in annotations],
        annotations.values(),
        n_folds=fold_count,
        test_indices=test_indices,
        **options,
    )
    print_result(json.dumps(result.to_record()) if as_json else _format_evaluation(result))


def _make_segmenter(settings: dict[str, Any]) -> ImageSegmenter:
    model = ImageSegmenter()
    apply_settings(model, settings)
    return model


def _find_annotations(images: Sequence[PathLike], directory: Path) -> dict[int, Path]:
    annotations = find_annotations(images, directory)
    label_files = {path.resolve() for path in annotations.values()}
    image_count = sum(Path(image).resolve() not in label_files for image in images)
    if skipped_count := image_count - len(annotations):
        skipped_images = _format_image_count(skipped_count)
        print_message(f"Skipped {skipped_images} without annotation in {directory}.")
    return annotations


def _format_image_count(count: int) -> str:
    return "1 image" if count == 1 else f"{count} images"


def _to_record(areas: ClassAreas, files: list[str]) -> dict[str, object]:
    return {
        "files": files,
        "height": areas.shape[0],
        "width": areas.shape[1],
        "window": areas.window,
        "classes": list(areas.pixel_counts),
        "pixels": list(areas.pixel_counts.values()),
        "fractions": areas.fractions,
        "reserved_value": RESERVED_INDEX,
        "novel_pixels": areas.novel_count,
        "no_data_pixels": areas.no_data_count,
    }


def _format_areas(areas: ClassAreas, files: list[str]) -> str:
    height, width = areas.shape
    file_list = " and ".join(filter(None, [", ".join(files[:-1]), files[-1]]))
    lines = [
        f"Wrote {file_list}: {width}×{height} pixels, in windows of {areas.window}.",
        "value    area  class",
    ]
    for index, (label, fraction) in enumerate(areas.fractions.items()):
        lines.append(f"{index:5}  {fraction:6.1%}  {label}")
    if areas.novel_count:
        lines.append(f"{RESERVED_INDEX:5}  {areas.novel_fraction:6.1%}  (novel)")
    if areas.no_data_count:
        no_data_fraction = areas.no_data_count / (height * width)
        lines.append(
            f"The areas exclude {no_data_fraction:.1%} of the image, which has no data and the "
            f"value {RESERVED_INDEX}."
        )
    return "\n".join(lines)


def _format_evaluation(result: SegmentationEvaluation) -> str:
    images = _format_image_count(len(result.test_indices))
    lines = [
        f"Tested on {result.pixel_count:,} annotated pixels of {images}.",
        f"Pixel accuracy: {result.pixel_accuracy:.1%}",
        f"Mean IoU: {result.mean_iou:.1%}",
        "class     IoU",
        *(f"{label:5}  {iou:6.1%}" for label, iou in result.class_iou.items()),
    ]
    return "\n".join(lines)
