"""The command `duplicates`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

import orderless
from orderless.cli.options import (
    JsonOption,
    ReplaceOption,
    SettingsOption,
    SkipBadOption,
    ThreadsOption,
    parse_settings,
)
from orderless.cli.streams import print_result
from orderless.cli.terminal import configure_runtime, print_message
lazy from orderless.io.output_types import OutputType
lazy from orderless.reporting.duplicates import COLUMN_NAMES, get_duplicate_record
lazy from orderless.reporting.export import check_text_output, format_csv_row
lazy from orderless.stages.settings import make_unknown_setting_error

app: Typer = Typer()

_SETTING_NAMES = ["assignments"]


@app.command("duplicates")
def print_duplicates(
    directory: Annotated[str, Argument(metavar="IMAGES", help="A directory of images.")],
    other_directory: Annotated[
        str | None,
        Argument(metavar="[OTHER]", help="Find only copies between the two directories."),
    ] = None,
    report_path: Annotated[
        Path | None,
        Option("--report", metavar="FILE", help="Also write an HTML page of the groups."),
    ] = None,
    index_path: Annotated[
        Path | None,
        Option("--index", metavar="FILE", help="Keep results here; a rescan reads only new files."),
    ] = None,
    replace: ReplaceOption = False,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print groups of copies, as CSV: resized, recompressed, cropped, rotated or mirrored.

    The first of each group is its best copy. It deletes nothing.
    """
    settings = parse_settings(assignments)
    if unknown_keys := sorted(settings.keys() - _SETTING_NAMES):
        raise make_unknown_setting_error(unknown_keys[0], _SETTING_NAMES)
    directories = [directory] if other_directory is None else [directory, other_directory]
    if "" in directories:
        raise BadParameter("a directory's name is empty")
    if report_path and index_path and report_path.resolve() == index_path.resolve():
        raise BadParameter("--report and --index name the same file")
    with configure_runtime(threads):
        path_lists = list(map(orderless.find_images, directories))
        paths = [*path_list for path_list in path_lists]
        if report_path:
            check_text_output(report_path, OutputType.REPORT, replace=replace, inputs=paths)
        groups = orderless.describe_duplicates(
            *path_lists, index=index_path, replace=replace, skip_bad=skip_bad, **settings
        )
        if report_path:
            orderless.write_duplicates_report(groups, report_path, replace=replace)
            print_message(f"Wrote {report_path}.")
        _print_groups(groups, as_json)
    # One directory may contain the other.
    image_count = len({Path(path).absolute() for path in paths})
    print_message(f"{len(groups)} group(s) of copies among {image_count} images.")


def _print_groups(groups: list[list[orderless.Duplicate]], as_json: bool) -> None:
    if not as_json:
        print_result(format_csv_row(["group", *COLUMN_NAMES]))
    for group_number, group in enumerate(groups, start=1):
        records = list(map(get_duplicate_record, group))
        if as_json:
            paths = [record["path"] for record in records]
            print_result(json.dumps({"paths": paths, "images": records}))
        else:
            rows = ([group_number, *record.values()] for record in records)
            print_result("\n".join(map(format_csv_row, rows)))
