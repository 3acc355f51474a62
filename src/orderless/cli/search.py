"""The command that finds indexed images: `search`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import orderless
from orderless.cli.inputs import find_input_images
from orderless.cli.options import (
    FramesArgument,
    FrameStepOption,
    IndexArgument,
    JsonOption,
    KeepUnverifiedOption,
    MasksOption,
    ReplaceOption,
    SettingsOption,
    SkipBadOption,
    ThreadsOption,
    omit_none_values,
    parse_settings,
)
from orderless.cli.streams import print_result
from orderless.cli.terminal import (
    configure_runtime,
    filter_image_errors,
    print_message,
)
lazy from orderless.io.output_types import OutputType
lazy from orderless.reporting.export import check_text_output, format_csv_row

app: Typer = Typer()


@app.command("search")
def search_index(
    index_path: IndexArgument,
    images: FramesArgument,
    top: Annotated[int | None, Option(min=1, metavar="N", help="Print at most N matches.")] = None,
    keep_unverified: KeepUnverifiedOption = False,
    as_sequence: Annotated[
        bool, Option("--sequence", help="The queries are consecutive frames; needs recipe places.")
    ] = False,
    frame_step: FrameStepOption = None,
    report_path: Annotated[
        Path | None,
        Option("--report", metavar="FILE", help="Also write an HTML page of the matches."),
    ] = None,
    replace: ReplaceOption = False,
    masks: MasksOption = None,
    assignments: SettingsOption = None,
    skip_bad: SkipBadOption = False,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the indexed images that match each image, as CSV."""
    with configure_runtime(threads, streaming=True):
        index = orderless.ImageIndex.open(index_path)
        paths = find_input_images(images, masks, numeric_order=as_sequence)
        if report_path:
            check_text_output(
                report_path, OutputType.REPORT, replace=replace, inputs=[masks, *paths]
            )
        options = omit_none_values(top=top, keep_unverified=keep_unverified)
        settings = options | parse_settings(assignments)
        frame_options = omit_none_values(frame_step=frame_step)
        sequence = None
        if as_sequence:
            sequence = index.start_sequence(**{"keep_history": bool(report_path)} | settings)
            results = sequence.search_frames(paths, **frame_options)
        else:
            results = index.search_frames(paths, **frame_options | settings)
        # With a report, a closed stdout must not end the command.
        print_text = print if report_path else print_result
        if not as_json:
            print_text(format_csv_row(["query", "result", "id", "score", "inliers"]))
        report_entries = []
        try:
            for query, matches in filter_image_errors(results, skip_bad=skip_bad):
                path = str(query)
                if as_json:
                    match_records = [match.figures() for match in matches]
                    print_text(json.dumps({"query": path, "matches": match_records}))
                else:
                    print_text(_format_match_rows(path, matches))
                if report_path:
                    report_entries.append((path, matches))
        finally:
            if report_path and report_entries:
                orderless.write_search_report(
                    report_entries, report_path, replace=replace, sequence=sequence
                )
                print_message(f"Wrote {report_path}.")


def _format_match_rows(query_path: str, matches: list[orderless.Match]) -> str:
    """Return a CSV row for each match of a query, or a single "no match" row."""
    if not matches:
        return format_csv_row([query_path, "no match", "", "", ""])
    rows = []
    for match in matches:
        status = "match" if match.inliers else "unverified"
        rows.append([query_path, status, match.id, round(match.score, 6), match.inliers])
    return "\n".join(map(format_csv_row, rows))
