"""The commands that prepare a 3-D reconstruction: `match` and `pairs`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import orderless
from orderless._runtime.errors import SettingError
from orderless.cli.formatting import MAX_LIST_ITEMS, format_truncated_list
from orderless.cli.imports import import_estimator_base
from orderless.cli.inputs import find_input_images
from orderless.cli.options import (
    ChannelsOption,
    JsonOption,
    KeepUnverifiedOption,
    MasksOption,
    ReplaceOption,
    SettingsOption,
    SkipBadOption,
    ThreadsOption,
    VocabularyOption,
    omit_none_values,
    parse_settings,
)
from orderless.cli.terminal import configure_runtime, print_message
lazy from orderless.evaluation.image_filtering import drop_bad_images
lazy from orderless.io.images.reader import ImageReader, select_band_settings
lazy from orderless.io.output_types import OutputType
lazy from orderless.reporting.export import check_text_output, write_pair_list
lazy from orderless.reporting.view_graph import GROUPS_REMEDY, group_isolated_by_remedy
lazy from orderless.retrieval.matching.colmap_files import find_unusable_names, get_pair_list_names
lazy from orderless.retrieval.matching.view_graph import Pairs

app: Typer = Typer()

DirectoryArgument = Annotated[
    Path, Argument(metavar="IMAGES", exists=True, file_okay=False, help="A directory of images.")
]
TopOption = Annotated[int | None, Option(min=1, metavar="N", help="Pairs for each image.")]


@app.command("match")
def write_matches(
    directory: DirectoryArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")],
    replace: ReplaceOption = False,
    top: TopOption = None,
    camera_mode: Annotated[
        str | None,
        Option(metavar="MODE", help="Share cameras: auto, single, per_directory or per_image."),
    ] = None,
    report_path: Annotated[
        Path | None,
        Option("--report", metavar="FILE", help="Also write an HTML page of the view graph."),
    ] = None,
    channels: ChannelsOption = None,
    masks: MasksOption = None,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Extract and match features, and write a database for COLMAP's mapper."""
    import_estimator_base()
    with configure_runtime(threads):
        paths = find_input_images(directory, masks)
        if report_path:
            if report_path.resolve() == output.resolve():
                raise SettingError(f"{output}: --report and --output must be different files")
            inputs = [*paths, masks]
            check_text_output(report_path, OutputType.REPORT, replace=replace, inputs=inputs)
        settings = parse_settings(assignments, channels=channels)
        if skip_bad:
            paths = drop_bad_images(paths, ImageReader(**select_band_settings(settings)))
        options = omit_none_values(top=top, camera_mode=camera_mode) | settings
        options |= {"database_path": output, "image_directory": directory, "replace": replace}
        result = orderless.match_images(paths, **options)
        if report_path:
            orderless.write_match_report(result, report_path, replace=replace)
            print_message(f"Wrote {report_path}.")
    match_count = sum(result.match_counts)
    if as_json:
        record = _build_record(output, result, result.names, result.unreadable)
        camera_count = len(set(result.camera_indices))
        print(json.dumps(record | {"matches": match_count, "cameras": camera_count}))
    else:
        pairs_text = f"{len(result.pairs)} pairs of {len(paths)} images"
        print(f"Wrote {output}: {match_count:,} matches in {pairs_text}.")
        _print_connectivity(result, result.names)


@app.command("pairs")
def write_image_pairs(
    directory: DirectoryArgument,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The list to write.")],
    replace: ReplaceOption = False,
    top: TopOption = None,
    keep_unverified: KeepUnverifiedOption = False,
    vocabulary: VocabularyOption = None,
    channels: ChannelsOption = None,
    masks: MasksOption = None,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the pairs of images that overlap, for COLMAP or hloc to match."""
    import_estimator_base()
    with configure_runtime(threads):
        paths = find_input_images(directory, masks)
        inputs = [*paths, masks, vocabulary]
        check_text_output(output, OutputType.PAIR_LIST, replace=replace, inputs=inputs)
        settings = parse_settings(assignments, channels=channels)
        if skip_bad:
            paths = drop_bad_images(paths, ImageReader(**select_band_settings(settings)))
        names = get_pair_list_names(paths, directory)
        options = omit_none_values(top=top, keep_unverified=keep_unverified, vocabulary=vocabulary)
        result = orderless.find_pairs(paths, **options | settings)
        name_pairs = ((names[first], names[second]) for first, second in result.pairs)
        write_pair_list(name_pairs, output, replace=replace)
        unreadable_names = find_unusable_names(paths, directory)
    if as_json:
        print(json.dumps(_build_record(output, result, names, unreadable_names)))
    else:
        print(f"Wrote {output}: {len(result.pairs)} pairs of {len(paths)} images.")
        _print_connectivity(result, names)


def _build_record(
    output: Path, graph: Pairs, names: list[str], unreadable_names: list[str]
) -> dict[str, object]:
    return {
        "output": str(output),
        "images": len(names),
        "pairs": len(graph.pairs),
        "groups": [[names[index] for index in group] for group in graph.groups],
        "isolated": [names[index] for index in graph.isolated],
        "contradicted": [[names[index] for index in pair] for pair in graph.contradicted],
        "unreadable": unreadable_names,
    }


def _print_connectivity(graph: Pairs, names: list[str]) -> None:
    """Print the connected components and the isolated images, with remedies."""

    def format_names(indices: list[int]) -> str:
        return format_truncated_list([names[index] for index in indices])

    if graph.contradicted:
        print(f"Pairs rejected as repeated structure: {len(graph.contradicted)}.")
    if len(graph.groups) == 1:
        subject = "" if graph.isolated else "All "
        print(f"{subject}{len(graph.groups[0])} images are connected.")
    elif graph.groups:
        print(f"They form {len(graph.groups)} disconnected groups:")
        for group in graph.groups[:MAX_LIST_ITEMS]:
            print(f"  {len(group)} images: {format_names(group)}")
        if len(graph.groups) > MAX_LIST_ITEMS:
            print("  and smaller ones; --json lists them all")
        print(GROUPS_REMEDY)
    for remedy, indices in group_isolated_by_remedy(graph).items():
        print(f"Isolated, with no verified pair: {format_names(indices)}\n  {remedy}")
