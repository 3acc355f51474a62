"""The commands of `orderless index`."""

import json
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import orderless
from orderless.cli.exit_codes import EXIT_FAILURE
from orderless.cli.formatting import format_truncated_list
from orderless.cli.inputs import find_input_images
from orderless.cli.options import (
    ChannelsOption,
    FramesArgument,
    FrameStepOption,
    IndexArgument,
    JsonOption,
    MasksOption,
    SchedulerOption,
    SettingsOption,
    SkipBadOption,
    ThreadsOption,
    VocabularyOption,
    omit_none_values,
    parse_settings,
)
from orderless.cli.streams import print_result
from orderless.cli.terminal import configure_runtime, print_image_error, print_message

app: Typer = Typer(help="Maintain an index of images.", no_args_is_help=True, rich_markup_mode=None)


@app.command("add")
def add_images(
    index_path: IndexArgument,
    images: FramesArgument,
    recipe: Annotated[
        str | None,
        Option(metavar="NAME", help="For a new index: keypoints, or places for a route."),
    ] = None,
    frame_step: FrameStepOption = None,
    vocabulary: VocabularyOption = None,
    channels: ChannelsOption = None,
    masks: MasksOption = None,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add new and changed images, and create the index if necessary.

    Images that cannot be read are listed on stderr; the others are still added.
    """
    with configure_runtime(threads, scheduler):
        paths = find_input_images(images, masks, numeric_order=True)
        settings = parse_settings(assignments, channels=channels)
        index = orderless.ImageIndex(
            index_path, **omit_none_values(vocabulary=vocabulary, recipe=recipe) | settings
        )
        result = index.add(paths, skip_bad=True, **omit_none_values(frame_step=frame_step))
        image_count = len(index)
        missing_ids = index.find_missing()

    for error in result.skipped:
        print_image_error(error, skip_bad=skip_bad)
    ids_by_notice = {
        "Kept, but without features, so no search finds them": result.featureless,
        "Recognised at a new path": list(result.moved.values()),
        "Modified, and so replaced": result.replaced,
        "A different file has their path, so earlier images are kept as": list(
            result.displaced.values()
        ),
        "Files missing (see `orderless index prune --help`)": missing_ids,
    }
    for notice, ids in ids_by_notice.items():
        if ids:
            print_message(f"{notice}: {format_truncated_list(ids)}")

    added_count = len(result.added)
    unchanged_count = len(result.unchanged)
    if as_json:
        record = {
            "index": str(index_path),
            "images": image_count,
            "featureless": result.featureless,
            "added": added_count,
            "unchanged": unchanged_count,
            "skipped": len(result.skipped),
            "replaced": result.replaced,
            "moved": result.moved,
            "displaced": result.displaced,
            "missing": missing_ids,
        }
        print(json.dumps(record))
    else:
        counts = f"{added_count} added, {unchanged_count} unchanged, {image_count} in all"
        print(f"{index_path}: {counts}.")
    if result.skipped and not skip_bad:
        raise Exit(EXIT_FAILURE)


@app.command("remove")
def remove_images(
    index_path: IndexArgument,
    id_texts: Annotated[
        list[str], Argument(metavar="IDS...", help="Ids, or files or directories that were added.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Remove images from the index. Their files are not deleted."""
    with configure_runtime():
        index = orderless.ImageIndex.open(index_path)
        # Digits denote an integer id, unless the index has that text as an id.
        ids = [int(text) if text.isdecimal() and text not in index else text for text in id_texts]
        removed_count = index.remove(ids)
        image_count = len(index)
    if as_json:
        record = {"index": str(index_path), "images": image_count, "removed": removed_count}
        print(json.dumps(record))
    else:
        print(f"{index_path}: {removed_count} removed, {image_count} left.")


@app.command("prune")
def prune_index(
    index_path: IndexArgument,
    missing_directories: Annotated[
        bool,
        Option("--missing-directories", help="Also remove images whose directory is missing."),
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List them, and remove nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Remove the images whose files were deleted.

    Images whose directory is missing too are kept, as their drive may only be unmounted.
    """
    with configure_runtime():
        index = orderless.ImageIndex.open(index_path)
        result = index.prune(missing_directories=missing_directories, dry_run=dry_run)
        image_count = len(index)
    if result.kept:
        print_message(
            "Kept, as their directory is missing or replaced: "
            f"{format_truncated_list(result.kept)}\n"
            "If it was moved, add it again. If it was deleted, use --missing-directories."
        )
    if as_json:
        record = {
            "index": str(index_path),
            "images": image_count,
            "dry_run": dry_run,
            "removed": result.removed,
            "kept": result.kept,
        }
        print(json.dumps(record))
    elif dry_run:
        summary = f"{index_path}: {len(result.removed)} would be removed."
        print_result("\n".join([*map(str, result.removed), summary]))
    else:
        print(f"{index_path}: {len(result.removed)} removed, {image_count} left.")
