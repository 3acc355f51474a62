"""The column headers that are recognised, and the lookup of a column by its header."""

import re

from orderless._runtime.errors import DataError, SettingError
from orderless.io.datasets.names import format_names, normalize_name

_ID_SUFFIX = "(id|ids|uid|uuid|name|number|num|no|nr|code|barcode|index|idx)"

PATH_PATTERN = re.compile(r"(image|img)?(file)?(path|name)?s?")
IMAGE_ID_PATTERN = re.compile(rf"{PATH_PATTERN.pattern}|(image|img|file|photo)?{_ID_SUFFIX}")
AUXILIARY_PATTERN = re.compile(r".*(mask|thumb|note|comment).*")
"""Columns that can contain image names other than those of the labelled images."""
LABEL_PATTERN = re.compile(r"(label|class|category|target)(name|s|es)?")

DECLARED_GROUP_PATTERN = re.compile(r"(group|specimen|patient)(id|name|number|no|s)?")
"""Columns that are groups whatever their values."""

# From coarse to fine. A name in the second string of a pair can also be a property of an image
# (a species, an imaging mode, a count), so it is a sampling unit only with a suffix such as "id".
_SAMPLING_UNIT_LEVELS = (
    ("group", ""),
    (
        "patient subject participant person individual donor volunteer case animal mouse rat",
        "plant tree fish bird organism speaker user",
    ),
    ("plate wafer ingot", "study exam visit accession plot core part"),
    ("specimen sample biopsy lesion embryo organoid coupon", "block tissue colony leaf eye"),
    (
        "slide wsi well dish coverslip micrograph thinsection video movie recording",
        "series scan volume stack section sequence scene",
    ),
    ("clip", "track shot"),
)
_SAMPLING_UNIT_PATTERNS = tuple(
    re.compile(
        "|".join(
            [
                *(f"(metadata)?{name}(s|(instance)?{_ID_SUFFIX})?" for name in names.split()),
                *(f"{name}(instance)?(?!name){_ID_SUFFIX}" for name in ambiguous_names.split()),
            ]
        )
    )
    for names, ambiguous_names in _SAMPLING_UNIT_LEVELS
)
_BATCH_NAMES = (
    "site location hospital centre center lab scanner camera batch lot heat session run "
    "experiment replicate litter cage source"
)
_POSSIBLE_GROUP_NAMES = " ".join([_BATCH_NAMES, *map(" ".join, _SAMPLING_UNIT_LEVELS)]).split()
POSSIBLE_GROUP_PATTERN = re.compile(f"({'|'.join(_POSSIBLE_GROUP_NAMES)})(s|{_ID_SUFFIX})?")
"""Columns that are reported as possible groups."""


def normalize_header(header: str) -> str:
    """Return `header` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", normalize_name(header).lower())


def matches_header(pattern: re.Pattern[str], header: str) -> bool:
    """Return whether `pattern` matches `header`, ignoring case and punctuation."""
    name = normalize_header(header)
    return bool(name and pattern.fullmatch(name))


def find_matching_columns(pattern: re.Pattern[str], headers: list[str]) -> list[int]:
    """Return the columns whose header matches `pattern`."""
    return [column for column, header in enumerate(headers) if matches_header(pattern, header)]


def get_sampling_unit_level(header: str) -> int | None:
    """Return the level of the sampling unit that `header` names (0 is coarsest), or None."""
    levels = enumerate(_SAMPLING_UNIT_PATTERNS)
    return next((level for level, pattern in levels if matches_header(pattern, header)), None)


def find_named_columns(name: str, headers: list[str]) -> list[int]:
    """Return the columns headed exactly `name`, or else so apart from case and punctuation."""
    exact_columns = [column for column, header in enumerate(headers) if header and header == name]
    pattern = re.compile(re.escape(normalize_header(name)))
    return exact_columns or find_matching_columns(pattern, headers)


def get_named_column(name: str, headers: list[str], field_name: str) -> int:
    """Return the only column headed `name`, which the user gave as the `field_name` column."""
    columns = find_named_columns(name, headers)
    if len(columns) != 1:
        cause = f"matches {len(columns)} columns" if columns else "does not exist"
        raise SettingError(f"the {field_name} column {name!r} {cause}; {describe_headers(headers)}")
    return columns[0]


def select_column(columns: list[int], headers: list[str], field_name: str, fix: str) -> int:
    """Return the only one of `columns`, or the only one whose header is `field_name`."""
    exact_columns = [column for column in columns if headers[column].lower() == field_name]
    candidates = exact_columns or columns
    if len(candidates) > 1:
        choices = format_names([get_column_name(column, headers) for column in candidates], " or ")
        raise DataError(
            f"the {field_name} column could be {choices}; {fix}; {describe_headers(headers)}"
        )
    return candidates[0]


def get_column_name(column: int, headers: list[str]) -> str:
    """Return the header of `column`, or its 1-based position if it has none."""
    return headers[column] or f"column {column + 1}"


def describe_headers(headers: list[str]) -> str:
    """Return the clause that lists the columns in an error message."""
    names = [header for header in headers if header]
    return f"the columns are {format_names(names)}" if names else "the table has no header row"
