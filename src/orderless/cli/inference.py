"""The commands that apply a trained model to images: `predict`, `explain` and `encode`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import orderless
from orderless.cli.inputs import find_input_images
from orderless.cli.options import (
    ImagesArgument,
    JsonOption,
    MasksOption,
    ModelArgument,
    ReplaceOption,
    SchedulerOption,
    SkipBadOption,
    ThreadsOption,
)
from orderless.cli.streams import print_result
from orderless.cli.terminal import attach_paths, configure_runtime, filter_image_errors
lazy from orderless.evaluation.image_filtering import drop_bad_images
lazy from orderless.io.output_types import OutputType
lazy from orderless.io.outputs import check_output
lazy from orderless.models.loading import (
    load_encoder,
    load_explainable_model,
    load_predictor,
)
lazy from orderless.reporting.export import check_vector_output, format_csv_row, write_vectors
lazy from orderless.reporting.plots import write_explanation
lazy from orderless.reporting.predictions import (
    make_prediction_header,
    parse_label,
    predict_images,
    to_prediction_record,
    to_prediction_row,
)


def predict_labels(
    model_path: ModelArgument,
    images: ImagesArgument,
    top: Annotated[int, Option(min=1, metavar="N", help="Print the N best labels.")] = 1,
    masks: MasksOption = None,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print each image's label or value, and whether the image is novel, as CSV.

    Images that cannot be read are listed on stderr. Without --skip-bad, the exit status is then 1.
    """
    with configure_runtime(threads, scheduler, streaming=True):
        model = load_predictor(model_path)
        paths = find_input_images(images, masks)
        predictions = predict_images(model, paths, top)
        if not as_json:
            print_result(format_csv_row(make_prediction_header(model, top)))
        results = attach_paths(paths, predictions)
        for path, prediction in filter_image_errors(results, skip_bad=skip_bad):
            if as_json:
                print_result(json.dumps(to_prediction_record(path, prediction)))
            else:
                print_result(format_csv_row(to_prediction_row(path, prediction)))


def explain_label(
    model_path: ModelArgument,
    image_path: Annotated[Path, Argument(metavar="IMAGE")],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A .png file to write.")],
    replace: ReplaceOption = False,
    label_text: Annotated[
        str | None,
        Option("--label", metavar="CLASS", help="Explain this class, not the predicted one."),
    ] = None,
    masks: MasksOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Draw a heat map of the evidence for an image's label, or its defect map."""
    if output.suffix.lower() != ".png":
        raise BadParameter("its name must end in .png", param_hint="--output")
    with configure_runtime(threads):
        model = load_explainable_model(model_path)
        inputs = [model_path, image_path, masks]
        check_output(output, OutputType.EXPLANATION, replace=replace, inputs=inputs)
        label = parse_label(model, label_text) if label_text else None
        image = orderless.add_masks([image_path], masks)[0] if masks else image_path
        explanation = orderless.explain(model, image, label)
        write_explanation(explanation, output, replace=replace)
    if as_json:
        record = {
            "path": str(image_path),
            "output": str(output),
            "label": explanation.label,
            "score": explanation.score,
        }
        if isinstance(explanation, orderless.Explanation):
            record["intercept"] = explanation.intercept
        print(json.dumps(record))
    else:
        is_evidence = isinstance(explanation, orderless.Explanation)
        subject = "the evidence for" if is_evidence else "the defect map; the image is"
        print(f"Wrote {output}: {subject} {explanation.label}, with score {explanation.score:.2f}.")


def encode_images(
    model_path: ModelArgument,
    images: ImagesArgument,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="A .npz, .npy or .csv file to write.")
    ],
    replace: ReplaceOption = False,
    masks: MasksOption = None,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write each image's vector to a file."""
    with configure_runtime(threads, scheduler):
        encoder = load_encoder(model_path)
        paths = find_input_images(images, masks)
        output_paths = check_vector_output(
            output, replace=replace, inputs=[model_path, masks, *paths]
        )
        if skip_bad:
            paths = drop_bad_images(paths, encoder)
        write_vectors(encoder, paths, output, replace=replace)
    file_names = list(map(str, output_paths))
    if as_json:
        print(json.dumps({"files": file_names, "images": len(paths), "length": encoder.length_}))
    else:
        file_list = " and ".join(file_names)
        print(f"Wrote {file_list}: {len(paths)} vectors of {encoder.length_} values.")
