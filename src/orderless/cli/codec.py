"""The commands of `orderless codec`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import orderless
from orderless.cli.options import (
    ImagesArgument,
    JsonOption,
    ModelOutputOption,
    ReplaceOption,
    SeedOption,
    SettingsOption,
    SkipBadOption,
    ThreadsOption,
    parse_settings,
)
from orderless.cli.terminal import configure_runtime, filter_image_errors
lazy from orderless.compression.files import (
    compress_files,
    decompress_files,
    map_compressed_paths,
    map_decompressed_paths,
)
lazy from orderless.compression.image_codec import find_unusable_images
lazy from orderless.evaluation.image_filtering import drop_failed_items
lazy from orderless.io.output_types import OutputType
lazy from orderless.io.outputs import check_not_input, check_output
lazy from orderless.models.loading import load_codec
lazy from orderless.stages.settings import apply_settings

app: Typer = Typer(
    help="Compress aligned grey images of one size.", no_args_is_help=True, rich_markup_mode=None
)

CodecArgument = Annotated[Path, Argument(metavar="MODEL", help="A file that `codec train` wrote.")]
OutputOption = Annotated[
    Path,
    Option(
        "--output", "-o", metavar="PATH", help="The file to write; for a directory, a directory."
    ),
]


@app.command("train")
def train_codec(
    images: ImagesArgument,
    output: ModelOutputOption,
    replace: ReplaceOption = False,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    seed: SeedOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Learn a codec from images like those that it is to compress."""
    with configure_runtime(threads):
        paths = orderless.find_images(images)
        codec = orderless.ImageCodec()
        apply_settings(codec, parse_settings(assignments, seed))
        check_output(output, OutputType.CODEC, replace=replace, inputs=paths)
        if skip_bad:
            paths = drop_failed_items(paths, find_unusable_images(list(paths)))
        codec.fit(paths)
        orderless.save(codec, output, replace=replace)
    height, width = codec.image_shape_
    if as_json:
        record = {"model": str(output), "images": len(paths), "width": width, "height": height}
        print(json.dumps(record))
    else:
        print(f"Wrote {output}: a codec for {width}×{height}, learned from {len(paths)} images.")


@app.command("compress")
def compress_images(
    model_path: CodecArgument,
    source: Annotated[Path, Argument(metavar="IMAGE", help="An image, or a directory of them.")],
    output: OutputOption,
    psnr: Annotated[
        float | None, Option(metavar="DB", help="The minimum PSNR; inf is lossless.")
    ] = None,
    size: Annotated[int | None, Option(metavar="BYTES", help="The maximum file size.")] = None,
    step: Annotated[
        float | None, Option(metavar="LEVELS", help="The quantiser's step, in grey levels.")
    ] = None,
    replace: ReplaceOption = False,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compress to one of --psnr, --size and --step."""
    with configure_runtime(threads, streaming=True):
        codec = load_codec(model_path)
        outputs = map_compressed_paths(source, output)
        _check_outputs_are_not_inputs(outputs, model_path)
        results = compress_files(codec, outputs, replace, psnr=psnr, size=size, step=step)
        for record in filter_image_errors(results, skip_bad=skip_bad):
            quality = "lossless" if record["psnr"] is None else f"{record['psnr']:.2f} dB"
            message = f"Wrote {record['output']}: {record['bytes']} bytes, {quality}."
            print(json.dumps(record) if as_json else message)


@app.command("decompress")
def decompress_images(
    model_path: CodecArgument,
    source: Annotated[
        Path, Argument(metavar="FILE", help="A compressed image, or a directory of .olc files.")
    ],
    output: OutputOption,
    replace: ReplaceOption = False,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decompress to PNG."""
    with configure_runtime(threads, streaming=True):
        codec = load_codec(model_path)
        outputs = map_decompressed_paths(source, output)
        _check_outputs_are_not_inputs(outputs, model_path)
        results = decompress_files(codec, outputs, replace)
        for record in filter_image_errors(results, skip_bad=skip_bad):
            print(json.dumps(record) if as_json else f"Wrote {record['output']}.")


def _check_outputs_are_not_inputs(outputs: dict[Path, Path], model_path: Path) -> None:
    """Raise `OrderlessError` if an output is its own source, or the codec's file."""
    for source, output in outputs.items():
        check_not_input(output, [model_path, source])
