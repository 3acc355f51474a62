"""The command `info`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from orderless.cli.formatting import format_summary
from orderless.cli.options import JsonOption
from orderless.cli.streams import print_result
from orderless.cli.terminal import configure_runtime
lazy from orderless.reporting.summary import summarise_file


def print_file_summary(
    path: Annotated[Path, Argument(metavar="FILE", help="A model file, or an index.")],
    as_json: JsonOption = False,
) -> None:
    """Verify a model file or an index, and summarise it."""
    with configure_runtime():
        summary = summarise_file(path)
    print_result(json.dumps(summary) if as_json else format_summary(summary))
