"""The application and its commands.

Commands import the library lazily, so that `--help` loads neither NumPy nor scikit-learn.
"""

from typing import Annotated

from typer import Exit, Option, Typer

import orderless
from orderless.cli import (
    codec,
    demo,
    duplicates,
    evaluate,
    index,
    inference,
    info,
    match,
    search,
    segmentation,
    training,
)

app = Typer(
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.run_demo)
app.command("train")(training.train_classifier)
app.command("vocabulary")(training.learn_vocabulary)
app.command("predict")(inference.predict_labels)
app.command("explain")(inference.explain_label)
app.command("segment")(segmentation.segment_image)
app.command("evaluate")(evaluate.evaluate_recipes)
app.command("encode")(inference.encode_images)
app.command("info")(info.print_file_summary)
app.add_typer(codec.app, name="codec")
app.add_typer(index.app, name="index")
app.add_typer(search.app)
app.add_typer(match.app)
app.add_typer(duplicates.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"orderless {orderless.__version__}")
        raise Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Classify, find and compress images with visual words. Start with `orderless demo`."""
