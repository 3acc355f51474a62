"""The arguments and options of several commands. Defaults belong to the library.

Typer reads these aliases at run time, so they are not `type` statements.
"""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from orderless.models.recipes import RECIPE_NAMES

_RECIPE_NAMES = ", ".join(RECIPE_NAMES)
_RESERVED_KEYS = ("self", "folder", "images")
"""These are positional parameters of the functions that receive the settings as keywords."""
_LITERALS = {"none": None, "null": None, "true": True, "false": False}

DataArgument = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A directory per class, a table of paths and labels, or an IDX images file.",
    ),
]
ImagesArgument = Annotated[
    list[str], Argument(metavar="IMAGES...", help="Image files, or directories of them.")
]
FramesArgument = Annotated[
    list[str], Argument(metavar="IMAGES...", help="Image or video files, or directories of images.")
]
IndexArgument = Annotated[Path, Argument(metavar="INDEX", help="The index's directory.")]
ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A file that `train` wrote.")]

ChannelsOption = Annotated[
    str | None,
    Option("--channels", metavar="N,N,...", help="Use only these image channels, counted from 0."),
]
FrameStepOption = Annotated[
    int | None,
    Option("--frame-step", min=1, metavar="N", help="Use every Nth frame of a video file."),
]
GroupColumnOption = Annotated[
    str | None,
    Option("--group-column", metavar="NAME", help="The label table's column of groups, or none."),
]
ImageDirectoryOption = Annotated[
    Path | None,
    Option("--image-directory", metavar="DIRECTORY", help="Where a label table's images are."),
]
KeepUnverifiedOption = Annotated[
    bool, Option("--keep-unverified", help="Fill the list with the best unverified images.")
]
LabelColumnOption = Annotated[
    str | None,
    Option(
        "--label-column", metavar="NAME", help="The label table's column of labels, or one-hot."
    ),
]
MasksOption = Annotated[
    Path | None,
    Option(
        "--masks",
        metavar="PATH",
        exists=True,
        help="A mask for all images, or a directory of masks. Black is excluded.",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON.")]
ModelOutputOption = Annotated[
    Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")
]
RecipeOption = Annotated[
    str | None, Option("--recipe", metavar="NAME", help=f"One of {_RECIPE_NAMES}.")
]
RecipesOption = Annotated[
    list[str] | None,
    Option("--recipe", metavar="NAME", help=f"{_RECIPE_NAMES}. Repeat it to compare."),
]
RegressionOption = Annotated[
    bool | None,
    Option(
        "--regression/--no-regression",
        help="Predict the label as a number, or as a class even if it is one.",
        show_default=False,
    ),
]
ReplaceOption = Annotated[
    bool, Option("--replace", help="Overwrite an existing file of any type, except an input.")
]
SchedulerOption = Annotated[
    str | None, Option("--scheduler", metavar="ADDRESS", help="Send the images to a Dask cluster.")
]
SeedOption = Annotated[
    int | None, Option("--seed", min=0, metavar="N", help="Seed every random choice.")
]
SettingsOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting, such as n_words=400. Repeatable."),
]
SkipBadOption = Annotated[bool, Option("--skip-bad", help="Skip images that cannot be read.")]
ThreadsOption = Annotated[
    int | None,
    Option("--threads", min=1, metavar="N", help="The thread count; by default one per core."),
]
VocabularyOption = Annotated[
    Path | None,
    Option("--vocabulary", metavar="FILE", help="A model file, a DBoW2 text file or an index."),
]


def omit_none_values(**values: object) -> dict[str, Any]:
    """Return the `values` that are not None, so that the library's defaults apply to the others."""
    return {name: value for name, value in values.items() if value is not None}


def parse_settings(
    assignments: list[str] | None, seed: int | None = None, channels: str | None = None
) -> dict[str, Any]:
    """Convert the arguments of `--set`, `--seed` and `--channels` to keyword arguments."""
    settings = omit_none_values(random_state=seed)
    if channels is not None:
        settings["channels"] = _parse_value(channels)
    for assignment in assignments or []:
        key, separator, value_text = (part.strip() for part in assignment.partition("="))
        if not (key and separator):
            raise BadParameter(f"expected KEY=VALUE, not {assignment!r}", param_hint="--set")
        if key in _RESERVED_KEYS:
            raise BadParameter(f"there is no setting {key!r}", param_hint="--set")
        settings[key] = _parse_value(value_text)
    return settings


def _parse_value(text: str) -> object:
    """Return `text` as a tuple, number, boolean or None if it spells one; otherwise unchanged."""
    if "," in text and not Path(text).exists():
        return tuple(_parse_value(part.strip()) for part in text.split(",") if part)
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        number = float(text)
        return int(number) if number.is_integer() else number
    return _LITERALS.get(text.lower(), text)
